"""Documents for pre-training: joined by the end token and cut into full rows, for a causal or a masked model."""

import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from itertools import islice
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.findings import BlockData, BlockReport
from blocks.api.segments import Joined, Packing
from blocks.core.checks import require_probability, require_whole
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import TEXT, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints, Member
from blocks.io.text import require_encoding
from blocks.kinds.text.columns import IGNORED, Layout
from blocks.kinds.text.language import LanguageColumn, LanguageEncoder
from blocks.kinds.text.packing import Stream
from blocks.kinds.text.pretrained import (
    SpecialTokens,
    TokenizerLike,
    load_tokenization,
    require_special_tokens,
    require_trained,
)
from blocks.kinds.text.ragged import Ragged
from blocks.kinds.text.reader import text_in
from blocks.kinds.text.store import CHARACTERS_PER_CHUNK, Arrays, Tokeniser, Tokens
from blocks.kinds.text.tokenization import Ends

# As in BERT: of the chosen tokens, these shares become the mask and a random token. The rest stay.
_MASKED, _REPLACED = 0.8, 0.1
_CHARACTERS_PER_PART = CHARACTERS_PER_CHUNK // 4
_GAP = re.compile(r"(?<=\S)\s(?=\S)")
_GAPS_TRIED, _CHARACTERS_AROUND_GAP = 8, 256


@declaration
class CorpusBlock(Block):
    """The inputs of `LMDataLoaders`, which describes its arguments."""

    tokenizer: TokenizerLike | None
    seq_len: int = 1024
    mlm: float | None = None
    _: KW_ONLY
    special_tokens: SpecialTokens | None = None
    encoding: str = "utf-8"

    loads_lazily: ClassVar[bool] = False
    reads_text: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_trained(self.tokenizer)
        require_encoding(self.encoding)
        settle(
            self,
            seq_len=require_whole("seq_len", self.seq_len, 2),
            mlm=None if self.mlm is None else require_probability("mlm", self.mlm),
            special_tokens=require_special_tokens(self.special_tokens),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(TEXT, "int64", (self.seq_len,)),)

    def make_encoder(self, cells: Cells) -> "CorpusEncoder":
        assert self.tokenizer is not None
        known = load_tokenization(self.tokenizer, self.special_tokens)
        has_mask, ends = known.named_id("mask_token") is not None, known.ends()
        if self.mlm and not has_mask:
            raise DataError(
                "`mlm` needs a mask token, and this tokenizer has none. Leave `mlm` out for a causal model, or "
                'add one: special_tokens={"mask_token": "<mask>"}.'
            )
        if self.mlm is None and has_mask and known.template(1)[-1].text is None:
            raise DataError(
                "This is the tokenizer of a masked model, which would learn only to copy its inputs from causal "
                "labels. Pass mlm=0.15; or mlm=0, if your model is causal."
            )
        known.require_within_limit("seq_len", self.seq_len)
        return CorpusEncoder(known, ends, self.seq_len, self.mlm or 0.0, self.encoding)


class CorpusColumn(LanguageColumn):
    """Every document's tokens. Without labels they are prompts, or texts for a masked model."""

    encoder: "CorpusEncoder"

    def __init__(self, tokens: Tokens, encoder: "CorpusEncoder", *, is_labelled: bool) -> None:
        super().__init__(tokens, encoder, 1, pads_left=not is_labelled and not encoder.mlm)
        self._is_labelled = is_labelled

    def pack(self, rows: Ints) -> Packing | None:
        if not self._is_labelled:
            return None
        lengths = self.tokens.lengths[rows]
        self.tokens.release()
        return Stream(rows, lengths, self.encoder.seq_len)

    def gather_joined(self, joined: Joined, draws: Draws, is_training: bool) -> tuple[Member, ...]:
        ids = self.joined_ids(joined, self.pad_id)
        if self.encoder.mlm:
            chosen, fates = self._chosen(ids, draws)
            ordinary = self.encoder.ordinary
            shares = (fates - _MASKED) / _REPLACED
            others = ordinary.take((shares * len(ordinary)).astype(np.int64), mode="clip")
            mask = self.tokenization.named_id("mask_token")
            ids[chosen] = np.select(
                [shares < 0, shares < 1], [np.full_like(others, mask), others], ids[chosen]
            )
        inputs = torch.from_numpy(ids)
        return ({"input_ids": inputs, "attention_mask": torch.ones_like(inputs)},)

    def joined_labels(self, joined: Joined, draws: Draws) -> Tensor:
        ids = self.joined_ids(joined, self.pad_id)
        return torch.from_numpy(
            np.where(self._chosen(ids, draws)[0], ids, IGNORED) if self.encoder.mlm else ids
        )

    def _chosen(self, ids: Array, draws: Draws) -> tuple[Array, Floats]:
        """Which tokens are to be guessed, and for each of those a number from 0 to 1."""
        drawn = draws.uniform(count=ids.shape[1]) / self.encoder.mlm
        drawn[self.encoder.is_special[ids]] = np.inf
        # With nothing to guess, a short batch would have a loss of NaN.
        least = np.arange(len(ids)), drawn.argmin(1)
        drawn[least] = np.where((drawn[least] >= 1) & np.isfinite(drawn[least]), 0, drawn[least])
        chosen = drawn < 1
        return chosen, drawn[chosen]


@saved_as("corpus")
@dataclass(frozen=True)
class CorpusEncoder(LanguageEncoder):
    """A fitted `CorpusBlock`."""

    ends: Ends
    seq_len: int
    mlm: float
    encoding: str

    @cached_property
    def is_special(self) -> Array:
        flags = np.zeros(len(self.vocabulary), bool)
        flags[[number for number, token in self.tokenization.added.items() if token.special]] = True
        flags[[*self.ends.before, *self.ends.after]] = True
        return flags

    @cached_property
    def ordinary(self) -> Ints:
        return np.flatnonzero(~self.is_special)

    def encode(self, cells: Cells) -> CorpusColumn:
        is_labelled = bool(cells.later)
        ends = self.ends if is_labelled or self.mlm else Ends(self.ends.before)

        def read(cell: object) -> str:
            # Corpora with a line in each row have blank ones, which add nothing.
            return ends.without(text_in(cell, self.encoding, may_be_blank=is_labelled), self.tokenization)

        recipe = "corpus", self.tokenization, ends, self.encoding
        tokens = Tokeniser(recipe, read, len, partial(self._chunk, ends)).tokens(cells)
        if not is_labelled:
            self.require_room(cells, tokens.lengths)
        elif not len(tokens.ids):
            raise DataError(f"{cells.name}: every document is blank. Check `text_col`.")
        return CorpusColumn(tokens, self, is_labelled=is_labelled)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_documents

        return inspect_documents(subject)

    def generated(self, ids: list[int]) -> str:
        end = self.ends.after[-1]
        # SentencePiece drops the space before a first token, and the prompt needs it.
        lead, decode = self._any_word, partial(self.tokenization.decode, specials=False)
        return decode(lead + (ids[: ids.index(end)] if end in ids else ids)).removeprefix(decode(lead))

    @cached_property
    def _any_word(self) -> list[int]:
        ids: list[int] = self.tokenization.encode(["a"])[0].tolist()
        return ids

    def _chunk(self, ends: Ends, documents: list[str]) -> Arrays:
        is_written = np.array([bool(text) and not text.isspace() for text in documents], bool)
        parts = [
            list(self._parts(text)) for text, counts in zip(documents, is_written, strict=True) if counts
        ]
        encoded = self.tokenization.encode(part for each in parts for part in each)
        counts = np.fromiter(map(len, parts), np.int64, len(parts))
        texts = Ragged(encoded.values, Ragged(encoded.lengths, counts).sums(encoded.lengths))
        layout = Layout.cut(ends.template, [texts.lengths], None, left=False)
        lengths = np.zeros(len(documents), np.int64)
        lengths[is_written] = layout.lengths
        return layout.stored([texts], self.tokenization.id_type) | {"lengths": lengths}

    def _parts(self, text: str) -> Iterator[str]:
        """A book in one call takes gigabytes, so it is parted at gaps where that is seen to change no token."""
        done = 0
        for near in range(_CHARACTERS_PER_PART, len(text) - _CHARACTERS_PER_PART, _CHARACTERS_PER_PART):
            for gap in islice(_GAP.finditer(text, near, near + _CHARACTERS_PER_PART // 2), _GAPS_TRIED):
                if (start := self._restart(text, gap.start())) is not None:
                    yield text[done : gap.start()]
                    done = start
                    break
        yield text[done:]

    def _restart(self, text: str, gap: int) -> int | None:
        """Where the next part starts. Some tokenizers put a space before any text by themselves."""
        before, after = text[gap - _CHARACTERS_AROUND_GAP : gap], text[gap : gap + _CHARACTERS_AROUND_GAP]
        ids = self.tokenization.encode([after, after[1:], before, before + after])
        return next(
            (gap + skip for skip in (0, 1) if np.array_equal(np.append(ids[2], ids[skip]), ids[3])), None
        )
