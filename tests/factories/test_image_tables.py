from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from blocks import DataError, DataWarning, ImageDataBunch
from blocks.factories.images import ImageDataLoaders
from blocks.kinds.labels import CategoryBlock, RegressionBlock
from blocks.sources.splitters import ColSplitter, IndexSplitter

CLEAN = "name,label\n1.png,cat\n2.png,dog\n3.png,cat\n4.png,dog\n"
FILES = ["1.png", "2.png", "3.png", "4.png"]
IN_ORDER = {"size": 2, "device": "cpu", "shuffle": False, "splitter": IndexSplitter([])}


@pytest.fixture
def root(tmp_path):
    """Every picture is as bright as the number in its name."""
    (tmp_path / "images").mkdir()
    for name in [*FILES, "005.png", "images/6.png", "images/7.png"]:
        Image.new("L", (3, 5), int(Path(name).stem)).save(tmp_path / name)
    return tmp_path


def from_text(root, text, saved_as="utf-8", **options):
    (root / "labels.csv").write_bytes(text.encode(saved_as))
    return ImageDataLoaders.from_csv(root, **IN_ORDER | options)


def labelled(*labels):
    return "name,label\n" + "".join(f"{name},{label}\n" for name, label in zip(FILES, labels, strict=False))


def shown(loader):
    """The number of each picture, and the targets."""
    (batch,) = loader
    return (batch[0][:, 0, 0, 0] * 255).round().int().tolist(), *(member.tolist() for member in batch[1:])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n") + ",\n",
        CLEAN.replace(",", ", "),
        CLEAN.replace("name,label", "Name,LABEL"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(root, text):
    dls = from_text(root, text, fn_col="name", label_col="label")
    assert (dls.vocab, shown(dls.train)) == (["cat", "dog"], ([1, 2, 3, 4], [0, 1, 0, 1]))


def test_the_path_may_be_the_table_itself(root):
    (root / "other.csv").write_text(CLEAN)
    assert shown(ImageDataLoaders.from_csv(root / "other.csv", **IN_ORDER).train)[0] == [1, 2, 3, 4]


def test_a_table_without_a_header_keeps_its_first_row(root):
    assert shown(from_text(root, CLEAN.partition("\n")[2]).train)[0] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "saved_as", "option", "value"),
    [
        (CLEAN.replace("dog", "été"), "cp1252", "encoding", "cp1252"),
        ("Pets, by hand\n" + CLEAN, "utf-8", "header", 1),
        (CLEAN.replace("2.png,dog", '2.png,"dog'), "utf-8", "quoting", 3),
    ],
)
def test_a_doubtful_table_is_refused_with_the_option_that_reads_it(root, text, saved_as, option, value):
    with pytest.raises(DataError, match=f"{option}="):
        from_text(root, text, saved_as)
    assert shown(from_text(root, text, saved_as, **{option: value}).train)[0] == [1, 2, 3, 4]


def test_commas_between_semicolons_are_decimal_marks_unless_they_part_labels(root):
    text = "name;age\n1.png;1,5\n2.png;2,25\n"
    assert shown(from_text(root, text, y_block=RegressionBlock).train)[1] == [1.5, 2.25]
    assert shown(from_text(root, text, label_delim=",").train)[1] == [[1, 0, 1, 0], [0, 1, 0, 1]]


def test_ids_open_the_files_that_they_spell(root):
    assert shown(from_text(root, "id,label\n005,a\n1,b\n", suff=".png").train)[0] == [5, 1]
    frame = pd.DataFrame({"id": [6, 7], "age": [0.5, 1.5]})
    dls = ImageDataLoaders.from_df(
        frame, root, folder="images", suff=".png", y_block=RegressionBlock, **IN_ORDER
    )
    assert shown(dls.train) == ([6, 7], [0.5, 1.5])


def test_absolute_paths_and_windows_separators_work(root):
    assert shown(from_text(root, f"name,label\nimages\\6.png,a\n{root / '1.png'},b\n").train)[0] == [6, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n1,a\n2,b\n", r'(?s)2 of 2 rows.*suff="\.png"'),
        ("name,label\n6.png,a\n7.png,b\n", '(?s)2 of 2 rows.*folder="images"'),
        (CLEAN + "9.png,cat\n", "(?s)1 of 5 rows.*line 6.*9.png"),
        (CLEAN + ",cat\n", "(?s)1 of 5 rows.*line 6"),
    ],
)
def test_listed_files_that_do_not_exist_are_refused(root, text, message):
    with pytest.raises(DataError, match=message):
        from_text(root, text)


def test_missing_files_may_be_skipped(root):
    with pytest.warns(DataWarning, match="9.png"):
        dls = from_text(root, CLEAN.replace("2.png", "9.png"), on_error="skip")
    assert (shown(dls.train), len(dls.skipped)) == (([1, 3, 4], [0, 0, 1]), 1)


def test_words_for_nothing_are_classes(root):
    assert from_text(root, labelled("NA", "None", "null", "NA")).vocab == ["NA", "None", "null"]


@pytest.mark.parametrize(
    ("labels", "y_block"),
    [(("a", "", "b"), None), ((1.5, "", 2), RegressionBlock), ((1.5, "inf", 2), RegressionBlock)],
)
def test_a_blank_or_infinite_target_is_refused_by_line(root, labels, y_block):
    with pytest.raises(DataError, match="line 3"):
        from_text(root, labelled(*labels), y_block=y_block)


def test_continuous_values_are_not_taken_as_classes(root):
    with pytest.raises(DataError, match="RegressionBlock"):
        from_text(root, labelled(0.13, 2.71, 3.14, 1.41))


def test_spaces_around_a_label_are_stripped(root):
    frame = pd.DataFrame({"name": FILES[:3], "label": ["cat", "cat ", "dog"]})
    assert sorted(ImageDataLoaders.from_df(frame, root, **IN_ORDER).vocab) == ["cat", "dog"]


def test_classes_sort_by_number_or_as_given(root):
    assert shown(from_text(root, labelled(10, 2, 1)).train)[1] == [2, 1, 0]
    assert shown(from_text(root, CLEAN, y_block=CategoryBlock(vocab=["dog", "cat"])).train)[1] == [1, 0, 1, 0]


def test_several_labels_in_a_cell(root):
    dls = from_text(root, labelled("cat; dog", "dog;cat;", "", "dog"), label_delim=";")
    assert (dls.vocab, shown(dls.train)[1]) == (["cat", "dog"], [[1, 1], [1, 1], [0, 0], [0, 1]])


def test_a_column_of_lists_means_several_labels_also_once_saved(root):
    frame = pd.DataFrame({"name": FILES[:3], "label": [["dog"], ["cat", "dog"], []]})
    for dls in (
        ImageDataLoaders.from_df(frame, root, **IN_ORDER),
        from_text(root, frame.to_csv(index=False)),
    ):
        assert shown(dls.train)[1] == [[0, 1], [1, 1], [0, 0]]


def test_indicator_columns_keep_their_order(root):
    dls = from_text(root, "name,dog,cat\n1.png,1,0\n2.png,1,1\n", label_col=["dog", "cat"])
    assert (dls.vocab, shown(dls.train)[1]) == (["dog", "cat"], [[1, 0], [1, 1]])


@pytest.mark.parametrize("marks", ["train valid train train", "False True False False", "0 1 0 0"])
def test_a_split_column_is_understood(root, marks):
    rows = [",".join(row) + "\n" for row in zip(FILES, "abab", marks.split(), strict=True)]
    dls = from_text(root, "name,label,split\n" + "".join(rows), valid_col="Split", splitter=None)
    assert (shown(dls.train)[0], shown(dls.valid)[0]) == ([1, 3, 4], [2])


def test_test_rows_may_have_no_labels(root):
    text = "name,label,split\n1.png,a,train\n2.png,b,train\n3.png,a,valid\n4.png,,test\n"
    dls = from_text(root, text, valid_col=2, splitter=None)
    assert (dls.vocab, shown(dls.test)) == (["a", "b"], ([4],))


def test_fold_numbers_are_refused_until_a_fold_is_named(root):
    text = "name,label,fold\n1.png,a,0\n2.png,b,1\n3.png,a,2\n"
    with pytest.raises(DataError, match="Which fold"):
        from_text(root, text, valid_col="fold", splitter=None)
    assert shown(from_text(root, text, splitter=ColSplitter("fold", on=2)).valid)[0] == [3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_col": "lable"}, "label_col='lable'.*Did you mean 'label'"),
        ({"fn_col": 2}, "fn_col=2"),
        ({"fn_col": "label", "label_col": 1}, "both `fn_col` and `label_col`"),
        ({"valid_col": "label", "label_col": 1}, "Keep one"),
        ({"img_cls": Image.Image}, "ImageBlock"),
    ],
)
def test_wrong_arguments_are_named(root, options, message):
    with pytest.raises(DataError, match=message):
        from_text(root, CLEAN, **options)


def test_the_seed_fixes_a_random_split_with_a_test_part(root):
    frame = pd.DataFrame({"name": FILES * 5, "label": list("ab") * 10})
    dls = ImageDataLoaders.from_df(frame, root, 0.25, 7, size=2, test_pct=0.1)
    order = torch.randperm(20, generator=torch.Generator().manual_seed(7)).tolist()
    assert (list(dls.valid.indices), list(dls.test.indices)) == (order[:5], order[5:7])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["b", "a", "b", "a"], [1, 0, 1, 0]),
        (np.array([[1], [0], [1], [0]]), [1, 0, 1, 0]),
        (pd.Series([1, 0, 1, 0], index=[3, 2, 1, 0]), [1, 0, 1, 0]),
        ([1, 0.5, 2, 3], [1, 0.5, 2, 3]),
        ([["a"], ["a", "b"], [], ["b"]], [[1, 0], [1, 1], [0, 0], [0, 1]]),
    ],
)
def test_from_lists_picks_the_block_from_all_the_labels(root, labels, expected):
    dls = ImageDataLoaders.from_lists(root, [root / name for name in FILES], labels, **IN_ORDER)
    assert shown(dls.train) == ([1, 2, 3, 4], expected)


def test_lists_must_be_lists_of_one_length(root):
    with pytest.raises(DataError, match="different lengths: 4, 1"):
        ImageDataLoaders.from_lists(root, FILES, ["a"], size=2)
    with pytest.raises(DataError, match="get_image_files"):
        ImageDataLoaders.from_path_func(root, root, str, size=2)


@pytest.mark.parametrize("spell", [lambda file: file, str, lambda file: file.name])
@pytest.mark.parametrize(
    ("factory", "labeller"),
    [
        ("from_path_func", lambda file: Path(file).stem),
        ("from_name_func", lambda name: name[0]),
        ("from_path_re", r"/(\d)\.png$"),
        ("from_name_re", r"^(\d)"),
    ],
)
def test_labels_come_from_names_and_the_list_keeps_its_order(root, factory, labeller, spell):
    files = [spell(root / name) for name in ("3.png", "1.png", "2.png", "1.png")]
    dls = getattr(ImageDataLoaders, factory)(root, files, labeller, **IN_ORDER)
    assert shown(dls.train) == ([3, 1, 2, 1], [2, 0, 1, 0])


def test_names_that_the_pattern_misses_are_refused(root):
    with pytest.raises(DataError, match="3.png"):
        ImageDataLoaders.from_name_re(root, FILES, r"([12])\.png", size=2)


def test_a_vocab_orders_the_classes_of_a_table(root):
    assert shown(from_text(root, CLEAN, vocab=["dog", "cat"]).train) == ([1, 2, 3, 4], [1, 0, 1, 0])
    several = from_text(root, labelled("a b", "a"), label_delim=" ", vocab=["b", "a"])
    assert shown(several.train) == ([1, 2], [[1, 1], [0, 1]])
    with pytest.raises(DataError, match="Leave out `vocab`"):
        from_text(root, CLEAN, vocab=["dog", "cat"], y_block=RegressionBlock)


@pytest.mark.parametrize(
    ("text", "advice", "fix"),
    [
        (CLEAN.replace(".png", ""), 'suffix=".png"', {"suffix": ".png"}),
        (labelled(0.5, 1.5, 2.25, 3.1), "`classes`", {"classes": ["0.5", "1.5", "2.25", "3.1"]}),
        (CLEAN.replace(",", "#").replace("dog", "dog,old"), "sep=", {"sep": "#"}),
    ],
)
def test_a_bunch_names_fixes_by_its_own_arguments(root, text, advice, fix):
    (root / "labels.csv").write_text(text)
    with pytest.raises(DataError, match=advice):
        ImageDataBunch.from_csv(root, **IN_ORDER)
    assert shown(ImageDataBunch.from_csv(root, **IN_ORDER, **fix).train)[0] == [1, 2, 3, 4]


@pytest.mark.parametrize("form", [Path.read_bytes, str])
def test_a_hugging_face_data_set_is_a_table(root, form):
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["dog", "cat"]))
    columns = {"image": [form(root / name) for name in FILES], "label": [1, 0, 1, 0]}
    data_set = datasets.Dataset.from_dict(columns, features)
    for table, vocab in [(data_set, ["dog", "cat"]), (data_set.to_pandas(), [0, 1])]:
        dls = ImageDataLoaders.from_df(table, **IN_ORDER)
        assert (dls.vocab, shown(dls.train)) == (vocab, ([1, 2, 3, 4], [1, 0, 1, 0]))


@pytest.mark.parametrize("form", [Image.open, lambda file: np.asarray(Image.open(file))])
def test_a_column_may_hold_the_images_themselves(root, form):
    table = pd.DataFrame([{"image": form(root / name), "label": "cat"} for name in FILES])
    assert shown(ImageDataLoaders.from_df(table, **IN_ORDER).train)[0] == [1, 2, 3, 4]
    with pytest.raises(DataError, match="holds images, not file names"):
        ImageDataLoaders.from_df(table, suff=".png", **IN_ORDER)
