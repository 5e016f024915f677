"""EXIF orientation: the eight ways in which a stored picture may be turned or mirrored."""

from blocks.core.types import Array, Size

EXIF_TAG = 274
# The step along rows and along columns, after the axes are swapped for 5 to 8.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}
_INVERSES = {6: 8, 8: 6}


def known_orientation(tag: object) -> int:
    """A tag's value as 1 to 8. Viewers show a picture with any other value as it is stored."""
    return next((orientation for orientation in _STEPS if orientation == tag), 1)


def turned_size(size: Size, orientation: int) -> Size:
    """The upright size of a stored one, and the stored size of an upright one."""
    return (size[1], size[0]) if orientation > 4 else size


def upright(pixels: Array, orientation: int) -> Array:
    """A view of stored pixels the way up that they are meant to be seen."""
    if orientation == 1:
        return pixels
    down, across = _STEPS[orientation]
    return (pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::down, ::across]


def as_stored(pixels: Array, orientation: int) -> Array:
    """The inverse of `upright`."""
    return upright(pixels, _INVERSES.get(orientation, orientation))
