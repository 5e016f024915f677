"""Code that waits, as on a network mount, gets more threads; unless it is limited, or not safe to share."""

import itertools
import random
import sqlite3
import threading
import time
from collections import defaultdict
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from blocks import CategoryBlock, DataBlock, ImageBlock, IndexSplitter, RegressionBlock
from blocks.core.threads import _Pace, sweep
from blocks.pipeline.sharing import state_of
from tests.training import assert_same, flat, targets_in

WAIT = 0.02


class Reader:
    def __init__(self):
        self.now = self.peak = 0
        self.lock = threading.Lock()

    def __call__(self, number):
        with self.lock:
            self.now += 1
            self.peak = max(self.peak, self.now)
        time.sleep(WAIT)
        with self.lock:
            self.now -= 1
        return np.full((8, 8, 3), int(number), np.uint8)


def slow_images(count, **options):
    reader = Reader()
    block = DataBlock((ImageBlock(8, reader=reader), RegressionBlock), splitter=IndexSplitter([]))
    dls = block.dataloaders(
        [(str(number), float(number)) for number in range(count)], bs=8, seed=0, **options
    )
    building, reader.peak = reader.peak, 0
    return list(dls.train), building, reader.peak


def test_a_slow_reader_has_many_calls_in_flight_and_gives_the_same_batches():
    batches, building, loading = slow_images(200)
    assert building > 16 and loading > 16
    assert_same(batches, slow_images(200, num_workers=50)[0])


def test_a_given_number_of_workers_is_the_limit():
    assert slow_images(24, num_workers=3)[1:] == (3, 3)


def test_threads_that_gain_nothing_are_taken_back(monkeypatch):
    monkeypatch.setattr("blocks.core.threads._Measurement.cores_used", 0.5)
    pace = _Pace(2, 64)

    def measure(seconds):
        return sum(pace.note(seconds, 0.001) for _ in range(max(6, pace.count)))

    assert measure(0.0025) == measure(0.0101) == 0
    assert measure(0.0101) == 28
    assert measure(0.15) == -28
    assert [measure(0.01) for _ in range(20)] == [0] * 20


@pytest.mark.parametrize(("cores_used", "seconds"), [(1.9, [0.01] * 6), (0.5, [0.3] + [0.0025] * 5)])
def test_neither_busy_cores_nor_one_long_wait_add_threads(cores_used, seconds, monkeypatch):
    monkeypatch.setattr("blocks.core.threads._Measurement.cores_used", cores_used)
    pace = _Pace(2, 64)
    assert not any(pace.note(each, 0.002) for each in seconds * 3)


def test_a_process_that_is_suspended_now_and_then_gets_no_more_threads(monkeypatch):
    pace = _Pace(2, 64)
    for cores_used, seconds in [(0.01, [5, 5, *[0.005] * 4]), (1.5, [0.005] * 6)] * 3:
        monkeypatch.setattr("blocks.core.threads._Measurement.cores_used", cores_used)
        assert not any(pace.note(each, 0.002) for each in seconds)


def test_every_row_is_done_once_while_threads_come_and_go():
    turn, done = threading.Lock(), []

    def task(row):
        with turn:
            time.sleep(0.002)
            done.append(row)

    sweep(task, 200, workers=2, label="", most=64)
    assert sorted(done) == list(range(200))


def labels_by(getter, count, **options):
    block = DataBlock((RegressionBlock, RegressionBlock), get_y=getter, splitter=IndexSplitter([]))
    return flat(targets_in(block.dataloaders(list(range(count)), shuffle=False, **options).train))


def test_a_slow_getter_runs_on_many_threads_while_building():
    def thread(number):
        time.sleep(WAIT)
        return threading.get_native_id() % 10_000 * 1000 + number

    labels = labels_by(thread, 200)
    assert [label % 1000 for label in labels] == list(range(200))
    assert len({label // 1000 for label in labels}) > 16
    assert len({label // 1000 for label in labels_by(thread, 12, num_workers=0)}) == 1


def test_a_slow_getter_that_seeks_in_one_file_gives_the_right_labels(tmp_path):
    (tmp_path / "labels").write_bytes(bytes(range(30)))
    with (tmp_path / "labels").open("rb") as file:

        def label(number):
            file.seek(number)
            time.sleep(WAIT / 4)
            return file.read(1)[0]

        assert labels_by(label, 30) == list(range(30))


def test_the_error_of_a_shared_getter_is_that_of_its_first_bad_row():
    def label(number):
        time.sleep(WAIT / 4)
        return "ab"[number % 2] if number < 40 else {}[number]

    with pytest.raises(KeyError, match="40"):
        DataBlock((RegressionBlock, CategoryBlock), get_y=label).dataloaders(list(range(90)))


class Counting:
    calls = 0

    def __call__(self, item):
        Counting.calls += 1


class Labels:
    def __init__(self, held):
        self.held = held

    def of(self, item):
        return self.held


def holding(value):
    return lambda item: value


def numbering(ids):
    return lambda item: ids.setdefault(item, len(ids))


def plotting(item):
    from matplotlib import rcParams

    return rcParams["backend"]


def marked(getter):
    getter.thread_safe = True
    return getter


TABLE = pd.DataFrame({"label": [1, 2]})


@pytest.mark.parametrize(
    ("getter", "is_shared"),
    [
        (lambda item: Path(item).parent.name, True),
        (lambda item: TABLE.label[0], True),
        (holding({str(number): [number] for number in range(10_000)}), True),
        (partial(lambda item, root: root / item, root=Path("a")), True),
        (Labels(np.arange(3)).of, True),
        (lru_cache(lambda item: item), True),
        (holding(sqlite3.connect(":memory:")), False),
        (Labels({"main": threading.local()}).of, False),
        (holding(iter([1, 2])), False),
        (numbering({}), False),
        (defaultdict(itertools.count().__next__).__getitem__, False),
        (Counting(), False),
        (marked(Counting()), True),
        (plotting, False),
        (lambda item: pytest.approx(1), False),
        (lambda item: random.random(), False),
        (lambda item: np.random.rand(), False),
    ],
)
def test_a_getter_is_shared_only_if_it_holds_no_resource_and_keeps_no_state(getter, is_shared):
    before = state_of(getter)
    getter("a/b")
    assert (before is not None and before == state_of(getter)) == is_shared
