"""Moves staged batches to the device. On CUDA the copy runs on a side stream, beside the training step."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from blocks.core.devices import to_device
from blocks.core.errors import DataError
from blocks.dataset import Staged

_SIDE_STREAMS: dict[int, Any] = {}


@dataclass(frozen=True)
class Sent:
    staged: Staged
    copied: Any = None
    """The CUDA event that marks the end of the copy."""


class Transfer:
    def __init__(self, device: torch.device) -> None:
        self._stream = _side_stream(device) if device.type == "cuda" else None
        # Plain "cuda" means the caller's current GPU, which the workers' own threads do not know.
        self._device = device if self._stream is None else self._stream.device

    def on_device(self) -> AbstractContextManager[Any]:
        """A new thread's current GPU is the first, so pinning memory there would open a context on it."""
        return nullcontext() if self._stream is None else torch.cuda.device(self._device)

    def send(self, staged: Staged) -> Sent:
        """Start the copy, from any thread."""
        if self._stream is None:
            return Sent(staged)
        # Leaving a stream selects the GPU that was current before it, which opens a context on that GPU.
        with self.on_device(), torch.cuda.stream(self._stream):
            moved = staged.map(self._copied)
            return Sent(moved, self._stream.record_event())

    def receive(self, sent: Sent) -> Staged:
        """Make the batch safe to use on the calling thread's stream, without waiting on the host."""
        if self._device.type == "cpu":
            return sent.staged
        if self._stream is None:
            return sent.staged.map(self._copied)
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(sent.copied)

        def claim(tensor: Tensor) -> Tensor:
            # The side stream could otherwise reuse this block while the model still reads it.
            tensor.record_stream(stream)
            return tensor

        return sent.staged.map(claim)

    def _copied(self, tensor: Tensor) -> Tensor:
        if self._device.type == "mps" and tensor.dtype == torch.float64:
            raise DataError('MPS has no float64. Leave out the block\'s `dtype`, or pass device="cpu".')
        return to_device(tensor, self._device)


def _side_stream(device: torch.device) -> Any:
    """One for each GPU, because torch reuses a stream's memory only for that same stream."""
    index = torch.cuda.current_device() if device.index is None else device.index
    if index not in _SIDE_STREAMS:
        _SIDE_STREAMS[index] = torch.cuda.Stream(index)  # type: ignore[no-untyped-call]
    return _SIDE_STREAMS[index]
