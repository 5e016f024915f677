"""torchvision's transforms as matrices and kernels: the same pixels at fixed magnitudes, and the same distributions."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms as v1
from torchvision.transforms import autoaugment, v2
from torchvision.tv_tensors import BoundingBoxes

import blocks
from blocks import (
    BBoxBlock,
    BBoxLblBlock,
    CropPad,
    DataBlock,
    DataError,
    ImageBlock,
    MaskBlock,
    PointBlock,
    Resize,
)
from blocks.kinds.vision.imaging.adjust import move
from blocks.kinds.vision.imaging.decode import ImageDecoder
from blocks.kinds.vision.transforms.fast import policy_operation
from tests.making import as_float, loaders, noise, smooth, twice, write_photos

BOTH = pytest.mark.parametrize("module", [v1, v2], ids=["v1", "v2"])
# Dull, so that contrast has room to grow, and rough, so that a blur or a shift shows.
PHOTO = (30 + 0.55 * smooth(45, 62) + 0.2 * noise(45, 62)).astype(np.uint8)
WHOLE = CropPad(PHOTO.shape[:2])
BICUBIC, BILINEAR, NEAREST = (v2.InterpolationMode(name) for name in ("bicubic", "bilinear", "nearest"))


def tensor(pixels):
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)


def fast(transform, images, before=(), after=(), stage="item", **options):
    """Training's batch in levels. torchvision's own code must not run for it."""
    lists = ([*before, transform, *after], None) if stage == "item" else (before, transform)
    dls = loaders(images, *lists, **options)
    dls.one_batch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.Module, "__call__", None)
        return (dls.one_batch()[0] * 255).round()


COLOURS = {
    "darker": (lambda m: m.ColorJitter(brightness=(0.6, 0.6)), 1),
    "brighter": (lambda m: m.ColorJitter(brightness=(1.7, 1.7)), 1),
    "less contrast": (lambda m: m.ColorJitter(contrast=(0.3, 0.3)), 1),
    "more contrast": (lambda m: m.ColorJitter(contrast=(1.8, 1.8)), 1),
    "less colour": (lambda m: m.ColorJitter(saturation=(0.2, 0.2)), 1),
    "more colour": (lambda m: m.ColorJitter(saturation=(1.9, 1.9)), 1),
    "hue forward": (lambda m: m.ColorJitter(hue=(0.45, 0.45)), 1),
    "hue back": (lambda m: m.ColorJitter(hue=(-0.08, -0.08)), 1),
    "grey": (lambda m: m.RandomGrayscale(1), 1),
    "slight blur": (lambda m: m.GaussianBlur(23, 0.4), 1),
    "wide blur": (lambda m: m.GaussianBlur(23, 2.0), 1),
    "cut blur": (lambda m: m.GaussianBlur((3, 7), 2.0), 1),
    "solarize": (lambda m: m.RandomSolarize(128, 1), 0),
    "posterize": (lambda m: m.RandomPosterize(3, 1), 0),
    "invert": (lambda m: m.RandomInvert(1), 0),
    "autocontrast": (lambda m: m.RandomAutocontrast(1), 1),
    "equalize": (lambda m: m.RandomEqualize(1), 0),
    "sharpen": (lambda m: m.RandomAdjustSharpness(1.9, 1), 1),
    "nested": (lambda m: m.RandomApply([m.Compose([m.RandomInvert(1), m.RandomPosterize(2, 1)])], 1), 0),
}


@BOTH
@pytest.mark.parametrize("name", COLOURS)
def test_a_change_of_colour_gives_torchvisions_pixels(module, name):
    make, levels = COLOURS[name]
    difference = fast(make(module), [PHOTO], [WHOLE])[0] - make(module)(tensor(PHOTO))
    assert difference.abs().max() <= levels
    assert difference.mean().abs() < 0.6


@pytest.mark.parametrize("name", COLOURS)
def test_grey_and_deep_images_give_torchvisions_pixels_too(name):
    transform = COLOURS[name][0](v2)
    grey = PHOTO[..., :1]
    assert torch.equal(
        fast(transform, [grey], [WHOLE], block=ImageBlock(mode="L"))[0], transform(tensor(grey)).float()
    )
    floats = v2.RandomSolarize(0.5, 1) if name == "solarize" else transform
    [deep] = loaders([PHOTO / np.float32(255)], [WHOLE, floats]).one_batch()[0]
    assert torch.allclose(deep, floats(as_float(PHOTO)), atol=1e-6)


@pytest.mark.parametrize("transform", [v2.RandomSolarize(0.5, 1), v2.ColorJitter(saturation=(1.5, 1.5))])
def test_leading_batch_transforms_are_fast_too(transform):
    steps = [v2.RandomHorizontalFlip(1), transform]
    expected = 255 * transform(as_float(PHOTO).flip(2))
    assert (fast(steps, [PHOTO], [WHOLE], stage="batch")[0] - expected).abs().max() <= 1.5


@pytest.mark.parametrize("policy", ["RandAugment", "TrivialAugmentWide"])
@pytest.mark.parametrize("choice", range(1, 14))
@pytest.mark.parametrize(("mode", "fill"), [(NEAREST, None), (BILINEAR, [124, 116, 104])])
def test_each_operation_of_a_policy_gives_torchvisions_pixels(policy, choice, mode, fill):
    theirs = getattr(v1, policy)()
    space = theirs._augmentation_space(*(31, PHOTO.shape[:2])[: 1 + (policy == "RandAugment")])
    name, (magnitudes, signed) = list(space.items())[choice]
    ours = getattr(v2, policy)(interpolation=mode, fill=fill)
    for step, sign in [(9, 1), (9, -1), (23, 1), (29, -1)]:
        magnitude = float(magnitudes[step]) * (sign if signed else 1) if magnitudes.ndim else 0.0
        expected = autoaugment._apply_op(tensor(PHOTO), name, magnitude, mode, fill)
        wrong = (tensor(policy_operation(ours, choice, step / 30, sign)(PHOTO)).float() - expected).abs()
        if choice in (1, 2, 5):
            # A sample that falls midway between two pixels may go to either. torchvision darkens a fill's edge.
            assert (wrong > 2).float().mean() < (0.01 if mode == NEAREST else 0.06), (name, magnitude)
        else:
            assert wrong.max() <= 1, (name, magnitude)


@pytest.mark.parametrize("choice", [1, 2, 5])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_bicubic_movement_gives_pillows_pixels(choice, sign):
    """torchvision has these for Pillow's images alone, whose cubic is a little sharper and has a hard edge."""
    policy, pixels = v1.RandAugment(interpolation=BICUBIC, fill=[124, 116, 104]), smooth(45, 62)
    name, (magnitudes, _) = list(policy._augmentation_space(31, (45, 62)).items())[choice]
    expected = autoaugment._apply_op(
        Image.fromarray(pixels), name, sign * float(magnitudes[27]), BICUBIC, policy.fill
    )
    wrong = abs(policy_operation(policy, choice, 0.9, sign)(pixels).astype(int) - expected)
    assert (wrong > 3).mean() < 0.08
    assert np.median(wrong) <= 1
    assert loaders([pixels] * 20, [Resize(8), policy]).one_batch()[0].shape == (20, 3, 8, 8)


@pytest.mark.parametrize(("name", "amount"), [("shear x", 0.25), ("shear y", -0.5), ("shear x", -7 / 512)])
def test_a_bicubic_shear_of_bytes_is_that_of_floats(name, amount):
    pixels = noise(45, 62)
    floats = move(pixels / np.float32(255), name, amount, "bicubic", (9, 99, 199)).clip(0, 1)
    # OpenCV 4 samples at whole 32nds of a pixel.
    assert abs(move(pixels, name, amount, "bicubic", (9, 99, 199)) - 255 * floats).max() < 5


GEOMETRY = {
    "mirror": lambda m: [m.RandomHorizontalFlip(1), m.CenterCrop(PHOTO.shape[:2])],
    "upside down": lambda m: [m.RandomApply([m.RandomVerticalFlip(1)], 1), m.CenterCrop(PHOTO.shape[:2])],
    "centre": lambda m: [m.CenterCrop((22, 31))],
    "centre with padding": lambda m: [m.CenterCrop((48, 67))],
    "shrunk": lambda m: [m.Resize(33), m.CenterCrop(30)],
    "enlarged": lambda m: [m.Resize(71, BICUBIC), m.CenterCrop(64)],
    "capped": lambda m: [m.Resize(40, max_size=50), m.CenterCrop(36)],
    "stretched": lambda m: [m.Resize((40, 33), BICUBIC)],
    "no attempt fits": lambda m: [m.RandomResizedCrop(28, (0.99, 1), (1, 1), BICUBIC)],
    "to floats": lambda m: [
        m.Resize((40, 33)),
        m.ConvertImageDtype(torch.float32),
        m.Normalize([0.1] * 3, [2] * 3),
    ],
}


@BOTH
@pytest.mark.parametrize("name", GEOMETRY)
def test_a_crop_flip_or_resize_gives_torchvisions_pixels(module, name):
    steps = module.Compose(GEOMETRY[name](module))
    expected = steps(tensor(PHOTO))
    expected = 255 * expected if expected.is_floating_point() else expected
    assert (fast(steps, [PHOTO])[0] - expected).abs().max() <= 1.5


@BOTH
@pytest.mark.parametrize(
    "arguments", [{}, {"padding": 1}, {"padding": (2, 0)}, {"padding": (0, 1, 3, 2), "padding_mode": "edge"}]
)
def test_a_random_crop_reaches_the_same_windows(module, arguments):
    crop, pixels = module.RandomCrop((5, 6), **arguments), noise(6, 7)
    torch.manual_seed(0)
    theirs = torch.stack([crop(tensor(pixels)) for _ in range(300)]).float()
    assert torch.equal(fast(crop, [pixels] * 300).unique(dim=0), theirs.unique(dim=0))


RANDOM = {
    "RandAugment": lambda m: m.RandAugment(2, 15),
    "TrivialAugmentWide": lambda m: m.TrivialAugmentWide(),
    "ColorJitter": lambda m: m.RandomApply([m.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.7),
    "RandomChoice": lambda m: m.RandomChoice(
        [m.RandomGrayscale(0.6), m.GaussianBlur(5), m.RandomSolarize(99)], [1, 2, 4]
    ),
    "RandomResizedCrop": lambda m: m.RandomResizedCrop(12, (0.2, 0.9)),
    "flips": lambda m: m.Compose([m.RandomHorizontalFlip(0.2), m.RandomApply([m.RandomVerticalFlip(0.8)])]),
}


@BOTH
@pytest.mark.parametrize("name", RANDOM)
def test_the_distribution_is_torchvisions(module, name):
    transform, pixels, count = RANDOM[name](module), PHOTO[::3, ::3], 600
    torch.manual_seed(0)
    theirs = torch.stack([transform(tensor(pixels)) for _ in range(count)]).float()
    ours = fast(transform, [pixels] * count, after=[CropPad(tuple(theirs.shape[2:]))])
    dither = torch.rand(2, count) * 6

    for measure in (
        lambda x: x.mean(dim=(1, 2, 3)),
        lambda x: x.std(dim=(1, 2, 3)),
        lambda x: x[:, 0, :4, :4].mean(dim=(1, 2)),
        lambda x: x.diff(dim=1).abs().mean(dim=(1, 2, 3)),
        lambda x: x.diff(dim=3).abs().mean(dim=(1, 2, 3)),
    ):
        # Without the dither, a level's difference in a frequent outcome would count as much as any.
        assert ks_2samp(measure(ours) + dither[0], measure(theirs) + dither[1]).pvalue > 1e-3


def test_the_cache_is_not_changed_and_workers_agree(tmp_path):
    files = sorted(write_photos(tmp_path, 6).rglob("*.jpg"))
    steps = [Resize(24), v2.RandAugment(4), v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.GaussianBlur(5)]
    cached, plain = loaders(files, steps, num_workers=2), loaders(files, steps, cache=False, num_workers=0)
    for _ in range(3):
        assert torch.equal(*(next(iter(dls.train))[0] for dls in (cached, plain)))


def test_a_saved_resize_and_crop_need_no_code(tmp_path):
    steps = v1.Compose([v1.Resize(33), v1.CenterCrop(30), v1.RandAugment(), v1.ToTensor()])
    dls = loaders([PHOTO], steps)
    dls.save(tmp_path / "dls.json")
    [x] = blocks.load(tmp_path / "dls.json").test_dl([PHOTO], device="cpu").one_batch()
    assert torch.equal(x, dls.valid.one_batch()[0])


@pytest.mark.parametrize("crop", [blocks.RandomCrop(32), v2.RandomResizedCrop(32)])
def test_a_shrunk_patch_is_that_of_its_target(crop):
    shrink = v2.Resize((8, 8), BICUBIC)
    block = DataBlock((ImageBlock(item_tfms=[crop, shrink]), ImageBlock(item_tfms=crop)), splitter=twice)
    x, y = block.dataloaders([(PHOTO, PHOTO)] * 16, bs=8).one_batch()
    assert (x - shrink(y)).abs().max() < 1.5 / 255


def test_what_the_first_release_saved_with_them_opens():
    steps = [
        v1.Resize(232),
        v1.CenterCrop(224),
        v1.GaussianBlur(3, 1.0),
        v1.Normalize(*blocks.imagenet_stats),
    ]
    file = Path(__file__).with_name("saved_by_0.1.0.json")
    loaded = blocks.load(file, functions={type(step).__name__: step for step in steps})
    [x] = loaded.test_dl([smooth(250, 333)], device="cpu").one_batch()
    assert (x[0] - v1.Compose(steps)(as_float(smooth(250, 333)))).abs().max() < 2 / 255 / 0.224


def test_a_subclass_runs_its_own_code():
    class Black(v2.RandomGrayscale):
        def transform(self, image, params):
            return image * 0

    assert not loaders([PHOTO], [WHOLE, Black(1)]).one_batch()[0].any()


def test_repeats_are_decoded_once_and_drawn_apart(tmp_path, monkeypatch):
    files = sorted(write_photos(tmp_path, 6).rglob("*.jpg"))
    dls = loaders(
        files,
        v2.RandomResizedCrop(8),
        repeats=3,
        shuffle=True,
        cache=False,
        num_workers=2,
    )
    decoded, decode = [], ImageDecoder.decode
    monkeypatch.setattr(
        ImageDecoder, "decode", lambda *given: decoded.append(given[1].name) or decode(*given)
    )
    x, _ = dls.one_batch()
    assert len(decoded) == len(set(decoded)) == 2
    assert len(x.unique(dim=0)) == 6


BOXES = {"a": (5, 5, 25, 25), "b": (30, 20, 75, 58), "c": (70, 2, 74, 6)}


def boxed(*item_tfms, count=40):
    """Each box is filled in a channel of its own, and has its id in the mask."""
    image = np.zeros((60, 80, 3), np.uint8)
    for channel, (left, top, right, bottom) in enumerate(BOXES.values()):
        image[top:bottom, left:right, channel] = 255
    item = image, (image // 255 @ [1, 2, 3]).astype(np.uint8), [[50, 40]], list(BOXES.values()), list(BOXES)
    kinds = (ImageBlock, MaskBlock(range(4)), PointBlock, BBoxBlock, BBoxLblBlock)
    block = DataBlock(kinds, n_inp=1, splitter=twice, item_tfms=item_tfms)
    return block.dataloaders([item] * 2 * count, bs=count, seed=0, device="cpu")


@pytest.mark.parametrize("crop", [v2.RandomIoUCrop(), v2.RandomApply([v2.RandomIoUCrop()], 0.8)])
def test_an_iou_crop_keeps_the_boxes_whose_centre_it_shows(crop):
    dls = boxed(crop, v2.SanitizeBoundingBoxes(), Resize(64, "squish"))
    images, masks, _, boxes, labels = dls.one_batch()
    assert (
        masks == (images.round() * torch.tensor([1, 2, 3])[:, None, None]).sum(dim=1)
    ).float().mean() > 0.98
    assert set((labels > 0).sum(dim=1).tolist()) == {1, 2, 3}
    for image, own, names in zip(images, boxes, labels, strict=True):
        for box, name in zip(own[names > 0], names[names > 0], strict=True):
            rows, columns = (image[name - 1] > 0.5).nonzero().T
            shown = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert ((box + 1) * 32 - shown).abs().max() <= 1
    # Some crops show the edge of an object whose centre lies outside.
    assert ((images.amax(dim=(2, 3)) > 0.5).sum(dim=1) > (labels > 0).sum(dim=1)).any()
    assert dls.valid.one_batch()[-1].tolist() == [[1, 2, 3]] * 40


def test_an_iou_crop_has_torchvisions_distribution():
    crop, sizes = v2.RandomIoUCrop(sampler_options=[0.1, 0.5, 1.0]), []
    boxed(
        crop, lambda image: sizes.append(image.shape[1:]) or image, Resize(8, "squish"), count=150
    ).one_batch()
    torch.manual_seed(0)
    given = torch.zeros(3, 60, 80), BoundingBoxes(list(BOXES.values()), format="XYXY", canvas_size=(60, 80))
    theirs = [crop(*given)[0].shape[1:] for _ in range(150)]
    assert (ks_2samp(sizes[-150:], theirs).pvalue > 1e-3).all()


def test_predictions_go_back_through_an_iou_crop():
    block = DataBlock(
        (ImageBlock, BBoxBlock, BBoxLblBlock), item_tfms=[v2.RandomIoUCrop(0.6), Resize(64, "squish")]
    )
    items = [(smooth(60, 80), [(35, 25, 45, 35)], ["a"])] * 10
    loader = block.dataloaders(items, bs=2).test_dl(
        items, with_labels=True, augment=True, bs=10, device="cpu"
    )
    [(_, boxes, labels)] = loader
    preds = [
        {"boxes": (box + 1) * 32, "labels": label, "scores": torch.ones(1)}
        for box, label in zip(boxes, labels, strict=True)
    ]
    assert len(boxes.unique(dim=0)) > 3
    for found in loader.decode_preds(preds):
        assert np.allclose(found["boxes"], [(35, 25, 45, 35)], atol=0.01)


@pytest.mark.parametrize(
    ("least", "kept"), [({}, [1, 2, 3]), ({"min_size": 5}, [1, 2, 0]), ({"min_area": 401}, [2, 0, 0])]
)
def test_sanitizing_drops_small_boxes_with_their_labels(least, kept):
    for loader in boxed(CropPad((60, 80)), v2.SanitizeBoundingBoxes(**least), count=2):
        assert loader.one_batch()[-1].tolist() == [kept] * 2


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        (([v2.RandomIoUCrop(), Resize(8)], None), "by the boxes of an image"),
        (([Resize(8), v2.RandomIoUCrop()], None), "must come before the resize"),
        ((Resize(8), v2.RandomIoUCrop()), "Move it to item_tfms"),
        (([v2.RandomChoice([v2.RandomIoUCrop(), v2.RandomZoomOut()]), Resize(8)], None), "by itself"),
    ],
)
def test_an_iou_crop_that_cannot_work_is_refused(lists, message):
    with pytest.raises(DataError, match=message):
        loaders([PHOTO], *lists)


@pytest.mark.parametrize("policy", [v2.RandAugment(9, 31), v1.RandAugment(9, fill=(1, 2))])
def test_a_policy_that_torchvision_cannot_run_is_refused(policy):
    with pytest.raises(DataError, match="RandAugment fails"):
        loaders([PHOTO], [WHOLE, policy])
