"""Moves staged batches to the device. On CUDA the copy runs on a side stream, beside the training step."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from blocks.core.errors import DataError
from blocks.dataset import Staged


@dataclass(frozen=True)
class Sent:
    staged: Staged
    copied: Any = None
    """The CUDA event that marks the end of the copy."""


class Transfer:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        # Plain "cuda" means the caller's current GPU, which the workers' own threads do not know.
        self._device = device if self._stream is None else self._stream.device

    def on_device(self) -> AbstractContextManager[Any]:
        """A new thread's current GPU is the first, so pinning memory there would open a context on it."""
        return nullcontext() if self._stream is None else torch.cuda.device(self._device)

    def send(self, staged: Staged) -> Sent:
        """Start the copy, from any thread."""
        if self._stream is None:
            return Sent(staged)
        with torch.cuda.stream(self._stream):
            moved = staged.map(lambda tensor: tensor.pin_memory().to(self._device, non_blocking=True))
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
        return tensor.to(self._device)
