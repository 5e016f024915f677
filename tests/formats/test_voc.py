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


@pytest.mark.parametrize("name", ["train/b.jpg", "valid/a.jpg"])
def test_an_image_without_a_file_is_refused_until_it_is_called_empty_or_left_out(tmp_path, name):
    picture(tmp_path / name)
    picture(tmp_path / "docs/example.png")
    picture(tmp_path / "train/a.jpg")
    write(tmp_path / "train/a.xml", voc())
    with pytest.raises(DataError, match=rf'(?s)1 image with no XML.*{name[-5:]}.*unannotated="empty"'):
        load(tmp_path)
    for choice, expected in (("empty", [CAT, []]), ("skip", [CAT])):
        dls = load(tmp_path, unannotated=choice, valid_pct=0)
        assert objects_of(dls, dls.train) == expected
    with pytest.warns(DataWarning, match="left out"):
        assert len(load(tmp_path, on_error="skip").train_ds) == 1


@pytest.mark.parametrize("part", [("val", "b"), ("train", "a")])
def test_trainval_gives_the_part_without_a_list_and_test_images_need_no_file(tmp_path, part):
    for name in "abc":
        picture(tmp_path / f"JPEGImages/{name}.jpg")
    for name in "ab":
        write(tmp_path / f"Annotations/{name}.xml", voc(""))
    for name, content in [("trainval", "a\nb"), ("test", "c"), part]:
        write(tmp_path / f"ImageSets/Main/{name}.txt", content)
    dls = load(tmp_path)
    assert (names_of(dls.train_ds), names_of(dls.valid_ds)) == (["a"], ["b"])
    assert [len(batch) for batch in dls.test] == [1]


CVAT_TURN = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ROLABELIMG = "<robndbox><cx>40</cx><cy>20</cy><w>20</w><h>8</h><angle>1.570796</angle></robndbox>"


@pytest.mark.parametrize(
    "objects",
    [voc_object(box=(30, 16, 50, 24), extra=CVAT_TURN), f"<object><name>cat</name>{ROLABELIMG}</object>"],
)
def test_a_rotated_box_gives_the_upright_box_around_it(tmp_path, objects):
    assert objects_in(tmp_path, voc(objects=objects)) == [("cat", [36, 10, 44, 30])]
    assert objects_in(tmp_path, voc(objects=objects), upright=True) == [("cat", [30, 16, 50, 24])]


def test_an_angle_of_an_unknown_kind_is_refused_until_it_is_ignored(tmp_path):
    content = voc().replace("</bndbox>", "<angle>30</angle></bndbox>")
    with pytest.raises(DataError, match="<angle> 30.*upright=True"):
        objects_in(tmp_path, content)
    assert objects_in(tmp_path, content, upright=True) == CAT


def test_an_object_with_two_boxes_keeps_both(tmp_path):
    first = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>"
    assert objects_in(tmp_path, voc(objects=voc_object(extra=first))) == [("cat", [1, 2, 3, 4]), *CAT]


def test_real_files_have_the_counts_of_a_plain_search(data):
    texts = [file.read_text() for file in (data / "voc_blood/Annotations").iterdir()]
    expected = Counter(name for text in texts for name in re.findall("<name>(.*?)</name>", text))
    with pytest.warns(DataWarning, match=r"(?s)2 boxes.*_00338.*_00343"):
        dls = DetectionDataLoaders.from_voc(data / "voc_blood", size=128, **IN_ORDER)
    images = objects_of(dls, dls.train) + objects_of(dls, dls.valid)
    assert len(images) == len(texts)
    assert Counter(name for image in images for name, _ in image) == expected - Counter(RBC=2)
