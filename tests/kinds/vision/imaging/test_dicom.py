"""DICOM through pydicom, and HEIC through its plug-in."""

import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import torch
from PIL import Image
from pydicom import Dataset, encaps, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from blocks import (
    CategoryBlock,
    DataBlock,
    DataError,
    ImageBlock,
    ImageDataLoaders,
    MaskBlock,
    RandomSplitter,
)
from tests.making import as_float, loaders, smooth, twice

STORED = np.arange(48, dtype=np.uint16).reshape(6, 8) * 80
CT = {"RescaleSlope": 0.5, "RescaleIntercept": -1000}
UNITS = STORED * 0.5 - 1000
WINDOW = {"WindowCenter": [40.5, 300], "WindowWidth": [401, 2000]}
IN_WINDOW = ((UNITS + 160) / 400).clip(0, 1)


def tagged(**tags):
    made = Dataset()
    made.update(tags)
    return made


def scan(values=STORED, colours="MONOCHROME2", bits=12, **tags):
    made = tagged(SOPClassUID=uid.CTImageStorage)
    made.set_pixel_data(values, colours, bits)
    made.update(tags)
    return made


@pytest.fixture
def saved(tmp_path):
    def save(made, name="scan.dcm"):
        made.save_as(tmp_path / name, enforce_file_format=True)
        return tmp_path / name

    return save


def shown(file, size=(6, 8), mode="L", **arguments):
    return loaders([file], block=ImageBlock(size, mode, **arguments)).one_batch()[0][0].squeeze(0).numpy()


SHARED = tagged(PixelValueTransformationSequence=[tagged(**CT)], FrameVOILUTSequence=[tagged(**WINDOW)])
TABLE = tagged()
TABLE.add_new("LUTDescriptor", "US", [3, 80, 8])
TABLE.add_new("LUTData", "US", [0, 51, 255])


@pytest.mark.parametrize(
    ("tags", "arguments", "expected"),
    [
        (CT | WINDOW, {}, IN_WINDOW),
        (CT | WINDOW, {"value_range": (-500, 500)}, ((UNITS + 500) / 1000).clip(0, 1)),
        (CT | WINDOW | {"colours": "MONOCHROME1"}, {}, 1 - IN_WINDOW),
        (CT | {"colours": "MONOCHROME1"}, {"value_range": (-160, 240)}, 1 - IN_WINDOW),
        (CT | WINDOW | {"VOILUTFunction": "SIGMOID"}, {}, 1 / (1 + np.exp(-4 * (UNITS - 40.5) / 401))),
        ({"SharedFunctionalGroupsSequence": [SHARED]}, {}, IN_WINDOW),
        ({"VOILUTSequence": [TABLE]}, {}, STORED > 80),
        ({}, {}, STORED / 4095),
    ],
)
def test_a_scan_is_shown_through_its_window(tags, arguments, expected, saved):
    assert np.allclose(shown(saved(scan(**tags)), **arguments), expected, atol=1e-5)


def test_real_slices_give_pydicoms_picture(data):
    for file in sorted((data / "ct_slice").glob("*.dcm")):
        read = pydicom.dcmread(file)
        units = apply_modality_lut(read.pixel_array, read)
        viewed = apply_voi_lut(units, read)
        assert np.allclose(shown(file, 512), (viewed - viewed.min()) / np.ptp(viewed), atol=1e-5)
        assert np.allclose(
            shown(file.read_bytes(), 512, value_range=(0, 80)), (units / 80).clip(0, 1), atol=1e-5
        )


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda values: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=12),
        ),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_compressed_signed_values_keep_their_sign(syntax, encode, saved):
    values = STORED.astype(np.int16) - 2000
    made = scan(values)
    made.PixelData = encaps.encapsulate([encode(values.view(np.uint16) & 4095)])
    made.file_meta.TransferSyntaxUID, made["PixelData"].VR = syntax, "OB"
    assert np.allclose(shown(saved(made), value_range=(-2000, 2000)), STORED / 4000, atol=1e-6)


def test_colours_frames_masks_and_files_with_no_preamble(saved, tmp_path):
    colours = smooth(6, 8)
    assert np.allclose(shown(saved(scan(colours, "RGB", 8)), mode="RGB"), as_float(colours))
    several = saved(scan(np.stack([STORED, STORED // 2])))
    with pytest.raises(DataError, match="several pictures"):
        shown(several)
    assert np.allclose(shown(several, frame=1), STORED / 2 / 4095)
    bare = scan(**CT | WINDOW)
    del bare.file_meta
    bare.save_as(tmp_path / "old.dcm", implicit_vr=True)
    assert np.allclose(shown(tmp_path / "old.dcm"), IN_WINDOW, atol=1e-5)
    block = DataBlock((ImageBlock((6, 8)), MaskBlock(range(3))), splitter=twice)
    _, mask = block.dataloaders([(colours, saved(scan(STORED % 3)))] * 2).one_batch()
    assert (mask[0].numpy() == STORED % 3).all()


def test_a_folder_of_scans_is_listed_checked_and_held_to_its_scale(saved, tmp_path):
    for number in range(10):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        file = saved(scan(STORED + number, **CT | WINDOW), f"{'ab'[number % 2]}/{number}.DCM")
    dls = ImageDataLoaders.from_folder(tmp_path, size=(6, 8), bs=2, device="cpu")
    assert len(dls.train.items) + len(dls.valid.items) == 10
    assert dls.test_dl([file, smooth(6, 8)]).one_batch()[0].shape == (2, 3, 6, 8)
    with pytest.raises(DataError, match="training images are DICOM"):
        dls.test_dl([UNITS]).one_batch()
    assert "12-bit" not in str(DataBlock((ImageBlock(8), CategoryBlock)).check([(file, "a")] * 4))


def test_what_cannot_be_shown_is_refused(saved, monkeypatch):
    with pytest.raises(DataError, match=r"no window.*value_range"):
        shown(saved(scan(**CT)))
    report = scan()
    del report.Rows, report.PixelData
    with pytest.raises(DataError, match="no image in it"):
        shown(saved(report))
    file = saved(scan())
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(DataError, match=r"scan\.dcm is truncated"):
        shown(file)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ImportError, match=r"\[medical\]"):
        shown(file)


def test_heic_loads_upright_with_no_call_by_the_user(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = pillow_heif.from_pillow(Image.fromarray(smooth(64, 96)))
    stored.save(tmp_path / "a.heic", quality=-1, chroma=444, exif=exif.tobytes())
    upright = as_float(np.rot90(smooth(64, 96), -1))
    assert (torch.from_numpy(shown(tmp_path / "a.heic", (96, 64), "RGB")) - upright).abs().mean() < 0.01


@pytest.mark.parametrize("name", ["SC_rgb_jpeg_gdcm", "SC_rgb_jls_lossy_line", "examples_palette"])
def test_colours_in_lossless_jpeg_in_jpeg_ls_and_in_a_palette(name):
    folder = Path(pydicom.__file__).parent / "data" / "test_files"
    plain = pydicom.dcmread(folder / f"{name if 'palette' in name else 'SC_rgb_rle'}.dcm")
    wanted = (
        apply_color_lut(plain.pixel_array, plain) / 65535 if "palette" in name else plain.pixel_array / 255
    )
    found = shown(folder / f"{name}.dcm", wanted.shape[:2], "RGB")
    np.testing.assert_allclose(found.transpose(1, 2, 0), wanted, atol=0.01 if "lossy" in name else 1e-6)


def test_skipping_does_not_drop_scans_for_a_missing_extra(tmp_path, monkeypatch):
    files = [tmp_path / name for name in ("a.png", "b.png", "c.dcm")]
    for file in files[:2]:
        Image.new("RGB", (4, 4)).save(file)
    files[2].write_bytes(bytes(128) + b"DICM")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    block = DataBlock((ImageBlock(4),), splitter=RandomSplitter(0))
    for verify in (True, False):
        with pytest.raises(ImportError, match=r"\[medical\]"):
            list(block.dataloaders(files, bs=3, on_error="skip", verify=verify).train)
