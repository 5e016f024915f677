import numpy as np
import pytest

from blocks import ArrayDataLoaders, DataBlock, DataError, ImageBlock, Normalize
from tests.making import twice


def series(shape, normalize):
    x = (np.random.default_rng(0).random((12, *shape)) * np.arange(1, shape[-1] + 1)).astype(np.float32)
    return x, ArrayDataLoaders.from_arrays(x, np.arange(12) % 2, batch_tfms=normalize, splitter=twice)


@pytest.mark.parametrize(
    ("shape", "axis", "others"),
    [
        ((20, 3), -1, (0, 1)),
        ((20, 3), 2, (0, 1)),
        ((3, 20), 1, (0, 2)),
        ((1, 20), None, (0, 2)),
        ((8, 8, 3), -1, (0, 1, 2)),
        ((3, 8, 8), None, (0, 2, 3)),
    ],
)
def test_each_channel_of_the_axis_is_standardised_and_decodes_back(shape, axis, others):
    x, dls = series(shape, Normalize(axis=axis))
    batch = dls.valid.one_batch()
    expected = (x[6:] - x[:6].mean(others, keepdims=True)) / x[:6].std(others, keepdims=True)
    assert np.allclose(batch[0], expected, atol=1e-4)
    assert np.allclose(dls.decode_batch(batch)[0][0], x[6], atol=1e-4)


def test_given_statistics_run_along_the_axis():
    x, dls = series((2, 2), Normalize([1, 2], [2, 4], axis=-1))
    assert np.allclose(dls.valid.one_batch()[0], (x[6:] - [1, 2]) / [2, 4], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "normalize"),
    [
        ((20, 3), Normalize()),
        ((3, 20), Normalize()),
        ((8, 8, 3), Normalize()),
        ((20, 3), Normalize([0, 0, 0], 1)),
        ((20, 3), Normalize(axis=3)),
    ],
)
def test_an_axis_that_is_in_doubt_is_asked_for(shape, normalize):
    with pytest.raises(DataError, match="axis"):
        series(shape, normalize)


def test_images_have_no_other_axis_of_channels():
    with pytest.raises(DataError, match="axis"):
        DataBlock(ImageBlock(8), batch_tfms=Normalize(axis=-1))
