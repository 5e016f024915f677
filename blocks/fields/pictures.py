"""The column of images or masks: their headers, their decoding on demand, and their cache."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from blocks.core.errors import DataError
from blocks.core.lists import is_list
from blocks.core.types import Array, Ints, Run, Size
from blocks.fields.base import RowError
from blocks.fields.cells import Cells
from blocks.fields.pixels import Frames, PixelColumn
from blocks.imaging.cache import Cache, choose_cache
from blocks.imaging.convert import plain
from blocks.imaging.decode import Decoder
from blocks.imaging.header import MAX_PIXELS, Header, read_header
from blocks.imaging.source import Source, as_source, fault, is_pil, is_url, unwrapped
from blocks.sources.files import missing_file_hint
from blocks.sources.mapped import Picked
from blocks.sources.rows import Lazy, value_at

_UNREADABLE = "cannot be read as images"


@dataclass(frozen=True)
class Opening:
    """How a block's values are opened. `cells.once(opening)` gives their `Pictures`."""

    exif: bool = True
    max_pixels: int = MAX_PIXELS
    reader: Callable[[Any], Any] | None = field(default=None, hash=False)

    def __call__(self, cells: Cells) -> "Pictures":
        pictures = Pictures(cells.values, len(cells), self)
        if cells.options.verify and len(cells) and not pictures.is_lazy:
            pictures.verify(cells)
        return pictures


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

    def source(self, row: int) -> Source:
        """One picture, which runs the user's getter or reader if there is one."""
        value = _settled(self._values, row) if self.is_lazy else value_at(self._values, row)
        return as_source(value if self.opening.reader is None else self.opening.reader(value))

    def original(self, row: int) -> Any:
        """What a row is decoded from, or `None` if it is pixels already."""
        value = value_at(self._values, row)
        if self.opening.reader is not None:
            return row
        return value if isinstance(value, str | bytes) else None

    def open(self, row: int) -> tuple[Source, Header]:
        """One picture and its header, read anew."""
        source = self.source(row)
        header = read_header(source, exif=self.opening.exif, max_pixels=self.opening.max_pixels)
        if not self.is_lazy:
            self.headers[row] = self._distinct.setdefault(header, header)
        return source, header

    def first_header(self, cells: Cells) -> Header:
        """The first row's header, for a block that has to see one picture to know its shape."""
        try:
            return self.headers[0] or self.open(0)[1]
        except Exception as error:
            if not isinstance(error, DataError) and cells.options.on_error == "raise":
                error.add_note(f"Raised in {cells.name} for {cells.rows.where(0)}.")
                raise
            cells.refuse([0], _UNREADABLE, "", {0: str(error)}.__getitem__)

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

    def open(self, rows: Ints, run: Run) -> Frames:
        numbers: list[int] = rows.tolist()
        headers: list[Any] = [self.pictures.headers[row] for row in numbers]
        sources: list[Source] = [None] * len(numbers)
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

    def read(self, row: int, header: Header, size: Size, source: Source = None) -> Array:
        """One picture in its own depth. `source` is the row's, if it has been loaded already."""
        cache, entry = self._cache, None
        if cache is not None and (original := self.pictures.original(row)) is not None:
            entry = cache.entry(row, original, header, size)
            if (cached := cache.get(entry)) is not None:
                return cached
        try:
            source = self.pictures.source(row) if source is None else source
            pixels = plain(self.decoder.decode(source, header, size))
        except Exception as error:
            raise RowError(row) from error
        if cache is not None and entry is not None:
            # A reader's array may be a buffer that it fills again, or part of a far larger one.
            cache.put(entry, pixels.copy() if header.codec == "array" else pixels)
        return pixels

    def _choose_cache(self, cells: Cells, opening: Opening) -> Cache | None:
        choice = cells.options.cache
        if isinstance(choice, bool):
            return None
        if choice != "auto" and (self.pictures.is_lazy or opening.reader is not None):
            cells.warn(
                f"{cells.name}: these images come from your own code, which may change or be random, so they "
                f"are not kept in the cache folder {os.fspath(choice)}. Give the block paths and no reader, "
                "or leave `cache` out."
            )
            choice = "auto"
        if self.pictures.is_lazy or self.pictures.is_stack:
            return None
        in_processes = cells.options.worker_type == "process" and cells.options.workers > 0
        return choose_cache(choice, self.decoder.key, in_processes=in_processes)


@dataclass
class _Frames(Frames):
    column: PictureColumn
    rows: list[int]
    headers: list[Header]
    sources: list[Source]
    sizes: Ints
    deep: bool

    def read(self, index: int, size: Size) -> Array:
        size = (int(size[0]), int(size[1]))
        pixels = self.column.read(self.rows[index], self.headers[index], size, self.sources[index])
        return self.column.decoder.deepen(pixels) if self.deep and pixels.dtype == np.uint8 else pixels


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
