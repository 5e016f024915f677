"""Row `n` of each array holds `n` throughout, so a batch shows which rows it was given."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.utils.data import Subset, TensorDataset

from blocks import (
    ArrayBlock,
    ArrayDataLoaders,
    CategoryBlock,
    ColReader,
    DataBlock,
    DataError,
    ImageBlock,
    IndexSplitter,
    ItemGetter,
    MaskBlock,
    MultiCategoryBlock,
    RegressionBlock,
    StratifiedSplitter,
)

ROWS, SIDE = 250, 64
SKIPPING = {"bs": 2, "on_error": "skip", "shuffle": False, "num_workers": 0, "device": "cpu"}
KEPT = [row for row in range(ROWS) if row != 1]
# Row 1 has no target, so that only some of the rows are loaded.
TARGETS = np.where(np.arange(ROWS) == 1, np.nan, np.arange(ROWS))
NO_VALID = IndexSplitter([])

pytestmark = pytest.mark.filterwarnings("ignore:Skipped 1 bad item", "ignore:The given NumPy array")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("blocks.api.numbers._VALUES_PER_CHUNK", 1 << 14)


@pytest.fixture
def mapped(tmp_path):
    def mapped(dtype="float64", shape=(SIDE * SIDE,), order="C", name="x.npy"):
        numbers = np.arange(ROWS).reshape(-1, *[1] * len(shape))
        np.save(tmp_path / name, np.broadcast_to(numbers, (ROWS, *shape)).astype(dtype, order=order))
        return np.load(tmp_path / name, mmap_mode="r")

    return mapped


def without_a_copy(array, load):
    """What `load` gives, once it is seen to allocate under two fifths of `array`. A first call does the imports."""
    load()
    tracemalloc.start()
    try:
        loaded = load()
        assert tracemalloc.get_traced_memory()[1] < 0.4 * array.nbytes
    finally:
        tracemalloc.stop()
    return loaded


def numbers_in(loader, member=0):
    return [float(row.unique()) for batch in loader for row in batch[member]]


def declared(x_block=ArrayBlock, y_block=RegressionBlock, **getters):
    return DataBlock((x_block, y_block), splitter=NO_VALID, **getters)


def from_columns(*columns, blocks=(ArrayBlock, RegressionBlock)):
    return DataBlock.from_columns(blocks, splitter=NO_VALID).dataloaders(columns, **SKIPPING)


@pytest.mark.parametrize("targets", [np.arange(float(ROWS)), TARGETS], ids=["all rows", "some rows"])
@pytest.mark.parametrize(
    ("dtype", "order", "view"),
    [
        ("float64", "C", lambda array: array),
        ("float64", "F", lambda array: array),
        ("float64", "C", lambda array: array[:, ::-2]),
        (">f4", "C", np.asarray),
        ("int16", "C", lambda array: array),
        ("float64", "C", lambda array: sliding_window_view(array, 2, axis=1)),
        ("float64", "C", list),
    ],
)
def test_any_dtype_and_layout_is_read_batch_by_batch(mapped, dtype, order, view, targets):
    x = mapped(dtype, order=order)

    def load():
        return numbers_in(ArrayDataLoaders.from_arrays(view(x), targets, splitter=NO_VALID, **SKIPPING).train)

    assert without_a_copy(x, load) == targets[np.isfinite(targets)].tolist()


WAYS_IN = {
    "columns": lambda x: from_columns(x, TARGETS),
    "pairs": lambda x: declared().dataloaders(list(zip(x, TARGETS, strict=True)), **SKIPPING),
    "functions": lambda x: declared(get_x=lambda n: x[n], get_y=TARGETS.item).dataloaders(
        range(ROWS), **SKIPPING
    ),
    "a slice": lambda x: declared(
        get_x=ItemGetter(slice(1, None)), get_y=lambda row: TARGETS[int(row[0])]
    ).dataloaders(x, **SKIPPING),
    "chosen columns": lambda x: declared(
        get_x=ColReader([0, *range(2, SIDE * SIDE)]), get_y=lambda row: TARGETS[int(row[0])]
    ).dataloaders(x, **SKIPPING),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_any_declaration_leaves_the_array_in_its_file(mapped, way):
    x = mapped()
    assert without_a_copy(x, lambda: numbers_in(WAYS_IN[way](x).train)) == KEPT


def test_a_field_of_a_structured_array_is_not_copied(tmp_path):
    table = np.memmap(tmp_path / "rows", [("x", "f8", SIDE * SIDE), ("y", "f4")], "w+", shape=ROWS)
    table["x"], table["y"] = np.arange(ROWS)[:, None], TARGETS
    block = declared(get_x=ColReader("x"), get_y=ColReader("y"))
    assert without_a_copy(table, lambda: numbers_in(block.dataloaders(table, **SKIPPING).train)) == KEPT


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: Subset(data, range(ROWS))])
def test_a_tensor_over_a_mapped_array_is_not_copied(tmp_path, wrap):
    x = np.memmap(tmp_path / "x", np.float64, "w+", shape=(ROWS, 8))
    data = wrap(TensorDataset(torch.from_numpy(x), torch.from_numpy(TARGETS)))
    dls = declared().dataloaders(data, **SKIPPING)
    # tracemalloc does not see torch's memory, but only a view follows its file.
    x[:] = np.arange(ROWS)[:, None]
    assert numbers_in(dls.train) == KEPT


def test_targets_are_not_copied_to_be_reshaped(mapped):
    y = mapped(shape=(SIDE, SIDE), order="F")
    blocks = ArrayBlock, RegressionBlock(SIDE * SIDE)
    batch = without_a_copy(y, lambda: from_columns(np.arange(ROWS), y, blocks=blocks).one_batch())
    assert batch[1].tolist() == [[0] * SIDE * SIDE, [1] * SIDE * SIDE]


def test_encoded_labels_are_not_copied(tmp_path):
    y = np.memmap(tmp_path / "y", np.float64, "w+", shape=(ROWS, SIDE * SIDE))
    y[range(ROWS), range(ROWS)] = 1
    y[1, 0] = 7
    blocks = ArrayBlock, MultiCategoryBlock(encoded=True)
    batch = without_a_copy(y, lambda: from_columns(np.arange(ROWS), y, blocks=blocks).one_batch())
    assert batch[1].nonzero().tolist() == [[0, 0], [1, 2]]


def test_images_and_masks_are_not_copied(mapped):
    images, masks = mapped("float32", (SIDE, SIDE, 3)), mapped("int64", (SIDE, SIDE), name="masks.npy")
    blocks = ImageBlock(8), MaskBlock, RegressionBlock
    x, mask, y = without_a_copy(
        masks, lambda: from_columns(images, masks, TARGETS, blocks=blocks).one_batch()
    )
    assert x.mean((1, 2, 3)).round().tolist() == mask[:, 0, 0].tolist() == y.tolist() == [0, 2]


def test_new_rows_and_the_items_are_not_copied(mapped):
    x = mapped()
    dls = WAYS_IN["a slice"](x)
    assert without_a_copy(x, lambda: [item[0] for item in dls.train_ds.items]) == KEPT
    assert without_a_copy(x, lambda: numbers_in(dls.test_dl(x))) == list(range(ROWS))
    assert without_a_copy(x, lambda: numbers_in(dls.test_dl(x, True, on_error="skip"))) == KEPT


def test_a_bad_value_is_found_in_any_chunk_and_named_by_its_row(tmp_path):
    x = np.memmap(tmp_path / "x", np.float64, "w+", shape=(ROWS, SIDE * SIDE))
    x[200, 9] = 1e39
    with pytest.raises(DataError, match=r"row 200: 1e\+39"):
        ArrayDataLoaders.from_arrays(x, np.zeros(ROWS))
    x[200, 9] = np.nan
    with pytest.raises(DataError, match=r"(?s)NaN or infinity.*row 200"):
        ArrayDataLoaders.from_arrays(x, np.zeros(ROWS))


def test_mapped_classes_are_read_and_stratified(mapped):
    block = DataBlock.from_columns(
        (ArrayBlock, CategoryBlock), splitter=StratifiedSplitter(ItemGetter(1), valid_pct=0)
    )
    dls = block.dataloaders((np.arange(ROWS), mapped("int64", (1,))), **SKIPPING)
    assert numbers_in(dls.train, 1) == list(range(ROWS))


@pytest.mark.parametrize("view", [np.s_[:], np.s_[:, :1:-3]])
def test_a_worker_process_is_sent_the_name_of_the_file(mapped, view):
    x = mapped()
    sent = pickle.dumps(from_columns(x[view], TARGETS).train_ds)
    assert len(sent) < x.nbytes / 100
    assert [float(sample.unique()) for sample, _ in pickle.loads(sent)] == KEPT


def test_changes_that_are_not_in_the_file_still_reach_a_worker(mapped):
    x = np.load(mapped(shape=(2,)).filename, mmap_mode="c")
    x[0] = 99
    assert pickle.loads(pickle.dumps(from_columns(x, TARGETS).train_ds))[0][0].tolist() == [99, 99]
