"""The base class of every block."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from blocks.core.spec import Spec
from blocks.core.strict import declaration
from blocks.fields.base import Encoder
from blocks.fields.cells import Cells


@declaration
class Block:
    """A frozen declaration of one column."""

    _lazy: ClassVar[bool] = True
    """Whether values that are not paths may be large, and so are read when their batch is, not while building."""

    def _specs(self) -> tuple[Spec, ...]:
        """What is known of the block's members before any data is seen."""
        return (Spec("array"),)

    def _among(self, blocks: Sequence["Block"], position: int) -> Self:
        """This block as it acts at `position` among `blocks`. It refuses company that cannot work."""
        return self

    def _getter(self) -> Callable[[Any], Any] | None:
        """The getter of a block that names its own columns."""
        return None

    def _fit(self, cells: Cells) -> Encoder:
        raise NotImplementedError
