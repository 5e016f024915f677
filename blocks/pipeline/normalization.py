"""Measures the mean and the standard deviation for each `Normalize()` that was given none."""

from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
import torch

from blocks.api.normalize import Normalize
from blocks.api.renderer import Backend, Part
from blocks.api.transform import Transform
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.core.spec import ARRAY
from blocks.core.threads import sweep, with_progress
from blocks.pipeline.dataset import Dataset, Role
from blocks.pipeline.pipeline import Pipeline

_MOST_ROWS = 2048
_ROWS_AT_ONCE = 64
_MOST_CHUNKS = 32
_SMALLEST_STD = 1e-7
_MOST_COLOURS = 4


def with_statistics(train: Dataset, options: LoaderOptions) -> Pipeline:
    """The pipeline of `train`, in which every `Normalize` has its statistics."""
    pipeline = train.pipeline
    for owner, declared in train.pipeline.batch_lists.items():
        transforms = list(declared)
        for place, transform in enumerate(declared):
            if isinstance(transform, Normalize) and transform.mean is None:
                lists = pipeline.batch_lists
                before = {each: tuple(takewhile(_is_ready, lists[each])) for each in lists}
                dataset = replace(train, pipeline=pipeline.with_batch_lists(before), role=Role.PLAIN)
                transforms[place] = _measured(transform, dataset, _first_under(owner, pipeline), options)
                pipeline = pipeline.with_batch_lists({owner: transforms})
    return pipeline


def _is_ready(transform: Transform) -> bool:
    return not isinstance(transform, Normalize) or transform.mean is not None


def _first_under(owner: int | None, pipeline: Pipeline) -> Part:
    """The first member that one of the `batch_lists` works on."""
    parts = [pipeline.layout().parts[slot] for slot in pipeline.rendering(training=False).steps]
    owners = [part.block if part.block in pipeline.batch_lists else None for part in parts]
    return parts[owners.index(owner) if owner in owners else 0]


def _measured(normalize: Normalize, dataset: Dataset, part: Part, options: LoaderOptions) -> Normalize:
    # A fixed seed: the statistics belong to the data, and must be the same on every rank and in every run.
    generator = np.random.default_rng(0)
    if (chunks := dataset.chunks) is None:
        chosen = np.sort(generator.permutation(len(dataset))[:_MOST_ROWS])
    else:
        spread = np.unique(np.linspace(0, len(chunks.nbytes) - 1, _MOST_CHUNKS).astype(int))
        pool = np.concatenate([np.arange(*chunks.bounds[chunk : chunk + 2]) for chunk in spread])
        chosen = np.sort(generator.choice(pool, min(len(pool), _MOST_ROWS), replace=False))
    run = partial(sweep, workers=options.workers, label="Measuring", most=options.most_workers)
    counts, means, variances = [], [], []
    for start in with_progress(range(0, len(chosen), _ROWS_AT_ONCE), "Measuring for Normalize"):
        with dataset.holding(indices := chosen[start : start + _ROWS_AT_ONCE], 0, 0):
            staged = dataset.stage(indices, 0, 0, Backend(), run)
        if len(staged.indices):
            batch = dataset.finish(staged)[part.slot]
            for renderer in dataset.rendering.renderers:
                if part.slot in renderer.steps:
                    batch = renderer.channels_first(batch)
            if batch.ndim < 2 or not batch.is_floating_point():
                raise DataError(
                    "Normalize needs float inputs of shape [B, C, ...]. Use ArrayBlock(dtype=torch.float32)."
                )
            if normalize.axis is None and part.spec.kind == ARRAY:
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
