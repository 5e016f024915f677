"""What `check` finds in features, ratings and series: gaps, ranges and levels, column by column."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.api.cells import Cells
from blocks.api.display import cell_text
from blocks.api.encoder import Encoded
from blocks.api.findings import BlockData, BlockReport, Chart, spread
from blocks.core.errors import counted, excerpt, listing
from blocks.core.types import Array
from blocks.kinds.labels.checks import look_alikes
from blocks.kinds.labels.levels import BLANK
from blocks.kinds.tabular.columns import ReadDates, ReadLevels, ReadNumbers, table_of
from blocks.kinds.tabular.scan import Narrowed, ReadValues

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
    numbers = {cont.name: _read(data, ReadNumbers(cont.name, encoder.na_values)) for cont in encoder.conts}
    dates = {
        date.name: date.format.local(_read(data, ReadDates(date.name, date.format, encoder.na_values)))
        for date in encoder.dates
    }
    table = pd.DataFrame(columns | numbers | dates)
    table = table[[name for name in data.parts[0].cells.once(table_of).columns if name in table]]
    report = _report_of(data, "Features", table)
    for name, cells in table.items():
        if name in dates:
            report.facts[f"Column {name}"] = (
                f"dates from {_date_text(cells.min())} to {_date_text(cells.max())}"
            )
        else:
            report.facts[f"Column {name}"] = (
                spread(cells.dropna().to_numpy()) if name in numbers else _commonest(cells)
            )
    _note_gaps(report, table.isna())
    _note_strays(report, numbers)
    _note_spellings(report, {name: table[name].value_counts() for name in columns})
    _note_mixed_times(report, table[list(dates)])
    if constant := [name for name in table if table[name].nunique(dropna=False) == 1]:
        headline = f"{counted(len(constant), 'column')} with the same value in every row"
        report.find("note", headline, map(excerpt, constant), "A model learns nothing from such a column.")
    return report


def inspect_ratings(data: BlockData) -> BlockReport:
    import pandas as pd

    table = pd.DataFrame({cat.name: _levels(data, cat.name) for cat in data.encoder.cats})
    report, train, new = _report_of(data, "Users and items", table), data.by_split["train"], []
    for name, cells in table.items():
        counts = cells.value_counts().to_numpy()
        report.facts[f"Column {name}"] = f"{counted(len(counts), 'id')}; rows for each: {spread(counts)}"
        is_new = ~cells.isin(cells[train].unique())
        shares = {split: is_new[rows].mean() for split, rows in data.by_split.items()}
        new += [f"column {excerpt(name)}: {share:.1%} of {split}" for split, share in shares.items() if share]
    if new:
        report.find(
            "note", "some ids are not in training", new, "They load as 0, of which a model learns nothing."
        )
    return report


def inspect_series(data: BlockData) -> BlockReport:
    """Of the rows that were fitted on. No two rows of a series are copies, as their times differ."""
    encoder, column, cells = data.encoder, data.column, data.parts[0].cells
    report = BlockReport(data, "Series", np.arange(1, len(data) + 1, dtype=np.uint64))
    step, moments, count = encoder.step, column.moments, int((~column.is_same).sum()) + 1
    first, last = map(_date_text, step.readable(np.array([moments.min(), moments.max()])))
    windows = {split: int(rows[column.segments.rows].sum()) for split, rows in data.by_split.items()}
    report.facts |= {
        "Series": str(count),
        f"Column {encoder.time}": f"{first} to {last}, in steps of {step}",
        "Windows": ", ".join(f"{split} {number}" for split, number in windows.items()),
    }
    own = cells.once(Narrowed(encoder.names, must_load=True))
    numbers = {cont.name: own.once(ReadNumbers(cont.name, encoder.na_values)) for cont in encoder.conts}
    report.facts |= {f"Column {name}": spread(each[~np.isnan(each)]) for name, each in numbers.items()}
    _note_strays(report, numbers)

    def name_of(place: int | np.integer) -> str:
        return "".join(f"series {excerpt(ids.names[ids.codes[place]])}: " for ids in column.ids)

    holes = np.flatnonzero(column.is_same & (step.between(moments) > 0))
    blanks = np.flatnonzero(np.isnan(column.values).any(axis=1))
    before, after, blank = (
        map(_date_text, step.readable(moments[each])) for each in (holes, holes + 1, blanks)
    )
    cases = [
        *(
            f"{name_of(at)}between {one} and {other}"
            for at, one, other in zip(holes, before, after, strict=True)
        ),
        *(f"{name_of(at)}a blank value at {time}" for at, time in zip(blanks, blank, strict=True)),
    ]
    if cases:
        fix = "No window crosses them. To keep those windows, fill in the steps."
        report.find("note", f"steps are missing in {counted(len(cases), 'place')}", cases, fix)
    firsts = np.flatnonzero(np.append(True, ~column.is_same))
    if len(
        idle := np.setdiff1d(firsts, firsts[np.searchsorted(firsts, column.segments.starts, "right") - 1])
    ):
        cases = [f"{name_of(at)}no window" for at in idle]
        fix = "They are not loaded. A shorter `lookback` or `horizon` may give them one."
        report.find("note", f"{len(idle)} of {count} series are too short for a window", cases, fix)
    return report


def _report_of(data: BlockData, title: str, table: "DataFrame") -> BlockReport:
    import pandas as pd

    keys = pd.util.hash_pandas_object(table, index=False).to_numpy()
    arrays = [cells.array for _, cells in table.items()][:_COLUMNS_QUOTED]
    return BlockReport(
        data, title, keys, lambda row: ", ".join(cell_text(each[row]) for each in arrays), features=table
    )


def _date_text(time: object) -> str:
    return str(time).removesuffix(" 00:00:00")


def _note_mixed_times(report: BlockReport, dates: "DataFrame") -> None:
    splits = report.data.by_split
    if "valid" not in splits or dates.empty:
        return
    shares = {
        name: (cells[splits["valid"]] <= cells[splits["train"]].max()).mean() for name, cells in dates.items()
    }
    # One column that the split follows, such as the day of a sale, is enough.
    if all(shares.values()):
        report.find(
            "note",
            "the table has dates, and is not split by time",
            (
                f"column {excerpt(name)}: {share:.0%} of valid is no later than training"
                for name, share in shares.items()
            ),
            "If the model is to predict later rows, its scores are too good. To validate on the latest rows, pass "
            f"splitter=TimeSplitter({next(iter(shares))!r}). To forecast, use SeriesDataLoaders with a `lookback`.",
        )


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
        levels = _loaded(part).once(ReadLevels(name, data.encoder.na_values))
        numbers = np.array([*(names.setdefault(str(each), len(names)) for each in levels.names), -1])
        return numbers.take(np.where(levels.codes == BLANK, -1, levels.codes))

    codes = data.joined(of_part).astype(np.int64, copy=False)
    return pd.Categorical.from_codes(codes, pd.Index(list(names), dtype=object)).remove_unused_categories()


def _read(data: BlockData, reader: ReadValues) -> Array:
    return data.joined(lambda part: _loaded(part).once(reader))


def _loaded(part: Any) -> Cells:
    cells: Cells = part.cells.once(Narrowed(part.encoder.names, must_load=True))
    return cells
