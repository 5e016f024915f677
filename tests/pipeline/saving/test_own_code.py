from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import blocks
from blocks import (
    Block,
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    Resize,
    TrainOnly,
    TransformBlock,
    get_image_files,
)
from tests.pipeline.saving.cases import SPLIT, photos, pixels

ROWS = [(pixels(number), "ab"[number % 2]) for number in range(10)]
NEW = [pixels(20), pixels(21, 30, 20)]


def invert(image):
    return 255 - image if image.dtype == torch.uint8 else 1 - image


def upside_down(value):
    return value[::-1].copy()


@dataclass(frozen=True)
class Scaled(Block):
    factor: float = 2.0

    def encode(self, value):
        return np.mean(value) * self.factor

    def decode(self, sample):
        return float(sample) / self.factor


class Shift(blocks.GeometricTransform):
    def matrices(self, draws, height, width):
        return [[[1, 0, across], [0, 1, 0], [0, 0, 1]] for across in draws.uniform(1, 3)]


def build(image=None, target=CategoryBlock, source=ROWS, **declared):
    return DataBlock((image or ImageBlock(8), target), **SPLIT, **declared).dataloaders(source)


def inputs(loaders, items=NEW, **options):
    return loaders.test_dl(items, seed=0, **options).one_batch()[0]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "saved.json"


@pytest.mark.parametrize(
    ("declared", "functions"),
    [
        ({"item_tfms": invert}, {"invert": invert}),
        ({"item_tfms": invert, "batch_tfms": invert}, {"invert": invert}),
        (
            {"batch_tfms": [lambda x: x + 1, partial(torch.mul, 2)]},
            {"batch_tfms": lambda x: x + 1, "batch_tfms_2": lambda x: 2 * x},
        ),
        (
            {"item_tfms": v2.Compose([v2.Pad(2), v2.ToDtype(torch.float32, scale=True)])},
            {"Pad": v2.Pad(2)},
        ),
        ({"image": ImageBlock(8, reader=upside_down)}, {"upside_down": upside_down}),
        ({"image": TransformBlock(type_tfms=np.mean)}, {"mean": np.mean}),
        ({"image": Scaled(3.0)}, {"Scaled": Scaled(3.0)}),
        ({"image": Scaled}, {"Scaled": Scaled}),
    ],
)
def test_code_that_inputs_need_is_named_when_saving_and_supplied_when_loading(declared, functions, file):
    dls = build(**declared)
    call = "functions={" + ", ".join(f"'{name}': ..." for name in functions) + "})"
    with pytest.warns(DataWarning) as warned:
        dls.save(file)
    with pytest.raises(DataError) as refused:
        blocks.load(file)

    assert [str(warning.message).endswith(call) for warning in warned] == [True]
    assert str(refused.value).endswith(call)
    assert torch.equal(inputs(blocks.load(file, functions=functions)), inputs(dls))


@pytest.mark.parametrize(
    ("transforms", "functions"),
    [
        ([Resize(8), TrainOnly(invert)], {"invert": invert}),
        ([v2.RandomResizedCrop(8)], {"RandomResizedCrop": v2.RandomResizedCrop(8)}),
        ([Resize(12), v2.RandomCrop(8)], {"RandomCrop": v2.RandomCrop(8)}),
        ([Resize(8), v2.ColorJitter(0.5), blocks.FlipItem()], {"ColorJitter": v2.ColorJitter(0.5)}),
    ],
)
def test_code_that_only_training_runs_is_needed_only_to_augment(transforms, functions, file):
    dls = build(ImageBlock, item_tfms=transforms)
    dls.save(file)

    assert torch.equal(inputs(blocks.load(file)), inputs(dls))
    with pytest.raises(DataError, match=f"(?s)augment=True.*{next(iter(functions))}"):
        blocks.load(file).test_dl(NEW, augment=True)
    assert torch.equal(
        inputs(blocks.load(file, functions=functions), augment=True), inputs(dls, augment=True)
    )


def test_an_own_geometric_transform_is_needed_only_to_augment(file):
    dls = build(batch_tfms=[Shift(), blocks.Rotate(p=1.0)])
    dls.save(file)
    assert torch.equal(inputs(blocks.load(file)), inputs(dls))
    supplied = blocks.load(file, functions={"Shift": Shift})
    assert torch.equal(inputs(supplied, augment=True), inputs(dls, augment=True))


def test_code_that_lists_or_labels_is_needed_only_for_that(tmp_path, file):
    files = photos(tmp_path / "photos")
    functions = {"get_items": lambda path: get_image_files(path), "get_y": lambda path: path.parent.name}
    dls = build(source=tmp_path / "photos", **functions)
    dls.save(file)
    loaded = blocks.load(file)

    assert torch.equal(inputs(loaded, files), inputs(dls, files))
    assert loaded.test_dl(files[:1]).decode_preds(torch.tensor([[0.0, 1.0]])) == ["dog"]
    with pytest.raises(DataError, match="functions={'get_y'"):
        loaded.test_dl(files, with_labels=True, on_error="skip")
    with pytest.raises(DataError, match="functions={'get_items'"):
        loaded.test_dl(tmp_path / "photos")
    supplied = blocks.load(file, functions=functions).test_dl(tmp_path / "photos", with_labels=True)
    assert supplied.one_batch()[1].tolist() == [0] * 5 + [1] * 5


def test_an_own_getter_is_named_but_can_be_replaced(file):
    dls = build(source=list(range(10)), get_x=pixels, get_y=lambda number: number % 2)
    with pytest.warns(DataWarning, match="pixels in get_x"):
        dls.save(file)

    with pytest.raises(DataError, match="functions={'pixels'"):
        blocks.load(file).test_dl([3])
    assert torch.equal(inputs(blocks.load(file), [3], get_x=pixels), inputs(dls, [3]))
    assert torch.equal(inputs(blocks.load(file, functions={"pixels": pixels}), [3]), inputs(dls, [3]))


def test_an_own_target_block_is_needed_only_to_decode(file):
    build(target=Scaled, source=[(image, 1.0) for image, _ in ROWS]).save(file)
    with pytest.raises(DataError, match="functions={'Scaled'"):
        blocks.load(file).test_dl(NEW).decode_preds(torch.ones(2))
    supplied = blocks.load(file, functions={"Scaled": Scaled})
    assert supplied.test_dl(NEW).decode_preds(torch.ones(2)) == [0.5, 0.5]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"invrt": invert}, "Did you mean 'invert'"),
        ([invert], "a dict by name"),
        ({"invert": "invert"}, "neither a transform nor a function"),
        ({"invert": [invert, invert]}, "the one transform invert"),
    ],
)
def test_wrong_functions_are_refused(functions, message, file):
    with pytest.warns(DataWarning):
        build(item_tfms=invert).save(file)
    with pytest.raises(DataError, match=message):
        blocks.load(file, functions=functions)
