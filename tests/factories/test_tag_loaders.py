import csv
import itertools

import pandas as pd
import pytest

from blocks import DataError, RandomSplitter, TagDataLoaders

# The real files have rare tags and I tags that continue nothing.
real_data = pytest.mark.filterwarnings("ignore::blocks.DataWarning")
TOKENIZERS = [
    None,
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    "FacebookAI/xlm-roberta-base",
]


def sentences_in(file):
    lines = file.read_text(encoding="utf-8").split("\n")
    groups = (group for filled, group in itertools.groupby(lines, lambda line: bool(line.strip())) if filled)
    return [tuple(map(list, zip(*(line.split("\t") for line in group), strict=True))) for group in groups]


def assert_tags_come_back(dls, loader, expected):
    batches = list(loader)
    assert loader.decode_preds([y for _, y in batches]) == expected
    assert [dls.vocab[row[row != -100]] for _, y in batches for row in y] == expected
    shown = dls.decode_batch(batches[0])
    assert [[tag for _, tag in pairs] for _, pairs in shown] == expected[: len(shown)]


@real_data
@pytest.mark.parametrize("name", TOKENIZERS)
def test_real_files_give_their_tags_back(data, hub, name):
    tokenizer = name and hub(name)
    options = {"tokenizer": tokenizer, "shuffle": False, "drop_last": False, "device": "cpu"}
    names = ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    files = [data / "wnut17" / each for each in names]
    dls = TagDataLoaders.from_conll(*files, **options)
    assert [len(each.indices) for each in (dls.train, dls.valid, dls.test)] == [3394, 1009, 1287]
    for loader, file in zip((dls.train, dls.valid, dls.test), files, strict=True):
        assert_tags_come_back(dls, loader, [tags for _, tags in sentences_in(file)])
    if name:
        assert_aligned_as_by_transformers(name, dls.test, [words for words, _ in sentences_in(files[2])])

    file = data / "movie_slots" / "train.csv"
    with file.open(encoding="utf-8", newline="") as stream:
        rows = [(row["utterances"].split(), row["IOB Slot tags"].split()) for row in csv.DictReader(stream)]
    dls = TagDataLoaders.from_csv(file, text_col="utterances", label_col="IOB Slot tags", **options)
    assert sorted([*dls.train.indices, *dls.valid.indices]) == list(range(2297))
    for loader in (dls.train, dls.valid):
        assert_tags_come_back(dls, loader, [rows[row][1] for row in loader.indices])


def assert_aligned_as_by_transformers(name, loader, sentences):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    pad_id = reference.eos_token_id if reference.pad_token_id is None else reference.pad_token_id
    samples = (sample for x, y in loader for sample in zip(x["input_ids"].tolist(), y.tolist(), strict=True))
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
def test_an_untagged_csv_gets_one_tag_per_word(data):
    folder = data / "movie_slots"
    dls = TagDataLoaders.from_csv(folder, "train.csv", "utterances", "IOB Slot tags", max_len=6, stride=2)
    table = pd.read_csv(folder / "test.csv")
    new = dls.test_dl(table)
    tags = new.decode_preds([x["input_ids"] * 0 for (x,) in new])
    assert tags == [["O"] * len(text.split()) for text in table["utterances"]]


@pytest.mark.parametrize("items", [["b a", "a"], [["b", "a"], ["a"]]])
@pytest.mark.parametrize("columns", [["text", "tags"], [0, 1]])
def test_new_sentences_need_no_table(items, columns):
    dls = TagDataLoaders.from_df(pd.DataFrame([["a b", "O O"]], columns=columns), valid_pct=0)
    assert dls.test_dl(items).one_batch()[0]["input_ids"].tolist() == [[3, 2], [2, 0]]


def test_a_bad_row_of_a_csv_is_named_by_its_line(tmp_path):
    (tmp_path / "labels.csv").write_text("text,tags\na b,O O\n\nc d e,O O\n")
    with pytest.raises(DataError, match="line 4: 3 words, 2 tags"):
        TagDataLoaders.from_csv(tmp_path)


@pytest.fixture
def conll(tmp_path):
    def write(name, count, columns="\tO"):
        (tmp_path / name).write_text("".join(f"{name}{row}{columns}\n\n" for row in range(count)))
        return tmp_path / name

    return write


def test_the_training_file_is_split_and_an_untagged_test_file_is_not(conll):
    dls = TagDataLoaders.from_conll(conll("train", 10), test=conll("test", 3, ""), valid_pct=0.3)
    assert (len(dls.train_ds), len(dls.valid_ds), list(dls.test.indices)) == (7, 3, [10, 11, 12])
    assert len(dls.test.one_batch()) == 1


def test_a_test_share_comes_out_of_the_training_file(conll):
    dls = TagDataLoaders.from_conll(conll("train", 10), conll("dev", 2), test_pct=0.2)
    assert list(dls.valid.indices) == [10, 11]
    assert (len(dls.test.indices), sorted([*dls.train.indices, *dls.test.indices])) == (2, list(range(10)))


def test_conll_files_and_arguments_that_disagree_are_refused(conll):
    train, valid = conll("train", 10), conll("dev", 2)
    for keywords, message in [
        ({"valid_pct": 0.1, "splitter": RandomSplitter()}, "`splitter` and `valid_pct`"),
        ({"test": valid, "test_pct": 0.1}, "test split of its own"),
        ({"valid": conll("bare", 2, "")}, "one column, so no tags"),
        ({"valid": conll("wide", 2, " O NN")}, "has 2 columns and .* has 3"),
        ({"valid": conll("odd", 2, " B-X"), "vocab": ["O"]}, "line 3 of odd: 'B-X'"),
    ]:
        with pytest.raises(DataError, match=message):
            TagDataLoaders.from_conll(train, **keywords)
