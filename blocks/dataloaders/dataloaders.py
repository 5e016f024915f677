"""`DataLoaders`, the loaders of one declaration; and `blocks.load`, which gives them back without their data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, Unpack
from weakref import WeakSet

import torch

from blocks.api.transform import read_transforms
from blocks.core.checks import bad_value, require_callable, require_flag
from blocks.core.errors import DataError, Skipped
from blocks.core.options import LoaderKeywords, LoaderOptions, require_device, takes_loader_options
from blocks.core.strict import forwards, strict, strict_as
from blocks.core.types import FilePath, one_or_many
from blocks.core.vocab import Vocab
from blocks.dataloaders.loader import KnowsBatches, Loader, loaders_of
from blocks.dataloaders.split import Split
from blocks.interop.fastai import FastaiFitted, FastaiLoaders, takes_fastai_keywords
from blocks.io.files import require_path
from blocks.io.places import local_folder
from blocks.io.storage import storage_in
from blocks.loader.epoch import SkipLog
from blocks.pipeline.binding import BuildLog
from blocks.pipeline.build import bind_new, refit
from blocks.pipeline.dataset import Role
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.saving.container import Json, from_document, read, to_document
from blocks.pipeline.saving.packing import Packing, is_ours, save, unpack
from blocks.sources.source import Getter

# What keeps a test loader ordered, complete and unsharded.
TEST_OPTIONS: dict[str, Any] = {
    "shuffle": False,
    "drop_last": False,
    "weights": None,
    "bucket": False,
    "repeats": 1,
    "shard": False,
}


def loader_for_new(
    pipeline: Pipeline,
    inherited: LoaderOptions,
    items: object,
    with_labels: bool,
    get_x: object,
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
        **({"cache_size": None} if "cache" in asked else {}),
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
    with storage_in(vars(options)):
        reading, rows = pipeline.reading.for_new(items, count, own_getters, pipeline.n_inp)
        if count == pipeline.n_inp:
            for encoder, column in zip(pipeline.encoders, reading.bare_columns(rows), strict=False):
                encoder.refuse_lone_item(column)
        build_log, log = BuildLog(), SkipLog("The `.skipped` of the loader that test_dl returned")
        dataset = bind_new(pipeline, reading, rows, options, build_log, role)
        return loaders_of([dataset], options, given, build_log, log)[0]


class FittedLoaders(KnowsBatches, FastaiFitted):
    """The part that `DataLoaders` and the result of `blocks.load` have in common.

    A test loader starts from its `_options`.
    """

    def __getstate__(self) -> dict[str, object]:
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
        """The number of embedding rows that each categorical column of a table needs, or its users and items."""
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
        items: object,
        with_labels: bool = False,
        *,
        get_x: Getter | Sequence[Getter] | None = None,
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
def load(file: FilePath, *, functions: Mapping[str, object] | None = None) -> "SavedLoaders":
    """What `dls.save(file)` wrote, ready for `test_dl`. Loading runs no code from the file.

    `functions` supplies your own functions, transforms and blocks, under the names that `save` gave them.
    """
    if not isinstance(functions, Mapping | None):
        raise bad_value("functions", functions, 'a dict by name, such as {"sharpen": sharpen}')
    path = require_path("file", file)
    return SavedLoaders(read(path), dict(functions or {}), path)


def _unpickle(document: bytes, functions: dict[str, object]) -> "SavedLoaders":
    """All of ours that a pickle such as fastai's export names, so its name and arguments are for good."""
    return SavedLoaders(from_document(document, _EXPORT), functions, _EXPORT)


# As `blocks._unpickle` it outlasts any move of this module.
_unpickle.__module__ = "blocks"


class SavedLoaders(FittedLoaders):
    """Prepares new inputs with `test_dl`, just as the loaders that were saved. It has no splits."""

    def __init__(self, content: Json, functions: dict[str, object], file: Path) -> None:
        self._made_from = (content, functions)
        self._fitted, self._options = unpack(content, functions, file)

    def __repr__(self) -> str:
        return f"SavedLoaders({', '.join(self._pipeline.names)})"

    def __reduce__(self) -> tuple[object, ...]:
        content, functions = self._made_from
        return _unpickle, (to_document(content), functions)

    @classmethod
    def _of(cls, packing: Packing) -> Self:
        functions = {name: each for name, each in packing.functions.items() if not is_ours(each)}
        return cls(packing.content, functions, _EXPORT)

    @property
    def _pipeline(self) -> Pipeline:
        return self._fitted


class _Declares(Protocol):
    """A `DataBlock`, which lies in the layer above."""

    def dataloaders(
        self, source: object, path: FilePath, **options: Unpack[LoaderKeywords]
    ) -> "DataLoaders": ...


@strict
class DataLoaders(FittedLoaders, FastaiLoaders):
    """The training and validation loaders, and the test loader if there is a third split.

    `DataBlock.dataloaders` and the factories make it.
    """

    def __init__(self, *loaders: Loader, path: FilePath = ".") -> None:
        if len(loaders) not in (2, 3) or not all(isinstance(loader, Loader) for loader in loaders):
            raise DataError(
                "DataLoaders holds two or three loaders made by this library. To build it from your own data "
                "set, pass that as the source: DataBlock(...).dataloaders(dataset). To hand fastai "
                "loaders of its own or of PyTorch, use its class: from fastai.data.core import DataLoaders."
            )
        self.loaders = list(loaders)
        self.path = local_folder(path)
        self._options = self.valid._options

    @classmethod
    @takes_loader_options
    def from_dblock(
        cls, dblock: _Declares, source: object, path: FilePath = ".", **options: Unpack[LoaderKeywords]
    ) -> Self:
        """`dblock.dataloaders(source)`, as an object of this class."""
        return cls(*dblock.dataloaders(source, path, **options).loaders, path=path)

    def __getitem__(self, index: int) -> Loader:
        return self.loaders[index]

    def __len__(self) -> int:
        return len(self.loaders)

    def __iter__(self) -> Iterator[Loader]:
        return iter(self.loaders)

    def __repr__(self) -> str:
        splits = (
            f"{name}={len(each.dataset)}"
            for name, each in zip(("train", "valid", "test"), self, strict=False)
        )
        return f"{type(self).__name__}({', '.join(splits)}, bs={self.bs})"

    @property
    def train(self) -> Loader:
        """The training loader."""
        return self[0]

    @property
    def valid(self) -> Loader:
        """The validation loader, which keeps the order of its items."""
        return self[1]

    @property
    def test(self) -> Loader | None:
        """The loader of the third split, or `None` if there is none."""
        return self[2] if len(self) > 2 else None

    @property
    def train_ds(self) -> Split:
        """The training split, with `len` and `.items`."""
        return self.train.dataset

    @property
    def valid_ds(self) -> Split:
        """The validation split, with `len` and `.items`."""
        return self.valid.dataset

    @property
    def bs(self) -> int:
        """The batch size."""
        return self.train.bs

    @property
    def skipped(self) -> list[Skipped]:
        """What `on_error="skip"` has left out so far: each has an `index`, an `item` and a `reason`."""
        return self.train.skipped

    def one_batch(self) -> Any:
        """The first training batch of the coming epoch. The loader's position does not move."""
        return self.train.one_batch()

    def show_batch(
        self,
        b: object = None,
        max_n: int = 9,
        *,
        nrows: int | None = None,
        ncols: int | None = None,
        figsize: tuple[float, float] | None = None,
        unique: bool = False,
        show: bool = True,
    ) -> Any:
        """`train.show_batch`: pictures in a grid, anything else as a table."""
        return self.train.show_batch(
            b, max_n, nrows=nrows, ncols=ncols, figsize=figsize, unique=unique, show=show
        )

    def save(self, file: FilePath) -> None:
        """Write what prepares new inputs and decodes predictions, but no data and no code, for `blocks.load`.

        A `DataWarning` names any function of your own that `load` will have to be given.
        """
        path = require_path("file", file)
        self._saved_as += (path.absolute(),)
        save(self._packed(), path)

    def new_empty(self) -> SavedLoaders:
        """These loaders without their data, which is what fastai's `Learner.export` pickles."""
        return SavedLoaders._of(self._packed()).to(self.device)

    @property
    def _pipeline(self) -> Pipeline:
        return self.train_ds._pipeline

    def _move_to(self, device: torch.device) -> None:
        super()._move_to(device)
        for loader in self:
            loader._options = replace(loader._options, device=device)

    def _packed(self) -> Packing:
        return Packing(self._pipeline, self.valid.bs, self._options.seed)

    def _add_batch_tfms(self, transforms: object) -> None:
        pipeline = self._pipeline.adding(read_transforms(transforms, "batch"))
        loaders = [*self, *self._test_loaders]
        datasets = refit([loader._dataset for loader in loaders], pipeline, self.train._options)
        for loader, dataset in zip(loaders, datasets, strict=True):
            loader.dataset._dataset = dataset
