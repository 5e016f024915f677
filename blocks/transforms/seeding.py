"""Gives torch's random functions a generator of their own, in one thread and for one sample.

torchvision's transforms draw from the global generator, so on threads they would not be repeatable, and
they would disturb the caller's own random numbers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TAKE_A_GENERATOR = {
    torch.rand,
    torch.randn,
    torch.randint,
    torch.randperm,
    torch.multinomial,
    torch.bernoulli,
    torch.normal,
    torch.poisson,
    Tensor.uniform_,
    Tensor.normal_,
    Tensor.random_,
    Tensor.bernoulli_,
    Tensor.exponential_,
    Tensor.multinomial,
}
_LIKE: dict[Any, Callable[..., Tensor]] = {torch.rand_like: Tensor.uniform_, torch.randn_like: Tensor.normal_}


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
            beside = args[0].device if args and isinstance(args[0], Tensor) else "cpu"
            kwargs = {**kwargs, "generator": self._generator(torch.device(kwargs.get("device") or beside))}
        return func(*args, **kwargs)

    def _generator(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]
