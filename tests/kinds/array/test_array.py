import numpy as np
import pandas as pd
import pytest
import torch

from blocks import DataError, TransformBlock, load
from blocks.datablock import DataBlock
from blocks.factories.arrays import ArrayDataLoaders
from blocks.kinds.array.block import ArrayBlock
from blocks.kinds.labels import MultiCategoryBlock
from blocks.sources.getters import ItemGetter
from blocks.sources.source import Zipped
from blocks.sources.splitters import IndexSplitter


def loaders(values, dtype=None, **options):
    declared = DataBlock((ArrayBlock(dtype),), get_x=ItemGetter(0), splitter=IndexSplitter([]))
    return declared.dataloaders(Zipped(values), shuffle=False, device="cpu", **options)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.array([[1, 2], [3, 4]], np.float64), torch.float32),
        (np.array([[1, 2], [3, 4]], np.uint8), torch.int64),
        (np.array([[1, 2], [3, 4]], ">f4"), torch.float32),
        (np.array([[1, 3], [2, 4]]).T, torch.int64),
        (np.array([[4, 3], [2, 1]])[::-1, ::-1], torch.int64),
        (torch.tensor([[1, 2], [3, 4]], dtype=torch.bfloat16, requires_grad=True), torch.float32),
        ([[1, 2], [3, 4.0]], torch.float32),
        ([torch.tensor([1, 2]), np.array([3, 4])], torch.int64),
        ([["1", "2"], ["3", "4"]], torch.int64),
        (pd.DataFrame([[1, 2], [3, 4]], dtype="Int16"), torch.int64),
    ],
)
def test_the_dtype_is_decided_once_for_the_column(values, dtype):
    batches = [x for (x,) in loaders(values, bs=1).train]
    assert [x.dtype for x in batches] == [dtype, dtype]
    assert torch.cat(batches).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("given", "dtype"),
    [(torch.bfloat16, torch.bfloat16), (np.uint8, torch.uint8), ("float64", torch.float64)],
)
def test_a_dtype_may_be_asked_for(given, dtype):
    (x,) = loaders([1.0, 2.0], given).one_batch()
    assert (x.dtype, x.tolist()) == (dtype, [1, 2])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 300], "uint8"),
        ([1, -1], "uint8"),
        ([1, 2], "bool"),
        ([1.0, 2.5], "int64"),
        ([1.0, np.nan], "int64"),
        ([1, 70_000], "float16"),
        ([1.0, 1e39], None),
        (np.array([1, 2**63], np.uint64), None),
    ],
)
def test_a_cast_that_would_change_a_value_is_refused(values, dtype):
    with pytest.raises(DataError, match=r"(?s)1 of 2 rows.*cannot hold.*row 1"):
        loaders(values, dtype)


def test_ragged_rows_are_refused_with_two_rows_and_their_shapes():
    with pytest.raises(DataError, match=r"(?s)row 0, which has shape \(3,\).*row 1: shape \(5,\)"):
        loaders([np.zeros(3), np.zeros(5), np.zeros(3)])


@pytest.mark.parametrize("dtype", ["complex64", "datetime64[ns]"])
def test_an_array_that_is_not_of_real_numbers_is_refused(dtype):
    with pytest.raises(DataError, match="real numbers"):
        loaders(np.zeros(2, dtype))


@pytest.mark.parametrize("gap", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("width", [2, 100])
@pytest.mark.parametrize("verify", [True, False])
def test_nan_and_infinity_are_refused_unless_allowed(gap, width, verify):
    x, y = np.ones((12, width)), np.arange(12) % 2
    gapped = x.copy()
    gapped[7, 1] = gap
    with pytest.raises(DataError, match=r"(?s)1 of 12 rows hold NaN.*row 7.*allow_nan=True"):
        ArrayDataLoaders.from_arrays(gapped, y, verify=verify)
    with pytest.raises(DataError, match="allow_nan=True"):
        ArrayDataLoaders.from_arrays(x, y, verify=verify).test_dl(gapped)
    dls = ArrayDataLoaders.from_arrays(gapped, y, allow_nan=True, verify=verify)
    np.testing.assert_array_equal(dls.test_dl(gapped).one_batch()[0], gapped)


def test_a_gap_does_not_hide_a_value_that_overflows():
    with pytest.raises(DataError, match="float32 cannot hold"):
        ArrayDataLoaders.from_arrays(np.array([[np.nan, 1e39]] * 5), np.zeros(5), allow_nan=True)


def test_an_unverified_file_shows_its_gap_with_the_batch(tmp_path):
    x = np.memmap(tmp_path / "x", np.float32, "w+", shape=(6, 2))
    x[:2], x[4, 0] = 3e38, np.nan
    train = loaders(x, verify=False, bs=2).train
    batches = iter(train)
    assert next(batches)[0].tolist() == x[:2].tolist()
    with pytest.raises(DataError, match=r"(?s)allow_nan=True.*row 4"):
        list(batches)


@pytest.mark.parametrize("verify", [True, False])
def test_a_function_of_ones_own_may_give_nan_only_if_allowed(verify):
    rows = [(np.nan if row == 33 else 1.0, 0.0) for row in range(64)]

    def first_batch(**declared):
        block = DataBlock((TransformBlock(abs, **declared), ArrayBlock), splitter=IndexSplitter([]))
        return block.dataloaders(rows, verify=verify, shuffle=False).one_batch()[0]

    with pytest.raises(DataError, match="allow_nan=True"):
        first_batch()
    assert first_batch(allow_nan=True).isnan().nonzero().tolist() == [[33]]


PIXELS = np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (PIXELS / 255, PIXELS),
        (PIXELS / 255, PIXELS * 1.0),
        ((PIXELS - 128.0) / 74, PIXELS),
        (PIXELS * 1.0, PIXELS / 255),
        (np.concatenate([PIXELS[1:], np.zeros((1, 8, 8))]), PIXELS / 255),
        (PIXELS[:, 0, :3] / 255, np.full((2, 3), 200, np.uint8)),
    ],
)
def test_new_rows_on_another_scale_are_refused(tmp_path, trained, new):
    ArrayDataLoaders.from_arrays(trained, np.zeros(20)).save(tmp_path / "saved.json")
    loaded = load(tmp_path / "saved.json")
    with pytest.raises(DataError, match=r"(?s)range of the training rows.*verify=False"):
        loaded.test_dl(new[:1])
    np.testing.assert_allclose(loaded.test_dl(new, verify=False).one_batch()[0], new, rtol=1e-6)


def test_new_rows_may_be_blank_faint_or_have_outliers():
    spiked = PIXELS[0] / 255
    spiked[3, 3] = 40
    new = [np.zeros((8, 8)), PIXELS[0] / 2550, spiked, PIXELS[0] / 100, np.ones((8, 8), bool)]
    assert len(ArrayDataLoaders.from_arrays(PIXELS / 255, np.zeros(20)).test_dl(new).dataset) == 5
    features = ArrayDataLoaders.from_arrays(np.arange(1.0, 21)[:, None], np.zeros(20))
    assert features.test_dl([[1e-6], [500]]).one_batch()[0].dtype == torch.float32


def test_pixels_in_a_file_have_their_scale_too(tmp_path):
    np.save(tmp_path / "pixels.npy", np.tile(PIXELS, (40, 1, 1)))
    dls = loaders(np.load(tmp_path / "pixels.npy", mmap_mode="r"), "float32")
    np.testing.assert_array_equal(dls.test_dl(PIXELS).one_batch()[0], PIXELS)
    with pytest.raises(DataError, match="range of the training rows"):
        dls.test_dl(PIXELS / 255)


@pytest.mark.parametrize("shape", [(4,), (384,)])
def test_a_model_may_be_tried_with_ones_and_noise(shape):
    rng = np.random.default_rng(0)
    small = ArrayDataLoaders.from_arrays(rng.normal(0, 0.001, (20, *shape)), np.zeros(20))
    new = [np.zeros(shape), np.ones(shape), rng.random(shape), rng.normal(size=shape)]
    np.testing.assert_allclose(small.test_dl(new).one_batch()[0], new, rtol=1e-6)
    large = ArrayDataLoaders.from_arrays(rng.uniform(100, 255, (20, *shape)), np.zeros(20))
    np.testing.assert_array_equal(large.test_dl(new[:2]).one_batch()[0], new[:2])


def test_changing_a_batch_leaves_the_source_alone():
    values = np.ones((2, 2), np.float32)
    loaders(values).one_batch()[0].zero_()
    assert values.sum() == 4


def test_new_rows_must_be_like_the_training_rows():
    dls = ArrayDataLoaders.from_arrays(np.ones((10, 2), int), np.zeros(10))
    assert [x.tolist() for (x,) in dls.test_dl(np.array([[5, 6]]))] == [[[5, 6]]]
    with pytest.raises(DataError, match=r"shape \(2,\)"):
        dls.test_dl(np.ones((4, 3), int))
    with pytest.raises(DataError, match="int64 cannot hold"):
        dls.test_dl(np.full((4, 2), 0.5))


@pytest.mark.parametrize(
    ("y", "dtype"),
    [
        ([0, 1] * 10, torch.int64),
        (["a", "b"] * 10, torch.int64),
        (pd.Series([True, False] * 10), torch.int64),
        ([0, 1.0] * 10, torch.float32),
        (torch.zeros(20, 2), torch.float32),
    ],
)
def test_from_arrays_takes_floats_as_numbers_and_the_rest_as_classes(y, dtype):
    assert ArrayDataLoaders.from_arrays(np.zeros((20, 3)), y).one_batch()[1].dtype == dtype


def test_from_arrays_asks_what_several_integers_per_row_are():
    x, y = np.zeros((10, 3)), np.eye(10, dtype=int)
    with pytest.raises(DataError, match="y_block="):
        ArrayDataLoaders.from_arrays(x, y)
    assert ArrayDataLoaders.from_arrays(x, y, MultiCategoryBlock(encoded=True)).c == 10


def test_from_arrays_refuses_columns_of_unequal_length():
    with pytest.raises(DataError, match="10, 9"):
        ArrayDataLoaders.from_arrays(np.zeros((10, 3)), np.zeros(9))
