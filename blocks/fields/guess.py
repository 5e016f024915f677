"""The block for a target, where a factory was given no `y_block`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.core.errors import DataError, excerpt, listing
from blocks.core.lists import is_list
from blocks.core.types import Array
from blocks.fields.block import Block
from blocks.fields.category import CategoryBlock
from blocks.fields.classes import FEW_CLASSES
from blocks.fields.multi_category import MultiCategoryBlock, is_indicator_table
from blocks.fields.numbers import as_array, as_numpy, parse_numbers
from blocks.fields.regression import RegressionBlock
from blocks.fields.tabular.kinds import Kind, kind_of
from blocks.sources.containers import is_series
from blocks.sources.mapped import is_mapped

if TYPE_CHECKING:
    from pandas import DataFrame

_FEW_CODES = 3


def block_for_array(y: Any) -> Block:
    """Floats are numbers to predict, and anything else is a class."""
    if is_series(y) and y.dtype != object:
        return RegressionBlock() if y.dtype.kind == "f" else CategoryBlock()
    if is_list(y) and len(y) and is_mapped(y[0]):
        y = y[:1]
    values = as_array(list(y) if is_series(y) or is_list(y) else as_numpy(y))
    if values is not None and values.dtype.kind == "f":
        return RegressionBlock()
    if values is None or np.prod(values.shape[1:]) != 1:
        raise DataError(
            "`y` has several values per row, so say what they are: y_block=MultiCategoryBlock(encoded=True) "
            "for 0/1 columns, MultiCategoryBlock for lists of labels, RegressionBlock for numbers to "
            "predict, or ArrayBlock to keep them as they are. For one-hot classes, pass y.argmax(1)."
        )
    has_fractions = values.dtype == object and any(
        isinstance(value, float) and value % 1 > 0 for value in values.flat
    )
    return RegressionBlock() if has_fractions else CategoryBlock()


def block_for_columns(targets: "DataFrame") -> tuple[Block, str | None]:
    """The block for a table's targets; and, if they could have been read another way, words that say so."""
    kinds = [kind_of(column, ()) for _, column in targets.items()]
    if len(kinds) > 1:
        if is_indicator_table(targets):
            return MultiCategoryBlock(encoded=True), None
        if set(kinds) <= {Kind.INTEGERS, Kind.FRACTIONS}:
            return RegressionBlock(), None
        raise DataError(
            f"The targets {listing(targets.columns)} are not all numbers. Name one in `y_names`, or build a "
            "DataBlock with a block for each."
        )
    if kinds[0] is not Kind.INTEGERS:
        return RegressionBlock() if kinds[0] is Kind.FRACTIONS else CategoryBlock(), None
    numbers, stray = parse_numbers(targets.iloc[:, 0])
    distinct, repeats = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    count = len(distinct)
    # RegressionBlock refuses a stray word, which CategoryBlock would make a class.
    is_few = _are_classes(distinct, repeats) and not stray.any()
    guess, other = (CategoryBlock, RegressionBlock) if is_few else (RegressionBlock, CategoryBlock)
    return guess(), (
        f"The target {excerpt(targets.columns[0])} holds {count} distinct whole numbers, so it is taken as "
        f"{'classes' if is_few else 'a number to predict (regression)'}. Pass y_block={guess.__name__} to "
        f"confirm that, or y_block={other.__name__}."
    )


def _are_classes(distinct: Array, repeats: Array) -> bool:
    """A short table has few distinct prices too, but they neither come again nor count up like codes."""
    if len(distinct) > FEW_CLASSES:
        return False
    are_codes = (np.diff(distinct) == 1).all() and (len(distinct) <= _FEW_CODES or repeats.max() > 1)
    return bool(are_codes or repeats.sum() >= 2 * len(distinct))
