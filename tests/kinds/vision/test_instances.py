import pickle

import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import blocks
from blocks import (
    BBoxBlock,
    BBoxLblBlock,
    CropPad,
    DataBlock,
    DataError,
    Dihedral,
    Flip,
    FlipItem,
    ImageBlock,
    InstanceMaskBlock,
    InstancePointBlock,
    ItemGetter,
    Mosaic,
    RandomResizedCrop,
    Resize,
    Rotate,
    Warp,
    Zoom,
)
from blocks.api.renderer import Backend
from blocks.core.types import run_in_turn
from blocks.formats.segmentations import RunLengths, read_segmentation
from blocks.kinds.vision.instances import pairs_by_side
from tests.annotated import IN_ORDER, everything

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

HEIGHT, WIDTH = 96, 128
# Each shape is drawn in a channel of its own, which tells where its pixels went.
SHAPES = {
    "red": [8, 8, 56, 8, 56, 24, 24, 24, 24, 80, 8, 80],
    "green": [72, 8, 120, 8, 120, 40, 104, 40, 104, 24, 72, 24],
    "blue": [48, 56, 112, 56, 112, 88, 48, 88],
}
POINTS = {"red": [[16, 16], [16, 70]], "green": [[80, 16], [112, 32]], "blue": [[56, 72], [np.nan, np.nan]]}


def pixels_of(polygon):
    return coco_mask.decode(coco_mask.frPyObjects([polygon], HEIGHT, WIDTH))[..., 0].astype(bool)


def box_of(polygon):
    return [min(polygon[::2]), min(polygon[1::2]), max(polygon[::2]), max(polygon[1::2])]


def row(names=tuple(SHAPES), form=lambda polygon: [polygon]):
    image = np.dstack([pixels_of(polygon) * (name in names) for name, polygon in SHAPES.items()])
    polygons = [SHAPES[name] for name in names]
    boxes, masks = list(map(box_of, polygons)), list(map(form, polygons))
    return image.astype(np.uint8) * 255, boxes, list(names), masks, [POINTS[name] for name in names]


def declared(size=None, points=None, **transforms):
    return DataBlock(
        (
            ImageBlock(size),
            BBoxBlock,
            BBoxLblBlock(list(SHAPES)),
            InstanceMaskBlock,
            points or InstancePointBlock([]),
        ),
        getters=[ItemGetter(n) for n in range(5)],
        splitter=everything,
        **transforms,
    )


def loaders(rows, size=None, points=None, options=(), **transforms):
    options = {"bs": len(rows), "seed": 3, **IN_ORDER, **dict(options)}
    return declared(size, points, **transforms).dataloaders(rows, **options)


def in_pixels(places, images):
    return (places + 1) * torch.tensor(images.shape[:1:-1]).repeat(places.shape[-1] // 2) / 2


def eroded(mask):
    return torch.nn.functional.max_pool2d((~mask)[None].float(), 3, 1, 1)[0] == 0


def assert_parts_follow_pixels(images, boxes, labels, masks, points):
    """Returns how many instances there were."""
    assert masks.dtype == torch.bool and masks.shape == (*labels.shape, *images.shape[2:])
    assert not masks[labels == 0].any() and points[labels == 0].isnan().all() and not boxes[labels == 0].any()
    boxes, points = in_pixels(boxes, images), in_pixels(points, images)
    for image, own_boxes, own_labels, own_masks, own_points in zip(
        images, boxes, labels, masks, points, strict=True
    ):
        for channel, plane in enumerate(image):
            mask = own_masks[own_labels == channel + 1].any(dim=0)
            assert (plane[eroded(mask)] > 0.5).all() and (plane[eroded(~mask)] < 0.5).all()
        real = own_labels > 0
        assert (
            (own_boxes[real] - masks_to_boxes(own_masks[real]) - torch.tensor([0, 0, 1, 1])).abs() < 1
        ).all()
        for mask, places in zip(own_masks, own_points, strict=True):
            inside = ((places > 1) & (places < torch.tensor(mask.shape[::-1]) - 1)).all(dim=1)
            assert all(mask[y - 1 : y + 2, x - 1 : x + 2].any() for x, y in places[inside].long().tolist())
    return int((labels > 0).sum())


def as_text(polygon):
    return coco_mask.encode(np.asfortranarray(pixels_of(polygon), np.uint8))


FORMS = {
    "list of polygons": lambda polygon: [polygon],
    "flat polygon": lambda polygon: polygon,
    "vertices": lambda polygon: np.reshape(polygon, (-1, 2)),
    "overlapping polygons": lambda polygon: [polygon, polygon],
    "packed run lengths": as_text,
    "pixels": pixels_of,
    "tensor": lambda polygon: torch.tensor(pixels_of(polygon)).float(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_a_mask_gives_the_pixels_that_pycocotools_gives(form):
    _, boxes, labels, masks, points = loaders(
        [row(form=form), row(()), row(["blue"], form)], (96, 128)
    ).one_batch()
    assert labels.tolist() == [[1, 2, 3], [0, 0, 0], [3, 0, 0]]
    assert np.array_equal(masks[0], list(map(pixels_of, SHAPES.values())))
    assert torch.equal(masks[2, 0], masks[0, 2]) and not masks[1].any() and not masks[2, 1:].any()
    assert torch.allclose(
        in_pixels(boxes[0], masks), torch.tensor([box_of(each) for each in SHAPES.values()]).float()
    )
    assert torch.allclose(in_pixels(points[0], masks), torch.tensor([*POINTS.values()]), equal_nan=True)


def same(batch):
    return batch


MOVES = {
    "crop": {"item_tfms": RandomResizedCrop(64, min_scale=0.1)},
    "crop, then pad": {"item_tfms": [RandomResizedCrop(48, min_scale=0.2), CropPad(80)]},
    "letterbox and turns": {"item_tfms": Resize(72, "pad"), "batch_tfms": Dihedral(p=1)},
    "crop, then warps": {
        "item_tfms": Resize(80),
        "batch_tfms": [Rotate(60, p=1), Warp(0.3, p=1), Zoom(0.6, 1.5, p=1), Flip()],
    },
    "after a batch function": {"item_tfms": Resize(80), "batch_tfms": [same, Rotate(60, p=1)]},
    "torchvision, before the size": {"item_tfms": [v2.RandomAffine(40, (0.3, 0.3)), Resize(64)]},
    "torchvision, on the batch": {"item_tfms": Resize(80), "batch_tfms": [same, v2.RandomPerspective(p=1)]},
    "albumentations": {
        "item_tfms": [Resize(80), A.Compose([A.Affine(rotate=(-40, 40), p=1), A.HorizontalFlip()])]
    },
    "mosaic": {"item_tfms": [FlipItem(), Mosaic(size=96, scale=(0.5, 1.5))], "batch_tfms": Rotate(20)},
}


@pytest.mark.parametrize("form", ["list of polygons", "packed run lengths"])
@pytest.mark.parametrize("transforms", MOVES.values(), ids=MOVES)
def test_masks_boxes_and_points_stay_on_their_pixels(transforms, form):
    rows = [row(form=FORMS[form]), row(["green"], FORMS[form]), row(())] * 4
    assert assert_parts_follow_pixels(*loaders(rows, **transforms).one_batch()) > 6


def test_an_instance_that_torchvision_leaves_out_takes_its_mask_along():
    transforms = [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), Resize(64)]
    images, _, labels, masks, _ = loaders([row()] * 12, item_tfms=transforms).one_batch()
    assert 12 <= (labels > 0).sum() < 30 and not masks[labels == 0].any()
    for sample, place in (labels > 0).nonzero().tolist():
        assert images[sample, labels[sample, place] - 1][masks[sample, place]].mean() > 0.8


def test_a_device_gets_the_masks_that_the_workers_give():
    dataset = loaders([row()] * 6, **MOVES["crop, then warps"]).train._dataset
    staged = (dataset.stage(np.arange(6), 0, 0, Backend(flag), run_in_turn) for flag in (True, False))
    ours, theirs = (dataset.finish(pickle.loads(pickle.dumps(each)).map(torch.clone)) for each in staged)
    assert torch.equal(ours[3], theirs[3]) and assert_parts_follow_pixels(*theirs)


def test_an_instance_whose_box_is_in_view_but_whose_mask_is_not_is_dropped_whole():
    # The centre shows the empty corner of the red L's box, and some of the blue rectangle.
    _, boxes, labels, masks, points = loaders([row()], item_tfms=CropPad((32, 48))).one_batch()
    assert labels.tolist() == [[3]] and points.shape == (1, 1, 2, 2)
    assert in_pixels(boxes, masks)[0, 0].tolist() == pytest.approx([8, 24, 48, 32]) and masks.sum() == 40 * 8


def test_an_instance_below_a_pixel_keeps_one():
    image, *_ = row()
    speck = image, [[33, 33, 34, 34]], ["red"], [[33, 33, 34, 33, 34, 34]], [POINTS["red"]]
    _, _, labels, masks, _ = loaders([speck], (12, 16)).one_batch()
    assert labels.tolist() == [[1]] and masks.nonzero().tolist() == [[0, 0, 4, 4]]


def test_stored_pixels_are_resampled_by_the_nearest():
    noise = torch.rand(HEIGHT, WIDTH, generator=torch.Generator().manual_seed(0)) > 0.5
    rows = [(row()[0], [[0, 0, WIDTH, HEIGHT]], ["red"], noise[None], [POINTS["red"]])]
    for size in [(HEIGHT, WIDTH), (48, 64), (37, 201)]:
        rows_, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, noise.shape, strict=True)
        )
        assert torch.equal(loaders(rows, size).one_batch()[3][0, 0], noise[rows_][:, columns])


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_run_lengths_are_written_and_read_as_pycocotools_does(share):
    mask = np.random.default_rng(0).random((301, 203)) < share
    theirs = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    assert RunLengths.of(mask).as_coco() == {"size": [301, 203], "counts": theirs["counts"].decode()}
    assert np.array_equal(read_segmentation(theirs).pixels(), mask)


def test_a_mirror_swaps_the_named_sides_of_every_instance():
    named = InstancePointBlock(names=["left_end", "right_end"])
    images, *_, points = loaders([row()], (96, 128), named, batch_tfms=Flip(p=1)).one_batch()
    expected = torch.tensor([*POINTS.values()]).flip(1) * torch.tensor([-1, 1]) + torch.tensor([WIDTH, 0])
    assert torch.allclose(in_pixels(points, images)[0], expected, equal_nan=True)
    with pytest.raises(DataError, match="flip_pairs"):
        loaders([row()], 32, InstancePointBlock(names=["head", "tail"]), batch_tfms=Flip())


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("nose left_eye right_eye", ((1, 2),)),
        ("L_Eye R_Eye Neck L_F_Paw R_F_Paw", ((0, 1), (3, 4))),
        ("RShoulder lip LShoulder", ((0, 2),)),
        ("rank lank leftear rightear", ((0, 1), (2, 3))),
        ("topLeft topRight eye-l eye-r", ((0, 1), (2, 3))),
        ("left_eye right_eye left_ear", None),
        ("1 2 3", None),
    ],
)
def test_sides_are_read_from_names(names, pairs):
    assert pairs_by_side(names.split()) == pairs


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (3, [[SHAPES["red"]]], "1 mask for 3 boxes"),
        (3, [[SHAPES["red"]], [], [SHAPES["blue"]]], r"without a mask[\s\S]*box \[72, 8, 120, 40\]"),
        (3, [[SHAPES["red"]], [[72, 8, 120, 40]], [SHAPES["blue"]]], "without a mask"),
        (3, [SHAPES["green"], SHAPES["red"], SHAPES["blue"]], "away from its box"),
        (3, [[1, 2, 3, 4, 5]] * 3, "neither polygons"),
        (3, [[1, 2, 3, 4, 5, np.nan]] * 3, "missing or infinite"),
        (3, np.ones((3, 48, 64), bool), "is 64 x 48, and the image 128 x 96"),
        (3, [{"size": [96, 128], "counts": [5, 5]}] * 3, "do not add up"),
        (3, [{"size": [96, 128], "counts": "eNpjYGD4"}] * 3, "packed otherwise"),
        (4, [POINTS["red"]], "1 set of 2 points, not 3 of 2"),
        (4, [[1, 2, 0.7, 3, 4, 0.2]] * 3, "visibility"),
    ],
)
def test_a_faulty_row_is_refused_or_skipped(place, value, message):
    rows = [row(), (*row()[:place], value, *row()[place + 1 :]), row()]
    with pytest.raises(DataError, match=message):
        loaders(rows, 32)
    with pytest.warns(blocks.DataWarning):
        assert loaders(rows, 32, options={"on_error": "skip"}).train.indices == [0, 2]


def test_parts_need_boxes_of_their_own():
    with pytest.raises(DataError, match="belongs to boxes"):
        DataBlock((ImageBlock(8), InstanceMaskBlock))
    with pytest.raises(DataError, match="two of InstanceMaskBlock"):
        DataBlock((ImageBlock(8), BBoxBlock, InstanceMaskBlock, InstanceMaskBlock))


def test_a_box_of_no_area_takes_its_parts_with_it():
    image, boxes, *rest = row()
    with pytest.warns(blocks.DataWarning, match="zero area"):
        dls = loaders([(image, [boxes[0], [80, 8, 80, 40], boxes[2]], *rest)], (96, 128))
    _, _, labels, masks, points = dls.one_batch()
    assert labels.tolist() == [[1, 3]] and np.array_equal(masks[0, 1], pixels_of(SHAPES["blue"]))
    assert in_pixels(points, masks)[0, 1, 0].tolist() == [56, 72]


def test_instances_are_decoded_drawn_checked_saved_and_resumed(tmp_path):
    rows = []
    for number, (image, *rest) in enumerate([row(), row(["blue"])] * 2):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
        rows.append((tmp_path / f"{number}.png", *rest))
    dls = loaders(rows, (96, 128), options={"bs": 2}, batch_tfms=Zoom(1, 1))
    _, (_, _, names, masks, points) = dls.decode_batch(dls.one_batch())
    assert names == ["blue"] and masks.shape == (1, 96, 128) and points[0, 0].tolist() == [56, 72]
    tint = dls.show_batch(show=False).axes[0].images[1].get_array()
    assert np.array_equal(tint[..., 3] > 0, row()[0].any(axis=2))
    report = declared(32).check(rows)
    assert (
        "Polygons" in str(report) and "Points per box" in str(report) and "data:image" in report._repr_html_()
    )
    dls.save(tmp_path / "saved.json")
    assert blocks.load(tmp_path / "saved.json").test_dl(rows, with_labels=True).one_batch()[3].shape[1] == 3
    other = [(*rows[0][:3], [SHAPES["red"][:-2], *rows[0][3][1:]], rows[0][4]), *rows[1:]]
    with pytest.raises(DataError, match="other data"):
        loaders(other, (96, 128), options={"bs": 2}).train.load_state_dict(dls.train.state_dict())
