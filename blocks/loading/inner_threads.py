"""Keeps torch's own thread pool out of the workers, without touching the user's setting."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


def on_one_inner_thread(work: Callable[[], Result]) -> Result:
    """Call `work`, whose torch operators use the calling thread alone. Other threads are not affected.

    OpenMP's limit belongs to each thread, whereas `torch.set_num_threads` would change it for the process.
    """
    # torch sets a thread's limit on its first parallel operation, which would undo ours. This makes it now.
    torch.get_num_threads()
    usual = [library.num_threads for library in _openmp()]
    try:
        try:
            _limit([1] * len(usual))
            return work()
        finally:
            _limit(usual)
    except BaseException:
        # A Ctrl-C that fell in the restoring would leave the user's model with one thread.
        _limit(usual)
        raise


def _limit(counts: list[int]) -> None:
    for library, count in zip(_openmp(), counts, strict=True):
        library.set_num_threads(count)


@cache
def _openmp() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)
