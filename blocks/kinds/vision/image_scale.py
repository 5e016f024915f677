"""Holds an image to the scale of the training images, by its own values alone.

Values are compared as `value_range` sees them. Without one, an unsigned type's range counts as 0..1.
"""

from contextlib import suppress
from dataclasses import dataclass

from blocks.api.cells import Cells
from blocks.core.types import Array
from blocks.kinds.vision.imaging.decode import ImageDecoder, decode_stored, finite_span, white_of
from blocks.kinds.vision.imaging.header import Header
from blocks.kinds.vision.imaging.source import Picture, fault
from blocks.kinds.vision.pictures import Pictures

BYTES, FLOATS, SCANS = "uint8", "float", "DICOM"
# Sharpening and bicubic resizing take floats a little past white.
_OVERSHOOT = 1.25
# 12-bit values in a 16-bit type, or 8-bit ones among 12-bit ones, are this many times too small.
_FOUR_BITS = 16
# Floats come in any range, so among floats only a gap like that between 1 and 255 is a sign.
_FLOAT_GAP = 32
# The training span is that of a few images, and others may reach further.
_SPARE = 4
_WIDEN = " If its values are right as they are, train with an ImageBlock(value_range=) that spans them."


def kind_of(header: Header) -> str:
    """Images of one kind of integer share a scale. Floats may have any, and a scan's window gives it its own."""
    if header.codec == "dicom":
        return SCANS
    return FLOATS if header.dtype.startswith("float") else header.dtype.replace("bool", BYTES)


def span_of(picture: Picture, header: Header, decoder: ImageDecoder) -> tuple[float, float]:
    """An image's lowest and highest value. Raises `DataError`."""
    low, high = _stored_span(picture, header, decode_stored(picture, header))
    return low / _unit(header, decoder), high / _unit(header, decoder)


def is_within_unit(span: tuple[float, float]) -> bool:
    """Whether an image that is not black might be on the scale of 0..1."""
    return 0 < max(map(abs, span)) <= _OVERSHOOT


def byte_span(decoder: ImageDecoder) -> tuple[float, float]:
    """The span of any 8-bit image: a dark one is still on that scale."""
    return (0.0, 255.0) if decoder.value_range else (0.0, 1.0)


@dataclass(frozen=True)
class ScaleCheckingDecoder(ImageDecoder):
    """Refuses an image whose values would mean something else than those of the training images did."""

    kinds: tuple[str, ...] = ()
    span: tuple[float, float] = (0.0, 1.0)
    has_faint: bool = False

    @property
    def key(self) -> str:
        # An entry that another pipeline made was never checked.
        return f"{super().key} held={self.kinds} {self.span}{' faint' * self.has_faint}"

    def objection(self, header: Header) -> str | None:
        kind = kind_of(header)
        if kind.startswith("int") and kind not in self.kinds and self.value_range is None:
            return self._complaint(header, "values")
        if kind == BYTES and kind not in self.kinds and not self._fits(header, *byte_span(self)):
            return self._complaint(header, "values" if self.value_range else "values, which become 0 to 1")
        return super().objection(header)

    def require_fit(self, picture: Picture, header: Header) -> None:
        self._require_values(picture, header, decode_stored(picture, header))

    def _require_values(self, picture: Picture, header: Header, stored: Array) -> None:
        kind = kind_of(header)
        if kind in (BYTES, SCANS) or (kind != FLOATS and kind in self.kinds):
            return
        low, high = _stored_span(picture, header, stored)
        if not self._fits(header, low / _unit(header, self), high / _unit(header, self)):
            is_beyond = low < self.span[0] or high > self.span[1] * _unit(header, self)
            complaint = self._complaint(header, f"values from {low:g} to {high:g}")
            raise fault(picture, complaint + _WIDEN * is_beyond)

    def _fits(self, header: Header, low: float, high: float) -> bool:
        kind, ends = kind_of(header), (*self.span, *(self.value_range or ()))
        reach = max(map(abs, ends))
        ceiling = reach * (_FLOAT_GAP if kind in self.kinds else _SPARE)
        if all(each.startswith("uint") for each in self.kinds):
            white = max(white_of(each, None) for each in self.kinds) if self.value_range else 1
            ceiling = min(ceiling, max(white, reach) * _OVERSHOOT)
        if high > ceiling or low < (-reach / 2 if min(ends) >= 0 else -ceiling):
            return False
        if kind.startswith("uint") and self.value_range is None and self.span[0] < -reach / 2:
            # The training images were centred on zero.
            return False
        return low == high == 0 or not self._is_faint(header, max(high, -low), reach)

    def _is_faint(self, header: Header, peak: float, reach: float) -> bool:
        """Whether an image stays within a smaller range that is in common use: 0..1, 0..255 or 0..4095."""
        kind = kind_of(header)
        if kind == BYTES:
            return 2 * peak < reach
        if kind == FLOATS and peak <= _OVERSHOOT:
            if self.has_faint:
                return False
            return max(map(abs, self.span)) > _FLOAT_GAP if kind in self.kinds else reach > _FOUR_BITS
        return kind not in self.kinds and max(peak, 255 / _unit(header, self)) * _FOUR_BITS < reach

    def _complaint(self, header: Header, values: str) -> str:
        low, high = self.span
        is_scaled = self.value_range is None and FLOATS not in self.kinds
        fix = "Bring it to their type and range"
        if is_scaled:
            fix += ", or give floats on that scale: for values of 0 to 255, divide by 255"
        return (
            f"holds {header.dtype} {values}, but the training images are {' or '.join(self.kinds)}, "
            f"{'scaled to' if is_scaled else 'with values of'} about {low:.3g} to {high:.5g}. {fix}."
        )


def _stored_span(picture: Picture, header: Header, stored: Array) -> tuple[float, float]:
    return finite_span(picture, stored[..., : header.channels - header.has_alpha])


def _unit(header: Header, decoder: ImageDecoder) -> int:
    return 1 if decoder.value_range else white_of(header.dtype, header.levels)


# Images of more than 8 bits are decoded to learn their range, and building has to stay quick.
_MOST_IMAGES = 16

_MOST_VALUES = 2**23

_MAY_HOLD_FLOATS = (".tif", ".tiff", ".pfm", ".dcm", ".dicom")


def training_scale(
    cells: Cells, pictures: Pictures, decoder: ImageDecoder
) -> tuple[tuple[str, ...], tuple[float, float], bool]:
    """The kinds of number that the images hold, if known; their span; and whether some floats stay within 0..1."""
    headers = _known_headers(cells, pictures)
    kinds = {kind_of(header) for header in headers}
    if not kinds and _is_file_of_integers(pictures):
        return (BYTES, "uint16"), decoder.value_range or (0.0, 1.0), False
    if decoder.value_range is None and kinds != {FLOATS}:
        # Integers have become 0..1, so any floats among them have to lie there too.
        kinds.discard(FLOATS)
    ends = list(byte_span(decoder)) if BYTES in kinds else []
    if SCANS in kinds:
        ends += decoder.value_range or (0.0, 1.0)
    is_sampled = kinds - {BYTES, SCANS} and (decoder.value_range or BYTES not in kinds)
    spans = _sampled_spans(cells, pictures, decoder, kinds - {SCANS}) if is_sampled else []
    ends += (end for span in spans for end in span)
    if not any(ends):
        # Nothing is known, or black images are all that was seen.
        return (), (0.0, 1.0), False
    span = min(0.0, *ends), max(1.0 if FLOATS in kinds else 0.0, *ends)
    return tuple(sorted(kinds)), span, kinds == {FLOATS} and any(map(is_within_unit, spans))


def needs_scale_check(cells: Cells, pictures: Pictures, decoder: ScaleCheckingDecoder) -> bool:
    """Whether some image may be off the scale. Those of another type than in training are checked at once."""
    headers = set(pictures.headers)
    strange = {each for each in headers if each and kind_of(each) not in (SCANS, *decoder.kinds)}
    if doubtful := {each for each in strange if kind_of(each) != BYTES and not decoder.objection(each)}:

        def check(row: int) -> None:
            if (header := pictures.headers[row]) and header in doubtful:
                decoder.require_fit(pictures.picture(row), header)

        cells.visit(check, "do not fit the other images", "", progress="Checking values", key=decoder)
    if cells.splits:
        # Floats that are trained on are on the training scale, whatever the few that were seen.
        return bool(strange) or (pictures.is_lazy and FLOATS not in decoder.kinds)
    return bool(strange) or None in headers or FLOATS in decoder.kinds


def _known_headers(cells: Cells, pictures: Pictures) -> set[Header]:
    if headers := set(filter(None, pictures.headers)):
        return headers
    is_in_memory = not pictures.is_lazy and pictures.opening.reader is None and pictures.file(0) is None
    return {pictures.first_header(cells)} if cells.options.verify or is_in_memory else set()


def _is_file_of_integers(pictures: Pictures) -> bool:
    name = pictures.name(0)
    return bool(name) and not name.lower().endswith(_MAY_HOLD_FLOATS)


def _sampled_spans(
    cells: Cells, pictures: Pictures, decoder: ImageDecoder, kinds: set[str]
) -> list[tuple[float, float]]:
    rows = cells.train[:: -(-len(cells.train) // _MOST_IMAGES) or 1].tolist()
    spans = []
    values = 0
    for row in rows:
        # Whoever loads a bad row reports it, or skips it.
        with suppress(Exception):
            picture, header = pictures.open(row)
            if kind_of(header) in kinds:
                spans.append(span_of(picture, header, decoder))
                values += header.size[0] * header.size[1] * header.channels
        if values > _MOST_VALUES:
            break
    return spans
