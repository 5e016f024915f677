import threading
import time

import pytest

from blocks.core import threads
from blocks.core.threads import sweep

COUNT = 3000


def threads_of(task):
    seen = []
    sweep(lambda row: seen.append((row, threading.get_ident(), task(row))), COUNT, workers=2, label="")
    assert sorted(row for row, *_ in seen) == list(range(COUNT))
    return {row: thread for row, thread, _ in seen}


def test_brief_tasks_stay_in_the_calling_thread(monkeypatch):
    monkeypatch.setattr(threads, "_SECONDS_TO_SPARE", 60)
    assert set(threads_of(int).values()) == {threading.get_ident()}


def test_the_rows_after_a_long_wait_go_to_threads():
    taken = threads_of(lambda row: row == 100 and time.sleep(threads._SECONDS_TO_SPARE + 0.01))
    assert threading.get_ident() not in {taken[row] for row in range(101, COUNT)}


def test_the_first_error_among_brief_tasks_is_raised():
    with pytest.raises(ValueError, match="row 2000"):
        sweep(lambda row: row >= 2000 and int(f"row {row}"), COUNT, workers=2, label="")
