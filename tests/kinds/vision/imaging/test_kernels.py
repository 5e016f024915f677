import numpy as np
import pytest

from blocks.kinds.vision.imaging.kernels import warp
from tests.pictures import noise


@pytest.mark.parametrize("tilt", [0, 1e-3])
@pytest.mark.parametrize("pad_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[3:, 5:-2], lambda x: x[::-1, ::-1]])
def test_rgb_is_warped_as_its_channels_are_one_by_one(tilt, pad_mode, view):
    pixels = view(noise(40, 50, 3))
    arguments = np.array([[1.1, 0.2, -6], [-0.2, 1.1, 3], [tilt, 0, 1]]), (37, 45), "bilinear", pad_mode, 7
    planes = [warp(pixels[..., [channel]], *arguments) for channel in range(3)]
    assert np.array_equal(warp(pixels, *arguments), np.dstack(planes))
