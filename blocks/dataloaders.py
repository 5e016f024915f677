"""`DataLoaders`: the loaders of one declaration, and what they have in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

import torch

from blocks.assembly.binding import Remarks
from blocks.assembly.build import bind_new, refit
from blocks.core.checks import require_callable, require_flag
from blocks.core.errors import DataError
from blocks.core.lists import one_or_many
from blocks.core.options import LoaderKeywords, LoaderOptions, require_device, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import Batch, FilePath
from blocks.core.vocab import Vocab
from blocks.dataset import Dataset, Role
from blocks.loader import Loader
from blocks.loading.skipping import SkipLog
from blocks.pipeline import Pipeline
from blocks.transforms.lists import read_transforms

# What keeps a test loader ordered, complete and unsharded.
_TEST_OPTIONS: dict[str, Any] = {
    "shuffle": False,
    "drop_last": False,
    "weights": None,
    "bucket": False,
    "shard": False,
}


@strict
class DataLoaders:
    """The training and validation loaders, and the test loader if there is a third split.

    `DataBlock.dataloaders` and the factories make it.
    """

    def __init__(self, *loaders: Loader, path: FilePath = ".") -> None:
        if len(loaders) not in (2, 3) or not all(isinstance(loader, Loader) for loader in loaders):
            raise DataError(
                "DataLoaders holds two or three loaders made by this library. To build it from your own data "
                "set, pass that as the source: DataBlock(...).dataloaders(dataset)."
            )
        self.loaders = list(loaders)
        self.path = Path(path)

    @classmethod
    @takes_loader_options
    def from_dblock(
        cls, dblock: Any, source: Any, path: FilePath = ".", **options: Unpack[LoaderKeywords]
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
        return self[0]

    @property
    def valid(self) -> Loader:
        return self[1]

    @property
    def test(self) -> Loader | None:
        return self[2] if len(self) > 2 else None

    @property
    def train_ds(self) -> Dataset:
        return self.train.dataset

    @property
    def valid_ds(self) -> Dataset:
        return self.valid.dataset

    @property
    def bs(self) -> int:
        return self.train.bs

    @property
    def device(self) -> torch.device:
        return self.train.device

    @property
    def n_inp(self) -> int:
        """How many members of a batch are inputs."""
        return int(self._pipeline.slots[self._pipeline.n_inp - 1].stop)

    @property
    def vocab(self) -> Vocab | None:
        """The classes of the first categorical target."""
        return self._pipeline.vocab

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

    @property
    def skipped(self) -> list[Any]:
        """What `on_error="skip"` has left out so far: each has an `index`, an `item` and a `reason`."""
        return self.train.skipped

    def to(self, device: str | int | torch.device) -> Self:
        """Make every loader give its batches on `device`."""
        for loader in self:
            loader._options = replace(loader._options, device=require_device(device))
        return self

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self) -> Self:
        """`to("cuda")`."""
        return self.to("cuda")

    def one_batch(self) -> Batch:
        """The first training batch of the coming epoch. The loader's position does not move."""
        return self.train.one_batch()

    def decode_batch(self, b: Batch, max_n: int | None = None) -> list[tuple[Any, ...]]:
        """One tuple per sample of the batch `b`, with a readable value for each block."""
        return self.train.decode_batch(b, max_n)

    def show_batch(
        self,
        b: Batch | None = None,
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

    @takes_loader_options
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
        `augment=True` applies training's random transforms, with new draws on each pass.
        """
        return test_loader(self._pipeline, self.valid._options, items, with_labels, get_x, augment, options)

    @property
    def _pipeline(self) -> Pipeline:
        return self.train_ds._pipeline

    def _add_batch_tfms(self, transforms: Any) -> None:
        pipeline = self._pipeline.with_batch_tfms(
            [*self._pipeline.batch_tfms, *read_transforms(transforms, "batch")]
        )
        datasets = refit([loader.dataset for loader in self], pipeline, self.train._options)
        for loader, dataset in zip(self, datasets, strict=True):
            loader.dataset = dataset


def test_loader(
    pipeline: Pipeline,
    inherited: LoaderOptions,
    items: Any,
    with_labels: bool,
    get_x: Any,
    augment: bool,
    given: LoaderKeywords,
) -> Loader:
    asked: dict[str, Any] = dict(given)
    for name, fixed in _TEST_OPTIONS.items():
        if asked.get(name, fixed) is not fixed:
            raise DataError(f"A test loader is ordered, complete and unsharded, so it takes no `{name}`.")
    # Skipping would shift predictions against their items, so it must be asked for here.
    kept = {
        "on_error": "raise",
        **({"bs": LoaderOptions().bs, "val_bs": None} if {"bs", "batch_size"} & {*asked} else {}),
    }
    options = replace(inherited, **(kept | asked | _TEST_OPTIONS))
    count = len(pipeline.encoders) if require_flag("with_labels", with_labels) else pipeline.n_inp
    own_getters = tuple(require_callable("get_x", getter) for getter in one_or_many(get_x))
    if own_getters and len(own_getters) != pipeline.n_inp:
        raise DataError(
            f"`get_x` needs one getter for each of the {pipeline.n_inp} inputs, but has {len(own_getters)}."
        )
    reading, rows = pipeline.reading.for_new(items, count, own_getters)
    remarks, log = Remarks(), SkipLog()
    role = Role.AUGMENTED if require_flag("augment", augment) else Role.PLAIN
    loader = Loader(bind_new(pipeline, reading, rows, options, remarks, role), options, log)
    remarks.tell(log.add)
    return loader
