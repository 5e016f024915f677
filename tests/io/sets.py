"""Small data sets, and their comparison."""

import io
import shutil

import numpy as np
import torch
from PIL import Image

SMALL = {"size": 16, "bs": 4, "seed": 0}


def photo(seed, side=24):
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side + seed % 7, 3), np.uint8)
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=95)
    return stream.getvalue()


def write_pets(folder, count=10, side=24):
    """`pets/cat/0.jpg` and so on."""
    for label, first in (("cat", 0), ("dog", count)):
        (folder / "pets" / label).mkdir(parents=True)
        for number in range(count):
            (folder / "pets" / label / f"{number}.jpg").write_bytes(photo(first + number, side))
    return folder / "pets"


def packed(folder, packing, into):
    """An archive that holds `folder` itself."""
    return shutil.make_archive(into / folder.name, packing, folder.parent, folder.name)


def assert_same(ours, theirs):
    """That two `DataLoaders`, or lists of loaders, give equal batches in their next epoch."""
    for one, other in zip(ours, theirs, strict=True):
        assert len(one) == len(other)
        torch.testing.assert_close(list(one), list(other), rtol=0, atol=0)
