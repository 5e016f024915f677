"""What can be shown of the devices' paths on the CPU. tests/gpu has the rest."""

import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torchvision.transforms import v2

from blocks import (
    ArrayDataLoaders,
    BatchMix,
    ImageDataLoaders,
    Normalize,
    RandomErasing,
    RandomResizedCrop,
    aug_transforms,
)
from blocks.core import machine as devices
from blocks.loader import epoch as transfer
from blocks.loader.epoch import Transfer
from blocks.loader.ranks import default_device
from blocks.pipeline.dataset import Staged
from tests.kinds.vision.rendering.test_targets import GEOMETRY, scene
from tests.making import same_batches, write_photos
from tests.training import as_rank, numbered_texts


@contextmanager
def defaulting_to(device):
    torch.set_default_device(device)
    try:
        yield
        assert torch.empty(1).device.type == device
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize(
    "workers", [{"num_workers": 0}, {"num_workers": 2}, {"num_workers": 2, "worker_type": "process"}]
)
def test_torchs_default_device_changes_no_batch(tmp_path, workers):
    write_photos(tmp_path)

    def batches():
        dls = ImageDataLoaders.from_folder(
            tmp_path,
            item_tfms=[RandomResizedCrop(16), v2.ColorJitter(0.5)],
            batch_tfms=[*aug_transforms(), v2.RandomInvert(), Normalize(), RandomErasing(), BatchMix()],
            **({"bs": 4, "seed": 1, "device": "cpu"} | workers),
        )
        return [*dls.train, *dls.valid, *dls.test_dl(dls.valid.items), dls.valid_ds[0]]

    expected = batches()
    with defaulting_to("meta"):
        found = batches()
    assert same_batches(found, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: scene(*GEOMETRY["recipe"]),
        lambda: numbered_texts(seed=0),
        lambda: ArrayDataLoaders.from_arrays([[row] for row in range(20)], [0, 1] * 10, seed=0, device="cpu"),
    ],
)
def test_torchs_default_device_changes_no_target_text_or_array(make):
    expected = list(make().train)
    with defaulting_to("meta"):
        found = list(make().train)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_the_default_device_is_not_mps_in_a_distributed_job(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    with as_rank(0, 2), monkeypatch.context() as patch:
        patch.setattr(torch.backends.mps, "is_available", lambda: True)
        assert default_device().type == "cpu"
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert default_device().type == "mps"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert default_device().type == "cpu"


def test_a_copy_to_mps_is_queued_and_its_source_lives_until_the_queue_has_run(monkeypatch):
    queued, waits = [], []

    def run_queue():
        waits.append(all(source() is not None for source in queued))
        queued.clear()

    def copy(tensor, device, non_blocking=False):
        assert non_blocking
        queued.append(weakref.ref(tensor))

    monkeypatch.setattr(devices, "_MPS_SOURCES", devices._Sources())
    monkeypatch.setattr(torch.mps, "synchronize", run_queue)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    for _ in range(30):
        devices.to_device(torch.empty(10 * 2**20, dtype=torch.uint8), torch.device("mps"))
    assert waits == [True, True]


def test_every_pass_sends_on_its_gpus_one_stream_with_that_gpu_selected(monkeypatch):
    entered = []

    @contextmanager
    def enter(what):
        entered.append(what)
        yield

    def new_stream(index):
        return SimpleNamespace(device=torch.device("cuda", index), record_event=object)

    monkeypatch.setattr(transfer, "_SIDE_STREAMS", {})
    stand_ins = {"Stream": new_stream, "device": enter, "stream": enter, "current_device": lambda: 1}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    for device in ("cuda:1", "cuda", "cuda:2"):
        Transfer(torch.device(device)).send(Staged([]))
    assert [device.index for device in entered[::2]] == [1, 1, 2]
    assert entered[1] is entered[3] is not entered[5]
