"""A pipeline bound to rows: a pure function from (tickets, seed, epoch) to a batch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from blocks.core.draws import Draws
from blocks.core.errors import DataError, Skipped
from blocks.core.spec import CATEGORY
from blocks.core.types import Batch, Ints, Member, Run, map_member, run_in_turn
from blocks.fastai_dataset import FastaiDataset
from blocks.fields.base import Column, Placement, RowError
from blocks.pipeline import Pipeline
from blocks.rendering.finishing import run_passes
from blocks.rendering.painting import Backend, Painted
from blocks.rendering.staging import Mixing, Staging
from blocks.sources.rows import Rows
from blocks.transforms.layers import Layers

# Streams of draws that no scene can have.
_MIXING, _REPLACING = 1 << 32, 1 << 33
_MOST_REPLACEMENTS_PER_ROW = 100


class Role(Enum):
    TRAIN = auto()
    AUGMENTED = auto()
    """Random draws as in training, but every row stays itself: no mixing, and no replacing of a bad row."""
    PLAIN = auto()


@dataclass(frozen=True, eq=False)
class Table:
    """The encoded columns of some rows. The splits of one build share a table."""

    rows: Rows
    columns: tuple[Column, ...]

    def __post_init__(self) -> None:
        windowed = [column.parents for column in self.columns if column.parents is not None]
        if not all(np.array_equal(parents, windowed[0]) for parents in windowed):
            raise DataError("Two blocks split their rows into different windows. Give `stride` to only one.")

    @cached_property
    def parents(self) -> Ints | None:
        """The row of each sample, where rows are split into windows."""
        return next((column.parents for column in self.columns if column.parents is not None), None)

    def rows_of(self, samples: Ints) -> Ints:
        return samples if self.parents is None else self.parents[samples]

    def samples_of(self, rows: Ints) -> Ints:
        if self.parents is None:
            return rows
        starts, stops = (np.searchsorted(self.parents, rows, side) for side in ("left", "right"))
        counts = stops - starts
        samples: Ints = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
        return samples


@dataclass
class Staged:
    """A batch as the workers hand it over."""

    tickets: Ints
    """Those that it holds, which are not those asked for if a bad row was skipped."""
    members: list[Member] = field(default_factory=list)
    """With `None` in the places that the scenes will fill."""
    scenes: list[list[Painted]] = field(default_factory=list)
    draws: Draws | None = None
    skipped: list[Skipped] = field(default_factory=list)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Staged":
        members = [None if member is None else map_member(function, member) for member in self.members]
        return replace(
            self, members=members, scenes=[[view.map(function) for view in views] for views in self.scenes]
        )


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(FastaiDataset):
    """One split. `len` counts its samples, `.items` are its source items, and `[i]` is one sample's tensors."""

    _pipeline: Pipeline
    _table: Table
    _samples: Ints
    _role: Role
    _on_error: str

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Batch:
        """One sample as validation would give it: transformed, but with no random draw."""
        ticket = np.array([range(len(self))[index]])
        plain = self._plain
        batch = plain._finish(plain._stage(ticket, 0, 0, Backend(), run_in_turn))
        return tuple(map_member(lambda tensor: tensor[0], member) for member in batch)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return (
            f"Dataset({len(self)} samples of {', '.join(self._pipeline.names[: len(self._table.columns)])})"
        )

    @property
    def items(self) -> Any:
        """The source's items in this split, in order."""
        return self._rows.items

    @cached_property
    def _rows(self) -> Rows:
        rows = self._table.rows_of(self._samples)
        return self._table.rows.take(rows[np.diff(rows, prepend=-1) != 0])

    @cached_property
    def _plain(self) -> "Dataset":
        return replace(self, _role=Role.PLAIN, _on_error="raise")

    def _augmenting(self, augments: bool) -> "Dataset":
        """The same samples, none of them mixed or replaced, with or without training's random draws."""
        return replace(self, _role=Role.AUGMENTED if augments else Role.PLAIN)

    @cached_property
    def _whole(self) -> "Dataset":
        """Every split that shares this one's table, in the source's order."""
        return replace(self._plain, _samples=self._table.samples_of(np.arange(len(self._table.rows))))

    @cached_property
    def _staging(self) -> Staging:
        staging = self._pipeline.staging(augments=self._role is not Role.PLAIN).for_blocks(
            len(self._table.columns)
        )
        return staging if self._role is Role.TRAIN else replace(staging, mixing=None)

    @cached_property
    def _needs_workers(self) -> bool:
        return any(column.needs_workers for column in self._table.columns)

    @cached_property
    def _gathered(self) -> list[tuple[Column, slice]]:
        """The columns that no scene reads, and their places."""
        in_scenes = {
            part.block for scene in self._staging.scenes for part in (*scene.views, *scene.followers)
        }
        pairs = zip(self._table.columns, self._pipeline.slots, strict=False)
        return [pair for block, pair in enumerate(pairs) if block not in in_scenes]

    def _stage(self, tickets: Ints, seed: int, epoch: int, backend: Backend, run: Run) -> Staged:
        """The workers' share of a batch."""
        skipped: list[Skipped] = []
        while len(tickets):
            try:
                staged = self._stage_all(tickets, seed, epoch, backend, run)
            except RowError as failure:
                row, error = failure.row, failure.__cause__ or failure
            else:
                staged.skipped = skipped
                return staged
            where = self._table.rows.where(row)
            if self._on_error == "raise" or len(skipped) > _MOST_REPLACEMENTS_PER_ROW * len(tickets):
                if where not in str(error):
                    error.add_note(f"Raised while loading {where}.")
                raise error
            skipped.append(
                Skipped(int(self._table.rows.positions[row]), where, f"{type(error).__name__}: {error}")
            )
            tickets = self._without(row, tickets, seed, epoch)
        return Staged(tickets, skipped=skipped)

    def _finish(self, staged: Staged) -> Batch:
        """The rest, on the device that `staged` is on."""
        members, staging, draws = staged.members, self._staging, staged.draws
        if draws is None:
            return tuple(members)
        for scene, painted in zip(staging.scenes, staged.scenes, strict=True):
            for slot, member in scene.members(scene.finish(painted, draws)).items():
                members[slot] = member
        if staging.array is not None:
            part, route = staging.array
            members[part.slot] = run_passes(Layers(members[part.slot]), route.passes, draws, ()).image
        if staging.mixing is not None:
            self._mix(members, staging.mixing, draws.fork(_MIXING))
        return tuple(members)

    def _placement(self, tickets: Ints, seed: int, epoch: int, run: Run) -> Placement:
        """Where these samples of the last input image lie in their originals."""
        scene = [each for each in self._staging.scenes if each.views[0].block < self._pipeline.n_inp][-1]
        scene = replace(scene, followers=(), traced=True)
        rows = self._table.rows_of(self._samples[tickets % len(self)])
        draws = self._draws(tickets, rows, seed, epoch)
        layers = scene.finish(scene.stage(self._table.columns, rows, draws, Backend(), run), draws)[0]
        trace: Any = layers.marks[0]
        placement: Placement = trace.placement(layers.size)
        return placement

    def _stage_all(self, tickets: Ints, seed: int, epoch: int, backend: Backend, run: Run) -> Staged:
        samples = self._samples.take(tickets, mode="wrap")
        rows, staging, columns = self._table.rows_of(samples), self._staging, self._table.columns
        members: list[Member] = [None] * self._pipeline.slots[len(columns) - 1].stop
        for column, slots in self._gathered:
            members[slots] = column.gather(rows if column.parents is None else samples, run)
        if not staging.scenes and staging.array is None:
            return Staged(tickets, members)
        draws = self._draws(tickets, rows, seed, epoch)
        return Staged(
            tickets,
            members,
            [scene.stage(columns, rows, draws, backend, run) for scene in staging.scenes],
            draws,
        )

    def _draws(self, tickets: Ints, rows: Ints, seed: int, epoch: int) -> Draws:
        if self._role is Role.PLAIN:
            return Draws.centred(len(rows))
        return Draws.for_rows(seed, epoch, self._table.rows.positions[rows], tickets // len(self))

    def _without(self, row: int, tickets: Ints, seed: int, epoch: int) -> Ints:
        """In training a bad row gives way to one that depends only on (seed, epoch, row); elsewhere to none."""
        rows = self._table.rows_of(self._samples.take(tickets, mode="wrap"))
        if self._role is not Role.TRAIN:
            kept: Ints = tickets[rows != row]
            return kept
        stand_ins = self._draws(tickets, rows, seed, epoch).fork(_REPLACING).integers(len(self))
        return np.where(rows == row, stand_ins + len(self) * (tickets // len(self) + 1), tickets)

    def _mix(self, members: list[Member], mixing: Mixing, draws: Draws) -> None:
        for part in mixing.targets:
            if part.spec.kind == CATEGORY:
                labels = members[part.slot]
                classes = torch.arange(self._pipeline.encoders[part.block].outputs or 0, device=labels.device)
                members[part.slot] = (labels[:, None] == classes).float()
        for purpose, mix in enumerate(mixing.mixes):
            images, targets = (
                [members[part.slot] for part in parts] for parts in (mixing.inputs, mixing.targets)
            )
            for part, mixed in zip(
                (*mixing.inputs, *mixing.targets), mix._mix(images, targets, draws.fork(purpose)), strict=True
            ):
                members[part.slot] = mixed
