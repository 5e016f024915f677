"""Mel spectra, and the features that a trained model takes: what `like=` stands for."""

import inspect
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from blocks.api.transform import upload
from blocks.core.checks import bad_value
from blocks.core.errors import DataError
from blocks.core.extras import require_extra
from blocks.core.tags import saved_as
from blocks.core.types import Array

MASK = "attention_mask"
LEAST_POWER = 1e-10
_WHISPER, _WAV2VEC2 = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"
_WAV2VEC2_MODELS = ("wav2vec2", "wav2vec2-conformer", "hubert", "wavlm", "data2vec-audio")
# What both classes take for a setting that a file leaves out.
_DEFAULTS = {
    "sampling_rate": 16_000,
    "padding_value": 0.0,
    "do_normalize": True,
    "feature_size": 80,
    "hop_length": 160,
    "chunk_length": 30,
    "n_fft": 400,
}
_WHISPER_TOP_HZ = 8000.0
# Slaney's mel scale has 15 even steps up to 1000 Hz, and then 27 steps for each factor of 6.4.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


@cache
def mel_filters(rate: int, n_fft: int, n_mels: int, f_min: float, f_max: float) -> Array:
    """`[n_mels, n_fft // 2 + 1]`: triangles of equal area on Slaney's scale, as librosa and Whisper have."""
    ends = (
        _KNEE_MEL * hz / _KNEE_HZ if hz < _KNEE_HZ else _KNEE_MEL + math.log(hz / _KNEE_HZ) / _LOG_STEP
        for hz in (f_min, f_max)
    )
    mels = np.linspace(next(ends), next(ends), n_mels + 2)[:, None]
    corners = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp((mels - _KNEE_MEL) * _LOG_STEP))
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    bins = np.fft.rfftfreq(n_fft, 1 / rate)
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(min=0)
    filters: Array = (triangles * 2 / (high - low)).astype(np.float32)
    return filters


def mel_power(padded: Tensor, filters: Array, n_fft: int, width: int, hop: int) -> Tensor:
    """From `[..., T]` to `[..., n_mels, frames]`, with a Hann window of `width` samples for each `hop`."""
    frames = padded.unfold(-1, width, hop) * torch.hann_window(width, device=padded.device)
    spectrum = torch.fft.rfft(frames, n_fft)
    power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
    # Half precision would lose the quiet bands.
    with torch.autocast(padded.device.type, enabled=False):
        return torch.matmul(upload(filters, padded.device), power.mT)


@saved_as("audio extractor")
@dataclass(frozen=True, repr=False)
class Extractor:
    """A feature extractor of `transformers`, as the name of its class and its settings in JSON.

    Those of Whisper and wav2vec2 are worked out here, sound by sound. Any other runs as itself, on a batch.
    """

    name: str
    json: str
    keys: tuple[str, ...]
    """Those of the dict that it gives. The first holds the features."""
    is_spectrogram: bool

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return {**_DEFAULTS, **json.loads(self.json)}

    @cached_property
    def is_own(self) -> bool:
        is_plain = not self._settings.get("dither") and self._settings.get("padding_side") != "left"
        return self.name in (_WHISPER, _WAV2VEC2) and is_plain and not self._settings["padding_value"]

    @property
    def is_whisper(self) -> bool:
        return self.name == _WHISPER

    @property
    def rate(self) -> int:
        return int(self._settings["sampling_rate"])

    @cached_property
    def longest(self) -> int | None:
        """The most samples that it takes without cutting."""
        settings = self._settings
        if self.is_whisper:
            return int(settings["chunk_length"]) * self.rate
        if self.name == "ASTFeatureExtractor":
            # Frames of 25 ms, one every 10 ms.
            return int(settings.get("max_length", 1024) * 10 + 15) * self.rate // 1000
        return int(settings["max_length_s"] * self.rate) if "max_length_s" in settings else None

    def of_sound(self, samples: Array) -> Array:
        """From `[T]` to `[rows, frames]`. Whisper's frames end once they are all the same, in the silence."""
        if not self.is_whisper:
            if self._settings["do_normalize"]:
                samples = (samples - samples.mean()) / np.sqrt(samples.var() + np.float32(1e-7))
            return samples[None]
        n_fft, hop, n_mels = (self._settings[name] for name in ("n_fft", "hop_length", "feature_size"))
        length = min(len(samples) + n_fft + 2 * hop, self.longest or 0)
        silenced = pad(torch.tensor(samples), (0, length - len(samples)))
        padded = pad(silenced[None], (n_fft // 2,) * 2, "reflect")[0, :-hop]
        power = mel_power(
            padded, mel_filters(self.rate, n_fft, n_mels, 0.0, _WHISPER_TOP_HZ), n_fft, n_fft, hop
        )
        levels = power.clamp_(min=LEAST_POWER).log10_()
        return levels.clamp_(min=float(levels.max()) - 8).add_(4).div_(4).numpy()

    def frames_in(self, samples: int) -> int:
        return -(-samples // int(self._settings["hop_length"])) if self.is_whisper else samples

    def of_batch(self, sounds: Sequence[Array]) -> dict[str, Tensor]:
        extractor = _instance(self.name, self.json)
        padding = inspect.signature(extractor.__call__).parameters.get("padding")
        pads = {"padding": True} if padding is not None and padding.default is False else {}
        return dict(
            extractor(
                [np.array(each) for each in sounds], sampling_rate=self.rate, return_tensors="pt", **pads
            )
        )


def extractor_like(like: object) -> Extractor:
    """From a Hub name, a folder, a feature extractor, or a processor that holds one."""
    if isinstance(like, Extractor):
        return like
    given = getattr(like, "feature_extractor", like)
    if isinstance(given, str | os.PathLike):
        settings = _stored_settings(os.fspath(given))
    elif hasattr(given, "sampling_rate") and type(given).__module__.startswith("transformers."):
        settings = json.loads(given.to_json_string())  # type: ignore[attr-defined]
    else:
        wanted = "the name or the folder of a model for sound, or a feature extractor that comes with `transformers`"
        raise bad_value("like", like, wanted)
    # A file of Whisper's may hold its 16,000 filter weights.
    plain = {key: each for key, each in settings.items() if not isinstance(each, list | dict)}
    name = str(plain.get("feature_extractor_type"))
    keys = (
        "input_features" if name == _WHISPER else "input_values",
        *[MASK] * bool(plain.get(f"return_{MASK}")),
    )
    extractor = Extractor(name, json.dumps(plain, sort_keys=True), keys, name == _WHISPER)
    if extractor.is_own:
        return extractor
    trial = extractor.of_batch([np.sin(np.arange(extractor.rate, dtype=np.float32))])
    keys = tuple(sorted(trial, key=lambda key: not trial[key].is_floating_point()))
    return replace(
        extractor, keys=keys, is_spectrogram=trial[keys[0]].ndim == 3 and trial[keys[0]].shape[1] > 1
    )


def _stored_settings(name: str) -> dict[str, Any]:
    settings = _json_file(name, "preprocessor_config.json")
    settings = settings or _json_file(name, "processor_config.json").get("feature_extractor", {})
    if "sampling_rate" not in settings:
        raise DataError(
            f"like={name!r} names no folder and no model on Hugging Face with a feature extractor for sound. Check "
            "the spelling, the network and, for a private model, your login."
        )
    if "feature_extractor_type" in settings:
        return settings
    # Older files leave it to the type of the model.
    if _json_file(name, "config.json").get("model_type") not in _WAV2VEC2_MODELS:
        raise DataError(
            f"{name!r} does not say which feature extractor it has. Pass "
            f"like=transformers.AutoFeatureExtractor.from_pretrained({name!r})."
        )
    return settings | {"feature_extractor_type": _WAV2VEC2}


def _json_file(model: str, file: str) -> dict[str, Any]:
    """Empty if the model has no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HFValidationError

    folder = Path(model).expanduser()
    try:
        return dict(
            json.loads(Path(folder / file if folder.is_dir() else hf_hub_download(model, file)).read_bytes())
        )
    except (OSError, EntryNotFoundError, HFValidationError):
        return {}
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The {file} of {model!r} cannot be read: {error}. Save or download it again."
        ) from error


@cache
def _instance(name: str, settings: str) -> Any:
    require_extra("huggingface", "transformers")
    import transformers

    # The name may come from a saved file, which must not be able to call anything else.
    kind = getattr(transformers, name, None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.SequenceFeatureExtractor)):
        raise DataError(f"This version of transformers has no feature extractor for sound called {name!r}.")
    return kind.from_dict(json.loads(settings))
