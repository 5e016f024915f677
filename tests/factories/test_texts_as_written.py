"""Texts of a CSV file that offsets point into, or that a language model learns."""

import pandas as pd
import pytest

from blocks import (
    ChatDataLoaders,
    LMDataLoaders,
    PreferenceDataLoaders,
    Seq2SeqDataLoaders,
    TagDataLoaders,
    read_table,
)
from blocks.cli.language import _AnyTokenizer
from blocks.factories.base import declaration_of

TEXTS = ["Go\r\n Oslo x", "     Oslo x ", "\tGo\r Oslo", 'a "\n Oslo\r\n']
SPAN_READERS = {
    "table": TagDataLoaders.from_table,
    "frame": lambda file, **options: TagDataLoaders.from_df(read_table(file), **options),
}


def table_of(factory, file):
    return declaration_of(factory.from_table, file, tokenizer=_AnyTokenizer())[1]


@pytest.mark.parametrize("load", SPAN_READERS.values(), ids=SPAN_READERS)
@pytest.mark.parametrize(
    "spans",
    [
        '[[5, 9, "LOC"]]',
        "[(5.0, 9.0, 'LOC')]",
        "[{'start': 5, 'end': 9, 'label': 'LOC'}]",
        '[{"begin": "5", "end": "9", "label": "LOC"}]',
    ],
)
def test_spans_count_every_character_of_their_text(tmp_path, load, spans):
    frame = pd.DataFrame({"text": TEXTS, "spans": spans})
    frame.to_csv(file := tmp_path / "a.csv", index=False, lineterminator="\r\n")
    options = {"text_col": "text", "spans_col": "spans", "valid_pct": 0}
    dls, plain = load(file, **options), TagDataLoaders.from_df(frame, **options)
    for loader in (dls.test_dl(frame, with_labels=True), dls.test_dl(file, with_labels=True)):
        assert loader.items["text"].tolist() == TEXTS
        assert (
            loader.one_batch()[1].tolist() == plain.test_dl(frame, with_labels=True).one_batch()[1].tolist()
        )
    assert sorted(dls.train.items["text"]) == sorted(TEXTS)


@pytest.mark.parametrize(
    ("factory", "names"),
    [
        (ChatDataLoaders, ["prompt", "completion"]),
        (PreferenceDataLoaders, ["prompt", "chosen", "rejected"]),
        (LMDataLoaders, ["text"]),
    ],
)
@pytest.mark.parametrize("texts", [TEXTS, ["    return x", " yes"]])
def test_a_language_model_gets_its_texts_as_pandas_wrote_them(tmp_path, factory, names, texts):
    written = dict.fromkeys(names, texts)
    pd.DataFrame(written).to_csv(file := tmp_path / "a.csv", lineterminator="\r\n")
    assert table_of(factory, file)[names].to_dict("list") == written


def test_a_text_to_text_model_gets_its_indents(tmp_path):
    written = {"question": ["a", "b"], "answer": ["    return x", " yes"]}
    pd.DataFrame(written).to_csv(file := tmp_path / "a.csv", index=False)
    _, table = declaration_of(Seq2SeqDataLoaders.from_table, file, "question", "answer", _AnyTokenizer())
    assert table.to_dict("list") == written


def test_a_padded_header_shows_that_spaces_outside_quotes_are_layout(tmp_path):
    (file := tmp_path / "a.csv").write_text('prompt , completion\nSay hi , hi \nSay it , "  it" \n')
    assert table_of(ChatDataLoaders, file).to_numpy().tolist() == [["Say hi", "hi"], ["Say it", "  it"]]


@pytest.mark.parametrize(
    "names", ["prompt,completion", "instruction,response", "chosen,rejected", "question,context"]
)
def test_the_columns_of_language_models_are_known_as_names(tmp_path, names):
    (file := tmp_path / "a.csv").write_text(f"{names}\na?,true\nb?,false")
    assert list(read_table(file).columns) == names.split(",")
