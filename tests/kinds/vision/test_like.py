"""`like=` against each model's own preprocessing."""

import json
import sys

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torchvision import models
from torchvision.transforms import v2

import blocks
from blocks import (
    CategoryBlock,
    DataBlock,
    DataError,
    FlipItem,
    ImageBlock,
    ImageDataLoaders,
    MaskBlock,
    Normalize,
    RandomErasing,
    RandomResizedCrop,
    Resize,
    ValidOnly,
    get_image_files,
    imagenet_stats,
)
from tests.making import as_float, loaders, noise, smooth, twice, write_photos

WEIGHTS = models.ResNet50_Weights.IMAGENET1K_V2
SMALL = {
    "input_size": (3, 16, 16),
    "crop_pct": 0.8,
    "interpolation": "bicubic",
    "mean": [0.5] * 3,
    "std": [0.25] * 3,
}
ROUGH = [
    smooth(*size, seed) // 2 + noise(*size) // 4 for seed, size in enumerate([(37, 54), (61, 40), (12, 15)])
]


def by_timm(config):
    return timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))


def by_processor(processor):
    return lambda image: processor(images=image, return_tensors="pt")["pixel_values"][0]


def validated(like, images, **arguments):
    return loaders(images, block=ImageBlock(like=like, **arguments), cache=False).valid.one_batch()[0]


def own_preprocessing(name, hub):
    if name is WEIGHTS:
        return name.transforms()
    if hub(name).startswith("timm/"):
        return by_timm(timm.get_pretrained_cfg(name.removeprefix("timm/")).to_dict())
    return by_processor(transformers.AutoImageProcessor.from_pretrained(name))


@pytest.fixture(scope="module")
def photos(data):
    files = list(get_image_files(data / "ants_bees"))
    return files, [Image.open(file).convert("RGB") for file in files]


@pytest.mark.parametrize(
    ("name", "std"),
    [
        ("timm/resnet18.a1_in1k", imagenet_stats[1]),
        ("google/vit-base-patch16-224", [0.5] * 3),
        ("facebook/dinov2-small", imagenet_stats[1]),
        ("microsoft/resnet-50", imagenet_stats[1]),
        (WEIGHTS, imagenet_stats[1]),
    ],
)
def test_real_photos_come_out_as_by_the_models_own_preprocessing(name, std, photos, hub):
    files, images = (each[::3] for each in photos)
    theirs = torch.stack(list(map(own_preprocessing(name, hub), images)))
    errors = (
        ((validated(name, files) - theirs) * torch.tensor(std)[:, None, None]).square().mean(dim=(1, 2, 3))
    )
    psnr = -10 * errors.log10()
    assert psnr.median() >= 45
    assert psnr.min() >= 33


def test_a_pretrained_model_gives_the_same_top_class(photos, hub):
    """torchvision's own weights are not on the Hub, so timm's model judges their preprocessing too."""
    model = timm.create_model(f"hf-hub:{hub('timm/resnet18.a1_in1k')}", pretrained=True).eval()
    for start, (like, own) in enumerate(
        [(model, by_timm(model.pretrained_cfg)), (WEIGHTS, WEIGHTS.transforms())]
    ):
        files, images = (each[start::22] for each in photos)
        with torch.inference_mode():
            ours, theirs = model(validated(like, files)), model(torch.stack(list(map(own, images))))
        assert torch.equal(ours.argmax(1), theirs.argmax(1))


SIDES = {"height": 16, "width": 16}
PROCESSORS = {
    "stretched": lambda: transformers.ViTImageProcessor(size={"height": 12, "width": 16}),
    "cropped": lambda: transformers.CLIPImageProcessor(size={"shortest_edge": 19}, crop_size=SIDES),
    "stretched and cropped": lambda: transformers.DeiTImageProcessor(
        size={"height": 21, "width": 21}, crop_size=SIDES
    ),
    "by a share": lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 16}),
    "unscaled": lambda: transformers.ViTImageProcessor(size=SIDES, do_rescale=False, do_normalize=False),
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_processor_is_followed_to_the_pixel(name):
    processor = PROCESSORS[name]()
    theirs = torch.stack([by_processor(processor)(Image.fromarray(each)) for each in ROUGH])
    assert (validated(processor, ROUGH) - theirs).abs().max() <= (1.01 if name == "unscaled" else 0.02)


@pytest.mark.parametrize("crop_mode", ["center", "squash"])
def test_timms_configuration_is_followed_to_the_pixel(crop_mode, tmp_path):
    config = SMALL | {"crop_mode": crop_mode}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": config}))
    theirs = torch.stack([by_timm(config)(Image.fromarray(each)) for each in ROUGH])
    for like in (config, tmp_path):
        assert (validated(like, ROUGH) - theirs).abs().max() <= 0.02


def test_a_processor_may_be_saved_in_a_folder(tmp_path):
    processor = PROCESSORS["cropped"]()
    processor.save_pretrained(tmp_path)
    assert torch.equal(validated(str(tmp_path), ROUGH), validated(processor, ROUGH))


def test_timms_own_names_need_no_download():
    assert validated("resnet18", ROUGH).shape == (3, 3, 224, 224)


def test_a_short_name_says_that_timm_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(DataError, match="pip install timm"):
        ImageBlock(like="resnet50")


def test_a_size_scales_the_models_resize_with_its_crop():
    larger = SMALL | {"input_size": (3, 32, 32)}
    assert torch.equal(validated(SMALL, ROUGH, size=32), validated(larger, ROUGH))


@pytest.mark.parametrize(
    "item_tfms", [None, RandomResizedCrop(16), [Resize(30), v2.RandomCrop(12)], v2.RandAugment()]
)
def test_item_transforms_apply_to_training_alone(item_tfms):
    dls = loaders(ROUGH, item_tfms, block=ImageBlock(like=SMALL))
    assert torch.equal(dls.valid.one_batch()[0], validated(SMALL, ROUGH))
    if item_tfms is None or isinstance(item_tfms, v2.RandAugment):
        assert torch.equal(dls.one_batch()[0], validated(SMALL, ROUGH)) == (item_tfms is None)
    else:
        assert torch.allclose(
            dls.one_batch()[0], (loaders(ROUGH, item_tfms).one_batch()[0] - 0.5) * 4, atol=1e-5
        )


def test_transforms_that_fix_no_size_come_after_the_models_crop():
    dls = loaders(ROUGH, [FlipItem(1), ValidOnly(lambda image: 255 - image)], block=ImageBlock(like=SMALL))
    assert torch.equal(dls.one_batch()[0].flip(3), validated(SMALL, ROUGH))
    assert torch.allclose(dls.valid.one_batch()[0], -validated(SMALL, ROUGH), atol=1e-5)


def test_it_normalises_after_functions_and_before_erasing_and_is_undone_for_showing():
    grey = [np.full((20, 20, 3), 204, np.uint8)] * 8
    steps = [lambda x: x / 2, RandomErasing(1, 0.5, 0.5, 1), lambda x: x]
    dls = loaders(grey, None, steps, ImageBlock(like=SMALL))
    x, _ = dls.one_batch()
    is_kept = torch.isclose(x, torch.tensor(-0.4))
    assert 0.4 < is_kept.float().mean() < 0.6
    assert 0.9 < x[~is_kept].std() < 1.1
    assert (np.array(dls.decode_batch(dls.valid.one_batch())[0][0]) == 102).all()


def test_it_is_saved_as_numbers_and_a_factory_takes_it(tmp_path, capsys):
    files = sorted(write_photos(tmp_path / "photos").rglob("*.jpg"))
    processor = PROCESSORS["cropped"]()
    dls = ImageDataLoaders.from_folder(tmp_path / "photos", like=processor, item_tfms=v2.RandAugment(), bs=4)
    dls.save(tmp_path / "dls.json")
    [x] = blocks.load(tmp_path / "dls.json").test_dl(files, device="cpu").one_batch()
    assert torch.equal(x, validated(processor, files)[:4])
    DataBlock((ImageBlock(like=processor), CategoryBlock), item_tfms=FlipItem()).summary(
        [(ROUGH[0], "a")] * 9
    )
    assert "FlipItem image uint8 [3, 16, 16]" in " ".join(capsys.readouterr().out.split())


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_a_fastai_learner_does_not_normalise_again(hub):
    from fastai.vision.learner import vision_learner

    dls = loaders(ROUGH, block=ImageBlock(like=SMALL))
    learn = vision_learner(dls, f"hf-hub:{hub('timm/resnet18.a1_in1k')}")
    assert torch.equal(learn.dls.valid.one_batch()[0], validated(SMALL, ROUGH))


def test_no_part_of_a_mask_is_cropped_away():
    mask = np.pad(np.zeros((28, 56), np.uint8), 4, constant_values=1)
    block = DataBlock((ImageBlock(like=SMALL), MaskBlock(["in", "edge"])), splitter=twice)
    _, masks = block.dataloaders([(smooth(36, 64), mask)] * 2, bs=1).valid.one_batch()
    assert masks[0, :, [0, -1]].all()


def test_each_input_has_its_own_model_and_a_target_follows_its_input():
    other = SMALL | {"mean": [0.0] * 3, "std": [1.0] * 3}
    kinds = (ImageBlock(like=SMALL), ImageBlock(like=other), ImageBlock(16))
    block = DataBlock(kinds, n_inp=2, splitter=twice, item_tfms=RandomResizedCrop(16))
    for loader in block.dataloaders([(each, each, 255 - each) for each in ROUGH * 2], bs=3):
        first, second, target = loader.one_batch()
        assert torch.allclose(first, (second - 0.5) * 4, atol=1e-5)
        assert (target - (1 - second)).abs().max() < 0.01


def test_a_model_of_any_size_gives_only_its_statistics():
    detector = transformers.DetrImageProcessor()
    with pytest.raises(DataError, match="takes images of any shape"):
        validated(detector, ROUGH)
    ours, plain = (
        loaders(ROUGH, Resize(16, "pad"), *arguments).valid.one_batch()[0]
        for arguments in ([None, ImageBlock(like=detector)], [Normalize(*imagenet_stats)])
    )
    assert torch.allclose(ours, plain, atol=1e-5)
    weights = models.detection.MaskRCNN_ResNet50_FPN_Weights.DEFAULT
    assert torch.equal(validated(weights, ROUGH[:1], size=(37, 54))[0], as_float(ROUGH[0]))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: loaders(ROUGH, None, Normalize(), ImageBlock(like=SMALL)), "already normalises"),
        (lambda: loaders(ROUGH, v2.Normalize([0], [1]), None, ImageBlock(like=SMALL)), "already normalises"),
        (lambda: loaders(ROUGH, WEIGHTS.transforms(), None, ImageBlock(like=WEIGHTS)), "already normalises"),
        (lambda: DataBlock((ImageBlock(8), ImageBlock(like=SMALL))), "is a target"),
        (lambda: ImageBlock(like=models.ResNet50_Weights), "ResNet50_Weights.DEFAULT"),
        (lambda: ImageBlock(like=224), "must be a Hub name"),
        (lambda: ImageBlock(like="not a name"), "names no image model"),
        (lambda: ImageBlock(like=SMALL | {"crop_mode": "border"}), "border crop"),
        (lambda: ImageBlock(like=transformers.MobileViTImageProcessor()), "does more than resize"),
        (lambda: ImageBlock(like=models.video.R3D_18_Weights.DEFAULT), "not one image"),
        (lambda: ImageDataLoaders.from_folder(".", like=SMALL, img_cls=ImageBlock(like=SMALL)), "Keep one"),
    ],
)
def test_what_cannot_be_followed_is_refused(declare, message):
    with pytest.raises(DataError, match=message):
        declare()


def test_a_timm_model_gives_the_size_and_the_channels_that_it_was_made_with():
    model = timm.create_model(
        "test_vit", img_size=32, in_chans=1, pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.6)}
    )
    x = validated(model, [np.full((40, 50), 255, np.uint8)], mode="L")
    assert model(x).shape == (1, 1000)
    np.testing.assert_allclose(x, np.full((1, 1, 32, 32), (1 - 0.3) / 0.5), atol=1e-5)
