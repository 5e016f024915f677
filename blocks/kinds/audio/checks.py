"""Sounds: those that cannot be decoded, the rates and lengths of the rest, silence and clipping."""

from functools import partial
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from blocks.api.findings import BlockData, BlockReport, Chart, data_url
from blocks.api.recordings import Examined, survey_recordings
from blocks.core.types import Array
from blocks.kinds.audio.column import AudioColumn
from blocks.kinds.audio.decoding import SoundHeader, decode, stored

_SAMPLES_AT_ONCE = 1 << 21
_SILENT_DB = -60
# The largest value of 16 bits falls short of 1.
_FULL_SCALE = 0.9999
_CLIPPED_SHARE = 0.001
_SHORTEST_SECONDS = 0.05
_RARE_SHARE = 0.1
_THUMBNAIL_HEIGHT, _THUMBNAIL_WIDTH, _THUMBNAIL_SECONDS = 80, 240, 30


class _Levels(NamedTuple):
    header: SoundHeader
    peak: float
    mixed_peak: float
    """That of the mean of its channels."""
    clipped: int
    """How many samples stay at full scale after another that is."""


def survey_sounds(data: BlockData) -> BlockReport:
    report, found = survey_recordings(data, "Sounds", _examine, _thumbnail)
    if not found:
        return report
    form, headers = data.encoder.form, [each.header for each in found.values()]
    rates = Chart.of("Rates", (f"{each.rate} Hz" for each in headers), "sounds")
    report.show(rates)
    report.show(Chart.of("Channels", (each.channels for each in headers), "sounds"))
    report.show(Chart.of("Formats", (each.format for each in headers), "sounds"))
    if form.window and (cropped := sum(each.length_at(form.rate) > form.window for each in headers)):
        report.facts[f"Longer than the window of {form.window / form.rate:g} s"] = str(cropped)
    note, quiet = partial(report.flag, "note"), 10 ** (_SILENT_DB / 20)
    note(
        "are silent",
        {row: f"never above {_SILENT_DB} dB" for row, each in found.items() if each.peak < quiet},
        "Check that they are not failed recordings or exports.",
    )
    report.flag(
        "fault",
        "fall silent when their channels are mixed",
        {
            row: "the channels cancel each other"
            for row, each in found.items()
            if form.channels == 1 and each.mixed_peak < quiet and each.peak > 10 * quiet
        },
        "Invert one channel of these files, or pass channels=2.",
    )
    note(
        "are clipped",
        {
            row: f"{share:.1%} of the samples are held at full scale"
            for row, each in found.items()
            if (share := each.clipped / (each.header.samples * each.header.channels)) >= _CLIPPED_SHARE
        },
        "They load, with the distortion that they were recorded with.",
    )
    note(
        "are very short",
        {
            row: f"{1000 * each.header.seconds:.3g} ms"
            for row, each in found.items()
            if each.header.seconds < _SHORTEST_SECONDS
        },
        "Check that they belong to the set. Some models fail on so few samples.",
    )
    counts = dict(zip(rates.labels, rates.totals, strict=True))
    note(
        "have a low rate that is rare in this set",
        {
            row: f"{rate} Hz"
            for row, each in found.items()
            if (rate := each.header.rate) < form.rate and counts[f"{rate} Hz"] < _RARE_SHARE * len(found)
        },
        "They are resampled, but lack the high frequencies of the others, and a model can tell them by that.",
    )
    return report


def _examine(column: AudioColumn, row: int) -> Examined[_Levels]:
    """Copies are told by their samples, so that a WAV file and its FLAC are one sound."""
    sound = column.open(row)
    header, digest, peak, mixed_peak, clipped = sound.header, xxh3_64(seed=sound.header.rate), 0.0, 0.0, 0
    for start in range(0, header.samples, _SAMPLES_AT_ONCE):
        with column.blaming(sound.source):
            samples = stored(sound.source, header, start, min(start + _SAMPLES_AT_ONCE, header.samples))
        digest.update(samples.tobytes())
        levels = np.abs(samples)
        is_full = levels >= _FULL_SCALE
        clipped += int(np.count_nonzero(is_full[1:] & is_full[:-1]))
        peak, mixed_peak = max(peak, levels.max()), max(mixed_peak, np.abs(samples.mean(axis=1)).max())
    return Examined(digest.intdigest(), header.seconds, _Levels(header, peak, mixed_peak, clipped))


def _thumbnail(column: AudioColumn, row: int) -> str:
    sound = column.open(row)
    rate = sound.header.rate
    samples = decode(
        sound.source, sound.header, rate, 1, 0, min(sound.header.samples, _THUMBNAIL_SECONDS * rate)
    )[0]
    starts = np.linspace(0, len(samples) - 1, _THUMBNAIL_WIDTH).astype(int)
    heights: Array = np.maximum.reduceat(np.abs(samples), starts)
    is_inside = np.abs(np.linspace(-1, 1, _THUMBNAIL_HEIGHT + 1))[:, None] <= heights
    return data_url(np.where(is_inside[..., None], (31, 119, 180), 245).astype(np.uint8))
