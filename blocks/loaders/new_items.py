"""The loader that `test_dl` gives: a fitted pipeline on items that it has not seen."""

from dataclasses import replace
from typing import Any

from blocks.assembly.binding import Remarks
from blocks.assembly.build import bind_new
from blocks.core.checks import require_callable, require_flag
from blocks.core.errors import DataError
from blocks.core.lists import one_or_many
from blocks.core.options import LoaderKeywords, LoaderOptions
from blocks.dataset import Role
from blocks.loaders.loader import Loader
from blocks.loading.idle import idle_options
from blocks.loading.skipping import SkipLog
from blocks.pipeline import Pipeline

# What keeps a test loader ordered, complete and unsharded.
TEST_OPTIONS: dict[str, Any] = {
    "shuffle": False,
    "drop_last": False,
    "weights": None,
    "bucket": False,
    "shard": False,
}


def loader_for_new(
    pipeline: Pipeline,
    inherited: LoaderOptions,
    items: Any,
    with_labels: bool,
    get_x: Any,
    augment: bool,
    given: LoaderKeywords,
) -> Loader:
    asked: dict[str, Any] = dict(given)
    for name, fixed in TEST_OPTIONS.items():
        if asked.get(name, fixed) is not fixed:
            raise DataError(f"A test loader is ordered, complete and unsharded, so it takes no `{name}`.")
    # Skipping would shift predictions against their items, so it must be asked for here.
    kept: dict[str, Any] = {
        "on_error": "raise",
        **({"bs": LoaderOptions().bs, "val_bs": None} if {"bs", "batch_size"} & {*asked} else {}),
    }
    options = replace(inherited, **(kept | asked | TEST_OPTIONS))
    count = len(pipeline.encoders) if require_flag("with_labels", with_labels) else pipeline.n_inp
    own_getters = tuple(require_callable("get_x", getter) for getter in one_or_many(get_x))
    if own_getters and len(own_getters) != pipeline.n_inp:
        raise DataError(
            f"`get_x` needs one getter for each of the {pipeline.n_inp} inputs, but has {len(own_getters)}."
        )
    role = Role.AUGMENTED if require_flag("augment", augment) else Role.PLAIN
    # A saved file may lack a transform of training. That is refused now, and not with the first batch.
    pipeline.staging(augments=augment)
    reading, rows = pipeline.reading.for_new(items, count, own_getters, pipeline.n_inp)
    if count == pipeline.n_inp:
        for encoder, column in zip(pipeline.encoders, reading.bare_columns(rows), strict=False):
            encoder.refuse_lone_item(column)
    remarks, log = Remarks(), SkipLog("The `.skipped` of the loader that test_dl returned")
    loader = Loader(bind_new(pipeline, reading, rows, options, remarks, role), options, log)
    remarks.warnings += idle_options(given, loader._dataset)
    remarks.tell(log.add)
    return loader
