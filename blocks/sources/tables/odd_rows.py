"""Rows that are legal CSV but are not what they seem: swallowed or ragged rows, repeated names, totals."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.types import Ints
from blocks.sources.tables.layout import ROWS_SAMPLED, Dialect, filled_width
from blocks.sources.tables.spelling import kind_of, shape_of

if TYPE_CHECKING:
    from pandas import DataFrame

_TOTALS = ("total", "totals", "grand total", "sum")


def refuse_swallowed_rows(frame: "DataFrame", lines: Ints, dialect: Dialect, *, is_padded: bool) -> None:
    """Two stray quotes can pair up into one cell whose lines are whole rows. `frame` has a row per line."""
    tall = frame[np.append(np.diff(lines) > 1, True)]
    width, mark = frame.shape[1], dialect.delimiter
    kinds = cache(lambda place: set(map(kind_of, frame.iloc[:, place].unique())) - {""})
    for place in range(width if width > 1 else 0):
        for line, cell in tall[place][tall[place].str.contains("\n", regex=False)].items():
            padded = mark * place + cell + mark * (width - place - 1)
            rows = [part.split(mark) for part in padded.split("\n") if part]
            if any(len(row) != width for row in rows) or _is_typed(cell, mark, frame, is_padded=is_padded):
                continue
            # Text seldom holds a tab. What follows another separator must fit the column it would fall in.
            beside = [(each.strip(), at) for row in rows for at, each in enumerate(row) if at != place]
            if mark == "\t" or any(
                shape_of(each) in ("tags", "file") or kind_of(each) in kinds(at) for each, at in beside
            ):
                raise DataError(
                    f"{dialect.name}, line {line}: a double quote opens a cell that swallows {len(rows)} "
                    f"lines which look like rows: {excerpt(cell)}.\nIf quotes in this file are ordinary "
                    "text, pass quoting=3 (csv.QUOTE_NONE). If this really is one cell, pass quoting=1."
                )


def _is_typed(cell: str, mark: str, frame: "DataFrame", *, is_padded: bool) -> bool:
    """Whether a cell's separators are as people type them: a tab indents, and a comma has a space after it."""
    if mark == "\t":
        is_indented = not any("\t" in line.lstrip() for line in cell.split("\n"))
        # Where rows start with a blank cell, they too look indented.
        return is_indented and bool((frame[0].iloc[1:ROWS_SAMPLED] != "").mean() > 0.5)
    ungrouped = re.sub(r"(?<=[0-9]),(?=[0-9]{3}\b)", "", cell)
    return not is_padded and re.search(f"{re.escape(mark)}(?! )", ungrouped) is None


def ragged_report(ragged: Mapping[int, str], dialect: Dialect, first_line: int) -> str:
    return report(
        f"{dialect.name} has {counted(len(ragged), 'row')} with another number of cells than line {first_line}.",
        list(ragged),
        f"Cells were split at {dialect.delimiter!r}; pass `delimiter=` if that is wrong, or `header=` if "
        "the column names are further down, or quoting=3 if quotes are ordinary text. Otherwise put "
        "double quotes around each cell that holds the separator, keep the separator of a blank cell, "
        "give a column of notes a name, and delete totals.",
        lambda line: f"line {line}: {ragged[line]}",
    )


def with_stand_ins(body: "DataFrame", ragged: Mapping[int, str]) -> "DataFrame":
    """`body` with a sound row's cells in each ragged row, which keeps its position until it is refused.

    Its own cells are in the wrong columns, and would mislead a splitter or a guess at what a column holds.
    """
    if not ragged:
        return body
    is_ragged = body.index.isin(list(ragged))
    return body.take(np.where(is_ragged, is_ragged.argmin(), np.arange(len(body)))).set_axis(body.index)


def refuse_repeated_names(names: Sequence[str], body: "DataFrame", file: str) -> None:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(
            f"{file} has more than one column named {listing(twice)}. Rename them, or pass header=None if "
            "the first row is data."
        )
    alike = body[body.iloc[:, 0] == names[0]]
    again = alike.index[(alike.to_numpy() == np.array(names, object)).all(axis=1)]
    if len(again) and filled_width(names) > 1:
        raise DataError(
            f"{file} repeats its column names on line {listing(again)}, as files that were joined do. "
            "Delete the repeats."
        )


def warn_of_total(frame: "DataFrame", file: str) -> None:
    first, *rest = frame.iloc[-1]
    is_sums = any(rest) and all(not cell or shape_of(cell) == "number" for cell in rest)
    if first.casefold().rstrip(":") in _TOTALS and is_sums and (frame.iloc[:, 0] == first).sum() == 1:
        warn(
            f"{file}, line {frame.index[-1]}: the last row starts with {excerpt(first)} and is read as data. "
            "If it sums the others, delete it."
        )
