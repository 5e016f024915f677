"""The usual set of augmentations."""

from dataclasses import replace

from blocks.api.transform import Stage, Transform, read_transforms, reads_transforms
from blocks.core.checks import (
    require_choice,
    require_flag,
    require_number,
    require_positive,
    require_probability,
    require_size,
)
from blocks.core.errors import DataError, warn
from blocks.core.strict import strict
from blocks.core.types import Size, one_or_many
from blocks.kinds.vision.imaging.kernels import Fill
from blocks.kinds.vision.transforms.base import MODES, require_fill, require_pad_mode
from blocks.kinds.vision.transforms.colour import Brightness, Contrast
from blocks.kinds.vision.transforms.crops import RandomResizedCropGPU
from blocks.kinds.vision.transforms.geometry import Dihedral, Flip, Rotate, Stretch, Warp, Zoom


@strict
def aug_transforms(
    mult: float = 1.0,
    do_flip: bool = True,
    flip_vert: bool = False,
    max_rotate: float = 10.0,
    min_zoom: float = 1.0,
    max_zoom: float = 1.1,
    max_lighting: float = 0.2,
    max_warp: float = 0.2,
    p_affine: float = 0.75,
    p_lighting: float = 0.75,
    xtra_tfms: object = None,
    size: int | Size | None = None,
    mode: str = "bilinear",
    pad_mode: str | None = None,
    *,
    batch: bool = False,
    min_scale: float = 1.0,
    fill: Fill = 0,
) -> list[Transform]:
    """A flip, a warp, a rotation, a zoom, brightness and contrast, as a list for `batch_tfms`.

    Batch transforms run in the order geometry, lighting, normalising, erasing, however they are listed. A
    function keeps its place, and that order starts again after it. All the geometry is one resampling, so it
    has one `mode` and one `pad_mode`. Lighting leaves float values outside 0..1 as they are.

    `Flip`, `Dihedral`, `Rotate`, `Zoom` and `Warp` take `size`, `mode`, `pad_mode` and `batch` in the same
    sense as here. Their `draw` fixes what would be drawn, as a number or as a list with one for each place in
    the batch.

    Args:
        mult: A factor on `max_rotate`, `max_lighting` and `max_warp`.
        do_flip: Whether to mirror left and right.
        flip_vert: Whether to add vertical flips and quarter turns.
        max_rotate: The largest rotation, in degrees.
        min_zoom: The smallest zoom.
        max_zoom: The largest zoom.
        max_lighting: The strength of `Brightness` and `Contrast`.
        max_warp: The strength of the tilt in perspective.
        p_affine: The chance of each of the warp, the rotation and the zoom.
        p_lighting: The chance of each change of lighting.
        xtra_tfms: Further transforms, which are added at the end.
        size: The size of the result, in validation too.
        mode: The interpolation: "bilinear", "bicubic" or "nearest".
        pad_mode: "reflection", "border" or "zeros". The default reflects. With boxes, points, or a mask that
            has an `ignore_index`, the default is "zeros" and reflection is refused.
        batch: Whether all samples of a batch get one draw.
        min_scale: If it is below 1, a random crop of at least that share of the area is resized to `size`.
        fill: The level from 0 to 255, or the colour, that pads in place of black. Lighting changes it too.
    """
    require_number("mult", mult, least=0)
    max_rotate = mult * require_number("max_rotate", max_rotate or 0, least=0)
    max_lighting = mult * require_probability("max_lighting", max_lighting or 0)
    max_warp = mult * require_probability("max_warp", max_warp or 0)
    require_probability("p_affine", p_affine)
    require_probability("p_lighting", p_lighting)
    if max_lighting >= 1 or max_warp > 1:
        raise DataError(
            f"With mult={mult:g}, max_lighting is {max_lighting:g} and max_warp {max_warp:g}, but they must "
            "stay below 1. Lower `mult`, or those two."
        )
    if require_flag("flip_vert", flip_vert) > require_flag("do_flip", do_flip):
        raise DataError("flip_vert=True asks for flips, but do_flip=False forbids them. Drop one.")
    require_choice("mode", mode, MODES)
    require_pad_mode(pad_mode)
    require_flag("batch", batch)
    zooms_out = require_positive("min_zoom", min_zoom) < 1
    if (require_fill(fill) or pad_mode) and not (max_warp or max_rotate or zooms_out):
        name = "pad_mode" if pad_mode else "fill"
        warn(f"With no warp, rotation or zoom out, aug_transforms never pads, so `{name}` does nothing.")
    zoom = Zoom(min_zoom, max_zoom, p_affine, mode=mode, batch=batch)
    zoom = replace(zoom, pad_mode=pad_mode, fill=fill) if zooms_out else zoom
    wanted = [
        (do_flip, Dihedral(batch=batch) if flip_vert else Flip(batch=batch)),
        (max_warp, Warp(max_warp, p_affine, mode=mode, pad_mode=pad_mode, batch=batch, fill=fill)),
        (max_rotate, Rotate(max_rotate, p_affine, mode=mode, pad_mode=pad_mode, batch=batch, fill=fill)),
        (min_zoom != 1 or max_zoom != 1, zoom),
        (max_lighting, Brightness(max_lighting, p_lighting, batch=batch)),
        (max_lighting, Contrast(max_lighting, p_lighting, batch=batch)),
    ]
    chosen = [transform for amount, transform in wanted if amount]
    return [*chosen, *_resizing(size, min_scale, mode), *one_or_many(xtra_tfms)]


@reads_transforms
def _read_uncalled(entry: object, stage: Stage) -> tuple[Transform, ...] | None:
    return read_transforms(aug_transforms(), stage) if entry is aug_transforms else None


def _resizing(size: int | Size | None, min_scale: float, mode: str) -> list[Transform]:
    if size is None:
        if min_scale != 1:
            raise DataError(
                f"min_scale={min_scale!r} crops, and the crop needs a size: write "
                f"aug_transforms(size=224, min_scale={min_scale!r})."
            )
        return []
    height, width = size = require_size("size", size)
    if min_scale == 1:
        return [Stretch(size, mode)]
    return [RandomResizedCropGPU(size, min_scale, (width / height, width / height), mode)]
