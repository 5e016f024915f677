"""A table's columns as numbers or as levels, each worked out once for both fitting and encoding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.core.errors import DataError, excerpt
from blocks.core.types import Floats
from blocks.core.vocab import NA
from blocks.fields.cells import Cells
from blocks.fields.levels import BLANK, Levels, spelling
from blocks.fields.numbers import parse_numbers, refuse_values, spelling_advice
from blocks.fields.tabular.kinds import holds_dates
from blocks.fields.tabular.wide import plain_numbers
from blocks.sources.containers import is_frame, is_series
from blocks.sources.tables import find_column

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_WIDE = 500
_SHORT = 5_000


@dataclass(frozen=True)
class WholeRow:
    """The getter of a block that picks its own columns."""

    def __call__(self, item: Any) -> Any:
        return item

    def _whole_column(self, items: Any) -> Any:
        return items if is_frame(items) else None


def table_of(cells: Cells) -> "DataFrame":
    import pandas as pd

    if isinstance(cells.values, pd.DataFrame):
        return cells.values
    if not all(isinstance(row, Mapping) or is_series(row) for row in cells.values):
        raise DataError(
            f"{cells.name} needs a DataFrame or a list of dicts, but got items such as {excerpt(cells[0])}."
        )
    return pd.DataFrame([dict(row) for row in cells.values])


def column_of(cells: Cells, name: Any, argument: str) -> "Series[Any]":
    """Taken from the table only once, because that is much of what a wide table costs."""
    taken = cells.once(_taken_columns)
    if name not in taken:
        taken[name] = cells.once(_bare_table)[find_column(cells.once(table_of), name, argument)]
    return taken[name]


def _bare_table(cells: Cells) -> "DataFrame":
    """Without its `attrs`, of which pandas makes a deep copy for each column that is taken."""
    import pandas as pd

    return pd.DataFrame(cells.once(table_of))


def _taken_columns(cells: Cells) -> dict[Any, "Series[Any]"]:
    return {}


def _undated_column(cells: Cells, name: Any, argument: str) -> "Series[Any]":
    if holds_dates(column := column_of(cells, name, argument)):
        raise refuse_dates(name)
    return column


def refuse_dates(name: Any) -> DataError:
    return DataError(
        f"The column {excerpt(name)} holds dates or times, which are neither levels nor plain numbers. Add "
        f"the parts that matter, such as df['month'] = pd.to_datetime(df[{excerpt(name)}]).dt.month, and "
        "name the categorical features without it in `cat_names`."
    )


@dataclass(frozen=True)
class ReadWide:
    """The columns of text that hold plain numbers, where the table is so wide that one by one would be slow."""

    na_values: tuple[str, ...]

    def __call__(self, cells: Cells) -> dict[Any, Floats]:
        table = cells.once(table_of)
        rows, width = table.shape
        if width < _WIDE or not 0 < rows <= _SHORT or not table.columns.is_unique:
            return {}
        names = [name for name, dtype in table.dtypes.items() if dtype.name in ("str", "string")]
        return plain_numbers({name: column_of(cells, name, "cont_names") for name in names}, self.na_values)


@dataclass(frozen=True)
class ReadNumbers:
    """A continuous column, with NaN for its gaps. Words and infinities are refused."""

    name: Any
    na_values: tuple[str, ...]

    def __call__(self, cells: Cells) -> Floats:
        if (plain := cells.once(ReadWide(self.na_values)).get(self.name)) is not None:
            return plain
        column = _undated_column(cells, self.name, "cont_names")
        parsed, stray = parse_numbers(column, self.na_values)
        if len(bad := np.flatnonzero(stray)):
            word = column.iloc[bad[0]]
            fix = spelling_advice(word, column) or f"If that marks a gap, pass na_values=[{excerpt(word)}]."
            cells.refuse(
                bad,
                f"hold something that is not a number in {excerpt(self.name)}",
                f"{fix} If the column is categorical, name it in `cat_names`.",
                lambda row: excerpt(column.iloc[row]),
            )
        numbers = parsed.astype(np.float64, copy=False)
        problem = f"are infinite in {excerpt(self.name)}"
        refuse_values(cells, numbers, np.isinf, problem, 'To count them as gaps, pass na_values=["inf"].')
        return numbers


@dataclass(frozen=True)
class ReadLevels:
    """A categorical column, blank in its gaps."""

    name: Any
    na_values: tuple[str, ...]

    def __call__(self, cells: Cells) -> Levels:
        column = _undated_column(cells, self.name, "cat_names")
        levels = Levels.of(column, untyped=cells.rows.file is not None)
        if not self.na_values and NA not in levels.names:
            return levels
        gaps = {NA, *map(spelling, self.na_values)}
        kept = [name for name in levels.names if spelling(name) not in gaps]
        if len(kept) == len(levels.names):
            return levels
        return Levels(np.maximum(levels.places_in(kept), BLANK), kept, levels.ordered)


def with_gaps(table: "DataFrame", names: Sequence[Any], na_values: tuple[str, ...]) -> "DataFrame":
    """`table`, or a copy of it in which the columns `names` have a gap for each of `na_values`."""
    for name in names if na_values else ():
        marked = Levels.of(table[name]).places_in(na_values) >= 0
        if marked.any():
            table = table.copy(deep=False)
            table[name] = table[name].mask(marked)
    return table
