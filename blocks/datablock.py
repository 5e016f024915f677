"""`DataBlock`: the front door."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, Unpack

from blocks.api.transform import read_transforms
from blocks.core.checks import require_callable, require_flag
from blocks.core.errors import DataError
from blocks.core.options import LoaderKeywords, LoaderOptions, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import FilePath, is_list
from blocks.dataloaders import DataLoaders
from blocks.dataloaders.loader import loaders_of
from blocks.dataloaders.split import Datasets
from blocks.io.storage import storage, storage_in
from blocks.loader.epoch import SkipLog
from blocks.pipeline.binding import BuildLog
from blocks.pipeline.build import build
from blocks.pipeline.declaration import (
    Declaration,
    default_n_inp,
    read_blocks,
    read_getters,
    read_keys,
    read_splitter,
)
from blocks.pipeline.reading import Reading
from blocks.report.summary import summarise
from blocks.sources.containers import is_frame
from blocks.sources.source import Getter, Zipped
from blocks.sources.splitters.base import Splitter

if TYPE_CHECKING:
    from blocks.report.check import Report


@strict
class DataBlock:
    """How a source becomes batches. Mistakes in the declaration are refused here, before any file is read.

    Args:
        blocks: The kind of each column, inputs first, such as `(ImageBlock, CategoryBlock)`. With a dict of
            them by name, a batch is one flat dict, for `model(**batch)`.
        get_items: From the source to its items, such as `get_image_files`.
        get_x: From an item to the input's value; a list, if there are several inputs.
        get_y: The same for the targets.
        getters: One getter per block, in place of `get_x` and `get_y`: a list, or a dict by the blocks' names.
        n_inp: How many of the blocks are inputs. By default, all but the last; in a dict, a last
            `TextBlock` is one too, unless it is named "labels" or there is a `get_y`.
        splitter: From the items to the positions of each split. By default the splits that the data marks
            are followed; without any, a random fifth is held out, and copies of one input stay on one side.
        item_tfms: Transforms of single images. One of them, or the `ImageBlock`, must fix their size.
        batch_tfms: Transforms of whole batches, such as `aug_transforms()` and `Normalize`.
    """

    def __init__(
        self,
        blocks: object = None,
        *,
        get_items: Getter | None = None,
        get_x: Getter | Sequence[Getter] | None = None,
        get_y: Getter | Sequence[Getter] | None = None,
        getters: Sequence[Getter | None] | Mapping[str, Getter | None] | None = None,
        n_inp: int | None = None,
        splitter: Splitter | None = None,
        item_tfms: object = None,
        batch_tfms: object = None,
    ) -> None:
        declared, keys = read_blocks(blocks), read_keys(blocks)
        n_inp = default_n_inp(declared, keys, n_inp, has_get_y=get_y is not None)
        self._declaration = Declaration(
            declared,
            Reading(
                None if get_items is None else require_callable("get_items", get_items),
                read_getters(declared, keys, n_inp, get_x, get_y, getters),
            ),
            n_inp,
            read_splitter(splitter),
            read_transforms(item_tfms, "item"),
            read_transforms(batch_tfms, "batch"),
            keys,
        )

    @classmethod
    def from_columns(
        cls,
        blocks: object = None,
        getters: Sequence[Getter | None] | Mapping[str, Getter | None] | None = None,
        get_items: Getter | None = None,
        *,
        get_x: Getter | Sequence[Getter] | None = None,
        get_y: Getter | Sequence[Getter] | None = None,
        n_inp: int | None = None,
        splitter: Splitter | None = None,
        item_tfms: object = None,
        batch_tfms: object = None,
    ) -> Self:
        """For a source that is one column per block, such as `(images, labels)`, or that `get_items` makes so."""
        return cls(
            blocks,
            get_items=_Columns(None if get_items is None else require_callable("get_items", get_items)),
            get_x=get_x,
            get_y=get_y,
            getters=getters,
            n_inp=n_inp,
            splitter=splitter,
            item_tfms=item_tfms,
            batch_tfms=batch_tfms,
        )

    def __repr__(self) -> str:
        return f"DataBlock({', '.join(self._declaration.names)})"

    def new(self, item_tfms: object = None, batch_tfms: object = None) -> Self:
        """A copy with other transforms. A list that is omitted is kept; pass `[]` to empty it."""
        copy = object.__new__(type(self))
        copy._declaration = replace(
            self._declaration,
            item_tfms=self._declaration.item_tfms
            if item_tfms is None
            else read_transforms(item_tfms, "item"),
            batch_tfms=self._declaration.batch_tfms
            if batch_tfms is None
            else read_transforms(batch_tfms, "batch"),
        )
        return copy

    def datasets(self, source: object) -> Datasets:
        """The splits of `source`, checked and encoded, for looking at single samples."""
        return Datasets(*(loader.dataset for loader in self.dataloaders(source, cache=False)))

    @takes_loader_options
    def dataloaders(
        self, source: object, path: FilePath = ".", **options: Unpack[LoaderKeywords]
    ) -> DataLoaders:
        """The loaders for `source`: a folder, a list, a DataFrame or a map-style data set.

        `path` is kept as `dls.path`, where fastai's Learner saves models. docs/loaders.md explains the options.
        """
        checked = LoaderOptions(**options)
        if isinstance(path, int):
            raise DataError(f"The second argument is `path`. For a batch size, write bs={path}.")
        build_log = BuildLog()
        with storage_in(vars(checked)):
            datasets = build(self._declaration, source, checked, build_log)
            return DataLoaders(*loaders_of(datasets, checked, options, build_log, SkipLog()), path=path)

    def summary(
        self,
        source: object,
        bs: int = 4,
        show_batch: bool = False,
        *,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        """Print the way of one sample, and of a batch of `bs`, through each step.

        A step that fails is marked, and its error is then raised.
        """
        require_flag("show_batch", show_batch)
        with storage(storage_options):
            summarise(self._declaration, source, LoaderOptions(bs=bs, cache=False))
            if show_batch:
                self.dataloaders(source, bs=bs, cache=False).show_batch()

    def check(
        self,
        source: object,
        *,
        num_workers: int | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> "Report":
        """Read all of `source`, and report its faults and what it holds. Bad data raises nothing here."""
        # Most programs never check, and need not wait for it to be imported.
        from blocks.report.check import check

        with storage(storage_options):
            return check(self._declaration, source, workers=num_workers)


@dataclass(frozen=True)
class _Columns:
    get_items: Getter | None

    def __call__(self, source: object) -> object:
        columns = source if self.get_items is None else self.get_items(source)
        if is_frame(columns):
            return columns
        if not is_list(columns) or not all(
            hasattr(each, "__len__") and not isinstance(each, str) for each in columns
        ):
            raise DataError(
                "from_columns needs a source with one column per block, such as (images, labels)."
            )
        return Zipped(*columns)
