"""The compiled loops, where they were built and can run. Batches are the same without them, only slower."""

import os
from types import ModuleType

import torch


def _load() -> ModuleType | None:
    if os.environ.get("BLOCKS_NATIVE") == "0":
        return None
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    try:
        from blocks.kinds.vision.imaging import _avx2
    except ImportError:
        return None
    return _avx2


LOOPS = _load()
