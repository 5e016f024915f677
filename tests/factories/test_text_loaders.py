import csv
from collections import Counter

import pandas as pd
import pytest
import torch

from blocks import DataError, IndexSplitter, MultiCategoryBlock, RegressionBlock, TextDataLoaders

IN_ORDER = {"splitter": IndexSplitter([]), "shuffle": False, "device": "cpu"}
TABLE = pd.DataFrame(
    {
        "text": ["good food", "slow"],
        "reply": ["thanks", "sorry"],
        "topics": ["food;price", "service"],
        "lists": [["food", "price"], ["service"]],
        "food": [1, 0],
        "late": [1, 1],
        "stars": [4.5, 1.0],
    }
)


def decoded(**keywords):
    dls = TextDataLoaders.from_df(TABLE, **IN_ORDER, **keywords)
    return dls.decode_batch(dls.one_batch())


@pytest.mark.parametrize(
    ("keywords", "targets"),
    [
        ({"label_col": 1}, ["thanks", "sorry"]),
        ({"label_col": "topics", "label_delim": ";"}, [["food", "price"], ["service"]]),
        ({"label_col": "lists"}, [["food", "price"], ["service"]]),
        ({"label_col": ["food", "late"]}, [["food", "late"], ["late"]]),
        ({"label_col": "stars", "y_block": RegressionBlock}, [4.5, 1.0]),
    ],
)
def test_each_kind_of_target(keywords, targets):
    assert decoded(**keywords) == list(zip(TABLE["text"], targets, strict=True))


def test_two_text_columns_make_pairs():
    assert decoded(text_col=["text", "reply"], label_col="food") == [
        ("good food [SEP] thanks", 1),
        ("slow [SEP] sorry", 0),
    ]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"text_col": "txet"}, "Did you mean 'text'"),
        ({"text_col": "reply"}, "both `text_col` and `label_col`"),
        ({"text_col": [0, 2, 3]}, "two for a pair"),
        ({"y_block": RegressionBlock, "vocab": ["a"]}, "Give the vocab to the block"),
    ],
)
def test_columns_that_cannot_work_are_refused(keywords, message):
    with pytest.raises(DataError, match=message):
        decoded(label_col="reply", **keywords)


def test_a_missing_text_is_named_by_its_line(tmp_path):
    (tmp_path / "labels.csv").write_text("text,label\nNA,a\n,b\nnull,b\n")
    with pytest.raises(DataError, match="1 of 3 rows.*\n  line 3: the text is missing"):
        TextDataLoaders.from_csv(tmp_path)


def test_files_in_class_folders(tmp_path):
    texts = {
        "train/neg/1": "dull café",
        "train/pos/1": "fine film",
        "val/pos/1": "fine café",
        "test/1": "film",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / f"{name}.txt").write_text(text, encoding="cp1252")
    with pytest.raises(DataError, match="1.txt is not utf-8 text.*encoding="):
        TextDataLoaders.from_folder(tmp_path)
    dls = TextDataLoaders.from_folder(tmp_path, encoding="cp1252", shuffle=False)
    assert dls.decode_batch(dls.one_batch()) == [("dull café", "neg"), ("fine film", "pos")]
    assert dls.decode_batch(dls.valid.one_batch()) == [("fine café", "pos")]
    assert dls.decode_batch(dls.test.one_batch()) == [("film",)]
    assert dls.decode_batch(dls.test_dl(["dull film"]).one_batch()) == [("dull film",)]


def test_banking77_loads_whole_and_a_small_model_beats_the_majority_class(data):
    file = data / "banking77" / "train.csv"
    with file.open(encoding="utf-8", newline="") as stream:
        labels = [row["category"] for row in csv.DictReader(stream)]
    dls = TextDataLoaders.from_csv(file, bs=128, seed=0, device="cpu")
    assert sorted([*dls.train.indices, *dls.valid.indices]) == list(range(10003))
    targets = torch.cat([y for _, y in dls.valid])
    assert dls.vocab[targets] == [labels[row] for row in dls.valid.indices]

    torch.manual_seed(0)
    model = torch.nn.EmbeddingBag(dls.tokenizer.get_vocab_size(), dls.c, padding_idx=0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2)
    for x, y in dls.train:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x["input_ids"]), y).backward()
        optimizer.step()
    guesses = torch.cat([model(x["input_ids"]).argmax(1) for x, _ in dls.valid])
    majority = max(Counter(labels).values()) / len(labels)
    assert (guesses == targets).float().mean() > 20 * majority


def test_labels_that_were_saved_as_printed_lists():
    df = pd.DataFrame({"text": ["so good", "so bad"], "labels": ["['cat', 'dog']", "['dog' 'eel']"]})
    for how in ({}, {"label_delim": ","}, {"y_block": MultiCategoryBlock}):
        assert TextDataLoaders.from_df(df, valid_pct=0, **how).vocab == ["cat", "dog", "eel"]
    df.loc[1, "labels"] = "['dog', 'ee"
    with pytest.raises(DataError, match="row 1: a list that is cut short"):
        TextDataLoaders.from_df(df, valid_pct=0, label_delim=",")
