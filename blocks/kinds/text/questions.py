"""Questions on a passage: windows of the passage beside the whole question, and where the answer is in each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport
from blocks.api.predictions import require_count
from blocks.api.segments import Segments, places
from blocks.core.checks import require_whole
from blocks.core.errors import DataError, counted, excerpt, report
from blocks.core.spec import TEXT, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member, Run, is_list
from blocks.kinds.text.columns import Layout, TextColumn
from blocks.kinds.text.encoder import TextEncoder, stored_windows
from blocks.kinds.text.predictions import per_batch
from blocks.kinds.text.ragged import Ragged
from blocks.kinds.text.reader import Reader, parts_of, structure_in, text_in
from blocks.kinds.text.store import Arrays, RowFault, Tokeniser, Tokens, column_names, each_value, read_rows
from blocks.kinds.text.tokenization import Tokenization
from blocks.sources.containers import is_missing, value_at

_SPECS = Spec("answer", "int64", ()), Spec("answer end", "int64", ())
_OUTSIDE_PASSAGE = -1
_QUOTE = re.compile("['\"]")


@declaration
class SpanBlock(Block):
    """The answer in the passage of the `TextBlock(pair=True)` before it, as two int64 `[B]`: first and last token.

    A long passage goes into windows, each beside the whole question. A window without the answer points at
    position 0. A value is SQuAD's `answers`, of which the first counts; `(text, start)`; or the answer's text. An
    empty list says that the passage has no answer.

    The answer's text decides. If it does not stand at its start, the nearest place where it does is taken; with no
    start, its first place as a whole word. An answer that is not in its passage is refused, and a warning counts those
    that are too long for any window.

    `decode_preds` takes `(start_logits, end_logits)`, or the model's output for each batch. For each question it gives
    the stretch with the highest sum of the two logits. If training had questions without an answer, it gives `""`
    where position 0 scores higher in every window.

    Args:
        stride: How many tokens two windows share.
    """

    stride: int = 128

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(self, stride=require_whole("stride", self.stride, 0))

    def declared_specs(self) -> tuple[Spec, ...]:
        return _SPECS

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        if not any(spec.kind == TEXT for block in blocks[:position] for spec in block.declared_specs()):
            raise DataError(
                "A SpanBlock marks the answer in the TextBlock before it, and there is none. Write "
                "blocks=(TextBlock(tokenizer, 384, pair=True), SpanBlock)."
            )
        return self

    def make_encoder(self, cells: Cells) -> "SpanEncoder":
        text = cells.partner(QuestionColumn)
        may_have_none = bool((cells.once(answer_characters)[cells.train, 1] == 0).any())
        return SpanEncoder(text.tokenization, cells.earlier.index(text), may_have_none)


class QuestionColumn(TextColumn):
    """The windows of every question. `begins` and `ends` give each token's characters in its passage."""

    def __init__(self, tokens: Tokens, encoder: "QuestionEncoder", values: Iterable[object]) -> None:
        arrays, known = tokens.arrays, encoder.tokenization
        rows = np.repeat(np.arange(len(arrays["windows"])), arrays["windows"])
        self.windows = Segments(rows, arrays["firsts"], arrays["kept"])
        segments = self.windows if len(rows) > len(arrays["windows"]) else None
        super().__init__(tokens, known, known.pad_id, encoder.pad_to, segments, pads_left=False)
        self.reader, self.values = encoder.reader, values

    def passage(self, row: int) -> str:
        return self.reader.texts_in(value_at(self.values, row))[1]

    def passage_tokens(self, sample: int) -> tuple[int, Array, Array]:
        """Where the passage starts in a sample, and the characters at which each of its tokens begins and ends."""
        tokens, start = self.tokens, self.tokens.starts[sample]
        tokens.release(1)
        first = int((tokens.arrays["ends"][start : start + tokens.lengths[sample]] >= 0).argmax())
        own = slice(start + first, start + first + self.windows.lengths[sample])
        return first, tokens.arrays["begins"][own], tokens.arrays["ends"][own]


@saved_as("question")
@dataclass(frozen=True)
class QuestionEncoder(TextEncoder):
    """A fitted `TextBlock` that a `SpanBlock` follows."""

    @classmethod
    def of(cls, known: Tokenization, reader: Reader, max_len: int | None, stride: int, pad_to: int) -> Self:
        if max_len is None:
            raise DataError("Questions need `max_len`, the width of a window: this tokenizer has no limit.")
        if stride >= (room := max_len - len(known.template(2)) + 1):
            raise DataError(
                f"stride={stride} is how many tokens two windows share, so it must be less than the {room} "
                f"tokens of a passage that max_len={max_len} holds at most. Lower `stride`."
            )
        return cls(known, reader, max_len, stride, pad_to)

    def encode(self, cells: Cells) -> QuestionColumn:
        read = self.reader.texts_in
        tokens = Tokeniser(self, read, lambda texts: sum(map(len, texts)), self._windows).tokens(cells)
        spare = tokens.arrays["spare"]
        if len(rows := tokens.where("spare", lambda each: each < 1)):
            cells.refuse(
                rows,
                f"have a question so long that windows of max_len={self.max_len} could not move on",
                f"Raise `max_len`, or lower `stride`, by {1 - spare.min()}.",
                lambda row: excerpt(read(cells[row])[0]),
            )
        return QuestionColumn(tokens, self, cells.values)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_questions

        return inspect_questions(subject)

    def _windows(self, rows: list[tuple[str, ...]]) -> Arrays:
        assert self.max_len is not None and self.stride is not None
        questions = self.tokenization.encode(question for question, _ in rows)
        distinct = {passage: number for number, passage in enumerate(dict.fromkeys(row[1] for row in rows))}
        encodings = self.tokenization.encodings(list(distinct))
        passages = Ragged.of(each.ids for each in encodings)
        offsets = np.array([pair for each in encodings for pair in each.offsets], np.int32).reshape(-1, 2)
        own = np.array([distinct[passage] for _, passage in rows], np.int64)

        template, lengths = self.tokenization.template(2), passages.lengths[own]
        room = self.max_len - (len(template) - 2) - questions.lengths
        spare = np.where(lengths > room, room - self.stride, 1)
        counts = np.where(spare < 1, 1, 1 + np.maximum(0, -((room - lengths) // np.maximum(spare, 1))))
        owners = np.repeat(np.arange(len(rows)), counts)
        firsts = places(counts) * spare[owners]
        kept = np.clip(room[owners], 0, lengths[owners] - firsts)
        starts = [questions.starts[owners], passages.starts[own[owners]] + firsts]
        layout = Layout(template, starts, [questions.lengths[owners], kept])
        outside = np.full(len(questions.values), _OUTSIDE_PASSAGE, np.int32)
        return {
            **layout.stored([questions, passages], self.tokenization.id_type),
            **stored_windows(Segments(owners, firsts, kept)),
            "begins": layout.arrange([outside, offsets[:, 0]], _OUTSIDE_PASSAGE),
            "ends": layout.arrange([outside, offsets[:, 1]], _OUTSIDE_PASSAGE),
            "spare": spare,
        }


class SpanColumn(Column):
    def __init__(self, positions: Array, text: QuestionColumn) -> None:
        self.segments, self.positions = text.segments, positions

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return tuple(torch.from_numpy(each[rows].astype(np.int64)) for each in self.positions)


@saved_as("answer span")
@dataclass(frozen=True)
class SpanEncoder(Encoder):
    """A fitted `SpanBlock`."""

    tokenization: Tokenization
    text_position: int
    may_have_none: bool
    """Whether some question of training had no answer."""

    keys = ("start_positions", "end_positions")

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _SPECS

    def encode(self, cells: Cells) -> SpanColumn:
        text = cells.partner(QuestionColumn)
        characters = cells.once(answer_characters)
        positions, unseen = np.zeros((2, len(text.lengths)), np.int32), []
        bounds = np.searchsorted(text.windows.rows, np.arange(len(cells) + 1)).tolist()
        for row in np.flatnonzero(characters[:, 1]).tolist():
            if not _mark(
                text, range(bounds[row], bounds[row + 1]), characters[row, 0], characters[row, 1], positions
            ):
                unseen.append(row)
        if unseen:
            headline = (
                f"{cells.name}: {len(unseen)} of {len(cells)} answers fit whole in no window, so all their windows "
                "point at position 0."
            )
            fix = "A window is sure to hold an answer of up to `stride` tokens. Raise `stride` and `max_len`."
            cells.warn(report(headline, unseen, fix, cells.rows.where))
        return SpanColumn(positions, text)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_answers

        return inspect_answers(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        rows = zip(earlier[self.text_position][0]["input_ids"].tolist(), *members, strict=True)
        return [
            self.tokenization.decode(ids[start : end + 1]).strip() if end else "" for ids, start, end in rows
        ]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
        """For each question, the stretch of its passage with the highest sum of logits in any window."""
        text = predicted.columns[self.text_position]
        assert isinstance(text, QuestionColumn)
        starts, ends = (_logits(each, text, predicted) for each in _starts_and_ends(preds))
        best: dict[int, tuple[float, int, int]] = {}
        none: dict[int, float] = {}
        for sample, opening, closing in zip(predicted.samples.tolist(), starts, ends, strict=True):
            row, (first, begins, stops) = int(text.windows.rows[sample]), text.passage_tokens(sample)
            none[row] = min(none.get(row, np.inf), float(opening[0] + closing[0]))
            best.setdefault(row, (-np.inf, 0, 0))
            opening, closing = opening[first : first + len(begins)], closing[first : first + len(begins)]
            if len(begins) and (scores := np.maximum.accumulate(opening) + closing).max() > best[row][0]:
                last = int(scores.argmax())
                best[row] = float(scores[last]), int(begins[opening[: last + 1].argmax()]), int(stops[last])
        return [
            "" if self.may_have_none and none[row] > score else text.passage(row)[begin:stop].strip()
            for row, (score, begin, stop) in best.items()
        ]


def _mark(text: QuestionColumn, samples: range, begin: int, end: int, positions: Array) -> bool:
    """Set the positions of the windows that hold all tokens of these characters, and say whether any does."""
    touched = []
    for sample in samples:
        first, begins, ends = text.passage_tokens(sample)
        if len(own := np.flatnonzero((ends > begin) & (begins < end))):
            touched.append((sample, first, int(own[0]), int(own[-1]), int(text.windows.starts[sample])))
    low = min((shift + start for _, _, start, _, shift in touched), default=0)
    high = max((shift + stop for _, _, _, stop, shift in touched), default=0)
    whole = [each for each in touched if (each[4] + each[2], each[4] + each[3]) == (low, high)]
    for sample, first, start, stop, _ in whole:
        positions[:, sample] = first + start, first + stop
    return bool(whole)


def answer_characters(cells: Cells) -> Array:
    """`[rows, 3]`: where each answer begins and ends in its passage, and how far it is from its stated start."""
    text = cells.partner(QuestionColumn)
    pairs, has_starts = each_value(text.values), column_names(cells.values)[1:] == ["answer_start"]

    def read(cell: object) -> tuple[int, int, int]:
        passage = text.reader.texts_in(next(pairs))[1]
        if has_starts and is_list(cell):
            cell = _with_start(_unprinted(cell[0], passage), structure_in(cell[1]))
        if (answer := _answer(_unprinted(cell, passage))) is None:
            return 0, 0, 0
        own = answer[0].strip()
        stated = None if answer[1] is None else answer[1] + answer[0].index(own)
        near = stated or 0
        found = {passage.find(own, near), passage.rfind(own, 0, near + len(own))} - {-1}
        if not found:
            raise RowFault(
                excerpt(own), "have an answer that is not in its passage", "Copy it from the passage."
            )
        # With no start to go by, "19" is not the beginning of "1990".
        if stated is None and (word := re.search(rf"(?<!\w){re.escape(own)}(?!\w)", passage)):
            found = {word.start()}
        begin = min(found, key=lambda place: (abs(place - near), place))
        return begin, begin + len(own), 0 if stated is None else abs(begin - stated)

    return np.fromiter(
        read_rows(cells, read, "have an answer that cannot be read", in_turn=True), np.dtype((np.int32, 3))
    )


def _unprinted(cell: object, passage: str) -> object:
    """A CSV file holds a list or a record as text, but an answer may well be "[12]" or "['a']"."""
    is_printed = isinstance(cell, str) and (
        cell == "[]" or (_QUOTE.search(cell) and cell.strip() not in passage)
    )
    return structure_in(cell) if is_printed else cell


def _with_start(answer: object, start: object) -> object:
    """A table may have the starts in a column of their own."""
    return answer if isinstance(answer, Mapping) else {"text": answer, "answer_start": start}


def _answer(cell: object) -> tuple[str, int | None] | None:
    """The first answer's text, and its place if that is given; `None` if there is said to be no answer."""
    parts = parts_of(cell)
    if parts == []:
        return None
    start = None
    if isinstance(cell, Mapping):
        start = cell.get("answer_start", cell.get("start"))
        cell = cell.get("text")
        if (texts := parts_of(cell)) is not None:
            return _answer((texts[0], (parts_of(start) or [None])[0])) if texts else None
    elif parts is not None:
        if len(parts) != 2 or isinstance(parts[1], str | Mapping):
            return _answer(parts[0])
        cell, start = parts
    is_blank = is_missing(cell) or cell == ""
    # Exports write -1 where they know no place, and with no text where there is no answer.
    if str(start).removesuffix(".0") == "-1":
        return None if is_blank else (text_in(cell), None)
    if is_blank:
        raise DataError("the answer is missing; write [] where the passage has none")
    if not (is_missing(start) or str(start).removesuffix(".0").isdecimal()):
        raise DataError(f"its start is {excerpt(start)}, not a count of characters")
    return text_in(cell), None if is_missing(start) else int(float(str(start)))


def _starts_and_ends(preds: object) -> Sequence[object]:
    if not isinstance(preds, tuple) and is_list(preds):
        outputs = [
            (each["start_logits"], each["end_logits"]) if isinstance(each, Mapping) else each
            for each in preds
        ]
        if outputs and all(isinstance(each, tuple) and len(each) == 2 for each in outputs):
            return list(zip(*outputs, strict=True))
    if isinstance(preds, Mapping) and "start_logits" in preds:
        return preds["start_logits"], preds["end_logits"]
    if not is_list(preds) or len(preds) != 2:
        raise DataError(
            "decode_preds needs (start_logits, end_logits), each one tensor or a list with one for each batch; or "
            "a list with the model's output for each batch."
        )
    return preds


def _logits(given: object, text: QuestionColumn, predicted: Predicted) -> list[Array]:
    """One row for each sample. A position stands for a row that is highest there."""
    rows = [row for batch in per_batch(given) for row in np.atleast_1d(batch.double().numpy())]
    require_count(len(rows), predicted)
    lengths = text.lengths[predicted.samples].tolist()
    rows = [row if row.ndim else 1.0 * (np.arange(n) == row) for row, n in zip(rows, lengths, strict=True)]
    for row, length in zip(rows, lengths, strict=True):
        if row.ndim != 1 or len(row) < length:
            raise DataError(
                f"decode_preds got logits of shape {list(row.shape)} for a window of {counted(length, 'token')}. "
                "They must be [B,T], and come from this loader's batches, in order."
            )
    return rows
