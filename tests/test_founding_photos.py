"""Photos of many sizes: refused at once without a size, and loaded with one."""

import numpy as np
import pytest
import torch
from PIL import Image

from blocks import (
    CategoryBlock,
    DataBlock,
    DataError,
    FlipItem,
    ImageBlock,
    ImageDataBunch,
    ImageDataLoaders,
    Resize,
    get_image_files,
    get_transforms,
    imagenet_stats,
    parent_label,
)

COLOURS = {"lemon": (240, 220, 40), "plum": (90, 30, 110)}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    lines = ["name;label"]
    for label, colour in COLOURS.items():
        (root / label).mkdir()
        for number in range(5):
            sides = (2000 + 17 * number, 3000 - 31 * number)
            Image.new("RGB", sides[:: 1 if number % 2 else -1], colour).save(root / label / f"{number}.jpg")
            lines.append(f"{label}/{number};{label}")
    (root / "fruit.csv").write_text("\n".join(lines))
    return root


def assert_colours_match_labels(data, stats=(0, 1)):
    ((x, y),) = data.valid
    mean, std = map(torch.tensor, stats)
    expected = (torch.tensor([COLOURS[name] for name in data.vocab[y]]) / 255 - mean) / std
    torch.testing.assert_close(x.cpu(), expected[:, :, None, None].expand_as(x), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda path: ImageDataBunch.from_folder(path, train=".", valid_pct=0.2, ds_tfms=get_transforms()),
        lambda path: ImageDataBunch.from_csv(path, ds_tfms=get_transforms()),
        lambda path: ImageDataLoaders.from_folder(path),
        lambda path: ImageDataLoaders.from_csv(path),
        lambda path: ImageDataLoaders.from_df(None, path),
        lambda path: ImageDataLoaders.from_lists(path, ["a.jpg"], ["a"]),
        lambda path: ImageDataLoaders.from_name_re(path, ["a.jpg"], "(a)"),
    ],
)
def test_a_factory_with_no_size_refuses_before_it_touches_a_file(tmp_path, call):
    with pytest.raises(DataError, match="size=224(, or| in a factory)"):
        call(tmp_path / "absent")


@pytest.mark.parametrize("keyword", ["tfms", "ds_tmfs"])
@pytest.mark.parametrize("factory", [ImageDataBunch.from_folder, ImageDataBunch.from_csv])
def test_a_misspelt_ds_tfms_is_refused(photos, factory, keyword):
    with pytest.raises(TypeError, match=f"`{keyword}`.*`ds_tfms`"):
        factory(photos, size=224, **{keyword: get_transforms()})


def test_the_usual_first_lines_work_and_show_a_batch(photos):
    data = ImageDataBunch.from_folder(photos, train=".", valid_pct=0.2, size=224, ds_tfms=get_transforms())
    assert data.normalize(imagenet_stats) is data
    x, y = data.one_batch()
    assert (x.shape, x.dtype, y.shape, y.dtype) == ((8, 3, 224, 224), torch.float32, (8,), torch.int64)
    assert len(x[:, 0, 112, 112].unique()) > 2, "training photos are augmented"
    assert_colours_match_labels(data, imagenet_stats)
    data.show_batch()


def test_a_table_of_photos_loads_under_the_old_names(photos):
    data = ImageDataBunch.from_csv(photos, csv_labels="fruit.csv", suffix=".jpg", sep=";", size=(32, 48))
    assert (type(data), data.one_batch()[0].shape) == (ImageDataBunch, (8, 3, 32, 48))
    assert_colours_match_labels(data)


def test_normalize_measures_the_training_set_and_runs_once(photos):
    data = ImageDataBunch.from_folder(photos, size=8).normalize()
    x, _ = data.one_batch()
    assert x.mean().item() == pytest.approx(0, abs=0.01)
    with pytest.raises(DataError, match="already"):
        data.normalize(imagenet_stats)


def test_the_first_list_of_ds_tfms_is_for_training_alone(photos):
    data = ImageDataBunch.from_folder(photos, size=8, ds_tfms=([FlipItem(), torch.zeros_like], []))
    assert not data.one_batch()[0].any()
    assert_colours_match_labels(data)
    with pytest.raises(DataError, match="both lists"):
        ImageDataBunch.from_folder(photos, size=8, ds_tfms=([], [torch.zeros_like]))


def test_a_declaration_with_no_size_is_refused_with_both_fixes():
    with pytest.raises(DataError, match=r"(?s)(?=.*ImageBlock\(size=)(?=.*Resize\()"):
        DataBlock((ImageBlock, CategoryBlock), get_items=get_image_files, get_y=parent_label)


@pytest.mark.parametrize("sizing", [(ImageBlock(size=16), None), (ImageBlock, Resize(16))])
def test_a_torchvision_data_set_is_a_source_and_is_not_decoded_to_build(tmp_path, sizing):
    from torchvision.datasets import ImageFolder

    for label, colour in COLOURS.items():
        (tmp_path / label).mkdir()
        for number in range(30):
            Image.new("RGB", (20 + number, 50 - number), colour).save(tmp_path / label / f"{number}.png")
    opened = []
    source = ImageFolder(tmp_path, loader=lambda file: opened.append(file) or Image.open(file).convert("RGB"))
    dls = DataBlock((sizing[0], CategoryBlock), item_tfms=sizing[1]).dataloaders(source, device="cpu")
    assert len(opened) < len(source) / 2
    ((x, y),) = dls.valid
    assert y.tolist() == [source.targets[row] for row in dls.valid.indices]
    assert np.array_equal((x[:, :, 8, 8] * 255).round(), np.array(list(COLOURS.values()))[y])
