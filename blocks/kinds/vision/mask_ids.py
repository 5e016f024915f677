"""From the values or colours that a mask stores to class ids."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from blocks.core.errors import listing
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Size
from blocks.kinds.vision.imaging.decode import Decoder, ImageDecoder, decode_stored
from blocks.kinds.vision.imaging.header import Header
from blocks.kinds.vision.imaging.kernels import resize
from blocks.kinds.vision.imaging.source import Picture, fault

MAX_ID = 2**24
"""float32, in which ids beyond a byte are moved, holds every whole number up to this."""
WHITES = (255, 65535)
"""As a mask's highest value, these are far more often a drawn shape or an outline than a class id."""
_MOST_VALUES_SPELT_OUT = 10
_ANY_ID = f"class ids, which are whole numbers from 0 to the limit of {MAX_ID:,}"

Levels = TypeVar("Levels", int, Array)


def packed(red: Levels, green: Levels, blue: Levels) -> Levels:
    colours: Levels = red << 16 | green << 8 | blue
    return colours


@saved_as("mask decoder")
@dataclass(frozen=True)
class MaskDecoder(Decoder):
    classes: int | None
    mapping: tuple[tuple[int, int], ...] | None
    """From a stored value, or a `packed` colour, to an id."""
    by_colour: bool
    ignore_index: int | None

    @property
    def key(self) -> str:
        return repr(self)

    def objection(self, header: Header) -> str | None:
        if header.channels - header.has_alpha in (1, 3):
            return None
        return (
            f"has {header.channels} channels, but a mask holds one class id or one colour per pixel. For a "
            "channel per class, take their argmax in the getter."
        )

    def is_deep(self, header: Header) -> bool:
        if self.mapping is not None:
            largest = max(new for _, new in self.mapping)
        elif self.classes is not None:
            largest = self.classes - 1
        else:
            largest = 255 if header.dtype in ("uint8", "bool") else MAX_ID
        return largest > 255 or not 0 <= (self.ignore_index or 0) <= 255

    def decode(self, picture: Picture, header: Header, size: Size) -> Array:
        values = self._values(picture, header)
        present, ids = self._translated(picture, header, values)
        values = resize(values, size, "nearest")
        dtype = np.float32 if self.is_deep(header) else np.uint8
        if self.mapping is None:
            return values.astype(dtype, copy=False)
        if values.dtype != np.uint8:
            return ids.astype(dtype)[np.searchsorted(present, values)]
        table = np.zeros(256, dtype)
        table[present] = ids
        return table.take(values)

    def ids_in(self, picture: Picture, header: Header) -> Ints:
        """The ids that a mask holds. Raises `DataError`."""
        return self._translated(picture, header, self._values(picture, header))[1]

    def _values(self, picture: Picture, header: Header) -> Array:
        """`[H, W, 1]`: what `mapping` and `codes` speak of."""
        stored = decode_stored(picture, header)
        is_palette = stored.shape[2] == 1 and header.channels >= 3
        if self.by_colour and is_palette:
            stored = ImageDecoder(None, header.channels).decode(picture, header, header.size)
        if self.by_colour:
            colours = stored[..., [0, 1, 2] if stored.shape[2] >= 3 else [0, 0, 0]]
            if colours.dtype != np.uint8 and (colours != colours.astype(np.uint8)).any():
                raise fault(picture, f"holds {header.dtype} values, not colours from 0 to 255.")
            return np.asarray(packed(*np.split(colours.astype(np.int32), 3, axis=2)))
        if stored.shape[2] >= 3 and (stored[..., 1:3] != stored[..., :1]).any():
            shown = _distinct(packed(*np.split(stored[..., :3].astype(np.int32), 3, axis=2)))
            raise fault(picture, f"holds colours, not class ids: {listing(map(_colour, shown.tolist()), 5)}.")
        if (
            stored.shape[2] in (2, 4)
            and header.has_alpha
            and len(_distinct(stored[..., 0])) == 1 < len(_distinct(stored[..., -1]))
        ):
            raise fault(picture, "is drawn in its alpha channel only. Pick that channel in the getter.")
        return stored[..., :1]

    def _translated(self, picture: Picture, header: Header, values: Array) -> tuple[Array, Ints]:
        """The distinct values, rising, and the id of each."""
        present = _distinct(values)
        found = present.tolist()
        if self.mapping is not None:
            ids = [self._table.get(value) for value in found]
            wanted = "in `mapping`"
        else:
            end = self.classes or MAX_ID + 1
            ids = [
                each if (0 <= each < end and each % 1 == 0) or each == self.ignore_index else None
                for each in found
            ]
            wanted = f"among the ids 0 to {end - 1} of `codes`" if self.classes else _ANY_ID
        if odd := [value for value, new in zip(found, ids, strict=True) if new is None]:
            shown = listing(map(_colour, odd), 5) if self.by_colour else listing(odd)
            noise = " JPEG changes values near edges, so save masks as PNG." if header.codec == "jpeg" else ""
            raise fault(picture, f"holds values that are not {wanted}: {shown}.{noise}")
        return present, np.array(ids, np.int64)

    @cached_property
    def _table(self) -> dict[int, int]:
        table = dict(self.mapping or ())
        if self.ignore_index is not None and not self.by_colour:
            table.setdefault(self.ignore_index, self.ignore_index)
        # `{255: 1}` leaves no doubt about the background.
        return table if 0 in table.values() else {0: 0} | table


class UnseenMaskDecoder(MaskDecoder):
    """For masks that have no `codes` or `mapping`, and were not checked while building."""

    def _translated(self, picture: Picture, header: Header, values: Array) -> tuple[Array, Ints]:
        present, ids = super()._translated(picture, header, values)
        classes = ids[ids != self.ignore_index].tolist()
        # A 16-bit mask was saved so to hold ids past 255, which may be the highest in this one.
        if classes and classes[-1] in (WHITES[1:] if header.dtype == "uint16" else WHITES):
            raise fault(picture, f"holds {white_objection(classes)}")
        return present, ids


def white_objection(ids: list[int]) -> str:
    """What is wrong with rising `ids` that end in white or a grey, and the fixes, as the words that follow "holds"."""
    white = ids[-1]
    numbered = {old: new for new, old in enumerate(sorted({0, *ids}))}
    ignoring = f"If {white} marks pixels to leave out, such as outlines, pass ignore_index={white}."
    if len(ids) > _MOST_VALUES_SPELT_OUT:
        fixes = [
            ignoring,
            "If these are soft edges or noise from JPEG, give each value its class with mapping=.",
        ]
    else:
        mapping = f"If each value is a class, pass mapping={numbered}."
        fixes = [mapping, ignoring] if len(numbered) == 2 else [ignoring, mapping]
    fixes.append(f"If there are that many, pass codes=range({white + 1}).")
    return f"{listing(ids)}, so a model would need {white + 1} classes. {' '.join(fixes)}"


def count_colours(picture: Picture, header: Header) -> int:
    """How many different values or colours a picture stores."""
    stored = decode_stored(picture, header)
    if stored.shape[2] < 3:
        return len(_distinct(stored[..., 0]))
    return len(_distinct(packed(*np.split(stored[..., :3].astype(np.int64), 3, axis=2))))


def _distinct(values: Array) -> Array:
    # Masks are long runs of one value, so there is little left to sort.
    flat = values.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))


def _colour(value: int) -> tuple[int, int, int]:
    return value >> 16, value >> 8 & 255, value & 255
