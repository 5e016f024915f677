import random

import pytest
from tokenizers import AddedToken, Tokenizer

from blocks.kinds.text import word_cache
from blocks.kinds.text.pretrained import load_tokenization
from blocks.kinds.text.tokenization import word_tokenization
from blocks.kinds.text.word_cache import WordCache, word_split

SPACES = [chr(code) for code in range(0x3001) if chr(code).isspace()]
PARTS = [
    *SPACES,
    *"\0\u180e\u200b\ufeff\u0301\u03a3\u4f60\U0001f600!'s12",
    *("the", "unusually", "'ll", "[SEP]", "<|im_end|>", "<|endoftext|>"),
    *" " * 30,
]


@pytest.fixture(params=["words", "bert", "gpt2", "smol"])
def backend(request, hub):
    if request.param == "words":
        return word_tokenization(["[PAD]", "[UNK]", "the", "s", "!"], keep_words=False, pair=False).backend
    if request.param == "bert":
        return load_tokenization(hub("google-bert/bert-base-cased")).backend
    return request.getfixturevalue(request.param).backend_tokenizer


def test_cached_words_give_the_ids_of_whole_texts(backend, monkeypatch):
    draw, cache = random.Random(0), WordCache(word_split(backend))
    monkeypatch.setattr(word_cache, "_MOST_BYTES", 150_000)

    def tokenise(texts):
        return [each.ids for each in backend.encode_batch_fast(texts, add_special_tokens=False)]

    for _ in range(3):
        texts = ["".join(draw.choices(PARTS, k=draw.randrange(12))) for _ in range(1000)]
        expected, found = tokenise(texts), cache.encode(texts, tokenise)
        assert [found[row].tolist() for row in range(len(texts))] == expected


@pytest.mark.parametrize("token", ["New York", AddedToken("<e>", rstrip=True), "\u4f60\u597d"])
def test_a_token_that_reaches_over_a_space_leaves_texts_whole(token):
    backend = Tokenizer.from_str(
        word_tokenization(["[PAD]", "[UNK]"], keep_words=False, pair=False).definition
    )
    backend.add_tokens([token])
    assert word_split(backend) is None
