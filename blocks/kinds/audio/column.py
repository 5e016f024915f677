"""The column of sounds, which decodes a window of each and keeps what it has decoded."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from blocks.api.cells import Cells
from blocks.api.recordings import Recording, RecordingColumn, over_limit
from blocks.core.spec import Spec
from blocks.core.tags import saved_as
from blocks.core.types import Array
from blocks.io.blob import Blob
from blocks.kinds.audio.decoding import Samples, SoundHeader, as_samples, decode, read_header
from blocks.kinds.audio.features import MASK, Extractor
from blocks.kinds.audio.transforms import AUDIO

Sound: TypeAlias = Recording[Samples, SoundHeader]

LONGEST_WHOLE, LONGEST_CROPPED = 600.0, 86_400.0
"""In seconds. A batch of 64 whole sounds of ten minutes takes 2.5 GB at 16 kHz."""


@saved_as("sound form")
@dataclass(frozen=True)
class SoundForm:
    """What every sound of a block is brought to."""

    rate: int
    channels: int
    duration: float | None
    extractor: Extractor | None
    crops: bool
    max_duration: float | None

    @cached_property
    def length(self) -> int | None:
        """How many samples each sound is padded to, unless that is the longest in its batch."""
        return None if self.duration is None else round(self.duration * self.rate)

    @cached_property
    def window(self) -> int | None:
        """The most samples that are taken of a sound."""
        return self.length or (self.extractor.longest if self.extractor else None)

    @property
    def keys(self) -> tuple[str, ...]:
        if self.extractor:
            return self.extractor.keys
        return () if self.duration else ("input_values", MASK)

    @property
    def spec(self) -> Spec:
        if self.extractor and self.extractor.is_spectrogram:
            return Spec(AUDIO, "float32", (None, None))
        return Spec(AUDIO, "float32", (*[self.channels] * (self.channels > 1), self.length), 0)


class AudioColumn(RecordingColumn[Samples, SoundHeader]):
    noun, header_type = "sound", SoundHeader

    def __init__(self, cells: Cells, form: SoundForm) -> None:
        self.form = form
        super().__init__(cells)
        if self.headers is not None:
            self.lengths = np.array([self.length(header) for header in self.headers], np.int64)

    def other_source(self, value: object) -> Samples:
        return as_samples(value)

    def read_header(self, source: Blob | Samples) -> SoundHeader:
        return read_header(source)

    def objection(self, header: SoundHeader) -> str | None:
        form, lasts = self.form, f"lasts {header.seconds:.6g} s"
        if form.window and not form.crops and header.length_at(form.rate) > form.window:
            fix = "Raise `duration`, or split it" if form.duration else "Split it"
            return (
                f"{lasts}, and all but {form.window / form.rate:g} s would be cut from it but not from its "
                f"transcript. {fix}. If a part can stand for the whole, pass crop=True."
            )
        limit = form.max_duration or (LONGEST_CROPPED if form.window else LONGEST_WHOLE)
        window = "" if form.window else ", or take a window of each sound with `duration`"
        return over_limit(header.seconds, limit, window)

    def length(self, header: SoundHeader, start: int = 0) -> int:
        """How many samples a batch gets of it."""
        rest = max(header.length_at(self.form.rate) - start, 1)
        return min(rest, self.form.window or rest)

    def slack(self, header: SoundHeader) -> int:
        """The last sample at which its window can start."""
        return header.length_at(self.form.rate) - self.length(header)

    def samples(self, sound: Sound, start: int) -> Array:
        """`[C, T]`: the window from `start`, which may belong to the cache.

        A long sound is decoded in fixed parts, whatever the window, so that a cached batch equals an uncached one.
        """
        form, whole = self.form, sound.header.length_at(self.form.rate)
        stop, window = start + self.length(sound.header, start), form.window or whole
        if not 0 <= start < whole:
            # The picture of its film has started earlier, or goes on for longer.
            padded = np.zeros((form.channels, stop - start), np.float32)
            if start < 0 < stop:
                padded[:, -start:] = self.samples(sound, 0)[:, :stop]
            return padded
        size = whole if whole <= 2 * window else max(window // 2, form.rate)
        parts = []
        for first in range(start - start % size, stop, size):
            last = min(first + size, whole)
            name = f"{form.rate} {form.channels} {first} {last}"
            part = self.cached(sound, name, partial(self._decode, sound, first, last))[0]
            parts.append(part[:, max(start - first, 0) : stop - first])
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def features(self, sound: Sound, start: int, extractor: Extractor) -> Array:
        """What `extractor.of_sound` makes of the window. That of a whole sound is kept in place of its samples."""
        if start or self.slack(sound.header):
            return extractor.of_sound(self.samples(sound, start)[0])
        whole = partial(self._decode, sound, 0, self.length(sound.header))
        return self.cached(sound, extractor.json, lambda: extractor.of_sound(whole()[0, 0])[None])[0, ...]

    def _decode(self, sound: Sound, start: int, stop: int) -> Array:
        with self.blaming(sound.source):
            return decode(sound.source, sound.header, self.form.rate, self.form.channels, start, stop)[None]
