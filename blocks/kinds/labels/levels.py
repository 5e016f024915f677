"""The distinct values of a column of labels, however each is typed or spelt."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from blocks.api.numbers import as_numpy
from blocks.core.locales import respelt
from blocks.core.types import Array, Ints, is_list
from blocks.core.vocab import Label
from blocks.kinds.labels.spellings import visible
from blocks.sources.containers import ROWS_AT_ONCE, is_frame, is_series, narrow_codes

BLANK = -1
UNKNOWN = -2

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,18})(?:\.0)?")
DIGITS = re.compile(r"[+-]?[0-9]{1,100}")
_TRUTHS = {"true": "True", "false": "False"}


@dataclass(frozen=True, eq=False)
class Levels:
    """A column as its distinct `names` and, for each value, its place among them or `BLANK`."""

    codes: Ints
    names: list[Label]
    ordered: bool = False
    """Whether the column itself declares its names and their order."""

    @classmethod
    def of(cls, values: object, *, untyped: bool = False) -> Self:
        """`untyped` values are cells of a text file, where a column of whole numbers stands for integers."""
        ordered = is_series(values) and values.dtype.name == "category" and bool(values.cat.ordered)
        codes, distinct = _factorized(values, ordered)
        width: Any = np.int32 if len(codes) > ROWS_AT_ONCE else np.int64
        names = distinct.tolist()
        if distinct.dtype.kind in "iu":
            return cls(codes.astype(width, copy=False), names, ordered)
        names = list(map(plain, names))
        if untyped and all(name is None or _WHOLE.fullmatch(str(name)) for name in names):
            names = [None if name is None else int(spelling(name)) for name in names]
        # A name's place is that of its spelling, and the first name with each spelling stands for it.
        places, _ = _numbered([None if name is None else spelling(name) for name in names])
        found, firsts = np.unique(places, return_index=True)
        merged = [names[first] for first in firsts[found != BLANK].tolist()]
        if len(merged) < len(names):
            codes = np.append(places, BLANK).astype(width)[codes]
        return cls(codes.astype(width, copy=ordered), merged, ordered)

    def places_in(self, vocab: Iterable[object]) -> Ints:
        """Each value's number in `vocab`, or `BLANK` or `UNKNOWN`."""
        numbers = {spelling(name): number for number, name in enumerate(vocab)}
        places = [BLANK if name is None else numbers.get(spelling(name), UNKNOWN) for name in self.names]
        return self.renumbered(places, max(places, default=0))

    def renumbered(self, places: Sequence[int] | Ints, count: int) -> Ints:
        """Each value's place among `count` others, given that of each name."""
        width = np.promote_types(self.codes.dtype, _width_for(count))
        numbers: Ints = np.append(places, BLANK).astype(width)[self.codes]
        return numbers

    def narrowed(self) -> Self:
        """In a byte a row where that is enough, for a column that may be very long."""
        return replace(self, codes=self.codes.astype(_width_for(len(self.names)), copy=False))

    def under(self, declared: Iterable[object]) -> Self:
        """The same values, with the names and the order that their source declares."""
        names = [plain(name) for name in declared]
        return type(self)(self.places_in(names), names, ordered=True)

    def among(self, rows: Array) -> list[Label]:
        """The names that some of the values have."""
        # A mask reads memory in order, where the shuffled positions of a split would not.
        chosen, present = np.zeros(len(self.codes), bool), np.zeros(len(self.names) + 1, bool)
        chosen[rows] = True
        for start in range(0, len(chosen), ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            present[self.codes[some][chosen[some]]] = True
        return list(compress(self.names, present.tolist()))

    def counts(self, rows: Array | slice) -> dict[Label, int]:
        """How many of some of the values have each name."""
        codes, counts = self.codes[rows], np.zeros(len(self.names) + 1, np.int64)
        # All at once, `bincount` would copy them in eight bytes each.
        for start in range(0, len(codes), step := max(ROWS_AT_ONCE, len(counts))):
            counts += np.bincount(codes[start : start + step] + 1, minlength=len(counts))
        return dict(zip(self.names, counts[1:].tolist(), strict=True))

    def in_order(self, names: Sequence[Label]) -> list[Label]:
        """Some of the names, sorted: by number if all are numbers, and not at all in an ordered column."""
        if self.ordered:
            return list(names)
        if all(isinstance(name, int | float) or DIGITS.fullmatch(name) for name in names):
            return sorted(names, key=lambda name: (int(name) if isinstance(name, str) else name, str(name)))
        return sorted(names, key=str)


def _width_for(count: int) -> np.dtype[Any]:
    return np.min_scalar_type(-count - 2)


def plain(label: object) -> Any:
    """A label as a stripped string, a bool, an int or a float with a fraction; `None` if it is blank."""
    if type(label) is str:
        return (label.strip() or None) if label.isascii() else _tidied(label)
    if isinstance(label, np.generic) and label.dtype.kind in "biufSU":
        label = label.item()
    if isinstance(label, float):
        return int(label) if label.is_integer() else None if label != label else label
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if label is None or type(label) in (int, bool):
        return label
    return int(label) if isinstance(label, int) else _tidied(str(label))


def spelling(name: object) -> str:
    """What two names share if they are one label: `3` in a DataFrame is `3` or `3.0` in a file."""
    text = unicodedata.normalize("NFC", str(name))
    whole = _WHOLE.fullmatch(text) if text.endswith(".0") else None
    return whole[1] if whole else _TRUTHS.get(text.lower(), text)


def is_several(value: object) -> bool:
    """Whether a value is a collection of labels, which a string never is."""
    return is_list(value) or isinstance(value, set | frozenset) or getattr(value, "ndim", 0) > 0


def members(value: object) -> list[object]:
    """The labels in a collection."""
    labels = as_numpy(value)
    return list(np.asarray(labels).ravel() if is_frame(labels) or isinstance(labels, np.ndarray) else labels)


def _tidied(text: str) -> str | None:
    # macOS writes an accent apart from its letter, which would also sort the classes differently.
    text = unicodedata.normalize("NFC", respelt(text).strip())
    return text if text and (text.isprintable() or visible(text)) else None


def _factorized(values: Any, ordered: bool) -> tuple[Ints, Any]:
    """Each value's place among the distinct ones, and those."""
    if ordered:
        return values.cat.codes.to_numpy(), values.cat.categories
    # Importing pandas would be much of what building from a folder of photos takes.
    if isinstance(values, list) and set(map(type, values)) == {str}:
        return _numbered(values)
    import pandas as pd

    is_long = is_series(values) and values.dtype != object and len(values) > ROWS_AT_ONCE
    return narrow_codes(values) if is_long else pd.factorize(_factorable(values))


def _numbered(words: Sequence[str | None]) -> tuple[Ints, Array]:
    distinct = [word for word in dict.fromkeys(words) if word is not None]
    numbers: dict[str | None, int] = {word: number for number, word in enumerate(distinct)}
    numbers[None] = BLANK
    return np.fromiter(map(numbers.__getitem__, words), np.int64, len(words)), np.array(distinct, object)


def _factorable(column: object) -> Any:
    values = as_numpy(column)
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if is_series(values) and values.dtype != object:
        return values
    if not set(map(type, values)) <= {str, int, float, type(None)}:
        values = [_hashable(value) for value in values]
    return np.fromiter(values, object, len(values))


def _hashable(value: object) -> object:
    value = as_numpy(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return value.item()
    return value if isinstance(value, Hashable) else str(value)
