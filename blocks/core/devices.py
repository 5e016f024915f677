"""Copies to a device that do not wait for it, and whether torch has a default device."""

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

_MOST_BYTES_IN_FLIGHT = 128 * 2**20
# So that thousands of tiny tensors do not pile up either.
_LEAST_BYTES_PER_TENSOR = 64 * 2**10


def has_default_device() -> bool:
    """Whether `torch.set_default_device` or `with torch.device(...)` sends this thread's tensors off the CPU."""
    # The first test is true under any function mode, and takes a hundredth of the time of the second.
    return has_torch_function_unary(None) and torch.get_default_device().type != "cpu"


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue a copy of a CPU tensor, which must not be written to afterwards."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    if device.type == "mps":
        return _MPS_SOURCES.hold(tensor.contiguous()).to(device, non_blocking=True)
    return tensor.to(device)


class _Sources:
    """MPS reads a tensor only when the queue reaches its copy, and does not keep it alive until then."""

    def __init__(self) -> None:
        self._held: list[Tensor] = []
        self._bytes = 0

    def hold(self, tensor: Tensor) -> Tensor:
        if self._bytes > _MOST_BYTES_IN_FLIGHT:
            torch.mps.synchronize()
            self._held, self._bytes = [], 0
        self._held.append(tensor)
        self._bytes += max(tensor.nbytes, _LEAST_BYTES_PER_TENSOR)
        return tensor


_MPS_SOURCES = _Sources()
