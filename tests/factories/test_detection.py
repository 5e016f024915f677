from html import escape

import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import blocks
from blocks import DataError, DetectionDataLoaders, FuncSplitter, ImageBlock, aug_transforms, to_torchvision
from tests.annotated import (
    CAT,
    IN_ORDER,
    YOLO_CAT,
    coco,
    names_of,
    objects_of,
    picture,
    voc,
    voc_object,
    write,
)


@pytest.fixture
def folder(tmp_path):
    for split, names in {"train": "abcd", "valid": "e"}.items():
        for name in names:
            picture(tmp_path / "set" / split / f"{name}.jpg")
            write(tmp_path / "set" / split / f"{name}.xml", voc(f"{name}.jpg"))
    return tmp_path / "set"


def load(folder, **options):
    return DetectionDataLoaders.from_voc(folder, size=16, **IN_ORDER | options)


def test_a_sets_own_split_gives_way_to_valid_pct_or_a_splitter(folder):
    assert names_of(load(folder).valid_ds) == ["e"]
    assert len(load(folder, valid_pct=0.4).valid_ds) == 2
    assert names_of(load(folder, splitter=FuncSplitter(lambda file: file.stem == "b")).valid_ds) == ["b"]


def test_test_pct_takes_from_training_only(folder):
    dls = load(folder, test_pct=0.25)
    assert (len(dls.train_ds), names_of(dls.valid_ds), len(dls.test.indices)) == (3, ["e"], 1)


def test_a_given_vocab_orders_the_classes_and_refuses_others(folder):
    assert load(folder, vocab=["dog", "cat"]).one_batch()[2].tolist() == [[2]] * 4
    with pytest.raises(DataError, match=r"a.jpg: 'cat'"):
        load(folder, vocab=["dog"])


def test_worker_processes_give_the_same_boxes(folder):
    dls = load(folder, worker_type="process", num_workers=1)
    assert objects_of(dls, dls.train) == [CAT] * 4


def test_saved_loaders_decode_predictions_for_new_images(folder, tmp_path):
    load(folder).save(tmp_path / "saved.json")
    loader = blocks.load(tmp_path / "saved.json").test_dl([picture(tmp_path / "new.jpg", (160, 32))])
    (found,) = loader.decode_preds([{"boxes": torch.tensor([[4.0, 4, 8, 8]]), "labels": torch.tensor([1])}])
    assert (found["boxes"].tolist(), found["labels"]) == ([[40, 8, 80, 16]], ["cat"])


def test_a_missing_size_is_refused_before_any_file_is_read():
    with pytest.raises(DataError, match="size"):
        DetectionDataLoaders.from_yolo("absent.yaml")


def test_real_boxes_train_a_torchvision_detector(data):
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

    dls = DetectionDataLoaders.from_coco(
        data / "coco_nuts", size=96, batch_tfms=aug_transforms(), bs=2, **IN_ORDER
    )
    model = fasterrcnn_mobilenet_v3_large_320_fpn(num_classes=dls.c, weights_backbone=None, min_size=96)
    weight = model.roi_heads.box_predictor.cls_score.weight
    before = weight.clone()
    sum(model(*to_torchvision(dls.one_batch())).values()).backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert weight.isfinite().all()
    assert not torch.equal(weight, before)
    with torch.no_grad():
        found = dls.valid.decode_preds([model.eval()(list(images)) for images, _, _ in dls.valid])
    assert [sorted(each) for each in found] == [["boxes", "labels", "scores"]] * len(dls.valid_ds)


@pytest.mark.parametrize(
    "load_from",
    [
        DetectionDataLoaders.from_coco,
        DetectionDataLoaders.from_voc,
        DetectionDataLoaders.from_yolo,
        lambda path, size: blocks.SegmentationDataLoaders.from_folder(path, path.parent, size=size),
    ],
)
def test_a_path_that_is_missing_or_holds_no_set_is_refused_with_what_is_there(tmp_path, load_from):
    write(tmp_path / "pets" / "pets.zip", "")
    with pytest.raises(DataError, match="'pets/'"):
        load_from(tmp_path / "animals", size=8)
    with pytest.raises(DataError, match=r"pets\.zip"):
        load_from(tmp_path / "pets", size=8)


@pytest.mark.parametrize(("box", "message"), [((30, 20, 10, 8), "width"), ((0.1, 0.1, 0.5, 0.5), "fraction")])
def test_sizes_or_fractions_in_the_place_of_corners_are_refused(tmp_path, box, message):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", voc(objects=voc_object(box=box)))
    with pytest.raises(DataError, match=message):
        load(tmp_path)


CORNERS = st.tuples(
    *(st.lists(st.integers(1, side), min_size=2, max_size=2, unique=True) for side in (80, 40))
)
OBJECT = st.tuples(
    st.sampled_from(["cat", "R&B <é>", "no"]), CORNERS.map(lambda xy: [*map(min, xy), *map(max, xy)])
)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(OBJECT, min_size=1, max_size=4))
def test_boxes_written_in_each_format_come_back(tmp_path_factory, objects):
    root = tmp_path_factory.mktemp("set")
    names = sorted({name for name, _ in objects})
    sized = [(names.index(name), x, y, right - x, bottom - y) for name, (x, y, right, bottom) in objects]
    picture(root / "images/a.jpg")
    annotations = [{"image_id": 0, "category_id": number, "bbox": box} for number, *box in sized]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    write(root / "coco.json", coco(["images/a.jpg"], annotations, categories))
    write(root / "images/a.xml", voc(objects="".join(voc_object(escape(name), box) for name, box in objects)))
    write(root / "data.yaml", yaml.safe_dump({"train": "images", "names": names}))
    lines = [f"{n} {(x + w / 2) / 80} {(y + h / 2) / 40} {w / 80} {h / 40}" for n, x, y, w, h in sized]
    write(root / "labels/a.txt", "\n".join(lines))
    for read, source in [("from_coco", "coco.json"), ("from_voc", "images"), ("from_yolo", "data.yaml")]:
        dls = getattr(DetectionDataLoaders, read)(root / source, size=(40, 80), valid_pct=0, **IN_ORDER)
        assert objects_of(dls, dls.train) == [objects]


@pytest.mark.parametrize(
    ("read", "file", "content"),
    [("from_coco", "a.json", coco()), ("from_voc", "a.xml", voc()), ("from_yolo", "a.txt", YOLO_CAT)],
)
def test_exif_false_keeps_boxes_on_the_image_as_it_is_stored(tmp_path, read, file, content):
    image, exif = Image.new("RGB", (80, 40)), Image.Exif()
    image.paste("white", (8, 4, 24, 12))
    exif[0x0112] = 6
    image.save(tmp_path / "a.jpg", exif=exif, quality=100)
    write(tmp_path / file, content)
    write(tmp_path / "classes.txt", "cat")
    factory = getattr(DetectionDataLoaders, read)
    if read != "from_yolo":
        with pytest.raises(DataError, match="exif=False"):
            factory(tmp_path, size=16)
    dls = factory(tmp_path, size=(40, 80), exif=False, **IN_ORDER)
    assert objects_of(dls, dls.train) == [CAT]
    assert dls.one_batch()[0][0, :, 4:12, 8:24].min() > 0.9


def test_img_cls_chooses_the_channels(folder):
    assert load(folder, img_cls=ImageBlock(mode="L")).one_batch()[0].shape == (4, 1, 16, 16)
