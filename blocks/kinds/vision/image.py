"""`ImageBlock`: pictures from files, bytes, PIL images, arrays and tensors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport
from blocks.api.transform import Transform, read_own_transforms
from blocks.core.checks import (
    bad_value,
    require_callable,
    require_choice,
    require_flag,
    require_number,
    require_size,
    require_whole,
)
from blocks.core.errors import DataError
from blocks.core.spec import IMAGE, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Member, Size, is_list
from blocks.kinds.vision.drawing import draw_image
from blocks.kinds.vision.image_scale import (
    FLOATS,
    ScaleCheckingDecoder,
    is_within_unit,
    needs_scale_check,
    training_scale,
)
from blocks.kinds.vision.imaging.decode import MODE_CHANNELS, ImageDecoder
from blocks.kinds.vision.imaging.source import MAX_PIXELS
from blocks.kinds.vision.like import read_like
from blocks.kinds.vision.pictures import Opening, PictureColumn, Reader
from blocks.kinds.vision.rendering.renderer import ImageOptions

if TYPE_CHECKING:
    from PIL.Image import Image

# Undoing a normalisation leaves black and white this far outside 0..1.
_ROUNDING = 1e-4
_COLOUR_CHANNELS = (3, 4)


@declaration
class ImageBlock(Block):
    """Images, as float32 `[B, C, H, W]`, from paths, URLs, bytes, PIL images, arrays or tensors.

    Unsigned values are scaled to 0..1 and floats are kept. An array is `[H, W]` or `[H, W, C]`, and a tensor
    `[H, W]` or `[C, H, W]`. One array or memory map with a further first axis may hold all the images. A
    relative path starts at the working directory of the moment when the loaders are built.

    The images need a fixed size: from `size`, from `like`, or from an item transform. torchvision's
    `Resize((h, w))` and its crops fix it, but `Resize(n)` and plain functions do not.

    Where a sample has several images:

    - They share their random draws, unless a block is `independent`. A second input with another aspect ratio
      gets geometry of its own.
    - A target image shows the same region as its input, at its own block's `size`. It gets no lighting,
      erasing or normalising, unless it is the input again or those are in its block's own lists. For arrays
      and images that your own code loads, 32 evenly spaced rows decide whether it is the input again.
    - With a target image, a function or another library's transform must either move pixels or change their
      values, so `RandAugment` is refused.
    - Only this library's crops and torchvision's fast ones can keep images of different sizes on one region.
    - Blocks that read the same file decode it once.

    Args:
        size: An int or `(height, width)`. It stands for a first item transform `Resize(size)`, or for
            `Resize(size, "squish")` if there are masks, boxes or points. A later crop or a smaller size
            builds on it, and a transform that would enlarge it again is refused.
        mode: "RGB", "L" (one channel) or "RGBA". "RGB" and "L" lay transparent images over white. "L" gives
            the BT.601 luma, or a JPEG's stored luma. `None` keeps the channels, which all images must have
            equally many of. A fourth channel is alpha in a uint8 array and where the file says so, and
            otherwise a band.
        exif: Whether to turn images upright by their EXIF orientation. Boxes and points refer to the result.
        value_range: The stored values that become 0 and 1. Signed integers need it, and so do floats on
            another scale with `like` or torchvision's colour changes. Nothing is clipped, except in a DICOM
            file, where it is the window. A picture of fewer than 8 bits counts as 0..255.
        reader: A function from a row's value to an array, a tensor or a PIL image, such as `numpy.load`. It
            runs once on every row while building, unless `verify=False`. It runs again for every sample, so
            it may be random, unless `cache="all"` keeps its results.
        views: How many members of the batch each image gives, each with its own random draws.
        independent: Whether these images draw apart from the other images of their sample.
        max_pixels: Images with more pixels than this are refused before they are decoded. Height times width
            counts once for every four channels. It takes the place of Pillow's limit, for this block only.
        frame: Which picture to read, from 0, of a file that holds several. Without it such a file is refused.
            Of a stereo photo, only frame 0 can be read.
        channels_first: Whether arrays and tensors are CHW and not HWC, where their shape does not show it, as
            with `(13, 32, 32)`.
        item_tfms: Transforms of single images for this block alone, in place of the `DataBlock`'s. `[]` means
            none. Masks, boxes and points follow their image's lists. Two blocks share their draws if their
            geometry is the same but for its size.
        batch_tfms: The same for whole batches. `BatchMix` and `WholeBatch` change the targets too, so they
            belong in the `DataBlock`'s list.
        like: A pretrained model, as a Hub name, a saved folder, a timm model or its name, a Hugging Face
            processor or model, or torchvision's weights. It gives the size, the resize and crop of
            validation, and the statistics, which are applied after `batch_tfms` but before `RandomErasing`.
            `item_tfms` then apply to training only, functions included, and follow the model's crop if they
            fix no size. With `size`, the crop shows the same share of the image. With `mode="L"`, the
            statistics of the channels are averaged. A model that takes any shape, such as DETR, gives only
            its statistics, and `item_tfms` then apply as usual. Lanczos and other rare filters become
            bicubic. timm's "border" crop and its central crops that are not square are refused.
    """

    size: int | Size | None = None
    mode: str | None = "RGB"
    exif: bool = True
    value_range: tuple[float, float] | None = None
    reader: Reader | None = None
    views: int = 1
    independent: bool = False
    _: KW_ONLY
    max_pixels: int = MAX_PIXELS
    frame: int | None = None
    channels_first: bool | None = None
    item_tfms: object = None
    batch_tfms: object = None
    like: object = None

    def __post_init__(self) -> None:
        if isinstance(self.size, type):
            raise bad_value("size", self.size, "a size", 'For grey images, write ImageBlock(mode="L").')
        settle(
            self,
            size=None if self.size is None else require_size("size", self.size),
            mode=require_choice("mode", self.mode, (*MODE_CHANNELS, None)),
            exif=require_flag("exif", self.exif),
            value_range=None if self.value_range is None else _require_range(self.value_range),
            reader=None if self.reader is None else require_callable("reader", self.reader),
            item_tfms=read_own_transforms(self.item_tfms, "item"),
            batch_tfms=read_own_transforms(self.batch_tfms, "batch"),
            like=None if self.like is None else read_like(self.like),
            views=require_whole("views", self.views),
            independent=require_flag("independent", self.independent),
            max_pixels=require_whole("max_pixels", self.max_pixels),
            frame=None if self.frame is None else require_whole("frame", self.frame, least=0),
            channels_first=None
            if self.channels_first is None
            else require_flag("channels_first", self.channels_first),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return _image_specs(None if self.mode is None else MODE_CHANNELS[self.mode], self.views)

    def render_options(self, is_input: bool) -> ImageOptions:
        size = None if self.size is None else require_size("size", self.size)
        like = None if self.like is None else read_like(self.like).at(size)
        like = like.for_grey() if like and self.mode == "L" else like
        return ImageOptions(
            like.size or size if like else size,
            self.independent,
            "input" if is_input else "target",
            like,
            item_tfms=cast(tuple[Transform, ...] | None, self.item_tfms),
            batch_tfms=cast(tuple[Transform, ...] | None, self.batch_tfms),
        )

    def make_encoder(self, cells: Cells) -> Encoder:
        opening = Opening(self.exif, self.max_pixels, self.reader, self.frame, self.channels_first)
        channels = _usual_channels(cells, opening) if self.mode is None else MODE_CHANNELS[self.mode]
        decoder = ImageDecoder(self.mode, channels, self.value_range)
        grey = _are_grey(cells, opening, channels)
        return ImageEncoder(
            opening, decoder, self.views, grey, *training_scale(cells, cells.once(opening), decoder)
        )


@saved_as("image")
@dataclass(frozen=True)
class ImageEncoder(Encoder):
    opening: Opening
    decoder: ImageDecoder
    views: int
    grey: bool
    """Whether the training images were stored with one channel, so that `[3, H, W]` is three of their kind."""
    kinds: tuple[str, ...] = ()
    """The kinds of number that the training images held. With none, new images are held to nothing."""
    span: tuple[float, float] = (0.0, 1.0)
    has_faint: bool = False
    """Whether some training images were floats within 0..1, so that a new one like them is only dim."""

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _image_specs(self.decoder.channels, self.views)

    @property
    def unscaled_span(self) -> tuple[float, float] | None:
        """The values of the training images, if they are floats on another scale than 0..1."""
        is_kept = self.kinds == (FLOATS,) and self.decoder.value_range is None
        return self.span if is_kept and any(self.span) and not is_within_unit(self.span) else None

    def refuse_lone_item(self, items: object) -> None:
        if not isinstance(items, torch.Tensor | np.ndarray) or self.opening.reader is not None:
            return
        is_numbers = isinstance(items, torch.Tensor) or items.dtype.kind in "buif"
        if not (is_numbers and self._is_one_image(shape := tuple(items.shape))):
            return
        stack = f" If it is {shape[0]} grey images, write test_dl(list(stack))." * (len(shape) == 3)
        raise DataError(
            f"test_dl takes a list of items, and an array of shape {shape} looks like one image. For one item, "
            f"write test_dl([item]).{stack}"
        )

    def _is_one_image(self, shape: tuple[int, ...]) -> bool:
        # `[1, H, W]` gives the same sample either way.
        if len(shape) != 3 or shape[0] == 1:
            return len(shape) == 2
        channels = {*_COLOUR_CHANNELS, self.decoder.channels}
        is_narrow = shape[2] in (1, *_COLOUR_CHANNELS) and shape[1] > max(_COLOUR_CHANNELS)
        return is_narrow or (not self.grey and not channels.isdisjoint((shape[0], shape[2])))

    def encode(self, cells: Cells) -> Column:
        plain = self.decoder
        strict = ScaleCheckingDecoder(
            plain.mode, plain.channels, plain.value_range, self.kinds, self.span, self.has_faint
        )
        pictures = cells.once(self.opening)
        is_held = self.kinds and needs_scale_check(cells, pictures, strict)
        return PictureColumn(cells, pictures, strict if is_held else plain)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.vision.image_checks import survey_images

        return survey_images(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        views = [_readable_batch(member) for member in members]
        return list(views[0]) if len(views) == 1 else list(zip(*views, strict=True))

    def drawings(self, value: "Image | Array | tuple[Image | Array, ...]") -> Sequence[Drawing]:
        return [
            Drawing(partial(draw_image, view)) for view in (value if isinstance(value, tuple) else [value])
        ]

    def decode_preds(self, preds: object, predicted: Predicted) -> "list[Image | Array]":
        return [image for batch in (preds if is_list(preds) else [preds]) for image in _readable_batch(batch)]


def _image_specs(channels: int | None, views: int) -> tuple[Spec, ...]:
    return (Spec(IMAGE, "float32", (channels, None, None)),) * views


def _require_range(value: object) -> tuple[float, float]:
    if is_list(value) and len(value) == 2:
        low, high = (require_number("value_range", end) for end in value)
        if low < high:
            return low, high
    raise bad_value("value_range", value, "(lowest, highest), such as (0, 4095)")


def _usual_channels(cells: Cells, opening: Opening) -> int:
    pictures = cells.once(opening)
    first = pictures.first_header(cells)
    height, width = first.stored_size
    # An array's square is its last two axes, and a tensor's its first two.
    if (
        first.codec == "array"
        and opening.channels_first is None
        and height != width
        and first.channels in (height, width)
        and first.channels > 4
    ):
        other = height + width - first.channels
        raise DataError(
            f"{cells.name}: the images would be {height} high and {width} wide, with {first.channels} channels, but "
            f"may be square, with {other}. Pass ImageBlock(channels_first=True) if the channels are their first "
            "axis, or channels_first=False if they are the last."
        )
    counts = Counter(header.channels for header in pictures.headers if header is not None)
    return counts.most_common(1)[0][0] if counts else first.channels


def _are_grey(cells: Cells, opening: Opening, declared_channels: int) -> bool:
    pictures = cells.once(opening)
    headers = set(filter(None, pictures.headers))
    if not headers and (cells.options.verify or pictures.is_stack):
        headers = {pictures.first_header(cells)}
    return all(header.channels == 1 for header in headers) if headers else declared_channels == 1


def _readable_batch(batch: Member) -> "list[Image | Array]":
    return [_readable(pixels) for pixels in batch.float().permute(0, 2, 3, 1).numpy(force=True)]


def _readable(pixels: Array) -> "Image | Array":
    from PIL.Image import fromarray

    if pixels.shape[2] not in (1, 3, 4) or not -_ROUNDING <= pixels.min() <= pixels.max() <= 1 + _ROUNDING:
        return pixels.copy()
    levels = np.rint(pixels * 255).astype(np.uint8)
    return fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
