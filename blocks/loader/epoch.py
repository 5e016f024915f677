"""One rank's pass over an epoch: its batches are loaded, sent to the device, finished, and handed to the user."""

import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.batches import DictLayout, WholeBatch
from blocks.api.renderer import Backend, Buffers
from blocks.api.transform import unwrapped
from blocks.core.draws import Seeded
from blocks.core.errors import DataError, Skipped, counted, report, warn
from blocks.core.machine import has_default_device, to_device
from blocks.core.options import LoaderOptions
from blocks.core.types import Array, Batch, Ints, Run, run_in_turn
from blocks.loader.plan import Batches
from blocks.loader.read_ahead import ReadAhead
from blocks.loader.workers import ProcessPool, ThreadPool, on_one_inner_thread
from blocks.pipeline.dataset import Dataset, Role, Staged
from blocks.pipeline.pipeline import Pipeline

Result = TypeVar("Result")

# Stream 1 of an epoch is its order.
_WHOLE_BATCH_STREAM = 2


@dataclass(frozen=True)
class Epoch:
    """The batches of one rank in one epoch, as a function of the step. It is what a worker is given."""

    dataset: Dataset
    batches: Batches
    seed: int
    number: int
    backend: Backend
    shortened: dict[int, Ints] = field(default_factory=dict)
    """What the batches that lost a bad row really held, by step."""

    def stage(self, step: int, run: Run) -> Staged:
        return self.dataset.stage(self.batches[step], self.seed, self.number, self.backend, run)

    def deliver(self, step: int, members: Batch) -> Any:
        """The batch as the user gets it: the tuple, or the dict of named blocks, or what `WholeBatch` makes of it."""
        batch: object = members if self._layout is None else self._layout.flatten(members)
        return keeping_modes(self._transformed, step, batch) if self._whole_batch else batch

    def kept_batches(self) -> list[Ints]:
        """The indices of each batch of the whole pass, as it really came."""
        batches = (self.shortened.get(step, self.batches[step]) for step in range(len(self.batches)))
        return [indices for indices in batches if len(indices)]

    def repeating_first(self, times: int) -> "Epoch":
        """One batch that holds the first sample under `times` different draws."""
        return replace(self, batches=Batches.single(np.arange(times) * len(self.dataset)))

    @cached_property
    def _layout(self) -> DictLayout | None:
        return dict_layout(self.dataset.pipeline)

    @cached_property
    def _whole_batch(self) -> list[WholeBatch]:
        return whole_batch_of(self.dataset)

    def _transformed(self, step: int, batch: object) -> object:
        dataset = self.dataset
        # No other batch of the epoch, on any rank, begins with this index, and `to_torch()` knows it too.
        key = (self.number, _WHOLE_BATCH_STREAM, int(self.batches[step][0]))
        with (
            torch.device("cpu") if has_default_device() else nullcontext(),
            nullcontext() if dataset.role is Role.PLAIN else Seeded(_derived_seed(self.seed, key)),
        ):
            for transform in self._whole_batch:
                batch = transform._apply(batch, len(dataset.table.columns) < len(dataset.pipeline.encoders))
        return batch


@dataclass(eq=False)
class LastPass:
    """What `items` and `decode_preds` go by: the latest pass of a loader, or of one that stands in for it."""

    epoch: Epoch | None = None
    share: tuple[int, int] | None = None
    """The rank and the number of ranks."""
    parent: "LastPass | None" = None
    """That of the loader which this one stands in for."""

    def begin(self, epoch: Epoch, share: tuple[int, int]) -> None:
        self.epoch, self.share = epoch, share
        if self.parent is not None:
            self.parent.begin(epoch, share)


def dict_layout(pipeline: Pipeline) -> DictLayout | None:
    """`None` unless the blocks have names."""
    return DictLayout.of(pipeline.keys, pipeline.encoders) if pipeline.keys else None


def sample_of(dataset: Dataset, index: int) -> Batch | dict[str, Tensor]:
    """One sample in the form of a batch. `WholeBatch` is for batches alone."""
    layout = dict_layout(dataset.pipeline)
    return dataset[index] if layout is None else layout.flatten(dataset[index])


def has_whole_batch(pipeline: Pipeline) -> bool:
    """In any split."""
    return not all(unwrapped(each)._rendered for each in pipeline.batch_tfms)


def whole_batch_of(dataset: Dataset) -> list[WholeBatch]:
    return [each for each in dataset.rendering.unrendered if isinstance(each, WholeBatch)]


def backend_for(device: torch.device, options: LoaderOptions) -> Backend:
    # A forked process must not touch CUDA, so its batches are pinned once they arrive.
    return Backend(
        in_workers=device.type == "cpu", pinned=device.type == "cuda" and options.worker_type == "thread"
    )


def load(
    epoch: Epoch,
    steps: range,
    options: LoaderOptions,
    device: torch.device,
    on_skipped: Callable[[list[Skipped]], None],
) -> Generator[tuple[int, Batch], None, None]:
    """Each step with its finished members. A batch whose rows were all skipped is left out."""
    transfer = Transfer(device)
    recycling = replace(epoch, backend=replace(epoch.backend, buffers=Buffers()))
    with closing(_sent(recycling, steps, options, transfer)) as arrivals:
        for step, sent in zip(steps, arrivals, strict=True):
            staged = transfer.receive(sent)
            if staged.skipped:
                epoch.shortened[step] = staged.indices
                on_skipped(staged.skipped)
            if len(staged.indices):
                finish = epoch.dataset.finish
                yield step, finish(staged) if staged.draws is None else keeping_modes(finish, staged)


def _sent(
    epoch: Epoch, steps: range, options: LoaderOptions, transfer: "Transfer"
) -> Generator["Sent", None, None]:
    def make(step: int, run: Run) -> Sent:
        with transfer.on_device():
            return transfer.send(epoch.stage(step, run))

    dataset = epoch.dataset
    if not (dataset.needs_workers and steps):
        for step in steps:
            yield make(step, run_in_turn)
    elif not options.workers:
        for step in steps:
            with dataset.holding(epoch.batches[step], epoch.seed, epoch.number):
                # As in a worker, so that the number of workers cannot change the last bit of a sum.
                sent = on_one_inner_thread(partial(keeping_modes, make, step, run_in_turn))
            yield sent
    elif options.worker_type == "process":
        seed = _derived_seed(epoch.seed, (epoch.number, options.share[0], steps.start))
        workers = min(options.workers, len(steps))
        fetches = dataset.has_remote_files or dataset.chunks is not None
        stage = _FetchingAhead(epoch, steps, workers) if fetches else epoch.stage
        yield from ProcessPool(stage, transfer.send, steps, workers, seed).results()
    elif reader := ReadAhead.of(
        dataset, epoch.batches, steps, epoch.seed, epoch.number, options.reads_in_flight
    ):

        def make_and_release(step: int, run: Run) -> Sent:
            sent = make(step, run)
            reader.done(step)
            return sent

        # The readers do the waiting. A worker that waits for their turn at the interpreter needs no company.
        fixed = replace(options, num_workers=options.workers)
        pool = ThreadPool(make_and_release, steps, len(epoch.batches[0]), fixed, reader.is_ready)
        yield from reader.during(pool.results(), pool.wake)
    else:
        yield from ThreadPool(make, steps, len(epoch.batches[0]), options).results()


@dataclass(eq=False)
class _FetchingAhead:
    """`Epoch.stage` for one of `workers` processes, which take steps in turn. Its next is fetched meanwhile."""

    epoch: Epoch
    steps: range
    workers: int
    coming: dict[int, Future[ExitStack]] = field(default_factory=dict)

    def __call__(self, step: int, run: Run) -> Staged:
        with self.coming.pop(step).result() if step in self.coming else self._fetched(step):
            if (following := step + self.workers) in self.steps:
                self.coming = {following: self._reader.submit(self._fetched, following)}
            return self.epoch.stage(step, run)

    @cached_property
    def _reader(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "blocks-reader")

    def _fetched(self, step: int) -> ExitStack:
        epoch, held = self.epoch, ExitStack()
        held.enter_context(epoch.dataset.holding(epoch.batches[step], epoch.seed, epoch.number))
        return held


def _derived_seed(seed: int, key: tuple[int, ...]) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])


# Torch has no public way to read or set its stack of modes.
_OVERRIDES: Any = torch.overrides


def keeping_modes(work: Callable[..., Result], *arguments: object) -> Result:
    """Call `work`, and leave the function modes of torch as they were, wherever a Ctrl-C falls."""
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


_SIDE_STREAMS: dict[int, torch.cuda.Stream] = {}


@dataclass(frozen=True)
class Sent:
    staged: Staged
    copied: torch.cuda.Event | None = None
    """The CUDA event that marks the end of the copy."""


class Transfer:
    def __init__(self, device: torch.device) -> None:
        self._stream = _side_stream(device) if device.type == "cuda" else None
        # Plain "cuda" means the caller's current GPU, which the workers' own threads do not know.
        self._device = device if self._stream is None else self._stream.device

    def on_device(self) -> AbstractContextManager[object]:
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
        if sent.copied is None:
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


def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each GPU, because torch reuses a stream's memory only for that same stream."""
    index = torch.cuda.current_device() if device.index is None else device.index
    if index not in _SIDE_STREAMS:
        _SIDE_STREAMS[index] = torch.cuda.Stream(index)  # type: ignore[no-untyped-call]
    return _SIDE_STREAMS[index]


class SkipLog:
    def __init__(self, shown_as: str = "dls.skipped") -> None:
        self._shown_as = shown_as
        self._by_item: dict[tuple[int, str], Skipped] = {}

    @property
    def entries(self) -> list[Skipped]:
        return list(self._by_item.values())

    def add(self, skipped: Sequence[Skipped]) -> None:
        """Record these, and warn of those that are new."""
        new = {key: each for each in skipped if (key := (each.index, each.item)) not in self._by_item}
        if new:
            self._by_item |= new
            headline = f"Skipped {counted(len(new), 'bad item')}."
            warn(report(headline, list(new.values()), f"{self._shown_as} lists them all.", _describe))


class SkippedRows:
    """The rows that the passes over one split leave out, by their positions in the source."""

    def __init__(self, log: SkipLog) -> None:
        self.log = log
        self._positions: set[int] = set()
        self._in_this_pass: set[int] = set()

    def add(self, skipped: Sequence[Skipped]) -> None:
        self._positions.update(each.index for each in skipped)
        self._in_this_pass.update(each.index for each in skipped)
        self.log.add(skipped)

    def begin_pass(self) -> None:
        self._in_this_pass = set()

    def end_whole_pass(self) -> None:
        """A row that failed before, and has now been read, counts again."""
        self._positions = set(self._in_this_pass)

    def kept(self, positions: Ints) -> Array:
        """Which of these rows are not left out."""
        return np.isin(positions, list(self._positions), invert=True)


def _describe(skipped: Skipped) -> str:
    return skipped.reason if skipped.item in skipped.reason else f"{skipped.item}: {skipped.reason}"
