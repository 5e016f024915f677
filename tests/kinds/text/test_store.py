import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch

from blocks import ChatDataLoaders, DataError, DataWarning, LMDataLoaders, TextDataLoaders
from blocks.kinds.text import store
from blocks.kinds.text.tokenization import Tokenization
from blocks.sources import chunked, stored
from tests.kinds.text.test_chat import turns

TEXTS = [f"text number {n} " + "and more " * (n % 7) for n in range(300)]
OPTIONS = {"seed": 0, "bs": 50, "shuffle": False, "device": "cpu"}


@pytest.fixture
def reviews(tmp_path):
    table = pd.DataFrame({"text": TEXTS, "label": ["a", "b"] * 150, "messages": [turns(t, t) for t in TEXTS]})
    table.to_parquet(tmp_path / "reviews.parquet", row_group_size=64)
    return tmp_path / "reviews.parquet"


@pytest.fixture
def tokenised(monkeypatch):
    """Every text that a tokenizer is given."""
    texts = []

    def counting(original):
        return lambda self, given: original(self, [texts.append(text) or text for text in given])

    for name in ("encode", "encodings"):
        monkeypatch.setattr(Tokenization, name, counting(getattr(Tokenization, name)))
    return texts


def batches(dls):
    return [[x["input_ids"].tolist(), y.tolist()] for loader in dls for x, y in loader]


def classes(source, tokenizer, **keywords):
    return TextDataLoaders.from_table(
        source, text_col="text", label_col="label", tokenizer=tokenizer, **OPTIONS | keywords
    )


BUILDS = {
    "classes": classes,
    "windows": lambda source, tokenizer, **more: classes(source, tokenizer, max_len=8, stride=2, **more),
    "corpus": lambda source, tokenizer, **more: LMDataLoaders.from_table(
        source, "text", tokenizer, 32, **OPTIONS | more
    ),
    "chats": lambda source, tokenizer, **more: ChatDataLoaders.from_table(
        source, tokenizer, **OPTIONS | more
    ),
}


@pytest.mark.parametrize("kind", BUILDS)
def test_streamed_mapped_and_cached_tokens_give_the_same_batches(
    kind, smol, reviews, tmp_path, tokenised, monkeypatch
):
    expected = batches(BUILDS[kind](pd.read_parquet(reviews), smol))
    monkeypatch.setattr(stored, "MOST_BYTES_LOADED", 0)
    for name, value in (("_MOST_BYTES_IN_MEMORY", 1), ("_MOST_BYTES_RESIDENT", 1), ("_ROWS_PER_CHUNK", 37)):
        monkeypatch.setattr(store, name, value)
    assert batches(BUILDS[kind](reviews, smol)) == expected
    assert batches(BUILDS[kind](reviews, smol, cache=tmp_path / "cache")) == expected
    tokenised.clear()
    again = BUILDS[kind](reviews, smol, cache=tmp_path / "cache")
    copy = pickle.dumps(again)
    shutil.rmtree(tmp_path / "cache")
    assert not tokenised and batches(again) == batches(pickle.loads(copy)) == expected


def test_the_cache_never_changes_a_batch(smol, gpt2, reviews, tmp_path):
    table, cache = pd.read_parquet(reviews), tmp_path / "cache"
    expected = batches(classes(table, smol, cache=cache))
    [file] = cache.rglob("*.file")
    for damaged in (bytes(9) + file.read_bytes()[9:], file.read_bytes()[:100], b""):
        file.unlink()
        file.write_bytes(damaged)
        assert batches(classes(table, smol, cache=cache)) == expected
    for changed, tokenizer, more in (
        (table.assign(text=["new", *TEXTS[1:]]), smol, {}),
        (table, gpt2, {}),
        (table, smol, {"cache_size": 1, "max_len": 99}),
    ):
        assert batches(classes(changed, tokenizer, cache=cache, **more)) == batches(
            classes(changed, tokenizer)
        )


def test_builds_that_share_a_folder_tokenise_each_text_once(smol, reviews, tmp_path, tokenised):
    with ThreadPoolExecutor(2) as ranks:
        first, second = ranks.map(
            lambda _: batches(classes(reviews, smol, cache=tmp_path / "cache")), range(2)
        )
    assert first == second and sorted(tokenised) == sorted(TEXTS)


def test_bad_rows_are_refused_or_skipped_again_from_the_cache(smol, tmp_path, tokenised):
    table = pd.DataFrame({"text": [*TEXTS[:9], None], "label": ["a", "b"] * 5})
    for _ in range(2):
        tokenised.clear()
        with pytest.raises(DataError, match="row 9: the text is missing"):
            classes(table, smol, cache=tmp_path, valid_pct=0)
        with pytest.warns(DataWarning):
            assert len(classes(table, smol, cache=tmp_path, valid_pct=0, on_error="skip").train_ds) == 9
    assert not tokenised


def test_python_holds_neither_the_texts_nor_their_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES_LOADED", 0)
    monkeypatch.setattr(store, "_MOST_BYTES_IN_MEMORY", 1 << 16)
    for name in ("CHUNK_BYTES", "_BYTES_READ_AHEAD"):
        monkeypatch.setattr(chunked, name, 1 << 18)
    monkeypatch.setattr(store, "CHARACTERS_PER_CHUNK", 1 << 16)
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({"[UNK]": 0, "w" * 19: 1}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    table = pd.DataFrame(
        {"text": [f"{n} " + ("w" * 19 + " ") * 200 for n in range(5000)], "label": ["a", "b"] * 2500}
    )
    table.to_parquet(tmp_path / "long.parquet", row_group_size=100)
    classes(table[:10], words)
    tracemalloc.start()
    dls = classes(tmp_path / "long.parquet", words)
    tokens = sum(int(torch.sum(x["attention_mask"])) for loader in dls for x, _ in loader)
    (kept, peak), size = tracemalloc.get_traced_memory(), table.text.str.len().sum()
    tracemalloc.stop()
    assert tokens == 5000 * 201 and peak < size / 5 and kept < tokens
