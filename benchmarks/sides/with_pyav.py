"""A `DataLoader` of clips that PyAV seeks to and decodes, under torchvision's transforms."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

from benchmarks.samples import MEAN, SIZE, STD
from benchmarks.sides.with_torch import shuffled


class Clips:
    def __init__(self, files: list[Path], frames: int, fps: float, bs: int, workers: int) -> None:
        self._files, self._offsets = files, np.arange(frames) / fps
        self._classes = sorted({file.parent.name for file in files})
        self._transform = v2.Compose(
            [
                v2.RandomResizedCrop(SIZE),
                v2.RandomHorizontalFlip(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD, inplace=True),
            ]
        )
        self._loader = shuffled(self, bs, workers)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        file = self._files[index]
        return self._transform(self.decode(file)), self._classes.index(file.parent.name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)

    def times(self, first: float, seconds: float) -> list[float]:
        times: list[float] = (random.uniform(first, seconds - self._offsets[-1]) + self._offsets).tolist()
        return times

    def decode(self, file: Path) -> torch.Tensor:
        """uint8 `[T, C, H, W]`, with the channels last in memory, which torchvision resizes fastest."""
        import av
        from av.video.reformatter import VideoReformatter

        with av.open(file) as container:
            stream, reformatter, frames = container.streams.video[0], VideoReformatter(), []
            # One thread for each worker is faster than more, when every core has a worker.
            stream.thread_count = 1
            times = self.times(
                float(stream.start_time * stream.time_base), float(stream.duration * stream.time_base)
            )
            container.seek(int(times[0] / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                while (
                    len(frames) < len(times)
                    and times[len(frames)] < frame.time + frame.duration * stream.time_base
                ):
                    frames.append(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                if len(frames) == len(times):
                    break
        frames += frames[-1:] * (len(times) - len(frames))
        return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)
