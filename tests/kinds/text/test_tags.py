import copy
import warnings
from functools import reduce

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks import (
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    IndexSplitter,
    ItemGetter,
    TagBlock,
    TextBlock,
    load,
)

BERT = "google-bert/bert-base-cased"
ROWS = [("Wolfgang Zxqv lives here", "B-PER I-PER O O"), ("in Qwzzyville", "O B-LOC")]


def loaders(rows, text=TextBlock, tags=TagBlock, valid=(), **options):
    block = DataBlock(
        (text, tags), get_x=ItemGetter(0), get_y=ItemGetter(1), splitter=IndexSplitter(list(valid))
    )
    return block.dataloaders(rows, shuffle=False, drop_last=False, device="cpu", **options)


def tags_back(loader):
    return loader.decode_preds([y for _, y in loader])


@pytest.fixture(scope="module")
def bert(hub):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(hub(BERT))


def test_unequal_counts_show_the_row_and_both_counts():
    rows = [("a", "O"), ("one two three four five", "O O O O"), ("b", "")]
    with pytest.raises(
        DataError, match="row 1: 5 words, 4 tags: 'one two three four five'\n  row 2: 1 word, 0 tags"
    ):
        loaders(rows)
    with pytest.warns(DataWarning):
        assert tags_back(loaders(rows, on_error="skip").train) == [["O"]]


@pytest.mark.parametrize(
    "words", ["a b c", ["a", "b", "c"], "['a', 'b', 'c']", np.array(["a", "b", "c"]), [7, 8, 9]]
)
@pytest.mark.parametrize(
    ("tags", "vocab", "ids"),
    [
        ("B-X I-X O", ["O", "B-X", "I-X"], [1, 2, 0]),
        (["B_X", "I_X", "B_A"], ["B_A", "B_X", "I_X"], [1, 2, 0]),
        ("['S-X', 'B-X', 'E-X']", ["B-X", "E-X", "S-X"], [2, 0, 1]),
        ("VERB , DET", [",", "DET", "VERB"], [2, 0, 1]),
        ([3, 0, -100], [0, 1, 2, 3], [3, 0, -100]),
        ("[2, 0, 2]", [0, 1, 2], [2, 0, 2]),
        ("2 0 2", [0, 1, 2], [2, 0, 2]),
        (torch.tensor([2.0, 0.0, 2.0]), [0, 1, 2], [2, 0, 2]),
    ],
)
def test_words_and_tags_are_read_in_every_form(words, tags, vocab, ids):
    dls = loaders([(words, tags)])
    x, y = dls.one_batch()
    assert (list(dls.vocab), dls.c, y.tolist(), y.dtype) == (vocab, len(vocab), [ids], torch.int64)
    assert x["input_ids"].tolist() == [[2, 3, 4]]


def test_a_given_vocab_keeps_its_order_and_names_numbered_tags():
    block = TagBlock(["I-X", "B-X", "O"])
    assert loaders([("a b", "O B-X")], tags=block).one_batch()[1].tolist() == [[2, 1]]
    assert tags_back(loaders([("a b", [2, 1])], tags=block).train) == [["O", "B-X"]]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ("O B-PERR", "row 0: 'B-PERR'\nDid you mean 'B-PER'"),
        ([0, 2], "row 0: '2'"),
    ],
)
def test_a_tag_outside_the_vocab_is_refused(tags, message):
    with pytest.raises(DataError, match=message):
        loaders([("a b", tags)], tags=TagBlock(["O", "B-PER"]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((None, "O"), "row 0: the text is missing"),
        ((["a", float("nan")], "O O"), "keep_default_na=False"),
        (("a b", ["O", None]), "blank among their tags"),
        (("a b", [[0], [1]]), "nested list"),
        (("a b", [0, -1]), "outside the vocabulary"),
        (("a b", [0, 10**12]), "max_vocab=10000"),
        (("O B-X", "a b"), "Swap the two columns"),
    ],
)
def test_cells_that_cannot_be_aligned_are_refused(row, message):
    with pytest.raises(DataError, match=message):
        loaders([row])


def test_the_limit_on_tags_can_be_raised():
    assert loaders([("a", [10_000])], tags=TagBlock(max_vocab=10_001)).c == 10_001


def test_an_i_tag_with_no_b_is_kept_and_counted():
    with pytest.warns(DataWarning, match="1 of 2 rows have an I tag with no B.*\n  row 1: I-X on word 1"):
        dls = loaders([("a b", "O B-X"), ("a b", "I-X I-Y")])
    assert tags_back(dls.train) == [["O", "B-X"], ["I-X", "I-Y"]]


def test_a_tag_without_training_examples_is_in_the_vocab_with_a_warning():
    with pytest.warns(DataWarning, match="no training example: 'B-LOC'"):
        assert loaders(ROWS, valid=[1]).vocab == ["O", "B-LOC", "B-PER", "I-PER"]


def test_later_pieces_are_ignored_or_turn_b_into_i(bert):
    assert bert.tokenize("in Qwzz") == ["in", "Q", "##w", "##zz"]
    rows = [("in Qwzz", "O B-LOC"), ("in", "O")]
    first = loaders(rows, TextBlock(bert))
    assert first.one_batch()[1].tolist() == [
        [-100, 0, 1, -100, -100, -100],
        [-100, 0, -100, -100, -100, -100],
    ]
    every = loaders(rows, TextBlock(bert), TagBlock(subwords="all"))
    assert every.vocab == ["O", "B-LOC", "I-LOC"]
    assert every.one_batch()[1][0].tolist() == [-100, 0, 1, 2, 2, -100]
    assert tags_back(every.train) == [["O", "B-LOC"], ["O"]]
    with pytest.raises(DataError, match="lacks 'I-LOC'"):
        TagBlock(["O", "B-LOC"], subwords="all")


def test_a_word_that_the_tokenizer_drops_becomes_the_unknown_token(bert):
    dls = loaders([("see \u200b Paris", "O B-X B-LOC")], TextBlock(bert))
    [(_, pairs)] = dls.decode_batch(dls.one_batch())
    assert pairs == [("see", "O"), ("[UNK]", "B-X"), ("Paris", "B-LOC")]


def test_tokens_and_tags_are_cut_together_and_the_lost_words_counted(bert):
    with pytest.warns(DataWarning, match="1 of 2 rows .* max_len=5 .* loses 2 words"):
        dls = loaders([ROWS[0], ("in", "O")], TextBlock(bert, max_len=5))
    x, y = dls.one_batch()
    assert x["input_ids"][0].tolist() == bert(ROWS[0][0], max_length=5, truncation=True).input_ids
    assert y[0].tolist() == [-100, 1, 2, -100, -100]
    assert tags_back(dls.train) == [["B-PER", "I-PER", None, None], ["O"]]


LONG = [("a " * 599 + "Rome", "O " * 599 + "B-LOC"), ("in Rome", "O B-LOC")]


def test_tags_past_the_models_limit_go_into_windows(bert, tmp_path):
    dls = loaders(LONG, TextBlock(bert, pad_to=48))
    x, y = dls.one_batch()
    assert x["input_ids"].shape == y.shape == (3, 512)
    assert (y != -100).sum(1).tolist() == [510, 90, 2]
    assert tags_back(dls.train) == [tags.split() for _, tags in LONG]

    loaders(LONG[1:], TextBlock(bert)).save(tmp_path / "saved.json")
    new = load(tmp_path / "saved.json").test_dl(LONG, with_labels=True)
    assert tags_back(new) == [tags.split() for _, tags in LONG]


def test_windows_that_were_not_asked_for_split_no_word_that_fits_one(bert):
    short = copy.deepcopy(bert)
    short.model_max_length = 6
    rows = [("in in Qwzz in Qwzz", "O O B-X O B-X"), ("in", "O"), ("in a.b.c.d", "O B-X")]
    dls = loaders(rows, TextBlock(short))
    x, _ = dls.one_batch()
    windows = [" ".join(bert.convert_ids_to_tokens(ids, skip_special_tokens=True)) for ids in x["input_ids"]]
    assert windows == ["in in", "Q ##w ##zz in", "Q ##w ##zz", "in", "in", "a . b .", "c . d"]
    assert tags_back(dls.train) == [tags.split() for _, tags in rows]


def test_max_len_asks_for_the_cut_even_at_the_models_limit(bert):
    with pytest.warns(DataWarning, match="loses 90 words"):
        assert loaders(LONG, TextBlock(bert, 512)).one_batch()[1].shape == (2, 512)


def test_a_tagged_row_that_would_make_an_endless_batch_is_refused():
    with pytest.raises(DataError, match=r"(?s)row 0: 599,999 characters.*max_len="):
        loaders([("words " * 100_000, "O " * 100_000)])


@pytest.fixture(scope="module")
def leftward(bert):
    tokenizer = copy.deepcopy(bert)
    tokenizer.padding_side = tokenizer.truncation_side = "left"
    return tokenizer


UNEVEN = [("in", "O"), ("Rome in", "B-LOC O"), ("in Qwzz in Rome", "O B-LOC O B-LOC"), ("Rome", "B-LOC")]


def test_tags_follow_padding_and_cutting_on_the_left(leftward):
    with pytest.warns(DataWarning, match="loses 2 words"):
        dls = loaders(UNEVEN[2:], TextBlock(leftward, max_len=5))
    _, y = dls.one_batch()
    assert y.tolist() == [[-100, -100, 0, 1, -100], [-100, -100, -100, 1, -100]]
    assert tags_back(dls.train) == [[None, None, "O", "B-LOC"], ["B-LOC"]]
    assert dls.decode_batch(dls.one_batch())[1] == ("Rome", [("Rome", "B-LOC")])


@pytest.mark.parametrize("lengths", [{}, {"pad_to": 3}, {"max_len": 5, "stride": 1}])
def test_predictions_are_found_under_padding_on_the_left(leftward, lengths, tmp_path):
    from transformers.trainer_pt_utils import torch_pad_and_concatenate

    loaders(UNEVEN, TextBlock(leftward, **lengths), bs=2).save(tmp_path / "saved.json")
    new = load(tmp_path / "saved.json").test_dl(UNEVEN, with_labels=True)
    expected = [tags.split() for _, tags in UNEVEN]
    logits = [torch.nn.functional.one_hot(y.clamp(min=0), 2).float() for _, y in new]
    widest = max(each.shape[1] for each in logits)
    filled_left = [torch.nn.functional.pad(each, (0, 0, widest - each.shape[1], 0)) for each in logits]
    for preds in (logits, reduce(torch_pad_and_concatenate, logits), torch.cat(filled_left)):
        assert new.decode_preds(preds) == expected


def test_joined_ids_that_do_not_show_their_padding_are_refused(leftward):
    with pytest.raises(DataError, match="pads on the left.*one tensor for each batch"):
        loaders(UNEVEN, TextBlock(leftward), bs=2).train.decode_preds(torch.zeros(4, 8, dtype=torch.int64))


def test_of_two_windows_the_one_with_more_context_decides():
    dls = loaders([("a b c d e f g h", "X X X X Y Y Y Y")], TextBlock(max_len=6, stride=4))
    by_window = torch.tensor([[0] * 6, [1] * 6])
    assert dls.train.decode_preds(by_window) == [list("XXXXYYYY")]


def test_logits_for_untagged_rows_give_a_tag_per_word(bert):
    dls = loaders(ROWS, TextBlock(bert, max_len=6, stride=1))
    new = dls.test_dl([("Qwzzyville " * 3 + "in Rome",), ("Rome",)], bs=2)
    rome = bert.convert_tokens_to_ids("Rome")
    logits = [torch.nn.functional.one_hot((x["input_ids"] == rome).long(), dls.c).float() for (x,) in new]
    assert new.decode_preds(logits) == [["O", "O", "O", "O", "B-LOC"], ["B-LOC"]]


@pytest.mark.parametrize(
    ("preds", "message"),
    [
        (torch.zeros(1, 4, 4), "predictions for 1 sample, but this loader has 2"),
        (torch.zeros(2, 3, 4), "for 3 tokens where a sample has 4"),
        (torch.zeros(2, 4, 9), "C is 4"),
        (torch.zeros(2, 4), "C is 4"),
        (torch.full((2, 4), 4), "the id 4"),
        ({"logits": None}, "logits"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(preds, message):
    with pytest.raises(DataError, match=message):
        loaders(ROWS).train.decode_preds(preds)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [((CategoryBlock, TagBlock), "there is none"), ((TextBlock(pair=True), TagBlock), "not of a pair")],
)
def test_tags_need_one_text_before_them(blocks, message):
    with pytest.raises(DataError, match=message):
        DataBlock(blocks)


WORD = st.text("aZ#,'é東😀\u200b\u0301 ", max_size=5) | st.sampled_from(["[SEP]", "[PAD]"])
SENTENCE = st.lists(st.tuples(WORD, st.sampled_from(["O", "B-X", "I-X", "S-Y"])), min_size=1, max_size=9)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(SENTENCE, min_size=1, max_size=5),
    st.booleans(),
    st.integers(0, 2),
    st.sampled_from(["first", "all"]),
)
def test_tags_survive_encoding_and_decoding(bert, sentences, is_trained, stride, subwords):
    rows = [tuple(map(list, zip(*sentence, strict=True))) for sentence in sentences]
    text = TextBlock(bert if is_trained else None, max_len=5, stride=stride)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        dls = loaders(rows, text, TagBlock(subwords=subwords), bs=3)
    assert tags_back(dls.train) == [tags for _, tags in rows]
