"""Bytes as text: in the encoding that their byte-order mark states, or else the one that the user names."""

import codecs
import io
import re
from pathlib import Path
from typing import TextIO

import webencodings

from blocks.core.checks import bad_value, require_text
from blocks.core.errors import DataError, printable
from blocks.io.archives import PACKED, unpacked
from blocks.io.places import as_blob

LINE_ENDING = re.compile("\r\n?|\n")
_CHARACTERS_PROBED = 4096
_STAND_INS = {
    r"version https://git-lfs": "is a pointer of Git LFS, and not the file itself. Run `git lfs pull`.",
    r"(?i)\s*<(!doctype html|html)[^>]*>\s*(\n|<(html|head|meta|!--))": (
        "is a web page, and not the file itself. Download it by a direct link, such as GitHub's Raw."
    ),
}


def require_encoding(encoding: object) -> None:
    try:
        "a".encode(require_text("encoding", encoding))
    except (LookupError, UnicodeError) as error:
        raise bad_value("encoding", encoding, 'an encoding such as "utf-8", "cp1252" or "utf-16"') from error


def decoded(data: bytes, encoding: str = "utf-8") -> str:
    """`data` without its UTF-8 or UTF-16 mark, which overrules `encoding`. Bad bytes raise a `UnicodeError`."""
    codec = codecs.lookup(encoding)
    if codec.name.startswith("utf-32"):
        # The web has no UTF-32, and would take its mark for UTF-16's.
        return data.decode(encoding).removeprefix("\ufeff")
    # Python's own codec, because the web gives some names, such as latin-1, another meaning.
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(codec.name, codec), "strict")
    text: str = decoder.decode(data, final=True)
    return text


def read_text(file: Path, encoding: str = "utf-8") -> str:
    """The text of `file`, with `\\n` for every line ending. Whatever stops that is a `DataError`."""
    return with_newlines(read_verbatim(file, encoding))


def read_verbatim(file: Path, encoding: str) -> str:
    """As `read_text`, with the line endings that the file has."""
    blob = as_blob(file)
    try:
        text = decoded((unpacked(blob) if blob.name.lower().endswith(PACKED) else blob).read(), encoding)
    except UnicodeError as error:
        raise not_text(str(file), encoding, getattr(error, "reason", str(error))) from error
    except OSError as error:
        raise DataError(f"{printable(str(file))} cannot be read: {error.strerror}.") from error
    if "\0" in text[:_CHARACTERS_PROBED]:
        raise not_text(str(file), encoding, "it holds zero bytes")
    return text


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def opened_text(file: Path, encoding: str) -> TextIO:
    """`read_text`, as a stream of lines."""
    return as_stream(read_text(file, encoding))


def as_stream(text: str) -> TextIO:
    # A StringIO would take four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(text.encode(errors="surrogatepass")), "utf-8", "surrogatepass", "\n")


def refuse_stand_in(file: str, start: str) -> None:
    """What a clone or a link gives in place of a table."""
    for pattern, why in _STAND_INS.items():
        if re.match(pattern, start):
            raise DataError(f"{file} {why}")


def not_text(file: str, encoding: str, reason: str) -> DataError:
    if file.lower().endswith((".parquet", ".arrow", ".feather", ".xlsx")):
        return DataError(f"{printable(file)} is no text file. Load it with from_table or read_table.")
    return DataError(
        f"{printable(file)} is not {encoding.removesuffix('-sig')} text ({reason}). Pass the encoding that it "
        'was saved in, such as encoding="cp1252" (Excel\'s CSV on Windows) or encoding="utf-16-le" (UTF-16 '
        "without its mark). Save a workbook as CSV, and unpack an archive, first."
    )
