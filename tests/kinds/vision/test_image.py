import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from blocks.core.errors import BadRows, DataError, KeywordError
from blocks.core.types import as_l, run_in_turn
from blocks.kinds.vision.image import ImageBlock
from tests.pictures import cells_of, column_of, encoded, load, noise, psnr, read, scene


class Counting:
    """A data set that notes which items are read."""

    def __init__(self, items):
        self.items = items
        self.asked = []

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.asked.append(index)
        return self.items[index]


@pytest.mark.parametrize(
    "form",
    [
        lambda pixels: pixels,
        Image.fromarray,
        lambda pixels: encoded(pixels, "PNG"),
        lambda pixels: {"bytes": encoded(pixels, "PNG"), "path": None},
        lambda pixels: torch.from_numpy(pixels).permute(2, 0, 1),
        torch.from_numpy,
        lambda pixels: pixels.transpose(2, 0, 1),
    ],
)
def test_every_form_of_a_picture_gives_the_same_pixels(form):
    pixels = load(form(scene()))
    np.testing.assert_array_equal(pixels, scene())
    assert pixels.flags.c_contiguous
    assert pixels.flags.writeable
    expected = Image.fromarray(scene()).resize((20, 10), Image.Resampling.BILINEAR)
    assert psnr(load(form(scene()), (10, 20)), expected) > 48


def test_grey_is_repeated_or_kept_as_one_channel():
    grey = noise(5, 6)
    np.testing.assert_array_equal(load(grey), np.dstack([grey] * 3))
    np.testing.assert_array_equal(load(grey, mode=None), grey[..., None])
    assert load(np.array([[True, False]]), mode="L").ravel().tolist() == [255, 0]


def test_floats_are_kept_as_float32():
    pixels = load(np.array([[-2.5, 300.0]]), mode="L")
    assert (pixels.dtype, pixels.ravel().tolist()) == (np.float32, [-2.5, 300.0])


def test_nan_is_refused():
    with pytest.raises(DataError, match="NaN"):
        load(np.array([[np.nan, 1.0]]))


def test_deep_values_survive_resizing():
    pixels = load(np.full((40, 40, 6), 30001, np.uint16), (7, 9), mode=None)
    np.testing.assert_array_equal(np.rint(pixels * 65535), np.full((7, 9, 6), 30001))


def test_one_deep_image_makes_the_whole_column_deep():
    column = column_of([np.full((2, 2), 51, np.uint8), np.full((2, 2), 13107, np.uint16)])
    assert column.open(np.array([0]), run_in_turn).deep
    for row in (0, 1):
        np.testing.assert_allclose(read(column, row), 0.2)


def test_a_memory_map_is_a_whole_column(tmp_path):
    np.save(tmp_path / "all.npy", noise(5, 6, 7, 3))
    column = column_of(np.load(tmp_path / "all.npy", mmap_mode="r"))
    assert column.sizes.tolist() == [[6, 7]] * 5
    np.testing.assert_array_equal(read(column, 3), noise(5, 6, 7, 3)[3])
    assert read(column, 3).flags.writeable


def test_flat_rows_are_refused_with_their_shape():
    with pytest.raises(DataError, match=r"shape \(784,\).*Reshape"):
        column_of(noise(10, 784))


@pytest.mark.parametrize(
    ("values", "first"), [(noise(2, 13, 32, 32), True), (torch.from_numpy(noise(2, 32, 32, 13)), False)]
)
def test_bands_that_seem_to_lie_at_the_other_end_need_channels_first(values, first):
    with pytest.raises(DataError, match="square, with 13.*channels_first"):
        column_of(values, ImageBlock(mode=None))
    stored = np.asarray(values[1])
    for word in (first, not first):
        pixels = read(column_of(values, ImageBlock(mode=None, channels_first=word)), 1)
        np.testing.assert_array_equal(pixels, np.moveaxis(stored, 0, 2) if word else stored)


def test_channels_first_overrules_a_telling_shape():
    assert load(noise(3, 32, 48), mode=None, channels_first=False).shape == (3, 32, 48)


def test_unequal_channels_are_refused_when_all_are_kept():
    with pytest.raises(BadRows, match=r"1 channel where the other images have 3") as caught:
        column_of([noise(4, 4), scene(), scene()], ImageBlock(mode=None))
    assert caught.value.rows == [0]


def test_bad_files_are_refused_together(tmp_path):
    contents = {"good.jpg": encoded(scene(), "JPEG"), "empty.jpg": b"", "page.jpg": b"<!DOCTYPE html><p>404"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    paths = [tmp_path / name for name in [*contents, "absent.jpg", "."]]
    with pytest.raises(BadRows) as caught:
        column_of([*paths, None], num_workers=2)
    assert caught.value.rows == [1, 2, 3, 4, 5]
    for words in (
        "5 of 6",
        "empty.jpg is empty",
        "HTML",
        "absent.jpg does not exist",
        "a folder",
        "row 5: The file name is empty",
    ):
        assert words in str(caught.value)


def test_a_missing_suffix_is_suggested(tmp_path):
    Image.fromarray(scene()).save(tmp_path / "005.png")
    with pytest.raises(BadRows, match=r'suff="\.png"'):
        column_of(pd.Series([str(tmp_path / "005")], index=[7]))


@pytest.mark.parametrize("container", [list, as_l, np.array, pd.Series])
def test_relative_paths_outlast_a_change_of_directory(tmp_path, monkeypatch, container):
    Image.fromarray(scene()).save(tmp_path / "a.png")
    monkeypatch.chdir(tmp_path)
    column = column_of(container([Path("a.png")]))
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(read(column), scene())


def test_without_verify_no_file_is_touched_until_its_batch(tmp_path):
    column = column_of([tmp_path / "late.png", tmp_path / "absent.png"], verify=False)
    assert column.sizes is None
    Image.fromarray(scene()).save(tmp_path / "late.png")
    np.testing.assert_array_equal(read(column, 0), scene())
    with pytest.raises(DataError, match=r"absent\.png does not exist"):
        read(column, 1)


def test_a_file_that_changes_size_after_the_build_is_named(tmp_path):
    for name in ("a.jpg", "a.png"):
        Image.fromarray(scene()).save(tmp_path / name)
        column = column_of([tmp_path / name])
        Image.fromarray(scene(90, 100)).save(tmp_path / name)
        with pytest.raises(DataError, match=f"{name} has changed"):
            read(column, size=(24, 32))


def test_a_data_set_is_neither_read_whole_nor_cached():
    items = Counting([Image.fromarray(scene(seed=seed)) for seed in range(50)])
    column = column_of(items, lazy=True, cache="auto")
    assert column.holds_pixels
    assert items.asked == [0]
    for _ in range(2):
        np.testing.assert_array_equal(read(column, 7), scene(seed=7))
    assert items.asked == [0, 7, 7]


def test_a_data_set_of_pairs_with_no_getter_is_refused_while_building():
    with pytest.raises(DataError, match="get_x"):
        column_of(Counting([(scene(), 3)]), lazy=True)


def test_a_data_set_of_signed_values_is_refused_while_building():
    with pytest.raises(DataError, match="value_range"):
        column_of(Counting([scene().astype(int)] * 2), lazy=True)


def test_an_empty_name_is_called_that():
    with pytest.raises(DataError, match="file name is empty"):
        column_of([""])


def test_a_reversed_axis_of_one_channel_is_resized():
    assert load(noise(8, 8, 1)[..., ::-1], (4, 4), mode="L").shape == (4, 4, 1)


def test_one_unloaded_pil_image_can_be_read_from_many_threads():
    column = column_of([Image.open(io.BytesIO(encoded(noise(300, 300, 3), "PNG")))] * 8)
    with ThreadPoolExecutor(4) as pool:
        for pixels in pool.map(lambda row: read(column, row), range(8)):
            np.testing.assert_array_equal(pixels, noise(300, 300, 3))


@pytest.mark.parametrize("verify", [True, False])
def test_a_reader_gets_the_value_as_it_was_given(tmp_path, verify):
    np.save(tmp_path / "a.npy", scene())
    given = []
    block = ImageBlock(reader=lambda path: given.append(path) or np.load(path))
    column = column_of([tmp_path / "a.npy"], block, verify=verify, cache="all")
    for _ in range(3):
        np.testing.assert_array_equal(read(column), scene())
    assert given == [tmp_path / "a.npy"] * (1 + verify)
    assert isinstance(given[0], Path)


def test_a_numpy_file_with_no_reader_names_the_fix(tmp_path):
    np.save(tmp_path / "a.npy", scene())
    with pytest.raises(DataError, match=r"reader=numpy\.load"):
        column_of([tmp_path / "a.npy"])


def test_a_readers_own_error_comes_out_as_itself():
    with pytest.raises(ZeroDivisionError):
        read(column_of([0], ImageBlock(reader=lambda value: 1 / value), verify=False))


def test_a_column_pickles():
    column = column_of([encoded(scene(), "PNG")], cache="auto")
    read(column)
    np.testing.assert_array_equal(read(pickle.loads(pickle.dumps(column))), scene())


def test_specs_have_one_entry_per_view_and_learn_their_channels():
    block = ImageBlock(size=32, mode=None, views=2)
    assert block.size == (32, 32)
    assert [spec.shape for spec in block.declared_specs()] == [(None, None, None)] * 2
    assert [spec.shape for spec in block.make_encoder(cells_of([noise(9, 8, 5)])).specs] == [
        (5, None, None)
    ] * 2


def test_decoding_gives_pil_images_only_where_that_is_faithful():
    encoder = ImageBlock().make_encoder(cells_of([scene()]))
    batch = torch.from_numpy(scene()).permute(2, 0, 1)[None] / 255
    (image,) = encoder.decode([batch], [])
    assert image.mode == "RGB"
    np.testing.assert_array_equal(image, scene())
    (array,) = encoder.decode([batch * 4], [])
    np.testing.assert_allclose(array, scene() / 255 * 4, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"mode": "rgb"}, "Did you mean 'RGB'"),
        ({"size": (3, 8, 8)}, "height, width"),
        ({"value_range": (5, 5)}, "lowest, highest"),
        ({"value_range": 255}, "lowest, highest"),
        ({"frame": -1}, "at least 0"),
        ({"views": 0}, "at least 1"),
        ({"reader": "npy"}, "a function"),
        ({"exif": "yes"}, "True or False"),
    ],
)
def test_a_bad_argument_is_refused_at_once(arguments, words):
    with pytest.raises(DataError, match=words):
        ImageBlock(**arguments)


def test_an_unknown_keyword_is_refused():
    with pytest.raises(KeywordError, match="size"):
        ImageBlock(img_size=8)


def test_a_small_square_may_have_its_channels_at_either_end():
    pixels = noise(8, 8, 3)
    np.testing.assert_array_equal(load(pixels.transpose(2, 0, 1)), pixels)
    np.testing.assert_array_equal(load(torch.from_numpy(pixels)), pixels)


def test_a_class_in_place_of_the_size_is_pointed_to_mode():
    with pytest.raises(DataError, match='mode="L"'):
        ImageBlock(Image.Image)
