"""`like=`: a pretrained model's own preprocessing, read once and kept as plain numbers."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np

from blocks.api.normalize import Normalize, imagenet_stats
from blocks.api.transform import Transform
from blocks.core.checks import bad_value
from blocks.core.errors import DataError, excerpt
from blocks.core.extras import require_extra
from blocks.core.tags import saved_as
from blocks.core.types import Array, Size
from blocks.kinds.vision.imaging.kernels import resize
from blocks.kinds.vision.transforms.crops import CropPad
from blocks.kinds.vision.transforms.fast import CenterCrop, Foreign, Rescale, mode_of

_WANTED = "a Hub name, a timm model, a Hugging Face image processor or torchvision's weights"
_BY_HAND = "Leave `like` out, and write its steps with Resize, CropPad and Normalize, or as a function."
# What timm takes where a model's configuration says nothing.
_TIMM_CROP = 0.875
# ConvNeXt's processor stretches the whole image from this size on.
_CONVNEXT_UNCROPPED = 384
_TRIAL_SIZES = ((300, 451), (333, 250))
_MOST_LEVELS_APART = 2


@saved_as("preprocessing")
@dataclass(frozen=True)
class Preprocessing:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: Size | None = None
    """`None` for a model that takes images of any shape, as detectors do."""
    scale: int | Size | None = None
    """What the image is resized to before its centre is cropped. An int is the shorter side."""
    mode: str = "bilinear"
    rounds_down: bool = False
    """Whether a crop that cannot be central lies before the centre, as Hugging Face's does."""

    @property
    def normalize(self) -> Normalize:
        return Normalize(self.mean, self.std)

    def at(self, size: Size | None) -> Self:
        """For another size, with the same share of the image in view."""
        if size is None or self.size is None or self.scale is None or size == self.size:
            return self
        if isinstance(self.scale, int):
            return replace(self, size=size, scale=self.scale * max(size) // min(self.size))
        height, width = (np.multiply(self.scale, size) // self.size).tolist()
        return replace(self, size=size, scale=(height, width))

    def for_grey(self) -> Self:
        """With the mean of each statistic, as timm has it for a model of one channel."""
        return replace(self, mean=(fmean(self.mean),), std=(fmean(self.std),))

    def framing(self, *, whole: bool) -> list[Transform]:
        """What brings an image to the model's size. With `whole`, nothing is cropped away."""
        if self.size is None or self.scale is None:
            return []
        if whole or self.scale == self.size:
            return [Rescale(self.size, self.mode)]
        return [Rescale(self.scale, self.mode), (CropPad if self.rounds_down else CenterCrop)(self.size)]


def read_like(given: Foreign) -> Preprocessing:
    if isinstance(given, Preprocessing):
        return given
    if isinstance(given, Enum) and hasattr(given, "transforms"):
        given = given.transforms()
    if type(given).__module__ == "torchvision.transforms._presets":
        return _of_torchvision(given)
    if isinstance(given, str | os.PathLike):
        return _of_name(os.fspath(given))
    if config := getattr(given, "pretrained_cfg", None) or getattr(given, "data_config", None):
        # A transformer that was made with another `img_size` still has the configuration of its weights.
        size = getattr(getattr(given, "patch_embed", None), "img_size", None)
        return _of_timm(config).at(size and (size[0], size[1]))
    if isinstance(given, Mapping) and "input_size" in given:
        return _of_timm(given)
    processor = getattr(given, "image_processor", given)
    if any(cls.__name__ == "BaseImageProcessor" for cls in type(processor).__mro__):
        return _of_processor(processor)
    if name := getattr(given, "name_or_path", None):
        return _of_name(name)
    is_torchvision = getattr(given, "__module__", "").startswith("torchvision.models")
    hint = "A torchvision model does not know its weights: pass those, as in ResNet50_Weights.DEFAULT."
    raise bad_value("like", given, _WANTED, hint * is_torchvision)


def _of_torchvision(preset: Foreign) -> Preprocessing:
    name = type(preset).__name__
    if name == "ObjectDetection":
        # These models resize and normalise for themselves.
        return Preprocessing((0.0,), (1.0,))
    if name not in ("ImageClassification", "SemanticSegmentation"):
        raise DataError(
            f"`like` has torchvision's weights for {name}, whose input is not one image. {_BY_HAND}"
        )
    plain = Preprocessing(tuple(preset.mean), tuple(preset.std), mode=_mode(preset.interpolation))
    if name == "SemanticSegmentation":
        return plain
    return replace(plain, size=(preset.crop_size[0], preset.crop_size[-1]), scale=preset.resize_size[0])


def _of_timm(config: Foreign) -> Preprocessing:
    _, height, width = config.get("input_size") or (3, 224, 224)
    share, crop = config.get("crop_pct") or _TIMM_CROP, config.get("crop_mode") or "center"
    scale = math.floor(height / share), math.floor(width / share)
    if crop != "squash" and (crop != "center" or height != width):
        raise DataError(
            f"`like` is a timm model with a {crop} crop of {height}x{width}, which is not known. {_BY_HAND}"
        )
    return Preprocessing(
        tuple(config.get("mean") or imagenet_stats[0]),
        tuple(config.get("std") or imagenet_stats[1]),
        (height, width),
        scale if crop == "squash" else scale[0],
        _mode(config.get("interpolation") or "bicubic"),
    )


def _of_name(name: str) -> Preprocessing:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    folder = Path(name).expanduser()
    if "/" not in name and not folder.is_dir() and find_spec("timm"):
        import timm

        # It raises for a known model with an unknown tag.
        with suppress(RuntimeError):
            if registered := timm.get_pretrained_cfg(name):
                return _of_timm(vars(registered))
    config = {}
    try:
        file = folder / "config.json" if folder.is_dir() else Path(hf_hub_download(name, "config.json"))
        config = json.loads(file.read_bytes())
    except (OSError, ValueError, EntryNotFoundError) as error:
        # A processor may have been saved without its model.
        is_absent = folder.is_dir() or isinstance(error, EntryNotFoundError)
        if not is_absent or isinstance(error, LocalEntryNotFoundError):
            raise _unreadable(name, error) from error
    if "pretrained_cfg" in config:
        return _of_timm(config["pretrained_cfg"])
    require_extra("huggingface", "transformers")
    from transformers import AutoImageProcessor

    try:
        source = str(folder) if folder.is_dir() else name
        processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise _unreadable(name, error) from error
    return read_like(processor)


def _unreadable(name: str, error: Exception) -> DataError:
    lacks_timm = "/" not in name and not find_spec("timm")
    hint = ' A short name of timm\'s needs `pip install timm`, unlike "timm/resnet50.a1_in1k".' * lacks_timm
    return DataError(
        f"like={excerpt(name)} names no image model that could be read, on the Hugging Face Hub or in a folder. "
        f'Write it as "google/vit-base-patch16-224", or pass the model or its processor.{hint}\n{error}'
    )


def _of_processor(processor: Foreign) -> Preprocessing:
    """Each class of processor may read its settings in its own way, so what they seem to say is tried against it."""

    def setting(name: str, switch: str, default: Foreign) -> Foreign:
        is_on = getattr(processor, switch, None)
        return default if not is_on or getattr(processor, name, None) is None else getattr(processor, name)

    white = 255 * setting("rescale_factor", "do_rescale", 1.0)
    mean, std = (
        tuple((np.atleast_1d(setting(name, "do_normalize", default)) / white).tolist())
        for name, default in (("image_mean", 0.0), ("image_std", 1.0))
    )
    stated, crop = setting("size", "do_resize", {}), _sides(setting("crop_size", "do_center_crop", {}))
    scale = _sides(stated) or stated.get("shortest_edge")
    if isinstance(scale, int) and (share := getattr(processor, "crop_pct", None)):
        is_whole = crop is None and scale >= _CONVNEXT_UNCROPPED
        crop = crop or (scale, scale)
        scale = crop if is_whole else int(scale / share)
    images = list(map(_trial_image, _TRIAL_SIZES))
    theirs = [_processed(processor, image) for image in images]
    read = Preprocessing(
        mean, std, mode=_mode(getattr(processor, "resample", None) or "bilinear"), rounds_down=True
    )
    if scale and (size := crop or _sides(stated)) and theirs[0].shape == theirs[1].shape:
        read = replace(read, size=size, scale=scale)
    for image, result in zip(images, theirs, strict=True):
        ours, levels = _framed(image, read), 255 * (result * std + mean)
        if read.size is None:
            # Whatever it does to the size, padding included, the first pixel stays the first.
            ours, levels = ours[:1, :1], levels[:1, :1]
        if ours.shape != levels.shape or abs(ours - levels).mean() > _MOST_LEVELS_APART:
            raise _unknown(processor)
    return read


def _unknown(processor: object) -> DataError:
    return DataError(
        f"`like` gives a {type(processor).__name__}, which does more than resize, crop the centre and normalise. "
        + _BY_HAND
    )


def _sides(size: Foreign) -> Size | None:
    return (size.get("height"), size.get("width")) if size.get("height") else None


def _trial_image(size: Size) -> Array:
    """Waves that start flat in the first corner, at another level and rate in each channel."""
    y, x = (np.linspace(0, 1, side)[:, None] for side in size)
    waves = np.cos(y[:, None] * [9, 14, 5]) + np.cos(x * [13, 6, 17])
    levels: Array = np.rint([100, 130, 160] + 40 * waves)
    return levels.astype(np.uint8)


def _processed(processor: Foreign, image: Array) -> Array:
    from PIL.Image import fromarray

    values = processor(images=fromarray(image), return_tensors="pt").get("pixel_values")
    if getattr(values, "ndim", None) != 4 or values.shape[:2] != (1, 3):
        raise _unknown(processor)
    pixels: Array = values[0].float().numpy().transpose(1, 2, 0)
    return pixels


def _framed(image: Array, read: Preprocessing) -> Array:
    if read.size is None or read.scale is None:
        return image
    height, width = Rescale(read.scale)._resized(np.array([image.shape[:2]], float))[0].astype(int).tolist()
    top, left = (height - read.size[0]) // 2, (width - read.size[1]) // 2
    return resize(image, (height, width), read.mode)[top : top + read.size[0], left : left + read.size[1]]


def _mode(interpolation: object) -> str:
    """Bicubic is the nearest to Lanczos, and to the other filters that some models name."""
    return mode_of(interpolation) or "bicubic"
