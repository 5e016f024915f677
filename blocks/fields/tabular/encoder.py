"""A fitted table: from rows to ids and scaled values, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from blocks.core.errors import excerpt, listing
from blocks.core.spec import Spec
from blocks.core.types import Array, Floats, Ints, Member, Run
from blocks.core.vocab import Vocab
from blocks.fields.array import refuse_lossy_cast
from blocks.fields.base import Column, Encoder
from blocks.fields.cells import Cells
from blocks.fields.features import FeatureColumn
from blocks.fields.levels import BLANK, Levels
from blocks.fields.matching import matched, warn_of_near_misses
from blocks.fields.numbers import refuse_values
from blocks.fields.tabular.reading import ReadLevels, ReadNumbers, table_of
from blocks.sources.tables import find_column

CATEGORICAL = "categorical"
CONTINUOUS = "continuous"

# A `_na` column has the levels #na#, False and True.
_PRESENT, _FILLED = 1, 2
_ROWS_TO_DOUBT = 10
_FLOAT32_DIGITS = 9
_GAPS_TO_PANDAS = ("NA", "N/A", "n/a", "None", "NULL", "null", "NaN", "nan")


@dataclass(frozen=True)
class Categorical:
    name: Any
    levels: Vocab
    """`#na#`, then the levels of the training rows."""

    def encode(self, cells: Cells, na_values: tuple[str, ...]) -> Ints:
        found = cells.once(ReadLevels(self.name, na_values))
        noun = f"levels of {excerpt(self.name)}"
        places = matched(cells, found, self.levels, noun)
        if not cells.splits:
            self._doubt_gaps(cells, places)
            if not warn_of_near_misses(cells, found, places, self.levels, noun):
                self._doubt_strangers(cells, found, places)
        return np.maximum(places, 0)

    def _doubt_gaps(self, cells: Cells, places: Ints) -> None:
        if cells.rows.file is not None or not (is_blank := places == BLANK).any():
            return
        lost = [word for word in _GAPS_TO_PANDAS if word in self.levels.o2i]
        lost = [word for word in lost if not (places == self.levels.o2i[word]).any()]
        if lost and cells.once(table_of)[self._column(cells)][is_blank].isna().any():
            cells.warn(
                f"{cells.name}: {excerpt(self.name)} has gaps, which count as unknown, and in training it had "
                f"the level {listing(lost)}. pandas reads that as a gap unless it is given keep_default_na=False."
            )

    def _column(self, cells: Cells) -> Any:
        return find_column(cells.once(table_of), self.name, "cat_names")

    def _doubt_strangers(self, cells: Cells, found: Levels, places: Ints) -> None:
        repeats = 0 < 2 * len(found.names) <= len(places)
        if len(places) >= _ROWS_TO_DOUBT and repeats and places.max() <= 0:
            cells.warn(
                f"{cells.name}: no value of {excerpt(self.name)} was seen in training, so all count as "
                f"unknown. Here it has {listing(found.names, 5)}; there it had {listing(self.levels[1:], 5)}."
            )


@dataclass(frozen=True)
class Continuous:
    name: Any
    fill: float | None
    """What stands in for a gap; without one, gaps are refused."""
    marks_gaps: bool
    mean: float = 0.0
    scale: float = 1.0

    def encode(self, cells: Cells, numbers: Floats) -> Floats:
        if self.fill is None:
            problem = f"have a gap in {excerpt(self.name)}"
            refuse_values(cells, numbers, np.isnan, problem, "Fill them, or add FillMissing to `procs`.")
        scaled = self._scaled(np.where(np.isnan(numbers), self.fill or 0.0, numbers))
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
    def cat_names(self) -> list[Any]:
        """The columns of the first member: the table's own, then those that mark gaps."""
        return [cat.name for cat in self.cats] + [f"{cont.name}_na" for cont in self._marked]

    @property
    def cont_names(self) -> list[Any]:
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
        table = cells.once(table_of)
        return TabularColumn(ids, values, tuple(find_column(table, name, "TabularBlock") for name in names))

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        ids, values = members[0].numpy(), members[1].float().numpy()
        columns = {cat.name: cat.levels[ids[:, place]] for place, cat in enumerate(self.cats)}
        numbers = {cont.name: cont.decode(values[:, place]) for place, cont in enumerate(self.conts)}
        for place, cont in enumerate(self._marked, len(self.cats)):
            numbers[cont.name][ids[:, place] == _FILLED] = np.nan
        columns |= {name: column.tolist() for name, column in numbers.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class TabularColumn(FeatureColumn):
    def __init__(self, ids: Array, values: Array, names: tuple[Any, ...]) -> None:
        self._ids = ids
        self._values = values
        self.names = names

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        ids = self._ids.take(rows, axis=0).astype(np.int64)
        return torch.from_numpy(ids), torch.from_numpy(self._values.take(rows, axis=0))
