import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from blocks import (
    ArrayBlock,
    CategoryBlock,
    ColReader,
    DataBlock,
    DataWarning,
    GrandparentSplitter,
    ImageBlock,
    IndexSplitter,
    MaskBlock,
    MultiCategoryBlock,
    RegressionBlock,
    TabularBlock,
    TagBlock,
    TextBlock,
    get_image_files,
    parent_label,
)
from blocks.kinds.labels.checks import look_alikes
from tests.reports import as_dict, cases, chart, facts, save_noise, truncate

PHOTOS = DataBlock(
    (ImageBlock(16), CategoryBlock),
    get_items=get_image_files,
    get_y=parent_label,
    splitter=GrandparentSplitter(),
)


@pytest.fixture
def photos(tmp_path):
    for seed, folder in enumerate(["train/cat"] * 3 + ["train/dog"] * 2 + ["valid/cat", "valid/dog"]):
        save_noise(tmp_path / folder / f"{seed}.jpg", seed)
    return tmp_path


def of_table(x_block, y_block, xs, ys):
    block = DataBlock(
        (x_block, y_block), get_x=ColReader("x"), get_y=ColReader("y"), splitter=IndexSplitter([0])
    )
    return as_dict(block.check(pd.DataFrame({"x": xs, "y": ys})))


def test_clean_data_has_no_findings_and_is_counted_by_split(photos):
    report = PHOTOS.check(photos)
    assert report.ok
    assert report.notes == []
    assert chart(as_dict(report), "Rows per class") == {"cat": (3, 1), "dog": (2, 1)}
    assert facts(as_dict(report))["Sizes (width x height)"] == "all 48 x 32"


@pytest.mark.parametrize("workers", [0, 3])
def test_every_bad_file_is_listed(photos, workers):
    empty = [photos / "train" / "cat" / f"empty{number}.jpg" for number in range(8)]
    for file in empty:
        file.touch()
    truncate(photos / "train" / "dog" / "3.jpg")
    table = PHOTOS.check(photos, num_workers=workers).to_df()
    assert list(table.columns) == ["severity", "headline", "case", "fix"]
    assert list(table["severity"]) == ["fault"] * 9
    for file, case in zip([*empty, photos / "train" / "dog" / "3.jpg"], table["case"], strict=True):
        assert case.startswith(str(file))


def test_duplicates_are_told_apart_by_their_harm(photos):
    for original, copy in [("0", "valid/cat/leak"), ("1", "train/dog/clash"), ("2", "train/cat/again")]:
        shutil.copy(photos / "train" / "cat" / f"{original}.jpg", photos / f"{copy}.jpg")
    report = as_dict(PHOTOS.check(photos))
    assert [len(each["cases"]) for each in report["findings"]] == [1, 1, 1]
    assert "leak.jpg (valid)" in cases(report, "fault", "more than one split")
    assert "clash.jpg (train; dog)" in cases(report, "fault", "different labels")
    assert "again.jpg" in cases(report, "note", "more than once")


def test_an_unlabelled_test_split_is_read_too(photos):
    (photos / "test" / "new").mkdir(parents=True)
    shutil.copy(photos / "train" / "cat" / "0.jpg", photos / "test" / "new" / "seen.jpg")
    truncate(save_noise(photos / "test" / "new" / "cut.jpg", 9))
    block = DataBlock(
        (ImageBlock(16), CategoryBlock),
        get_items=get_image_files,
        get_y=lambda file: None if file.parent.name == "new" else file.parent.name,
        splitter=GrandparentSplitter(),
    )
    report = as_dict(block.check(photos))
    assert report["splits"] == {"train": 5, "valid": 2, "test": 2}
    assert "cut.jpg" in cases(report, "fault", "cannot be decoded")
    assert "seen.jpg (test)" in cases(report, "fault", "more than one split")


def test_a_fault_of_the_whole_column_still_leaves_the_images_checked(photos):
    truncate(photos / "train" / "cat" / "0.jpg")
    report = as_dict(DataBlock((ImageBlock(16), CategoryBlock), get_items=get_image_files).check(photos))
    assert cases(report, "fault", "the items themselves") == ""
    assert "0.jpg" in cases(report, "fault", "cannot be decoded")
    assert cases(report, "note", "could not get past CategoryBlock") == ""


def test_a_missing_or_empty_folder_is_a_fault(tmp_path):
    assert not PHOTOS.check(tmp_path).ok
    assert "absent" in PHOTOS.check(tmp_path / "absent").to_html()


def test_a_transform_that_fails_is_a_fault(photos):
    report = as_dict(PHOTOS.new(batch_tfms=lambda batch: 1 / 0).check(photos))
    assert "ZeroDivisionError" in cases(report, "fault", "first batch")


def test_odd_images_are_notes(photos):
    Image.new("L", (40, 40), 7).save(photos / "train" / "cat" / "blank.png")
    save_noise(photos / "train" / "cat" / "dot.png", 1, (2, 2))
    save_noise(photos / "other.png", 20).rename(photos / "train" / "cat" / "other.jpg")
    report = as_dict(PHOTOS.check(photos))
    assert report["ok"]
    assert "blank.png" in cases(report, "note", "1 of 10 rows are one flat colour")
    assert "dot.png: 2 x 2" in cases(report, "note", "tiny")
    assert "other.jpg: holds PNG" in cases(report, "note", "extension")
    assert chart(report, "Modes") == {"8-bit RGB": (9,), "8-bit grey": (1,)}


def test_nothing_is_written(photos):
    def state():
        return {file: file.stat().st_mtime_ns for file in photos.rglob("*")}

    before = state()
    PHOTOS.check(photos).to_html()
    assert state() == before


def test_a_data_set_is_read_in_flat_memory_and_its_errors_are_reported():
    class Pictures:
        targets = (0, 1) * 50

        def __len__(self):
            return 100

        def __getitem__(self, row):
            if row == 7:
                raise KeyError("gone")
            pixels = np.zeros((600, 600, 3), np.uint8)
            pixels[row] = 255
            return pixels, row % 2

    block = DataBlock((ImageBlock(8), CategoryBlock))
    block.check([Pictures()[row] for row in range(4)])
    tracemalloc.start()
    report = block.check(Pictures(), num_workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cases(as_dict(report), "fault", "cannot be decoded") == "row 7: KeyError: 'gone'"
    assert peak < 100 * 600 * 600 * 3 / 5


def test_mask_pixels_are_counted_by_class():
    masks = [np.array([[0, 1], [1, 255]], np.uint8), np.zeros((2, 2), np.uint8)]
    items = [(np.full((2, 2, 3), row, np.uint8), mask) for row, mask in enumerate(masks)]
    block = DataBlock(
        (ImageBlock(2), MaskBlock(["sky", "road"], ignore_index=255)), splitter=IndexSplitter([1])
    )
    report = block.check(items)
    expected = {"0 sky": (1, 4), "1 road": (2, 0), "255 (ignored)": (1, 0)}
    assert chart(as_dict(report), "Pixels per class id") == expected
    assert cases(as_dict(report), "note", "one value only") == "row 1: every pixel is 0"
    assert "data:image/jpeg" in report._repr_html_()


@pytest.mark.parametrize("options", [{}, {"max_len": 10}, {"max_len": 10, "stride": 2}])
def test_text_lengths_are_those_before_cutting(options):
    texts = [" ".join(["word"] * length) for length in (3, 5, 40, 52)]
    found = facts(of_table(TextBlock(**options), CategoryBlock, texts, list("aabb")))
    assert found["Tokens per row"] == "3 to 52, median 22.5"
    assert found["Cut at max_len=32"] == "2 rows would lose 28 tokens (28.00% of all)"


def test_texts_that_are_missing_garbled_or_labelled_twice():
    texts = ["good one", "good  one", None, "cafÃ© au lait", "fine"]
    report = of_table(TextBlock, CategoryBlock, texts, ["a", "b", "a", "a", None])
    assert cases(report, "fault", "no text") == "row 2: the text is missing"
    assert cases(report, "fault", "no label").startswith("row 4")
    assert cases(report, "note", "garbled").startswith("row 3")
    assert cases(report, "note", "different labels") == "row 0 (valid; a) = row 1 (train; b): 'good one'"


def test_invalid_tag_sequences():
    tags = ["B-X E-X", "S-X O", "B-X O", "O E-X", "O B-X", "O I-X"]
    report = of_table(TextBlock, TagBlock, [f"w{row} v" for row in range(6)], tags)
    assert cases(report, "fault", "invalid tag sequence").split("\n") == [
        "row 2: B-X is followed by O, at word 2",
        "row 3: O is followed by E-X, at word 2",
        "row 4: B-X is followed by the end, at word 2",
        "row 5: O is followed by I-X, at word 2",
    ]


def test_several_labels_are_counted_each():
    report = of_table(ArrayBlock, MultiCategoryBlock, [1, 2, 3], [["a"], ["a", "b"], []])
    assert chart(report, "Labels per class") == {"a": (1, 1), "b": (1, 0)}
    assert facts(report)["Rows with no label"] == "1"


def test_arrays_with_nan_are_a_fault():
    x = np.array([[0, 1], [2, np.nan], [4, 5]])
    report = as_dict(DataBlock.from_columns((ArrayBlock, RegressionBlock)).check((x, np.array([1.0, 2, 6]))))
    assert cases(report, "fault", "NaN") == "row 1: 1 of 2 values"
    assert facts(report)["Values"] == "1 to 6, median 3.5"


def test_gaps_are_counted_per_column_and_split():
    table = pd.DataFrame(
        {"age": [None, 2, None, 4], "town": ["a", None, "b", "a"], "one": 1, "y": list("abab")}
    )
    block = DataBlock(
        (TabularBlock(exclude="y"), CategoryBlock), get_y=ColReader("y"), splitter=IndexSplitter([0])
    )
    report = as_dict(block.check(table))
    assert chart(report, "Gaps per column") == {"age": (1, 1), "town": (1, 0)}
    assert cases(report, "note", "same value") == "'one'"


@pytest.mark.parametrize(
    "other",
    ["golden-retriever", "Golden Retrievers", "golden_retriever.", "golden_retreiver", "goldén_retriever"],
)
def test_names_that_look_alike(other):
    assert look_alikes(["golden_retriever", "poodle", other], [50, 50, 2]) == [[0, 2]]


def test_a_slip_of_one_letter_is_suspected_only_in_a_rare_class():
    assert look_alikes(["horse", "house"], [50, 40]) == []
    assert look_alikes(["horse", "house"], [50, 1]) == [[0, 1]]


@pytest.mark.parametrize(
    "names",
    [("A", "A-"), ("C", "C++"), ("1.5", "15"), ("class1", "class2"), ("cat", "car"), ("male", "female"),
     ("B-PER", "I-PER"), ("B_movie", "I_movie"), ("NNP", "NNPS")],
)  # fmt: skip
def test_names_that_only_resemble_each_other(names):
    assert look_alikes(names, [50, 2]) == []


def test_every_case_of_a_warning_is_kept_and_later_warnings_are_short_again():
    words, tags = [f"w{row} v" for row in range(9)], ["B-X O", *["O I-X"] * 8]
    expected = [f"row {row}: I-X on word 2" for row in range(1, 9)]
    assert cases(of_table(TextBlock, TagBlock, words, tags), "note", "no B tag").split("\n") == expected
    with pytest.warns(DataWarning, match="and 3 more"):
        DataBlock.from_columns((TextBlock, TagBlock), splitter=IndexSplitter([1])).datasets((words, tags))


def test_every_copy_of_a_picture_is_named(photos):
    for number in range(6):
        shutil.copy(photos / "train" / "cat" / "0.jpg", photos / "train" / "cat" / f"copy{number}.jpg")
    assert cases(as_dict(PHOTOS.check(photos)), "note", "more than once").count(".jpg") == 7


def test_a_flat_test_folder_is_a_split_and_no_class(photos):
    for number in range(5):
        save_noise(photos / "test" / f"{number}.jpg", 20 + number)
    block = DataBlock((ImageBlock(16), CategoryBlock), get_items=get_image_files, get_y=parent_label)
    report = as_dict(block.check(photos))
    assert (report["ok"], report["splits"]) == (True, {"train": 5, "valid": 2, "test": 5})
    assert list(chart(report, "Rows per class")) == ["cat", "dog"]


def test_a_slip_that_loading_corrects_is_still_noted():
    report = of_table(ArrayBlock, CategoryBlock, range(41), ["cat", "dog"] * 20 + ["Cat"])
    assert cases(report, "note", "taken for another") == "'Cat' is read as 'cat'"
    texts = [f"to town{row}" for row in range(21)]
    report = of_table(TextBlock, TagBlock, texts, ["O B-LOC"] * 20 + ["O B-loc"])
    assert cases(report, "note", "taken for another") == "'B-loc' is read as 'B-LOC'"


@pytest.mark.parametrize(
    ("usual", "other", "count", "severity"),
    [
        ("cafe", "café", 5, "fault"),
        ("cat", "cats", 5, "fault"),
        ("cat", "cats", 30, "note"),
        ("horse", "house", 5, "note"),
    ],
)
def test_a_second_spelling_is_one_finding_and_a_fault_only_past_doubt(usual, other, count, severity):
    labels = [usual] * 30 + [other] * count
    (found,) = of_table(ArrayBlock, CategoryBlock, range(len(labels)), labels)["findings"]
    assert (found["severity"], f"{other!r} ({count} rows)" in found["cases"][0]) == (severity, True)


@pytest.mark.parametrize(("held_out", "severity"), [(50, "fault"), (200, "note")])
def test_a_class_that_training_lacks_is_a_fault_if_it_spoils_the_score(held_out, severity):
    labels = ["new", *"ab" * 150]
    block = DataBlock.from_columns((ArrayBlock, CategoryBlock), splitter=IndexSplitter(range(held_out)))
    (found,) = as_dict(block.check((np.arange(len(labels)), labels)))["findings"]
    assert (found["severity"], found["cases"]) == (severity, ["'new' (1 row)"])


def test_a_stray_number_a_misspelt_level_and_a_copy_of_the_target_are_noted():
    table = pd.DataFrame(
        {
            "age": [-9999, *range(1, 120)],
            "town": ["Leeds."] + ["Leeds", "York", "Hull"] * 39 + ["York"] * 2,
            "code": [0, 1] * 60,
            "y": ["no", "yes"] * 60,
        }
    )
    report = DataBlock((TabularBlock(exclude="y"), CategoryBlock), get_y=ColReader("y")).check(table)
    assert [case.text for each in report.notes for case in each.cases] == [
        "row 0: -9999 in column 'age', whose median is 59.5",
        "column 'town': 'Leeds' (39) and 'Leeds.' (1)",
        "'code'",
    ]
    assert "<td>-9999</td><td>Leeds.</td><td>0</td><td>no</td>" in report.to_html()


def test_modes_that_a_header_hides_are_told(photos):
    Image.new("CMYK", (9, 9)).save(photos / "train" / "cat" / "print.jpg")
    Image.new("P", (9, 9)).save(photos / "train" / "cat" / "few.png")
    assert chart(as_dict(PHOTOS.check(photos)), "Modes") == {"8-bit RGB": (7,), "CMYK": (1,), "palette": (1,)}


def test_a_jpeg_with_data_left_over_is_noted(photos):
    file = photos / "train" / "cat" / "0.jpg"
    file.write_bytes(file.read_bytes()[:-2] + bytes(range(1, 200)) + b"\xff\xd9")
    assert "0.jpg: Corrupt JPEG data" in cases(as_dict(PHOTOS.check(photos)), "note", "left over")


def test_a_text_that_is_far_too_long_or_only_a_number_is_noted():
    texts = ["word " * 21, "1234", *(f"text {row}" for row in range(10))]
    report = of_table(TextBlock, CategoryBlock, texts, list("ab" * 6))
    assert cases(report, "note", "times as long") == "row 0: 21 tokens"
    assert cases(report, "note", "only a number") == "row 1: '1234'"
