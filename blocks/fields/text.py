"""Texts as token ids."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from blocks.core.checks import require_flag, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing, report
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Ints, Member
from blocks.core.vocab import Vocab
from blocks.fields.base import Encoder
from blocks.fields.block import Block
from blocks.fields.cells import Cells
from blocks.fields.tokens.columns import Alignment, TextColumn
from blocks.fields.tokens.layout import Layout
from blocks.fields.tokens.pretrained import load_tokenization, require_tokenizer
from blocks.fields.tokens.ragged import Coded, Ragged
from blocks.fields.tokens.reading import Reader
from blocks.fields.tokens.tokenization import Tokenization
from blocks.fields.tokens.word_vocabulary import DEFAULT_MAX_WORDS, PAD, fit_word_vocabulary
from blocks.sources.encodings import require_encoding
from blocks.sources.tag_schemes import OUTSIDE, tag_parts

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TEXT = "text"
TAGS = "tags"


@declaration
class TextBlock(Block):
    """Texts as a dict of int64 `[B,T]` tensors, `input_ids` and `attention_mask`, padded on the right.

    A value is a string, or the `Path` of a text file in `encoding`. Before a `TagBlock` it is a row of words:
    a list, or a string that is split on white space.

    Args:
        tokenizer: A Hugging Face name, a folder, or a `tokenizers` or `transformers` tokenizer, which is left
            unchanged. `None` fits a word vocabulary on the training rows.
        max_len: The most tokens in a sample, special tokens included; by default the model's limit. Longer
            rows are cut, with a warning.
        stride: Splits longer rows into windows instead, which overlap by this many tokens.
        pad_to: Pads each batch to a multiple of this. With `pad_to=max_len` all batches have one width.
        pair: Each value is two texts. Adds `token_type_ids` if the tokenizer's template has segments.
        min_freq: The word vocabulary leaves out words that come less often in training.
        max_vocab: A word vocabulary larger than this is refused.
    """

    tokenizer: Any = None
    max_len: int | None = None
    stride: int | None = None
    pad_to: int | None = None
    pair: bool = False
    _: KW_ONLY
    min_freq: int = 1
    max_vocab: int = DEFAULT_MAX_WORDS
    encoding: str = "utf-8"
    _is_tagged: bool = field(default=False, init=False, repr=False)

    _lazy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name, least in (("max_len", 1), ("stride", 0), ("pad_to", 1)):
            if getattr(self, name) is not None:
                settle(self, **{name: require_whole(name, getattr(self, name), least)})
        settle(
            self,
            pair=require_flag("pair", self.pair),
            min_freq=require_whole("min_freq", self.min_freq),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )
        require_encoding(self.encoding)
        if self.tokenizer is not None:
            require_tokenizer(self.tokenizer)
            if (self.min_freq, self.max_vocab) != (1, DEFAULT_MAX_WORDS):
                raise DataError(
                    "`min_freq` and `max_vocab` shape the word vocabulary of tokenizer=None, but a trained "
                    "tokenizer has its own. Leave them out."
                )
        if self.pair and self.stride is not None:
            raise DataError("A pair cannot be split into windows. Leave out `stride`: `max_len` cuts pairs.")

    def _specs(self) -> tuple[Spec, ...]:
        return (Spec(TEXT, "int64", (None,)),)

    def _among(self, blocks: Sequence[Block], position: int) -> Self:
        kinds = (spec.kind for block in blocks[position + 1 :] for spec in block._specs())
        placed = copy.copy(self)
        settle(placed, _is_tagged=TAGS in takewhile(lambda kind: kind != TEXT, kinds))
        if placed._is_tagged and self.pair:
            raise DataError("A TagBlock tags the words of one text, not of a pair. Leave out pair=True.")
        return placed

    def _fit(self, cells: Cells) -> "TextEncoder":
        reader = Reader(self._is_tagged, self.pair, self.encoding)
        content = cells.once(reader)
        _doubt_column(cells, content)
        if self.tokenizer is not None:
            tokenization = load_tokenization(self.tokenizer)
        else:
            tokenization = fit_word_vocabulary(
                _training_counts(cells, content),
                keep_words=self._is_tagged,
                pair=self.pair,
                min_freq=self.min_freq,
                max_vocab=self.max_vocab,
            )
        self._check_lengths(tokenization)
        max_len = self.max_len or tokenization.limit
        return TextEncoder(tokenization, reader, max_len, self.stride, self.pad_to or 1)

    def _check_lengths(self, tokenization: Tokenization) -> None:
        limit = tokenization.limit
        for name, value in (("max_len", self.max_len), ("pad_to", self.pad_to)):
            if limit and value and value > limit:
                raise DataError(
                    f"{name}={value}, but this tokenizer's model takes at most {limit} tokens. Lower it; "
                    "`stride` keeps long rows whole, in windows. If your model does take more, pass a "
                    f"transformers tokenizer loaded with model_max_length={value}."
                )
        if (max_len := self.max_len or limit) is None:
            if self.stride is not None:
                raise DataError(
                    "`stride` needs `max_len`, the width of a window: this tokenizer has no limit."
                )
            return
        texts = 2 if self.pair else 1
        specials = len(tokenization.template(texts)) - texts
        if max_len - specials < texts:
            raise DataError(
                f"max_len={max_len} leaves no room beside {counted(specials, 'special token')}. Raise it."
            )
        if self.stride is not None and self.stride >= max_len - specials:
            raise DataError(
                f"stride={self.stride} is how many tokens two windows share, so it must be less than "
                f"the {max_len - specials} tokens of text that max_len={max_len} holds. Lower `stride`."
            )


@dataclass(frozen=True)
class TextEncoder(Encoder):
    """A fitted `TextBlock`."""

    tokenization: Tokenization
    reader: Reader
    max_len: int | None
    stride: int | None
    pad_to: int

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(TEXT, "int64", (None,), self.tokenization.pad_id),)

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        """A copy for the user, who may change it without changing any batch."""
        own, pad_id = copy.deepcopy(self.tokenization.backend), self.tokenization.pad_id
        # These two settings are where a `tokenizers.Tokenizer` keeps its pad token and its model's limit.
        own.enable_padding(pad_id=pad_id, pad_token=own.id_to_token(pad_id) or PAD)
        if self.tokenization.limit:
            own.enable_truncation(self.tokenization.limit)
        return own

    @cached_property
    def vocabulary(self) -> Vocab:
        return self.tokenization.vocabulary()

    def encode(self, cells: Cells) -> TextColumn:
        content = cells.once(self.reader)
        if isinstance(content, Coded):
            return self._encode_words(cells, content)
        texts = [self.tokenization.encode(each) for each in content]
        layout = self._layout(texts)
        if len(empty := np.flatnonzero(layout.lengths == 0)):
            cells.refuse(
                empty if layout.parents is None else layout.parents[empty],
                "hold only characters that the tokenizer drops",
                "Correct them.",
                lambda row: excerpt(content[0][row]),
            )
        if layout.parents is None:
            lost = np.sum([text.lengths for text in texts], axis=0) - np.sum(layout.kept, axis=0)
            self._warn_of_cuts(cells, lost, "token")
        return self._column(texts, layout)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        body = self.tokenization.body(2 if self.reader.pair else 1)
        rows = zip(members[0]["input_ids"], members[0]["attention_mask"].bool(), strict=True)
        return [self.tokenization.decode(ids[is_token].tolist()[body]).strip() for ids, is_token in rows]

    def _encode_words(self, cells: Cells, words: Coded) -> TextColumn:
        # A word's pieces do not depend on its neighbours, so each distinct word is tokenised once.
        pieces = self.tokenization.encode_words(words.distinct)
        sizes = pieces.lengths.astype(np.int32)[words.codes.values]
        tokens = Ragged(pieces.take(words.codes.values), words.codes.sums(sizes))
        layout = self._layout([tokens])
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        is_first = np.diff(owners, prepend=np.int32(-1)).astype(bool)
        alignment = Alignment(words, layout.arrange([owners], -1), layout.arrange([is_first], 0))
        column = self._column([tokens], layout, alignment)
        if layout.parents is None:
            self._warn_of_cuts(cells, alignment.counts - column.ids.sums(alignment.is_first), "word")
        return column

    def _layout(self, texts: Sequence[Ragged]) -> Layout:
        template = self.tokenization.template(len(texts))
        room = None if self.max_len is None else self.max_len - len(template) + len(texts)
        if room is None or self.stride is None:
            return Layout.cut(template, [text.lengths for text in texts], room)
        return Layout.windows(template, texts[0].lengths, room, self.stride)

    def _column(
        self, texts: Sequence[Ragged], layout: Layout, alignment: Alignment | None = None
    ) -> TextColumn:
        return TextColumn(
            Ragged(layout.arrange([text.values for text in texts]), layout.lengths),
            self.tokenization,
            pad_to=self.pad_to,
            parents=layout.parents,
            segments=layout.segments(),
            alignment=alignment,
        )

    def _warn_of_cuts(self, cells: Cells, lost: Ints, unit: str) -> None:
        if not len(rows := np.flatnonzero(lost)):
            return
        is_models = self.max_len == self.tokenization.limit
        fixes = [] if is_models else ["raise `max_len`"]
        if not self.reader.pair:
            fixes.append("pass `stride`, such as stride=0, to split long rows into windows")
        bound = f"the model's limit of {self.max_len}" if is_models else f"max_len={self.max_len}"
        cells.warn(
            report(
                f"{cells.name}: {len(rows)} of {len(cells)} rows are longer than {bound} tokens and were "
                f"cut, which loses {counted(int(lost.sum()), unit)}.",
                rows.tolist(),
                f"To keep everything, {', or '.join(fixes)}." if fixes else "",
                lambda row: f"{cells.rows.where(row)}: {counted(int(lost[row]), unit)} lost",
            )
        )


def _training_counts(cells: Cells, content: Coded | list[list[str]]) -> Counter[str]:
    """How often each run of characters between white space comes in the training rows."""
    if not isinstance(content, Coded):
        rows = cells.train.tolist()
        return Counter(chain.from_iterable(texts[row].split() for texts in content for row in rows))
    counts: Counter[str] = Counter()
    for word, count in zip(content.distinct, content.counts(cells.train).tolist(), strict=True):
        counts[word] += count
    return counts


def _doubt_column(cells: Cells, content: Coded | list[list[str]]) -> None:
    """Any column can be tokenised, so the wrong one would give batches in silence."""
    if isinstance(content, Coded):
        tags = (word for word in content.distinct if word != OUTSIDE)
        if OUTSIDE in content.distinct and len(content.distinct) > 1 and all(all(tag_parts(t)) for t in tags):
            raise DataError(
                f"{cells.name} got tags where it needs words: {listing(content.distinct, 5)}. Swap the two "
                "columns: `text_col` and `label_col`, or `token_col` and `tag_col`."
            )
    elif numbers := next((texts for texts in content if all(map(str.isdecimal, texts))), None):
        cells.warn(
            f"{cells.name}: every text is a whole number ({listing(numbers[:3])}), as in a column of ids. "
            "Name the column of texts with `text_col` or `get_x`."
        )
