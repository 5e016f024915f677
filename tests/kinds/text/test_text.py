import copy
import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from blocks import (
    CategoryBlock,
    ColReader,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    IndexSplitter,
    ItemGetter,
    TabularBlock,
    TagBlock,
    TextBlock,
    load,
)
from blocks.kinds.text.tokenization import TrainingText, fit_words, word_tokenization

BERT = "google-bert/bert-base-cased"
TEXTS = [
    "Unbelievably, it works!",
    "short",
    "naïve café 東京 😀 twice  spaced",
    "A line\nbreak, and then some more",
]


def loaders(texts, *arguments, valid=(), options=None, **keywords):
    """The texts in order, all of them training rows except `valid`."""
    block = DataBlock(
        (TextBlock(*arguments, **keywords), CategoryBlock),
        get_x=ItemGetter(0),
        get_y=ItemGetter(1),
        splitter=IndexSplitter(list(valid)),
    )
    options = {"shuffle": False, "drop_last": False, "device": "cpu"} | (options or {})
    return block.dataloaders([(text, "ab"[row % 2]) for row, text in enumerate(texts)], **options)


def first_inputs(*arguments, **keywords):
    return {name: each.tolist() for name, each in loaders(*arguments, **keywords).one_batch()[0].items()}


@pytest.fixture(scope="module")
def bert(hub):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(hub(BERT))


def test_a_model_with_only_a_list_of_pieces_works(hub, bert):
    assert first_inputs(TEXTS, hub("dslim/bert-base-NER"))["input_ids"] == bert(TEXTS, padding=True).input_ids


def test_a_tokenizer_may_be_a_folder_a_file_or_an_object(bert, tmp_path):
    bert.save_pretrained(tmp_path)
    expected = bert(TEXTS, padding=True).input_ids
    for tokenizer in (tmp_path, str(tmp_path / "tokenizer.json"), bert, bert.backend_tokenizer):
        assert first_inputs(TEXTS, tokenizer)["input_ids"] == expected


def test_neither_the_given_tokenizer_nor_the_returned_one_is_shared(bert):
    from tokenizers import Tokenizer

    given = Tokenizer.from_str(bert.backend_tokenizer.to_str())
    given.enable_padding(length=50)
    before = given.to_str()
    dls = loaders(TEXTS, given)
    dls.tokenizer.enable_truncation(1)
    assert given.to_str() == before
    assert dls.test_dl([("one two",)]).one_batch()[0]["input_ids"].tolist() == [bert("one two").input_ids]


def test_a_placeholder_limit_gives_way_to_the_models(bert, tmp_path):
    bert.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"model_max_length": int(1e30)}))
    long = ["word " * 600, "word"]
    assert len(first_inputs(long, tmp_path)["input_ids"][0]) == 602
    (tmp_path / "config.json").write_text(json.dumps({"max_position_embeddings": 512}))
    with pytest.warns(DataWarning, match="model's limit of 512 .* loses 90 tokens"):
        assert len(first_inputs(long, tmp_path)["input_ids"][0]) == 512


def test_a_tokenizer_with_no_offsets_is_refused():
    from transformers import ByT5Tokenizer

    with pytest.raises(DataError, match="slow tokenizer.*no offsets"):
        TextBlock(ByT5Tokenizer())


def test_a_tokenizer_that_is_not_there_is_refused(tmp_path):
    for absent in (tmp_path, tmp_path / "absent"):
        with pytest.raises(DataError, match="cannot be found"):
            loaders(TEXTS, absent)
    (tmp_path / "tokenizer.json").write_text("<html>")
    with pytest.raises(DataError, match="is not a tokenizer.json"):
        loaders(TEXTS, tmp_path)


def test_windows_equal_the_overflow_of_transformers(bert):
    expected = bert(
        TEXTS, max_length=7, stride=2, truncation=True, padding=True, return_overflowing_tokens=True
    )
    x, y = loaders(TEXTS, bert, 7, 2).one_batch()
    assert x["input_ids"].tolist() == expected.input_ids
    assert y.tolist() == [row % 2 for row in expected.overflow_to_sample_mapping]


def test_the_word_vocabulary_knows_training_rows_only():
    dls = loaders(["The cat, the hat", "a cat", "the dog"], valid=[2])
    assert list(dls.vocabs[0]) == ["[PAD]", "[UNK]", "cat", "the", ",", "a", "hat"]
    assert dls.one_batch()[0]["input_ids"].tolist() == [[3, 2, 4, 3, 6], [5, 2, 0, 0, 0]]
    assert dls.decode_batch(dls.valid.one_batch()) == [("the [UNK]", "a")]
    assert (list(dls.vocab), dls.c, dls.tokenizer.get_vocab_size()) == (["a", "b"], 2, 7)


def test_the_word_vocabulary_joins_pairs_with_segments():
    assert first_inputs([("a", "b b"), ("b", "a")], pair=True) == {
        "input_ids": [[4, 2, 3, 3], [3, 2, 4, 0]],
        "attention_mask": [[1, 1, 1, 1], [1, 1, 1, 0]],
        "token_type_ids": [[0, 0, 1, 1], [0, 0, 1, 0]],
    }


def test_the_word_vocabulary_has_a_limit():
    with pytest.raises(DataError, match=r"3 different words.*max_vocab=2.*min_freq=2"):
        loaders(["a b c", "a"], max_vocab=2)
    assert first_inputs(["a b c", "a"], max_vocab=2, min_freq=2)["input_ids"] == [[2, 1, 1], [2, 0, 0]]


def test_batches_are_padded_to_a_multiple():
    dls = loaders(["a", "a " * 4, "a " * 5], pad_to=4, options={"bs": 1})
    assert [x["attention_mask"].tolist() for x, _ in dls.train] == [
        [[1, 0, 0, 0]],
        [[1] * 4],
        [[1] * 5 + [0] * 3],
    ]


def test_bucketing_keeps_every_row_and_pads_less():
    texts = ["a " * (1 + row % 20) for row in range(200)]
    masks = [
        x["attention_mask"]
        for x, _ in loaders(texts, options={"bs": 10, "shuffle": True, "bucket": True}).train
    ]
    assert sorted(torch.cat([mask.sum(1) for mask in masks]).tolist()) == sorted(
        len(t.split()) for t in texts
    )
    assert all(mask.all() for mask in masks)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (None, "missing"),
        (float("nan"), "missing"),
        (pd.NA, "missing"),
        (" ", "missing"),
        (b"bytes", "not text"),
        ("\ud83d", "broken Unicode"),
        (("a", "b"), "pair=True"),
        ("\u200b", "u200b"),
    ],
)
def test_a_row_without_a_text_is_named_or_skipped(bad, cause):
    texts = ["a", "b b", bad, "a a a"]
    with pytest.raises(DataError, match=f"row 2: .*{cause}"):
        loaders(texts)
    with pytest.warns(DataWarning):
        x, y = loaders(texts, options={"on_error": "skip"}).one_batch()
    assert (x["attention_mask"].sum(1).tolist(), y.tolist()) == ([1, 2, 3], [0, 1, 1])


def test_numbers_that_are_named_as_the_texts_are_read():
    assert first_inputs([7, 8, 7])["input_ids"] == [[2], [3], [2]]


def test_a_text_that_would_make_an_endless_batch_is_refused_unless_it_is_cut():
    texts = ["b a", "a " * 250_001]
    with pytest.raises(
        DataError, match=r"(?s)limit of 500,000 characters.*row 1: 500,002 characters.*max_len="
    ):
        loaders(texts)
    with pytest.raises(DataError, match=r"(?s)row 0: 600,000 characters.*max_len="):
        loaders(["b a", "a"]).test_dl([("東" * 600_000,)])
    with pytest.warns(DataWarning, match="were cut"):
        assert first_inputs(texts, max_len=3)["input_ids"] == [[3, 2, 0], [2, 2, 2]]
    assert len(loaders(texts, max_len=1000, stride=0).train_ds) == 1 + 251


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_very_long_text_is_cut_as_transformers_cuts_it(bert, side):
    tokenizer = copy.deepcopy(bert)
    tokenizer.truncation_side = side
    texts = [" " * 20_000 + " ".join(f"unusual{n}" for n in range(40_000)) + " " * 20_000, "short"]
    with pytest.warns(DataWarning, match="loses over"):
        ids = first_inputs(texts, tokenizer)["input_ids"]
    assert ids == tokenizer(texts, truncation=True, padding=True).input_ids


def of_blocks(blocks, rows, **keywords):
    block = DataBlock(blocks, splitter=IndexSplitter([]), **keywords)
    return block.dataloaders(rows, shuffle=False, drop_last=False, device="cpu")


def test_the_texts_of_a_row_share_one_word_vocabulary(tmp_path):
    dls = of_blocks((TextBlock, TextBlock), [("Owl hoots", "an owl, an owl")], n_inp=2)
    assert list(dls.vocabs[0]) == list(dls.vocabs[1]) == ["[PAD]", "[UNK]", "owl", "an", ",", "hoots"]
    assert [text["input_ids"].tolist() for text in dls.one_batch()] == [[[2, 5]], [[3, 2, 4, 3, 2]]]
    dls.save(tmp_path / "saved.json")
    new = load(tmp_path / "saved.json").test_dl([("an", "hoots")])
    assert [text["input_ids"].tolist() for text in new.one_batch()] == [[[3]], [[5]]]


def test_texts_that_are_read_in_different_ways_share_their_ids():
    blocks = TextBlock(min_freq=2), TextBlock(pair=True), TextBlock, TagBlock
    dls = of_blocks(blocks, [("Owl elk rare", ("elk", "owl"), "Owl elk", "B-X O")])
    assert list(dls.vocabs[0]) == ["[PAD]", "[UNK]", "[SEP]", "elk", "owl", "Owl"]
    assert [text["input_ids"].tolist() for text in dls.one_batch()[:3]] == [
        [[4, 3, 1]],
        [[3, 2, 4]],
        [[5, 3]],
    ]


def test_a_target_is_padded_as_the_seq2seq_collator_pads_it(hub, tmp_path):
    from transformers import AutoTokenizer, DataCollatorForSeq2Seq

    t5 = AutoTokenizer.from_pretrained(hub("google-t5/t5-small"))
    rows = [("Good morning to you all", "Guten Morgen"), ("Thanks", "Vielen herzlichen Dank dafür")]
    expected = DataCollatorForSeq2Seq(t5)([t5(text, text_target=target) for text, target in rows])
    dls = of_blocks((TextBlock(t5), TextBlock(t5)), rows)
    dls.save(tmp_path / "saved.json")
    for x, y in (dls.one_batch(), load(tmp_path / "saved.json").test_dl(rows, with_labels=True).one_batch()):
        assert torch.equal(x["input_ids"], expected["input_ids"])
        assert torch.equal(y["input_ids"], expected["labels"])
    assert dls.decode_batch(dls.one_batch()) == rows


def test_a_target_is_cut_only_on_request(bert):
    rows = [("a", "a " * 600)]
    with pytest.raises(DataError, match=r"(?s)row 0: 90 tokens too many.*max_len=512"):
        of_blocks((TextBlock(bert), TextBlock(bert)), rows)
    with pytest.warns(DataWarning, match="were cut"):
        assert (
            of_blocks((TextBlock(bert), TextBlock(bert, 512)), rows).one_batch()[1]["input_ids"].shape[1]
            == 512
        )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tokenizer": str.split}, "`tokenizer` must be"),
        ({"tokenizer": BERT, "min_freq": 2}, "Leave them out"),
        ({"max_len": 0}, "`max_len` must be"),
        ({"pair": True, "stride": 0}, "pair cannot be split"),
        ({"stride": 2}, "needs `max_len`"),
        ({"max_len": 4, "stride": 4}, "must be less than"),
        ({"pair": True}, "two texts a row"),
        ({"encoding": "utf-9"}, "`encoding` must be"),
    ],
)
def test_arguments_that_cannot_work_are_refused(keywords, message):
    with pytest.raises(DataError, match=message):
        loaders(TEXTS, **keywords)


@pytest.mark.parametrize(("max_len", "message"), [(2, "no room"), (513, "at most 512")])
def test_max_len_must_suit_the_tokenizer(bert, max_len, message):
    with pytest.raises(DataError, match=message):
        loaders(TEXTS, bert, max_len)


def test_decoding_leaves_out_padding_and_special_tokens(bert):
    dls = loaders(["Unbelievably good", "short"], bert)
    assert dls.decode_batch(dls.one_batch()) == [("Unbelievably good", "a"), ("short", "b")]


def test_a_pickled_data_set_gives_the_same_batch():
    dataset = loaders(TEXTS).train_ds
    assert (
        pickle.loads(pickle.dumps(dataset))[1][0]["input_ids"].tolist() == dataset[1][0]["input_ids"].tolist()
    )


def test_an_image_a_text_and_table_columns_mix(tmp_path):
    for row in range(4):
        Image.new("RGB", (9 + row, 8), (51 * row,) * 3).save(tmp_path / f"{row}.png")
    table = pd.DataFrame(
        {
            "file": [f"{row}.png" for row in range(4)],
            "title": ["a " * (row + 1) for row in range(4)],
            "shop": list("wxyz"),
            "price": [1.0, 2.0, 3.0, 4.0],
            "sold": list("abab"),
        }
    )
    block = DataBlock(
        (ImageBlock(size=8), TextBlock, TabularBlock(["shop"], ["price"]), CategoryBlock),
        getters=[ColReader("file", pref=tmp_path), ColReader("title"), None, ColReader("sold")],
        splitter=IndexSplitter([]),
    )
    image, text, shop, price, sold = block.dataloaders(table, seed=1, device="cpu").one_batch()
    rows = text["attention_mask"].sum(1) - 1
    assert sorted(rows.tolist()) == [0, 1, 2, 3]
    np.testing.assert_allclose(image.mean((1, 2, 3)), rows * 0.2, atol=1e-6)
    assert shop[:, 0].tolist() == (rows + 1).tolist()
    assert price[:, 0].argsort().tolist() == rows.argsort().tolist()
    assert sold.tolist() == (rows % 2).tolist()


def test_the_tokenizer_pads_and_cuts_as_the_batches_do_and_goes_to_transformers(hub):
    from transformers import PreTrainedTokenizerFast

    dls = loaders(TEXTS, hub("FacebookAI/roberta-base"))
    ids = dls.one_batch()[0]["input_ids"].tolist()
    assert [each.ids for each in dls.tokenizer.encode_batch(TEXTS)] == ids
    assert dls.tokenizer.decode(ids[1]) == "short"
    wrapped = PreTrainedTokenizerFast(tokenizer_object=dls.tokenizer)
    assert (wrapped.pad_token_id, wrapped(TEXTS, padding=True).input_ids) == (1, ids)
    assert dls.tokenizer.truncation["max_length"] == 512


CHARACTERS = st.sampled_from("aΣİß中 ,\x1c\u200b\xa0\u0301") | st.characters(codec="utf-8")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text(CHARACTERS), max_size=4), st.booleans())
def test_the_word_vocabulary_holds_the_very_words_that_its_tokenizer_makes(texts, keep_words):
    words = fit_words([TrainingText(Counter(texts), keep_words, 1)], pair=False, max_vocab=999)
    fitted = word_tokenization(words, keep_words=keep_words, pair=False)
    met = {token for text in texts for token in fitted.backend.encode(text).tokens}
    assert met == set(fitted.vocabulary()[2:])
