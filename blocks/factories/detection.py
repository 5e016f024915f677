"""Loaders of images, their boxes and the boxes' classes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, Unpack

from blocks.core.checks import require_flag
from blocks.core.errors import DataError, counted, report, warn
from blocks.core.options import LoaderKeywords, LoaderOptions, takes_loader_options
from blocks.core.strict import forwards, strict
from blocks.core.types import FilePath, Size
from blocks.datablock import DataBlock
from blocks.factories.keywords import DetectionKeywords
from blocks.fields.boxes import BBoxBlock, BBoxLblBlock
from blocks.fields.image import ImageBlock
from blocks.loaders.dataloaders import DataLoaders
from blocks.sources.annotations import Annotations
from blocks.sources.coco import read_coco
from blocks.sources.documents import MAX_DEPTH, Documents
from blocks.sources.own_splits import SplitChoice
from blocks.sources.splitters import Splitter
from blocks.sources.voc import read_voc
from blocks.sources.yolo import read_yolo


@strict
class DetectionDataLoaders(DataLoaders):
    """Batches of `(images, boxes, labels)`.

    A set's own splits are kept; `valid_pct` or `splitter` deals its training and validation images anew.
    `vocab` is that of `BBoxLblBlock`, and `clip` that of `BBoxBlock`. `encoding` is that of the annotation
    files, and `max_depth` the limit on their nesting.
    """

    @classmethod
    @takes_loader_options
    def _from_reader(
        cls,
        read: Callable[[Documents], Annotations],
        *,
        size: int | Size | None = None,
        item_tfms: Any = None,
        batch_tfms: Any = None,
        vocab: Any = None,
        clip: bool = False,
        valid_pct: float | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        encoding: str | None = None,
        max_depth: int = MAX_DEPTH,
        **options: Unpack[LoaderKeywords],
    ) -> Self:
        def declare(normalized: bool = False, classes: Any = None, **source: Any) -> DataBlock:
            labels = BBoxLblBlock(classes if vocab is None else vocab)
            blocks = ImageBlock(size), BBoxBlock(normalized=normalized, clip=clip), labels
            return DataBlock(blocks, n_inp=1, item_tfms=item_tfms, batch_tfms=batch_tfms, **source)

        # Faulty arguments are refused before any file is read.
        declare()
        choice = SplitChoice(splitter, valid_pct, test_pct, options.get("seed"))
        skips = LoaderOptions(**options).on_error == "skip"
        found = read(Documents(encoding, max_depth))
        _require_whole_set(found, skips)
        split = choice.splitter(found.files, found.splits, found.is_labelled)
        block = declare(found.normalized, found.vocab or None, get_y=[found, found], splitter=split)
        return cls.from_dblock(block, found.files, **options)

    @classmethod
    @forwards(_from_reader)
    def from_coco(
        cls,
        annotations: FilePath | Mapping[str, FilePath],
        images: FilePath | Mapping[str, FilePath] | None = None,
        **options: Unpack[DetectionKeywords],
    ) -> Self:
        """From a COCO file, a folder with one for each split, or `{"train": file, "valid": file}`.

        `images` is their folder, or one for each split; without it they are looked for near the file.
        """
        return cls._from_reader(partial(read_coco, annotations, images), **options)

    @classmethod
    @forwards(_from_reader)
    def from_voc(
        cls,
        path: FilePath,
        images: FilePath | None = None,
        *,
        difficult: bool = True,
        one_based: bool = False,
        **options: Unpack[DetectionKeywords],
    ) -> Self:
        """From the Pascal VOC files under `path`, and their images under `images` or `path`.

        `difficult=False` leaves out the objects that are marked so. Corners are taken as written, because
        exporters disagree on them; `one_based=True` takes 1 from `xmin` and `ymin`, as VOC defines them.
        """
        flags = require_flag("difficult", difficult), require_flag("one_based", one_based)
        return cls._from_reader(lambda documents: read_voc(path, images, documents, *flags), **options)

    @classmethod
    @forwards(_from_reader)
    def from_yolo(cls, data_yaml: FilePath, **options: Unpack[DetectionKeywords]) -> Self:
        """From a YOLO `data.yaml` or `obj.data`, or a folder with one of these or a `classes.txt`."""
        return cls._from_reader(partial(read_yolo, data_yaml), **options)


def _require_whole_set(found: Annotations, skips: bool) -> None:
    if found.strays:
        headline = f"The set has {counted(len(found.strays), 'entry', 'entries')} with no counterpart."
        if not skips:
            fix = 'Add what is missing, or pass on_error="skip" to leave them out.'
            raise DataError(report(headline, found.strays, fix))
        warn(report(headline, found.strays, "They are left out."))
    if not len(found.boxes) and not found.faults:
        raise DataError(f"{found.origins[0]} and the rest of the set hold no boxes to train on.")
