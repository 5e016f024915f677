"""Columns that the header does not name: R's row names before the others, and notes after them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from blocks.core.errors import DataError, Problem, counted, excerpt, listing, report
from blocks.formats.csv.cells import FileCells
from blocks.formats.csv.layout import ROWS_SAMPLED, Dialect, filled_width
from blocks.formats.csv.spelling import ends_like_a_name, is_phrase, kind_of, shape_of
from blocks.sources.columns import folded

if TYPE_CHECKING:
    from pandas import DataFrame


_COLUMNS_COMPARED = 5


def refuse_swallowed_rows(cells: FileCells, dialect: Dialect, *, is_padded: bool) -> None:
    """Two stray quotes can pair up into one cell whose lines are whole rows."""
    frame = cells.frame
    width, mark = frame.shape[1], dialect.delimiter
    kinds = cache(lambda place: {kind_of(cell.strip()) for cell in frame.iloc[:, place].unique()} - {""})
    for line, place, cell in cells.tall if width > 1 else ():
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


def ragged_report(ragged: Mapping[int, str], dialect: Dialect, first_line: int) -> Problem:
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


def summaries_report(rows: Mapping[int, str], file: str) -> Problem:
    return report(
        f"{file} has {counted(len(rows), 'row')} that may be totals or averages, and no samples.",
        list(rows),
        "Delete them. If the last row is a sample, move it further up; or read the file with pandas, for from_df.",
        lambda line: f"line {line}: {rows[line]}",
    )


def without_repeated_names(body: "DataFrame", names: Sequence[str], file: str) -> "DataFrame":
    """`body` without the rows that repeat the header, as files that were joined do."""
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(
            f"{file} has more than one column named {listing(twice)}. Rename them, or pass header=None if "
            "the first row is data."
        )
    places = [place for place, name in enumerate(names) if name][:_COLUMNS_COMPARED]
    if len(places) < 2 or body.empty:
        return body
    meant = [folded(name) for name in names]
    # The column with the fewest distinct cells is the quickest to search.
    column = body.iloc[:, min(places, key=lambda place: body.iloc[:ROWS_SAMPLED, place].nunique())]
    distinct = column.drop_duplicates()
    suspects = distinct[
        distinct.str.lower()
        .str.replace(r"[\s_]", "", regex=True)
        .isin([re.sub(r"[\s_]", "", name.lower()) for name in names if name])
    ]
    if suspects.empty or all(shape_of(name) == "number" for name in names if name):
        return body
    rows = body[column.isin(suspects)]
    again, reordered, in_order = [], [], sorted(meant)
    for line, row in zip(rows.index, rows.iloc[:, : len(names)].to_numpy().tolist(), strict=True):
        cells = [folded(cell) for cell in row]
        if cells == meant:
            again.append(line)
        elif sorted(cells) == in_order:
            reordered.append(line)
    others = body.drop([*again, *reordered]) if again or reordered else body
    # Short names, such as `a` and `b`, may be values too.
    if others is body or all((others.iloc[:, at].str.lower() == names[at].lower()).any() for at in places):
        return body
    if reordered:
        raise DataError(
            f"{file} repeats its column names in another order on line {listing(reordered)}, so the rows below "
            "have their cells in other columns. Give the files that were joined one order."
        )
    return others


Row = Sequence[str]

_ROWS_PER_LABEL = 5
_WORDS_OF_A_TEXT = 3


def has_row_names(first: Row, body: Sequence[Row], dialect: Dialect, *, is_quoted: bool) -> bool:
    """Whether each row starts with a name of its own, for which R's `write.table` leaves the header short.

    A comma too many in every row, or a last column without a name, gives the same count of cells.
    """
    is_short = len(first) > 1 and all(len(row) == filled_width(row) == len(first) + 1 for row in body)
    if not is_short or not 0 < len({row[0] for row in body}) == len(body):
        return False
    is_numbered = all(row[0].isdecimal() for row in body)
    if is_quoted:
        return is_numbered or not ends_like_a_name(first[0])
    return is_numbered and dialect.delimiter == "\t" and not first[0].casefold().endswith("id")


def leaves_room_for_notes(first: Row, body: Sequence[Row]) -> bool:
    """Whether the header ends in blank cells that most rows have too, as in a spreadsheet's export."""
    return filled_width(first) < len(first) and 2 * sum(len(row) == len(first) for row in body) > len(body)


def shifted_rows(body: "DataFrame", named: int, dialect: Dialect) -> dict[int, str]:
    """By line, the rows whose cells past the `named` ones are no notes: a bare separator pushed them there."""
    has_more = (body.iloc[:, named:] != "").any(axis=1)
    plain, shifted = body[~has_more], {}
    rows = dict(zip(body.index[has_more], body[has_more].to_numpy().tolist(), strict=True))
    for place in range(1, named if rows and len(plain) else 0):
        known = {kind_of(cell) for cell in plain[place].unique()} - {""}
        is_settled = len(plain) >= _ROWS_PER_LABEL * (len(known) + 1) and not any(map(is_phrase, known))
        for line, row in rows.items():
            own, *later = map(kind_of, row[place:])
            if own and known and own not in known and (is_settled or known.intersection(later)):
                cells = row[: filled_width(row)]
                shifted[line] = (
                    f"{counted(len(cells), 'cell')} filled for {counted(named, 'name')}, and {excerpt(row[place])} "
                    f"does not fit its column: {excerpt(dialect.delimiter.join(cells))}"
                )
    return shifted


def cut_texts(body: "DataFrame", named: int, dialect: Dialect) -> dict[int, str]:
    """By line, the rows with cells beyond a last column of texts: notes, or the rest of a text cut at a separator."""
    has_more = (body.iloc[:, named:] != "").any(axis=1)
    texts, beyond = body[named - 1], body[named][has_more]
    if not has_more.any() or texts.str.contains(" ", regex=False).mean() <= 0.5:
        return {}
    is_label = 2 * texts.nunique() <= len(texts) and texts.str.count(" ").mean() < _WORDS_OF_A_TEXT
    is_column = has_more.all() or (
        has_more.mean() > 0.5 and beyond.str.contains(" ", regex=False).mean() < 0.5
    )
    rows = body[has_more].iloc[: 0 if is_label or is_column else None, named - 1 :]
    return {
        line: f"a cell beyond the named ones: {excerpt(dialect.delimiter.join(row[: filled_width(row)]))}"
        for line, row in zip(rows.index, rows.to_numpy().tolist(), strict=True)
    }
