"""The containers of sound and video, such as MP4 and WebM, opened through FFmpeg."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from blocks.core.errors import DataError
from blocks.io.blob import Blob

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.stream import Stream

VIDEO_DEMUXERS = "mov,matroska,avi,flv,mpeg,mpegts,asf,ogg,gif,mxf"
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_MP4_STARTS = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MP4_CONTENTS = (b"moov", b"mdat", b"moof")
_MOST_BOXES = 16
# What a writer that cannot go back leaves in a field of 32 bits is at least this.
UNSTATED_SIZE = 0x7FFF0000


@contextmanager
def open_container(blob: Blob, formats: str, wanted: str) -> Iterator["InputContainer"]:
    """`formats` names FFmpeg's demuxers. Without such a list, a playlist could have it open any file or URL.

    `wanted` says in a refusal what the file should have been.
    """
    import av

    # FFmpeg would decode the first frames to learn what the caller's own decoding tells anyway.
    options = {"format_whitelist": formats, "codec_whitelist": "none"}
    # PyAV 18, the last for Python 3.11, fails on a title that is not UTF-8. Later ones have no such argument.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
    with blob.open() as file:
        try:
            container = av.open(file, "r", options=options, **lenient)
        except av.FFmpegError:
            raise fault(blob, f"is damaged, or is no {wanted}.") from None
        with container:
            yield container


def take_track(blob: Blob, track: "Stream", usual_codec: str) -> None:
    """Refuse a track that cannot be decoded, and have the demuxer pass over the bytes of all others."""
    from av.stream import Discard

    if track.codec_context is None:
        raise fault(
            blob, f"is in a codec that PyAV cannot decode. Encode it again, such as in {usual_codec}."
        )
    for other in track.container.streams:
        if other.index != track.index:
            other.discard = Discard.all


def require_whole_file(blob: Blob) -> None:
    """Refuse a file that is empty, or shorter than its container says. FFmpeg would end it early, in silence."""
    if not (size := blob.size()):
        raise fault(blob, "is empty.")
    if (stated := _stated_size(blob, size)) > size:
        raise cut_short(blob, size, stated)


def fault(blob: Blob, problem: str) -> DataError:
    return DataError(f"{blob.name or 'It'} {problem}")


def cut_short(blob: Blob, size: int, stated: int) -> DataError:
    return fault(blob, f"is cut short: it has {size:,} of {stated:,} bytes. Replace or remove it.")


def _stated_size(blob: Blob, size: int) -> int:
    """0 if it states none, as a recording that was streamed does."""
    head = blob.read(0, 128)
    if head[:4] == b"RIFF" and head[8:12] == b"AVI ":
        stated = int.from_bytes(head[4:8], "little")
        return stated if stated < UNSTATED_SIZE else 0
    if head[:4] == _MATROSKA and 4 < (start := head.find(_SEGMENT) + 4) < len(head):
        # The leading zeros of its first byte count a number's further bytes, and all ones mean "unknown".
        width = 9 - head[start].bit_length()
        unknown = (1 << 7 * width) - 1
        stated = int.from_bytes(head[start : start + width]) & unknown
        return 0 if stated == unknown else start + width + stated
    end = 0
    for _ in range(_MOST_BOXES if head[4:8] in _MP4_STARTS else 0):
        length, kind, long_length = struct.unpack(">I4sQ", blob.read(end, end + 16).ljust(16, b"\0"))
        end += long_length if length == 1 else length
        if end >= size or not length:
            # Some phones append bytes that are no box.
            return end if kind in _MP4_CONTENTS else 0
    return 0
