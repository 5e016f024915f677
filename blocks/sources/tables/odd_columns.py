"""Columns that the header does not name: R's row names before the others, and notes after them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from blocks.core.errors import counted, excerpt
from blocks.sources.tables.layout import Dialect, filled_width
from blocks.sources.tables.spelling import ends_like_a_name, is_phrase, kind_of

if TYPE_CHECKING:
    from pandas import DataFrame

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
