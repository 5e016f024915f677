import contextlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from blocks import DataError, DataWarning
from blocks.factories.images import ImageDataLoaders
from blocks.kinds.vision.image import ImageBlock
from blocks.kinds.vision.transforms.crops import FlipItem, Resize
from blocks.sources.splitters import EndSplitter, FuncSplitter, GrandparentSplitter

CLASSES = "{cat,dog}"


def lay_out(root, *folders, count=5):
    """`count` pictures in each folder; a folder that ends in `CLASSES` stands for two."""
    for folder in folders:
        for place in {folder.replace(CLASSES, "cat"), folder.replace(CLASSES, "dog")}:
            (root / place).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                Image.new("RGB", (9 + number, 7), "red" if "cat" in place else "blue").save(
                    root / place / f"{number}.png"
                )
    return root


def load(root, **options):
    return ImageDataLoaders.from_folder(root, size=4, device="cpu", **options)


def tops(root, items):
    return {item.relative_to(root).parts[0] for item in items}


def assert_red_is_cat(dls, loader):
    for x, y in loader:
        assert dls.vocab[y] == ["cat" if red else "dog" for red in (x[:, 0, 0, 0] > 0.5).tolist()]


@pytest.mark.parametrize(
    ("train", "valid"),
    [("train", "valid"), ("Train", "val"), ("training", "Validation"), ("train/train", "val/val")],
)
def test_split_folders_are_found_by_their_usual_names(tmp_path, train, valid):
    dls = load(lay_out(tmp_path, f"{train}/{CLASSES}", f"{valid}/{CLASSES}"))
    assert dls.vocab == ["cat", "dog"]
    assert list(dls.valid_ds.items) == sorted((tmp_path / valid).glob("*/*"))
    assert list(dls.train_ds.items) == sorted((tmp_path / train).glob("*/*"))
    assert_red_is_cat(dls, dls.train)
    assert_red_is_cat(dls, dls.valid)


@pytest.mark.parametrize("folder", [CLASSES, f"train/{CLASSES}"])
def test_without_a_validation_folder_the_split_is_random(tmp_path, folder):
    dls = load(lay_out(tmp_path, folder), seed=3)
    files = sorted(tmp_path.rglob("*.png"))
    order = torch.randperm(10, generator=torch.Generator().manual_seed(3))
    assert list(dls.valid_ds.items) == [files[row] for row in order[:2]]
    assert_red_is_cat(dls, dls.train)


def test_a_relative_path_works(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path, CLASSES, "cat/young"))
    assert load(".").vocab == ["cat", "dog"]


def test_split_folders_may_have_any_name_and_depth(tmp_path):
    lay_out(tmp_path, f"images/fit/{CLASSES}", f"test/{CLASSES}")
    for options in (
        {"train": "images/fit", "valid": "test"},
        {"splitter": GrandparentSplitter("images/fit", "test")},
    ):
        dls = load(tmp_path, **options)
        assert (tops(tmp_path, dls.train_ds.items), tops(tmp_path, dls.valid_ds.items)) == (
            {"images"},
            {"test"},
        )


@pytest.mark.parametrize(
    "options", [{}, {"valid_pct": 0.5}, {"train": ".", "valid_pct": 0.5}, {"splitter": EndSplitter()}]
)
@pytest.mark.parametrize(("test", "members"), [("test", 1), ("test/unknown", 1), (f"test/{CLASSES}", 2)])
def test_a_test_folder_is_never_a_class_and_never_trains(tmp_path, test, members, options):
    dls = load(lay_out(tmp_path, f"train/{CLASSES}", f"valid/{CLASSES}", test), **options)
    assert dls.vocab == ["cat", "dog"]
    assert len(dls.train_ds) + len(dls.valid_ds) == 20
    assert "test" not in tops(tmp_path, [*dls.train_ds.items, *dls.valid_ds.items])
    (batch,) = dls.test
    assert (len(batch), len(batch[0])) == (members, 5 * members)


def test_a_test_folder_beside_class_folders_is_a_test_split(tmp_path):
    dls = load(lay_out(tmp_path, CLASSES, "test"))
    assert (dls.vocab, len(dls.test.indices)) == (["cat", "dog"], 5)
    assert load(tmp_path, test=None).vocab == ["cat", "dog"]


def test_test_pct_is_taken_from_training_and_not_beside_a_test_folder(tmp_path):
    lay_out(tmp_path, f"train/{CLASSES}", f"valid/{CLASSES}")
    dls = load(tmp_path, test_pct=0.2)
    assert [len(loader.indices) for loader in (dls.train, dls.valid, dls.test)] == [8, 10, 2]
    with pytest.raises(DataError, match="test=None"):
        load(lay_out(tmp_path, "test"), test_pct=0.2)
    assert len(load(tmp_path, test_pct=0.2, test=None).test.indices) == 2


def test_the_class_is_the_first_level_under_the_split(tmp_path):
    lay_out(tmp_path, f"train/{CLASSES}", "train/cat/young", "train/dog/valid/x", f"valid/{CLASSES}/train")
    dls = load(tmp_path)
    assert (dls.vocab, len(dls.train_ds), len(dls.valid_ds)) == (["cat", "dog"], 20, 10)
    assert_red_is_cat(dls, dls.train)


def test_files_outside_any_class_are_left_out_with_one_warning(tmp_path):
    lay_out(tmp_path, f"train/{CLASSES}", f"valid/{CLASSES}")
    lay_out(tmp_path, ".", "train", "backup/train/cat", count=1)
    with pytest.warns(DataWarning, match="Left out: 3 images") as caught:
        dls = load(tmp_path)
    assert (len(caught), dls.vocab, len(dls.train_ds)) == (1, ["cat", "dog"], 10)


def test_junk_and_looping_links_make_no_class(tmp_path):
    lay_out(tmp_path, CLASSES, "__MACOSX/cat", ".ipynb_checkpoints", "cat/.ipynb_checkpoints")
    (tmp_path / "models").mkdir()
    for junk in ("cat/._0.png", "cat/Thumbs.db", "dog/logo.svg", "models/best.pth"):
        (tmp_path / junk).write_text("junk")
    (tmp_path / "cat/0.png").rename(tmp_path / "cat/first.PNG")
    with contextlib.suppress(OSError):
        (tmp_path / "again").symlink_to(tmp_path, target_is_directory=True)
    dls = load(tmp_path, valid_pct=0)
    assert (dls.vocab, len(dls.train_ds)) == (["cat", "dog"], 10)


def test_classes_may_be_named_like_splits(tmp_path):
    vehicles = lay_out(tmp_path / "vehicles", "bus", "train")
    assert load(vehicles, train=".").vocab == ["bus", "train"]
    assert load(vehicles).vocab == ["bus", "train"]
    cricket = lay_out(tmp_path / "cricket", "odi", "t20", "test")
    assert len(load(cricket, vocab=["odi", "t20", "test"])) == 2
    assert load(lay_out(tmp_path / "tickets", "invalid", "valid")).vocab == ["invalid", "valid"]


@pytest.mark.parametrize(
    ("folders", "options", "message"),
    [
        ([], {}, "no images.*'notes.txt'"),
        (["."], {}, "no class folders.*from_csv"),
        (["train", "test"], {}, "no class folders"),
        ([f"train/{CLASSES}", "valid"], {}, "no class folders.*valid"),
        ([f"valid/{CLASSES}"], {}, "no training folder.*'valid/'"),
        ([f"PetImages/{CLASSES}"], {}, "only class.*Pass that folder"),
        ([f"seg_train/{CLASSES}", f"seg_test/{CLASSES}"], {}, 'train="seg_train"'),
        ([f"train/{CLASSES}", f"holdout/{CLASSES}"], {"valid": "holdot"}, "Did you mean 'holdout'"),
        ([f"train/{CLASSES}"], {"valid": "train"}, "both training and validation"),
        (["train/cat", "valid/dog"], {}, "no class"),
        (["train", "train_masks"], {}, 'do not look like classes.*train="."'),
        (["images", "masks"], {}, "images' would become a class.*`vocab`"),
        (["train/a/images", "train/b/images", "val/images"], {}, "only the folder 'images'.*valid=None"),
        ([f"train/{CLASSES}", f"holdout/{CLASSES}"], {}, 'valid="holdout"'),
        ([CLASSES], {"splitter": FuncSplitter(bool)}, "training"),
        ([CLASSES], {"splitter": lambda files: (range(8), range(7, 10))}, "2.png: in train and valid"),
        ([CLASSES], {"splitter": EndSplitter(), "valid_pct": 0.3}, "Keep one"),
        ([CLASSES], {"vocab": ["cat"]}, "'dog'"),
    ],
)
def test_layouts_that_cannot_be_right_are_refused(tmp_path, folders, options, message):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(DataError, match=message):
        load(lay_out(tmp_path, *folders), **options)


def test_a_missing_path_is_refused_with_what_is_there(tmp_path):
    with pytest.raises(DataError, match="does not exist.*'photos/'"):
        load(lay_out(tmp_path, "photos") / "pictures")


def test_a_class_with_no_training_example_is_kept_and_named(tmp_path):
    with pytest.warns(DataWarning, match="fox"):
        dls = load(lay_out(tmp_path, f"train/{CLASSES}", f"valid/{CLASSES}", "valid/fox"))
    assert dls.vocab == ["cat", "dog", "fox"]


def test_a_given_vocabulary_keeps_its_order(tmp_path):
    dls = load(lay_out(tmp_path, CLASSES), vocab=["dog", "cat"])
    assert dls.vocab == ["dog", "cat"]
    assert_red_is_cat(dls, dls.train)


def test_new_files_are_labelled_by_their_own_folders(tmp_path):
    dls = load(lay_out(tmp_path / "old", CLASSES))
    files = sorted(lay_out(tmp_path / "new", CLASSES).glob("*/*"))
    ((_, y),) = dls.test_dl(files, with_labels=True)
    assert y.tolist() == [0] * 5 + [1] * 5


def test_skipping_a_bad_file_keeps_the_others_in_their_splits(tmp_path):
    lay_out(tmp_path, f"train/{CLASSES}", f"valid/{CLASSES}", "test")
    (tmp_path / "train/cat/0.png").write_text("<html>")
    with pytest.warns(DataWarning, match="0.png"):
        dls = load(tmp_path, on_error="skip")
    assert (len(dls.train_ds), len(dls.valid_ds), tops(tmp_path, dls.valid_ds.items)) == (9, 10, {"valid"})


def test_the_size_may_come_from_a_transform_or_the_block(tmp_path):
    lay_out(tmp_path, CLASSES)
    assert ImageDataLoaders.from_folder(tmp_path, item_tfms=Resize((4, 6))).one_batch()[0].shape == (
        8,
        3,
        4,
        6,
    )
    assert load(tmp_path, img_cls=ImageBlock(mode="L")).one_batch()[0].shape == (8, 1, 4, 4)
    with pytest.raises(DataError, match="size=224"):
        ImageDataLoaders.from_folder(tmp_path, item_tfms=FlipItem())


def test_real_photos_load_with_their_folders_labels(data):
    root = data / "ants_bees"
    dls = ImageDataLoaders.from_folder(root, size=32, device="cpu")
    files = sorted(root.glob("val/*/*"))
    x, y = map(torch.cat, zip(*dls.valid, strict=True))
    assert (len(dls.train_ds), list(dls.valid_ds.items)) == (132 - len(files), files)
    assert dls.vocab[y] == [file.parent.name for file in files]
    for picture, file in zip(x, files, strict=True):
        expected = np.asarray(ImageOps.fit(Image.open(file).convert("RGB"), (32, 32), Image.BILINEAR)) / 255
        assert np.abs(picture.permute(1, 2, 0).numpy() - expected).mean() < 0.05


def test_split_folders_may_lie_inside_the_class_folders(tmp_path):
    dls = load(lay_out(tmp_path, f"{CLASSES}/train", f"{CLASSES}/val", f"{CLASSES}/Test"))
    for loader in (dls.train, dls.valid, dls.test):
        assert_red_is_cat(dls, loader)
    assert [file.parent.name for file in dls.train_ds.items] == ["train"] * 10
    assert [file.parent.name for file in dls.valid_ds.items] == ["val"] * 10
    assert len(dls.test.indices) == 10


def test_an_empty_training_folder_is_called_empty(tmp_path):
    (tmp_path / "train").mkdir()
    with pytest.raises(DataError, match="no training folder with images in it"):
        load(lay_out(tmp_path, f"valid/{CLASSES}"))


def test_the_argument_that_a_refused_layout_names_settles_it(tmp_path):
    nested = load(lay_out(tmp_path / "a", "train/a/images", "train/b/images", "val/images"), valid=None)
    assert nested.vocab == ["a", "b"] and all("train" in file.parts for file in nested.valid_ds.items)
    spare = load(lay_out(tmp_path / "b", f"train/{CLASSES}", f"holdout/{CLASSES}"), train=["train"])
    assert all("holdout" not in file.parts for loader in spare for file in loader.items)
