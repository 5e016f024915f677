import pandas as pd
import pytest
import torch

import blocks
from blocks import CollabDataLoaders, DataError, IndexSplitter

IN_ORDER = {"shuffle": False, "device": "cpu"}


@pytest.fixture
def ratings():
    return pd.DataFrame(
        {"user": [30, 7, 30, 100, 8], "movie": ["b", "B", "a", "a", "z"], "rating": [5, 1, 3, 4, 2]}
    )


def loaders(table, **options):
    return CollabDataLoaders.from_df(table, splitter=IndexSplitter([4]), **IN_ORDER | options)


def test_a_batch_is_the_numbers_of_the_ids_and_the_rating(ratings):
    dls = loaders(ratings)
    x, y = dls.one_batch()
    assert (x.dtype, x.tolist()) == (torch.int64, [[2, 3], [1, 1], [2, 2], [3, 2]])
    assert (y.dtype, y.tolist()) == (torch.float32, [[5], [1], [3], [4]])
    assert dls.cardinalities == [4, 4]
    assert dls.classes == {"user": ["#na#", 7, 30, 100], "movie": ["#na#", "B", "a", "b"]}
    assert dls.decode_batch((x, y))[0] == ({"user": 30, "movie": "b"}, [5])


def test_an_id_that_training_lacks_is_0_however_near_it_is_to_another(ratings, tmp_path):
    dls = loaders(ratings)
    assert dls.valid.one_batch()[0].tolist() == [[0, 0]]
    dls.save(tmp_path / "saved.json")
    new = pd.DataFrame({"movie": ["A", "q"] * 10, "user": ["30", "31"] * 10})
    assert blocks.load(tmp_path / "saved.json").test_dl(new).one_batch()[0].tolist() == [[2, 0], [0, 0]] * 10


def test_an_id_with_a_leading_zero_is_found_as_the_number_that_pandas_makes_of_it(tmp_path):
    (tmp_path / "books.dat").write_text("User-ID;ISBN;Book-Rating\n1;0195153448;7\n2;034545104X;9\n")
    dls = CollabDataLoaders.from_csv(tmp_path / "books.dat", valid_pct=0)
    assert dls.test_dl([{"User-ID": 2, "ISBN": 195153448}]).one_batch()[0].tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table[["rating", "movie", "user"]],
        lambda table: table.reset_index(names="Unnamed: 0").assign(timestamp=9, title="x"),
        lambda table: table.set_axis(["who", "what", "liked"], axis=1),
        lambda table: table.set_axis(range(3), axis=1),
    ],
)
def test_columns_go_by_their_headers_and_otherwise_by_position(ratings, change):
    assert all(map(torch.equal, loaders(change(ratings)).one_batch(), loaders(ratings).one_batch()))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.rename(columns={"rating": "timestamp"}), {}, "Pass `rating_name`"),
        (lambda table: table.set_axis(["movie", "who", "rating"], axis=1), {}, "Pass `user_name`"),
        (lambda table: table.rename(columns={"rating": "genre_id"}), {}, "Pass `rating_name`"),
        (lambda table: table.assign(rating=881250949).set_axis(range(3), axis=1), {}, "Pass `rating_name`"),
        (lambda table: table.assign(user=4.5).set_axis(range(3), axis=1), {}, "Pass `user_name`"),
        (
            lambda table: pd.concat([table] * 2, ignore_index=True).reset_index().set_axis(range(4), axis=1),
            {},
            "Pass `user_name`",
        ),
        (lambda table: pd.DataFrame(3, range(5), ["user", *range(10, 30)]), {}, "Pass `item_name`"),
        (lambda table: table, {"user_name": "movie", "item_name": "movie"}, "different columns"),
        (lambda table: table.replace({"a": None}), {}, "2 of 5 rows have no id in 'movie'"),
        (lambda table: table.replace({"rating": {5: None}}), {}, "blank"),
    ],
)
def test_mistakes_are_refused(ratings, change, options, message):
    with pytest.raises(DataError, match=message):
        loaders(change(ratings), **options)
