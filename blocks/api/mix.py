"""Mixing the samples of a training batch with one another."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.transform import SplitOnly, Transform, upload
from blocks.core.checks import require_number, require_probability
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.strict import declaration
from blocks.core.tags import saved_as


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
        """The mixed images, then the mixed `[B, C]` targets."""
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

        def weights(image: Tensor) -> Tensor:
            """`[B, 1, H, W]`: how much of each pixel comes from the partner."""
            if image.ndim != 4 and not self.cutmix:
                return upload(strengths.reshape(-1, *[1] * (image.ndim - 1)), device)
            rows, columns = (
                abs((np.arange(side) + 0.5) / side - centres[:, axis, None]) < half_sides
                for axis, side in enumerate(image.shape[-2:])
            )
            return (
                upload(rows * strengths[:, None], device)[:, None, :, None]
                * upload(columns * 1.0, device)[:, None, None]
            )

        taken = [weights(image) for image in images]
        share = taken[0].mean(dim=(2, 3)) if taken[0].ndim == 4 else taken[0].view(-1, 1)
        return [
            *(
                torch.lerp(image, image[partners], weight.to(image.dtype))
                for image, weight in zip(images, taken, strict=True)
            ),
            *(torch.lerp(target, target[partners], share) for target in targets),
        ]
