"""Covering parts of an image with noise."""

import numpy as np
import torch
from torch import Tensor

from blocks.core.checks import require_positive, require_probability, require_whole
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.kinds.vision.transforms.base import ImageTransform


@saved_as("RandomErasing")
@declaration
class RandomErasing(ImageTransform):
    """With probability `p`, fill up to `max_count` rectangles with standard normal noise, after normalising.

    Together they cover from `sl` to `sh` of the image, and the ratio of their sides is from `min_aspect`
    to its inverse.
    """

    p: float = 0.5
    sl: float = 0.0
    sh: float = 0.3
    min_aspect: float = 0.3
    max_count: int = 1

    def __post_init__(self) -> None:
        require_probability("p", self.p)
        require_positive("min_aspect", self.min_aspect, most=1)
        require_whole("max_count", self.max_count)
        if require_probability("sl", self.sl) > require_probability("sh", self.sh):
            raise DataError(f"The least area, sl={self.sl}, is above the most, sh={self.sh}. Swap them.")

    def _erase(self, images: Tensor, draws: Draws) -> None:
        size = np.array(images.shape[-2:])
        counts = 1 + draws.integers(self.max_count)
        areas = draws.uniform(self.sl, self.sh, self.max_count) * size.prod() / counts[:, None]
        aspects = self.min_aspect ** draws.uniform(-1, 1, self.max_count)
        sides = np.rint(np.sqrt(np.stack([areas * aspects, areas / aspects], axis=2))).clip(max=size)
        starts = np.floor(draws.uniform(count=2 * self.max_count).reshape(sides.shape) * (size - sides + 1))
        rectangles = np.concatenate([starts, starts + sides], axis=2).astype(int)
        chosen, seeds = draws.chance(self.p), draws.seeds()
        generator = torch.Generator(images.device)
        for sample in np.flatnonzero(chosen):
            generator.manual_seed(seeds[sample])
            for top, left, bottom, right in rectangles[sample, : counts[sample]].tolist():
                patch = images[sample, :, top:bottom, left:right]
                patch.copy_(torch.randn(patch.shape, generator=generator, device=images.device))
