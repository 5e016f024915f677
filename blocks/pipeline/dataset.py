"""`Dataset`: a pure function from (indices, seed, epoch) to a batch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Column, Placement, RowError
from blocks.api.segments import Segments, shared_segments
from blocks.core.draws import Draws
from blocks.core.errors import Skipped
from blocks.core.machine import has_default_device
from blocks.core.types import Batch, Ints, Member, Run, map_member, run_in_turn
from blocks.kinds.vision.rendering.mixing import mix_members
from blocks.kinds.vision.rendering.painting import Backend, Painted, run_passes
from blocks.kinds.vision.rendering.staging import Staging
from blocks.kinds.vision.transforms.layers import Layers
from blocks.pipeline.pipeline import Pipeline
from blocks.sources.source import Source


@dataclass(frozen=True, eq=False)
class Table:
    """The encoded columns of some rows. The splits of one build share a table."""

    rows: Source
    columns: tuple[Column, ...]

    def __post_init__(self) -> None:
        shared_segments(self.columns)

    @cached_property
    def segments(self) -> Segments | None:
        return shared_segments(self.columns)

    def rows_of(self, samples: Ints) -> Ints:
        return samples if self.segments is None else self.segments.rows_of(samples)

    def samples_of(self, rows: Ints) -> Ints:
        return rows if self.segments is None else self.segments.samples_of(rows)


@dataclass
class Staged:
    """A batch as the workers hand it over."""

    indices: Ints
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


# Streams of draws that no scene can have.
_MIXING, _REPLACING = 1 << 32, 1 << 33
_MOST_REPLACEMENTS_PER_ROW = 100


class Role(Enum):
    TRAIN = auto()
    AUGMENTED = auto()
    """Random draws as in training, but every row stays itself: no mixing, and no replacing of a bad row."""
    PLAIN = auto()


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Some samples of a table, under a pipeline. Users see it through a `Split`."""

    pipeline: Pipeline
    table: Table
    samples: Ints
    role: Role
    on_error: str

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Batch:
        """One sample as validation would give it: transformed, but with no random draw."""
        indices = np.array([range(len(self))[index]])
        plain = self._plain
        batch = plain.finish(plain.stage(indices, 0, 0, Backend(), run_in_turn))
        return tuple(map_member(lambda tensor: tensor[0], member) for member in batch)

    @cached_property
    def rows(self) -> Source:
        rows = self.table.rows_of(self.samples)
        return self.table.rows.take(rows[np.diff(rows, prepend=-1) != 0])

    @cached_property
    def _plain(self) -> "Dataset":
        return replace(self, role=Role.PLAIN, on_error="raise")

    def augmenting(self, augments: bool) -> "Dataset":
        """The same samples, none of them mixed or replaced, with or without training's random draws."""
        return replace(self, role=Role.AUGMENTED if augments else Role.PLAIN)

    @cached_property
    def whole(self) -> "Dataset":
        """Every split that shares this one's table, in the source's order."""
        return replace(self._plain, samples=self.table.samples_of(np.arange(len(self.table.rows))))

    @cached_property
    def staging(self) -> Staging:
        staging = self.pipeline.staging(augments=self.role is not Role.PLAIN).for_blocks(
            len(self.table.columns)
        )
        return staging if self.role is Role.TRAIN else replace(staging, mixing=None)

    @cached_property
    def needs_workers(self) -> bool:
        return any(column.needs_workers for column in self.table.columns)

    @cached_property
    def _gathered(self) -> list[tuple[Column, slice]]:
        """The columns that no scene reads, and their places."""
        in_scenes = {part.block for scene in self.staging.scenes for part in (*scene.views, *scene.followers)}
        pairs = zip(self.table.columns, self.pipeline.slots, strict=False)
        return [pair for block, pair in enumerate(pairs) if block not in in_scenes]

    def stage(self, indices: Ints, seed: int, epoch: int, backend: Backend, run: Run) -> Staged:
        """The workers' share of a batch."""
        if has_default_device():
            with torch.device("cpu"):
                return self.stage(indices, seed, epoch, backend, run)
        skipped: list[Skipped] = []
        while len(indices):
            try:
                staged = self._stage_all(indices, seed, epoch, backend, run)
            except RowError as failure:
                row, error = failure.row, failure.__cause__ or failure
            else:
                staged.skipped = skipped
                return staged
            where = self.table.rows.where(row)
            if self.on_error == "raise" or len(skipped) > _MOST_REPLACEMENTS_PER_ROW * len(indices):
                if where not in str(error):
                    error.add_note(f"Raised while loading {where}.")
                raise error
            skipped.append(
                Skipped(int(self.table.rows.positions[row]), where, f"{type(error).__name__}: {error}")
            )
            indices = self._without(row, indices, seed, epoch)
        return Staged(indices, skipped=skipped)

    def finish(self, staged: Staged) -> Batch:
        """The rest, on the device that `staged` is on."""
        members, staging, draws = staged.members, self.staging, staged.draws
        if draws is None:
            return tuple(members)
        if has_default_device():
            with torch.device("cpu"):
                return self.finish(staged)
        for scene, painted in zip(staging.scenes, staged.scenes, strict=True):
            for slot, member in scene.members(scene.finish(painted, draws)).items():
                members[slot] = member
        if staging.array is not None:
            part, route = staging.array
            members[part.slot] = run_passes(Layers(members[part.slot]), route.passes, draws, ()).image
        if staging.mixing is not None:
            mix_members(members, staging.mixing, self.pipeline.encoders, draws.fork(_MIXING))
        return tuple(members)

    def placement(self, indices: Ints, seed: int, epoch: int, run: Run) -> Placement:
        """Where these samples of the last input image lie in their originals."""
        scene = [each for each in self.staging.scenes if each.views[0].block < self.pipeline.n_inp][-1]
        scene = replace(scene, followers=(), traced=True)
        rows = self.table.rows_of(self.samples[indices % len(self)])
        draws = self._draws(indices, rows, seed, epoch)
        layers = scene.finish(scene.stage(self.table.columns, rows, draws, Backend(), run), draws)[0]
        trace: Any = layers.marks[0]
        placement: Placement = trace.placement(layers.size)
        return placement

    def _stage_all(self, indices: Ints, seed: int, epoch: int, backend: Backend, run: Run) -> Staged:
        samples = self.samples.take(indices, mode="wrap")
        rows, staging, columns = self.table.rows_of(samples), self.staging, self.table.columns
        members: list[Member] = [None] * self.pipeline.slots[len(columns) - 1].stop
        for column, slots in self._gathered:
            members[slots] = column.gather(rows if column.segments is None else samples, run)
        if not staging.scenes and staging.array is None:
            return Staged(indices, members)
        draws = self._draws(indices, rows, seed, epoch)
        return Staged(
            indices,
            members,
            staging.stage(columns, rows, draws, backend, run),
            draws,
        )

    def _draws(self, indices: Ints, rows: Ints, seed: int, epoch: int) -> Draws:
        if self.role is Role.PLAIN:
            return Draws.centred(len(rows))
        return Draws.for_rows(seed, epoch, self.table.rows.positions[rows], indices // len(self))

    def _without(self, row: int, indices: Ints, seed: int, epoch: int) -> Ints:
        """In training a bad row gives way to one that depends only on (seed, epoch, row); elsewhere to none."""
        rows = self.table.rows_of(self.samples.take(indices, mode="wrap"))
        if self.role is not Role.TRAIN:
            kept: Ints = indices[rows != row]
            return kept
        stand_ins = self._draws(indices, rows, seed, epoch).fork(_REPLACING).integers(len(self))
        return np.where(rows == row, stand_ins + len(self) * (indices // len(self) + 1), indices)
