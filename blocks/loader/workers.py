"""Worker pools, which make the batches of a pass ahead of their use: threads, or torch's worker processes."""

import atexit
import ctypes
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import cache
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from blocks.core.errors import BlocksError, DataError
from blocks.core.options import LoaderOptions
from blocks.core.threads import Threads
from blocks.core.types import Run

Made = TypeVar("Made")
Result = TypeVar("Result")

_LEAST_BATCHES_AHEAD = 3
_FEW_SAMPLES = 16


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


@dataclass(frozen=True)
class _Failure:
    error: BaseException


class _Stopped(BaseException):
    """Unwinds a batch that nobody wants any more. `except Exception` must not catch it."""


@dataclass(eq=False)
class _Job:
    task: Callable[[int], None]
    count: int
    indices: Iterator[int] = field(default_factory=itertools.count)
    helpers: int = 0
    errors: dict[int, BaseException] = field(default_factory=dict)


class ThreadPool(Generic[Result]):
    """Gives `make(step, run)` for each step in order. It starts a few steps ahead, and each only once `is_ready`.

    A thread helps with the oldest unfinished batch before it starts another. So the first batch comes as
    soon as it can, a set of one batch still uses every core, and memory does not grow with the workers.
    After the first, small batches are started side by side.
    """

    def __init__(
        self,
        make: Callable[[int, Run], Result],
        steps: range,
        bs: int,
        options: LoaderOptions,
        is_ready: Callable[[int], bool] = lambda step: True,
    ) -> None:
        self._make, self._steps, self._bs, self._is_ready = make, steps, bs, is_ready
        self._least_ahead = max(_LEAST_BATCHES_AHEAD, 2 + options.workers // 4)
        # Only the workers take this lock. Ctrl-C could leave it held by the caller.
        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._finished: dict[int, Result | _Failure] = {}
        self._started = self._taken = 0
        self._threads = Threads(options.workers, "blocks-worker", options.most_workers)

    def wake(self) -> None:
        """Tell it that a step has become ready."""
        self._threads.wake(_LEAST_BATCHES_AHEAD)

    def results(self) -> Generator[Result, None, None]:
        taken = (self._take(place) for place in range(len(self._steps)))
        try:
            yield from self._threads.during(lambda: on_one_inner_thread(self._work), taken)
        finally:
            self._finished.clear()

    def _take(self, place: int) -> Result:
        while place not in self._finished:
            self._threads.wait()
        self._taken += 1
        self._threads.wake(1)
        result = self._finished.pop(place)
        if isinstance(result, _Failure):
            raise result.error
        return result

    def _work(self) -> None:
        while not (self._threads.stopped or self._threads.is_spare()):
            (self._next_task() or self._threads.sleep)()

    def _next_task(self) -> Callable[[], None] | None:
        with self._changed:
            job = self._jobs[0] if self._jobs else None
            # Enough samples are in hand to keep every worker busy, also when batches are tiny.
            place, ahead = self._started, max(self._least_ahead, 2 * self._threads.count // self._bs)
            # A batch's own thread idles until its helpers end, which is long beside a few samples such as clips.
            helps = job is not None and (not self._taken or job.count > _FEW_SAMPLES)
            is_due = not helps and place < min(len(self._steps), self._taken + ahead)
            if is_due and self._is_ready(self._steps[place]):
                self._started += 1
                return lambda: self._build(place)
            if job is not None:
                job.helpers += 1
                return lambda: self._help(job)
        return None

    def _build(self, place: int) -> None:
        try:
            self._finished[place] = self._make(self._steps[place], self._run)
        except _Stopped:
            # Keeping it would tie the half-built batch into a cycle, through its traceback and this frame.
            return
        except BaseException as error:
            self._finished[place] = _Failure(error)
        self._threads.notify()

    def _run(self, task: Callable[[int], None], count: int) -> None:
        job = _Job(task, count, helpers=1)
        with self._changed:
            self._jobs.append(job)
        self._threads.wake(count - 1)
        self._help(job)
        with self._changed:
            self._changed.wait_for(lambda: not job.helpers)
        if self._threads.stopped:
            raise _Stopped
        if job.errors:
            # Samples are begun in order, so this is the error that one thread alone would have met.
            raise job.errors[min(job.errors)]

    def _help(self, job: _Job) -> None:
        threads = self._threads
        task = threads.timed(job.task)
        while not (threads.stopped or job.errors) and (index := next(job.indices)) < job.count:
            try:
                task(index)
            except BaseException as error:
                job.errors[index] = error
        with self._changed:
            if job in self._jobs:
                self._jobs.remove(job)
            job.helpers -= 1
            self._changed.notify_all()


# Less than the five seconds after which torch kills a worker that it has told to stop.
_MOST_SECONDS_TO_SEND = 2
_SECONDS_PER_WAIT = 0.05
# The connection to a dying worker breaks a little before its end can be seen.
_MOST_SECONDS_TO_DIE = 1


class WorkerDied(BlocksError, RuntimeError):
    """A worker process ended without an error of its own."""


class _Steps(Dataset[object]):
    def __init__(self, make: Callable[[int, Run], object]) -> None:
        self._make = make
        self.stopped = multiprocessing.RawValue(ctypes.c_bool)

    def __getitem__(self, step: int) -> object:
        try:
            return self._make(step, self._run)
        except _Stopped:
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
                raise _Stopped
            task(index)


class ProcessPool(Generic[Made, Result]):
    """Gives `then(make(step, run))` for each step in order. `seed` starts the workers' global generators.

    A thread runs torch's loader and `then`, because the loader's locks and finalizers are not safe from Ctrl-C.
    """

    def __init__(
        self,
        make: Callable[[int, Run], Made],
        then: Callable[[Made], Result],
        steps: range,
        workers: int,
        seed: int,
    ) -> None:
        self._make, self._then, self._steps, self._count, self._seed = make, then, steps, workers, seed
        self._thread = Threads(1, "blocks-receiver")
        self._arrived: deque[Result] = deque()
        self._workers: list[BaseProcess] = []

    def results(self) -> Generator[Result, None, None]:
        taken = (self._take() for _ in self._steps)
        return self._thread.during(lambda: on_one_inner_thread(self._receive_all), taken)

    def _take(self) -> Result:
        passed_over = None
        while not self._arrived:
            try:
                self._thread.wait()
            except RuntimeError as error:
                # Any other DataLoader sets torch's handler of SIGCHLD, which raises here, once, and names no cause.
                if error is passed_over or not str(error).startswith("DataLoader worker"):
                    raise
                passed_over = error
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


def _death(workers: list[BaseProcess]) -> WorkerDied:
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


def _unchanged(result: Result) -> Result:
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
