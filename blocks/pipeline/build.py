"""The steps from a declaration to data sets: collect, split, fit, bind, and measure what `Normalize()` needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from numbers import Number

import numpy as np
import torch

from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.api.normalize import Normalize
from blocks.api.renderer import Backend, Part
from blocks.api.transform import Transform, ValidOnly
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.core.spec import ARRAY
from blocks.core.threads import sweep, with_progress
from blocks.core.types import Ints
from blocks.pipeline.binding import BuildLog, bind, cells_of
from blocks.pipeline.dataset import Dataset, Role
from blocks.pipeline.declaration import Declaration, has_own_lists
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.reading import Reading
from blocks.pipeline.splits import Splits
from blocks.pipeline.values import Field, allow_for_random_items
from blocks.sources.containers import is_blank
from blocks.sources.source import Source


def build(
    declaration: Declaration, source: object, options: LoaderOptions, build_log: BuildLog
) -> list[Dataset]:
    """The training and validation sets, and the test set if there is one."""
    datasets = bind_splits(*split_rows(declaration, source, options), options, build_log)
    return refit(datasets, datasets[0].pipeline, options)


def split_rows(
    declaration: Declaration, source: object, options: LoaderOptions
) -> tuple[Declaration, Source, Splits]:
    """The declaration with its reading fitted, the source's rows, and their splits."""
    rows = declaration.reading.collect(source)
    declaration = replace(declaration, reading=declaration.reading.fitted(rows))
    return declaration, rows, splits_of(declaration, source, rows, options)


def splits_of(declaration: Declaration, source: object, rows: Source, options: LoaderOptions) -> Splits:
    fields = [
        Field(
            name,
            getter,
            block.loads_lazily,
            place >= declaration.n_inp,
            block.make_encoder,
            block.declared_specs(),
        )
        for place, (name, getter, block) in enumerate(
            zip(declaration.names, declaration.reading.getters, declaration.blocks, strict=True)
        )
    ]
    return Splits.of(declaration.splitter, declaration.blocks, fields, source, rows, options)


def bind_splits(
    declaration: Declaration, rows: Source, splits: Splits, options: LoaderOptions, build_log: BuildLog
) -> list[Dataset]:
    """The data sets of a declaration whose reading is fitted. No transform has run yet."""
    reading = declaration.reading
    fields = allow_for_random_items(splits.fields, declaration.blocks, rows)
    labelled = dict(splits.rows)
    unlabelled = None
    if "test" in labelled and (splits.test_is_unlabelled or _has_no_labels(fields, rows, labelled, options)):
        unlabelled = rows.take(labelled.pop("test"))
    bound = bind(fields, rows, labelled, options, build_log)
    pipeline = Pipeline(
        bound.encoders,
        declaration.names,
        tuple(each.lazy for each in fields),
        declaration.render_options,
        reading,
        declaration.n_inp,
        declaration.item_tfms,
        declaration.batch_tfms,
        declaration.keys,
    )
    fitted = dict(enumerate(pipeline.render_options))
    for renderer in pipeline.rendering(training=True).renderers:
        fitted |= renderer.fitted(bound.table.columns)
    pipeline = replace(pipeline, render_options=tuple(fitted.values()))
    datasets = [
        Dataset.of(pipeline, bound.table, part, Role.TRAIN if name == "train" else Role.PLAIN, options)
        for name, part in bound.splits.items()
    ]
    if unlabelled is not None:
        datasets.append(
            bind_new(
                pipeline,
                replace(reading, getters=reading.getters[: declaration.n_inp]),
                unlabelled,
                options,
                build_log,
            )
        )
    return datasets


def bind_new(
    pipeline: Pipeline,
    reading: Reading,
    rows: Source,
    options: LoaderOptions,
    build_log: BuildLog,
    role: Role = Role.PLAIN,
) -> Dataset:
    """A fitted pipeline on new rows, for as many blocks as `reading` has getters."""

    def fitted(encoder: Encoder) -> Callable[[Cells], Encoder]:
        return lambda cells: encoder

    fields = [
        Field(
            pipeline.names[place],
            getter,
            pipeline.lazy[place],
            place >= pipeline.n_inp,
            fitted(pipeline.encoders[place]),
            pipeline.encoders[place].specs,
        )
        for place, getter in enumerate(reading.getters)
    ]
    table = bind(fields, rows, {}, options, build_log).table
    return Dataset.of(pipeline, table, np.arange(len(table.rows)), role, options)


def refit(datasets: Sequence[Dataset], pipeline: Pipeline, options: LoaderOptions) -> list[Dataset]:
    """The data sets under `pipeline`, once its transforms are checked and have their statistics."""
    train = replace(datasets[0], pipeline=pipeline)
    check_transforms(train)
    pipeline = with_statistics(train, options)
    return [replace(dataset, pipeline=pipeline) for dataset in datasets]


def check_transforms(train: Dataset) -> None:
    pipeline, renderers = train.pipeline, train.rendering.renderers
    # Otherwise validation runs nothing that training does not.
    if has_own_lists(pipeline.render_options) or any(isinstance(t, ValidOnly) for t in pipeline.transforms):
        renderers += train.augmenting(False).rendering.renderers
    for renderer in renderers:
        renderer.check(pipeline.encoders, train.table.columns, train.table.rows_of(train.samples))


def _has_no_labels(
    fields: Sequence[Field], rows: Source, splits: Mapping[str, Ints], options: LoaderOptions
) -> bool:
    """Whether the test split's targets are all blank, or all -1 where none of training's is, as on the Hub."""

    def values(target: Field, split: str) -> Iterator[object]:
        cells = cells_of(target, rows.take(splits[split]), options)
        return (cells[row] for row in range(len(cells)))

    def is_hidden(target: Field) -> bool:
        return all(map(is_blank, values(target, "test"))) or (
            all(map(_is_minus_one, values(target, "test")))
            and not any(map(_is_minus_one, values(target, "train")))
        )

    targets = [each for each in fields if each.is_target]
    try:
        return bool(targets) and all(map(is_hidden, targets))
    except DataError:
        # The fault is reported when all the splits are read together.
        return False


def _is_minus_one(value: object) -> bool:
    return isinstance(value, Number | str) and value in (-1, "-1", "-1.0")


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
