import json

import pandas as pd
import pytest

from blocks import DataError, TagDataLoaders, load
from tests.kinds.text.test_chat import IN_ORDER

BERT = "google-bert/bert-base-cased"
TEXT = "😀 Agnès  Varda (Paris), a Londoner"
SPANS = [("PER", 2, 14, "Agnès  Varda"), ("LOC", 16, 21, "Paris"), ("LOC", 26, 32, "London")]


def of_spans(texts, spans, tokenizer=None, **keywords):
    table = pd.DataFrame({"text": texts, "spans": spans})
    return TagDataLoaders.from_table(table, spans_col="spans", tokenizer=tokenizer, **IN_ORDER | keywords)


def round_trip(dls):
    return dls.train.decode_spans([y for _, y in dls.train])


@pytest.mark.parametrize("name", [None, BERT, "openai-community/gpt2", "google-t5/t5-small"])
@pytest.mark.parametrize("subwords", ["first", "all"])
def test_spans_come_back_with_their_characters_also_inside_a_word(hub, name, subwords):
    texts, spans = [TEXT, "the nation", "none"], [SPANS, [("X", 6, 9, "tio")], []]
    given = [[(start, end, label) for label, start, end, _ in each] for each in spans]
    assert round_trip(of_spans(texts, given, name and hub(name), subwords=subwords)) == spans


def test_tokens_are_those_of_the_whole_text_and_tags_are_bio(gpt2, tmp_path):
    dls = of_spans(["See (New York)."], [[[5, 13, "LOC"]]], gpt2)
    x, y = dls.one_batch()
    assert x["input_ids"].tolist() == [gpt2("See (New York).").input_ids]
    assert dls.vocab[y[0].tolist()] == ["O", "O", "B-LOC", "I-LOC", "O"]
    dls.save(tmp_path / "saved.json")
    assert load(tmp_path / "saved.json").test_dl(["Go (Old Town)."]).decode_spans(y) == [
        [("LOC", 4, 12, "Old Town")]
    ]


def test_the_exports_of_annotation_tools_give_the_same_spans(tmp_path):
    # Label Studio runs in a browser, which counts the emoji twice.
    studio = [{"start": a + 1, "end": b + 1, "text": text, "labels": [label]} for label, a, b, text in SPANS]
    results = [{"value": each, "type": "labels"} for each in studio] + [{"type": "relation", "from_id": "a"}]
    for cell in (
        studio,
        json.dumps(studio),
        {"entities": [(a, b, label) for label, a, b, _ in SPANS]},
        [{"start_offset": a - 1, "end_offset": b, "label": label} for label, a, b, _ in SPANS[:1]]
        + [{"start": a, "end": b, "label": label} for label, a, b, _ in SPANS[:0:-1]],
    ):
        assert round_trip(of_spans([TEXT], [cell])) == [SPANS]
    (tmp_path / "tasks.json").write_text(
        json.dumps([{"data": {"text": TEXT}, "annotations": [{"result": results}]}])
    )
    assert round_trip(
        TagDataLoaders.from_table(tmp_path / "tasks.json", spans_col="annotations", **IN_ORDER)
    ) == [SPANS]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([(0, 3, "A"), (2, 7, "B")], "overlap"),
        ([(4, 99, "A")], "no part of its 7 characters"),
        ([(0, 3)], "needs a start, an end and the name"),
        ([{"start": 1, "end": 3, "label": "A", "text": "two"}], "the span 'two' is 'ne'"),
    ],
)
def test_spans_that_cannot_be_tags_are_refused_by_row(spans, cause):
    with pytest.raises(DataError, match=f"(?s)(?=.*row 1: )(?=.*{cause})"):
        of_spans(["one two"] * 2, [[(0, 3, "A")], spans])


def test_tagged_words_give_characters_too_across_windows():
    table = pd.DataFrame({"text": ["to  New   York by  New Year"], "tags": ["O B-LOC I-LOC O B-DAY I-DAY"]})
    dls = TagDataLoaders.from_df(table, max_len=2, stride=0, **IN_ORDER)
    assert round_trip(dls) == [[("LOC", 4, 14, "New   York"), ("DAY", 19, 27, "New Year")]]
