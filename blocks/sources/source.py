"""The one view that the library has of a source, whatever its type: numbered rows that getters read."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch.utils.data import Subset

from blocks.core.errors import DataError, excerpt
from blocks.core.types import Ints, as_l, is_list
from blocks.sources.containers import is_frame, is_series, value_at, values_at
from blocks.sources.mapped import by_file_name, is_mapped, pickable

Getter = Callable[[Any], Any]


@runtime_checkable
class ColumnGetter(Protocol):
    """A getter that can also read all rows at once, which is far faster than one call per row."""

    def _whole_column(self, items: Any) -> Any:
        """The value of every row of `items`, or `None` if this source has to be read row by row."""


@dataclass(frozen=True)
class Origin:
    """The file that a table was read from. Readers leave it in `frame.attrs["origin"]`.

    The frame's index then holds the line on which each row starts.
    """

    file: str
    options: tuple[tuple[str, Any], ...] = ()
    """The keywords with which `read_table` reads another file of the same make."""
    ragged: Mapping[int, str] = field(default_factory=dict)
    """By line, what is wrong with each row whose cells could not be read. It holds another row's instead."""
    complaint: str = ""
    """The message that refuses those rows."""

    def __deepcopy__(self, memo: Any) -> Self:
        # pandas copies `attrs` for each column that is taken from a frame.
        return self


@dataclass(frozen=True, eq=False)
class WordPlaces:
    """Where the words of a table's sentences stood, if each had a line or a row of its own.

    Readers leave it in `frame.attrs["word_places"]`. The frame's index then holds the place of each first word.
    """

    by_sentence: Mapping[Any, Any]
    """From a label of the index to a number for each word."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class Zipped:
    """Columns of equal length, seen as rows of tuples without being copied."""

    def __init__(self, *columns: Any) -> None:
        lengths = [len(column) for column in columns]
        if len(set(lengths)) > 1:
            raise DataError(
                f"The columns have different lengths: {', '.join(map(str, lengths))}. "
                "Each needs one value per row, in the same order."
            )
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, row: int) -> tuple[Any, ...]:
        return tuple(value_at(column, row) for column in self.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(map(by_file_name, self.columns))


class Lazy(Sequence[Any]):
    """A getter's values, each worked out when it is asked for and never kept."""

    def __init__(self, rows: "Source", getter: Getter | None) -> None:
        self.rows = rows
        self.getter = getter

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: Any) -> Any:
        # A data set's item may still be reading from the set's file, so the getter runs in its turn too.
        with self.rows.turn():
            item = self.rows.item(row)
            return item if self.getter is None else self.getter(item)


@dataclass(frozen=True, eq=False)
class Source:
    """Some or all of the items of a source."""

    source: Any
    """A list, an array, a DataFrame, `Zipped` columns or a map-style data set."""
    positions: Ints
    """The place in `source` of each row."""
    _lock: Any = field(default_factory=threading.RLock, repr=False)

    @classmethod
    def of(cls, source: Any) -> Self:
        if isinstance(source, Iterator | range) or is_series(source):
            source = list(source)
        if isinstance(source, set | frozenset | Mapping):
            raise DataError(
                f"A {type(source).__name__} is not a source, because its items have no positions. Pass a "
                "list, such as sorted(items), or for a dict of columns pandas.DataFrame(columns)."
            )
        if isinstance(source, str | bytes) or not all(hasattr(source, m) for m in ("__len__", "__getitem__")):
            raise DataError(
                f"{excerpt(source)} is not a source. Pass a list, a DataFrame, a data set with __len__ and "
                "__getitem__, or a folder together with get_items=, such as get_items=get_image_files. For a "
                "CSV file, pass pandas.read_csv(file), or use a factory's from_csv."
            )
        return cls(source, np.arange(len(source)))

    def __len__(self) -> int:
        return len(self.positions)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (by_file_name(self.source), self.positions)

    def take(self, rows: Ints) -> Self:
        return replace(self, positions=self.positions[rows])

    @cached_property
    def is_data_set(self) -> bool:
        """Whether reading an item runs the user's code, which may be slow and may not be thread-safe."""
        in_memory = isinstance(self.source, np.ndarray | torch.Tensor | Zipped)
        return not (in_memory or is_list(self.source) or is_frame(self.source))

    @property
    def origin(self) -> Origin | None:
        origin = self.source.attrs.get("origin") if is_frame(self.source) else None
        return origin if isinstance(origin, Origin) else None

    @property
    def file(self) -> str | None:
        return None if self.origin is None else self.origin.file

    @property
    def items(self) -> Any:
        """The rows as the user gave them."""
        if self.is_data_set:
            return Lazy(self, None)
        if is_list(self.source) or isinstance(self.source, Zipped) or is_mapped(self.source):
            return as_l(self.source[position] for position in self.positions.tolist())
        return values_at(self.source, self.positions)

    def turn(self) -> AbstractContextManager[Any]:
        """Held while an item is read, so that threads take turns at a user's data set."""
        return self._lock if self._takes_turns else nullcontext()

    def item(self, row: int) -> Any:
        position = int(self.positions[row])
        return self._cells.iloc[position] if is_frame(self.source) else self.source[position]

    def where(self, row: int) -> str:
        """How a message names a row: by its line, its file or its position."""
        position = int(self.positions[row])
        if self.file is not None:
            return f"line {self.source.index[position]}"
        if is_list(self.source) and isinstance(item := self.source[position], PurePath):
            return str(item)
        return f"row {position if self._word_places is None else self.source.index[position]}"

    def at_word(self, row: int, word: int, detail: str) -> str:
        """`detail`, led by the place of one of a sentence's words if that differs from the sentence's own."""
        if self._word_places is None:
            return detail
        numbers = self._word_places.by_sentence.get(self.source.index[self.positions[row]], ())
        if not 0 < word < len(numbers):
            return detail
        unit = "row" if self.file is None else "line"
        return f"{unit} {numbers[word]}, in the sentence from {self.where(row)}: {detail}"

    def whole_column(self, getter: Getter | None) -> Any:
        """Every row's value if `getter` can read them at once, else `None`."""
        source, positions = self.unwrapped
        if getter is None:
            column = None if self.is_data_set or isinstance(source, Zipped) else source
        else:
            column = getter._whole_column(source) if isinstance(getter, ColumnGetter) else None
        return None if column is None else values_at(pickable(column), positions)

    @cached_property
    def unwrapped(self) -> tuple[Any, Ints]:
        """The source inside any of torch's `Subset`s, and the place in it of each row."""
        source, positions = self.source, self.positions
        while isinstance(source, Subset):
            positions = np.asarray(source.indices)[positions]
            source = source.dataset
        return source, positions

    @property
    def _word_places(self) -> WordPlaces | None:
        return self.source.attrs.get("word_places") if is_frame(self.source) else None

    @cached_property
    def _takes_turns(self) -> bool:
        # torchvision's own data sets share no open file, so their images can be decoded side by side.
        return self.is_data_set and not type(self.unwrapped[0]).__module__.startswith("torchvision.datasets.")

    @cached_property
    def _cells(self) -> Any:
        # In a row of mixed numbers pandas would turn the id 5 into 5.0.
        return self.source.astype(object)
