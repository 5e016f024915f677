"""Fetches remote files and a table's chunks ahead of their batches, on threads of its own that only wait."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

import numpy as np

from blocks.core.threads import Threads
from blocks.io.blob import Blob
from blocks.loader.plan import Batches
from blocks.pipeline.dataset import Dataset, in_parts

Item = TypeVar("Item")

_MOST_BYTES_AHEAD = 256 << 20
_MOST_CHUNKS_AHEAD = 16
# A disk answers so soon that a chunk on it is read only a quarter as far ahead.
_LOCAL_WEIGHT = 4
_BYTES_IN_FLIGHT, _LEAST_THREADS = 64 << 20, 4
# Of files, this many batches are ahead, or this many for each thread.
_ROUNDS_AHEAD = 4


@dataclass(frozen=True)
class _Request:
    first: int
    last: int
    """The steps from which and until which it is held."""
    nbytes: int
    """What it counts as, which for a small one is more than its size."""
    fetch: Callable[[], object]
    blob: Blob | None = None


class ReadAhead:
    """Holds what each step reads, from some time before that step until it is `done`.

    A fetch that fails is passed over. The batch then reads for itself, and its error names the row.
    """

    def __init__(self, first: _Request, others: Iterator[_Request], start: int, threads: int) -> None:
        self._next: _Request | None = first
        self._requests = others
        self._threads = Threads(threads, "blocks-reader")
        # Only the readers and the workers take this lock. Ctrl-C could leave it held by the caller.
        self._lock = threading.Lock()
        self._start = self._oldest = start
        self._done: set[int] = set()
        self._in_flight: Counter[int] = Counter()
        self._bytes: Counter[int] = Counter()
        """By the first step that needs them."""
        self._bytes_ahead = 0
        self._held: defaultdict[int, list[object]] = defaultdict(list)
        """By the last step that needs them."""

    @classmethod
    def of(
        cls, dataset: Dataset, batches: Batches, steps: range, seed: int, epoch: int, threads: int
    ) -> Self | None:
        """`None` if these steps have nothing to fetch."""
        if not dataset.has_remote_files and dataset.chunks is None:
            return None
        requests = _requests(
            dataset, batches, steps, seed, epoch, _ROUNDS_AHEAD * max(threads, len(batches[0]))
        )
        if dataset.chunks is not None and not dataset.has_remote_files:
            # Reading a chunk takes several times its size, which the allocator then keeps for that thread.
            threads = min(
                threads, max(_LEAST_THREADS, _BYTES_IN_FLIGHT // int(dataset.chunks.nbytes.max(initial=1)))
            )
        return None if (first := next(requests, None)) is None else cls(first, requests, steps.start, threads)

    def during(self, items: Iterator[Item], on_ready: Callable[[], None]) -> Generator[Item, None, None]:
        """Give `items`, reading ahead meanwhile."""
        return self._threads.during(partial(self._work, on_ready), items)

    def is_ready(self, step: int) -> bool:
        # In this order, since a request is counted before the next one takes its place.
        coming = self._next
        return (coming is None or coming.first > step) and not self._in_flight[step]

    def done(self, step: int) -> None:
        """In a worker. Steps end in any order, and an earlier one may still need what this one read."""
        with self._lock:
            self._done.add(step)
            while self._oldest in self._done:
                self._done.remove(self._oldest)
                self._held.pop(self._oldest, None)
                self._in_flight.pop(self._oldest, None)
                self._bytes_ahead -= self._bytes.pop(self._oldest, 0)
                self._oldest += 1
        self._threads.wake(1)

    def _work(self, on_ready: Callable[[], None]) -> None:
        try:
            while not self._threads.stopped:
                if (request := self._admitted()) is None:
                    self._threads.sleep()
                    continue
                # There may be room for another, and only a reader that finds none stays asleep.
                self._threads.wake(1)
                self._fetch(request)
                if self.is_ready(request.first):
                    on_ready()
        finally:
            # To let go runs finalizers, which must not happen in the thread that Ctrl-C is raised in.
            with self._lock:
                self._next = None
                self._in_flight.clear()
                self._held.clear()
            on_ready()

    def _admitted(self) -> _Request | None:
        with self._lock:
            request = self._next
            if request is None or (request.first > self._oldest and self._bytes_ahead >= _MOST_BYTES_AHEAD):
                return None
            # Later chunks would take the network from those that the first batch is waiting for.
            if request.blob is None and request.first > self._start and self._in_flight[self._start]:
                return None
            self._in_flight[request.first] += 1
            self._charge(request.first, request.nbytes)
            self._next = next(self._requests, None)
            return request

    def _fetch(self, request: _Request) -> None:
        held, size = None, 0
        with suppress(Exception):
            held = request.fetch()
            size = 0 if request.blob is None else request.blob.size()
        with self._lock:
            self._held[request.last].append(held)
            self._charge(request.first, max(0, size - request.nbytes))
            self._in_flight[request.first] -= 1

    def _charge(self, step: int, nbytes: int) -> None:
        self._bytes[step] += nbytes
        self._bytes_ahead += nbytes


def _requests(
    dataset: Dataset, batches: Batches, steps: range, seed: int, epoch: int, files_ahead: int
) -> Iterator[_Request]:
    """In the order of their first steps."""
    chunks = sorted(_chunk_requests(dataset, batches, steps), key=lambda each: -each.first)
    for step in steps if dataset.has_remote_files else ():
        while chunks and chunks[-1].first <= step:
            yield chunks.pop()
        for blob in dataset.remote_blobs(batches[step], seed, epoch):
            yield _Request(step, step, _MOST_BYTES_AHEAD // files_ahead + 1, blob.hold, blob)
    yield from reversed(chunks)


def _chunk_requests(dataset: Dataset, batches: Batches, steps: range) -> Iterator[_Request]:
    if (chunks := dataset.chunks) is None:
        return
    first, last = np.full(len(chunks.nbytes), steps.stop), np.full(len(chunks.nbytes), -1)
    place = int(batches.bounds[steps.start])
    for part in in_parts(batches.indices[place : batches.bounds[steps.stop]]):
        numbers = chunks.of(part % len(dataset))
        at = np.searchsorted(batches.bounds, np.arange(place, place + len(part)), "right") - 1
        np.minimum.at(first, numbers, at)
        np.maximum.at(last, numbers, at)
        place += len(part)
    for chunk in np.flatnonzero(last >= 0).tolist():
        nbytes = max(_MOST_BYTES_AHEAD // _MOST_CHUNKS_AHEAD, int(chunks.nbytes[chunk]))
        nbytes *= 1 if chunks.is_remote else _LOCAL_WEIGHT
        yield _Request(int(first[chunk]), int(last[chunk]), nbytes, partial(dataset.fetch_chunk, chunk))
