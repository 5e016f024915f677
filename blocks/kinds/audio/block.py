"""`AudioBlock`: sounds from files, bytes and arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from torch import Tensor

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport
from blocks.api.transform import read_own_transforms
from blocks.core.checks import bad_value, require_flag, require_positive, require_whole
from blocks.core.errors import DataError
from blocks.core.extras import require_extra
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Member, is_list
from blocks.kinds.audio.column import LONGEST_WHOLE, AudioColumn, SoundForm
from blocks.kinds.audio.decoding import MOST_RATE
from blocks.kinds.audio.features import MASK, extractor_like
from blocks.kinds.audio.renderer import AudioOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A smaller number is kilohertz.
_LEAST_RATE = 200
_COLUMNS_DRAWN = 600
_PANEL = (1.3, 0.7)


@declaration
class AudioBlock(Block):
    """Sounds, resampled to one rate and mixed to a fixed number of channels.

    With `duration`, a batch is float32 `[B, T]`, or `[B, C, T]` for several channels. Without it, a batch is a dict
    of `input_values`, padded to the longest sound, and `attention_mask`. With `like`, it is the extractor's dict.

    A value is a path, a URL, bytes, a cell of Hugging Face's audio columns, or an array with its rate, given as
    `(array, rate)` or `{"array": array, "sampling_rate": rate}`. Floats must run from -1 to 1. A file may be WAV,
    FLAC, MP3, Ogg, M4A, WebM, AIFF or a video, of which the default sound track is read. Of a long file, only the
    part around the window is decoded, except in Matroska that holds no Opus and in rarer formats such as raw AAC,
    WMA and AMR.

    A sound that is a target has the window of its input and none of the `DataBlock`'s transforms.

    Args:
        rate: The sample rate that every sound is resampled to, up to 768,000. It is required unless `like` gives it.
        duration: In seconds. A longer sound gives a random window in training and its centre elsewhere, and a
            shorter one is padded with silence.
        channels: The number of channels. Missing ones are repeated, and further ones are shared out evenly.
        like: A Hugging Face model's name or folder, or its feature extractor or processor. The features of Whisper
            and wav2vec2 are computed for each sound alone, so padding never enters wav2vec2's mean and variance.
            Any other extractor runs as itself, and needs `transformers`. `Gain` and `AddNoise` run before the
            extractor, and `SpecAugment` after it.
        crop: Whether a window may stand for a longer sound. By default a sound with a transcript is refused if it is
            longer than `duration` or than the model takes.
        max_duration: Sounds of more seconds are refused. The default is 600, or 86,400 where windows are taken.
        item_tfms: Functions for this block alone, in place of the `DataBlock`'s. Each gets one window, `[T]` or
            `[C, T]`, before it is padded.
        batch_tfms: The same for whole batches. A function gets the waveforms or spectrograms, so
            `lambda batch: batch[:, None]` adds the axis that a network for images wants. `Normalize()` standardises
            waveforms as a whole and spectrograms band by band. It needs a `duration`, and so does
            `BatchMix(cutmix=0)`.
    """

    rate: int | None = None
    duration: float | None = None
    channels: int = 1
    like: object = None
    _: KW_ONLY
    crop: bool | None = None
    max_duration: float | None = None
    item_tfms: object = None
    batch_tfms: object = None

    def __post_init__(self) -> None:
        if self.rate is None and self.like is None:
            raise DataError(
                "Nothing fixes the rate of the sounds, and a model needs the one that it was trained at. Either:\n"
                "  AudioBlock(rate=16000)                   or rate=16000 in a factory such as from_folder\n"
                '  AudioBlock(like="openai/whisper-tiny")   for the rate and the features of a trained model'
            )
        if self.rate is not None and not _LEAST_RATE <= require_whole("rate", self.rate) <= MOST_RATE:
            raise bad_value(
                "rate", self.rate, f"from {_LEAST_RATE} to {MOST_RATE:,} samples a second, such as 16000"
            )
        settle(
            self,
            duration=None if self.duration is None else require_positive("duration", self.duration),
            channels=require_whole("channels", self.channels),
            crop=None if self.crop is None else require_flag("crop", self.crop),
            max_duration=None
            if self.max_duration is None
            else require_positive("max_duration", self.max_duration),
            item_tfms=read_own_transforms(self.item_tfms, "item"),
            batch_tfms=read_own_transforms(self.batch_tfms, "batch"),
            like=None if self.like is None else extractor_like(self.like),
        )
        require_extra("audio", "soundfile", "soxr", "av")
        self._require_agreement(self._form)

    def _require_agreement(self, form: SoundForm) -> None:
        if form.length == 0 or (form.duration or 0) > (limit := form.max_duration or LONGEST_WHOLE):
            hint = "It counts seconds, not samples. For windows this long, raise `max_duration`." * bool(
                form.length
            )
            raise bad_value("duration", self.duration, f"from one sample to {limit:g} seconds", hint)
        if (extractor := form.extractor) is None:
            return
        if form.rate != extractor.rate or form.channels != 1:
            raise DataError(
                f"The model of `like` takes one channel at {extractor.rate} Hz. Leave out `rate` and `channels`."
            )
        if extractor.longest and (form.length or 0) > extractor.longest:
            raise bad_value(
                "duration", self.duration, f"at most the model's {extractor.longest / form.rate:g} seconds"
            )

    @property
    def _form(self) -> SoundForm:
        extractor = None if self.like is None else extractor_like(self.like)
        rate = int(self.rate or (extractor.rate if extractor else 0))
        return SoundForm(rate, self.channels, self.duration, extractor, bool(self.crop), self.max_duration)

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        if self.crop is not None:
            return self
        has_transcript = any(each.reads_text or each.pad_value is not None for each in blocks)
        # A sound that stands alone may be about to be transcribed, unless the user has asked for windows.
        return replace(self, crop=not has_transcript and (self.duration is not None or len(blocks) > 1))

    def declared_specs(self) -> tuple[Spec, ...]:
        return (self._form.spec,)

    def render_options(self, is_input: bool) -> AudioOptions:
        return AudioOptions(
            self._form,
            item_tfms=read_own_transforms(self.item_tfms, "item"),
            batch_tfms=read_own_transforms(self.batch_tfms, "batch"),
        )

    def make_encoder(self, cells: Cells) -> Encoder:
        return AudioEncoder(self._form)


@saved_as("sound")
@dataclass(frozen=True)
class AudioEncoder(Encoder):
    form: SoundForm

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (self.form.spec,)

    @property
    def keys(self) -> tuple[str, ...]:
        return self.form.keys

    def encode(self, cells: Cells) -> Column:
        require_extra("audio", "soundfile", "soxr", "av")
        return AudioColumn(cells, self.form)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.audio.checks import survey_sounds

        return survey_sounds(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Tensor]:
        """Each waveform or spectrogram, without the padding that a mask marks."""
        if not isinstance(member := members[0], Mapping):
            return list(member)
        values, mask = member[self.keys[0]], member.get(MASK)
        if mask is None or mask.shape[-1] != values.shape[-1]:
            return list(values)
        return [each[..., own.bool()] for each, own in zip(values, mask, strict=True)]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[Tensor]:
        return [each for batch in (preds if is_list(preds) else [preds]) for each in self.decode([batch], ())]

    def drawings(self, value: Tensor) -> Sequence[Drawing]:
        extractor, value = self.form.extractor, value.float()
        if value.ndim <= 1 + (self.form.channels > 1):
            return [Drawing(partial(_draw_waveform, value, self.form.rate), size=_PANEL)]
        return [
            Drawing(
                partial(_draw_spectrogram, value.mT if extractor and not extractor.is_whisper else value),
                size=_PANEL,
            )
        ]


def _draw_waveform(samples: Tensor, rate: int, axes: "Axes") -> None:
    channels = samples.reshape(-1, samples.shape[-1]).numpy()
    starts = np.arange(0, channels.shape[1], -(-channels.shape[1] // _COLUMNS_DRAWN))
    for channel in channels:
        low, high = np.minimum.reduceat(channel, starts), np.maximum.reduceat(channel, starts)
        axes.plot(np.repeat(starts, 2) / rate, np.stack([low, high], 1).ravel(), linewidth=0.7, alpha=0.9)
    axes.set(xlabel="seconds", xlim=(0, channels.shape[1] / rate))


def _draw_spectrogram(levels: Tensor, axes: "Axes") -> None:
    """Channels stand one above the other. The silence that pads it, which for Whisper is most of it, is left out."""
    bands = levels.reshape(-1, levels.shape[-1]).numpy()
    sounding = np.flatnonzero((bands != bands[:, -1:]).any(axis=0))
    axes.imshow(
        bands[:, : sounding[-1] + 2 if len(sounding) else None], origin="lower", aspect="auto", cmap="magma"
    )
    axes.set(xlabel="frame", ylabel="band")
