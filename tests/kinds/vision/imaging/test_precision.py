"""Images of more than eight bits or three channels, from their files to augmented batches."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from blocks import Flip, ImageBlock, Resize, Rotate
from tests.annotated import write
from tests.making import BACK_ENDS, first_batch, loaders
from tests.pictures import encoded, noise, tiff

GREY, COLOUR, BANDS = (noise(32, 48, channels, dtype=np.uint16) for channels in (1, 3, 13))
SIGNED = (GREY.astype(int) - 32768).astype(np.int16)
FLOATS = (GREY / 16 - 1000).astype(np.float32)

# The file, the block's `value_range`, the values of the batch, and the gap between two neighbouring values.
CASES = {
    "16-bit grey": (encoded(GREY[..., 0], "PNG"), None, GREY / 65535, 1 / 65535),
    "16-bit colour": (tiff(COLOUR), None, COLOUR / 65535, 1 / 65535),
    "13 bands": (
        tiff(BANDS, photometric="minisblack", planarconfig="contig"),
        None,
        BANDS / 65535,
        1 / 65535,
    ),
    "signed": (tiff(SIGNED[..., 0]), (-1000, 1000), (SIGNED + 1000.0) / 2000, 1 / 2000),
    "float": (tiff(FLOATS[..., 0]), None, FLOATS.astype(float), 1 / 16),
}


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("cache", ["none", "memory", "disk"])
@pytest.mark.parametrize("case", CASES)
def test_precision_outlasts_the_cache_a_resize_and_augmentation(tmp_path, case, cache, back_end):
    content, value_range, values, step = CASES[case]
    dls = loaders(
        [write(tmp_path / "scan.tif", content)],
        Resize((16, 24)),
        [Flip(p=1), Rotate(draw=180, p=1)],
        ImageBlock(mode=None, value_range=value_range),
        cache={"none": False, "memory": "auto", "disk": tmp_path / "cache"}[cache],
    )
    whole = torch.from_numpy(values).permute(2, 0, 1)[None]
    resized = interpolate(whole, (16, 24), mode="bilinear", antialias=True)
    for loader, expected in [(dls.train, resized.flip(2)), (dls.valid, resized)] * 2:
        assert (first_batch(loader, back_end)[0] - expected).abs().max() < step / 2
