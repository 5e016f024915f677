"""With a cache folder, a build takes the headers that an earlier one, or another rank's, has read."""

import threading
import time

import numpy as np
import pytest
from PIL import Image

from blocks import DataBlock, DataError, EndSplitter, ImageBlock, MaskBlock
from blocks.kinds.vision.pictures import Opening
from tests.training import assert_same


def write(file, height=6):
    Image.fromarray(np.full((height, 8, 3), int(file.stem) % 256, np.uint8)).save(file)


@pytest.fixture
def files(tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(60)]
    for file in files:
        write(file, 4 + int(file.stem) % 3)
    return files


@pytest.fixture
def read(monkeypatch):
    """The names of the files whose headers were read."""
    header, names = Opening.header, []

    def counting(opening, blob):
        names.append(blob.name)
        return header(opening, blob)

    monkeypatch.setattr(Opening, "header", counting)
    monkeypatch.setattr("blocks.api.persistence._LEAST_ROWS_PER_ENTRY", 2)
    return names


def build(files, block=None, **options):
    options = {"cache": files[0].parent / "cache", "seed": 0, "bs": 16, **options}
    return DataBlock(block or ImageBlock(4), splitter=EndSplitter(0)).dataloaders(files, **options).train


def test_a_second_build_reads_no_header_and_gives_the_same_batches(files, read):
    build(files)
    assert len(read) == 60
    second = build(files)
    assert len(read) == 60
    assert_same(list(second), list(build(files, cache=False)))


def test_only_the_neighbours_of_a_changed_or_missing_file_are_read_again(files, read):
    build(files)
    write(files[30], 20)
    del files[5]
    read.clear()
    again = build(files)
    assert str(files[29]) in read and len(read) < 45
    assert_same(list(again), list(build(files, cache=False)))


def test_a_fault_is_found_again_and_so_is_one_that_another_declaration_makes(files, read):
    build(files)
    with pytest.raises(DataError, match="20 of 60 rows"):
        build(files, ImageBlock(4, max_pixels=45))
    files[7].write_bytes(b"no picture")
    for _ in range(2):
        with pytest.raises(DataError, match=r"1 of 60 rows(.|\n)*7.png"):
            build(files)


def test_masks_are_checked_again_only_once_they_or_their_images_change(files, read):
    def mask_of(file):
        return file.with_suffix(".bmp")

    def build_with_masks():
        block = DataBlock((ImageBlock(4), MaskBlock), get_y=mask_of, splitter=EndSplitter(0))
        return block.dataloaders(files, cache=files[0].parent / "cache")

    for file in files:
        Image.new("L", Image.open(file).size, int(file.stem) % 3).save(mask_of(file))
    assert (build_with_masks().c, len(read)) == (3, 120)
    assert (build_with_masks().c, len(read)) == (3, 120)
    write(files[9], 30)
    with pytest.raises(DataError, match="9.bmp is .* but its image"):
        build_with_masks()


def test_damaged_entries_are_passed_over(files, read):
    build(files)
    for entry in (files[0].parent / "cache").rglob("*.bytes"):
        entry.write_bytes(entry.read_bytes()[:-3])
    build(files)
    assert len(read) == 120


def test_builds_that_run_at_once_share_the_work(files, read, monkeypatch):
    counting = Opening.header
    monkeypatch.setattr(Opening, "header", lambda *given: time.sleep(0.01) or counting(*given))
    ranks = [threading.Thread(target=build, args=[files], kwargs={"num_workers": 0}) for _ in range(3)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert len(set(read)) == 60 and len(read) < 2 * 60
