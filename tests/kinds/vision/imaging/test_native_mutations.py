"""Seeded, hostile input for the compiled loops. `make sanitize` also catches what they touch out of bounds."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest

from blocks.kinds.vision.imaging import jpeg, kernels, native, png
from tests.pictures import encoded, needs_loops, noise, scene

pytestmark = needs_loops
TELLING_BYTES = [0, 1, 0x11, 0x21, 0x22, 0x7F, 0x80, 0xD0, 0xD9, 0xFE, 0xFF]


def mutated(file, header, random):
    file = bytearray(file)
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.integers(min(header, len(file)) if random.random() < 0.4 else len(file))
        length = int(random.integers(1, 40))
        match random.integers(7):
            case 0 | 1:
                file[at] ^= 1 << random.integers(8)
            case 2:
                file[at] = random.choice(TELLING_BYTES)
            case 3:
                file[at : at + length] = bytes([random.choice(TELLING_BYTES)]) * length
            case 4:
                file[at:at] = random.bytes(length)
            case 5:
                del file[at + 1 : at + 1 + length]
            case 6:
                file[at + 1 :] = b"\xff\xd9"[: random.integers(3)]
    return bytes(file)


def any_window(size, random):
    return tuple(slice(*np.sort(random.choice(side + 1, 2, replace=False)).tolist()) for side in size)


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize(
    "options", [{"quality": 10}, {"quality": 100}, {"optimize": True}, {"restart_marker_blocks": 3}], ids=str
)
def test_a_mutated_jpeg_is_declined_or_gives_libjpegs_pixels(subsampling, options, monkeypatch):
    random = np.random.default_rng(1)
    sound = encoded(
        scene(19, 259) // 4 * 3 + noise(19, 259, 3) // 4, "JPEG", subsampling=subsampling, **options
    )
    size_at, taken = sound.index(b"\xff\xc0") + 5, []
    for _ in range(2000):
        file, factor = mutated(sound, sound.index(b"\xff\xda") + 14, random), int(random.choice([1, 2, 4, 8]))
        # The decoder goes on only if the output has the size that the file claims.
        size = tuple(int.from_bytes(file[at : at + 2]) or 1 for at in (size_at, size_at + 2))
        if size[0] * size[1] < 2**22:
            pixels = np.empty((*jpeg.scaled_size(size, factor), 3), np.uint8)
            part = pixels.copy()
            rows, columns = any_window(pixels.shape[:2], random)
            is_taken = native.LOOPS.decode_jpeg(file, factor, pixels)
            is_part_taken = native.LOOPS.decode_jpeg(
                file, factor, part, rows.start, rows.stop, columns.start, columns.stop
            )
            assert is_part_taken or not is_taken
            if is_taken and min(size) >= 8:
                taken.append((file, size, factor, ..., pixels))
            if is_part_taken and min(size) >= 8:
                taken.append((file, size, factor, (rows, columns), part))
    assert len(taken) > 50
    monkeypatch.setattr(native, "LOOPS", None)
    for file, size, factor, window, pixels in taken:
        # This raises for a damaged file, wherever the damage lies.
        assert np.array_equal(pixels[window], jpeg.decode_jpeg(file, size, factor, grey=False)[window])


def test_resizing_stays_within_its_arrays_for_any_shape_and_step():
    random = np.random.default_rng(2)
    for _ in range(3000):
        old, new = (2 ** random.uniform(0, 7.5, (2, 2))).astype(int)
        # No margin, so that a step past any edge leaves the allocation.
        pixels = np.full((*old, 3), (7, 130, 255), np.uint8)[:: random.choice([1, -1])]
        out = np.zeros((*new, 3), np.uint8)
        is_true = random.random() < 0.5
        wrong_by = random.choice([1e-300, 1e-3, 0.5, 0.99, 1.01, 3, 1e3, 1e18, 1e300], 2)
        native.LOOPS.resize(
            pixels, out, *(old / new * (1 if is_true else wrong_by)), is_true and random.random() < 0.5
        )
        if is_true:
            assert np.abs(out - np.array([7, 130, 255])).max() <= 1


def test_any_part_of_a_resize_equals_that_of_the_whole_mirrored_or_as_floats():
    random = np.random.default_rng(3)
    tables = random.random((3, 256), np.float32)
    for _ in range(600):
        old, new = (2 ** random.uniform(0, 7.5, (2, 2))).astype(int).tolist()
        pixels, mode = random.integers(0, 256, (*old, 3), np.uint8), random.choice(["bilinear", "bicubic"])
        whole, window = kernels.resize(pixels, tuple(new), mode), any_window(new, random)
        assert np.array_equal(kernels.resize(pixels, tuple(new), mode, window=window), whole[window])
        assert np.array_equal(kernels.resize_and_mirror(pixels, tuple(new), mode, True), whole[:, ::-1])
        out, step = np.empty((3, *new), np.float32), random.choice([1, -1])
        kernels.resize_and_look_up(pixels, mode, bool(step < 0), tables, out)
        assert np.array_equal(out, [tables[each][whole[:, ::step, each]] for each in range(3)])


def test_a_warp_is_declined_or_equals_opencvs_for_any_matrix_and_margins():
    random, taken = np.random.default_rng(4), 0
    tables = np.tile(np.arange(256, dtype=np.float32), (3, 1))
    for _ in range(1500):
        pixels = random.integers(0, 256, (*random.integers(1, 40, 2), 3), np.uint8)[:: random.choice([1, -1])]
        margins, pad_mode = (
            random.choice([0, 1, 20, 45, 45], 4).tolist(),
            random.choice(["zeros", "border", "reflection"]),
        )
        matrix = np.array([[1, 0, 8.0], [0, 1, 8], [0, 0, 1]]) * random.choice([1, -1, 2.5])
        matrix[:2] += random.normal(size=(2, 3)) * (0.1, 0.1, 5) * (random.random() < 0.9)
        matrix[2, :2] = random.normal(size=2) * random.choice([0, 0.002])
        if random.random() < 0.2:
            matrix[tuple(random.integers(3, size=2))] = random.choice(
                [np.nan, np.inf, 1e10, -1e10, 1e-30, 1e300]
            )
        out, fill = np.empty((3, random.integers(1, 40), 32), np.float32), (7, 130, 250)
        with np.errstate(invalid="ignore"):
            is_taken = kernels._compiled_warp(pixels, margins, matrix, pad_mode, fill, tables, out)
        if is_taken:
            padded = kernels.pad(pixels, margins, pad_mode, fill)
            expected = kernels.warp(padded, matrix, out.shape[1:], "bilinear", pad_mode, fill)
            # Where OpenCV rounds otherwise, as version 4 does to 1/32 pixel, the compiled warp is left unused.
            assert abs(out.transpose(1, 2, 0) - expected).max() <= (
                0 if kernels._warps_like_opencv(pad_mode) else 9
            )
        taken += is_taken
    assert 200 < taken < 1200


def test_sliding_rows_equals_numpy_for_any_starts(monkeypatch):
    random = np.random.default_rng(7)
    for _ in range(500):
        height, width = random.integers(1, 40, 2)
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)[:: random.choice([1, -1])]
        starts, weights = random.integers(-90, 90, height), random.normal(0.25, 0.4, (height, 4)).astype("f")
        compiled = kernels.slide_rows(pixels, starts, weights, (7, 130, 250))
        with monkeypatch.context() as patch:
            patch.setattr(native, "LOOPS", None)
            assert np.array_equal(compiled, kernels.slide_rows(pixels, starts, weights, (7, 130, 250)))
    whole = np.full((2, 4), 0.25, "f")
    assert (kernels.slide_rows(noise(2, 5, 3), np.array([-(2**31), 2**31 - 1]), whole, 9) == 9).all()


def png_file(size, channels, stream, extra=()):
    header = struct.pack(">IIBB3x", size[1], size[0], 8, channels - 1)
    chunks = [b"IHDR" + header, b"IDAT" + stream[:9], *extra, b"IDAT" + stream[9:], b"IEND"]
    framed = ((len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def filtered_rows(size, channels, random):
    # Small differences make Paeth's ties, and large ones wrap round.
    rows = random.integers(0, random.choice([3, 256]), (size[0], 1 + size[1] * channels), np.uint8)
    rows[:, 0] = random.choice([0, 1, 2, 3, 4, 4], size[0])
    return rows.tobytes()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_png_gives_libspngs_pixels_and_a_mutated_one_does_or_is_declined(channels):
    random = np.random.default_rng(5)
    for _ in range(600):
        size = tuple(random.integers(1, 70, 2).tolist())
        stream = zlib.compress(rows := filtered_rows(size, channels, random), 1)
        sound = png_file(size, channels, stream)
        assert png.decode_usual_png(sound, size, channels) is not None
        for file in (
            sound,
            mutated(sound, 33, random),
            png_file(size, channels, mutated(stream, 2, random)),
            png_file(size, channels, zlib.compress(mutated(rows, 1, random), 1)),
        ):
            if (pixels := png.decode_usual_png(file, size, channels)) is not None:
                assert np.array_equal(pixels, np.atleast_3d(imagecodecs.spng_decode(file)))


def test_a_png_with_a_flaw_is_declined():
    rows = filtered_rows((5, 7), 3, np.random.default_rng(6))
    stream = zlib.compress(rows)
    sound = png_file((5, 7), 3, stream)
    flawed = [
        png_file((5, 7), 3, stream, [b"tEXtbetween\0two"]),
        png_file((5, 7), 3, stream[:-1] + bytes([stream[-1] ^ 1])),
        *(png_file((5, 7), 3, zlib.compress(each)) for each in (rows[:-1], rows + b"\0", b"\5" + rows[1:])),
        *(sound[:end] for end in range(len(sound))),
        *(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in range(len(sound))),
    ]
    assert [file for file in flawed if png.decode_usual_png(file, (5, 7), 3) is not None] == []
