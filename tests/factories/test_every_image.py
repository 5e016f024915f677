"""Odd and damaged image files, all the way to a batch, through everything that loads images."""

import numpy as np
import pytest
import torch
from PIL import Image

from blocks import (
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    DetectionDataLoaders,
    ImageBlock,
    ImageDataBunch,
    ImageDataLoaders,
    SegmentationDataLoaders,
    get_image_files,
    parent_label,
)
from tests.annotated import CAT, HEIGHT, IN_ORDER, WIDTH, YOLO_CAT, coco, everything, objects_of, voc, write
from tests.pictures import claiming, encoded, noise, oriented, psnr, scene

SIZE = (HEIGHT, WIDTH)
UPRIGHT = Image.fromarray(scene(*SIZE))
SOUND = encoded(UPRIGHT, "PNG")
DECLARED = DataBlock(
    (ImageBlock(SIZE), CategoryBlock(["images"])),
    get_items=get_image_files,
    get_y=parent_label,
    splitter=everything,
)
FACTORIES = {
    "from_folder": lambda root, **rest: ImageDataLoaders.from_folder(
        root / "photos", vocab=["images"], **rest
    ),
    "from_csv": lambda root, **rest: ImageDataLoaders.from_csv(root, **rest),
    "bunch": lambda root, **rest: ImageDataBunch.from_csv(root, **rest),
    "masks": lambda root, **rest: SegmentationDataLoaders.from_folder(
        root / "photos", root / "masks", **rest
    ),
    "coco": lambda root, **rest: DetectionDataLoaders.from_coco(root / "coco.json", root, **rest),
    "voc": lambda root, **rest: DetectionDataLoaders.from_voc(root / "voc", root / "photos", **rest),
    "yolo": lambda root, **rest: DetectionDataLoaders.from_yolo(root / "data.yaml", **rest),
}
DETECTION = ["coco", "voc", "yolo"]


def write_set(root, contents):
    """The images `0.jpg`, `1.jpg` and so on, each with a class, a mask and a box in every format."""
    names = [f"photos/images/{number}.jpg" for number in range(len(contents))]
    for number, content in enumerate(contents):
        write(root / names[number], content)
        write(root / f"masks/{number}.png", encoded(np.tri(*SIZE, dtype=np.uint8), "PNG"))
        write(root / f"voc/{number}.xml", voc(f"{number}.jpg"))
        write(root / f"photos/labels/{number}.txt", YOLO_CAT)
    write(root / "labels.csv", "name,label\n" + "".join(f"{name},cat\n" for name in names))
    write(root / "coco.json", coco(names))
    write(root / "data.yaml", "train: photos/images\nnames: [cat]")


@pytest.fixture(params=["declared", *FACTORIES])
def kind(request):
    return request.param


@pytest.fixture
def load(tmp_path, kind):
    def build(*contents, **options):
        write_set(tmp_path, contents)
        if kind == "declared":
            return DECLARED.dataloaders(tmp_path / "photos", **IN_ORDER, **options)
        return FACTORIES[kind](tmp_path, size=SIZE, splitter=everything, **IN_ORDER, **options)

    return build


def pictures(dls):
    return dls.one_batch()[0].permute(0, 2, 3, 1).numpy()


def test_every_orientation_is_upright_and_its_annotations_stay_put(load, kind):
    pixels = np.asarray(UPRIGHT)
    across = pixels.transpose(1, 0, 2)
    stored = [pixels[:, ::-1], pixels[::-1, ::-1], pixels[::-1]]
    stored += [across, across[::-1], across[::-1, ::-1], across[:, ::-1]]
    dls = load(*(encoded(each, "JPEG", quality=95, exif=oriented(n)) for n, each in enumerate(stored, 2)))
    assert min(psnr(each * 255, UPRIGHT) for each in pictures(dls)) > 35
    if kind in DETECTION:
        assert objects_of(dls, dls.train) == [CAT] * 7
    if kind == "masks":
        assert (dls.one_batch()[1].numpy() == np.tri(*SIZE)).all()


def test_any_format_and_mode_gives_its_colours_whatever_the_file_is_called(load):
    forms = [
        ("L", "JPEG", {"quality": 95}),
        ("CMYK", "JPEG", {"quality": 95}),
        ("RGB", "JPEG", {"quality": 95, "progressive": True}),
        ("P", "PNG", {}),
        ("P", "GIF", {}),
        ("RGB", "WEBP", {"lossless": True}),
        ("RGB", "TIFF", {}),
    ]
    dls = load(*(encoded(UPRIGHT.convert(mode), format, **options) for mode, format, options in forms))
    for picture, (mode, *_) in zip(pictures(dls), forms, strict=True):
        assert psnr(picture * 255, UPRIGHT.convert(mode).convert("RGB")) > 35


def test_deep_and_float_values_are_kept_and_transparency_is_laid_on_white(load):
    deep = np.resize(np.array([0, 1000, 30000, 65535], np.uint16), SIZE)
    floats = np.resize(np.array([0.003, 0.9001], np.float32), SIZE)
    drawing = np.zeros((*SIZE, 4), np.uint8)
    drawing[..., 3] = 255 * np.tri(*SIZE)
    found = pictures(load(encoded(deep, "PNG"), encoded(floats, "TIFF"), encoded(drawing, "PNG")))
    for picture, expected in zip(found, [deep / 65535, floats, 1 - np.tri(*SIZE)], strict=True):
        np.testing.assert_allclose(picture, np.dstack([expected] * 3), atol=1e-6)


def test_floats_of_any_range_are_kept_among_their_like(load):
    floats = np.resize(np.array([-3.5, 1200.25], np.float32), SIZE)
    for picture in pictures(load(encoded(floats, "TIFF"), encoded(floats, "TIFF"))):
        np.testing.assert_allclose(picture, np.dstack([floats] * 3), atol=1e-6)


def test_files_that_are_no_images_are_refused_together_or_skipped(load):
    contents = [SOUND, b"", b"<!DOCTYPE html><p>404", claiming(60000, 50000), SOUND]
    with pytest.raises(DataError, match=r"(?s)3 of 5.*1\.jpg is empty.*2\.jpg.*HTML.*3\.jpg.*60000 x 50000"):
        load(*contents)
    with pytest.warns(DataWarning):
        dls = load(*contents, on_error="skip")
    assert (dls.train.indices, [each.index for each in dls.skipped]) == ([0, 4], [1, 2, 3])
    assert {len(member) for member in dls.one_batch()} == {2}


def test_a_truncated_jpeg_is_named_when_it_is_decoded(load):
    dls = load(SOUND, encoded(noise(*SIZE, 3), "JPEG")[:-400])
    with pytest.raises(DataError, match=r"1\.jpg is truncated"):
        dls.one_batch()


@pytest.mark.parametrize("kind", [*DETECTION, "masks"])
def test_junk_among_annotated_images_is_passed_over(load, tmp_path):
    for folder in ("photos/images", "photos/labels", "masks", "voc"):
        for junk in ("._0.jpg", "._0.png", "._0.txt", "._0.xml", "Thumbs.db", ".ipynb_checkpoints/0.txt"):
            write(tmp_path / folder / junk, b"\0\5\xff")
    assert len(load(SOUND, SOUND).train_ds) == 2


@pytest.mark.parametrize("kind", DETECTION)
def test_an_image_with_no_boxes_is_padding_and_a_flat_box_is_dropped_aloud(tmp_path, kind):
    write_set(tmp_path, [SOUND] * 3)
    boxes = [(0, [8, 4, 16, 8]), (2, [8, 4, 0, 8])]
    annotations = [{"image_id": row, "category_id": 1, "bbox": box} for row, box in boxes]
    write(tmp_path / "coco.json", coco([f"photos/images/{row}.jpg" for row in range(3)], annotations))
    write(tmp_path / "voc/1.xml", voc("1.jpg", ""))
    write(tmp_path / "voc/2.xml", voc("2.jpg").replace(">24<", ">8<"))
    write(tmp_path / "photos/labels/1.txt", "")
    write(tmp_path / "photos/labels/2.txt", "0 0.1 0.2 0 0.2")
    with pytest.warns(DataWarning, match="1 box of zero area"):
        dls = FACTORIES[kind](tmp_path, size=16, splitter=everything, bs=1, **IN_ORDER)
    assert objects_of(dls, dls.train) == [CAT, [], []]
    assert {(boxes.dtype, labels.dtype) for _, boxes, labels in dls.train} == {(torch.float32, torch.int64)}
