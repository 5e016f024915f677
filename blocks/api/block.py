"""The base class of every block, and the block for a user's own function."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, Predicted, RowError
from blocks.api.predictions import per_item, require_count
from blocks.api.renderer import RenderOptions
from blocks.api.segments import shared_segments
from blocks.core.checks import require_callable, require_flag
from blocks.core.errors import DataError, excerpt
from blocks.core.spec import ARRAY, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member, Run, is_list, one_or_many
from blocks.sources.containers import value_at

# With verify=False, this many rows decide the dtype and the shape.
_ROWS_SAMPLED = 16
_DTYPES = {"b": "int64", "i": "int64", "u": "int64", "f": "float32", "c": "complex64"}
_WIDENING = ["int64", "float32", "complex64"]
_NAN_FIX = (
    "Fill them, as with numpy.nan_to_num. If the model masks them, pass allow_nan=True to TransformBlock, or "
    "set allow_nan = True in your subclass of Block."
)


@dataclass(frozen=True)
class _Survey:
    """The dtype and shape of each row that is looked at while building, and whether it is finite."""

    block: Any

    def __hash__(self) -> int:
        return id(self.block)

    def __call__(self, cells: Cells) -> dict[int, tuple[str, tuple[int, ...], bool]]:
        stride = 1 if cells.options.verify else max(1, len(cells) // _ROWS_SAMPLED)
        found = {}

        def look(row: int) -> None:
            if row % stride == 0:
                sample = _as_array(self.block.encode(cells[row]))
                found[row] = (_DTYPES[sample.dtype.kind], sample.shape, bool(np.isfinite(sample).all()))

        cells.visit(
            look,
            "are not numbers",
            "Turn them into numbers, or use a block such as CategoryBlock.",
            progress=f"Checking {cells.name}",
        )
        return found


def fit_own(block: Any, cells: Cells) -> Encoder:
    found = cells.once(_Survey(block))
    dtype = max((dtype for dtype, *_ in found.values()), key=_WIDENING.index)
    shapes = Counter(found[row][1] for row in sorted(found))
    usual = shapes.most_common(1)[0][0]
    shape = usual if block.pad_value is None else (None,) * len(usual)
    if block.pad_value is not None and not float(block.pad_value).is_integer():
        dtype = max(dtype, "float32", key=_WIDENING.index)
    return OwnEncoder(block, Spec(ARRAY, dtype, shape, block.pad_value), bool(block.allow_nan))


@saved_as("own block")
@dataclass(frozen=True)
class OwnEncoder(Encoder):
    block: Any
    spec: Spec
    allow_nan: bool = True

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (self.spec,)

    def encode(self, cells: Cells) -> Column:
        found = cells.once(_Survey(self.block))
        faults = {row: fault for row in sorted(found) if (fault := _misfit(self.spec, *found[row][:2]))}
        if faults:
            fitting = next(
                (f", as {cells.rows.where(row)} is" for row in sorted(found) if row not in faults), ""
            )
            problem = f"are not {self.spec.dtype} of shape {_sides(self.spec.shape or ())}{fitting}"
            fix = "Give all rows one shape, or pad them in a subclass of Block that sets `pad_value`."
            cells.refuse(list(faults), problem, fix, faults.__getitem__)
        if not self.allow_nan and (gaps := [row for row in sorted(found) if not found[row][2]]):
            cells.refuse(gaps, "hold NaN or infinity", _NAN_FIX, lambda row: excerpt(cells[row]))
        return _OwnColumn(self, cells.values, refuses_nan=not (self.allow_nan or cells.options.verify))

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        return [self.block.decode(sample) for sample in members[0]]

    def decode_preds(self, preds: Any, predicted: Predicted) -> list[Any]:
        if shared_segments(predicted.columns) is not None:
            return self.decode([per_item(preds, predicted)], ())
        # Each batch may be padded to a shape of its own, so they are not joined.
        samples = [sample for batch in (preds if is_list(preds) else [preds]) for sample in batch]
        require_count(len(samples), predicted)
        return self.decode([samples], ())


class _OwnColumn(Column):
    needs_workers = True

    def __init__(self, encoder: OwnEncoder, values: Any, *, refuses_nan: bool) -> None:
        self._block, self._spec, self._values = encoder.block, encoder.spec, values
        self._refuses_nan = refuses_nan

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        samples: list[Any] = [None] * len(rows)
        run(lambda index: samples.__setitem__(index, self._load(int(rows[index]))), len(rows))
        largest = np.max([sample.shape for sample in samples], axis=0).astype(int)
        batch: Any = np.full((len(rows), *largest), self._spec.pad or 0, self._spec.dtype)
        for index, sample in enumerate(samples):
            batch[(index, *(slice(side) for side in sample.shape))] = sample
        return (torch.from_numpy(batch),)

    def _load(self, row: int) -> Array:
        try:
            sample = _as_array(self._block.encode(value_at(self._values, row)))
            if fault := _misfit(self._spec, _DTYPES[sample.dtype.kind], sample.shape):
                raise DataError(
                    f"{type(self._block).__name__} gave a sample that {fault}, but the column was found to be "
                    f"{self._spec}. Return one dtype and shape, or build with verify=True, which looks at all rows."
                )
            if self._refuses_nan and not np.isfinite(sample).all():
                raise DataError(f"{type(self._block).__name__} gave NaN or infinity. {_NAN_FIX}")
        except Exception as error:
            raise RowError(row) from error
        return sample


def _misfit(spec: Spec, dtype: str, shape: tuple[int, ...]) -> str | None:
    wanted = spec.shape or ()
    if len(shape) != len(wanted) or any(
        side not in (None, got) for side, got in zip(wanted, shape, strict=True)
    ):
        return f"has shape {_sides(shape)}"
    return f"is {dtype}" if _WIDENING.index(dtype) > _WIDENING.index(spec.dtype or "") else None


def _sides(shape: Sequence[int | None]) -> str:
    return f"({', '.join('any' if side is None else str(side) for side in shape)})"


def _as_array(value: Any) -> Array:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    try:
        array = np.array(value)
    except ValueError as error:
        raise DataError(f"{excerpt(value)} has parts of different lengths") from error
    if array.dtype.kind not in _DTYPES:
        raise DataError(f"{excerpt(value)} is not a number, an array or a tensor")
    return array


@saved_as("Block")
@declaration
class Block:
    """A frozen declaration of one column. Extend it for a kind of data of your own.

    Override `encode`, and if you like `decode` and `pad_value`. `encode` runs on the workers whenever a
    sample is loaded, and once for every row while building, which fixes the column's dtype and shape.
    """

    pad_value: ClassVar[float | None] = None
    """What pads samples of different shapes to the largest in their batch. With `None` they are refused."""
    allow_nan = False
    """Whether `encode` may give NaN or infinity, for a model that masks them."""
    loads_lazily: ClassVar[bool] = True
    """Whether values that are not paths may be large, and so are read with their batch, not while building."""
    reads_text: ClassVar[bool] = False
    """Whether a string is the value itself, and not the name of a file."""
    has_classes: ClassVar[bool] = False
    """Whether each value is one of a few classes."""

    def encode(self, value: Any) -> Any:
        """From a getter's value to a number, an array or a tensor."""
        return value

    def decode(self, sample: Tensor) -> Any:
        """From one sample of a batch to something that a person can read."""
        return sample

    def declared_specs(self) -> tuple[Spec, ...]:
        """What is known of the block's members before any data is seen."""
        return (Spec(ARRAY, pad=self.pad_value),)

    def among(self, blocks: Sequence["Block"], position: int) -> Self:
        """This block as it acts at `position` among `blocks`. It refuses company that cannot work."""
        return self

    def for_random_values(self) -> "Block | None":
        """The block that takes this one's place where a data set draws its values anew, if there can be one."""
        return self if self.loads_lazily else None

    def default_getter(self) -> Callable[[Any], Any] | None:
        """The getter of a block that names its own columns."""
        return None

    def render_options(self, is_input: bool) -> RenderOptions | None:
        """For a block whose members a `Renderer` makes: which one, and what it is to know."""
        return None

    def make_encoder(self, cells: Cells) -> Encoder:
        return fit_own(self, cells)


@saved_as("TransformBlock")
@declaration
class TransformBlock(Block):
    """Whatever `type_tfms`, a function or a list of them, makes of each value: a number, an array or a tensor.

    The column is float32 if any of its values is floating, and int64 otherwise. NaN and infinity are refused
    unless `allow_nan`.
    """

    type_tfms: Callable[[Any], Any] | Sequence[Callable[[Any], Any]] | None = None
    _: KW_ONLY
    allow_nan: bool = False

    def __post_init__(self) -> None:
        require_flag("allow_nan", self.allow_nan)
        settle(
            self, type_tfms=tuple(require_callable("type_tfms", each) for each in one_or_many(self.type_tfms))
        )

    def encode(self, value: Any) -> Any:
        """`value` after each of `type_tfms` in turn."""
        for function in one_or_many(self.type_tfms):
            value = function(value)
        return value
