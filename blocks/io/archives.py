"""Zip and tar files, whose members are read where they lie. No member is ever written under its own name."""

import bz2
import errno
import gzip
import io
import lzma
import posixpath
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from blocks.core.errors import StorageError, excerpt
from blocks.core.strict import settle
from blocks.core.threads import Progress
from blocks.core.types import Ints
from blocks.io.blob import Blob, PartBlob, Stamp, version_of, wait_until_settled
from blocks.io.local_copy import CopyBlob
from blocks.io.shelf import Shelf, current_shelf

MAX_MEMBERS = 5_000_000
MAX_RATIO = 200
"""How many times its own size an archive may unpack to, once that is more than `ALWAYS_UNPACKED`."""
ALWAYS_UNPACKED = 256 << 20


def _zstandard(file: BinaryIO) -> io.BufferedIOBase:
    import pyarrow as pa

    stream: io.BufferedIOBase = pa.CompressedInputStream(file, "zstd")
    return stream


_PIECE, _BYTES_PER_REQUEST = 1 << 20, 8 << 20
# A compressed member that is larger is unpacked to a file, because it may be read in many small parts.
_MOST_BYTES_IN_MEMORY = 32 << 20
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    b"\x1f\x8b\x08": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": _zstandard,
}
PACKED = (".gz", ".bz2", ".xz", ".zst")
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    UnicodeError,
)
_LOCAL_HEADER = struct.Struct("<4s22x2H")
_LONGEST_LOCAL_HEADER = _LOCAL_HEADER.size + 2 * 0xFFFF
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800
_LONGEST_LINK = 4096
_MOST_LINKS_FOLLOWED = 40
_UNPACK = "Unpack it, and pass its folder."
_MISTAKEN_FOR_ARCHIVES = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the archive. Run `git lfs pull`.",
    rb"\s*<(?i:!doctype|html|\?xml)": "is a web page, not an archive. Download it by a direct link.",
    rb"7z\xbc\xaf": f"is a 7z file, which cannot be read. {_UNPACK}",
    rb"Rar!": f"is a RAR file, which cannot be read. {_UNPACK}",
}
_END_OF_A_LATER_PART = re.compile(rb"PK\x05\x06(?!\0\0|\xff\xff).{18}", re.DOTALL)
_JUNK_PREFIXES = (".", "~$")
_JUNK_NAMES = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
    | {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
)

_Entry = tuple[str, list[int] | str]
"""A member's name, with its numbers or with the name that it is a link to."""


class Members(NamedTuple):
    """A tar file's files, in the order in which they are stored."""

    blob: Blob
    """What the offsets are in."""
    names: list[str]
    starts: Ints
    sizes: Ints


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or one that an operating system leaves behind."""
    return name.startswith(_JUNK_PREFIXES) or name.lower() in _JUNK_NAMES


def members(blob: Blob) -> Members:
    archive = Archive(blob, current_shelf())
    if archive.is_zip:
        raise StorageError(f"{blob.name} is a zip file, not a tar file.")
    return Members(archive.whole, archive.names, archive.numbers[:, 0], archive.numbers[:, 1])


def unpacked(blob: Blob, shelf: Shelf | None = None) -> Blob:
    """What a gzip, bzip2, xz or zstd file holds, unpacked once into the cache. Any other blob is given back."""
    with _blaming(blob):
        magic = next(filter(blob.read(0, 6).startswith, _DECOMPRESSORS), None)
    return (
        blob
        if magic is None
        else CopyBlob(blob, partial(_decompressed, blob, magic), shelf or current_shelf(), "unpacked")
    )


def _decompressed(blob: Blob, magic: bytes) -> Iterator[bytes]:
    size, total = blob.size(), 0
    with _blaming(blob), blob.stream() as file:
        # A decompressor asks for little at a time, and on a server each read is a request.
        buffered = io.BufferedReader(file, _BYTES_PER_REQUEST) if isinstance(file, io.RawIOBase) else file
        with _DECOMPRESSORS[magic](buffered) as stream:
            while piece := stream.read(_PIECE):
                _require_ratio(blob, total := total + len(piece), size)
                yield piece


class Archive:
    """The index of an archive, which is kept in the cache folder. Its first bytes tell its format."""

    def __init__(self, blob: Blob, shelf: Shelf | None, encoding: str | None = None) -> None:
        """`encoding` is that of the names, where the archive states none."""
        self.name, self._shelf = blob.name, shelf
        with _blaming(blob):
            wait_until_settled(blob.stamp() or ())
            self.is_zip = blob.read(0, 6).startswith((b"PK\3\4", b"PK\5\6", b"PK\7\x08"))
            self.whole = blob if self.is_zip else unpacked(blob, shelf)
            self._stamp = self.whole.stamp() or ()
            key = f"members in {encoding} of {self.whole.key}\n{version_of(self._stamp)}"
            if shelf and self._stamp and (kept := shelf.get(key)):
                self.names, self.numbers = _read_index(kept)
            else:
                entries = _zip_entries if self.is_zip else _tar_entries
                try:
                    self.names, self.numbers = _indexed(blob, entries(self.whole, encoding))
                except _DAMAGE:
                    _refuse_other_format(blob)
                    raise
                if shelf and self._stamp:
                    shelf.put(key, _index_bytes(self.names, self.numbers))

    def member(self, place: int, name: str) -> Blob:
        """`name` is what messages are to call it."""
        start, length, *rest = self.numbers[place].tolist()
        stored = PartBlob(self.whole, start, length, name, self._stamp)
        if not self.is_zip:
            return stored
        member = _ZipMember(stored, *rest)
        is_large = member.method != zipfile.ZIP_STORED and member.size() > _MOST_BYTES_IN_MEMORY
        return CopyBlob(member, member.pieces, self._shelf, "unpacked") if is_large else member


def _refuse_other_format(blob: Blob) -> None:
    """To copy such a file again would not help."""
    start = blob.read(0, 256)
    for pattern, why in _MISTAKEN_FOR_ARCHIVES.items():
        if re.match(pattern, start):
            raise StorageError(f"{blob.name} {why}")
    if _END_OF_A_LATER_PART.fullmatch(blob.read(max(blob.size() - 22, 0))):
        raise StorageError(
            f"{blob.name} is the last part of a split zip file. Join the parts, as `zip -s 0 parts.zip --out "
            "whole.zip` does."
        )


def _index_bytes(names: list[str], numbers: Ints) -> bytes:
    text = "\0".join(names).encode(errors="surrogatepass")
    return struct.pack("<2Q", *numbers.shape) + numbers.astype("<i8").tobytes() + text


def _read_index(data: bytes) -> tuple[list[str], Ints]:
    count, width = struct.unpack_from("<2Q", data)
    numbers = np.frombuffer(data, "<i8", count * width, offset=16).reshape(count, width)
    return data[16 + numbers.nbytes :].decode(errors="surrogatepass").split("\0")[:count], numbers


def _indexed(archive: Blob, entries: Iterator[_Entry]) -> tuple[list[str], Ints]:
    """The names and numbers of the files. A name that comes twice stays twice, and a link is its target."""
    listed = [(_inside(archive, name), found) for name, found in entries]
    targets = dict(listed)
    names, numbers = [], []
    for name, found in listed:
        for _ in range(_MOST_LINKS_FOLLOWED):
            found = targets.get(posixpath.normpath(found), found) if isinstance(found, str) else found
        if not isinstance(found, str):
            names.append(name)
            numbers.append(found)
        elif not any(map(is_junk, name.split("/"))):
            raise StorageError(
                f"In {archive.name}, {excerpt(name)} is a link to {excerpt(found)}, which is no file of that "
                "archive. Pack it again with the files in place of the links, as `tar -h` does."
            )
    return names, np.array(numbers or np.zeros((0, 2)), np.int64)


def _inside(archive: Blob, name: str) -> str:
    plain = posixpath.normpath(name)
    if re.match(r"/|[A-Za-z]:/|\.\.(/|$)", plain) or "\0" in plain:
        raise StorageError(
            f"{archive.name} has the member {excerpt(name)}, whose path leads out of the archive. Pack it again "
            "from inside the folder that holds the data."
        )
    return plain


def _tar_entries(blob: Blob, encoding: str | None) -> Iterator[_Entry]:
    size, count = blob.size(), 0
    progress = Progress(size // 10**6, f"Listing {posixpath.basename(blob.name)}", "MB")
    try:
        with blob.stream(keep=True) as file:
            # Tar files may be joined end to end.
            while True:
                with tarfile.open(fileobj=file, mode="r:", encoding=encoding or "utf-8") as archive:
                    while (member := archive.next()) is not None:
                        # It would keep a large object for every member.
                        archive.members.clear()  # type: ignore[attr-defined]
                        _require_few(blob, count := count + 1)
                        progress.show(member.offset // 10**6)
                        yield from _tar_entry(blob, member)
                    file.seek(archive.offset)
                # tarfile takes a damaged header, or none, for the end.
                if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError(f"no member and no end mark at byte {archive.offset}")
                while (block := file.read(tarfile.BLOCKSIZE)) and not any(block):
                    pass
                if not block:
                    return
                file.seek(-len(block), io.SEEK_CUR)
    finally:
        progress.close()


def _tar_entry(blob: Blob, member: tarfile.TarInfo) -> Iterator[_Entry]:
    if member.issparse():
        raise StorageError(
            f"In {blob.name}, {excerpt(member.name)} is sparse. Pack it again without --sparse."
        )
    if member.isfile():
        yield member.name, [member.offset_data, member.size]
    elif member.islnk() or member.issym():
        yield member.name, posixpath.join(posixpath.dirname(member.name) * member.issym(), member.linkname)


def _zip_entries(blob: Blob, encoding: str | None) -> Iterator[_Entry]:
    size = blob.size()
    # The count in the record that ends a large zip file spares reading a directory that would be refused.
    end = blob.read(max(size - 98, 0))
    if end.startswith(b"PK\6\6"):
        _require_few(blob, struct.unpack_from("<Q", end, 32)[0])
    with blob.open() as file, zipfile.ZipFile(file) as archive:
        listed = archive.infolist()
        _require_few(blob, len(listed))
        _require_ratio(blob, sum(member.file_size for member in listed), size)
        starts = sorted({member.header_offset for member in listed})
        ends = dict(zip(starts, [*starts[1:], archive.start_dir], strict=False))
        for member, name in zip(listed, _zip_names(blob, listed, encoding), strict=True):
            if not name or name.endswith("/"):
                continue
            if member.flag_bits & _ENCRYPTED or member.compress_type not in _ZIP_METHODS:
                how = "a password" if member.flag_bits & _ENCRYPTED else f"method {member.compress_type}"
                raise StorageError(
                    f"In {blob.name}, {excerpt(name)} is packed with {how}, which cannot be read. Unpack the "
                    "archive, and pass its folder."
                )
            if stat.S_ISLNK(member.external_attr >> 16):
                with archive.open(member) as link:
                    yield name, posixpath.join(posixpath.dirname(name), link.read(_LONGEST_LINK).decode())
                continue
            start, packed = member.header_offset, member.compress_size
            if start < 0 or not _LOCAL_HEADER.size + packed <= ends[start] - start <= size:
                raise zipfile.BadZipFile(f"{excerpt(name)} overlaps what follows it")
            length = min(ends[start] - start, packed + _LONGEST_LOCAL_HEADER)
            yield name, [start, length, packed, member.file_size, member.compress_type, member.CRC]


def _zip_names(archive: Blob, listed: list[zipfile.ZipInfo], encoding: str | None) -> list[str]:
    names = list(map(_zip_name, listed))
    # One encoding holds for all, or a folder might get two names.
    encoding = encoding or _encoding_of(archive, [name for name in names if isinstance(name, bytes)])
    try:
        texts = [name if isinstance(name, str) else name.decode(encoding) for name in names]
    except UnicodeError as error:
        raise _unknown_encoding(archive, f"are not {encoding}") from error
    return [text.replace("\\", "/") for text in texts]


def _zip_name(member: zipfile.ZipInfo) -> str | bytes:
    """Bytes, if the archive does not say what they spell."""
    if member.flag_bits & _NAME_IS_UTF8 or member.orig_filename.isascii():
        return member.filename
    name = member.orig_filename.encode("cp437")
    # Info-ZIP's Unicode Path field, which zipfile reads only from Python 3.12 on.
    mark = rb"up(..)\x01" + re.escape(struct.pack("<I", zlib.crc32(name)))
    if found := re.search(mark, member.extra, re.DOTALL):
        return member.extra[found.end() : found.end(1) + int.from_bytes(found[1], "little")].decode() or name
    return name


def _encoding_of(archive: Blob, names: list[bytes]) -> str:
    """macOS and Linux write UTF-8 without saying so, and Windows the code page of its language."""
    with suppress(UnicodeError):
        b"/".join(names).decode()
        return "utf-8"
    # A folder's name may become a class. In Western Europe's languages, most of its letters are plain.
    folders = {part for name in names for part in re.split(rb"[/\\]", name)[:-1] if not part.isascii()}
    text = b"".join(folders).decode("cp850")
    others = [each for each in text if not each.isascii()]
    if not all(map(str.isalpha, others)) or len(others) > len(re.findall("[A-Za-z]", text)):
        raise _unknown_encoding(archive, "are in a Windows code page that it does not state")
    return "cp850"


def _unknown_encoding(archive: Blob, problem: str) -> StorageError:
    return StorageError(
        f'The names in {archive.name} {problem}. Pass storage_options={{"metadata_encoding": "cp932"}} for '
        'Japanese, "gbk" for Chinese, "cp949" for Korean, "cp866" for Russian or "cp850" for Western Europe.'
    )


@dataclass(frozen=True)
class _ZipMember(Blob):
    stored: Blob
    """Its own header and its packed bytes."""
    packed: int
    length: int
    method: int
    checksum: int

    def __post_init__(self) -> None:
        settle(self, name=self.stored.name)

    @property
    def key(self) -> str:
        return self.stored.key

    @property
    def is_remote(self) -> bool:
        return self.stored.is_remote

    def stamp(self) -> Stamp:
        return self.length, *(self.stored.stamp() or ())[1:]

    def hold(self) -> object:
        return self.stored.hold()

    def open(self) -> BinaryIO:
        is_cheap = self.length <= _PIECE and not self.is_remote
        return io.BytesIO(self.read()) if is_cheap or self.method != zipfile.ZIP_STORED else super().open()

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        stop = self.length if stop is None else min(stop, self.length)
        if self.method == zipfile.ZIP_STORED and stop - start < self.length:
            # Only its own header tells where the bytes begin. One request fetches both, if they are near.
            near = self.stored.read(
                0, _LOCAL_HEADER.size if start else stop + self.stored.size() - self.packed
            )
            skip = self._header_size(near)
            return self.stored.read(skip + start, skip + stop) if start else near[skip : skip + stop]
        if self.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return b"".join(self.pieces())[start:stop]
        # libdeflate is several times as fast as zlib, at both.
        from imagecodecs import DeflateError, deflate_crc32, deflate_decode

        stored = self.stored.read()
        skip = self._header_size(stored)
        data = stored[skip : skip + self.packed]
        if self.method == zipfile.ZIP_DEFLATED and self.length:
            try:
                data = bytes(deflate_decode(data, raw=True, out=self.length))
            except DeflateError as error:
                raise _damaged_member() from error
        data = data[: self.length]
        if len(data) != self.length or (data and deflate_crc32(data) != self.checksum):
            raise _damaged_member()
        return data[start:stop]

    def pieces(self) -> Iterator[bytes]:
        about = zipfile.ZipInfo()
        about.compress_type, about.compress_size = self.method, self.packed
        about.file_size, about.CRC = self.length, self.checksum
        with self.stored.open() as file:
            file.seek(self._header_size(file.read(_LOCAL_HEADER.size)))
            with _blaming(self):
                yield from iter(partial(zipfile.ZipExtFile(file, "r", about).read, _PIECE), b"")

    def _header_size(self, start: bytes) -> int:
        magic, name, extra = _LOCAL_HEADER.unpack_from(start)
        if magic != b"PK\3\4":
            raise _damaged_member()
        return int(_LOCAL_HEADER.size + name + extra)


def _damaged_member() -> OSError:
    return OSError(errno.EIO, "it is damaged inside its zip file")


def _require_few(archive: Blob, count: int) -> None:
    if count > MAX_MEMBERS:
        raise StorageError(
            f"{archive.name} has more members than the limit of {MAX_MEMBERS:,}. Unpack it, or pack it as tar "
            "shards for read_table."
        )


def _require_ratio(archive: Blob, unpacked_size: int, size: int) -> None:
    if unpacked_size > max(ALWAYS_UNPACKED, MAX_RATIO * size):
        raise StorageError(
            f"{archive.name} has {size:,} bytes and unpacks to {unpacked_size:,} or more, over the limit of "
            f"{MAX_RATIO} times its size. If that is right, unpack it yourself."
        )


@contextmanager
def _blaming(archive: Blob) -> Iterator[None]:
    try:
        yield
    except (OSError, NotImplementedError, *_DAMAGE) as error:
        why = archive.explain(error, "archive") or (
            f"is cut short, damaged or no archive ({error}). Copy or download it again."
        )
        raise StorageError(f"{archive.name} {why}") from error
