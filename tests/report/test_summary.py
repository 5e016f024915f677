import numpy as np
import pandas as pd
import pytest
from PIL import Image

from blocks import (
    BBoxBlock,
    BBoxLblBlock,
    CategoryBlock,
    ColReader,
    DataBlock,
    DataError,
    Flip,
    ImageBlock,
    IndexSplitter,
    Normalize,
    Resize,
    TagBlock,
    TextBlock,
    get_image_files,
    parent_label,
)


@pytest.fixture
def photos(tmp_path):
    for number in range(6):
        folder = tmp_path / ("cat", "dog")[number // 3]
        folder.mkdir(exist_ok=True)
        Image.new("RGB", (40, 30), (0, 255, 40 * number)).save(folder / f"{number}.png")
    return tmp_path


def declare(**changes):
    arguments = {
        "get_items": get_image_files,
        "get_y": parent_label,
        "splitter": IndexSplitter([5]),
        "item_tfms": Resize(16),
    }
    return DataBlock((ImageBlock, CategoryBlock), **arguments | changes)


def printed(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def broken(*args):
    raise ZeroDivisionError("mine")


def test_each_step_shows_kind_dtype_and_shape(photos, capsys):
    def green(image):
        return image[1:2]

    declare(item_tfms=[green, Resize(16)], batch_tfms=[Flip(), Normalize([0.5], [0.25])]).summary(photos)
    lines = printed(capsys)
    expected = [
        "items 6 items",
        "splitter train 5, valid 1",
        "getter of CategoryBlock str 'cat'",
        "CategoryBlock category int64 [B]",
        "decode image uint8 [3, 30, 40]",
        "green image uint8 [1, 30, 40]",
        "Resize image uint8 [1, 16, 16]",
        "collate image float32 [4, 1, 16, 16], from 1 to 1",
        "Normalize image float32 [4, 1, 16, 16], from 2 to 2",
    ]
    assert [line for line in lines if line in expected] == expected


@pytest.mark.parametrize(
    ("changes", "step"),
    [
        ({"get_items": broken}, "items"),
        ({"splitter": broken}, "splitter"),
        ({"get_y": broken}, "getter of CategoryBlock"),
        ({"get_y": lambda file: broken() if file.stem == "4" else "cat"}, "CategoryBlock"),
        ({"item_tfms": [broken, Resize(16)]}, "broken"),
        ({"batch_tfms": [Flip(), broken, Normalize()]}, "broken"),
    ],
)
def test_the_failing_step_is_marked_and_its_error_raised(photos, capsys, changes, step):
    with pytest.raises(ZeroDivisionError):
        declare(**changes).summary(photos)
    assert printed(capsys)[-1] == f"> {step} FAILED with ZeroDivisionError: mine"


def test_damaged_pixels_fail_at_decoding(photos, capsys):
    file = photos / "cat" / "0.png"
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(DataError, match="0.png"):
        declare().summary(photos)
    assert printed(capsys)[-1].startswith("> decode FAILED")


def test_a_block_that_refuses_is_marked_after_those_that_passed(capsys):
    table = pd.DataFrame({"words": ["a b", "c d", "e"], "tags": ["O O", "O", "O"]})
    block = DataBlock((TextBlock, TagBlock), get_x=ColReader("words"), get_y=ColReader("tags"))
    with pytest.raises(DataError, match="2 words, 1 tag"):
        block.summary(table)
    lines = printed(capsys)
    assert "TextBlock text int64 [B, ?]" in lines
    assert lines[-1].startswith("> TagBlock FAILED")


def test_boxes_are_followed_with_their_image(capsys):
    items = [(np.zeros((20, 40, 3), np.uint8), [[0, 0, 20, 10]], ["cat"])] * 5
    DataBlock((ImageBlock(8), BBoxBlock, BBoxLblBlock)).summary(items, bs=2)
    lines = printed(capsys)
    assert "size image uint8 [3, 8, 8]" in lines
    assert "boxes float32 [2, 1, 4], from -1 to 0" in lines
