"""The steps from a declaration to data sets: collect, split, fit and bind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.api.renderer import Layout, RenderOptions
from blocks.api.transform import Transform, ValidOnly, unwrapped
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.pipeline.binding import BuildLog, bind, cells_of
from blocks.pipeline.dataset import Dataset, Role
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.reading import Reading
from blocks.pipeline.rendering import Rendering
from blocks.pipeline.splits import Splits
from blocks.pipeline.statistics import with_statistics
from blocks.pipeline.values import Field, allow_for_random_items
from blocks.sources.containers import is_blank
from blocks.sources.source import Source


@dataclass(frozen=True)
class Declaration:
    """A checked declaration: everything that a build needs but the source."""

    blocks: tuple[Block, ...]
    reading: Reading
    n_inp: int
    splitter: Callable[[Any], Any]
    item_tfms: tuple[Transform, ...]
    batch_tfms: tuple[Transform, ...]
    keys: tuple[str, ...] = ()
    """Each block's name, if batches are dicts."""

    def __post_init__(self) -> None:
        specs = [block.declared_specs() for block in self.blocks]
        layout = Layout(specs, self.render_options, self.n_inp, self.item_tfms, self.batch_tfms, len(specs))
        renderings = [Rendering.of(layout, training=training) for training in (True, False)]
        if _has_own_lists(self.render_options):
            used = {
                id(step.declared) for each in renderings for steps in each.steps.values() for step in steps
            }
            for stage, transforms in (("item", self.item_tfms), ("batch", self.batch_tfms)):
                for each in map(unwrapped, transforms):
                    if id(each) not in used and each._rendered and not each._changes_targets:
                        raise DataError(
                            f"{each._name} in the DataBlock's {stage}_tfms would do nothing, because the blocks that "
                            f"it is for have {stage}_tfms of their own, in place of that list. Move it to theirs."
                        )

    @property
    def render_options(self) -> tuple[RenderOptions | None, ...]:
        return tuple(block.render_options(place < self.n_inp) for place, block in enumerate(self.blocks))

    @property
    def names(self) -> tuple[str, ...]:
        kinds = [type(block).__name__ for block in self.blocks]
        return tuple(
            kind if kinds.count(kind) == 1 else f"{kind} (blocks[{place}])"
            for place, kind in enumerate(kinds)
        )


def build(recipe: Declaration, source: object, options: LoaderOptions, build_log: BuildLog) -> list[Dataset]:
    """The training and validation sets, and the test set if there is one."""
    datasets = bind_splits(*split_rows(recipe, source, options), options, build_log)
    return refit(datasets, datasets[0].pipeline, options)


def split_rows(
    recipe: Declaration, source: object, options: LoaderOptions
) -> tuple[Declaration, Source, Splits]:
    """The recipe with its reading fitted, the source's rows, and their splits."""
    rows = recipe.reading.collect(source)
    recipe = replace(recipe, reading=recipe.reading.fitted(rows))
    return recipe, rows, splits_of(recipe, source, rows, options)


def splits_of(recipe: Declaration, source: object, rows: Source, options: LoaderOptions) -> Splits:
    fields = [
        Field(
            name,
            getter,
            block.loads_lazily,
            place >= recipe.n_inp,
            block.make_encoder,
            block.declared_specs(),
        )
        for place, (name, getter, block) in enumerate(
            zip(recipe.names, recipe.reading.getters, recipe.blocks, strict=True)
        )
    ]
    return Splits.of(recipe.splitter, recipe.blocks, fields, source, rows, options)


def bind_splits(
    recipe: Declaration, rows: Source, splits: Splits, options: LoaderOptions, build_log: BuildLog
) -> list[Dataset]:
    """The data sets of a recipe whose reading is fitted. No transform has run yet."""
    reading = recipe.reading
    fields = allow_for_random_items(splits.fields, recipe.blocks, rows)
    labelled = dict(splits.rows)
    unlabelled = None
    if "test" in labelled and (
        splits.test_is_unlabelled or _has_no_labels(fields, rows.take(labelled["test"]), options)
    ):
        unlabelled = rows.take(labelled.pop("test"))
    bound = bind(fields, rows, labelled, options, build_log)
    pipeline = Pipeline(
        bound.encoders,
        recipe.names,
        tuple(each.lazy for each in fields),
        recipe.render_options,
        reading,
        recipe.n_inp,
        recipe.item_tfms,
        recipe.batch_tfms,
        recipe.keys,
    )
    fitted = dict(enumerate(pipeline.render_options))
    for renderer in pipeline.rendering(training=True).renderers:
        fitted |= renderer.fitted(bound.table.columns)
    pipeline = replace(pipeline, render_options=tuple(fitted.values()))
    datasets = [
        Dataset(
            pipeline,
            bound.table,
            bound.table.samples_of(part),
            Role.TRAIN if name == "train" else Role.PLAIN,
            options.on_error,
        )
        for name, part in bound.splits.items()
    ]
    if unlabelled is not None:
        datasets.append(
            bind_new(
                pipeline,
                replace(reading, getters=reading.getters[: recipe.n_inp]),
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
    return Dataset(pipeline, table, table.samples_of(np.arange(len(table.rows))), role, options.on_error)


def refit(datasets: Sequence[Dataset], pipeline: Pipeline, options: LoaderOptions) -> list[Dataset]:
    """The data sets under `pipeline`, once its transforms are checked and have their statistics."""
    train = replace(datasets[0], pipeline=pipeline)
    check_transforms(train)
    pipeline = with_statistics(train, options.workers)
    return [replace(dataset, pipeline=pipeline) for dataset in datasets]


def check_transforms(train: Dataset) -> None:
    pipeline, renderers = train.pipeline, train.rendering.renderers
    # Otherwise validation runs nothing that training does not.
    if _has_own_lists(pipeline.render_options) or any(isinstance(t, ValidOnly) for t in pipeline.transforms):
        renderers += train.augmenting(False).rendering.renderers
    for renderer in renderers:
        renderer.check(pipeline.encoders, train.table.columns, train.table.rows_of(train.samples))


def _has_own_lists(options: Sequence[RenderOptions | None]) -> bool:
    return any(own and (own.item_tfms, own.batch_tfms) != (None, None) for own in options)


def _has_no_labels(fields: Sequence[Field], rows: Source, options: LoaderOptions) -> bool:
    targets = [each for each in fields if each.is_target]
    try:
        columns = (cells_of(each, rows, options) for each in targets)
        return bool(targets) and all(is_blank(cells[row]) for cells in columns for row in range(len(rows)))
    except DataError:
        # The fault is reported when all the splits are read together.
        return False
