"""Mixing the samples of a training batch with one another."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.transform import SplitOnly, Transform, is_plain_array, upload
from blocks.core.checks import require_number, require_probability
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints


@saved_as("BatchMix")
@declaration
class BatchMix(Transform):
    """With probability `p`, blend a training sample with another (MixUp) or paste in a part of one (CutMix).

    `mixup` and `cutmix` are the alphas of their Beta distributions; 0 turns one off. It runs after every
    other transform, and makes training targets float32 `[B, C]`, which `cross_entropy` takes as they are.
    CutMix needs `[B, C, H, W]`; arrays of other shapes take `cutmix=0`.
    """

    mixup: float = 0.4
    cutmix: float = 1.0
    p: float = 1.0

    _changes_targets: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_probability("p", self.p)
        if require_number("mixup", self.mixup, least=0) + require_number("cutmix", self.cutmix, least=0) == 0:
            raise DataError("BatchMix(mixup=0, cutmix=0) mixes nothing. Raise one of them, or leave it out.")

    def _require_one_split(self, wrapper: SplitOnly) -> None:
        if not wrapper._training:
            raise DataError(f"{wrapper._name}(BatchMix) would never run: only training is mixed. Unwrap it.")

    def _mix(self, images: Sequence[Tensor], targets: Sequence[Tensor], draws: Draws) -> list[Tensor]:
        """The mixed images, perhaps changed in place, then the mixed `[B, C]` targets."""
        device = images[0].device
        # Each sample takes the next one in a random cycle, so that none is mixed with itself.
        cycle = np.argsort(draws.uniform())
        partners = upload(np.roll(cycle, 1)[np.argsort(cycle)], device)
        cuts = draws.chance(0.5 if self.mixup and self.cutmix else float(self.cutmix > 0))
        alphas = np.where(cuts, self.cutmix, self.mixup)
        shares = np.array(
            [np.random.default_rng(s).beta(a, a) for s, a in zip(draws.seeds(), alphas, strict=True)]
        )
        shares *= draws.chance(self.p)
        half_sides = np.where(cuts, np.sqrt(shares) / 2, 1.0)[:, None]
        centres, strengths = draws.uniform(count=2), np.where(cuts, 1.0, shares)

        def spans(image: Tensor) -> list[Array]:
            """`[B, H]` and `[B, W]`: the rows and the columns that are taken from the partner."""
            return [
                abs((np.arange(side) + 0.5) / side - centres[:, axis, None]) < half_sides
                for axis, side in enumerate(image.shape[-2:])
            ]

        def mixed(image: Tensor) -> Tensor:
            if image.ndim != 4:
                weights = upload(strengths.reshape(-1, *[1] * (image.ndim - 1)), device)
            elif is_plain_array(image):
                _mix_in_place(image.numpy(), cycle, strengths, *spans(image))
                return image
            else:
                rows, columns = spans(image)
                weights = (
                    upload(rows * strengths[:, None], device)[:, None, :, None]
                    * upload(columns * 1.0, device)[:, None, None]
                )
            return torch.lerp(image, image[partners], weights.to(image.dtype))

        areas = (
            np.prod([each.mean(axis=1) for each in spans(images[0])], axis=0) if images[0].ndim == 4 else 1
        )
        share = upload((areas * strengths)[:, None], device)
        return [*map(mixed, images), *(torch.lerp(target, target[partners], share) for target in targets)]


def _mix_in_place(images: Array, cycle: Ints, strengths: Floats, rows: Array, columns: Array) -> None:
    """On the CPU, two more copies of the batch would cost as much as the rest of a cached epoch.

    Going backwards round the cycle, every partner is still unmixed, but for that of the very last sample.
    """
    import cv2

    order = cycle[::-1].tolist()
    partners = [*(images[sample] for sample in order[1:]), images[order[0]].copy()]
    starts = np.stack([rows.argmax(axis=1), columns.argmax(axis=1)], axis=1)
    bounds = np.hstack([starts, starts + np.stack([rows.sum(axis=1), columns.sum(axis=1)], axis=1)]).tolist()
    for sample, partner in zip(order, partners, strict=True):
        (top, left, bottom, right), strength = bounds[sample], strengths[sample]
        if strength == 1:
            images[sample, :, top:bottom, left:right] = partner[:, top:bottom, left:right]
        elif strength:
            own = images[sample].reshape(1, -1)
            cv2.addWeighted(own, 1 - strength, partner.reshape(1, -1), strength, 0, own)
