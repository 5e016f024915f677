import json
import math
from collections import Counter

import pytest

from blocks import DataError, DataWarning, DetectionDataLoaders, get_annotations
from tests.annotated import CAT, IN_ORDER, coco, everything, names_of, objects_of, picture, write

PETS = [{"id": 90, "name": "ant"}, {"id": 7, "name": "dog"}]


def load(*source, **options):
    return DetectionDataLoaders.from_coco(*source, size=16, **IN_ORDER, **options)


def one_file(folder, names, *content):
    for name in names:
        picture(folder / name)
    return write(folder / "all.json", coco(names, *content))


def test_crowds_are_left_out_and_category_ids_made_contiguous(tmp_path):
    annotations = [
        {"image_id": 2, "category_id": 90, "bbox": [1, 2, 3, 4]},
        {
            "image_id": 0,
            "category_id": 7,
            "bbox": [0, 0, 80, 40],
            "iscrowd": 1,
            "segmentation": {"counts": "\\["},
        },
        {"image_id": 0, "category_id": 7, "bbox": [10, 10, 5.5, 5], "iscrowd": False},
    ]
    dls = load(
        one_file(tmp_path, ["a.jpg", "b.jpg", "c.jpg"], annotations, PETS), tmp_path, splitter=everything
    )
    assert dls.vocab == ["#na#", "dog", "ant"]
    assert objects_of(dls, dls.train) == [[("dog", [10, 10, 15.5, 15])], [], [("ant", [1, 2, 4, 6])]]


def test_get_annotations_gives_the_images_that_have_boxes(tmp_path):
    file = write(
        tmp_path / "a.json",
        coco(["a.jpg", "b.jpg"], [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}]),
    )
    assert get_annotations(file, "x/") == (["x/b.jpg"], [([[1, 2, 4, 6]], ["cat"])])
    assert get_annotations(file, tmp_path)[0] == [str(tmp_path / "b.jpg")]


LAYOUTS = {
    "roboflow": ("{split}/_annotations.coco.json", "{split}"),
    "download": ("annotations/instances_{split}2017.json", "{split}2017"),
    "cvat": ("annotations/instances_{split}.json", "images/{split}"),
    "other names": ("meta/{split}.json", "photos/{split}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_finds_its_own_images_though_their_names_repeat(tmp_path, layout):
    file, folder = LAYOUTS[layout]
    for split in ("train", "val", "test"):
        picture(tmp_path / folder.format(split=split) / "a.jpg")
        write(tmp_path / file.format(split=split), coco())
    dls = load(tmp_path)
    for loader, data_set, split in ((dls.train, dls.train_ds, "train"), (dls.valid, dls.valid_ds, "val")):
        assert list(data_set.items) == [tmp_path / folder.format(split=split) / "a.jpg"]
        assert objects_of(dls, loader) == [CAT]
    assert objects_of(dls, dls.test) == [CAT]


def test_files_given_by_split_and_a_test_file_without_annotations(tmp_path):
    files = {
        split: write(tmp_path / f"{n}.json", coco([f"{n}.jpg"], [] if split == "test" else None))
        for n, split in enumerate(["train", "val", "test"])
    }
    for n in range(3):
        picture(tmp_path / "pictures" / f"{n}.jpg")
    dls = load(files, tmp_path / "pictures")
    assert (names_of(dls.train_ds), names_of(dls.valid_ds)) == (["0"], ["1"])
    assert [len(batch) for batch in dls.test] == [1]


def test_roboflows_empty_parent_category_is_no_class(tmp_path):
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "pets"},
    ]
    assert load(one_file(tmp_path, ["a.jpg"], None, categories), valid_pct=0).vocab == ["#na#", "cat"]


def test_names_with_the_folders_of_another_machine_are_found(tmp_path):
    picture(tmp_path / "images" / "a.jpg")
    dls = load(write(tmp_path / "a.json", coco(["C:\\work\\a.jpg"])), tmp_path / "images", valid_pct=0)
    assert objects_of(dls, dls.train) == [CAT]


def test_faults_of_every_kind_come_in_one_report_and_can_be_skipped(tmp_path):
    annotations = [
        {"image_id": 0, "category_id": 5, "bbox": [1, 1, 5, 5]},
        {"image_id": 1, "category_id": 1, "bbox": [100, 1, 5, 5]},
        {"image_id": 2, "category_id": 1, "bbox": [1, 1, 5, 5]},
        {"image_id": 3, "category_id": 1},
        {"image_id": 4, "category_id": 1, "bbox": [8, 4, 16, 8]},
    ]
    file = one_file(tmp_path, [f"{name}.jpg" for name in "abcde"], annotations)
    picture(tmp_path / "c.jpg", (40, 20))
    with pytest.raises(DataError) as caught:
        load(file)
    for part in (
        "4 of 5",
        "all.json",
        "a.jpg",
        "category_id 5",
        "b.jpg",
        "outside",
        "80 x 40",
        "40 x 20",
        "d.jpg",
    ):
        assert part in str(caught.value)
    with pytest.warns(DataWarning):
        dls = load(file, on_error="skip", valid_pct=0)
    assert objects_of(dls, dls.train) == [CAT]
    assert len(dls.skipped) == 4


def test_a_missing_image_is_named(tmp_path):
    file = one_file(tmp_path, ["a.jpg", "b.jpg"])
    (tmp_path / "b.jpg").unlink()
    with pytest.raises(DataError, match="b.jpg does not exist"):
        load(file)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco(annotations=[{"image_id": 9, "category_id": 1, "bbox": [1, 1, 5, 5]}]), "image_id 9"),
        (coco(categories=[{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]), "share an id"),
        (coco(["elsewhere.jpg"]), "images="),
        (coco(annotations=[]), "no boxes"),
        ('{"shapes": []}', "COCO file.*images"),
        ("[]", "COCO file"),
        (coco().replace("80", "None"), "at 'None"),
        (coco().replace("16", "NaN"), "missing or infinite"),
        (
            coco(annotations=[{"image_id": 0, "category_id": 1, "bbox": [0.1, 0.1, 0.5, 0.5]}]),
            "multiply them",
        ),
        (coco(categories=[{"id": 1, "name": ""}, {"id": 2, "name": "cat"}]), "blank"),
    ],
)
def test_a_file_that_cannot_be_right_is_refused(tmp_path, content, message):
    picture(tmp_path / "a.jpg")
    with pytest.raises(DataError, match=message):
        load(write(tmp_path / "a.json", content))


def test_real_file_has_the_counts_of_a_plain_json_read(data):
    raw = json.loads((data / "coco_nuts/trainval.json").read_text())
    names = {each["id"]: each["name"] for each in raw["categories"]}
    dls = load(data / "coco_nuts/trainval.json", data / "coco_nuts/images")
    images = objects_of(dls, dls.train) + objects_of(dls, dls.valid)
    assert len(images) == len(raw["images"])
    expected = Counter(names[each["category_id"]] for each in raw["annotations"])
    assert Counter(name for image in images for name, _ in image) == expected


@pytest.mark.parametrize(
    "entry",
    [
        {"image_id": "0"},
        {"category_id": "1"},
        {"image_id": 0.0, "iscrowd": 0.0},
        {"iscrowd": "0"},
        {"area": float("nan")},
        {"score": float("-inf")},
    ],
)
def test_what_converters_write_gives_the_clean_result(tmp_path, entry):
    annotations = [{"image_id": 0, "category_id": 1, "bbox": [8, 4, 16, 8]} | entry]
    dls = load(one_file(tmp_path, ["NaN.jpg"], annotations))
    assert objects_of(dls, dls.train) == [CAT]


@pytest.mark.parametrize("gap", [None, float("nan"), float("inf")])
def test_a_box_with_a_missing_number_costs_only_its_own_image(tmp_path, gap):
    boxes = [[8, gap, 16, 8], [8, 4, 16, 8]]
    annotations = [{"image_id": number, "category_id": 1, "bbox": box} for number, box in enumerate(boxes)]
    file = one_file(tmp_path, ["a.jpg", "b.jpg"], annotations)
    with pytest.raises(DataError, match=r"(?s)1 of 2.*missing or infinite.*a\.jpg"):
        load(file)
    with pytest.warns(DataWarning, match=r"a\.jpg"):
        dls = load(file, valid_pct=0, on_error="skip")
    assert objects_of(dls, dls.train) == [CAT]


def objects_with(folder, entry, **options):
    annotations = [{"image_id": 0, "category_id": 1, "bbox": [30, 16, 20, 8]} | entry]
    dls = load(one_file(folder, ["a.jpg"], annotations), **options)
    return [box for _, box in objects_of(dls, dls.train)[0]]


@pytest.mark.parametrize("degrees", [0, 30, 90.0, "135", -200])
def test_a_rotated_box_gives_the_upright_box_around_its_corners(tmp_path, degrees):
    turn = complex(math.cos(math.radians(float(degrees))), math.sin(math.radians(float(degrees))))
    corners = [complex(40, 20) + complex(x, y) * turn for x in (-10, 10) for y in (-4, 4)]
    xs, ys = [each.real for each in corners], [each.imag for each in corners]
    entry = {"attributes": {"occluded": False, "rotation": degrees}}
    expected = pytest.approx([min(xs), min(ys), max(xs), max(ys)], abs=0.01)
    assert objects_with(tmp_path, entry) == [expected]
    assert get_annotations(tmp_path / "all.json")[1][0][0] == [expected]
    assert objects_with(tmp_path, entry, upright=True) == [[30, 16, 50, 24]]


@pytest.mark.parametrize("entry", [{"bbox": [30, 16, 20, 8, 0.7]}, {"rotation": 45}, {"angle": "1.2"}])
def test_an_angle_of_an_unknown_kind_is_refused_until_it_is_ignored(tmp_path, entry):
    with pytest.raises(DataError, match="rotation.*upright=True"):
        objects_with(tmp_path, entry)
    assert objects_with(tmp_path, entry, upright=True) == [[30, 16, 50, 24]]


@pytest.mark.parametrize(
    "entry", [{"attributes": [1, 2]}, {"attributes": {"rotation": "left"}}, {"attributes": ""}, {"angle": 0}]
)
def test_attributes_that_are_no_rotation_are_passed_over(tmp_path, entry):
    assert objects_with(tmp_path, entry) == [[30, 16, 50, 24]]


def test_two_classes_of_one_name_are_refused_unless_one_is_unused_or_a_vocab_merges_them(tmp_path):
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "cat"}]
    assert load(one_file(tmp_path, ["a.jpg"], None, categories)).vocab == ["#na#", "cat"]
    annotations = [{"image_id": 0, "category_id": n, "bbox": [n, 4, 16, 8]} for n in (1, 2)]
    file = one_file(tmp_path, ["a.jpg"], annotations, categories)
    with pytest.raises(DataError, match="same name: 'cat'.*vocab="):
        load(file)
    assert load(file, vocab=["cat"]).one_batch()[2].tolist() == [[1, 1]]


def test_a_file_of_mostly_crowds_needs_a_word_on_them(tmp_path):
    annotations = [{"image_id": 0, "category_id": 1, "bbox": [n, 4, 16, 8], "iscrowd": n} for n in (0, 1, 1)]
    file = one_file(tmp_path, ["a.jpg"], annotations)
    with pytest.raises(DataError, match="2 of 3.*crowds=True"):
        load(file)
    assert [load(file, crowds=each).one_batch()[2].shape[1] for each in (True, False)] == [3, 1]


def test_an_image_that_is_listed_once_for_each_box_is_refused(tmp_path):
    annotations = [{"image_id": n, "category_id": 1, "bbox": [n, 4, 16, 8]} for n in range(2)]
    with pytest.raises(DataError, match=r"(?s)a\.jpg.*List each image once"):
        load(one_file(tmp_path, ["a.jpg", "a.jpg"], annotations))


def test_images_without_annotations_can_be_left_out(tmp_path):
    annotations = [{"image_id": 1, "category_id": 1, "bbox": [8, 4, 16, 8]}]
    dls = load(one_file(tmp_path, ["a.jpg", "b.jpg", "c.jpg"], annotations), unannotated="skip")
    assert (names_of(dls.train_ds), objects_of(dls, dls.train)) == (["b"], [CAT])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("info.json", "[]", None),
        ("everything.json", coco(["a.jpg", "b.jpg"]), None),
        ("more.json", coco(["c.jpg"]), "further images"),
        ("val.json", coco(["a.jpg", "b.jpg"]), "training split too"),
        ("val.json", coco(["b.jpg"], []), "to validate on"),
    ],
)
def test_files_picked_by_their_names_lose_no_annotation_and_leak_no_image(tmp_path, name, content, message):
    for split, image in (("train", "a.jpg"), ("val", "b.jpg")):
        write(tmp_path / f"{split}.json", coco([picture(tmp_path / image).name]))
    write(tmp_path / name, content)
    if message is None:
        assert names_of(load(tmp_path).valid_ds) == ["b"]
    else:
        with pytest.raises(DataError, match=f"{message}.*annotations="):
            load(tmp_path)


def test_a_slip_among_the_categories_is_no_class(tmp_path):
    def load_with(names, used, **options):
        categories = [{"id": n, "name": name} for n, name in enumerate(names)]
        annotations = [{"image_id": 0, "category_id": n, "bbox": [at, 4, 9, 8]} for at, n in enumerate(used)]
        return load(one_file(tmp_path, ["a.jpg"], annotations, categories), **options)

    dls = load_with(["Cat", "dog", "cat"], [2] * 6 + [0, 1])
    assert (dls.vocab, dls.one_batch()[2].tolist()) == (["#na#", "dog", "cat"], [[2] * 7 + [1]])
    with pytest.raises(DataError, match=r"(?s)'Cat'.*vocab="):
        load_with(["Cat", "cat"], [0, 1])
    assert load_with(["Cat", "cat"], [0, 1], vocab=["cat"]).one_batch()[2].tolist() == [[1, 1]]
    assert load_with(["a", "A"], [0, 1]).vocab == ["#na#", "a", "A"]
