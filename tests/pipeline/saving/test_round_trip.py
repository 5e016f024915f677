import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import blocks
from blocks import DataError, TagDataLoaders, TextDataLoaders
from tests.pipeline.saving.cases import CASES, NEW_ITEMS, SPLIT, outcome, photos, table


def same(one, other):
    if isinstance(one, torch.Tensor):
        return one.dtype == other.dtype and torch.equal(one, other)
    if isinstance(one, dict):
        return one.keys() == other.keys() and same([*one.values()], [*other.values()])
    return len(one) == len(other) and all(map(same, one, other))


@pytest.mark.parametrize("name", CASES)
def test_loaded_loaders_prepare_and_decode_as_the_saved_ones(name, tmp_path):
    dls, items = CASES[name](tmp_path / "photos"), NEW_ITEMS[name]
    dls.save(tmp_path / "saved.json")
    loaded = blocks.load(tmp_path / "saved.json")

    assert outcome(name, loaded) == outcome(name, dls)
    assert (loaded.vocabs, loaded.c, loaded.n_inp) == (dls.vocabs, dls.c, dls.n_inp)
    assert same(list(loaded.test_dl(dls.valid.items, with_labels=True)), list(dls.valid))
    assert same(*(list(each.test_dl(items, augment=True, seed=3)) for each in (loaded, dls)))
    assert repr(loaded.decode_batch(dls.valid.one_batch())[0][-1]) == repr(
        dls.decode_batch(dls.valid.one_batch())[0][-1]
    )


def test_a_fresh_process_needs_no_data_script_or_network(tmp_path, hub):
    tokenizer = hub("google-bert/bert-base-cased")
    loaders = {
        "classes": CASES["classes"](tmp_path / "photos"),
        "tags": TagDataLoaders.from_df(
            table(), text_col="text", label_col="tags", tokenizer=tokenizer, **SPLIT
        ),
    }
    for name, dls in loaders.items():
        dls.save(tmp_path / name)
    shutil.rmtree(tmp_path / "photos")
    (tmp_path / "items").write_bytes(pickle.dumps({name: NEW_ITEMS[name] for name in loaders}))
    script = """
import pickle, sys, torch, blocks
items = pickle.load(open("items", "rb"))
loaders = {name: blocks.load(name).test_dl(items[name]) for name in items}
labels = loaders["classes"].decode_preds(torch.tensor([[0.0, 1], [1, 0]]))
assert not {"fastai", "transformers"} & set(sys.modules)
torch.save(({name: list(loader) for name, loader in loaders.items()}, labels), "found")
"""
    package = str(Path(blocks.__file__).parent.parent)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty"), "PYTHONPATH": package}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=offline, check=True)

    batches, labels = torch.load(tmp_path / "found")
    assert labels == ["dog", "cat"]
    assert same(batches, {name: list(dls.test_dl(NEW_ITEMS[name])) for name, dls in loaders.items()})
    assert len(json.loads((tmp_path / "tags").read_text())["content"]["texts"]) == 1


def test_a_loaded_tokenizer_and_table_describe_themselves(tmp_path):
    for name in ("text", "tabular"):
        CASES[name](tmp_path).save(tmp_path / name)
    assert blocks.load(tmp_path / "text").tokenizer.encode("the kite").tokens == ["the", "kite"]
    assert blocks.load(tmp_path / "tabular").cardinalities == [3, 3, 3]


def test_labels_keep_their_types(tmp_path):
    frame = table().assign(label=[1, 2.5] * 5)
    TextDataLoaders.from_df(frame, text_col="text", label_col="label", vocab=[2.5, 1], **SPLIT).save(
        tmp_path / "f"
    )
    assert list(map(repr, blocks.load(tmp_path / "f").vocab)) == ["2.5", "1"]


def test_batch_size_is_kept_but_not_the_training_machines_settings(tmp_path):
    files = photos(tmp_path / "photos")
    dls = blocks.ImageDataLoaders.from_folder(
        tmp_path / "photos", size=8, bs=2, val_bs=4, cache=tmp_path / "cache", on_error="skip", **SPLIT
    )
    dls.save(tmp_path / "saved")
    loaded = blocks.load(tmp_path / "saved")
    assert [len(x) for (x,) in loaded.test_dl(files)] == [4, 4, 2]
    assert not list((tmp_path / "cache").rglob("*.pixels"))
    with pytest.raises(DataError, match="absent.png"):
        loaded.test_dl([tmp_path / "absent.png"])


def test_a_value_that_has_no_saved_form_is_named(tmp_path):
    getter = blocks.AttrGetter("real", default=pd.Timestamp("2020-01-01"))
    dls = blocks.DataBlock(get_x=getter, **SPLIT).dataloaders(list(range(10)))
    with pytest.raises(DataError, match="Timestamp cannot be saved"):
        dls.save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


def test_loaders_that_have_made_a_test_loader_can_still_be_pickled():
    dls = CASES["arrays"](None)
    loader = dls.test_dl(NEW_ITEMS["arrays"])
    assert same(list(pickle.loads(pickle.dumps(dls)).test_dl(NEW_ITEMS["arrays"])), list(loader))
