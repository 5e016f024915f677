"""The features of a table: gaps, ranges and levels, column by column."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from blocks.api.display import cell_text
from blocks.api.encoder import Encoded
from blocks.api.findings import BlockData, BlockReport, Chart, spread
from blocks.core.errors import counted, excerpt, listing
from blocks.core.types import Array
from blocks.kinds.labels.checks import look_alikes
from blocks.kinds.labels.levels import BLANK
from blocks.kinds.tabular.columns import ReadLevels, ReadNumbers, table_of

if TYPE_CHECKING:
    from pandas import Categorical, DataFrame, Series

_COLUMNS_QUOTED = 20
_MOST_LEVELS_COMPARED = 200
_FEWEST_VALUES = 20
_STRAY_SPANS = 10


def inspect(data: BlockData) -> BlockReport:
    import pandas as pd

    encoder = data.encoder
    columns = {cat.name: _levels(data, cat.name) for cat in encoder.cats}
    numbers = {cont.name: _numbers(data, cont.name) for cont in encoder.conts}
    table = pd.DataFrame(columns | numbers)
    table = table[[name for name in data.parts[0].cells.once(table_of) if name in table]]
    keys = pd.util.hash_pandas_object(table, index=False).to_numpy()
    report = BlockReport(data, "Features", keys, features=table)
    arrays = [cells.array for _, cells in table.items()][:_COLUMNS_QUOTED]
    report.caption = lambda row: ", ".join(cell_text(each[row]) for each in arrays)
    for name, cells in table.items():
        report.facts[f"Column {name}"] = (
            spread(cells.dropna().to_numpy()) if name in numbers else _commonest(cells)
        )
    _note_gaps(report, table.isna())
    _note_strays(report, numbers)
    _note_spellings(report, {name: table[name].value_counts() for name in columns})
    if constant := [name for name in table if table[name].nunique(dropna=False) == 1]:
        headline = f"{counted(len(constant), 'column')} with the same value in every row"
        report.find("note", headline, map(excerpt, constant), "A model learns nothing from such a column.")
    return report


def _commonest(cells: "Series") -> str:
    levels = cells.value_counts().index
    return f"{counted(len(levels), 'level')}: {listing(levels, 3)}"


def _note_gaps(report: BlockReport, is_gap: "DataFrame") -> None:
    data, totals = report.data, is_gap.sum().sort_values(ascending=False, kind="stable")
    if not (names := list(totals.index[totals > 0])):
        return
    series = {split: is_gap.loc[rows, names].sum().tolist() for split, rows in data.by_split.items()}
    report.charts.append(Chart("Gaps per column", list(map(str, names)), series))
    report.find(
        "note",
        f"{counted(len(names), 'column')} with gaps",
        (
            f"column {excerpt(name)}: {counted(totals[name], 'gap')} ({totals[name] / len(data):.1%})"
            for name in names
        ),
        "They load. FillMissing fills a gap among numbers and marks it; any other gap becomes #na#.",
    )


def _note_strays(report: BlockReport, numbers: dict[Hashable, Array]) -> None:
    """The least or the greatest value of a column, if it is very far from the span of all the others."""
    details: dict[int, str] = {}
    for name, cells in numbers.items():
        if len(values := np.unique(cells[~np.isnan(cells)])) < _FEWEST_VALUES:
            continue
        reach = _STRAY_SPANS * (values[-2] - values[1])
        for value in values[(values < values[1] - reach) | (values > values[-2] + reach)]:
            detail = f"{value:.7g} in column {excerpt(name)}, whose median is {np.nanmedian(cells):.7g}"
            details |= dict.fromkeys(np.flatnonzero(cells == value).tolist(), detail)
    fix = "It would squeeze the other values together once normalised. If it marks a gap, pass it as na_values=."
    report.flag("note", "hold a number that is far from all others", details, fix)


def _note_spellings(report: BlockReport, counts: dict[Hashable, "Series"]) -> None:
    cases = [
        f"column {excerpt(name)}: "
        + " and ".join(f"{excerpt(own.index[at])} ({own.iloc[at]})" for at in group)
        for name, own in counts.items()
        if len(own) <= _MOST_LEVELS_COMPARED
        for group in look_alikes(own.index.tolist(), own.tolist())
    ]
    if cases:
        report.find("note", "some levels are nearly the same", cases, "If they mean the same, merge them.")


def _levels(data: BlockData, name: Hashable) -> "Categorical":
    """As a pandas `Categorical`, which is hashed and counted by its codes."""
    import pandas as pd

    names: dict[str, int] = {}

    def of_part(part: Encoded) -> Array:
        levels = part.cells.once(ReadLevels(name, data.encoder.na_values))
        numbers = np.array([*(names.setdefault(str(each), len(names)) for each in levels.names), -1])
        return numbers.take(np.where(levels.codes == BLANK, -1, levels.codes))

    codes = data.joined(of_part).astype(np.int64, copy=False)
    return pd.Categorical.from_codes(codes, pd.Index(list(names), dtype=object)).remove_unused_categories()


def _numbers(data: BlockData, name: Hashable) -> Array:
    return data.joined(lambda part: part.cells.once(ReadNumbers(name, data.encoder.na_values)))
