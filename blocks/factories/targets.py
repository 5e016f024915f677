"""The block for a target, where a factory was given no `y_block`."""

import re
from typing import TYPE_CHECKING

import numpy as np

from blocks.api.block import Block
from blocks.api.numbers import as_array, as_numpy, parse_numbers
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.types import Array, is_list
from blocks.kinds.labels.block import CategoryBlock, MultiCategoryBlock, RegressionBlock, is_indicator_table
from blocks.kinds.labels.classes import FEW_CLASSES
from blocks.kinds.tabular.columns import Kind, kind_of, words_of
from blocks.sources.containers import is_mapped, is_series

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_FEW_CODES = 3
_CLASS_NAME = re.compile(
    r"(.* )?(class|label|category|kind|type|species|digit|cluster|group|segment|code|status|id)(es|s)?"
)
_AMOUNT_NAME = re.compile(
    r"(.* )?(price|cost|amount|count|cnt|quantity|total|sales|revenue|income|salary|charge|age|weight|height"
    r"|length|distance|duration|second|minute|hour|day|year)s?|(n|num|number of) .*"
)


def block_for_array(y: object) -> Block:
    """Floats are numbers to predict, and anything else is a class."""
    if is_series(y) and y.dtype != object:
        return RegressionBlock() if y.dtype.kind == "f" else _classes(y)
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
    return RegressionBlock() if has_fractions else _classes(values)


def block_for_columns(targets: "DataFrame") -> Block:
    """The block for a table's targets, unless they could be read in two ways."""
    kinds = [kind_of(column, ()) for _, column in targets.items()]
    if len(kinds) > 1:
        if is_indicator_table(targets):
            return MultiCategoryBlock(encoded=True)
        if set(kinds) <= {Kind.INTEGERS, Kind.FRACTIONS}:
            return RegressionBlock()
        raise DataError(
            f"The targets {listing(targets.columns)} are not all numbers. Name one in `y_names`, or build a "
            "DataBlock with a block for each."
        )
    name, words = targets.columns[0], words_of(targets.columns[0])
    if kinds[0] is Kind.LEVELS:
        return CategoryBlock()
    if kinds[0] is Kind.DATES:
        raise DataError(
            f"The target {excerpt(name)} holds dates or times. Turn them into numbers to predict, or pass "
            "y_block=CategoryBlock if each is a class."
        )
    is_named_class = _CLASS_NAME.fullmatch(words) is not None
    if _AMOUNT_NAME.fullmatch(words) or (kinds[0] is Kind.FRACTIONS and not is_named_class):
        return RegressionBlock()
    numbers, stray = parse_numbers(targets.iloc[:, 0])
    distinct, repeats = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    # RegressionBlock refuses a stray word, which CategoryBlock would make a class.
    if stray.any() or not len(distinct) or (distinct % 1).any():
        return RegressionBlock()
    if kinds[0] is Kind.FRACTIONS or _are_amounts(distinct, repeats):
        if not is_named_class:
            return RegressionBlock()
    elif is_named_class or _are_classes(distinct):
        return CategoryBlock()
    raise _unclear(f"The target {excerpt(name)}", distinct)


def _classes(values: "Array | Series") -> Block:
    if values.dtype.kind in "iu":
        numbers = np.asarray(values.dropna() if is_series(values) else values)
        # Most labels lie in so short a range that they need no counting.
        if numbers.size and int(numbers.max()) - int(numbers.min()) > FEW_CLASSES:
            distinct, repeats = np.unique(numbers, return_counts=True)
            if len(distinct) > FEW_CLASSES and not _count_up(distinct) and _are_amounts(distinct, repeats):
                raise _unclear("The target", distinct)
    return CategoryBlock()


def _unclear(subject: str, distinct: Array) -> DataError:
    return DataError(
        f"{subject} holds {len(distinct)} distinct whole numbers, from {distinct[0]:.0f} to {distinct[-1]:.0f}, "
        "which may be classes or amounts. Pass y_block=CategoryBlock for classes, or y_block=RegressionBlock for "
        "a number to predict."
    )


def _count_up(distinct: Array) -> bool:
    """Whether numbers run from 0 or 1 with hardly a gap, as codes do."""
    return bool(distinct[0] in (0, 1) and len(distinct) >= 0.9 * (distinct[-1] - distinct[0] + 1))


def _are_classes(distinct: Array) -> bool:
    """From 0, a class's id is its value. From 1 to 5 may as well be stars, which ids would shift."""
    most = FEW_CLASSES if distinct[0] == 0 else _FEW_CODES
    return len(distinct) <= 2 or bool(len(distinct) <= most and (np.diff(distinct) == 1).all())


def _are_amounts(distinct: Array, repeats: Array) -> bool:
    """Codes come again and again, where many a price comes only once."""
    if len(distinct) <= 2 or (_count_up(distinct) and (len(distinct) <= _FEW_CODES or repeats.max() > 1)):
        return False
    lone = (repeats == 1).mean()
    return bool(lone > 0.5 or (len(distinct) > 5 * FEW_CLASSES and lone > 0.1))
