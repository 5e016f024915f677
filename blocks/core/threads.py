"""Threads that Ctrl-C can always stop, and `sweep`, which runs them over many rows with a progress bar."""

import _thread
import atexit
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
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


class Threads:
    """`count` threads that each call `work` once. It must return soon after `stopped` is set."""

    def __init__(self, count: int, name: str) -> None:
        self.stopped = False
        self._count, self._name, self._process = count, name, os.getpid()
        self._to_threads: SimpleQueue[None] = SimpleQueue()
        self._to_caller: SimpleQueue[None] = SimpleQueue()
        self._own: set[int | None] = set()
        self._is_running = self._has_exited = False
        self._errors: list[BaseException] = []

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
        if self._errors:
            raise self._errors[0]
        self._wait_a_moment()

    def notify(self) -> None:
        """End the caller's `wait`."""
        if self._to_caller.empty():
            self._to_caller.put(None)

    def sleep(self) -> None:
        """In a thread: wait for `wake`, or until the threads are stopped."""
        self._to_threads.get()

    def wake(self, count: int) -> None:
        """End the `sleep` of `count` threads, or of as many as there are."""
        for _ in range(min(count, self._count - self._to_threads.qsize())):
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
        ended: SimpleQueue[None] = SimpleQueue()

        def run() -> None:
            self._own.add(_thread.get_ident())
            try:
                work()
            except BaseException as error:
                self._errors.append(error)
                self.notify()
            # The next sleeper learns of the stop in this way.
            self._to_threads.put(None)
            ended.put(None)

        threads: list[threading.Thread] = []
        try:
            while len(threads) < self._count and not self.stopped:
                thread = threading.Thread(target=run, name=self._name, daemon=True)
                thread.start()
                threads.append(thread)
        except RuntimeError as error:
            self._errors.append(error)
        for _ in threads:
            ended.get()
        # `join` would enter this thread in `threading.enumerate()` for good.
        while any(thread.is_alive() for thread in threads):
            time.sleep(0)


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


_ROWS_PER_TASK = 64
_QUIET_SECONDS = 2.0


def sweep(task: Callable[[int], object], count: int, *, workers: int, label: str) -> None:
    """Call `task` on each of `count` rows. The first error, in row order, ends the pass and is raised."""
    width = max(1, min(_ROWS_PER_TASK, count // (4 * max(workers, 1))))
    progress = Progress(count, label)
    try:
        if workers > 1 and count > 1:
            _on_threads(task, count, width, min(workers, count), progress)
            return
        for start in range(0, count, width):
            progress.show(start)
            for row in range(start, min(start + width, count)):
                task(row)
    finally:
        progress.close()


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


def _on_threads(
    task: Callable[[int], object], count: int, width: int, workers: int, progress: Progress
) -> None:
    threads = Threads(workers, "blocks-sweep")
    starts = iter(range(0, count, width))
    done: list[int] = []
    errors: dict[int, BaseException] = {}
    idle: list[None] = []

    def work() -> None:
        row = 0
        try:
            for start in starts:
                for row in range(start, min(start + width, count)):
                    # The rows before a failed one still run, because one of them may fail too.
                    if threads.stopped or (errors and row > min(errors)):
                        return
                    task(row)
                done.append(start)
        except BaseException as error:
            errors[row] = error
        finally:
            idle.append(None)
            threads.notify()

    def waits() -> Iterator[None]:
        while len(idle) < workers:
            threads.wait()
            progress.show(min(len(done) * width, count))
        yield

    list(threads.during(work, waits()))
    if errors:
        raise errors[min(errors)]
