"""The column of images or masks, which decodes them on demand and keeps their cache."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from blocks.core.errors import DataError
from blocks.core.types import Array, Ints, Run, Size
from blocks.fields.base import RowError
from blocks.fields.cells import Cells
from blocks.fields.pictures import Opening
from blocks.fields.pixels import Frames, PixelColumn
from blocks.imaging.cache import Cache, choose_cache
from blocks.imaging.convert import plain
from blocks.imaging.decode import Decoder
from blocks.imaging.header import Header
from blocks.imaging.source import Source, fault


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
