"""One pass over the batches of an epoch: in the caller, on threads or in processes."""

import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.renderer import Backend, Buffers
from blocks.core.errors import DataError, Skipped
from blocks.core.machine import to_device
from blocks.core.options import LoaderOptions
from blocks.core.types import Batch, Ints, Run, run_in_turn
from blocks.loader.order import Epoch
from blocks.loader.processes import Processes
from blocks.loader.ranks import rank_and_world
from blocks.loader.threads import Crew, on_one_inner_thread
from blocks.pipeline.dataset import Dataset, Staged

Result = TypeVar("Result")

# Torch has no public way to read or set its stack of modes.
_OVERRIDES: Any = torch.overrides


def keeping_modes(work: Callable[..., Result], *arguments: Any) -> Result:
    modes = _OVERRIDES._get_current_function_mode_stack()
    # The user may be loading a batch while they handle an earlier interrupt.
    handled = sys.exception()
    try:
        return work(*arguments)
    except BaseException as error:
        # Modes are pushed and popped in Python, so an interrupt can leave one too many or too few.
        for _ in _OVERRIDES._get_current_function_mode_stack():
            _OVERRIDES._pop_mode()
        for mode in modes:
            _OVERRIDES._push_mode(mode)
        # With one too few, leaving the mode fails, and that error hides the interrupt.
        cause = error.__context__
        while isinstance(cause, Exception):
            cause = cause.__context__
        if isinstance(cause, KeyboardInterrupt) and cause is not handled:
            raise cause from None
        raise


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


_LEAST_BATCHES_AHEAD = 3


@dataclass(frozen=True)
class Lap:
    """The batches of one rank in one epoch, as a function of the step. It is what a worker is given."""

    dataset: Dataset
    batches: Epoch
    seed: int
    epoch: int
    backend: Backend
    shortened: dict[int, Ints] = field(default_factory=dict)
    """What the batches that lost a bad row really held, by step."""

    def __call__(self, step: int, run: Run) -> Staged:
        return self.dataset.stage(self.batches[step], self.seed, self.epoch, self.backend, run)

    def kept_batches(self) -> list[Ints]:
        """The indices of each batch of the whole pass, as it really came."""
        batches = (self.shortened.get(step, self.batches[step]) for step in range(len(self.batches)))
        return [indices for indices in batches if len(indices)]

    def repeating_first(self, times: int) -> "Lap":
        """One batch that holds the first sample under `times` different draws."""
        return replace(self, batches=Epoch(np.arange(times) * len(self.dataset), np.array([0, times])))


def backend_for(device: torch.device, options: LoaderOptions) -> Backend:
    # A forked process must not touch CUDA, so its batches are pinned once they arrive.
    return Backend(
        in_workers=device.type == "cpu", pinned=device.type == "cuda" and options.worker_type == "thread"
    )


def load(
    lap: Lap,
    steps: range,
    options: LoaderOptions,
    device: torch.device,
    on_skipped: Callable[[list[Skipped]], None],
) -> Generator[tuple[int, Batch], None, None]:
    """Each step with its finished batch. A batch whose rows were all skipped is left out."""
    transfer = Transfer(device)
    recycling = replace(lap, backend=replace(lap.backend, buffers=Buffers()))
    with closing(_sent(recycling, steps, options, transfer)) as arrivals:
        for step, sent in zip(steps, arrivals, strict=True):
            staged = transfer.receive(sent)
            if staged.skipped:
                lap.shortened[step] = staged.indices
                on_skipped(staged.skipped)
            if len(staged.indices):
                finish = lap.dataset.finish
                yield step, finish(staged) if staged.draws is None else keeping_modes(finish, staged)


def _sent(lap: Lap, steps: range, options: LoaderOptions, transfer: Transfer) -> Generator[Sent, None, None]:
    def make(step: int, run: Run) -> Sent:
        with transfer.on_device():
            return transfer.send(lap(step, run))

    needs_workers = lap.dataset.needs_workers
    workers = options.workers if needs_workers and steps else 0
    if not workers:
        for step in steps:
            if needs_workers:
                # As in a worker, so that the number of workers cannot change the last bit of a sum.
                yield on_one_inner_thread(partial(keeping_modes, make, step, run_in_turn))
            else:
                yield make(step, run_in_turn)
    elif options.worker_type == "process":
        key = np.random.SeedSequence(lap.seed, spawn_key=(lap.epoch, rank_and_world()[0], steps.start))
        seed = int(key.generate_state(1)[0])
        yield from Processes(lap, transfer.send, steps, min(workers, len(steps)), seed).results()
    else:
        # Enough samples are in hand to keep every worker busy, also when batches are tiny.
        ahead = max(_LEAST_BATCHES_AHEAD, 2 + workers // 4, 2 * workers // len(lap.batches[0]))
        yield from Crew(make, steps, workers, ahead).results()
