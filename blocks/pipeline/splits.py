"""Runs the splitter and checks what it returns. The default one is also shown the data's own splits and copies."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeGuard, runtime_checkable

import numpy as np

from blocks.api.block import Block
from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.options import LoaderOptions
from blocks.core.types import FilePath, Ints, is_list
from blocks.io.files import as_folder
from blocks.io.places import as_path, exists, is_file, is_folder, is_url_text
from blocks.pipeline.values import Field, read_before_split
from blocks.sources.columns import find_column
from blocks.sources.containers import is_blank, is_frame, values_at
from blocks.sources.copies import FEWEST_DISTINCT, groups_of, originals, samples_in
from blocks.sources.getters import ColReader, ItemGetter, item_path, parent_label
from blocks.sources.names import holds_unlabelled, is_image_store
from blocks.sources.source import Getter, Lazy, ListSource, Source
from blocks.sources.splitters import GrandparentSplitter
from blocks.sources.splitters.base import TEST, TRAIN, Positions, Splitter, Unlabelled
from blocks.sources.splitters.default import DefaultSplitter, OwnSplits, column_marks, folder_marks
from blocks.sources.stored import StoredTable, Streamed

_FILE = (str, os.PathLike)


@runtime_checkable
class _KnowsCopies(Protocol):
    """An input whose rows belong together by a part of their values, as the questions on one passage do.

    If it also has `keeps_together = True`, they do so however few groups that leaves.
    """

    def copy_key(self, value: Any) -> str | None: ...


class _Input(NamedTuple):
    values: Sequence[object]
    is_text: bool
    """Whether its strings are texts, and not the names of files."""
    key_of: Callable[[object], object] | None = None


def _default_splits(
    splitter: DefaultSplitter,
    blocks: Sequence[Block],
    fields: Sequence[Field],
    rows: Source,
    options: LoaderOptions,
) -> Sequence[Positions]:
    """Show the default splitter what it needs of the data: its own splits, and which inputs are copies."""
    getters, n_inp = [each.getter for each in fields], sum(not each.is_target for each in fields)

    @cache
    def inputs() -> list[_Input]:
        """The inputs that can have copies. Numbers and levels repeat by chance."""
        found = []
        for block, field in zip(blocks[:n_inp], fields, strict=False):
            if isinstance(block, _KnowsCopies):
                found.append(_Input(_values(field, fields, rows, options), True, block.copy_key))
            elif (is_text := block.reads_text) or block.loads_lazily:
                columns = _columns(field, fields, rows, options, is_text)
                is_plain = is_text or _opens_files(block)
                found += [_Input(each if is_plain else _urls_as_text(each), is_text) for each in columns]
        return found or [
            _Input(_urls_as_text(each), False) for each in [_item_files(rows)] if each is not None
        ]

    def groups_among(pool: Ints) -> Ints | None:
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
        return None
    train, test = (np.flatnonzero(parts == part).tolist() for part in (TRAIN, TEST))
    is_labelled = not targets or any(label(row) is not None for row in test)
    if is_labelled and targets and train and targets[0].has_classes:
        # A getter makes labels such as "test", "unknown" or "17" for files that have none.
        labels = {row: label(row) for row in test}
        classes = set(labels.values())
        are_folders = all(name == item_path(files[row], "").parent.name for row, name in labels.items())
        is_labelled = (are_folders and len(classes) > 1) or any(label(row) in classes for row in train)
    return OwnSplits(parts, is_labelled)


NAMES = ("train", "valid", "test")


@dataclass(frozen=True)
class Splits:
    """The rows of each split, in the splitter's order."""

    rows: dict[str, Ints]
    test_is_unlabelled: bool
    fields: Sequence[Field]
    """With what their getters have given so far."""

    @classmethod
    def of(
        cls,
        splitter: Splitter,
        blocks: Sequence[Block],
        fields: Sequence[Field],
        source: object,
        rows: Source,
        options: LoaderOptions,
    ) -> Self:
        """Split the `rows` that were collected from the user's `source`, and check the result."""
        if isinstance(splitter, DefaultSplitter):
            given = _default_splits(splitter, blocks, fields, rows, options)
        else:
            given = splitter(_shown_to(splitter, rows.data))
        if not is_list(given) or len(given) not in (2, 3):
            raise DataError(
                "A splitter must return two or three lists of positions (training, validation and perhaps "
                f"test), but it returned {excerpt(given)}."
            )
        parts = {name: _positions(name, part, rows) for name, part in zip(NAMES, given, strict=False)}
        if not len(parts["train"]):
            raise DataError(
                f"The splitter left no training rows: of {counted(len(rows), 'item')}, {len(parts['valid'])} "
                "went to validation. Lower `valid_pct`, or check the names or the column that it goes by."
            )
        is_used = np.zeros(len(rows), bool)
        for part in parts.values():
            is_used[part] = True
        if is_used.sum() < sum(map(len, parts.values())):
            comings = np.bincount(np.concatenate(list(parts.values())))
            _refuse_repeats(np.flatnonzero(comings > 1).tolist(), parts, rows)
        # GrandparentSplitter has already said which files it leaves out, and why.
        if (unused := np.flatnonzero(~is_used).tolist()) and not isinstance(splitter, GrandparentSplitter):
            headline = f"{len(unused)} of {len(rows)} items are in no split, and will not be loaded."
            warn(report(headline, unused, "If that is not intended, check the splitter.", rows.where))
        if "test" in parts and not len(parts["test"]):
            del parts["test"]
        for block, field in zip(blocks, fields, strict=True):
            if field.getter is parent_label and getattr(block, "vocab", None) is None:
                _require_class_folders(source, rows.take(parts["train"]))
        return cls(parts, "test" in parts and isinstance(given[2], Unlabelled), fields)


def _shown_to(splitter: Splitter, data: Any) -> Any:
    """The user's own function may ask anything of a DataFrame."""
    if not isinstance(data, StoredTable) or getattr(splitter, "__module__", "").startswith("blocks."):
        return data
    from blocks.sources.lazy_frame import lazy_frame

    return lazy_frame(data)


def _positions(name: str, part: Any, rows: Source) -> Ints:
    count = len(rows)
    positions = np.asarray(
        part if hasattr(part, "shape") else list(part) if hasattr(part, "__iter__") else part
    )
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        hint = " For flags, use MaskSplitter." if positions.dtype == bool else ""
        raise DataError(
            f"The splitter's {name} split must be a list of positions, not {excerpt(part)}.{hint}"
        )
    if len(outside := positions[(positions < 0) | (positions >= count)]):
        raise DataError(
            f"The splitter's {name} split holds {listing(outside.tolist(), 5)}, but the positions of "
            f"{counted(count, 'item')} run from 0 to {count - 1}."
        )
    return positions.astype(rows.positions.dtype)


def _refuse_repeats(repeated: list[int], parts: dict[str, Ints], rows: Source) -> None:
    def describe(row: int) -> str:
        homes = [name for name, part in parts.items() for _ in range(int((part == row).sum()))]
        return f"{rows.where(row)}: in {' and '.join(homes[:4])}"

    headline = f"The splitter gave {counted(len(repeated), 'row')} more than once."
    fix = "A row in two splits leaks into the scores. Give each row one split; to draw some more often, use `weights`."
    raise DataError(report(headline, repeated, fix, describe))


def _require_class_folders(source: object, training: Source) -> None:
    if not (isinstance(source, str | os.PathLike) and isinstance(training, ListSource) and is_folder(source)):
        return
    root = as_folder(as_path(source))
    names = {os.path.dirname(item) for item in training.items if isinstance(item, Path)}  # noqa: PTH120  For speed.
    folders = {folder for name in names if (folder := type(root)(name)).is_relative_to(root)}
    above = {parent for folder in folders for parent in folder.parents}
    has_train = any(folder.parent == root and folder.name.casefold() == "train" for folder in above)
    for folder in sorted(folders):
        steps = [name.casefold() for name in folder.relative_to(root).parts]
        if has_train and steps == ["test"]:
            fix = "To keep the folders apart, leave `splitter` out."
        elif folder != root and holds_unlabelled(folder.name):
            fix = f"Its name says that they have no label. {_keep_to(folders - {folder}, root)}"
        elif folder in above and steps in ([], ["train"]):
            fix = (
                f"They lie beside the class folders. Move them into one. {_keep_to(folders - {folder}, root)}"
            )
        elif (folder != root and is_image_store(folder.name)) or (
            steps[:1] == ["train"] and len(steps) > 2 and folder.parent in folders
        ):
            fix = "To take the first level of folders as the classes, use a factory's from_folder."
        else:
            continue
        raise DataError(
            f"parent_label would make a class of {excerpt(folder)}, whose files are in the training split. {fix} "
            "If it is a class, list the classes in the block's `vocab`, or pass a `get_y` of your own."
        )


def _keep_to(folders: set[Path], root: Path) -> str:
    kept = sorted(each.relative_to(root).as_posix() for each in folders)
    return (
        f"To leave them out, list the other folders, such as {listing(kept, 2)}: "
        "get_items=lambda path: get_files(path, extensions, folders=[...])."
    )
