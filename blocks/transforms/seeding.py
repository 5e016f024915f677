"""Gives torch's random functions a generator of their own, in one thread and for one sample.

torchvision's transforms draw from the global generator, so on threads they would not be repeatable, and
they would disturb the caller's own random numbers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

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
_LIKE: dict[Any, Callable[..., Tensor]] = {torch.rand_like: Tensor.uniform_, torch.randn_like: Tensor.normal_}
_MOST_TILTED = 64


class Seeded(TorchFunctionMode):
    """While it is entered, this thread's draws follow `seed`."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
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


class Tilted(TorchFunctionMode):
    """While it is entered, this thread's first draws from 0 to 1 give `value`, unless that is `None`."""

    def __init__(self, value: float | None) -> None:
        self._value = value
        # A loop that draws until it is content must end.
        self._left = _MOST_TILTED

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        is_chance = func is torch.rand or (func is Tensor.uniform_ and tuple(args[1:]) in ((), (0, 1)))
        if self._value is not None and is_chance and self._left:
            self._left -= 1
            result.fill_(self._value)
        return result


def _device_of(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.device:
    """Where a draw is made, which is where its generator must be."""
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    devices = [each.device for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
    if not devices and func in _ON_THE_DEFAULT_DEVICE:
        return torch.get_default_device()
    # A single number on the CPU may stand beside tensors on any device.
    return next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
