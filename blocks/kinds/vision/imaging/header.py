"""What a picture is, found out without decoding it."""

import io
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple, TypeAlias

import numpy as np

from blocks.core.errors import counted
from blocks.core.types import Size
from blocks.io.blob import Blob, FileBlob, held
from blocks.io.places import as_blob
from blocks.kinds.vision.imaging import dicom
from blocks.kinds.vision.imaging.jpeg import header_segments, process_of
from blocks.kinds.vision.imaging.kernels import EXIF_TAG, known_orientation, turned_size
from blocks.kinds.vision.imaging.source import (
    MAX_PIXELS,
    Picture,
    blaming,
    fault,
    pillow_limit,
    require_within_limit,
)
from blocks.kinds.vision.imaging.usual_headers import (
    FIRST_BYTES,
    ReadAt,
    usual_jpeg,
    usual_orientation,
    usual_png,
)

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile
    from tifffile import TiffFile, TiffPage


_SIGNATURE_BYTES = 8
_FRAMING_BYTES = 12
_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
# ImageMagick keeps the orientation here.
_EXIF_AS_TEXT = b"Raw profile type exif\0"


def without_metadata(png: bytes) -> bytes:
    kept, start, at = [], 0, _SIGNATURE_BYTES
    while at < len(png) and (kind := png[at + 4 : at + 8]) != b"IEND":
        end = at + _FRAMING_BYTES + int.from_bytes(png[at : at + 4])
        if kind in _METADATA and not png.startswith(_EXIF_AS_TEXT, at + 8):
            kept.append(png[start:at])
            start = end
        at = end
    return b"".join([*kept, png[start:]])


Frame: TypeAlias = int | Literal["first"] | None
"""A block's `frame`. "first" is what a saved pipeline without that field means: the first of several."""

FRAME_FIX = (
    "To read one of them, give its block frame=, such as ImageBlock(frame=0), which a factory takes as "
    "img_cls=."
)
_APP2, _MPF, _MP_ENTRIES, _MULTI_FRAME = 0xE2, b"MPF\0", 0xB002, 2


def chosen_frame(picture: Picture, places: Iterable[int], frame: Frame) -> int | None:
    """Which of the pictures at `places` in a file is read; `None` where that is the first in the file."""
    number = frame if isinstance(frame, int) else 0
    found = list(islice(places, 2 if frame is None else number + 1))
    if len(found) > number + 1:
        raise fault(picture, f"holds several pictures, as pages or frames. {FRAME_FIX}")
    if number >= len(found):
        raise fault(
            picture, f"has no frame={number}: it holds {counted(len(found), 'picture')}, counted from 0."
        )
    return found[number] or None


def pillow_frames(image: "Image") -> Iterator[int]:
    # Counting reads through a GIF, which is not needed where its first frame was asked for.
    yield 0
    # Pillow's frames of a Photoshop file are its layers, and the picture that it opens shows them all.
    if image.format != "PSD":
        yield from range(1, getattr(image, "n_frames", 1))


def jpeg_frames(segments: Iterable[tuple[int, bytes]]) -> range:
    """The views of a stereo or panoramic MPO. What else a camera appends is a preview, a depth map or the like."""
    views = 0
    for marker, body in segments:
        if marker == _APP2 and body.startswith(_MPF):
            # Viewers show the first picture of a file whose index is damaged.
            with suppress(struct.error):
                views += sum(kind >> 16 & 0xFF == _MULTI_FRAME for kind in _mp_kinds(body[len(_MPF) :]))
    return range(max(views, 1))


def _mp_kinds(index: bytes) -> Iterator[int]:
    """The attributes of each picture in an MPO's index, which is laid out as a TIFF directory."""
    order = "<" if index.startswith(b"II") else ">"
    (start,) = struct.unpack_from(f"{order}I", index, 4)
    (count,) = struct.unpack_from(f"{order}H", index, start)
    for field in range(count):
        tag, _, length, offset = struct.unpack_from(f"{order}HHII", index, start + 2 + 12 * field)
        if tag == _MP_ENTRIES:
            yield from (
                kind for (kind,) in struct.iter_unpack(f"{order}I12x", index[offset : offset + length])
            )
            return


def tiff_frames(picture: Picture, tiff: "TiffFile") -> Iterator[int]:
    """The pages that are pictures of their own."""
    main = None
    for place, page in enumerate(_pages(tiff)):
        if not is_preview(page, main):
            main = main or page
            yield place
    if main is None:
        if tiff.pages.first.subifds:
            raise fault(
                picture,
                "shows only a preview, and keeps its picture apart, as a camera's raw file does. Convert it, "
                "or pass reader= to its block.",
            )
        yield 0


def _pages(tiff: "TiffFile") -> Iterator["TiffPage"]:
    """Some writers leave junk where the last page should say that none follows."""
    from tifffile import TiffFileError

    page, offsets = tiff.pages.first, set()
    with suppress(IndexError, TiffFileError):
        while page.offset not in offsets:
            offsets.add(page.offset)
            yield page
            page = tiff.pages[len(offsets)].aspage()


def is_preview(page: "TiffPage", main: "TiffPage | None") -> bool:
    """Whether a TIFF page is a thumbnail, a pyramid's level or the transparency of the page `main`."""
    if page.is_reduced or page.is_mask:
        return True
    if main is None:
        return False
    # Slide scanners and Pillow do not mark theirs. Either side may have been rounded.
    (short, long), (main_short, main_long) = (
        sorted((each.imagelength, each.imagewidth)) for each in (page, main)
    )
    return bool(long <= (main_long + 1) // 2 < main_long and abs(short - long * main_short / main_long) <= 2)


_HAS_PREAD = hasattr(os, "pread")
_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG\r\n\x1a\n"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}
_MARKUP = (b"<", b"{")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG_METADATA = 0xE1
# Where Pillow looks for an orientation. Looking takes a fifth of the time of a small file's header.
_ORIENTATION_KEYS = {"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"}
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"


class Header(NamedTuple):
    """Pictures that are alike have equal headers."""

    stored_size: Size
    channels: int
    """With alpha, and after a palette or CMYK has become RGB."""
    dtype: str
    has_alpha: bool
    codec: Literal["array", "dicom", "jpeg", "opencv", "pillow", "rare jpeg", "spng", "tiff", "tiff stack"]
    orientation: int = 1
    transparent: tuple[int, ...] | None = None
    """The one stored grey or colour that stands for transparency, in a picture with no alpha channel."""
    levels: tuple[int, int] | None = None
    """The stored values of black and of white, unless they are 0 and the largest of `dtype`."""
    frame: int | None = None
    """The picture's place in its file, unless it is the first."""
    is_series: bool = False
    """Whether the file calls what stands as its channels slices or moments, so that they are no colours."""
    lacks_window: bool = False
    """Whether it is a DICOM file that does not say which of its values are black and white."""

    @property
    def size(self) -> Size:
        """The height and width of the upright picture."""
        return turned_size(self.stored_size, self.orientation)

    @property
    def variant(self) -> str:
        """How a file is read where there is more than one way, as a folder cache tells entries apart."""
        is_plain = self.levels is None and self.frame is None and self.codec != "tiff stack"
        return "" if is_plain else f" {self.levels} {self.frame} {self.channels}"


def read_header(
    picture: Picture, *, exif: bool = True, max_pixels: int = MAX_PIXELS, frame: Frame = None
) -> Header:
    """Raises `DataError`."""
    try:
        if isinstance(picture, Blob):
            header = _blob_header(picture, frame, max_pixels)
        elif isinstance(picture, np.ndarray):
            height, width, channels = picture.shape
            # Four deep channels are more often bands, such as near infrared, than colour and alpha.
            has_alpha = channels == 4 and picture.dtype == np.uint8
            header = Header((height, width), channels, picture.dtype.name, has_alpha, "array")
        else:
            _require_at_frame(picture, max_pixels, frame)
            header = _pillow_header(picture)
    except Exception:
        # Entering it for every file would take a tenth of the time.
        with blaming(picture):
            raise
    if not all(header.stored_size):
        raise fault(picture, "has no pixels.")
    require_within_limit(picture, header.stored_size, max_pixels, header.channels)
    return header if exif else header._replace(orientation=1)


def open_with_pillow(picture: Blob, file: BinaryIO) -> "ImageFile":
    """A picture that is not decoded yet. Its format is told by its contents, never by its name."""
    from PIL import Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

    start = _peek(file)
    # `Image.open` would try other formats first, and say of a damaged header only that it is no image.
    if start.startswith(_JPEG):
        return JpegImagePlugin.JpegImageFile(file)
    if start.startswith(_PNG):
        try:
            return PngImagePlugin.PngImageFile(file)
        except ValueError:
            # Pillow unpacks text and colour profiles, and gives up at a megabyte.
            file.seek(0)
            return PngImagePlugin.PngImageFile(io.BytesIO(without_metadata(file.read())))
    if _is_heif(start):
        _register_heif()
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        raise fault(picture, _what_instead(start)) from None
    if image.format == "EPS":
        # Pillow would hand it to Ghostscript.
        raise fault(picture, "is a PostScript program, not an image. Convert it to PNG.")
    return image


def _is_heif(start: bytes) -> bool:
    # AVIF may have the same first brand, and Pillow reads that by itself.
    return start.startswith(b"ftyp", 4) and start.startswith(_HEIF_BRANDS, 8) and b"avif" not in start[:32]


@cache
def _register_heif() -> None:
    """The plug-in does nothing until it is told to, and a worker process has not seen the user do that."""
    for name in filter(find_spec, ("pi_heif", "pillow_heif")):
        import_module(name).register_heif_opener()


def _blob_header(picture: Blob, frame: Frame, max_pixels: int) -> Header:
    if not (_HAS_PREAD and type(picture) is FileBlob and held(picture.name) is None):
        with picture.open() as file:
            header = _usual_header(partial(_read_at, file), frame)
            return header or _file_header(picture, file, frame, max_pixels)
    # To make a file object takes longer than to read a usual header.
    descriptor = os.open(picture.name, os.O_RDONLY)
    try:
        if header := _usual_header(partial(os.pread, descriptor), frame):
            return header
        with open(picture.name, "rb", opener=lambda *_: os.dup(descriptor)) as file:
            return _file_header(picture, file, frame, max_pixels)
    finally:
        os.close(descriptor)


def _read_at(file: BinaryIO, size: int, offset: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _usual_header(read: ReadAt, frame: Frame) -> Header | None:
    """What `_file_header` gives, for the files that most sets consist of."""
    start = read(FIRST_BYTES, 0)
    if frame not in (None, "first", 0) or start.startswith(dicom.MARK, dicom.MARK_AT):
        return None
    if start.startswith(_JPEG) and (jpeg := usual_jpeg(read, start)):
        height, width, components, metadata = jpeg
        if metadata and len(jpeg_frames(metadata)) > 1:
            return None
        orientation = _jpeg_orientation(metadata) if metadata else 1
        return Header((height, width), min(components, 3), "uint8", False, "jpeg", orientation)
    if png := usual_png(start):
        channels = _PNG_CHANNELS.get(png[2], 3)
        has_alpha = channels in (2, 4)
        is_plain = png[2] in _PNG_CHANNELS and not has_alpha
        return Header(png[:2], channels, "uint8", has_alpha, "spng" if is_plain else "pillow")
    return None


def _file_header(picture: Blob, file: BinaryIO, frame: Frame, max_pixels: int) -> Header:
    file.seek(0)
    start = _peek(file)
    if dicom.is_dicom(picture, start):
        return _dicom_header(picture, file, frame)
    if start.startswith(_JPEG):
        return _jpeg_header(picture, file, frame)
    with pillow_limit(picture, max_pixels):
        if start.startswith(_TIFF):
            return _tiff_header(picture, file, frame)
        return _other_header(picture, file, frame, start)


def _dicom_header(picture: Blob, file: BinaryIO, frame: Frame) -> Header:
    tags = dicom.read_tags(picture, file)
    scan = dicom.scan_of(tags)
    place = chosen_frame(picture, range(scan.frames), frame)
    lacks_window = dicom.lacks_window(tags, place or 0)
    return Header(
        scan.size, scan.channels, scan.dtype, False, "dicom", frame=place, lacks_window=lacks_window
    )


def _other_header(picture: Blob, file: BinaryIO, frame: Frame, start: bytes) -> Header:
    image = open_with_pillow(picture, file)
    if place := chosen_frame(picture, pillow_frames(image), frame):
        image.seek(place)
    header = _pillow_header(image)._replace(frame=place)
    if start.startswith(_PNG):
        header = _png_header(header, image, *start[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 2])
        if place and header.codec == "opencv":
            raise fault(picture, "is an animation in 16-bit colour, of which only frame=0 can be read.")
    elif start.startswith((b"P2", b"P3", b"P5", b"P6")) and isinstance(args := image.tile[0].args, tuple):
        if header.channels == 3 and args[1] > 255:
            # Pillow would cut it to 8 bits.
            header = header._replace(dtype="uint16", codec="opencv")
        header = header._replace(levels=_levels(int(args[1]), header.dtype))
    return header


def _require_at_frame(image: "Image", max_pixels: int, frame: Frame) -> None:
    """A PIL image is never moved, which would undo what was drawn on it. One that has been moved is meant so."""
    if frame and frame not in ("first", image.tell()):
        raise fault(
            image, f"is a PIL image at frame {image.tell()}. Call its seek({frame}), or pass its path."
        )
    if frame is not None or image.tell() or image.format in ("MPO", "PSD"):
        return
    if image.format == "GIF" or (image.format == "TIFF" and vars(image).get("is_animated")):
        # Counting these would move the image, so its file is opened again.
        file = vars(image).get("_fp")
        origin = (
            file.getvalue()
            if isinstance(file, io.BytesIO) and not file.closed
            else vars(image).get("filename")
        )
        if origin and (blob := as_blob(origin)).stamp() is not None:
            read_header(blob, max_pixels=max_pixels)
    elif vars(image).get("is_animated"):
        chosen_frame(image, pillow_frames(image), frame)


def _jpeg_header(picture: Picture, file: BinaryIO, frame: Frame) -> Header:
    """Pillow opens only 8-bit files, and does not say which of them are lossless."""
    segments = list(header_segments(file))
    if chosen_frame(picture, jpeg_frames(segments), frame):
        raise fault(
            picture, "is an MPO, of which only frame=0 can be read. For another, pass reader= to its block."
        )
    process = process_of(segments)
    if kind := process.unread_kind:
        raise fault(
            picture,
            f"is {kind}, which libjpeg-turbo does not decode. Convert it, or pass reader= to its block.",
        )
    orientation = _jpeg_orientation(segments)
    channels = 3 if process.components == 4 else process.components
    if process.is_usual:
        return Header(process.size, channels, "uint8", False, "jpeg", orientation)
    dtype = "uint8" if process.bits <= 8 else "uint16"
    levels = _levels(2**process.bits - 1, dtype)
    return Header(process.size, channels, dtype, False, "rare jpeg", orientation, levels=levels)


def _jpeg_orientation(segments: Iterable[tuple[int, bytes]]) -> int:
    exif, xmp = bytearray(), bytearray()
    for marker, body in segments:
        if marker == _JPEG_METADATA and body.startswith(_EXIF):
            exif += body[len(_EXIF) :]
        elif marker == _JPEG_METADATA and body.startswith(_XMP):
            xmp += body[len(_XMP) :]
    if (stored := usual_orientation(bytes(exif), bytes(xmp))) is not None:
        return known_orientation(stored)
    from PIL.Image import Image

    holder = Image()
    holder.info.update(exif=bytes(exif), xmp=bytes(xmp))
    return _orientation(holder)


def _levels(largest: int, dtype: str, *, is_inverted: bool = False) -> tuple[int, int] | None:
    if is_inverted:
        return largest, 0
    return None if largest == np.iinfo(dtype).max else (0, largest)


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
        (0, 1) if image.mode == "1" else None,
    )


def _orientation(image: "Image") -> int:
    from PIL.Image import Image

    if image.format == "TIFF":
        # Pillow turns these itself.
        return 1
    if _ORIENTATION_KEYS.isdisjoint(image.info):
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
        return header._replace(levels=_levels(2**depth - 1, "uint8"))
    if depth == 16 and colour_type:
        # Pillow would cut these to 8 bits.
        channels = _PNG_CHANNELS[colour_type] + (header.transparent is not None)
        return header._replace(channels=channels, dtype="uint16", codec="opencv")
    is_plain = not (header.has_alpha or depth == 16 or "loop" in image.info)
    return header._replace(codec="spng") if is_plain else header


def _tiff_header(picture: Blob, file: BinaryIO, frame: Frame) -> Header:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(file) as tiff:
        page = tiff.pages.first
        if not isinstance(frame, int) and (tiff.is_shaped or tiff.is_imagej or tiff.is_ome):
            stack, *others = tiff.series
            is_alone = frame == "first" or all(is_preview(other.keyframe, page) for other in others)
            if stack.size > page.size and is_alone:
                header = _stack_header(picture, stack.shape, stack.dtype.name, tiff.is_imagej or tiff.is_ome)
                return header._replace(is_series=frame is None and stack.axes[0] in "ZT")
            if stack.size <= page.size and (tiff.imagej_metadata or {}).get("images", 1) > 1:
                # tifffile makes do with the first page of such a stack.
                raise ValueError("pages are missing")
        place = None if frame == "first" else chosen_frame(picture, tiff_frames(picture, tiff), frame)
        page = tiff.pages[place].aspage() if place else page
        size = (page.imagelength, page.imagewidth)
        orientation = known_orientation(page.tags.valueof(EXIF_TAG))
    # tifffile stretches channels of unequal depths, as in RGB 565, to whole bytes.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    colours = (
        1
        if is_inverted
        else {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}.get(PHOTOMETRIC(page.photometric))
    )
    is_premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples and bits == 8
    if colours is None or page.dtype is None or bits * page.samplesperpixel == 1 or is_premultiplied:
        file.seek(0)
        image = open_with_pillow(picture, file)
        image.seek(place or 0)
        header = _pillow_header(image)._replace(stored_size=size, orientation=orientation, frame=place)
        return header._replace(levels=(2**bits - 1, 0)) if is_inverted else header
    if page.dtype.kind not in "buif" or page.imagedepth > 1:
        raise fault(picture, "holds a volume or complex numbers. Turn it into an image with reader=.")
    has_alpha = page.samplesperpixel == colours + 1 and any(page.extrasamples)
    levels = (
        _levels(2**bits - 1, page.dtype.name, is_inverted=is_inverted) if page.dtype.kind == "u" else None
    )
    return Header(
        size, page.samplesperpixel, page.dtype.name, has_alpha, "tiff", orientation, None, levels, place
    )


def _stack_header(picture: Picture, shape: tuple[int, ...], dtype: str, has_pages_first: bool) -> Header:
    if len(shape) != 3 or dtype.startswith("complex"):
        raise fault(
            picture,
            f"holds a {dtype} array of shape {shape}. Turn it into an image with reader=. {FRAME_FIX}",
        )
    # A plain array does not say which axis holds the channels, but there are fewer of those than of pixels.
    is_channels_last = shape[2] < shape[0] and shape[2] != shape[1] and not has_pages_first
    height, width, channels = shape if is_channels_last else (*shape[1:], shape[0])
    return Header((height, width), channels, dtype, False, "tiff stack")


def _peek(file: BinaryIO) -> bytes:
    start = file.read(dicom.MARK_AT + len(dicom.MARK))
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
    if _is_heif(start):
        return "is a HEIC image, which needs a plug-in for Pillow. Run: pip install pillow-heif"
    return "is not an image in a format that Pillow reads. For another format, pass reader= to its block."
