"""What `check` reports on arrays, on numbers to predict, and on any kind of data with no `survey` of its own."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from blocks.api.display import as_text
from blocks.api.encoder import RowError
from blocks.api.findings import BlockData, BlockReport, keys_of, spread
from blocks.api.numbers import as_numpy
from blocks.core.threads import sweep
from blocks.core.types import Array, run_in_turn

_VALUES_AT_ONCE = 1 << 18


def inspect(subject: BlockData) -> BlockReport:
    keys, ends = np.zeros(len(subject), np.uint64), np.full((len(subject), 2), np.nan)
    spans = _spans(subject)
    errors: dict[int, str] = {}

    def read(index: int) -> None:
        rows = spans[index]
        try:
            values = np.hstack([each.reshape(len(rows), -1) for each in _gather(subject, rows)])
        except RowError as failure:
            errors[rows.start] = str(failure.__cause__)
            return
        keys[rows] = keys_of(row.tobytes() for row in values)
        finite = np.where(np.isfinite(values), values.real, np.nan)
        ends[rows] = np.transpose(
            [pick.reduce(finite, axis=1, initial=np.nan) for pick in (np.fmin, np.fmax)]
        )

    sweep(read, len(spans), workers=subject.workers, label=f"Reading {subject.name}")
    spec = subject.encoder.specs[0]
    survey = BlockReport(subject, "Numbers", keys, facts={"Batch": str(spec)})
    survey.flag("fault", "cannot be loaded", errors, "Correct these items, or the code that reads them.")
    known = ends[~np.isnan(ends[:, 0])]
    if subject.encoder.keys:
        survey.facts["Tensors"] = ", ".join(subject.encoder.keys)
    elif known.size and spec.shape == ():
        survey.facts["Values"] = spread(known[:, 0])
        survey.caption = lambda row: as_text(ends[row, 0])
    elif known.size:
        survey.facts["Values"] = f"{known.min():.7g} to {known.max():.7g}"
    return survey


def sample(subject: BlockData, row: int) -> Array:
    """One row's first member."""
    return _gather(subject, range(row, row + 1))[0][0, ...]


def gathered(subject: BlockData) -> Iterator[Array]:
    """Every row's first member."""
    return (row for rows in _spans(subject) for row in _gather(subject, rows)[0])


def _spans(subject: BlockData) -> list[range]:
    """The rows to gather together: one at a time where a row may fail, or would be padded."""
    shape = subject.encoder.specs[0].shape
    is_plain = not subject.column.needs_workers and shape is not None and None not in shape
    step = 1 + _VALUES_AT_ONCE // max(math.prod(shape), 1) if is_plain else 1
    parts = pairwise(subject.bounds)
    return [range(at, min(at + step, stop)) for start, stop in parts for at in range(start, stop, step)]


def _gather(subject: BlockData, rows: range) -> list[Array]:
    """The first member of these rows: one array, or those of its dict."""
    part, first = subject.locate(rows.start)
    member = part.column.gather(np.arange(first, first + len(rows)), run_in_turn)[0]
    tensors = member.values() if isinstance(member, dict) else [member]
    return list(map(as_numpy, tensors))
