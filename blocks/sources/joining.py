"""Several files, or several splits, as one table. Those whose columns differ are refused by name."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union, cast

import numpy as np

from blocks.core.errors import DataError, Problem, counted, excerpt, listing
from blocks.sources.columns import Origin, find_column, folded
from blocks.sources.containers import is_blank, is_frame
from blocks.sources.features import NULLABLE, class_label, plain_type
from blocks.sources.names import split_named
from blocks.sources.shards import MemoryShard, Shard
from blocks.sources.splitters.base import PART_NAMED, TEST
from blocks.sources.splitters.default import is_named_like_a_mark, marks_in
from blocks.sources.stored import AnyTable, StoredTable, loaded

if TYPE_CHECKING:
    import pyarrow as pa
    from pandas import DataFrame

_SPLITS = ("train", "valid", "test")
_SPLIT_COLUMNS = ("split", "dataset_split", "data_split_name")
_ABSENT = "absent_from_test"
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")

Rows: TypeAlias = Union[Shard, "DataFrame"]


class Part(NamedTuple):
    """One file, or one table in memory."""

    rows: Rows
    split: int | None = None
    constants: Mapping[str, object] = {}
    """The columns that its folders state, as `label=cat/` does."""

    @property
    def name(self) -> str:
        if isinstance(self.rows, Shard):
            own = self.rows.name
        else:
            own = origin.file if (origin := Origin.of(self.rows)) else ""
        return own or ("the table" if self.split is None else f"the {_SPLITS[self.split]} split")

    @property
    def names(self) -> list[Hashable]:
        if not isinstance(self.rows, Shard):
            stored = list[Hashable](self.rows.columns)
        else:
            stored = [name for name in self.rows.schema.names if not _PANDAS_INDEX.fullmatch(name)]
        return stored + [name for name in self.constants if name not in stored]

    @property
    def row_count(self) -> int:
        return int(self.rows.counts.sum()) if isinstance(self.rows, Shard) else len(self.rows)


def splits_named(tables: Mapping[object, object]) -> list[int]:
    """The split that each key of a dict of tables stands for."""
    named = PART_NAMED | {"eval": PART_NAMED["valid"]}
    words = {key: split_named(str(key)) or str(key).casefold() for key in tables}
    splits = {key: named.get(word) for key, word in words.items()}
    # `train_sft` is the training split, unless `train_gen` is one too: those may be two sets, or inputs and labels.
    if unknown := [
        key
        for key, split in splits.items()
        if split is None or (str(key).casefold() not in named and [*splits.values()].count(split) > 1)
    ]:
        if len(tables) == 1 and type(tables).__name__ == "DatasetDict":
            return [0]
        kept = {_SPLITS[split]: key for key, split in reversed(splits.items()) if split is not None}
        kept = kept or {"train": unknown[0]}
        example = ", ".join(f"{name!r}: source[{kept[name]!r}]" for name in _SPLITS if name in kept)
        raise DataError(
            f"A dict is read as splits, whose keys are 'train', 'valid' and 'test', but it has {listing(unknown)}. "
            f"Rename those or leave them out, as in {{{example}}}. For a dict of columns, pass "
            "pandas.DataFrame(columns)."
        )
    return [named[word] for word in words.values()]


def joined(
    parts: Sequence[Part], columns: Sequence[object] | None = None, folder: Path | None = None
) -> AnyTable:
    """The rows of all `parts`, with a column that marks their splits if they have several."""
    if not any(each.row_count for each in parts):
        files = [each.name for each in parts if isinstance(each.rows, Shard) and each.rows.name]
        raise DataError(
            f"{files[0] if len(files) == 1 else 'The source'} is empty, so there is nothing to load."
        )
    parts = sorted([each for each in parts if each.row_count], key=lambda each: each.split or 0)
    names = _names_of(parts, columns)
    is_marked = len({each.split for each in parts}) > 1
    marking = next(name for name in _SPLIT_COLUMNS if name not in names) if is_marked else None

    def table_of(names: list[Hashable]) -> AnyTable:
        if all(is_frame(each.rows) for each in parts):
            return _joined_frames(parts, names, marking, folder)
        return _joined_shards(parts, cast(list[str], names), marking, folder)

    # Leaving out the column of the splits would deal the test rows into training.
    left_out = [name for name in parts[0].names if name not in names] if columns and not is_marked else []
    if marks := [
        name for name in left_out if is_named_like_a_mark(name) and all(name in each.names for each in parts)
    ]:
        names += marks_in(loaded(table_of(marks)))
    table = table_of(names)
    if absent := {name for each in parts if each.split == TEST for name in {*names} - {*each.names}}:
        # No set, since pandas writes `attrs` to Parquet files as JSON.
        table.attrs[_ABSENT] = marking, [name for name in names if name in absent]
    return table


def absent_from_test(table: AnyTable, names: Sequence[Hashable]) -> list[Hashable]:
    """Those of `names` that the test split did not have when it was joined, and has not been given since."""
    marking, absent = table.attrs.get(_ABSENT, (None, ()))
    if not (names := [name for name in names if name in absent]) or marking not in table.columns:
        return []
    rows = loaded(table, [marking, *names])
    rows = rows[rows[marking] == _SPLITS[TEST]]
    return [name for name in names if len(rows) and all(map(is_blank, rows[name]))]


def _names_of(parts: Sequence[Part], columns: Sequence[object] | None) -> list[Hashable]:
    import pandas as pd

    first = parts[0]
    names = first.names
    if len(set(names)) < len(names) and (len(parts) > 1 or isinstance(first.rows, Shard)):
        twice = pd.Index(names)[pd.Index(names).duplicated()]
        raise DataError(f"{first.name} has more than one column named {listing(twice)}. Rename them.")
    if columns is not None:
        header = pd.DataFrame(columns=pd.Index(names))
        header.attrs["origin"] = Origin(first.name)
        names = list(dict.fromkeys(find_column(header, key, "columns") for key in columns))
    wanted = set(names)
    for part in parts[1:]:
        own = set(part.names)
        lacks, adds = (
            [name for name in names if name not in own],
            [] if columns else sorted(own - wanted, key=str),
        )
        # A test split often has no labels, and ids in their place.
        respelt = [name for name in own - wanted if folded(name) in map(folded, lacks)]
        if part.split == TEST != first.split and len(lacks) < len(names) and not respelt:
            continue
        if lacks or adds:
            how = [f"lacks {listing(lacks)}"] * bool(lacks) + [f"also has {listing(adds)}"] * bool(adds)
            shared = [name for name in names if name in own]
            fix = f" To read only some columns, name them, as in columns={excerpt(shared, 100)}." * bool(
                shared
            )
            fix = "Spell them alike." if respelt else f"Leave out a file that is no part of the table.{fix}"
            raise DataError(
                f"The columns of {part.name} differ from those of {first.name}: it {' and '.join(how)}. {fix}"
            )
    return names


def _joined_shards(
    parts: Sequence[Part], names: list[str], marking: str | None, folder: Path | None
) -> StoredTable:
    import pyarrow as pa

    shards = [each.rows if isinstance(each.rows, Shard) else _as_shard(each) for each in parts]
    types: dict[str, pa.DataType] = {}
    features: dict[str, object] = {}
    firsts: dict[str, Part] = {}
    for place, (part, shard) in enumerate(zip(parts, shards, strict=True)):
        if place and shard.schema == shards[0].schema and shard.features == shards[0].features:
            continue
        stored = dict(zip(shard.schema.names, shard.schema.types, strict=True))
        for name in (name for name in names if stored.get(name, pa.null()) != pa.null()):
            kind, feature = plain_type(stored[name]), shard.features.get(name)
            first = firsts.setdefault(name, part)
            if features.setdefault(name, feature) != feature:
                raise _unlike(
                    name, part, _meaning(feature, kind), first, _meaning(features[name], types[name])
                )
            if (common := _common_type(types.setdefault(name, kind), kind)) is None:
                raise _unlike(name, part, _meaning(None, kind), first, _meaning(None, types[name]))
            types[name] = common
    in_all = set(names).intersection(*(each.schema.names for each in shards))
    for name, kind in types.items():
        if name not in in_all and not features[name] and (pa.types.is_integer(kind) or kind == pa.bool_()):
            features[name] = NULLABLE
    fields = [(name, types.get(name, pa.null())) for name in names]
    for place, name in enumerate(names):
        if name in parts[0].constants and name not in types:
            fields[place] = name, plain_type(pa.array([each.constants.get(name) for each in parts]).type)
    if marking is not None:
        fields, features[marking] = [*fields, (marking, pa.int8())], class_label(_SPLITS)
    constants = [{**each.constants, **({marking: each.split} if marking else {})} for each in parts]
    meant = {name: feature for name, feature in features.items() if feature}
    table = StoredTable(shards, pa.schema(fields), meant, constants, folder)
    starts = accumulate((each.row_count for each in parts), initial=0)
    if faults := {
        at + row: fault
        for shard, at in zip(shards, starts, strict=False)
        for row, fault in shard.faults.items()
    }:
        complaint = _all_of([each.complaint for each in shards])
        table.attrs["origin"] = Origin("the table", (("keep_spaces", True),), faults, complaint)
    return table


def _as_shard(part: Part) -> Shard:
    import pyarrow as pa

    if (origin := Origin.of(cast("DataFrame", part.rows))) is not None:
        raise DataError(
            f"{origin.file} has cells of no type, so it cannot be one table with files of another format. Save "
            "them in one format, or give a test file to dls.test_dl(file)."
        )
    return MemoryShard(pa.Table.from_pandas(part.rows, preserve_index=False), {})


def _common_type(one: "pa.DataType", other: "pa.DataType") -> "pa.DataType | None":
    import pyarrow as pa

    if one == other:
        return one
    try:
        schemas = [pa.schema([("", each)]) for each in (one, other)]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
    # Arrow would take texts for bytes.
    return None if common == pa.large_binary() else common


def _meaning(feature: object, kind: "pa.DataType") -> str:
    if isinstance(feature, dict) and "names" in feature:
        return f"the classes {listing(feature['names'], 5)}"
    if isinstance(feature, dict) and feature["_type"] == "Json":
        return "lists, records or cells of several types"
    plain = {"large_string": "text", "large_binary": "bytes"}
    return plain.get(str(kind), str(kind)) + f" for {excerpt(feature)}" * bool(feature)


def _unlike(name: str, part: Part, holds: str, first: Part, first_holds: str) -> DataError:
    return DataError(
        f"The column {name!r} holds {holds} in {part.name}, but {first_holds} in {first.name}. Write the files "
        "alike, or leave that column out by naming the others in columns=[...]."
    )


def _joined_frames(
    parts: Sequence[Part], names: list[Hashable], marking: str | None, folder: Path | None
) -> "DataFrame":
    import pandas as pd

    frames = [cast("DataFrame", each.rows) for each in parts]
    for frame, part in zip(frames, parts, strict=True):
        for name in (name for name in part.constants if name not in frame):
            frame[name] = "" if (value := part.constants[name]) is None else str(value)
    origins = [origin for each in frames if (origin := Origin.of(each))]
    if len(frames) == 1:
        table = frames[0] if names == list(frames[0].columns) else frames[0][names]
        if origins and folder is not None:
            table.attrs["origin"] = replace(origins[0], folder=folder)
        return table
    are_files = len(origins) == len(frames)
    gaps = {name for name in names for each in frames if name not in each.columns}
    chosen = [
        each.reindex(columns=names, fill_value="") if are_files else _with_gaps(each, names, gaps)
        for each in frames
    ]
    for each in chosen:
        each.attrs = {}
    table = pd.concat(chosen, ignore_index=True)
    if marking is not None:
        codes = np.repeat([each.split or 0 for each in parts], list(map(len, frames)))
        table[marking] = pd.Categorical.from_codes(codes, pd.Index(_SPLITS), ordered=True)
    if are_files:
        offsets: list[int] = np.cumsum([0, *(int(each.index.max()) for each in frames[:-1])]).tolist()
        table.index = pd.Index(
            np.concatenate([each.index + at for each, at in zip(frames, offsets, strict=True)])
        )
        table.attrs["origin"] = Origin(
            f"{origins[0].file} and {counted(len(origins) - 1, 'other file')}",
            origins[0].options,
            {
                line + at: fault
                for each, at in zip(origins, offsets, strict=True)
                for line, fault in each.ragged.items()
            },
            _all_of([each.complaint for each in origins]),
            folder,
            tuple(zip(offsets, (each.file for each in origins), strict=True)),
        )
    return table


def _with_gaps(frame: "DataFrame", names: list[Hashable], gaps: set[Hashable]) -> "DataFrame":
    """Whole numbers and flags stay that where another split lacks them."""
    own = frame[[name for name in names if name in frame.columns]]
    return own.astype(
        {name: own[name].convert_dtypes().dtype for name in gaps & {*own} if own[name].dtype.kind in "iub"}
    )


def _all_of(complaints: Sequence[Problem | str]) -> Problem | str:
    first, *others = [each for each in complaints if each] or [""]
    for other in others:
        first = Problem.of(first).followed_by(other)
    return first
