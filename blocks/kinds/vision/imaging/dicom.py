"""DICOM files, through pydicom: their stored values, and the picture that a viewer shows of them."""

import io
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from blocks.core.extras import require_extra
from blocks.core.types import Array, Size
from blocks.io.blob import Blob
from blocks.kinds.vision.imaging.source import fault

if TYPE_CHECKING:
    from pydicom import Dataset

MARK, MARK_AT = b"DICM", 128
# A file from before there was a mark starts with an element of one of these groups.
_FIRST_GROUPS = (b"\x02\0", b"\x08\0")
_PALETTE = "PALETTE COLOR"


class Scan(NamedTuple):
    size: Size
    channels: int
    dtype: str
    frames: int


def is_dicom(picture: Blob, start: bytes) -> bool:
    """What comes before the mark is free, and may be the start of a TIFF."""
    is_named = picture.name.lower().endswith((".dcm", ".dicom"))
    return start.startswith(MARK, MARK_AT) or (is_named and start.startswith(_FIRST_GROUPS))


def read_tags(picture: Blob, file: BinaryIO, *, with_pixels: bool = False) -> "Dataset":
    require_extra("medical", "pydicom")
    from pydicom import dcmread, uid

    tags = dcmread(file, stop_before_pixels=not with_pixels, force=True)
    if not (tags.get("Rows") and tags.get("Columns")):
        raise fault(
            picture, "is a DICOM file with no image in it, such as a report or an index, or is cut short."
        )
    if "TransferSyntaxUID" not in tags.file_meta:
        is_implicit = tags.original_encoding[0]
        tags.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        )
    return tags


def scan_of(tags: "Dataset") -> Scan:
    channels = 3 if tags.get("PhotometricInterpretation") == _PALETTE else tags.get("SamplesPerPixel", 1)
    # Floats have no PixelRepresentation.
    kind = {0: "uint", 1: "int"}.get(tags.get("PixelRepresentation", -1), "float")
    dtype = f"{kind}{max(tags.BitsAllocated, 8)}"
    return Scan((tags.Rows, tags.Columns), channels, dtype, int(tags.get("NumberOfFrames") or 1))


def lacks_window(tags: "Dataset", frame: int) -> bool:
    """Whether nothing says which values are black and white. Plain unsigned ones span their stored bits."""
    window, rescale = _window_tags(tags, frame), _rescale_tags(tags, frame)
    if scan_of(tags).channels > 1 or _has_window(window) or window.get("VOILUTSequence"):
        return False
    is_rescaled = _slope_and_intercept(rescale) != (1, 0) or rescale.get("ModalityLUTSequence")
    return bool(is_rescaled or tags.get("PixelRepresentation") != 0)


def stored_values(picture: Blob, frame: int) -> Array:
    return _read(picture, frame)[1]


def windowed(picture: Blob, frame: int, value_range: tuple[float, float] | None) -> Array:
    """float32 `[H, W, C]` from 0 to 1. The window is `value_range`, in the modality's units, or else the header's."""
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    tags, values = _read(picture, frame)
    colours, white = (
        tags.get("PhotometricInterpretation"),
        2 ** (tags.get("BitsStored") or tags.BitsAllocated) - 1,
    )
    if colours == _PALETTE:
        values = apply_color_lut(values[..., 0], tags)[..., :3]
        white = np.iinfo(values.dtype).max
    window, rescale = _window_tags(tags, frame), _rescale_tags(tags, frame)
    if rescale.get("ModalityLUTSequence"):
        values = apply_modality_lut(values, tags)
    elif values.shape[2] == 1:
        slope, intercept = _slope_and_intercept(rescale)
        values = values * np.float32(slope) + np.float32(intercept)
    if value_range is None and values.shape[2] == 1 and (_has_window(window) or window.get("VOILUTSequence")):
        shown = _through_window(values, window)
    else:
        low, high = value_range or (0, white)
        shown = (values.astype(np.float32) - low) / (high - low)
    shown = shown.clip(0, 1).astype(np.float32, copy=False)
    return 1 - shown if colours == "MONOCHROME1" else shown


def _through_window(values: Array, window: "Dataset") -> Array:
    """By section C.11.2 of the standard's third part. pydicom's own functions give a range that varies by file."""
    if not _has_window(window):
        data, (_, first, bits) = window.VOILUTSequence[0].LUTData, window.VOILUTSequence[0].LUTDescriptor
        table = np.frombuffer(data, "<u2") if isinstance(data, bytes) else np.array(data)
        return np.asarray(table.take(np.rint(values).astype(np.int64) - first, mode="clip") / (2**bits - 1))
    # Where a header has several windows, viewers start with the first.
    centre, width = (float(np.ravel(window.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
    curve = window.get("VOILUTFunction") or "LINEAR"
    if curve == "LINEAR":
        centre, width = centre - 0.5, width - 1
    offsets = (values - centre) / max(width, 1e-6)
    return np.asarray(0.5 + (np.tanh(2 * offsets) / 2 if curve == "SIGMOID" else offsets))


def _read(picture: Blob, frame: int) -> tuple["Dataset", Array]:
    import imagecodecs
    from pydicom import encaps, uid
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.utils import pixel_array

    tags = read_tags(picture, io.BytesIO(picture.read()), with_pixels=True)
    scan, syntax = scan_of(tags), tags.file_meta.TransferSyntaxUID
    is_jpeg_ls = syntax in uid.JPEGLSTransferSyntaxes
    is_lossless = is_jpeg_ls or syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1)
    is_stored_as_shown = tags.get("SamplesPerPixel", 1) == 1 or (
        is_lossless and tags.PhotometricInterpretation == "RGB"
    )
    if not (is_stored_as_shown and (is_jpeg_ls or syntax in uid.JPEGTransferSyntaxes)):
        if not get_decoder(syntax).is_available:
            raise fault(
                picture,
                f"is compressed as {syntax.name}, which needs pydicom's plug-ins: pip install pylibjpeg[all]",
            )
        return tags, np.atleast_3d(pixel_array(tags, index=frame))
    # Lossless and 12-bit JPEG are usual for scans, and pydicom would need a further plug-in for them.
    data = encaps.get_frame(tags.PixelData, frame, number_of_frames=scan.frames)
    values = (imagecodecs.jpegls_decode if is_jpeg_ls else imagecodecs.jpeg8_decode)(data).astype(scan.dtype)
    if values.ndim == 3 and values.shape[:2] != scan.size:
        # JPEG-LS may store one colour after the other.
        values = np.moveaxis(values, 0, 2)
    unused = 8 * values.itemsize - tags.BitsStored
    return tags, np.atleast_3d(values << unused >> unused)


def _has_window(window: "Dataset") -> bool:
    if window.get("WindowCenter") is None or window.get("WindowWidth") is None:
        return False
    return bool(np.ravel(window.WindowWidth)[0] > 0)


def _slope_and_intercept(rescale: "Dataset") -> tuple[float, float]:
    return float(rescale.get("RescaleSlope") or 1), float(rescale.get("RescaleIntercept") or 0)


def _window_tags(tags: "Dataset", frame: int) -> "Dataset":
    return _of_frame(tags, frame, "FrameVOILUTSequence")


def _rescale_tags(tags: "Dataset", frame: int) -> "Dataset":
    return _of_frame(tags, frame, "PixelValueTransformationSequence")


def _of_frame(tags: "Dataset", frame: int, sequence: str) -> "Dataset":
    """An enhanced file keeps these settings for each frame, or for all of them, and not at its top."""
    own = (tags.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = (*own, *(tags.get("SharedFunctionalGroupsSequence") or ()))
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), tags)
