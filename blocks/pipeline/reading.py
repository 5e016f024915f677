"""How each block's values are read from the rows of a source, and from new items that a `test_dl` is given."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeGuard

import numpy as np

from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.types import FilePath, is_list
from blocks.formats.csv import read_csv
from blocks.formats.tables import format_of, read_table
from blocks.formats.word_rows import WordRows
from blocks.io import places
from blocks.io.files import as_folder, what_is_in
from blocks.io.places import as_path
from blocks.io.storage import URL
from blocks.pipeline.table_folders import READ_BY, for_new_rows, getter_ids
from blocks.sources.containers import is_frame, is_series
from blocks.sources.getters import ColReader, ItemGetter, NoValue
from blocks.sources.huggingface import as_source
from blocks.sources.source import Getter, Source, Zipped, ZippedSource
from blocks.sources.stored import loaded

if TYPE_CHECKING:
    from pandas import DataFrame


Form = Literal["plain", "table", "tuples", "lists"]
_TABLE_SUFFIXES = (".csv", ".tsv")
_MOST_PROBES = 16
_LABEL_NAMES = ("label", "labels", "target", "class", "category", "y")
_ROW_NUMBER_NAMES = ("id", "idx", "index", "unnamed: 0")


@dataclass(frozen=True)
class Reading:
    """`get_items`, and one getter per block. A block without a getter takes the item itself."""

    get_items: Getter | None
    getters: tuple[Getter | None, ...]
    form: Form = "plain"
    """What the training items were, which tells how new items are meant."""
    table_options: tuple[tuple[str, object], ...] = ()
    """How the training table's file was read, so that a file of new rows is read alike."""
    word_rows: WordRows | None = None
    """How the training table's rows were gathered into sentences, if each held one word."""
    column_names: tuple[tuple[int, str], ...] = ()
    """The name in the training table of each column that a getter takes by position."""
    input_columns: tuple[str, ...] = ()
    """The names of the columns of `x`, where training had `(x, y)` and `x` was a whole table."""

    def collect(self, source: object) -> Source:
        items = source
        if self.get_items is not None:
            items = self.get_items(_as_given(source))
        rows = Source.of(as_source(items))
        if not len(rows):
            if isinstance(source, str | os.PathLike) and (folder := as_path(source)).is_dir():
                raise DataError(f"`get_items` found no items in {excerpt(folder)}. {what_is_in(folder)}")
            raise DataError("The source is empty, so there is nothing to load.")
        return rows

    def fitted(self, rows: Source) -> Self:
        """With the getters filled in that the items make plain: a pair goes to two blocks, one member each."""
        fitted = self._with_getters(rows)
        if isinstance(rows, ZippedSource) and fitted.getters[0] == ItemGetter(0):
            return replace(fitted, input_columns=_names_of(rows.data.columns[0]))
        return fitted

    def _with_getters(self, rows: Source) -> Self:
        count = len(self.getters)
        if rows.is_table:
            if None in self.getters and len(rows.data.columns) != count:
                raise DataError(
                    f"The table has the columns {listing(rows.data.columns)}, and nothing says which goes "
                    'to which block. Name them, as in get_x=ColReader("image"), get_y=ColReader("label").'
                )
            if count > 1 and self.getters[0] is None:
                _refuse_order(rows.data)
            # By name where there are names, because a table of new rows may have other columns.
            keys = [name if isinstance(name, str) else place for place, name in enumerate(rows.data.columns)]
            filled = self._filled(lambda place: ColReader(keys[place]), "table")
            return replace(
                filled,
                table_options=rows.origin.options if rows.origin else (("keep_spaces", True),),
                word_rows=rows.data.attrs.get("word_rows"),
                column_names=_names_by_position(filled.getters, rows.data),
            )
        first = _first_readable(rows)
        is_row = isinstance(first, tuple) or (is_list(first) and not all(map(np.isscalar, first)))
        if count > 1 and is_list(first) and len(first) == count:
            is_row = is_row or not any(self.getters)
            return (
                self._filled(ItemGetter, "tuples" if isinstance(first, tuple) else "lists")
                if is_row
                else self
            )
        if count > 1 and isinstance(first, tuple) and not any(self.getters):
            raise DataError(
                f"Each item has {counted(len(first), 'member')}, but there are {count} blocks. Say which goes "
                "where, as in get_x=ItemGetter(0), get_y=ItemGetter(1)."
            )
        if isinstance(rows, ZippedSource):
            return self._filled(ItemGetter, "tuples")
        return replace(self, form="tuples") if isinstance(first, tuple) else self

    def for_new(
        self, items: object, count: int, get_x: tuple[Getter, ...] = (), n_inp: int = 1
    ) -> tuple[Self, Source]:
        """How to read the first `count` blocks from new items, which may be rows as in training or bare inputs."""
        if self.input_columns and not get_x:
            items = self._with_input_columns(items, count)
        rows = self._collect_new(items, count)
        reading = replace(self, getters=get_x + self.getters[len(get_x) : count])
        if rows.is_table:
            # Whoever names the training folder for the inputs means it for the targets too.
            settled = (
                count if get_x and getter_ids(get_x) == getter_ids(self.getters[: len(get_x)]) else len(get_x)
            )
            rows = rows if get_x else self._table_rows(rows.data)
            return reading._by_name(rows.data, len(get_x))._for_table(rows, n_inp, settled)
        if get_x or self.form == "plain":
            return reading, rows
        first = _first_readable(rows)
        if self.form == "table" and (isinstance(first, Mapping) or is_series(first)):
            import pandas as pd

            table = pd.DataFrame(list(rows.data))
            read_by = [getattr(item, "attrs", {}).get(READ_BY) for item in rows.data]
            if read_by[0] and read_by.count(read_by[0]) == len(read_by):
                table.attrs[READ_BY] = read_by[0]
            return reading._by_name(table, 0)._for_table(self._table_rows(table), n_inp, 0)
        is_list_row = self.form == "lists" and is_list(first) and len(first) == len(self.getters)
        if is_list_row or (self.form != "table" and isinstance(first, tuple)):
            return reading, rows
        if reading.getters[1:] == (NoValue(),):
            return replace(self, getters=(None, NoValue())), rows
        bare = replace(self, getters=(None,) * count)
        if count > 1 and not (is_list(first) and len(first) == count):
            raise DataError(
                f"{count} blocks are to be read, but an item is {excerpt(first)}. Pass "
                f"{'a table with the training columns, or ' if self.form == 'table' else ''}tuples of {count}."
            )
        return bare.fitted(rows), rows

    def bare_columns(self, rows: Source) -> list[object]:
        """For each block, the user's own collection of its values, or `None` if a getter has to find them."""
        if isinstance(rows, ZippedSource):
            pairs = enumerate(zip(self.getters, rows.data.columns, strict=False))
            return [column if getter == ItemGetter(place) else None for place, (getter, column) in pairs]
        return [rows.data if getter is None else None for getter in self.getters]

    def _with_input_columns(self, items: object, count: int) -> object:
        """`items`, with the columns of a table of inputs in their training order."""
        if count == 1 and is_frame(items):
            return Zipped(_in_order(items, self.input_columns))
        if count > 1 and _is_columns(items, count) and is_frame(items[0]):
            return (_in_order(items[0], self.input_columns), *items[1:])
        return items

    def _by_name(self, table: "DataFrame", own: int) -> Self:
        """With names for training's positions where `table` has them, as its columns may be in another order."""
        names = {place: name for place, name in self.column_names if name in table.columns}

        def renamed(getter: Getter | None) -> Getter | None:
            if isinstance(getter, ColReader):
                return replace(getter, cols=[names.get(key, key) for key in getter.cols])
            return (
                ItemGetter(names[getter.i])
                if isinstance(getter, ItemGetter) and _positions(getter) and getter.i in names
                else getter
            )

        return (
            replace(self, getters=(*self.getters[:own], *map(renamed, self.getters[own:]))) if names else self
        )

    def _for_table(self, rows: Source, n_inp: int, settled: int) -> tuple[Self, Source]:
        """With getters that look in the folders of these rows, which are marked as read by them.

        The first `settled` getters are left as they are.
        """
        known = rows.data.attrs.get(READ_BY, ())
        getters = tuple(
            getter if place < settled or each in known else for_new_rows(getter, rows, is_input=place < n_inp)
            for place, (getter, each) in enumerate(zip(self.getters, getter_ids(self.getters), strict=True))
        )
        table = rows.data.copy(deep=False)
        table.attrs[READ_BY] = getter_ids(getters)
        return replace(self, getters=getters), replace(rows, data=table)

    def _table_rows(self, table: "DataFrame") -> Source:
        return Source.of(table if self.word_rows is None else self.word_rows.new_sentences(loaded(table)))

    def _is_one_row(self, items: object) -> bool:
        """Whether `items` is a table's row, such as `df.iloc[0]`, and not one of its columns."""
        names = [name for getter in self.getters if isinstance(getter, ColReader) for name in getter.cols]
        return is_series(items) and any(isinstance(name, str) and name in items.index for name in names)

    def _collect_new(self, items: object, count: int) -> Source:
        if isinstance(items, str | os.PathLike):
            return self._collect_path(items)
        is_one = isinstance(items, bytes | Mapping) or hasattr(items, "getbands") or np.isscalar(items)
        if is_one or self._is_one_row(items):
            raise DataError("test_dl takes a list of items. For one item, write test_dl([item]).")
        if count > 1 and _is_columns(items, count):
            items = Zipped(*items)
        return replace(self, get_items=None).collect(items)

    def _collect_path(self, path: FilePath) -> Source:
        path = _as_given(path) if URL.match(os.fspath(path)) else path
        is_folder, is_file = places.is_folder(path), places.is_file(path)
        if (
            self.form == "table"
            and format_of(os.fspath(path))
            and Path(path).suffix.lower() not in _TABLE_SUFFIXES
        ):
            return replace(self, get_items=None).collect(read_table(path))
        if is_folder and self.get_items is not None:
            return self.collect(path)
        if self.form == "table" and Path(path).suffix.lower() in _TABLE_SUFFIXES:
            # A saved file that does not say has always had its cells stripped.
            options: dict[str, Any] = {"keep_spaces": False} | dict(self.table_options)
            # A new file may lack the targets, so only the first input's names have to be in its header.
            wanted = [getter.cols for getter in self.getters[:1] if isinstance(getter, ColReader)]
            expects_names = options.get("header") == "infer"
            return Source.of(read_csv(path, **options, wanted=wanted, expects_names=expects_names))
        if is_folder:
            fix = (
                f"List the folder's files, as in test_dl(get_image_files({excerpt(path)})), or with "
                "get_audio_files, get_video_files or get_text_files."
            )
        elif is_file and self.form == "table":
            fix = "Of files it reads only tables, as read_table does: pass one of those, or the inputs in a list."
        else:
            fix = f"For one item, write test_dl([{excerpt(path)}])."
        raise DataError(f"test_dl takes a list of items. {fix}")

    def _filled(self, by_position: Callable[[int], Getter], form: Form) -> Self:
        getters = tuple(getter or by_position(place) for place, getter in enumerate(self.getters))
        return replace(self, getters=getters, form=form)


def _as_given(source: Any) -> Any:
    """A source as `get_items` gets it: text as a `Path`, which may be in an archive or on a server."""
    if not isinstance(source, str | Path):
        return source
    return as_folder(as_path(source, is_argument=True))


def _positions(getter: Getter | None) -> list[int]:
    keys = (
        getter.cols if isinstance(getter, ColReader) else [getter.i] if isinstance(getter, ItemGetter) else []
    )
    return [int(key) for key in keys if isinstance(key, Integral)]


def _names_by_position(getters: tuple[Getter | None, ...], table: "DataFrame") -> tuple[tuple[int, str], ...]:
    columns = table.columns
    places = [place for getter in getters for place in _positions(getter) if place not in columns]
    named = ((place, columns[place]) for place in places if -len(columns) <= place < len(columns))
    return tuple((place, name) for place, name in named if isinstance(name, str))


def _names_of(table: "DataFrame") -> tuple[str, ...]:
    is_named = is_frame(table) and table.columns.is_unique and all(isinstance(n, str) for n in table.columns)
    return tuple(map(str, table.columns)) if is_named else ()


def _in_order(table: "DataFrame", names: tuple[str, ...]) -> "DataFrame":
    if not _names_of(table):
        return table
    if missing := [name for name in names if name not in table.columns]:
        raise DataError(
            f"The table lacks the training columns {listing(missing)}. Add or rename them, or pass "
            "table.to_numpy() if its columns are those of training, in their order."
        )
    return table[list(names)]


def _refuse_order(table: "DataFrame") -> None:
    """The columns go to the blocks in order, unless the header says that the first one is no input."""
    first, last = (str(name).strip().casefold() for name in table.columns[[0, -1]])
    is_label = first in _LABEL_NAMES and last not in _LABEL_NAMES
    if is_label or (first in _ROW_NUMBER_NAMES and table.dtypes.iloc[0].kind in "iu"):
        raise DataError(
            f"The table has the columns {listing(table.columns)}, and the first does not look like an input. Say "
            f"which goes to which block, as in get_x=ColReader({excerpt(table.columns[-1])})"
            + (f", get_y=ColReader({excerpt(table.columns[0])})." if is_label else ".")
        )


def _first_readable(rows: Source) -> object:
    """An item that shows what the items are like. A bad one is reported, or skipped, when its block reads it."""
    for row in range(min(len(rows), _MOST_PROBES)):
        with suppress(Exception):
            return rows.item(row)
    return rows.item(0)


def _is_columns(items: object, count: int) -> TypeGuard[tuple[Any, ...]]:
    """Whether `items` is `(x, y)`, as opposed to a tuple of samples."""
    return (
        isinstance(items, tuple)
        and len(items) == count
        and not any(isinstance(each, tuple | str | os.PathLike) for each in items)
    )
