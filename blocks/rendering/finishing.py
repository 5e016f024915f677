"""The tensor back end: whatever the workers left to do, on the batch's own device and with no host sync."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import interpolate

from blocks.core.draws import Draws
from blocks.rendering.chain import Chain
from blocks.rendering.painting import Painted
from blocks.rendering.route import Pass
from blocks.rendering.warping import Warping
from blocks.transforms.layers import Layers


def finish(painted: Painted, passes: Sequence[Pass], draws: Draws, fills: tuple[float, ...]) -> Layers:
    layers = painted.layers
    if painted.tone is not None:
        image = layers.image.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        image, masks = image.contiguous(), layers.masks
        if painted.bounded:
            image = image.div_(255)
        if painted.warping is not None:
            image, masks = painted.warping.on_tensors(image, masks, fills)
            if painted.bounded and painted.warping.mode == "bicubic":
                image = image.clamp_(0, 1)
        layers = Layers(painted.tone.apply(image, bounded=painted.bounded), masks, layers.marks)
    first, *later = passes
    layers = run_passes(layers, [replace(first, tonings=()), *later], draws, fills)
    return replace(layers, masks=tuple(mask.long() for mask in layers.masks))


def run_passes(layers: Layers, passes: Sequence[Pass], draws: Draws, fills: tuple[float, ...]) -> Layers:
    for each in passes:
        if each.geometry.steps:
            layers = _resampled(layers, each.geometry, draws, fills)
        if each.tonings:
            for normalize in each.normalizers:
                normalize._require_fitting(layers.image.shape)
            layers = replace(layers, image=each.tone(draws).apply(layers.image, bounded=False))
        for step in each.erasings:
            step.transform._erase(layers.image, draws.fork(step.purpose))
        if each.call is not None:
            layers = each.call.transform.apply(layers, draws.fork(each.call.purpose))
    return layers


def _resampled(layers: Layers, chain: Chain, draws: Draws, fills: tuple[float, ...]) -> Layers:
    """Geometry that follows a batch function, and so cannot be folded into the workers' resize."""
    warping = Warping.drawn(chain, draws, layers.size)
    warping = replace(warping, extents=np.broadcast_to(warping.canvas, warping.extents.shape))
    image, masks = layers.image, layers.masks
    if warping.canvas != layers.size:
        image = interpolate(image, warping.canvas, mode="bilinear", antialias=True)
        masks = tuple(
            interpolate(mask[:, None].float(), warping.canvas, mode="nearest-exact")[:, 0] for mask in masks
        )
    return Layers(*warping.on_tensors(image, masks, fills), warping.move(layers.marks))
