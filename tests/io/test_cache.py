import errno
import gc
import os
import pickle
import shutil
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

from blocks import (
    CategoryBlock,
    DataBlock,
    MaskBlock,
    RandomResizedCrop,
    RandomSplitter,
    RegressionBlock,
    parent_label,
)
from blocks.core.errors import DataError, DataWarning
from blocks.io.cache import Budget
from blocks.kinds.vision.image import ImageBlock
from blocks.kinds.vision.imaging.decode import ImageDecoder
from tests.pictures import cells_of, column_of, encoded, noise, oriented, read, scene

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
        lambda self, source, *rest: (
            sources.append(getattr(source, "name", source)) or decode(self, source, *rest)
        ),
    )
    return sources


@pytest.fixture
def room_for_four(monkeypatch):
    monkeypatch.setattr("blocks.io.cache.BUDGET", budget := Budget(32_000))
    return budget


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
    column = column_of([10, 20], ImageBlock(reader=lambda value: buffer.fill(value) or buffer), cache="all")
    assert [read(column, row)[0, 0, 0] for row in (0, 1, 0, 1)] == [10, 20, 10, 20]


def test_a_folder_filled_by_several_processes_at_once_serves_a_later_run(photos, folder, decoded):
    twice = [photo for photo in photos for _ in range(2)]
    filled = epoch(column_of(twice, cache=folder), workers=2)
    assert len([file for file in folder.rglob("*") if file.is_file()]) == 6
    np.testing.assert_array_equal(epoch(column_of(photos[::-1], cache=folder)), filled[::-2])
    assert decoded == []


STOPS_BEFORE_RENAMING = """
import pathlib, sys
from tests.io.test_cache import SIZE, column_of, read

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
    epoch(ImageBlock(reader=Image.open).make_encoder(cells).encode(cells))
    assert "not kept in the cache folder" in str(cells.warnings[0])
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


@pytest.fixture(params=["none", "memory", "temporary", "folder"])
def any_cache(request, folder):
    kinds = {"none": {}, "memory": {"cache": "auto"}, "temporary": PROCESSES, "folder": {"cache": folder}}
    return kinds[request.param]


def test_a_file_that_is_written_again_and_again_is_always_read_as_it_is(tmp_path, any_cache):
    file = tmp_path / "frame.bmp"
    Image.new("RGB", (4, 4)).save(file)
    column = column_of([file], **any_cache)
    for level in range(20):
        Image.new("RGB", (4, 4), (level,) * 3).save(file)
        assert read(column).tolist() == [[[level] * 3] * 4] * 4


def test_a_replaced_file_may_have_another_format_and_orientation(tmp_path, any_cache):
    file = tmp_path / "photo.jpg"
    Image.fromarray(scene()).save(file)
    column = column_of([file], **any_cache)
    read(column)
    Image.fromarray(scene(seed=1)).save(file, "PNG", exif=oriented(3))
    np.testing.assert_array_equal(read(column), scene(seed=1)[::-1, ::-1])
    Image.new("RGBA", (64, 48), (9, 9, 9, 0)).save(file, "PNG")
    np.testing.assert_array_equal(read(column), np.full((48, 64, 3), 255))


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (scene(96, 128), "changed its size"),
        (noise(48, 64, dtype=np.uint16), "bits"),
        (None, "does not exist"),
    ],
)
def test_a_file_that_no_longer_fits_is_refused_with_any_cache(tmp_path, any_cache, pixels, message):
    file = tmp_path / "photo.png"
    Image.fromarray(scene()).save(file)
    column = column_of([file], **any_cache)
    read(column, size=SIZE)
    file.unlink()
    if pixels is not None:
        Image.fromarray(pixels).save(file)
        read(column_of([file], **any_cache), size=SIZE)
    with pytest.raises(DataError, match=rf"photo\.png.*{message}"):
        read(column, size=SIZE)


def test_a_replaced_file_gives_its_room_back(photos, room_for_four, decoded):
    column = column_of(photos[:4], cache="auto")
    epoch(column)
    used = room_for_four.used
    shutil.copy(photos[5], photos[0])
    decoded.clear()
    epoch(column), epoch(column)
    assert (decoded, room_for_four.used) == ([str(photos[0])], used)


def test_a_corrected_mask_shows_in_the_next_epoch(photos, tmp_path, any_cache):
    mask = tmp_path / "mask.png"
    Image.new("L", (64, 48), 1).save(mask)
    block = DataBlock(
        (ImageBlock(8), MaskBlock(list("abc"))), get_y=lambda _: mask, splitter=RandomSplitter(0)
    )
    train = block.dataloaders(photos, **({"cache": False} | any_cache)).train
    assert [y.unique().tolist() for _, y in train] == [[1]]
    Image.new("L", (64, 48), 2).save(mask)
    assert [y.unique().tolist() for _, y in train] == [[2]]


@pytest.mark.parametrize("form", [np.array, Image.fromarray])
def test_pixels_that_are_changed_in_place_are_read_as_they_are(form, any_cache):
    picture = form(scene())
    column = column_of([picture], **any_cache)
    read(column, size=SIZE)
    picture.fill(7) if form is np.array else picture.paste((7, 7, 7), (0, 0, 64, 48))
    assert np.unique(read(column, size=SIZE)).tolist() == [7]


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("options", [{"cache": "auto"}, {"cache": True}, PROCESSES, {"cache": "kept"}])
def test_a_reader_that_varies_only_at_times_is_never_frozen(photos, options, verify, monkeypatch):
    monkeypatch.chdir(photos[0].parent)
    level = 0
    block = ImageBlock(reader=lambda _: np.full((4, 4, 3), level, np.uint8))
    column = column_of(photos, block, verify=verify, **options)
    for level in [0] * 20 + [5, 0]:
        assert read(column).max() == level


@pytest.mark.parametrize(("reader", "cache"), [(np.load, "auto"), (lambda file: np.load(file), "all")])
def test_a_reader_that_is_known_to_be_fixed_is_cached_until_its_file_changes(
    tmp_path, decoded, reader, cache
):
    np.save(tmp_path / "scan.npy", scene())
    column = column_of([tmp_path / "scan.npy"], ImageBlock(reader=reader), cache=cache)
    for seed in (1, 2):
        np.save(tmp_path / "scan.npy", scene(seed=seed))
        for _ in range(3):
            np.testing.assert_array_equal(read(column), scene(seed=seed))
    assert len(decoded) == 2


def test_a_reader_that_changes_the_size_is_refused():
    sides = iter(range(4, 9))
    column = column_of([0], ImageBlock(reader=lambda _: np.zeros((next(sides), 4), np.uint8)), cache="auto")
    with pytest.raises(DataError, match="item_tfms"):
        read(column)


def test_a_getter_that_picks_a_file_at_random_picks_anew_each_epoch(tmp_path):
    for level in (0, 255):
        Image.new("L", (4, 4), level).save(tmp_path / f"{level}.png")
    rng = np.random.default_rng(0)
    block = DataBlock(
        (ImageBlock(4), RegressionBlock),
        get_x=lambda _: tmp_path / f"{rng.choice([0, 255])}.png",
        get_y=float,
        splitter=RandomSplitter(0),
    )
    train = block.dataloaders([1], num_workers=0).train
    assert {x.mean().item() for _ in range(30) for x, _ in train} == {0, 1}


def test_a_deleted_folder_is_filled_again(photos, folder, decoded):
    column = column_of(photos, cache=folder)
    expected = epoch(column)
    shutil.rmtree(folder)
    for misses in (6, 0):
        decoded.clear()
        np.testing.assert_array_equal(epoch(column), expected)
        assert (len(decoded), len(entries(folder))) == (misses, 6)


def test_a_folder_that_filled_the_disk_is_filled_again_once_it_is_deleted(photos, folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    column = column_of(photos, cache=folder)
    with monkeypatch.context() as patch, pytest.warns(DataWarning, match="No space left"):
        patch.setattr(Path, "replace", full)
        epoch(column)
    shutil.rmtree(folder)
    epoch(column)
    assert len(entries(folder)) == 6


@pytest.mark.parametrize("send", [lambda column: column, lambda column: pickle.loads(pickle.dumps(column))])
def test_the_deleted_folder_of_worker_processes_is_filled_again(photos, temporary, send):
    column = column_of(photos, **PROCESSES)
    expected = epoch(column, workers=2)
    shutil.rmtree(*temporary.glob("blocks-*"))
    np.testing.assert_array_equal(epoch(send(column), workers=2), expected)
    assert len(entries(temporary)) == 6
