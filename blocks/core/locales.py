"""Names and output where the locale is not UTF-8, as in a bare container or a redirected Windows console."""

import os
import sys


def say(text: str) -> None:
    """Print `text`, with an escape for each letter that the output cannot spell."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def respelt(name: str) -> str:
    """`name` as a UTF-8 locale reads it, if it is from a file name whose bytes this locale could not decode."""
    try:
        return name if name.isascii() else name.encode(errors="surrogateescape").decode()
    except UnicodeError:
        return name


def locale_hint(path: str | os.PathLike[str]) -> str:
    """A sentence on why Python cannot open any file of this name here, or ""."""
    try:
        os.fsencode(path)
    except UnicodeEncodeError as error:
        return f"This locale cannot spell that name in {error.encoding}: start Python with PYTHONUTF8=1."
    return ""
