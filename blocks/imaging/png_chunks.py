"""A PNG without its metadata, which decoders refuse past a size of their own choosing."""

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
