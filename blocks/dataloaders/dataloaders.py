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
from blocks.pipeline.saving.packing import Packed, is_ours, save, unpack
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
        """The number of classes of the first categorical target, else of values to predict, else `None`."""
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

        A loader option that is left out keeps the value that validation has, except that nothing is skipped unless
        you pass `on_error="skip"` here.

        New items are held to the form of training. Arrays get the dtype of the training batches, and a row on
        another scale, such as pixels up to 255 after training on 0 to 1, is refused unless `verify=False`. A
        table's columns are found by the names that they had in training, where it has those names.

        The files that a table names are looked for in the training folder, with two exceptions. A CSV file in
        another folder that has those files, such as `test/test.csv`, takes them from there. So does a table whose
        files are only in the folder of one other split, such as `test_images/` beside `train_images/`. If such a
        folder has different files of the same names as training, the table is refused: name the folder with
        `get_x=ColReader("name", pref=folder)`, or pass the files themselves.

        Args:
            items: Rows like the training rows, or the inputs themselves: paths, arrays or strings. One item goes in
                a list. An array `[N, H, W]` is a stack of grey images, unless it has the shape of one image: 1, 3
                or 4 on its last axis, or 3 or 4 on its first where the training images had colour. `list(stack)`
                always means a stack.
            with_labels: Whether batches hold the targets as well as the inputs.
            get_x: Replaces the getters of the inputs.
            augment: Whether each pass applies training's random transforms with new draws, for test-time
                augmentation.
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
    """What `dls.save(file)` wrote, ready for `test_dl`. It needs no training data and no network.

    The file is JSON, and loading runs no code from it. On the same kind of device, `test_dl` gives the inputs that
    the saved loaders gave, bit for bit. Of the loader options, the validation batch size and the seed are kept.
    Files of every earlier release open. A file that is cut short or changed is refused, and so is one from a later
    release that holds something which this one lacks.

    The file holds only the names of your own code. Each call asks for the code that it needs:

    - `load` needs the transforms that run in validation, an input's `reader`, `type_tfms` or `Block`, and any
      `Encoder` or `RenderOptions` of your own.
    - `test_dl` needs `get_x`, unless it is given another, or bare inputs in place of rows or tuples. For a folder
      it needs `get_items`.
    - `test_dl(..., with_labels=True)` needs `get_y`, and a target's `reader`, `type_tfms` or `Block`.
      `decode_preds` needs that `Block` too.
    - `test_dl(..., augment=True)` needs the transforms of training, such as `TrainOnly(f)`, a `GeometricTransform`
      and torchvision's random transforms, `Resize` and `CenterCrop`.

    Nothing checks that what you pass behaves as the original did.

    Args:
        file: A file that `dls.save` wrote.
        functions: Your own functions, transforms and blocks, by the name of the function or the class. A lambda or
            a `partial` goes by the argument that it was given in, such as "get_x" or "batch_tfms", and a second
            thing of one name gets `_2`. A block's class is enough for all its blocks, whose saved fields are
            restored without fitting. If it has another argument, such as a function or a model, pass the block as
            you declared it.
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
    def _of(cls, packed: Packed) -> Self:
        functions = {name: each for name, each in packed.functions.items() if not is_ours(each)}
        return cls(packed.content, functions, _EXPORT)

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

    `DataBlock.dataloaders` and the factories make it. `dls[i]` is the loader of split `i`, and `dls.path` is the
    folder in which fastai's `Learner` saves models.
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
            f"{name}={each.dataset._size()}"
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
        """Write what prepares new inputs and decodes predictions as one JSON file, for `blocks.load`.

        The file holds no rows, no model and no code. It does hold class names, the tokenizer or a fitted word
        vocabulary, the levels of categorical columns, statistics, the range of an array's values, the paths of
        class folders, the `pref` of a `ColReader` as it was written, and whatever a block of your own keeps from
        its `fit`. A `DataWarning` names any function of your own that `load` will have to be given.

        The file is written beside its destination and then renamed, so a crash leaves the old file or the new one.
        With fastai, save after `vision_learner` or `unet_learner` has added the model's normalisation: a learner
        that would change loaders that are already saved is refused. Later releases open this file, whereas a plain
        `pickle` of the loaders is only for the release that wrote it.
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

    def _packed(self) -> Packed:
        return Packed(self._pipeline, self.valid.bs, self._options.seed)

    def _add_batch_tfms(self, transforms: object) -> None:
        pipeline = self._pipeline.adding(read_transforms(transforms, "batch"))
        loaders = [*self, *self._test_loaders]
        datasets = refit([loader._dataset for loader in loaders], pipeline, self.train._options)
        for loader, dataset in zip(loaders, datasets, strict=True):
            loader.dataset._dataset = dataset
