import io
import re

import cv2
import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps

from blocks.core.errors import DataError
from tests.pictures import encoded, load, noise, psnr, scene

END = b"\xff\xd9"
WHOLE = encoded(noise(128, 160, 3), "JPEG")
RESTARTING = encoded(noise(128, 160, 3), "JPEG", restart_marker_blocks=2)
PROGRESSIVE = encoded(noise(128, 160, 3), "JPEG", progressive=True)


def with_stray_header_bytes(file):
    at = file.index(b"\xff\xdb")
    return file[:at] + b"\0\0\0" + file[at:]


def with_zeroed_scan_parameters(file):
    at = file.index(b"\xff\xda") + 11
    return file[:at] + b"\0\0\0" + file[at + 3 :]


@pytest.mark.parametrize("folder", ["ants_bees", "large_photos"])
def test_reduced_decoding_is_close_to_a_full_decode_and_resize(data, folder):
    scores = []
    for file in (data / folder).rglob("*.jp*g"):
        with Image.open(file) as image:
            full = ImageOps.exif_transpose(image).convert("RGB")
        if min(full.size) >= 224:
            scores.append(psnr(load(file, (224, 224)), full.resize((224, 224), Image.Resampling.BILINEAR)))
    assert len(scores) >= 5
    assert np.median(scores) >= 40
    assert min(scores) >= 30


@pytest.mark.parametrize(("factor", "size"), [(2, (51, 67)), (4, (25, 33)), (8, (13, 17))])
def test_a_rounded_fraction_is_libjpegs_own_reduction_with_no_resize(factor, size):
    file = encoded(noise(101, 133, 3), "JPEG")
    flag = getattr(cv2, f"IMREAD_REDUCED_COLOR_{factor}")
    expected = cv2.imdecode(np.frombuffer(file, np.uint8), flag)[: size[0], : size[1], ::-1]
    pixels = load(file, size)
    assert psnr(pixels, expected) > 50
    assert pixels.flags.c_contiguous
    assert pixels.flags.writeable


@pytest.mark.parametrize("stored", [(1, 1), (2, 3), (7, 7), (1, 40), (9, 17)])
def test_a_tiny_jpeg_gives_every_size_up_to_its_own(stored):
    file = encoded(np.full((*stored, 3), 90, np.uint8), "JPEG")
    for height, width in np.ndindex(stored):
        np.testing.assert_array_equal(
            load(file, (height + 1, width + 1)), np.full((height + 1, width + 1, 3), 90)
        )


@pytest.mark.parametrize(
    "file",
    [
        WHOLE[:-2],
        WHOLE[:-2] + bytes(3000),
        WHOLE + b"trailing words",
        WHOLE[:-2] + b"some stray bytes here" + END,
        WHOLE[:-2] + bytes(5000) + END,
        with_stray_header_bytes(WHOLE),
        with_stray_header_bytes(WHOLE)[:-2],
        with_zeroed_scan_parameters(WHOLE),
        WHOLE.replace(b"JFIF\0\1", b"JFIF\0\3"),
        WHOLE[:-2] + b"\xff" * 300 + END,
        WHOLE[:-2] + b"stray \xff\x61 bytes" + END,
        RESTARTING[:-2],
        RESTARTING.replace(b"\xff\xd3", bytes(100) + b"\xff\xd3"),
        RESTARTING.replace(b"\xff\xd3", b"stray bytes here\xff\xd3"),
        with_stray_header_bytes(PROGRESSIVE) + b"a video \xff\xda follows",
    ],
    ids=range(15),
)
def test_a_harmless_flaw_changes_no_pixel(file):
    for size in (None, (16, 20)):
        np.testing.assert_array_equal(load(file, size), load(WHOLE, size))


HALF = len(WHOLE) // 2


@pytest.mark.parametrize(
    "file",
    [
        WHOLE[:HALF],
        WHOLE[:-200],
        WHOLE[:HALF] + END,
        WHOLE[:HALF] + bytes(10 * HALF),
        WHOLE[:HALF] + WHOLE[HALF + 2000 :],
        WHOLE[:1000] + bytes(4000) + WHOLE[1000:],
        with_stray_header_bytes(WHOLE)[:HALF],
        with_stray_header_bytes(WHOLE)[:HALF] + END,
        with_stray_header_bytes(WHOLE)[:HALF] + bytes(10 * HALF),
        with_zeroed_scan_parameters(WHOLE)[:HALF],
    ],
    ids=range(10),
)
def test_missing_data_is_refused_also_behind_a_harmless_flaw(file):
    for size in (None, (16, 20)):
        with pytest.raises(DataError, match="truncated or damaged"):
            load(file, size)


def with_hole(file, at, length):
    return file[:at] + bytes(length) + file[at + length :]


def with_stray_scan_bytes(file):
    return file.replace(b"\xff\xd0", b"stray bytes here\xff\xd0", 1)


@pytest.mark.parametrize("flaw", [bytes, with_stray_header_bytes, with_stray_scan_bytes])
def test_lost_intervals_are_refused_wherever_they_were(flaw):
    file = flaw(RESTARTING)
    starts = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7]", file)]
    for at in range(starts[1], len(file) - 3000, 97):
        for damaged in (
            with_hole(file, at, 512),
            with_hole(file, at, 2600),
            file[:at].ljust(len(file), b"\0"),
        ):
            with pytest.raises(DataError, match="truncated or damaged"):
                load(damaged)
    # Eight lost intervals leave the markers in order, and so does half of one.
    for damaged in (file[: starts[3]] + file[starts[11] :], file[: starts[5] - 150] + file[starts[5] :]):
        with pytest.raises(DataError, match="truncated or damaged"):
            load(damaged)


@pytest.mark.parametrize("flaw", [bytes, with_stray_header_bytes, with_zeroed_scan_parameters])
def test_a_zeroed_sector_is_refused_however_little_data_is_then_left_over(flaw):
    noticed = 0
    for at in range(1000, len(WHOLE) - 513, 61):
        try:
            simplejpeg.decode_jpeg(with_hole(WHOLE, at, 512))
        except ValueError:
            noticed += 1
            with pytest.raises(DataError, match="truncated or damaged"):
                load(flaw(with_hole(WHOLE, at, 512)))
    assert noticed > 100


def test_a_file_with_a_scan_per_component_needs_them_all():
    grey = encoded(noise(16, 16), "JPEG")
    frame, scan = grey.index(b"\xff\xc0"), grey.index(b"\xff\xda")
    three = b"\xff\xc0\0\x11" + grey[frame + 4 : frame + 9] + b"\3\1\x11\0\2\x11\0\3\x11\0"
    header = grey[:frame] + three + grey[frame + 13 : scan]
    scans = [grey[scan : scan + 5] + bytes([name]) + grey[scan + 6 : -2] for name in (1, 2, 3)]
    whole = header + b"".join(scans)
    np.testing.assert_array_equal(load(whole), Image.open(io.BytesIO(whole + END)))
    with pytest.raises(DataError, match="truncated or damaged"):
        load(header + scans[0] + scans[1])


@pytest.mark.parametrize("sampling", [0x11, 0x31])
def test_an_arithmetic_coded_file_may_run_out_but_needs_its_end_marker(sampling):
    # Its decoder takes any bytes, and goes on without a warning when they run out.
    file = bytearray(encoded(noise(8, 8), "JPEG"))
    frame = file.index(b"\xff\xc0")
    file[frame + 1], file[frame + 11] = 0xC9, sampling
    cut = bytes(file[: file.index(b"\xff\xda") + 12])
    np.testing.assert_array_equal(load(cut + END), Image.open(io.BytesIO(cut + END)).convert("RGB"))
    with pytest.raises(DataError, match="Premature end"):
        load(cut)


@pytest.mark.parametrize("flaw", [bytes, with_stray_header_bytes, with_stray_scan_bytes])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_cut_at_any_byte_is_refused_or_whole(options, flaw):
    file = flaw(encoded(scene(24, 32), "JPEG", **options))
    whole = load(file)
    refused = 0
    for end in range(file.index(b"\xff\xda"), len(file)):
        try:
            np.testing.assert_array_equal(load(file[:end]), whole, err_msg=f"cut at {end} of {len(file)}")
        except DataError:
            refused += 1
    assert refused > 100


def test_rare_chroma_sampling_is_read():
    file = bytearray(encoded(np.full((8, 8), 70, np.uint8), "JPEG"))
    file[file.index(b"\xff\xc0") + 11] = 0x31
    np.testing.assert_array_equal(load(file), Image.open(io.BytesIO(file)).convert("RGB"))
