"""The column of images or masks, which decodes them on demand and keeps their cache."""

import os
import sys
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from blocks.core.errors import DataError
from blocks.core.options import IN_MEMORY
from blocks.core.types import Array, Ints, Run, Size
from blocks.fields.base import RowError
from blocks.fields.cells import Cells
from blocks.fields.pictures import Opening
from blocks.fields.pixels import Frames, PixelColumn
from blocks.imaging.cache import Cache, choose_cache
from blocks.imaging.cache_stamps import Stamp, may_have_changed, stamp_of, wait_until_settled
from blocks.imaging.convert import plain
from blocks.imaging.decode import Decoder
from blocks.imaging.header import Header
from blocks.imaging.source import Source, fault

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
        try:
            return self._read(row, header, size, source)
        except Exception as error:
            raise RowError(row) from error

    def _read(self, row: int, header: Header, size: Size, source: Source) -> Array:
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

    def _present_header(self, source: Source, known: Header) -> Header:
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
    sources: list[Source]
    sizes: Ints
    deep: bool

    def read(self, index: int, size: Size) -> Array:
        size = (int(size[0]), int(size[1]))
        pixels = self.column.read(self.rows[index], self.headers[index], size, self.sources[index])
        return self.column.decoder.deepen(pixels) if self.deep and pixels.dtype == np.uint8 else pixels
