import runpy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks import Flip, ImageDataLoaders, Normalize, RandomResizedCrop, Resize, aug_transforms
from blocks.io import cache
from blocks.kinds.vision.imaging import native
from blocks.kinds.vision.imaging.decode import ImageDecoder
from blocks.kinds.vision.imaging.header import read_header
from blocks.kinds.vision.imaging.kernels import look_up, resize
from blocks.kinds.vision.imaging.source import as_picture
from tests.pictures import encoded, needs_loops

pytestmark = needs_loops
UNMOVED, TABLES = np.eye(3).tolist(), np.zeros((3, 256), "f")
sides = st.integers(1, 12) | st.integers(1, 300)
spare = st.sampled_from([0, 0.125, 0.5, 0.875])


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def test_the_loops_are_built_where_they_can_be():
    assert native.LOOPS


def test_an_environment_variable_keeps_the_extension_from_being_loaded(monkeypatch):
    monkeypatch.setenv("BLOCKS_NATIVE", "0")
    assert runpy.run_path(native.__file__)["LOOPS"] is None


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.tuples(sides, sides), st.tuples(sides, sides), st.none() | st.tuples(spare, spare))
def test_resizing_a_crop_equals_torch_bit_for_bit(old, new, unused):
    crop = noise(old[0] + 2, old[1] + 3, 3)[2:, 3:]
    covers = unused and (old[0] - unused[0], old[1] - unused[1])
    scales = covers and (new[0] / covers[0], new[1] / covers[1])
    batch = torch.from_numpy(crop.copy()).permute(2, 0, 1)[None]
    expected = torch._C._nn._upsample_bilinear2d_aa(batch, new, False, *scales or ())
    assert np.array_equal(resize(crop, new, covers=covers), expected[0].permute(1, 2, 0))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.tuples(sides, sides), st.tuples(sides, sides))
def test_a_bicubic_resize_equals_torch_bit_for_bit(old, new):
    crop = noise(old[0] + 2, old[1] + 3, 3)[2:, 3:]
    batch = torch.from_numpy(crop.copy()).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(batch, new, mode="bicubic", antialias=True)
    assert np.array_equal(resize(crop, new, "bicubic"), expected[0].permute(1, 2, 0))


@pytest.mark.parametrize("channels", [1, 3, 7])
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x[1:, 2:], lambda x: x[::-1, ::-2], lambda x: x.transpose(1, 0, 2)]
)
def test_looking_up_follows_any_strides(channels, view):
    pixels = view(noise(6, 11, channels))
    tables = np.random.default_rng(0).random((channels, 256), np.float32)
    out = np.empty((channels, *pixels.shape[:2]), np.float32)
    look_up(pixels, tables, out)
    assert np.array_equal(out, [tables[each][pixels[..., each]] for each in range(channels)])


@pytest.mark.parametrize("offset", [0, 4, 16])
def test_looking_up_a_large_picture_fills_planes_at_any_address_and_no_more(offset):
    pixels, tables = noise(130, 136, 3), np.random.default_rng(0).random((3, 256), np.float32)
    memory = np.zeros(4 * pixels.size + 128, np.uint8)
    out = memory[-memory.ctypes.data % 64 + offset :][: 4 * pixels.size].view("f").reshape(3, 130, 136)
    look_up(pixels, tables, out)
    assert np.array_equal(out, [tables[each][pixels[..., each]] for each in range(3)])
    out[:] = 0
    assert not memory.any()


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_part_of_a_photo_equals_that_part_of_libjpegs_whole(subsampling, orientation, monkeypatch):
    random, decoder = np.random.default_rng(orientation), ImageDecoder("RGB", 3)
    picture = as_picture(
        encoded(noise(83, 275, 3), "JPEG", subsampling=subsampling, quality=60 + 5 * orientation)
    )
    header = read_header(picture)._replace(orientation=orientation)
    for divisor in (1, 1.01, 1.7, 2, 3.3, 4, 8, 11):
        size = tuple(int(side / divisor + 0.5) for side in header.size)
        with monkeypatch.context() as patch:
            patch.setattr(native, "LOOPS", None)
            whole = decoder.decode(picture, header, size)
        for _ in range(12):
            window = tuple(
                slice(*sorted(random.choice(side + 1, 2, replace=False).tolist())) for side in size
            )
            assert np.array_equal(decoder.decode_part(picture, header, size, window), whole[window])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("decode_jpeg", (b"", 3, noise(4, 4, 3))),
        ("decode_jpeg", (b"", 1, noise(4, 4, 1))),
        ("decode_jpeg", (b"", 1, noise(4, 4, 3), 4, 9, 0, 4)),
        ("decode_jpeg", (b"", 1, noise(4, 4, 3), 0, 4, -1, 4)),
        ("slide_rows", (noise(4, 4, 3), np.zeros(3, "i"), np.zeros((4, 4), "f"), (0, 0, 0), noise(4, 4, 3))),
        ("slide_rows", (noise(4, 4, 3), np.zeros(4, "i"), np.zeros((4, 4), "f"), (0, 0, 0), noise(4, 3, 3))),
        ("unfilter_png", (bytes(84), noise(4, 4, 5))),
        ("warp", (noise(4, 4, 3), UNMOVED, [0] * 4, 0, (0, 0, 0), TABLES, np.zeros((3, 2, 7), "f"))),
        ("warp", (noise(4, 4, 3), UNMOVED, [0, 0, -1, 0], 0, (0, 0, 0), TABLES, np.zeros((3, 2, 8), "f"))),
        ("warp", (noise(4, 4, 3), UNMOVED, [0] * 4, 3, (0, 0, 0), TABLES, np.zeros((3, 2, 8), "f"))),
        ("resize", (noise(4, 4, 3), noise(2, 2, 3), 2, 2, False, False, None, (2, 2), (0, 1))),
        ("resize", (noise(4, 4, 3), np.zeros((2, 2, 2), "f"), 2, 2, False, False, np.zeros((3, 256), "f"))),
        ("resize", (noise(4, 4, 1), noise(2, 2, 3), 2, 2)),
        ("resize", (noise(4, 4, 3)[:, ::-1], noise(2, 2, 3), 2, 2)),
        ("resize", (noise(4, 4, 3), noise(0, 2, 3), 2, 2)),
        ("resize", (noise(4, 4, 3), noise(2, 2, 3), float("nan"), 2)),
        ("resize", (noise(4, 4, 3), noise(2, 2, 3), 3, 2, True)),
        ("look_up", (noise(4, 4, 3), np.zeros((3, 255), "f"), np.zeros((3, 4, 4), "f"))),
        ("look_up", (noise(4, 4, 3), np.zeros((3, 256), "d"), np.zeros((3, 4, 4), "f"))),
        ("look_up", (noise(4, 4, 3), np.zeros((3, 256), "f"), np.zeros((3, 4, 3), "f"))),
    ],
)
def test_arrays_that_do_not_fit_are_refused_before_any_is_touched(name, arguments):
    with pytest.raises(ValueError, match="Expected"):
        getattr(native.LOOPS, name)(*arguments)


@pytest.mark.parametrize("warps", [False, True])
@pytest.mark.parametrize("item_tfm", [RandomResizedCrop(32), Resize(40)])
def test_batches_are_the_same_without_the_loops(item_tfm, warps, tmp_path, monkeypatch):
    from PIL import Image

    files = [tmp_path / f"{index}.jpg" for index in range(6)]
    for index, file in enumerate(files):
        Image.fromarray(noise(45 + 37 * index, 211, 3)).save(file)

    def first_batch():
        batch_tfms = [
            *(aug_transforms(size=32) if warps else [Flip()]),
            Normalize.from_stats([0.4] * 3, [0.2] * 3),
        ]
        dls = ImageDataLoaders.from_lists(
            tmp_path, files, list("ababab"), valid_pct=0, item_tfms=item_tfm, batch_tfms=batch_tfms, seed=1
        )
        return dls.one_batch()[0]

    compiled = first_batch()
    monkeypatch.setattr(native, "LOOPS", None)
    assert torch.equal(first_batch(), compiled)


def test_crops_are_the_same_whether_the_cache_is_off_full_or_used(tmp_path, monkeypatch):
    files = [tmp_path / f"{index}.jpg" for index in range(6)]
    for index, file in enumerate(files):
        file.write_bytes(encoded(noise(90 + 37 * index, 211, 3), "JPEG"))

    def batch(choice):
        options = {"valid_pct": 0, "item_tfms": RandomResizedCrop(32), "seed": 1, "cache": choice}
        return ImageDataLoaders.from_lists(tmp_path, files, list("ababab"), **options).one_batch()[0]

    of_whole_photos = batch("auto")
    assert torch.equal(batch(False), of_whole_photos)
    monkeypatch.setattr(cache, "BUDGET", cache.Budget(0))
    assert torch.equal(batch("auto"), of_whole_photos)
