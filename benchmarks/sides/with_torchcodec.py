"""`DataLoader`s over torchcodec: of clips, and of sounds through Hugging Face's `datasets` and feature extractor."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torchcodec.decoders import VideoDecoder

from benchmarks.sides import with_pyav
from benchmarks.sides.with_torch import shuffled


class Clips(with_pyav.Clips):
    def decode(self, file: Path) -> torch.Tensor:
        # This mode skips the scan of the whole file, and is its fastest.
        decoder = VideoDecoder(file, seek_mode="approximate", num_ffmpeg_threads=1)
        about = decoder.metadata
        times = self.times(about.begin_stream_seconds, (about.num_frames - 1) / about.average_fps)
        frames: torch.Tensor = decoder.get_frames_played_at(times).data
        return frames


class Sounds:
    def __init__(self, files: list[Path], like: str, bs: int, workers: int) -> None:
        from datasets import Audio, Dataset
        from transformers import AutoFeatureExtractor

        self._extractor = AutoFeatureExtractor.from_pretrained(like)
        classes = sorted({file.parent.name for file in files})
        rows = Dataset.from_dict(
            {"audio": list(map(str, files)), "label": [classes.index(file.parent.name) for file in files]}
        )
        rows = rows.cast_column("audio", Audio(sampling_rate=self._extractor.sampling_rate))
        self._loader = shuffled(rows, bs, workers, collate_fn=self._collate)

    def _collate(self, rows: list[dict[str, Any]]) -> tuple[Any, torch.Tensor]:
        sounds = [row["audio"].get_all_samples().data[0].numpy() for row in rows]
        features = self._extractor(sounds, sampling_rate=self._extractor.sampling_rate, return_tensors="pt")
        return dict(features), torch.tensor([row["label"] for row in rows])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)
