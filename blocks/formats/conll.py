"""CoNLL and CoNLL-U files: one word a line, in columns, and a blank line after each sentence.

`read_conll_splits` makes one table of a set's files. `read_conll` reads one, whose first lines show its layout.
"""

import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Self

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted, excerpt, listing, printable, report
from blocks.io.text import opened_text, require_encoding
from blocks.sources.cells import OUTSIDE, BrokenCell, are_entity_tags, tag_parts
from blocks.sources.columns import Origin, WordPlaces

if TYPE_CHECKING:
    from pandas import DataFrame

# What CoNLL-U writes in a column that has no value.
_NOTHING = "_"
_DOCUMENT_START = "-DOCSTART-"
_LONGEST_SENTENCE, _LONGEST_CLOSED_SENTENCE = 100, 1000
_NUMBERED_LINES_SURVEYED = 200
_LONGEST_HEADER = 200
# CoNLL-U numbers its words, and gives `3-4` to a contraction and `8.1` to a word left unsaid.
_WORD_NUMBER = re.compile(r"[0-9]+([-.][0-9]+)?")
# Not `str.split`: a no-break or an ideographic space can be a token.
_FIELD = re.compile(r"[^ \t]+")
_QUOTED = re.compile(r'"(.+)"')
_HEADER = re.compile(
    r'(.*\s)?"?(words?|tokens?|form|text)"?\s(.*[\s_])?"?(tags?|labels?|u?pos|ner)"?(\s.*)?', re.I
)
# CoNLL-2003 and its kin have a column of phrases, tagged as entities are, before that of the entities.
_PHRASES = frozenset({"NP", "VP", "NC", "VC", "NX"})
_LINES_SURVEYED = 20_000
# A smaller file may be a toy, whatever its blank lines.
_FEW = 20
_STOPS = frozenset(".!?\u3002\u0964")


@dataclass
class Sentences:
    """The sentences of one file."""

    width: int
    """The number of columns. A file of one column has no tags."""
    lines: list[int] = field(default_factory=list)
    word_lines: list["array[int]"] = field(default_factory=list)
    words: list[list[str]] = field(default_factory=list)
    tags: list[list[str]] = field(default_factory=list)
    closed: list[int] = field(default_factory=list)
    """The sentences that a blank line ends."""


def read_conll_splits(
    files: Mapping[str, Path],
    token_col: int,
    tag_col: int | str | None,
    encoding: str,
    *,
    keep_broken: bool,
    is_windowed: bool,
    will_split: bool,
) -> "DataFrame":
    """The files of "train", "valid" and "test" as one table of `words`, `tags` and `split`.

    With `is_windowed`, a file may be one long text. `will_split` is whether some training sentences validate.
    """
    import pandas as pd

    column = -1 if isinstance(tag_col, str) else tag_col
    read = {
        split: read_conll(path, token_col, column, encoding, keep_broken=keep_broken)
        for split, path in files.items()
    }
    if "test" in read and all(tag == _NOTHING for tags in read["test"].tags for tag in tags):
        read["test"].tags = [[] for _ in read["test"].tags]
    for split, sentences in read.items():
        if sentences.width == 1 and split != "test":
            raise DataError(
                f"{files[split]} has one column, so no tags: it starts {listing(sentences.words[0], 1)}. "
                "Columns are separated by tabs or spaces; for commas or semicolons, use from_csv. Only a test "
                "file may go without tags."
            )
        if sentences.width not in (1, read["train"].width) and (column is None or min(token_col, column) < 0):
            raise DataError(
                f"{files['train']} has {read['train'].width} columns and {files[split]} has "
                f"{sentences.width}, so their last columns may hold different things. Count `token_col` and "
                "`tag_col` from 0."
            )
        if not is_windowed:
            _require_sentence_ends(files[split], sentences, will_split and split == "train")
    if len(read["train"].words) >= _FEW and all(len(words) == 1 for words in read["train"].words):
        raise DataError(
            f"{files['train']} has a blank line after every word, so a model would see no sentences. Leave one "
            "after each sentence only. To give lone words a class, use TextDataLoaders."
        )
    cells = set(chain.from_iterable(tags for each in read.values() for tags in each.tags))
    is_plain = tag_col is None and read["train"].width == 2
    if held := _tags_among_features(cells, 1 if is_plain else tag_col):
        for each in read.values():
            each.tags = [[held[cell] for cell in tags] for tags in each.tags]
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
    word_lines = (lines for each in read.values() for lines in each.word_lines)
    frame.attrs["word_places"] = WordPlaces(dict(zip(frame.index, word_lines, strict=True)))
    return frame


def _require_sentence_ends(path: Path, sentences: Sentences, will_split: bool) -> None:
    if sentences.closed and sentences.closed[0] < len(sentences.words) - 1:
        return
    words = max(sentences.words, key=len)
    # One stop within a sentence may be that of a quotation or an abbreviation.
    inner_stops = sum(word in _STOPS and after not in _STOPS for word, after in pairwise(words))
    may_be_one = inner_stops < 2 and (not will_split or not _STOPS.isdisjoint(words[-1:]))
    longest = _LONGEST_CLOSED_SENTENCE if sentences.closed else _LONGEST_SENTENCE
    if len(words) > (longest if may_be_one else _FEW):
        raise DataError(
            f"{path} has no blank line between sentences, so {len(words)} words would be one sample. Restore the "
            "blank lines, which spreadsheets and pandas may drop. If it is one long text, pass `stride` to split "
            "it into windows, such as max_len=128, stride=0."
        )


def _tags_among_features(cells: Collection[str], tag_col: int | str | None) -> dict[str, str] | None:
    """The tag that each of a column's distinct `cells` holds, or `None` if the cells are the tags.

    A `tag_col` that is a string names the feature. A word without that feature is outside every entity.
    """
    is_named = isinstance(tag_col, str)
    if not is_named and 2 * sum("=" in cell[1:-1] or cell == _NOTHING for cell in cells) <= len(cells):
        return None
    features = {cell: dict(part.split("=", 1) for part in cell.split("|") if "=" in part) for cell in cells}
    values: dict[str, set[str]] = {}
    for each in features.values():
        for name, value in each.items():
            values.setdefault(name, set()).add(value)
    names = sorted(
        name for name, found in values.items() if (name == tag_col if is_named else _are_tags(found))
    )
    if len(names) == 1:
        return {cell: each.get(names[0], OUTSIDE) for cell, each in features.items()}
    if names:
        raise DataError(
            f"The features {listing(names)} each hold tags. Name one, as in tag_col={names[0]!r}."
        )
    if is_named:
        raise DataError(
            f"tag_col={tag_col!r} names no feature of the last column, which has {listing(sorted(values)) or 'none'}. "
            "Pass a feature's name, or the position of a column, counted from 0."
        )
    if tag_col is None:
        raise DataError(
            f"The last column holds no tags, but {listing(sorted(cells), 3)}. Pass the position of the tags, "
            "counted from 0: tag_col=3 for CoNLL-U's parts of speech."
        )
    return None


def _are_tags(values: Collection[str]) -> bool:
    # A lemma or a gloss may be "I" or start with "S-", but then most others are no tags.
    return 2 * sum(all(tag_parts(value)) or value == OUTSIDE for value in values) > len(values)


def read_conll(
    path: Path,
    token_col: int = 0,
    tag_col: int | None = None,
    encoding: str = "utf-8",
    *,
    keep_broken: bool = False,
) -> Sentences:
    """Every sentence of a file, with the line on which it starts.

    Lines with the wrong number of columns are refused, or with `keep_broken` make a `BrokenCell` of the
    words of their sentence.
    """
    require_encoding(encoding)
    for name, column in (("token_col", token_col), ("tag_col", -1 if tag_col is None else tag_col)):
        if isinstance(column, bool) or not isinstance(column, Integral):
            raise bad_value(
                name, column, "the position of a column, counted from 0, or from the end if negative"
            )
    layout = _LineLayout.of(path, list(islice(_lines(path, encoding), _LINES_SURVEYED)), token_col, tag_col)
    sentences = Sentences(layout.width)
    # One string per distinct word, however often it comes.
    shared: dict[str, str] = {}
    faults: list[tuple[int, str]] = []
    in_sentence = False
    for number, line in enumerate(_lines(path, encoding), 1):
        fields = layout.fields(line)
        if not fields or _DOCUMENT_START in fields[:2] or line == layout.header:
            if in_sentence and not fields:
                sentences.closed.append(len(sentences.words) - 1)
            in_sentence = False
        elif fields[0].startswith("#") and layout.is_comment(line, fields, in_sentence):
            continue
        elif not (layout.is_numbered and _is_unspoken(fields[0])):
            if not in_sentence:
                in_sentence = True
                sentences.lines.append(number)
                sentences.word_lines.append(array("I"))
                sentences.words.append([])
                sentences.tags.append([])
            if len(fields) != layout.width:
                faults.append((number, line))
                fault = f"line {number} has {counted(len(fields), 'column')}: {excerpt(line)}"
                sentences.words[-1] = BrokenCell(sentences.words[-1], fault)
                continue
            sentences.word_lines[-1].append(number)
            sentences.words[-1].append(shared.setdefault(fields[token_col], fields[token_col]))
            if layout.width > 1:
                sentences.tags[-1].append(shared.setdefault(fields[layout.tag_col], fields[layout.tag_col]))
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


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with opened_text(path, encoding) as text:
        # Files that were joined have a byte-order mark at the start of each part.
        yield from (line.rstrip("\n").removeprefix("\ufeff") for line in text)


@dataclass(frozen=True)
class _LineLayout:
    """How a file's lines are built, judged by its first lines that cannot be comments."""

    width: int
    is_tabbed: bool
    is_quoted: bool
    is_numbered: bool
    tag_col: int
    tags: frozenset[str]
    header: str | None
    """The first line, if it names the columns."""

    @classmethod
    def of(cls, path: Path, lines: list[str], token_col: int, tag_col: int | None) -> Self:
        """With no `tag_col`, the tags are in the last column, unless another may as well hold them."""
        filled = [line for line in lines if line.strip() and _DOCUMENT_START not in line]
        header = _header(filled)
        filled = [line for line in filled if line != header]
        sure = [line for line in filled if not line.lstrip().startswith("#")] or filled
        is_tabbed = 2 * sum("\t" in line.strip(" \t") for line in sure) > len(sure)
        rows = [_split_on_tabs(line) if is_tabbed else _FIELD.findall(line) for line in sure]
        widths = Counter(map(len, rows))
        # On a tie, a line that lacks its tag is likelier than one with a column too many.
        width = max(widths, key=lambda each: (widths[each], each), default=1)
        rows = [row for row in rows if len(row) == width]
        # R and spreadsheets may put every field in quotes, or all but the numbers.
        is_quoted = 2 * sum(sum(map(_is_quoted, row)) >= min(width, 2) for row in rows) > len(rows)
        if is_quoted:
            rows = [list(map(_unquoted, row)) for row in rows]
        is_numbered = width > 2 and _count_words([row[0] for row in rows[:_NUMBERED_LINES_SURVEYED]])
        column = -1 if tag_col is None else tag_col
        _check_columns(path, width, is_numbered, token_col, column)
        if tag_col is None and width > 2:
            _require_tags_last(path, rows, token_col % width)
        tags = frozenset(row[column] for row in rows) if width > 1 else frozenset()
        return cls(width, is_tabbed, is_quoted, is_numbered, column, tags, header)

    def fields(self, line: str) -> list[str]:
        if line.isspace():
            return []
        if "\t" not in line or len(fields := _split_on_tabs(line)) != self.width:
            fields = _FIELD.findall(line)
        if not self.is_quoted:
            return fields
        return [] if set(fields) == {'""'} else list(map(_unquoted, fields))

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


def _header(lines: list[str]) -> str | None:
    """The first line, if it has the usual names of columns and does not end in a tag that other lines use."""
    if not lines or len(lines[0]) > _LONGEST_HEADER or not _HEADER.fullmatch(first := lines[0]):
        return None
    name = first.split()[-1]
    return None if any(line.split()[-1] == name for line in lines if line != first) else first


def _split_on_tabs(line: str) -> list[str]:
    return [stripped for cell in line.split("\t") if (stripped := cell.strip(" "))]


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] == '"'


def _unquoted(text: str) -> str:
    match = _QUOTED.fullmatch(text)
    return re.sub(r'["\\]"', '"', match[1]) if match else text


def _count_words(numbers: list[str]) -> bool:
    """Whether a column numbers the words of each sentence."""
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


def _require_tags_last(path: Path, rows: list[list[str]], token_col: int) -> None:
    """Some files end each line with nested entities, a model's guess, an offset or a remark."""
    *columns, last = zip(*rows, strict=True)
    is_tagged = are_entity_tags(last)
    for place, column in enumerate(columns):
        if place == token_col or column == last or not are_entity_tags(column):
            continue
        entities = {entity for prefix, entity in map(tag_parts, set(column)) if prefix}
        if entities and not (is_tagged and entities & _PHRASES):
            raise DataError(
                f"It cannot be told which column of {path} holds the tags. Column {place} has "
                f"{listing(dict.fromkeys(column), 4)}, and the last has {listing(dict.fromkeys(last), 4)}. Pass "
                f"tag_col={place}, or tag_col={len(columns)} for the last."
            )
