"""Text files in the encoding that the user names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from blocks.core.checks import bad_value, require_text
from blocks.core.errors import DataError, printable

_CHARACTERS_PROBED = 4096


def require_encoding(encoding: Any) -> None:
    try:
        "a".encode(require_text("encoding", encoding))
    except (LookupError, UnicodeError) as error:
        raise bad_value("encoding", encoding, 'an encoding such as "utf-8", "cp1252" or "utf-16"') from error


@contextmanager
def opened_text(file: Path, encoding: str) -> Iterator[TextIO]:
    """`file`, open for reading. Whatever stops it from being read as text is a `DataError`."""
    name = printable(str(file))
    try:
        with file.open(encoding=encoding) as text:
            # UTF-16 and binary files can be valid UTF-8, but full of zeros.
            if "\0" in text.read(_CHARACTERS_PROBED):
                raise UnicodeError("it holds zero bytes")
            text.seek(0)
            yield text
    except UnicodeError as error:
        raise DataError(
            f"{name} is not {encoding.removesuffix('-sig')} text ({getattr(error, 'reason', error)}). Pass "
            'the encoding that it was saved in, such as encoding="cp1252" (Excel\'s CSV on Windows) or '
            'encoding="utf-16" (its Unicode Text). Save a workbook as CSV, and unpack an archive, first.'
        ) from error
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror}.") from error
