"""The path for Apple's GPUs."""

import numpy as np
import pytest
import torch

from blocks import Resize
from tests.making import loaders

pytestmark = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="there is no MPS device")


def test_no_batch_is_overwritten_while_its_copy_waits_behind_a_slow_model():
    images = [np.full((64, 64, 3), level, np.uint8) for level in range(240)]
    weights, seen = torch.eye(2048, device="mps"), []
    for x, y in loaders(images, Resize(64), bs=4, device="mps").train:
        weights = weights @ weights
        seen.append(torch.stack([x.mean(dim=(1, 2, 3)) * 255, y.float()], dim=1))
    assert torch.cat(seen).round().tolist() == [[level, level % 3] for level in range(240)]
