import numpy as np
import pandas as pd
import pytest
import torch

from blocks import DataError, DataWarning
from blocks.datablock import DataBlock
from blocks.factories.arrays import ArrayDataLoaders
from blocks.fields.array import ArrayBlock
from blocks.fields.labels import MultiCategoryBlock
from blocks.sources.getters import ItemGetter
from blocks.sources.rows import Zipped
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


def test_gaps_in_an_array_are_warned_of():
    with pytest.warns(DataWarning, match="1 row, first in row 1"):
        loaders(np.array([[1.0], [np.nan]]))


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
