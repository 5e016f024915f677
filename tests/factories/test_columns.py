"""Which columns a factory takes when it is told none."""

import pandas as pd
import pytest
from PIL import Image

from blocks import DataError, ImageDataLoaders, IndexSplitter, RegressionBlock, TextDataLoaders
from blocks.factories.columns import choose_columns

IN_ORDER = {"splitter": IndexSplitter([]), "shuffle": False, "device": "cpu"}
ROWS = range(24)
CELLS = {
    "T": [f"the soup on day {row} was warm" for row in ROWS],
    "U": [f"we thank you for visit {row} very much" for row in ROWS],
    "L": ["good", "bad"] * 12,
    "M": ["de", "en", "fr"] * 8,
    "N": list(ROWS),
    "C": [f"k{row:03}" for row in ROWS],
    "B": [0, 1, 1] * 8,
    "D": [f"{row + 1}-May-24" for row in ROWS],
    "F": [f"{row}.png" for row in ROWS],
    "W": [f"fly to town{row}" for row in ROWS],
    "G": ["O O B-LOC"] * 24,
    "S": ["train", "train", "valid"] * 8,
}


def table_of(header, kinds):
    names = header.split(",") if header else range(len(kinds))
    return pd.DataFrame({name: CELLS[kind] for name, kind in zip(names, kinds, strict=True)})


@pytest.mark.parametrize(
    ("header", "kinds"),
    [
        ("text,label", "TL"),
        ("label,text", "LT"),
        ("id,label,text", "NLT"),
        ("Unnamed: 0,text,label", "NTL"),
        ("Unnamed: 0,Satz,Art,Sprache", "NTLM"),
        ("textID,text,lang,sentiment", "CTML"),
        ("text,lang,label", "TML"),
        ("text,label,comment", "TLU"),
        ("text,split,verdict", "TSL"),
        ("review,day,verdict", "TDL"),
        ("id,keyword,title,text,target", "NMUTL"),
        ("tweet_id,airline_sentiment,airline,text", "NLMT"),
        ("Category,Resume", "LT"),
        ("v1,v2", "LT"),
        ("Satz,Art,Sprache", "TLM"),
        ("", "TL"),
        ("", "LT"),
        ("", "NLT"),
        ("", "CTL"),
    ],
)
def test_texts_and_labels_are_found_by_their_names_and_contents(tmp_path, header, kinds):
    table_of(header, kinds).to_csv(tmp_path / "labels.csv", index=False, header=bool(header))
    dls = TextDataLoaders.from_csv(tmp_path, header=0 if header else None, **IN_ORDER)
    assert dls.decode_batch(dls.one_batch())[:2] == [(CELLS["T"][0], "good"), (CELLS["T"][1], "bad")]


@pytest.mark.parametrize(
    ("header", "kinds", "argument"),
    [
        ("id,label", "NL", "text_col"),
        ("premise,hypothesis,label", "TUL", "text_col"),
        ("title,text,label", "UTL", "text_col"),
        ("id,Frage,Antwort,label", "NTUL", "text_col"),
        ("Satz,label,comment", "TLU", "text_col"),
        ("", "CTU", "text_col"),
        ("text,author,verdict", "TML", "label_col"),
        ("text,x,y", "TBM", "label_col"),
        ("id,text", "NT", "label_col"),
        ("question,answer", "TU", "label_col"),
        ("text,category,label", "TML", "label_col"),
        ("id,text,Art,Sprache", "NTLM", "label_col"),
        ("comment_text,toxic,rude", "TBB", "label_col"),
        ("text,label", "LT", "label_col"),
    ],
)
def test_columns_that_could_be_either_are_asked_for(header, kinds, argument):
    with pytest.raises(DataError, match=argument):
        TextDataLoaders.from_df(table_of(header, kinds), **IN_ORDER)


def test_a_given_position_is_the_users_word():
    dls = TextDataLoaders.from_df(table_of("id,label,text", "CLT"), text_col=0, label_col=1, **IN_ORDER)
    assert dls.decode_batch(dls.one_batch())[:2] == [("k000", "good"), ("k001", "bad")]


def test_one_given_column_leaves_the_other_to_its_name():
    table = table_of("id,stars,text,label", "NBTL")
    dls = TextDataLoaders.from_df(table, label_col="stars", y_block=RegressionBlock, **IN_ORDER)
    assert dls.decode_batch(dls.one_batch())[1] == (CELLS["T"][1], 1.0)


@pytest.mark.parametrize(
    ("header", "kinds", "suff"),
    [
        ("label,image", "LF", ""),
        ("id,image,label", "NFL", ""),
        ("Unnamed: 0,Bild,Art", "NFL", ""),
        ("filename,width,height,class", "FBBL", ""),
        ("image,thumbnail,label", "FFL", ""),
        ("id,breed", "NL", ".png"),
        ("label,id", "LN", ".png"),
        ("Art,Nummer", "LN", ".png"),
        ("", "LF", ""),
    ],
)
def test_images_and_labels_are_found_by_their_names_and_contents(tmp_path, header, kinds, suff):
    for row in ROWS:
        Image.new("L", (2, 2), row).save(tmp_path / f"{row}.png")
    dls = ImageDataLoaders.from_df(table_of(header, kinds), tmp_path, suff=suff, size=2, **IN_ORDER)
    x, y = dls.one_batch()
    assert (x[:, 0, 0, 0] * 255).round().tolist() == list(ROWS)
    assert [dls.vocab[each] for each in y.tolist()] == CELLS["L"]


@pytest.mark.parametrize(
    ("header", "kinds"),
    [
        ("ID,utterances,IOB Slot tags", "NWG"),
        ("tags,tokens", "GW"),
        ("", "GW"),
        ("Sentence #,Word,POS,Tag", "NWMG"),
    ],
)
def test_words_and_tags_are_found_by_their_names_and_contents(header, kinds):
    table = table_of(header, kinds)
    words, tags = choose_columns(table, None, None, "words")
    assert (table[words[0]].tolist(), table[tags[0]].tolist()) == (CELLS["W"], CELLS["G"])


def test_a_second_column_of_amounts_is_not_taken_for_classes_beside_one_that_could_be():
    table = pd.DataFrame({"comment": CELLS["T"], "likes": [row * 7 % 19 for row in ROWS], "spam": CELLS["B"]})
    with pytest.raises(DataError, match="label_col='spam'"):
        choose_columns(table, None, None, "texts")
    assert choose_columns(table, None, None, "texts", any_target=True) == (["comment"], ["likes"])
