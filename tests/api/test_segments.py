import numpy as np
import pytest

from blocks.api.segments import Segments


def spans(segments):
    return np.stack([segments.rows, segments.starts, segments.starts + segments.lengths], axis=1).tolist()


@pytest.mark.parametrize(
    ("from_end", "expected"),
    [
        (False, [[0, 0, 4], [0, 3, 7], [0, 6, 8], [1, 0, 2], [2, 0, 4]]),
        (True, [[0, 4, 8], [0, 1, 5], [0, 0, 2], [1, 0, 2], [2, 0, 4]]),
    ],
)
def test_windows_cover_each_row_and_overlap(from_end, expected):
    assert spans(Segments.windows(np.array([8, 2, 4]), 4, 1, from_end=from_end)) == expected


def test_rows_give_all_their_samples_in_the_order_asked_for():
    segments = Segments.windows(np.array([5, 1, 4]), 2, 0)
    samples = segments.samples_of(np.array([2, 0]))
    assert samples.tolist() == [4, 5, 0, 1, 2]
    assert segments.rows_of(samples).tolist() == [2, 2, 0, 0, 0]
    assert segments.samples_of(np.array([], np.int64)).tolist() == []
