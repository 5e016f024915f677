"""A fitted `TextBlock`: how its texts are tokenised, and cut or split into windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.api.findings import BlockData, BlockReport
from blocks.api.segments import Segments
from blocks.core.errors import counted, excerpt, report
from blocks.core.spec import TEXT, Spec
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member
from blocks.core.vocab import Vocab
from blocks.kinds.text.columns import IGNORED, Alignment, Layout, TextColumn, between_words, has_token_types
from blocks.kinds.text.ragged import Ragged, narrowed
from blocks.kinds.text.reader import MOST_CHARACTERS, Reader
from blocks.kinds.text.spans import Pieces, pieces_at_spans
from blocks.kinds.text.store import Arrays, Tokeniser, Tokens
from blocks.kinds.text.tokenization import Tokenization

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True)
class TokenEncoder(Encoder):
    """Any block that has a tokenizer."""

    tokenization: Tokenization

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        return self.tokenization.for_user()

    @cached_property
    def vocabulary(self) -> Vocab:
        return self.tokenization.vocabulary()


@saved_as("text")
@dataclass(frozen=True)
class TextEncoder(TokenEncoder):
    """A fitted `TextBlock`."""

    reader: Reader
    max_len: int | None
    stride: int | None
    pad_to: int
    cuts: bool = True
    """Whether rows may be cut. If not, those past `max_len` go into windows if they are words, and else are
    refused; and with no `max_len`, those past `MOST_CHARACTERS` are refused."""
    is_target: bool = False

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(TEXT, "int64", (None,), self._pad_id),)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        has_types = self.reader.pair and has_token_types(self.tokenization.template(2))
        return ("input_ids", "attention_mask", "token_type_ids")[: 3 if has_types else 2]

    @property
    def _pad_id(self) -> int:
        return IGNORED if self.is_target else self.tokenization.pad_id

    def encode(self, cells: Cells) -> TextColumn:
        are_whole = self.max_len is None and not self.cuts
        read = self.reader.whole_texts_in if are_whole else self.reader.texts_in
        if self.reader.spans is not None:
            return self._encode_tagged(cells, pieces_at_spans(cells, read, self.tokenization, self.reader))
        if self.reader.as_words:
            return self._encode_tagged(cells, self._pieces_of_words(cells, are_whole))
        tokens = Tokeniser(self, read, _size, self._encode_chunk).tokens(cells)
        segments = windows_of(tokens, len(cells))
        if len(empty := tokens.where("lengths", lambda lengths: lengths == 0)):
            cells.refuse(
                empty if segments is None else segments.rows_of(empty),
                "hold only characters that the tokenizer drops",
                "Correct them.",
                lambda row: excerpt(read(cells[row])[0]),
            )
        if "lost" in tokens.arrays:
            over = "over " * int(tokens.arrays["clipped"].any())
            self._report_cuts(
                cells, tokens.where("lost", lambda lost: lost > 0), tokens.arrays["lost"], "token", over
            )
            tokens.release()
        return TextColumn(tokens, self.tokenization, self._pad_id, self.pad_to, segments)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_texts

        return inspect_texts(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        body = self.tokenization.body(2 if self.reader.pair else 1)
        rows = zip(members[0]["input_ids"], members[0]["attention_mask"].bool(), strict=True)
        return [self.tokenization.decode(ids[is_token].tolist()[body]).strip() for ids, is_token in rows]

    def _encode_chunk(self, rows: list[tuple[str, ...]]) -> Arrays:
        content = [[row[place] for row in rows] for place in range(2 if self.reader.pair else 1)]
        clipped = [self._clipped(each) for each in content]
        texts = [self.tokenization.encode(each) for each in clipped]
        layout = self._layout(texts)
        arrays = layout.stored(texts, self.tokenization.id_type)
        if self.stride is not None:
            whole = Segments(np.arange(len(rows)), np.zeros(len(rows), np.int64), texts[0].lengths)
            return arrays | stored_windows(layout.segments or whole)
        if self.max_len is None:
            return arrays
        lost = np.sum([text.lengths for text in texts], axis=0) - np.sum(layout.kept, axis=0)
        return arrays | {"lost": lost.astype(np.int32), "clipped": np.array([clipped != content])}

    def _clipped(self, texts: list[str]) -> list[str]:
        if (
            self.max_len is None
            or self.stride is not None
            or max(map(len, texts), default=0) <= MOST_CHARACTERS
        ):
            return texts
        return [
            self.tokenization.clipped(text, self.max_len) if len(text) > MOST_CHARACTERS else text
            for text in texts
        ]

    def _pieces_of_words(self, cells: Cells, are_whole: bool) -> Pieces:
        words = self.reader.words(cells, are_whole=are_whole)
        # A word's pieces do not depend on its neighbours, so each distinct word is tokenised once.
        pieces = self.tokenization.encode_words(words.distinct)
        ids = Ragged(pieces.values.astype(self.tokenization.id_type), pieces.lengths)
        sizes = narrowed(pieces.lengths)[words.codes.values]
        tokens = Ragged(ids.take(words.codes.values), words.codes.sums(sizes))
        return Pieces(tokens, Alignment.of(words, sizes, cells.once(self.reader).texts))

    def _encode_tagged(self, cells: Cells, pieces: Pieces) -> TextColumn:
        ids, whole = pieces
        layout = self._layout([ids], whole.is_first)
        alignment = replace(
            whole, owners=layout.arrange([whole.owners], -1), is_first=layout.arrange([whole.is_first], 0)
        )
        if layout.segments is None:
            lost = alignment.counts - Ragged(alignment.is_first, layout.lengths).sums(alignment.is_first)
            self._report_cuts(cells, np.flatnonzero(lost), lost, "word")
        tokens = Tokens.of(layout.arrange([ids.values]), layout.lengths)
        return TextColumn(tokens, self.tokenization, self._pad_id, self.pad_to, layout.segments, alignment)

    def _layout(self, texts: Sequence[Ragged], is_first: Array | None = None) -> Layout:
        template = self.tokenization.template(len(texts))
        room = None if self.max_len is None else self.max_len - len(template) + len(texts)
        left = self.tokenization.cuts_left
        if room is not None and (lengths := texts[0].lengths).max(initial=0) > room:
            if self.stride is not None:
                return Layout.windows(
                    template, texts[0], Segments.windows(lengths, room, self.stride, from_end=left)
                )
            if is_first is not None and not self.cuts:
                return Layout.windows(template, texts[0], between_words(texts[0], room, is_first))
        return Layout.cut(template, [text.lengths for text in texts], room, left=left)

    def _report_cuts(self, cells: Cells, rows: Ints, lost: Array, unit: str, over: str = "") -> None:
        if not len(rows):
            return
        if not self.cuts:
            cells.refuse(
                rows,
                f"have a target that is longer than the model's limit of {self.max_len} tokens",
                f"To cut them, pass TextBlock(max_len={self.max_len}).",
                lambda row: f"{over}{counted(int(lost[row]), unit)} too many",
            )
        is_models = self.max_len == self.tokenization.limit
        fixes = [] if is_models else ["raise `max_len`"]
        if not self.reader.pair and not self.reader.joins:
            fixes.append("pass `stride`, such as stride=0, to split long rows into windows")
        bound = f"the model's limit of {self.max_len}" if is_models else f"max_len={self.max_len}"
        fix = f"To keep everything, {', or '.join(fixes)}." if fixes else ""
        warn_of_cuts(cells, rows, lost, bound, fix, unit, over)


def warn_of_cuts(
    cells: Cells, rows: Ints, lost: Array, bound: str, fix: str, unit: str = "token", over: str = ""
) -> None:
    cells.warn(
        report(
            f"{cells.name}: {len(rows)} of {len(cells)} rows are longer than {bound} tokens and were "
            f"cut, which loses {over}{counted(int(lost.sum()), unit)}.",
            range(len(rows)),
            fix,
            lambda case: (
                f"{cells.rows.where(int(rows[case]))}: {over}{counted(int(lost[rows[case]]), unit)} lost"
            ),
        )
    )


def stored_windows(windows: Segments) -> dict[str, Array]:
    """The windows of a chunk, for `windows_of`."""
    return {"windows": np.bincount(windows.rows), "firsts": windows.starts, "kept": windows.lengths}


def windows_of(tokens: Tokens, rows: int) -> Segments | None:
    if len(tokens.lengths) == rows:
        return None
    arrays = tokens.arrays
    return Segments(np.repeat(np.arange(rows), arrays["windows"]), arrays["firsts"], arrays["kept"])


def _size(texts: tuple[str, ...]) -> int:
    return len(texts[0]) if len(texts) == 1 else len(texts[0]) + len(texts[1])
