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

    A getter always gets the whole item. A block with no getter takes the item itself, or its own member if the
    items are tuples with one member per block, or rows with one column per block.

    Args:
        blocks: The kind of each column, inputs first, such as `(ImageBlock, CategoryBlock)`. A batch is then a
            tuple in that order. With a dict of blocks by name, a batch is one flat dict, for `model(**batch)`: a
            tensor stands under its block's name, and a block that gives a dict adds its own keys, or `name_key`
            where two blocks give the same ones.
        get_items: A function from the source to its items, such as `get_image_files`.
        get_x: A function from an item to the input's value. With several inputs it is a list of one getter each.
            With one input, the getters of a list are applied in turn.
        get_y: The same for the targets.
        getters: One getter per block, in place of `get_x` and `get_y`: a list, or a dict by the blocks' names.
        n_inp: How many of the blocks are inputs. By default all but the last are, and boxes with their labels count
            as one. In a dict, a last `TextBlock` is an input too, unless it is named "labels" or there is a
            `get_y`.
        splitter: A function from the items to the positions of each split. By default the splits that the data
            marks are followed. Without any, a random fifth is held out, and copies of one input stay on one side.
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
        """The splits of `source`, for looking at single samples: `[i]`, `.train[i]` and `.valid[i]`.

        Samples are transformed as for validation.
        """
        return Datasets(*(loader.dataset for loader in self.dataloaders(source, cache=False)))

    @takes_loader_options
    def dataloaders(
        self, source: object, path: FilePath = ".", **options: Unpack[LoaderKeywords]
    ) -> DataLoaders:
        """Check `source`, fit the blocks on its training rows, and give the loaders.

        The other keywords are the loader options, which `blocks.core.options.LoaderOptions` describes.

        A map-style data set's item is fetched once for each sample, however many blocks read it. So it may draw an
        input and its target together at random, if their blocks are images, masks, a plain `ArrayBlock()`, a
        `TransformBlock` or your own. The other blocks read their values once, while building, and refuse values
        that change. Threads take turns at such a data set, because it may share an open file: if its `__getitem__`
        is slow, use `worker_type="process"`.

        While building, a getter that waits for slow storage runs on several threads, unless it may keep state. It
        may if it can reach an open file, a connection, a lock or a library that is not known to be thread-safe, or
        if its first calls change anything that it can reach. If you know that threads may share it, as with a
        `boto3` client, set `getter.thread_safe = True`.

        Args:
            source: What `get_items` takes, such as a folder; a list or an array; a DataFrame, whose rows go by
                position whatever its index; the result of `read_table`, a polars frame, an Arrow table, a Hugging
                Face data set, or a dict of such tables by split; or a map-style data set.
            path: Kept as `dls.path`, where fastai's `Learner` saves models.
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
        """Print what each step does to one sample, and to a batch of `bs`.

        It shows the items, the split, one sample's values, each block's kind, dtype and shape, and the result of
        every transform. A step that fails is marked with `>` and `FAILED`, and its error is then raised.
        `show_batch=True` also draws a batch.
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
        """Read all of `source`, and give a `Report` of its faults and what it holds. Bad data raises nothing here.

        A fault stops loading or spoils a model's scores, and a note may be intended. Whatever `dataloaders` would
        refuse is a fault, and what it would warn of is a note. Reading everything finds these as well:

        - Images. Faults: damaged pixels, and a labelled image that is in two splits or has two labels. Notes: other
          duplicates; tiny, thin or blank images; a rare format, a wrong extension, an invalid EXIF orientation, or
          JPEG data that is left over.
        - Classes, also of tags and boxes. Faults: classes that training lacks, if they are 1% of another split; and
          a misspelt class, which differs from another only in accents, separators or a plural's `s`, has three
          characters or more, and is at most a fifth as common. Notes: slips that loading corrects, names that
          differ in one letter, rare classes, a tenfold imbalance, and rows that are grouped by class.
        - Texts. Notes: duplicates across splits or with two labels, garbled characters, and a text that is only a
          number or ten times as long as nearly all others. The report says what each usual `max_len` would cut.
        - Tags. Faults: sequences that BIOES or BILOU forbids. Notes: an I with no B.
        - Tables. Notes: gaps, constant columns, duplicate rows, levels that are nearly the same, a number far from
          all others, a column that gives the target away, and dates where the split is not by time.
        - Ratings and series. Notes: ids that training lacks, repeated pairs, missing steps, and series that are too
          short for a window.
        - Masks, boxes and points. Notes: masks of one value, images with no box, repeated boxes, boxes under 2
          pixels or past the edge, and points outside their image.
        - Arrays and your own blocks. Faults: NaN and infinity. Notes: duplicates.

        The check has limits. Duplicates are byte-identical files or equal values, so a resized copy is not found. A
        JPEG has no checksum, so damage that still decodes cleanly is not found. Transforms are tried on one small
        batch. A row that one block refuses is left out of the later checks, and a fault of a whole column stops the
        check of that block and those after it, so correcting one fault may reveal another.

        It changes no file and writes no cache. Its memory grows with the number of rows, and not with their pixels.

        Args:
            source: As for `dataloaders`.
            num_workers: The number of threads that read. By default there is one for each core.
            storage_options: The endpoint and keys of a bucket or a web server.
        """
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
