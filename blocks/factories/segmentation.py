"""Loaders of images and their masks."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self, TypeAlias, Unpack

from blocks.core.checks import require_callable, require_text
from blocks.core.options import LoaderKeywords, UnseededKeywords, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import FilePath, Size
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import (
    Classes,
    Transforms,
    factory,
)
from blocks.factories.images import ImageBlockLike, image_block
from blocks.formats.mask_folder import MaskFolder
from blocks.kinds.vision.mask import MaskBlock
from blocks.sources.names import split_of
from blocks.sources.source import Getter
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.splitters.default import SplitChoice

MaskMapping: TypeAlias = Mapping[Any, int]
"""From a stored value or colour to its class id."""


@strict
class SegmentationDataLoaders(DataLoaders):
    """Batches of `(images, masks)`.

    `codes`, `mapping` and `ignore_index` are those of `MaskBlock`. `img_cls` is an `ImageBlock` with other
    options, such as `ImageBlock(mode="L")`.
    """

    @classmethod
    @takes_loader_options
    @factory
    def from_label_func(
        cls,
        path: FilePath,
        fnames: Iterable[object],
        label_func: Getter,
        valid_pct: float | None = None,
        seed: int | None = None,
        codes: Classes | FilePath | None = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        img_cls: ImageBlockLike | None = None,
        *,
        size: int | Size | None = None,
        like: object = None,
        mapping: MaskMapping | None = None,
        ignore_index: int | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From the images `fnames`, and a function that gives the mask of each."""
        block = DataBlock(
            (image_block(img_cls, size, like), MaskBlock(codes, mapping, ignore_index)),
            get_y=require_callable("label_func", label_func),
            splitter=factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed),
            item_tfms=item_tfms,
            batch_tfms=batch_tfms,
        )
        return partial(cls.from_dblock, block, fnames, path=path, seed=seed, **options)

    @classmethod
    @takes_loader_options
    @factory
    def from_folder(
        cls,
        images: FilePath,
        masks: FilePath | None = None,
        codes: Classes | FilePath | None = None,
        *,
        size: int | Size | None = None,
        like: object = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        img_cls: ImageBlockLike | None = None,
        mapping: MaskMapping | None = None,
        ignore_index: int | None = None,
        suffix: str | None = None,
        valid_pct: float | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        """From a folder of images, and a folder of masks that are named after them.

        Where names repeat, the sub-folders must match. Folders such as `train`, `val` and `test` inside
        `images` give the split, unless `valid_pct` or `splitter` is given. Test images may lack masks.

        Args:
            masks: Without it, the masks lie in `images` too: in folders such as `masks` beside `images`, or
                among the images, as `1_mask.png` or `1.png` does beside `1.jpg`.
            suffix: What the masks' names add, such as "_mask". It is found if there is only one. If it is
                given, it also pairs `1_sat.jpg` with `1_mask.png`.
        """
        choice = SplitChoice(splitter, valid_pct, test_pct, options.get("seed"))

        def declare(get_y: Getter | None = None, splitter: Splitter | None = None) -> DataBlock:
            blocks = (image_block(img_cls, size, like), MaskBlock(codes, mapping, ignore_index))
            return DataBlock(
                blocks, get_y=get_y, splitter=splitter, item_tfms=item_tfms, batch_tfms=batch_tfms
            )

        # A faulty declaration is refused before any folder is read.
        declare()
        masks = images if masks is None else masks
        found = MaskFolder(images, masks, None if suffix is None else require_text("suffix", suffix))
        own = [split_of(image.parent, found.image_root) for image in found.images]
        split = choice.splitter(found.images, own, lambda row: found(found.images[row]).exists())
        return partial(cls.from_dblock, declare(found, split), found.images, path=images, **options)
