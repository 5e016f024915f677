"""A drawn shape and its targets stay within a pixel of each other: transform, by kind, by back end."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from blocks import (
    BBoxBlock,
    BBoxLblBlock,
    Brightness,
    CropPad,
    DataBlock,
    DataError,
    Dihedral,
    DihedralItem,
    Flip,
    FlipItem,
    GeometricTransform,
    ImageBlock,
    MaskBlock,
    Normalize,
    PointBlock,
    RandomCrop,
    RandomErasing,
    RandomResizedCrop,
    RandomResizedCropGPU,
    Resize,
    Rotate,
    TrainOnly,
    Warp,
    Zoom,
    aug_transforms,
)
from tests.making import BACK_ENDS, first_batch, twice

HEIGHT, WIDTH = 150, 210
BOX = (70, 45, 130, 95)
DOT = (112.0, 62.0)
SQUISH = Resize((72, 96), "squish")

GEOMETRY = {
    "squish": (SQUISH, None),
    "crop": (Resize(64), None),
    "pad": (Resize(96, "pad"), None),
    "random resized crop": (RandomResizedCrop(80, min_scale=0.5), None),
    "random crop": (RandomCrop((120, 230)), None),
    "crop pad": (CropPad((170, 100)), None),
    "flip item": ([SQUISH, FlipItem()], None),
    "dihedral item": ([DihedralItem(), SQUISH], None),
    "flip": (SQUISH, Flip()),
    "dihedral": (SQUISH, Dihedral(p=1)),
    "rotate": (SQUISH, Rotate(180, p=1)),
    "zoom": (SQUISH, Zoom(0.6, 1.6, p=1)),
    "warp": (SQUISH, Warp(0.3, p=1)),
    "batch crop": (SQUISH, RandomResizedCropGPU(64, min_scale=0.5)),
    "recipe": (Resize(140), aug_transforms(size=72, min_scale=0.6, max_lighting=0)),
    "after a function": ([lambda image: image, SQUISH], [lambda x: x, Rotate(30, p=1, size=(60, 80))]),
    "torchvision item": ([v2.RandomResizedCrop(80, scale=(0.6, 1)), v2.RandomHorizontalFlip()], None),
    "torchvision v1": ([v1.Resize(100), v1.RandomCrop(96, 4), v1.RandomHorizontalFlip()], None),
    "torchvision batch": (SQUISH, [v2.RandomVerticalFlip(), v2.RandomRotation(20, interpolation=2)]),
}


def picture(scale=1):
    """A red rectangle, with a green dot in it."""
    pixels = np.zeros((HEIGHT * scale, WIDTH * scale, 3), np.uint8)
    left, top, right, bottom = (side * scale for side in BOX)
    x, y = (int(side * scale) for side in DOT)
    pixels[top:bottom, left:right, 0] = 255
    pixels[y - 4 * scale : y + 4 * scale, x - 4 * scale : x + 4 * scale, 1] = 255
    return pixels


def scene(item_tfms, batch_tfms, image=None, scale=1, **options):
    mask = (picture(scale)[..., 0] > 0).astype(np.uint8) * 2
    item = (
        picture() if image is None else image,
        mask,
        np.array([DOT]) * scale,
        np.array([BOX]) * scale,
        ["a"],
    )
    blocks = (ImageBlock, MaskBlock(["ground", "unused", "shape"]), PointBlock, BBoxBlock, BBoxLblBlock)
    declared = DataBlock(blocks, n_inp=1, splitter=twice, item_tfms=item_tfms, batch_tfms=batch_tfms)
    return declared.dataloaders([item] * 24, bs=12, seed=0, **options)


def centre(weights):
    rows, columns = (torch.arange(side) + 0.5 for side in weights.shape)
    return torch.stack([(weights * columns).sum(), (weights * rows[:, None]).sum()]) / weights.sum()


def bounds(shown):
    rows, columns = shown.nonzero().T
    return torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def assert_aligned(batch, kind):
    for image, mask, points, boxes, labels in zip(*batch, strict=True):
        half = torch.tensor(image.shape[:0:-1]) / 2
        if kind == "mask":
            assert set(mask.unique().tolist()) == {0, 2}
            inner, outer = (
                -torch.max_pool2d(-image[:1], 3, 1, 1)[0],
                torch.max_pool2d(image[:1], 3, 1, 1)[0],
            )
            assert (mask[inner > 0.5] == 2).all()
            assert (mask[outer < 0.5] == 0).all()
        elif kind == "points" and points.abs().max() < 0.85:
            assert (centre(image[1]) - (points[0] + 1) * half).abs().max() < 1
        elif kind == "boxes":
            # The tip of a turned corner covers little of its pixel, so the shape lies between two thresholds.
            box, outwards = (boxes[0] + 1) * half.repeat(2), torch.tensor([-1, -1, 1, 1])
            assert ((bounds(image[0] > 0.5) - box) * outwards).max() <= 1
            assert ((box - bounds(image[0] > 0.05)) * outwards).max() <= 1
            assert labels.tolist() == [1]


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("kind", ["mask", "points", "boxes"])
@pytest.mark.parametrize("name", GEOMETRY)
def test_targets_move_with_their_pixels(name, kind, back_end):
    for loader in scene(*GEOMETRY[name]):
        batch = first_batch(loader, back_end)
        assert [member.dtype for member in batch] == [
            torch.float32,
            torch.int64,
            *[torch.float32] * 2,
            torch.int64,
        ]
        assert (batch[2].abs().amax(dim=(1, 2)) < 0.85).sum() >= 6
        assert_aligned(batch, kind)


@pytest.mark.parametrize("cache", [False, "auto"])
@pytest.mark.parametrize("name", ["crop", "random resized crop", "recipe"])
def test_targets_follow_a_jpeg_at_reduced_scale_under_exif_rotation(name, cache, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture(7))).save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    dls = scene(*GEOMETRY[name], image=tmp_path / "a.jpg", scale=7, cache=cache)
    for batch in (*dls.train, *dls.train, *dls.valid):
        for kind in ("mask", "points", "boxes"):
            assert_aligned((batch[0] * (batch[0] > 0.02), *batch[1:]), kind)


def test_lighting_erasing_and_normalising_leave_the_targets_alone():
    plain = scene(SQUISH, None).one_batch()
    lit = scene(SQUISH, [Brightness(p=1), RandomErasing(p=1), Normalize(0.5, 0.2)]).one_batch()
    assert not torch.equal(plain[0], lit[0])
    assert all(map(torch.equal, plain[1:], lit[1:]))


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("ignore_index", [255, -100])
def test_padding_takes_the_ignore_index(back_end, ignore_index):
    blocks = (ImageBlock, MaskBlock(["a", "b"], ignore_index=ignore_index))
    transforms = [Rotate(draw=45, p=1, pad_mode="zeros"), RandomResizedCropGPU(20, min_scale=0.1)]
    declared = DataBlock(blocks, splitter=twice, item_tfms=Resize(64, "pad", "zeros"), batch_tfms=transforms)
    items = [(np.full((32, 64, 3), 255, np.uint8), np.ones((32, 64), np.uint8))] * 32
    image, mask = first_batch(declared.dataloaders(items, seed=0).train, back_end)
    assert set(mask.unique().tolist()) == {1, ignore_index}
    assert (mask[image[:, 0] == 0] == ignore_index).all()
    assert (mask[image[:, 0] > 0.99] == 1).all()


def one_image(blocks, targets, item_tfms, batch_tfms=None):
    declared = DataBlock(
        (ImageBlock, *blocks), n_inp=1, splitter=twice, item_tfms=item_tfms, batch_tfms=batch_tfms
    )
    return declared.dataloaders([(np.zeros((100, 100, 3), np.uint8), *targets)] * 2).one_batch()[1:]


def test_a_box_rotated_out_of_view_goes_with_its_label_though_its_bounds_touch_the_frame():
    boxes, labels = one_image(
        (BBoxBlock, BBoxLblBlock),
        ([[0, 0, 12, 12], [40, 40, 60, 60]], ["a", "b"]),
        CropPad(100),
        Rotate(draw=45, p=1),
    )
    assert labels.tolist() == [[2, 0]]
    assert torch.allclose(boxes[0], torch.tensor([[-1, -1, 1, 1], [0, 0, 0, 0]]) * 0.2 * 2**0.5, atol=1e-5)


def test_a_box_that_covers_the_whole_view_becomes_the_frame():
    [boxes] = one_image(
        (BBoxBlock,),
        ([[0, 0, 100, 100]],),
        CropPad(100),
        [Rotate(draw=10, p=1), Zoom(draw=3, p=1, draw_x=0.5, draw_y=0.5)],
    )
    assert boxes.tolist() == [[[-1, -1, 1, 1]]]


def test_a_cropped_point_does_not_come_back_over_the_padding():
    [points] = one_image(
        (PointBlock,), ([[20, 50], [50, 50]],), CropPad(50), Zoom(draw=0.5, p=1, draw_x=0.5, draw_y=0.5)
    )
    assert (points[0].abs().amax(dim=1) > 1).tolist() == [True, False]


@pytest.mark.parametrize(
    ("item_flips", "batch_flips", "swapped"),
    [
        ([FlipItem(1)], [], True),
        ([v2.RandomHorizontalFlip(1)], [], True),
        ([], [Flip(1), Rotate(draw=0)], True),
        ([FlipItem(1)], [Flip(1), Rotate(draw=0)], False),
    ],
)
def test_mirroring_swaps_the_flip_pairs(item_flips, batch_flips, swapped):
    block = PointBlock(flip_pairs=[(0, 1)])
    [points] = one_image((block,), ([[25, 10], [60, 30]],), [CropPad(100), *item_flips], batch_flips)
    expected = [[40, 30], [75, 10]] if swapped else [[25, 10], [60, 30]]
    assert torch.allclose((points[0] + 1) * 50, torch.tensor(expected).float(), atol=1e-3)


@pytest.mark.parametrize(
    "transforms", [(Resize(8, "pad", "reflection"), None), (SQUISH, Rotate(pad_mode="reflection"))]
)
def test_reflection_is_refused_with_boxes_or_points(transforms):
    with pytest.raises(DataError, match="mirrored objects"):
        scene(*transforms)


@pytest.mark.parametrize(
    "transforms",
    [
        ([SQUISH, v1.RandomRotation(30)], None),
        ([v1.Resize((32, 32), antialias=False)], None),
        ([lambda image: image.flip(-1), SQUISH], None),
        (SQUISH, lambda x: x.roll(4, dims=2)),
        (SQUISH, v2.Lambda(lambda x: x.flip(-2))),
        ([SQUISH, v2.RandAugment()], None),
        ([SQUISH, v1.Pad(3)], None),
        (SQUISH, [lambda x: x, lambda x: x.lerp(x.flip(3), 1.0)]),
    ],
)
def test_a_transform_that_would_move_the_image_alone_is_refused(transforms):
    with pytest.raises(DataError, match="masks, boxes or points"):
        scene(*transforms)


@pytest.mark.parametrize(
    "transform",
    [
        v1.ColorJitter(0.3),
        v2.GaussianBlur(5),
        v2.RandomErasing(p=1),
        lambda x: 1 - x + torch.rand_like(x) / 9,
    ],
)
def test_a_transform_that_only_changes_colours_is_accepted(transform):
    assert all(
        map(torch.allclose, scene(SQUISH, None).one_batch()[1:], scene(SQUISH, transform).one_batch()[1:])
    )


def test_a_usual_torchvision_recipe_keeps_its_targets():
    steps = [v2.Resize((72, 96)), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.0], [1.0])]
    assert_aligned(scene(v2.Compose(steps), None).one_batch(), "mask")


def test_predictions_go_back_through_the_draws_of_their_own_batch():
    declared = DataBlock((ImageBlock(40), PointBlock), batch_tfms=Rotate(30, p=1, batch=True))
    items = [(picture(), [DOT])] * 6
    loader = declared.dataloaders(items).test_dl(items, with_labels=True, augment=True, bs=2)
    assert np.allclose(loader.decode_preds([points for _, points in loader]), DOT, atol=1e-2)


@pytest.mark.parametrize(
    "transform",
    [
        v1.RandomPerspective(p=1e-4),
        v1.RandomApply([v1.RandomRotation((20, 30))], p=1e-4),
        v1.RandomChoice([v1.ColorJitter(0.2), v1.RandomVerticalFlip(1)], p=[1, 1e-4]),
        v1.RandomAffine(0, translate=(0.01, 0.01)),
        lambda image: image.flip(-1) if torch.rand(()) > 0.9999 else image,
        lambda image: image.flip(-1) if random.random() < 0.01 else image,
        lambda image: image.roll(1, -1),
    ],
)
def test_a_rare_or_slight_movement_of_the_image_alone_is_refused(transform):
    with pytest.raises(DataError, match="masks, boxes or points"):
        scene([SQUISH, transform], None)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("ignore_index", [255, 0])
@pytest.mark.parametrize("transforms", [(Resize(32, "pad"), None), (Resize(32), Rotate(draw=45, p=1))])
def test_by_default_a_mask_with_an_ignore_index_is_not_reflected(transforms, ignore_index, back_end):
    blocks = (ImageBlock, MaskBlock(["a", "b"], ignore_index=ignore_index))
    declared = DataBlock(blocks, splitter=twice, item_tfms=transforms[0], batch_tfms=transforms[1])
    items = [(np.full((32, 64, 3), 255, np.uint8), np.ones((32, 64), np.uint8))] * 8
    image, mask = first_batch(declared.dataloaders(items, seed=0).train, back_end)
    assert (image == 0).float().mean() > 0.1
    assert (mask[image[:, 0] == 0] == ignore_index).all()


def test_reflection_is_refused_only_for_a_mask_with_an_ignore_index():
    reflecting = Resize(8, "pad", "reflection")
    DataBlock((ImageBlock, MaskBlock), item_tfms=reflecting)
    with pytest.raises(DataError, match="ignore_index"):
        DataBlock((ImageBlock, MaskBlock(ignore_index=255)), item_tfms=reflecting)


class Stretching(GeometricTransform):
    factor = 0.9

    def matrices(self, draws, height, width):
        matrices = np.tile(np.eye(3), (len(draws), 1, 1))
        matrices[draws.chance(1e-4), 0, 0] = self.factor
        return matrices


class Mirroring(Stretching):
    factor = -1


EYES = ([[25, 10], [60, 30]],)


@pytest.mark.parametrize(
    ("item_tfms", "batch_tfms"),
    [
        (FlipItem(), None),
        (DihedralItem(), None),
        (v2.RandomVerticalFlip(1e-4), None),
        (v2.RandomChoice([v2.ColorJitter(0.2), v2.RandomHorizontalFlip()], p=[1, 1e-4]), None),
        (None, TrainOnly(Flip())),
        (None, Dihedral()),
        (None, aug_transforms()),
        (None, v2.RandomApply([v2.RandomHorizontalFlip()])),
        (None, Mirroring()),
    ],
)
def test_a_mirror_needs_flip_pairs_and_an_empty_list_will_do(item_tfms, batch_tfms):
    item_tfms = [*filter(None, [item_tfms]), SQUISH]
    with pytest.raises(DataError, match="flip_pairs"):
        one_image((PointBlock,), EYES, item_tfms, batch_tfms)
    one_image((PointBlock(flip_pairs=[]),), EYES, item_tfms, batch_tfms)


@pytest.mark.parametrize(
    "transform",
    [aug_transforms(do_flip=False), Flip(p=0), Dihedral(draw=3), v2.RandomRotation(180), Stretching()],
)
def test_what_cannot_mirror_needs_no_flip_pairs(transform):
    assert one_image((PointBlock,), EYES, SQUISH, transform)[0].shape == (1, 2, 2)


def padded_by(stage, transform, ignore_index):
    blocks = (ImageBlock(32), MaskBlock(["a", "b"], ignore_index=ignore_index))
    ids = np.indices((32, 32)).sum(axis=0) // 5 % 2
    declared = DataBlock(blocks, splitter=twice, **{stage: transform})
    return declared.dataloaders([(np.full((32, 32, 3), 255, np.uint8), ids)] * 8, seed=0).train


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("ignore_index", [255, -100])
@pytest.mark.parametrize("stage", ["item_tfms", "batch_tfms"])
@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomCrop(32, padding=8),
        TrainOnly(v2.RandomRotation((40, 50))),
        v2.RandomApply([v2.RandomAffine(0, scale=(0.5, 0.5))], p=1),
    ],
)
def test_torchvision_pads_a_mask_with_its_ignore_index(transform, stage, ignore_index, back_end):
    image, mask = first_batch(padded_by(stage, transform, ignore_index), back_end)
    assert mask[image[:, 0] == 0].unique().tolist() == [ignore_index]
    assert mask[image[:, 0] > 0.99].unique().tolist() == [0, 1]


def test_a_fill_that_torchvision_was_given_for_masks_holds():
    image, mask = padded_by("item_tfms", v2.Pad(4, fill={tv_tensors.Mask: 1, "others": 0}), 255).one_batch()
    assert mask[image[:, 0] == 0].unique().tolist() == [1]
    assert mask.unique().tolist() == [0, 1]


def speckled(image, rng):
    chances = torch.from_numpy(rng.random(image.shape[1:]))
    return image.masked_fill(chances < 0.002, 0).masked_fill(chances > 0.998, 255)


def holed(image, rng):
    top, left = rng.integers(0, 20, 2)
    image[:, top : top + 12, left : left + 12] = 0
    return image


def turned(image, rng):
    return v2.functional.rotate(image, rng.uniform(-30, 30), v2.InterpolationMode.BILINEAR)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("target", [MaskBlock, ImageBlock(32)])
def test_noise_and_holes_drawn_by_numpy_are_no_movement_but_a_turn_is(target, seed):
    rng = np.random.default_rng(seed)

    def build(change):
        declared = DataBlock((ImageBlock(32), target), splitter=twice, item_tfms=lambda x: change(x, rng))
        return declared.dataloaders([(np.zeros((32, 32, 3), np.uint8), np.ones((32, 32), np.uint8))] * 2)

    for change in (speckled, holed):
        assert len(build(change).one_batch()[1].unique()) == 1
    with pytest.raises(DataError, match="moves"):
        build(turned)


def filled_at_random(image, rng):
    side = int(rng.integers(2, 17))
    top, left = rng.integers(0, 33 - side, 2)
    shape = [(1, 1, 1), (3, 1, 1), (3, side, side)][rng.integers(3)]
    image[:, top : top + side, left : left + side] = torch.from_numpy(rng.integers(0, 256, shape, np.uint8))
    return image


@pytest.mark.parametrize("holes", [1, 4])
def test_holes_with_a_random_fill_pass_under_every_draw_unless_the_image_also_turns(holes):
    def build(seed, first):
        rng = np.random.default_rng(seed)

        def change(image):
            image = first(image, rng)
            for _ in range(holes):
                image = filled_at_random(image, rng)
            return image

        declared = DataBlock((ImageBlock(32), MaskBlock), splitter=twice, item_tfms=change)
        return declared.dataloaders([(np.zeros((32, 32, 3), np.uint8), np.ones((32, 32), np.uint8))] * 2)

    for seed in range(12):
        build(seed, lambda image, rng: image)
    for seed in range(3):
        with pytest.raises(DataError, match="moves"):
            build(seed, lambda image, rng: v2.functional.rotate(image, rng.uniform(-180, 180), fill=128))
