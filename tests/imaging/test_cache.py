import errno
import gc
import os
import pickle
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import xxhash
from PIL import Image
from torch.utils.data import DataLoader

from blocks import CategoryBlock, DataBlock, RandomResizedCrop, RandomSplitter, parent_label
from blocks.core.errors import DataError, DataWarning
from blocks.fields.image import ImageBlock
from blocks.imaging import cache_budget
from blocks.imaging.cache_budget import Budget
from blocks.imaging.decode import ImageDecoder
from tests.pictures import cells_of, column_of, encoded, noise, read, scene

SIZE = (40, 50)
PROCESSES = {"cache": "auto", "worker_type": "process", "num_workers": 2}


@pytest.fixture
def photos(tmp_path):
    files = [tmp_path / f"{seed}.jpg" for seed in range(6)]
    for seed, file in enumerate(files):
        Image.fromarray(scene(seed=seed)).save(file)
    return files


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.fixture
def decoded(monkeypatch):
    """The pictures that this process has decoded."""
    sources, decode = [], ImageDecoder.decode
    monkeypatch.setattr(
        ImageDecoder,
        "decode",
        lambda self, source, *rest: sources.append(source) or decode(self, source, *rest),
    )
    return sources


@pytest.fixture
def room_for_four(monkeypatch):
    monkeypatch.setattr(cache_budget, "BUDGET", Budget(32_000))
    return cache_budget.BUDGET


class Reading:
    def __init__(self, column):
        self.column = column

    def __len__(self):
        return len(self.column.sizes)

    def __getitem__(self, row):
        return read(self.column, row, SIZE)


def epoch(column, workers=0):
    return np.stack(list(DataLoader(Reading(column), batch_size=None, num_workers=workers)))


def entries(folder):
    return sorted(folder.rglob("*.pixels"))


@pytest.mark.parametrize("kind", ["memory", "temporary", "folder"])
@pytest.mark.parametrize("deep", [False, True])
def test_a_cached_epoch_equals_an_uncached_one_and_decodes_nothing(photos, folder, decoded, kind, deep):
    values = [*photos, encoded(noise(48, 64, dtype=np.uint16) if deep else scene(), "PNG")]
    expected = epoch(column_of(values))
    options = {"memory": {"cache": "auto"}, "temporary": PROCESSES, "folder": {"cache": folder}}[kind]
    column = column_of(values, **options)
    np.testing.assert_array_equal(epoch(column), expected, strict=True)
    decoded.clear()
    np.testing.assert_array_equal(epoch(column), expected, strict=True)
    assert decoded == []
    assert read(column, 0, (10, 12)).shape == (10, 12, 3)
    assert read(column, 6, SIZE).flags.writeable


def test_columns_share_one_budget_and_give_it_back(photos, decoded, room_for_four):
    first, second = (column_of(photos, cache="auto") for _ in range(2))
    for column, misses in ((first, 6), (first, 2), (second, 6), (second, 6)):
        decoded.clear()
        epoch(column)
        assert len(decoded) == misses
    del first
    gc.collect()
    assert room_for_four.used == 0
    epoch(second)
    decoded.clear()
    epoch(second)
    assert len(decoded) == 2


def test_the_cache_outlives_worker_processes_and_goes_with_its_column(photos, decoded, temporary):
    column = column_of(photos, **PROCESSES)
    expected = epoch(column, workers=2)
    assert len(entries(temporary)) == 6
    np.testing.assert_array_equal(epoch(column), expected)
    copy = pickle.loads(pickle.dumps(column))
    np.testing.assert_array_equal(epoch(copy), expected)
    assert decoded == []
    del column
    gc.collect()
    assert list(temporary.glob("blocks-*")) == []
    np.testing.assert_array_equal(epoch(copy), expected)
    assert list(temporary.glob("blocks-*")) == []


def test_worker_processes_keep_to_the_budget_between_them(photos, temporary, room_for_four):
    column = column_of(photos * 4, **PROCESSES)
    for _ in range(2):
        epoch(column, workers=2)
    # Two workers may both see room for the last entry.
    assert len(entries(temporary)) in (4, 5)
    del column
    gc.collect()
    assert room_for_four.used == 0


def test_with_no_temporary_folder_worker_processes_still_load(photos, temporary):
    temporary.rmdir()
    with pytest.warns(DataWarning, match="TMPDIR"):
        column = column_of(photos, **PROCESSES)
    np.testing.assert_array_equal(epoch(column), epoch(column_of(photos)))


def test_a_reader_may_reuse_its_buffer():
    buffer = np.zeros((2, 2, 3), np.uint8)
    column = column_of([10, 20], ImageBlock(reader=lambda value: buffer.fill(value) or buffer), cache="auto")
    assert [read(column, row)[0, 0, 0] for row in (0, 1, 0, 1)] == [10, 20, 10, 20]


def test_a_folder_filled_by_several_processes_at_once_serves_a_later_run(photos, folder, decoded):
    twice = [photo for photo in photos for _ in range(2)]
    filled = epoch(column_of(twice, cache=folder), workers=2)
    assert len([file for file in folder.rglob("*") if file.is_file()]) == 6
    np.testing.assert_array_equal(epoch(column_of(photos[::-1], cache=folder)), filled[::-2])
    assert decoded == []


STOPS_BEFORE_RENAMING = """
import pathlib, sys
from tests.imaging.test_cache import SIZE, column_of, read

column = column_of(sys.argv[2:], cache=sys.argv[1])
read(column, 0, SIZE)
pathlib.Path.replace = lambda *_: (print("written", flush=True), sys.stdin.read())
read(column, 1, SIZE)
"""


def test_a_writer_that_is_killed_does_no_harm(photos, folder, decoded):
    expected = epoch(column_of(photos))
    command = [sys.executable, "-c", STOPS_BEFORE_RENAMING, folder, *photos]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        said = writer.stdout.readline()
        writer.kill()
    assert (said.strip(), len(entries(folder)), len(list(folder.rglob("*.partial")))) == (b"written", 1, 1)
    decoded.clear()
    np.testing.assert_array_equal(epoch(column_of(photos, cache=folder)), expected)
    assert (len(decoded), len(entries(folder))) == (5, 6)


def test_a_changed_file_replaces_its_entry_even_with_the_same_size_and_date(tmp_path, folder):
    file = tmp_path / "a.bmp"
    Image.fromarray(scene(seed=1)).save(file)
    before = file.stat()
    column = column_of([file], cache=folder)
    read(column)
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        Image.fromarray(scene(seed=2)).save(tmp_path / "b.bmp")
        (tmp_path / "b.bmp").replace(file)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(read(column), scene(seed=2))
    assert len(entries(folder)) == 1


def test_another_declaration_gets_its_own_entries(folder):
    exif = Image.Exif()
    exif[274] = 3
    values = [encoded(scene(), "JPEG", exif=exif)]
    for arguments in (
        {},
        {"mode": "L"},
        {"exif": False},
        {"value_range": (0, 100)},
        {"value_range": (0, 200)},
    ):
        block = ImageBlock(**arguments)
        np.testing.assert_array_equal(
            epoch(column_of(values, block, cache=folder)), epoch(column_of(values, block))
        )
    assert len(entries(folder)) == 5


def test_a_removed_file_is_missed_although_it_is_cached(photos, folder):
    column = column_of(photos, cache=folder)
    read(column)
    photos[0].unlink()
    with pytest.raises(DataError, match=r"0\.jpg does not exist"):
        read(column)


def test_a_damaged_entry_is_decoded_again_and_mended(photos, folder, decoded):
    column = column_of(photos, cache=folder)
    expected = epoch(column)
    damages = [
        lambda entry: b"",
        lambda entry: entry[:20],
        lambda entry: entry[:-1],
        lambda entry: entry[:-9] + bytes([entry[-9] ^ 1]) + entry[-8:],
        lambda entry: entry[:20] + entry[24:28] + entry[20:24] + entry[28:],
    ]
    for file, damage in zip(entries(folder), damages, strict=False):
        file.write_bytes(damage(file.read_bytes()))
    for misses in (5, 0):
        decoded.clear()
        np.testing.assert_array_equal(epoch(column), expected)
        assert len(decoded) == misses


def test_a_full_disk_gives_one_warning_and_correct_pixels(photos, folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    columns = [column_of(photos, cache=folder) for _ in range(2)]
    monkeypatch.setattr(Path, "replace", full)
    with pytest.warns(DataWarning, match="No space left") as caught, ThreadPoolExecutor(2) as pool:
        results = list(pool.map(epoch, columns * 2))
    assert len(caught) == 1
    np.testing.assert_array_equal(results, [epoch(column_of(photos))] * 4)
    assert not any(file.is_file() for file in folder.rglob("*"))


def test_no_file_stays_open_while_its_pixels_are_held(photos, folder):
    column = column_of(photos, cache=folder)
    epoch(column)
    held = [read(column, row, SIZE) for row in range(6)]
    assert len(held) == 6
    assert not [file for file in psutil.Process().open_files() if str(folder.parent) in file.path]


def test_a_file_is_refused_as_the_folder(photos):
    with pytest.raises(DataError, match="cannot be made a folder"):
        column_of(photos, cache=photos[0])


def test_a_readers_results_stay_out_of_the_folder(photos, folder):
    cells = cells_of(photos, cache=folder)
    epoch(ImageBlock(reader=Image.open)._fit(cells).encode(cells))
    assert "not kept in the cache folder" in cells.warnings[0]
    assert entries(folder) == []


def test_format_version_1_is_read_as_documented(tmp_path, folder):
    """Folders written by any earlier release must open, so this test is never changed."""
    file = tmp_path / "black.png"
    Image.new("RGB", (4, 4)).save(file)
    name = xxhash.xxh3_128_hexdigest(f"image mode=RGB range=None\n1 1 2\n{file}".encode())
    status = file.stat()
    seed = xxhash.xxh3_64_intdigest(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
    rest = b"|u1\0" + struct.pack("<3I", 1, 2, 3) + bytes([1, 2, 3, 4, 5, 6])
    entry = folder / "v1" / name[:2] / f"{name[2:]}.pixels"
    entry.parent.mkdir(parents=True)
    entry.write_bytes(b"BLOCKS01" + struct.pack("<Q", xxhash.xxh3_64_intdigest(rest, seed)) + rest)
    assert read(column_of([file], cache=folder), size=(1, 2)).tolist() == [[[1, 2, 3], [4, 5, 6]]]


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_cached_batches_equal_uncached_ones_and_crops_stay_random(photos, folder, worker_type):
    def two_epochs(**options):
        block = DataBlock(
            (ImageBlock, CategoryBlock),
            get_y=parent_label,
            splitter=RandomSplitter(0),
            item_tfms=RandomResizedCrop(12),
        )
        train = block.dataloaders(photos, bs=3, seed=1, shuffle=False, device="cpu", **options).train
        return np.array([[x.numpy() for x, _ in train] for _ in range(2)])

    expected = two_epochs(cache=False, num_workers=0)
    assert not np.array_equal(*expected)
    for cache in ("auto", folder):
        np.testing.assert_array_equal(
            two_epochs(cache=cache, num_workers=2, worker_type=worker_type), expected
        )
