"""What the first release wrote into `stored/` still opens. Those files are never written again."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from blocks import CategoryBlock, ColReader, DataBlock, ImageBlock, IndexSplitter, MaskBlock, TextBlock

STORED = Path(__file__).parent / "stored"


def darken(images):
    """The export names this function, by this module."""
    return images * 0.6


def cached_loaders(folder):
    """The items are bytes, because the entry of a file holds only for its path and times."""
    items = pd.DataFrame({name: [(STORED / f"{name}.png").read_bytes()] for name in ("photo", "mask")})
    getters = [ColReader("photo"), ColReader("mask")]
    block = DataBlock(
        (ImageBlock((8, 10)), MaskBlock(list("abcd"))), getters=getters, splitter=IndexSplitter([])
    )
    return block.dataloaders(items, bs=1, cache=folder, seed=0, device="cpu")


def report_json():
    texts = ["Quick and kind", "Cold soup", None, "Fair prices", "A long wait", "Too loud"]
    table = pd.DataFrame({"text": texts, "label": ["good", "bad", "bad", "good", "good", "bad"]})
    getters = [ColReader("text"), ColReader("label")]
    return (
        DataBlock((TextBlock, CategoryBlock), getters=getters, splitter=IndexSplitter([4, 5]))
        .check(table)
        .to_json()
    )


def expected(name):
    with np.load(STORED / "batches.npz") as batches:
        return torch.from_numpy(batches[name])


def fields(value, place=""):
    """Each place in a JSON document, with the type of what is there."""
    found = {(place, type(value))}
    if isinstance(value, dict):
        # The names of series and of facts are wording, which may change.
        named_by_data = place.endswith(("/series", "/facts"))
        found.update(
            *(fields(each, f"{place}/{'*' if named_by_data else key}") for key, each in value.items())
        )
    elif isinstance(value, list):
        found.update(*(fields(each, f"{place}/*") for each in value))
    return found


def test_the_loaders_of_a_fastai_export_give_what_they_gave():
    dls = pickle.loads((STORED / "export.pkl").read_bytes())
    assert dls.vocab == ["cat", "dog", "owl"]
    [images] = dls.test_dl([STORED / "photo.png"], device="cpu").one_batch()
    # One level of 255, once it is normalised.
    torch.testing.assert_close(images, expected("export"), rtol=0, atol=1 / 255 / 0.22)


def test_the_entries_of_a_disk_cache_are_used_as_they_are(tmp_path):
    def entries():
        return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in folder.rglob("*.pixels")}

    folder = shutil.copytree(STORED / "cache", tmp_path / "cache")
    before = entries()
    [(images, masks)] = cached_loaders(folder).train
    torch.testing.assert_close(images, expected("cached images"), rtol=0, atol=1 / 255)
    assert torch.equal(masks, expected("cached masks"))
    # An entry that was not found, or not understood, would have been written again.
    assert len(before) == 2
    assert entries() == before


def test_a_check_reports_in_the_fields_that_it_did():
    then, today = json.loads((STORED / "report.json").read_text("utf-8")), json.loads(report_json())
    assert fields(then) <= fields(today)
    for key in ("format_version", "ok", "splits"):
        assert today[key] == then[key]
    assert today["findings"][0]["severity"] == then["findings"][0]["severity"]
