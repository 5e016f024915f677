"""Threads that Ctrl-C can always stop, and `sweep`, which runs them over many rows with a progress bar."""

import _thread
import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from operator import length_hint
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

# Ctrl-C is raised in the main thread between any two steps of Python code. Inside `Thread.start` or a
# `Condition` it can leave a lock held, and inside a finalizer, such as the one that every `Thread` has, it is
# printed and dropped. So the caller only sets flags and uses `SimpleQueue`, whose calls are single steps.

Item = TypeVar("Item")

# A wait ends this often, because on Windows a signal does not end it.
_SECONDS_PER_WAIT = 0.1
# A thread that is stuck in the user's code is left behind after this long.
_MOST_SECONDS_TO_STOP = 5
LEAST_WAIT = 0.002
"""Seconds. Shorter waits are mostly for the interpreter lock."""
_LEAST_TASKS = 6
_LEAST_GAIN = 1.2
_BUSY_SHARE = 0.6


class Threads:
    """`count` threads that each call `work` once. It must return soon after `stopped` is set.

    While the tasks that are given to `timed` mostly wait, as on a network mount, there are up to `most` of them.
    """

    def __init__(self, count: int, name: str, most: int = 0) -> None:
        self.stopped = self.have_ended = False
        self._name, self._process = name, os.getpid()
        self._pace = _Pace(count, most)
        self._to_supervisor: SimpleQueue[bool] = SimpleQueue()
        """True when a thread has ended, and False when more are wanted."""
        self._spare: deque[bool] = deque()
        self._to_threads: SimpleQueue[None] = SimpleQueue()
        self._to_caller: SimpleQueue[None] = SimpleQueue()
        self._own: set[int | None] = set()
        self._is_running = self._has_exited = False
        self._errors: list[BaseException] = []

    @property
    def count(self) -> int:
        return self._pace.count

    def timed(self, task: Callable[[int], object]) -> Callable[[int], object]:
        """`task`, for the calling thread to run several times on end."""
        pace = self._pace
        if not pace.can_grow:
            return task
        ended, used = time.perf_counter(), time.thread_time()

        def run(index: int) -> None:
            nonlocal ended, used
            task(index)
            begun, ended = ended, time.perf_counter()
            if ended - begun < LEAST_WAIT:
                pace.tasks.quick += 1
                return
            before, used = used, time.thread_time()
            change = pace.note(ended - begun, used - before)
            self._spare.extend([True] * -change)
            if change > 0:
                self._to_supervisor.put(False)

        return run

    def is_spare(self) -> bool:
        """In a thread: whether it is one too many, and has to end."""
        if self._spare:
            with suppress(IndexError):
                return self._spare.pop()
        return False

    def during(self, work: Callable[[], None], items: Iterator[Item]) -> Generator[Item, None, None]:
        """Give `items`, with the threads running from the first until however they end."""
        try:
            try:
                # A thread that is still inside native code when the interpreter shuts down aborts the process.
                atexit.register(self._stop_at_exit)
                _thread.start_new_thread(self._supervise, (work,))
                yield from items
            finally:
                self._stop()
        except KeyboardInterrupt:
            # It may have fallen in the stopping itself.
            self._stop()
            raise

    def wait(self) -> None:
        """In the caller: wait for `notify`, or for a moment. Raises what kept a thread from working."""
        self.raise_error()
        self._wait_a_moment()

    def raise_error(self) -> None:
        if self._errors:
            raise self._errors[0]

    def notify(self) -> None:
        """End the caller's `wait`."""
        if self._to_caller.empty():
            self._to_caller.put(None)

    def sleep(self) -> None:
        """In a thread: wait for `wake`, or until the threads are stopped."""
        self._to_threads.get()

    def wake(self, count: int) -> None:
        """End the `sleep` of `count` threads, or of as many as there are."""
        for _ in range(min(count, self.count - self._to_threads.qsize())):
            self._to_threads.put(None)

    def _stop(self) -> None:
        # If the exit hook came first, the interpreter is being torn down and its modules are gone.
        if self._has_exited:
            return
        self.stopped = True
        self._to_threads.put(None)
        # The garbage collector may close an abandoned pass from one of its own threads, or in a fork.
        if self._is_running and _thread.get_ident() not in self._own and os.getpid() == self._process:
            deadline = time.monotonic() + _MOST_SECONDS_TO_STOP
            while self._is_running and time.monotonic() < deadline:
                self._wait_a_moment()
        if not self._is_running:
            atexit.unregister(self._stop_at_exit)

    def _stop_at_exit(self) -> None:
        self._stop()
        self._has_exited = True

    def _wait_a_moment(self) -> None:
        with suppress(Empty):
            self._to_caller.get(timeout=_SECONDS_PER_WAIT)

    def _supervise(self, work: Callable[[], None]) -> None:
        self._own.add(_thread.get_ident())
        # This is set before `stopped` is read, so either `_stop` waits or no thread starts.
        self._is_running = True
        try:
            self._run_all(work)
        finally:
            del work
            self._is_running = False
            self.notify()

    def _run_all(self, work: Callable[[], None]) -> None:
        def run() -> None:
            self._own.add(_thread.get_ident())
            try:
                work()
            except BaseException as error:
                self._errors.append(error)
                self.notify()
            # The next sleeper learns of the stop in this way.
            self._to_threads.put(None)
            self._to_supervisor.put(True)

        threads: list[threading.Thread] = []
        running = 0
        while True:
            try:
                while len(threads) < self._pace.started and not self.stopped:
                    thread = threading.Thread(target=run, name=self._name, daemon=True)
                    thread.start()
                    threads.append(thread)
                    running += 1
            except RuntimeError as error:
                self._pace.started = len(threads)
                self._errors.append(error)
            if not running:
                break
            running -= self._to_supervisor.get()
        self.have_ended = True
        # `join` would enter this thread in `threading.enumerate()` for good.
        while any(thread.is_alive() for thread in threads):
            time.sleep(0)


@dataclass
class _Measurement:
    quick: int = 0
    """The tasks that were too short to have waited."""
    slow: int = 0
    waiting: int = 0
    """Those of the slow ones that mostly waited."""
    seconds: float = 0.0
    busy: float = 0.0
    begun: tuple[float, float] = field(default_factory=lambda: (time.perf_counter(), time.process_time()))

    @property
    def cores_used(self) -> float:
        """By the whole process."""
        return (time.process_time() - self.begun[1]) / max(time.perf_counter() - self.begun[0], 1e-6)


class _Pace:
    """How many threads keep `count` cores busy.

    A wait for the interpreter lock or for a core looks like one for a disk. But it grows with the threads, so a
    rise that gains no speed is taken back.
    """

    def __init__(self, count: int, most: int) -> None:
        self.count = self.started = self._cores = count
        self.can_grow = most > count
        self.tasks = _Measurement()
        self._most = most
        self._lock = threading.Lock()
        self._least_tasks = _LEAST_TASKS
        self._was_idle = False
        self._trial: tuple[int, float] | None = None
        """The count and the tasks per second before a rise that has not proved itself yet."""

    def note(self, seconds: float, busy: float) -> int:
        """Count a slow task, and say how many threads are to start, or with a minus to end."""
        with self._lock:
            tasks = self.tasks
            tasks.slow += 1
            tasks.waiting += mostly_waits(seconds, busy, 1)
            tasks.seconds += seconds
            tasks.busy += busy
            if tasks.slow < max(self._least_tasks, self.count):
                return 0
            change = self._wanted(tasks) - self.count
            self.tasks = _Measurement()
            self.count += change
            self.started += max(change, 0)
            return change

    def _wanted(self, tasks: _Measurement) -> int:
        speed = self.count * tasks.slow / tasks.seconds
        trial, self._trial = self._trial, None
        if trial is not None and speed < _LEAST_GAIN * trial[1]:
            self._least_tasks = 8 * max(self._least_tasks, self.count)
            return trial[0]
        # One long wait, as for an import, says nothing of the tasks to come.
        is_usual = 2 * tasks.waiting > tasks.slow and mostly_waits(
            tasks.seconds, tasks.busy, tasks.slow + tasks.quick
        )
        # A process that was suspended, as by Ctrl-Z or a laptop's sleep, seems idle too, but only once.
        was_idle, self._was_idle = self._was_idle, is_usual and tasks.cores_used <= _BUSY_SHARE * self._cores
        if not (was_idle and self._was_idle):
            return self.count
        # Half as many again, because the waits are not all alike.
        wanted = int(min(self._most, 1.5 * self._cores * tasks.seconds / max(tasks.busy, 1e-6)))
        if wanted < min(1.5 * self.count, self._most) or wanted == self.count:
            return self.count
        self._trial = self.count, speed
        return wanted


def mostly_waits(seconds: float, busy: float, tasks: int) -> bool:
    """Of some tasks that took `seconds` in all, and used a core for `busy` of them."""
    return seconds - busy > max(busy, LEAST_WAIT * tasks)


def interruptible(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """`items`, without losing a Ctrl-C that comes while `break` closes them, which Python does in a finalizer."""
    try:
        for item in items:  # noqa: UP028 - `yield from` would close them outside the `try` below
            yield item
    except GeneratorExit:
        try:
            items.close()
            return
        except KeyboardInterrupt:
            # Its traceback may hold inner generators, whose finalizers have to run before it is sent again.
            pass
        # From this thread, it would be raised before the finalizer has returned.
        _thread.start_new_thread(_thread.interrupt_main, ())
    except BaseException:
        items.close()
        raise


_ROWS_PER_UPDATE = 64
_QUIET_SECONDS = 2.0
# Threads that make short system calls pass the interpreter lock to and fro, which takes about this long for a row.
_BRIEF_SECONDS = 50e-6
# An import or a garbage collection among brief tasks may take this long.
_SECONDS_TO_SPARE = 0.15
_LEAST_BRIEF_ROWS = 2048


def sweep(
    task: Callable[[int], object], count: int, *, workers: int, label: str, most: int = 0, unit: str = "row"
) -> None:
    """Call `task` on each of `count` rows. The first error, in row order, ends the pass and is raised.

    Tasks that mostly wait get up to `most` threads. Many very brief ones get none, which is faster.
    """
    if workers and max(workers, most) > 1 and count > 1:
        with closing(Progress(count, label, unit)) as progress:
            done = _while_brief(task, count, progress) if count >= _LEAST_BRIEF_ROWS else 0
            if left := range(done, count):
                threads = Threads(min(workers, len(left)), "blocks-sweep", min(most, len(left)))
                _on_threads(task, left, threads, progress)
        return
    width = max(1, min(_ROWS_PER_UPDATE, count // 4))
    with closing(with_progress(range(0, count, width), label, unit)) as starts:
        for start in starts:
            for row in range(start, min(start + width, count)):
                task(row)


class Progress:
    """The bar is made only once it is due: tqdm's finalizers could swallow a Ctrl-C in each short pass."""

    def __init__(self, count: int | None, label: str, unit: str = "row") -> None:
        self._count, self._label, self._unit = count, label, unit
        self._due = time.monotonic() + _QUIET_SECONDS
        self._bar: Any = None

    def show(self, done: int) -> None:
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif time.monotonic() > self._due:
            from tqdm import tqdm

            # Without this tqdm starts a monitoring thread that outlives the bar.
            quiet_bar = type("Bar", (tqdm,), {"monitor_interval": 0})
            self._bar = quiet_bar(
                total=self._count, initial=done, desc=self._label, leave=False, unit=self._unit
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def with_progress(starts: range, label: str, unit: str = "row") -> Generator[int, None, None]:
    """`starts`, each of which is the number of rows that are done."""
    with closing(Progress(starts.stop, label, unit)) as progress:
        for start in starts:
            progress.show(start)
            yield start


def _while_brief(task: Callable[[int], object], count: int, progress: Progress) -> int:
    """Run tasks in turn for as long as they are brief on average, and say how many that were."""
    clock = time.perf_counter
    due = clock() + _SECONDS_TO_SPARE
    for start in range(0, count, _ROWS_PER_UPDATE):
        progress.show(start)
        for row in range(start, min(start + _ROWS_PER_UPDATE, count)):
            task(row)
            if clock() > due + row * _BRIEF_SECONDS:
                return row + 1
    return count


def _on_threads(task: Callable[[int], object], left: range, threads: Threads, progress: Progress) -> None:
    rows = iter(left)
    errors: dict[int, BaseException] = {}

    def work() -> None:
        row, timed = 0, threads.timed(task)
        try:
            for row in rows:
                # The rows before a failed one still run, because one of them may fail too.
                if threads.stopped or (errors and row > min(errors)):
                    return
                timed(row)
                if threads.is_spare():
                    return
        except BaseException as error:
            errors[row] = error

    def waits() -> Iterator[None]:
        while not threads.have_ended:
            threads.wait()
            progress.show(left.stop - length_hint(rows))
        threads.raise_error()
        yield

    # A task sees the caller's context variables, such as the storage of a build, on any thread.
    context = copy_context()
    list(threads.during(lambda: context.copy().run(work), waits()))
    if errors:
        raise errors[min(errors)]
