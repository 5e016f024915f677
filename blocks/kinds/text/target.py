"""A text that a model is to write: a translation, a summary, a caption or a transcript."""

import math
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import ClassVar

import numpy as np

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Column, Predicted
from blocks.api.findings import BlockData, BlockReport
from blocks.api.predictions import require_count
from blocks.core.checks import require_probability, require_whole
from blocks.core.draws import Draws
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Ints, Member, Run
from blocks.io.text import require_encoding
from blocks.kinds.text.columns import IGNORED, Layout, TextColumn
from blocks.kinds.text.encoder import TokenEncoder, warn_of_cuts
from blocks.kinds.text.predictions import per_batch
from blocks.kinds.text.pretrained import (
    SpecialTokens,
    TokenizerLike,
    ctc_tokenization,
    load_tokenization,
    require_special_tokens,
    require_trained,
    target_ends,
)
from blocks.kinds.text.ragged import Ragged
from blocks.kinds.text.reader import MISSING, MOST_CHARACTERS, parts_of, require_finite, text_in
from blocks.kinds.text.store import Arrays, RowFault, Tokeniser, Tokens
from blocks.kinds.text.tokenization import Ends
from blocks.sources.cells import printed_labels
from blocks.sources.containers import is_blank

_SPEC = Spec("target text", "int64", (None,), IGNORED)
_MOST_LONE_WORDS = 2
DEFAULT_MAX_UNKNOWN = 0.05


@declaration
class TextTargetBlock(Block):
    """A text as int64 `[B,T]`, for `labels=`. It ends in the end token, and is padded on the right with -100.

    A value is a string, the `Path` of a text file, or a list of alternatives, such as an image's captions: training
    draws one anew each epoch, and validation takes the first. `decode_preds` takes what `generate` gives, or
    logits.

    Whisper's labels lack the first special token, which the model adds. A CTC model gets one id for each character,
    and no end token. Its texts are brought to the case of its letters, and lose the punctuation that it lacks. Any
    other character that it cannot write, such as a digit, is refused.

    Args:
        tokenizer: As for `TextBlock`, but required. For mBART or NLLB, pass one that was loaded with `src_lang` and
            `tgt_lang`.
        max_len: Longer texts are cut to this many tokens. Without it, a text past the model's limit is refused.
        pad_to: Pads each batch to a multiple of this.
        special_tokens: As for `TextBlock`.
        max_unknown: The largest share of the targets' tokens that may be the unknown token, which a model would
            learn to write. More than that is refused, since the tokenizer then lacks the language's characters.
        encoding: The encoding of text files.
    """

    tokenizer: TokenizerLike | None = None
    max_len: int | None = None
    pad_to: int | None = None
    _: KW_ONLY
    special_tokens: SpecialTokens | None = None
    max_unknown: float = DEFAULT_MAX_UNKNOWN
    encoding: str = "utf-8"

    loads_lazily: ClassVar[bool] = False
    reads_text: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not hasattr(self.tokenizer, "word_delimiter_token"):
            require_trained(self.tokenizer)
        for name in ("max_len", "pad_to"):
            if getattr(self, name) is not None:
                settle(self, **{name: require_whole(name, getattr(self, name))})
        settle(
            self,
            special_tokens=require_special_tokens(self.special_tokens),
            max_unknown=require_probability("max_unknown", self.max_unknown),
        )
        require_encoding(self.encoding)

    def declared_specs(self) -> tuple[Spec, ...]:
        return (_SPEC,)

    def make_encoder(self, cells: Cells) -> "TargetEncoder":
        assert self.tokenizer is not None
        if (tokenization := ctc_tokenization(self.tokenizer)) is None:
            tokenization = load_tokenization(self.tokenizer, self.special_tokens)
            ends = target_ends(self.tokenizer, tokenization)
        elif self.special_tokens:
            raise DataError("A CTC model writes single characters, so it takes no `special_tokens`.")
        else:
            ends = Ends()
        tokenization.require_within_limit("max_len", self.max_len)
        if self.max_len is not None and self.max_len <= len(ends):
            raise DataError(
                f"max_len={self.max_len} leaves no room beside {counted(len(ends), 'special token')}. Raise it."
            )
        max_len = self.max_len or tokenization.limit
        options = max_len, bool(self.max_len), self.pad_to or 1, self.encoding, self.max_unknown
        return TargetEncoder(tokenization, ends, *options)


class TargetColumn(Column):
    """The labels of every row, or of each of its alternatives."""

    def __init__(self, text: TextColumn, rows: int) -> None:
        self.text = text
        self.is_random = len(text.lengths) > rows
        self._counts = text.tokens.arrays["alternatives"]
        self._firsts = np.cumsum(self._counts) - self._counts if self.is_random else None

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return self._labels(self.first(rows))

    def gather_random(self, rows: Ints, draws: Draws, run: Run) -> tuple[Member, ...]:
        return self._labels(self.first(rows) + draws.integers(self._counts[rows]))

    def first(self, rows: Ints) -> Ints:
        """The sample of each row's first text."""
        return rows if self._firsts is None else self._firsts[rows]

    def _labels(self, samples: Ints) -> tuple[Member, ...]:
        return (self.text.padder(samples).take(self.text.tokens.ids, IGNORED),)


@saved_as("target text")
@dataclass(frozen=True)
class TargetEncoder(TokenEncoder):
    """A fitted `TextTargetBlock`. Only that of a CTC model has no end token."""

    ends: Ends
    max_len: int | None
    cuts: bool
    pad_to: int
    encoding: str
    max_unknown: float = DEFAULT_MAX_UNKNOWN

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (_SPEC,)

    def encode(self, cells: Cells) -> TargetColumn:
        _refuse_printed_lists(cells)
        tokens = Tokeniser(self, self.texts_in, lambda texts: sum(map(len, texts)), self._chunk).tokens(cells)
        lost = tokens.arrays["lost"]
        if len(rows := tokens.where("lost", lambda each: each > 0)):
            if not self.cuts:
                cells.refuse(
                    rows,
                    f"have a target that is longer than the model's limit of {self.max_len} tokens",
                    f"To cut them, pass TextTargetBlock(max_len={self.max_len}); in a factory, `max_target_len`.",
                    lambda row: f"{counted(int(lost[row]), 'token')} too many",
                )
            warn_of_cuts(cells, rows, lost, f"max_len={self.max_len}", "")
        if cells.splits:
            self._require_writable(cells, tokens)
        text = TextColumn(tokens, self.tokenization, IGNORED, self.pad_to, pads_left=False)
        return TargetColumn(text, len(cells))

    def texts_in(self, cell: object) -> list[str]:
        if (parts := parts_of(cell)) == []:
            raise DataError(MISSING)
        texts = [text_in(part, self.encoding) for part in parts or [cell]]
        if len(texts) > _MOST_LONE_WORDS and all(len(text.split()) == 1 and text.isascii() for text in texts):
            raise DataError(f"a list of words, not of whole texts (join them with spaces): {excerpt(texts)}")
        if self.max_len is None:
            require_finite(texts)
        else:
            texts = [
                self.tokenization.clipped(t, self.max_len) if len(t) > MOST_CHARACTERS else t for t in texts
            ]
        return [
            self.ends.without(text, self.tokenization) if self.ends else self._spelt(text) for text in texts
        ]

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_targets

        return inspect_targets(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        return [self._text(ids) for ids in members[0].tolist()]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
        """From the ids that `generate` gives, or from logits."""
        texts: list[object] = []
        for batch in per_batch(preds):
            if batch.ndim != 3 and (batch.ndim != 2 or batch.is_floating_point()):
                raise DataError(
                    "decode_preds needs the ids [B,T] that generate() gives, or logits [B,T,V]. It got "
                    f"{batch.dtype} {list(batch.shape)}."
                )
            rows = (batch.argmax(-1) if batch.ndim == 3 else batch).tolist()
            if batch.ndim == 3:
                # Batches that were joined into one tensor have been filled up with -100.
                frames = (batch != IGNORED).any(-1).sum(-1).tolist()
                rows = [row[:n] for row, n in zip(rows, frames, strict=True)]
                if not self.ends:
                    rows = [[token for token, _ in groupby(row)] for row in rows]
            texts += map(self._text, rows)
        require_count(len(texts), predicted)
        return texts

    @cached_property
    def _unknown(self) -> int | None:
        """A tokenizer of bytes needs none, and may give that name to its end token."""
        known = self.tokenization
        return None if known.unknown_id in (known.pad_id, *self.ends.after) else known.unknown_id

    def _require_writable(self, cells: Cells, tokens: Tokens) -> None:
        count = 0 if self._unknown is None else len(tokens.where("ids", lambda ids: ids == self._unknown))
        if count > self.max_unknown * len(tokens.ids):
            raise DataError(
                f"{cells.name}: {count} of the targets' {len(tokens.ids)} tokens are the unknown token, which the "
                "model would learn to write. Choose a model whose tokenizer has the characters of these texts. "
                f"To train on them as they are, pass max_unknown={math.ceil(100 * count / len(tokens.ids)) / 100}."
            )

    def _text(self, ids: list[int]) -> str:
        # BART and GPT-2 start their output with the end token.
        if self.ends and self.ends.after[-1] in ids[1:]:
            ids = ids[: ids.index(self.ends.after[-1], 1)]
        added = self.tokenization.added
        shown = [n for n in ids if n >= 0 and (n == self._unknown or n not in added or not added[n].special)]
        return self.tokenization.decode(shown).strip()

    def _chunk(self, rows: list[list[str]]) -> Arrays:
        texts = self.tokenization.encode(chain.from_iterable(rows))
        room = None if self.max_len is None else self.max_len - len(self.ends)
        layout = Layout.cut(self.ends.template, [texts.lengths], room, left=False)
        counts = np.fromiter(map(len, rows), np.int64, len(rows))
        lost = texts.lengths - layout.kept[0]
        return layout.stored([texts], self.tokenization.id_type) | {
            "alternatives": counts.astype(np.int32),
            "lost": Ragged(lost, counts).sums(lost).astype(np.int32),
        }

    def _spelt(self, text: str) -> str:
        """In a CTC model's letters. Case and punctuation are not heard, but a digit or a letter is."""
        letters, text = self._letters, unicodedata.normalize("NFC", text).replace("\u2019", "'")
        if not any(map(str.islower, letters)):
            text = text.upper()
        elif not any(map(str.isupper, letters)):
            text = text.lower()
        unknown = {each for each in set(text) - letters if not each.isspace()}
        kinds = {each: unicodedata.category(each) for each in unknown}
        if heard := sorted(each for each, kind in kinds.items() if kind[0] != "P" or each in "%&@#"):
            raise RowFault(
                f"{listing(heard)} in {excerpt(text)}",
                "have characters that the model cannot write",
                "Spell them out in its letters, as in TWENTY for 20.",
            )
        blanks = {ord(each): " " if kind == "Pd" or each == "/" else "" for each, kind in kinds.items()}
        if not (words := text.translate(blanks).split()):
            raise DataError(MISSING)
        return " ".join(words)

    @cached_property
    def _letters(self) -> set[str]:
        return {token for token in self.tokenization.backend.get_vocab() if len(token) == 1}


def _refuse_printed_lists(cells: Cells) -> None:
    """A CSV file turns lists of alternatives into texts, but a model may also be meant to write a list."""
    example = None
    for cell in cells.values:
        if isinstance(cell, str) and _is_printed_list(cell.strip()):
            example = example or cell
        elif not (is_blank(cell) or (isinstance(cell, str) and cell.strip() == "[]")):
            return
    if example:
        raise DataError(
            f"{cells.name}: each target is a list that was saved as text, such as {excerpt(example)}. If these are "
            "alternatives, pass real lists, as JSON Lines and Parquet keep them. If the model is to write the "
            "brackets too, put each text in a list of its own: column.map(lambda text: [text])."
        )


def _is_printed_list(text: str) -> bool:
    with suppress(DataError):
        if text.startswith("[") and text[1:].lstrip().startswith(("'", '"')):
            return all(isinstance(each, str) for each in printed_labels(text) or [None])
    return False
