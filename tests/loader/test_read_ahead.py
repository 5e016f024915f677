"""Single files on a server are fetched ahead of their batches, many at a time and within a budget."""

import threading
import time
from itertools import islice

import pytest

from blocks import DataError, DataWarning, get_image_files
from blocks.core.types import run_in_turn
from blocks.io.remote import RemoteBlob
from blocks.loader.epoch import _FetchingAhead
from tests.training import assert_same, number_of, numbered_photos, targets_in, write_photos

COUNT = 80


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), COUNT)


@pytest.fixture
def remote(files, s3):
    return sorted(get_image_files(s3.upload(files[0].parent), storage_options=s3.options), key=number_of)


def train(files, **options):
    return numbered_photos(files, 0, **{"bs": 8, "seed": 0, "cache": False, **options}).train


@pytest.fixture
def in_flight(monkeypatch):
    """How many reads were under way as each began."""
    read, running, counts = RemoteBlob._fetch, set(), []

    def counting(blob, *span):
        running.add(threading.get_ident())
        counts.append(len(running))
        try:
            return read(blob, *span)
        finally:
            running.discard(threading.get_ident())

    monkeypatch.setattr(RemoteBlob, "_fetch", counting)
    return counts


def test_one_worker_does_not_limit_the_requests_in_flight(files, remote, s3, in_flight):
    s3.delay = 0.05
    loader = train(remote, num_workers=1)
    assert max(in_flight) > 16
    in_flight.clear()
    assert_same(list(loader), list(train(files)))
    assert len(in_flight) == COUNT and max(in_flight) > 16


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"num_workers": 2, "worker_type": "process"}])
def test_any_workers_fetch_each_file_once(files, remote, s3, options):
    loader = train(remote, **options)
    s3.reset()
    assert_same(list(loader), list(train(files)))
    assert len(s3.requests) == COUNT


def test_a_worker_process_fetches_its_next_batch_with_this_one(remote, s3):
    stage = _FetchingAhead(train(remote)._epoch(0), range(4), workers=2)
    s3.reset()
    stage(0, run_in_turn)
    stage.coming[2].result()
    assert len(s3.requests) == 2 * 8
    stage(2, run_in_turn)
    assert len(s3.requests) == 2 * 8


def test_what_is_ahead_is_bounded_and_its_threads_end_with_the_pass(remote, s3, monkeypatch):
    monkeypatch.setattr("blocks.loader.read_ahead._MOST_BYTES_AHEAD", 1)
    batches = iter(train(remote, num_workers=1))
    s3.reset()
    next(batches)
    time.sleep(0.2)
    # The one that was given, three that are ready, and the one that comes next.
    assert len(s3.requests) <= 5 * 8
    batches.close()
    assert not [thread for thread in threading.enumerate() if thread.name == "blocks-reader"]


def test_neither_cached_nor_skipped_rows_are_fetched(remote, s3):
    first = train(remote, cache="auto")
    list(islice(first, 7))
    resumed = train(remote, cache="auto")
    resumed.load_state_dict(first.state_dict())
    for expected in (3 * 8, 7 * 8, 0):
        s3.reset()
        list(resumed)
        assert len(s3.requests) == expected


def test_a_file_that_is_gone_is_named_or_skipped(remote, s3):
    raising, skipping = train(remote), train(remote, on_error="skip")
    s3.delete(str(remote[17]))
    with pytest.raises(DataError, match="17.jpg"):
        list(raising)
    with pytest.warns(DataWarning, match="17.jpg"):
        assert [len(batch) for batch in targets_in(skipping)] == [8] * 10
