"""Finds the targets that are an input image again, as an autoencoder's is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from blocks.fields.base import Column
from blocks.fields.picture_column import PictureColumn
from blocks.imaging.decode import ImageDecoder
from blocks.rendering.staging import Framing

# Where looking at a row means loading it, only this many are compared.
_MOST_LOADED = 32


def with_same_images(framings: Sequence[Framing], columns: Sequence[Column]) -> tuple[Framing, ...]:
    """`framings`, in which such a target has the role "same"."""
    pairs = list(zip(framings, columns, strict=True))
    inputs = [column for framing, column in pairs if framing.role == "input"]
    return tuple(
        replace(framing, role="same")
        if framing.role == "target" and any(_are_same(each, column) for each in inputs)
        else framing
        for framing, column in pairs
    )


def _are_same(first: Column, second: Column) -> bool:
    if not (isinstance(first, PictureColumn) and isinstance(second, PictureColumn)):
        return False
    if _form(first) is None or _form(first) != _form(second):
        return False
    ours, theirs = first.pictures, second.pictures
    count = len(ours.headers)
    loads = any(each.is_lazy or each.is_stack or each.opening.reader for each in (ours, theirs))
    compared = 0
    for row in (
        np.unique(np.linspace(0, count - 1, _MOST_LOADED).astype(int)).tolist() if loads else range(count)
    ):
        try:
            sources = ours.source(row), theirs.source(row)
        except Exception:
            # Whoever reads this row next meets the same error, and reports it with the row's name.
            continue
        if not _equal(*sources):
            return False
        compared += 1
    return compared > 0


def _form(column: PictureColumn) -> Any:
    """What, beside its source, decides an image's values."""
    decoder = column.decoder
    return (decoder.channels, decoder.value_range) if isinstance(decoder, ImageDecoder) else None


def _equal(first: Any, second: Any) -> bool:
    if first is second or isinstance(first, str | bytes) or isinstance(second, str | bytes):
        return first is second or (type(first) is type(second) and first == second)
    return np.array_equal(first, second)
