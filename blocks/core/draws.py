"""Randomness that is derived, not stored: every number is a hash of (seed, epoch, row, what it is for).

A row's draws therefore do not depend on its batch, on the worker that loads it, or on any earlier draw.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from blocks.core.types import Array, Floats, Ints

Keys = NDArray[np.uint64]

# The increment and the multipliers of the SplitMix64 generator (Steele, Lea and Flood, 2014).
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB)))
_LAST_SHIFT = np.uint64(31)


def _hash(keys: Keys, counters: Ints | int) -> Keys:
    if isinstance(counters, int):
        mixed: Keys = keys + np.uint64((counters + 1) * _INCREMENT % 2**64)
    else:
        # One-element arrays wrap around in silence where NumPy's scalars would warn.
        mixed = keys + (np.atleast_1d(counters).astype(np.uint64) + np.uint64(1)) * np.uint64(_INCREMENT)
    for shift, multiplier in _ROUNDS:
        mixed ^= mixed >> shift
        mixed *= multiplier
    mixed ^= mixed >> _LAST_SHIFT
    return mixed


class Draws:
    """Random numbers for the samples of one batch: each call gives one new value per sample."""

    def __init__(self, keys: Keys, *, centred: bool = False) -> None:
        self._keys = keys
        self.is_centred = centred
        self._used = 0

    @classmethod
    def for_rows(cls, seed: int, epoch: int, rows: Ints, repeats: Ints | int = 0) -> Self:
        """`repeats` counts how often each row has already come in this epoch."""
        root = np.random.SeedSequence(seed, spawn_key=(epoch,)).generate_state(1, np.uint64).astype(np.uint64)
        return cls(_hash(_hash(root, rows), repeats))

    @classmethod
    def centred(cls, count: int) -> Self:
        """The draws of validation: every range gives its middle, and no chance comes up."""
        return cls(np.zeros(count, np.uint64), centred=True)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, samples: Ints | slice) -> Self:
        return type(self)(self._keys[samples], centred=self.is_centred)

    def fork(self, purpose: int | Ints) -> Self:
        """An independent stream, the same however much of this one has been used."""
        return type(self)(_hash(~self._keys, purpose), centred=self.is_centred)

    def shared(self) -> Self:
        """A stream in which every sample gets the first one's values."""
        return self[np.zeros(len(self), np.int64)]

    def uniform(
        self, low: Array | float = 0.0, high: Array | float = 1.0, count: int | None = None
    ) -> Floats:
        """`[B]` values from `low` up to `high`, or `[B, count]` of them."""
        unit = (self._next(count or 1) >> 11) * 2.0**-53
        if self.is_centred:
            unit[:] = 0.5
        values: Floats = low + (high - low) * (unit if count else unit[:, 0])
        return values

    def integers(self, stop: Array | float, count: int | None = None) -> Ints:
        """Whole numbers from 0 up to, but without, `stop`."""
        return self.uniform(0, stop, count).astype(np.int64)

    def chance(self, p: float) -> NDArray[np.bool_]:
        """True with probability `p`."""
        return self.uniform() < (0.0 if self.is_centred else p)

    def seeds(self) -> list[int]:
        """A seed per sample, for another library's generator."""
        seeds: list[int] = (self._next(1)[:, 0] >> 1).tolist()
        return seeds

    def _next(self, count: int) -> Keys:
        self._used += count
        counters = self._used - 1 if count == 1 else np.arange(self._used - count, self._used)
        return _hash(self._keys[:, None], counters)


_ON_THE_DEFAULT_DEVICE = {torch.rand, torch.randn, torch.randint, torch.randperm}
_TAKE_A_GENERATOR = {
    *_ON_THE_DEFAULT_DEVICE,
    torch.multinomial,
    torch.bernoulli,
    torch.normal,
    torch.poisson,
    Tensor.uniform_,
    Tensor.normal_,
    Tensor.random_,
    Tensor.bernoulli,
    Tensor.bernoulli_,
    Tensor.exponential_,
    Tensor.multinomial,
}
_LIKE: dict[object, Callable[..., Tensor]] = {
    torch.rand_like: Tensor.uniform_,
    torch.randn_like: Tensor.normal_,
}


class Seeded(TorchFunctionMode):
    """While it is entered, what this thread draws from torch follows `seed`.

    torchvision's transforms draw from the global generator, so on threads they would not be repeatable, and
    they would disturb the caller's own random numbers.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self,
        func: Callable[..., Tensor],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if func in _LIKE and "generator" not in kwargs:
            func, args, kwargs = _LIKE[func], [torch.empty_like(*args, **kwargs)], {}
        if func in _TAKE_A_GENERATOR and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self._generator(_device_of(func, args, kwargs))}
        return func(*args, **kwargs)

    def _generator(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]


def _device_of(func: Callable[..., Tensor], args: Sequence[object], kwargs: dict[str, Any]) -> torch.device:
    """Where a draw is made, which is where its generator must be."""
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    devices = [each.device for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
    if not devices and func in _ON_THE_DEFAULT_DEVICE:
        return torch.get_default_device()
    # A single number on the CPU may stand beside tensors on any device.
    return next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
