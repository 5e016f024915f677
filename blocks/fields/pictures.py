"""A column's images or masks before they are decoded: where each comes from, and its header."""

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
from blocks.fields.cells import Cells
from blocks.imaging.frames import Frame
from blocks.imaging.header import Header, read_header
from blocks.imaging.limit import MAX_PIXELS
from blocks.imaging.source import Source, as_source, is_pil, is_url, unwrapped
from blocks.sources.containers import value_at
from blocks.sources.mapped import Picked
from blocks.sources.missing_files import missing_file_hint
from blocks.sources.rows import Lazy

_UNREADABLE = "cannot be read as images"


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

    def header(self, source: Source) -> Header:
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

    def source(self, row: int) -> Source:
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

    def open(self, row: int) -> tuple[Source, Header]:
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
