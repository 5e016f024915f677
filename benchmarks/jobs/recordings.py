"""Speed on sounds and on video clips, beside a `DataLoader` with a worker for each core."""

from itertools import cycle, islice
from pathlib import Path

from benchmarks.batches import Layout
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Result
from benchmarks.samples import SIZE
from benchmarks.settings import Settings, Unavailable
from blocks import get_audio_files, get_video_files

WHISPER = "openai/whisper-tiny"
FRAMES, FPS = 16, 15


def sounds(settings: Settings) -> Result:
    files, bs = list(get_audio_files(_data_set(settings, "ljspeech"))), 16
    arguments = {"files": _repeated(files, settings.scaled(2048, bs)), "like": WHISPER, "bs": bs}
    layout: Layout = [("float32", (bs, 80, 3000)), ("int64", (bs,))]
    sides = [
        Side("blocks", "with_blocks_recordings.sounds", arguments | {"cache": False}, layout),
        Side("blocks-cached", "with_blocks_recordings.sounds", arguments, layout, fill=8),
        Side("datasets", "with_torchcodec.Sounds", arguments | {"workers": settings.cores}, layout),
    ]
    result = Result(
        "sounds",
        f"{len(files)} FLAC and MP3 files of ljspeech at 22 kHz, to Whisper's features, batches of {bs}",
    )
    targets = [Target("blocks", ("datasets",), 2), Target("blocks-cached", ("datasets",), 10)]
    return tabulate(result, race(result, sides, bs, settings), "sounds", targets)


def clips(settings: Settings) -> Result:
    files, bs = list(get_video_files(_data_set(settings, "falls"))), 4
    arguments = {"files": _repeated(files, settings.scaled(256, bs)), "frames": FRAMES, "fps": FPS, "bs": bs}
    layout: Layout = [("float32", (bs, FRAMES, 3, SIZE, SIZE)), ("int64", (bs,))]
    of_peers = arguments | {"workers": settings.cores}
    sides = [
        Side("blocks", "with_blocks_recordings.clips", arguments | {"cache": False}, layout),
        Side("blocks-cached", "with_blocks_recordings.clips", arguments, layout, fill=16),
        Side("torchcodec", "with_torchcodec.Clips", of_peers, layout),
        Side("pyav", "with_pyav.Clips", of_peers, layout),
    ]
    result = Result(
        "clips",
        f"{len(files)} H.264 videos of falls, {FRAMES} frames at {FPS} a second from a random start, "
        f"RandomResizedCrop({SIZE}) and a flip, batches of {bs}",
    )
    return tabulate(
        result, race(result, sides, bs, settings), "clips", [Target("blocks", ("torchcodec", "pyav"), 1.5)]
    )


def _data_set(settings: Settings, name: str) -> Path:
    if (folder := settings.data_set(name)) is None:
        raise Unavailable(f"--data has no folder {name}")
    return folder


def _repeated(files: list[Path], count: int) -> list[Path]:
    return list(islice(cycle(files), count))
