import json

import pandas as pd
import pytest
import torch

from blocks import DataError, LMDataLoaders, RandomSplitter, load
from blocks.kinds.text import corpus
from tests.kinds.text.test_chat import IN_ORDER

BERT = "google-bert/bert-base-cased"


@pytest.fixture(scope="module")
def pages(data):
    lines = (data / "web_text/c4.jsonl").read_text().split("\n")[:40]
    return pd.DataFrame(map(json.loads, lines))


def stream(loader):
    return torch.cat([x["input_ids"] for x, _ in loader])


def test_documents_are_joined_by_the_end_token_and_cut_into_full_rows(gpt2, pages):
    table = pd.DataFrame({"text": ["", *pages.text, " \n"]})
    dls = LMDataLoaders.from_table(table, tokenizer=gpt2, seq_len=100, **IN_ORDER)
    whole = [token for ids in gpt2(list(pages.text)).input_ids for token in (*ids, gpt2.eos_token_id)]
    assert stream(dls.train).ravel().tolist() == whole[: len(whole) // 100 * 100]
    assert all(torch.equal(x["input_ids"], y) and x["attention_mask"].all() for x, y in dls.train)


def test_a_document_is_in_one_split_and_epochs_join_them_anew(gpt2):
    words = [gpt2.decode([token]) for token in range(1000, 1400) if gpt2.decode([token])[0] == " "][:50]
    table = pd.DataFrame({"text": [word * (5 + n % 9) for n, word in enumerate(words)]})
    dls = LMDataLoaders.from_table(table, "text", gpt2, 16, bs=4, drop_last=False, seed=0, device="cpu")
    first, second, valid = stream(dls.train), stream(dls.train), stream(dls.valid)
    assert set(first.ravel().tolist()) & set(valid.ravel().tolist()) == {gpt2.eos_token_id}
    assert first.shape == second.shape and sorted(first.tolist()) != sorted(second.tolist())
    assert torch.equal(valid, stream(dls.valid))


def test_a_beginning_token_comes_once_and_a_short_split_gives_a_short_row(styled):
    table = pd.DataFrame({"text": ["Hello", "<|endoftext|>World<|im_end|>"]})
    [row] = stream(LMDataLoaders.from_table(table, tokenizer=styled, **IN_ORDER).train)
    assert styled.decode(row) == "<|endoftext|>Hello<|im_end|><|endoftext|>World<|im_end|>"


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small"])
def test_a_long_document_is_tokenised_in_parts_to_the_same_tokens(hub, name, pages, monkeypatch):
    monkeypatch.setattr(corpus, "_CHARACTERS_PER_PART", 600)
    text = "\n\n".join(pages.text[:10])
    dls = LMDataLoaders.from_table(pd.DataFrame({"text": [text]}), tokenizer=hub(name), seq_len=2, **IN_ORDER)
    dls.tokenizer.no_truncation()
    expected = dls.tokenizer.encode(text, add_special_tokens=False).ids
    assert stream(dls.train).ravel().tolist()[: len(expected)] == expected


def test_masks_are_new_in_each_epoch_and_fixed_in_validation(hub, pages):
    options = {
        "tokenizer": hub(BERT),
        "seq_len": 128,
        "shuffle": False,
        "seed": 0,
        "bs": 500,
        "device": "cpu",
    }
    dls = LMDataLoaders.from_table(pages, mlm=0.15, **options)
    original = stream(LMDataLoaders.from_table(pages, mlm=0, **options).train)
    [(x, y)], [(_, later)] = dls.train, dls.train
    ids, chosen = x["input_ids"], y != -100
    assert torch.equal(torch.where(chosen, y, ids), original) and not torch.equal(y, later)
    assert not torch.isin(y, torch.tensor([101, 102])).any()
    shares = chosen, (ids == 103)[chosen], (ids == y)[chosen]
    assert [each.float().mean().item() for each in shares] == pytest.approx([0.15, 0.8, 0.1], abs=0.025)
    assert torch.equal(stream(dls.valid), stream(dls.valid)) and (stream(dls.valid) == 103).any()


def test_a_tokenizer_must_suit_the_kind_of_model(hub, gpt2, pages):
    with pytest.raises(DataError, match="masked model.*mlm=0.15"):
        LMDataLoaders.from_table(pages, tokenizer=hub(BERT), seq_len=64)
    with pytest.raises(DataError, match="needs a mask token"):
        LMDataLoaders.from_table(pages, tokenizer=gpt2, mlm=0.15)
    dls = LMDataLoaders.from_table(pages, tokenizer=gpt2, mlm=0.15, special_tokens={"mask_token": "<mask>"})
    assert dls.one_batch()[0]["input_ids"].max() == len(gpt2) == dls.c - 1


@pytest.mark.parametrize(
    "names", [("train/a.txt", "valid/a.txt"), ("wiki.train.txt", "wiki.valid.txt"), ("train.txt", "dev.txt")]
)
def test_a_folder_follows_its_splits_and_gives_prompts_after_loading(gpt2, tmp_path, names):
    for name, text in zip(names, ("one two three", "four five"), strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    dls = LMDataLoaders.from_folder(tmp_path, gpt2, 3, device="cpu")
    assert [gpt2.batch_decode(stream(each)) for each in dls] == [
        ["one two three"],
        ["four five<|endoftext|>"],
    ]
    dls.save(tmp_path / "saved.json")
    new = load(tmp_path / "saved.json").test_dl(["Once upon a", "So"])
    [(x,)] = new
    assert gpt2.batch_decode(x["input_ids"]) == ["Once upon a", "<|endoftext|><|endoftext|>So"]
    added = torch.tensor(gpt2([" time there", " what<|endoftext|>"]).input_ids)
    assert new.decode_preds(torch.cat([x["input_ids"], added], 1)) == [" time there", " what"]


def test_a_stray_file_does_not_pool_the_files_of_the_splits(gpt2, tmp_path):
    for name in ("train", "valid", "README"):
        (tmp_path / f"{name}.txt").write_text(f"This is {name}.")
    with pytest.raises(DataError, match=r"beside them 'README\.txt'"):
        LMDataLoaders.from_folder(tmp_path, gpt2, 3)
    assert len(LMDataLoaders.from_folder(tmp_path, gpt2, 3, splitter=RandomSplitter(0)).train.items) == 3


def test_a_continuation_keeps_its_space_under_sentencepiece(hub):
    table = pd.DataFrame({"text": ["The tide came in."]})
    dls = LMDataLoaders.from_table(table, "text", hub("google-t5/t5-small"), 4, **IN_ORDER)
    whole = torch.tensor([dls.tokenizer.encode("The tide came in").ids])
    assert dls.test_dl(["The tide"]).decode_preds(whole) == [" came in"]
