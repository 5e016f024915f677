"""Resizing one `[H, W, C]` array."""

import numpy as np
import torch

from blocks.core.types import Array, Size


def resize(
    pixels: Array, size: Size, mode: str = "bilinear", covers: tuple[float, float] | None = None
) -> Array:
    """`pixels` at another size and in their own dtype: antialiased, or exact for `mode="nearest"`.

    `covers` is the height and width that the picture really spans, where that is a fraction less than the
    array's, as after a JPEG is decoded at reduced scale. It must be at least `size`.
    """
    height, width = pixels.shape[:2]
    if (height, width) == size:
        return pixels
    if mode == "nearest":
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip((height, width), size, strict=True)
        )
        nearest: Array = pixels.take(rows, axis=0).take(columns, axis=1)
        return nearest
    is_native = pixels.dtype in (np.uint8, np.float32)
    # torch shares the memory, and warns of memory that it could not write to.
    shared = np.require(pixels, None if is_native else np.float32, ["C", "W"])
    # A channels-last batch of one is the layout that torch's vectorised uint8 kernel takes. It does not
    # recognise one made by `[None]`, whose stride is 0.
    batch = torch.from_numpy(shared.reshape(1, *shared.shape)).permute(0, 3, 1, 2)
    factors = None if covers is None else [new / old + 1e-9 for new, old in zip(size, covers, strict=True)]
    resized = torch.nn.functional.interpolate(batch, None if factors else size, factors, mode, antialias=True)
    result: Array = resized.numpy()[0].transpose(1, 2, 0)[: size[0], : size[1]]
    if is_native or pixels.dtype.kind == "f":
        return result
    limits = np.iinfo(pixels.dtype)
    result = np.rint(result).clip(limits.min, limits.max)
    return result.astype(pixels.dtype)
