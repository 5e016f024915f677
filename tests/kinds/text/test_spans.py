import pytest

from blocks.core.errors import DataError
from blocks.kinds.text.predictions import tag_spans


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-X I-X O B-Y", [("X", 0, 2, "a b"), ("Y", 3, 4, "d")]),
        ("B_X B_X I_X I_Y", [("X", 0, 1, "a"), ("X", 1, 3, "b c"), ("Y", 3, 4, "d")]),
        ("O I-X I-X B-X", [("X", 1, 3, "b c"), ("X", 3, 4, "d")]),
        ("S-X B-X E-X I-X", [("X", 0, 1, "a"), ("X", 1, 3, "b c"), ("X", 3, 4, "d")]),
        ("B-X-Y L-X-Y U-Z O", [("X-Y", 0, 2, "a b"), ("Z", 2, 3, "c")]),
        ("PER PER O LOC", [("PER", 0, 2, "a b"), ("LOC", 3, 4, "d")]),
        (["B-X", "I-X", None, None], [("X", 0, 2, "a b")]),
        ("O O O O", []),
    ],
)
def test_entities_come_with_their_text(tags, expected):
    assert tag_spans("a b c d", tags) == expected


def test_a_span_names_its_parts():
    [span] = tag_spans(["in", "New", "York"], ["O", "B-LOC", "I-LOC"])
    assert (span.label, span.start, span.end, span.text) == ("LOC", 1, 3, "New York")


@pytest.mark.parametrize(("tags", "message"), [("O", "2 words and 1 tag"), ([0, 1], "names")])
def test_tags_that_do_not_fit_are_refused(tags, message):
    with pytest.raises(DataError, match=message):
        tag_spans("a b", tags)


@pytest.mark.parametrize("words", [["a b", "c d"], [["a", "b"], ["c", "d"]]])
@pytest.mark.parametrize("tags", [["O B-X", "O O"], [["O", "B-X"], ["O", "O"]]])
def test_several_sentences_are_refused_with_the_loop_to_write(words, tags):
    with pytest.raises(DataError, match="Call it for each"):
        tag_spans(words, tags)
