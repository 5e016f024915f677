"""`DenseBlock`: numbers for every pixel of an image, such as depth, heat maps and optical flow.

A map moves among its image's masks. One with holes has a further channel on the way, which marks where a value is
known: whatever pads or blends it then makes holes, and no NaN is ever resampled.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport, key_of
from blocks.api.predictions import per_sample, wrong_shape
from blocks.api.transform import upload
from blocks.core.checks import bad_value, require_callable, require_flag, require_whole
from blocks.core.errors import DataError, StorageError, counted
from blocks.core.spec import DENSE, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.threads import sweep
from blocks.core.types import Array, Floats, Ints, Size
from blocks.formats.maps import SIGNATURE_BYTES, is_map, read_map
from blocks.io.blob import Blob
from blocks.kinds.vision.columns import Layer
from blocks.kinds.vision.drawing import draw_map, thumbnail
from blocks.kinds.vision.imaging.decode import Decoder, decode_stored
from blocks.kinds.vision.imaging.header import Header
from blocks.kinds.vision.imaging.kernels import resize
from blocks.kinds.vision.imaging.source import MAX_PIXELS, Picture, as_picture, blaming, fault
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
from blocks.kinds.vision.transforms.coordinates import Coordinates, Trace
from blocks.kinds.vision.transforms.matrices import as_xy

# No transform is told to fill with this number.
_KNOWN, _ROUNDING = np.float32(0.8125), 1e-5
_UNREAD = Fault("have no map that can be read", "")
_ITSELF = Fault("have their own image as their map", "Let get_y give the map, or its path.")
_OTHER_SIZE = Fault(
    "have a map that does not fit their image",
    "Check that each image gets its own map. For arrays that are [C, H, W], pass channels_first=True.",
)


@declaration
class DenseBlock(Block):
    """Depth, heat or flow, as float32 `[B, C, H, W]` with the stored values. It follows its image's geometry only.

    A row is an array, a tensor, or a file: an image such as a 16-bit PNG or a float TIFF, `.npy`, `.pfm` or
    `.flo`. A map may have another scale than its image, unless it holds vectors. A zoom does not change depth
    values, and a resize does not keep the sum of a density map. Every map is read once while building.

    `decode_preds` takes `[N, C, h, w]` or `[N, h, w]` at any resolution, and gives `[C, H, W]` at the size of
    each original image. Vectors count in the pixels of the batch, and come back in those of the original.
    What a crop hid from the model is `invalid`, or 0.

    Args:
        invalid: The value of a hole, such as 0 or NaN, in all channels. Padding takes it, and so do NaN,
            infinite and unknown values, which are refused without it. A map is then resampled by the nearest
            pixel, so that nothing is blended. Without it, a map is resampled bilinearly and padded as its
            image is.
        vectors: Whether the two channels are (x, y) in pixels, which turn and scale with the image. A map of
            two channels that is moved or resized must say. Vectors cannot follow `Mosaic`, a reflection in
            the padding, or another library's transform that bends the image. A third channel of zeros is
            dropped.
        reader: A function from a row's value to an array, a tensor or a PIL image. KITTI's flow needs one,
            which gives `(stored - 32768) / 64` of the red and green channels, and NaN where blue is 0.
        channels_first: Whether arrays and tensors are CHW and not HWC, where their shape does not show it.
        max_pixels: Maps with more pixels than this are refused.
        frame: Which picture to read, from 0, of a file that holds several.
    """

    invalid: float | None = None
    vectors: bool | None = None
    _: KW_ONLY
    reader: Reader | None = None
    channels_first: bool | None = None
    max_pixels: int = MAX_PIXELS
    frame: int | None = None

    def __post_init__(self) -> None:
        if self.invalid is not None and (
            isinstance(self.invalid, bool) or not isinstance(self.invalid, Real)
        ):
            raise bad_value("invalid", self.invalid, 'the value of a hole, such as 0 or float("nan")')
        flags = {name: getattr(self, name) for name in ("vectors", "channels_first")}
        # A raster's mark for no data is printed as -3.4028235e38, which only fits a float32 once it is rounded.
        with np.errstate(over="ignore"):
            invalid = None if self.invalid is None else float(np.float32(self.invalid))
        settle(
            self,
            invalid=invalid,
            reader=None if self.reader is None else require_callable("reader", self.reader),
            max_pixels=require_whole("max_pixels", self.max_pixels),
            frame=None if self.frame is None else require_whole("frame", self.frame, least=0),
            **{name: require_flag(name, flag) for name, flag in flags.items() if flag is not None},
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return _specs(None, self.invalid, self.vectors)

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        require_image_before(blocks, position)
        return self

    def make_encoder(self, cells: Cells) -> Encoder:
        exif = image_column(cells).pictures.opening.exif
        opening = MapOpening(exif, self.max_pixels, self.reader, self.frame, self.channels_first)
        channels = 2 if self.vectors else _usual_channels(cells, cells.once(opening))
        return DenseEncoder(opening, MapDecoder(channels, self.invalid, self.vectors, self.channels_first))


def _specs(channels: int | None, invalid: float | None, vectors: bool | None) -> tuple[Spec, ...]:
    """Only a plain map may be padded by a reflection, in which vectors would point the wrong way."""
    pad = (0.0 if vectors else None) if invalid is None else invalid
    return (Spec(DENSE, "float32", (channels, None, None), pad=pad),)


def _usual_channels(cells: Cells, maps: Pictures) -> int:
    counts = [header.channels for header in maps.headers if header is not None]
    return int(np.bincount(counts).argmax()) if counts else maps.first_header(cells).channels


def _as_array(picture: Picture, channels_first: bool | None) -> Picture:
    """The numbers in a file that is no image. Any other picture is left as it is."""
    if not isinstance(picture, Blob):
        return picture
    with blaming(picture):
        if not is_map(picture.read(0, SIGNATURE_BYTES)):
            return picture
        numbers = read_map(data := picture.read())
    try:
        return as_picture(numbers, channels_first if data[1:6] == b"NUMPY" else False)
    except DataError:
        raise fault(picture, f"holds {numbers.dtype} of shape {numbers.shape}, which is no map.") from None


@saved_as("map opening")
@dataclass(frozen=True)
class MapOpening(Opening):
    def header(self, picture: Picture) -> Header:
        return super().header(_as_array(picture, self.channels_first))


@saved_as("map decoder")
@dataclass(frozen=True)
class MapDecoder(Decoder):
    channels: int
    invalid: float | None
    vectors: bool | None
    channels_first: bool | None

    @property
    def key(self) -> str:
        return repr(self)

    @property
    def mode(self) -> str:
        return "bilinear" if self.invalid is None else "nearest"

    def objection(self, header: Header) -> str | None:
        # PFM has no form with two channels, so flow is stored with a third of zeros.
        if header.channels == self.channels or (self.vectors and header.channels == 3):
            return None
        wanted = "vectors have 2" if self.vectors else f"the other maps have {self.channels}"
        return f"has {counted(header.channels, 'channel')}, but {wanted}."

    def is_deep(self, header: Header) -> bool:
        return True

    def decode(self, picture: Picture, header: Header, size: Size) -> Array:
        values = self.values(picture, header)
        if self.invalid is None:
            return resize(values, size)
        values = resize(values, size, "nearest")
        known = self.known(values)
        return np.concatenate([np.where(known, values, np.float32(0)), known * _KNOWN], axis=2)

    def values(self, picture: Picture, header: Header) -> Array:
        """float32 `[H, W, C]`. Raises `DataError`."""
        stored = decode_stored(
            _as_array(picture, self.channels_first) if header.codec == "array" else picture, header
        )
        if stored[..., self.channels :].any():
            raise fault(
                picture,
                "has 3 channels, but vectors have 2. If the third says which are valid, as in KITTI, turn them "
                "into (x, y) in pixels with reader=.",
            )
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(stored[..., : self.channels], np.float32)
        if self.invalid is None and not np.isfinite(values).all():
            raise fault(
                picture,
                "has holes: values that are NaN, infinite or marked as unknown. Say what a batch is to hold there, "
                'as with DenseBlock(invalid=0) or invalid=float("nan").',
            )
        return values

    def known(self, values: Array) -> Array:
        """`[H, W, 1]`: where `values` have no hole."""
        is_hole = (values == np.float32(math.nan if self.invalid is None else self.invalid)).all(
            2, keepdims=True
        )
        known: Array = np.isfinite(values).all(axis=2, keepdims=True) & ~is_hole
        return known


@dataclass(frozen=True)
class MapLayer(Layer):
    invalid: float | None = None

    def finished(self, planes: Tensor, coordinates: Sequence[Coordinates]) -> Tensor:
        values = planes if self.invalid is None else planes[:, :-1]
        if self.turns:
            trace = coordinates[-1]
            assert isinstance(trace, Trace)
            if trace.is_bent:
                raise DataError(
                    "A transform of another library has bent the images, and vectors cannot follow that. For a "
                    "perspective, use Warp."
                )
            values = _turned(values, trace.placement((planes.shape[2], planes.shape[3])).matrices)
        if self.invalid is None:
            return values
        return values.where((planes[:, -1:] - float(_KNOWN)).abs() < _ROUNDING, self.invalid)


def _turned(vectors: Tensor, matrices: Floats) -> Tensor:
    """`[B, 2, H, W]` vectors in the pixels of this frame, given maps from `(y, x, 1)` in it to the frame they had."""
    back = as_xy(matrices / matrices[:, 2:, 2:]).round(12)
    by_x, by_y, _ = upload(np.linalg.inv(back)[..., None, None], vectors.device).unbind(2)
    mapped = vectors[:, :1] * by_x + vectors[:, 1:] * by_y
    if not back[:, 2, :2].any():
        return mapped[:, :2]
    # Under a perspective, each arrow's head is moved as a point.
    y, x = torch.meshgrid(
        *(upload(np.arange(n) + 0.5, vectors.device) for n in vectors.shape[2:]), indexing="ij"
    )
    along_x, along_y, _ = upload(back[:, 2, :, None, None, None], vectors.device).unbind(1)
    mapped = mapped * (x * along_x + y * along_y + 1)
    return (mapped[:, :2] - torch.stack([x, y]) * mapped[:, 2:]) / (1 + mapped[:, 2:]).clamp(min=1e-3)


@saved_as("dense map")
@dataclass(frozen=True)
class DenseEncoder(Encoder):
    opening: MapOpening
    decoder: MapDecoder

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _specs(self.decoder.channels, self.decoder.invalid, self.decoder.vectors)

    @property
    def outputs(self) -> int:
        return self.decoder.channels

    def encode(self, cells: Cells) -> Column:
        maps, decoder = cells.once(self.opening), self.decoder
        column, channels = (
            PictureColumn(cells, maps, decoder),
            decoder.channels + (decoder.invalid is not None),
        )
        layer = MapLayer(decoder.mode, 0, channels, bool(decoder.vectors), invalid=decoder.invalid)
        sizes: set[Size] = set()
        if cells.options.verify and not (maps.is_lazy and cells.rows.loads_items):
            check = partial(_check, column, layer, image_column(cells).pictures, image_sizes(cells))
            checked = cells.visit(check, _UNREAD.problem, "", progress="Checking maps", key=decoder.key)
            faults = Faults()
            for row, each in enumerate(checked):
                if each.fault is not None:
                    faults.add(row, each.fault, each.detail)
            faults.refuse(cells)
            sizes = {each.size for each in checked}
        if decoder.vectors is None and decoder.channels == 2:
            layer = replace(layer, may_turn=True, size=sizes.pop() if len(sizes) == 1 else None)
        column.layer = layer
        return column

    def survey(self, subject: BlockData) -> BlockReport:
        return _survey_maps(subject)

    def drawings(self, value: Tensor) -> Sequence[Drawing]:
        values = value.permute(1, 2, 0).float().numpy()
        shown = np.where(self.decoder.known(values), values, np.nan)
        return [Drawing(partial(draw_map, shown, bool(self.decoder.vectors)))]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[Tensor]:
        """float32 `[C, H, W]` per image. What the batch did not show is `invalid`, or 0."""
        joined, decoder = per_sample(preds, predicted).float(), self.decoder
        joined = joined[:, None] if joined.ndim == 3 else joined
        if joined.ndim != 4 or joined.shape[1] != decoder.channels:
            raise wrong_shape(joined, f"[N, {decoder.channels}, H, W]")
        placement, decoded = predicted.placement(), []
        for planes, matrix, size in zip(
            joined.numpy(), placement.matrices, placement.sizes.tolist(), strict=True
        ):
            back = partial(
                in_original, matrix=matrix, shown=placement.size, size=size, mode=decoder.mode, fill=0
            )
            values = torch.from_numpy(np.stack(list(map(back, planes))))
            known = back(decoder.known(planes.transpose(1, 2, 0))[..., 0].astype(np.float32))
            values = _turned(values[None], np.linalg.inv(matrix)[None])[0] if decoder.vectors else values
            is_kept = torch.from_numpy(known > 0)
            decoded.append(values if decoder.invalid is None else values.where(is_kept, decoder.invalid))
        return decoded


class _CheckedMap(NamedTuple):
    size: Size
    fault: Fault | None = None
    detail: str = ""


def _check(
    column: PictureColumn, layer: Layer, images: Pictures, sizes: Ints | None, row: int
) -> _CheckedMap:
    kind = _UNREAD
    try:
        picture, header = column.load(row)
        image = images.name(row)
        if image and isinstance(picture, Blob) and picture.name == image:
            kind = _ITSELF
            raise fault(picture, "is both.")
        if sizes is not None and not layer.fits(np.array(header.size), sizes[row]):
            kind = _OTHER_SIZE
            name = f"its image {image}".rstrip()
            raise fault(picture, f"is {size_text(header.size)}, but {name} is {size_text(sizes[row])}.")
        assert isinstance(column.decoder, MapDecoder)
        column.decoder.values(picture, header)
    except StorageError:
        raise
    except DataError as error:
        return _CheckedMap((0, 0), kind, str(error))
    return _CheckedMap(header.size)


def _survey_maps(data: BlockData) -> BlockReport:
    keys, decoder = np.zeros(len(data), np.uint64), data.encoder.decoder
    ends, holes = np.full((len(data), 2), np.nan), np.zeros(len(data))
    errors: dict[int, str] = {}

    def read(row: int) -> None:
        part, own = data.locate(row)
        try:
            values = decoder.values(*part.column.load(own))
        except Exception as error:
            errors[row] = str(error)
            return
        known = decoder.known(values)[..., 0]
        keys[row], holes[row] = key_of(values.tobytes()), 1 - known.mean()
        if known.any():
            ends[row] = values[known].min(), values[known].max()

    sweep(read, len(data), workers=data.workers, label="Reading maps")
    report = BlockReport(
        data, "Dense maps", keys, lambda row: "{:.4g} to {:.4g}".format(*ends[row]), partial(thumbnail, data)
    )
    report.facts["Channels"] = str(decoder.channels)
    if np.isfinite(ends).any():
        report.facts["Values"] = f"{np.nanmin(ends):.7g} to {np.nanmax(ends):.7g}"
    if decoder.invalid is not None:
        report.facts["Holes"] = f"{holes.mean():.1%} of the pixels"
    report.flag("fault", _UNREAD.problem, errors, "Replace or remove them.")
    empty = dict.fromkeys(np.flatnonzero(holes == 1).tolist(), "")
    report.flag(
        "note", "have a map of nothing but holes", empty, "A loss over their known pixels may be NaN."
    )
    return report
