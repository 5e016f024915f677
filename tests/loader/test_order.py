from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks import DataError
from blocks.loader.order import Bucketed, Repeated, Sequential, Shuffled, Weighted
from blocks.loader.plan import EarlierRun, Plan

quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)
counts, sizes, worlds = st.integers(0, 200), st.integers(1, 20), st.integers(1, 9)
seeds = st.integers(0, 2**64 - 1)


def batches_of(plan, seed=0, epoch=0, rank=0, world=1):
    batches = plan.batches(seed, epoch, rank, world)
    return [batches[step].tolist() for step in range(len(batches))]


def can_be_shared(count, bs, world):
    return any(steps * world <= count <= steps * world * bs for steps in range(count + 1))


@quick
@given(counts, sizes, worlds, seeds, st.sampled_from(["ordered", "shuffled", "bucketed"]))
def test_an_epoch_holds_each_row_once_in_equal_numbers_of_batches(count, bs, world, seed, order):
    bucketed = Bucketed(Shuffled(count), np.arange(count) * 7 % 11)
    plan = Plan({"ordered": Sequential(count), "shuffled": Shuffled(count), "bucketed": bucketed}[order], bs)
    if not can_be_shared(count, bs, world):
        with pytest.raises(DataError, match="shard=False"):
            plan.steps(world)
        return
    ranks = [batches_of(plan, seed, 3, rank, world) for rank in range(world)]
    assert sorted(row for batches in ranks for batch in batches for row in batch) == list(range(count))
    assert {len(batches) for batches in ranks} == {plan.steps(world)}
    assert all(1 <= len(batch) <= bs for batches in ranks for batch in batches)


@quick
@given(st.integers(1, 6), sizes, worlds, st.integers(0, 200), st.booleans())
def test_drop_last_gives_full_batches_of_distinct_rows(steps, bs, world, spare, bucket):
    count = steps * bs * world + spare % (bs * world)
    plan = Plan(
        Bucketed(Shuffled(count), np.arange(count) % 5) if bucket else Shuffled(count), bs, drop_last=True
    )
    ranks = [batches_of(plan, rank=rank, world=world) for rank in range(world)]
    assert [[len(batch) for batch in batches] for batches in ranks] == [[bs] * steps] * world
    assert len({row for batches in ranks for batch in batches for row in batch}) == steps * bs * world


@quick
@given(st.integers(20, 200), st.integers(2, 20), worlds, seeds)
def test_weighted_ranks_share_the_draws_of_one_process_and_no_index(count, bs, world, seed):
    plan = Plan(Weighted(np.arange(count) % 3.0), bs)
    indices = [t for rank in range(world) for batch in batches_of(plan, seed, 0, rank, world) for t in batch]
    assert sorted(indices) == sorted(set(plan.batches(seed, 0).indices.tolist()))
    assert len(indices) == count
    assert all(index % count % 3 for index in indices)


def test_a_set_smaller_than_the_batch_gives_one_short_batch():
    assert batches_of(Plan(Sequential(3), 64, drop_last=True)) == [[0, 1, 2]]


def test_an_ordered_plan_keeps_its_order_on_each_rank():
    assert batches_of(Plan(Sequential(5), 2)) == [[0, 1], [2, 3], [4]]
    assert [batches_of(Plan(Sequential(5), 2), rank=rank, world=2) for rank in (0, 1)] == [
        [[0, 2], [4]],
        [[1], [3]],
    ]


def test_seed_and_epoch_fix_the_order_and_are_not_interchangeable():
    plan = Plan(Shuffled(50), 50)
    orders = [tuple(batches_of(plan, seed, epoch)[0]) for seed in range(4) for epoch in range(4)]
    assert len(set(orders)) == 16
    assert tuple(batches_of(plan, 3, 3)[0]) == orders[-1]


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e306])
def test_rows_are_drawn_in_proportion_to_their_weights(scale):
    plan = Plan(Weighted(np.tile([1.0, 3.0], 2000) * scale), 100)
    drawn = Counter((plan.batches(0, 0).indices % 2).tolist())
    assert drawn[1] == pytest.approx(3000, abs=100)


def test_weighted_draws_are_numpys_and_count_each_samples_comings(monkeypatch):
    monkeypatch.setattr("blocks.pipeline.dataset._ROWS_PER_PART", 64)
    weights = np.arange(1000) % 9 / 8
    repeats, samples = np.divmod(Weighted(weights).draw(np.random.default_rng(3)), 1000)
    assert samples.tolist() == np.random.default_rng(3).choice(1000, 1000, p=weights / weights.sum()).tolist()
    assert repeats.tolist() == [(samples[:place] == each).sum() for place, each in enumerate(samples)]


def test_buckets_save_padding_and_change_with_the_epoch():
    lengths = np.random.default_rng(0).integers(1, 100, 4000)
    plan = Plan(Bucketed(Shuffled(4000), lengths), 16)
    first, second = batches_of(plan), batches_of(plan, epoch=1)
    assert sum(lengths[batch].max() * len(batch) for batch in first) < 1.05 * lengths.sum()
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}
    assert abs(np.corrcoef(range(50), [lengths[batch].max() for batch in first[:50]])[0, 1]) < 0.5


def test_too_few_training_rows_for_batches_of_one_suggest_drop_last():
    with pytest.raises(DataError, match="drop_last=True"):
        Plan(Shuffled(5), 1).steps(2)


@quick
@given(st.integers(40, 200), st.integers(2, 20), worlds, st.integers(2, 5), st.booleans())
def test_repeats_come_side_by_side_on_one_rank_with_draws_of_their_own(count, bs, world, times, weighted):
    plan = Plan(Repeated(Weighted(np.ones(count)) if weighted else Shuffled(count), times), bs)
    indices = np.concatenate([plan.batches(0, 0, rank, world).indices for rank in range(world)])
    assert len(set(indices.tolist())) == len(indices) == count
    assert (indices % count == np.repeat(indices[::times] % count, times)[:count]).all()


@quick
@given(counts, st.lists(st.tuples(worlds, sizes, st.floats(0, 1)), max_size=4), st.booleans(), st.booleans())
def test_runs_of_any_sizes_give_no_index_twice_and_leave_none_out(count, runs, bucket, drop_last):
    order = Bucketed(Shuffled(count), np.arange(count) % 7) if bucket else Shuffled(count)
    earlier, seen = [], []
    for world, bs, share in [*runs, (1, 3, 1)]:
        plan = Plan(order, bs, drop_last)
        try:
            steps = int(plan.steps(world, earlier) * share)
        except DataError:
            continue
        for rank in range(world):
            batches = plan.batches(0, 0, rank, world, earlier)
            assert all(1 <= len(batches[step]) <= bs for step in range(len(batches)))
            seen += [index for step in range(steps) for index in batches[step].tolist()]
        earlier += [EarlierRun(world, bs, steps)] * bool(steps)
    size = earlier[0].world * earlier[0].bs if earlier and drop_last else 1
    assert len(seen) == len(set(seen)) == (count - count % size or count)
