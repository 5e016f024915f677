"""Resizing one `[H, W, C]` array."""

from typing import Any

import numpy as np
import torch

from blocks.core.types import Array, Size

# What `interpolate(antialias=True)` runs. Its own checks cost a tenth of resizing a photo.
_FILTERS: dict[str, Any] = {
    "bilinear": torch._C._nn._upsample_bilinear2d_aa,
    "bicubic": torch._C._nn._upsample_bicubic2d_aa,
}


def resize(
    pixels: Array, size: Size, mode: str = "bilinear", covers: tuple[float, float] | None = None
) -> Array:
    """`pixels` at another size and in their own dtype: antialiased, or exact for `mode="nearest"`.

    `covers` is the height and width that the picture really spans, where that is a fraction less than the
    array's, as after a JPEG is decoded at reduced scale.
    """
    height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels
    if mode == "nearest":
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip((height, width), size, strict=True)
        )
        nearest: Array = pixels.take(rows, axis=0).take(columns, axis=1)
        return nearest
    down, across = (None, None) if covers is None else (size[0] / covers[0], size[1] / covers[1])
    is_native = pixels.dtype.char in "Bf"
    # torch shares the memory, and warns of memory that it could not write to.
    is_sharable = is_native and pixels.flags.carray
    shared = pixels if is_sharable else pixels.astype(pixels.dtype if is_native else np.float32, order="C")
    # A channels-last batch of one is the layout that the vectorised uint8 kernel takes. It does not
    # recognise one made by `[None]`, whose stride is 0.
    batch = torch.from_numpy(shared.reshape(1, height, width, channels).transpose(0, 3, 1, 2))
    result: Array = _FILTERS[mode](batch, size, False, down, across).numpy()[0].transpose(1, 2, 0)
    if is_native or pixels.dtype.kind == "f":
        return result
    limits = np.iinfo(pixels.dtype)
    result = np.rint(result).clip(limits.min, limits.max)
    return result.astype(pixels.dtype)
