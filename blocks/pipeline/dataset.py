"""`Dataset`: a pure function from (indices, seed, epoch) to a batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Column, Placement, RowError
from blocks.api.renderer import Backend, Pending
from blocks.api.segments import Packing, Segments, shared_segments
from blocks.core.draws import Draws
from blocks.core.errors import DataError, Skipped, StorageError
from blocks.core.extras import MissingExtra
from blocks.core.machine import has_default_device
from blocks.core.options import LoaderOptions
from blocks.core.threads import sweep
from blocks.core.types import Batch, Ints, Member, Run, map_member, run_in_turn
from blocks.io.blob import READS_IN_FLIGHT, Blob
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.rendering import Rendering
from blocks.pipeline.values import fetching_once
from blocks.sources.shards import Chunks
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

    def chunks(self) -> Chunks | None:
        """Those of the source, unless every column was encoded while building."""
        return self.rows.chunks() if any(column.needs_workers for column in self.columns) else None

    def packing_of(self, rows: Ints) -> Packing | None:
        return next((found for column in self.columns if (found := column.pack(rows)) is not None), None)


def in_parts(values: Ints) -> Iterator[Ints]:
    """For work on every row whose temporary arrays should not grow with their number."""
    return (values[start : start + _ROWS_PER_PART] for start in range(0, len(values), _ROWS_PER_PART))


@dataclass
class Staged:
    """A batch as the workers hand it over."""

    indices: Ints
    """Those that it holds, which are not those asked for if a bad row was skipped."""
    members: list[Member] = field(default_factory=list)
    """With `None` in the places that renderers will fill."""
    pending: Sequence[Sequence[Pending]] = ()
    """From each renderer."""
    draws: Draws | None = None
    skipped: list[Skipped] = field(default_factory=list)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Staged":
        members = [None if member is None else map_member(function, member) for member in self.members]
        pending = [[each.map(function) for each in handed] for handed in self.pending]
        return replace(self, members=members, pending=pending)


# Streams of draws that no renderer uses. The last two have a stream for each column, and each later renderer.
_MIXING, _REPLACING, _COLUMNS, _RENDERERS = 1 << 32, 1 << 33, 1 << 34, 1 << 35
_PARTNERS = 1 << 36
_MOST_REPLACEMENTS_PER_ROW = 100
_ROWS_PER_PART = 1 << 17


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
    packing: Packing | None = None
    """Where each sample is made of several of the table's, which `samples` then lists."""
    shuffles: bool = False
    """Whether the `packing` is made anew for each epoch."""

    @classmethod
    def of(cls, pipeline: Pipeline, table: Table, rows: Ints, role: Role, options: LoaderOptions) -> Self:
        # A pass in the splitter's order would read each chunk again for every row.
        rows = rows if table.chunks() is None else np.sort(rows)
        samples, packing = table.samples_of(rows), table.packing_of(rows)
        return cls(pipeline, table, samples, role, options.on_error, packing, options.shuffle)

    def __len__(self) -> int:
        return len(self.samples if self.packing is None else self.packing)

    def __getitem__(self, index: int) -> Batch:
        """One sample as validation would give it: transformed, but with no random draw."""
        indices = np.array([range(len(self))[index]])
        plain = self._plain
        batch = plain.finish(plain.stage(indices, 0, 0, Backend(), run_in_turn))
        return tuple(map_member(lambda tensor: tensor.squeeze(0), member) for member in batch)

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
        rows = np.arange(len(self.table.rows))
        return replace(self._plain, samples=self.table.samples_of(rows), packing=self.table.packing_of(rows))

    @cached_property
    def rendering(self) -> Rendering:
        rendering = self.pipeline.rendering(
            training=self.role is not Role.PLAIN, present=len(self.table.columns)
        )
        return rendering if self.role is Role.TRAIN else replace(rendering, mixing=None)

    @cached_property
    def needs_workers(self) -> bool:
        return any(column.needs_workers for column in self.table.columns)

    @cached_property
    def has_remote_files(self) -> bool:
        return self.packing is None and any(column.is_remote for column in self.table.columns)

    @cached_property
    def chunks(self) -> Chunks | None:
        """The runs of samples that are cheap to read together, if batches read their source by chunks."""
        if self.packing is not None or not len(self) or (chunks := self.table.chunks()) is None:
            return None
        positions = self.table.rows.positions[self.table.rows_of(self.samples)]
        if (positions[1:] < positions[:-1]).any():
            return None
        bounds = np.searchsorted(positions, chunks.bounds.astype(positions.dtype))
        return replace(chunks, bounds=np.unique(bounds), nbytes=chunks.nbytes[np.diff(bounds) > 0])

    def fetch_chunk(self, chunk: int) -> object:
        """It stays in memory for as long as the result is kept."""
        assert self.chunks is not None
        return self.table.rows.fetch(self.table.rows_of(self.samples[self.chunks.bounds[[chunk]]]))

    def remote_blobs(self, indices: Ints, seed: int, epoch: int) -> list[Blob]:
        """The files that this batch will read over a network."""
        samples = self.samples.take(indices, mode="wrap")
        rows = read = self.table.rows_of(samples)
        for renderer in self.rendering.renderers:
            if renderer.partners and self.role is Role.TRAIN:
                draws = self._draws(indices, rows, seed, epoch)
                read = np.append(read, self._partners(indices, draws, renderer.partners, ()))
        blobs = (
            column.remote_blob(row)
            for column in self.table.columns
            if column.is_remote
            for row in (read if column.segments is None else samples).tolist()
        )
        return list({blob.key: blob for blob in blobs if blob is not None}.values())

    @contextmanager
    def holding(self, indices: Ints, seed: int, epoch: int) -> Iterator[None]:
        """With all that one batch reads fetched at once. What fails is left for the batch to meet."""
        fetches = (
            [blob.hold for blob in self.remote_blobs(indices, seed, epoch)] if self.has_remote_files else []
        )
        if self.chunks is not None:
            chunks = np.unique(self.chunks.of(indices % len(self))).tolist()
            fetches += [partial(self.fetch_chunk, chunk) for chunk in chunks]
        held = []

        def fetch(index: int) -> None:
            with suppress(Exception):
                held.append(fetches[index]())

        # Most chunks are in memory already, so threads are started for those only if they turn out to wait.
        workers = READS_IN_FLIGHT if self.has_remote_files else 1
        sweep(fetch, len(fetches), workers=workers, label="Fetching", most=READS_IN_FLIGHT)
        yield

    @cached_property
    def _shares_items(self) -> bool:
        return self.table.rows.loads_items and sum(column.needs_workers for column in self.table.columns) > 1

    @cached_property
    def _gathered(self) -> list[tuple[int, Column, slice]]:
        """The blocks that no renderer reads, with their columns and their places."""
        rendered = {block for each in self.rendering.renderers for block in each.blocks}
        pairs = zip(self.table.columns, self.pipeline.slots, strict=False)
        return [(block, *pair) for block, pair in enumerate(pairs) if block not in rendered]

    def stage(self, indices: Ints, seed: int, epoch: int, backend: Backend, run: Run) -> Staged:
        """The workers' share of a batch."""
        if has_default_device():
            with torch.device("cpu"):
                return self.stage(indices, seed, epoch, backend, run)
        if self.packing is not None:
            return Staged(indices, self.joined(indices, seed, epoch))
        skipped: list[Skipped] = []
        bad_rows: list[int] = []
        while len(indices):
            try:
                staged = self._stage_all(indices, seed, epoch, backend, run, bad_rows)
            except RowError as failure:
                row, error = failure.row, failure.__cause__ or failure
            else:
                staged.skipped = skipped
                return staged
            where = self.table.rows.where(row)
            if (
                self.on_error == "raise"
                or isinstance(error, StorageError | MissingExtra)
                or len(skipped) > _MOST_REPLACEMENTS_PER_ROW * len(indices)
            ):
                if where not in str(error):
                    error.add_note(f"Raised while loading {where}.")
                raise error
            skipped.append(
                Skipped(int(self.table.rows.positions[row]), where, f"{type(error).__name__}: {error}")
            )
            bad_rows.append(row)
            indices = self._without(row, indices, seed, epoch)
        return Staged(indices, skipped=skipped)

    def joined(self, indices: Ints, seed: int = 0, epoch: int = 0) -> list[Member]:
        """The members of a batch, where there is a `packing`."""
        assert self.packing is not None
        is_training = self.role is Role.TRAIN
        repeats, samples = np.divmod(indices, len(self))
        joined = self.packing.take(samples, seed if is_training and self.shuffles else None, epoch)
        draws = Draws.for_rows(*((0, 0) if self.role is Role.PLAIN else (seed, epoch)), samples, repeats)
        # The columns draw alike, so that a target can tell which of its input's tokens were masked.
        columns = self.table.columns
        return [member for each in columns for member in each.gather_joined(joined, draws[:], is_training)]

    def finish(self, staged: Staged) -> Batch:
        """The rest, on the device that `staged` is on."""
        members, rendering, draws = staged.members, self.rendering, staged.draws
        if draws is None:
            return tuple(members)
        if has_default_device():
            with torch.device("cpu"):
                return self.finish(staged)
        for place, (renderer, pending) in enumerate(zip(rendering.renderers, staged.pending, strict=True)):
            renderer.finish(pending, members, self._for_renderer(draws, place))
        if rendering.mixing is not None:
            rendering.mixing.apply(members, self.pipeline.encoders, draws.fork(_MIXING))
        return tuple(members)

    def placement(self, indices: Ints, seed: int, epoch: int, run: Run) -> Placement:
        """Where these samples of the last input image lie in their originals."""
        rows = self.table.rows_of(self.samples[indices % len(self)])
        draws = self._draws(indices, rows, seed, epoch)
        for place, renderer in enumerate(self.rendering.renderers):
            if renderer.partners and self.role is Role.TRAIN:
                raise DataError(
                    "A training sample shows several images, so a place in it lies in no one original. Predict "
                    "with dls.test_dl(dls.train.items)."
                )
            if found := renderer.placement(self.table.columns, rows, self._for_renderer(draws, place), run):
                return found
        raise DataError("These predictions are places in an input image, but no input is an image.")

    def _stage_all(
        self, indices: Ints, seed: int, epoch: int, backend: Backend, run: Run, bad_rows: Sequence[int]
    ) -> Staged:
        samples = self.samples.take(indices, mode="wrap").astype(np.int64, copy=False)
        if self._shares_items:
            run = fetching_once(run, len(samples))
        rows, renderers, columns = self.table.rows_of(samples), self.rendering.renderers, self.table.columns
        members: list[Member] = [None] * self.pipeline.slots[len(columns) - 1].stop
        for block, column, slots in self._gathered:
            own = rows if column.segments is None else samples
            if column.is_random and self.role is not Role.PLAIN:
                draws = self._draws(indices, rows, seed, epoch).fork(_COLUMNS + block)
                # The samples of one row draw apart.
                members[slots] = column.gather_random(own, draws if own is rows else draws.fork(own), run)
            else:
                members[slots] = column.gather(own, run)
        if not renderers:
            return Staged(indices, members)
        draws = self._draws(indices, rows, seed, epoch)
        pending = []
        for place, renderer in enumerate(renderers):
            if renderer.partners and self.role is Role.TRAIN:
                renderer = renderer.joined_by(self._partners(indices, draws, renderer.partners, bad_rows))
            pending.append(renderer.stage(columns, rows, self._for_renderer(draws, place), backend, run))
        return Staged(indices, members, pending, draws)

    def _partners(self, indices: Ints, draws: Draws, count: int, bad_rows: Sequence[int]) -> Ints:
        """`[B, count]` rows of this split. One that is known to be bad is drawn again."""
        draws = draws.fork(_PARTNERS)
        start: Ints | int = 0
        stop: Ints | int = len(self)
        if self.chunks is not None:
            # Only a sample's own chunk is sure to be in memory.
            own = self.chunks.of(indices % len(self))[:, None]
            start, stop = self.chunks.bounds[own], self.chunks.bounds[own + 1]

        def drawn() -> Ints:
            return self.table.rows_of(self.samples[start + draws.integers(stop - start, count)]).astype(
                np.int64
            )

        partners = drawn()
        for _ in range(_MOST_REPLACEMENTS_PER_ROW):
            if not (is_bad := np.isin(partners, bad_rows)).any():
                break
            partners = np.where(is_bad, drawn(), partners)
        return partners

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

    def _for_renderer(self, draws: Draws, place: int) -> Draws:
        """Each renderer has a stream of its own, but all that take windows have that of the first of them."""
        takes_windows = [each.takes_windows for each in self.rendering.renderers]
        place = takes_windows.index(True) if takes_windows[place] else place
        return draws.fork(_RENDERERS + place) if place else draws
