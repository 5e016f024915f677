"""The column of images or masks, which decodes them on demand and keeps their cache."""

import io
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from blocks.api.cells import Cells
from blocks.api.encoder import RowError
from blocks.core.errors import DataError
from blocks.core.options import IN_MEMORY
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Run, Size, is_list
from blocks.io.cache import Cache, Stamp, choose_cache, may_have_changed, stamp_of, wait_until_settled
from blocks.io.files import missing_file_hint
from blocks.kinds.vision.columns import Frames, PixelColumn
from blocks.kinds.vision.imaging.codecs import plain
from blocks.kinds.vision.imaging.decode import Decoder
from blocks.kinds.vision.imaging.header import Frame, Header, read_header
from blocks.kinds.vision.imaging.source import (
    MAX_PIXELS,
    Picture,
    as_source,
    fault,
    is_pil,
    is_url,
    unwrapped,
)
from blocks.sources.containers import value_at
from blocks.sources.mapped import Picked
from blocks.sources.source import Lazy

_UNREADABLE = "cannot be read as images"


@saved_as("image opening")
@dataclass(frozen=True)
class Opening:
    """How a block's values are opened. `cells.once(opening)` gives their `Pictures`."""

    exif: bool = True
    max_pixels: int = MAX_PIXELS
    reader: Callable[[Any], Any] | None = field(default=None, hash=False)
    frame: Frame = "first"
    channels_first: bool | None = None

    def __call__(self, cells: Cells) -> "Pictures":
        pictures = Pictures(cells.values, len(cells), self)
        if cells.options.verify and len(cells) and not pictures.is_lazy:
            pictures.verify(cells)
        return pictures

    def header(self, source: Picture) -> Header:
        return read_header(source, exif=self.exif, max_pixels=self.max_pixels, frame=self.frame)


class Pictures:
    """A column's pictures, not yet decoded, and the headers that have been read so far."""

    def __init__(self, values: Any, count: int, opening: Opening) -> None:
        self.opening = opening
        self.is_lazy = isinstance(values, Lazy)
        is_array = isinstance(values, np.ndarray | torch.Tensor | Picked) and values.ndim > 1
        self.is_stack = is_array and opening.reader is None
        if not (self.is_lazy or is_array):
            values = values.tolist() if hasattr(values, "tolist") else values
        if is_list(values) and opening.reader is None:
            # A later change of the working directory must not change which files are meant.
            here = str(Path.cwd())
            values = [_anchored(value, here) for value in values]
        self._values = values
        self.headers: list[Header | None] = [None] * count
        self._distinct: dict[Header, Header] = {}
        self._first: Header | None = None

    def source(self, row: int) -> Picture:
        """One picture, which runs the user's getter or reader if there is one."""
        value = _settled(self._values, row) if self.is_lazy else value_at(self._values, row)
        opening = self.opening
        return as_source(value if opening.reader is None else opening.reader(value), opening.channels_first)

    def given(self, row: int) -> Any:
        """A row's value as the block was given it, or `None` if the user's code would have to run for it."""
        return None if self.is_lazy else value_at(self._values, row)

    def original(self, row: int) -> Any:
        """What a row is decoded from, or `None` if it is pixels already."""
        value = value_at(self._values, row)
        if self.opening.reader is not None:
            return row
        return value if isinstance(value, str | bytes) else None

    def open(self, row: int) -> tuple[Picture, Header]:
        """One picture and its header, read anew."""
        source = self.source(row)
        header = self.opening.header(source)
        if not self.is_lazy:
            self.headers[row] = self._distinct.setdefault(header, header)
        return source, header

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
        try:
            cells.visit(self._read_header, _UNREADABLE, "", progress="Reading headers")
        except DataError as error:
            unread = (value_at(self._values, row) for row, header in enumerate(self.headers) if not header)
            missing = [path for path in unread if isinstance(path, str) and not os.path.lexists(path)]
            if hint := missing and missing_file_hint(missing):
                error.args = (f"{error}\n{hint}",)
            raise

    def _read_header(self, row: int) -> None:
        self.open(row)


def _anchored(value: Any, folder: str) -> Any:
    if isinstance(value, Path) and value.is_absolute():
        return str(value)
    value = unwrapped(value)
    if isinstance(value, str | os.PathLike) and value != "" and not is_url(value):
        return os.path.join(folder, value)  # noqa: PTH118 - a Path per row would take ten times as long
    return value


def _settled(values: Lazy, row: int) -> Any:
    """A lazy value that no longer reads from a file which the data set's other items share."""
    with values.rows.turn():
        value = values[row]
        file = getattr(value, "fp", None) if is_pil(value) else None
        if file is not None and not (value.filename or isinstance(file, io.BytesIO)):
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
    """`PictureColumn(cells, opening, decoder)` checks the rows and chooses their cache."""

    def __init__(self, cells: Cells, opening: Opening, decoder: Decoder) -> None:
        self.pictures = cells.once(opening)
        self.decoder = decoder
        headers = [header for header in self.pictures.headers if header is not None]
        self._deep = False
        if len(headers) == len(cells):
            distinct = set(headers)
            if objections := {each: why for each in distinct if (why := decoder.objection(each))}:
                rows = [row for row, header in enumerate(headers) if header in objections]
                cells.refuse(rows, "do not fit the block", "", lambda row: f"It {objections[headers[row]]}")
            self.sizes = np.array([header.size for header in headers], np.int64).reshape(-1, 2)
            self._deep = any(map(decoder.is_deep, distinct))
        elif cells.options.verify and (why := decoder.objection(self.pictures.first_header(cells))):
            # To check every row would load the whole data set, and a wrong declaration shows in any one.
            raise DataError(f"{cells.name}: the first image {why}")
        self.holds_pixels = self.pictures.is_lazy or (opening.reader is not None and self.sizes is None)
        self._cache = self._choose_cache(cells, opening)
        self._files_of_reader = None if opening.reader is None or self._cache is None else _files_in(cells)
        self._built_ns = time.time_ns()
        self._changed: dict[int, tuple[Stamp, Header]] = {}

    def open(self, rows: Ints, run: Run) -> Frames:
        numbers: list[int] = rows.tolist()
        headers: list[Any] = [self.pictures.headers[row] for row in numbers]
        sources: list[Picture] = [None] * len(numbers)
        if self.sizes is not None:
            return _Frames(self, numbers, headers, sources, self.sizes[rows], self._deep)

        def open_one(index: int) -> None:
            try:
                if headers[index] is None:
                    sources[index], headers[index] = self.pictures.open(numbers[index])
                if objection := self.decoder.objection(headers[index]):
                    original = sources[index] if self.holds_pixels else self.pictures.original(numbers[index])
                    raise fault(original, objection)
            except Exception as error:
                raise RowError(numbers[index]) from error

        run(open_one, len(numbers))
        sizes = np.array([header.size for header in headers], np.int64).reshape(-1, 2)
        return _Frames(self, numbers, headers, sources, sizes, any(map(self.decoder.is_deep, headers)))

    def read(self, row: int, header: Header, size: Size, source: Picture = None) -> Array:
        """One picture in its own depth. `source` is the row's, if it has been loaded already."""
        try:
            return self._read(row, header, size, source)
        except Exception as error:
            raise RowError(row) from error

    def _read(self, row: int, header: Header, size: Size, source: Picture) -> Array:
        pictures, cache, entry = self.pictures, self._cache, None
        has_reader = pictures.opening.reader is not None
        original = None if pictures.is_lazy or pictures.is_stack else pictures.original(row)
        file = original if self._files_of_reader is None else self._files_of_reader[row]
        stamp = stamp_of(file) if isinstance(file, str) else None
        if stamp is not None and not has_reader and may_have_changed(stamp, self._built_ns):
            if self._changed.get(row, (None,))[0] != stamp:
                self._changed[row] = stamp, self._present_header(file, header)
            header = self._changed[row][1]
        if cache is not None and original is not None:
            entry = cache.entry(row, original, stamp, header, size)
            if (cached := cache.get(entry)) is not None:
                return cached
            if stamp is not None:
                wait_until_settled(stamp)
        if source is None:
            source = pictures.source(row)
            header = self._present_header(source, header) if has_reader else header
        pixels = plain(self.decoder.decode(source, header, size))
        if cache is not None and entry is not None:
            # A reader's array may be a buffer that it fills again, or part of a far larger one.
            cache.put(entry, pixels.copy() if header.codec == "array" else pixels)
        return pixels

    def _present_header(self, source: Picture, known: Header) -> Header:
        """The header of a picture that may have changed. Its batch, masks and boxes rely on the `known` size."""
        opening = self.pictures.opening
        header = opening.header(source)
        if header.size != known.size or self.decoder.is_deep(header) != self.decoder.is_deep(known):
            change = "size" if header.size != known.size else "number of bits"
            hint = " A reader must not crop or resize at random: do that in item_tfms." * (
                opening.reader is not None
            )
            raise fault(
                source, f"has changed its {change} since the loaders were built. Build them again.{hint}"
            )
        if header != known and (objection := self.decoder.objection(header)):
            raise fault(source, objection)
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
        in_processes = cells.options.worker_type == "process" and cells.options.workers > 0
        return choose_cache(choice, self.decoder.key, in_processes=in_processes)


def _only_reads_files(reader: Any) -> bool:
    return any(reader is getattr(sys.modules.get(module), name, None) for module, name in _FILE_READERS)


def _files_in(cells: Cells) -> list[str | None]:
    values = (cells[row] for row in range(len(cells)))
    return [os.fsdecode(value) if isinstance(value, str | os.PathLike) else None for value in values]


@dataclass
class _Frames(Frames):
    column: PictureColumn
    rows: list[int]
    headers: list[Header]
    sources: list[Picture]
    sizes: Ints
    deep: bool

    def read(self, index: int, size: Size) -> Array:
        size = (int(size[0]), int(size[1]))
        pixels = self.column.read(self.rows[index], self.headers[index], size, self.sources[index])
        return self.column.decoder.deepen(pixels) if self.deep and pixels.dtype == np.uint8 else pixels
