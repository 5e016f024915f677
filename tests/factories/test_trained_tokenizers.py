"""Real tokenizers and real files, against `transformers`. Each tokenizer is loaded once: that is slow."""

import csv
import itertools

import pandas as pd
import pytest

from blocks import DataWarning, IndexSplitter, TagDataLoaders, TextDataLoaders

BERT = "google-bert/bert-base-cased"
BYTE_LEVEL = ["FacebookAI/roberta-base", "openai-community/gpt2"]
TEXTS = [
    "Unbelievably, it works!",
    "short",
    "naïve café 東京 😀 twice  spaced",
    "A line\nbreak, and then some more",
]
IN_ORDER = {"shuffle": False, "drop_last": False, "device": "cpu", "num_workers": 0}

# The real files have rare tags and I tags that continue nothing.
real_data = pytest.mark.filterwarnings("ignore::blocks.DataWarning")


@pytest.fixture(scope="module", params=[BERT, *BYTE_LEVEL, "FacebookAI/xlm-roberta-base"])
def name(request, hub):
    return hub(request.param)


@pytest.fixture(scope="module")
def reference(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def inputs(columns, **options):
    table = pd.DataFrame(dict(enumerate(columns))).assign(label="a")
    dls = TextDataLoaders.from_df(
        table,
        text_col=list(range(len(columns))),
        label_col="label",
        splitter=IndexSplitter([]),
        **IN_ORDER,
        **options,
    )
    return {key: each.tolist() for key, each in dls.one_batch()[0].items()}


def sentences_in(file):
    lines = file.read_text(encoding="utf-8").split("\n")
    groups = (group for filled, group in itertools.groupby(lines, lambda line: bool(line.strip())) if filled)
    return [tuple(map(list, zip(*(line.split("\t") for line in group), strict=True))) for group in groups]


def assert_tags_come_back(dls, loader, expected):
    batches = list(loader)
    assert loader.decode_preds([y for _, y in batches]) == expected
    names = list(dls.vocab)
    rows = (row for _, y in batches for row in y.tolist())
    assert [[names[label] for label in row if label != -100] for row in rows] == expected
    shown = dls.decode_batch(batches[0])
    assert [[tag for _, tag in pairs] for _, pairs in shown] == expected[: len(shown)]


def test_texts_and_pairs_equal_those_of_transformers(name, reference):
    expected = reference(TEXTS, padding=True)
    assert inputs([TEXTS], tokenizer=name) == {key: expected[key] for key in ("input_ids", "attention_mask")}

    pairs = [list(column) for column in zip(*itertools.product(TEXTS, TEXTS), strict=True)]
    for max_len in (11, 12):
        expected = reference(*pairs, padding=True, truncation=True, max_length=max_len)
        with pytest.warns(DataWarning, match="were cut"):
            assert inputs(pairs, tokenizer=name, max_len=max_len) == dict(expected)


@real_data
def test_tags_are_aligned_as_by_transformers(data, name, reference):
    file = data / "wnut17" / "emerging.test.annotated"
    sentences, tags = map(list, zip(*sentences_in(file), strict=True))
    dls = TagDataLoaders.from_conll(file, tokenizer=name, splitter=IndexSplitter([]), **IN_ORDER)
    assert_tags_come_back(dls, dls.train, tags)

    if name in BYTE_LEVEL:
        reference = type(reference).from_pretrained(name, add_prefix_space=True)
    samples = (each for x, y in dls.train for each in zip(x["input_ids"].tolist(), y.tolist(), strict=True))
    pad_id = reference.eos_token_id if reference.pad_token_id is None else reference.pad_token_id
    compared = 0
    for words, (ids, labels) in zip(sentences, samples, strict=True):
        expected = reference(words, is_split_into_words=True)
        owners = expected.word_ids()
        # transformers loses a word that has no pieces, where it gets the unknown token here.
        if set(owners) >= set(range(len(words))):
            assert ids == expected.input_ids + [pad_id] * (len(ids) - len(owners))
            firsts = [owners.index(word) for word in range(len(words))]
            assert [place for place, label in enumerate(labels) if label != -100] == firsts
            compared += 1
    assert compared > 0.95 * len(sentences)


@real_data
@pytest.mark.parametrize("model", [None, BERT])
def test_real_files_give_their_tags_back(data, hub, model):
    options = {"tokenizer": model and hub(model), **IN_ORDER}
    names = ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    files = [data / "wnut17" / each for each in names]
    dls = TagDataLoaders.from_conll(*files, **options)
    assert [len(each.indices) for each in (dls.train, dls.valid, dls.test)] == [3394, 1009, 1287]
    for loader, file in zip((dls.train, dls.valid, dls.test), files, strict=True):
        assert_tags_come_back(dls, loader, [tags for _, tags in sentences_in(file)])

    file = data / "movie_slots" / "train.csv"
    with file.open(encoding="utf-8", newline="") as stream:
        rows = [(row["utterances"].split(), row["IOB Slot tags"].split()) for row in csv.DictReader(stream)]
    dls = TagDataLoaders.from_csv(file, text_col="utterances", label_col="IOB Slot tags", **options)
    assert sorted([*dls.train.indices, *dls.valid.indices]) == list(range(2297))
    for loader in (dls.train, dls.valid):
        assert_tags_come_back(dls, loader, [rows[row][1] for row in loader.indices])
