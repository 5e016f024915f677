"""Sources that are read by chunks: the order alone, and then Parquet files on a server."""

import pickle
import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks import DataWarning
from blocks.loader.chunked import Chunked
from blocks.loader.order import Bucketed, Repeated, Sequential, Shuffled, Weighted
from blocks.loader.plan import EarlierRun, Plan
from blocks.sources.shards import Chunks
from tests.loader.sorted_table import CLASSES, PER_CLASS, ROWS, from_shards, numbers_in, write_shards
from tests.training import as_rank, assert_same, flat


def chunked(order, sizes, lanes):
    return Chunked(order, Chunks(np.cumsum([0, *sizes]), np.array(sizes)), lanes)


def classes_per_batch(batches):
    return np.mean([len(set(batch)) for batch in batches])


def split(batches):
    return [batches[step] for step in range(len(batches))]


@settings(max_examples=80, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=30).filter(lambda sizes: sum(sizes) > 60),
    st.integers(1, 8),
    st.integers(1, 4),
    st.sampled_from(["ordered", "shuffled", "weighted", "repeated", "bucketed"]),
)
def test_ranks_get_what_was_drawn_once_also_when_they_change(sizes, lanes, world, kind):
    count = sum(sizes)
    drawn = {
        "ordered": Sequential(count),
        "weighted": Weighted(np.arange(count) % 3.0),
        "repeated": Repeated(Shuffled(count), 3),
    }.get(kind, Shuffled(count))
    order = chunked(drawn, sizes, lanes)
    order = Bucketed(order, np.arange(count) % 7) if kind == "bucketed" else order
    first = [split(Plan(order, 4).batches(5, 1, rank, world))[:2] for rank in range(world)]
    rest = [split(Plan(order, 3).batches(5, 1, rank, 3, [EarlierRun(world, 4, 2)])) for rank in range(3)]
    assert sorted(np.concatenate(flat(first + rest))) == sorted(Plan(drawn, 4).batches(5, 1).indices)


@pytest.mark.parametrize(("chunks", "world"), [(100, 1), (100, 2), (130, 1), (1000, 1), (1000, 8)])
def test_batches_from_chunks_of_one_class_are_well_mixed_from_first_to_last(chunks, world):
    count = 26_000
    plan = Plan(chunked(Shuffled(count), [count // chunks] * chunks, 64), 64, drop_last=True)
    # The chance that 64 independent draws miss one class of 100 is 0.99 ** 64.
    full_shuffle = 100 * (1 - 0.99**64)
    for rank in range(world):
        classes = [batch // 260 for batch in split(plan.batches(0, 0, rank, world))]
        for some in (classes, classes[:3], classes[-3:]):
            assert classes_per_batch(some) > 0.9 * full_shuffle


@pytest.mark.parametrize("bucket", [False, True])
def test_a_rank_reads_its_own_chunks_and_has_few_open_at_a_time(bucket):
    order = chunked(Shuffled(80_000), [200] * 400, 8)
    plan = Plan(Bucketed(order, np.arange(80_000) % 11) if bucket else order, 8)
    for rank in range(3):
        chunks = plan.batches(0, 0, rank, 3).indices // 200
        assert len(set(chunks)) <= 400 // 3 + 2
        places = [np.flatnonzero(chunks == chunk) for chunk in set(chunks)]
        for moment in range(0, len(chunks), 500):
            assert sum(each[0] <= moment <= each[-1] for each in places) <= (12 if bucket else 8)


def test_each_epoch_gives_a_rank_other_chunks():
    plan = Plan(chunked(Shuffled(4000), [40] * 100, 8), 8)
    first, second = (set(plan.batches(0, epoch, 0, 2).indices // 40) for epoch in range(2))
    assert 10 < len(first & second) < 40


def test_repeats_stay_side_by_side():
    indices = Plan(chunked(Repeated(Shuffled(900), 3), [30] * 30, 8), 9).batches(0, 0).indices
    assert (np.ptp(indices.reshape(-1, 3) % 900, axis=1) == 0).all()


def test_the_order_takes_few_bytes_a_row():
    count = 2_000_000
    plan = Plan(chunked(Shuffled(count), [10_000] * 200, 16), 64)
    tracemalloc.start()
    plan.batches(0, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 26 * count


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


@pytest.fixture
def served(shards, http_server):
    """What builds loaders from the server, and counts only what is sent after that."""
    folder = http_server.upload(shards)

    def build(**options):
        dls = from_shards(
            [f"{folder}/{file.name}" for file in sorted(shards.iterdir())], verify=False, **options
        )
        # Unpickled loaders hold no chunk from their build.
        dls = pickle.loads(pickle.dumps(dls))
        http_server.reset()
        return dls

    return build


@pytest.fixture
def size(shards):
    return sum(file.stat().st_size for file in shards.iterdir())


def test_sorted_shards_give_every_row_once_well_mixed_and_are_fetched_once(served, http_server, size):
    batches = numbers_in(served(bs=64).train)
    assert sorted(flat(batches)) == list(range(ROWS))
    mixed = classes_per_batch([[number // PER_CLASS for number in batch] for batch in batches[:-1]])
    assert mixed > 0.8 * CLASSES * (1 - (1 - 1 / CLASSES) ** 64)
    assert http_server.bytes_sent < 1.1 * size


def test_a_rank_fetches_its_share_in_training_and_in_validation(served, http_server, size):
    for part in (0, 1):
        loader = served(valid_pct=0.5)[part]
        with as_rank(1, 4):
            numbers = flat(numbers_in(loader))
        assert http_server.bytes_sent < 0.3 * size
    assert numbers == sorted(numbers) == loader.indices


def test_a_resumed_pass_gives_the_same_batches_and_fetches_no_finished_chunk(served, http_server, size):
    unbroken = served().train
    batches = iter(unbroken)
    list(islice(batches, len(unbroken) - 4))
    state, rest = unbroken.state_dict(), list(batches)
    resumed = served(num_workers=0).train
    resumed.load_state_dict(state)
    assert_same(list(resumed), rest)
    assert http_server.bytes_sent < 0.7 * size


def test_processes_and_torch_loaders_give_the_batches_of_threads(served):
    threads = served().train
    processes = served(worker_type="process", num_workers=2).train
    found = [numbers_in(islice(each, 3)) for each in (threads.to_torch(), processes, threads)]
    assert found[0] == found[1] == found[2]


def test_sorted_chunks_that_are_too_large_to_mix_are_named(served, monkeypatch):
    monkeypatch.setattr("blocks.loader.chunked._MOST_BYTES", 1)
    with pytest.warns(DataWarning, match="sorted by class.*smaller row groups"):
        served()
