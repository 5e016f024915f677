"""Learns the scale of the training images, and holds other images to it."""

from contextlib import suppress

from blocks.fields.cells import Cells
from blocks.fields.pictures import Pictures
from blocks.imaging.decode import ImageDecoder
from blocks.imaging.header import Header
from blocks.imaging.scale import BYTES, FLOATS, HeldDecoder, byte_span, is_within_unit, kind_of, span_of

# Images of more than 8 bits are decoded to learn their range, and building has to stay quick.
_MOST_IMAGES = 16
_MOST_VALUES = 2**23
_MAY_HOLD_FLOATS = (".tif", ".tiff", ".pfm")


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
    is_sampled = kinds - {BYTES} and (decoder.value_range or BYTES not in kinds)
    spans = _sampled_spans(cells, pictures, decoder, kinds) if is_sampled else []
    ends += (end for span in spans for end in span)
    if not any(ends):
        # Nothing is known, or black images are all that was seen.
        return (), (0.0, 1.0), False
    span = min(0.0, *ends), max(1.0 if FLOATS in kinds else 0.0, *ends)
    return tuple(sorted(kinds)), span, kinds == {FLOATS} and any(map(is_within_unit, spans))


def held(cells: Cells, pictures: Pictures, decoder: HeldDecoder) -> bool:
    """Whether some image may be off the scale. Those of another type than in training are checked at once."""
    headers = set(pictures.headers)
    strange = {each for each in headers if each and kind_of(each) not in decoder.kinds}
    if doubtful := {each for each in strange if kind_of(each) != BYTES and not decoder.objection(each)}:

        def check(row: int) -> None:
            if (header := pictures.headers[row]) and header in doubtful:
                decoder.require_fit(pictures.source(row), header)

        cells.visit(check, "do not fit the other images", "", progress="Checking values")
    if cells.splits:
        # Floats that are trained on are on the training scale, whatever the few that were seen.
        return bool(strange) or (pictures.is_lazy and FLOATS not in decoder.kinds)
    return bool(strange) or None in headers or FLOATS in decoder.kinds


def _known_headers(cells: Cells, pictures: Pictures) -> set[Header]:
    if headers := set(filter(None, pictures.headers)):
        return headers
    is_in_memory = not pictures.is_lazy and pictures.original(0) is None
    return {pictures.first_header(cells)} if cells.options.verify or is_in_memory else set()


def _is_file_of_integers(pictures: Pictures) -> bool:
    first = pictures.given(0)
    return (
        pictures.opening.reader is None
        and isinstance(first, str)
        and not first.lower().endswith(_MAY_HOLD_FLOATS)
    )


def _sampled_spans(
    cells: Cells, pictures: Pictures, decoder: ImageDecoder, kinds: set[str]
) -> list[tuple[float, float]]:
    rows = cells.train[:: -(-len(cells.train) // _MOST_IMAGES) or 1].tolist()
    spans = []
    values = 0
    for row in rows:
        # Whoever loads a bad row reports it, or skips it.
        with suppress(Exception):
            source, header = pictures.open(row)
            if kind_of(header) in kinds:
                spans.append(span_of(source, header, decoder))
                values += header.size[0] * header.size[1] * header.channels
        if values > _MOST_VALUES:
            break
    return spans
