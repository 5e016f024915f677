"""One pass over many rows while building: on several threads, with a progress bar if it takes long."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_ROWS_PER_TASK = 64
_QUIET_SECONDS = 2.0


def sweep(task: Callable[[int], None], count: int, *, workers: int, label: str) -> None:
    """Call `task` on each of `count` rows. The first error, in row order, ends the pass and is raised."""
    from tqdm import tqdm

    stopped = threading.Event()
    width = max(1, min(_ROWS_PER_TASK, count // (4 * max(workers, 1))))

    def run_from(start: int) -> int:
        rows = range(start, min(start + width, count))
        for row in rows:
            if not stopped.is_set():
                task(row)
        return len(rows)

    # Without this tqdm starts a monitoring thread that outlives the bar.
    quiet_bar = type("Bar", (tqdm,), {"monitor_interval": 0})
    with (
        ThreadPoolExecutor(max(workers, 1), "blocks-sweep") as pool,
        quiet_bar(total=count, desc=label, delay=_QUIET_SECONDS, leave=False, unit="row") as bar,
    ):
        try:
            for done in (pool.map if workers > 1 else map)(run_from, range(0, count, width)):
                bar.update(done)
        finally:
            stopped.set()
