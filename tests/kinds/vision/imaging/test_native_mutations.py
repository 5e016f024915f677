"""Seeded, hostile input for the compiled loops. `make sanitize` also catches what they touch out of bounds."""

import numpy as np
import pytest

from blocks.kinds.vision.imaging import jpeg, native
from tests.pictures import encoded, needs_loops, noise, scene

pytestmark = needs_loops
TELLING_BYTES = [0, 1, 0x11, 0x21, 0x22, 0x7F, 0x80, 0xD0, 0xD9, 0xFE, 0xFF]


def mutated(file, random):
    file, header = bytearray(file), file.index(b"\xff\xda") + 14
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
    for _ in range(4000):
        file, factor = mutated(sound, random), int(random.choice([1, 2, 4, 8]))
        # The decoder goes on only if the output has the size that the file claims.
        size = tuple(int.from_bytes(file[at : at + 2]) or 1 for at in (size_at, size_at + 2))
        if size[0] * size[1] < 2**22:
            pixels = np.empty((*jpeg.scaled_size(size, factor), 3), np.uint8)
            if native.LOOPS.decode_jpeg(file, factor, pixels) and min(size) >= 8:
                taken.append((file, size, factor, pixels))
    assert len(taken) > 50
    monkeypatch.setattr(native, "LOOPS", None)
    for file, size, factor, pixels in taken:
        assert np.array_equal(pixels, jpeg.decode_jpeg(file, size, factor, grey=False))


def test_resizing_stays_within_its_arrays_for_any_shape_and_step():
    random = np.random.default_rng(2)
    for _ in range(6000):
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
