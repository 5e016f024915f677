"""Arrays, numbers to predict, and any kind of data that has no inspector of its own."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from blocks.core.sweep import sweep
from blocks.core.types import Array, run_in_turn
from blocks.fields.base import RowError
from blocks.inspection.check.findings import spread
from blocks.inspection.check.subject import Subject, Survey, key_of
from blocks.inspection.table import as_text

_ROWS_AT_ONCE = 64


def inspect(subject: Subject) -> Survey:
    keys, ends = np.zeros(len(subject), np.uint64), np.full((len(subject), 2), np.nan)
    errors: dict[int, str] = {}
    gaps: dict[int, str] = {}

    def read(row: int) -> None:
        try:
            values = sample(subject, row)
        except RowError as failure:
            errors[row] = str(failure.__cause__)
            return
        keys[row], finite = key_of(values.tobytes()), values[np.isfinite(values)].real
        if finite.size < values.size:
            gaps[row] = f"{values.size - finite.size} of {values.size} values"
        if finite.size:
            ends[row] = finite.min(), finite.max()

    workers = subject.workers if subject.parts[0].column.needs_workers else 0
    sweep(read, len(subject), workers=workers, label=f"Reading {subject.name}")
    spec = subject.encoder.specs[0]
    survey = Survey(subject, keys, facts={"Batch": str(spec)})
    survey.flag("fault", "cannot be loaded", errors, "Correct these items, or the code that reads them.")
    survey.flag("fault", "hold NaN or infinity", gaps, "One such value makes the loss NaN. Replace them.")
    known = ends[~np.isnan(ends[:, 0])]
    if known.size and spec.shape == ():
        survey.facts["Values"] = spread(known[:, 0])
        survey.caption = lambda row: as_text(ends[row, 0])
    elif known.size:
        survey.facts["Values"] = f"{known.min():.7g} to {known.max():.7g}"
    return survey


def sample(subject: Subject, row: int) -> Array:
    """One row's first member, with no padding. Raises `RowError`."""
    part, own = subject.locate(row)
    return _as_array(part.column.gather(np.array([own]), run_in_turn)[0])[0, ...]


def gathered(subject: Subject) -> Iterator[Array]:
    """Every row's first member, for a column in memory whose rows have one shape."""
    for part in subject.parts:
        rows = np.arange(len(part.cells))
        for start in rows[::_ROWS_AT_ONCE]:
            yield from _as_array(part.column.gather(rows[start : start + _ROWS_AT_ONCE], run_in_turn)[0])


def _as_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
