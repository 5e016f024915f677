"""The program in each side's process: it builds a loader and times it, as the harness tells it to."""

import importlib
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from time import perf_counter
from typing import Any

import torch

from benchmarks.batches import Layout, verify
from benchmarks.steps import STEPS


def timed_round(
    advance: Callable[[], object],
    finish: Callable[[], object],
    seconds: float,
    stride: int,
    clock: Callable[[], float] = perf_counter,
) -> tuple[int, float]:
    """How many batches came, and in what time: whole strides, until `seconds` have passed.

    Worker processes deliver together, so any other count would credit or charge a part of their cycle.
    """
    batches, start = 0, clock()
    while not batches or clock() - start < seconds:
        for _ in range(stride):
            advance()
        batches += stride
    finish()
    return batches, clock() - start


class Runner:
    """Reads one loader as an endless stream: a round goes on where the last one stopped."""

    def __init__(self) -> None:
        self._step: Callable[[Any], object] = lambda batch: None

    def load(self, function: str, arguments: dict[str, Any]) -> None:
        """Import a side and take its inputs, neither of which is timed."""
        module, name = function.rsplit(".", 1)
        self._build = getattr(importlib.import_module(f"benchmarks.sides.{module}"), name)
        self._arguments = arguments

    def start(self, layout: Layout | None) -> tuple[float, float]:
        """The seconds that building takes, and those from then to the first batch, which is verified."""
        start = perf_counter()
        loader: Iterable[Any] = self._build(**self._arguments)
        built = perf_counter()
        self._stream: Iterator[Any] = chain.from_iterable(repeat(loader))
        first = next(self._stream)
        _wait_for_device()
        seconds = built - start, perf_counter() - built
        if layout:
            verify(first, layout)
        return seconds

    def train(self, step: str, device: str) -> None:
        """From now on, every batch goes through a training step."""
        self._step = STEPS[step](device)

    def skip(self, batches: int) -> None:
        for batch in islice(self._stream, batches):
            self._step(batch)

    def round(self, seconds: float, stride: int) -> tuple[float, float]:
        """Batches a second, and the seconds that one step took."""
        in_steps = 0.0

        def advance() -> None:
            nonlocal in_steps
            batch = next(self._stream)
            start = perf_counter()
            self._step(batch)
            in_steps += perf_counter() - start

        batches, elapsed = timed_round(advance, _wait_for_device, seconds, stride)
        return batches / elapsed, in_steps / batches


def _wait_for_device() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def serve() -> None:
    # Libraries print, so the replies get a descriptor of their own.
    orders, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    runner = Runner()
    while orders.peek(1):
        method, arguments = pickle.load(orders)
        pickle.dump(getattr(runner, method)(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
