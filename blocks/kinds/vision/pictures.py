"""The column of images or masks, which decodes them on demand and keeps their cache."""

import io
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import torch

from blocks.api.cells import Cells
from blocks.api.encoder import Column, RowError
from blocks.api.persistence import Persistence
from blocks.core.errors import BadRows, DataError
from blocks.core.options import IN_MEMORY
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Run, Size, is_list
from blocks.io.blob import Blob, FileBlob, Stamp, may_have_changed, version_of, wait_until_settled
from blocks.io.cache import Cache, FolderCache, run_cache
from blocks.io.files import missing_file_hint
from blocks.io.places import anchored, as_blob, file_in, named_blob, on_disk
from blocks.kinds.vision.columns import Frames, PixelColumn
from blocks.kinds.vision.imaging.decode import Decoder, ImageDecoder, plain
from blocks.kinds.vision.imaging.header import Frame, Header, read_header
from blocks.kinds.vision.imaging.kernels import Window, resize
from blocks.kinds.vision.imaging.source import (
    MAX_PIXELS,
    Picture,
    as_picture,
    fault,
    is_pil,
)
from blocks.sources.containers import Picked, value_at
from blocks.sources.source import Lazy
from blocks.sources.stored import Blobs, as_files

Reader: TypeAlias = Callable[[Any], object]
"""A user's function from a row's value to a picture."""

_UNREADABLE = "cannot be read as images"
# Where looking at a row means loading it, only this many are compared.
_MOST_COMPARED = 32
# A batch of large photos at their full size would take gigabytes.
_MOST_SHARED_BYTES = 2**29


@saved_as("image opening")
@dataclass(frozen=True)
class Opening:
    """How a block's values are opened. `cells.once(opening)` gives their `Pictures`."""

    exif: bool = True
    max_pixels: int = MAX_PIXELS
    reader: Reader | None = field(default=None, hash=False)
    frame: Frame = "first"
    channels_first: bool | None = None

    def __call__(self, cells: Cells) -> "Pictures":
        pictures = Pictures(cells.values, len(cells), self)
        for column in cells.earlier:
            if isinstance(column, PictureColumn) and column.pictures.has_files_of(pictures):
                return column.pictures
        if cells.options.verify and len(cells) and not pictures.is_lazy:
            pictures.verify(cells)
        return pictures

    def header(self, picture: Picture) -> Header:
        return read_header(picture, exif=self.exif, max_pixels=self.max_pixels, frame=self.frame)


class Pictures:
    """A column's pictures, not yet decoded, and the headers that have been read so far."""

    def __init__(self, values: Any, count: int, opening: Opening) -> None:
        self.opening = opening
        values = values if opening.reader else as_files(values)
        self.is_lazy = isinstance(values, Lazy)
        is_array = isinstance(values, np.ndarray | torch.Tensor | Picked) and values.ndim > 1
        self.is_stack = is_array and opening.reader is None
        if not (self.is_lazy or is_array):
            values = values.tolist() if hasattr(values, "tolist") else values
        self._is_anchored = is_list(values) and opening.reader is None
        if self._is_anchored:
            # A later change of the working directory must not change which files are meant.
            values = anchored(map(file_in, values) if _has_any(values, dict) else values)
        self._values = values
        self.headers: list[Header | None] = [None] * count
        self._distinct: dict[Header, Header] = {}
        self._first: Header | None = None

    def picture(self, row: int) -> Picture:
        """One picture, which runs the user's getter or reader if there is one."""
        value = _settled(self._values, row) if self.is_lazy else value_at(self._values, row)
        opening = self.opening
        if opening.reader is not None:
            with on_disk(value) if _only_reads_files(opening.reader) else nullcontext(value) as file:
                value = opening.reader(file)
        return as_picture(value, opening.channels_first)

    def given(self, row: int) -> object:
        """A row's value as the block was given it, or `None` if the user's code would have to run for it."""
        return None if self.is_lazy else value_at(self._values, row)

    def file(self, row: int) -> Blob | None:
        """What a row is decoded from, or `None` if it is pixels already, or comes from the user's code."""
        if self.is_lazy or self.is_stack or self.opening.reader is not None:
            return None
        value = value_at(self._values, row)
        return as_blob(value) if isinstance(value, (str, bytes, Blob)) else None

    def has_remote_files(self) -> bool:
        values = self._values if self._is_anchored and _has_any(self._values, Blob) else ()
        return any(isinstance(value, Blob) and value.is_remote for value in values)

    def name(self, row: int) -> str:
        """The name of a row's `file`, if it has one."""
        return "" if (file := self.file(row)) is None else file.name

    def has_files_of(self, other: "Pictures") -> bool:
        """Whether both open the same file in every row, in the same way."""
        if self.opening != other.opening or self.opening.reader is not None:
            return False
        if not (is_list(self._values) and is_list(other._values)):
            return isinstance(self._values, Blobs) and self._values == other._values
        return all(
            type(ours) is type(theirs)
            and (
                ours.key == theirs.key
                if isinstance(ours, Blob)
                else isinstance(ours, (str, bytes)) and ours == theirs
            )
            for ours, theirs in zip(self._values, other._values, strict=True)
        )

    def seem_same(self, other: "Pictures") -> bool:
        """Whether both are the same picture in every row, as far as that can be told quickly."""
        rows: Sequence[int] = range(len(self.headers))
        if any(each.is_lazy or each.is_stack or each.opening.reader for each in (self, other)):
            rows = np.unique(np.linspace(0, len(rows) - 1, _MOST_COMPARED).astype(int)).tolist()
        is_any_compared = False
        for row in rows:
            try:
                ours, theirs = self.picture(row), other.picture(row)
            except Exception:
                # Whoever reads this row next meets the same error, and reports it with the row's name.
                continue
            if isinstance(ours, Blob) or isinstance(theirs, Blob):
                if not (isinstance(ours, Blob) and isinstance(theirs, Blob) and ours.key == theirs.key):
                    return False
            elif ours is not theirs and not np.array_equal(np.asarray(ours), np.asarray(theirs)):
                return False
            is_any_compared = True
        return is_any_compared

    def source(self, row: int) -> object:
        """What tells whether two rows are the same picture."""
        return picture.key if isinstance(picture := self.picture(row), Blob) else picture

    def open(self, row: int) -> tuple[Picture, Header]:
        """One picture and its header, which is read only once, unless the user's code may give another picture."""
        picture = self.picture(row)
        if (header := self.headers[row]) is None or self.opening.reader is not None:
            header = self.opening.header(picture)
            if not self.is_lazy:
                self.headers[row] = self._distinct.setdefault(header, header)
        return picture, header

    def first_header(self, cells: Cells) -> Header:
        """The first row's header, for a block that has to see one picture to know its shape."""
        try:
            self._first = self._first or self.headers[0] or self.open(0)[1]
        except Exception as error:
            if not isinstance(error, DataError) and cells.options.on_error == "raise":
                error.add_note(f"Raised in {cells.name} for {cells.rows.where(0)}.")
                raise
            cells.refuse([0], _UNREADABLE, "", {0: str(error)}.__getitem__)
        return self._first

    def verify(self, cells: Cells) -> None:
        """Read the headers, and refuse together the rows that have none."""
        if self.is_stack:
            try:
                self.headers = [self.open(0)[1]] * len(self.headers)
            except DataError as error:
                raise DataError(f"{cells.name}: {error}") from None
        else:
            self._read_headers(cells)

    def _read_headers(self, cells: Cells) -> None:
        persistence = None if self.opening.reader else Persistence(repr(self.opening), self.file, Header)
        try:
            self.headers = cells.visit(
                self._read_header,
                _UNREADABLE,
                "",
                progress="Reading headers",
                key=self.opening,
                persistence=persistence,
            )
        except BadRows as error:
            unread = (value_at(self._values, row) for row in error.rows)
            missing = [path for path in unread if isinstance(path, str) and not os.path.lexists(path)]
            if hint := missing and missing_file_hint(missing):
                error.problem = error.problem.followed_by(hint)
            raise

    def _read_header(self, row: int) -> Header | None:
        value = self._values[row] if self._is_anchored else None
        if not (isinstance(value, str) and value):
            return self.open(row)[1]
        # `anchored` has left only local files as text, so there is no need to ask again where this one lies.
        header = self.opening.header(FileBlob(value))
        return self._distinct.setdefault(header, header)


def _has_any(values: Sequence[object], kind: type) -> bool:
    return any(issubclass(each, kind) for each in set(map(type, values)))


def _settled(values: Lazy, row: int) -> object:
    """A lazy value that no longer reads from a file which the data set's other items share."""
    with values.rows.turn():
        value = values[row]
        is_shared = is_pil(value) and not getattr(value, "filename", "")
        if is_shared and not isinstance(getattr(value, "fp", None), io.BytesIO | None):
            value.load()
        return value


# Their result follows from the file alone. No trial can show that of other code, which may be random only at times.
_FILE_READERS = (
    ("numpy", "load"),
    ("PIL.Image", "open"),
    ("tifffile", "imread"),
    ("cv2", "imread"),
    ("imageio.v3", "imread"),
    ("torchvision.io", "read_image"),
    ("torchvision.io", "decode_image"),
)


class PictureColumn(PixelColumn):
    """Checks that `decoder` can take the rows, and keeps what it decodes in the cache that the options name."""

    def __init__(self, cells: Cells, pictures: Pictures, decoder: Decoder) -> None:
        opening = pictures.opening
        self.pictures = pictures
        self.decoder = decoder
        self.decoder_key = decoder.key
        self._headers = headers = [header for header in self.pictures.headers if header is not None]
        self._deep = False
        if len(headers) == len(cells):
            distinct = set(headers)
            if objections := {each: why for each in distinct if (why := decoder.objection(each))}:
                rows = [row for row, header in enumerate(headers) if header in objections]
                cells.refuse(rows, "do not fit the block", "", lambda row: f"It {objections[headers[row]]}")
            self.sizes = _sizes_of(headers)
            self._deep = any(map(decoder.is_deep, distinct))
        elif cells.options.verify and (why := decoder.objection(self.pictures.first_header(cells))):
            # To check every row would load the whole data set, and a wrong declaration shows in any one.
            raise DataError(f"{cells.name}: the first image {why}")
        self.holds_pixels = self.pictures.is_lazy or (opening.reader is not None and self.sizes is None)
        self._cache = self._choose_cache(cells, opening)
        self._is_persistent = isinstance(self._cache, FolderCache)
        self._reader_files = None if opening.reader is None or self._cache is None else _files_in(cells)
        self._built_ns = time.time_ns()
        self._changed: dict[int, tuple[Stamp, Header]] = {}
        self.is_remote = pictures.has_remote_files()
        self._is_cached = bytearray(len(cells) if self.is_remote else 0)

    def remote_blob(self, row: int) -> Blob | None:
        file = None if self._is_cached[row] else self.pictures.file(row)
        return file if file is not None and file.is_remote else None

    def open(self, rows: Ints, run: Run) -> Frames:
        numbers: list[int] = rows.tolist()
        if self.sizes is not None:
            loaded: list[Picture | None] = [None] * len(numbers)
            headers, sizes, deep = [self._headers[row] for row in numbers], self.sizes[rows], self._deep
        else:
            opened: dict[int, tuple[Picture | None, Header]] = {}
            run(lambda index: opened.__setitem__(index, self._open(numbers[index])), len(numbers))
            loaded = [opened[index][0] for index in range(len(numbers))]
            headers = [opened[index][1] for index in range(len(numbers))]
            sizes, deep = _sizes_of(headers), any(map(self.decoder.is_deep, headers))

        def read(index: int, size: Size, window: Window | None) -> Array:
            try:
                pixels = self._read(
                    numbers[index], headers[index], (int(size[0]), int(size[1])), loaded[index], window
                )
            except Exception as error:
                raise RowError(numbers[index]) from error
            return self.decoder.deepen(pixels) if deep and pixels.dtype == np.uint8 else pixels

        return _Frames(sizes, deep, read)

    def load(self, row: int) -> tuple[Picture, Header]:
        """One picture that the decoder takes, and its header. Raises `DataError`."""
        picture, header = self.pictures.open(row)
        if objection := self.decoder.objection(header):
            raise fault(picture, objection)
        return picture, header

    def _open(self, row: int) -> "tuple[Picture | None, Header]":
        """A row's header, and its picture if that had to be loaded for it."""
        try:
            known = self.pictures.headers[row]
            picture, header = self.pictures.open(row) if known is None else (None, known)
            if objection := self.decoder.objection(header):
                raise fault(picture if self.holds_pixels else self.pictures.file(row), objection)
        except Exception as error:
            raise RowError(row) from error
        return picture, header

    def _read(
        self, row: int, header: Header, size: Size, picture: "Picture | None", window: Window | None
    ) -> Array:
        cache, has_reader = self._cache, self.pictures.opening.reader is not None
        file = self.pictures.file(row) if self._reader_files is None else self._reader_files[row]
        stamp = None if file is None else file.stamp()
        if file is not None and stamp and not has_reader and may_have_changed(stamp, self._built_ns):
            if self._changed.get(row, (None,))[0] != stamp:
                self._changed[row] = stamp, self._present_header(file, header)
            header = self._changed[row][1]
        if picture is None and not has_reader:
            picture = file
        if cache is None or (stamp is None and not has_reader):
            return self._decode(row, header, size, picture, window)
        key: Hashable = row, size
        version: Hashable = stamp
        if self._is_persistent and file is not None and stamp is not None:
            key, version = self._persistent_key(file, header, size), version_of(stamp)
        if (pixels := cache.get(key, version)) is None:
            if window and not cache.has_room(size[0] * size[1] * header.channels):
                return self._decode(row, header, size, picture, window)
            wait_until_settled(stamp or ())
            pixels = self._decode(row, header, size, picture)
            # A reader's array may be a buffer that it fills again, or part of a far larger one.
            cache.put(key, version, pixels.copy() if has_reader else pixels)
            if self.is_remote:
                self._is_cached[row] = cache.get(key, version) is not None
        elif self.is_remote:
            self._is_cached[row] = True
        return pixels[window] if window else pixels

    def _persistent_key(self, file: Blob, header: Header, size: Size) -> str:
        """As version 1 of the cache's format spells it."""
        return f"{self.decoder_key}\n{header.orientation} {size[0]} {size[1]}{header.variant}\n{file.key}"

    def _decode(
        self, row: int, header: Header, size: Size, picture: "Picture | None", window: Window | None = None
    ) -> Array:
        if picture is None:
            picture = self.pictures.picture(row)
            if self.pictures.opening.reader is not None:
                header = self._present_header(picture, header)
        if window:
            return self.decoder.decode_part(picture, header, size, window)
        return plain(self.decoder.decode(picture, header, size))

    def _present_header(self, picture: Picture, known: Header) -> Header:
        """The header of a picture that may have changed. Its batch, masks and boxes rely on the `known` size."""
        opening = self.pictures.opening
        header = opening.header(picture)
        if header.size != known.size or self.decoder.is_deep(header) != self.decoder.is_deep(known):
            change = "size" if header.size != known.size else "number of bits"
            hint = " A reader must not crop or resize at random: do that in item_tfms." * (
                opening.reader is not None
            )
            raise fault(
                picture, f"has changed its {change} since the loaders were built. Build them again.{hint}"
            )
        if header != known and (objection := self.decoder.objection(header)):
            raise fault(picture, objection)
        return header

    def _choose_cache(self, cells: Cells, opening: Opening) -> Cache | None:
        choice, reader = cells.options.cache, opening.reader
        if isinstance(choice, bool):
            return None
        if choice not in IN_MEMORY and (self.pictures.is_lazy or reader is not None):
            fix = "leave `cache` out" if self.pictures.is_lazy else 'pass cache="all" to keep them in memory'
            cells.warn(
                f"{cells.name}: these images come from your own code, which may change or be random, so they "
                f"are not kept in the cache folder {os.fspath(choice)}. Give the block paths and no reader, "
                f"or {fix}."
            )
            choice = "auto"
        if self.pictures.is_lazy or self.pictures.is_stack:
            return None
        if (
            reader is not None
            and choice != "all"
            and not (_only_reads_files(reader) and all(_files_in(cells)))
        ):
            return None
        return run_cache(cells.options) if choice in IN_MEMORY else FolderCache(choice)


def _sizes_of(headers: Sequence[Header]) -> Ints:
    sizes = {header: header.size for header in set(headers)}
    return np.fromiter(chain.from_iterable(map(sizes.__getitem__, headers)), np.int64).reshape(-1, 2)


def _only_reads_files(reader: object) -> bool:
    return any(reader is getattr(sys.modules.get(module), name, None) for module, name in _FILE_READERS)


def _files_in(cells: Cells) -> list[Blob | None]:
    values = (cells[row] for row in range(len(cells)))
    return [named_blob(value) if isinstance(value, str | os.PathLike) else None for value in values]


@dataclass
class _Frames(Frames):
    sizes: Ints
    deep: bool
    reader: Callable[[int, Size, Window | None], Array]

    def read(self, index: int, size: Size) -> Array:
        return self.reader(index, size, None)

    def read_part(self, index: int, size: Size, window: Window) -> Array:
        return self.reader(index, size, window)


def are_same_images(first: Column, second: Column) -> bool:
    """Whether two columns are the same pictures, with the same channels and on the same scale."""
    if not (isinstance(first, PictureColumn) and isinstance(second, PictureColumn)):
        return False
    ours, theirs = first.decoder, second.decoder
    return (
        isinstance(ours, ImageDecoder)
        and isinstance(theirs, ImageDecoder)
        and (ours.channels, ours.value_range) == (theirs.channels, theirs.value_range)
        and first.pictures.seem_same(second.pictures)
    )


def decoding_once(
    columns: Sequence[Column], common_sizes: Callable[[list[int], Ints], Ints | None], *, has_repeats: bool
) -> list[Column]:
    """`columns` for one batch, in which blocks that read the same files, and repeats of a row, share each decode.

    `common_sizes(blocks, sizes of the originals)` is what to decode them at, for each block to reduce further.
    With `None`, blocks share a picture only if they ask for the same size, so that sharing changes no pixel.
    """
    alike: dict[tuple[Pictures, str], tuple[PictureColumn, list[int]]] = {}
    for block, column in enumerate(columns):
        if isinstance(column, PictureColumn):
            alike.setdefault((column.pictures, column.decoder_key), (column, []))[1].append(block)
    shared = list(columns)
    for first, blocks in alike.values():
        # The user's own code may be random, and so runs for every sample.
        if len(blocks) > 1 or (has_repeats and not (first.pictures.is_lazy or first.pictures.opening.reader)):
            column = _SharedColumn(first, partial(common_sizes, blocks))
            for block in blocks:
                shared[block] = column
    return shared


class _SharedColumn(PixelColumn):
    def __init__(self, column: PictureColumn, common_sizes: Callable[[Ints], Ints | None]) -> None:
        self.sizes, self.layer = column.sizes, column.layer
        self._column, self._common_sizes = column, common_sizes
        self._decoded: dict[tuple[int, Size, bool], Array] = {}
        self._turns: dict[int, threading.Lock] = {}
        self._room = _MOST_SHARED_BYTES

    def open(self, rows: Ints, run: Run) -> Frames:
        frames = self._column.open(rows, run)
        common = self._common_sizes(frames.sizes)

        def read(index: int, size: Size, window: Window | None) -> Array:
            size = height, width = int(size[0]), int(size[1])
            if common is not None:
                height, width = np.maximum(common[index], size).tolist()
            key = int(rows[index]), (height, width), frames.deep
            with self._turns.setdefault(key[0], threading.Lock()):
                if (pixels := self._decoded.get(key)) is None:
                    pixels = frames.read(index, (height, width))
                    if pixels.nbytes <= self._room:
                        self._decoded[key] = pixels
                        self._room -= pixels.nbytes
            return resize(pixels, size, window=window)

        return _Frames(frames.sizes, frames.deep, read)
