import numpy as np

from blocks.core.draws import Draws


def test_a_rows_draws_do_not_depend_on_its_batch():
    together = Draws.for_rows(3, 1, np.array([5, 9, 2])).uniform(count=4)
    assert (together[1] == Draws.for_rows(3, 1, np.array([9])).uniform(count=4)[0]).all()


def test_seed_epoch_row_repeat_and_purpose_are_never_confused():
    keys = [
        (s, e, r, k, p)
        for s in range(3)
        for e in range(3)
        for r in range(3)
        for k in range(3)
        for p in range(3)
    ]
    values = {Draws.for_rows(s, e, np.array([r]), k).fork(p).uniform()[0] for s, e, r, k, p in keys}
    assert len(values) == len(keys)


def test_draws_are_uniform_and_uncorrelated():
    values = Draws.for_rows(0, 0, np.arange(40_000)).uniform(count=2)
    assert np.abs(np.histogram(values, 10, (0, 1))[0] / values.size - 0.1).max() < 0.005
    assert abs(np.corrcoef(values.T)[0, 1]) < 0.02
    assert abs(np.corrcoef(values[:-1, 0], values[1:, 0])[0, 1]) < 0.02


def test_the_stream_is_pinned_so_that_a_saved_position_resumes_in_later_releases():
    def splitmix(state, counter):
        mixed = (state + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64
        return mixed ^ mixed >> 31

    root = int(np.random.SeedSequence(7, spawn_key=(2,)).generate_state(1, np.uint64)[0])
    expected = (splitmix(splitmix(splitmix(root, 11), 0), 0) >> 11) / 2**53
    assert Draws.for_rows(7, 2, np.array([11])).uniform()[0] == expected
