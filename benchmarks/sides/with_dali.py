"""NVIDIA DALI with a thread for each core, or with nvJPEG on a GPU. Batches reach torch without a copy.

For photos it decodes the crop alone. Its recipe has no perspective warp, which is in its favour.
"""

from collections.abc import Iterator
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def, types

from benchmarks.samples import MEAN, PRESIZE, SIZE, STD, Epoch


def graph(epoch: Epoch) -> tuple[Any, Any]:
    files, labels = fn.readers.file(
        files=[str(sample.image) for sample in epoch.samples],
        labels=[sample.label for sample in epoch.samples],
        shuffle_after_epoch=True,
    )
    decoder = "cpu" if epoch.device == "cpu" else "mixed"
    place = {f"crop_pos_{axis}": fn.random.uniform(range=(0, 1)) for axis in "xy"}
    if epoch.task == "photos":
        pixels = fn.decoders.image_random_crop(
            files, device=decoder, random_area=(0.08, 1), random_aspect_ratio=(3 / 4, 4 / 3)
        )
        pixels = fn.resize(pixels, size=(SIZE, SIZE))
    elif epoch.task == "large":
        pixels = fn.resize(fn.decoders.image(files, device=decoder), resize_shorter=SIZE)
    else:
        pixels = fn.resize(fn.decoders.image(files, device=decoder), resize_shorter=PRESIZE)
        pixels = _augmented(fn.crop(pixels, crop=(PRESIZE, PRESIZE), **place))
    pixels = fn.crop_mirror_normalize(
        pixels,
        crop=(SIZE, SIZE),
        **place,
        mirror=0 if epoch.task == "large" else fn.random.coin_flip(),
        mean=[255 * each for each in MEAN],
        std=[255 * each for each in STD],
        dtype=types.FLOAT,
    )
    labels = fn.cast(labels[0], dtype=types.INT64)
    return pixels, labels if epoch.device == "cpu" else labels.gpu()


def _augmented(pixels: Any) -> Any:
    pixels = fn.random_resized_crop(pixels, size=SIZE, random_area=(0.75, 1), random_aspect_ratio=(1, 1))
    centre = (SIZE / 2, SIZE / 2)
    turn = fn.transforms.rotation(angle=fn.random.uniform(range=(-10, 10)), center=centre)
    zoom = fn.random.uniform(range=(1, 1.1))
    matrix = fn.transforms.scale(turn, scale=fn.stack(zoom, zoom), center=centre)
    pixels = fn.warp_affine(pixels, matrix, inverse_map=False)
    brightness, contrast = (fn.random.uniform(range=(0.8, 1.2)) for _ in range(2))
    return fn.brightness_contrast(pixels, brightness=brightness, contrast=contrast)


class Images:
    def __init__(self, epoch: Epoch) -> None:
        device_id = None if epoch.device == "cpu" else torch.device(epoch.device).index or 0
        define = pipeline_def(graph, batch_size=epoch.bs, num_threads=epoch.workers, device_id=device_id)
        self._pipeline = define(epoch)
        self._pipeline.build()

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield [torch.from_dlpack(output.as_tensor()) for output in self._pipeline.run()]
