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

    A set's own splits are kept, and a test split without any box is unlabelled. `valid_pct` or `splitter`,
    which sees the images' paths, splits the training and validation images anew. Annotations are held in
    memory. Every factory takes `size`, `like`, `item_tfms`, `batch_tfms` and `img_cls`, as in
    `ImageDataLoaders`, and these:

    - `vocab` lists the classes in the order that you want. Two classes of one name are refused without it,
      and merged with it.
    - `unannotated` is "empty" to load the images that have no annotation as showing no object, or "skip" to
      leave them out.
    - `clip=True` cuts boxes to their image, however far they reach.
    - `exif=False` is for boxes that were drawn on the image as it is stored, without its EXIF orientation.
    - `upright=True` ignores whatever looks like an angle. Without it, a rotated box of CVAT, roLabelImg or
      YOLO gives the upright box around it. Any other fifth number, or field called `rotation`, `angle` or
      `theta`, is refused, because tools differ on what it means.
    - `encoding` is that of the annotation files, if they are not UTF-8 and have no byte-order mark.
    - `max_depth` is how deeply JSON, XML and YAML may nest. XML entities and YAML objects are always refused.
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

        The classes are the `categories`, in the order of their ids, without an unused parent of the others
        such as Roboflow adds. A listed image without annotations shows no object. Panoptic PNG files are not
        read.

        Args:
            images: Their folder, or one for each split. Without it they are looked for near the file.
            crowds: Whether to load crowd regions as objects. They are left out by default, but where most
                annotations are crowds, it must be given.
            masks: Whether to load each object's polygons or run lengths. An object with no box gets that of
                its mask, and a box without a mask is refused.
            keypoints: Whether to load each object's keypoints. In COCO's folder this picks the
                `person_keypoints` files. Where categories name different points, a batch has a place for
                every name.
            flip_pairs: The points that a mirror swaps; by default those whose names differ in left and right.
            occluded: Whether points that are marked as hidden, with a visibility of 1, count like the others,
                as they do in COCO's scores. With False they are missing.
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

        The lists in `ImageSets/Main` give the splits, and only what they name is loaded. Without them, the
        folders' names do. The classes are sorted. An image without an XML file needs `unannotated`.

        Args:
            difficult: Whether to load the objects that are marked as difficult.
            one_based: Whether to take 1 from `xmin` and `ymin`, as VOC defines them. By default corners are
                taken as written, because exporters disagree on them.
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

        An image without a label file shows no object, but where most images of a split have none,
        `unannotated` must be given. If a path leads nowhere, as Roboflow's `../train/images` does, its
        leading folders are dropped until the rest lies beside the YAML file. A `val` that repeats `train`
        counts as no validation split, and a `download` key is never run. In `to_coco`, an image's id is its
        file's stem, and a class's id its number.

        Args:
            masks: Whether to load each polygon as a mask. Otherwise it only gives the box around it.
            keypoints: Whether to load the points of pose lines.
            flip_pairs: The points that a mirror swaps; by default as the file's `flip_idx` or `kpt_names`
                say.
            occluded: As in `from_coco`.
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
