"""The column of videos: which frames make a clip, and their pixels, from a file, a folder of frames or the cache."""

import os
import re
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import TypeAlias

import numpy as np

from blocks.api.cells import Cells
from blocks.api.recordings import ClipTimes, Recording, RecordingColumn, over_limit
from blocks.core.errors import DataError, excerpt
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints, Size
from blocks.io.blob import Blob, wait_until_settled
from blocks.io.files import VIDEO_EXTENSIONS, get_image_files
from blocks.io.places import absolute, as_blob, as_path, is_folder
from blocks.kinds.video.decoding import VideoFile, VideoHeader, open_video, read_header
from blocks.kinds.vision.imaging.decode import ImageDecoder
from blocks.kinds.vision.pictures import Opening

Video: TypeAlias = Recording["FrameFolder", VideoHeader]
Timeline: TypeAlias = Callable[[int], Ints]
"""For the number of a stretch of a video, what `VideoFile.timeline` gives."""

MAX_PIXELS = 40_000_000
"""Above the 35 megapixels of 8K."""
MAX_DURATION = 86_400.0
FOLDER = "frames"
"""The codec of a folder."""
# The times of frames are looked up by stretches, so that a clip of a long file reads only what lies near it.
_STRETCH_SECONDS = 5
# A frame counts as shown from this share of a step before its time, which its file may have rounded.
_EARLY = 0.1
_RGB = ImageDecoder("RGB", 3, None)


@saved_as("clip form")
@dataclass(frozen=True)
class ClipForm:
    """What is taken of every video of a block."""

    frames: int
    fps: float | None
    folder_fps: float | None
    max_pixels: int
    max_duration: float


@dataclass(frozen=True)
class FrameFolder:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def files(self) -> list[Blob]:
        """In the order of the numbers in their names, so that 2 comes before 10."""
        files = get_image_files(self.path, recurse=False)
        if not files:
            raise DataError(f"{self.name} is a folder with no images in it.")
        for file in files:
            if re.sub(r"\d+", "0", file.stem) != re.sub(r"\d+", "0", files[0].stem):
                raise DataError(
                    f"{self.name} holds {excerpt(files[0].name)} and {excerpt(file.name)}, which are not one "
                    "numbered series, so the order of its frames is unknown. Keep only frames in it."
                )
        numbered = sorted(
            zip(_numbers_in([file.stem for file in files]), files, strict=True), key=itemgetter(0)
        )
        for (number, file), (next_number, other) in pairwise(numbered):
            if number == next_number:
                raise DataError(
                    f"{self.name} holds {excerpt(file.name)} and {excerpt(other.name)}, which have the same number, "
                    "so that frame would come twice. Keep one of them."
                )
        return [as_blob(file) for _, file in numbered]


def _numbers_in(names: list[str]) -> list[list[Decimal]]:
    """A point makes a fraction, as in the times 1.25 and 1.5, unless the numbers after it count up one by one."""
    whole = [[*map(Decimal, re.findall(r"\d+", name))] for name in names]
    lasts = sorted(each[-1] for each in whole if each)
    if all(later - earlier == 1 for earlier, later in pairwise(lasts)):
        return whole
    return [[*map(Decimal, re.findall(r"(?:\d+\.(?=\d+(?!\.?\d)))?\d+", name))] for name in names]


class VideoColumn(RecordingColumn[FrameFolder, VideoHeader]):
    noun, header_type = "video", VideoHeader

    def __init__(self, cells: Cells, form: ClipForm) -> None:
        self.form = form
        self._opening = Opening(max_pixels=form.max_pixels, frame=None)
        super().__init__(cells, str(form.max_pixels))

    def before_anchoring(self, value: object) -> object:
        if not isinstance(value, str | os.PathLike) or os.fspath(value).lower().endswith(VIDEO_EXTENSIONS):
            return value
        return FrameFolder(absolute(as_path(value))) if value != "" and is_folder(value) else value

    def other_source(self, value: object) -> FrameFolder:
        if not isinstance(value, FrameFolder):
            raise DataError(f"{excerpt(value)} is not a video's path or bytes, or a folder of frames.")
        return value

    def read_header(self, source: Blob | FrameFolder) -> VideoHeader:
        if isinstance(source, Blob):
            return read_header(source, self.form.max_pixels)
        files = source.files()
        sizes = {self._opening.header(file).size for file in files}
        if len(sizes) > 1:
            some = " and ".join(f"{width} x {height}" for height, width in sorted(sizes)[:2])
            raise DataError(f"{source.name} holds frames of different sizes, such as {some}.")
        return VideoHeader(sizes.pop(), 1 / (self.form.folder_fps or 1), 0, len(files) - 1, 1, FOLDER)

    def objection(self, header: VideoHeader) -> str | None:
        form = self.form
        if header.codec == FOLDER and not form.folder_fps:
            unknown = "is a folder, which does not say how many of its frames make a second. Pass that as folder_fps=."
            return unknown if form.fps else None
        return over_limit(header.seconds, form.max_duration)

    def clip_times(self, row: int, place: float, seconds: float) -> ClipTimes | None:
        form = self.form
        if form.fps is None or round(abs(seconds * form.fps - form.frames), 6) > 1:
            return None
        video = self.open(row)
        header, file = video.header, video.source.key if isinstance(video.source, Blob) else None
        start = _start(header, (form.frames - 1) / form.fps, place) * header.tick
        return ClipTimes(file, header.origin + start, start - header.first * header.tick, header.seconds)

    def clip(self, video: Video, place: float, size: Size) -> Generator[Array, None, None]:
        """The frames, which may belong to the cache. `place` runs from 0 for the earliest clip to 1 for the last.

        Each is decoded when it is asked for, into the memory that the one before has left. Fresh memory for a whole
        clip would take a sixth of the time.
        """
        source, header = video.source, video.header
        if isinstance(source, FrameFolder):
            files = source.files()
            if len(files) != header.last + 1:
                raise DataError(f"{source.name} has changed since the loaders were built. Build them again.")
            numbers = _chosen(header, self.form, place, lambda _: np.arange(len(files))[:, None])
            for number, times in Counter(numbers[:, 0].tolist()).items():
                yield from [self.image(files[number], size)] * times
            return
        with self.blaming(source), ExitStack() as stack:

            @cache
            def file() -> VideoFile:
                return stack.enter_context(open_video(source))

            @cache
            def timeline(stretch: int) -> Ints:
                start, stop = (
                    header.first + each * _STRETCH_SECONDS / header.tick for each in (stretch, stretch + 1)
                )
                kept = self.cached(
                    video,
                    f"times {stretch}",
                    lambda: file().timeline(header, start, stop).view(np.uint8)[None],
                )
                return kept[0, ...].view(np.int64)

            wanted = Counter(map(tuple, _chosen(header, self.form, place, timeline).tolist()))
            name = f"{size[0]} {size[1]} {{}}".format
            kept = {stamp: self.kept(source, video.stamp, name(stamp)) for stamp, _ in wanted}
            missing = [(stamp, key) for stamp, key in wanted if kept[stamp] is None]
            decoded = file().frames(header, missing, size) if missing else iter(())
            for (stamp, _), times in wanted.items():
                if (pixels := kept[stamp]) is None:
                    self.keep(source, video.stamp, name(stamp), pixels := next(decoded))
                yield from [pixels] * times

    def image(self, file: Blob, size: Size) -> Array:
        """One frame of a folder."""
        stamp, name = file.stamp(), f"{size[0]} {size[1]}"
        if (pixels := self.kept(file, stamp, name)) is None:
            wait_until_settled(stamp or ())
            pixels = _RGB.decode(file, self._opening.header(file), size)
            if pixels.dtype != np.uint8:
                pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
            self.keep(file, stamp, name, pixels)
        return pixels


def _start(header: VideoHeader, seconds: float, place: float) -> float:
    """In ticks, of a clip whose last frame comes `seconds` after its first."""
    slack = header.last + header.step - header.first - seconds / header.tick - _EARLY * header.step
    return header.first + place * max(slack, 0)


def _chosen(header: VideoHeader, form: ClipForm, place: float, timeline: Timeline) -> Ints:
    """The rows of the timeline that make a clip: for each of its times, the frame that a player shows then."""
    early = _EARLY * header.step

    def stretch_of(time: float) -> int:
        return int((time - header.first) * header.tick // _STRETCH_SECONDS)

    def shown_at(times: Floats) -> Ints:
        late = np.minimum(times + early, header.last).tolist()
        tables = (timeline(stretch_of(time)) for time in late)
        return np.array([table[table[:, 0] <= time][-1] for table, time in zip(tables, late, strict=True)])

    if form.fps is None:
        rows = shown_at(
            np.linspace(header.first, header.last, form.frames)
            if form.frames > 1
            else np.array([(header.first + header.last) / 2])
        )
        if len(np.unique(rows[:, 0])) == form.frames:
            return rows
        whole = np.concatenate([timeline(each) for each in range(stretch_of(header.last) + 1)])
        whole = whole[np.unique(whole[:, 0], return_index=True)[1]]
        return rows if len(whole) > form.frames else whole[np.arange(form.frames).clip(max=len(whole) - 1)]
    offsets = np.arange(form.frames) / form.fps / header.tick
    start = _start(header, (form.frames - 1) / form.fps, place)
    # From the very time of a frame, the later times fall clear of the edges between frames.
    stamp = shown_at(np.array([start]))[0, 0]
    return shown_at((stamp if start - stamp < header.step else start) + offsets)
