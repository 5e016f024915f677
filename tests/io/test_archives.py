import gzip
import io
import os
import shutil
import struct
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

import pytest

from blocks import DataError, ImageDataLoaders, get_files
from blocks.io import archives
from blocks.io.archives import members, unpacked
from blocks.io.files import as_folder
from blocks.io.places import as_blob, as_path, storage
from tests.io.sets import SMALL, assert_same, packed, write_pets

TEXT = b"".join(b"line %d\n" % number for number in range(30_000))


def write_zip(file, contents, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return file


def write_tar(file, contents, mode="w"):
    """A text stands for a symbolic link."""
    with tarfile.open(file, mode) as archive:
        for name, data in contents.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file


def contents_of(archive):
    return {file.relative_to(archive).as_posix(): file.read_bytes() for file in get_files(archive)}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_any_range_of_a_zip_member_is_what_was_packed(method, is_large, tmp_path, monkeypatch):
    if is_large:
        monkeypatch.setattr(archives, "_MOST_BYTES_IN_MEMORY", 100)
        monkeypatch.setattr(archives, "_PIECE", 50_000)
    file = write_zip(tmp_path / "a.zip", {"empty": b"", "text": TEXT, "last": b"x"}, method)
    assert contents_of(file) == {"empty": b"", "last": b"x", "text": TEXT}
    blob = as_blob(f"{file}/text")
    for start, stop in [(0, 10), (7, 70_000), (len(TEXT) - 3, len(TEXT) + 9), (5, None), (10**7, None)]:
        assert blob.read(start, stop) == TEXT[start:stop]
    with as_path(f"{file}/text").open("rb") as stream:
        assert list(stream) == TEXT.splitlines(keepends=True)
        assert (stream.seek(-4, os.SEEK_END), stream.read()) == (len(TEXT) - 4, TEXT[-4:])


def test_what_systems_add_to_a_zip_file_changes_nothing(tmp_path):
    names = {
        "__MACOSX/._a": b"",
        "./set/.DS_Store": b"",
        "set\\b\\1.txt": b"1",
        "set/empty/": b"",
        "set/XXX": b"2",
    }
    file = write_zip(tmp_path / "a.zip", names)
    # macOS does not mark its names as UTF-8.
    file.write_bytes(file.read_bytes().replace(b"XXX", "猫".encode()))
    assert contents_of(file) == {"set/b/1.txt": b"1", "set/猫": b"2"}


def test_a_tar_file_gives_what_unpacking_it_would(tmp_path):
    long = "folder/" + "n" * 150
    first = write_tar(tmp_path / "1.tar", {"./a": b"old", long: b"long", "folder/link": "../b", "b": b"b"})
    second = write_tar(tmp_path / "2.tar", {"a": b"new"})
    (joined := tmp_path / "joined.tar").write_bytes(first.read_bytes() + second.read_bytes())
    assert contents_of(joined) == {"a": b"new", "b": b"b", "folder/link": b"b", long: b"long"}


def test_an_archive_inside_another_is_a_folder_too(tmp_path):
    inner = write_tar(tmp_path / "inner.tgz", {"a": b"1", "b": b"2"}, "w:gz").read_bytes()
    outer = write_zip(tmp_path / "outer.zip", {"parts/inner.tgz": inner})
    assert contents_of(outer / "parts/inner.tgz") == {"a": b"1", "b": b"2"}


def test_a_folder_that_is_named_like_an_archive_is_a_folder(tmp_path):
    pets = write_pets(tmp_path).rename(tmp_path / "pets.zip")
    dls = ImageDataLoaders.from_folder(pets, **SMALL)
    assert type(dls.train.items[0]) is type(tmp_path)
    assert len(list(dls.train)) == 4


def test_a_shards_members_come_in_stored_order(tmp_path):
    contents = {"2.jpg": b"two", "2.cls": b"0", "1.jpg": b"one"}
    found = members(as_blob(write_tar(tmp_path / "shard.tar.gz", contents, "w:gz")))
    parts = map(found.blob.part, found.starts.tolist(), found.sizes.tolist(), found.names)
    assert [(part.name, part.read()) for part in parts] == list(contents.items())


@pytest.mark.parametrize("write", [write_zip, write_tar])
@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "/tmp/out.txt", "C:/out.txt"])
def test_a_path_that_leads_out_is_refused(write, name, tmp_path):
    file = write(tmp_path / f"a.{write.__name__[-3:]}", {"ok": b"1", name: b"2"})
    with pytest.raises(DataError, match=f"{file.name} has the member '{name}', whose path leads out"):
        get_files(file)


@pytest.mark.parametrize("target", ["../outside.txt", "link", "folder"])
def test_a_link_to_no_file_of_the_archive_is_refused(target, tmp_path):
    (tmp_path / "outside.txt").write_text("private")
    with pytest.raises(DataError, match="'link' is a link to"):
        get_files(write_tar(tmp_path / "a.tar", {"folder/a": b"1", "link": target}))


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.6])
def test_an_archive_that_is_cut_short_is_refused(packing, kept, tmp_path):
    file = packed(write_pets(tmp_path), packing, tmp_path)
    os.truncate(file, int(Path(file).stat().st_size * kept) // 512 * 512)
    with pytest.raises(DataError, match=r"pets\.[a-z.]+ is cut short, damaged or no archive"):
        ImageDataLoaders.from_folder(file, on_error="skip", **SMALL)


def test_a_tar_file_that_ends_between_members_is_refused(tmp_path):
    os.truncate(file := write_tar(tmp_path / "a.tar", {"a": b"1", "b": b"2"}), 1024)
    with pytest.raises(DataError, match="cut short"):
        get_files(file)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_changed_byte_in_a_zip_member_is_refused(method, tmp_path):
    pets = write_pets(tmp_path)
    files = {file.relative_to(pets).as_posix(): file.read_bytes() for file in sorted(pets.rglob("*.jpg"))}
    data = bytearray((file := write_zip(tmp_path / "a.zip", files, method)).read_bytes())
    data[800] ^= 1
    file.write_bytes(data)
    with pytest.raises(
        DataError, match=r"a\.zip/cat/0\.jpg cannot be read: it is damaged inside its zip file"
    ):
        ImageDataLoaders.from_folder(file, **SMALL)


def test_a_password_is_named(tmp_path):
    data = bytearray((file := write_zip(tmp_path / "a.zip", {"a": b"1"})).read_bytes())
    data[data.index(b"PK\1\2") + 8] |= 1
    file.write_bytes(data)
    with pytest.raises(DataError, match="'a' is packed with a password"):
        get_files(file)


@pytest.mark.parametrize("packing", ["zip", "tar"])
def test_an_archive_that_changes_after_the_build_is_refused_and_read_anew(packing, tmp_path):
    pets = write_pets(tmp_path)
    dls = ImageDataLoaders.from_folder(file := packed(pets, packing, tmp_path), on_error="skip", **SMALL)
    (pets / "cat/0.jpg").unlink()
    packed(pets, packing, tmp_path)
    with pytest.raises(DataError, match=f"pets.{packing} has changed since the loaders were built"):
        list(dls.train)
    assert_same(ImageDataLoaders.from_folder(file, **SMALL), ImageDataLoaders.from_folder(pets, **SMALL))


@pytest.mark.parametrize("write", [write_zip, write_tar])
def test_too_many_members_are_refused(write, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    with pytest.raises(DataError, match="more members than the limit of 2"):
        get_files(write(tmp_path / f"a.{write.__name__[-3:]}", dict.fromkeys("abc", b"")))


def test_a_zip_file_is_refused_by_the_count_at_its_end(tmp_path):
    end = struct.pack("<4s28xQ", b"PK\6\6", 10**9).ljust(98, b"\0")
    (file := tmp_path / "a.zip").write_bytes(b"PK\3\4" + bytes(100) + end)
    with pytest.raises(DataError, match="more members than the limit of 5,000,000"):
        get_files(file)


def test_a_zip_file_is_refused_by_the_size_that_it_states(tmp_path):
    data = bytearray((file := write_zip(tmp_path / "a.zip", {"a": bytes(1000)})).read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, 2**31)
    file.write_bytes(data)
    with pytest.raises(DataError, match="unpacks to 2,147,483,648 or more, over the limit of 200 times"):
        get_files(file)


def test_a_zip_member_never_unpacks_past_the_size_that_it_states(tmp_path):
    data = bytearray((file := write_zip(tmp_path / "a.zip", {"a": bytes(10**6)})).read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, 10)
    file.write_bytes(data)
    with pytest.raises(OSError, match="damaged"):
        get_files(file)[0].read_bytes()


def test_unpacking_stops_at_the_limit_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_UNPACKED", 2 << 20)
    (file := tmp_path / "zeros.gz").write_bytes(gzip.compress(bytes(8 << 20)))
    with storage(cache=tmp_path / "cache"), pytest.raises(DataError, match="unpacks to 3,145,728 or more"):
        unpacked(as_blob(file)).read()
    assert not any(each.stat().st_size for each in (tmp_path / "cache").rglob("*") if each.is_file())


def test_a_compressed_tar_is_unpacked_once_and_only_into_the_cache(tmp_path, monkeypatch):
    pets, cache = write_pets(tmp_path / "plain"), tmp_path / "cache"
    file, calls, decompressed = packed(pets, "gztar", tmp_path), [], archives._decompressed
    monkeypatch.setattr(archives, "_decompressed", lambda *given: calls.append(1) or decompressed(*given))
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    before = set(tmp_path.rglob("*"))
    for _ in range(2):
        dls = ImageDataLoaders.from_folder(file, cache=cache, **SMALL)
    assert len(calls) == 1
    assert all(each.is_relative_to(cache) for each in set(tmp_path.rglob("*")) - before)
    shutil.rmtree(cache)
    assert_same(dls, ImageDataLoaders.from_folder(pets, **SMALL))
    assert len(calls) == 2


def test_an_archive_that_does_not_fit_into_the_cache_is_refused(tmp_path):
    file = packed(write_pets(tmp_path), "gztar", tmp_path)
    with pytest.raises(DataError, match="does not fit within cache_size=20_000"):
        ImageDataLoaders.from_folder(file, cache=tmp_path / "cache", cache_size="20kB", **SMALL)


def test_an_archive_of_one_folder_and_its_readme_stands_for_that_folder(tmp_path):
    pets = write_pets(tmp_path / "set")
    (pets.parent / "README.md").write_text("Pets")
    file = shutil.make_archive(tmp_path / "set", "zip", pets.parent)
    assert_same(ImageDataLoaders.from_folder(file, **SMALL), ImageDataLoaders.from_folder(pets, **SMALL))


class Unmarked(zipfile.ZipInfo):
    """A member whose name is in `encoding`, with no word of that."""

    encoding = "utf-8"

    def _encodeFilenameFlags(self):
        return self.filename.encode(self.encoding), self.flag_bits


def write_unmarked(file, names, encoding, *, adds_unicode=False):
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            member = Unmarked(name)
            member.encoding = encoding
            if adds_unicode:
                field = struct.pack("<BI", 1, zlib.crc32(name.encode(encoding))) + name.encode()
                member.extra = struct.pack("<2H", 0x7075, len(field)) + field
            archive.writestr(member, name)
    return file


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        # The second byte of 表 is a backslash, and the bytes of 图片 are UTF-8 too.
        ("cp932", ["猫/1", "表示/1"]),
        ("gbk", ["图片/1", "图片/狗"]),
        ("cp866", ["кот/1", "пёс/1"]),
    ],
)
def test_folders_in_an_unstated_code_page_are_refused_until_it_is_named(encoding, names, tmp_path):
    file = write_unmarked(tmp_path / "a.zip", [*names, "b"], encoding)
    expected = {name: name.encode() for name in [*names, "b"]}
    with storage({"metadata_encoding": encoding}, cache=tmp_path / "cache"):
        assert contents_of(file) == expected
    with storage(cache=tmp_path / "cache"), pytest.raises(DataError, match=r"code page.*metadata_encoding"):
        get_files(file)
    with pytest.raises(DataError, match="are not ascii"):
        get_files(file, storage_options={"metadata_encoding": "ascii"})
    assert contents_of(write_unmarked(tmp_path / "b.zip", expected, encoding, adds_unicode=True)) == expected


def test_western_names_and_any_name_of_a_file_need_no_encoding(tmp_path):
    names = ["Käfer/1", "ørn/é"]
    assert list(contents_of(write_unmarked(tmp_path / "a.zip", names, "cp850"))) == names
    files = get_files(write_unmarked(tmp_path / "b.zip", ["cat/猫", "dog/狗"], "gbk"))
    assert [(file.parent.name, file.read_text("utf-8")) for file in files] == [
        ("cat", "cat/猫"),
        ("dog", "dog/狗"),
    ]


def test_a_path_may_leave_out_the_folders_around_everything(tmp_path):
    contents = {"content/pets/cat/cafe\u0301": b"1", "content/pets/dog/2": b"2", "content/.DS_Store": b""}
    archive = as_path(write_zip(tmp_path / "a.zip", contents))
    assert as_folder(archive) == archive / "content/pets"
    for top in ("", "pets", "content/pets"):
        assert (archive / top / "cat/caf\xe9").read_bytes() == b"1"
        assert (archive / top / "dog/2").resolve() == archive / "content/pets/dog/2"
        assert not (archive / top / "cat/2").exists()


def test_splits_may_each_be_an_archive(tmp_path):
    (tmp_path / "set").mkdir()
    for split, count in (("train", 4), ("val", 2)):
        packed(write_pets(tmp_path, count, 20 + count).rename(tmp_path / split), "zip", tmp_path / "set")
    with pytest.raises(DataError, match=r'train="train\.zip"'):
        ImageDataLoaders.from_folder(tmp_path / "set", **SMALL)
    dls = ImageDataLoaders.from_folder(tmp_path / "set", "train.zip", "val.zip", **SMALL)
    assert_same(dls, ImageDataLoaders.from_folder(tmp_path, **SMALL))


def test_a_dead_link_in_a_hidden_folder_is_passed_over(tmp_path):
    assert contents_of(write_tar(tmp_path / "a.tar", {".venv/python": "/bin/python", "a": b"1"})) == {
        "a": b"1"
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"7z\xbc\xaf\x27\x1c", "7z file"),
        (b"the rest" + b"PK\5\6\2\0" + bytes(16), "split zip file"),
    ],
)
def test_what_is_only_named_like_an_archive_is_told_what_it_is(data, cause, tmp_path):
    (tmp_path / "a.zip").write_bytes(data)
    with pytest.raises(DataError, match=cause):
        get_files(tmp_path / "a.zip")
