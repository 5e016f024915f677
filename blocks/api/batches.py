"""The batch as the user gets it: a tuple or one flat dict, and `WholeBatch`, which may make anything of it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor

from blocks.api.encoder import Encoder
from blocks.api.transform import Transform
from blocks.core.checks import require_callable
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.foreign import refuse_fastai
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import Batch


@saved_as("WholeBatch")
@declaration
class WholeBatch(Transform):
    """In `batch_tfms`: `function` gets the whole batch, targets too, and returns the batch that the loader gives.

    It comes after the other transforms, and runs on the loader's device in every split.
    """

    function: Callable[[Any], object]

    _rendered: ClassVar[bool] = False

    def __post_init__(self) -> None:
        refuse_fastai(self.function, "WholeBatch")
        if isinstance(self.function, Transform):
            raise DataError(
                f"WholeBatch takes a function of the batch, and {self.function._name} is a transform, which "
                "finds its own members. Put it in the list of transforms by itself."
            )
        require_callable("function", self.function)

    @property
    def _name(self) -> str:
        return f"WholeBatch({getattr(self.function, '__name__', type(self.function).__name__)})"

    def _apply(self, batch: object, lacks_targets: bool) -> object:
        try:
            result = self.function(batch)
        except Exception as error:
            hint = (
                " This loader has no targets, so its batches hold the inputs only." if lacks_targets else ""
            )
            error.add_note(f"Raised in {self._name}.{hint}")
            raise
        if result is None:
            raise DataError(f"{self._name} returned None. Return the batch, also if it was changed in place.")
        return result


@dataclass(frozen=True)
class DictLayout:
    """Where each member of a batch stands in the flat dict that named blocks give."""

    blocks: tuple[tuple[str | dict[str, str], ...], ...]
    """For each member of each block: its key, or for a dict, the key of each of its entries."""

    @classmethod
    def of(cls, names: Sequence[str], encoders: Sequence[Encoder]) -> Self:
        """It goes by all the blocks, so that inputs have the same keys with and without their targets."""
        uses = Counter(key for encoder in encoders for key in encoder.keys)
        blocks: list[tuple[str | dict[str, str], ...]] = []
        owners: dict[str, str] = {}
        for name, encoder in zip(names, encoders, strict=True):
            prefix = f"{name}_" if any(uses[key] > 1 for key in encoder.keys) else ""
            flat = {key: prefix + key for key in encoder.keys}
            for key in flat.values() or [name]:
                if owners.setdefault(key, name) != name:
                    raise DataError(
                        f"The blocks {excerpt(owners[key])} and {excerpt(name)} would both give the batch the "
                        f"key {excerpt(key)}. Rename the block that is called so, or either one if neither is."
                    )
            blocks.append(tuple(flat.values()) if len(encoder.specs) > 1 else (flat or name,))
        return cls(tuple(blocks))

    def flatten(self, members: Batch) -> dict[str, Tensor]:
        """`members` may lack the targets."""
        batch: dict[str, Tensor] = {}
        for keys, member in zip((keys for block in self.blocks for keys in block), members, strict=False):
            if isinstance(keys, str):
                batch[keys] = member
            else:
                for key, flat in keys.items():
                    batch[flat] = member[key]
        return batch

    def members(self, batch: Mapping[str, Tensor], n_inp: int) -> Batch:
        """The inverse of `flatten`. Keys that no block gives are passed over."""
        wanted = [
            [key for keys in block for key in ([keys] if isinstance(keys, str) else keys.values())]
            for block in self.blocks
        ]
        count = max([n_inp, *(place + 1 for place, keys in enumerate(wanted) if batch.keys() & keys)])
        if missing := [key for keys in wanted[:count] for key in keys if key not in batch]:
            raise DataError(
                f"The batch lacks {listing(missing)}. It is a dict of "
                f"{listing([key for keys in wanted for key in keys])}, as one_batch() gives it."
            )
        return tuple(
            batch[keys] if isinstance(keys, str) else {key: batch[flat] for key, flat in keys.items()}
            for block in self.blocks[:count]
            for keys in block
        )
