"""Texts as token ids: the block, its encoder, and the reading of its cells."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import chain, takewhile
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.api.findings import BlockData, BlockReport
from blocks.api.segments import Segments
from blocks.core.checks import require_flag, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing, report
from blocks.core.spec import TAGS, TEXT, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member, is_list
from blocks.core.vocab import Vocab
from blocks.io.text import read_text, require_encoding
from blocks.kinds.text.columns import IGNORED, Alignment, Layout, TextColumn, between_words, has_token_types
from blocks.kinds.text.pretrained import TokenizerLike, load_tokenization, require_tokenizer
from blocks.kinds.text.ragged import Coded, Ragged, Value
from blocks.kinds.text.tokenization import (
    DEFAULT_MAX_WORDS,
    PAD,
    Tokenization,
    TrainingText,
    fit_words,
    word_tokenization,
)
from blocks.sources.cells import OUTSIDE, tag_parts, words_in
from blocks.sources.containers import is_frame, is_missing

if TYPE_CHECKING:
    from tokenizers import Tokenizer


MOST_CHARACTERS = 500_000
"""The longest text that is tokenised whole, unless `max_len` or `stride` asks for more."""
_MISSING = "the text is missing"


@saved_as("text reader")
@dataclass(frozen=True)
class Reader:
    """How a text column is read. Equal readers share their work through `Cells.once`."""

    as_words: bool
    pair: bool
    encoding: str

    def __call__(self, cells: Cells) -> Coded[str] | list[list[str]]:
        if self.as_words:
            return _read_words(cells, encoding=self.encoding)
        return _read_texts(cells, pair=self.pair, encoding=self.encoding)


@declaration
class TextBlock(Block):
    """Texts as a dict of int64 `[B,T]` tensors, `input_ids` and `attention_mask`.

    A value is a string, or the `Path` of a text file in `encoding`. Before a `TagBlock` it is a row of words:
    a list, or a string that is split on white space. Padding and cutting are on the tokenizer's sides. In a
    target, `input_ids` is padded with -100.

    Args:
        tokenizer: A Hugging Face name, a folder, or a `tokenizers` or `transformers` tokenizer, which is left
            unchanged. `None` fits a word vocabulary on the training rows, one for all such blocks together.
        max_len: The most tokens in a sample, special tokens included; by default the model's limit. Longer
            rows are cut. Without it, tagged rows go into windows instead, and a longer target is refused.
        stride: Splits longer rows into windows instead, which overlap by this many tokens.
        pad_to: Pads each batch to a multiple of this. With `pad_to=max_len` all batches have one width.
        pair: Each value is two texts. Adds `token_type_ids` if the tokenizer's template has segments.
        min_freq: The word vocabulary leaves out words that come less often in training.
        max_vocab: A word vocabulary larger than this is refused.
    """

    tokenizer: "TokenizerLike | None" = None
    max_len: int | None = None
    stride: int | None = None
    pad_to: int | None = None
    pair: bool = False
    _: KW_ONLY
    min_freq: int = 1
    max_vocab: int = DEFAULT_MAX_WORDS
    encoding: str = "utf-8"
    _is_tagged: bool = field(default=False, init=False, repr=False)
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
        kinds = (spec.kind for block in blocks[position + 1 :] for spec in block.declared_specs())
        placed = copy.copy(self)
        settle(placed, _is_tagged=TAGS in takewhile(lambda kind: kind != TEXT, kinds))
        if placed._is_tagged and self.pair:
            raise DataError("A TagBlock tags the words of one text, not of a pair. Leave out pair=True.")
        return placed

    @property
    def _reader(self) -> Reader:
        return Reader(self._is_tagged, self.pair, self.encoding)

    def make_encoder(self, cells: Cells) -> "TextEncoder":
        _refuse_tags_as_words(cells, cells.once(self._reader))
        if self.tokenizer is not None:
            tokenization = load_tokenization(self.tokenizer)
        else:
            tokenization = word_tokenization(self._words(cells), keep_words=self._is_tagged, pair=self.pair)
        self._check_lengths(tokenization)
        max_len = self.max_len or tokenization.limit
        is_target = cells.is_target and not self._is_tagged
        cuts = self.max_len is not None or (max_len is not None and not is_target and not self._is_tagged)
        return TextEncoder(
            tokenization, self._reader, max_len, self.stride, self.pad_to or 1, cuts, is_target
        )

    def _words(self, cells: Cells) -> Sequence[str]:
        """The first block without a tokenizer fits the words of them all, so that one embedding serves each."""
        if (first := self._word_blocks[0][0]) < len(cells.earlier):
            fitted = cells.earlier[first]
            assert isinstance(fitted, TextColumn)
            return list(fitted.tokenization.vocabulary())
        columns, blocks = [], []
        for place, block in self._word_blocks:
            own = (cells, *cells.later)[place - first]
            content = own.once(block._reader)
            if block.max_len is None:
                _refuse_endless(own, content)
            columns.append(TrainingText(_training_counts(own, content), block._is_tagged, block.min_freq))
            blocks.append(block)
        most = max(block.max_vocab for block in blocks)
        return fit_words(columns, pair=any(block.pair for block in blocks), max_vocab=most)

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


@saved_as("text")
@dataclass(frozen=True)
class TextEncoder(Encoder):
    """A fitted `TextBlock`."""

    tokenization: Tokenization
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

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        """A copy for the user, who may change it without changing any batch."""
        known = self.tokenization
        own, sides = copy.deepcopy(known.backend), ("right", "left")
        own.encode_special_tokens = known.splits_specials
        # These two settings are where a `tokenizers.Tokenizer` keeps its pad token and its model's limit.
        pad_token = own.id_to_token(known.pad_id) or PAD
        own.enable_padding(direction=sides[known.pads_left], pad_id=known.pad_id, pad_token=pad_token)
        if known.limit:
            own.enable_truncation(known.limit, direction=sides[known.cuts_left])
        return own

    @cached_property
    def vocabulary(self) -> Vocab:
        return self.tokenization.vocabulary()

    def encode(self, cells: Cells) -> TextColumn:
        content = cells.once(self.reader)
        if self.max_len is None and not self.cuts:
            _refuse_endless(cells, content)
        if isinstance(content, Coded):
            return self._encode_words(cells, content)
        clipped = [self._clipped(each) for each in content]
        texts = [self.tokenization.encode(each) for each in clipped]
        layout = self._layout(texts)
        if len(empty := np.flatnonzero(layout.lengths == 0)):
            cells.refuse(
                empty if layout.segments is None else layout.segments.rows_of(empty),
                "hold only characters that the tokenizer drops",
                "Correct them.",
                lambda row: excerpt(content[0][row]),
            )
        if layout.segments is None:
            lost = np.sum([text.lengths for text in texts], axis=0) - np.sum(layout.kept, axis=0)
            self._report_cuts(cells, lost, "token", "" if clipped == content else "over ")
        return TextColumn(texts, layout, self.tokenization, self._pad_id, self.pad_to)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_texts

        return inspect_texts(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        body = self.tokenization.body(2 if self.reader.pair else 1)
        rows = zip(members[0]["input_ids"], members[0]["attention_mask"].bool(), strict=True)
        return [self.tokenization.decode(ids[is_token].tolist()[body]).strip() for ids, is_token in rows]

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

    def _encode_words(self, cells: Cells, words: Coded[str]) -> TextColumn:
        # A word's pieces do not depend on its neighbours, so each distinct word is tokenised once.
        pieces = self.tokenization.encode_words(words.distinct)
        sizes = pieces.lengths.astype(np.int32)[words.codes.values]
        tokens = Ragged(pieces.take(words.codes.values), words.codes.sums(sizes))
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        is_first = np.diff(owners, prepend=np.int32(-1)).astype(bool)
        layout = self._layout([tokens], is_first)
        alignment = Alignment(words, layout.arrange([owners], -1), layout.arrange([is_first], 0))
        if layout.segments is None:
            kept = Ragged(alignment.is_first, layout.lengths).sums(alignment.is_first)
            self._report_cuts(cells, alignment.counts - kept, "word")
        return TextColumn([tokens], layout, self.tokenization, self._pad_id, self.pad_to, alignment)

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

    def _report_cuts(self, cells: Cells, lost: Ints, unit: str, over: str = "") -> None:
        if not len(rows := np.flatnonzero(lost)):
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
        if not self.reader.pair:
            fixes.append("pass `stride`, such as stride=0, to split long rows into windows")
        bound = f"the model's limit of {self.max_len}" if is_models else f"max_len={self.max_len}"
        cells.warn(
            report(
                f"{cells.name}: {len(rows)} of {len(cells)} rows are longer than {bound} tokens and were "
                f"cut, which loses {over}{counted(int(lost.sum()), unit)}.",
                rows.tolist(),
                f"To keep everything, {', or '.join(fixes)}." if fixes else "",
                lambda row: f"{cells.rows.where(row)}: {over}{counted(int(lost[row]), unit)} lost",
            )
        )


def _training_counts(cells: Cells, content: Coded[str] | list[list[str]]) -> Counter[str]:
    """How often each run of characters between white space comes in the training rows."""
    if isinstance(content, Coded):
        return content.counts(cells.train)
    rows = cells.train.tolist()
    return Counter(chain.from_iterable(texts[row].split() for texts in content for row in rows))


def _refuse_endless(cells: Cells, content: Coded[str] | list[list[str]]) -> None:
    """With nothing to cut it, one long text makes its whole batch as long."""
    if isinstance(content, Coded):
        spaced = np.fromiter(map(len, content.distinct), np.int32) + 1
        sizes = content.codes.sums(spaced[content.codes.values]) - 1
    else:
        sizes = np.max([np.fromiter(map(len, texts), np.int64, len(texts)) for texts in content], axis=0)
    if len(rows := np.flatnonzero(sizes > MOST_CHARACTERS)):
        cells.refuse(
            rows,
            f"are longer than the limit of {MOST_CHARACTERS:,} characters, and would make their batches as long",
            "Pass `max_len`, such as max_len=512, to cut them, and `stride` too to keep them whole in windows.",
            lambda row: f"{sizes[row]:,} characters",
        )


def _refuse_tags_as_words(cells: Cells, content: Coded[str] | list[list[str]]) -> None:
    """Any column can be tokenised, so the wrong one would give batches in silence."""
    if not isinstance(content, Coded):
        return
    tags = (word for word in content.distinct if word != OUTSIDE)
    if OUTSIDE in content.distinct and len(content.distinct) > 1 and all(all(tag_parts(t)) for t in tags):
        raise DataError(
            f"{cells.name} got tags where it needs words: {listing(content.distinct, 5)}. Swap the two "
            "columns: `text_col` and `label_col`, or `token_col` and `tag_col`."
        )


def _read_texts(cells: Cells, *, pair: bool, encoding: str) -> list[list[str]]:
    """Every row's text; for pairs, every first text and then every second."""

    def texts_in(cell: object) -> list[str]:
        parts = _parts(cell)
        if pair and (parts is None or len(parts) != 2):
            raise DataError(f"pair=True needs two texts a row, not {excerpt(cell)}")
        if not pair and parts is not None:
            advice = "pass TextBlock(pair=True)" if len(parts) == 2 else "join its words with spaces"
            raise DataError(f"a list, not one text ({advice}): {excerpt(parts)}")
        return [_text(part, encoding) for part in parts or [cell]]

    texts = [text for row in read_rows(cells, texts_in, "have no text that can be read") for text in row]
    return [texts[0::2], texts[1::2]] if pair else [texts]


def _read_words(cells: Cells, *, encoding: str) -> Coded[str]:
    """Every row's words."""

    def some_words(cell: object) -> Sequence[object]:
        if words := words_in(_text(cell, encoding) if isinstance(cell, os.PathLike) else cell):
            return words
        raise DataError(_MISSING)

    if is_frame(cells.values):
        raise DataError(f"{cells.name} got several columns, but tags go with the words of one.")
    words = Coded.of(read_rows(cells, some_words, "have no text that can be read"))
    refuse_marked(
        cells,
        words,
        [not _is_text(word) for word in words.distinct],
        "hold a word that is missing or is not text",
        'Fill it in. pandas reads the words "NA" and "null" as gaps unless it is given keep_default_na=False.',
    )
    return Coded([str(word) for word in words.distinct], words.codes)


def read_rows(
    cells: Cells, read: Callable[[object], Sequence[Value]], problem: str
) -> Iterator[Sequence[Value]]:
    """`read` of each cell. The rows where it raises `DataError` are refused together, at the end."""
    values = cells.values.itertuples(index=False, name=None) if is_frame(cells.values) else cells.values
    faults: dict[int, str] = {}
    for row, cell in enumerate(values):
        try:
            yield read(cell)
        except DataError as error:
            faults[row] = str(error)
    if faults:
        cells.refuse(list(faults), problem, "Correct them.", faults.__getitem__)


def refuse_marked(
    cells: Cells,
    words: Coded[Value],
    marked: list[bool],
    problem: str,
    fix: str,
    detail: Callable[[list[Value], int], str] = lambda own, first: excerpt(own),
) -> None:
    """Refuse the rows with a word or tag that `marked`, a flag for each distinct one, flags.

    `detail` gets a row's values, and the place of the first such.
    """

    def describe(row: int) -> str:
        first = next(place for place, code in enumerate(words.codes[row].tolist()) if marked[code])
        return cells.rows.at_word(row, first, detail(words[row], first))

    if any(marked):
        cells.refuse(words.codes.rows_with(np.array(marked)[words.codes.values]), problem, fix, describe)


def _parts(cell: object) -> list[object] | None:
    if isinstance(cell, str) or not isinstance(cell, Iterable):
        return None
    return list(cell) if is_list(cell) or getattr(cell, "ndim", 0) == 1 else None


def _text(cell: object, encoding: str) -> str:
    if isinstance(cell, os.PathLike):
        cell = read_text(Path(cell), encoding)
    if is_missing(cell) or (isinstance(cell, str) and (not cell or cell.isspace())):
        raise DataError(_MISSING)
    if not _is_text(cell):
        what = "broken Unicode" if isinstance(cell, str) else f"a {type(cell).__name__}, not text"
        raise DataError(f"{what}: {excerpt(cell)}")
    return str(cell)


def _is_text(value: object) -> bool:
    """Whether a tokenizer can take a value. A spreadsheet makes a number of the text "42"."""
    if not isinstance(value, str):
        return isinstance(value, Real) and value == value
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeError:
        return False
