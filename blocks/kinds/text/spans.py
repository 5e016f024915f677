"""Entities given as character spans, and the words and tags that they make of a text's own tokens."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, count, islice, pairwise
from typing import NamedTuple

import numpy as np

from blocks.api.cells import Cells
from blocks.core.errors import DataError, excerpt
from blocks.core.types import is_list
from blocks.kinds.text.columns import Alignment
from blocks.kinds.text.ragged import Coded, Ragged
from blocks.kinds.text.reader import Reader, parts_of, structure_in
from blocks.kinds.text.store import RowFault, column_names, read_rows
from blocks.kinds.text.tokenization import Tokenization
from blocks.sources.cells import OUTSIDE
from blocks.sources.containers import is_missing

_UNREADABLE = "have spans that cannot be read"
_TEXTS_PER_CALL = 256
_STARTS, _ENDS = ("start", "start_offset", "start_char", "begin"), ("end", "end_offset", "end_char")
_LABELS = ("label", "labels", "label_", "entity_group", "entity", "type", "tag")
_LISTS = ("entities", "spans", "ents", "result")
_REMARKS = ("relation", "choices", "textarea", "rating", "number")
VERDICT, VERDICTS = "answer", ("accept", "reject", "ignore")
"""Prodigy's column for what became of each example, and its values."""
_UNTAGGED = "were skipped or rejected by their annotator, so their entities are not known", "Annotate them."
_SHIFTS = {
    (0, 1): "`end` were the last character, not the one after it. Add 1 to each end",
    **dict.fromkeys([(-1, 0), (-1, -1)], "characters were counted from 1. Make `text[start:end]` the entity"),
}
_FEW_SPANS, _NEARLY_ALL = 10, 0.9
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese have no spaces, so any token of theirs may start an entity.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_INSIDE_WORD = re.compile(rf"(?<=[^\W{_UNSPACED}])[^\W{_UNSPACED}]")


class Entity(NamedTuple):
    start: int
    end: int
    label: str
    text: str | None = None
    """Its characters, where the export states them too."""


class Pieces(NamedTuple):
    """The tokens of whole rows, before any cut."""

    tokens: Ragged
    words: Alignment


def spans_in(cell: object) -> list[Entity]:
    """The entities of a cell as Label Studio, spaCy, Prodigy or doccano export them, in order."""
    cell = structure_in(cell)
    if isinstance(cell, Mapping):
        cell = _listed(cell)
    if (items := [] if is_missing(cell) or cell == "" else parts_of(cell)) is None:
        raise DataError(f"not a list of spans: {excerpt(cell)}")
    if items and all(isinstance(item, Mapping) and "result" in item for item in items):
        return _of_annotations([item for item in items if isinstance(item, Mapping)])
    # Label Studio lists relations, choices and notes beside the spans.
    spans = (item for item in items if not isinstance(item, Mapping) or _is_span(item))
    return sorted(set(map(_entity, spans)), key=lambda entity: entity[:3])


def _listed(record: Mapping[str, object]) -> object:
    """The spans that a record lists, or else the record as one span."""
    if not any(key in record for key in _STARTS) and (keys := [key for key in _LISTS if key in record]):
        return record[keys[0]]
    # Hugging Face turns a list of records into a record of lists.
    lists = [each for each in map(parts_of, record.values()) if each is not None]
    if len(lists) < len(record) or len(set(map(len, lists))) > 1:
        return [record]
    return [dict(zip(record, each, strict=True)) for each in zip(*lists, strict=True)]


def _is_span(item: Mapping[str, object]) -> bool:
    return not (item.get("type") in _REMARKS and not any(key in item for key in _STARTS))


def _of_annotations(annotations: list[Mapping[str, object]]) -> list[Entity]:
    found = [spans_in(each["result"]) for each in annotations if not each.get("was_cancelled")]
    if not found:
        raise RowFault("was_cancelled", *_UNTAGGED)
    if any(each != found[0] for each in found):
        raise DataError(f"{len(found)} annotations that differ; keep one")
    return found[0]


def _entity(item: object) -> Entity:
    text = None
    if isinstance(item, Mapping):
        fields = item["value"] if isinstance(item.get("value"), Mapping) else item
        parts = [
            next((fields[key] for key in keys if key in fields), None) for keys in (_STARTS, _ENDS, _LABELS)
        ]
        text = fields.get("text")
    else:
        parts = parts_of(item) or []
    if len(parts) == 3:
        start, end, label = parts
        labels = parts_of(label) or [label]
        are_counts = all(re.fullmatch(r"[0-9]+(\.0)?", str(each)) for each in (start, end))
        if are_counts and len(labels) == 1 and isinstance(labels[0], str) and labels[0].strip():
            first, stop = (int(float(str(each))) for each in (start, end))
            return Entity(first, stop, labels[0].strip(), text if isinstance(text, str) else None)
    raise DataError(f"a span needs a start, an end and the name of one label: {excerpt(item, 100)}")


def _placed(text: str, entities: list[Entity]) -> list[Entity]:
    """Without white space at their ends, once they are known to fit the text."""
    placed: list[Entity] = []
    for start, end, label, stated in entities:
        if stated is not None and text[start:end].strip() != stated.strip():
            # Tools that run in a browser count an emoji as two characters.
            units = text.encode("utf-16-le")
            start, end = (len(units[: 2 * each].decode("utf-16-le", "ignore")) for each in (start, end))
            if text[start:end].strip() != stated.strip():
                raise DataError(f"the span {excerpt(stated)} is {excerpt(text[start:end])} in the text")
        own = text[start:end]
        if end > len(text) or not own.strip():
            raise DataError(f"the span from {start} to {end} is no part of its {len(text)} characters")
        start, end = end - len(own.lstrip()), start + len(own.rstrip())
        if placed and start < placed[-1].end:
            before = placed[-1]
            raise RowFault(
                f"{excerpt(text[before.start : before.end])} ({before.label}) and {excerpt(own)} ({label})",
                "have spans that overlap, though a token has one tag",
                "Keep one of each such pair.",
            )
        placed.append(Entity(start, end, label))
    return placed


def _entities(cells: Cells, texts: Mapping[int, str]) -> list[list[Entity]]:
    rows, has_verdicts = count(), column_names(cells.values)[1:] == [VERDICT]

    def read(cell: object) -> list[Entity]:
        text = texts[next(rows)]
        if has_verdicts and is_list(cell):
            cell, verdict = cell
            if verdict in VERDICTS[1:]:
                raise RowFault(f"{VERDICT}={excerpt(verdict)}", *_UNTAGGED)
        return _placed(text, spans_in(cell))

    return list(read_rows(cells, read, _UNREADABLE, in_turn=True))


def _require_character_offsets(cells: Cells, texts: Mapping[int, str], entities: list[list[Entity]]) -> None:
    """Refuse spans of which most cut a word, if another way of counting explains that."""
    spans = [(texts[row], start, end) for row, own in enumerate(entities) for start, end, _, _ in own]

    def cutting(first: int, last: int) -> list[str]:
        return [
            text[start:end]
            for text, start, end in spans
            if _INSIDE_WORD.match(text, start + first) or _INSIDE_WORD.match(text, end + last)
        ]

    if len(set(cut := cutting(0, 0))) < _FEW_SPANS or 2 * len(cut) <= len(spans):
        return
    most = (1 - _NEARLY_ALL) * len(spans)
    causes = [cause for shift, cause in _SHIFTS.items() if len(cutting(*shift)) <= most]
    if all(end <= len(_WORD.findall(text)) for text, _, end in spans):
        causes.append("they counted words. Give offsets in characters, or one tag for each word")
    if causes:
        raise DataError(
            f"{cells.name}: {len(cut)} of {len(spans)} spans start or end inside a word, such as {excerpt(cut[0])}, "
            f'as if {causes[0]}. If the entities are parts of words, pass subwords="all".'
        )


def pieces_at_spans(
    cells: Cells, read: Callable[[object], tuple[str, ...]], tokenization: Tokenization, reader: Reader
) -> Pieces:
    """Each text has the tokens that it has at inference, unless a span starts or ends inside one of them."""
    texts = {row: text for row, (text,) in enumerate(read_rows(cells, read))}
    is_tagged = len(cells.later) > reader.spans_after
    entities = _entities(cells.later[reader.spans_after], texts) if is_tagged else [[]] * len(texts)
    if is_tagged and cells.splits and reader.spans == "first":
        _require_character_offsets(cells.later[reader.spans_after], texts, entities)
    ids: list[list[int]] = []
    owners, offsets, counts = array("i"), array("i"), []
    for first in range(0, len(texts), _TEXTS_PER_CALL):
        rows = range(first, min(first + _TEXTS_PER_CALL, len(texts)))
        for row, encoding in zip(rows, tokenization.encodings([texts[row] for row in rows]), strict=True):
            text, borders = texts[row], sorted({place for each in entities[row] for place in each[:2]})
            own, places = _parted(text, encoding.ids, encoding.offsets, borders, tokenization)
            starts = (
                None
                if reader.spans == "all"
                else {*borders, *(each.start() for each in _WORD.finditer(text))}
            )
            words, numbers = _words(text, places, starts)
            owners.extend(len(offsets) // 2 + number for number in numbers)
            offsets.extend(chain.from_iterable(words))
            ids.append(own)
            counts.append(len(words))
    if 0 in counts:
        empty = [row for row, words_in_row in enumerate(counts) if not words_in_row]
        problem = "hold only characters that the tokenizer drops"
        cells.refuse(empty, problem, "Correct them.", lambda row: excerpt(texts[row]))
    bounds = iter(zip(offsets[0::2], offsets[1::2], strict=True))
    spelt = Coded.of(
        [texts[row][start:end] for start, end in islice(bounds, n)] for row, n in enumerate(counts)
    )
    sizes = np.bincount(owners)
    return Pieces(Ragged.of(ids), Alignment.of(spelt, sizes, texts, np.asarray(offsets).reshape(-1, 2)))


def _parted(
    text: str, ids: list[int], places: list[tuple[int, int]], borders: list[int], tokenization: Tokenization
) -> tuple[list[int], list[tuple[int, int]]]:
    """The tokens and their characters, once each token that straddles a border has been tokenised in parts."""
    starts = [start for start, _ in places]
    around = ((border, places[bisect_left(starts, border) - 1]) for border in borders if places)
    cuts = [
        border for border, (start, end) in around if text[start:border].strip() and text[border:end].strip()
    ]
    if not cuts:
        return ids, places
    bounds = list(pairwise([0, *cuts, len(text)]))
    parts = list(zip(bounds, tokenization.encodings([text[start:end] for start, end in bounds]), strict=True))
    return (
        [token for _, part in parts for token in part.ids],
        [(first + start, first + end) for (first, _), part in parts for start, end in part.offsets],
    )


def _words(
    text: str, places: list[tuple[int, int]], starts: set[int] | None
) -> tuple[list[list[int]], list[int]]:
    """The characters of each word, and each token's word. Without `starts`, any token may start one."""
    words: list[list[int]] = []
    numbers = []
    for start, end in places:
        if own := text[start:end].strip():
            start = text.index(own, start)
            is_apart = bool(words) and start > words[-1][1]
            # Several tokens may share one character.
            if not words or (start >= words[-1][1] and (is_apart or starts is None or start in starts)):
                words.append([start, start])
            words[-1][1] = max(words[-1][1], start + len(own))
        numbers.append(max(len(words) - 1, 0))
    return words, numbers


def tags_from_spans(cells: Cells, words: Alignment) -> Coded[str]:
    """A BIO tag for each word."""

    def tags() -> Iterator[list[str]]:
        for row, entities in enumerate(_entities(cells, words.texts)):
            starts, ends = zip(*words.characters(row), strict=True)
            own = [OUTSIDE] * len(starts)
            for start, end, label, _ in entities:
                first, stop = bisect_right(ends, start), bisect_left(starts, end)
                if first >= stop:
                    lost.append(row)
                    continue
                own[first:stop] = [f"B-{label}", *[f"I-{label}"] * (stop - first - 1)]
            yield own

    lost: list[int] = []
    coded = Coded.of(tags())
    if lost:
        problem = "have a span of only characters that the tokenizer drops"
        cells.refuse(sorted(set(lost)), problem, "Correct them.", lambda row: excerpt(words.texts[row]))
    return coded
