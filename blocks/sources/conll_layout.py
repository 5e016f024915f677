"""How the lines of a CoNLL file are built: their columns, their comments, and their numbering."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blocks.core.errors import DataError, counted, listing
from blocks.sources.tag_schemes import are_entity_tags, tag_parts

DOCUMENT_START = "-DOCSTART-"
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


@dataclass(frozen=True)
class LineLayout:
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
        filled = [line for line in lines if line.strip() and DOCUMENT_START not in line]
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
        is_numbered = width > 2 and _count_words(row[0] for row in rows[:_NUMBERED_LINES_SURVEYED])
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


def _count_words(firsts: Iterable[str]) -> bool:
    """Whether a column numbers the words of each sentence."""
    numbers = list(firsts)
    return "1" in numbers[:2] and all(_WORD_NUMBER.fullmatch(number) for number in numbers)


def is_unspoken(number: str) -> bool:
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
