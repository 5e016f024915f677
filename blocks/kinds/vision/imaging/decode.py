"""Decoding: a picture's stored values, or its colours at a size and in the channels that were declared."""

import io
import math
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from blocks.core.errors import counted
from blocks.core.tags import saved_as
from blocks.core.types import Array, FilePath, Size
from blocks.io.blob import Blob
from blocks.kinds.vision.imaging import dicom
from blocks.kinds.vision.imaging.header import (
    FRAME_FIX,
    Header,
    open_with_pillow,
    read_header,
    without_metadata,
)
from blocks.kinds.vision.imaging.jpeg import decode_jpeg, decode_rare_jpeg, reduction, scaled_size
from blocks.kinds.vision.imaging.kernels import (
    EXIF_TAG,
    Window,
    as_stored,
    known_orientation,
    resize,
    stored_window,
    turned_size,
    upright,
)
from blocks.kinds.vision.imaging.png import decode_usual_png
from blocks.kinds.vision.imaging.source import (
    MAX_PIXELS,
    Picture,
    as_picture,
    blaming,
    fault,
    pillow_limit,
)

if TYPE_CHECKING:
    from PIL.Image import Image


# ITU-R BT.601, as in JPEG and Pillow.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def to_unit(
    pixels: Array,
    has_alpha: bool,
    value_range: tuple[float, float] | None,
    levels: tuple[int, int] | None = None,
) -> Array:
    """float32 on its final scale: `value_range`, or else black and white, become 0 and 1."""
    full = white_of(pixels.dtype, levels)
    low, high = value_range or levels or (0, full)
    # float32 cannot hold 32-bit values, which a narrow range may have to tell apart.
    scaled = pixels.astype(np.result_type(pixels.dtype, np.float32))
    scaled -= low
    scaled /= high - low
    if has_alpha:
        scaled[..., -1] = pixels[..., -1] / full
    return scaled.astype(np.float32, copy=False)


def white_of(dtype: DTypeLike, levels: tuple[int, int] | None) -> int:
    """The largest value of a picture's scale."""
    if levels:
        return max(levels)
    return int(np.iinfo(np.dtype(dtype).name).max) if np.dtype(dtype).kind in "ui" else 1


def rescaled(pixels: Array, old: tuple[int, int] | None, new: tuple[int, int] | None) -> Array:
    """Unsigned values whose black and white were `old`, with those at `new`. `None` is the dtype's range."""
    if old == new:
        return pixels
    whole = (0, white_of(pixels.dtype, None))
    (black, white), (new_black, new_white) = old or whole, new or whole
    share = ((np.arange(whole[1] + 1) - black) / (white - black)).clip(0, 1)
    table: Array = np.rint(new_black + share * (new_white - new_black)).astype(pixels.dtype)
    return table[pixels]


def on_white(pixels: Array) -> Array:
    """The picture laid over white by its last channel, which is dropped."""
    colours, alpha = pixels[..., :-1], pixels[..., -1:]
    if pixels.dtype != np.uint8:
        blended: Array = colours * alpha + (1 - alpha)
        return blended
    if alpha.min() == 255:
        return colours
    ink = (255 - colours).astype(np.uint16) * alpha
    return (255 - (ink + 127) // 255).astype(np.uint8)


def to_grey(pixels: Array) -> Array:
    red, green, blue = (pixels[..., channel, None] * _LUMA[channel] for channel in range(3))
    grey: Array = red + green + blue
    return (grey + 0.5).astype(np.uint8) if pixels.dtype == np.uint8 else grey


def widened(pixels: Array, channels: int) -> Array:
    """Grey repeated into red, green and blue, and for four `channels` an opaque alpha where there is none."""
    if pixels.shape[2] == channels:
        return pixels
    planes = list(pixels.transpose(2, 0, 1))
    if len(planes) < 3:
        planes = [planes[0], planes[0], *planes]
    if len(planes) < channels:
        planes.append(np.full_like(planes[0], 255 if pixels.dtype == np.uint8 else 1))
    return np.stack(planes, axis=2)


def plain(pixels: Array) -> Array:
    """`pixels` as torch takes them without complaint, copied only if they have to be."""
    # NumPy calls an array contiguous whatever the stride of an axis of length 1; torch does not.
    is_plain = pixels.flags.c_contiguous and pixels.flags.writeable and min(pixels.strides) >= 0
    return pixels if is_plain else pixels.copy()


# One PIL image may be in several rows, and two threads must not both read it from its file.
_LOADING = [threading.Lock() for _ in range(61)]
_ENDS_EARLY = "the file ends before its pixels do"
_PLAIN_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_FROM_OPENCV = {1: [0], 2: [0, -1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}


class _Exhaustible(io.BytesIO):
    """Raises where Pillow would fill in the rest, once any library has set its `LOAD_TRUNCATED_IMAGES`."""

    must_last = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.must_last and size and not data:
            raise ValueError(_ENDS_EARLY)
        return data


def with_pillow(picture: "Blob | Image", header: Header, *, stored: bool = False) -> Array:
    """The colours that a viewer shows. With `stored`, a palette's indices, and levels that are not stretched."""
    # The header has passed the block's own limit.
    with pillow_limit(picture, max(MAX_PIXELS, math.prod(header.stored_size))):
        pixels = _loaded_by_pillow(picture, header, stored)
    return rescaled(pixels, None, header.levels) if stored else pixels


def _loaded_by_pillow(picture: "Blob | Image", header: Header, indices: bool) -> Array:
    if not isinstance(picture, Blob):
        with _LOADING[id(picture) % len(_LOADING)]:
            picture.load()
        return _pillow_pixels(picture, header, indices)
    data = _without_png_metadata(picture)
    file = _Exhaustible(data)
    image = open_with_pillow(picture, file)
    file.must_last = image.format in ("BMP", "GIF", "PPM")
    if image.format == "PNG":
        # Decoding alone checks no checksums, and may accept half a file.
        open_with_pillow(picture, io.BytesIO(data)).verify()
    if header.frame:
        image.seek(header.frame)
    turned = known_orientation(image.getexif().get(EXIF_TAG)) if image.format == "TIFF" else 1
    return as_stored(_pillow_pixels(image, header, indices), turned)


def with_opencv(picture: Blob, header: Header) -> Array:
    import cv2

    data = _without_png_metadata(picture)
    pixels: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if data else None
    if pixels is None:
        raise ValueError("its pixels cannot be decoded")
    if pixels.ndim == 2:
        return pixels[..., None]
    return pixels[..., _FROM_OPENCV[_stored_channels(header)]]


def with_spng(picture: Blob, header: Header) -> Array:
    """An 8-bit grey or RGB PNG. Where the compiled loops decline it, libspng takes two thirds of OpenCV's time."""
    import imagecodecs

    data = picture.read()
    if (pixels := decode_usual_png(data, header.stored_size, header.channels)) is not None:
        return pixels
    try:
        return np.atleast_3d(imagecodecs.spng_decode(data))
    except imagecodecs.SpngError:
        # libspng stops at a thousand chunks of metadata.
        return np.atleast_3d(imagecodecs.spng_decode(without_metadata(data)))


def with_tifffile(picture: Blob, header: Header) -> Array:
    from tifffile import PHOTOMETRIC, PLANARCONFIG, TIFF, TiffFile

    with picture.open() as file, TiffFile(file) as tiff:
        page = tiff.pages[header.frame].aspage() if header.frame else tiff.pages.first
        ends = (start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > tiff.filehandle.size:
            raise ValueError(_ENDS_EARLY)
        if page.compression in TIFF.DECOMPRESSORS and page.predictor in TIFF.UNPREDICTORS:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
            return planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)
        turned = known_orientation(page.tags.valueof(EXIF_TAG))
        is_interleaved_rgb = page.photometric == PHOTOMETRIC.RGB and page.planarconfig == PLANARCONFIG.CONTIG
    # Rare compressions are left to the libtiff in Pillow and OpenCV, for usual layouts.
    if header.dtype == "uint8" and header.channels - header.has_alpha in (1, 3):
        return with_pillow(picture, header, stored=True)
    is_plain = not header.frame and header.levels is None
    if is_plain and (header.channels == 1 or (header.channels in (3, 4) and is_interleaved_rgb)):
        return as_stored(with_opencv(picture, header), turned)
    raise fault(picture, "is a TIFF whose compression cannot be decoded. Save it with LZW or Deflate.")


def tiff_stack(picture: Blob, header: Header) -> Array:
    """An array of three axes that was saved as many pages."""
    from tifffile import TiffFile

    with picture.open() as file, TiffFile(file) as tiff:
        if sum(page is not None for page in tiff.series[0]) != tiff.series[0].shape[0]:
            raise ValueError(_ENDS_EARLY)
        pixels = tiff.asarray(maxworkers=1)
    return pixels.transpose(1, 2, 0) if pixels.shape == (header.channels, *header.stored_size) else pixels


def _without_png_metadata(picture: Blob) -> bytes:
    data = picture.read()
    return without_metadata(data) if data.startswith(b"\x89PNG") else data


def _pillow_pixels(image: "Image", header: Header, indices: bool) -> Array:
    if header.dtype == "uint8" and not (indices and image.mode in ("P", "PA")):
        mode = _PLAIN_MODES[_stored_channels(header)]
        image = image if image.mode == mode else image.convert(mode)
    return np.atleast_3d(np.asarray(image)).astype(header.dtype, copy=False)


def _stored_channels(header: Header) -> int:
    return header.channels - (header.transparent is not None)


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

    def decode_part(self, picture: Picture, header: Header, size: Size, window: Window) -> Array:
        """Exactly `decode(picture, header, size)[window]`, and with the same errors."""
        return plain(self.decode(picture, header, size))[window]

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
        if header.lacks_window and self.value_range is None:
            return (
                "is a DICOM file with no window in its header. Say which values are black and white, such as "
                "ImageBlock(value_range=(-1000, 1000)) in Hounsfield units."
            )
        if header.dtype.startswith("int") and header.codec != "dicom" and self.value_range is None:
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
        return (
            header.dtype not in ("uint8", "bool") or header.codec == "dicom" or self.value_range is not None
        )

    def decode(self, picture: Picture, header: Header, size: Size, window: Window | None = None) -> Array:
        window = window and stored_window(window, size, header.orientation)
        size = turned_size(size, header.orientation)
        if header.codec == "jpeg" and isinstance(picture, Blob):
            pixels = _reduced_jpeg(picture, header, size, window, grey=1 in (self.channels, header.channels))
            if self.value_range is not None:
                pixels = to_unit(pixels, False, self.value_range)
        else:
            pixels = resize(plain(self._converted(picture, header)), size, window=window)
        return upright(widened(pixels, self.channels), header.orientation)

    def decode_part(self, picture: Picture, header: Header, size: Size, window: Window) -> Array:
        part = self.decode(picture, header, size, window)
        # Kernels read a crop where it lies, but not one that is turned.
        return part if header.orientation == 1 else plain(part)

    def deepen(self, pixels: Array) -> Array:
        return to_unit(pixels, False, None)

    def _converted(self, picture: Picture, header: Header) -> Array:
        if header.codec == "dicom" and isinstance(picture, Blob):
            with blaming(picture):
                pixels = dicom.windowed(picture, header.frame or 0, self.value_range)
            finite_span(picture, _of_size(picture, pixels, header.stored_size))
            return to_grey(pixels) if self.mode == "L" and pixels.shape[2] == 3 else pixels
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


def _reduced_jpeg(picture: Blob, header: Header, size: Size, window: Window | None, grey: bool) -> Array:
    height, width = stored = header.stored_size
    factor, is_exact = reduction(stored, size)
    scaled, covers = scaled_size(stored, factor), (height / factor, width / factor)
    needed = window
    if window and not is_exact:
        needed = _inputs(window[0], covers[0] / size[0]), _inputs(window[1], covers[1] / size[1])
    try:
        pixels = _of_size(picture, decode_jpeg(picture.read(), stored, factor, grey, needed), scaled)
    except Exception:
        # Entering it for every photo would hold the interpreter lock for longer.
        with blaming(picture):
            raise
    if is_exact:
        return pixels[window] if window else pixels[: size[0], : size[1]]
    return resize(pixels, size, covers=None if covers == scaled else covers, window=window)


def _inputs(outputs: slice, step: float) -> slice:
    """All that a bilinear resize reads for `outputs`, with `step` inputs to each, and a pixel to spare."""
    reach = max(step, 1) + 1
    return slice(max(int(outputs.start * step - reach), 0), math.ceil(outputs.stop * step + reach))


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
    if isinstance(picture, np.ndarray):
        return _of_size(picture, picture, header.stored_size)
    with blaming(picture):
        if header.codec == "pillow" or not isinstance(picture, Blob):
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


def _stored_dicom(picture: Blob, header: Header) -> Array:
    return dicom.stored_values(picture, header.frame or 0)


_CODECS = {
    "dicom": _stored_dicom,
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
