"""Lists of transforms for one block alone."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import blocks
from blocks import (
    BatchMix,
    Brightness,
    CategoryBlock,
    DataBlock,
    DataError,
    Flip,
    FlipItem,
    ImageBlock,
    MaskBlock,
    Normalize,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
    TrainOnly,
    ValidOnly,
)
from blocks.kinds.vision.imaging.decode import ImageDecoder
from tests.making import as_float, noise, smooth, twice, write_photos

PHOTOS = [smooth(seed=seed) for seed in range(8)]
SAME = [(photo, photo) for photo in PHOTOS]
NEGATIVES = [(photo, 255 - photo) for photo in PHOTOS]


def built(pairs, *declared, **arguments):
    block = DataBlock(declared, splitter=twice, **arguments)
    return block.dataloaders(pairs * 2, bs=len(pairs), shuffle=False, seed=0, device="cpu")


def invert(image):
    return 255 - image


def test_a_list_of_ones_own_takes_the_place_of_the_same_list_only():
    pairs = [(noise(8, 8, seed),) * 2 for seed in range(4)]
    own = ImageBlock(8, item_tfms=[])
    dls = built(pairs, ImageBlock(8), own, n_inp=2, item_tfms=invert, batch_tfms=lambda x: x * 2)
    plain = torch.stack([as_float(image) for image, _ in pairs])
    first, second = dls.valid.one_batch()
    assert torch.allclose(first, 2 * (1 - plain), atol=1e-6)
    assert torch.allclose(second, 2 * plain, atol=1e-6)


def test_one_block_gives_the_same_batches_wherever_its_lists_stand():
    lists = {"item_tfms": RandomResizedCrop(16), "batch_tfms": [Rotate(), Brightness(), Normalize()]}
    items = [(photo, "cat") for photo in PHOTOS]
    own, shared = (
        built(items, ImageBlock(**lists), CategoryBlock),
        built(items, ImageBlock, CategoryBlock, **lists),
    )
    assert torch.equal(own.one_batch()[0], shared.one_batch()[0])


def test_crops_that_differ_are_drawn_apart():
    left = ImageBlock(item_tfms=[Resize(16, "squish"), FlipItem(0.5)])
    right = ImageBlock(item_tfms=[Resize(16, "squish"), FlipItem(0.501)])
    first, second = built(SAME * 8, left, right, n_inp=2).one_batch()
    assert 16 < sum(map(torch.equal, first, second)) < 48


@pytest.mark.parametrize("flip", [FlipItem, v2.RandomHorizontalFlip])
def test_a_target_keeps_its_inputs_region_wherever_the_geometry_stands_in_the_lists(flip):
    given = ImageBlock(item_tfms=[invert, RandomCrop(24), flip()], batch_tfms=[Normalize(0, 1), Flip()])
    target = ImageBlock(item_tfms=[RandomCrop(24), flip()], batch_tfms=Flip())
    x, y = built(NEGATIVES, given, target).one_batch()
    assert torch.allclose(x, y, atol=1e-6)


def test_a_target_at_another_size_shows_the_same_region():
    x, y = built(
        NEGATIVES, ImageBlock(item_tfms=[invert, Resize(32)]), ImageBlock(item_tfms=Resize(64))
    ).one_batch()
    assert y.shape == (8, 3, 64, 64)
    assert (x - torch.nn.functional.avg_pool2d(y, 2)).abs().mean() < 0.02


def test_a_target_follows_shared_geometry_beside_an_input_with_its_own_batch_list():
    given = ImageBlock(batch_tfms=lambda x: 1 - x)
    x, y = built(NEGATIVES, given, ImageBlock, item_tfms=RandomCrop(24)).one_batch()
    assert torch.allclose(x, y, atol=1e-6)


@pytest.mark.parametrize("own", [Flip(), ValidOnly(lambda x: x.flip(-1))])
def test_a_target_that_would_not_move_with_its_input_is_refused(own):
    given = ImageBlock(16, batch_tfms=own)
    with pytest.raises(DataError, match=r"different regions.*independent=True"):
        built(NEGATIVES, given, ImageBlock(16))
    assert len(built(NEGATIVES, given, ImageBlock(16, independent=True)).one_batch()) == 2


def test_each_normalize_is_measured_on_its_own_block_and_undone():
    pairs = [(noise(8, 8, seed), noise(8, 8, seed + 9, 1)[..., 0] // 4) for seed in range(6)]
    dls = built(pairs, ImageBlock(8), ImageBlock(8, "L", batch_tfms=Normalize()), batch_tfms=Normalize())
    batch = dls.valid.one_batch()
    for member in batch:
        assert (float(member.mean()), float(member.std())) == pytest.approx((0, 1), abs=0.01)
    assert all(map(np.array_equal, dls.decode_batch(batch)[0], pairs[0]))


def test_a_mask_follows_its_images_own_list():
    pairs = [(image, (image[..., 0] > 127).astype(np.uint8)) for image in PHOTOS]
    x, mask = built(
        pairs, ImageBlock(item_tfms=RandomCrop(24), batch_tfms=Flip()), MaskBlock(["a", "b"])
    ).one_batch()
    assert torch.equal(mask, (x[:, 0] > 0.5).long())


@pytest.mark.parametrize("workers", [0, 2])
def test_blocks_that_read_one_file_decode_it_once(workers, tmp_path, monkeypatch):
    files = sorted(write_photos(tmp_path, 4).rglob("*.jpg"))
    large, small = ImageBlock(item_tfms=Resize(32)), ImageBlock(views=2, item_tfms=RandomResizedCrop(8))
    block = DataBlock((large, small), n_inp=2, splitter=twice)
    dls = block.dataloaders([(file, file) for file in files] * 2, bs=4, cache=False, num_workers=workers)
    decoded, decode = [], ImageDecoder.decode
    monkeypatch.setattr(
        ImageDecoder, "decode", lambda *given: decoded.append(given[1].name) or decode(*given)
    )
    assert [member.shape[-1] for member in dls.one_batch()] == [32, 8, 8]
    assert sorted(decoded) == list(map(str, files))


def test_own_lists_are_saved(tmp_path):
    own = ImageBlock(
        item_tfms=[v2.ColorJitter(0.3), Resize(16), invert], batch_tfms=[TrainOnly(abs), Normalize()]
    )
    dls = built([(photo, "cat") for photo in PHOTOS], own, CategoryBlock)
    with pytest.warns(Warning, match="invert in item_tfms"):
        dls.save(tmp_path / "dls.json")
    loaded = blocks.load(tmp_path / "dls.json", functions={"invert": invert})
    assert torch.equal(loaded.test_dl(PHOTOS, bs=8, device="cpu").one_batch()[0], dls.valid.one_batch()[0])


def test_summary_follows_each_blocks_lists(capsys):
    given = ImageBlock(item_tfms=Resize(16), batch_tfms=[Flip(), Normalize()])
    DataBlock((given, ImageBlock), item_tfms=Resize(32), batch_tfms=Flip()).summary(NEGATIVES)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Resize of blocks[0] image uint8 [3, 16, 16]" in lines
    assert any(
        line.startswith("Normalize of blocks[0] image float32 [4, 3, 16, 16], from -") for line in lines
    )


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: ImageBlock(batch_tfms=BatchMix()), "BatchMix works on the whole batch"),
        (lambda: ImageBlock(batch_tfms=Resize(8)), "Move it to item_tfms"),
        (lambda: DataBlock((ImageBlock(item_tfms=[]), ImageBlock), item_tfms=Resize(8)), "Nothing fixes"),
        (
            lambda: DataBlock((ImageBlock(8, batch_tfms=Flip()), CategoryBlock), batch_tfms=Normalize()),
            "Normalize in the DataBlock's batch_tfms would do nothing",
        ),
    ],
)
def test_lists_that_cannot_work_are_refused_while_declaring(declare, message):
    with pytest.raises(DataError, match=message):
        declare()
