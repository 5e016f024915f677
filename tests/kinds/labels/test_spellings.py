"""Slips in classes, tags and levels, and the classes that only look like slips."""

import numpy as np
import pandas as pd
import pytest

from blocks import (
    ArrayBlock,
    ArrayDataLoaders,
    BBoxBlock,
    BBoxLblBlock,
    CategoryBlock,
    ColReader,
    ColSplitter,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    IndexSplitter,
    MultiCategoryBlock,
    TabularDataLoaders,
    TagDataLoaders,
)

IN_ORDER = {"shuffle": False, "drop_last": False, "device": "cpu", "bs": 999}
BIRDS = ["heron", "wren"] * 10
SLIPS = [
    "Wren",
    "WREN",
    "wren.",
    "Wren .",
    "wr\u200ben",
    "\ufeffwren",
    "\uff57\uff52\uff45\uff4e",
    "wren\u3002",
]


def classes(labels, block=CategoryBlock, parts="train", **options):
    table = pd.DataFrame({"x": 0.5, "y": labels, "part": parts})
    splitter = IndexSplitter([]) if parts == "train" else ColSplitter("part")
    declared = DataBlock((ArrayBlock, block), get_x=ColReader("x"), get_y=ColReader("y"), splitter=splitter)
    return declared.dataloaders(table, **IN_ORDER, **options)


def levels(values, **options):
    return TabularDataLoaders.from_df(
        pd.DataFrame({"c": values}), splitter=IndexSplitter([]), **IN_ORDER, **options
    )


def tags(rows, parts=None, **options):
    words = [" ".join([f"w{row}"] * len(each.split())) for row, each in enumerate(rows)]
    table = pd.DataFrame({"words": words, "tags": rows})
    if parts:
        return TagDataLoaders.from_df(table.assign(part=parts), valid_col="part", **IN_ORDER, **options)
    return TagDataLoaders.from_df(table, splitter=IndexSplitter([]), **IN_ORDER, **options)


def last(dls, member=-1):
    return dls.one_batch()[member][-1].tolist()


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_the_usual_name_in_every_kind_of_label(slip):
    names = [*BIRDS, slip]
    one, several = classes(names), classes([[name] for name in names], MultiCategoryBlock)
    assert (one.vocab, last(one)) == (["heron", "wren"], 1)
    assert (several.vocab, last(several)) == (["heron", "wren"], [0, 1])
    assert (levels(names).cardinalities, last(levels(names), 0)) == ([3], [2])
    boxes = DataBlock(
        (ImageBlock(8), BBoxBlock, BBoxLblBlock), n_inp=1, splitter=IndexSplitter([])
    ).dataloaders([(np.zeros((8, 8, 3), np.uint8), [[1, 1, 5, 5]], [name]) for name in names], **IN_ORDER)
    assert (boxes.vocab, last(boxes)) == (["#na#", "heron", "wren"], [2])


@pytest.mark.parametrize("slip", SLIPS)
def test_a_spelling_that_the_vocab_lacks_goes_to_its_class(slip):
    assert last(classes([slip], CategoryBlock(["heron", "wren"]))) == 1
    assert last(classes([slip], CategoryBlock(["heron", "wren"], add_na=True))) == 2


@pytest.mark.parametrize("other", ["wren.", "wren\u200b"])
def test_a_stop_or_a_hidden_character_is_a_slip_however_common(other):
    assert classes(["wren", other] * 5).vocab == ["wren"]


@pytest.mark.parametrize(
    "labels",
    [["q", "Q"] * 9, ["q"] * 30 + ["Q"], ["turkey", "Turkey"] * 9, ["Bb"] * 30 + ["bb"], ["U", "U."] * 9],
)
def test_names_that_may_differ_are_refused_until_the_vocab_says(labels):
    first, second = labels[0], labels[-1]
    with pytest.raises(DataError, match="vocab="):
        classes(labels)
    assert last(classes(labels, CategoryBlock([first, second]))) == 1
    assert last(classes(labels, CategoryBlock([first]))) == 0


def test_a_number_in_another_spelling_is_that_number():
    assert classes([1, 2] * 5 + ["1.", "\uff12"]).vocab == [1, 2]


def test_a_wide_letter_goes_to_the_letter_of_its_case():
    assert last(classes(["\uff31"], CategoryBlock(["q", "Q"]))) == 1


@pytest.mark.parametrize(
    "names",
    [
        ["C", "C++", "C#"],
        ["rock", "pop", "rock/pop"],
        ["1.", "2.", "10."],
        ["$", "$.", ".", "..", "..."],
        ["x2", "x\u00b2"],
        ["R&amp;B", "pop"],
        ["ice", "cream", "ice cream"],
        ["crane", "crane, whooping"],
    ],
)
def test_true_classes_that_resemble_each_other_stay_apart(names):
    assert classes(names * 8).vocab == sorted(names)


@pytest.mark.parametrize("mark", [";", "; ", "|", ",", "/", " & ", " and ", " "])
def test_a_label_that_joins_two_classes_is_refused_until_the_vocab_lists_it(mark):
    both = f"Heron{mark}wren"
    with pytest.raises(
        DataError, match=r"(?s)1 of 21 rows have a label that joins.*row 20.*label_delim=.*`vocab`"
    ):
        classes([*BIRDS, both])
    assert last(classes([*BIRDS, both], CategoryBlock(["heron", "wren", both]))) == 2


def test_a_label_of_nothing_visible_is_blank():
    with pytest.raises(DataError, match="have no label"):
        classes([*BIRDS, "\u200b"])


def test_splits_that_spell_the_classes_differently_share_them():
    dls = classes(["heron", "wren", "Wren", "Heron", "WREN."], parts=["train"] * 2 + ["valid"] * 2 + ["test"])
    assert dls.vocab == ["heron", "wren"]
    assert (dls.valid.one_batch()[1].tolist(), dls[2].one_batch()[1].tolist()) == ([1, 0], [1])


def test_a_class_that_only_the_test_split_has_comes_last():
    parts = ["train"] * 2 + ["valid"] + ["test"] * 2
    with pytest.warns(DataWarning, match="no training example: 'auk'"):
        dls = classes(["wren", "heron", "wren", "auk", "wren"], parts=parts)
    assert (dls.vocab, dls[2].one_batch()[1].tolist()) == (["heron", "wren", "auk"], [2, 1])
    with pytest.warns(DataWarning, match="no training example: 'B-AGE'"):
        dls = tags(["O B-PER", "O O", "O O", "B-AGE O", "O B-per"], parts)
    assert dls.vocab == ["O", "B-PER", "B-AGE"]


def test_words_are_one_level_in_any_case():
    dls = levels(["yes", "Yes", "YES", "no", "No"] * 4)
    assert dls.cardinalities == [3]


def test_short_levels_in_two_cases_are_refused_until_they_are_listed():
    values = ["BB", "Bb", "bb"] * 5
    with pytest.raises(DataError, match=r"levels=\{'c': \['BB', 'Bb', 'bb'\]\} keeps them apart"):
        levels(values)
    assert levels(values, levels={"c": ["bb", "Bb", "BB"]}).one_batch()[0][:3, 0].tolist() == [3, 2, 1]
    assert levels(values, levels={"c": ["bb"]}).one_batch()[0][:3, 0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("row", ["0 B-org I-org", "o b-ORG i-ORG", "O B_ORG I-Org", "O. B-ORG\u200b I-ORG"])
@pytest.mark.parametrize("usual", ["O B-ORG I-ORG", "O B-ORG O"])
@pytest.mark.parametrize("vocab", [None, ["O", "B-ORG", "I-ORG"]])
def test_a_tag_in_another_spelling_is_the_usual_tag(row, usual, vocab):
    dls = tags([usual] * 3 + [row], vocab=vocab)
    assert (dls.vocab, last(dls)) == (["O", "B-ORG", "I-ORG"], [0, 1, 2])


def test_tags_that_are_all_in_small_letters_stay_so():
    assert set(tags(["o b-org i-org"] * 3).vocab) == {"o", "b-org", "i-org"}


@pytest.mark.parametrize(
    "rows",
    [["u U"] * 3, ["O B-X I-X"] * 3 + ["tag O O"], ["NN JJ"] * 9 + ["NN|JJ NN"]],
)
def test_a_tag_that_may_be_a_slip_is_refused_until_the_vocab_lists_it(rows):
    with pytest.raises(DataError, match="vocab"):
        tags(rows)
    vocab = sorted(set(" ".join(rows).split()))
    dls = tags(rows, vocab=vocab)
    assert dls.vocab[last(dls)] == rows[-1].split()


def test_whole_prices_in_an_array_do_not_become_classes():
    with pytest.raises(DataError, match="y_block=RegressionBlock"):
        ArrayDataLoaders.from_arrays(np.zeros((50, 1)), np.arange(50) ** 2)


def vocab_of(labels):
    return list(ArrayDataLoaders.from_arrays(np.zeros((len(labels), 1)), labels, valid_pct=0).vocab)


@pytest.mark.parametrize("slip", ["wren!", "wren,", "wren..", '"wren"'])
def test_a_rare_stray_mark_after_a_word_is_no_class(slip):
    assert vocab_of([*BIRDS, slip]) == ["heron", "wren"]


def test_a_mark_after_a_code_is_part_of_its_name():
    assert vocab_of(["O", "O,", "5", "5'"] * 3) == ["5", "5'", "O", "O,"]


def test_a_stop_after_a_word_of_one_character_is_no_class():
    assert vocab_of(["猫", "犬", "猫。"] * 3) == ["犬", "猫"]


@pytest.mark.parametrize("mark", [" or ", "\n", "\u3001"])
def test_a_rare_label_that_lists_two_classes_in_other_ways_is_refused(mark):
    with pytest.raises(DataError, match="joins several"):
        vocab_of([*BIRDS, f"heron{mark}wren"])
