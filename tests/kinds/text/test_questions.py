import json

import pandas as pd
import pytest
import torch

from blocks import DataError, DataWarning, QADataLoaders, load
from tests.kinds.text.test_chat import IN_ORDER

SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
PASSAGE = "Ada wrote notes. The engine was built in London, and the notes were printed in Paris in 1843."


@pytest.fixture(scope="module")
def bert(hub):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(hub(SQUAD))


@pytest.fixture(scope="module")
def papers(data, tmp_path_factory):
    """The five shortest papers that have a misplaced answer."""
    articles = json.loads((data / "covid_qa/covid_qa.json").read_text())["data"]

    def is_misplaced(passage):
        answers = (each["answers"][0] for each in passage["qas"])
        return not all(passage["context"].startswith(each["text"], each["answer_start"]) for each in answers)

    passages = [each for article in articles for each in article["paragraphs"] if is_misplaced(each)]
    file = tmp_path_factory.mktemp("squad") / "papers.json"
    file.write_text(
        json.dumps({"data": [{"paragraphs": sorted(passages, key=lambda p: len(p["context"]))[:5]}]})
    )
    return file


def of_answers(bert, answers, *arguments, question="Where?"):
    table = pd.DataFrame({"question": question, "context": PASSAGE, "answers": answers})
    return QADataLoaders.from_table(table, bert, *arguments, **IN_ORDER)


def test_windows_are_those_of_transformers_and_point_at_the_answer_or_at_0(bert):
    expected = bert(
        "Where?",
        PASSAGE,
        max_length=15,
        stride=4,
        truncation="only_second",
        padding=True,
        return_overflowing_tokens=True,
    )
    x, start, end = of_answers(bert, [{"text": ["London, and"], "answer_start": [41]}], 15, 4).one_batch()
    assert x["input_ids"].tolist() == expected.input_ids
    found = [bert.decode(ids[a : b + 1]) for ids, a, b in zip(expected.input_ids, start, end, strict=True)]
    assert found == [
        "London, and" if "London, and" in bert.decode(ids) else "[CLS]" for ids in expected.input_ids
    ]
    assert len(set(found)) == 2


@pytest.mark.filterwarnings("ignore:.*fit whole in no window")
def test_spans_hold_their_answers_text_and_a_paper_is_in_one_split(bert, papers):
    dls = QADataLoaders.from_squad(papers, tokenizer=bert, seed=0, device="cpu")
    assert len(dls.valid.items) and not set(dls.train.items.context) & set(dls.valid.items.context)
    table = pd.concat([dls.train.items, dls.valid.items])
    loader = dls.test_dl(table, with_labels=True)
    found = loader.decode_preds(tuple([batch[place] for batch in loader] for place in (1, 2)))
    answers = [each["text"][0].strip() for each in table.answers]
    # A span ends where a token does.
    assert all(
        answer in text and len(text) < len(answer) + 12 for answer, text in zip(answers, found, strict=True)
    )


def test_the_nearest_occurrence_counts_and_any_other_text_is_refused(bert):
    forms = [("notes", 55), [{"text": " notes", "answer_start": 58}], "notes"]
    assert of_answers(bert, forms).one_batch()[1].tolist() == [17, 17, 6]
    with pytest.raises(DataError, match=r"(?s)not in its passage.*row 1: 'Rome'"):
        of_answers(bert, ["Paris", ("Rome", 41)])
    with pytest.raises(DataError, match=r"(?s)question so long.*Raise `max_len`"):
        of_answers(bert, ["Paris"], 15, 4, question="Where " * 9)
    with pytest.warns(DataWarning, match="1 of 1 answers fit whole in no window"):
        of_answers(bert, [PASSAGE], 15, 4)


def test_no_answer_is_predicted_only_if_training_had_such_questions(bert, tmp_path):
    for answers, expected in ((["Paris", []], ""), (["Paris"], "Ada wrote")):
        of_answers(bert, answers).save(tmp_path / "saved.json")
        new = load(tmp_path / "saved.json").test_dl([("Where?", PASSAGE)])
        start, end = torch.zeros(2, 1, new.one_batch()[0]["input_ids"].shape[1])
        # The question's own tokens, and an end before the start, are never an answer.
        start[0, [0, 1, 4, 9]], end[0, [0, 2, 5]] = torch.tensor([3.0, 9, 1, 1.5]), torch.tensor([3.0, 9, 1])
        assert new.decode_preds((start, end)) == [expected]


def test_the_distilled_model_answers_from_the_passage(bert, papers):
    from transformers import AutoModelForQuestionAnswering

    model = AutoModelForQuestionAnswering.from_pretrained(SQUAD)
    paper = json.loads(papers.read_text())["data"][0]["paragraphs"][0]
    pairs = [
        ("Where were the notes printed?", PASSAGE),
        (paper["qas"][0]["question"], paper["context"][:400]),
    ]
    new = of_answers(bert, ["Paris"], 64, 16).test_dl(pairs, bs=2)
    with torch.no_grad():
        outputs = [model(**x) for (x,) in new]
    first, second = new.decode_preds(
        ([each.start_logits for each in outputs], [each.end_logits for each in outputs])
    )
    assert first == "Paris" and second and second in pairs[1][1]
    assert new.decode_preds(outputs) == [first, second]


def test_a_column_of_starts_or_else_a_whole_word_says_where_the_answer_is(bert, tmp_path):
    row = {"question": "Who?", "context": "Anna or Ann or Ann"}
    pd.DataFrame([row | {"answers": "Ann", "answer_start": 15}]).to_csv(tmp_path / "flat.csv", index=False)
    printed = "{'text': array(['Ann'], dtype=object), 'answer_start': array([15], dtype=int32)}"
    # The passage starts at token 4.
    for source, place in (
        (tmp_path / "flat.csv", 8),
        (pd.DataFrame([row | {"answers": printed}]), 8),
        (pd.DataFrame([row | {"answers": "Ann"}]), 6),
        (pd.DataFrame([row | {"answers": ("Ann", -1)}]), 6),
        (pd.DataFrame([row | {"answers": {"text": [""], "answer_start": [-1]}}]), 0),
    ):
        _, start, end = QADataLoaders.from_table(source, bert, **IN_ORDER).one_batch()
        assert start.tolist() == end.tolist() == [place]


@pytest.mark.parametrize(
    "columns",
    [
        {"answers": [["Paris"], []]},
        {"answers": [{"text": ["Paris"], "start": [79]}, {"text": [], "start": []}]},
        {"answers": [["Paris"], []], "answer_start": [[79], []]},
    ],
)
def test_lists_of_answers_are_read_from_a_csv_file(bert, tmp_path, columns):
    table = pd.DataFrame({"question": ["Where?", "Why?"], "context": PASSAGE, **columns})
    table.to_csv(tmp_path / "asked.csv", index=False)
    dls = QADataLoaders.from_table(tmp_path / "asked.csv", bert, **IN_ORDER)
    assert [answer for _, answer in dls.decode_batch(dls.one_batch())] == ["Paris", ""]
