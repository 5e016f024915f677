"""`MaskBlock`: a class id for every pixel of an image.

Here are its declaration, its checks while building, the way from stored values to ids, the decoding of
predictions, and its part of `check`. `padded_specs` says how masks are padded. The renderer moves a mask with its
image, by the nearest pixel.
"""

import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import UNREAD, BlockData, BlockReport, Chart, Colour, key_of
from blocks.api.persistence import Persistence
from blocks.api.predictions import per_sample, threshold, wrong_shape
from blocks.core.checks import bad_value, require_callable, require_whole
from blocks.core.errors import DataError, StorageError, excerpt, listing
from blocks.core.spec import MASK, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.threads import sweep
from blocks.core.types import Array, FilePath, Ints, Size, is_list
from blocks.core.vocab import Vocab
from blocks.formats.class_lists import class_names
from blocks.io.blob import Blob
from blocks.io.files import require_path
from blocks.kinds.labels.classes import require_vocab
from blocks.kinds.vision.drawing import draw_mask, thumbnail, thumbnail_colour
from blocks.kinds.vision.imaging.header import Header
from blocks.kinds.vision.imaging.source import MAX_PIXELS, fault
from blocks.kinds.vision.mask_ids import (
    MAX_ID,
    WHITES,
    MaskDecoder,
    UnseenMaskDecoder,
    count_colours,
    packed,
    white_objection,
)
from blocks.kinds.vision.pictures import Opening, PictureColumn, Pictures, Reader
from blocks.kinds.vision.spatial import (
    Fault,
    Faults,
    image_column,
    image_sizes,
    in_original,
    require_image_before,
    size_text,
)

if TYPE_CHECKING:
    from PIL.Image import Image

_UNREAD = Fault("have no mask that can be read", "")
_OTHER_SIZE = Fault(
    "have a mask of another size than their image", "Check that each image gets its own mask."
)
_ITSELF = Fault("have their own image as their mask", "Let get_y or label_func give the path of the mask.")
_OTHER_VALUES = Fault(
    "have a mask that does not hold class ids",
    "Name a value that is no class with ignore_index=; complete `codes`; or give every stored value or colour "
    "an id with mapping=, such as {0: 0, 255: 1} or {(0, 0, 0): 0, (128, 0, 0): 1}.",
)
_SWAPPED = Fault(
    "have a mask that looks like a photo, and an image that looks like a mask",
    "Images and masks seem to be swapped: the images come first.",
)
_MOST_VALUES_IN_A_MASK = 32
_GREYS_APART = 32


def padded_specs(ignore_index: int | None) -> tuple[Spec, ...]:
    """How masks are padded: with `ignore_index`, beside an image that is then never reflected.

    With `pad=None` a mask is padded as its image is: by reflection, by its border, or with class 0 for zeros.
    """
    return (Spec(MASK, "int64", (None, None), pad=ignore_index),)


@declaration
class MaskBlock(Block):
    """Masks, as int64 `[B, H, W]`, from paths, bytes, PIL images, arrays or tensors.

    A grey image of 1 to 16 bits gives its stored values, and a palette image its indices. In a PBM file,
    white is 1. Ids go up to 16,777,216. JPEG changes the values near edges, so masks saved that way need a
    `mapping`. Masks are resampled by the nearest pixel. Every mask is decoded once while building, unless
    `verify=False` or the source is a map-style data set.

    Without `codes` or `mapping`, the number of classes is the largest id plus one. Masks whose highest value
    is 255 or 65535, or whose values all lie 32 or more apart, are then refused, because those are rarely ids.

    `decode_preds` takes `[N, C, h, w]` logits at any resolution, one channel for two classes, `[N, h, w]`
    ids, or torchvision's `{"out": logits}`. What a crop hid from the model comes back as `ignore_index`, or
    0. `show_batch` leaves the class called "background", or else class 0, untinted.

    Args:
        codes: The class names in the order of their ids, or a UTF-8 file with one on each line, such as
            CVAT's `labelmap.txt` or labelme's `labels.txt`. Any other value in a mask is refused.
        mapping: From each stored value, or `(red, green, blue)`, to an id or a name in `codes`. 0 and black
            need no entry if nothing else is mapped to 0.
        ignore_index: A value that is no class. Pixels that hold it keep it, and padding takes it, so
            `pad_mode="reflection"` is refused. For PyTorch's default, map 255 to -100 and pass -100.
        reader: A function from a row's value to an array, a tensor or a PIL image, such as `numpy.load`.
        max_pixels: Masks with more pixels than this are refused before they are decoded.
        frame: Which picture to read, from 0, of a file that holds several; by default the `frame` of the
            image.
    """

    codes: Iterable[Hashable] | FilePath | None = None
    mapping: Mapping[Any, int | str] | None = field(default=None, hash=False)
    ignore_index: int | None = None
    _: KW_ONLY
    reader: Reader | None = None
    max_pixels: int = MAX_PIXELS
    frame: int | None = None

    def __post_init__(self) -> None:
        settle(
            self,
            codes=None if self.codes is None else _require_codes(self.codes),
            ignore_index=None
            if self.ignore_index is None
            else _require_id("ignore_index", self.ignore_index),
            reader=None if self.reader is None else require_callable("reader", self.reader),
            max_pixels=require_whole("max_pixels", self.max_pixels),
            frame=None if self.frame is None else require_whole("frame", self.frame, least=0),
        )
        if self.mapping is not None:
            if not isinstance(self.mapping, Mapping) or not self.mapping:
                raise bad_value("mapping", self.mapping, "a dict such as {0: 0, 255: 1}")
            settle(
                self, mapping={_require_stored(old): self._id_of(new) for old, new in self.mapping.items()}
            )
            if len({isinstance(old, tuple) for old in self.mapping}) > 1:
                raise DataError("`mapping` mixes stored values with colours. Use one kind of key.")

    @property
    def _vocab(self) -> Vocab | None:
        return cast(Vocab | None, self.codes)

    def _id_of(self, target: object) -> int:
        codes = self._vocab
        if isinstance(target, str) and codes and target in codes:
            return codes.o2i[target]
        end = MAX_ID + 1 if codes is None else len(codes)
        new = None if isinstance(target, str) else _require_id("mapping", target)
        if new is None or not (0 <= new < end or new == self.ignore_index):
            raise DataError(
                f"`mapping` gives {excerpt(target)}, which is neither `ignore_index` nor an id or a name in "
                f"`codes` ({listing(codes or ()) or 'not given'})."
            )
        return new

    def declared_specs(self) -> tuple[Spec, ...]:
        return padded_specs(self.ignore_index)

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        require_image_before(blocks, position)
        return self

    def make_encoder(self, cells: Cells) -> Encoder:
        mapping = {old: int(new) for old, new in (self.mapping or {}).items()}
        by_colour = any(isinstance(old, tuple) for old in mapping)
        table = tuple(sorted((packed(*old) if by_colour else old, new) for old, new in mapping.items()))
        classes = None if self._vocab is None else len(self._vocab)
        images = image_column(cells).pictures.opening
        frame = images.frame if self.frame is None else self.frame
        reading = MaskReading(
            Opening(images.exif, self.max_pixels, self.reader, frame),
            MaskDecoder(classes, table or None, by_colour, self.ignore_index),
        )
        masks, found = cells.once(reading)
        ids = {each for each in (*found, *mapping.values()) if each != self.ignore_index}
        if not mapping:
            _require_lossless(cells, masks, sorted(ids))
        if classes is None and not mapping:
            _require_plain_ids(cells, masks, sorted(ids))
            if self.ignore_index is None:
                _refuse_greys(cells, sorted(ids))
        refuses_white = classes is None and not mapping and max(ids, default=0) < min(WHITES)
        return MaskEncoder(reading, self._vocab, classes or (max(ids) + 1 if ids else None), refuses_white)


@saved_as("mask reading")
@dataclass(frozen=True)
class MaskReading:
    """How masks are read. `cells.once(reading)` checks them all, and gives them and the ids that they hold."""

    opening: Opening
    decoder: MaskDecoder

    def __call__(self, cells: Cells) -> tuple[Pictures, set[int]]:
        masks = Pictures(cells.values, len(cells), self.opening)
        if not cells.options.verify or (masks.is_lazy and cells.rows.loads_items):
            return masks, set()
        images, sizes = image_column(cells).pictures, image_sizes(cells)

        def image_of(row: int) -> str:
            return f"{images.name(row)} {None if sizes is None else sizes[row].tolist()}"

        check = partial(self._check, masks, images, sizes)
        persistence = (
            None
            if self.opening.reader or masks.is_lazy
            else Persistence(repr(self), masks.file, _SoundMask, image_of)
        )
        checked = cells.visit(
            check, _UNREAD.problem, _UNREAD.fix, progress="Checking masks", key=self, persistence=persistence
        )
        faults = Faults()
        for row, each in enumerate(checked):
            if isinstance(each, _BadMask):
                faults.add(row, each.fault, each.detail)
        faults.refuse(cells)
        sound = cast(list[_SoundMask], checked)
        if not masks.is_lazy:
            masks.headers = [each.header for each in sound]
        return masks, set().union(*(each.ids for each in sound))

    def _check(
        self, masks: Pictures, images: Pictures, sizes: Ints | None, row: int
    ) -> "_SoundMask | _BadMask":
        kind = _UNREAD
        try:
            picture, header = masks.open(row)
            image = images.name(row)
            if image and isinstance(picture, Blob) and picture.name == image:
                kind = _ITSELF
                raise fault(picture, "is both.")
            if sizes is not None and header.size != tuple(sizes[row]):
                kind = _OTHER_SIZE
                name = f"its image {image}".rstrip()
                raise fault(picture, f"is {size_text(header.size)}, but {name} is {size_text(sizes[row])}.")
            kind = _OTHER_VALUES
            if objection := self.decoder.objection(header):
                raise fault(picture, objection)
            return _SoundMask(masks.headers[row], tuple(self.decoder.ids_in(picture, header).tolist()))
        except StorageError:
            raise
        except DataError as error:
            if kind is _OTHER_VALUES and _look_swapped(images, masks, row):
                kind = _SWAPPED
            # A decoder's own error is the cause of one about damaged pixels.
            return _BadMask(_UNREAD if error.__cause__ else kind, str(error))


class _SoundMask(NamedTuple):
    header: Header | None
    ids: tuple[int, ...]


class _BadMask(NamedTuple):
    fault: Fault
    detail: str


@saved_as("mask")
@dataclass(frozen=True)
class MaskEncoder(Encoder):
    reading: MaskReading
    codes: Vocab | None
    classes: int | None
    refuses_white: bool = False
    """Whether nothing has said or shown that 255 is a class, so that a mask which was not seen may not hold it."""

    @property
    def specs(self) -> tuple[Spec, ...]:
        return padded_specs(self.ignore_index)

    @property
    def ignore_index(self) -> int | None:
        return self.reading.decoder.ignore_index

    @property
    def background(self) -> int:
        """The class that is called so, or else class 0, which is that more often than not."""
        names = (str(name).strip("_").lower() for name in self.codes or ())
        return next((number for number, name in enumerate(names) if name == "background"), 0)

    @property
    def vocabulary(self) -> Vocab | None:
        return self.codes

    @property
    def outputs(self) -> int | None:
        return self.classes

    def encode(self, cells: Cells) -> Column:
        (masks, ids), decoder = cells.once(self.reading), self.reading.decoder
        if self.refuses_white:
            _refuse_white(cells, sorted(ids - {self.ignore_index}))
            decoder = UnseenMaskDecoder(None, None, False, self.ignore_index) if not ids else decoder
        return PictureColumn(cells, masks, decoder)

    def survey(self, subject: BlockData) -> BlockReport:
        return _survey_masks(subject)

    def drawings(self, value: Tensor) -> Sequence[Drawing]:
        ignored = [] if self.ignore_index is None else [self.ignore_index]
        return [Drawing(partial(draw_mask, value, [self.background, *ignored]), is_overlay=True)]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[Tensor]:
        return _decode_masks(
            preds, predicted, None if self.codes is None else self.classes, self.ignore_index or 0
        )


def _require_plain_ids(cells: Cells, masks: Pictures, ids: list[int]) -> None:
    """Without `codes` or `mapping`, the stored values have to look like class ids."""
    if _are_swapped(cells, masks, ids):
        raise DataError(
            f"{cells.name}: the masks hold {len(ids)} values, far more than the images. {_SWAPPED.fix} If these "
            f"are class ids, pass codes=range({ids[-1] + 1})."
        )
    _refuse_white(cells, ids)


def _require_lossless(cells: Cells, masks: Pictures, ids: list[int]) -> None:
    """A changed value may still be among the `codes`."""
    if ids and masks.first_header(cells).codec == "jpeg" and not _are_swapped(cells, masks, ids):
        raise DataError(
            f"{cells.name}: the masks are JPEG files, which change the values near edges, and hold {listing(ids)}. "
            "Save the originals as PNG, or give each value its class, as with mapping={value: int(value > 127) "
            "for value in range(256)}."
        )


def _refuse_greys(cells: Cells, ids: list[int]) -> None:
    """Class ids have neighbours, where the greys of a drawing are spread out to be told apart."""
    if len(ids) > 1 and ids[-1] < min(WHITES) and np.diff(ids).min() >= _GREYS_APART:
        raise DataError(f"{cells.name}: the masks hold {white_objection(ids)}")


def _refuse_white(cells: Cells, ids: list[int]) -> None:
    if ids and ids[-1] in WHITES:
        raise DataError(f"{cells.name}: the masks hold {white_objection(ids)}")


def _are_swapped(cells: Cells, masks: Pictures, ids: list[int]) -> bool:
    return len(ids) > _MOST_VALUES_IN_A_MASK and _look_swapped(image_column(cells).pictures, masks, 0)


def _look_swapped(images: Pictures, masks: Pictures, row: int) -> bool:
    try:
        return (
            count_colours(*masks.open(row)) > 2 * _MOST_VALUES_IN_A_MASK
            and count_colours(*images.open(row)) <= _MOST_VALUES_IN_A_MASK
        )
    except DataError:
        # Whoever decodes the picture reports that.
        return False


def _require_codes(codes: object) -> Vocab:
    if isinstance(codes, str | os.PathLike):
        codes = class_names(require_path("codes", codes))
    return require_vocab(codes, "codes")


def _require_id(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or abs(int(value)) > MAX_ID:
        raise bad_value(name, value, f"a whole number of at most {MAX_ID}")
    return int(value)


def _require_stored(key: object) -> int | tuple[int, ...]:
    if isinstance(key, int | np.integer):
        return int(key)
    if (
        is_list(key)
        and len(key) == 3
        and all(isinstance(each, int | np.integer) and 0 <= each <= 255 for each in key)
    ):
        return tuple(map(int, key))
    raise DataError(
        f"A key of `mapping` is a whole number or (red, green, blue) from 0 to 255, not {excerpt(key)}."
    )


def _decode_masks(preds: object, predicted: Predicted, classes: int | None, fill: int) -> list[Tensor]:
    """An int64 mask per image, from logits or ids. `fill` goes where the batch did not show the image."""
    joined = per_sample([_main(each) for each in preds] if is_list(preds) else _main(preds), predicted)
    if joined.ndim == 4 and joined.shape[1] == 1:
        joined = joined[:, 0]
    are_ids = joined.ndim == 3 and not joined.is_floating_point()
    are_logits = joined.ndim == 4 and classes in (None, joined.shape[1])
    if not (are_ids or are_logits or (joined.ndim == 3 and classes in (None, 1, 2))):
        raise wrong_shape(joined, f"[N, {classes or 'C'}, H, W] logits or [N, H, W] integer ids")
    masks = joined if are_ids or are_logits else joined > threshold(joined, predicted)
    placement = predicted.placement()
    decoded = []
    for mask, matrix, size in zip(masks, placement.matrices, placement.sizes.tolist(), strict=True):
        ids = _ids(mask, placement.size).float().numpy()
        decoded.append(
            torch.from_numpy(in_original(ids, matrix, placement.size, size, "nearest", fill)).long()
        )
    return decoded


def _main(output: object) -> object:
    """torchvision's models give a dict."""
    return output["out"] if isinstance(output, Mapping) and "out" in output else output


def _ids(mask: Tensor, size: Size) -> Tensor:
    """Ids at the size of the batch: many models predict at a fraction of it."""
    if mask.ndim == 3:
        return torch.nn.functional.interpolate(mask[None].float(), size, mode="bilinear")[0].argmax(dim=0)
    return torch.nn.functional.interpolate(mask[None, None].float(), size, mode="nearest-exact")[0, 0]


_IGNORED_TINT = (255, 255, 255)


def _survey_masks(data: BlockData) -> BlockReport:
    keys, pixels, lock = np.zeros(len(data), np.uint64), Counter[tuple[int, str]](), threading.Lock()
    errors: dict[int, str] = {}
    flat: dict[int, str] = {}

    def read(row: int) -> None:
        try:
            mask = _mask(data, row)
        except Exception as error:
            errors[row] = str(error)
            return
        keys[row], counts = key_of(mask.tobytes()), _pixels_by_id(mask)
        if len(counts) == 1:
            flat[row] = f"every pixel is {mask.flat[0]:g}"
        with lock:
            pixels.update({(value, data.splits[row]): count for value, count in counts.items()})

    def overlay(row: int, image: "Image", size: Size) -> None:
        if keys[row] != UNREAD:
            _tint(image, _mask(data, row), data.encoder.ignore_index, data.encoder.background)

    sweep(read, len(data), workers=data.workers, label="Counting mask pixels")
    report = BlockReport(data, "Masks", keys, None, partial(thumbnail, data), overlay)
    report.flag("fault", "have no mask that can be read", errors, "Replace or remove them.")
    report.flag("note", "have a mask with one value only", flat, "Check that they were annotated.")
    codes, ignored = data.encoder.vocabulary, data.encoder.ignore_index
    ids = sorted({value for value, _ in pixels})
    names = [
        f"{each} (ignored)" if each == ignored else f"{each} {codes[each] if codes else ''}".strip()
        for each in ids
    ]
    series = {split: [pixels[each, split] for each in ids] for split in data.by_split}
    report.facts["Classes present"] = str(len(set(ids) - {ignored}))
    tinted = (pair for pair in zip(ids, names, strict=True) if pair[0] != data.encoder.background)
    report.legend = {name: _tint_colour(each, ignored) for each, name in tinted}
    report.charts.append(Chart("Pixels per class id", names, series))
    return report


def _mask(data: BlockData, row: int) -> Array:
    part, own = data.locate(row)
    source, header = part.column.load(own)
    mask: Array = part.column.decoder.decode(source, header, header.size)[..., 0]
    return mask


def _pixels_by_id(mask: Array) -> dict[int, int]:
    low = int(mask.min())
    counts = np.bincount(mask.ravel().astype(np.intp) - low)
    return {place + low: int(counts[place]) for place in np.flatnonzero(counts).tolist()}


def _tint_colour(value: int, ignored: int | None) -> Colour:
    return _IGNORED_TINT if value == ignored else thumbnail_colour(value)


def _tint(image: "Image", mask: Array, ignored: int | None, background: int) -> None:
    from PIL import Image

    small = np.asarray(Image.fromarray(mask.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST))
    ids, places = np.unique(small, return_inverse=True)
    palette = np.array([_tint_colour(each, ignored) for each in ids.tolist()], np.uint8)
    image.paste(
        Image.blend(image, Image.fromarray(palette[places]), 0.45), mask=Image.fromarray(small != background)
    )
