import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import imagecodecs
import numpy as np
import png
import pytest
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from blocks.core.errors import DataError
from blocks.io.places import as_blob
from blocks.kinds.vision.imaging.decode import decode_stored
from blocks.kinds.vision.imaging.header import read_header
from blocks.kinds.vision.imaging.source import pillow_limit
from tests.pictures import claiming, encoded, load, noise, oriented, packed_tiff, psnr, scene, tiff


def header_of(file, **options):
    return read_header(as_blob(file), **options)


def test_pngsuite_has_the_colours_that_pypng_finds(data):
    files = sorted((data / "pngsuite").rglob("*.png"))
    assert len(files) == 161
    for file in files:
        stored, info = stored_by_pypng(file)
        full = 2 ** info["bitdepth"] - 1
        if is_indexed(info):
            unit = np.array([(*entry, 255)[:4] for entry in info["palette"]])[stored[..., 0]] / 255
            colours, alpha = unit[..., :3], unit[..., 3:]
        elif info["alpha"]:
            colours, alpha = stored[..., :-1] / full, stored[..., -1:] / full
        else:
            colours, alpha = stored / full, (stored != info.get("transparent", -1)).any(2, keepdims=True)
        colours = np.broadcast_to(colours, (*stored.shape[:2], 3))
        for mode, expected in (
            ("RGB", colours * alpha + 1 - alpha),
            ("RGBA", np.dstack([colours, alpha])),
            ("L", (colours * alpha + 1 - alpha) @ np.array([[0.299], [0.587], [0.114]])),
        ):
            pixels = load(file, mode=mode)
            assert pixels.dtype == (np.float32 if full > 255 else np.uint8), file
            scale, step = (1, 1e-6) if full > 255 else (255, 1 if mode == "L" else 0.5)
            np.testing.assert_allclose(pixels, expected * scale, 0, step, err_msg=f"{file.name} as {mode}")
        assert load(file, mode=None).shape[2] == header_of(file).channels, file


def test_pngsuite_has_the_stored_values_that_pypng_finds(data):
    for file in (data / "pngsuite").rglob("*.png"):
        np.testing.assert_array_equal(decode_stored(file), stored_by_pypng(file)[0], err_msg=file.name)


def stored_by_pypng(file):
    width, height, rows, info = png.Reader(bytes=file.read_bytes()).read()
    return np.array([list(row) for row in rows]).reshape(height, width, -1), info


def is_indexed(info):
    return info["planes"] == 1 and not info["greyscale"]


def test_photos_in_every_orientation_are_upright(data):
    files = sorted((data / "exif").glob("*.jpg"))
    assert len(files) == 9
    for file in files:
        with Image.open(file) as image:
            expected = ImageOps.exif_transpose(image).convert("RGB")
        assert header_of(file).size == (expected.height, expected.width) == (1200, 1800)
        assert psnr(load(file), expected) > 55
        assert psnr(load(file, (100, 120)), expected.resize((120, 100), Image.Resampling.BILINEAR)) > 38


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("PNG", "RGB", {}),
        ("PNG", "RGBA", {}),
        ("WEBP", "RGB", {"lossless": True}),
        ("TIFF", "RGB", {}),
        ("TIFF", "CMYK", {}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    ],
)
def test_orientation_is_applied_once_or_not_at_all(orientation, format, mode, options):
    stored = Image.fromarray(scene(6, 9))
    file = encoded(stored.convert(mode), format, exif=oriented(orientation), **options)
    stored.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(stored)
    np.testing.assert_array_equal(load(file), expected)
    np.testing.assert_array_equal(load(Image.open(io.BytesIO(file))), expected)
    np.testing.assert_array_equal(load(file, exif=False), stored)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_lzw_tiff_is_turned_once(orientation):
    stored = Image.fromarray(noise(6, 9, dtype=np.uint16))
    file = encoded(stored, "TIFF", exif=oriented(orientation), compression="tiff_lzw")
    stored.getexif()[274] = orientation
    np.testing.assert_array_equal(decode_stored(file)[..., 0], ImageOps.exif_transpose(stored))


def test_unreadable_exif_leaves_the_picture_as_stored():
    assert psnr(load(encoded(scene(), "JPEG", quality=95, exif=b"Exif\0\0nonsense")), scene()) > 35


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("PNG", "P", {}),
        ("PNG", "1", {}),
        ("GIF", "P", {}),
        ("BMP", "RGB", {}),
        ("PPM", "RGB", {}),
        ("WEBP", "RGB", {}),
        ("TIFF", "P", {}),
        ("TIFF", "1", {"compression": "group4"}),
        ("TIFF", "L", {"compression": "packbits"}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "RGBA", {"compression": "tiff_adobe_deflate"}),
    ],
)
def test_a_format_gives_pillows_colours_whatever_the_file_is_called(tmp_path, format, mode, options):
    file = tmp_path / "picture.jpg"
    file.write_bytes(encoded(Image.fromarray(scene()).convert(mode), format, **options))
    with Image.open(file) as image:
        assert psnr(load(file), image.convert("RGB")) > 48
        assert psnr(load(file, mode="L")[..., 0], image.convert("L")) > 45
    assert load(file, (12, 16), mode="RGBA").shape == (12, 16, 4)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_scale_to_one_and_are_not_clipped(format):
    pixels = load(encoded(np.array([[0, 1000, 30000, 65535]], np.uint16), format), mode="L")
    np.testing.assert_allclose(pixels.ravel(), [0, 0.015259, 0.457771, 1], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib", "predictor": True}])
def test_a_deep_colour_tiff_keeps_every_bit(options):
    stored = noise(5, 7, 3, dtype=np.uint16)
    np.testing.assert_array_equal(np.rint(load(tiff(stored, **options)) * 65535), stored)


@pytest.mark.parametrize("extension", [".tiff", ".ppm"])
def test_deep_colour_as_opencv_saves_it_keeps_every_bit(extension):
    stored = noise(5, 7, 3, dtype=np.uint16)
    file = cv2.imencode(extension, stored[..., ::-1])[1].tobytes()
    np.testing.assert_array_equal(np.rint(load(file) * 65535), stored)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "tiff_lzw"}, {"compression": "tiff_adobe_deflate", "tiffinfo": {317: 3}}]
)
def test_a_float_tiff_keeps_its_values(options):
    stored = np.array([[-3.5, 0.1, 1200.25]], np.float32)
    file = encoded(stored, "TIFF", **options)
    np.testing.assert_array_equal(load(file, mode=None)[..., 0], stored)


@pytest.mark.parametrize("planar", [False, True])
def test_a_tiff_of_many_bands_keeps_them_all(planar):
    stored = noise(6, 7, 13, dtype=np.uint16)
    file = tiff(
        stored.transpose(2, 0, 1) if planar else stored,
        photometric="minisblack",
        planarconfig="separate" if planar else "contig",
    )
    np.testing.assert_array_equal(np.rint(load(file, mode=None) * 65535), stored)
    with pytest.raises(DataError, match=r"13 channels.*mode=None"):
        load(file)


@pytest.mark.parametrize(
    ("axes", "options"), [((0, 1, 2), {}), ((2, 0, 1), {}), ((2, 0, 1), {"imagej": True})]
)
def test_bands_saved_as_pages_are_not_cut_to_the_first(axes, options):
    stored = noise(18, 19, 5)
    file = tiff(stored.transpose(axes), **options)
    np.testing.assert_array_equal(load(file, mode=None), stored)
    with pytest.raises(DataError):
        load(file[: len(file) // 3], mode=None)


def test_a_stack_of_colour_pictures_is_refused():
    with pytest.raises(DataError, match=r"\(5, 8, 9, 3\).*reader="):
        load(tiff(noise(5, 8, 9, 3)))


def test_a_fourth_band_is_not_taken_for_alpha():
    file = tiff(noise(6, 7, 4), photometric="rgb", extrasamples=["unspecified"])
    with pytest.raises(DataError, match=r"4 channels.*mode=None"):
        load(file)


def test_signed_values_need_a_range_and_are_not_clipped_to_it():
    file = tiff(np.array([[-1000, 0, 1000, 3000]], np.int16))
    with pytest.raises(DataError, match=r"signed.*value_range="):
        load(file)
    assert load(file, mode="L", value_range=(-1000, 1000)).ravel().tolist() == [0, 0.5, 1, 2]


@pytest.mark.parametrize(("dtype", "order"), [(np.int16, [0]), (np.uint16, [2, 1, 0, 3])])
def test_an_lzw_tiff_keeps_signs_and_a_fourth_channel(dtype, order):
    stored = noise(5, 6, len(order), dtype=np.uint16).astype(dtype)
    file = cv2.imencode(".tiff", stored[..., order], [cv2.IMWRITE_TIFF_COMPRESSION, 5])[1].tobytes()
    np.testing.assert_array_equal(decode_stored(file), stored, strict=True)


def test_a_range_applies_to_jpeg_too():
    file = encoded(np.full((8, 8, 3), 100, np.uint8), "JPEG")
    np.testing.assert_allclose(load(file, value_range=(0, 200)), 0.5)


@pytest.mark.parametrize(
    ("format", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("TIFF", "RGBA"), ("GIF", "RGBA")]
)
def test_black_on_a_transparent_background_is_laid_on_white(format, mode):
    drawing = np.zeros((4, 4, 4), np.uint8)
    drawing[1, 2, 3] = 255
    expected = np.full((4, 4, 3), 255)
    expected[1, 2] = 0
    np.testing.assert_array_equal(load(encoded(Image.fromarray(drawing).convert(mode), format)), expected)


def test_an_opaque_gif_frame_gives_its_palette_indices():
    image = Image.fromarray(np.array([[0, 1, 2, 1]], np.uint8))
    image.putpalette([9, 9, 200, 200, 9, 9, 9, 200, 9])
    assert decode_stored(encoded(image, "GIF")).ravel().tolist() == [0, 1, 2, 1]
    assert decode_stored(image).ravel().tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("tolerant", [False, True])
@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *[(format, "RGB") for format in ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")],
        ("PNG", "RGBA"),
        ("JPEG", "CMYK"),
    ],
)
def test_half_a_file_is_an_error_that_names_it(tmp_path, monkeypatch, format, mode, tolerant):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)
    whole = encoded(Image.fromarray(noise(64, 64, 3)).convert(mode), format)
    file = tmp_path / "half.img"
    file.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(DataError, match=r"half\.img is truncated or damaged"):
        load(file)


@pytest.mark.parametrize("channels", [3, 4])
def test_a_png_with_a_flipped_bit_is_refused(channels):
    file = bytearray(encoded(noise(32, 32, channels), "PNG"))
    file[len(file) // 2] ^= 1
    with pytest.raises(DataError, match="damaged"):
        load(file)


def test_a_header_past_the_limit_is_refused_without_decoding():
    with pytest.raises(DataError, match=r"60000 x 50000 pixels.*max_pixels=3000000000"):
        load(claiming(60000, 50000))
    with pytest.raises(DataError, match="over the limit of 100"):
        load(scene(), max_pixels=100)
    with pytest.raises(DataError, match=r"in 40 channels.*max_pixels=720"):
        load(noise(8, 9, 40), mode=None, max_pixels=100)


def test_the_limit_can_be_raised_past_pillows_own():
    before = Image.MAX_IMAGE_PIXELS
    assert header_of(claiming(30000, 20000), max_pixels=10**9).size == (20000, 30000)
    assert before == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        *[(format, "RGB", {}) for format in ("BMP", "PPM", "TGA", "PCX", "JPEG2000")],
        ("WEBP", "RGB", {"lossless": True}),
        ("GIF", "P", {"disposal": 2}),
        ("TIFF", "P", {"compression": "tiff_lzw"}),
    ],
)
def test_the_blocks_limit_replaces_pillows_and_leaves_it_to_the_user(monkeypatch, format, mode, options):
    image = Image.fromarray(noise(20, 30, 3)).convert(mode)
    file = encoded(image, format, **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(load(file, max_pixels=600), image.convert("RGB"))
    with pytest.raises(DataError, match=r"30 x 20 pixels.*max_pixels=600"):
        load(file, max_pixels=599)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(file))


def test_pillows_limit_holds_in_other_threads_while_a_picture_is_read(monkeypatch):
    file = encoded(noise(20, 30, 3), "BMP")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pillow_limit(file, 600), ThreadPoolExecutor(1) as pool:
        assert Image.open(io.BytesIO(file)).size == (30, 20)
        assert isinstance(pool.submit(Image.open, io.BytesIO(file)).exception(), Image.DecompressionBombError)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


LONG = zlib.compress(b"layer " * 1_500_000)


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    "metadata",
    [
        chunk(b"zTXt", b"workflow\0\0" + LONG),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + LONG),
        chunk(b"iCCP", b"press\0\0" + LONG),
        chunk(b"tEXt", b"prompt\0" + b"a" * 9_000_000),
        chunk(b"tEXt", b"step\0one") * 1500,
    ],
    ids=["packed text", "XMP", "profile", "plain text", "many"],
)
@pytest.mark.parametrize(("channels", "dtype"), [(3, np.uint8), (4, np.uint8), (3, np.uint16)])
def test_a_png_loads_whatever_the_size_of_its_metadata(metadata, at, channels, dtype):
    stored = noise(6, 7, channels, dtype=dtype)
    file = imagecodecs.png_encode(stored)
    np.testing.assert_array_equal(decode_stored(file[:at] + metadata + file[at:]), stored)


def test_long_metadata_does_not_hide_the_orientation():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("workflow", "node " * 500_000, zip=True)
    file = encoded(scene(6, 9), "PNG", pnginfo=notes, exif=oriented(6))
    np.testing.assert_array_equal(load(file), np.rot90(scene(6, 9), -1))


@pytest.mark.parametrize("bits", [2, 3, 4, 8, 10, 12, 16])
@pytest.mark.parametrize("photometric", [0, 1])
def test_a_tiff_of_any_depth_runs_from_black_to_white(bits, photometric):
    stored = np.array([[0, 1, 2, 2**bits - 1, 3]])
    pixels = load(packed_tiff(stored, bits, photometric), mode="L")[..., 0]
    share = stored / (2**bits - 1) if photometric else 1 - stored / (2**bits - 1)
    np.testing.assert_allclose(pixels, share if bits > 8 else np.rint(share * 255), atol=1e-6)


@pytest.mark.parametrize(
    "file",
    [
        packed_tiff(np.array([[0, 1000, 4095]]), 12),
        b"P5 3 1 4095\n" + np.array([0, 1000, 4095], ">u2").tobytes(),
        b"P6 3 1 4095\n" + np.array([0, 1000, 4095], ">u2").repeat(3).tobytes(),
        b"P3 3 1 4095\n0 0 0 1000 1000 1000 4095 4095 4095\n",
    ],
    ids=["TIFF", "PGM", "PPM", "plain PPM"],
)
def test_twelve_bits_fill_the_scale_and_a_range_speaks_of_the_stored_values(file):
    np.testing.assert_allclose(load(file)[0, :, 1], [0, 1000 / 4095, 1], atol=1e-6)
    np.testing.assert_allclose(load(file, value_range=(0, 2000))[0, :, 1], [0, 0.5, 2.0475], atol=1e-6)


def test_a_range_takes_a_picture_of_one_bit_as_one_of_eight():
    file = encoded(np.array([[False, True]]), "PNG")
    assert load(file, mode="L", value_range=(0, 510)).ravel().tolist() == [0, 0.5]


def test_a_dicom_file_is_known_whatever_comes_before_its_tags(data, tmp_path):
    files = sorted((data / "ct_slice").glob("*.dcm"))
    (tmp_path / "bare.dcm").write_bytes(files[0].read_bytes()[132:])
    for file in (tmp_path / "bare.dcm", b"II*\0" + files[0].read_bytes()[4:]):
        assert np.array_equal(load(file), load(files[0]))
