"""The files and attributes that adjust a tokenizer, against what `transformers` makes of them."""

import json
import shutil

import pytest

from blocks import DataBlock, DataError, DataWarning, IndexSplitter, TagBlock, TextBlock, load
from tests.kinds.text.test_text import first_inputs, loaders

TEXTS = [
    "Café <ent> in 東京, said Zorblax",
    "Short [SEP] <|endoftext|>",
    "one two three four five six seven eight",
]
FILES = {
    "bert": ("google-bert/bert-base-cased", "tokenizer.json"),
    "pieces": ("google-bert/bert-base-cased", "vocab.txt"),
    "gpt2": ("openai-community/gpt2", "tokenizer.json"),
}
CONFIG = "tokenizer_config.json"


@pytest.fixture
def folder(hub, tmp_path):
    from huggingface_hub import hf_hub_download

    def write(kind, files):
        name, vocabulary = FILES[kind]
        for file in (vocabulary, "config.json", CONFIG):
            shutil.copyfile(hf_hub_download(hub(name), file), tmp_path / file)
        for file, content in files.items():
            before = json.loads((tmp_path / file).read_bytes()) if (tmp_path / file).exists() else {}
            (tmp_path / file).write_text(json.dumps(before | content))
        return tmp_path

    return write


def reference(path, **settings):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(path, **settings)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


LEFT_IN_FILE = {
    "truncation": {"direction": "Left", "max_length": 99, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": "BatchLongest",
        "direction": "Left",
        "pad_to_multiple_of": None,
        "pad_id": 1,
        "pad_type_id": 0,
        "pad_token": "[unused1]",
    },
}
ENTITY = {"content": "<ent>", "lstrip": True, "special": True, "normalized": False}


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        ("bert", {CONFIG: {"padding_side": "left", "truncation_side": "left"}}),
        ("bert", {"tokenizer.json": LEFT_IN_FILE}),
        ("bert", {CONFIG: {"do_lower_case": True, "strip_accents": False, "tokenize_chinese_chars": False}}),
        (
            "bert",
            {
                CONFIG: {
                    "do_lower_case": True,
                    "tokenizer_class": "PreTrainedTokenizerFast",
                    "pad_token": "[PAD]",
                }
            },
        ),
        ("bert", {CONFIG: {"split_special_tokens": True}}),
        ("bert", {CONFIG: {"additional_special_tokens": ["<ent>"]}}),
        ("bert", {"added_tokens.json": {"Zorblax": 28997, "<ent>": 28996}}),
        ("pieces", {"added_tokens.json": {"Zorblax": 28997, "<ent>": 28996}}),
        ("pieces", {CONFIG: {"do_lower_case": True, "cls_token": "[unused2]"}}),
        ("gpt2", {CONFIG: {"add_prefix_space": True, "added_tokens_decoder": {"50257": ENTITY}}}),
        ("gpt2", {"special_tokens_map.json": {"pad_token": "<fill>"}}),
    ],
)
def test_a_folder_and_its_object_give_what_transformers_gives(folder, kind, files):
    path = folder(kind, files)
    tokenizer = reference(path)
    expected = tokenizer(TEXTS, padding=True, truncation=True, max_length=40)
    for given in (path, tokenizer):
        dls = loaders(TEXTS, given, 40)
        x = dls.one_batch()[0]
        assert (x["input_ids"].tolist(), x["attention_mask"].tolist()) == (
            expected.input_ids,
            expected.attention_mask,
        )
    assert [each.ids for each in dls.tokenizer.encode_batch(TEXTS)] == expected.input_ids
    with pytest.warns(DataWarning, match="were cut"):
        cut = first_inputs(TEXTS, path, 6)["input_ids"]
    assert cut == tokenizer(TEXTS, padding=True, truncation=True, max_length=6).input_ids


@pytest.mark.parametrize("sides", [("left", "right"), ("right", "left"), ("left", "left")])
def test_pairs_windows_and_saved_loaders_keep_the_sides(hub, sides, tmp_path):
    tokenizer = reference(hub(FILES["bert"][0]), padding_side=sides[0], truncation_side=sides[1])
    pairs = [(TEXTS[0], TEXTS[2]), ("a", "b"), (TEXTS[2], "c")]
    with pytest.warns(DataWarning, match="were cut"):
        found = first_inputs(pairs, tokenizer, 10, pair=True)
    assert found == dict(tokenizer(pairs, padding=True, truncation=True, max_length=10))

    windows = tokenizer(TEXTS, max_length=7, stride=2, truncation=True, return_overflowing_tokens=True)
    loaders(TEXTS, tokenizer, 7, 2, 4).save(tmp_path / "saved.json")
    saved = load(tmp_path / "saved.json")
    (x,) = saved.test_dl([(text,) for text in TEXTS]).one_batch()
    assert (
        x["input_ids"].tolist()
        == tokenizer.pad({"input_ids": windows.input_ids}, pad_to_multiple_of=4).input_ids
    )
    assert saved.decode_batch(saved.test_dl([("one",), ("one two",)]).one_batch()) == [("one",), ("one two",)]


def test_spaces_at_the_ends_give_t5_no_token(hub):
    name, texts = hub("google/flan-t5-small"), [" fill in <extra_id_0> here ", "two\n lines\n"]
    assert first_inputs(texts, name)["input_ids"] == reference(name)(texts, padding=True).input_ids


def test_an_object_with_no_limit_of_its_own_has_its_models(hub, folder):
    for source in (folder("bert", {CONFIG: {"model_max_length": int(1e30)}}), hub(FILES["bert"][0])):
        tokenizer = reference(source, model_max_length=int(1e30))
        with pytest.warns(DataWarning, match="model's limit of 512"):
            assert len(first_inputs(["word " * 600, "word"], tokenizer)["input_ids"][0]) == 512


@pytest.mark.parametrize(
    ("name", "limit"), [("FacebookAI/roberta-base", 512), ("facebook/bart-large-cnn", 1024)]
)
def test_the_limit_is_the_number_of_positions_that_a_model_can_use(hub, folder, name, limit):
    from huggingface_hub import hf_hub_download

    path = folder("gpt2", {CONFIG: {"model_max_length": None}})
    shutil.copyfile(hf_hub_download(hub(name), "config.json"), path / "config.json")
    assert loaders(TEXTS, path).tokenizer.truncation["max_length"] == limit


def test_settings_that_make_no_sense_are_refused(folder):
    with pytest.raises(DataError, match="settings of the tokenizer .* cannot be applied"):
        loaders(TEXTS, folder("bert", {CONFIG: {"added_tokens_decoder": ["<ent>"]}}))


def test_a_state_fits_the_same_tokens_under_other_padding(hub):
    from transformers import AutoTokenizer

    def train(side, n_inp):
        text = TextBlock(AutoTokenizer.from_pretrained(FILES["bert"][0], padding_side=side))
        block = DataBlock((text, TagBlock, text), n_inp=n_inp, splitter=IndexSplitter([]))
        return block.dataloaders([(each, ["X"] * len(each.split()), each) for each in TEXTS]).train

    assert train("left", 1).state_dict() == train("right", 3).state_dict()
