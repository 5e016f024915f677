import re
from collections import Counter

import pytest

from blocks import DataError, DataWarning, DetectionDataLoaders
from tests.annotated import CAT, IN_ORDER, names_of, objects_of, picture, voc, voc_object, write


def load(*source, **options):
    return DetectionDataLoaders.from_voc(*source, size=16, **IN_ORDER, **options)


def objects_in(folder, content, **options):
    picture(folder / "a.jpg")
    write(folder / "a.xml", content)
    dls = load(folder, valid_pct=0, **options)
    return objects_of(dls, dls.train)[0]


@pytest.mark.parametrize(
    ("files", "images"),
    [("{split}", "{split}"), ("{split}/xml", "{split}/photos"), ("boxes/{split}", "photos/{split}")],
)
def test_split_folders_are_kept_though_names_repeat(tmp_path, files, images):
    for split, left in (("train", 8), ("valid", 9)):
        picture(tmp_path / images.format(split=split) / "a.jpg")
        write(tmp_path / files.format(split=split) / "a.xml", voc(objects=voc_object(box=(left, 4, 24, 12))))
    dls = load(tmp_path)
    assert list(dls.valid_ds.items) == [tmp_path / images.format(split="valid") / "a.jpg"]
    assert (objects_of(dls, dls.train), objects_of(dls, dls.valid)) == ([CAT], [[("cat", [9, 4, 24, 12])]])


def test_image_sets_give_the_splits_and_masks_are_not_taken_for_images(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    for name in "abcd":
        picture(root / f"JPEGImages/{name}.jpg")
        picture(root / f"SegmentationClass/{name}.png")
        write(root / f"Annotations/{name}.xml", voc(""))
    lists = {"train": "a\r\nc\r\n", "val": "b", "trainval": "a\nb\nc", "cat_train": "a 1\nc -1"}
    for name, content in lists.items():
        write(root / f"ImageSets/Main/{name}.txt", content)
    with pytest.warns(DataWarning, match="d.xml"):
        dls = load(tmp_path)
    assert list(dls.train_ds.items) == [root / "JPEGImages/a.jpg", root / "JPEGImages/c.jpg"]
    assert names_of(dls.valid_ds) == ["b"]


@pytest.mark.parametrize(
    "content",
    [
        voc("renamed.png"),
        voc(size=(0, 0)),
        voc(objects=voc_object(" cat\n", ("8.0", " 4 ", "24.00", "12"))),
        voc(objects=voc_object(extra=voc_object("head", (9, 5, 12, 8)).replace("object", "part"))),
        voc().replace("<annotation>", '\n<?xml version="1.0"?><annotation xmlns="urn:x" verified="yes">'),
    ],
)
def test_ordinary_variations_give_the_same_box(tmp_path, content):
    assert objects_in(tmp_path, content) == CAT


def test_difficult_objects_and_one_based_corners_are_options(tmp_path):
    content = voc(objects=voc_object() + voc_object("dog", extra="<difficult>1</difficult>"))
    assert len(objects_in(tmp_path, content)) == 2
    assert objects_in(tmp_path, content, difficult=False, one_based=True) == [("cat", [7, 3, 24, 12])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (voc(objects=voc_object(box=("8,5", 4, 24, 12))), r"a.xml has '8,5'.*xmin"),
        (voc(objects=voc_object("")), "a.xml has no <name>"),
        (voc(objects=voc_object(box=("nan", 4, 24, 12))), "missing or infinite"),
        (voc(size=(40, 80)), "a.xml says 40 x 80.*EXIF"),
        (voc()[:-5], "a.xml cannot be read as XML"),
        ("<annotations/>", "no Pascal VOC files"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        objects_in(tmp_path, content)


def test_a_file_never_takes_the_image_of_another(tmp_path):
    write(tmp_path / "copy.xml", voc("a.jpg"))
    with pytest.raises(DataError, match="copy.xml"):
        objects_in(tmp_path, voc())


def test_images_without_a_file_are_counted(tmp_path):
    picture(tmp_path / "b.jpg")
    with pytest.warns(DataWarning, match="1 image.*b.jpg"):
        assert objects_in(tmp_path, voc()) == CAT


def test_real_files_have_the_counts_of_a_plain_search(data):
    texts = [file.read_text() for file in (data / "voc_blood/Annotations").iterdir()]
    expected = Counter(name for text in texts for name in re.findall("<name>(.*?)</name>", text))
    with pytest.warns(DataWarning, match=r"(?s)2 boxes.*_00338.*_00343"):
        dls = DetectionDataLoaders.from_voc(data / "voc_blood", size=128, **IN_ORDER)
    images = objects_of(dls, dls.train) + objects_of(dls, dls.valid)
    assert len(images) == len(texts)
    assert Counter(name for image in images for name, _ in image) == expected - Counter(RBC=2)
