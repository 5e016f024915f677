import json

import pandas as pd
import pytest

from blocks import DataError, DataWarning, TagDataLoaders, load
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
    results += [
        {"type": "textarea", "value": {"text": ["a note"]}},
        {"type": "rating", "value": {"rating": 3}},
    ]
    for cell in (
        studio,
        json.dumps(studio),
        {"begin": [2, 16, 26], "end": [14, 21, 32], "label": ["PER", "LOC", "LOC"]},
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
        ({"A": [[0, 3]]}, "needs a start, an end and the name"),
        ([{"result": [], "was_cancelled": True}], "skipped or rejected"),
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


def test_only_what_was_accepted_in_prodigy_is_learnt(tmp_path):
    spans = [{"start": 3, "end": 7, "label": "LOC"}]
    rows = [
        {"text": "to Oslo", "spans": spans, "answer": "accept"},
        {"text": "to meet", "spans": spans, "answer": "reject"},
        {"text": "to Rome", "answer": "ignore"},
        {"text": "to rest", "answer": "accept"},
        {"text": "to Bonn", "spans": spans, "answer": "accept"},
    ]
    (file := tmp_path / "db.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(DataError, match=r"2 of 5 rows .*were skipped or rejected"):
        TagDataLoaders.from_table(file, spans_col="spans", **IN_ORDER)
    with pytest.warns(DataWarning):
        dls = TagDataLoaders.from_table(file, spans_col="spans", on_error="skip", **IN_ORDER)
    assert round_trip(dls) == [[("LOC", 3, 7, "Oslo")], [], [("LOC", 3, 7, "Bonn")]]
    dls.save(tmp_path / "saved.json")
    new = load(tmp_path / "saved.json").test_dl(pd.DataFrame(rows[:1]), with_labels=True)
    assert new.decode_spans([y for _, y in new]) == [[("LOC", 3, 7, "Oslo")]]


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        (6, 9, "Add 1 to each end"),
        (7, 10, "counted from 1"),
        (7, 11, "counted from 1"),
        (1, 2, "counted words"),
    ],
)
def test_offsets_that_are_counted_in_another_way_are_refused(start, end, cause):
    texts = [f"{letter * 5} {letter * 4} today" for letter in "abcdefghij"]
    with pytest.raises(DataError, match=f"10 of 10 spans start or end inside a word.*{cause}"):
        of_spans(texts, [[(start, end, "X")]] * 10)
    assert round_trip(of_spans(texts, [[(6, 10, "X")]] * 10))[0] == [("X", 6, 10, "aaaa")]
    assert round_trip(of_spans(texts, [[(6, 9, "X")]] * 10, subwords="all"))[0] == [("X", 6, 9, "aaa")]
