"""CoNLL and CoNLL-U files: one word a line, in columns, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Self

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted, excerpt, listing, printable, report, warn
from blocks.sources.encodings import opened_text, require_encoding
from blocks.sources.rows import Origin
from blocks.sources.tag_schemes import OUTSIDE, tag_parts
from blocks.sources.word_cells import BrokenCell

if TYPE_CHECKING:
    from pandas import DataFrame

_DOCUMENT_START = "-DOCSTART-"
# What a test file holds in place of the tags that it withholds.
_NO_TAG = "_"
_LINES_SURVEYED = 20_000
_NUMBERED_LINES_SURVEYED = 200
# CoNLL-U numbers its words, and gives `3-4` to a contraction and `8.1` to a word left unsaid.
_WORD_NUMBER = re.compile(r"[0-9]+([-.][0-9]+)?")
# Not `str.split`: a no-break or an ideographic space can be a token.
_FIELD = re.compile(r"[^ \t]+")
_QUOTED = re.compile(r'"(.+)"')


@dataclass
class Sentences:
    """The sentences of one file."""

    width: int
    """The number of columns. A file of one column has no tags."""
    lines: list[int] = field(default_factory=list)
    words: list[list[str]] = field(default_factory=list)
    tags: list[list[str]] = field(default_factory=list)


def read_conll(
    path: Path, token_col: int = 0, tag_col: int = -1, encoding: str = "utf-8", *, keep_broken: bool = False
) -> Sentences:
    """Every sentence of a file, with the line on which it starts.

    Lines with the wrong number of columns are refused, or with `keep_broken` make a `BrokenCell` of the
    words of their sentence.
    """
    require_encoding(encoding)
    for name, column in (("token_col", token_col), ("tag_col", tag_col)):
        if isinstance(column, bool) or not isinstance(column, Integral):
            raise bad_value(
                name, column, "the position of a column, counted from 0, or from the end if negative"
            )
    layout = _Layout.of(path, list(islice(_lines(path, encoding), _LINES_SURVEYED)), token_col, tag_col)
    sentences = Sentences(layout.width)
    # One string per distinct word, however often it comes.
    shared: dict[str, str] = {}
    faults: list[tuple[int, str]] = []
    in_sentence = False
    for number, line in enumerate(_lines(path, encoding), 1):
        fields = layout.fields(line)
        if not fields or _DOCUMENT_START in fields[:2]:
            in_sentence = False
        elif fields[0].startswith("#") and layout.is_comment(line, fields, in_sentence):
            continue
        elif not (layout.is_numbered and _is_unspoken(fields[0])):
            if not in_sentence:
                in_sentence = True
                sentences.lines.append(number)
                sentences.words.append([])
                sentences.tags.append([])
            if len(fields) != layout.width:
                faults.append((number, line))
                fault = f"line {number} has {counted(len(fields), 'column')}: {excerpt(line)}"
                sentences.words[-1] = BrokenCell(sentences.words[-1], fault)
                continue
            sentences.words[-1].append(shared.setdefault(fields[token_col], fields[token_col]))
            if layout.width > 1:
                sentences.tags[-1].append(shared.setdefault(fields[tag_col], fields[tag_col]))
    if faults and not keep_broken:
        raise DataError(
            report(
                f"{path} has {counted(layout.width, 'column')}, except on {counted(len(faults), 'line')}.",
                faults,
                "Each line needs a word and its tag, with tabs or spaces between the columns (tabs, if a "
                "word holds a space). Correct these lines, or start a comment with '# '. To leave their "
                'sentences out, pass on_error="skip".',
                lambda fault: f"line {fault[0]}: {excerpt(fault[1])}",
            )
        )
    if not sentences.words:
        raise DataError(f"{path} holds no sentences. A CoNLL file has one word and its tag on each line.")
    return sentences


def read_conll_splits(
    files: Mapping[str, Path], token_col: int, tag_col: int, encoding: str, *, keep_broken: bool
) -> "DataFrame":
    """The files of "train", "valid" and "test" as one table of `words`, `tags` and `split`."""
    import pandas as pd

    read = {
        split: read_conll(path, token_col, tag_col, encoding, keep_broken=keep_broken)
        for split, path in files.items()
    }
    if "test" in read and all(tag == _NO_TAG for tags in read["test"].tags for tag in tags):
        read["test"].tags = [[] for _ in read["test"].tags]
    for split, sentences in read.items():
        if sentences.width == 1 and split != "test":
            raise DataError(
                f"{files[split]} has one column, so no tags: it starts {listing(sentences.words[0], 1)}. "
                "Columns are separated by tabs or spaces. Only a test file may go without tags."
            )
        if sentences.width not in (1, read["train"].width) and min(token_col, tag_col) < 0:
            raise DataError(
                f"{files['train']} has {read['train'].width} columns and {files[split]} has "
                f"{sentences.width}, so their last columns may hold different things. Count `token_col` and "
                "`tag_col` from 0."
            )
    frame = pd.DataFrame(
        {
            "words": [words for each in read.values() for words in each.words],
            "tags": [tags or None for each in read.values() for tags in each.tags],
            "split": [split for split, each in read.items() for _ in each.lines],
        },
        index=[
            line if len(read) == 1 else f"{line} of {files[split].name}"
            for split, each in read.items()
            for line in each.lines
        ],
    )
    frame.attrs["origin"] = Origin(printable(", ".join(map(str, files.values()))))
    return frame


@dataclass(frozen=True)
class _Layout:
    """How a file's lines are built, judged by its first lines that cannot be comments."""

    width: int
    is_tabbed: bool
    is_quoted: bool
    is_numbered: bool
    tag_col: int
    tags: frozenset[str]

    @classmethod
    def of(cls, path: Path, lines: list[str], token_col: int, tag_col: int) -> Self:
        filled = [line for line in lines if line.strip() and _DOCUMENT_START not in line]
        sure = [line for line in filled if not line.lstrip().startswith("#")] or filled
        is_tabbed = 2 * sum("\t" in line.strip(" \t") for line in sure) > len(sure)
        rows = [_split_on_tabs(line) if is_tabbed else _FIELD.findall(line) for line in sure]
        widths = Counter(map(len, rows))
        # On a tie, a line that lacks its tag is likelier than one with a column too many.
        width = max(widths, key=lambda each: (widths[each], each), default=1)
        rows = [row for row in rows if len(row) == width]
        # R and spreadsheets may put every field in quotes.
        is_quoted = bool(rows) and all(_QUOTED.fullmatch(each) for row in rows for each in row)
        if is_quoted:
            rows = [list(map(_unquoted, row)) for row in rows]
        is_numbered = width > 2 and _count_words(row[0] for row in rows[:_NUMBERED_LINES_SURVEYED])
        _check_columns(path, width, is_numbered, token_col, tag_col)
        if tag_col == -1:
            _doubt_last_column(path, rows, token_col % width)
        tags = frozenset(row[tag_col] for row in rows) if width > 1 else frozenset()
        return cls(width, is_tabbed, is_quoted, is_numbered, tag_col, tags)

    def fields(self, line: str) -> list[str]:
        if line.isspace():
            return []
        if "\t" not in line or len(fields := _split_on_tabs(line)) != self.width:
            fields = _FIELD.findall(line)
        return list(map(_unquoted, fields)) if self.is_quoted else fields

    def is_comment(self, line: str, fields: list[str], in_sentence: bool) -> bool:
        """Whether a line that starts with `#` is a comment, and not a hashtag or the word `#`."""
        if self.is_numbered:
            return True
        if len(fields) != self.width:
            lacks_a_column = in_sentence and (len(fields) == 1 or fields[0] != "#")
            return not lacks_a_column
        if self.width == 1:
            return False
        tag = fields[self.tag_col]
        if self.is_tabbed and len(_split_on_tabs(line)) == self.width:
            return fields[0].startswith("# ") and tag not in self.tags
        if tag in self.tags or tag == "#" or tag_parts(tag).prefix:
            return "=" in fields[1:-1]
        if fields[0] != "#" and in_sentence:
            return False
        return self.is_tabbed or not tag.isupper() or "=" in fields


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with opened_text(path, encoding) as text:
        # Files that were joined have a byte-order mark at the start of each part.
        yield from (line.rstrip("\n").removeprefix("\ufeff") for line in text)


def _split_on_tabs(line: str) -> list[str]:
    return [stripped for cell in line.split("\t") if (stripped := cell.strip(" "))]


def _unquoted(text: str) -> str:
    match = _QUOTED.fullmatch(text)
    return re.sub(r'["\\]"', '"', match[1]) if match else text


def _count_words(firsts: Iterable[str]) -> bool:
    """Whether a column numbers the words of each sentence."""
    numbers = list(firsts)
    return "1" in numbers[:2] and all(_WORD_NUMBER.fullmatch(number) for number in numbers)


def _is_unspoken(number: str) -> bool:
    match = _WORD_NUMBER.fullmatch(number)
    return bool(match and match[1])


def _check_columns(path: Path, width: int, is_numbered: bool, token_col: int, tag_col: int) -> None:
    needed = {"token_col": token_col} if width == 1 else {"token_col": token_col, "tag_col": tag_col}
    for name, column in needed.items():
        if not -width <= column < width:
            raise DataError(f"{name}={column}, but {path} has {counted(width, 'column')}, counted from 0.")
    if is_numbered and token_col % width == 0:
        raise DataError(
            f"The first column of {path} numbers the words, as in CoNLL-U. Pass token_col=1, and the column "
            "of the tags: tag_col=3 for CoNLL-U's parts of speech."
        )
    if width > 1 and token_col % width == tag_col % width:
        raise DataError(f"token_col={token_col} and tag_col={tag_col} are the same column of {path}.")


def _doubt_last_column(path: Path, rows: list[list[str]], token_col: int) -> None:
    """Some files end each line with an offset, a remark or an annotator's name."""

    def holds_entities(column: Iterable[str]) -> bool:
        tags = set(column) - {OUTSIDE}
        return bool(tags) and all(all(tag_parts(tag)) for tag in tags)

    columns = list(zip(*rows, strict=True))
    likely = [
        place for place, column in enumerate(columns[:-1]) if place != token_col and holds_entities(column)
    ]
    if likely and not any(tag == OUTSIDE or tag_parts(tag).prefix for tag in set(columns[-1])):
        warn(
            f"The tags of {path} are taken from its last column, which holds "
            f"{listing(dict.fromkeys(columns[-1]), 3)}, but column {likely[-1]} looks like tags. Pass "
            f"tag_col={likely[-1]}, or tag_col={len(columns) - 1} to keep the last."
        )
