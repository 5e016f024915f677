"""Getters: small functions from an item to one of its values."""

import os
import re
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset

from blocks.core.checks import bad_value, did_you_mean, require_callable, require_flag, require_text
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.strict import declaration, settle, strict
from blocks.core.tags import saved_as
from blocks.core.types import FilePath, as_l, is_list, one_or_many
from blocks.sources.cells import printed_labels
from blocks.sources.columns import find_column
from blocks.sources.containers import Picked, is_frame, is_series, pickable
from blocks.sources.source import Getter, Zipped
from blocks.sources.stored import StoredTable

_BRACKETED = re.compile(r"\[[^\[\]]*\]")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+]+://")


@saved_as("parent_label")
@strict
def parent_label(o: FilePath) -> str:
    """The name of the folder that holds the file `o`."""
    return item_path(o, "parent_label").parent.name


@saved_as("RegexLabeller")
@declaration
class RegexLabeller:
    """The first group of `pat` in an item's path, which is written with `/` on every system.

    The pattern may match anywhere, or with `match=True` only at the start.
    """

    pat: str | re.Pattern[str]
    match: bool = False

    def __post_init__(self) -> None:
        require_flag("match", self.match)
        try:
            pattern = re.compile(self.pat)
        except (re.error, TypeError) as error:
            raise bad_value("pat", self.pat, "a regular expression", f"({error})") from error
        if not pattern.groups:
            example = r"Put brackets around the label, as in r'(.+)_\d+\.jpg$'."
            raise bad_value("pat", pattern.pattern, "a pattern with a group", example)

    def __call__(self, o: object) -> str:
        text = str(o).replace(os.sep, "/")
        found = (re.match if self.match else re.search)(self.pat, text)
        if found is None or found[1] is None:
            raise DataError(f"The pattern `{re.compile(self.pat).pattern}` finds no label in {text!r}.")
        return found[1]


@saved_as("ColReader")
@declaration
class ColReader:
    """The cell of a row in a column; for several columns, a list of cells. It reads a table by whole columns.

    `ColReader("id", pref="images/", suff=".png")` turns the cell 5, or 5.0, into "images/5.png". With any of the
    last three arguments, a blank cell gives `None`, or `[]` as a list of labels.

    Args:
        cols: A column's name or position, or a list of them. In a DataFrame the letter case of a name does not
            matter, and a number is a name if a column is labelled with it.
        pref: What goes before the cell's text. A `Path`, or a text that ends in a slash, is a folder: the cell may
            then use Windows separators, and an absolute path or a URL is taken as it is.
        suff: What goes after the cell's text, such as an extension.
        label_delim: Splits the cell into a list of labels, as ";" does for `cat; dog`. A list as Python, JSON or
            NumPy prints it is read as that list.
    """

    cols: Any
    pref: FilePath = ""
    suff: str = ""
    label_delim: str | None = None

    def __post_init__(self) -> None:
        keys = one_or_many(self.cols.tolist() if hasattr(self.cols, "tolist") else self.cols)
        keys = tuple(self.cols) if isinstance(self.cols, range) else keys
        if not keys or not all(isinstance(key, str | Integral) and not isinstance(key, bool) for key in keys):
            raise bad_value("cols", self.cols, "a column's name or position, or a list of them")
        if isinstance(self.pref, os.PathLike):
            settle(self, pref=os.path.join(self.pref, ""))  # noqa: PTH118  A Path drops the last separator.
        require_text("pref", self.pref)
        require_text("suff", self.suff)
        if self.label_delim is not None and not require_text("label_delim", self.label_delim):
            raise bad_value("label_delim", self.label_delim, 'a separator such as ";" or " "')
        settle(self, cols=keys)

    def __call__(self, o: object) -> object:
        cells = [_cell(o, key, "ColReader") for key in self.cols]
        if not self._is_plain:
            cells = self._dressed(cells)
        return cells[0] if len(cells) == 1 else as_l(cells)

    def _whole_column(self, items: object) -> object:
        if self._is_plain and len(self.cols) > 1 and is_frame(items):
            return items[[find_column(items, key, "ColReader") for key in self.cols]]
        if isinstance(items, StoredTable):
            names = [find_column(items, key, "ColReader") for key in self.cols]
            if self._is_plain:
                return items.values(names if len(names) > 1 else names[0])
            return replace(self, cols=names)._whole_column(items.load(tuple(dict.fromkeys(names))))
        columns = [_column(items, key, "ColReader") for key in self.cols]
        if any(column is None for column in columns):
            return None
        if not self._is_plain:
            try:
                columns = [
                    self._dressed(each.tolist() if hasattr(each, "tolist") else each) for each in columns
                ]
            except DataError:
                # Read one by one, the faulty rows are named, and can be skipped.
                return None
        if len(columns) == 1:
            return columns[0]
        if self._is_plain and isinstance(items, np.ndarray | torch.Tensor) and items.ndim > 1:
            chosen = list(self.cols)
            return Picked(items, columns=chosen) if isinstance(pickable(items), Picked) else items[:, chosen]
        return [list(cells) for cells in zip(*columns, strict=True)]

    @property
    def _is_plain(self) -> bool:
        return not self.pref and not self.suff and self.label_delim is None

    def _dressed(self, cells: Sequence[object]) -> list[object]:
        pref, suff = str(self.pref), self.suff
        is_folder = pref.endswith(("/", "\\"))

        def affixed(text: str) -> str:
            if is_folder and _ABSOLUTE.match(text := text.replace("\\", "/")):
                return text + suff
            return pref + text + suff

        if self.label_delim is None:
            return [affixed(text) if (text := cell_text(cell)) else None for cell in cells]
        return [[affixed(label) for label in _labels(cell, self.label_delim)] for cell in cells]


@saved_as("ItemGetter")
@declaration
class ItemGetter:
    """`item[i]`: one member of a tuple, a list or a dict."""

    i: int | str | slice

    def __post_init__(self) -> None:
        if isinstance(self.i, bool) or not isinstance(self.i, str | Integral | slice):
            raise bad_value("i", self.i, "a position, a slice or a key")

    def __call__(self, o: object) -> object:
        return _cell(o, self.i, "ItemGetter")

    def _whole_column(self, items: object) -> object:
        return _column(items, self.i, "ItemGetter")


@saved_as("AttrGetter")
@declaration
class AttrGetter:
    """An item's attribute `nm`, or `default` where it has none."""

    nm: str
    default: object = None

    def __post_init__(self) -> None:
        require_text("nm", self.nm)

    def __call__(self, o: object) -> object:
        return getattr(o, self.nm, self.default)


@strict
def using_attr(f: Getter, attr: str) -> Getter:
    """A getter that calls `f` on an item's attribute, as in `using_attr(RegexLabeller(pat), "name")`."""
    return _OnAttribute(require_callable("f", f), require_text("attr", attr))


@saved_as("using_attr")
@dataclass(frozen=True)
class _OnAttribute:
    function: Getter
    name: str

    def __call__(self, item: object) -> object:
        # File names that come as text have a name and a stem too.
        holder = (
            item_path(item, "using_attr") if isinstance(item, str) and not hasattr(item, self.name) else item
        )
        if not hasattr(holder, self.name):
            guess = did_you_mean(self.name, dir(holder))
            raise DataError(f"using_attr: {excerpt(item)} has no attribute {self.name!r}. {guess}".rstrip())
        return self.function(getattr(holder, self.name))


@saved_as("chained")
@dataclass(frozen=True)
class Chained:
    """Getters applied one after another."""

    getters: tuple[Getter, ...]

    def __call__(self, item: object) -> object:
        for getter in self.getters:
            item = getter(item)
        return item


@saved_as("no value")
@dataclass(frozen=True)
class NoValue:
    """The getter of a target that follows from the inputs, as a language model's labels do."""

    def __call__(self, item: object) -> int:
        return 0

    def _whole_column(self, items: Sized) -> object:
        return np.zeros(len(items), np.int8)


def item_path(item: object, reader: str) -> PurePath:
    """An item as a path; text may use Windows separators."""
    if isinstance(item, PurePath):
        return item
    if not isinstance(item, str | os.PathLike):
        raise DataError(f"{reader} needs items that are file paths, but got {excerpt(item)}.")
    return PurePath(os.fspath(item).replace("\\", "/"))


def cell_text(cell: object) -> str:
    """A cell as it would be typed: "" for a gap, and "5" for the 5.0 that a gap elsewhere made of 5."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    import pandas as pd

    return "" if pd.isna(cell) is True else str(cell)


def _labels(cell: object, delimiter: str) -> list[str]:
    pieces = cell if is_list(cell) or isinstance(cell, np.ndarray) else printed_labels(cell_text(cell))
    if pieces is None:
        text = cell_text(cell)
        pieces = (text[1:-1] if _BRACKETED.fullmatch(text) else text).split(delimiter)
    return [label for piece in pieces if (label := cell_text(piece))]


def _cell(item: Any, key: int | str | slice, reader: str) -> object:
    if is_series(item):
        if isinstance(key, slice):
            return item.iloc[key]
        if key in item.index:
            return item[key]
        if not isinstance(key, str) and -len(item) <= key < len(item):
            return item.iloc[key]
        return item[find_column(item.to_frame().T, key, reader)]
    if isinstance(key, str) and key in getattr(item, "_fields", ()):
        return getattr(item, key)
    if isinstance(item, Mapping) and key not in item:
        guess = did_you_mean(key, item)
        raise DataError(f"{reader}: an item has no key {key!r}, only {listing(item)}. {guess}".rstrip())
    try:
        return item[key]
    except (IndexError, KeyError, TypeError) as error:
        raise DataError(f"{reader} cannot take [{key!r}] from the item {excerpt(item)}: {error}.") from error


def _column(items: object, key: int | str | slice, reader: str) -> Any:
    """One value per item, or `None` if the items have to be asked one by one."""
    if is_frame(items):
        return None if isinstance(key, slice) else items[find_column(items, key, reader)]
    if isinstance(items, StoredTable):
        return None if isinstance(key, slice) else items.values(find_column(items, key, reader))
    if type(items) is TensorDataset:
        items = Zipped(*items.tensors)
    if isinstance(items, Zipped) and isinstance(key, Integral):
        return items.columns[int(key)] if -len(items.columns) <= int(key) < len(items.columns) else None
    if isinstance(items, np.ndarray) and isinstance(key, str) and key in (items.dtype.names or ()):
        return items[key]
    if isinstance(items, np.ndarray | torch.Tensor) and items.ndim > 1 and not isinstance(key, str):
        return items[:, key] if isinstance(key, slice) or -items.shape[1] <= key < items.shape[1] else None
    return None
