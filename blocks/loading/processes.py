"""Worker processes, through torch's own machinery, for loaders whose time goes into Python code."""

import atexit
import os
import pickle
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from blocks.core.errors import DataError
from blocks.core.types import Run, run_in_turn

Result = TypeVar("Result")

# Less than the five seconds after which torch kills a worker that it has told to stop.
_MOST_SECONDS_TO_SEND = 2


@dataclass(frozen=True)
class _Failure:
    error: BaseException


class _Steps(Dataset[Any]):
    def __init__(self, make: Callable[[int, Run], Any]) -> None:
        self._make = make

    def __getitem__(self, step: int) -> Any:
        try:
            return self._make(step, run_in_turn)
        except Exception as error:
            # torch would raise a new error made from this one's text. It is left only those that cannot travel.
            error.add_note(
                f"In a worker process:\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}"
            )
            if not _survives_pickling(error):
                raise
            return _Failure(error)


def in_processes(
    make: Callable[[int, Run], Result], steps: range, workers: int, seed: int
) -> Generator[Result, None, None]:
    """`make(step, run)` for each step in order. `seed` starts the workers' global generators."""
    with warnings.catch_warnings():
        # The count is the user's own choice or already fits the cores, and a pickling error is explained below.
        warnings.filterwarnings("ignore", "This DataLoader will create|Got pickle error")
        loader = DataLoader(
            _Steps(make),
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            collate_fn=_unchanged,
            worker_init_fn=prepare_worker,
            generator=torch.Generator().manual_seed(seed),
        )
        try:
            results: Any = iter(loader)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise DataError(
                f'worker_type="process" must send your functions and data to the workers, and cannot: {error}\n'
                "Define functions with `def` at the top of a module, or leave `worker_type` out to use threads."
            ) from error
    try:
        for result in results:
            if isinstance(result, _Failure):
                raise result.error
            yield result
    finally:
        # A traceback may hold the iterator for long, and torch stops the workers only when it is collected.
        results._shutdown_workers()


def _unchanged(result: Any) -> Any:
    return result


def _survives_pickling(error: Exception) -> bool:
    try:
        return isinstance(pickle.loads(pickle.dumps(error)), Exception)
    except Exception:
        return False


def prepare_worker(worker: int) -> None:
    import cv2

    # This process is ours, and each of its siblings has a core of its own.
    cv2.setNumThreads(0)
    atexit.register(_finish_sending)
    if sys.platform == "linux":
        _reopen_inherited_files()


def _finish_sending() -> None:
    """A spawned worker aborts if it shuts down while its queue's thread is in torch, sharing a batch."""
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join(_MOST_SECONDS_TO_SEND)


def _reopen_inherited_files() -> None:
    """Forked processes share the position in each open file, so one's seek would move another's read."""
    import psutil

    for inherited in psutil.Process().open_files():
        if inherited.mode == "r":
            own = os.open(f"/proc/self/fd/{inherited.fd}", os.O_RDONLY)
            os.lseek(own, inherited.position, os.SEEK_SET)
            os.dup2(own, inherited.fd)
            os.close(own)
