"""The CUDA path. `make test-gpu` runs these wherever there is a GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from blocks import (
    BatchMix,
    Hue,
    Normalize,
    RandomErasing,
    Resize,
    Saturation,
    aug_transforms,
    imagenet_stats,
)
from tests.kinds.vision.rendering.test_targets import GEOMETRY, assert_aligned, scene
from tests.making import loaders, smooth

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

IMAGES = [smooth(100, 120 + seed, seed) for seed in range(32)]
RECIPE = [*aug_transforms(size=48, min_scale=0.3), Saturation(), Hue(), Normalize.from_stats(*imagenet_stats)]


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_the_gpu_agrees_with_the_cpu(worker_type):
    on_cpu = loaders(IMAGES, Resize(90), RECIPE, bs=8)
    on_gpu = loaders(IMAGES, Resize(90), RECIPE, bs=8, device="cuda", worker_type=worker_type)
    for (x, y), (gpu_x, gpu_y) in zip(
        [*on_cpu.train, *on_cpu.valid], [*on_gpu.train, *on_gpu.valid], strict=True
    ):
        assert gpu_x.is_cuda and gpu_y.is_cuda
        assert (x - gpu_x.cpu()).abs().mean() < 0.01
        assert torch.equal(y, gpu_y.cpu())


@pytest.mark.parametrize("name", GEOMETRY)
def test_targets_move_with_their_pixels_on_the_gpu(name):
    batch = [member.cpu() for member in scene(*GEOMETRY[name], device="cuda").one_batch()]
    for kind in ("mask", "points", "boxes"):
        assert_aligned(batch, kind)


@pytest.mark.parametrize(
    "make",
    [
        lambda: loaders(IMAGES, Resize(90), [*RECIPE, RandomErasing(), BatchMix()], bs=8, device="cuda"),
        lambda: scene(*GEOMETRY["recipe"], device="cuda"),
    ],
)
def test_loading_never_waits_for_the_gpu(make):
    loader = make().train
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = list(loader)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(batches) == len(loader)


def test_no_batch_is_overwritten_while_a_slow_model_holds_it():
    images = [np.full((64, 64, 3), level, np.uint8) for level in range(240)]
    seen = []
    for x, y in loaders(images, Resize(64), bs=4, device="cuda").train:
        # The host runs far ahead of this, and frees each batch before the GPU has read it.
        torch.cuda._sleep(20_000_000)
        seen.append(torch.stack([x.mean(dim=(1, 2, 3)) * 255, y.float()], dim=1))
    assert torch.cat(seen).round().tolist() == [[level, level % 3] for level in range(240)]


def test_later_passes_reuse_the_memory_of_the_first():
    loader, reserved = loaders(IMAGES * 8, Resize(256), bs=64, device="cuda").train, []
    for _ in range(40):
        list(loader)
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] < 1.5 * reserved[3]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is one GPU")
@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_a_loader_for_the_second_gpu_opens_no_context_on_the_first(worker_type):
    code = (
        "import torch; from tests.gpu.test_cuda import IMAGES, Resize, loaders\n"
        f"list(loaders(IMAGES, Resize(32), bs=8, device='cuda:1', worker_type={worker_type!r}).train)\n"
        "assert not torch._C._cuda_hasPrimaryContext(0)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("workers", [{"num_workers": 0}, {}, {"worker_type": "process"}])
def test_cuda_as_torchs_default_device_changes_no_batch(workers):
    expected = list(loaders(IMAGES, Resize(90), RECIPE, bs=8, device="cuda").train)
    with torch.device("cuda"):
        found = list(loaders(IMAGES, Resize(90), RECIPE, bs=8, device="cuda", **workers).train)
    torch.testing.assert_close(found, expected)
