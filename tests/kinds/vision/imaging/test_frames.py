import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from blocks import DataBlock, DataError, ImageBlock, MaskBlock
from blocks.kinds.vision.imaging.decode import ImageDecoder
from blocks.kinds.vision.pictures import Opening, PictureColumn
from tests.pictures import cells_of, column_of, encoded, load, noise, read, scene, tiff

LEVELS = (40, 120, 200)


def saved(format, mode="RGB", **options):
    first, *others = (Image.new("L", (12, 10), level).convert(mode) for level in LEVELS)
    return encoded(first, format, save_all=True, append_images=others, **options)


def written(*pages):
    """A TIFF of `(pixels, options)`."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for pixels, options in pages:
            writer.write(pixels, **options)
    return file.getvalue()


FLAT = [np.full((10, 12), level, np.uint8) for level in LEVELS]
SEVERAL = {
    "GIF": saved("GIF"),
    "PNG": saved("PNG"),
    "WebP": saved("WEBP", lossless=True),
    "grey TIFF": saved("TIFF", "L"),
    "CMYK TIFF": saved("TIFF", "CMYK", compression="tiff_lzw"),
    "TIFF of several arrays": written(*((page, {}) for page in FLAT)),
    "TIFF of a colour stack": tiff(np.stack(FLAT)[..., None].repeat(3, 3), photometric="rgb"),
    "TIFF of unequal pages": written((FLAT[0], {}), (FLAT[1][:9], {}), (FLAT[2][:2], {})),
    "TIFF with thumbnails": written(
        *(each for page in FLAT for each in ((page, {}), (page[:3, :3] // 2, {"subfiletype": 1})))
    ),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_a_file_of_several_pictures_needs_a_frame(name):
    with pytest.raises(DataError, match=r"ImageBlock\(frame=0\)"):
        column_of([SEVERAL[name]])
    for frame, level in enumerate(LEVELS):
        assert np.unique(load(SEVERAL[name], frame=frame)).tolist() == [level]
    with pytest.raises(DataError, match="no frame=3: it holds 3 pictures"):
        load(SEVERAL[name], frame=3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "TIFF"])
def test_a_single_picture_is_frame_0_and_no_other(format):
    file = encoded(scene(), format)
    np.testing.assert_array_equal(load(file, frame=0), load(file))
    with pytest.raises(DataError, match="no frame=1: it holds 1 picture,"):
        load(file, frame=1)


PHOTO = scene(45, 63)


@pytest.mark.parametrize(
    "file",
    [
        written((PHOTO, {}), (PHOTO[:8, :8], {"subfiletype": 1})),
        written((PHOTO[:8, :8], {"subfiletype": 1}), (PHOTO, {})),
        written(
            (PHOTO, {"metadata": None}),
            (PHOTO[::2, ::2], {"metadata": None}),
            (PHOTO[::4, ::4], {"metadata": None}),
        ),
        written((PHOTO, {"subifds": 1}), (PHOTO[::2, ::2], {"subfiletype": 1})),
        written((PHOTO, {}), (PHOTO[..., 0] > 9, {"subfiletype": 4, "photometric": "mask"})),
        written((PHOTO, {"subfiletype": 1})),
    ],
    ids=["thumbnail", "thumbnail first", "unmarked pyramid", "nested pyramid", "mask", "only a reduction"],
)
def test_a_preview_does_not_count(file):
    np.testing.assert_array_equal(load(file), PHOTO)


def test_the_preview_of_a_raw_file_is_not_taken_for_its_picture():
    with pytest.raises(DataError, match="only a preview"):
        load(written((PHOTO[::4, ::4], {"subifds": 1, "subfiletype": 1}), (PHOTO, {})))


@pytest.mark.parametrize("shape", [(20, 8, 8), (8, 8, 8), (20, 7, 9)])
def test_more_slices_than_columns_are_still_the_channels(shape):
    stored = noise(*shape)
    file = tiff(stored, imagej=True)
    np.testing.assert_array_equal(load(file, mode=None), stored.transpose(1, 2, 0))
    np.testing.assert_array_equal(load(file, mode="L", frame=5)[..., 0], stored[5])
    with pytest.raises(DataError, match="mode=None.*frame="):
        load(file)


@pytest.mark.parametrize("name", ["GIF", "PNG", "WebP", "grey TIFF"])
@pytest.mark.parametrize("from_path", [True, False])
def test_a_pil_image_of_several_frames_is_refused_until_one_is_chosen(name, from_path, tmp_path):
    (tmp_path / "file").write_bytes(SEVERAL[name])
    with Image.open(tmp_path / "file" if from_path else io.BytesIO(SEVERAL[name])) as image:
        image.load()
        with pytest.raises(DataError, match="several pictures"):
            load(image)
        assert load(image, frame=0).max() == LEVELS[0]
        with pytest.raises(DataError, match=r"seek\(2\)"):
            load(image, frame=2)
        image.seek(2)
        assert load(image).max() == LEVELS[2]


def test_a_mask_is_read_at_the_frame_of_its_image_unless_it_has_its_own():
    for block, level in ((MaskBlock(), LEVELS[1]), (MaskBlock(frame=2), LEVELS[2])):
        declared = DataBlock((ImageBlock(4, frame=1), block), splitter=lambda items: ([0], []))
        masks = declared.dataloaders([(SEVERAL["grey TIFF"],) * 2], bs=1).one_batch()[1]
        assert masks.unique().tolist() == [level]


def test_frames_do_not_share_an_entry_of_a_cache_folder(tmp_path):
    for frame, level in enumerate(LEVELS):
        assert read(column_of([SEVERAL["GIF"]], ImageBlock(frame=frame), cache=tmp_path)).max() == level


def test_a_pipeline_that_was_saved_without_a_frame_still_takes_the_first():
    for name in ("GIF", "grey TIFF", "TIFF of several arrays"):
        cells = cells_of([SEVERAL[name]])
        column = PictureColumn(cells, cells.once(Opening()), ImageDecoder("L", 1))
        assert read(column).max() == LEVELS[0]


@pytest.mark.parametrize("junk", [8, 300, 10**6])
def test_junk_in_the_place_of_a_next_page_is_no_picture(junk):
    file = bytearray(encoded(PHOTO, "TIFF"))
    at = 10 + 12 * file[8]
    file[at : at + 4] = junk.to_bytes(4, "little")
    np.testing.assert_array_equal(load(file), PHOTO)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_three_slices_are_no_colours_but_three_channels_are(kind):
    def stack(axes):
        return tiff(np.stack(FLAT), photometric="minisblack", metadata={"axes": axes}, **{kind: True})

    for axes, mode in [("ZYX", "RGB"), ("TYX", "L")]:
        with pytest.raises(DataError, match=r"mode=None.*frame=0"):
            column_of([stack(axes)], ImageBlock(mode=mode))
    assert np.unique(load(stack("ZYX"), frame=1)).tolist() == [LEVELS[1]]
    assert np.unique(load(stack("ZYX"), mode=None)).tolist() == list(LEVELS)
    assert np.unique(load(stack("CYX"))).tolist() == list(LEVELS)


def test_the_second_view_of_a_stereo_photo_is_no_preview():
    plain = saved("MPO")
    # Pillow leaves the kind of each further picture undefined. 0x020002 marks a view for one eye.
    first = plain.index((0x030000).to_bytes(4, "little"), plain.index(b"MPF\0") + 54)
    stereo = bytearray(plain)
    for entry in (first, first + 16):
        stereo[entry : entry + 4] = (0x020002).to_bytes(4, "little")
    kinds = [each["Attribute"]["MPType"] for each in Image.open(io.BytesIO(stereo)).mpinfo[0xB002]]
    assert kinds[:2] == ["Multi-Frame Image: (Disparity)"] * 2
    with pytest.raises(DataError, match=r"ImageBlock\(frame=0\)"):
        column_of([bytes(stereo)])
    np.testing.assert_array_equal(load(bytes(stereo), frame=0), load(plain))
    with pytest.raises(DataError, match="only frame=0"):
        load(bytes(stereo), frame=1)
