"""Texts as token ids: the declaration, and how it is fitted."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from itertools import takewhile
from typing import ClassVar, Self

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.core.checks import require_flag, require_text, require_whole
from blocks.core.errors import DataError, counted
from blocks.core.spec import TAGS, TEXT, Spec
from blocks.core.strict import declaration, settle
from blocks.io.text import require_encoding
from blocks.kinds.text.columns import TextColumn
from blocks.kinds.text.encoder import TextEncoder
from blocks.kinds.text.pretrained import (
    SpecialTokens,
    TokenizerLike,
    load_tokenization,
    require_special_tokens,
    require_tokenizer,
    with_special_tokens,
)
from blocks.kinds.text.questions import QuestionEncoder, SpanBlock
from blocks.kinds.text.reader import Reader
from blocks.kinds.text.tags import TagBlock
from blocks.kinds.text.target import TextTargetBlock
from blocks.kinds.text.tokenization import (
    DEFAULT_MAX_WORDS,
    Tokenization,
    TrainingText,
    fit_words,
    word_tokenization,
)


@declaration
class TextBlock(Block):
    """Texts as a dict of int64 `[B,T]` tensors, `input_ids` and `attention_mask`.

    A value is a string, or the `Path` of a text file. A missing or blank text is refused. Before a `TagBlock` a
    value is a row of words: a list, or a string that is split on white space. In a target, `input_ids` is padded
    with -100; if the last of two texts is an input too, give the `DataBlock` `n_inp=2`.

    Ids, special tokens and the sides of padding and cutting are those of `transformers`. To pad on the left, pass
    `AutoTokenizer.from_pretrained(name, padding_side="left")`. A tokenizer with no pad token, such as GPT-2's, pads
    with its end token. `dls.tokenizer` is a `tokenizers.Tokenizer` that you may change. Its pad id is
    `padding["pad_id"]`, and `PreTrainedTokenizerFast(tokenizer_object=dls.tokenizer)` gives it the methods of
    `transformers`. Saved loaders hold the tokenizer, and load with no network.

    Without `max_len` or `stride`, an input past the model's limit is cut with a warning, tagged words go into
    windows, and a target is refused. The word vocabulary has no such limit, and neither has a bare
    `tokenizers.Tokenizer` unless its truncation is enabled. There a text of over 500,000 characters needs `max_len`.

    The tokens of a large set lie in a memory-mapped file, in `TMPDIR` or else in the loaders' `cache` folder. It
    takes 2 bytes a token, or 4 with over 65,536 kinds of token, and about 20 bytes a row. Of the ranks that share a
    cache folder, one tokenises while the others wait. A word vocabulary is counted anew in each build. Tagged words
    and their tokens are held in memory, and so are all texts during a `check`.

    Args:
        tokenizer: A Hugging Face name, a folder, a `tokenizer.json`, or a `tokenizers` or `transformers` tokenizer,
            which is left unchanged. A name or a folder needs a `tokenizer.json` or BERT's `vocab.txt`; for any other
            model, pass what `AutoTokenizer` loads. Tokenizers written in Python, such as ByT5's, are refused.
            `None` fits a word vocabulary on the training rows, one for all such blocks together. It has `[PAD]` at
            0 and `[UNK]` at 1, and then the words by falling frequency. It lowers the case and splits off
            punctuation and Chinese characters, except before a `TagBlock`.
        max_len: The most tokens in a sample, special tokens included. Longer rows are cut, and a warning counts the
            loss. Of a pair, the longer text is cut first.
        stride: Splits longer rows into windows instead, which overlap by this many tokens. Each window is a sample
            with its row's target and split, and `decode_preds` gives one result a row. A pair cannot be split.
        pad_to: Pads each batch to a multiple of this, up to the model's limit. With `pad_to=max_len` all batches have
            one width, as a compiled model needs.
        pair: Each value is two texts. Adds `token_type_ids` if the tokenizer's template has segments.
        special_tokens: Tokens to add, which are never split; or a dict of them by role, as in
            `{"pad_token": "<pad>"}`. The model then needs `resize_token_embeddings(dls.tokenizer.get_vocab_size())`.
        prefix: Goes before every text, as T5's "summarize: " does.
        min_freq: The word vocabulary leaves out words that come less often in training. With 2, the model also gets
            `[UNK]` to train on.
        max_vocab: A word vocabulary larger than this is refused.
        encoding: The encoding of text files.
    """

    tokenizer: TokenizerLike | None = None
    max_len: int | None = None
    stride: int | None = None
    pad_to: int | None = None
    pair: bool = False
    _: KW_ONLY
    special_tokens: SpecialTokens | None = None
    prefix: str = ""
    min_freq: int = 1
    max_vocab: int = DEFAULT_MAX_WORDS
    encoding: str = "utf-8"
    _is_tagged: bool = field(default=False, init=False, repr=False)
    _follower: Block | None = field(default=None, init=False, repr=False)
    """The block whose values are places in this text, or else the next one."""
    _follower_after: int = field(default=0, init=False, repr=False)
    _word_blocks: tuple[tuple[int, "TextBlock"], ...] = field(default=(), init=False, repr=False)
    """The blocks that share the word vocabulary, with their positions."""

    loads_lazily: ClassVar[bool] = False
    reads_text: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name, least in (("max_len", 1), ("stride", 0), ("pad_to", 1)):
            if getattr(self, name) is not None:
                settle(self, **{name: require_whole(name, getattr(self, name), least)})
        settle(
            self,
            pair=require_flag("pair", self.pair),
            special_tokens=require_special_tokens(self.special_tokens),
            prefix=require_text("prefix", self.prefix),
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

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(TEXT, "int64", (None,)),)

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        placed = self._placed(blocks, position)
        sharing = tuple(
            (place, block._placed(blocks, place))
            for place, block in enumerate(blocks)
            if isinstance(block, TextBlock) and block.tokenizer is None
        )
        settle(placed, _word_blocks=sharing)
        return placed

    def _placed(self, blocks: Sequence[Block], position: int) -> Self:
        later = list(takewhile(lambda block: not isinstance(block, TextBlock), blocks[position + 1 :]))
        marking = (block for block in later if isinstance(block, TagBlock | SpanBlock))
        placed, follower = copy.copy(self), next(marking, later[0] if later else None)
        is_tagged = TAGS in (spec.kind for block in later for spec in block.declared_specs())
        settle(
            placed,
            _is_tagged=is_tagged,
            _follower=follower,
            _follower_after=later.index(follower) if follower else 0,
        )
        if is_tagged and self.pair:
            raise DataError("A TagBlock tags the words of one text, not of a pair. Leave out pair=True.")
        if self.prefix and (is_tagged or isinstance(follower, SpanBlock)):
            raise DataError("`prefix` would shift the places that the next block marks. Leave it out.")
        if isinstance(follower, SpanBlock) and not self.pair:
            raise DataError(
                "A SpanBlock marks the answer in a question's passage. Write TextBlock(pair=True)."
            )
        if isinstance(follower, SpanBlock):
            # For the default split: the questions on one passage stay together.
            settle(placed, copy_key=placed._passage, keeps_together=True)
        return placed

    def _passage(self, value: object) -> str | None:
        try:
            return self._reader.texts_in(value)[1]
        except DataError:
            return None

    @property
    def _reader(self) -> Reader:
        follower = self._follower
        has_spans = isinstance(follower, TagBlock) and follower.spans
        return Reader(
            self._is_tagged and not has_spans,
            self.pair,
            self.encoding,
            self.prefix,
            joins=isinstance(follower, TextTargetBlock),
            spans=follower.subwords if isinstance(follower, TagBlock) and has_spans else None,
            spans_after=self._follower_after if has_spans else 0,
        )

    def make_encoder(self, cells: Cells) -> Encoder:
        reader = self._reader
        reader.refuse_tags_as_words(cells)
        if self.tokenizer is not None:
            tokenization = load_tokenization(self.tokenizer, self.special_tokens)
        else:
            tokenization = word_tokenization(self._words(cells), keep_words=reader.as_words, pair=self.pair)
            tokenization = with_special_tokens(tokenization, self.special_tokens)
        self._check_lengths(tokenization)
        max_len = self.max_len or tokenization.limit
        if isinstance(self._follower, SpanBlock):
            return QuestionEncoder.of(tokenization, reader, max_len, self._follower.stride, self.pad_to or 1)
        is_target = cells.is_target and not self._is_tagged
        cuts = self.max_len is not None or (max_len is not None and not is_target and not self._is_tagged)
        return TextEncoder(tokenization, reader, max_len, self.stride, self.pad_to or 1, cuts, is_target)

    def _words(self, cells: Cells) -> Sequence[str]:
        """The first block without a tokenizer fits the words of them all, so that one embedding serves each."""
        if (first := self._word_blocks[0][0]) < len(cells.earlier):
            fitted = cells.earlier[first]
            assert isinstance(fitted, TextColumn)
            return list(fitted.tokenization.vocabulary())
        columns, blocks = [], []
        for place, block in self._word_blocks:
            own = (cells, *cells.later)[place - first]
            counts = block._reader.training_counts(own, are_whole=block.max_len is None)
            columns.append(TrainingText(counts, block._reader.as_words, block.min_freq))
            blocks.append(block)
        most = max(block.max_vocab for block in blocks)
        return fit_words(columns, pair=any(block.pair for block in blocks), max_vocab=most)

    def _check_lengths(self, tokenization: Tokenization) -> None:
        for name, value in (("max_len", self.max_len), ("pad_to", self.pad_to)):
            tokenization.require_within_limit(name, value, "; `stride` keeps long rows whole, in windows")
        if (max_len := self.max_len or tokenization.limit) is None:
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
