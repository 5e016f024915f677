"""Keeps torch's own thread pool out of the workers, without touching the user's setting."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch


@contextmanager
def one_inner_thread() -> Iterator[None]:
    """Within this, torch's operators use the calling thread alone. Other threads are not affected.

    OpenMP's limit belongs to each thread, whereas `torch.set_num_threads` would change it for the process.
    """
    # torch sets a thread's limit on its first parallel operation, which would undo ours. This makes it now.
    torch.get_num_threads()
    with _openmp().limit(limits=1):
        yield


@cache
def _openmp() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")
