"""Finds out whether a user's data set gives another item each time that it is asked for the same one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from blocks.assembly.binding import Field
from blocks.core.errors import DataError
from blocks.fields.array import ArrayBlock
from blocks.fields.block import Block, TransformBlock
from blocks.fields.own import fit_own
from blocks.sources.rows import Lazy, Rows

# A change that comes half the time passes this many reads less than once in a hundred.
_READS = 8


def allow_for_random_items(fields: Sequence[Field], blocks: Sequence[Block], rows: Rows) -> list[Field]:
    """`fields`, with a random array read anew for each batch. Each block reads the item for itself."""
    has_fixed_labels = len(fields) == 2 and fields[0].lazy and hasattr(rows.unwrapped[0], "targets")
    varying = _varying(fields, rows) if rows.is_data_set and not has_fixed_labels else []
    if len(varying) > 1:
        raise DataError(
            f"The data set changes the values of {' and '.join(fields[place].name for place in varying)} at "
            "random. Each block reads the item for itself, so they would not match. Turn the data set's own "
            "augmentation off, and put it in item_tfms or batch_tfms, which move targets with their images."
        )
    allowed = list(fields)
    for place in (place for place in varying if not fields[place].lazy):
        if blocks[place] == ArrayBlock():
            allowed[place] = replace(fields[place], lazy=True, encoder_for=partial(fit_own, TransformBlock()))
        else:
            raise DataError(
                f"The data set changes the values of {fields[place].name} at random, but that block reads "
                "them once, so every epoch would get the same. For new ones each time, use TransformBlock. To "
                "draw them once, pass [data_set[row] for row in range(len(data_set))] as the source."
            )
    return allowed


def _varying(fields: Sequence[Field], rows: Rows) -> list[int]:
    seen: list[set[Any]] = [set() for _ in fields]
    try:
        for _ in range(_READS):
            item = Lazy(rows, None)[0]
            for each, values in zip(fields, seen, strict=True):
                value = np.asarray(item if each.getter is None else each.getter(item))
                values.add(None if value.dtype == object else hash(value.tobytes()))
    except Exception:
        # Whoever reads this row next meets the same error, and reports it with the row's name.
        return []
    return [place for place, values in enumerate(seen) if len(values) > 1]
