"""A fitted table: from rows to ids and scaled values, and back."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, FeatureColumn
from blocks.api.findings import BlockData, BlockReport
from blocks.api.numbers import refuse_lossy_cast, refuse_values
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.spec import Spec
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints, Member, Run
from blocks.core.vocab import NA, Vocab
from blocks.kinds.labels.classes import matched
from blocks.kinds.labels.levels import BLANK, UNKNOWN, Levels
from blocks.kinds.tabular.columns import ReadLevels, ReadNumbers, column_of
from blocks.sources.cells import NUMBER

if TYPE_CHECKING:
    from pandas import Series

CATEGORICAL = "categorical"
CONTINUOUS = "continuous"

# A `_na` column has the levels #na#, False and True.
_PRESENT, _FILLED = 1, 2
_BLANK_ROWS_TO_REFUSE = 10
_UNLIKELY = 0.001
_FLOAT32_DIGITS = 9


@saved_as("table categorical")
@dataclass(frozen=True)
class Categorical:
    name: Hashable
    levels: Vocab
    """`#na#`, then the levels of the training rows."""
    new_share: float = 1.0
    """The share of training's values that were alone in their level, which is the chance of a new one."""
    gap_share: float = 1.0
    gap_words: tuple[str, ...] = ()
    """The levels that pandas reads as NaN, unless training had NaN too."""

    def encode(self, cells: Cells, na_values: tuple[str, ...]) -> Ints:
        """A row's id follows from its own cell. The other rows can only get the column refused."""
        found = cells.once(ReadLevels(self.name, na_values))
        places = matched(cells, found, self.levels, f"levels of {excerpt(self.name)}")
        if not cells.splits and places.min() < 0:
            column = column_of(cells, self.name, "cat_names")
            self._refuse_lost_words(cells, column)
            self._refuse_codes(cells, found, places)
            self._refuse_strangers(cells, found, places)
            if not found.names and not column.isin([NA, *na_values]).any():
                _refuse_blank_column(cells, self.name, self.gap_share, repr(NA))
        return np.maximum(places, 0)

    def _refuse_lost_words(self, cells: Cells, column: "Series") -> None:
        if self.gap_words and column.hasnans:
            cells.refuse(
                np.flatnonzero(column.isna()),
                f"have NaN in {excerpt(self.name)}, where training had the level {listing(self.gap_words)}",
                'pandas reads that level as NaN unless it is given keep_default_na=False. Write a true gap as "".',
                lambda row: "NaN",
            )

    def _refuse_codes(self, cells: Cells, found: Levels, places: Ints) -> None:
        """A number is no new level where all are words."""
        numbers = [name for name in found.among(places == UNKNOWN) if re.fullmatch(NUMBER, str(name))]
        if numbers and self.new_share < 1 and not any(re.search("[0-9]", str(name)) for name in self.levels):
            cells.refuse(
                np.flatnonzero(found.places_in(numbers) >= 0),
                f"have a number in {excerpt(self.name)}, where training had {listing(self.levels[1:], 5)}",
                "Spell them as in training.",
                lambda row: excerpt(found.names[found.codes[row]]),
            )

    def _refuse_strangers(self, cells: Cells, found: Levels, places: Ints) -> None:
        """One row may have a new level, and in a column of names every row may."""
        count = int((places != BLANK).sum())
        if count > 1 and places.max() < 0 and self.new_share**count < _UNLIKELY:
            raise DataError(
                f"{cells.name}: no value of {excerpt(self.name)} was seen in training. Here it has "
                f"{listing(found.names, 5)}; there it had {listing(self.levels[1:], 5)}.\nSpell them as in "
                f"training. If all are new indeed, write {NA!r} in their place, or train with `levels` that list them."
            )


def _refuse_blank_column(cells: Cells, name: Hashable, gap_share: float, stand_in: str) -> None:
    if len(cells) >= _BLANK_ROWS_TO_REFUSE and gap_share ** len(cells) < _UNLIKELY**2:
        raise DataError(
            f"{cells.name}: {excerpt(name)} is blank in all {len(cells)} rows, and in training it was in "
            f"{gap_share:.0%}. Check how the column was read or joined. If it is not known, fill it with {stand_in}."
        )


@saved_as("table continuous")
@dataclass(frozen=True)
class Continuous:
    name: Hashable
    fill: float | None
    """What stands in for a gap; without one, gaps are refused."""
    marks_gaps: bool
    mean: float = 0.0
    scale: float = 1.0
    gap_share: float = 1.0

    def encode(self, cells: Cells, numbers: Floats) -> Floats:
        if self.fill is None:
            problem = f"have a gap in {excerpt(self.name)}"
            refuse_values(cells, numbers, np.isnan, problem, "Fill them, or add FillMissing to `procs`.")
        gaps = np.isnan(numbers)
        if not cells.splits and gaps.all():
            _refuse_blank_column(cells, self.name, self.gap_share, f"{self.fill:g}")
        scaled = self._scaled(np.where(gaps, self.fill or 0.0, numbers))
        refuse_lossy_cast(cells, scaled, "float32", f"Rescale the column {excerpt(self.name)}.")
        return scaled

    def decode(self, scaled: Array) -> Floats:
        """The numbers with the fewest digits that encode as `scaled`, so that 22 is not 21.9999996."""
        near: Floats = scaled.astype(np.float64) * self.scale + self.mean
        best = near
        for digits in reversed(range(_FLOAT32_DIGITS - int(np.log10(self.scale)))):
            rounded = near.round(digits) + 0.0
            best = np.where(self._scaled(rounded).astype(np.float32) == scaled, rounded, best)
        return best

    def _scaled(self, numbers: Floats) -> Floats:
        return (numbers - self.mean) / self.scale


@saved_as("table")
@dataclass(frozen=True)
class TabularEncoder(Encoder):
    cats: tuple[Categorical, ...]
    conts: tuple[Continuous, ...]
    na_values: tuple[str, ...]

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (
            Spec(CATEGORICAL, "int64", (len(self.cat_names),)),
            Spec(CONTINUOUS, "float32", (len(self.conts),)),
        )

    @property
    def keys(self) -> tuple[str, ...]:
        return ("cat", "cont")

    @property
    def cat_names(self) -> list[Hashable]:
        """The columns of the first member: the table's own, then those that mark gaps."""
        return [cat.name for cat in self.cats] + [f"{cont.name}_na" for cont in self._marked]

    @property
    def cont_names(self) -> list[Hashable]:
        return [cont.name for cont in self.conts]

    @property
    def cardinalities(self) -> list[int]:
        """How many rows an embedding needs for each of `cat_names`."""
        return [len(cat.levels) for cat in self.cats] + [_FILLED + 1] * len(self._marked)

    @property
    def _marked(self) -> list[Continuous]:
        return [cont for cont in self.conts if cont.marks_gaps]

    def encode(self, cells: Cells) -> Column:
        smallest = np.min_scalar_type(max(self.cardinalities, default=0))
        ids = np.empty((len(cells), len(self.cat_names)), smallest)
        values = np.empty((len(cells), len(self.conts)), np.float32)
        for place, cat in enumerate(self.cats):
            ids[:, place] = cat.encode(cells, self.na_values)
        for place, cont in enumerate(self.conts):
            values[:, place] = cont.encode(cells, cells.once(ReadNumbers(cont.name, self.na_values)))
        for place, cont in enumerate(self._marked, len(self.cats)):
            ids[:, place] = _PRESENT + np.isnan(cells.once(ReadNumbers(cont.name, self.na_values)))
        names = [cat.name for cat in self.cats] + self.cont_names
        return TabularColumn(
            ids, values, tuple(column_of(cells, name, "TabularBlock").name for name in names)
        )

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.tabular.checks import inspect

        return inspect(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        ids, values = members[0].numpy(), members[1].float().numpy()
        columns = {cat.name: cat.levels[ids[:, place]] for place, cat in enumerate(self.cats)}
        numbers = {cont.name: cont.decode(values[:, place]) for place, cont in enumerate(self.conts)}
        for place, cont in enumerate(self._marked, len(self.cats)):
            numbers[cont.name][ids[:, place] == _FILLED] = np.nan
        columns |= {name: column.tolist() for name, column in numbers.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class TabularColumn(FeatureColumn):
    def __init__(self, ids: Array, values: Array, names: tuple[Hashable, ...]) -> None:
        self._ids = ids
        self._values = values
        self.names = names

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        ids = self._ids.take(rows, axis=0).astype(np.int64)
        return torch.from_numpy(ids), torch.from_numpy(self._values.take(rows, axis=0))
