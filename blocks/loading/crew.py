"""Worker threads that build a few batches ahead, and share out the samples of each among themselves."""

import atexit
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from blocks.core.types import Run
from blocks.loading.inner_threads import one_inner_thread

Result = TypeVar("Result")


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
        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._finished: dict[int, tuple[Any, BaseException | None]] = {}
        self._started = self._taken = 0
        self._stopped = False
        self._threads = [
            threading.Thread(target=self._work, name="blocks-worker", daemon=True) for _ in range(workers)
        ]

    def results(self) -> Generator[Result, None, None]:
        # A thread that is still inside native code when the interpreter shuts down aborts the process.
        atexit.register(self._stop)
        try:
            for thread in self._threads:
                thread.start()
            for place in range(len(self._steps)):
                yield self._take(place)
        finally:
            # If the exit hook came first, the interpreter is being torn down and its modules are gone.
            if not self._stopped:
                self._stop()
                atexit.unregister(self._stop)

    def _take(self, place: int) -> Result:
        with self._changed:
            # The time-out lets Ctrl-C through on Windows, where a plain wait cannot be interrupted.
            while place not in self._finished:
                self._changed.wait(timeout=1)
            self._taken += 1
            self._changed.notify_all()
            result, error = self._finished.pop(place)
        if error is not None:
            raise error
        made: Result = result
        return made

    def _stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        # The garbage collector may close an abandoned pass from one of its own workers.
        if threading.current_thread() not in self._threads:
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join()
        self._finished.clear()

    def _work(self) -> None:
        with one_inner_thread():
            while duty := self._next_duty():
                duty()
                del duty

    def _next_duty(self) -> Callable[[], None] | None:
        with self._changed:
            while not self._stopped:
                if self._jobs:
                    job = self._jobs[0]
                    job.hands += 1
                    return lambda: self._help(job)
                if (place := self._started) < min(len(self._steps), self._taken + self._ahead):
                    self._started += 1
                    return lambda: self._build(place)
                self._changed.wait()
        return None

    def _build(self, place: int) -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = self._make(self._steps[place], self._run), None
        except _Stopped:
            # Keeping it would tie the half-built batch into a cycle, through its traceback and this frame.
            return
        except BaseException as error:
            outcome = None, error
        with self._changed:
            if not self._stopped:
                self._finished[place] = outcome
            self._changed.notify_all()

    def _run(self, task: Callable[[int], None], count: int) -> None:
        job = _Job(task, count, hands=1)
        with self._changed:
            self._jobs.append(job)
            self._changed.notify_all()
        self._help(job)
        with self._changed:
            self._changed.wait_for(lambda: not job.hands)
        if self._stopped:
            raise _Stopped
        if job.errors:
            # Samples are begun in order, so this is the error that one thread alone would have met.
            raise job.errors[min(job.errors)]

    def _help(self, job: _Job) -> None:
        while not (self._stopped or job.errors) and (index := next(job.indices)) < job.count:
            try:
                job.task(index)
            except BaseException as error:
                job.errors[index] = error
        with self._changed:
            if job in self._jobs:
                self._jobs.remove(job)
            job.hands -= 1
            self._changed.notify_all()
