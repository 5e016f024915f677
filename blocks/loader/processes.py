"""Worker processes, through torch's own machinery, for loaders whose time goes into Python code."""

import atexit
import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from blocks.core.errors import BlocksError, DataError
from blocks.core.threads import Threads
from blocks.core.types import Run
from blocks.loader.threads import on_one_inner_thread

Result = TypeVar("Result")

# Less than the five seconds after which torch kills a worker that it has told to stop.
_MOST_SECONDS_TO_SEND = 2
_SECONDS_PER_WAIT = 0.05
# The connection to a dying worker breaks a little before its end can be seen.
_MOST_SECONDS_TO_DIE = 1


class WorkerDied(BlocksError, RuntimeError):
    """A worker process ended without an error of its own."""


@dataclass(frozen=True)
class _Failure:
    error: BaseException


class _Unwanted(BaseException):
    """Unwinds a batch of a pass that has ended. `except Exception` must not catch it."""


class _Steps(Dataset[Any]):
    def __init__(self, make: Callable[[int, Run], Any]) -> None:
        self._make = make
        self.stopped = multiprocessing.RawValue(ctypes.c_bool)

    def __getitem__(self, step: int) -> Any:
        try:
            return self._make(step, self._run)
        except _Unwanted:
            return None
        except Exception as error:
            # torch would raise a new error made from this one's text. It is left only those that cannot travel.
            error.add_note(
                f"In a worker process:\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}"
            )
            if not _survives_pickling(error):
                raise
            return _Failure(error)

    def _run(self, task: Callable[[int], None], count: int) -> None:
        for index in range(count):
            if self.stopped.value:
                raise _Unwanted
            task(index)


class Processes(Generic[Result]):
    """Gives `then(make(step, run))` for each step in order. `seed` starts the workers' global generators.

    A thread runs torch's loader and `then`, because the loader's locks and finalizers are not safe from Ctrl-C.
    """

    def __init__(
        self,
        make: Callable[[int, Run], Any],
        then: Callable[[Any], Result],
        steps: range,
        workers: int,
        seed: int,
    ) -> None:
        self._make, self._then, self._steps, self._count, self._seed = make, then, steps, workers, seed
        self._thread = Threads(1, "blocks-receiver")
        self._arrived: deque[Result] = deque()
        self._workers: list[Any] = []

    def results(self) -> Generator[Result, None, None]:
        taken = (self._take() for _ in self._steps)
        return self._thread.during(lambda: on_one_inner_thread(self._receive_all), taken)

    def _take(self) -> Result:
        while not self._arrived:
            self._thread.wait()
            # A worker that dies in the middle of a message leaves the thread waiting for the rest.
            if not self._arrived and any(worker.exitcode for worker in self._workers):
                raise _death(self._workers)
        result = self._arrived.popleft()
        self._thread.wake(1)
        return result

    def _receive_all(self) -> None:
        source = _Steps(self._make)
        results = self._start(source)
        try:
            self._workers = results._workers
            left = len(self._steps)
            while left and not self._thread.stopped:
                if self._arrived:
                    self._thread.sleep()
                elif self._receive(results):
                    left -= 1
        finally:
            self._workers = []
            source.stopped.value = True
            # A traceback may hold the iterator for long, and torch stops the workers only when it is collected.
            results._shutdown_workers()

    def _receive(self, results: Any) -> bool:
        try:
            result = next(results)
        except Exception as error:
            if str(error).startswith("DataLoader timed out"):
                return False
            patience = _MOST_SECONDS_TO_DIE if isinstance(error, OSError | EOFError) else 0
            if wait([worker.sentinel for worker in self._workers], patience):
                raise _death(self._workers) from None
            raise
        if isinstance(result, _Failure):
            raise result.error
        self._arrived.append(self._then(result))
        self._thread.notify()
        return True

    def _start(self, source: _Steps) -> Any:
        with warnings.catch_warnings():
            # The count is the user's own choice or already fits the cores, and a pickling error is explained below.
            warnings.filterwarnings("ignore", "This DataLoader will create|Got pickle error")
            loader = DataLoader(
                source,
                batch_size=None,
                sampler=self._steps,
                num_workers=self._count,
                collate_fn=_unchanged,
                timeout=_SECONDS_PER_WAIT,
                worker_init_fn=_prepare_own_worker,
                generator=torch.Generator().manual_seed(self._seed),
            )
            try:
                return iter(loader)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise DataError(
                    'worker_type="process" must send your functions and data to the workers, and cannot: '
                    f"{error}\nDefine functions with `def` at the top of a module, or leave `worker_type` out "
                    "to use threads."
                ) from error


def _death(workers: list[Any]) -> WorkerDied:
    ended = wait([worker.sentinel for worker in workers], 0)
    for worker in workers:
        if worker.sentinel in ended:
            worker.join()
    code = next((worker.exitcode for worker in workers if worker.exitcode), 0)
    name = {each.value: each.name for each in signal.Signals}.get(-code, f"signal {-code}")
    cause = {
        "SIGKILL": "The system does that when memory runs out. Lower `num_workers` or `bs`",
        "SIGBUS": "That happens when shared memory is full. Enlarge /dev/shm, lower `num_workers` or `bs`",
    }.get(name, "Look above for what it printed. To meet the fault in this process, pass num_workers=0")
    how = f"was killed by {name}" if code < 0 else f"exited with status {code}"
    return WorkerDied(f"A worker process {how}. {cause}, or leave `worker_type` out to use threads.")


def _unchanged(result: Any) -> Any:
    return result


def _survives_pickling(error: Exception) -> bool:
    try:
        return isinstance(pickle.loads(pickle.dumps(error)), Exception)
    except Exception:
        return False


def _prepare_own_worker(worker: int) -> None:
    # A terminal sends Ctrl-C to every process. It is the parent's to act on, and here it could leave a lock held.
    signal.signal(signal.SIGINT, lambda *_: None)
    prepare_worker(worker)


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
