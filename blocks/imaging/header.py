"""What a picture is, found out without decoding it."""

import struct
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple

import numpy as np

from blocks.core.types import Size
from blocks.imaging.limit import MAX_PIXELS, pillow_limit, require_within_limit
from blocks.imaging.orientation import EXIF_TAG, known_orientation, turned_size
from blocks.imaging.source import Source, as_source, blaming, fault, is_pil, stream

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG\r\n\x1a\n"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}
_MARKUP = (b"<", b"{")


class Header(NamedTuple):
    """Pictures that are alike have equal headers."""

    stored_size: Size
    channels: int
    """With alpha, and after a palette or CMYK has become RGB."""
    dtype: str
    has_alpha: bool
    codec: Literal["array", "jpeg", "opencv", "pillow", "spng", "tiff", "tiff stack"]
    orientation: int = 1
    transparent: tuple[int, ...] | None = None
    """The one stored grey or colour that stands for transparency, in a picture with no alpha channel."""
    grey_step: int = 1
    """What Pillow multiplies a stored value by, to stretch a grey of under 8 bits to 0..255."""

    @property
    def size(self) -> Size:
        """The height and width of the upright picture."""
        return turned_size(self.stored_size, self.orientation)


def read_header(source: Any, *, exif: bool = True, max_pixels: int = MAX_PIXELS) -> Header:
    """The header of a path, bytes, a PIL image, an array or a tensor. Raises `DataError`."""
    source = as_source(source)
    with blaming(source):
        if isinstance(source, np.ndarray):
            height, width, channels = source.shape
            # Four deep channels are more often bands, such as near infrared, than colour and alpha.
            has_alpha = channels == 4 and source.dtype == np.uint8
            header = Header((height, width), channels, source.dtype.name, has_alpha, "array")
        elif is_pil(source):
            header = _pillow_header(source)
        else:
            with stream(source) as file, pillow_limit(source, max_pixels):
                header = _file_header(source, file)
    if not all(header.stored_size):
        raise fault(source, "has no pixels.")
    require_within_limit(source, header.stored_size, max_pixels, header.channels)
    return header if exif else header._replace(orientation=1)


def open_with_pillow(source: Source, file: BinaryIO) -> "ImageFile":
    """A picture that is not decoded yet. Its format is told by its contents, never by its name."""
    from PIL import Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

    start = _peek(file)
    # `Image.open` would try other formats first, and say of a damaged header only that it is no image.
    if start.startswith(_JPEG):
        return JpegImagePlugin.JpegImageFile(file)
    if start.startswith(_PNG):
        return PngImagePlugin.PngImageFile(file)
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        raise fault(source, _what_instead(start)) from None
    if image.format == "EPS":
        # Pillow would hand it to Ghostscript.
        raise fault(source, "is a PostScript program, not an image. Convert it to PNG.")
    return image


def _file_header(source: Source, file: BinaryIO) -> Header:
    start = _peek(file)
    if start.startswith(_TIFF):
        return _tiff_header(source, file)
    image = open_with_pillow(source, file)
    header = _pillow_header(image)
    if start.startswith(_JPEG):
        return header._replace(codec="jpeg")
    if start.startswith(_PNG):
        return _png_header(header, image, *start[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 2])
    if start.startswith(b"P6") and image.tile[0].args == ("RGB", 2**16 - 1):
        # Pillow would cut it to 8 bits.
        return header._replace(dtype="uint16", codec="opencv")
    return header


def _pillow_header(image: "Image") -> Header:
    has_alpha = image.has_transparency_data
    is_grey = image.mode in ("1", "L", "LA", "La", "F") or image.mode.startswith("I")
    dtype = "uint16" if image.mode.startswith("I;16") else {"I": "int32", "F": "float32"}.get(image.mode)
    if dtype == "int32" and image.format == "PPM":
        dtype = "uint16"
    transparent = None
    if has_alpha and (image.mode in ("1", "L", "RGB") or dtype):
        transparent = tuple(np.atleast_1d(image.info["transparency"]).tolist())
        if image.mode == "1":
            transparent = (int(transparent[0] > 0),)
    return Header(
        (image.height, image.width),
        (1 if is_grey else 3) + has_alpha,
        dtype or "uint8",
        has_alpha,
        "pillow",
        _orientation(image),
        transparent,
        255 if image.mode == "1" else 1,
    )


def _orientation(image: "Image") -> int:
    from PIL.Image import Image

    if image.format == "TIFF":
        # Pillow turns these itself.
        return 1
    try:
        # The PNG class's own method would decode the picture, to look for EXIF behind it.
        return known_orientation(Image.getexif(image).get(EXIF_TAG))
    except (SyntaxError, ValueError, TypeError, struct.error):
        # Viewers show a picture whose EXIF is unreadable as it is stored.
        return 1


def _png_header(header: Header, image: "Image", depth: int, colour_type: int) -> Header:
    if colour_type not in _PNG_CHANNELS:
        return header
    if depth < 8:
        return header._replace(grey_step=255 // (2**depth - 1))
    if depth == 16 and colour_type:
        # Pillow would cut these to 8 bits.
        channels = _PNG_CHANNELS[colour_type] + (header.transparent is not None)
        return header._replace(channels=channels, dtype="uint16", codec="opencv")
    is_plain = not (header.has_alpha or depth == 16 or "loop" in image.info)
    return header._replace(codec="spng") if is_plain else header


def _tiff_header(source: Source, file: BinaryIO) -> Header:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(file) as tiff:
        page = tiff.pages.first
        size = (page.imagelength, page.imagewidth)
        orientation = known_orientation(page.tags.valueof(EXIF_TAG))
        is_array = tiff.is_shaped or tiff.is_imagej or tiff.is_ome
        if is_array and (stack := tiff.series[0]).size > page.size:
            return _stack_header(source, stack.shape, stack.dtype.name)
        if (tiff.imagej_metadata or {}).get("images", 1) > 1:
            # tifffile makes do with the first page of such a stack.
            raise ValueError("pages are missing")
    colours = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}.get(PHOTOMETRIC(page.photometric))
    is_premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples and page.bitspersample == 8
    if colours is None or page.dtype is None or page.bitspersample < 8 or is_premultiplied:
        file.seek(0)
        return _pillow_header(open_with_pillow(source, file))._replace(
            stored_size=size, orientation=orientation
        )
    if page.dtype.kind not in "uif" or page.imagedepth > 1:
        raise fault(source, "holds a volume or complex numbers. Turn it into an image with reader=.")
    has_alpha = page.samplesperpixel == colours + 1 and any(page.extrasamples)
    return Header(size, page.samplesperpixel, page.dtype.name, has_alpha, "tiff", orientation)


def _stack_header(source: Source, shape: tuple[int, ...], dtype: str) -> Header:
    if len(shape) != 3 or dtype.startswith("complex"):
        raise fault(source, f"holds a {dtype} array of shape {shape}. Turn it into an image with reader=.")
    # The file seldom says which axis holds the channels, but there are fewer of those than of pixels.
    height, width, channels = shape if shape[2] < shape[0] else (*shape[1:], shape[0])
    return Header((height, width), channels, dtype, False, "tiff stack")


def _peek(file: BinaryIO) -> bytes:
    start = file.read(32)
    file.seek(0)
    return start


def _what_instead(start: bytes) -> str:
    if not start:
        return "is empty."
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(_MARKUP):
        return "is not an image: it holds HTML, XML or JSON, as a failed download does."
    if start.startswith(b"version https://git-lfs"):
        return "is not an image but a Git LFS pointer. Run `git lfs pull`."
    if start.startswith(b"\x93NUMPY"):
        return "is a NumPy file. Pass reader=numpy.load to its block."
    return "is not an image in a format that Pillow reads. For another format, pass reader= to its block."
