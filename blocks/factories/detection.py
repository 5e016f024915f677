"""Loaders of images and their boxes, with the class, the mask and the keypoints of each."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, Self, Unpack

import numpy as np

from blocks.api.block import Block
from blocks.core.checks import require_choice, require_flag
from blocks.core.errors import DataError, counted, listing, printable, report, warn
from blocks.core.options import LoaderKeywords, LoaderOptions, takes_loader_options
from blocks.core.strict import forwards, strict
from blocks.core.types import FilePath, Size
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import (
    Classes,
    Transforms,
    factory,
)
from blocks.factories.images import ImageBlockLike, SizeKeywords, image_block
from blocks.formats.annotations import Annotations, Wanted, repeated
from blocks.formats.coco import read_coco
from blocks.formats.documents import MAX_DEPTH, Documents
from blocks.formats.voc import VocOptions, read_voc
from blocks.formats.yolo import read_yolo
from blocks.kinds.labels.spellings import Spellings, folded, is_word, typed
from blocks.kinds.vision.boxes import BBoxBlock, BBoxLblBlock
from blocks.kinds.vision.instances import InstanceMaskBlock, InstancePointBlock
from blocks.sources.splitters import Splitter
from blocks.sources.splitters.default import SplitChoice


class DetectionKeywords(SizeKeywords, total=False):
    vocab: Classes | None
    clip: bool
    exif: bool
    upright: bool
    unannotated: Literal["empty", "skip"] | None
    encoding: str | None
    max_depth: int


@strict
class DetectionDataLoaders(DataLoaders):
    """Batches of `(images, boxes, labels)`, then masks with `masks=True`, then points with `keypoints=True`.

    A set's own splits are kept; `valid_pct` or `splitter` deals its training and validation images anew.
    `vocab` is that of `BBoxLblBlock`, `clip` that of `BBoxBlock`, and `exif` that of `ImageBlock`; `img_cls`
    is an `ImageBlock` with other options. A rotated box gives the upright box around it, and `upright=True`
    ignores whatever looks like an angle. `unannotated` says whether images that have no annotation are
    "empty" of objects, or are to "skip". `encoding` is that of the annotation files, and `max_depth` the
    limit on their nesting.
    """

    @classmethod
    @takes_loader_options
    @factory
    def _from_reader(
        cls,
        read: Callable[[Documents, bool], Annotations],
        wanted: Wanted,
        flip_pairs: Iterable[Iterable[int]] | None,
        *,
        size: int | Size | None = None,
        like: object = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        vocab: Classes | None = None,
        clip: bool = False,
        exif: bool = True,
        img_cls: ImageBlockLike | None = None,
        upright: bool = False,
        unannotated: Literal["empty", "skip"] | None = None,
        valid_pct: float | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        encoding: str | None = None,
        max_depth: int = MAX_DEPTH,
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        image = image_block(img_cls, size, like)
        image = replace(image, exif=require_flag("exif", exif) and image.exif)

        def declare(found: Annotations | None = None, split: Splitter | None = None) -> DataBlock:
            boxes = BBoxBlock(normalized=found is not None and found.normalized, clip=clip)
            labels = BBoxLblBlock(_own_classes(found) if found is not None and vocab is None else vocab)
            targets = [boxes, labels, *_instance_blocks(wanted, flip_pairs, found)]
            return DataBlock(
                (image, *targets),
                get_y=None if found is None else [found] * len(targets),
                n_inp=1,
                splitter=split,
                item_tfms=item_tfms,
                batch_tfms=batch_tfms,
            )

        # Faulty arguments are refused before any file is read.
        declare()
        require_choice("unannotated", unannotated, ("empty", "skip", None))
        choice = SplitChoice(splitter, valid_pct, test_pct, options.get("seed"))
        skips = LoaderOptions(**options).on_error == "skip"
        found = read(Documents(encoding, max_depth), require_flag("upright", upright))
        if found.shared_names and vocab is None:
            raise DataError(
                f"Several classes of the set have the same name: {listing(found.shared_names)}. Give each its "
                "own, or pass vocab= with each name once to merge them."
            )
        _require_whole_set(found, skips)
        if not wanted.occluded and found.points is not None and np.isnan(found.points).all():
            raise DataError(
                "With occluded=False no keypoint is left, because none has a visibility of 2. In this set 1 may mean "
                "visible, so leave `occluded` out."
            )
        found = _settle_unannotated(found, unannotated, skips)
        if valid_pct is not None or splitter is not None:
            found = _without_test_images(found)
        split = choice.splitter(found.files, found.splits, found.is_labelled)
        return partial(cls.from_dblock, declare(found, split), found.files, **options)

    @classmethod
    @forwards(_from_reader)
    @factory
    def from_coco(
        cls,
        annotations: FilePath | Mapping[str, FilePath],
        images: FilePath | Mapping[str, FilePath] | None = None,
        *,
        crowds: bool | None = None,
        masks: bool = False,
        keypoints: bool = False,
        flip_pairs: Iterable[Iterable[int]] | None = None,
        occluded: bool = True,
        **options: Unpack[DetectionKeywords],
    ) -> partial[Self]:
        """From a COCO file, a folder with one for each split, or `{"train": file, "valid": file}`.

        `images` is their folder, or one for each split; without it they are looked for near the file.
        Crowd regions are left out unless `crowds` is true; where most annotations are such, it must be given.
        The points that a mirror swaps are `flip_pairs`, or else those whose names differ in left and right.
        `occluded=False` takes the points that are marked as hidden, with a visibility of 1, for missing.
        """
        wanted = _wanted(masks, keypoints, occluded)
        read = partial(read_coco, annotations, images, crowds=crowds, wanted=wanted)
        return partial(cls._from_reader, read, wanted, flip_pairs, **options)

    @classmethod
    @forwards(_from_reader)
    @factory
    def from_voc(
        cls,
        path: FilePath,
        images: FilePath | None = None,
        *,
        difficult: bool = True,
        one_based: bool = False,
        **options: Unpack[DetectionKeywords],
    ) -> partial[Self]:
        """From the Pascal VOC files under `path`, and their images under `images` or `path`.

        `difficult=False` leaves out the objects that are marked so. Corners are taken as written, because
        exporters disagree on them; `one_based=True` takes 1 from `xmin` and `ymin`, as VOC defines them.
        """
        flags = require_flag("difficult", difficult), require_flag("one_based", one_based)
        return partial(
            cls._from_reader,
            lambda documents, upright: read_voc(path, images, documents, VocOptions(*flags, upright)),
            Wanted(),
            None,
            **options,
        )

    @classmethod
    @forwards(_from_reader)
    @factory
    def from_yolo(
        cls,
        data_yaml: FilePath,
        *,
        masks: bool = False,
        keypoints: bool = False,
        flip_pairs: Iterable[Iterable[int]] | None = None,
        occluded: bool = True,
        **options: Unpack[DetectionKeywords],
    ) -> partial[Self]:
        """From a YOLO `data.yaml` or `obj.data`, or a folder with one of these or a `classes.txt`.

        The points that a mirror swaps are `flip_pairs`, or else as the file's `flip_idx` or `kpt_names` say.
        `occluded` is that of `from_coco`.
        """
        wanted = _wanted(masks, keypoints, occluded)
        read = partial(read_yolo, data_yaml, wanted=wanted)
        return partial(cls._from_reader, read, wanted, flip_pairs, **options)


def _wanted(masks: bool, keypoints: bool, occluded: bool) -> Wanted:
    wanted = Wanted(*map(require_flag, Wanted._fields, (masks, keypoints, occluded)))
    if not (occluded or keypoints):
        raise DataError("`occluded` is for keypoints. Pass keypoints=True, or leave it out.")
    return wanted


def _instance_blocks(
    wanted: Wanted, flip_pairs: Iterable[Iterable[int]] | None, found: Annotations | None
) -> list[Block]:
    if flip_pairs is not None and not wanted.keypoints:
        raise DataError("`flip_pairs` is for keypoints. Pass keypoints=True, or leave it out.")
    pairs = found.flip_pairs if found and flip_pairs is None else flip_pairs
    points = InstancePointBlock(pairs, names=found.point_names if found else None)
    return [*[InstanceMaskBlock()] * wanted.masks, *[points] * wanted.keypoints]


def _own_classes(found: Annotations) -> list[str] | None:
    """The classes that the set lists, without those that are a slip for another. `a` and `A` are both meant."""
    names = list(found.vocab or ())
    words = list(filter(is_word, names))
    if not repeated(map(folded, words)):
        return names or None
    used = set(words).intersection(found.labels.tolist())
    others = [name for name in names if name not in used]
    trains = np.repeat([split in (None, "train") for split in found.splits], np.diff(found.bounds))
    spellings = Spellings("The set's classes", lambda kept: f"vocab={typed([*kept, *others])}")
    slips = used - set(spellings.usual(sorted(used), lambda: Counter(found.labels[trains].tolist())))
    return [name for name in names if name not in slips]


def _require_whole_set(found: Annotations, skips: bool) -> None:
    if found.strays:
        headline = f"The set has {counted(len(found.strays), 'entry', 'entries')} with no counterpart."
        if not skips:
            fix = 'Add what is missing, or pass on_error="skip" to leave them out.'
            raise DataError(report(headline, found.strays, fix))
        warn(report(headline, found.strays, "They are left out."))
    if not len(found.boxes) and not found.faults:
        raise DataError(f"{found.origins[0]} and the rest of the set hold no boxes to train on.")


def _settle_unannotated(found: Annotations, choice: str | None, skips: bool) -> Annotations:
    if choice is None and found.unannotated and found.ambiguous_images:
        files = [found.files[image] for image in found.unannotated]
        headline = f"The set has {counted(len(files), 'image')} with {found.ambiguous_images}."
        if not skips:
            fix = 'Pass unannotated="empty" if they show no object, or unannotated="skip" to leave them out.'
            # A file that cannot be read may be the one that names such an image.
            if fault := next(iter(found.faults.values()), None):
                fix += f" The annotations have faults too, such as: {printable(fault)}"
            raise DataError(report(headline, files, fix))
        warn(report(headline, files, "They are left out."))
        choice = "skip"
    return found.without(found.unannotated) if choice == "skip" else found


def _without_test_images(found: Annotations) -> Annotations:
    """Many sets test on their validation images, which must then not be dealt into training."""
    tested = {file for file, split in zip(found.files, found.splits, strict=True) if split == "test"}
    shared = [n for n, file in enumerate(found.files) if found.splits[n] == "valid" and file in tested]
    return found.without(shared) if shared else found
