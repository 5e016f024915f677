import csv
import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from blocks import (
    ColReader,
    CropPad,
    DataBlock,
    DataError,
    FlipItem,
    ImageBlock,
    ItemGetter,
    PointBlock,
    Resize,
)
from tests.annotated import HEIGHT, IN_ORDER, WIDTH

IMAGE = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
NAN = float("nan")
SQUISH = Resize(16, method="squish")


def load(rows, block=PointBlock, item_tfms=SQUISH):
    return DataBlock(
        (ImageBlock, block),
        get_x=ItemGetter(0),
        get_y=ItemGetter(1),
        splitter=lambda items: (range(len(items)), []),
        item_tfms=item_tfms,
    ).dataloaders([(IMAGE, row) for row in rows], **IN_ORDER)


def assert_points(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected).float(), equal_nan=True, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("block", "row"),
    [
        (PointBlock, [[20, 30], [NAN, 3]]),
        (PointBlock, [20, 30, None, None]),
        (PointBlock, torch.tensor([[20, 30, 1], [0, 0, 0]])),
        (PointBlock(normalized=True), np.array([[0.25, 0.75], [NAN, NAN]])),
    ],
)
def test_every_form_gives_the_same_points_and_a_missing_one_is_nan(block, row):
    assert_points(load([row], block).one_batch()[1], [[[-0.5, 0.5], [NAN, NAN]]])


def test_flip_pairs_swap_left_and_right_in_a_mirrored_face():
    dls = load([[[20, 10], [50, 20], [40, 30]]], PointBlock([(0, 1)]), [SQUISH, FlipItem(p=1)])
    assert_points(next(iter(dls.train))[1], [[[-0.25, 0], [0.5, -0.5], [0, 0.5]]])


def test_a_point_out_of_view_can_be_told_from_a_visible_one():
    dls = load([[[40, 20], [2, 20]]], item_tfms=CropPad(20))
    _, points = next(iter(dls.test_dl(list(dls.train_ds.items), with_labels=True)))
    assert (points.abs() <= 1).all(dim=2).tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("block", "rows", "message"),
    [
        (PointBlock, [[[2, 3]], [[2, 3]], [[2, 3], [4, 5]]], "row 2"),
        (PointBlock, [[[0.2, 0.3]]], "normalized=True"),
        (PointBlock, [[2, 3, 4]], "reshape"),
        (PointBlock, [[2, float("inf")]], "infinite"),
        (PointBlock(normalized=True), [[20, 30]], "pixels"),
        (PointBlock([(1, 2)]), [[[2, 3], [4, 5]]], "numbered from 0"),
    ],
)
def test_mistakes_are_refused_with_their_fix(block, rows, message):
    with pytest.raises(DataError, match=message):
        load(rows, block)


@pytest.mark.parametrize("pairs", [(0, 1), [(0, 1), (1, 2)], [(0, -1)], "01"])
def test_faulty_flip_pairs_are_refused_at_once(pairs):
    with pytest.raises(DataError, match="flip_pairs"):
        PointBlock(pairs)


def test_points_decode_to_the_batch_and_predictions_to_the_original():
    dls = load([[[20, 30], [70, 5]]], item_tfms=Resize(40, method="pad"))
    loader = dls.test_dl(list(dls.train_ds.items), with_labels=True)
    batch = next(iter(loader))
    assert_points(dls.decode_batch(batch)[0][1], [[10, 25], [35, 12.5]])
    assert_points(loader.decode_preds(batch[1].flatten(1))[0], [[20, 30], [70, 5]])
    assert dls.c == 4


def test_real_landmarks_match_a_plain_read_of_their_table(data):
    table = pd.read_csv(data / "faces/face_landmarks.csv")
    dls = DataBlock(
        (ImageBlock(32), PointBlock),
        get_x=ColReader(0, pref=data / "faces"),
        get_y=ColReader(list(table.columns[1:])),
        splitter=lambda items: (range(len(items)), []),
    ).dataloaders(table, **IN_ORDER)
    _, *rows = csv.reader((data / "faces/face_landmarks.csv").read_text().splitlines())
    sizes = np.array([Image.open(data / "faces" / row[0]).size for row in rows])
    pixels = np.array([row[1:] for row in rows], float).reshape(24, 68, 2)
    assert_points(dls.one_batch()[1], pixels / sizes[:, None] * 2 - 1)


@pytest.mark.parametrize(
    ("block", "row"),
    [
        (PointBlock, [20, 30, 2, 0, 0, 0]),
        (PointBlock, [20, 30, 1, None, None, None]),
        (PointBlock(normalized=True), [0.25, 0.75, 2, 0, 0, 0]),
    ],
)
def test_a_flat_row_with_visibilities_is_read_in_threes(block, row):
    assert_points(load([row], block).one_batch()[1], [[[-0.5, 0.5], [NAN, NAN]]])


def test_a_flat_row_of_three_points_stays_in_twos_though_some_lie_on_the_edge():
    rows = [[20, 30, 0, 10, 40, 1], *[[20, 30, 40, 10, 40, 20]] * 2]
    dls = load(rows)
    alone = dls.test_dl([(IMAGE, rows[0])], with_labels=True).one_batch()[1]
    assert_points(alone, [[[-0.5, 0.5], [-1, -0.5], [0, -0.95]]])


@pytest.mark.parametrize(
    ("block", "row", "message"),
    [
        (PointBlock, [20, 30, 0.9, 40, 10, 0.7], "a score"),
        (PointBlock(normalized=True), [0, 0, 1, 0, 0.5, 1], r"\[N, 3\] or as \[N, 2\]"),
    ],
)
def test_a_flat_row_whose_third_numbers_are_in_doubt_is_refused(block, row, message):
    with pytest.raises(DataError, match=message):
        load([row], block)


@pytest.mark.parametrize(
    "transform", [Resize(64, "pad"), v2.RandomZoomOut(p=1), v2.ElasticTransform(5.0, 1.0)]
)
def test_a_missing_point_is_never_moved_into_view(transform):
    points = load([[20, 30, 2, 0, 0, 0]], item_tfms=[SQUISH, transform, SQUISH]).one_batch()[1]
    assert points.isnan().tolist() == [[[False, False], [True, True]]]


def test_real_coco_keypoints_match_a_plain_read_of_their_file(data):
    coco = json.loads(next((data / "coco_val/annotations").glob("person_keypoints*")).read_text())
    images = {image["id"]: image for image in coco["images"]}
    people = [(images[each["image_id"]], each["keypoints"]) for each in coco["annotations"][:24]]
    rows = [(data / "coco_val/val2017" / image["file_name"], points) for image, points in people]
    declared = DataBlock((ImageBlock(32), PointBlock), splitter=lambda items: (range(len(items)), []))
    expected = [
        [
            [2 * x / image["width"] - 1, 2 * y / image["height"] - 1] if seen else [NAN, NAN]
            for x, y, seen in zip(flat[::3], flat[1::3], flat[2::3], strict=True)
        ]
        for image, flat in people
    ]
    assert_points(declared.dataloaders(rows, **IN_ORDER).one_batch()[1], expected)
