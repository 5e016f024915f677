"""The steps from a declaration to data sets: collect the rows, split them, fit the blocks, check the transforms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Number

import numpy as np

from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.api.transform import ValidOnly
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.core.types import Ints
from blocks.pipeline.binding import BuildLog, bind, cells_of
from blocks.pipeline.dataset import Dataset, Role
from blocks.pipeline.declaration import Declaration, has_own_lists
from blocks.pipeline.normalization import with_statistics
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
