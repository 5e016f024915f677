"""Videos: those that cannot be decoded, the sizes, rates and lengths of the rest, and the odd ones."""

from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from blocks.api.findings import BlockData, BlockReport, Chart, data_url, spread
from blocks.api.recordings import Examined, survey_recordings
from blocks.io.blob import Blob
from blocks.kinds.video.column import FOLDER, VideoColumn
from blocks.kinds.video.decoding import VideoHeader, open_video

_GLANCE = (32, 32)
_THUMBNAIL_WIDTH = 120
# Lossy codecs let a still picture flicker by this many levels.
_FLICKER = 3


class _Found(NamedTuple):
    header: VideoHeader
    frames: int
    is_still: bool


def survey_videos(data: BlockData) -> BlockReport:
    report, found = survey_recordings(data, "Videos", _examine, _thumbnail)
    if not found:
        return report
    form, headers = data.encoder.form, [each.header for each in found.values()]
    report.facts["Frames"] = spread(np.array([each.frames for each in found.values()]))
    report.show(
        Chart.of("Sizes (width x height)", (f"{each.size[1]} x {each.size[0]}" for each in headers), "videos")
    )
    if rates := [
        round(each.frames / each.header.seconds) for each in found.values() if each.header.codec != FOLDER
    ]:
        report.show(Chart.of("Frames a second", rates, "videos"))
    report.show(Chart.of("Codecs", (each.codec for each in headers), "videos"))
    if turned := sum(any(each.turn) for each in headers):
        report.facts["Turned upright"] = str(turned)
    report.flag(
        "note",
        "are too short for a clip",
        {
            row: f"{each.header.seconds:.3g} s" if form.fps else f"{each.frames} frames"
            for row, each in found.items()
            if (
                each.header.seconds <= (form.frames - 1) / form.fps if form.fps else each.frames < form.frames
            )
        },
        "They load, with their last frame repeated.",
    )
    report.flag(
        "note",
        "show one still picture",
        {row: "every frame of the clip is the same" for row, each in found.items() if each.is_still},
        "Check that they are not failed downloads or exports.",
    )
    return report


def _examine(column: VideoColumn, row: int) -> Examined[_Found]:
    video, digest = column.open(row), xxh3_64()
    source, header = video.source, video.header
    clip = np.array(list(column.clip(video, 0.5, _GLANCE)))
    # Copies are told by their pictures, so that another container or other tags do not hide one.
    digest.update(clip.tobytes())
    if isinstance(source, Blob):
        with column.blaming(source), open_video(source) as file:
            frames = file.count_frames(header)
    else:
        frames = len([column.image(file, _GLANCE) for file in source.files()])
    digest.update(f"{frames} {header.size}".encode())
    is_still = min(frames, len(clip)) > 1 and np.ptp(clip, axis=0).max() <= _FLICKER
    is_timed = header.codec != FOLDER or column.form.folder_fps
    return Examined(
        digest.intdigest(), header.seconds if is_timed else None, _Found(header, frames, bool(is_still))
    )


def _thumbnail(column: VideoColumn, row: int) -> str:
    video = column.open(row)
    height, width = video.header.size
    scale = min(_THUMBNAIL_WIDTH / max(height, width), 1)
    clip = list(column.clip(video, 0.5, (max(round(height * scale), 1), max(round(width * scale), 1))))
    return data_url(np.hstack([clip[place * (len(clip) - 1) // 2] for place in range(3)]))
