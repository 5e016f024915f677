"""A file and bytes in memory answer alike."""

import os

import pytest

from blocks.io.blob import may_have_changed, version_of
from blocks.io.places import as_blob

DATA = bytes(range(200))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    return tmp_path / "data"


@pytest.mark.parametrize(("start", "stop"), [(0, None), (7, None), (0, 5), (190, 300), (300, 400), (9, 9)])
def test_a_part_is_read_as_a_slice_would_give_it(file, start, stop):
    assert [as_blob(each).read(start, stop) for each in (file, str(file), DATA)] == [DATA[start:stop]] * 3


def test_a_stream_can_seek(file):
    for each in (file, DATA):
        with as_blob(each).open() as stream:
            stream.seek(100)
            assert stream.read(2) == DATA[100:102]


def test_a_files_stamp_follows_its_contents(file):
    blob, status = as_blob(file), file.stat()
    before = blob.stamp()
    assert (blob.key, version_of(before)) == (str(file), f"200 {status.st_mtime_ns} {status.st_ctime_ns}")
    file.write_bytes(b"shorter")
    assert blob.stamp() != before
    file.unlink()
    assert (blob.stamp(), blob.identity()) == (None, None)
    with pytest.raises(OSError) as caught:
        blob.read()
    assert blob.explain(caught.value, "image") == "does not exist."


def test_bytes_in_memory_are_known_by_their_contents_and_never_change():
    blob = as_blob(DATA)
    assert blob.key == as_blob(bytes(bytearray(DATA))).key != as_blob(DATA[1:]).key
    assert version_of(blob.stamp()) == ""
    assert not may_have_changed(blob.stamp(), 0)


def test_two_names_of_one_file_have_one_identity(file, tmp_path):
    os.link(file, tmp_path / "link")
    (tmp_path / "copy").write_bytes(DATA)
    assert (
        as_blob(file).identity()
        == as_blob(tmp_path / "link").identity()
        != as_blob(tmp_path / "copy").identity()
    )
    assert as_blob(tmp_path).identity() == (str(tmp_path), None)
