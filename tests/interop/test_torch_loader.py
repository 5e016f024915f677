import pickle
import threading
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import BatchSampler, DataLoader

from blocks import ArrayDataLoaders, DataError, DataWarning
from tests.training import (
    assert_same,
    numbered,
    numbered_photos,
    numbered_texts,
    photos,
    rows_in,
    targets_in,
    truncate,
    write_photos,
)


@pytest.fixture
def files(tmp_path):
    return write_photos(tmp_path)


@pytest.mark.parametrize("convert", [lambda loader: loader, lambda loader: loader.to_torch()])
def test_a_plain_loop_learns_with_a_stock_loss(convert):
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    dls = ArrayDataLoaders.from_arrays(inputs, inputs[:, 0] > inputs[:, 1], bs=32, seed=0, device="cpu")
    model, train = torch.nn.Linear(2, dls.c), convert(dls.train)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(5):
        for x, y in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    assert torch.cat([model(x).argmax(1) == y for x, y in convert(dls.valid)]).float().mean() > 0.9


@pytest.mark.parametrize(
    "options", [{"num_workers": 0}, {"num_workers": 2}, {"num_workers": 2, "worker_type": "process"}]
)
def test_it_is_a_stock_loader_with_the_same_images_in_each_epoch(files, options):
    dls = photos(files, seed=3, **options)
    stock = dls.train.to_torch()
    assert type(stock) is DataLoader
    assert isinstance(stock.batch_sampler, BatchSampler)
    assert (len(stock), len(stock.dataset)) == (4, 16)
    epochs = [list(stock), list(stock)]
    assert_same(epochs, [list(dls.train), list(dls.train)])
    assert not torch.equal(epochs[0][0][0], epochs[1][0][0])
    assert_same(list(dls.valid.to_torch()), list(dls.valid))


@pytest.mark.parametrize("options", [{"bucket": True}, {"weights": np.arange(45)}, {"bs": 64}, {"bs": 5}])
def test_it_keeps_the_loaders_order(options):
    loader = numbered_texts(**options).train
    assert_same(list(loader.to_torch()), list(loader))


def test_workers_that_outlive_an_epoch_still_get_new_draws(files):
    loader = photos(files, seed=0, shuffle=False).train
    parts = loader.to_torch()
    rebuilt = DataLoader(
        parts.dataset,
        batch_sampler=parts.batch_sampler,
        collate_fn=parts.collate_fn,
        num_workers=1,
        persistent_workers=True,
    )
    assert_same([list(rebuilt), list(rebuilt)], [list(loader), list(loader)])


def test_its_parts_can_be_sent_to_another_process(files):
    stock = photos(files, seed=0).train.to_torch()
    assert_same(list(pickle.loads(pickle.dumps(stock))), list(stock))


def test_it_goes_on_from_a_restored_position():
    broken, resumed = numbered().train, numbered().train
    list(islice(broken, 2))
    resumed.load_state_dict(broken.state_dict())
    stock = resumed.to_torch()
    epochs = [rows_in(stock), rows_in(stock)]
    assert epochs == [rows_in(resumed), rows_in(resumed)]
    assert [len(epoch) for epoch in epochs] == [3, 5]


def test_the_images_of_a_batch_are_read_side_by_side_and_cached(files):
    together, read = threading.Barrier(2, timeout=60), []

    def reader(file):
        if read:
            read.append(together.wait())
        return np.array(Image.open(file))

    stock = photos(files, reader=reader, num_workers=2, cache="all").train.to_torch()
    read.append("built")
    list(stock), list(stock)
    assert len(read) == 1 + 16


def test_a_bad_row_shortens_its_batch_and_a_batch_of_them_is_refused(files):
    truncate(files[10], files[14], files[15])
    dls = numbered_photos(files, on_error="skip")
    batches = iter(dls.valid.to_torch())
    with pytest.warns(DataWarning):
        assert targets_in(islice(batches, 2)) == [[11], [12, 13]]
    with pytest.warns(DataWarning), pytest.raises(DataError, match="Every row of a batch"):
        next(batches)
    assert [each.index for each in dls.skipped] == [10, 14, 15]


def test_a_loader_given_as_a_data_set_names_the_way():
    with pytest.raises(DataError, match="to_torch"):
        next(iter(DataLoader(numbered().train)))
