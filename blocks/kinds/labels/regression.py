"""Targets that are numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from blocks.api.arrays import ArrayColumn, refuse_lossy_cast, require_shape
from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, Predicted, refuse_target_among_features
from blocks.api.numbers import numbers_of, refuse_values
from blocks.api.predictions import per_item, wrong_shape
from blocks.core.checks import require_whole
from blocks.core.errors import DataError, counted
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Member

REGRESSION = "regression"


@declaration
class RegressionBlock(Block):
    """Numbers to predict, always as float32: `[B]` for scalars, `[B, ...]` for arrays.

    With `n_out`, every row must hold that many numbers, and the batch is `[B, n_out]`.
    """

    n_out: int | None = None

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.n_out is not None:
            settle(self, n_out=require_whole("n_out", self.n_out))

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(REGRESSION, "float32", None if self.n_out is None else (self.n_out,)),)

    def make_encoder(self, cells: Cells) -> Encoder:
        refuse_target_among_features(cells)
        shape = cells.once(numbers_of).shape[1:]
        if self.n_out not in (None, math.prod(shape)):
            raise DataError(
                f"{cells.name}: n_out={self.n_out}, but each row holds "
                f"{counted(math.prod(shape), 'number')}. Correct `n_out`, or leave it out."
            )
        return RegressionEncoder(shape if self.n_out is None else (self.n_out,))


@saved_as("regression")
@dataclass(frozen=True)
class RegressionEncoder(Encoder):
    shape: tuple[int, ...]

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(REGRESSION, "float32", self.shape),)

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    def encode(self, cells: Cells) -> Column:
        array = cells.once(numbers_of)
        if len(self.shape) > 1 or math.prod(array.shape[1:]) != self.outputs:
            require_shape(cells, array, self.shape)
        problem = "have a value that is blank, NaN or infinite"
        refuse_values(cells, array, lambda values: ~np.isfinite(values), problem, "Give each a number.")
        refuse_lossy_cast(cells, array, "float32", "Rescale them, or take their logarithm.")
        return ArrayColumn(array, "float32", shape=self.shape)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        # Through its shortest spelling, float32's 0.1 comes back as 0.1 and not 0.10000000149.
        return list(members[0].float().numpy().astype(str).astype(np.float64).tolist())

    def decode_preds(self, preds: Any, predicted: Predicted) -> list[Any]:
        values = per_item(preds, predicted)
        if math.prod(values.shape[1:]) != self.outputs:
            raise wrong_shape(values, f"{counted(self.outputs, 'number')} per sample")
        return self.decode([values.reshape(len(values), *self.shape)], ())
