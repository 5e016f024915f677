import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks.core.errors import DataError
from blocks.sources.cells import tags_in, words_in


@pytest.mark.parametrize(
    "cell",
    [
        "O B-X I-X",
        "  O  B-X\tI-X ",
        "O,B-X,I-X",
        "O, B-X, I-X",
        "['O', 'B-X', 'I-X']",
        '["O","B-X","I-X"]',
        "('O', 'B-X', 'I-X')",
        "['O' 'B-X'\n 'I-X']",
        "[O, B-X, I-X]",
        ["O", "B-X", "I-X"],
        ("O", "B-X", "I-X"),
        np.array(["O", "B-X", "I-X"]),
    ],
)
def test_tags_are_read_however_they_are_written(cell):
    assert tags_in(cell) == ["O", "B-X", "I-X"]


@pytest.mark.parametrize("cell", ["NN , VB", "( )", "( NN )", "'' NN ''", ","])
def test_punctuation_can_be_a_tag(cell):
    assert tags_in(cell) == cell.split()


@pytest.mark.parametrize("text", ["[ laughs ]", "[1]", "(2019)", "[ it's fine ]", '( "Hi" )', "a,b , c"])
def test_brackets_and_commas_in_a_sentence_are_words(text):
    assert words_in(text) == text.split()


@pytest.mark.parametrize(
    "cell", ["['a', 'b'", "['a', 'b' ... 'z']", "['a', 'it's']", r"['\N{no}']", [["a"]], {}]
)
def test_a_broken_list_is_refused_not_split_on_spaces(cell):
    with pytest.raises(DataError):
        words_in(cell)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=5), max_size=5), st.sampled_from([repr, json.dumps]))
def test_a_printed_list_gives_its_words_back(words, printed):
    assert words_in(printed(words)) == words
