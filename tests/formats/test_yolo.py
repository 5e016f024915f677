from collections import Counter
from pathlib import Path

import pytest

from blocks import DataError, DataWarning, DetectionDataLoaders
from tests.annotated import CAT, IN_ORDER, YOLO_CAT, names_of, objects_of, picture, write

NAMES = "\nnames: [cat]"


def load(source, **options):
    return DetectionDataLoaders.from_yolo(source, size=16, **IN_ORDER, **options)


def one_image(folder, labels=YOLO_CAT, settings=NAMES):
    picture(folder / "images/a.jpg")
    write(folder / "labels/a.txt", labels)
    return write(folder / "data.yaml", "train: images" + settings)


def objects_in(*set_up, **options):
    dls = load(one_image(*set_up), valid_pct=0, **options)
    return objects_of(dls, dls.train)[0]


LAYOUTS = {
    "ultralytics": (
        "images/{}",
        "labels/{}",
        {"pets.yaml": "path: ../pets\ntrain: images/train\nval: [images/valid]\ntest:\nnames:\n 0: cat"},
    ),
    "roboflow": (
        "{}/images",
        "{}/labels",
        {"data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 1" + NAMES},
    ),
    "another machine": (
        "{}/images",
        "{}/labels",
        {"data.yaml": "train: D:\\x\\train\\images\nval: /x/y/valid" + NAMES},
    ),
    "cvat": (
        "images/{}",
        "labels/{}",
        {
            "data.yaml": "path: .\nTrain: Train.txt\nValidation: Validation.txt" + NAMES,
            "Train.txt": "data/images/train/a.jpg\r\n",
            "Validation.txt": "./images/valid/a.jpg",
        },
    ),
    "darknet": (
        "obj_{}_data",
        "obj_{}_data",
        {
            "obj.data": "classes = 1\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names",
            "obj.names": "cat\n",
            "train.txt": "data/obj_train_data/a.jpg",
            "valid.txt": "data/obj_valid_data/a.jpg",
        },
    ),
    "labelimg": ("{}", "{}", {"train/classes.txt": "cat\r\n", "valid/classes.txt": "cat\n"}),
    "other names": ("photos/{}", "boxes/{}", {"data.yaml": "train: photos/train\nval: photos/valid" + NAMES}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_exporters_layout_keeps_its_splits(tmp_path, layout):
    images, labels, files = LAYOUTS[layout]
    for split, line in (("train", YOLO_CAT), ("valid", "0 0.5 0.5 1 1")):
        picture(tmp_path / images.format(split) / "a.jpg")
        write(tmp_path / labels.format(split) / "a.txt", line)
    for name, content in files.items():
        write(tmp_path / name, content)
    dls = load(tmp_path)
    assert (objects_of(dls, dls.train), objects_of(dls, dls.valid)) == ([CAT], [[("cat", [0, 0, 80, 40])]])


@pytest.mark.parametrize(
    "labels",
    [
        "\ufeff\r\n0.0\t.2  2e-1 0.2 0.2 \r\n\r\n",
        "0 0.1 0.1 0.3 0.2 0.2 0.3",
        "0 0.1 0.1 0.3 0.1 0.3 0.3 0.1 0.3",
        "0 0.2 0.2 0.2 0.2 0",
    ],
)
def test_spacing_polygons_oriented_boxes_and_an_angle_of_zero_give_the_same_box(tmp_path, labels):
    assert objects_in(tmp_path, labels) == CAT


def test_a_pose_line_gives_its_box(tmp_path):
    assert objects_in(tmp_path, "0 .2 .2 .2 .2 .9 .9 2 .8 .8 1", NAMES + "\nkpt_shape: [2, 3]") == CAT


def test_names_keep_their_order_and_spelling(tmp_path):
    dls = load(one_image(tmp_path, settings="\nnames: {1: no, 0: yes, 2: 007}"), valid_pct=0)
    assert dls.vocab == ["#na#", "yes", "no", "007"]


def test_an_image_without_a_label_file_has_no_objects(tmp_path):
    picture(tmp_path / "images/b.jpg")
    dls = load(one_image(tmp_path), valid_pct=0)
    assert dict(zip(names_of(dls.train_ds), objects_of(dls, dls.train), strict=True)) == {"a": CAT, "b": []}


def test_a_label_file_without_an_image_is_refused_or_skipped(tmp_path):
    write(tmp_path / "labels/b.txt", YOLO_CAT)
    with pytest.raises(DataError, match="b.txt has no image"):
        objects_in(tmp_path)
    with pytest.warns(DataWarning, match="b.txt"):
        assert objects_in(tmp_path, on_error="skip") == CAT


def test_validating_on_the_training_images_is_replaced_by_a_split(tmp_path):
    for name in "bcde":
        picture(tmp_path / f"images/{name}.jpg")
        write(tmp_path / f"labels/{name}.txt", YOLO_CAT)
    dls = load(one_image(tmp_path, settings=NAMES + "\nval: images"))
    assert (len(dls.train_ds), len(dls.valid_ds)) == (4, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 .2 .2 .2 .2", "class 1"),
        ("-1 .2 .2 .2 .2", "class -1"),
        ("cat .2 .2 .2 .2", "'cat'"),
        ("0 0,2 0,2 0,2 0,2", "decimal point"),
        ("0 .2 .2 .2", "4 numbers"),
        ("0 .2 .2 .2 .2 .93", "6 numbers"),
        ("0 16 8 16 8", "not pixels"),
        ("0 nan .2 .2 .2", "not a number"),
    ],
)
def test_a_faulty_line_is_named(tmp_path, line, message):
    with pytest.raises(DataError, match=f"line 2 of .*a.txt.*{message}"):
        objects_in(tmp_path, YOLO_CAT + line)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (NAMES + "\nnc: 2", "nc: 2"),
        ("\nnames: {1: cat}", "from 0"),
        ("\nnames: [[cat]]", "Class 0"),
        ("\nnames: cat dog", "neither a list"),
        ("", "names no classes"),
        (NAMES + "\nval: valid/images", "valid/images"),
    ],
)
def test_a_faulty_data_file_is_refused(tmp_path, settings, message):
    with pytest.raises(DataError, match=message):
        objects_in(tmp_path, YOLO_CAT, settings)


@pytest.mark.filterwarnings("ignore:.*no training example")
def test_real_files_have_the_counts_of_their_lines(data):
    dls = DetectionDataLoaders.from_yolo(data / "yolo_chess/data.yaml", size=64, **IN_ORDER)
    for split in ("train", "valid", "test"):
        files = list((data / "yolo_chess" / split / "labels").iterdir())
        lines = [line for file in files for line in file.read_text().splitlines()]
        images = objects_of(dls, getattr(dls, split))
        assert len(images) == len(files)
        expected = Counter(dls.vocab[int(line.split()[0]) + 1] for line in lines)
        assert Counter(name for image in images for name, _ in image) == expected


def test_the_test_line_that_roboflow_always_writes_is_not_warned_of(tmp_path):
    picture(tmp_path / "train/images/a.jpg")
    write(tmp_path / "train/labels/a.txt", YOLO_CAT)
    config = write(tmp_path / "data.yaml", "train: ../train/images\ntest: ../test/images\nnames: [cat]")
    dls = DetectionDataLoaders.from_yolo(config, size=16, **IN_ORDER)
    assert (objects_of(dls, dls.train), dls.test) == ([CAT], None)


def labelled(*images):
    for image in images:
        picture(image)
        write(
            Path(*("labels" if part == "images" else part for part in image.parts)).with_suffix(".txt"),
            YOLO_CAT,
        )


def test_a_path_counts_as_written_before_its_dots_are_dropped(tmp_path):
    labelled(
        *(
            tmp_path / each
            for each in ("set/train/images/a.jpg", "set/valid/images/b.jpg", "valid/images/c.jpg")
        )
    )
    dls = load(write(tmp_path / "set/data.yaml", "train: ../train/images\nval: ../valid/images" + NAMES))
    assert (names_of(dls.train_ds), names_of(dls.valid_ds)) == (["a"], ["c"])


@pytest.mark.parametrize(
    "settings",
    [
        r"train: .\images" + "\\",
        r"train: C:\Users\test\pets\images",
        r"train: \\server\share\pets\images",
        "train: D:images",
        "path: C:\\Users\\me\\pets\ntrain: images",
        "train: list.txt",
    ],
)
def test_windows_paths_are_found(tmp_path, settings):
    labelled(tmp_path / "pets/images/a.jpg")
    write(tmp_path / "pets/list.txt", "E:\\test\\pets\\images\\a.jpg\r\n")
    dls = load(write(tmp_path / "pets/data.yaml", settings + NAMES))
    assert objects_of(dls, dls.train) == [CAT]


@pytest.mark.parametrize("place", ["pets", "datasets/pets"])
def test_path_may_start_from_the_working_directory(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    labelled(tmp_path / place / "images/a.jpg")
    dls = load(write(tmp_path / "src/config/pets.yaml", "path: pets\ntrain: images" + NAMES))
    assert objects_of(dls, dls.train) == [CAT]


def test_validation_images_inside_the_training_folder_are_not_trained_on(tmp_path):
    labelled(tmp_path / "images/a.jpg", tmp_path / "images/val/b.jpg")
    dls = load(write(tmp_path / "data.yaml", "train: images\nval: images/val" + NAMES))
    assert (names_of(dls.train_ds), names_of(dls.valid_ds)) == (["a"], ["b"])


def test_two_classes_of_one_name_are_refused_until_a_vocab_merges_them(tmp_path):
    set_up = tmp_path, "2 .2 .2 .2 .2", "\nnames: [cat, dog, cat]"
    with pytest.raises(DataError, match="same name: 'cat'.*vocab="):
        objects_in(*set_up)
    assert objects_in(*set_up, vocab=["cat", "dog"]) == CAT


@pytest.mark.parametrize("last", ["90", "0.93"])
def test_a_sixth_number_may_be_an_angle_and_is_refused_until_it_is_ignored(tmp_path, last):
    with pytest.raises(DataError, match="rotation.*upright=True"):
        objects_in(tmp_path, f"0 .2 .2 .2 .2 {last}")
    assert objects_in(tmp_path, f"0 .2 .2 .2 .2 {last}", upright=True) == CAT


def test_a_set_in_which_most_images_have_no_label_file_needs_a_word_on_them(tmp_path):
    for name in "bc":
        picture(tmp_path / f"images/{name}.jpg")
    with pytest.raises(DataError, match="(?s)2 images with no label file.*unannotated="):
        load(one_image(tmp_path))
    sizes = [len(load(tmp_path, valid_pct=0, unannotated=each).train_ds) for each in ("empty", "skip")]
    assert sizes == [3, 1]


def test_images_that_validate_and_test_are_not_dealt_into_training(tmp_path):
    labelled(tmp_path / "images/train/a.jpg", tmp_path / "images/val/b.jpg")
    file = write(tmp_path / "data.yaml", "train: images/train\nval: images/val\ntest: images/val" + NAMES)
    assert names_of(load(file).valid_ds) == ["b"]
    dls = load(file, valid_pct=0)
    assert (names_of(dls.train_ds), objects_of(dls, dls.test)) == (["a"], [CAT])
