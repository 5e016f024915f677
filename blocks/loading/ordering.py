"""From the loader options to the epoch plan of one split."""

from typing import Any

import numpy as np

from blocks.core.checks import bad_value
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.core.plan import Plan
from blocks.core.types import Floats, Ints
from blocks.dataset import Dataset, Role
from blocks.sources.containers import is_frame
from blocks.sources.tables import find_column


def plan_for(dataset: Dataset, options: LoaderOptions) -> Plan:
    if dataset.role is not Role.TRAIN:
        return Plan(len(dataset), options.val_bs or options.bs)
    return Plan(
        len(dataset),
        options.bs,
        options.shuffle,
        options.shuffle if options.drop_last is None else options.drop_last,
        None if options.weights is None else _weights(dataset, options.weights),
        _lengths(dataset) if options.bucket else None,
    )


def _lengths(dataset: Dataset) -> Ints:
    rows = dataset.table.rows_of(dataset.samples)
    lengths = [
        column.lengths[rows if column.parents is None else dataset.samples]
        for column in dataset.table.columns[: dataset.pipeline.n_inp]
        if column.lengths is not None
    ]
    if not lengths:
        raise DataError(
            "bucket=True batches texts of like length, but no input is a TextBlock. Leave it out."
        )
    total: Ints = np.sum(lengths, axis=0)
    return total


def _weights(dataset: Dataset, given: Any) -> Floats:
    rows = dataset.table.rows_of(dataset.samples)
    if isinstance(given, str) and given == "balanced":
        return _balanced(dataset, rows)
    source = dataset.table.rows.source
    wanted = '"balanced", the name of a column, or one number for each row of the source'
    if isinstance(given, str):
        if not is_frame(source):
            raise bad_value("weights", given, wanted, "The source is not a table, so it has no columns.")
        given = source[find_column(source, given, "weights")].replace("", "nan")
    try:
        stated = np.array(given.tolist() if hasattr(given, "tolist") else list(given), dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"`weights` must be {wanted}, but: {error}") from error
    if stated.shape != (len(source),):
        raise DataError(
            f"`weights` has shape {list(stated.shape)}, but the source has {len(source)} rows. Give one weight "
            "for each, in the source's order; those of validation rows are not used."
        )
    weights: Floats = stated[dataset.table.rows.positions[rows]]
    for index in np.flatnonzero(~np.isfinite(weights) | (weights < 0)):
        where = dataset.table.rows.where(rows[index])
        raise DataError(f"`weights` must be finite and not negative, but {where} has {weights[index]}.")
    if not weights.any():
        raise DataError("`weights` is 0 for every training row, so none could be drawn.")
    return weights


def _balanced(dataset: Dataset, rows: Ints) -> Floats:
    for column in dataset.table.columns[dataset.pipeline.n_inp :]:
        if column.classes is not None:
            classes = column.classes[rows]
            weights: Floats = 1 / np.bincount(classes)[classes]
            return weights
    raise DataError(
        'weights="balanced" needs one class for each row, but no target is a CategoryBlock. '
        "Give one weight for each row instead."
    )
