"""Tag tables with one word on each row."""

import io

import pandas as pd
import pytest

import blocks
from blocks import ColSplitter, DataError, TagDataLoaders

SENTENCES = [
    [(name, "B-PER"), (word, "O"), ("New York", "B-LOC")][: 3 if word == "NA" else 2]
    for name in ("Ann", "Bo", "Cy")
    for word in ("NA", "null", "sings", "yes")
]
WORDS = [[word for word, _ in sentence] for sentence in SENTENCES]
COLUMNS = {"text_col": "word", "label_col": "tag"}
LAYOUTS = {
    "ids on every row": ("id,word,tag", lambda n, at: f"{n},", "", "id"),
    "ids on first rows": ("id,word,tag", lambda n, at: "," if at else f"s{n},", "", "id"),
    "one mark on first rows": ("id,word,tag", lambda n, at: "," if at else "x,", "", "id"),
    "ids and blank rows": ("id,word,tag", lambda n, at: f"{n},", ",,\n", "id"),
    "ids within documents": (
        "doc,id,word,tag",
        lambda n, at: f"{(n + 1) // 2},{n // 2 % 2},",
        "",
        ["doc", "id"],
    ),
    "rows of blank cells": ("word,tag", lambda n, at: "", ",\n", None),
    "empty lines": ("word,tag", lambda n, at: "", "\n", None),
}


def text_of(layout):
    header, lead, end, _ = LAYOUTS[layout]
    return f"{header}\n" + "".join(
        "".join(f"{lead(n, at)}{word},{tag}\n" for at, (word, tag) in enumerate(sentence)) + end
        for n, sentence in enumerate(SENTENCES)
    )


def load(tmp_path, text, **options):
    (tmp_path / "words.csv").write_text(text)
    return TagDataLoaders.from_csv(tmp_path / "words.csv", **COLUMNS | {"valid_pct": 0} | options)


def pairs(loader):
    table = loader.items.sort_index()
    return [list(zip(*row, strict=True)) for row in zip(table["word"], table["tag"], strict=True)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_words_are_gathered_in_training_and_after_loading(tmp_path, layout):
    dls = load(tmp_path, text_of(layout), sentence_col=LAYOUTS[layout][3])
    assert pairs(dls.train) == SENTENCES
    dls.save(tmp_path / "saved.json")
    new = blocks.load(tmp_path / "saved.json").test_dl(tmp_path / "words.csv", with_labels=True)
    assert new.decode_preds([y.clamp(min=0) for _, y in new]) == [
        [tag for _, tag in each] for each in SENTENCES
    ]
    assert len(dls.test_dl(["Ann sings", "Bo"]).dataset) == 2
    assert len(dls.test_dl(pd.DataFrame({"word": WORDS})).dataset) == len(SENTENCES)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "empty lines"])
@pytest.mark.parametrize("gaps", [[], [""]], ids=["blank strings", "NaN"])
def test_a_data_frame_is_gathered_alike(layout, gaps):
    df = pd.read_csv(io.StringIO(text_of(layout)), keep_default_na=False, na_values=gaps)
    dls = TagDataLoaders.from_df(df, **COLUMNS, sentence_col=LAYOUTS[layout][3], valid_pct=0)
    assert pairs(dls.train) == SENTENCES
    assert list(dls.test_dl(df.drop(columns="tag")).items["word"]) == WORDS


def test_a_word_that_pandas_made_a_gap_is_not_dropped(tmp_path):
    dls = load(tmp_path, text_of("ids on first rows"), sentence_col="id")
    with pytest.raises(DataError, match=r"(?s)row 1, in the sentence from row 0.*keep_default_na=False"):
        dls.test_dl(pd.DataFrame({"id": ["s0", None, None], "word": ["Ann", None, "sings"]}))


def test_a_table_whose_empty_lines_pandas_dropped_is_not_one_sentence(tmp_path):
    dls = load(tmp_path, text_of("empty lines"))
    with pytest.raises(DataError, match="the file itself"):
        dls.test_dl(pd.read_csv(tmp_path / "words.csv", keep_default_na=False))


@pytest.mark.parametrize(
    ("faulty", "options"), [("2,sings,", {}), ("2,,O", {}), ("2,sings,X", {"vocab": ["O", "B-PER", "B-LOC"]})]
)
def test_an_error_names_the_line_of_the_faulty_word(tmp_path, faulty, options):
    text = text_of("ids on every row").replace("\n2,sings,O", f"\n{faulty}")
    assert text.splitlines().index(faulty) + 1 == 8
    with pytest.raises(DataError, match="line 8, in the sentence from line 7: "):
        load(tmp_path, text, sentence_col="id", **options)


def test_a_conll_error_names_the_line_of_the_faulty_word(tmp_path):
    (tmp_path / "train.conll").write_text("a\tO\nb\tO\n\nc\tO\nd\tO\ne\tB-X\n")
    with pytest.raises(DataError, match="line 6, in the sentence from line 4: 'B-X'"):
        TagDataLoaders.from_conll(tmp_path / "train.conll", vocab=["O"], valid_pct=0)


def test_other_columns_split_the_sentences():
    df = pd.DataFrame(
        {"id": [0, 0, 1, 1], "word": list("abcd"), "tag": "O", "part": ["train", None, "valid", None]}
    )
    for how in ({"valid_col": "part"}, {"splitter": ColSplitter("part")}):
        dls = TagDataLoaders.from_df(df, **COLUMNS, sentence_col="id", **how)
        assert list(dls.valid.items["word"]) == [["c", "d"]]
    df.loc[3, "part"] = "train"
    with pytest.raises(DataError, match=r"changes within a sentence.\n  the sentence from row 2"):
        TagDataLoaders.from_df(df, **COLUMNS, sentence_col="id", valid_col="part")


def test_words_with_nothing_to_part_their_sentences_are_refused():
    df = pd.DataFrame(
        {"id": [row // 2 for row in range(12)], "word": [*"abcdefghijk", "New York"], "tag": "O"}
    )
    with pytest.raises(DataError, match="Pass sentence_col='id'"):
        TagDataLoaders.from_df(df, **COLUMNS)
    lone = df.assign(id=range(12))
    with pytest.raises(DataError, match="each of the 12 rows has one word.*sentence_col="):
        TagDataLoaders.from_df(lone, **COLUMNS, on_error="skip")
    with pytest.raises(DataError, match="each of the 12 rows has one word"):
        blocks.DataBlock((blocks.TextBlock, blocks.TagBlock)).dataloaders(df[["word", "tag"]])
    assert len(TagDataLoaders.from_df(lone, **COLUMNS, sentence_col="id", valid_pct=0).train_ds) == 12


def test_layouts_that_would_give_false_sentences_are_refused(tmp_path):
    text = text_of("ids on every row")
    with pytest.raises(DataError, match="Pass sentence_col='id'"):
        load(tmp_path, text.replace("\n5,Bo", "\n\n5,Bo"))
    with pytest.raises(DataError, match="another number of cells"):
        load(tmp_path, text.replace("2,sings", "2,,"), sentence_col="id", on_error="skip")
    with pytest.raises(DataError, match="cannot hold the words"):
        load(tmp_path, text, sentence_col="word")
    mixed = pd.DataFrame({"id": [0, 1, 2] * 8, "word": "a", "tag": "O"})
    with pytest.raises(DataError, match="do not follow one another"):
        TagDataLoaders.from_df(mixed, **COLUMNS, sentence_col="id")
    with pytest.raises(DataError, match="blank in every row"):
        TagDataLoaders.from_df(mixed.assign(id=None), **COLUMNS, sentence_col="id")


def test_a_cell_of_two_lines_ends_no_sentence(tmp_path):
    dls = load(tmp_path, 'word,tag,note\na,O,"see\nbelow"\nb,O,\n\nc,O,\n')
    assert pairs(dls.train) == [[("a", "O"), ("b", "O")], [("c", "O")]]
