import re

import numpy as np
import pytest
import torch
from PIL import Image

from blocks import (
    DataError,
    DataWarning,
    ImageBlock,
    SegmentationDataLoaders,
    aug_transforms,
    get_image_files,
)
from tests.annotated import HEIGHT, IN_ORDER, WIDTH, picture


def pair(folder, image, mask, value):
    picture(folder / "images" / image)
    (folder / "masks" / mask).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (WIDTH, HEIGHT), value).save(folder / "masks" / mask)


def load(folder, **options):
    return SegmentationDataLoaders.from_folder(
        folder / "images", folder / "masks", size=8, **IN_ORDER, **options
    )


def values(loader):
    return [mask.unique().item() for _, masks in loader for mask in masks]


@pytest.mark.parametrize("name", ["{}.png", "{}_mask.png", "{}.jpg.png", "all/{}.bmp"])
def test_masks_are_paired_by_name_not_by_order(tmp_path, name):
    for number in (1, 10, 2):
        pair(tmp_path, f"{number}.jpg", name.format(number), number)
    dls = load(tmp_path, valid_pct=0)
    assert values(dls.train) == [int(file.stem) for file in dls.train_ds.items]


def test_img_cls_chooses_the_channels(tmp_path):
    pair(tmp_path, "a.jpg", "a.png", 1)
    images, masks = load(tmp_path, img_cls=ImageBlock(mode="L"), valid_pct=0).one_batch()
    assert (images.shape, masks.shape) == ((1, 1, 8, 8), (1, 8, 8))


def test_split_folders_are_kept_and_a_test_folder_may_have_no_masks(tmp_path):
    pair(tmp_path, "train/a.jpg", "train/a.png", 1)
    pair(tmp_path, "val/a.jpg", "val/a.png", 2)
    picture(tmp_path / "images/test/a.jpg")
    dls = load(tmp_path)
    assert (values(dls.train), values(dls.valid), [len(batch) for batch in dls.test]) == ([1], [2], [1])
    with pytest.raises(DataError, match="test split of its own"):
        load(tmp_path, test_pct=0.5)


def test_an_image_never_takes_the_mask_of_its_namesake(tmp_path):
    pair(tmp_path, "day/a.jpg", "day/a.png", 1)
    picture(tmp_path / "images/night/a.jpg")
    with pytest.raises(DataError, match=r"night.a.png does not exist"):
        load(tmp_path)


def test_several_kinds_of_mask_need_a_suffix_and_spare_masks_are_counted(tmp_path):
    pair(tmp_path, "a.jpg", "a_ids.png", 1)
    pair(tmp_path, "a.jpg", "a_instances.png", 2)
    with pytest.raises(DataError, match="suffix="):
        load(tmp_path)
    pair(tmp_path, "a.jpg", "b_ids.png", 3)
    with pytest.warns(DataWarning, match=r"(?s)1 mask.*b_ids"):
        assert values(load(tmp_path, suffix="_ids", valid_pct=0).train) == [1]


def test_a_label_func_that_gives_back_the_image_is_refused(tmp_path):
    files = [picture(tmp_path / f"{number}.png") for number in range(2)]
    with pytest.raises(DataError, match="own image as their mask"):
        SegmentationDataLoaders.from_label_func(tmp_path, files, lambda file: file, size=8)


def test_a_missing_size_is_refused_before_any_folder_is_read():
    with pytest.raises(DataError, match="size"):
        SegmentationDataLoaders.from_folder("absent", "missing")


def test_real_grey_masks_equal_a_plain_read(data):
    dls = SegmentationDataLoaders.from_folder(
        data / "camvid/images", data / "camvid/masks", size=(360, 480), **IN_ORDER
    )
    assert (len(dls.train_ds) + len(dls.valid_ds), dls.c) == (11, 12)
    for file, mask in zip(dls.train_ds.items, dls.one_batch()[1], strict=True):
        assert np.array_equal(mask, Image.open(data / "camvid/masks" / file.name))


def test_real_palette_masks_train_a_segmentation_model(data):
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    def mask_of(file):
        return data / "voc_masks/SegmentationClass" / f"{file.stem}.png"

    files = get_image_files(data / "voc_masks/JPEGImages")
    dls = SegmentationDataLoaders.from_label_func(
        data,
        files,
        mask_of,
        valid_pct=0,
        codes=data / "voc_masks/class_names.txt",
        ignore_index=255,
        size=64,
        batch_tfms=aug_transforms(),
        **IN_ORDER,
    )
    images, masks = dls.one_batch()
    assert set(masks.unique().tolist()) <= {n for file in files for n in np.unique(Image.open(mask_of(file)))}
    model = lraspp_mobilenet_v3_large(num_classes=dls.c, weights_backbone=None)
    before = model.classifier.low_classifier.weight.clone()
    torch.nn.functional.cross_entropy(model(images)["out"], masks, ignore_index=255).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert model.classifier.low_classifier.weight.isfinite().all()
    assert not torch.equal(model.classifier.low_classifier.weight, before)


@pytest.fixture(params=["from_folder", "from_label_func"])
def load_mask(request, tmp_path):
    def build(mask, name="a.png", **options):
        image, file = picture(tmp_path / "images/a.jpg"), tmp_path / "masks" / name
        file.parent.mkdir(exist_ok=True)
        mask.save(file)
        if request.param == "from_folder":
            return load(tmp_path, valid_pct=0, **options)
        return SegmentationDataLoaders.from_label_func(
            tmp_path, [image], lambda _: file, 0, size=8, **IN_ORDER, **options
        )

    return build


def test_a_sixteen_bit_mask_keeps_its_ids(load_mask):
    assert values(load_mask(Image.new("I;16", (WIDTH, HEIGHT), 300)).train) == [300]


def test_values_beyond_the_codes_are_refused_until_mapped_or_ignored(load_mask):
    white, codes = Image.new("L", (WIDTH, HEIGHT), 255), ["sky", "road"]
    with pytest.raises(DataError, match=r"(?s)a\.png.*255.*ignore_index=.*mapping="):
        load_mask(white, codes=codes)
    assert values(load_mask(white, codes=codes, mapping={255: 1}).train) == [1]
    assert values(load_mask(white, codes=codes, ignore_index=255).train) == [255]


def test_the_noise_of_a_jpeg_mask_is_refused(load_mask):
    with pytest.raises(DataError, match="JPEG"):
        load_mask(
            Image.fromarray(255 * np.tri(HEIGHT, WIDTH, dtype=np.uint8)), "a.jpg", codes=["sky", "road"]
        )


def test_a_mask_of_another_size_is_refused_with_both_names(load_mask):
    with pytest.raises(DataError, match=r"a\.png is 20 x 10.*a\.jpg.*80 x 40"):
        load_mask(Image.new("L", (20, 10)))


def test_real_palette_masks_hold_exactly_their_stored_ids(data):
    masks = data / "voc_masks/SegmentationClass"
    files = get_image_files(data / "voc_masks/JPEGImages")
    assert len(files) == len(list(masks.glob("*.png"))) == 3
    for file in files:
        stored = np.array(Image.open(masks / f"{file.stem}.png"))
        dls = SegmentationDataLoaders.from_label_func(
            data,
            [file],
            lambda image: masks / f"{image.stem}.png",
            valid_pct=0,
            codes=data / "voc_masks/class_names.txt",
            ignore_index=255,
            size=stored.shape,
        )
        assert np.array_equal(dls.one_batch()[1][0], stored)


def photos_and_masks(root, values, shape=(24, 24, 3), suffix=""):
    generator = np.random.default_rng(0)
    for folder in ("photos", "ids"):
        (root / folder).mkdir()
    for name in "abc":
        Image.fromarray(generator.integers(256, size=shape, dtype=np.uint8)).save(
            root / "photos" / f"{name}.png"
        )
        Image.fromarray(generator.choice(np.uint8(values), shape[:2])).save(
            root / "ids" / f"{name}{suffix}.png"
        )
    return root / "photos", root / "ids"


@pytest.mark.parametrize("suffix", ["", "_mask"])
def test_swapped_folders_are_called_so(tmp_path, suffix):
    images, masks = photos_and_masks(tmp_path, [0, 1], suffix=suffix)
    with pytest.raises(DataError, match="swapped") as caught:
        SegmentationDataLoaders.from_folder(masks, images, size=8)
    assert "mapping=" not in str(caught.value)


def test_swapped_folders_of_grey_photos_are_refused(tmp_path):
    images, masks = photos_and_masks(tmp_path, [0, 1], shape=(24, 24))
    with pytest.raises(DataError, match="swapped"):
        SegmentationDataLoaders.from_folder(masks, images, size=8, valid_pct=0)


@pytest.mark.parametrize(("values", "classes"), [([0, 255], [2, 1, 256]), ([0, 6, 15, 255], [16, 4, 256])])
def test_each_fix_for_the_value_255_works_and_the_likelier_comes_first(tmp_path, values, classes):
    folders = photos_and_masks(tmp_path, values)
    with pytest.raises(DataError) as caught:
        SegmentationDataLoaders.from_folder(*folders, size=8, valid_pct=0)
    fixes = [eval(f"dict({fix})") for fix in re.findall(r"pass (.*?)\.", str(caught.value))]
    assert [
        SegmentationDataLoaders.from_folder(*folders, size=8, valid_pct=0, **fix).c for fix in fixes
    ] == classes


@pytest.mark.parametrize(
    ("image", "mask"), [("{}.png", "{}_mask.png"), ("{}.jpg", "{}.png"), ("a{0}/{0}.tif", "a{0}/{0}-seg.tif")]
)
def test_masks_among_their_images_are_paired(tmp_path, image, mask):
    for number in (1, 10, 2):
        picture(tmp_path / image.format(number))
        Image.new("L", (WIDTH, HEIGHT), number).save(tmp_path / mask.format(number))
    for folders in ([tmp_path], [tmp_path, tmp_path]):
        dls = SegmentationDataLoaders.from_folder(*folders, size=8, valid_pct=0, **IN_ORDER)
        assert len(dls.train_ds) == 3
        assert values(dls.train) == [int(file.stem) for file in dls.train_ds.items]


def test_one_folder_with_no_masks_or_with_two_kinds_needs_a_suffix(tmp_path):
    def load_here(**options):
        return SegmentationDataLoaders.from_folder(tmp_path, size=8, valid_pct=0, **IN_ORDER, **options)

    for name in "ab":
        picture(tmp_path / f"{name}.png")
    with pytest.raises(DataError, match="masks=.*suffix="):
        load_here()
    for name, value in {"a_ids": 1, "b_ids": 2, "a_depth": 7, "b_depth": 8}.items():
        Image.new("L", (WIDTH, HEIGHT), value).save(tmp_path / f"{name}.png")
    with pytest.raises(DataError, match="'_depth', '_ids'.*suffix="):
        load_here()
    assert sorted(values(load_here(suffix="_ids").train)) == [1, 2]


def test_a_given_suffix_may_take_the_place_of_the_images_last_word(tmp_path):
    for number in (1, 10, 2):
        pair(tmp_path, f"{number}_sat.jpg", f"{number}_roads.png", number)
    with pytest.raises(DataError, match="suffix="):
        load(tmp_path)
    dls = load(tmp_path, suffix="_roads", valid_pct=0)
    assert values(dls.train) == [int(file.stem.removesuffix("_sat")) for file in dls.train_ds.items]
    picture(tmp_path / "images/1_night.jpg")
    with pytest.raises(DataError, match="from_label_func"):
        load(tmp_path, suffix="_roads")


@pytest.mark.parametrize("layout", ["{kind}/{split}/{name}.png", "{split}/{kind}/{name}.png"])
def test_one_folder_may_hold_a_folder_of_images_and_one_of_masks(tmp_path, layout):
    for value, (split, name) in enumerate([("train", "a"), ("train", "b"), ("val", "a")]):
        image, mask = (
            tmp_path / layout.format(kind=each, split=split, name=name) for each in ("images", "masks")
        )
        picture(image)
        mask.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (WIDTH, HEIGHT), value).save(mask)
    dls = SegmentationDataLoaders.from_folder(tmp_path, codes=list("xyz"), size=8, **IN_ORDER)
    assert (values(dls.train), values(dls.valid)) == ([0, 1], [2])
