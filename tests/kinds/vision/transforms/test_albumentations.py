import os
import pickle

import numpy as np
import pytest
import torch

import blocks
from blocks import BBoxBlock, BBoxLblBlock, DataBlock, DataError, ImageBlock, MaskBlock, PointBlock, Resize
from tests.kinds.vision.rendering.test_targets import assert_aligned, one_image, scene
from tests.making import as_float, global_generator_untouched, loaders, noise, smooth, twice

# It would otherwise ask PyPI for its latest version when it is imported.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
A = pytest.importorskip("albumentations")

GEOMETRY = {
    "crop and flips": [A.RandomResizedCrop((80, 80), (0.6, 1)), A.HorizontalFlip(), A.VerticalFlip()],
    "letterbox": [A.LongestMaxSize(96), A.PadIfNeeded(96, 96), A.Affine(rotate=(-20, 20), p=0.8)],
    "choice": [A.Resize(72, 96), A.OneOf([A.Rotate(25), A.Perspective()], p=0.9), A.RandomGamma((99, 101))],
    "by the boxes": [A.RandomSizedBBoxSafeCrop(90, 90), A.D4()],
}


@pytest.mark.parametrize("name", GEOMETRY)
def test_masks_boxes_and_points_move_with_their_pixels(name):
    for loader in scene(A.Compose(GEOMETRY[name]), None):
        for kind in ("mask", "points", "boxes"):
            assert_aligned(loader.one_batch(), kind)


def test_it_follows_the_seed_on_any_worker_and_its_transforms_draw_apart():
    pixels, compose = noise(8, 8), A.Compose([A.HorizontalFlip(), A.VerticalFlip()], seed=1)

    def batch(**options):
        return loaders([pixels] * 40, [Resize(8), compose], **options).one_batch()[0]

    with global_generator_untouched():
        x = batch(num_workers=0)
    assert len(x.unique(dim=0)) == 4
    assert torch.equal(x, batch(num_workers=3))
    assert not torch.equal(x, batch(seed=1))
    dls = pickle.loads(pickle.dumps(loaders([pixels] * 40, [Resize(8), compose])))
    assert torch.equal(x, dls.one_batch()[0])


def test_validation_keeps_the_steps_that_draw_nothing_also_once_saved(tmp_path):
    from albumentations.pytorch import ToTensorV2

    fixed = [A.SmallestMaxSize(24), A.Normalize()]
    compose = A.Compose(
        [fixed[0], A.RandomCrop(20, 20), A.ColorJitter(p=1), A.Blur(p=0.01), fixed[1], ToTensorV2()]
    )
    expected = A.Compose([*fixed, A.CenterCrop(20, 20), ToTensorV2()])(image=smooth())["image"]
    dls = loaders([smooth()], compose)
    assert torch.allclose(dls.valid.one_batch()[0][0], expected, atol=1e-5)
    assert dls.one_batch()[0].shape == (1, 3, 20, 20)
    with pytest.warns(Warning, match="Compose"):
        dls.save(tmp_path / "dls.json")
    loaded = blocks.load(tmp_path / "dls.json", functions={"Compose": compose})
    assert torch.allclose(loaded.test_dl([smooth()], device="cpu").one_batch()[0][0], expected, atol=1e-5)


def test_its_box_filters_hold_in_whatever_format_it_states():
    crop = A.Compose([A.Crop(0, 0, 50, 50)], A.BboxParams("yolo", ["labels"], min_visibility=0.5))
    given = [[60, 60, 90, 90], [40, 10, 80, 20], [10, 20, 55, 40]], ["a", "b", "c"]
    boxes, labels = one_image((BBoxBlock, BBoxLblBlock), given, crop)
    assert labels.tolist() == [[3, 0, 0]]
    assert torch.allclose((boxes[0, 0] + 1) * 25, torch.tensor([10.0, 20, 50, 40]), atol=1e-3)


def test_a_mirror_swaps_the_flip_pairs_and_needs_them_however_rare():
    eyes, whole = ([[25, 10], [60, 30]],), Resize(100)
    [points] = one_image((PointBlock(flip_pairs=[(0, 1)]),), eyes, [whole, A.HorizontalFlip(p=1)])
    assert torch.allclose((points[0] + 1) * 50, torch.tensor([[40.0, 30], [75, 10]]), atol=1e-3)
    with pytest.raises(DataError, match="flip_pairs"):
        one_image((PointBlock,), eyes, [whole, A.Compose([A.Transpose(p=1e-4)])])


def test_a_mask_is_padded_with_its_ignore_index():
    kinds = (ImageBlock(mode="L"), MaskBlock(["a", "b"], ignore_index=255))
    block = DataBlock(
        kinds, splitter=twice, item_tfms=A.Compose([A.LongestMaxSize(16), A.PadIfNeeded(16, 16)])
    )
    image, mask = block.dataloaders(
        [(np.full((8, 16), 255, np.uint8), np.eye(8, 16, dtype=np.uint8))] * 2
    ).one_batch()
    assert mask[image[:, 0] == 0].unique().tolist() == [255]
    assert mask[image[:, 0] == 1].unique().tolist() == [0, 1]


def test_a_target_image_moves_with_its_input_and_is_not_recoloured():
    steps = [A.Compose([A.RandomCrop(16, 16), A.D4()]), A.InvertImg(p=1)]
    block = DataBlock((ImageBlock, ImageBlock), splitter=twice, item_tfms=steps)
    x, y = block.dataloaders([(smooth(), 255 - smooth())] * 16, bs=8).one_batch()
    assert torch.equal(x, y)
    assert len(x.unique(dim=0)) == 8


@pytest.mark.parametrize(
    "transform",
    [
        A.CoarseDropout(),
        A.GaussNoise(),
        A.MotionBlur(),
        A.ElasticTransform(),
        A.GridDistortion(),
        A.OpticalDistortion(),
    ],
    ids=lambda each: type(each).__name__,
)
def test_usual_transforms_are_taken_beside_a_mask(transform):
    block = DataBlock((ImageBlock(32), MaskBlock), splitter=twice, item_tfms=A.Compose([transform]))
    image, mask = block.dataloaders([(smooth(32, 32), np.eye(32, dtype=np.uint8))] * 2).valid.one_batch()
    assert torch.equal(image[0], as_float(smooth(32, 32)))
    assert torch.equal(mask[0], torch.eye(32).long())


def test_what_cannot_work_is_refused():
    class Turned(A.ImageOnlyTransform):
        def apply(self, image, **params):
            return image[::-1].copy()

    with pytest.raises(DataError, match="masks, boxes or points"):
        scene([Resize(32), A.Compose([Turned(p=0.01)])], None)
    with pytest.raises(DataError, match="Move it to item_tfms"):
        loaders([smooth()], Resize(8), A.Compose([A.Blur()]))
    with pytest.raises(DataError, match="by the boxes"):
        loaders([smooth()], A.Compose([A.RandomSizedBBoxSafeCrop(8, 8)]))
