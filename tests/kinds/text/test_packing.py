from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy

from blocks import ChatDataLoaders, DataError
from blocks.kinds.text.packing import Packs
from tests.kinds.text.conftest import SMOL
from tests.kinds.text.test_chat import IN_ORDER, of_chats, samples, turns


def unpacked(x, y, pad):
    """For each row, the ids and the labels of its samples."""
    for ids, positions, labels in zip(x["input_ids"], x["position_ids"], y, strict=True):
        bounds = pairwise([*torch.nonzero(positions == 0).ravel().tolist(), len(ids)])
        yield [(ids[a:b], labels[a:b]) for a, b in bounds if (ids[a:b] != pad).any()]


def packs_of(loader, pad):
    return [{tuple(ids.tolist()) for ids, _ in row} for x, y in loader for row in unpacked(x, y, pad)]


@pytest.fixture(scope="module")
def packed(smol, instructions):
    table = pd.DataFrame(instructions).drop_duplicates(["instruction", "input", "output"])
    options = {"valid_pct": 0, "bs": 8, "drop_last": False, "seed": 0, "device": "cpu"}
    return table, ChatDataLoaders.from_table(table, smol, pack=True, max_len=512, **options)


def test_packs_are_full_hold_each_sample_once_and_are_made_anew(packed, smol):
    table, dls = packed
    alone = sorted(
        tuple(ids) for ids, _ in samples(ChatDataLoaders.from_table(table, smol, **IN_ORDER).train, smol)
    )
    count, first, second = len(dls.train), *(packs_of(dls.train, smol.pad_token_id) for _ in range(2))
    for packs in (first, second):
        assert sorted(each for pack in packs for each in pack) == alone
        assert count == -(-len(packs) // 8) and sum(map(len, alone)) >= 0.98 * 512 * len(packs)
    assert not any(pack in first for pack in second)
    assert f"train={len(first)} packs of {len(alone)}," in repr(dls)


def test_a_packed_epoch_resumes(packed):
    loader = packed[1].train
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), [y for _, y in batches]
    loader.load_state_dict(state)
    assert all(torch.equal(y, old) for (_, y), old in zip(loader, rest, strict=True))


def test_a_large_set_is_packed_anew_into_as_many_packs():
    lengths = np.random.default_rng(0).lognormal(5, 0.8, 51_000).astype(int).clip(1, 1024)
    packs = Packs(np.arange(len(lengths)), lengths, 1024)
    first, second = (packs.take(np.arange(len(packs)), 0, epoch) for epoch in (0, 1))
    assert lengths.sum() > 0.99 * 1024 * len(packs) and (first.rows != second.rows).mean() > 0.95
    assert np.array_equal(np.sort(second.rows), np.arange(len(lengths)))
    assert np.bincount(np.repeat(np.arange(len(packs)), second.counts), lengths[second.rows]).max() == 1024


def test_no_label_crosses_into_the_next_sample_and_borders_are_shown(smol):
    dls = of_chats([turns("a", "b"), turns("c", "d")], smol, pack=True, train_on="all", pad_to=128)
    x, y = dls.one_batch()
    [own] = unpacked(x, y, smol.pad_token_id)
    assert [labels.tolist() for _, labels in own] == [[-100, *ids[1:].tolist()] for ids, _ in own]
    assert (y != -100).sum() == sum(len(ids) - 1 for ids, _ in own) and y.shape == (1, 128)
    assert str(dls.show_batch(show=False)).count("┃") == 1


@pytest.mark.parametrize("name", [SMOL, "openai-community/gpt2"])
def test_the_loss_of_a_packed_batch_is_that_of_its_samples_apart(hub, name, instructions):
    from transformers import AutoModelForCausalLM

    table = pd.DataFrame(instructions[:4])
    dls = ChatDataLoaders.from_table(
        table, hub(name), None, "instruction", "output", 160 if name == SMOL else 64, pack=True, **IN_ORDER
    )
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, num_hidden_layers=1)
    x, y = dls.one_batch()
    apart = [each for row in unpacked(x, y, dls.tokenizer.padding["pad_id"]) for each in row]
    assert len(apart) == 4 > len(y) > 1
    with torch.no_grad():
        logits = torch.cat([model(ids[None]).logits[0, :-1] for ids, _ in apart])
        expected = cross_entropy(logits, torch.cat([labels[1:] for _, labels in apart]))
        for attention in ("sdpa", "eager"):
            model.set_attn_implementation(attention)
            assert model(**x, labels=y).loss.item() == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize("family", ["bloom", "opt", "mpt", "falcon", "llama"])
def test_a_model_is_refused_just_if_its_packed_samples_see_each_other(packed, family):
    """Which of the middle three do depends on the version of `transformers`."""
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, vocab_size=49152, **sizes)).eval()
    rows = torch.tensor([[5, 6, 7, 8], [9, 9, 7, 8]])
    logits = model(input_ids=rows, position_ids=torch.tensor([[0, 1, 0, 1]] * 2), use_cache=False).logits
    leaks = not torch.allclose(*logits[:, 2:], atol=1e-7)
    assert leaks == {"bloom": True, "llama": False}.get(family, leaks)
    with (
        pytest.raises(DataError, match="(?s)not keep packed samples apart.*pack=False")
        if leaks
        else nullcontext()
    ):
        packed[1].check_packing(model.train())
    assert model.training


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_small_random_opt_that_leaks_is_refused(packed, attention, dtype):
    """With a mask, which some versions of `transformers` give it by themselves, it takes no notice of positions."""
    from transformers import AutoModelForCausalLM, OPTConfig

    config = OPTConfig(
        vocab_size=49152, hidden_size=16, num_hidden_layers=1, ffn_dim=16, num_attention_heads=2
    )
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention, dtype=dtype)
    model.register_forward_pre_hook(
        lambda _, args, given: (args, given | {"attention_mask": torch.ones_like(given["input_ids"])}),
        with_kwargs=True,
    )
    with pytest.raises(DataError, match="OPTForCausalLM does not keep packed samples apart"):
        packed[1].check_packing(model)
