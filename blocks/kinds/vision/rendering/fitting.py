"""Measures the statistics of a `Normalize()` that was given none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from blocks.api.encoder import Column, RowError
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.threads import sweep
from blocks.core.types import Run, run_in_turn
from blocks.kinds.vision.imaging.decode import ImageDecoder
from blocks.kinds.vision.pictures import PictureColumn
from blocks.kinds.vision.rendering.painting import Backend
from blocks.kinds.vision.rendering.route import Step
from blocks.kinds.vision.rendering.scene import same_shape
from blocks.kinds.vision.rendering.staging import Framing
from blocks.kinds.vision.transforms.normalize import Normalize
from blocks.pipeline.dataset import Dataset, Role
from blocks.pipeline.pipeline import Pipeline

# Where looking at a row means loading it, only this many are compared.
_MOST_LOADED = 32


def with_same_images(framings: Sequence[Framing], columns: Sequence[Column]) -> tuple[Framing, ...]:
    """`framings`, in which such a target has the role "same"."""
    pairs = list(zip(framings, columns, strict=True))
    inputs = [column for framing, column in pairs if framing.role == "input"]
    return tuple(
        replace(framing, role="same")
        if framing.role == "target" and any(_are_same(each, column) for each in inputs)
        else framing
        for framing, column in pairs
    )


def _are_same(first: Column, second: Column) -> bool:
    if not (isinstance(first, PictureColumn) and isinstance(second, PictureColumn)):
        return False
    if _form(first) is None or _form(first) != _form(second):
        return False
    ours, theirs = first.pictures, second.pictures
    count = len(ours.headers)
    loads = any(each.is_lazy or each.is_stack or each.opening.reader for each in (ours, theirs))
    compared = 0
    for row in (
        np.unique(np.linspace(0, count - 1, _MOST_LOADED).astype(int)).tolist() if loads else range(count)
    ):
        try:
            sources = ours.source(row), theirs.source(row)
        except Exception:
            # Whoever reads this row next meets the same error, and reports it with the row's name.
            continue
        if not _equal(*sources):
            return False
        compared += 1
    return compared > 0


def _form(column: PictureColumn) -> Any:
    """What, beside its source, decides an image's values."""
    decoder = column.decoder
    return (decoder.channels, decoder.value_range) if isinstance(decoder, ImageDecoder) else None


def _equal(first: Any, second: Any) -> bool:
    if first is second or isinstance(first, str | bytes) or isinstance(second, str | bytes):
        return first is second or (type(first) is type(second) and first == second)
    return np.array_equal(first, second)


# Where learning a row's size means loading it, only this many are looked at.


def require_register(train: Dataset) -> None:
    """Loads one row whose images differ in size, if a function gets them so.

    Only all rows together tell whether two inputs are one picture: unrelated photos may share a shape by chance.
    """
    columns: Any = train.table.columns
    for scene in train.staging.scenes:
        if scene.leader is None or not any(isinstance(stage, Step) for stage in scene.route.early):
            continue
        pair = columns[scene.leader.block], columns[scene.views[0].block]
        rows = train.table.rows_of(train.samples)
        if any(column.sizes is None for column in pair):
            rows = rows[:: -(-len(rows) // _MOST_LOADED) or 1]
        # Whoever loads a bad row reports it, or skips it.
        with suppress(RowError), torch.device("cpu"):
            first, second = (column.open(rows, run_in_turn).sizes for column in pair)
            row = rows[(first != second).any(axis=1)][:1]
            if len(row) and (scene.is_target or same_shape(first, second).all()):
                draws = Draws.for_rows(0, 0, np.zeros(1, int))
                replace(scene, is_target=True).stage(columns, row, draws, Backend(), run_in_turn)


_MOST_ROWS = 2048
_ROWS_AT_ONCE = 64
_SMALLEST_STD = 1e-7
_MOST_COLOURS = 4


def with_statistics(train: Dataset, workers: int) -> Pipeline:
    """The pipeline of `train`, in which every `Normalize` has its statistics."""
    transforms = list(train.pipeline.batch_tfms)
    for place, transform in enumerate(transforms):
        if isinstance(transform, Normalize) and transform.mean is None:
            before = train.pipeline.with_batch_tfms(transforms[:place])
            transforms[place] = _measured(
                transform, replace(train, pipeline=before, role=Role.PLAIN), workers
            )
    return train.pipeline.with_batch_tfms(transforms)


def _measured(normalize: Normalize, dataset: Dataset, workers: int) -> Normalize:
    slot = min(dataset.staging.routes, default=0)
    # A fixed seed: the statistics belong to the data, and must be the same on every rank and in every run.
    chosen = np.sort(np.random.default_rng(0).permutation(len(dataset))[:_MOST_ROWS])
    run: Run = lambda task, count: sweep(task, count, workers=workers, label="Measuring")  # noqa: E731
    counts, means, variances = [], [], []
    for start in range(0, len(chosen), _ROWS_AT_ONCE):
        staged = dataset.stage(chosen[start : start + _ROWS_AT_ONCE], 0, 0, Backend(), run)
        if len(staged.indices):
            batch = dataset.finish(staged)[slot]
            if batch.ndim < 2 or not batch.is_floating_point():
                raise DataError(
                    "Normalize needs float inputs of shape [B, C, ...]. Use ArrayBlock(dtype=torch.float32)."
                )
            if normalize.axis is None and not dataset.staging.scenes:
                _require_channels_first(batch.shape[1:])
            batch = batch.movedim(normalize._axis_in(batch.shape), 1)
            variance, mean = torch.var_mean(batch.double(), dim=[0, *range(2, batch.ndim)], correction=0)
            counts.append(len(batch))
            means.append(mean.numpy())
            variances.append(variance.numpy())
    centre = np.average(means, axis=0, weights=counts)
    std = np.sqrt(np.average(np.array(variances) + (np.array(means) - centre) ** 2, axis=0, weights=counts))
    if not np.isfinite(std).all():
        raise DataError(
            "Normalize() cannot measure inputs that hold NaN or infinity. Replace those, or give statistics."
        )
    return Normalize(centre, np.where(std < _SMALLEST_STD, 1.0, std), axis=normalize.axis)


def _require_channels_first(shape: tuple[int, ...]) -> None:
    """Only the shape of a picture says where its channels are. `[T, F]` is as usual as `[C, T]`."""
    first, *others = shape
    is_picture = len(others) > 1 and (first < min(others) or first <= _MOST_COLOURS)
    if others and first > 1 and not is_picture:
        raise DataError(
            f"Normalize() cannot tell which axis of [B, {', '.join(map(str, shape))}] holds the channels or "
            f"features. Pass Normalize(axis=-1) for the last, of {shape[-1]}, as in [B, time, features], or "
            f"Normalize(axis=1) for the {first}. For one mean over all, add an axis of one channel: x[:, None]."
        )
