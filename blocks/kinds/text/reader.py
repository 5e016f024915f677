"""The reading of cells as texts or as words, and the refusal of those that hold neither."""

import ast
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress, count
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from blocks.api.cells import Cells
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.tags import saved_as
from blocks.core.types import is_list
from blocks.io.places import as_path
from blocks.io.text import read_text
from blocks.kinds.text.ragged import Coded, Value, narrowed
from blocks.kinds.text.store import RowFault, read_rows
from blocks.sources.cells import OUTSIDE, tag_parts, words_in
from blocks.sources.containers import is_frame, is_missing

# A quoted text, which stays; the gap between two records of an array, which needs a comma; and what wraps an array.
_OF_NUMPY = re.compile(r"""('(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")|(?<=\})(\s+)(?=\{)|array|,\s*dtype=\w+""")
MOST_CHARACTERS = 500_000
"""The longest text that is tokenised whole, unless `max_len` or `stride` asks for more."""
MISSING = "the text is missing"
# With nothing to cut it, one long text makes its whole batch as long.
_ENDLESS = (
    f"are longer than the limit of {MOST_CHARACTERS:,} characters, and would make their batches as long",
    "Pass `max_len`, such as max_len=512, to cut them, and `stride` too to keep them whole in windows.",
)


class Sentences(NamedTuple):
    words: Coded[str]
    texts: dict[int, str]
    """The text of each row whose words do not simply have a space between them."""


@saved_as("text reader")
@dataclass(frozen=True)
class Reader:
    """How a text column is read. Equal readers share their work through `Cells.once`."""

    as_words: bool
    pair: bool
    encoding: str
    prefix: str = ""
    joins: bool = False
    """Whether a list is the sentences of one text."""
    spans: Literal["first", "all"] | None = None
    """For a text that character spans tag: which pieces of a word get a tag."""
    spans_after: int = 0
    """How many blocks stand between the text and its spans."""

    def __call__(self, cells: Cells) -> Sentences:
        """Every row's words."""
        texts: dict[int, str] = {}
        rows = count()

        def some_words(cell: object) -> Sequence[object]:
            row, cell = next(rows), text_in(cell, self.encoding) if isinstance(cell, os.PathLike) else cell
            if not (words := words_in(cell)):
                raise DataError(MISSING)
            if isinstance(cell, str) and cell != " ".join(words) and cell.split() == words:
                texts[row] = cell
            return words

        if is_frame(cells.values):
            raise DataError(f"{cells.name} got several columns, but tags go with the words of one.")
        words = Coded.of(read_rows(cells, some_words, in_turn=True))
        refuse_marked(
            cells,
            words,
            [not _is_text(word) for word in words.distinct],
            "hold a word that is missing or is not text",
            'Fill it in. pandas reads the words "NA" and "null" as gaps unless it is given keep_default_na=False.',
        )
        return Sentences(Coded([str(word) for word in words.distinct], words.codes), texts)

    def texts_in(self, cell: object) -> tuple[str, ...]:
        """One text, or the two of a pair."""
        if type(cell) is str and not self.pair and cell.strip() and (cell.isascii() or _is_text(cell)):
            return (self.prefix + cell,)
        parts = parts_of(cell)
        if self.pair:
            if parts is None or len(parts) != 2:
                raise DataError(f"pair=True needs two texts a row, not {excerpt(cell)}")
            return self.prefix + text_in(parts[0], self.encoding), text_in(parts[1], self.encoding)
        if parts is not None and self.joins:
            cell = " ".join(text_in(part, self.encoding) for part in parts if part != "")
        elif parts is not None:
            advice = "pass TextBlock(pair=True)" if len(parts) == 2 else "join its words with spaces"
            raise DataError(f"a list, not one text ({advice}): {excerpt(parts)}")
        return (self.prefix + text_in(cell, self.encoding),)

    def whole_texts_in(self, cell: object) -> tuple[str, ...]:
        """As `texts_in`, for texts that nothing will cut."""
        if len((texts := self.texts_in(cell))[0]) > MOST_CHARACTERS or self.pair:
            require_finite(texts)
        return texts

    def words(self, cells: Cells, *, are_whole: bool) -> Coded[str]:
        words = cells.once(self).words
        if are_whole:
            spaced = narrowed(np.fromiter(map(len, words.distinct), np.int32) + 1)
            sizes = words.codes.sums(spaced[words.codes.values]) - 1
            if len(rows := np.flatnonzero(sizes > MOST_CHARACTERS)):
                cells.refuse(rows, *_ENDLESS, lambda row: f"{sizes[row]:,} characters")
        return words

    def training_counts(self, cells: Cells, *, are_whole: bool) -> Counter[str]:
        """How often each run of characters between white space comes in the training rows."""
        if self.as_words:
            return self.words(cells, are_whole=are_whole).counts(cells.train)
        trains = np.zeros(len(cells), bool)
        trains[cells.train] = True
        rows = read_rows(cells, self.whole_texts_in if are_whole else self.texts_in)
        texts = chain.from_iterable(compress(rows, trains))
        return Counter(chain.from_iterable(map(str.split, texts)))

    def sentences(self, cells: Cells) -> Iterator[str]:
        """Each row as a person reads it."""
        if self.as_words:
            words = cells.once(self).words
            return (" ".join(words[row]) for row in range(len(cells)))
        return map(" | ".join, read_rows(cells, self.texts_in))

    def refuse_tags_as_words(self, cells: Cells) -> None:
        """Any column can be tokenised, so the wrong one would give batches in silence."""
        distinct = cells.once(self).words.distinct if self.as_words else []
        tags = (word for word in distinct if word != OUTSIDE)
        if OUTSIDE in distinct and len(distinct) > 1 and all(all(tag_parts(tag)) for tag in tags):
            raise DataError(
                f"{cells.name} got tags where it needs words: {listing(distinct, 5)}. Swap the two "
                "columns: `text_col` and `label_col`, or `token_col` and `tag_col`."
            )


def require_finite(texts: Iterable[str]) -> None:
    if (size := max(map(len, texts))) > MOST_CHARACTERS:
        raise RowFault(f"{size:,} characters", *_ENDLESS)


def refuse_marked(
    cells: Cells,
    words: Coded[Value],
    marked: list[bool],
    problem: str,
    fix: str,
    detail: Callable[[list[Value], int], str] = lambda own, first: excerpt(own),
) -> None:
    """Refuse the rows with a word or tag that `marked`, a flag for each distinct one, flags.

    `detail` gets a row's values, and the place of the first such.
    """

    def describe(row: int) -> str:
        first = next(place for place, code in enumerate(words.codes[row].tolist()) if marked[code])
        return cells.rows.at_word(row, first, detail(words[row], first))

    if any(marked):
        cells.refuse(words.codes.rows_with(np.array(marked)[words.codes.values]), problem, fix, describe)


def parts_of(cell: object) -> list[object] | None:
    """The members of a cell that is a list, or `None` if it is no list."""
    if isinstance(cell, str) or not isinstance(cell, Iterable):
        return None
    return list(cell) if is_list(cell) or getattr(cell, "ndim", 0) == 1 else None


def text_in(cell: object, encoding: str = "utf-8", *, may_be_blank: bool = False) -> str:
    if isinstance(cell, os.PathLike):
        cell = read_text(as_path(cell), encoding)
    if is_missing(cell) or (isinstance(cell, str) and not may_be_blank and (not cell or cell.isspace())):
        raise DataError(MISSING)
    if not _is_text(cell):
        what = "broken Unicode" if isinstance(cell, str) else f"a {type(cell).__name__}, not text"
        raise DataError(f"{what}: {excerpt(cell)}")
    # One gap or fraction makes floats of a whole column, and so "3.0" of the answer 3.
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _is_text(value: object) -> bool:
    """Whether a tokenizer can take a value. A spreadsheet makes a number of the text "42"."""
    if not isinstance(value, str):
        return isinstance(value, Real) and value == value
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeError:
        return False


def structure_in(cell: object) -> object:
    """A list or a record that a CSV file holds as JSON or as Python or NumPy prints it. Any other cell stays."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return ast.literal_eval(
                _OF_NUMPY.sub(lambda found: found[1] or "," * bool(found[2]), cell.strip())
            )
    return cell
