"""What can go wrong in class folders, through the factories and the declaration that read them."""

import contextlib
import errno
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

from blocks import (
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    GrandparentSplitter,
    ImageBlock,
    ImageDataBunch,
    ImageDataLoaders,
    RandomSplitter,
    TextDataLoaders,
    get_image_files,
    parent_label,
)
from tests.annotated import write

DECLARED = DataBlock(
    (ImageBlock(4), CategoryBlock),
    get_items=get_image_files,
    get_y=parent_label,
    splitter=GrandparentSplitter(),
)
READERS = {
    "declared": DECLARED.dataloaders,
    "bunch": lambda root: ImageDataBunch.from_folder(root, size=4),
    "text": TextDataLoaders.from_folder,
}
TRAIN = ["train/cat", "train/dog"]

every_reader = pytest.mark.parametrize("load", READERS.values(), ids=READERS)
every_factory = pytest.mark.parametrize("load", [READERS["bunch"], READERS["text"]], ids=["bunch", "text"])


def lay_out(root, *folders):
    """Five pictures and five texts in each folder; each reader passes over the other kind."""
    for folder in folders:
        for number, (image, text) in enumerate([("png", "txt")] * 4 + [("PNG", "TXT")]):
            write(root / folder / f"{number}.{text}", f"words of {folder}")
            Image.new("RGB", (5, 4)).save(root / folder / f"{number}.{image}")
    return root


def sizes(dls):
    return [len(each.indices) for each in (dls.train, dls.valid, dls.test) if each is not None]


@every_reader
def test_a_path_that_is_missing_or_holds_nothing_to_load_is_refused_with_what_is_there(tmp_path, load):
    write(tmp_path / "pets" / "pets.zip", "")
    with pytest.raises(DataError, match="'pets/'"):
        load(tmp_path / "animals")
    with pytest.raises(DataError, match=r"pets\.zip"):
        load(tmp_path / "pets")


@every_reader
@pytest.mark.parametrize(("train", "valid"), [("Train", "val"), ("train", "validation")])
def test_split_folders_are_found_by_their_usual_names(tmp_path, load, train, valid):
    dls = load(lay_out(tmp_path, f"{train}/cat", f"{train}/dog", f"{valid}/dog"))
    assert (dls.vocab, sizes(dls), dls.valid.one_batch()[1].tolist()) == (["cat", "dog"], [10, 5], [1] * 5)


@every_factory
def test_class_folders_alone_are_split_at_random(tmp_path, load):
    dls = load(lay_out(tmp_path, "cat", "dog"))
    assert (dls.vocab, sizes(dls)) == (["cat", "dog"], [8, 2])


@every_reader
@pytest.mark.parametrize(("test", "members"), [("test", 1), ("test/cat", 2)])
def test_a_test_folder_is_a_third_split_labelled_or_not(tmp_path, load, test, members):
    dls = load(lay_out(tmp_path, *TRAIN, "valid/cat", test))
    assert (dls.vocab, sizes(dls), len(dls.test.one_batch())) == (["cat", "dog"], [10, 5, 5], members)


@every_reader
def test_junk_is_passed_over_and_a_looping_link_ends(tmp_path, load):
    lay_out(tmp_path, *TRAIN, "valid/cat", "__MACOSX/train/cat", "train/.ipynb_checkpoints")
    for junk in ("._0.png", "._0.txt", "Thumbs.db", "logo.svg"):
        write(tmp_path / "train/cat" / junk, b"\0\5\xff")
    with contextlib.suppress(OSError):
        (tmp_path / "train/cat/again").symlink_to(tmp_path, target_is_directory=True)
    dls = load(tmp_path)
    assert (dls.vocab, sizes(dls)) == (["cat", "dog"], [10, 5])


@every_factory
def test_the_class_is_the_first_level_under_the_top_split_folder(tmp_path, load):
    dls = load(lay_out(tmp_path, *TRAIN, "train/cat/young", "valid/dog/train"))
    assert (dls.vocab, sizes(dls), dls.valid.one_batch()[1].tolist()) == (["cat", "dog"], [15, 5], [1] * 5)


@every_reader
def test_a_class_with_no_training_example_is_kept_and_named(tmp_path, load):
    with pytest.warns(DataWarning, match="'fox'"):
        assert load(lay_out(tmp_path, *TRAIN, "valid/cat", "valid/fox")).vocab == ["cat", "dog", "fox"]


@every_reader
@pytest.mark.parametrize(
    ("folders", "message"), [(["valid/cat", "valid/dog"], "train"), ([*TRAIN, "valid/fox"], "share no class")]
)
def test_no_training_rows_or_no_class_in_common_is_refused(tmp_path, load, folders, message):
    with pytest.raises(DataError, match=message):
        load(lay_out(tmp_path, *folders))


@pytest.mark.parametrize("name", ["unsup", "Unlabeled"])
def test_a_folder_of_unlabelled_files_is_no_class(tmp_path, name):
    lay_out(tmp_path, *TRAIN, f"train/{name}", "test/cat", "test/dog")
    with pytest.raises(DataError, match=rf"{name}.*vocab=\['cat', 'dog'\]"):
        TextDataLoaders.from_folder(tmp_path)
    with pytest.raises(DataError, match=f"{name}.*folders="):
        DataBlock((ImageBlock(4), CategoryBlock), get_items=get_image_files, get_y=parent_label).datasets(
            tmp_path
        )
    without = TextDataLoaders.from_folder(tmp_path, vocab=["cat", "dog"])
    assert [len(loader.items) for loader in without] == [8, 2, 10]
    kept = TextDataLoaders.from_folder(tmp_path, vocab=["cat", "dog", name])
    assert [len(loader.items) for loader in kept] == [12, 3, 10]


def test_a_large_folder_that_only_training_has_is_no_class(tmp_path):
    lay_out(tmp_path, *TRAIN, *(f"train/rest/{part}" for part in "abc"), "valid/cat", "valid/dog")
    with pytest.raises(DataError, match="rest.*no other split has it"):
        TextDataLoaders.from_folder(tmp_path)


def names_in(loader):
    return sorted(f"{file.parent.name}/{file.stem}" for file in loader.items)


@pytest.mark.parametrize("line", ["{}.png", "./{}.png 1", "{}", "/data/words/{}.png"])
def test_lists_beside_the_classes_give_the_splits_and_background_noise_is_no_class(tmp_path, line):
    tmp_path = lay_out(tmp_path / "words", "no", "yes", "_background_noise_")
    for name, files in {
        "validation": ["no/0", "yes/1", "absent/0", "other/no/3"],
        "testing": ["yes/0"],
    }.items():
        write(tmp_path / f"{name}_list.txt", "\r\n".join(map(line.format, files)))
    load = partial(ImageDataLoaders.from_folder, tmp_path, size=4)
    dls = load()
    assert (dls.vocab, names_in(dls.valid), names_in(dls.test)) == (
        ["no", "yes"],
        ["no/0", "yes/1"],
        ["yes/0"],
    )
    assert (sizes(dls), dls.test.one_batch()[1].tolist()) == ([7, 2, 1], [1])
    assert (sizes(load(valid_pct=0.5)), sizes(load(test=None))) == ([5, 4, 1], [7, 2])
    assert sizes(load(splitter=RandomSplitter(0.5))) == [5, 5]
    assert sizes(load(vocab=["no", "yes", "_background_noise_"])) == [12, 2, 1]
    write(tmp_path / "testing_list.txt", line.format("no/0"))
    with pytest.raises(DataError, match=r"(?s)another split's list.*splitter="):
        load()


def test_a_list_may_hold_bare_names_unless_two_classes_share_one(tmp_path):
    (lay_out(tmp_path, "no", "yes") / "no" / "0.png").rename(tmp_path / "no" / "own.png")
    write(tmp_path / "val.txt", "own.png")
    assert names_in(ImageDataLoaders.from_folder(tmp_path, size=4).valid) == ["no/own"]
    write(tmp_path / "val.txt", "1.png")
    with pytest.raises(DataError, match="2 files have that name"):
        ImageDataLoaders.from_folder(tmp_path, size=4)


@pytest.mark.parametrize("name", ["meta/test.txt", "TestImages.txt"])
def test_lists_beside_the_folder_of_images_give_the_splits(tmp_path, name):
    lay_out(tmp_path / "images", "pie", "soup")
    write(tmp_path / name, "pie/3\nsoup/4\n")
    dls = ImageDataLoaders.from_folder(tmp_path / "images", size=4)
    assert (sizes(dls), names_in(dls.test)) == ([7, 1, 2], ["pie/3", "soup/4"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["factory", "declared", "strings", "function", "zip"])
def test_every_way_to_load_a_set_follows_its_lists(tmp_path, form, encoding):
    root = lay_out(tmp_path / "words", "no", "sí")
    (root / "val.txt").write_text("no/0.png\nsí/1.png\n", encoding)
    (root / "test.txt").write_text("sí/0.png\n", encoding)
    block = DataBlock((ImageBlock(4), CategoryBlock), get_items=get_image_files, get_y=parent_label)
    files = get_image_files(root)
    dls = {
        "factory": lambda: ImageDataLoaders.from_folder(root, size=4),
        "declared": lambda: block.dataloaders(root),
        "strings": lambda: DataBlock((ImageBlock(4), CategoryBlock), get_y=parent_label).dataloaders(
            list(map(str, files))
        ),
        "function": lambda: ImageDataLoaders.from_path_func(root, files, parent_label, size=4),
        "zip": lambda: block.dataloaders(shutil.make_archive(root, "zip", root)),
    }[form]()
    names = [sorted("/".join(Path(file).parts[-2:]) for file in each.items) for each in dls]
    assert (len(names[0]), names[1:]) == (7, [["no/0.png", "sí/1.png"], ["sí/0.png"]])


def test_files_load_from_below_a_folder_that_cannot_be_listed(tmp_path, monkeypatch):
    files, scandir = get_image_files(lay_out(tmp_path, "no", "yes")), os.scandir

    # No mode keeps root out, and the tests may run as root.
    def guarded(folder):
        if Path(folder) == tmp_path:
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    assert sizes(DataBlock((ImageBlock(4), CategoryBlock), get_y=parent_label).dataloaders(files)) == [8, 2]


def test_parent_label_makes_no_class_of_background_noise(tmp_path):
    block = DataBlock((ImageBlock(4), CategoryBlock), get_items=get_image_files, get_y=parent_label)
    with pytest.raises(DataError, match=r"_background_noise_.*To leave them out"):
        block.dataloaders(lay_out(tmp_path, "no", "yes", "_background_noise_"))
