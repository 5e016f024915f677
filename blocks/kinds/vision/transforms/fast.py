"""torchvision's transforms as this library's own matrices and kernels, with the same distributions.

They are known by their exact class, in v1 or v2, and read through their public attributes.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from blocks.api.transform import Stage, Transform
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import Spec
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Size, one_or_many
from blocks.kinds.vision.columns import Frames
from blocks.kinds.vision.imaging import adjust
from blocks.kinds.vision.imaging.kernels import resize
from blocks.kinds.vision.transforms.base import Geometric
from blocks.kinds.vision.transforms.crops import (
    BICUBIC,
    BILINEAR,
    NEAREST,
    CropPad,
    RandomCrop,
    RandomResizedCrop,
    symmetries,
)
from blocks.kinds.vision.transforms.matrices import scaling

Foreign: TypeAlias = Any
"""An object of a library that has no types."""
Operation: TypeAlias = Callable[[Array], Array]

_FILTERS = {"nearest": NEAREST, "bilinear": BILINEAR, "bicubic": BICUBIC}


def class_name(transform: object) -> str:
    """Nothing for a subclass of the user's, which may do anything."""
    kind = type(transform)
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms") else ""


def mode_of(interpolation: object) -> str | None:
    """From a name, torchvision's `InterpolationMode` or Pillow's number."""
    given = getattr(interpolation, "value", interpolation)
    return next((name for name, number in _FILTERS.items() if given in (name, number)), None)


@saved_as("rescale")
@declaration
class Rescale(Geometric):
    """The whole picture at `size`. An int is the shorter side, unless the longer would then pass `max_size`."""

    size: int | Size
    mode: str = "bilinear"
    max_size: int | None = None

    _settles: ClassVar[bool] = True

    @property
    def _name(self) -> str:
        return "Resize"

    @property
    def _size(self) -> Size | None:
        return None if isinstance(self.size, int) else self.size

    def _form(self, spec: Spec, training: bool) -> Transform:
        return self

    def _map(self, spec: Spec) -> Spec:
        if spec.size is None:
            return spec.resized(self._size)
        height, width = self._resized(np.array([spec.size], float))[0].astype(int).tolist()
        return spec.resized((height, width))

    def _resized(self, sizes: Floats) -> Floats:
        if not isinstance(self.size, int):
            return super()._resized(sizes)
        resized: Floats = self.size * sizes // sizes.min(axis=1, keepdims=True)
        if self.max_size is None:
            return resized
        longest = resized.max(axis=1, keepdims=True)
        return np.where(longest > self.max_size, self.max_size * resized // longest, resized).clip(min=1)

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        resized = self._resized(sizes)
        return scaling(sizes / resized), resized


@saved_as("centre crop")
@declaration
class CenterCrop(CropPad):
    """Where a pixel is left over, torchvision rounds to an even place, and pads less before than after."""

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        resized = self._resized(sizes)
        margins = (sizes - resized) / 2
        return scaling(
            np.ones_like(sizes), np.where(margins < 0, np.ceil(margins), np.rint(margins))
        ), resized


@declaration
class _PaddedCrop(RandomCrop):
    before: Size = (0, 0)
    after: Size = (0, 0)

    @property
    def _name(self) -> str:
        return "RandomCrop"

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        matrices, resized = super()._place(draws, sizes + self.before + self.after)
        matrices[:, :2, 2] -= self.before
        return matrices, resized


@declaration
class _ResizedCrop(RandomResizedCrop):
    _centres_largest: ClassVar[bool] = True

    @property
    def _name(self) -> str:
        return "RandomResizedCrop"


@declaration
class _Mirror(Geometric):
    is_vertical: bool
    p: float

    @property
    def _name(self) -> str:
        return "RandomVerticalFlip" if self.is_vertical else "RandomHorizontalFlip"

    def _mirrors(self, spec: Spec) -> bool:
        return self.p > 0

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        return symmetries(draws.chance(self.p) * (1 + self.is_vertical), sizes, sizes), sizes


def as_matrices(transform: Foreign, stage: Stage) -> Geometric | None:
    """A crop, flip or resize that joins the other geometry in one resampling, if there is one that does the same."""
    name = class_name(transform)
    if name in ("RandomHorizontalFlip", "RandomVerticalFlip"):
        return _Mirror(name == "RandomVerticalFlip", transform.p)
    if name == "RandomApply" and len(transform.transforms) == 1:
        inner = as_matrices(transform.transforms[0], stage)
        return _Mirror(inner.is_vertical, inner.p * transform.p) if isinstance(inner, _Mirror) else None
    mode = mode_of(getattr(transform, "interpolation", None))
    is_filtered = mode in ("bilinear", "bicubic") and getattr(transform, "antialias", False)
    if name == "RandomResizedCrop" and mode and is_filtered:
        (least, most), filters = transform.scale, (_FILTERS[mode], NEAREST)
        # torchvision also takes areas of 0 and of more than the image.
        with suppress(DataError):
            return _ResizedCrop(transform.size, least, transform.ratio, filters, max_scale=most)
    if stage == "batch":
        # These keep their place there. Folded in, their padding would decide that of the other geometry.
        return None
    if name == "Resize" and mode and is_filtered and (sides := one_or_many(transform.size)):
        return Rescale(sides[0] if len(sides) == 1 else (sides[0], sides[1]), mode, transform.max_size)
    if name == "CenterCrop":
        return CenterCrop(transform.size)
    return _random_crop(transform) if name == "RandomCrop" else None


def _random_crop(transform: Foreign) -> Geometric | None:
    from torchvision.transforms import v2

    margins = tuple(one_or_many(transform.padding or 0))
    left, top, right, bottom = margins * (4 // len(margins))
    if isinstance(transform, v2.Transform):
        # v2 has sorted them by axis.
        top, right = right, top
    pad_mode = {"constant": "zeros", "edge": "border"}.get(transform.padding_mode)
    # A crop that lies wholly in the padding has no pixel to start from.
    if pad_mode is None or transform.fill or not 0 <= min(margins) <= max(margins) < min(transform.size):
        return None
    return _PaddedCrop(transform.size, pad_mode, before=(top, left), after=(bottom, right))


class _Strongest(NamedTuple):
    """The largest magnitude of each kind of operation in a policy."""

    shear: float
    shift: float
    degrees: float
    factor: float
    lost_bits: int


_POLICIES = {
    "RandAugment": _Strongest(0.3, 150 / 331, 30, 0.9, 4),
    "TrivialAugmentWide": _Strongest(0.99, 32, 135, 0.99, 6),
}
_POLICY_OPERATIONS = 14
_JITTERS = ("brightness", "contrast", "saturation", "hue")
_BY_CHANCE: dict[str, Callable[[Foreign], Operation]] = {
    "RandomGrayscale": lambda given: adjust.grey,
    "RandomInvert": lambda given: adjust.invert,
    "RandomAutocontrast": lambda given: adjust.autocontrast,
    "RandomEqualize": lambda given: adjust.equalize,
    "RandomPosterize": lambda given: partial(adjust.posterize, bits=given.bits),
    "RandomAdjustSharpness": lambda given: partial(
        adjust.adjust_sharpness, sharpness_factor=given.sharpness_factor
    ),
    # A threshold of 0.5 was written for floats, and one of 128 for bytes.
    "RandomSolarize": lambda given: partial(
        adjust.solarize, threshold=given.threshold / (255 if given.threshold > 1 else 1)
    ),
}


def has_kernels(transform: Foreign) -> bool:
    """Whether `draw_operations` takes it."""
    name = class_name(transform)
    if name in ("Compose", "RandomApply", "RandomChoice", "RandomOrder"):
        return all(map(has_kernels, transform.transforms))
    if name in _POLICIES:
        # What is wrong with any other, torchvision will say.
        has_fill = not isinstance(transform.fill, dict) and len(one_or_many(transform.fill or 0)) in (1, 3)
        is_in_range = 0 <= getattr(transform, "magnitude", 0) < transform.num_magnitude_bins
        return has_fill and is_in_range and mode_of(transform.interpolation) is not None
    return name in (*_BY_CHANCE, "ColorJitter", "GaussianBlur")


def draw_operations(transform: Foreign, draws: Draws) -> list[Sequence[Operation]]:
    """What `transform` does to each sample."""
    name = class_name(transform)
    if name in _BY_CHANCE:
        operation = _BY_CHANCE[name](transform)
        return [(operation,) * chosen for chosen in draws.chance(transform.p).tolist()]
    if name in _POLICIES:
        return _policy(transform, draws)
    if name == "GaussianBlur":
        blur = partial(adjust.gaussian_blur, kernel_size=list(transform.kernel_size))
        return [[partial(blur, sigma=sigma)] for sigma in draws.uniform(*transform.sigma).tolist()]
    if name == "ColorJitter":
        parts = [_jitter(each, span, draws) for each in _JITTERS if (span := getattr(transform, each))]
    else:
        parts = [draw_operations(each, draws.fork(place)) for place, each in enumerate(transform.transforms)]
    return [
        list(chain.from_iterable(parts[part][sample] for part in order))
        for sample, order in enumerate(_orders(transform, len(parts), draws))
    ]


def _jitter(name: str, span: tuple[float, float], draws: Draws) -> list[Sequence[Operation]]:
    kernel = getattr(adjust, f"adjust_{name}")
    return [[partial(kernel, **{f"{name}_factor": factor})] for factor in draws.uniform(*span).tolist()]


def _orders(transform: Foreign, count: int, draws: Draws) -> Sequence[Sequence[int]]:
    """Which of its `count` parts each sample gets, in their order."""
    name = class_name(transform)
    if name == "RandomChoice":
        ends = np.cumsum(transform.p or [1] * count)
        return [[part] for part in np.searchsorted(ends, draws.uniform(0, ends[-1]), side="right").tolist()]
    if name in ("ColorJitter", "RandomOrder") and count > 1:
        orders: list[list[int]] = draws.uniform(count=count).argsort(axis=1).tolist()
        return orders
    chosen = draws.chance(transform.p).tolist() if name == "RandomApply" else [True] * len(draws)
    return [range(count * each) for each in chosen]


def _policy(transform: Foreign, draws: Draws) -> list[Sequence[Operation]]:
    count, bins = getattr(transform, "num_ops", 1), transform.num_magnitude_bins
    if not count:
        return [()] * len(draws)
    choices, signs = draws.integers(_POLICY_OPERATIONS, count), 2 * draws.integers(2, count) - 1
    magnitudes = draws.integers(bins, count)
    if class_name(transform) == "RandAugment":
        magnitudes[:] = transform.magnitude
    operation = cache(partial(policy_operation, transform))
    return [
        [operation(*each) for each in zip(*sample, strict=True) if each[0]]
        for sample in zip(choices.tolist(), (magnitudes / (bins - 1)).tolist(), signs.tolist(), strict=True)
    ]


def policy_operation(transform: Foreign, choice: int, share: float, sign: int) -> Operation:
    """The operation that torchvision lists at `choice`, at that `share` of its largest magnitude. 0 does nothing."""
    name = class_name(transform)
    most = _POLICIES[name]
    if choice <= 5:
        shift = "share" if name == "RandAugment" else "shift"
        movement = ("shear x", "shear y", f"{shift} x", f"{shift} y", "rotate")[choice - 1]
        amount = sign * share * (most.shear, most.shear, most.shift, most.shift, most.degrees)[choice - 1]
        levels = one_or_many(transform.fill or 0)
        is_share = max(levels) <= 1 and any(isinstance(level, float) for level in levels)
        fill = tuple(level * (255 if is_share else 1) for level in levels)
        mode = mode_of(transform.interpolation) or "nearest"
        return partial(adjust.move, name=movement, amount=amount, mode=mode, fill=fill)
    if choice <= 9:
        kind = ("brightness", "saturation", "contrast", "sharpness")[choice - 6]
        return partial(
            getattr(adjust, f"adjust_{kind}"), **{f"{kind}_factor": 1 + sign * share * most.factor}
        )
    if choice == 10:
        return partial(adjust.posterize, bits=round(8 - share * most.lost_bits))
    if choice == 11:
        return partial(adjust.solarize, threshold=1 - share)
    return adjust.autocontrast if choice == 12 else adjust.equalize


class AdjustedFrames(Frames):
    """Each image goes through its operations as it is read, while it is still in the processor's cache."""

    _source: Frames
    _operations: Sequence[Sequence[Operation]]

    def __init__(self, source: Frames, operations: Sequence[Sequence[Operation]]) -> None:
        if isinstance(source, AdjustedFrames):
            operations = [(*first, *then) for first, then in zip(source._operations, operations, strict=True)]
            source = source._source
        self.sizes, self.deep = source.sizes, source.deep
        self._source, self._operations, self._sizes = source, operations, source.sizes.tolist()

    def read(self, index: int, size: Size) -> Array:
        height, width = self._sizes[index]
        pixels = self._source.read(index, (height, width))
        for operation in self._operations[index]:
            pixels = operation(pixels)
        return resize(pixels, size)
