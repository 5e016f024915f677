"""Loaders without their data: `test_dl` and all else that a saved file keeps, and `blocks.load`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, Unpack
from weakref import WeakSet

import torch

from blocks.core.checks import bad_value, require_callable, require_flag
from blocks.core.errors import DataError
from blocks.core.options import LoaderKeywords, LoaderOptions, require_device
from blocks.core.strict import forwards, strict, strict_as
from blocks.core.types import FilePath, one_or_many
from blocks.core.vocab import Vocab
from blocks.interop.fastai import takes_fastai_keywords
from blocks.io.files import require_path
from blocks.loader.idle import idle_options
from blocks.loader.skipping import SkipLog
from blocks.loaders.loader import KnowsBatches, Loader
from blocks.pipeline.binding import BuildLog
from blocks.pipeline.build import bind_new
from blocks.pipeline.dataset import Role
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.saving.container import from_document, read, to_document
from blocks.pipeline.saving.packing import Packing, is_ours
from blocks.pipeline.saving.unpacking import unpack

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
    pipeline.rendering(training=augment)
    reading, rows = pipeline.reading.for_new(items, count, own_getters, pipeline.n_inp)
    if count == pipeline.n_inp:
        for encoder, column in zip(pipeline.encoders, reading.bare_columns(rows), strict=False):
            encoder.refuse_lone_item(column)
    build_log, log = BuildLog(), SkipLog("The `.skipped` of the loader that test_dl returned")
    loader = Loader(bind_new(pipeline, reading, rows, options, build_log, role), options, log)
    build_log.warnings += idle_options(given, loader._dataset)
    build_log.tell(log.add)
    return loader


class FittedLoaders(KnowsBatches):
    """The part that `DataLoaders` and the result of `blocks.load` have in common.

    A test loader starts from its `_options`.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_test_loaders"}

    @property
    def vocabs(self) -> list[Vocab | None]:
        """Each block's vocabulary, or `None` where it has none."""
        return [encoder.vocabulary for encoder in self._pipeline.encoders]

    @property
    def c(self) -> int | None:
        """The number of classes of the first categorical target, else the number of values to predict."""
        return self._pipeline.outputs

    @property
    def tokenizer(self) -> Any:
        """The tokenizer of the first `TextBlock`."""
        return self._pipeline.attribute("tokenizer", "TextBlock")

    @property
    def cardinalities(self) -> Any:
        """The number of embedding rows that each categorical column of a `TabularBlock` needs."""
        return self._pipeline.attribute("cardinalities", "TabularBlock")

    @strict_as("DataLoaders.to")
    def to(self, device: str | int | torch.device) -> Self:
        """Make every loader give its batches on `device`."""
        self._move_to(require_device(device))
        return self

    @strict_as("DataLoaders.cpu")
    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    @strict_as("DataLoaders.cuda")
    def cuda(self) -> Self:
        """`to("cuda")`."""
        return self.to("cuda")

    @takes_fastai_keywords
    @strict_as("DataLoaders.test_dl")
    @forwards(LoaderOptions, **TEST_OPTIONS)
    def test_dl(
        self,
        items: Any,
        with_labels: bool = False,
        *,
        get_x: Callable[[Any], Any] | Sequence[Callable[[Any], Any]] | None = None,
        augment: bool = False,
        **options: Unpack[LoaderKeywords],
    ) -> Loader:
        """A loader that prepares new `items` just as validation's: ordered, complete and unsharded.

        `items` are rows like the training rows, or the inputs themselves, such as a list of image files.
        Batches hold the inputs only, unless `with_labels`. `get_x` replaces the getters of the inputs.
        `augment=True` applies training's random transforms, with new draws on each pass. A loader option that is
        left out keeps the value that validation has, except `on_error`.
        """
        loader = loader_for_new(self._pipeline, self._options, items, with_labels, get_x, augment, options)
        self._test_loaders.add(loader)
        return loader

    @cached_property
    def _test_loaders(self) -> WeakSet[Loader]:
        """They follow when a learner adds its normalisation later."""
        return WeakSet()

    def _move_to(self, device: torch.device) -> None:
        self._options = replace(self._options, device=device)


_EXPORT = Path("export.pkl")


@strict
def load(file: FilePath, *, functions: Mapping[str, Any] | None = None) -> "SavedLoaders":
    """What `dls.save(file)` wrote, ready for `test_dl`. Loading runs no code from the file.

    `functions` supplies your own functions, transforms and blocks, under the names that `save` gave them.
    """
    if not isinstance(functions, Mapping | None):
        raise bad_value("functions", functions, 'a dict by name, such as {"sharpen": sharpen}')
    path = require_path("file", file)
    return SavedLoaders(read(path), dict(functions or {}), path)


def _unpickle(document: bytes, functions: dict[str, Any]) -> "SavedLoaders":
    """All of ours that a pickle such as fastai's export names, so its name and arguments are for good."""
    return SavedLoaders(from_document(document, _EXPORT), functions, _EXPORT)


# As `blocks._unpickle` it outlasts any move of this module.
_unpickle.__module__ = "blocks"


class SavedLoaders(FittedLoaders):
    """Prepares new inputs with `test_dl`, just as the loaders that were saved. It has no splits."""

    def __init__(self, content: Any, functions: dict[str, Any], file: Path) -> None:
        self._made_from = (content, functions)
        self._fitted, self._options = unpack(content, functions, file)

    def __repr__(self) -> str:
        return f"SavedLoaders({', '.join(self._pipeline.names)})"

    def __reduce__(self) -> tuple[Any, ...]:
        content, functions = self._made_from
        return _unpickle, (to_document(content), functions)

    @classmethod
    def _of(cls, packing: Packing) -> Self:
        functions = {name: each for name, each in packing.functions.items() if not is_ours(each)}
        return cls(packing.content, functions, _EXPORT)

    @property
    def _pipeline(self) -> Pipeline:
        return self._fitted
