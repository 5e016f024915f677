"""Transforms of a batch of sounds. Each sample has its own draws, and its padding takes no part."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from blocks.api.transform import SplitOnly, Transform, upload
from blocks.core.checks import bad_value, require_number, require_positive, require_probability, require_whole
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import Spec
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints
from blocks.kinds.audio.features import LEAST_POWER, mel_filters, mel_power

AUDIO, SPECTROGRAM = "audio", "spectrogram"
_WINDOW_SECONDS, _HOP_SECONDS = 0.025, 0.010
_LONGEST_FFT = 1 << 15


@dataclass(frozen=True)
class Sounds:
    values: Tensor
    """Waveforms or spectrograms, with time on the last axis."""
    lengths: Ints
    """How much of that axis each sample fills."""
    rate: int

    def per_sample(self, numbers: Array | Tensor) -> Tensor:
        """`[B]` or `[B, T]`, in a shape that goes with `values`."""
        tensor = numbers if isinstance(numbers, Tensor) else upload(numbers, self.values.device)
        return tensor.view(len(tensor), *[1] * (self.values.ndim - 2), -1)

    def mask(self) -> Tensor:
        """`[B, T]`, true where there is no padding."""
        device = self.values.device
        return torch.arange(self.values.shape[-1], device=device) < upload(self.lengths, device)[:, None]


class AudioTransform(Transform, ABC):
    _renderer: ClassVar[str] = AUDIO
    _takes: ClassVar[str] = AUDIO

    @abstractmethod
    def _apply(self, sounds: Sounds, draws: Draws) -> Sounds: ...

    def _map(self, spec: Spec) -> Spec:
        # After a function, which leaves the dtype open, it may be either.
        if spec.kind != self._takes and spec.dtype is not None:
            if self._takes == SPECTROGRAM:
                raise DataError(
                    f"{self._name} works on spectrograms, but gets waveforms. Put MelSpectrogram() before it."
                )
            raise DataError(
                f"{self._name} works on waveforms, but gets spectrograms. Put it before MelSpectrogram."
            )
        return spec

    def _no_renderer(self) -> DataError:
        return DataError(
            f"{self._name} works on sounds, but no block is an AudioBlock, so it would do nothing."
        )


@saved_as("Gain")
@declaration
class Gain(AudioTransform):
    """With probability `p`, make a training sound louder or softer by up to `max_db` decibels. Nothing is clipped."""

    max_db: float = 6.0
    p: float = 1.0

    def __post_init__(self) -> None:
        require_number("max_db", self.max_db, 0, 120)
        require_probability("p", self.p)

    def _apply(self, sounds: Sounds, draws: Draws) -> Sounds:
        decibels = draws.uniform(-self.max_db, self.max_db) * draws.chance(self.p)
        return replace(sounds, values=sounds.values * sounds.per_sample(10 ** (decibels / 20)))


@saved_as("AddNoise")
@declaration
class AddNoise(AudioTransform):
    """With probability `p`, add white noise that is from `min_snr` to `max_snr` decibels below a training sound."""

    min_snr: float = 10.0
    max_snr: float = 40.0
    p: float = 1.0

    def __post_init__(self) -> None:
        if require_number("min_snr", self.min_snr) > require_number("max_snr", self.max_snr):
            raise bad_value("min_snr", self.min_snr, f"at most max_snr, which is {self.max_snr}")
        require_probability("p", self.p)

    def _apply(self, sounds: Sounds, draws: Draws) -> Sounds:
        shares = 10 ** (-draws.uniform(self.min_snr, self.max_snr) / 20) * draws.chance(self.p)
        values, seeds = sounds.values.clone(), draws.seeds()
        generator = torch.Generator(values.device)
        # One by one, so that a sample's noise does not depend on its batch.
        for index in np.flatnonzero(shares).tolist():
            sound = values[index, ..., : sounds.lengths[index]]
            noise = torch.randn(
                sound.shape, generator=generator.manual_seed(seeds[index]), device=values.device
            )
            sound.addcmul_(noise, sound.square().mean().sqrt(), value=shares[index])
        return replace(sounds, values=values)


@saved_as("MelSpectrogram")
@declaration
class MelSpectrogram(AudioTransform):
    """Turn waveforms `[..., T]` into the power in decibels, `[..., n_mels, 1 + T // hop_length]`, in every split.

    An `attention_mask` then counts frames.

    Args:
        n_mels: The number of bands, on Slaney's mel scale.
        n_fft: The length of the Hann window in samples. The default is 25 ms.
        hop_length: The samples from one frame to the next. The default is 10 ms.
        f_min: Where the lowest band starts, in Hz.
        f_max: Where the highest band ends. The default is half the rate.
    """

    n_mels: int = 80
    n_fft: int | None = None
    hop_length: int | None = None
    _: KW_ONLY
    f_min: float = 0.0
    f_max: float | None = None

    def __post_init__(self) -> None:
        require_whole("n_mels", self.n_mels)
        for name, least in (("n_fft", 2), ("hop_length", 1)):
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name), least)
        require_number("f_min", self.f_min, 0)
        if self.f_max is not None:
            require_positive("f_max", self.f_max)

    def _form(self, spec: Spec, training: bool) -> Transform:
        return self

    def _map(self, spec: Spec) -> Spec:
        channels = (super()._map(spec).shape or (None,))[:-1]
        return Spec(SPECTROGRAM, "float32", (*channels, self.n_mels, None))

    def _require_one_split(self, wrapper: SplitOnly) -> None:
        raise DataError(
            f"{wrapper._name}(MelSpectrogram) would leave waveforms in the other splits. Unwrap it."
        )

    def _bands(self, rate: int) -> tuple[Array, int, int]:
        """The filters, the length of the FFT, and that of its window."""
        f_max = self.f_max or rate / 2
        if not self.f_min < f_max <= rate / 2:
            raise DataError(
                f"MelSpectrogram's bands would run from {self.f_min:g} to {f_max:g} Hz, but sounds at {rate} Hz "
                f"hold 0 to {rate / 2:g}. Set `f_min` and `f_max` within that."
            )
        n_fft = width = self.n_fft or max(round(_WINDOW_SECONDS * rate), 2)
        while not (filters := mel_filters(rate, n_fft, self.n_mels, self.f_min, f_max)).any(axis=1).all():
            if self.n_fft or n_fft > _LONGEST_FFT:
                raise DataError(
                    f"With n_fft={n_fft} at {rate} Hz, some of MelSpectrogram's {self.n_mels} bands would hold no "
                    "frequency at all. Lower `n_mels`, or raise `n_fft`."
                )
            n_fft *= 2
        return filters, n_fft, width

    def _apply(self, sounds: Sounds, draws: Draws) -> Sounds:
        filters, n_fft, width = self._bands(sounds.rate)
        hop = self.hop_length or max(round(_HOP_SECONDS * sounds.rate), 1)
        # Silence and not a reflection, so that a sound's last frames are the same however far it is padded.
        power = mel_power(pad(sounds.values, (width // 2, width - width // 2)), filters, n_fft, width, hop)
        return Sounds(power.clamp_(min=LEAST_POWER).log10_().mul_(10), 1 + sounds.lengths // hop, sounds.rate)


@saved_as("SpecAugment")
@declaration
class SpecAugment(AudioTransform):
    """With probability `p`, cover bands and stretches of a training spectrogram with its mean.

    Each of `freq_masks` covers up to the share `max_freq` of the bands, and each of `time_masks` up to the share
    `max_time` of the sound's own length.
    """

    freq_masks: int = 2
    time_masks: int = 2
    max_freq: float = 0.2
    max_time: float = 0.1
    p: float = 1.0

    _takes: ClassVar[str] = SPECTROGRAM

    def __post_init__(self) -> None:
        if not require_whole("freq_masks", self.freq_masks, 0) + require_whole(
            "time_masks", self.time_masks, 0
        ):
            raise DataError(
                "SpecAugment(freq_masks=0, time_masks=0) covers nothing. Raise one, or leave it out."
            )
        for name in ("max_freq", "max_time", "p"):
            require_probability(name, getattr(self, name))

    def _apply(self, sounds: Sounds, draws: Draws) -> Sounds:
        values, is_chosen = sounds.values, draws.chance(self.p)[:, None]
        if values.ndim < 3:
            raise DataError(
                f"SpecAugment works on spectrograms, but gets a batch of shape {list(values.shape)}."
            )

        def covered(count: int, share: float, lengths: Ints, size: int) -> Array:
            places, found = np.arange(size), np.zeros((len(draws), size), bool)
            for _ in range(count):
                widths: Floats = np.rint(draws.uniform(0, share * lengths))
                starts = draws.integers(lengths - widths + 1)
                found |= (starts[:, None] <= places) & (places < (starts + widths)[:, None])
            return found & is_chosen

        bands, frames = values.shape[-2:]
        rows = sounds.per_sample(
            covered(self.freq_masks, self.max_freq, np.full(len(draws), bands), bands)
        ).mT
        columns = sounds.per_sample(covered(self.time_masks, self.max_time, sounds.lengths, frames))
        means = torch.stack(
            [each[..., :length].mean() for each, length in zip(values, sounds.lengths, strict=True)]
        )
        hidden = (rows | columns) & sounds.per_sample(sounds.mask())
        return replace(sounds, values=torch.where(hidden, sounds.per_sample(means), values))
