"""Decoding: a picture's stored values, or its colours at a size and in the channels that were declared."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from blocks.core.errors import counted
from blocks.core.tags import saved_as
from blocks.core.types import Array, FilePath, Size
from blocks.io.blob import Blob
from blocks.kinds.vision.imaging.codecs import (
    on_white,
    plain,
    rescaled,
    tiff_stack,
    to_grey,
    to_unit,
    white_of,
    widened,
    with_opencv,
    with_pillow,
    with_spng,
    with_tifffile,
)
from blocks.kinds.vision.imaging.header import FRAME_FIX, Header, read_header
from blocks.kinds.vision.imaging.jpeg import decode_jpeg, decode_rare_jpeg, reduction, scaled_size
from blocks.kinds.vision.imaging.kernels import resize, turned_size, upright
from blocks.kinds.vision.imaging.source import Picture, as_picture, blaming, fault

MODE_CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4}
_OF_CHANNELS = {
    "array": " Arrays are read as (height, width, channels), tensors as (channels, height, width).",
    "tiff stack": f" These channels are the file's pages. {FRAME_FIX}",
}


class Decoder(ABC):
    """How a column's pictures become the arrays that are cached and rendered. It is pickled."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Everything about this decoder that shapes its result, as a folder cache tells entries apart."""

    @abstractmethod
    def objection(self, header: Header) -> str | None:
        """Why such a picture cannot be decoded, and the fix, as the words that follow its name."""

    @abstractmethod
    def is_deep(self, header: Header) -> bool:
        """Whether `decode` gives float32 for such a picture, and not uint8."""

    @abstractmethod
    def decode(self, picture: Picture, header: Header, size: Size) -> Array:
        """The upright picture at `size`, as `[H, W, C]`. Raises `DataError`."""

    def deepen(self, pixels: Array) -> Array:
        """A uint8 result as float32, to stand among deep ones."""
        return pixels.astype(np.float32)


@saved_as("image decoder")
@dataclass(frozen=True)
class ImageDecoder(Decoder):
    """Colours, antialiased: uint8 where that loses nothing, else float32 on its final scale."""

    mode: str | None
    channels: int
    value_range: tuple[float, float] | None = None

    @property
    def key(self) -> str:
        return f"image mode={self.mode} range={self.value_range}"

    def objection(self, header: Header) -> str | None:
        if header.dtype.startswith("int") and self.value_range is None:
            return (
                f"holds signed integers ({header.dtype}), whose scale is unknown. Say which values are black "
                "and white, such as ImageBlock(value_range=(0, 255))."
            )
        if self.mode is None:
            if header.channels != self.channels:
                return (
                    f"has {counted(header.channels, 'channel')} where the other images have {self.channels}. "
                    'To convert them all, use ImageBlock(mode="RGB") or mode="L".'
                )
        elif header.is_series or header.channels not in (
            self.channels,
            1 + header.has_alpha,
            3 + header.has_alpha,
        ):
            return (
                f"has {header.channels} channels of {header.dtype}, which cannot become {self.mode}. To keep "
                f"them all, use ImageBlock(mode=None).{_OF_CHANNELS.get(header.codec, '')}"
            )
        return None

    def is_deep(self, header: Header) -> bool:
        return header.dtype not in ("uint8", "bool") or self.value_range is not None

    def decode(self, picture: Picture, header: Header, size: Size) -> Array:
        size = turned_size(size, header.orientation)
        if header.codec == "jpeg" and isinstance(picture, Blob):
            pixels = _reduced_jpeg(picture, header, size, grey=1 in (self.channels, header.channels))
            if self.value_range is not None:
                pixels = to_unit(pixels, False, self.value_range)
        else:
            pixels = resize(plain(self._converted(picture, header)), size)
        return upright(widened(pixels, self.channels), header.orientation)

    def deepen(self, pixels: Array) -> Array:
        return to_unit(pixels, False, None)

    def _converted(self, picture: Picture, header: Header) -> Array:
        # Optimisers save an 8-bit picture with fewer bits where they can, so those count as 8.
        levels = None if header.dtype == "uint8" else header.levels
        pixels = _colours(picture, header, levels)
        if self.is_deep(header):
            self._require_values(picture, header, pixels)
            pixels = to_unit(pixels, header.has_alpha, self.value_range, levels)
        elif pixels.dtype == np.bool_:
            pixels = pixels * np.uint8(255)
        if header.has_alpha and self.mode in ("RGB", "L"):
            pixels = on_white(pixels)
        return to_grey(pixels) if self.mode == "L" and pixels.shape[2] == 3 else pixels

    def _require_values(self, picture: Picture, header: Header, stored: Array) -> None:
        if header.dtype.startswith("float"):
            finite_span(picture, stored)


def finite_span(picture: Picture, stored: Array) -> tuple[float, float]:
    """The lowest and the highest of a picture's values. Raises `DataError`."""
    low, high = float(stored.min()), float(stored.max())
    if not math.isfinite(high - low):
        raise fault(
            picture,
            "holds NaN or infinite values, which resizing would spread. Replace them in a reader= function, "
            "such as with numpy.nan_to_num.",
        )
    return low, high


def decode_stored(picture: "Picture | FilePath", header: Header | None = None) -> Array:
    """A picture's stored values as upright `[H, W, C]`, in their own dtype. Raises `DataError`.

    A palette gives its indices, one bit gives 0 and 1, and colours are RGB. An alpha channel stays, as the
    last, and is not applied. The array may be the caller's own, or read-only.
    """
    picture = as_picture(picture, channels_first=False)
    header = header or read_header(picture)
    pixels = _whole(picture, header, stored=True)
    return upright(pixels.astype(np.uint8) if pixels.dtype == np.bool_ else pixels, header.orientation)


def _reduced_jpeg(picture: Blob, header: Header, size: Size, grey: bool) -> Array:
    height, width = header.stored_size
    factor, is_exact = reduction(header.stored_size, size)
    scaled = scaled_size(header.stored_size, factor)
    with blaming(picture):
        pixels = _of_size(picture, decode_jpeg(picture.read(), header.stored_size, factor, grey), scaled)
    if is_exact:
        return pixels[: size[0], : size[1]]
    covers = (height / factor, width / factor)
    return resize(pixels, size, covers=None if covers == scaled else covers)


def _colours(picture: Picture, header: Header, levels: tuple[int, int] | None) -> Array:
    """With black and white at `levels`, or else at the ends of the dtype."""
    pixels = _whole(picture, header)
    pixels = rescaled(pixels, None if header.codec == "pillow" else header.levels, levels)
    if header.transparent is None:
        return pixels
    transparent = rescaled(np.array(header.transparent).astype(pixels.dtype), header.levels, levels)
    is_opaque = (pixels != transparent).any(axis=2)
    return np.dstack([pixels, is_opaque * pixels.dtype.type(white_of(pixels.dtype, levels))])


def _whole(picture: Picture, header: Header, *, stored: bool = False) -> Array:
    """Every codec but Pillow gives the stored values even without `stored`."""
    with blaming(picture):
        if isinstance(picture, np.ndarray):
            pixels = picture
        elif header.codec == "pillow" or not isinstance(picture, Blob):
            pixels = with_pillow(picture, header, stored=stored)
        else:
            pixels = _CODECS[header.codec](picture, header)
    return _of_size(picture, pixels, header.stored_size)


def _whole_jpeg(picture: Blob, header: Header) -> Array:
    return decode_jpeg(picture.read(), header.stored_size, 1, grey=header.channels == 1)


def _rare_jpeg(picture: Blob, header: Header) -> Array:
    try:
        return decode_rare_jpeg(picture.read())
    except RuntimeError as error:
        if "color conversion" not in str(error):
            raise
    raise fault(
        picture,
        "is a lossless JPEG whose header says YCbCr or YCCK, which libjpeg-turbo does not convert. Save it as "
        "PNG, or pass reader= to its block.",
    )


_CODECS = {
    "jpeg": _whole_jpeg,
    "opencv": with_opencv,
    "rare jpeg": _rare_jpeg,
    "spng": with_spng,
    "tiff": with_tifffile,
    "tiff stack": tiff_stack,
}


def _of_size(picture: Picture, pixels: Array, size: Size) -> Array:
    if pixels.shape[:2] != size:
        raise fault(picture, "has changed its size since the loaders were built. Build them again.")
    return pixels
