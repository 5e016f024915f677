"""The compiled decoder gives libjpeg-turbo's pixels, or declines."""

import io
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from blocks.core.errors import DataError
from blocks.kinds.vision.imaging import jpeg, native
from tests.pictures import encoded, load, needs_loops, noise, scene

pytestmark = needs_loops
FACTORS = (1, 2, 4, 8)
SAMPLINGS = ("4:4:4", "4:2:2", "4:2:0")
CONTENTS = {
    "noise": lambda *size: noise(*size, 3),
    "extremes": lambda *size: noise(*size, 3) // 128 * 255,
    "smooth": scene,
    "grainy": lambda *size: scene(*size) // 8 * 7 + noise(*size, 3) // 8,
    "flat": lambda *size: np.full((*size, 3), (250, 3, 90), np.uint8),
}
SIZE = (70, 300)
PHOTO = CONTENTS["grainy"](*SIZE)
PLAIN = encoded(PHOTO, "JPEG", quality=95)


def compiled(file, size, factor=1):
    pixels = np.empty((*jpeg.scaled_size(size, factor), 3), np.uint8)
    return pixels if native.LOOPS.decode_jpeg(file, factor, pixels) else None


def by_libjpeg(file, size, factor=1):
    height, width = jpeg.scaled_size(size, factor)
    return simplejpeg.decode_jpeg(file, min_height=height, min_width=width)


def by_pillow(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def by_opencv(sampling):
    return cv2.imencode(".jpg", PHOTO, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling])[1].tobytes()


def with_segment(file, marker, body):
    return file[:2] + bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body + file[2:]


def without_jfif(file):
    return file[:2] + file[4 + int.from_bytes(file[4:6]) :]


def with_rgb_ids(file):
    named = bytearray(without_jfif(file))
    frame, scan = named.index(b"\xff\xc0"), named.index(b"\xff\xda")
    named[frame + 10 : frame + 19 : 3] = named[scan + 5 : scan + 11 : 2] = b"RGB"
    return bytes(named)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    factor=st.sampled_from(FACTORS),
    height=st.integers(8, 90),
    more_width=st.integers(0, 140),
    content=st.sampled_from(sorted(CONTENTS)),
    options=st.fixed_dictionaries(
        {
            "quality": st.integers(1, 100) | st.just(100),
            "subsampling": st.sampled_from(SAMPLINGS),
            "optimize": st.booleans(),
            "restart_marker_blocks": st.sampled_from([0, 0, 1, 3, 40]),
        }
    ),
)
def test_a_usual_jpeg_equals_libjpeg_bit_for_bit(factor, height, more_width, content, options):
    size = (height, 32 * factor + more_width)
    # With `optimize`, Pillow needs room for the whole file, and guesses too little for noise.
    with patch("PIL.ImageFile.MAXBLOCK", 1 << 20):
        file = encoded(CONTENTS[content](*size), "JPEG", **options)
    assert np.array_equal(compiled(file, size, factor), by_libjpeg(file, size, factor))


@pytest.mark.parametrize("subsampling", SAMPLINGS)
@pytest.mark.parametrize("height", [1, 2, 3, 15, 16, 17])
def test_the_first_and_last_rows_equal_pillows(height, subsampling):
    file = encoded(noise(height, 33, 3), "JPEG", subsampling=subsampling)
    assert np.array_equal(compiled(file, (height, 33)), by_pillow(file))


@pytest.mark.parametrize("luma", [20, 128, 235])
def test_every_pair_of_chroma_values_gives_libjpegs_colour(luma):
    blueness, redness = np.indices((2048, 2048)) // 8
    planes = np.dstack([np.full_like(redness, luma), blueness, redness]).astype(np.uint8)
    file = encoded(Image.frombytes("YCbCr", (2048, 2048), planes), "JPEG", quality=100, subsampling="4:4:4")
    assert np.array_equal(compiled(file, (2048, 2048), 8), by_libjpeg(file, (2048, 2048), 8))


@pytest.mark.parametrize("folder", ["ants_bees", "large_photos", "exif", "voc_blood"])
def test_real_photos_are_taken_and_equal_libjpeg(data, folder):
    files = [file.read_bytes() for file in (data / folder).rglob("*.jp*g")]
    photos = [(file, simplejpeg.decode_jpeg_header(file)[:2]) for file in files if simplejpeg.is_jpeg(file)]
    assert len(photos) >= 5
    for file, size in photos:
        for factor in (factor for factor in FACTORS if size[1] >= 32 * factor):
            assert np.array_equal(compiled(file, size, factor), by_libjpeg(file, size, factor))


@pytest.mark.parametrize(
    "file",
    [
        without_jfif(PLAIN),
        with_segment(PLAIN, 0xE1, b"a thumbnail " + encoded(scene(), "JPEG")),
        with_segment(without_jfif(PLAIN), 0xEE, b"Adobe\0d\0\0\0\0\1"),
        with_segment(PLAIN, 0xFE, b""),
        PLAIN + encoded(scene(), "JPEG"),
    ],
    ids=["no JFIF", "thumbnail", "Adobe YCbCr", "comment", "second picture"],
)
def test_what_cameras_and_editors_add_is_passed_over(file):
    assert np.array_equal(compiled(file, SIZE), by_pillow(PLAIN))


@pytest.mark.parametrize(
    "file",
    [
        encoded(PHOTO, "JPEG", progressive=True, quality=95),
        encoded(PHOTO[..., 0], "JPEG", quality=95),
        encoded(PHOTO, "JPEG", keep_rgb=True),
        encoded(PHOTO, "JPEG", qtables=[[1] * 63 + [300]] * 2),
        with_rgb_ids(PLAIN),
        with_segment(without_jfif(PLAIN), 0xEE, b"Adobe\0d\0\0\0\0\0"),
        by_opencv(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
        by_opencv(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
        PLAIN[:-2],
    ],
    ids=["progressive", "grey", "RGB", "16-bit steps", "RGB ids", "Adobe RGB", "4:1:1", "4:4:0", "no end"],
)
def test_any_other_jpeg_is_left_to_libjpeg(file):
    assert compiled(file, SIZE) is None
    assert np.array_equal(load(file), by_pillow(file + b"\xff\xd9"))


def test_a_loader_uses_the_compiled_decoder(monkeypatch):
    monkeypatch.delattr(simplejpeg, "decode_jpeg")
    assert np.array_equal(load(PLAIN), by_pillow(PLAIN))


@pytest.mark.parametrize("size", [(69, 300), (71, 300), (70, 299), (70, 301), (300, 70)])
def test_a_file_of_another_size_is_declined(size):
    assert compiled(PLAIN, size) is None


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}])
def test_a_file_cut_at_any_byte_is_declined(options):
    file = encoded(scene(24, 40), "JPEG", **options)
    taken = [end for end in range(len(file) + 1) if compiled(file[:end], (24, 40)) is not None]
    assert taken == [len(file)]


def test_restart_markers_out_of_order_are_refused():
    file = encoded(PHOTO, "JPEG", quality=95, restart_marker_rows=1).replace(b"\xff\xd1", b"\xff\xd2")
    with pytest.raises(DataError, match="truncated or damaged"):
        load(file)


@pytest.mark.parametrize("subsampling", SAMPLINGS)
@pytest.mark.parametrize("options", [{"optimize": True}, {"restart_marker_blocks": 5, "quality": 98}])
def test_a_damaged_file_is_taken_only_where_libjpeg_gives_the_same(subsampling, options, monkeypatch):
    size, random = (20, 260), np.random.default_rng(0)
    sound = encoded(PHOTO[: size[0], : size[1]], "JPEG", subsampling=subsampling, **options)
    taken = []
    for attempt in range(2000):
        at = random.integers(len(sound) if attempt % 2 else sound.index(b"\xff\xda") + 14)
        file = sound[:at] + random.bytes(random.choice([0, 1, 1, 1, 2])) + sound[at + 1 :]
        factor = int(random.choice(FACTORS))
        if (pixels := compiled(file, size, factor)) is not None:
            taken.append((file, factor, pixels))
    assert 100 < len(taken) < 1500
    monkeypatch.setattr(native, "LOOPS", None)
    for file, factor, pixels in taken:
        assert np.array_equal(pixels, jpeg.decode_jpeg(file, size, factor, grey=False))
