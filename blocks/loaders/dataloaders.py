"""`DataLoaders`: the loaders of one declaration, and what they have in common."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

import torch

from blocks.api.transform import read_transforms
from blocks.core.errors import DataError, Skipped
from blocks.core.options import LoaderKeywords, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import FilePath
from blocks.interop.fastai import FastaiLoaders
from blocks.io.files import require_path
from blocks.loaders.loader import Loader
from blocks.loaders.saved import FittedLoaders, SavedLoaders
from blocks.loaders.split import Split
from blocks.pipeline.build import refit
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.saving.packing import Packing, save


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
        self.path = Path(path)
        self._options = self.valid._options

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
