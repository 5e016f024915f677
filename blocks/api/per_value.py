"""The encoder and the column behind a block that works value by value: `Block.encode` and its companions."""

import copy
import io
import os
import pickle
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, Predicted, RowError
from blocks.api.numbers import as_numpy
from blocks.api.predictions import per_item, require_count
from blocks.api.segments import shared_segments
from blocks.core.checks import bad_value, require_whole
from blocks.core.draws import Draws
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.spec import ARRAY, Spec
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member, Run, is_list
from blocks.io.blob import Stamp, wait_until_settled
from blocks.io.cache import run_cache
from blocks.io.places import named_blob
from blocks.sources.containers import value_at

if TYPE_CHECKING:
    from blocks.api.block import Block

_Arrays: TypeAlias = dict[str, Array]
"""One sample. An array that `encode` gave outside any dict stands under `_BARE`."""
_BARE = ""
_Layout: TypeAlias = dict[str, tuple[str, tuple[int, ...]]]
"""The dtype and the shape of each array of a sample."""
_Overflows: TypeAlias = tuple[tuple[str, str, float], ...]
"""For each array of a sample that its dtype in a batch cannot hold: its key, that dtype, and such a value."""

# The kind of a dict. Transforms of arrays leave it alone.
_ARRAYS = "arrays"
# With verify=False, this many rows decide the dtype and the shape.
_ROWS_SAMPLED = 16
_WIDE = {"b": "int64", "i": "int64", "u": "int64", "f": "float32", "c": "complex64"}
# What an array in a dict keeps. Models do not take float64, and torch has few operations for uint16 and up.
_NARROW = {np.dtype(name): name for name in ("bool", "uint8", "int8", "int16", "int32", "float16")}
_INT64, _FLOAT32 = np.iinfo(np.int64), np.finfo(np.float32)
_CONTAINERS = (list, dict, set)
_NAN_FIX = (
    "Fill them, as with numpy.nan_to_num. If the model masks them, pass allow_nan=True to TransformBlock, or "
    "set allow_nan = True in your subclass of Block."
)
_RANGE_FIX = "Rescale them. To keep the bits of a uint64, such as a hash, return `array.view(numpy.int64)`."
# What `transformers` pads these with, whatever the id of the padding token is.
_PADDED_WITH_ZERO = ("attention_mask", "token_type_ids")
_DICT_FIX = 'For several tensors, return a dict from `encode`, such as {"ids": ids, "weights": weights}.'


def fit_encoder(declared: "Block", cells: Cells) -> "ValueEncoder":
    """Fit the block, and find the dtype and the shape of what it gives."""
    block = _fitted(declared, cells) if declared._overrides("fit") else declared
    found = cells.once(_Scan(block))
    if mixed := [row for row, each in found.items() if each.is_mixed]:
        problem = "are tuples of unlike arrays, which one tensor cannot hold"
        cells.refuse(mixed, problem, _DICT_FIX, lambda row: excerpt(cells[row]))
    if block.cacheable and cells.options.cache is not False:
        _require_repeatable(block, cells)
    keys = Counter(tuple(each.layout) for each in found.values()).most_common(1)[0][0]
    specs = {
        key: _spec([each.layout[key] for each in found.values() if key in each.layout], pad)
        for key, pad in _pads(block, keys).items()
    }
    return ValueEncoder(
        block,
        replace(specs[keys[0]], kind=ARRAY if _BARE in specs else _ARRAYS),
        bool(block.allow_nan),
        () if _BARE in specs else tuple(specs.items()),
        () if block is declared else _changed(declared, block),
    )


def _fitted(block: "Block", cells: Cells) -> "Block":
    rows = cells.train.tolist()
    training = set(rows)
    read = cells.visit(
        lambda row: cells[row] if row in training else None,
        "could not be read by the getter",
        "Correct these items, or the getter.",
        progress=f"Reading {cells.name}",
        in_turn=True,
    )
    try:
        fitted = _copied(block).fit([read[row] for row in rows])
    except Exception as error:
        _refuse_unfit_values(block, cells, {row: read[row] for row in rows})
        error.add_note(f"Raised in the `fit` of {cells.name}.")
        raise
    if type(fitted) is not type(block):
        raise DataError(
            f"The `fit` of {cells.name} must return a fitted copy of the block, not {excerpt(fitted)}. End it "
            "with `return dataclasses.replace(self, ...)`."
        )
    return fitted


def _refuse_unfit_values(block: "Block", cells: Cells, values: Mapping[int, object]) -> None:
    """Name the rows that `fit` failed on: those that it cannot take alone either, if it can take the others."""
    errors: dict[int, Exception] = {}
    for row, value in values.items():
        try:
            _copied(block).fit([value])
        except Exception as error:
            errors[row] = error

    def fail(row: int) -> None:
        if row in errors:
            raise errors[row]

    if len(errors) < len(values):
        problem, fix = "cannot be fitted on", "Correct these items, or the block's `fit`."
        cells.visit(fail, problem, fix, progress=f"Checking {cells.name}", in_turn=True)


def _copied(block: "Block") -> "Block":
    """What `fit` is called on, so that one which changes its own block carries nothing into the next build."""
    copied = copy.copy(block)
    for name, value in _attributes(block).items():
        if isinstance(value, _CONTAINERS):
            object.__setattr__(copied, name, copy.copy(value))
    return copied


def _changed(declared: "Block", fitted: "Block") -> tuple[str, ...]:
    """The attributes that `fit` has set or filled."""
    before = _attributes(declared)
    return tuple(
        name
        for name, value in _attributes(fitted).items()
        if name not in before or _differ(value, before[name])
    )


def _differ(value: object, other: object) -> bool:
    try:
        return (
            value != other
            if isinstance(value, _CONTAINERS) and type(value) is type(other)
            else value is not other
        )
    except (ValueError, RuntimeError):
        # They hold arrays, and not the same ones.
        return True


def _attributes(block: "Block") -> dict[str, object]:
    # A dataclass with slots keeps its fields outside `vars`.
    return {name: getattr(block, name) for name in getattr(block, "__slots__", ())} | vars(block)


def _require_repeatable(block: "Block", cells: Cells) -> None:
    for row in cells.train[:: max(1, len(cells.train) // _ROWS_SAMPLED)].tolist():
        value = cells[row]
        first, second = (_as_arrays(block.encode(value)) for _ in range(2))
        if first.keys() != second.keys() or not all(
            np.array_equal(first[key], second[key], equal_nan=True) for key in first
        ):
            raise DataError(
                f"{cells.name} is `cacheable`, but its `encode` gave two results for {cells.rows.where(row)}, "
                "and a cache would repeat the first for good. Move what is random to `augment`."
            )


def _pads(block: "Block", keys: Sequence[str]) -> dict[str, float | None]:
    pad = block.pad_value
    if not isinstance(pad, Mapping):
        return {key: 0 if pad and key in _PADDED_WITH_ZERO else pad for key in keys}
    if pad.keys() - set(keys):
        by_key = "" if _BARE in keys else f", or a dict with keys among {listing(keys)}"
        raise bad_value(f"{type(block).__name__}.pad_value", pad, f"a number{by_key}")
    return {key: pad.get(key) for key in keys}


def _spec(seen: Sequence[tuple[str, tuple[int, ...]]], pad: float | None) -> Spec:
    # An empty list becomes an array of floats, whatever it would have held.
    dtypes = {dtype for dtype, shape in seen if 0 not in shape} or {seen[0][0]}
    dtype = _joined(*dtypes)
    if pad is not None and dtype == "bool":
        # One `pad_value` serves a whole dict, and -1 for its ids must not mark the padding True in its mask.
        pad = int(pad == 1)
    elif pad is not None and np.dtype(dtype).kind in "iu":
        is_held = np.iinfo(dtype).min <= pad <= np.iinfo(dtype).max
        dtype = "float32" if not float(pad).is_integer() else dtype if is_held else "int64"
    usual = Counter(shape for _, shape in seen).most_common(1)[0][0]
    return Spec(ARRAY, dtype, usual if pad is None else (None,) * len(usual), pad)


@saved_as("own block")
@dataclass(frozen=True)
class ValueEncoder(Encoder):
    block: "Block"
    spec: Spec
    allow_nan: bool = True
    parts: tuple[tuple[str, Spec], ...] = ()
    """The key and the spec of each array, if the block gives a dict."""
    fitted: tuple[str, ...] = ()
    """The attributes of `block` that its `fit` has set."""

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (self.spec,)

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key, _ in self.parts)

    def encode(self, cells: Cells) -> Column:
        found, specs = cells.once(_Scan(self.block)), dict(self.parts) or {_BARE: self.spec}
        if faults := {row: fault for row, each in found.items() if (fault := _misfit(specs, each.layout))}:
            fitting = next((f", as {cells.rows.where(row)} is" for row in found if row not in faults), "")
            fix = "Give all rows one shape, or pad them in a subclass of Block that sets `pad_value`."
            cells.refuse(list(faults), f"are not {_described(specs)}{fitting}", fix, faults.__getitem__)
        if lost := {row: fault for row, each in found.items() if (fault := _lost(specs, each.overflows))}:
            cells.refuse(list(lost), "have a value that a batch cannot hold", _RANGE_FIX, lost.__getitem__)
        if not self.allow_nan and (gaps := [row for row, each in found.items() if not each.is_finite]):
            cells.refuse(gaps, "hold NaN or infinity", _NAN_FIX, lambda row: excerpt(cells[row]))
        return _ValueColumn(self.block, specs, cells, allow_nan=self.allow_nan)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        return [self.block.decode(sample) for sample in _samples(members[0])]

    def drawings(self, value: object) -> Sequence[Drawing]:
        return [Drawing(partial(self.block.draw, value))] if self.block._overrides("draw") else ()

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
        if shared_segments(predicted.columns) is not None:
            return self.decode([per_item(preds, predicted)], ())
        # Each batch may be padded to a shape of its own, so they are not joined.
        samples = [sample for batch in (preds if is_list(preds) else [preds]) for sample in _samples(batch)]
        require_count(len(samples), predicted)
        return [self.block.decode(sample) for sample in samples]


def _samples(member: Member) -> list[Member]:
    if isinstance(member, Mapping):
        return [dict(zip(member, each, strict=True)) for each in zip(*member.values(), strict=True)]
    return list(member)


class _ValueColumn(Column):
    needs_workers = True

    def __init__(self, block: "Block", specs: dict[str, Spec], cells: Cells, *, allow_nan: bool) -> None:
        options = cells.options
        self._block, self._specs, self._values = block, specs, cells.values
        self._allow_nan, self._is_verified = allow_nan, options.verify
        self._cache = run_cache(options) if block.cacheable and options.cache is not False else None
        self.is_random = block._overrides("augment")
        if options.bucket and block._overrides("length"):
            self.lengths = _lengths(block, cells)

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return self._batch(rows, None, run)

    def gather_random(self, rows: Ints, draws: Draws, run: Run) -> tuple[Member, ...]:
        return self._batch(rows, draws.seeds(), run)

    def _batch(self, rows: Ints, seeds: Sequence[int] | None, run: Run) -> tuple[Member, ...]:
        samples: list[_Arrays] = [{}] * len(rows)

        def load(index: int) -> None:
            row = int(rows[index])
            try:
                sample = self._load(row)
                samples[index] = sample if seeds is None else self._augmented(sample, seeds[index])
            except Exception as error:
                raise RowError(row) from error

        run(load, len(rows))
        batch = {key: _padded([each[key] for each in samples], spec) for key, spec in self._specs.items()}
        return (batch.get(_BARE, batch),)

    def _load(self, row: int) -> _Arrays:
        value = value_at(self._values, row)
        if self._cache is None or (stamped := _stamped(value)) is None:
            return self._encoded(value)
        stamp, files = stamped
        if (kept := self._cache.get(row, stamp)) is not None:
            sample: _Arrays = pickle.loads(kept.reshape(-1).data)
            return sample
        for file in files:
            wait_until_settled(file)
        sample = self._encoded(value)
        self._cache.put(row, stamp, np.frombuffer(pickle.dumps(sample), np.uint8).reshape(1, 1, -1))
        return sample

    def _encoded(self, value: object) -> _Arrays:
        sample = _as_arrays(self._block.encode(value))
        if fault := _misfit(self._specs, _layout(sample)):
            found = _described(self._specs) if _BARE not in self._specs else self._specs[_BARE]
            raise DataError(
                f"{type(self._block).__name__} gave a sample that {fault}, but the column was found to be "
                f"{found}. Return one dtype and shape, or build with verify=True, which looks at all rows."
            )
        if not self._is_verified and (fault := _lost(self._specs, _overflows(sample))):
            raise DataError(
                f"{type(self._block).__name__} gave values that a batch cannot hold: {fault}. {_RANGE_FIX}"
            )
        if not (self._allow_nan or self._is_verified or _is_finite(sample)):
            raise DataError(f"{type(self._block).__name__} gave NaN or infinity. {_NAN_FIX}")
        return sample

    def _augmented(self, sample: _Arrays, seed: int) -> _Arrays:
        # Copies, so that a change in place reaches neither the source nor the cache.
        given = {key: sample[key].astype(spec.dtype) for key, spec in self._specs.items()}
        result = self._block.augment(given.get(_BARE, given), np.random.default_rng(seed))
        name = f"{type(self._block).__name__}.augment"
        if result is None:
            raise DataError(f"{name} returned None. End it with `return sample`.")
        sample = _as_arrays(result)
        if fault := _misfit(self._specs, _layout(sample)):
            raise DataError(
                f"{name} gave a sample that {fault}, but `encode` gives {_described(self._specs)}. Keep the "
                "dtype, and keep the shape or set `pad_value`."
            )
        if fault := _lost(self._specs, _overflows(sample)):
            raise DataError(f"{name} gave values that a batch cannot hold: {fault}. {_RANGE_FIX}")
        if not (self._allow_nan or _is_finite(sample)):
            raise DataError(f"{name} gave NaN or infinity. {_NAN_FIX}")
        return sample


def _padded(arrays: Sequence[Array], spec: Spec) -> Tensor:
    largest = np.max([each.shape for each in arrays], axis=0).astype(int)
    batch = np.full((len(arrays), *largest), spec.pad or 0, spec.dtype)
    for index, each in enumerate(arrays):
        corner: list[int | slice] = [index, *map(slice, each.shape)]
        batch[tuple(corner)] = each
    return torch.from_numpy(batch)


def _lengths(block: "Block", cells: Cells) -> Ints:
    lengths = cells.visit(
        lambda row: require_whole("length(value)", block.length(cells[row]), 0),
        "have no length",
        "Correct these items, or the block's `length`.",
        progress=f"Measuring {cells.name}",
    )
    return np.array(lengths, np.int64)


class _Seen(NamedTuple):
    layout: _Layout
    is_finite: bool
    is_mixed: bool
    overflows: _Overflows


@dataclass(frozen=True)
class _Scan:
    """What each row that is looked at while building gives, in the order of the rows."""

    block: "Block"

    # By identity, since a block's fields may be arrays, which neither hash nor compare.
    def __hash__(self) -> int:
        return id(self.block)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Scan) and other.block is self.block

    def __call__(self, cells: Cells) -> dict[int, _Seen]:
        stride = 1 if cells.options.verify else max(1, len(cells) // _ROWS_SAMPLED)

        def look(row: int) -> _Seen | None:
            if row % stride:
                return None
            result = self.block.encode(cells[row])
            sample = _as_arrays(result)
            return _Seen(_layout(sample), _is_finite(sample), _is_mixed(result), _overflows(sample))

        found = cells.visit(
            look,
            "are not numbers",
            "Turn them into numbers, or use a block such as CategoryBlock.",
            progress=f"Checking {cells.name}",
            # Of a few rows that were looked at, none may be left once bad rows are dropped.
            key=self if stride == 1 else None,
        )
        return {row: each for row, each in enumerate(found) if each is not None}


def _as_arrays(result: object) -> _Arrays:
    if not isinstance(result, Mapping):
        return {_BARE: _as_array(result)}
    if not result or not all(isinstance(key, str) and key for key in result):
        raise DataError(f"{excerpt(result)} is not a dict of arrays by name")
    return {key: _as_array(each) for key, each in result.items()}


def _as_array(value: object) -> Array:
    if isinstance(value, Tensor):
        return np.asarray(as_numpy(value))
    try:
        array = np.array(value)
    except ValueError as error:
        hint = f". {_DICT_FIX}" if isinstance(value, tuple) else ""
        raise DataError(f"{excerpt(value)} has parts of different lengths{hint}") from error
    if array.dtype.kind not in _WIDE:
        raise DataError(f"{excerpt(value)} is not a number, an array or a tensor")
    return array


def _is_mixed(result: object) -> bool:
    """Whether it is a tuple such as `(ids, weights)`, which stacking would give one dtype."""
    if not isinstance(result, tuple) or not any(getattr(each, "ndim", 0) for each in result):
        return False
    return len({_as_array(each).dtype.kind.replace("u", "i") for each in result}) > 1


def _is_finite(sample: _Arrays) -> bool:
    return all(each.dtype.kind in "biu" or np.isfinite(each).all() for each in sample.values())


def _overflows(sample: _Arrays) -> _Overflows:
    """As in an `ArrayBlock`, a float may be rounded, but must not become infinite."""
    found = []
    for key, each in sample.items():
        if each.dtype.kind in "uf" and each.itemsize >= _INT64.dtype.itemsize:
            limits = _INT64 if each.dtype.kind == "u" else _FLOAT32
            if len(beyond := each[(np.abs(each) > each.dtype.type(limits.max)) & np.isfinite(each)]):
                found.append((key, limits.dtype.name, beyond[0].item()))
    return tuple(found)


def _lost(specs: dict[str, Spec], overflows: _Overflows) -> str | None:
    for key, dtype, value in overflows:
        if specs[key].dtype == dtype:
            return f"{value}{key and f' in {key!r}'} overflows {dtype}"
    return None


def _layout(sample: _Arrays) -> _Layout:
    return {
        key: ((key != _BARE and _NARROW.get(each.dtype)) or _WIDE[each.dtype.kind], each.shape)
        for key, each in sample.items()
    }


def _joined(*dtypes: str) -> str:
    """The dtype of a column whose rows have these."""
    joined = np.result_type(*dtypes)
    return _NARROW.get(joined) or _WIDE[joined.kind]


def _misfit(specs: dict[str, Spec], layout: _Layout) -> str | None:
    """The end of a sentence on how a sample differs from its column, if it does."""
    if layout.keys() != specs.keys():
        return "is no dict" if _BARE in layout else f"has the keys {listing(layout)}"
    for key, (dtype, shape) in layout.items():
        spec = specs[key]
        wanted = spec.shape or ()
        if shape != wanted and (spec.pad is None or len(shape) != len(wanted)):
            return f"has shape {_sides(shape)}{key and f' in {key!r}'}"
        if dtype != spec.dtype and 0 not in shape and _joined(dtype, str(spec.dtype)) != spec.dtype:
            return f"is {dtype}{key and f' in {key!r}'}"
    return None


def _described(specs: dict[str, Spec]) -> str:
    return " and ".join(
        f"{spec.dtype} of shape {_sides(spec.shape or ())}{key and f' in {key!r}'}"
        for key, spec in specs.items()
    )


def _sides(shape: Sequence[int | None]) -> str:
    return f"({', '.join('any' if side is None else str(side) for side in shape)})"


def _stamped(value: object) -> tuple[str, list[Stamp]] | None:
    """What changes with `value` or with a file that it names, and those files' stamps. `None` if it cannot be told.

    The row alone would not do, since a getter or a data set may give another value each time.
    """
    stream = io.BytesIO()
    pickler = _StampingPickler(stream)
    try:
        pickler.dump(value)
    except Exception:
        return None
    return f"{xxh3_128_hexdigest(stream.getvalue())} {pickler.files}", pickler.files


class _StampingPickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.files: list[Stamp] = []

    def persistent_id(self, part: object) -> bytes | None:
        if isinstance(part, str | os.PathLike):
            if stamp := named_blob(part).stamp():
                self.files.append(stamp)
            return os.fsdecode(part).encode(errors="surrogatepass")
        # A tensor's pickle holds its address, and all of the storage that it is a view of.
        return pickle.dumps((part.dtype, _as_array(part))) if isinstance(part, Tensor) else None
