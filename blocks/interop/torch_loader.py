"""A stock `DataLoader` for one split.

Accelerate and Lightning build a new loader from its parts, so all of its behaviour lies in those: the batch
sampler follows the epoch plan, and the collate function makes the batch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils import data

from blocks.api.renderer import Backend
from blocks.core.errors import DataError, Skipped
from blocks.core.machine import rank_and_world
from blocks.core.options import LoaderOptions
from blocks.core.types import Ints
from blocks.loader.epoch import Epoch, LastPass, backend_for, load, sample_of
from blocks.loader.order import Sequential
from blocks.loader.plan import Batches, Plan, keep_open_chunks
from blocks.loader.state import Position
from blocks.loader.workers import prepare_worker
from blocks.pipeline.dataset import Dataset, Role

Arrange: TypeAlias = Callable[[Any], object]
"""From a batch to the form that a framework wants."""

_CPU = torch.device("cpu")
# Without a process group, as on a TPU, there is no telling how many processes will share the batches.
_PROCESSES_ALLOWED_FOR = 8


def torch_loader(
    dataset: Dataset,
    plan: Plan,
    position: Position,
    last_pass: LastPass,
    options: LoaderOptions,
    on_skipped: Callable[[list[Skipped]], None],
    arrange: Arrange | None,
) -> data.DataLoader[object]:
    keep_open_chunks(dataset, plan)
    samples = _Samples(dataset, plan, position, last_pass)
    processes = options.workers if options.worker_type == "process" and dataset.needs_workers else 0
    loader = data.DataLoader(
        samples,
        batch_sampler=_BatchSampler(_Sampler(samples), plan.bs, plan.drop_last),
        collate_fn=_Collate(
            dataset, replace(options, num_workers=0) if processes else options, on_skipped, arrange
        ),
        num_workers=processes,
        worker_init_fn=prepare_worker,
    )
    if plan.shuffles and len(dataset):
        # Lightning reads from its class whether there is shuffling to turn off. It draws nothing.
        vars(loader)["sampler"] = data.RandomSampler(samples)
    return loader


def batch_size_of(loader: object) -> int | None:
    """The batch size of a loader that `torch_loader` made, also once a framework has rebuilt it."""
    samples = getattr(loader, "dataset", None)
    return samples.plan.bs if isinstance(samples, _Samples) else None


@dataclass(frozen=True)
class _Request:
    indices: Ints
    seed: int = 0
    epoch: int = 0


@dataclass(eq=False)
class _Samples(data.Dataset[object]):
    dataset: Dataset
    plan: Plan
    position: Position
    last_pass: LastPass

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> object:
        return sample_of(self.dataset, index)

    def __getitems__(self, indices: Sequence[Any]) -> _Request:
        """A key is a sample index, or `(index, seed, epoch)`: a worker process cannot see the position."""
        if isinstance(indices[0], tuple):
            return _Request(np.array([index[0] for index in indices]), *indices[0][1:])
        return _Request(np.array(indices))

    def set_epoch(self, epoch: int) -> None:
        self.position.set_epoch(epoch)


class _Sampler(data.SequentialSampler):
    """Where frameworks announce the epoch."""

    data_source: _Samples

    def set_epoch(self, epoch: int) -> None:
        self.data_source.set_epoch(epoch)


class _BatchSampler(data.BatchSampler):
    """Lightning makes a new one around a sampler of its own, which tells the rank and the epoch."""

    @property
    def drop_last(self) -> bool:
        """Accelerate then drops a step that lacks a batch for some process, even if it is the only step."""
        world = rank_and_world()[1]
        processes = world if world > 1 else _PROCESSES_ALLOWED_FOR
        samples = self._samples
        return self._drops and (samples is None or len(samples) >= self.batch_size * processes)

    @drop_last.setter
    def drop_last(self, drops: bool) -> None:
        self._drops = drops

    def __len__(self) -> int:
        samples = self._samples
        return super().__len__() if samples is None else self._plan(samples).steps(self._share[1])

    def __iter__(self) -> Iterator[list[Any]]:
        if (samples := self._samples) is None:
            yield from super().__iter__()
            return
        if isinstance(self.sampler, data.DistributedSampler):
            samples.set_epoch(self.sampler.epoch)
        seed, place = samples.position.seed, samples.position.begin(self._share[1], self.batch_size)
        batches = self._plan(samples).batches(seed, place.epoch, *self._share, place.earlier)
        epoch = Epoch(samples.dataset, batches, seed, place.epoch, Backend())
        samples.last_pass.begin(epoch, self._share)
        is_random = samples.dataset.role is not Role.PLAIN
        for step in range(place.step, len(batches)):
            indices = batches[step].tolist()
            yield [(index, seed, place.epoch) for index in indices] if is_random else indices

    @property
    def _samples(self) -> _Samples | None:
        """`None` under the sampler with which Lightning shares out predictions. Its indices are then followed."""
        source = getattr(self.sampler, "data_source", getattr(self.sampler, "dataset", None))
        return source if isinstance(source, _Samples) else None

    @property
    def _share(self) -> tuple[int, int]:
        if isinstance(self.sampler, data.DistributedSampler):
            return self.sampler.rank, self.sampler.num_replicas
        return 0, 1

    def _plan(self, samples: _Samples) -> Plan:
        plan = replace(samples.plan, bs=self.batch_size, drop_last=self._drops)
        # That is how Lightning turns shuffling off for `overfit_batches`.
        in_order = type(self.sampler) is data.SequentialSampler or not getattr(self.sampler, "shuffle", True)
        return replace(plan, order=Sequential(len(samples))) if in_order else plan


@dataclass(frozen=True)
class _Collate:
    dataset: Dataset
    options: LoaderOptions
    on_skipped: Callable[[list[Skipped]], None]
    arrange: Arrange | None

    def __call__(self, request: Any) -> object:
        batches, backend = Batches.single(request.indices), backend_for(_CPU, self.options)
        epoch = Epoch(self.dataset, batches, request.seed, request.epoch, backend)
        for step, members in list(load(epoch, range(1), self.options, _CPU, self.on_skipped)):
            batch = epoch.deliver(step, members)
            return batch if self.arrange is None else self.arrange(batch)
        raise DataError(
            "Every row of a batch was skipped, and a torch DataLoader cannot leave a batch out. Remove the "
            "bad items, raise the batch size, or iterate over the loader itself, without to_torch()."
        )
