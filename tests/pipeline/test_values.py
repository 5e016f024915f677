"""A data set's item is fetched once, however many blocks read it."""

import os
from collections import Counter

import numpy as np
import pytest
import torch

from blocks import (
    ArrayBlock,
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    IndexSplitter,
    MaskBlock,
    RegressionBlock,
    TransformBlock,
)

ROWS = 40
WORKERS = [{"num_workers": 0}, {"num_workers": 3}, {"num_workers": 2, "worker_type": "process"}]
NO_VALIDATION = IndexSplitter([])


class Logged:
    """Writes each fetch to a file, so that those of worker processes count too."""

    def __init__(self, file, make):
        self.file, self.make = file, make

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        descriptor = os.open(self.file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, bytes([row]))
        os.close(descriptor)
        return self.make(row)

    def fetches(self):
        """How often each row was fetched since the last call."""
        counts = Counter(self.file.read_bytes())
        self.file.unlink()
        return [counts[row] for row in range(ROWS)]


def arrays(row):
    return np.full(3, row, np.float32), torch.full((2,), -row)


def labelled(row):
    return np.full(3, row, np.float32), "ab"[row % 2]


def picture_and_mask(row):
    return np.full((8, 8, 3), row, np.uint8), np.full((8, 8), row % 4, np.uint8)


def drawn_arrays(row):
    values = np.random.default_rng().random(3, np.float32)
    return values, -values


def drawn_picture_and_mask(row):
    mask = np.random.default_rng().integers(0, 4, (8, 8), np.uint8)
    return np.stack([mask * 50] * 3, axis=2), mask


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize(
    ("blocks", "make"),
    [
        ((TransformBlock, TransformBlock), arrays),
        ((TransformBlock, CategoryBlock), labelled),
        ((ImageBlock(8), MaskBlock(list("abcd"))), picture_and_mask),
        ((ImageBlock(8), TransformBlock), picture_and_mask),
    ],
)
def test_an_item_is_fetched_once_for_the_build_and_once_for_each_epoch(blocks, make, workers, tmp_path):
    data_set = Logged(tmp_path / "log", make)
    dls = DataBlock(blocks, splitter=NO_VALIDATION).dataloaders(data_set, bs=8, **workers)
    # The first item also shows what the items are like, and whether they change.
    assert max(data_set.fetches()[1:]) <= 1
    for _ in range(2):
        assert sum(len(x) for x, _ in dls.train) == ROWS
        assert data_set.fetches() == [1] * ROWS


def test_values_beyond_what_a_build_may_hold_are_fetched_again_and_still_checked(tmp_path, monkeypatch):
    monkeypatch.setattr("blocks.pipeline.values._MOST_BYTES_HELD", 1000)
    data_set = Logged(tmp_path / "log", lambda row: (np.zeros(2 + (row == 30)), "ab"[row % 2]))
    with pytest.raises(DataError, match=r"row 30: has shape \(3\)"):
        DataBlock((TransformBlock, CategoryBlock)).dataloaders(data_set)
    fetches = data_set.fetches()
    assert fetches[1] == 1 < fetches[-1]


def test_a_buffer_that_the_data_set_fills_again_is_checked_as_it_was(tmp_path):
    buffer = np.zeros(2)

    def make(row):
        buffer[:] = np.nan if row == 5 else row
        return buffer, "ab"[row % 2]

    with pytest.raises(DataError, match=r"(?s)1 of 40 rows hold NaN.*row 5"):
        DataBlock((TransformBlock, CategoryBlock)).dataloaders(Logged(tmp_path / "log", make))


@pytest.mark.parametrize("workers", WORKERS)
def test_arrays_that_are_drawn_together_stay_together(workers, tmp_path):
    dls = DataBlock((ArrayBlock, ArrayBlock), splitter=NO_VALIDATION).dataloaders(
        Logged(tmp_path / "log", drawn_arrays), bs=8, weights=[1] + [0] * (ROWS - 1), **workers
    )
    x, y = map(torch.cat, zip(*dls.train, *dls.train, strict=True))
    assert torch.equal(x, -y)
    # Every sample is of row 0, and yet has a draw of its own.
    assert len(x.unique(dim=0)) == 2 * ROWS


@pytest.mark.parametrize("workers", WORKERS)
def test_an_image_and_a_mask_that_are_drawn_together_stay_together(workers, tmp_path):
    declared = DataBlock((ImageBlock(8), MaskBlock(list("abcd"))))
    dls = declared.dataloaders(Logged(tmp_path / "log", drawn_picture_and_mask), bs=8, **workers)
    for x, y in (
        *dls.train,
        *dls.valid,
        *dls.test_dl(Logged(tmp_path / "log", drawn_picture_and_mask), with_labels=True),
    ):
        assert torch.equal((x[:, 0] * 255 / 50).round().long(), y)
    x, y = dls.train_ds[3]
    assert torch.equal((x[0] * 255 / 50).round().long(), y)


def test_a_target_that_is_read_once_cannot_follow_a_drawn_input(tmp_path):
    with pytest.raises(DataError, match="RegressionBlock reads its own once, so they would not match"):
        DataBlock((ArrayBlock, RegressionBlock)).dataloaders(Logged(tmp_path / "log", drawn_arrays))


def test_an_error_in_one_blocks_getter_skips_the_row_for_all(tmp_path):
    def target(item):
        return item[1] + 0 // int(item[0][0] != 7)

    declared = DataBlock(
        (TransformBlock, TransformBlock),
        getters=[lambda item: item[0], target],
        splitter=IndexSplitter(range(5, 10)),
    )
    dls = declared.dataloaders(Logged(tmp_path / "log", arrays), verify=False, on_error="skip")
    with pytest.warns(DataWarning, match="ZeroDivisionError"):
        ((x, y),) = dls.valid
    assert x[:, 0].tolist() == (-y[:, 0]).tolist() == [5, 6, 8, 9]
