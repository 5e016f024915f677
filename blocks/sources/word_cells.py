"""The words, tags or labels in one cell: a string, a list, or a list as Python, JSON or NumPy prints it."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from blocks.core.errors import DataError, excerpt
from blocks.core.lists import is_list
from blocks.sources.containers import is_missing

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_ITEM = re.compile(rf"{_QUOTED}|-?\d++(?:\.\d++)?+")
# NumPy prints no commas, and that is how a Hugging Face data set saves its lists to CSV.
_ITEMS = rf"\s*+(?:(?:{_ITEM.pattern})\s*+,?+\s*+)*+"
_LITERAL = re.compile(rf"\[{_ITEMS}\]|\({_ITEMS}\)")
_LITERAL_START = re.compile(rf"""\[\s*+(?:{_QUOTED})\s*+,?+\s*+['"]""")
_COMMA_SEPARATED = re.compile(r"[^\s,]++(?:,\s*+[^\s,]++)++")


class BrokenCell(list[str]):
    """The words of a row that its reader could not make out in full. Blocks refuse it for its `fault`."""

    def __init__(self, words: list[str], fault: str) -> None:
        super().__init__(words)
        self.fault = fault


def words_in(cell: Any) -> list[Any]:
    """The words of a cell, none if it is blank. Text is split on white space."""
    if not isinstance(cell, str):
        return _members(cell)
    text = cell.strip()
    # Brackets with nothing quoted in them, as in "[ laughs ]" or "(2019)", are ordinary text.
    if text.startswith(("[", "(")) and ("'" in text or '"' in text or text == "[]"):
        if text.startswith("(") and "," not in text:
            return text.split()
        if (items := _literal_items(text)) is not None:
            return items
    return text.split()


def tags_in(cell: Any) -> list[Any]:
    """The tags of a cell, none if it is blank. Text is split on white space or on commas."""
    if not isinstance(cell, str):
        return _members(cell)
    text = cell.strip()
    if text.startswith(("[", "(")):
        # A lone "( )" is two part-of-speech tags.
        if (items := _literal_items(text)) or text == "[]":
            return items or []
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1].strip()
    if "," in text and _COMMA_SEPARATED.fullmatch(text):
        text = text.replace(",", " ")
    return text.split()


def printed_labels(text: str) -> list[Any] | None:
    """The labels of a list, a tuple or a set that was saved as text, or `None` if `text` is no such thing."""
    is_quoted = "'" in text or '"' in text
    if text[:1] + text[-1:] == "{}" and is_quoted:
        text = f"[{text[1:-1]}]"
    if not (text.startswith("[") or (text.startswith("(") and is_quoted and "," in text)):
        return None
    # Python would join the strings of a list that NumPy printed without commas.
    if not (is_quoted and _LITERAL.fullmatch(text)):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            if isinstance(value := ast.literal_eval(text), list):
                return value
    return _literal_items(text)


def _members(cell: Any) -> list[Any]:
    if isinstance(cell, BrokenCell):
        raise DataError(cell.fault)
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if is_list(cell):
        try:
            hash(tuple(cell))
        except TypeError as error:
            raise DataError(f"a nested list: {excerpt(cell)}") from error
        return list(cell)
    if is_missing(cell):
        return []
    if isinstance(cell, int | float | str):
        return [cell]
    raise DataError(f"a {type(cell).__name__} is neither text nor a list: {excerpt(cell)}")


def _literal_items(text: str) -> list[str] | None:
    if _LITERAL.fullmatch(text):
        return [_unquoted(item) for item in _ITEM.findall(text)]
    if _LITERAL_START.match(text):
        raise DataError(f"a list that is cut short or badly quoted: {excerpt(text)}")
    return None


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item
    if "\\" not in item:
        return item[1:-1]
    try:
        # Only JSON's reader joins the two escapes in which JSON writes an emoji.
        return str(json.loads(item))
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(item))
    except (SyntaxError, ValueError) as error:
        raise DataError(f"a list with a broken backslash escape: {excerpt(item)}") from error
