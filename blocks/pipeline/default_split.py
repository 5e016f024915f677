"""Shows the default splitter what it needs of a declaration's data: its marks, and which inputs are copies."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from blocks.api.block import Block
from blocks.api.encoder import column_names
from blocks.core.options import LoaderOptions
from blocks.core.spec import CATEGORY, TEXT
from blocks.core.types import Ints, is_list
from blocks.pipeline.values import GetterCache
from blocks.sources.containers import is_frame, values_at
from blocks.sources.copies import groups_of, originals
from blocks.sources.getters import ColReader, ItemGetter, item_path
from blocks.sources.source import Getter, Lazy, Source
from blocks.sources.splitters.base import TEST, TRAIN, Splits
from blocks.sources.splitters.default import DefaultSplitter, OwnSplits
from blocks.sources.splitters.marked import column_marks, folder_marks

_FILE = (str, os.PathLike)


def default_splits(
    splitter: DefaultSplitter,
    blocks: Sequence[Block],
    getters: Sequence[Getter | None],
    n_inp: int,
    rows: Source,
    options: LoaderOptions,
    remembered: GetterCache,
) -> Splits:
    @cache
    def inputs() -> list[tuple[Sequence[Any], bool]]:
        """The inputs that can have copies, and whether their strings are texts. Numbers and levels repeat by chance."""
        found = []
        for block, getter in zip(blocks[:n_inp], getters, strict=False):
            if (is_text := block.declared_specs()[0].kind == TEXT) or block.loads_lazily:
                found += [(each, is_text) for each in _columns(rows, getter, is_text, remembered)]
        return found or [(each, False) for each in [_item_files(rows)] if each is not None]

    def groups_among(pool: Ints) -> Ints | None:
        return groups_of(
            [
                originals(values_at(values, pool), strings_are_texts=is_text, workers=options.workers)
                for values, is_text in inputs()
            ]
        )

    if splitter.own is None:
        if (parts := column_marks(rows, _columns_read(rows, getters))) is not None:
            splitter = replace(splitter, own=OwnSplits(parts))
        else:
            named = (
                values
                for values, is_text in inputs()
                if _are_files(values, os.PathLike if is_text else _FILE)
            )
            files = _item_files(rows, _are_texts(blocks[:n_inp])) or next(named, None)
            if files is not None:
                splitter = replace(splitter, own=_of_folders(files, rows, blocks[n_inp:], getters[n_inp:]))
    return splitter(rows.data, groups_among, options.shuffle)


def _columns(
    rows: Source, getter: Getter | None, is_text: bool, remembered: GetterCache
) -> list[Sequence[Any]]:
    """A block's values, if they can be had without loading any picture or sound."""
    values = rows.whole_column(getter)
    if is_frame(values):
        return [values.iloc[:, place].tolist() for place in range(values.shape[1])] if is_text else []
    if values is None:
        values = remembered.read(rows, getter, only_paths=not is_text)
    if values is None or getattr(values, "ndim", 1) > 1:
        return []
    values = values.tolist() if hasattr(values, "tolist") else values
    return [values] if is_list(values) and (is_text or isinstance(values[0], (*_FILE, bytes, dict))) else []


def _item_files(rows: Source, strings_are_texts: bool = False) -> Sequence[Any] | None:
    """The items, if they are files. Those count also where a getter of the user's own loads them."""
    kinds = os.PathLike if strings_are_texts else _FILE
    return rows.data if is_list(rows.data) and _are_files(rows.data, kinds) else None


def _are_files(values: Sequence[Any], kinds: Any) -> bool:
    return all(issubclass(kind, kinds) for kind in set(map(type, values)))


def _are_texts(blocks: Sequence[Block]) -> bool:
    return all(block.declared_specs()[0].kind == TEXT for block in blocks)


def _columns_read(rows: Source, getters: Sequence[Getter | None]) -> set[Any]:
    names: set[Any] = set()
    for getter in getters:
        if isinstance(getter, ColReader | ItemGetter):
            keys = getter.cols if isinstance(getter, ColReader) else [getter.i]
            keys = [key for key in keys if not isinstance(key, slice)]
            # A column that is not there is reported when its block reads it.
            with suppress(Exception):
                names.update(column_names(rows.whole_column(ColReader(keys))) or keys)
    return names


def _of_folders(
    files: Sequence[Any], rows: Source, targets: Sequence[Block], getters: Sequence[Getter | None]
) -> OwnSplits | None:
    def label(row: int) -> Any:
        """The first target's value as text, or `None` if it cannot be had."""
        with suppress(Exception):
            value = Lazy(rows, getters[0])[row]
            if isinstance(value, os.PathLike) and not os.path.exists(value):  # noqa: PTH110
                return None
            return str(value[0] if is_list(value) and len(value) == 1 else value)
        return None

    if (parts := folder_marks(files, label)) is None:
        return None
    train, test = (np.flatnonzero(parts == part).tolist() for part in (TRAIN, TEST))
    is_labelled = not targets or any(label(row) is not None for row in test)
    if is_labelled and targets and train and targets[0].declared_specs()[0].kind == CATEGORY:
        # A getter makes labels such as "test", "unknown" or "17" for files that have none.
        labels = {row: label(row) for row in test}
        classes = set(labels.values())
        are_folders = all(name == item_path(files[row], "").parent.name for row, name in labels.items())
        is_labelled = (are_folders and len(classes) > 1) or any(label(row) in classes for row in train)
    return OwnSplits(parts, is_labelled)
