"""What a build finds in each row's file, such as its header, kept in the cache folder for later builds."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from inspect import get_annotations

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from blocks.core.threads import sweep
from blocks.core.types import Ints
from blocks.io.blob import Blob, version_of, wait_until_settled
from blocks.io.shelf import Shelf

_LEAST_ROWS_PER_ENTRY = 64
_USUAL_ENTRIES = 1024


@dataclass(frozen=True)
class Persistence:
    """Says that a task runs none of the user's code, and that its result follows from one file's bytes."""

    name: str
    """All else that shapes the result."""
    blob: Callable[[int], Blob | None]
    """A row's file, if it has one."""
    type: type
    """That of the results to keep: a frozen dataclass or a named tuple, of values that msgspec can encode."""
    given: Callable[[int], str] = lambda row: ""
    """What shapes the result of one row alone, such as the size of a mask's image."""


class PersistentResults:
    """A task that takes its results from a shelf, and puts them there, for a run of rows at a time.

    Each process goes through the runs in an order of its own, and looks for each just before it would start on
    it. So ranks that share a folder share the work, and none waits for another.
    """

    def __init__(
        self, task: Callable[[int], object], persistence: Persistence, shelf: Shelf, count: int
    ) -> None:
        self._task, self._persistence, self._shelf = task, persistence, shelf
        self._files = np.zeros(count, np.uint64)
        """A hash of each row's file and its version, or 0 if it has none."""
        self._lock = threading.Lock()
        self._open: dict[int, _Run] = {}
        self._distinct: dict[object, object] = {}

    def plan(self, bounds: Ints | None, workers: int, most: int) -> Ints:
        """Look at every file's stamp. It gives the `(start, stop)` of each run, in the order to take them."""
        count = len(self._files)
        usual = max(_LEAST_ROWS_PER_ENTRY, 1 << (count // _USUAL_ENTRIES).bit_length())
        starts = {0, count}

        def look(row: int) -> None:
            if (blob := self._persistence.blob(row)) is not None and (stamp := blob.stamp()):
                wait_until_settled(stamp)
                name = xxh3_64_intdigest(blob.key.encode(errors="surrogatepass"))
                self._files[row] = xxh3_64_intdigest(
                    ascii((version_of(stamp), self._persistence.given(row))).encode(), seed=name
                )
                # The names say where a run starts, so a file that comes or goes changes only its own run.
                if not name % usual:
                    starts.add(row)

        sweep(look, count, workers=min(workers, 1), label="Looking at files", most=most)
        self._bounds = np.array(sorted(starts)) if bounds is None else bounds
        return np.random.default_rng().permutation(np.stack([self._bounds[:-1], self._bounds[1:]], axis=1))

    def __call__(self, row: int) -> object:
        number = int(self._bounds.searchsorted(row, "right")) - 1
        start, stop = self._bounds[number : number + 2].tolist()
        with self._lock:
            run = self._open.get(number) or self._open.setdefault(number, self._fetched(start, stop))
        if (result := run.results[row - start]) is None:
            result = self._task(row)
            if self._files[row] and isinstance(result, self._persistence.type):
                run.results[row - start], run.has_news = result, True
        with self._lock:
            run.left -= 1
            is_last = not run.left and self._open.pop(number) is run
        if is_last and run.has_news:
            self._shelf.put(run.key, msgspec.msgpack.encode(run.results))
        return result

    def _fetched(self, start: int, stop: int) -> "_Run":
        kind = self._persistence.type
        files = xxh3_128_hexdigest(self._files[start:stop].tobytes())
        key = f"{self._persistence.name}\n{list(get_annotations(kind))}\n{files}"
        if (stored := self._shelf.get(key)) is None:
            return _Run(key, [None] * (stop - start), stop - start)
        results = msgspec.msgpack.decode(stored, type=list[kind | None])  # type: ignore[valid-type]
        return _Run(key, [self._distinct.setdefault(each, each) for each in results], stop - start)


@dataclass
class _Run:
    key: str
    results: list[object]
    """`None` for a row that is still to be done, or that failed, or that has no file."""
    left: int
    has_news: bool = False
