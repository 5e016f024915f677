"""torchvision's operations on one `[H, W, C]` array, as tables, matrices and filters that release the interpreter lock.

Each is within a level or two of the function of its name in `torchvision.transforms.v2.functional`, which
cuts off fractions where OpenCV rounds them. None writes to its input.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

import numpy as np
import torch

from blocks.core.types import Array
from blocks.kinds.vision.imaging.kernels import as_bytes, orient, slide_rows, warp

Arguments = ParamSpec("Arguments")

_LUMA = np.array([0.2989, 0.587, 0.114])
# Beyond this many sigmas, a Gaussian's taps weigh less than a tenth of a level together.
_BLUR_REACH = 3.6
# From the powers of a fraction to the weights of four neighbours, with a = -3/4 as in OpenCV's warps.
_CUBIC = np.array([[0, 4, 0, 0], [-3, 0, 3, 0], [6, -9, 6, -3], [-3, 5, -5, 3]]) / 4


def _for_rgb_bytes(
    kernel: Callable[Concatenate[Array, Arguments], Array],
) -> Callable[Concatenate[Array, Arguments], Array]:
    """Other pixels go to torchvision's function, which has the same name and arguments."""

    @wraps(kernel)
    def adjust(pixels: Array, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Array:
        if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
            return kernel(pixels, *args, **keywords)
        from torchvision.transforms.v2 import functional

        image = torch.from_numpy(np.array(pixels.transpose(2, 0, 1), order="C"))
        result = getattr(functional, kernel.__name__)(image, *args, **keywords)
        return np.ascontiguousarray(result.numpy().transpose(1, 2, 0))

    return adjust


def _scaled(pixels: Array, gain: float, bias: float) -> Array:
    """What a straight table would give, in less time."""
    import cv2

    return cv2.addWeighted(pixels, gain, pixels, 0, bias - 0.499)


@_for_rgb_bytes
def adjust_brightness(pixels: Array, brightness_factor: float) -> Array:
    return _scaled(pixels, brightness_factor, 0)


@_for_rgb_bytes
def adjust_contrast(pixels: Array, contrast_factor: float) -> Array:
    import cv2

    grey = float(_LUMA @ cv2.mean(pixels)[:3]) - 0.5
    return _scaled(pixels, contrast_factor, grey * (1 - contrast_factor))


@_for_rgb_bytes
def adjust_saturation(pixels: Array, saturation_factor: float) -> Array:
    import cv2

    grey = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    rest = 1 - saturation_factor
    return cv2.addWeighted(pixels, saturation_factor, grey, rest, -0.499 * (1 + rest))


@_for_rgb_bytes
def adjust_hue(pixels: Array, hue_factor: float) -> Array:
    import cv2

    # In floats, because a byte has too few steps for a hue.
    hsv: Array = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2HSV)
    # OpenCV takes a hue of more than a turn, but not a negative one.
    hsv[..., 0] += np.float32(hue_factor % 1 * 360)
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, hsv))


@_for_rgb_bytes
def adjust_sharpness(pixels: Array, sharpness_factor: float) -> Array:
    import cv2

    # torchvision's smooth image is 9/13 of the mean of a pixel's neighbourhood and 4/13 of the pixel.
    blurred = (1 - sharpness_factor) * 9 / 13
    result: Array = cv2.addWeighted(pixels, 1 - blurred, cv2.blur(pixels, (3, 3)), blurred, -0.499)
    result[0], result[-1], result[:, 0], result[:, -1] = pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]
    return result


@_for_rgb_bytes
def gaussian_blur(pixels: Array, kernel_size: list[int], sigma: float) -> Array:
    import cv2

    widest = 2 * int(_BLUR_REACH * sigma + 0.5) + 1
    across, down = (cv2.getGaussianKernel(min(side, widest), sigma, cv2.CV_32F) for side in kernel_size)
    # Twice as fast as OpenCV's own GaussianBlur, which works in fixed point.
    return cv2.sepFilter2D(pixels, -1, across, down)


@_for_rgb_bytes
def rgb_to_grayscale(pixels: Array, num_output_channels: int) -> Array:
    import cv2

    return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def grey(pixels: Array) -> Array:
    """With as many channels as before."""
    return rgb_to_grayscale(pixels, pixels.shape[2])


@_for_rgb_bytes
def posterize(pixels: Array, bits: int) -> Array:
    return pixels & np.uint8(256 - (256 >> bits))


@_for_rgb_bytes
def invert(pixels: Array) -> Array:
    return ~pixels


def solarize(pixels: Array, threshold: float) -> Array:
    """`threshold` is a share of white."""
    if pixels.dtype != np.uint8:
        return np.where(pixels >= threshold, 1 - pixels, pixels)
    # All bits of a level are flipped where it reaches the threshold, and none elsewhere.
    flips: Array = np.negative((pixels >= math.ceil(threshold * 255 - 1e-6)).view(np.uint8))
    flips ^= pixels
    return flips


@_for_rgb_bytes
def autocontrast(pixels: Array) -> Array:
    import cv2

    # Row against row first, which NumPy does in vectors.
    low, high = pixels.min(axis=0).min(axis=0), pixels.max(axis=0).max(axis=0)
    is_flat = high == low
    gains = 255 / np.where(is_flat, 255, high - low)
    return cv2.transform(pixels, np.column_stack([np.diag(gains), -gains * low * ~is_flat - 0.49]))


@_for_rgb_bytes
def equalize(pixels: Array) -> Array:
    import cv2

    planes = list(cv2.split(pixels))
    for plane in planes:
        counts = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel().astype(np.int64)
        below = counts.cumsum() - counts
        if step := below[np.flatnonzero(counts)[-1]] // 255:
            cv2.LUT(plane, ((below + step // 2) // step).clip(max=255).astype(np.uint8), plane)
    return cv2.merge(planes)


def move(pixels: Array, name: str, amount: float, mode: str, fill: tuple[float, ...]) -> Array:
    """One of RandAugment's movements, with `fill` from 0 to 255.

    A shear is about the top left corner. A shift is in pixels, or as a "share" of the side.
    """
    height, width = pixels.shape[:2]
    matrix, axis = np.eye(3), int(name.endswith("y"))
    if name.startswith("shear") and mode == "bicubic" and pixels.dtype == np.uint8:
        return orient(_sheared_rows(orient(pixels, axis, 0, 0), amount, fill), axis, 0, 0)
    if name == "rotate":
        cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
        centre = np.array([width - 1, height - 1]) / 2
        matrix[:2, :2] = [[cos, -sin], [sin, cos]]
        matrix[:2, 2] = centre - matrix[:2, :2] @ centre
    elif name.startswith("shear"):
        matrix[axis, 1 - axis], matrix[axis, 2] = amount, amount / 2
    else:
        side = (width, height)[axis] if name.startswith("share") else 1
        matrix[axis, 2], mode = -int(amount * side), "nearest"
    if mode == "bicubic" and pixels.dtype == np.uint8:
        # OpenCV warps floats in half the time.
        return as_bytes(warp(pixels.astype(np.float32), matrix, (height, width), mode, "zeros", fill))
    white = 1 if pixels.dtype == np.uint8 else 255
    return warp(pixels, matrix, (height, width), mode, "zeros", tuple(level / white for level in fill))


def _sheared_rows(pixels: Array, amount: float, fill: tuple[float, ...]) -> Array:
    """Each row only slides, so four weights for each do what OpenCV's bicubic warp does in far more time."""
    # In steps of 1/512, for which the fractions below are exact.
    slides = round(amount * 512) / 512 * (np.arange(len(pixels)) + 0.5) + 2**-12
    whole = np.floor(slides)
    weights = np.vander(slides - whole, 4, increasing=True) @ _CUBIC
    return slide_rows(pixels, whole.astype(int) - 1, weights.astype(np.float32), fill)
