"""One tag for each word, aligned with the tokens of a text."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Encoder, Predicted
from blocks.api.survey import Subject, Survey
from blocks.core.checks import require_choice, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.spec import TAGS, TEXT, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Member
from blocks.core.vocab import Vocab
from blocks.formats.word_rows import FEW_WORDS
from blocks.kinds.labels.classes import require_vocab
from blocks.kinds.text.columns import IGNORED, Alignment, TagColumn, TextColumn
from blocks.kinds.text.predictions import word_tags
from blocks.kinds.text.tag_ids import doubt_tags, infer_vocab, read_tags, tag_ids
from blocks.kinds.text.tokenization import Tokenization
from blocks.sources.cells import inside_tag
from blocks.sources.huggingface import NamedLabels

DEFAULT_MAX_TAGS = 10_000
_SPEC = Spec(TAGS, "int64", (None,), IGNORED)


@declaration
class TagBlock(Block):
    """One tag for each word of the `TextBlock` before it, as int64 `[B,T]` in the shape of `input_ids`.

    A value is a list of names or whole numbers, or a string of them. Padding and special tokens get -100.

    Args:
        vocab: The tags in order, or the names of numbered tags. By default `O` comes first, then each entity
            with B before I, and numbered tags keep their values.
        subwords: "first" gives -100 to a word's later pieces. "all" gives them its tag, with B turned into I.
        max_vocab: More different tags than this are refused, unless `vocab` lists them.
    """

    vocab: Iterable[str | int] | None = None
    subwords: Literal["first", "all"] = "first"
    _: KW_ONLY
    max_vocab: int = DEFAULT_MAX_TAGS

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_choice("subwords", self.subwords, ("first", "all"))
        settle(self, max_vocab=require_whole("max_vocab", self.max_vocab))
        if self.vocab is not None:
            settle(self, vocab=self._complete(require_vocab(self.vocab)))

    def declared_specs(self) -> tuple[Spec, ...]:
        return (_SPEC,)

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        if not any(spec.kind == TEXT for block in blocks[:position] for spec in block.declared_specs()):
            raise DataError(
                "A TagBlock tags the words of the TextBlock before it, and there is none. Write "
                "blocks=(TextBlock(tokenizer), TagBlock). For several labels a row, use MultiCategoryBlock."
            )
        return self

    def make_encoder(self, cells: Cells) -> "TagEncoder":
        _require_sentences(cells)
        _require_a_tag_per_word(cells)
        if self.vocab is not None:
            vocab = Vocab(self.vocab)
        elif isinstance(cells[0], NamedLabels):
            vocab = self._complete(Vocab(cells[0].vocab))
        else:
            vocab = infer_vocab(cells, with_inside_tags=self.subwords == "all", max_vocab=self.max_vocab)
        doubt_tags(cells, vocab, tag_ids(cells, vocab))
        position = cells.earlier.index(text := cells.partner(TextColumn))
        return TagEncoder(vocab, self.subwords == "all", text.tokenization, position)

    def _complete(self, vocab: Vocab) -> Vocab:
        """`vocab`, if it has every tag that later pieces need."""
        missing = [tag for tag in _later_tags(vocab) if tag not in vocab]
        if missing and self.subwords == "all":
            raise DataError(
                f'subwords="all" turns B into I on a word\'s later pieces, but the vocabulary lacks '
                f"{listing(missing)}. Pass a `vocab` that has them."
            )
        return vocab


@saved_as("tags")
@dataclass(frozen=True)
class TagEncoder(Encoder):
    """A fitted `TagBlock`."""

    vocab: Vocab
    tags_later_pieces: bool
    tokenization: Tokenization
    text_position: int
    """The place of the `TextBlock` among the blocks."""

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (_SPEC,)

    @property
    def vocabulary(self) -> Vocab:
        return self.vocab

    def encode(self, cells: Cells) -> TagColumn:
        _require_a_tag_per_word(cells)
        text = cells.partner(TextColumn)
        words = _alignment(text)
        # The owner of a special token is -1, which finds the appended label.
        labels = np.append(tag_ids(cells, self.vocab), np.int8(IGNORED))[words.owners]
        is_later = ~words.is_first & (labels != IGNORED)
        labels[is_later] = self._later_ids()[labels[is_later]] if self.tags_later_pieces else IGNORED
        return TagColumn(labels, text)

    def survey(self, subject: Subject) -> Survey:
        from blocks.kinds.text.tag_checks import inspect

        return inspect(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        """A (word, tag) pair for each label, the word being spelt from the tokens up to the next label."""
        text, body = earlier[self.text_position][0], self.tokenization.body(1)
        rows = zip(text["input_ids"], text["attention_mask"].bool(), members[0], strict=True)
        return [
            self._pairs(ids[mask].tolist()[body], labels[mask].tolist()[body]) for ids, mask, labels in rows
        ]

    def decode_preds(self, preds: Any, predicted: Predicted) -> list[Any]:
        text = predicted.columns[self.text_position]
        assert isinstance(text, TextColumn)
        return word_tags(preds, predicted, text, _alignment(text), self.vocab)

    def _later_ids(self) -> Array:
        return np.array([self.vocab.o2i[tag] for tag in _later_tags(self.vocab)], np.int32)

    def _pairs(self, ids: list[int], labels: list[int]) -> list[tuple[str, Any]]:
        starts = [place for place, label in enumerate(labels) if label != IGNORED]
        return [
            (self.tokenization.decode(ids[start:end]).replace(" ", ""), self.vocab[labels[start]])
            for start, end in zip(starts, [*starts[1:], len(ids)], strict=False)
        ]


def _alignment(text: TextColumn) -> Alignment:
    assert text.alignment is not None, "a TextBlock before a TagBlock reads words"
    return text.alignment


def _later_tags(vocab: Vocab) -> list[Any]:
    return [inside_tag(tag) if isinstance(tag, str) else tag for tag in vocab]


def _require_sentences(cells: Cells) -> None:
    """Refuse a table with a row for each word. A list of one tag is a sentence that was meant."""
    if len(cells) < FEW_WORDS or not np.isscalar(cells[0]) or str(cells[0]).startswith("["):
        return
    # A word may hold a space, as "New York" does.
    words = _alignment(cells.partner(TextColumn)).counts
    if np.median(words) == 1 and cells.once(read_tags).codes.lengths.max() == 1:
        raise DataError(
            f"{cells.name}: each of the {len(cells)} rows has one word, so a model would see no sentences. Give "
            "TagDataLoaders.from_csv or from_df the column of the sentences' ids as sentence_col=, or end each "
            "sentence with a blank row; from_csv keeps those, but pandas.read_csv drops them. If each word is a "
            "sentence, give each row an id of its own."
        )


def _require_a_tag_per_word(cells: Cells) -> None:
    words = _alignment(cells.partner(TextColumn))
    tags = cells.once(read_tags).codes.lengths
    if len(rows := np.flatnonzero(tags != words.counts)):
        is_most = 2 * len(rows) > len(cells)
        cells.refuse(
            rows,
            "have a different number of tags than words",
            "Words are split on white space. Correct these rows"
            + (", or name the right columns, as with `text_col` and `label_col`." if is_most else "."),
            lambda row: (
                f"{counted(words.counts[row], 'word')}, {counted(tags[row], 'tag')}: "
                f"{excerpt(words.sentence(row))}"
            ),
        )
