"""Worker threads that build a few batches ahead, and share out the samples of each among themselves."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

import torch

from blocks.core.threads import Threads
from blocks.core.types import Run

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


class _Stopped(BaseException):
    """Unwinds a batch that nobody wants any more. `except Exception` must not catch it."""


@dataclass(eq=False)
class _Job:
    task: Callable[[int], None]
    count: int
    indices: Any = field(default_factory=itertools.count)
    hands: int = 0
    errors: dict[int, BaseException] = field(default_factory=dict)


class Crew(Generic[Result]):
    """Gives `make(step, run)` for each step in order, at most `ahead` steps before it is asked for.

    A thread helps with the oldest unfinished batch before it starts another. So the first batch comes as
    soon as it can, a set of one batch still uses every core, and memory does not grow with the workers.
    """

    def __init__(self, make: Callable[[int, Run], Result], steps: range, workers: int, ahead: int) -> None:
        self._make, self._steps, self._ahead = make, steps, ahead
        # Only the workers take this lock. Ctrl-C could leave it held by the caller.
        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._finished: dict[int, tuple[Any, BaseException | None]] = {}
        self._started = self._taken = 0
        self._threads = Threads(workers, "blocks-worker")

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
        result, error = self._finished.pop(place)
        if error is not None:
            raise error
        made: Result = result
        return made

    def _work(self) -> None:
        while not self._threads.stopped:
            (self._next_duty() or self._threads.sleep)()

    def _next_duty(self) -> Callable[[], None] | None:
        with self._changed:
            if self._jobs:
                job = self._jobs[0]
                job.hands += 1
                return lambda: self._help(job)
            if (place := self._started) < min(len(self._steps), self._taken + self._ahead):
                self._started += 1
                return lambda: self._build(place)
        return None

    def _build(self, place: int) -> None:
        try:
            self._finished[place] = self._make(self._steps[place], self._run), None
        except _Stopped:
            # Keeping it would tie the half-built batch into a cycle, through its traceback and this frame.
            return
        except BaseException as error:
            self._finished[place] = None, error
        self._threads.notify()

    def _run(self, task: Callable[[int], None], count: int) -> None:
        job = _Job(task, count, hands=1)
        with self._changed:
            self._jobs.append(job)
        self._threads.wake(count - 1)
        self._help(job)
        with self._changed:
            self._changed.wait_for(lambda: not job.hands)
        if self._threads.stopped:
            raise _Stopped
        if job.errors:
            # Samples are begun in order, so this is the error that one thread alone would have met.
            raise job.errors[min(job.errors)]

    def _help(self, job: _Job) -> None:
        threads = self._threads
        while not (threads.stopped or job.errors) and (index := next(job.indices)) < job.count:
            try:
                job.task(index)
            except BaseException as error:
                job.errors[index] = error
        with self._changed:
            if job in self._jobs:
                self._jobs.remove(job)
            job.hands -= 1
            self._changed.notify_all()
