"""Shows the default splitter what no other sees: the splits that the data marks, and which inputs are copies."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeGuard, runtime_checkable

import numpy as np

from blocks.api.block import Block
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.core.types import FilePath, Ints, is_list
from blocks.formats.split_lists import splits_listed_above
from blocks.io.places import exists, is_file, is_url_text
from blocks.pipeline.values import Field, read_before_split
from blocks.sources.columns import find_column
from blocks.sources.containers import is_blank, is_frame, values_at
from blocks.sources.copies import FEWEST_DISTINCT, dialogue_groups, groups_of, originals, samples_in
from blocks.sources.getters import ColReader, ItemGetter, item_path
from blocks.sources.source import Getter, Lazy, ListSource, Source
from blocks.sources.splitters.base import PART_NAMED, TEST, TRAIN, Positions
from blocks.sources.splitters.default import DefaultSplitter, OwnSplits, column_marks, folder_marks
from blocks.sources.stored import Streamed

_FILE = (str, os.PathLike)


@runtime_checkable
class _KnowsCopies(Protocol):
    """An input whose rows belong together by a part of their values, as the questions on one passage do.

    If it also has `keeps_together = True`, they do so however few groups that leaves.
    """

    def copy_key(self, value: Any) -> str | None: ...


@runtime_checkable
class _HasTurns(Protocol):
    """An input whose rows are dialogues, of which one may go on where another ends."""

    def turns_of(self, value: Any) -> Sequence[str]: ...


class _Input(NamedTuple):
    values: Sequence[object]
    is_text: bool
    """Whether its strings are texts, and not the names of files."""
    key_of: Callable[[object], object] | None = None


def default_splits(
    splitter: DefaultSplitter,
    blocks: Sequence[Block],
    fields: Sequence[Field],
    rows: Source,
    options: LoaderOptions,
) -> Sequence[Positions]:
    getters, n_inp = [each.getter for each in fields], sum(not each.is_target for each in fields)

    @cache
    def inputs() -> list[_Input]:
        """The inputs that can have copies. Numbers and levels repeat by chance."""
        found = []
        for block, field in zip(blocks[:n_inp], fields, strict=False):
            if isinstance(block, _KnowsCopies):
                found.append(_Input(_values(field, fields, rows, options), True, block.copy_key))
            elif isinstance(block, _HasTurns):
                found.append(_Input(_values(field, fields, rows, options), True))
            elif (is_text := block.reads_text) or block.loads_lazily:
                columns = _columns(field, fields, rows, options, is_text)
                is_plain = is_text or _opens_files(block)
                found += [_Input(each if is_plain else _urls_as_text(each), is_text) for each in columns]
        return found or [
            _Input(_urls_as_text(each), False) for each in [_item_files(rows)] if each is not None
        ]

    def groups_among(pool: Ints) -> Ints | None:
        if isinstance(blocks[0], _HasTurns):
            return dialogue_groups(map(blocks[0].turns_of, values_at(inputs()[0].values, pool)))
        firsts = [
            originals(
                values_at(values, pool), strings_are_texts=is_text, workers=options.workers, key_of=key_of
            )
            for values, is_text, key_of in inputs()
        ]
        keeps_together = any(getattr(block, "keeps_together", False) for block in blocks[:n_inp])
        return groups_of(firsts, 1 if keeps_together else FEWEST_DISTINCT)

    if splitter.own is None:
        if (parts := column_marks(rows, _columns_read(rows, getters))) is not None:
            splitter = replace(splitter, own=OwnSplits(parts))
        else:
            named = (
                values
                for values, is_text, _ in inputs()
                if not isinstance(values, Streamed) and _are_files(values, os.PathLike if is_text else _FILE)
            )
            files = _item_files(rows, all(block.reads_text for block in blocks[:n_inp])) or next(named, None)
            if files is not None:
                splitter = replace(splitter, own=_of_folders(files, rows, blocks[n_inp:], getters[n_inp:]))
    return splitter(rows.data, groups_among, options.shuffle)


def _opens_files(block: Block) -> bool:
    """Whether this library reads what the block's values name, and not the user's own code."""
    return type(block).encode is Block.encode and getattr(block, "reader", None) is None


def _urls_as_text(values: Sequence[object]) -> Sequence[object]:
    """`values`, with each URL as bytes: a copy of the same URL, for which no server is asked."""
    if isinstance(values, Streamed):
        return values
    return [value.encode(errors="surrogatepass") if is_url_text(value) else value for value in values]


def _values(field: Field, fields: Sequence[Field], rows: Source, options: LoaderOptions) -> Sequence[object]:
    """A block's value for each row, which for several columns is a list."""
    values: Any = rows.whole_column(field.getter)
    if values is None:
        return read_before_split(field, fields, rows, options, only_paths=False) or []
    values = values.to_numpy(object) if is_frame(values) else values
    listed: Sequence[object] = values.tolist() if hasattr(values, "tolist") else values
    return listed


def _columns(
    field: Field, fields: Sequence[Field], rows: Source, options: LoaderOptions, is_text: bool
) -> list[Sequence[object]]:
    """A block's values, if they can be had without loading any picture or sound."""
    values = rows.whole_column(field.getter)
    if isinstance(values, Streamed):
        if is_text or values.holds_bytes:
            return [replace(values, names=(name,), is_one=True) for name in values.names]
        if values.is_one and samples_in(values[0]) is not None:
            return [values]
        if not (values.is_one and isinstance(first := values[0], _FILE)):
            return []
        if not (is_url_text(first) or is_file(first)):
            return [values]
        values = values.loaded()
    if is_frame(values):
        return [values.iloc[:, place].tolist() for place in range(values.shape[1])] if is_text else []
    if values is None:
        values = read_before_split(field, fields, rows, options, only_paths=not is_text)
        if values is None and not rows.loads_items:
            return _files_in_items(field, fields, rows, options)
    if values is None or getattr(values, "ndim", 1) > 1:
        return []
    values = values.tolist() if hasattr(values, "tolist") else values
    if not is_list(values):
        return []
    first = next((each for each in values if not is_blank(each)), None)
    has_copies = is_text or isinstance(first, (*_FILE, bytes, dict)) or samples_in(first) is not None
    return [values] if has_copies else []


def _files_in_items(
    field: Field, fields: Sequence[Field], rows: Source, options: LoaderOptions
) -> list[Sequence[object]]:
    """The columns that hold files or name them, which count also where a function makes pixels of them."""
    taken = _columns_read(rows, [each.getter for each in fields if each is not field])
    files: dict[Any, object] = {}
    for row in (len(rows) - 1, 0):
        # A row that cannot be read is reported by its block.
        with suppress(DataError):
            item = rows.item(row)
            if rows.is_table or isinstance(item, Mapping) or is_list(item):
                cells = enumerate(item) if is_list(item) else item.items()
                files |= {key: cell for key, cell in cells if key not in taken and _is_a_file(cell)}
    # If the function only picks one of them, the others may be masks, of which many are blank alike.
    given = field.results.values.get(int(rows.positions[0]))
    picked = [key for key, cell in files.items() if type(cell) is type(given) and _is_same(cell, given)]
    # A source of its own, so that the loaders do not take these columns for ones to read ahead.
    apart, found = Source.of(rows.data), list[Sequence[object]]()
    for key in picked or files:
        if rows.is_table:
            with suppress(DataError):
                found += _columns(replace(field, getter=ColReader(key)), fields, apart, options, False)
        else:
            with suppress(LookupError, TypeError):
                found.append([item[key] for item in rows.data])
    # Nothing says that the function would ask those servers.
    return list(map(_urls_as_text, found))


def _is_same(cell: object, other: object) -> bool:
    return cell is other or (samples_in(cell) is None and cell == other)


def _is_a_file(cell: object) -> bool:
    if isinstance(cell, str):
        return os.path.isfile(cell)  # noqa: PTH113  It takes any text.
    is_record = isinstance(cell, dict) and "bytes" in cell
    return isinstance(cell, bytes | os.PathLike) or is_record or samples_in(cell) is not None


def _item_files(rows: Source, strings_are_texts: bool = False) -> Sequence[FilePath] | None:
    """The items, if they are files. Those count also where a getter of the user's own loads them."""
    kinds = os.PathLike if strings_are_texts else _FILE
    return rows.data if isinstance(rows, ListSource) and _are_files(rows.data, kinds) else None


def _are_files(values: Sequence[object], kinds: type | tuple[type, ...]) -> TypeGuard[Sequence[FilePath]]:
    return all(issubclass(kind, kinds) for kind in set(map(type, values)))


def _columns_read(rows: Source, getters: Sequence[Getter | None]) -> set[Hashable]:
    names: set[Hashable] = set()
    for getter in getters:
        if isinstance(getter, ColReader | ItemGetter):
            keys = getter.cols if isinstance(getter, ColReader) else [getter.i]
            plain = [key for key in keys if not isinstance(key, slice)]
            # A column that is not there is reported when its block reads it.
            with suppress(Exception):
                names.update([find_column(rows.data, key, "") for key in plain] if rows.is_table else plain)
    return names


def _of_folders(
    files: Sequence[FilePath], rows: Source, targets: Sequence[Block], getters: Sequence[Getter | None]
) -> OwnSplits | None:
    def label(row: int) -> str | None:
        """The first target's value as text, or `None` if it cannot be had."""
        with suppress(Exception):
            value = Lazy(rows, getters[0])[row]
            if isinstance(value, os.PathLike) and not exists(value):
                return None
            return str(value[0] if is_list(value) and len(value) == 1 else value)
        return None

    if (parts := folder_marks(files, label)) is None:
        listed = splits_listed_above(files)
        return OwnSplits(np.array([PART_NAMED[each] for each in listed])) if listed else None
    train, test = (np.flatnonzero(parts == part).tolist() for part in (TRAIN, TEST))
    is_labelled = not targets or any(label(row) is not None for row in test)
    if is_labelled and targets and train and targets[0].has_classes:
        # A getter makes labels such as "test", "unknown" or "17" for files that have none.
        labels = {row: label(row) for row in test}
        classes = set(labels.values())
        are_folders = all(name == item_path(files[row], "").parent.name for row, name in labels.items())
        is_labelled = (are_folders and len(classes) > 1) or any(label(row) in classes for row in train)
    return OwnSplits(parts, is_labelled)
