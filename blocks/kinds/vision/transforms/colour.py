"""The batch transforms that change values in place: light, colour and erasing."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.normalize import Affine
from blocks.api.transform import is_plain_array, upload
from blocks.core.checks import (
    bad_value,
    require_flag,
    require_number,
    require_positive,
    require_probability,
    require_whole,
)
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats
from blocks.kinds.vision.transforms.base import Draw, DrawCheck, ImageTransform, fixed_or, require_draw

_EPSILON = 1e-7
_LUMA = np.array([0.299, 0.587, 0.114])
_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)
_LEVEL_LOGITS = np.log(_LEVELS.clip(_EPSILON) / (1 - _LEVELS).clip(_EPSILON))


@dataclass(frozen=True)
class Tone:
    """Applied in this order. `None` means that no transform asked for the step."""

    line: tuple[Floats, Floats] | None = None
    """Per sample, a gain and a bias on the logits of the pixels."""
    saturation: Floats | None = None
    hue: Floats | None = None
    """Per sample, in turns of the colour wheel."""
    standard: Affine | None = None

    @property
    def mixes_channels(self) -> bool:
        return self.saturation is not None or self.hue is not None

    def tables(self, count: int, channels: int) -> Array:
        """`[count, channels, 256]`: what becomes of each uint8 level. Channels must not mix."""
        levels = _LEVELS[None, None]
        if self.line is not None:
            gain, bias = (each[:, None, None] for each in self.line)
            levels = (1 + np.tanh((_LEVEL_LOGITS * gain + bias) / 2)) / 2
        if self.standard is not None:
            scale, shift = (each[:, None] for each in (self.standard.scale, self.standard.shift))
            levels = levels * scale + shift
        return np.ascontiguousarray(np.broadcast_to(levels, (count, channels, 256)), np.float32)

    def apply(self, images: Tensor, *, bounded: bool) -> Tensor:
        """Change float `[B, C, H, W]` images, perhaps in place. `bounded` promises that they lie in 0..1."""
        if self.line is not None or self.mixes_channels:
            lit = self._light(images)
            # Lighting fixes 0 and 1, so values beyond them can be kept without a jump.
            images = lit if bounded else torch.where((images < 0) | (images > 1), images, lit)
        return images if self.standard is None else self.standard.apply(images)

    def _light(self, images: Tensor) -> Tensor:
        def per_sample(values: Floats) -> Tensor:
            return upload(values[:, None, None, None], images.device)

        if self.line is not None or self.saturation is not None:
            logits = images.logit(_EPSILON)
            if self.line is not None:
                torch.addcmul(per_sample(self.line[1]), logits, per_sample(self.line[0]), out=logits)
            if self.saturation is not None:
                grey = (logits * upload(_LUMA[:, None, None], images.device)).sum(dim=1, keepdim=True)
                logits = torch.lerp(grey, logits, per_sample(self.saturation))
            images = logits.sigmoid_()
        return images if self.hue is None else _turn_hue(images, per_sample(self.hue))


class Toning(ImageTransform, ABC):
    """A transform that changes each pixel's value where it is."""

    @abstractmethod
    def _adjust(self, tone: Tone, draws: Draws) -> Tone:
        """`tone` with this transform added."""


def _turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    red, green, blue = (images / chroma.clamp(min=_EPSILON)).chunk(3, dim=1)
    sixths = torch.where(
        images[:, :1] == value,
        green - blue,
        torch.where(images[:, 1:2] == value, blue - red + 2, red - green + 4),
    )
    # Red, green and blue start to fall 5, 3 and 1 sixths of a turn before red.
    phases = (sixths + 6 * turns + torch.arange(5, 0, -2, device=images.device)[:, None, None]) % 6
    return value - chroma * torch.minimum(phases, 4 - phases).clamp(0, 1)


class _Colour(Toning):
    p: float
    draw: Draw
    batch: bool

    _needs_rgb: ClassVar[bool] = False

    def _check(self, name: str, draw_check: DrawCheck) -> None:
        if require_probability(name, getattr(self, name)) == 1:
            raise bad_value(name, 1, "below 1")
        require_probability("p", self.p)
        require_flag("batch", self.batch)
        settle(self, draw=require_draw("draw", self.draw, draw_check))

    def _map(self, spec: Spec) -> Spec:
        channels = spec.channels
        if self._needs_rgb and channels not in (3, None):
            raise DataError(
                f"{type(self).__name__} needs red, green and blue, but the images have {channels} "
                'channel(s). Leave it out, or load them with ImageBlock(mode="RGB").'
            )
        return spec

    def _amounts(self, draws: Draws, most: float, *, neutral: float, as_factor: bool) -> Floats:
        """Per sample: `neutral`, or a change of up to `most`, either added to it or as a factor."""
        draws = draws.shared() if self.batch else draws
        signed = draws.uniform(-1, 1)
        drawn = np.exp(signed * math.log1p(-most)) if as_factor else neutral + signed * most
        return np.where(draws.chance(self.p), fixed_or(self.draw, drawn), neutral)


@saved_as("Brightness")
@declaration
class Brightness(_Colour):
    """With probability `p`, move mid-grey by up to half of `max_lighting`. `draw` fixes where it goes."""

    max_lighting: float = 0.2
    p: float = 0.75
    draw: Draw = None
    batch: bool = False

    def __post_init__(self) -> None:
        self._check("max_lighting", require_probability)

    def _adjust(self, tone: Tone, draws: Draws) -> Tone:
        grey = self._amounts(draws, self.max_lighting / 2, neutral=0.5, as_factor=False).clip(1e-7, 1 - 1e-7)
        gain, bias = tone.line or (np.ones(len(draws)), 0.0)
        return replace(tone, line=(gain, bias + np.log(grey / (1 - grey))))


@saved_as("Contrast")
@declaration
class Contrast(_Colour):
    """With probability `p`, scale contrast by `1 - max_lighting` to its inverse. `draw` fixes the factor."""

    max_lighting: float = 0.2
    p: float = 0.75
    draw: Draw = None
    batch: bool = False

    def __post_init__(self) -> None:
        self._check("max_lighting", require_positive)

    def _adjust(self, tone: Tone, draws: Draws) -> Tone:
        factors = self._amounts(draws, self.max_lighting, neutral=1.0, as_factor=True)
        gain, bias = tone.line or (1.0, 0.0)
        return replace(tone, line=(gain * factors, bias * factors))


@saved_as("Saturation")
@declaration
class Saturation(_Colour):
    """With probability `p`, scale saturation by `1 - max_lighting` to its inverse. `draw` fixes the factor."""

    max_lighting: float = 0.2
    p: float = 0.75
    draw: Draw = None
    batch: bool = False

    _needs_rgb: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._check("max_lighting", partial(require_number, least=0))

    def _adjust(self, tone: Tone, draws: Draws) -> Tone:
        factors = self._amounts(draws, self.max_lighting, neutral=1.0, as_factor=True)
        return replace(tone, saturation=factors if tone.saturation is None else factors * tone.saturation)


@saved_as("Hue")
@declaration
class Hue(_Colour):
    """With probability `p`, turn the colour wheel by up to about `max_hue` turns. `draw` fixes the turn."""

    max_hue: float = 0.1
    p: float = 0.75
    draw: Draw = None
    batch: bool = False

    _needs_rgb: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._check("max_hue", require_number)

    def _adjust(self, tone: Tone, draws: Draws) -> Tone:
        # The draw lies around one whole turn, which is no change.
        turns = self._amounts(draws, self.max_hue, neutral=0.0, as_factor=True)
        return replace(tone, hue=turns if tone.hue is None else turns + tone.hue)


@saved_as("RandomErasing")
@declaration
class RandomErasing(ImageTransform):
    """With probability `p`, fill up to `max_count` rectangles with standard normal noise, after normalising.

    Together they cover from `sl` to `sh` of the image, and the ratio of their sides is from `min_aspect`
    to its inverse.
    """

    p: float = 0.5
    sl: float = 0.0
    sh: float = 0.3
    min_aspect: float = 0.3
    max_count: int = 1

    def __post_init__(self) -> None:
        require_probability("p", self.p)
        require_positive("min_aspect", self.min_aspect, most=1)
        require_whole("max_count", self.max_count)
        if require_probability("sl", self.sl) > require_probability("sh", self.sh):
            raise DataError(f"The least area, sl={self.sl}, is above the most, sh={self.sh}. Swap them.")

    def _erase(self, images: Tensor, draws: Draws) -> None:
        size = np.array(images.shape[-2:])
        counts = 1 + draws.integers(self.max_count)
        areas = draws.uniform(self.sl, self.sh, self.max_count) * size.prod() / counts[:, None]
        aspects = self.min_aspect ** draws.uniform(-1, 1, self.max_count)
        sides = np.rint(np.sqrt(np.stack([areas * aspects, areas / aspects], axis=2))).clip(max=size)
        starts = np.floor(draws.uniform(count=2 * self.max_count).reshape(sides.shape) * (size - sides + 1))
        rectangles = np.concatenate([starts, starts + sides], axis=2).astype(int)
        chosen, seeds = draws.chance(self.p), draws.seeds()
        generator = torch.Generator(images.device)
        for sample in np.flatnonzero(chosen):
            generator.manual_seed(seeds[sample])
            for top, left, bottom, right in rectangles[sample, : counts[sample]].tolist():
                patch = images[sample, :, top:bottom, left:right]
                noise = torch.randn(patch.shape, generator=generator, device=images.device)
                if is_plain_array(images):
                    patch.numpy()[:] = noise.numpy()
                else:
                    patch.copy_(noise)
