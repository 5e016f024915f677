"""One pass over the batches of an epoch: in the caller, on threads or in processes."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from blocks.core.errors import Skipped
from blocks.core.options import LoaderOptions
from blocks.core.plan import Epoch
from blocks.core.types import Batch, Ints, Run, run_in_turn
from blocks.dataset import Dataset, Staged
from blocks.loading.crew import Crew
from blocks.loading.inner_threads import on_one_inner_thread
from blocks.loading.modes import keeping_modes
from blocks.loading.processes import Processes
from blocks.loading.ranks import rank_and_world
from blocks.loading.transfer import Sent, Transfer
from blocks.rendering.buffers import Buffers
from blocks.rendering.painting import Backend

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
        """The tickets of each batch of the whole pass, as it really came."""
        batches = (self.shortened.get(step, self.batches[step]) for step in range(len(self.batches)))
        return [tickets for tickets in batches if len(tickets)]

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
                lap.shortened[step] = staged.tickets
                on_skipped(staged.skipped)
            if len(staged.tickets):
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
