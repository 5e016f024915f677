import os
import unicodedata
from contextlib import contextmanager
from pathlib import Path

import pytest

from blocks import DataError
from blocks.io.files import get_files, get_image_files, get_text_files, missing_file_hint


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def names(files, root):
    return [file.relative_to(root).as_posix() for file in files]


def link(place, target):
    try:
        place.symlink_to(target, target_is_directory=True)
    except OSError:
        pytest.skip("this account may not make links")


def test_junk_is_passed_over_and_capitals_are_found(tmp_path):
    junk = ["cat/._a.jpg", "__MACOSX/cat/a.jpg", "cat/.ipynb_checkpoints/a.jpg", "cat/Thumbs.db", ".DS_Store"]
    touch(tmp_path, "cat/a.JPG", "cat/b.webp", "cat/logo.svg", "dog.png/c.Jpeg", "notes.TXT", *junk)
    assert names(get_image_files(tmp_path), tmp_path) == ["cat/a.JPG", "cat/b.webp", "dog.png/c.Jpeg"]
    assert names(get_text_files(str(tmp_path)), tmp_path) == ["notes.TXT"]
    assert len(get_files(tmp_path)) == 5


def test_order_does_not_depend_on_how_the_system_lists(tmp_path, monkeypatch):
    expected = ["B.jpg", "a/z.jpg", "a-b/c.jpg", "a.jpg", "f.jpg", unicodedata.normalize("NFD", "é.jpg")]
    touch(tmp_path, *expected)
    assert names(get_image_files(tmp_path), tmp_path) == expected
    scandir = os.scandir

    @contextmanager
    def backwards(folder):
        with scandir(folder) as scan:
            yield reversed(list(scan))

    monkeypatch.setattr(os, "scandir", backwards)
    assert names(get_image_files(tmp_path), tmp_path) == expected


def test_the_result_is_a_fastcore_list_of_paths(tmp_path):
    files = get_files(touch(tmp_path, "a", "b", "c"))
    assert files[[2, 0]] == [tmp_path / "c", tmp_path / "a"]


def test_links_are_followed_but_loops_end(tmp_path):
    root = touch(tmp_path, "set/cat/a.jpg", "elsewhere/b.jpg", "outside.jpg") / "set"
    link(root / "dog", tmp_path / "elsewhere")
    link(root / "cat" / "up", root)
    link(root / "cat" / "higher", tmp_path)
    link(root / "itself", root / "itself")
    link(tmp_path / "elsewhere" / "back", root)
    assert names(get_image_files(root), root) == ["cat/a.jpg", "dog/b.jpg"]
    assert names(get_files(root, "jpg", followlinks=False), root) == ["cat/a.jpg"]


@pytest.mark.parametrize("extensions", [".csv", "CSV", "*.csv", [".csv"], {"csv"}])
def test_extensions_may_be_spelt_in_any_usual_way(tmp_path, extensions):
    assert get_files(touch(tmp_path, "a.csv", "b.tsv", "csv"), extensions) == [tmp_path / "a.csv"]


def test_folders_and_recurse_narrow_the_search(tmp_path):
    touch(tmp_path, "a.jpg", "Train/b.jpg", "Train/cat/c.jpg", "other/train/d.jpg")
    assert names(get_image_files(tmp_path, recurse=False), tmp_path) == ["a.jpg"]
    assert names(get_image_files(tmp_path, folders="Train"), tmp_path) == ["Train/b.jpg", "Train/cat/c.jpg"]
    found = get_image_files(tmp_path, False, ["train", "."])
    assert [file.name for file in found] == ["a.jpg", "b.jpg"]


def test_an_absent_name_among_folders_is_not_ignored(tmp_path):
    touch(tmp_path, "train/a.jpg", "val/b.jpg")
    with pytest.raises(DataError, match="'valid'.*'val/'"):
        get_image_files(tmp_path, folders=["train", "valid"])
    with pytest.raises(DataError, match="'valid'.*'val/'"):
        get_image_files(tmp_path, folders="valid")


def test_a_missing_path_is_refused_with_what_is_there(tmp_path):
    touch(tmp_path, "photos/a.jpg", "labels.csv")
    with pytest.raises(DataError, match=r"does not exist.*'photos/'.*'labels.csv'.*Did you mean 'photos'"):
        get_image_files(tmp_path / "fotos" / "train")
    with pytest.raises(DataError, match="is a file"):
        get_image_files(tmp_path / "labels.csv")
    with pytest.raises(DataError, match="must be a path"):
        get_image_files([tmp_path])


@pytest.mark.parametrize(
    ("there", "listed", "advice"),
    [
        ("005.png", "005", 'pass suff=".png".'),
        ("images/a.jpg", "a.jpg", 'pass folder="images"'),
        (
            "data/train/cat/a.jpg",
            "cat/a",
            'folder="data/train" (or add it to your folder= or pref=) and pass suff=".jpg"',
        ),
        ("a.jpg", "a.jpg.jpg", "leave out suff="),
        ("a.png", "a.jpg", 'write ".png" for ".jpg"'),
        ("images/a.jpg", "images/images/a.jpg", "leave 'images' out"),
        ("005.png", "5.png", "dtype=str"),
    ],
)
def test_the_hint_names_the_change_that_finds_a_file(tmp_path, there, listed, advice):
    assert advice in missing_file_hint([touch(tmp_path, there) / listed])


def test_the_hint_names_no_folder_that_would_find_only_some(tmp_path):
    touch(tmp_path, "cat/a.jpg", "dog/b.jpg")
    assert "each name with its sub-folder" in missing_file_hint([tmp_path / "a.jpg", tmp_path / "b.jpg"])


def test_there_is_no_hint_when_nothing_would_help(tmp_path):
    assert (
        missing_file_hint([touch(tmp_path, "b.jpg") / "a.jpg", tmp_path / ("x" * 999), tmp_path / "\0"]) == ""
    )


def test_real_photos_are_all_found(data):
    files = get_image_files(data / "ants_bees")
    assert len(files) == 132
    assert set(files) == set(Path(data / "ants_bees").glob("*/*/*"))
