import gc
import threading
import tracemalloc
from itertools import islice

import numpy as np
import psutil
import pytest
import torch

from blocks import ArrayDataLoaders
from tests.training import numbered_photos, write_photos


def holdings():
    process = psutil.Process()
    handles = process.num_handles() if psutil.WINDOWS else process.num_fds()
    return {"threads": threading.active_count(), "processes": len(process.children()), "handles": handles}


def tensors_alive():
    return sum(type(each) is torch.Tensor for each in gc.get_objects())


def run(loader, epochs):
    for epoch in range(epochs):
        assert len(list(islice(loader, 1 if epoch % 2 else None))) == (1 if epoch % 2 else 3)


@pytest.mark.parametrize("convert", [lambda loader: loader, lambda loader: loader.to_torch()])
def test_200_epochs_half_broken_off_leave_nothing_behind(tmp_path, convert):
    loader = convert(numbered_photos(write_photos(tmp_path, 12), num_workers=2, cache=False).train)
    run(loader, 4)
    gc.collect()
    before, tensors = holdings(), tensors_alive()
    tracemalloc.start()
    # Threads and files must not wait for the collector, which some training loops turn off.
    gc.disable()
    try:
        run(loader, 200)
        assert holdings() == before
        assert tensors_alive() <= tensors
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        gc.enable()
        tracemalloc.stop()


def test_epochs_in_worker_processes_leave_nothing_behind(tmp_path):
    loader = numbered_photos(write_photos(tmp_path, 12), num_workers=2, worker_type="process").train
    run(loader, 2)
    before = holdings()
    run(loader, 10)
    after = holdings()
    assert after["processes"] == before["processes"]
    # The queues of the last epoch are closed by threads of their own, a moment later.
    assert after["threads"] <= before["threads"] + 2
    assert after["handles"] <= before["handles"] + 8


def test_memory_stays_flat_from_epoch_to_epoch_with_millions_of_rows():
    rows = np.arange(2_000_000)
    dls = ArrayDataLoaders.from_arrays(rows, rows % 2, valid_pct=0, bs=50_000, num_workers=2, device="cpu")
    held = []
    tracemalloc.start()
    try:
        for _ in range(4):
            assert sum(int(x.sum()) for x, _ in dls.train) == rows.sum()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[-1] - held[0] < len(rows) / 10
