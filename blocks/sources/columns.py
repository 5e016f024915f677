"""Tables: the file that one was read from, and the column that a name or a position stands for."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from blocks.core.checks import bad_value, did_you_mean
from blocks.core.errors import DataError, Problem, counted, excerpt, listing
from blocks.core.types import Ints, one_or_many

if TYPE_CHECKING:
    from pandas import Index

    from blocks.sources.stored import AnyTable


@dataclass(frozen=True)
class Origin:
    """The file that a table was read from. Readers leave it in `frame.attrs["origin"]`.

    The frame's index then holds the line on which each row starts.
    """

    file: str
    options: tuple[tuple[str, object], ...] = ()
    """The keywords with which `read_csv` reads another file of the same make."""
    ragged: Mapping[int, str] = field(default_factory=dict)
    """By line, what is wrong with each row whose cells could not be read. It holds another row's instead."""
    complaint: Problem | str = ""
    """The message that refuses those rows."""
    folder: Path | None = None
    """Where the files lie that its cells name."""
    files: tuple[tuple[int, str], ...] = ()
    """Where several files were joined, the number of lines before each, and its name."""

    def line(self, label: int) -> str:
        """How a message names the row that has this label in the index."""
        above, file = next(((above, file) for above, file in reversed(self.files) if above < label), (0, ""))
        return f"line {label - above}" + f" of {file}" * bool(file)

    @classmethod
    def of(cls, frame: "AnyTable") -> Self | None:
        return origin if isinstance(origin := frame.attrs.get("origin"), cls) else None

    def __deepcopy__(self, memo: object) -> Self:
        # pandas copies `attrs` for each column that is taken from a frame.
        return self


@dataclass(frozen=True, eq=False)
class WordPlaces:
    """Where the words of a table's sentences stood, if each had a line or a row of its own.

    Readers leave it in `frame.attrs["word_places"]`. The frame's index then holds the place of each first word.
    """

    by_sentence: Mapping[Hashable, Sequence[int] | Ints]
    """From a label of the index to a number for each word."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def find_column(frame: "AnyTable", key: object, argument: str) -> Any:
    """The label of the column that `key` names or counts to. `argument` is what the user called `key`."""
    labels: Any = frame.columns
    if isinstance(key, Integral) and not isinstance(key, bool) and -len(labels) <= int(key) < len(labels):
        key = key if key in labels else labels[key]
    elif not isinstance(key, Hashable) or isinstance(key, bool):
        raise bad_value(argument, key, "the name or the position of a column")
    if labels.is_unique and key in labels and isinstance(place := labels.get_loc(key), int):
        label = labels[place]
        return label.item() if isinstance(label, np.generic) else label
    found = _by_folded_name(_Same(labels)).get(folded(key), []) if isinstance(key, str) else []
    if len(found) != 1:
        labels = labels.tolist()
        found = [label for label in labels if label == key] or found
    if len(found) == 1:
        return found[0]
    origin = Origin.of(frame)
    table = origin.file if origin else "the table"
    if found:
        raise DataError(
            f"{argument}={excerpt(key)} fits {len(found)} columns of {table}: {listing(found)}. Rename one."
        )
    hint = did_you_mean(key, labels)
    if origin and labels == list(range(len(labels))) and isinstance(key, str):
        hint = "The first row was read as data: give a position, or pass header=0 if it holds the names."
    elif origin and len(labels) == 1:
        hint = hint or "If the file has more columns, pass their separator as `delimiter=`."
    raise DataError(
        f"{argument}={excerpt(key)} is not a column of {table}, which has {counted(len(labels), 'column')}: "
        f"{listing(labels, 30)}. {hint}".rstrip()
    )


def has_names(row: Sequence[str], wanted: Iterable[object]) -> bool:
    names = wanted_names(wanted)
    return 0 < len(names) <= len(row) and names <= set(map(folded, row))


def wanted_names(wanted: Iterable[object]) -> set[str]:
    return {folded(key) for keys in wanted for key in one_or_many(keys) if isinstance(key, str)}


@dataclass(frozen=True, eq=False)
class _Same:
    """A frame's labels, which never change, as a key that is quick to compare."""

    labels: "Index"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.labels is self.labels

    def __hash__(self) -> int:
        return id(self.labels)


@lru_cache(maxsize=1)
def _by_folded_name(same: _Same) -> dict[str, list[Hashable]]:
    """Kept, because each of a wide table's columns may be asked for in turn."""
    found: dict[str, list[Hashable]] = {}
    for label in same.labels.tolist():
        found.setdefault(folded(label), []).append(label)
    return found


def folded(label: object) -> str:
    """A name without what does not matter in it: letter case, spaces and underscores."""
    return "".join(str(label).replace("_", "").split()).casefold()
