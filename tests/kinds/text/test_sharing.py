"""Loaders for language models under ranks and in other processes."""

import pickle
from itertools import islice

import pandas as pd
import pytest

from blocks import ChatDataLoaders, LMDataLoaders
from tests.training import as_rank, assert_same

KINDS = {
    "packs": (ChatDataLoaders, {"pack": True, "max_len": 200}),
    "masked": (
        LMDataLoaders,
        {"text_col": "output", "seq_len": 16, "mlm": 0.15, "special_tokens": {"mask_token": "<|im_start|>"}},
    ),
}


@pytest.fixture(params=KINDS)
def build(request, smol, instructions, tmp_path):
    kind, own = KINDS[request.param]
    shared = {"tokenizer": smol, "valid_pct": 0, "seed": 1, "cache": tmp_path, "device": "cpu"}
    return lambda **options: kind.from_table(pd.DataFrame(instructions[:60]), **shared | own | options).train


def labels_in(batches):
    return [row[row != -100].tolist() for _, y in batches for row in y]


def test_two_ranks_share_an_epoch_that_one_can_finish(build):
    alone = build(bs=4)
    whole, begun = list(alone), []
    for rank in range(2):
        with as_rank(rank, 2):
            loader = build(bs=2)
            begun += islice(loader, 2)
            state = loader.state_dict()
    assert sorted(labels_in(begun)) == sorted(labels_in(whole[:2]))
    alone.load_state_dict(state)
    assert len(whole) > 2
    assert_same([y for _, y in alone], [y for _, y in whole[2:]])


def test_a_pickled_loader_gives_the_same_batches_in_each_epoch(build):
    shared = pickle.loads(pickle.dumps(alone := build(bs=4)))
    for _ in range(2):
        assert_same(*([(x["input_ids"], y) for x, y in loader] for loader in (shared, alone)))
