"""What tells one version of a file from the next, without reading it."""

import os
import time
from typing import TypeAlias

Stamp: TypeAlias = tuple[int, int, int, int]
"""A file's length, modification time, change time and inode."""

_SECOND = 10**9
# A file's times come from a clock that moves in steps: up to 16 ms, or two seconds where they are whole.
_FINE_STEP = 20 * 10**6
_COARSE_STEP = 2 * _SECOND


def stamp_of(file: str) -> Stamp | None:
    try:
        status = os.stat(file)  # noqa: PTH116 - a Path costs more than the call does
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def may_have_changed(stamp: Stamp, since_ns: int) -> bool:
    return max(stamp[1], stamp[2]) > since_ns - _COARSE_STEP


def wait_until_settled(stamp: Stamp) -> None:
    """A file that was written within this step of the clock could be written again and keep its stamp."""
    written = max(stamp[1], stamp[2])
    step = _FINE_STEP if written % _SECOND else _COARSE_STEP
    if 0 <= (age := time.time_ns() - written) < step:
        time.sleep((step - age) / _SECOND)
