"""The default split, which follows what the data marks in a column or by folders, and a factory's choice of split."""

import os
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from blocks.core.checks import require_callable, require_probability
from blocks.core.errors import DataError, excerpt, listing, report
from blocks.core.types import FilePath, Ints, as_l
from blocks.sources.containers import narrow_range
from blocks.sources.getters import cell_text
from blocks.sources.names import split_named
from blocks.sources.source import Source
from blocks.sources.splitters.base import (
    FLAGS,
    NO_SPLIT,
    PART_NAMED,
    TEST,
    TRAIN,
    VALID,
    Positions,
    Splitter,
    Unlabelled,
    cell_word,
    distinct,
)
from blocks.sources.splitters.drawn import RandomSplitter, groups_in_order, random_order
from blocks.sources.splitters.given import ColSplitter, IndexSplitter

if TYPE_CHECKING:
    from pandas import DataFrame


_AT_RANDOM = "To split at random whatever {} say, pass splitter=RandomSplitter()."
_SPLIT_COLUMN = re.compile(r"(data_?(set)?_?|train_?(val(id)?_?)?(test_?)?)?(split|partition)(_?name)?")
_FLAG_COLUMN = re.compile(
    r"(is|in|for)_?(?P<part>train|training|val|valid|validation|dev|test|testing)(_?(set|data|split|img|image))?"
)
# What False and True mean. Rows that are merely not for training may be a test set, which must stay untouched.
_FLAG_PARTS = {TRAIN: (TEST, TRAIN), VALID: (TRAIN, VALID), TEST: (TRAIN, TEST)}
_CELL_PARTS = PART_NAMED | {"eval": VALID, "evaluation": VALID, "publictest": VALID, "privatetest": TEST}
_MOST_NUMBERED_SPLITS, _MOST_NAMED_SPLITS = 3, 6
_MAY_MARK = {*PART_NAMED, "set", "subset", "dataset"}


def marking_columns(rows: Source) -> list[Hashable]:
    """The columns that say which split a row is in, or seem to."""
    return [name for name, _, _ in _marking(rows.table(_may_mark)) if _plain(name) not in PART_NAMED]


def column_marks(rows: Source, read: Collection[Hashable]) -> Ints | None:
    """Each row's part as the source's columns mark it. The columns in `read` are inputs or targets."""
    found = []
    for name, codes, values in _marking(rows.table(_may_mark)):
        if name not in read:
            found.append((name, np.array(_parts_of(name, values, codes, rows), np.int8)[codes]))
    if not found:
        return None
    # `is_valid` and `is_test` each mark one split, and say no more of the other rows than that they are not in it.
    parts: Ints = np.max([each for _, each in found], axis=0)
    for name, each in found:
        if ((each != parts) & ((each != TRAIN) | (_flag_part(name) is None))).any():
            raise DataError(
                f"The columns {listing(name for name, _ in found)} split the rows in different ways. Name the one "
                f"to follow: valid_col={excerpt(name)} in a factory, or splitter=ColSplitter({excerpt(name)})."
            )
    return parts


def folder_marks(files: Sequence[FilePath], label: Callable[[int], str | None]) -> Ints | None:
    """Each file's part as the folders above it mark it. A folder that gives its files their `label` is a class."""
    if not (found := _folders_below_root(files)):
        return None
    codes, firsts, folders = found
    tops = [_topmost(names, lambda name: name.casefold() in PART_NAMED) for names in folders]
    if not all(tops):
        # `train2017` and `test1` mark splits only if all files have such a folder: `test_tube` may be a class.
        alike = [top or _topmost(names, split_named) for top, names in zip(tops, folders, strict=True)]
        training = [(row, top) for row, top in zip(firsts, alike, strict=True) if _part_named(top) == TRAIN]
        if all(alike) and training and all(label(row) != top for row, top in training):
            tops = alike
    parts = list(map(_part_named, tops))
    if NO_SPLIT in parts:
        classes = {top for row, top in zip(firsts, tops, strict=True) if top and label(row) == top}
        parts = _beside_other_folders(parts, tops, folders, classes)
    if len(set(parts)) == 1:
        return None
    if others := sorted(
        {names[0] for names, part in zip(folders, parts, strict=True) if names and part == NO_SPLIT}
    ):
        raise DataError(
            f"Beside the split folders {listing(sorted(set(tops) - {''}))}, there are files in {listing(others)}, "
            "which is no split by its name. To validate on them, pass "
            f"splitter=GrandparentSplitter(valid_name={excerpt(others[0])}); without valid_name, it leaves them out. "
            + _AT_RANDOM.format("the folders")
        )
    marks: Ints = np.array(parts)[codes]
    return marks


def _marking(table: "DataFrame | None") -> Iterator[tuple[Hashable, Ints, list[object]]]:
    if table is None or table.empty:
        return
    # The first row rules out nearly every column, so that a wide or a long table is not read for this.
    for place, (name, cell) in enumerate(zip(table.columns, table.iloc[:1].to_numpy(object)[0], strict=True)):
        if not _may_mark(name, cell):
            continue
        codes, values = distinct(table.iloc[:, place])
        words = {cell_word(value) for value in values} - {""}
        parts = {_CELL_PARTS.get(word) for word in words}
        if _flag_part(name) is not None or _plain(name) in PART_NAMED:
            marks = bool(words) and words <= {*FLAGS, *_CELL_PARTS}
        elif _SPLIT_COLUMN.fullmatch(_plain(name)):
            are_numbers = len(words) <= _MOST_NUMBERED_SPLITS and words <= set("0123")
            marks = are_numbers or any(map(split_named, words))
        else:
            marks = TRAIN in parts and bool(parts & {VALID, TEST}) and len(words) <= _MOST_NAMED_SPLITS
        if marks and len(values) > 1:
            yield name, codes, values


def marks_in(table: "DataFrame") -> list[Hashable]:
    """The columns that the default split would follow."""
    return [name for name, _, _ in _marking(table)]


def is_named_like_a_mark(name: Hashable) -> bool:
    return bool(
        _flag_part(name) is not None or _SPLIT_COLUMN.fullmatch(_plain(name)) or _plain(name) in _MAY_MARK
    )


def _may_mark(name: Hashable, first_cell: object) -> bool:
    return is_named_like_a_mark(name) or (
        isinstance(first_cell, str) and cell_word(first_cell) in _CELL_PARTS
    )


def _parts_of(name: Hashable, values: list[object], codes: Ints, rows: Source) -> list[int]:
    meaning = dict(_CELL_PARTS)
    if (part := _flag_part(name)) is not None:
        meaning |= dict(zip(FLAGS, _FLAG_PARTS[part], strict=True))
    parts = [meaning.get(cell_word(value), NO_SPLIT) for value in values]
    if NO_SPLIT not in parts:
        return parts
    bad = np.flatnonzero(np.array(parts)[codes] == NO_SPLIT).tolist()
    example = next((each for each, part in zip(values, parts, strict=True) if part == VALID), values[-1])
    raise DataError(
        report(
            f"The column {excerpt(name)} seems to mark the splits, but does not say train, valid or test in "
            f"{len(bad)} of {len(rows)} rows.",
            bad,
            f"Correct them, or name the value that means validation: splitter=ColSplitter({excerpt(name)}, "
            f"on={excerpt(example)}); valid_col={excerpt(name)} in a factory does so for 1 or True. "
            + _AT_RANDOM.format("the columns"),
            lambda row: f"{rows.where(row)}: {excerpt(cell_text(values[codes[row]]))}",
        )
    )


def _flag_part(name: Hashable) -> int | None:
    found = _FLAG_COLUMN.fullmatch(_plain(name))
    return PART_NAMED[found["part"]] if found else None


def _plain(name: Hashable) -> str:
    return str(name).strip().casefold().replace(" ", "_").replace("-", "_")


def _folders_below_root(files: Sequence[FilePath]) -> tuple[Ints, list[int], list[tuple[str, ...]]] | None:
    """Each file's number among the folders, a file of each, and their names below the folder that holds them all."""
    numbers: dict[str, int] = {}
    parents = (os.fspath(file).replace("\\", "/").rpartition("/")[0] for file in files)
    codes = np.array([numbers.setdefault(parent, len(numbers)) for parent in parents])
    if len(numbers) < 2:
        return None
    folders = [PurePath(parent).parts for parent in numbers]
    shared = len(os.path.commonprefix(folders))  # noqa: RUF071  These are tuples of names.
    return codes, np.unique(codes, return_index=True)[1].tolist(), [names[shared:] for names in folders]


def _part_named(folder: str) -> int:
    return PART_NAMED.get(split_named(folder) or folder.casefold(), NO_SPLIT)


def _topmost(names: tuple[str, ...], is_split: Callable[[str], object]) -> str:
    return next(filter(is_split, names), "")


def _beside_other_folders(
    parts: list[int], tops: list[str], folders: list[tuple[str, ...]], classes: set[str]
) -> list[int]:
    """The parts of the folders, where some are named after a split and others are not."""
    others = {names for names, top in zip(folders, tops, strict=True) if names and not top}
    # Among many folders that hold their files directly, `train` is a class however the labels are read.
    is_one_of_many = len(others) > 1 and set(parts) == {TRAIN, NO_SPLIT} and max(map(len, folders)) == 1
    is_class = is_one_of_many or TRAIN in map(_part_named, classes)
    if TRAIN in parts and not (others and is_class):
        return parts
    if len(others) > 1 and (doubtful := [name for name in classes if _part_named(name) == TEST]):
        raise DataError(
            f"The folder {listing(doubtful)} may be a class, or a test set with no labels. If it is a class, pass "
            "splitter=RandomSplitter(). If not, leave it out, as in "
            "get_items=lambda path: get_image_files(path, folders=[...])."
        )
    # With no training folder, the other folders are the training set, and a split lies right beside them.
    return [
        part if top not in classes and top != "dev" and names[:1] == (top,) else TRAIN
        for part, top, names in zip(parts, tops, folders, strict=True)
    ]


DEFAULT_VALID_PCT = 0.2


@dataclass(frozen=True, eq=False)
class OwnSplits:
    """The splits that a set has of its own."""

    parts: Ints
    test_is_labelled: bool = True
    without_test: str = ""
    """How to go without the test split, for a message."""

    def around(
        self, deal: Callable[[Ints, bool], Sequence[Positions]], pools: bool, where: Callable[[int], object]
    ) -> Sequence[Positions]:
        """The splits, once `deal(pool, draws_valid)` has shared out the rows that are free, by place in `pool`.

        With `pools` the validation rows are free too. The test rows never are.
        """
        train, valid, test = (
            narrow_range(len(self.parts))[self.parts == part] for part in (TRAIN, VALID, TEST)
        )
        if not len(train):
            # One folder is the whole set, whatever it is called.
            train, valid, test = (valid, train, test) if len(valid) else (test, train, train)
        keeps_valid = bool(len(valid)) and not pools
        pool = train if keeps_valid or not len(valid) else np.sort(np.concatenate([train, valid]))
        splits: list[Positions] = [pool[np.asarray(part, pool.dtype)] for part in deal(pool, not keeps_valid)]
        if keeps_valid:
            splits[:2] = np.sort(splits[0]), valid
        if len(test):
            if len(splits) > 2:
                raise DataError(
                    f"The set has a test split of its own, with {where(int(test[0]))}, but `test_pct` or the "
                    f"splitter asks for another. Leave that out{self.without_test}."
                )
            splits.append(test if self.test_is_labelled else Unlabelled(test.tolist()))
        return tuple(splits)


@dataclass(frozen=True)
class DefaultSplitter:
    """With no own splits and no copies, this is `RandomSplitter`. `valid_pct` deals training and validation anew."""

    valid_pct: float | None = None
    seed: int | None = None
    test_pct: float = 0.0
    own: OwnSplits | None = None
    """What a factory has found out already. Without them, the build looks for them itself."""

    def __post_init__(self) -> None:
        # It refuses shares and seeds that cannot work.
        RandomSplitter(self._share, self.seed, self.test_pct)

    def __call__(
        self,
        items: object,
        groups_among: Callable[[Ints], Ints | None] = lambda pool: None,
        shuffles: bool = True,
    ) -> Sequence[Positions]:
        """`groups_among(pool)` gives for each of some rows the place in `pool` of the first of its copies."""
        rows = Source.of(items)

        def deal(pool: Ints, draws_valid: bool) -> Sequence[Ints]:
            counts = {VALID: int(self._share * len(pool)) * draws_valid, TEST: int(self.test_pct * len(pool))}
            groups = groups_among(pool) if any(counts.values()) else None
            order = random_order(len(pool), self.seed)
            if not any(counts.values()):
                dealt = [order if shuffles else narrow_range(len(pool)), order[:0], order[:0]]
            elif groups is None:
                valid, test, train = np.split(order, np.cumsum(list(counts.values())))
                dealt = [train, valid, test]
            else:
                parts = groups_in_order(groups, order[groups[order] == order], counts)[order]
                dealt = [order[parts == part] for part in (TRAIN, VALID, TEST)]
            return dealt[: 3 if self.test_pct else 2]

        if self.own is None:
            return tuple(deal(rows.positions, True))
        return self.own.around(deal, self.valid_pct is not None, rows.where)

    @property
    def _share(self) -> float:
        return DEFAULT_VALID_PCT if self.valid_pct is None else self.valid_pct


class _ValidIdx(IndexSplitter):
    _doubts_lists = True


def factory_splitter(
    splitter: Splitter | None,
    *,
    valid_pct: float | None,
    test_pct: float | None,
    seed: int | None,
    valid_col: str | int | None = None,
    valid_idx: Collection[int] | Ints | None = None,
) -> Splitter:
    """Refuses arguments that contradict each other."""
    share = None if valid_pct is None else require_probability("valid_pct", valid_pct)
    test_share = 0.0 if test_pct is None else require_probability("test_pct", test_pct)
    fixed = {"splitter": splitter, "valid_col": valid_col, "valid_idx": valid_idx}
    given = [name for name, value in fixed.items() if value is not None]
    if not given:
        return DefaultSplitter(share, seed, test_share)
    given += ["valid_pct"] * (share is not None) + ["test_pct"] * (test_share > 0)
    if len(given) > 1:
        fix = "Keep one."
        if given[1] == "test_pct":
            fix = 'Give test_pct= to a random splitter itself, or mark rows as "test" in a split column.'
        raise DataError(f"`{given[0]}` and `{given[1]}` both say how to split the rows. {fix}")
    if valid_col is not None:
        return ColSplitter(valid_col)
    if valid_idx is not None:
        return _ValidIdx(valid_idx)
    if isinstance(splitter, type):
        raise DataError(
            f"`splitter` is the class {splitter.__name__}. Call it: splitter={splitter.__name__}(...)."
        )
    return require_callable("splitter", splitter)


class SplitChoice:
    """A factory's arguments on splitting, checked before any file is read."""

    def __init__(
        self, splitter: Splitter | None, valid_pct: float | None, test_pct: float | None, seed: int | None
    ) -> None:
        self._chosen = factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed)

    def splitter(
        self,
        files: Sequence[object],
        own: Sequence[str | None],
        is_labelled: Callable[[int], bool],
        other_fix: str = "",
    ) -> Splitter:
        """`valid_pct` or a splitter pools training and validation, and splits them anew; never test.

        `other_fix` is how the factory can go without the set's own test split.
        """
        if not any(own):
            return self._chosen
        parts = np.array([PART_NAMED[split or "train"] for split in own])
        has_labels = any(map(is_labelled, np.flatnonzero(parts == TEST).tolist()))
        marked = OwnSplits(parts, has_labels, other_fix)
        if isinstance(self._chosen, DefaultSplitter):
            return replace(self._chosen, own=marked)
        if (parts == parts[0]).all():
            return self._chosen
        splits = marked.around(
            lambda pool, _: self._chosen(as_l(files[row] for row in pool.tolist())), True, files.__getitem__
        )
        return FixedSplits(splits)


@dataclass(frozen=True)
class FixedSplits:
    """A splitter whose answer is already known."""

    splits: Sequence[Positions]

    def __call__(self, items: object) -> Sequence[Positions]:
        return self.splits
