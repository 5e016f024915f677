"""`DataBlock(blocks={...})`: the declaration, and its names in a saved file."""

import numpy as np
import pandas as pd
import pytest

import blocks
from blocks import ArrayBlock, CategoryBlock, ColReader, DataBlock, DataError, IndexSplitter, TextBlock
from examples.letters import LetterBlock

TABLE = pd.DataFrame({"size": [1.0, 2, 3, 4], "kind": list("abab"), "words": ["a b", "b", "b a", "a a b"]})
NAMED = {"x": ArrayBlock, "labels": CategoryBlock}


def build(declared, **getters):
    return DataBlock(declared, splitter=IndexSplitter([2, 3]), **getters).dataloaders(TABLE, bs=2)


def as_lists(batch):
    return {key: tensor.tolist() for key, tensor in batch.items()}


@pytest.mark.parametrize(
    "getters",
    [
        {"getters": {"labels": ColReader("kind"), "x": ColReader("size")}},
        {"getters": [ColReader("size"), ColReader("kind")]},
        {"get_x": ColReader("size"), "get_y": ColReader("kind")},
    ],
)
def test_getters_go_by_name_or_in_order_and_the_names_are_saved(getters, tmp_path):
    dls = build(NAMED, **getters)
    assert as_lists(dls.valid.one_batch()) == {"x": [3, 4], "labels": [0, 1]}
    dls.save(tmp_path / "loaders.json")
    assert as_lists(blocks.load(tmp_path / "loaders.json").test_dl(TABLE[:2]).one_batch()) == {"x": [1, 2]}


def test_the_keys_of_two_own_blocks_are_told_apart_also_once_loaded(tmp_path):
    dls = build({"a": LetterBlock, "b": LetterBlock}, getters=[ColReader("words"), ColReader("kind")])
    assert list(dls.one_batch()) == ["a_ids", "a_weights", "b_ids", "b_weights"]
    with pytest.warns(blocks.DataWarning):
        dls.save(tmp_path / "loaders.json")
    loaded = blocks.load(tmp_path / "loaders.json", functions={"LetterBlock": LetterBlock})
    assert list(loaded.test_dl(TABLE).one_batch()) == ["a_ids", "a_weights"]


def test_a_last_text_is_an_input_that_a_model_can_embed():
    getters = [ColReader("size"), ColReader("words")]

    def padding(name, **getters):
        return build({"x": ArrayBlock, name: TextBlock}, **getters).valid.one_batch()["input_ids"][0, -1]

    assert padding("text", getters=getters) >= 0
    assert padding("labels", getters=getters) == padding("text", get_x=getters[0], get_y=getters[1]) == -100


@pytest.mark.parametrize(
    ("declared", "getters", "message"),
    [
        ({}, None, "one or more blocks"),
        ({0: ArrayBlock}, None, "must be strings, not 0"),
        ({"x": np.abs}, None, "is not a block"),
        (NAMED, {"label": len}, "Did you mean 'labels'"),
        (NAMED, {"x": "size"}, r"getters\['x'\].*ColReader\('size'\)"),
        (tuple(NAMED.values()), {"x": len}, "the blocks have no names"),
    ],
)
def test_mistakes_in_the_names_are_refused(declared, getters, message):
    with pytest.raises(DataError, match=message):
        DataBlock(declared, getters=getters)
