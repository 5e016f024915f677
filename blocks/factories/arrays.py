"""Loaders from arrays that are already in memory, or memory-mapped."""

from collections.abc import Sized
from functools import partial
from typing import Self, Unpack

from blocks.core.checks import bad_value
from blocks.core.options import LoaderKeywords, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import is_list
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import (
    BlockLike,
    Transforms,
    factory,
)
from blocks.factories.targets import block_for_array
from blocks.kinds.array.block import ArrayBlock
from blocks.sources.getters import ItemGetter
from blocks.sources.source import Zipped
from blocks.sources.splitters import Splitter, factory_splitter


@strict
class ArrayDataLoaders(DataLoaders):
    """Loaders for NumPy arrays and tensors."""

    @classmethod
    @takes_loader_options
    @factory
    def from_arrays(
        cls,
        x: Sized,
        y: Sized,
        y_block: BlockLike | None = None,
        valid_pct: float | None = None,
        *,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        batch_tfms: Transforms | None = None,
        allow_nan: bool = False,
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        """Inputs `x` and targets `y`, with one row per sample along the first axis of each.

        Args:
            x: An array, a tensor or a list, which is read as `ArrayBlock` reads it.
            y: The targets, as many as there are inputs.
            y_block: The targets' block. By default floats are numbers to predict, and integers, bools and strings
                are classes. Scattered integers that seldom repeat, such as prices, are refused until it is given.
            batch_tfms: Transforms of each batch of inputs, such as `Normalize()`.
            allow_nan: Whether NaN and infinity in `x` are let through.
        """
        for name, column in (("x", x), ("y", y)):
            if not (is_list(column) or isinstance(column, range) or len(getattr(column, "shape", ()))):
                raise bad_value(name, column, "an array, a tensor or a list, with one row per sample")
            if hasattr(column, "toarray"):
                raise bad_value(name, column, "a dense array", f"Pass {name}.toarray().")
        source = Zipped(x, y)
        block = DataBlock(
            (ArrayBlock(allow_nan=allow_nan), block_for_array(y) if y_block is None else y_block),
            get_x=ItemGetter(0),
            get_y=ItemGetter(1),
            splitter=factory_splitter(
                splitter, valid_pct=valid_pct, test_pct=test_pct, seed=options.get("seed")
            ),
            batch_tfms=batch_tfms,
        )
        return partial(cls.from_dblock, block, source, **options)
