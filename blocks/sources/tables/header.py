"""Whether a table's first row is a title, the names of its columns, or already data."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import starmap
from statistics import median, mode

from blocks.core.errors import DataError, excerpt, listing
from blocks.sources.numerals import DATE, DRESSED_NUMBER, GAP_WORDS
from blocks.sources.tables.layout import filled_width

Row = Sequence[str]

_USUAL_NAME = re.compile(
    r"(?:(?:image|img|file|class|ner|pos)[ _-]?)?(?:id|name|fname|file|path|image|img|label|class|category"
    r"|target|tag|text|sentence|token|word|content|review|sentiment|split|is_valid)s?",
    re.IGNORECASE,
)
_NAME_ENDING = re.compile(
    rf"(?<![a-z])(?:{_USUAL_NAME.pattern}|(?:utterance|intent|question|answer|query|comment|message|tweet|post"
    r"|title|headline|body|description|phrase|input|output|source|premise|hypothesis|topic|genre|type|kind"
    r"|group|mood|emotion|language|species|breed|slot|x|y)s?)[0-9]?$",
    re.IGNORECASE,
)
"""Words that are as likely a label as a name, so they count only where every cell of a row ends in one."""
_SHAPES = {
    "number": re.compile(f"{DRESSED_NUMBER}|{DATE}"),
    "file": re.compile(r".+\.(?:jpe?g|png|gif|bmp|tiff?|webp|npy|txt|csv|wav|dcm)", re.IGNORECASE),
    "tags": re.compile(r"(?:(?:O|[BIESLU][-_]\S+)(?:\s+|$))+"),
    "list": re.compile(r"""\[\s*['"0-9-].*\]""", re.DOTALL),
}
_TITLE_ROWS = 20
_ROWS_TO_JUDGE = 10
_FEW_WORDS = 100
_WORDS_OF_A_SENTENCE = 4


def refuse_title(name: str, rows: Sequence[tuple[int, Row]]) -> None:
    """Refuse a file whose first rows stand above the table, and say which `header=` passes over them."""
    filled = [(place, line, row) for place, (line, row) in enumerate(rows) if filled_width(row)]
    top, usual_length = filled[0][2], mode(len(row) for _, _, row in reversed(filled))
    usual_width = mode(filled_width(row) for _, _, row in reversed(filled))
    is_sparse = filled_width(top) < usual_width
    stands_alone = is_sparse and filled_width(top) == 1 and len(top) < usual_length
    if not is_sparse and any(map(is_usual_name, top)):
        return
    for position, (place, line, row) in enumerate(filled[:_TITLE_ROWS]):
        # A title as wide as the table can be told only by the usual names beneath it.
        may_be_header = is_sparse or all(map(is_usual_name, row))
        if filled_width(row) < usual_width or row == top or not may_be_header:
            continue
        names, data = _evidence(row, [later for _, _, later in filled[position + 1 :]])
        if stands_alone or (names and not data):
            raise DataError(
                f"{name} seems to start with a title: {excerpt(top[0])}. The table starts on line {line}, "
                f"with {listing(row, 5)}.\nIf those are the column names, pass header={place}. If the first "
                "line holds the names, pass header=0; if the file has none, header=None."
            )


def has_header(first: Row, body: Sequence[Row]) -> bool | None:
    """Whether `first` names the columns of `body`; `None` where that could go either way."""
    if all(map(is_usual_name, first)):
        return True
    names, data = _evidence(first, body)
    if names or data:
        return None if 0 < names <= data else names > data
    columns = [(cell, _column(body, place)) for place, cell in enumerate(first) if cell]
    if any(shape_of(cell) or _is_prose(cell, below) for cell, below in columns):
        return None
    is_plain = all(_NAME_ENDING.search(cell) for cell, _ in columns) or any(starmap(_stands_out, columns))
    return True if is_plain or not body else None


def unclear_header(name: str, first: Row) -> DataError:
    return DataError(
        f"The first row of {name} could be column names or data: {listing(first, 5)}.\n"
        "Pass header=0 if it names the columns, or header=None if it is data."
    )


def is_usual_name(cell: str) -> bool:
    return _USUAL_NAME.fullmatch(cell) is not None


def _stands_out(cell: str, below: Sequence[str]) -> bool:
    """Whether a word that never comes again stands above labels that all do, or above sentences alone."""
    if len(below) < _ROWS_TO_JUDGE:
        return False
    shortest = min(len(each.split()) for each in below)
    return min(Counter(below).values()) > 1 or shortest >= len(cell.split()) + 2


def _evidence(first: Row, body: Sequence[Row]) -> tuple[int, int]:
    """In how many columns the first cell stands out as a name, and in how many it is like those below."""
    body = [row for row in body if row != first] or body
    counts_columns = _counts_columns(first)
    votes: Counter[str | None] = Counter()
    for place, cell in enumerate(first):
        below = _column(body, place)
        if counts_columns and cell.isdecimal():
            votes["name" if not all(map(str.isdecimal, below)) else None] += 1
        elif cell:
            votes[_vote(cell, below)] += 1
    return votes["name"], votes["data"]


def _column(body: Sequence[Row], place: int) -> list[str]:
    return [row[place] for row in body if place < len(row) and row[place]]


def _is_prose(cell: str, below: Sequence[str]) -> bool:
    """Whether a cell is a sentence, or a phrase that could well be one of the short texts below it."""
    words, lengths = cell.split(), [len(each.split()) for each in below]
    if len(words) >= _WORDS_OF_A_SENTENCE or cell.endswith("!"):
        return True
    fits_column = max(lengths, default=0) > 1 and 2 * len(words) >= median(lengths)
    return len(words) > 1 and fits_column and not any(map(is_usual_name, words))


def _vote(cell: str, below: Sequence[str]) -> str | None:
    if cell in below:
        return "data"
    if is_usual_name(cell):
        return "name"
    shapes = [shape_of(each) for each in below if not _is_gap(each)]
    shape = mode(shapes) if shapes else None
    if shape and shape == shape_of(cell):
        return "data"
    if shape and shapes.count(shape) >= 0.8 * len(shapes) and not _is_gap(cell):
        return "name"
    # Several labels or tags in a cell: the mix may be new, but its parts come again.
    parts, known = _parts(cell), _parts(" ".join(below))
    return "data" if parts and parts <= known and len(known) <= _FEW_WORDS and len(parts) > 1 else None


def _counts_columns(row: Row) -> bool:
    """Whether the numbers in a row run 0, 1, 2, as pandas names columns, or are years in a row."""
    numbers = [cell for cell in row if shape_of(cell) == "number"]
    if len(numbers) < 2 or not re.fullmatch(r"0|(?:19|20)[0-9]{2}", numbers[0]):
        return False
    return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]


def shape_of(cell: str) -> str | None:
    """Which of "number", "file", "tags" and "list" a cell looks like, if any."""
    return next((shape for shape, pattern in _SHAPES.items() if pattern.fullmatch(cell)), None)


def _is_gap(cell: str) -> bool:
    return cell.casefold() in (*GAP_WORDS, "?", "-")


def _parts(text: str) -> set[str]:
    return set(re.findall(r"[^\s;,|]+", text))
