import math
import pickle

import cv2
import numpy as np
import pytest
import tifffile
import torch
from torchvision.transforms import v2

import blocks
from blocks import (
    Brightness,
    DataBlock,
    DataError,
    DenseBlock,
    Dihedral,
    Flip,
    ImageBlock,
    ItemGetter,
    Mosaic,
    Normalize,
    RandomResizedCrop,
    Resize,
    Rotate,
    Warp,
    Zoom,
)
from blocks.api.renderer import Backend
from blocks.core.types import run_in_turn
from tests.annotated import IN_ORDER, everything, write

HEIGHT, WIDTH = 48, 64
Y, X = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32) + 0.5
# An image whose colours say where each pixel came from, and are bright wherever there is no padding.
PLACES = np.dstack([X / WIDTH, Y / HEIGHT, np.ones_like(X)])
DEPTH = 1000 + 10 * X + Y
FLOW = np.dstack([np.full_like(X, 3), np.full_like(X, -2)])


def loaders(maps, block=DenseBlock, size=None, options=(), **transforms):
    return DataBlock(
        (ImageBlock(size), block), get_x=ItemGetter(0), get_y=ItemGetter(1), splitter=everything, **transforms
    ).dataloaders(
        [(PLACES, each) for each in maps], **{"bs": len(maps), "seed": 1, **IN_ORDER, **dict(options)}
    )


def inside(images):
    return torch.nn.functional.max_pool2d(1 - images[:, 2], 5, 1, 2) < 1e-3


def with_opencv(file, values):
    assert cv2.imwrite(str(file), values)


WRITERS = {
    "a.png": lambda file: with_opencv(file, (DEPTH * 2).astype(np.uint16)),
    "a.tif": lambda file: tifffile.imwrite(file, DEPTH * 2),
    "a.pfm": lambda file: with_opencv(file, DEPTH * 2),
    "big-endian.pfm": lambda file: write(
        file, b"Pf\r\n64 48\r\n1.0\r\n" + (DEPTH[::-1] * 2).astype(">f4").tobytes()
    ),
    "a.npy": lambda file: np.save(file, np.asfortranarray(DEPTH * 2, np.float64)),
    "channels-first.npy": lambda file: np.save(file, (DEPTH[None] * 2).astype(np.int32)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_gives_its_stored_values_whatever_is_done_to_the_colours(tmp_path, name):
    WRITERS[name](tmp_path / name)
    lighting = [Brightness(0.9, p=1), Normalize(0.5, 0.2)]
    _, maps = loaders([tmp_path / name], size=(HEIGHT, WIDTH), batch_tfms=lighting).one_batch()
    assert maps.dtype == torch.float32 and np.array_equal(
        maps[0, 0], np.floor(DEPTH * 2) if "ch" in name or "png" in name else DEPTH * 2
    )


def test_flow_files_give_two_channels_and_their_unknown_pixels_are_holes(tmp_path):
    flow = FLOW.copy()
    flow[0, 0] = 1.7e9
    cv2.writeOpticalFlow(str(tmp_path / "a.flo"), flow)
    with_opencv(tmp_path / "b.pfm", np.dstack([FLOW, 0 * X])[..., ::-1].copy())
    files = [tmp_path / "a.flo", tmp_path / "b.pfm"]
    _, maps = loaders(files, DenseBlock(math.nan, True), (HEIGHT, WIDTH)).one_batch()
    assert maps.isnan().nonzero().tolist() == [[0, 0, 0, 0], [0, 1, 0, 0]]
    assert np.array_equal(maps[1].permute(1, 2, 0), FLOW) and torch.equal(maps[0, :, 1:], maps[1, :, 1:])
    with pytest.raises(DataError, match=r"a\.flo has holes[\s\S]*invalid="):
        loaders(files, DenseBlock(vectors=True), 8)


def same(batch):
    return batch


MOVES = {
    "crop": {"item_tfms": RandomResizedCrop((40, 56), min_scale=0.3)},
    "turns": {"item_tfms": Resize(56, "pad"), "batch_tfms": Dihedral(p=1)},
    "warps": {
        "item_tfms": Resize(48),
        "batch_tfms": [Rotate(80, p=1), Warp(0.3, p=1), Zoom(0.7, 1.3), Flip()],
    },
    "after a function": {"item_tfms": Resize(48), "batch_tfms": [same, Rotate(80, p=1, size=40)]},
    "torchvision": {"item_tfms": [v2.RandomAffine(50, interpolation=2), Resize(48)]},
    "torchvision, on the batch": {"item_tfms": Resize(48), "batch_tfms": [same, v2.RandomHorizontalFlip()]},
}


def on_both_back_ends(dls):
    dataset = dls.train._dataset
    for in_workers in (True, False):
        staged = dataset.stage(np.arange(len(dataset)), 0, 0, Backend(in_workers), run_in_turn)
        yield dataset.finish(pickle.loads(pickle.dumps(staged)).map(torch.clone))


@pytest.mark.parametrize("transforms", MOVES.values(), ids=MOVES)
def test_a_map_stays_on_its_pixels(transforms):
    for images, maps in on_both_back_ends(loaders([DEPTH] * 6, **transforms)):
        expected = 1000 + 10 * WIDTH * images[:, 0] + HEIGHT * images[:, 1]
        # torchvision takes the nearest pixel of whatever is not the image.
        most = 8 if "v2" in str(type(np.ravel(transforms["item_tfms"])[0])) else 0.5
        assert (maps[:, 0] - expected)[inside(images)].abs().max() < most


@pytest.mark.parametrize("invalid", [0, -1, math.nan])
@pytest.mark.parametrize(
    "transforms", [*MOVES.values(), {"item_tfms": Mosaic(size=48)}], ids=[*MOVES, "mosaic"]
)
def test_holes_are_never_blended_and_pad(transforms, invalid):
    depth = np.where((X // 4 + Y // 4) % 2, 7.5, invalid)
    for images, maps in on_both_back_ends(loaders([depth] * 6, DenseBlock(invalid), **transforms)):
        is_hole = maps.isnan() if invalid != invalid else maps == invalid
        assert (maps[~is_hole] == 7.5).all() and 0.4 < is_hole[:, 0][inside(images)].float().mean() < 0.6
        assert is_hole[:, 0][torch.nn.functional.max_pool2d(images[:, 2], 3, 1, 1) == 0].all()


@pytest.mark.parametrize("transforms", MOVES.values(), ids=MOVES)
def test_a_vector_still_leads_to_the_pixel_that_it_led_to(transforms):
    for images, flow in on_both_back_ends(loaders([FLOW] * 6, DenseBlock(vectors=True), **transforms)):
        height, width = images.shape[2:]
        y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
        heads = torch.stack([(x + flow[:, 0]) / width, (y + flow[:, 1]) / height], dim=-1) * 2 - 1
        there = torch.nn.functional.grid_sample(images, heads, align_corners=False)
        is_sound = inside(images) & inside(there) & (heads.abs() < 0.9).all(dim=-1)
        is_sound[:, :2] = is_sound[:, -2:] = is_sound[..., :2] = is_sound[..., -2:] = False
        steps = (there - images)[:, :2].permute(0, 2, 3, 1)[is_sound] * torch.tensor([WIDTH, HEIGHT])
        assert len(steps) > 2000 and (steps - torch.tensor([3, -2])).abs().quantile(0.99) < 0.15


def test_two_channels_that_move_must_be_said_to_be_vectors_or_not():
    for transforms in ({"size": 32}, {"size": (HEIGHT, WIDTH), "batch_tfms": Flip()}):
        with pytest.raises(DataError, match=r"vectors=True[\s\S]*vectors=False"):
            loaders([FLOW], **transforms)
    assert loaders([FLOW], size=(HEIGHT, WIDTH)).one_batch()[1][0, :, 0, 0].tolist() == [3, -2]
    _, maps = loaders([FLOW], DenseBlock(vectors=False), 32, batch_tfms=Flip(p=1)).one_batch()
    assert maps[0, :, 0, 0].tolist() == pytest.approx([3, -2])


def test_vectors_refuse_what_they_cannot_follow():
    flow = DenseBlock(vectors=True)
    with pytest.raises(DataError, match="mirror vectors"):
        loaders([FLOW], flow, 32, batch_tfms=Rotate(pad_mode="reflection"))
    with pytest.raises(DataError, match="other samples"):
        loaders([FLOW], flow, 32, item_tfms=Mosaic())
    with pytest.raises(DataError, match="bent"):
        loaders([FLOW], flow, 32, batch_tfms=[same, v2.RandomPerspective(p=1)]).one_batch()


def test_heat_maps_of_many_channels_may_have_a_scale_of_their_own():
    heat = torch.zeros(17, HEIGHT // 4, WIDTH // 4)
    heat[5, 3, 2] = 1
    _, maps = loaders([heat], size=(HEIGHT, WIDTH), batch_tfms=Flip(p=1)).one_batch()
    assert maps.shape == (1, 17, HEIGHT, WIDTH) and maps.sum() == maps[0, 5].sum() == 16
    assert (maps[0, 5].numpy() * np.stack([Y, X])).sum(axis=(1, 2)).tolist() == [16 * 14, 16 * (WIDTH - 10)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (DEPTH.T, "is 48 x 64, but its image is 64 x 48"),
        (np.dstack([DEPTH] * 3), "has 3 channels, but the other maps have 1"),
        (np.where(X < 3, np.inf, DEPTH), "has holes"),
        (b"PIEH" + np.array([9999, 9999], "<i4").tobytes(), "truncated or damaged"),
        (b"Pf\n64 48\n-1\n1234", "truncated or damaged"),
    ],
)
def test_a_faulty_map_is_refused_or_skipped(bad, message):
    with pytest.raises(DataError, match=message):
        loaders([DEPTH, bad, DEPTH], size=8)
    with pytest.warns(blocks.DataWarning):
        assert loaders([DEPTH, bad, DEPTH], size=8, options={"on_error": "skip"}).train.indices == [0, 2]


def test_predictions_go_back_to_the_original_and_its_units():
    loader = loaders([FLOW], DenseBlock(math.nan, True), item_tfms=Resize(24)).test_dl([PLACES])
    (flow,) = loader.decode_preds(torch.tensor([1.5, -1]).view(1, 2, 1, 1).expand(1, 2, 12, 12))
    assert flow[:, :, :8].isnan().all() and flow[:, :, 56:].isnan().all()
    assert np.allclose(flow[:, :, 8:56].permute(1, 2, 0), FLOW[:, 8:56])
    dls = loaders([DEPTH], size=32)
    (depth,) = dls.test_dl([PLACES]).decode_preds(dls.one_batch()[1][:, 0])
    assert np.abs(depth[0].numpy() - DEPTH)[3:-3, 3:-3].max() < 0.5


def test_maps_are_drawn_checked_cached_and_saved(tmp_path):
    np.save(tmp_path / "a.npy", np.where(X < 16, 0, DEPTH))
    with_opencv(tmp_path / "a.png", np.uint8(PLACES * 255))
    rows, options = (
        [(tmp_path / "a.png", tmp_path / "a.npy")] * 2,
        {"cache": tmp_path / "cache", "bs": 2, **IN_ORDER},
    )
    block = DataBlock((ImageBlock(32), DenseBlock(invalid=0)), splitter=everything)
    dls = block.dataloaders(rows, **options)
    assert dls.c == 1 and len(dls.show_batch(show=False).axes) == 4
    assert "25.0% of the pixels" in str(block.check(rows))
    dls.save(tmp_path / "saved.json")
    loaded = blocks.load(tmp_path / "saved.json").test_dl(rows, with_labels=True, **options)
    assert torch.equal(dls.one_batch()[1], loaded.one_batch()[1])


def test_a_rasters_lowest_float_marks_its_holes():
    heights = np.where(X < 10, np.finfo(np.float32).min, DEPTH)
    _, maps = loaders([heights], DenseBlock(invalid=-3.4028235e38), (HEIGHT, WIDTH)).one_batch()
    assert np.array_equal(maps[0, 0], heights)
