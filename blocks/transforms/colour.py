"""The batch transforms that change light and colour."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from blocks.core.checks import bad_value, require_flag, require_number, require_positive, require_probability
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Floats
from blocks.transforms.base import Draw, fixed_or, require_draw
from blocks.transforms.tone import Tone, Toning


class _Colour(Toning):
    p: float
    draw: Draw
    batch: bool

    _needs_rgb: ClassVar[bool] = False

    def _check(self, name: str, draw_check: Any) -> None:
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
