"""The base class of every block, and the block for a user's own function."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

from torch import Tensor

from blocks.core.checks import require_callable, require_flag
from blocks.core.lists import one_or_many
from blocks.core.spec import ARRAY, Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Size
from blocks.fields.base import Encoder
from blocks.fields.cells import Cells
from blocks.fields.own import fit_own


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
    _lazy: ClassVar[bool] = True
    """Whether values that are not paths may be large, and so are read with their batch, not while building."""

    def encode(self, value: Any) -> Any:
        """From a getter's value to a number, an array or a tensor."""
        return value

    def decode(self, sample: Tensor) -> Any:
        """From one sample of a batch to something that a person can read."""
        return sample

    def _specs(self) -> tuple[Spec, ...]:
        """What is known of the block's members before any data is seen."""
        return (Spec(ARRAY, pad=self.pad_value),)

    def _among(self, blocks: Sequence["Block"], position: int) -> Self:
        """This block as it acts at `position` among `blocks`. It refuses company that cannot work."""
        return self

    def _getter(self) -> Callable[[Any], Any] | None:
        """The getter of a block that names its own columns."""
        return None

    def _framing(self) -> tuple[Size | None, bool]:
        """For images: the size that the block itself asks for, and whether it draws apart from the others."""
        return None, False

    def _fit(self, cells: Cells) -> Encoder:
        return fit_own(self, cells)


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
