"""Loaders of every built-in block on generated data, with new items and made-up predictions for each.

`python -m tests.pipeline.saving.cases` writes the fixtures of the current format version, where they are missing.
"""

import json
import re
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from blocks import (
    ArrayBlock,
    AttrGetter,
    BatchMix,
    BBoxBlock,
    BBoxLblBlock,
    CategoryBlock,
    CropPad,
    DataBlock,
    Dihedral,
    DihedralItem,
    Flip,
    FlipItem,
    Hue,
    ImageBlock,
    ImageDataLoaders,
    IndexSplitter,
    ItemGetter,
    MaskBlock,
    MultiCategoryBlock,
    Normalize,
    PointBlock,
    RandomCrop,
    RandomErasing,
    RandomResizedCrop,
    RegexLabeller,
    RegressionBlock,
    Resize,
    Rotate,
    Saturation,
    TabularDataLoaders,
    TagDataLoaders,
    TextDataLoaders,
    TrainOnly,
    TransformBlock,
    aug_transforms,
    get_image_files,
    mnist_stats,
    parent_label,
    using_attr,
)
from blocks.pipeline.saving.container import VERSION

FIXTURES = Path(__file__).parent
ROWS = 10
SENTENCES = [
    "the red kite flew over Oslo",
    "Lima is far",
    "no rain in Lima",
    "we saw Oslo",
    "the kite fell",
] * 2
TAGS = [" ".join("B-LOC" if word.istitle() else "O" for word in text.split()) for text in SENTENCES]


def pixels(number, height=18, width=24):
    rows, columns = np.mgrid[:height, :width]
    return np.stack([rows * 9 + number, columns * 7, (rows + columns) * 4 + number * 5], -1).astype(np.uint8)


def photos(folder):
    files = [
        folder / ("cat", "dog")[number % 2] / f"{number}_{'xy'[number % 2]}.png" for number in range(ROWS)
    ]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(number)).save(file)
    return files


def table():
    return pd.DataFrame(
        {
            "colour": ["red", "blue"] * 5,
            7: [1, 2, 2, 1, 1, 2, 1, 2, 1, 1],
            "age": [1.5, None, 3, 4, None, 6, 7, 8.25, 9, 10],
            "price": np.arange(ROWS) / 4,
            "text": SENTENCES,
            "tags": TAGS,
        }
    )


NEW_ITEMS = {
    **dict.fromkeys(
        ("classes", "several_classes", "multi_category", "masks", "points", "boxes"),
        (pixels(3), pixels(4, 20, 16)),
    ),
    **dict.fromkeys(("text", "tags"), ("the kite saw Lima", "Oslo is far from the rain in Lima")),
    "tabular": table().iloc[[1, 2]].drop(columns=["price", "tags"]).assign(colour=["green", "red"]),
    "arrays": np.arange(12).reshape(2, 2, 3) / 4,
}
SPLIT = {"splitter": IndexSplitter([8, 9])}


def classes(folder):
    photos(folder)
    return ImageDataLoaders.from_folder(
        folder,
        item_tfms=[Resize(12, "pad"), RandomCrop(10), CropPad(10), FlipItem(), DihedralItem()],
        batch_tfms=[
            *aug_transforms(size=8, min_scale=0.8),
            *(Dihedral(), Saturation(), Hue(), TrainOnly(Rotate(draw=5.0)), RandomErasing(), BatchMix()),
            Normalize(),
        ],
        **SPLIT,
    )


def several_classes(folder):
    photos(folder)
    block = DataBlock(
        (ImageBlock(mode="L", views=2, value_range=(0, 200)), CategoryBlock, CategoryBlock, CategoryBlock),
        n_inp=1,
        get_items=get_image_files,
        get_y=[
            parent_label,
            using_attr(RegexLabeller(re.compile(r"_(X|Y)", re.IGNORECASE)), "name"),
            [AttrGetter("stem"), ItemGetter(slice(-1, None))],
        ],
        item_tfms=RandomResizedCrop((6, 8)),
        batch_tfms=Normalize.from_stats(*mnist_stats),
        **SPLIT,
    )
    return block.dataloaders(folder)


def with_images(target, values, **declared):
    source = [(pixels(number), *values(number)) for number in range(ROWS)]
    block = DataBlock((ImageBlock(8), *target), **SPLIT, **declared)
    return block.dataloaders(source)


def multi_category(folder):
    return with_images([MultiCategoryBlock], lambda number: [["a", "b", "ü"][number % 2 :]])


def masks(folder):
    block = MaskBlock(["road", "car"], mapping={0: 0, 200: 1}, ignore_index=255)
    mask = np.zeros((18, 24), np.uint8)
    mask[4:9] = 200
    return with_images([block], lambda number: [mask], batch_tfms=Flip(size=6))


def points(folder):
    return with_images([PointBlock(flip_pairs=[(0, 1)])], lambda number: [np.array([[2.0, 3], [number, 9]])])


def boxes(folder):
    return with_images([BBoxBlock("xywh"), BBoxLblBlock], lambda number: [[[2, 3, 8, 9]], ["ab"[number % 2]]])


def tabular(folder):
    return TabularDataLoaders.from_df(
        table(),
        cat_names=["colour", 7],
        cont_names=["age"],
        y_names="price",
        y_block=RegressionBlock,
        **SPLIT,
    )


def text(folder):
    return TextDataLoaders.from_df(table(), text_col="text", label_col="colour", max_len=12, **SPLIT)


def tags(folder):
    return TagDataLoaders.from_df(table(), text_col="text", label_col="tags", **SPLIT)


def arrays(folder):
    x = np.arange(ROWS * 6).reshape(ROWS, 2, 3) / 8
    block = DataBlock.from_columns((ArrayBlock, TransformBlock), batch_tfms=Normalize(axis=1), **SPLIT)
    return block.dataloaders((x, np.arange(ROWS) / 2))


CASES = {
    make.__name__: make
    for make in (classes, several_classes, multi_category, masks, points, boxes, tabular, text, tags, arrays)
}


def scores(*shape):
    return torch.sin(torch.arange(float(np.prod(shape)))).reshape(shape)


def outcome(name, loaders):
    """The inputs for new items, and what some fixed predictions decode to, as JSON values."""
    loader = loaders.test_dl(NEW_ITEMS[name])
    (batch,) = loader
    if name == "boxes":
        box = {"boxes": torch.tensor([[1.0, 1, 5, 6]]), "labels": torch.tensor([2]), "scores": torch.ones(1)}
        preds = [box, box]
    elif name == "tags":
        preds = scores(*batch[0]["input_ids"].shape, loaders.c)
    else:
        preds = scores(2, loaders.c or 1, *((6, 6) if name == "masks" else ()))
    found = {"inputs": batch, "decoded": loader.decode_preds(preds, logits=True)}
    return json.loads(json.dumps(found, default=lambda value: value.tolist()))


if __name__ == "__main__":
    (kept := FIXTURES / f"version_{VERSION}").mkdir(exist_ok=True)
    for name, make in CASES.items():
        if not (kept / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                dls = make(Path("photos"))
                dls.save(kept / f"{name}.json")
                expected = outcome(name, dls)
            (kept / f"{name}.expected.json").write_text(json.dumps(expected) + "\n")
