"""From the channels and numbers that a picture has to those that were declared."""

import numpy as np
from numpy.typing import DTypeLike

from blocks.core.types import Array

# ITU-R BT.601, as in JPEG and Pillow.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def to_unit(
    pixels: Array,
    has_alpha: bool,
    value_range: tuple[float, float] | None,
    levels: tuple[int, int] | None = None,
) -> Array:
    """float32 on its final scale: `value_range`, or else black and white, become 0 and 1."""
    full = white_of(pixels.dtype, levels)
    low, high = value_range or levels or (0, full)
    # float32 cannot hold 32-bit values, which a narrow range may have to tell apart.
    scaled = pixels.astype(np.result_type(pixels.dtype, np.float32))
    scaled -= low
    scaled /= high - low
    if has_alpha:
        scaled[..., -1] = pixels[..., -1] / full
    return scaled.astype(np.float32, copy=False)


def white_of(dtype: DTypeLike, levels: tuple[int, int] | None) -> int:
    """The largest value of a picture's scale."""
    if levels:
        return max(levels)
    return int(np.iinfo(np.dtype(dtype).name).max) if np.dtype(dtype).kind in "ui" else 1


def rescaled(pixels: Array, old: tuple[int, int] | None, new: tuple[int, int] | None) -> Array:
    """Unsigned values whose black and white were `old`, with those at `new`. `None` is the dtype's range."""
    if old == new:
        return pixels
    whole = (0, white_of(pixels.dtype, None))
    (black, white), (new_black, new_white) = old or whole, new or whole
    share = ((np.arange(whole[1] + 1) - black) / (white - black)).clip(0, 1)
    table: Array = np.rint(new_black + share * (new_white - new_black)).astype(pixels.dtype)
    return table[pixels]


def on_white(pixels: Array) -> Array:
    """The picture laid over white by its last channel, which is dropped."""
    colours, alpha = pixels[..., :-1], pixels[..., -1:]
    if pixels.dtype != np.uint8:
        blended: Array = colours * alpha + (1 - alpha)
        return blended
    if alpha.min() == 255:
        return colours
    ink = (255 - colours).astype(np.uint16) * alpha
    return (255 - (ink + 127) // 255).astype(np.uint8)


def to_grey(pixels: Array) -> Array:
    red, green, blue = (pixels[..., channel, None] * _LUMA[channel] for channel in range(3))
    grey: Array = red + green + blue
    return (grey + 0.5).astype(np.uint8) if pixels.dtype == np.uint8 else grey


def widened(pixels: Array, channels: int) -> Array:
    """Grey repeated into red, green and blue, and for four `channels` an opaque alpha where there is none."""
    if pixels.shape[2] == channels:
        return pixels
    planes = list(pixels.transpose(2, 0, 1))
    if len(planes) < 3:
        planes = [planes[0], planes[0], *planes]
    if len(planes) < channels:
        planes.append(np.full_like(planes[0], 255 if pixels.dtype == np.uint8 else 1))
    return np.stack(planes, axis=2)


def plain(pixels: Array) -> Array:
    """`pixels` as torch takes them without complaint, copied only if they have to be."""
    # NumPy calls an array contiguous whatever the stride of an axis of length 1; torch does not.
    is_plain = pixels.flags.c_contiguous and pixels.flags.writeable and min(pixels.strides) >= 0
    return pixels if is_plain else pixels.copy()
