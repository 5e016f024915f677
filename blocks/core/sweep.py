"""One pass over many rows while building: on several threads, with a progress bar if it takes long."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from blocks.core.threads import Threads

_ROWS_PER_TASK = 64
_QUIET_SECONDS = 2.0


def sweep(task: Callable[[int], None], count: int, *, workers: int, label: str) -> None:
    """Call `task` on each of `count` rows. The first error, in row order, ends the pass and is raised."""
    width = max(1, min(_ROWS_PER_TASK, count // (4 * max(workers, 1))))
    progress = _Progress(count, label)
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


class _Progress:
    """The bar is made only once it is due: tqdm's finalizers could swallow a Ctrl-C in each short pass."""

    def __init__(self, count: int, label: str) -> None:
        self._count, self._label = count, label
        self._due = time.monotonic() + _QUIET_SECONDS
        self._bar: Any = None

    def show(self, done: int) -> None:
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif time.monotonic() > self._due:
            from tqdm import tqdm

            # Without this tqdm starts a monitoring thread that outlives the bar.
            quiet_bar = type("Bar", (tqdm,), {"monitor_interval": 0})
            self._bar = quiet_bar(total=self._count, initial=done, desc=self._label, leave=False, unit="row")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _on_threads(
    task: Callable[[int], None], count: int, width: int, workers: int, progress: _Progress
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
