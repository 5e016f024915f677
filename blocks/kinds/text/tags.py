"""One tag for each word, aligned with the tokens of a text: its vocabulary, and the faults that tags can have."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from typing import ClassVar, Literal, Self

import numpy as np

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport
from blocks.core.checks import did_you_mean, require_choice, require_flag, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing, report
from blocks.core.spec import TAGS, TEXT, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member
from blocks.core.vocab import Label, Vocab
from blocks.formats.word_rows import FEW_WORDS
from blocks.kinds.labels.classes import (
    UNTAUGHT,
    classes_in_order,
    require_shared_class,
    require_vocab,
    vocab_argument,
)
from blocks.kinds.labels.spellings import Spellings, folded, joined, meant
from blocks.kinds.text.columns import IGNORED, Alignment, TagColumn, TextColumn
from blocks.kinds.text.predictions import character_spans, word_tags
from blocks.kinds.text.ragged import Coded
from blocks.kinds.text.reader import refuse_marked
from blocks.kinds.text.spans import tags_from_spans
from blocks.kinds.text.store import read_rows
from blocks.kinds.text.tokenization import Tokenization
from blocks.sources.cells import OUTSIDE, inside_tag, tag_order, tag_parts, tags_in
from blocks.sources.containers import is_missing
from blocks.sources.features import NamedLabels

DEFAULT_MAX_TAGS = 10_000
_SPEC = Spec(TAGS, "int64", (None,), IGNORED)
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,18})(\.0*)?")


@declaration
class TagBlock(Block):
    """One tag for each word of the `TextBlock` before it, as int64 `[B,T]` in the shape of `input_ids`.

    A value is a list of tags, a list as Python, JSON or NumPy prints it, or a string with white space or commas
    between the tags. A tag is a name, such as `B-X`, `B_X` or `NOUN`, or a whole number, where -100 marks a word to
    ignore. Padding and special tokens get -100.

    Spellings such as `B_X` and `b-x` beside `B-X`, or `0` beside `O`, are one tag. Unless `vocab` lists them, these
    are refused: a tag without a prefix where most have one, short tags that differ only in case, and a rare tag that
    joins two others. An `I-X` with no `B-X` before it is kept, as IOB1 needs. A word that the tokenizer drops, such
    as U+200B, becomes the unknown token and keeps its tag.

    `decode_preds` and `decode_spans` take logits `[B,T,C]` or ids `[B,T]`, as one tensor or as a list with one for each
    batch. A word that two windows share is read from the one that shows more around it, and a word that `max_len` cut
    off gets `None`. `decode_batch` and `show_batch` spell each word from its tokens, so they show what the model sees.

    Args:
        vocab: The tags in order, or the names of numbered tags or of the entities of `spans`. By default
            `O` comes first, then each entity with B before I, and numbered tags keep their values. A Hugging
            Face sequence of `ClassLabel` brings its own names and order.
        subwords: "first" gives -100 to a word's later pieces. "all" gives them its tag, with B turned into I.
        spans: Each value is a list of entities in the text, each with its `start`, `end` and `label` in characters.
            Where a span starts or ends inside a token, the text is tokenised in parts, so that the span keeps its
            characters. To predict entities inside words, pass `subwords="all"`. Spans that overlap are refused.
        max_vocab: More different tags than this are refused, unless `vocab` lists them.
    """

    vocab: Iterable[str | int] | None = None
    subwords: Literal["first", "all"] = "first"
    _: KW_ONLY
    spans: bool = False
    max_vocab: int = DEFAULT_MAX_TAGS

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_choice("subwords", self.subwords, ("first", "all"))
        settle(
            self,
            spans=require_flag("spans", self.spans),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )
        if self.vocab is not None:
            vocab = require_vocab(self.vocab)
            if self.spans and OUTSIDE not in vocab:
                vocab = Vocab([OUTSIDE, *(f"{prefix}-{entity}" for entity in vocab for prefix in "BI")])
            settle(self, vocab=self._complete(vocab))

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
        if not self.spans:
            _require_sentences(cells)
        _require_a_tag_per_word(cells)
        if self.vocab is not None:
            vocab = Vocab(self.vocab)
        elif isinstance(cells[0], NamedLabels):
            vocab = self._complete(Vocab(cells[0].vocab))
        else:
            vocab = _infer_vocab(
                cells, with_inside_tags=self.subwords == "all" or self.spans, max_vocab=self.max_vocab
            )
        ids = tag_ids(cells, vocab)
        _doubt_openings(cells, vocab, ids)
        _check_splits(cells, vocab, ids)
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
        labels = words.spread(tag_ids(cells, self.vocab), text, IGNORED)
        is_later = ~words.is_first & (labels != IGNORED)
        labels[is_later] = self._later_ids()[labels[is_later]] if self.tags_later_pieces else IGNORED
        return TagColumn(labels, text)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_tags

        return inspect_tags(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        """A (word, tag) pair for each label, the word being spelt from the tokens up to the next label."""
        text, body = earlier[self.text_position][0], self.tokenization.body(1)
        rows = zip(text["input_ids"], text["attention_mask"].bool(), members[0], strict=True)
        return [
            self._pairs(ids[mask].tolist()[body], labels[mask].tolist()[body]) for ids, mask, labels in rows
        ]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
        text = predicted.columns[self.text_position]
        assert isinstance(text, TextColumn)
        return list(word_tags(preds, predicted, text, _alignment(text), self.vocab))

    def decode_spans(self, preds: object, predicted: Predicted) -> list[object]:
        text = predicted.columns[self.text_position]
        assert isinstance(text, TextColumn)
        return character_spans(preds, predicted, text, _alignment(text), self.vocab)

    def _later_ids(self) -> Array:
        return np.array([self.vocab.o2i[tag] for tag in _later_tags(self.vocab)], np.int32)

    def _pairs(self, ids: list[int], labels: list[int]) -> list[tuple[str, Label]]:
        starts = [place for place, label in enumerate(labels) if label != IGNORED]
        return [
            (self.tokenization.decode(ids[start:end]).replace(" ", ""), self.vocab[labels[start]])
            for start, end in zip(starts, [*starts[1:], len(ids)], strict=False)
        ]


def _alignment(text: TextColumn) -> Alignment:
    assert text.alignment is not None, "a TextBlock before a TagBlock reads words"
    return text.alignment


def _later_tags(vocab: Vocab) -> list[Label]:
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


def read_tags(cells: Cells) -> Coded[str]:
    """Every row's tags, as stripped strings."""
    if (words := _alignment(cells.partner(TextColumn))).offsets is not None:
        return tags_from_spans(cells, words)
    tags = Coded.of(read_rows(cells, tags_in, "have tags that cannot be read"))
    names = [str(tag).strip() if type(tag) is str or not is_missing(tag) else "" for tag in tags.distinct]
    refuse_marked(
        cells, tags, [not name for name in names], "have a blank among their tags", "Tag every word."
    )
    return Coded(names, tags.codes)


def _infer_vocab(cells: Cells, *, with_inside_tags: bool, max_vocab: int) -> Vocab:
    """The tags of all rows in their usual order; for whole numbers, all from 0 to the largest."""
    names = set(cells.once(read_tags).distinct)
    numerals = {name: _number(name) or 0 for name in filter(_WHOLE_NUMBER.fullmatch, names)}
    is_numbered = len(numerals) == len(names)
    names -= {name for name, number in numerals.items() if number == IGNORED}
    numbers = [number for number in numerals.values() if number != IGNORED]
    size = max(numbers, default=0) + 1 if is_numbered else len(names)
    if not is_numbered and size <= max_vocab:
        ordered = _named_tags(cells, names, with_inside_tags)
        size = len(ordered)
    if size > max_vocab:
        raise DataError(
            f"{cells.name} would have {size} different tags, and the limit is max_vocab={max_vocab}. "
            f"Check that this is the column of tags, or raise the limit with TagBlock(max_vocab={size})."
        )
    return Vocab(range(size) if is_numbered else ordered)


def tag_ids(cells: Cells, vocab: Vocab) -> Array:
    """The number of every word's tag. A number that is not itself in `vocab` is a position in it."""
    tags = cells.once(read_tags)
    by_name = {str(tag): position for position, tag in enumerate(vocab)}
    has_numbers = any(_number(name) is not None for name in by_name)
    are_all_numbers = all(_number(name) is not None for name in tags.distinct)
    strangers = [name for name in tags.distinct if name not in by_name]
    near = dict(zip(strangers, meant(strangers, vocab, _folded_tag), strict=True))

    def id_of(name: str) -> int | None:
        if name in by_name:
            return by_name[name]
        if (number := _number(name)) is not None:
            # Among named tags, a "0" is a mistyped "O" and no position.
            if number == IGNORED or (are_all_numbers and not has_numbers and 0 <= number < len(vocab)):
                return number
            if has_numbers:
                return by_name.get(str(number))
        return near[name][0] if len(near[name]) == 1 else None

    ids = [id_of(name) for name in tags.distinct]
    if unknown := [name for name, number in zip(tags.distinct, ids, strict=True) if number is None]:
        outside = set(unknown)
        refuse_marked(
            cells,
            tags,
            [number is None for number in ids],
            f"have tags outside the vocabulary {listing(vocab)}",
            f"{did_you_mean(unknown[0], vocab)} Correct them, or list every tag in `vocab`.".lstrip(),
            lambda own, first: listing(dict.fromkeys(name for name in own if name in outside)),
        )
    numbers: Array = np.array(ids, np.min_scalar_type(min(IGNORED, -len(vocab))))[tags.codes.values]
    return numbers


def _number(name: str) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(name)
    return int(match[1]) if match else None


def _folded_tag(tag: str) -> str:
    """Also the same for `B_LOC` and `B-LOC`, and for `0` and `O`."""
    key = folded(tag)
    return "o" if key == "0" else f"{key[0]}-{key[2:]}" if tag_parts(key.upper()).prefix and key[2:] else key


def _named_tags(cells: Cells, names: set[str], with_inside_tags: bool) -> list[str]:
    tags = cells.once(read_tags)
    has_scheme = any(tag_parts(name.upper()).prefix for name in names if len(name) > 1)

    def of_rows(rows: Ints) -> list[str]:
        return [name for name, count in tags.counts(rows).items() if count and name in names]

    def is_sure(name: str) -> bool:
        return has_scheme and (_folded_tag(name) == "o" or bool(tag_parts(name.upper()).prefix))

    def in_order(kept: list[str]) -> list[str]:
        kept = _spelt_alike(kept, names, in_training()) if has_scheme else kept
        return sorted({*kept, *map(inside_tag, kept if with_inside_tags else ())}, key=tag_order)

    in_training = cache(partial(tags.counts, cells.train))
    spellings = Spellings(cells.name, vocab_argument, is_sure, _folded_tag)
    ordered = classes_in_order(cells, spellings, sorted(names), of_rows, in_training, in_order)
    _refuse_strays(
        cells, ordered := list(dict.fromkeys(ordered)), partial(tags.counts, np.arange(len(cells)))
    )
    return ordered


def _spelt_alike(kept: list[str], names: set[str], counts: Counter[str]) -> list[str]:
    """`I-loc` beside `B-LOC` is `I-LOC`, also where no row spells it so."""
    entities: dict[str, str] = {}
    for tag in sorted(kept, key=lambda tag: (-counts[tag], tag)):
        entities.setdefault(folded(tag[2:]), tag[2:])
    has_capitals = any(tag_parts(tag).prefix for tag in kept)

    def respelt(tag: str) -> str:
        if _folded_tag(tag) == "o":
            return OUTSIDE if OUTSIDE in names else tag
        if not tag_parts(tag.upper()).prefix:
            return tag
        return (tag[:2].upper() if has_capitals else tag[:2]) + entities[folded(tag[2:])]

    return list(map(respelt, kept))


def _refuse_strays(cells: Cells, names: Sequence[str], counts: Callable[[], Counter[str]]) -> None:
    """Refuse a rare tag that joins two others, and a tag without a prefix where most have one."""
    # Morphological features, as in `Case=Nom|Number=Sing`, are joined by design.
    strays = set(joined([name for name in names if "=" not in name], counts, separators=""))
    plain = [name for name in names if not tag_parts(name).prefix and name != OUTSIDE]
    if OUTSIDE in names and 2 * len(plain) < len(names):
        strays.update(plain)
    tags = cells.once(read_tags)
    refuse_marked(
        cells,
        tags,
        [name in strays for name in tags.distinct],
        "have a tag that joins two others, or lacks the prefix that most have",
        "Correct them. If these are tags of their own, list every tag in `vocab`.",
        lambda own, first: excerpt(own[first]),
    )


def _doubt_openings(cells: Cells, vocab: Vocab, ids: Array) -> None:
    parts = [tag_parts(str(tag)) for tag in vocab]
    entities = {entity: number for number, (_, entity) in enumerate(parts)}

    def entity_of_each(*prefixes: str) -> Array:
        """Each word's entity if its tag has one of `prefixes`, else -1."""
        table = [entities[entity] if entity and prefix in prefixes else -1 for prefix, entity in parts]
        found: Array = np.array([*table, -1], np.min_scalar_type(-len(parts) - 1))[np.maximum(ids, -1)]
        return found

    rows = cells.once(read_tags).codes
    inside, left_open = entity_of_each("I"), np.roll(entity_of_each("B", "I"), 1)
    left_open[rows.starts] = -1
    is_stray = (inside >= 0) & (inside != left_open)
    if not is_stray.any():
        return

    def describe(row: int) -> str:
        start = rows.starts[row]
        place = int(is_stray[start : start + rows.lengths[row]].argmax())
        return cells.describe(
            row, cells.rows.at_word(row, place, f"{vocab[ids[start + place]]} on word {place + 1}")
        )

    strays = rows.rows_with(is_stray).tolist()
    headline = f"{cells.name}: {len(strays)} of {len(cells)} rows have an I tag with no B tag before it."
    cells.warn(report(headline, strays, "They are kept as they are, which is right for IOB1.", describe))


def _check_splits(cells: Cells, vocab: Vocab, ids: Array) -> None:
    lengths = cells.once(read_tags).codes.lengths

    def tags_of(rows: Array) -> list[Label]:
        is_chosen = np.zeros(len(cells), bool)
        is_chosen[rows] = True
        return list(vocab[np.setdiff1d(ids[np.repeat(is_chosen, lengths)], [IGNORED])])

    seen = {split: tags_of(rows) for split, rows in cells.splits.items()}
    require_shared_class(cells, seen, "In CoNLL files, the tags must be in the same column of each.")
    taught, used = set(seen["train"]), set().union(*seen.values())
    if untrained := [tag for tag in vocab if tag in used and tag not in taught]:
        cells.warn(
            f"{cells.name}: {counted(len(untrained), 'tag')} of the vocabulary cannot be learnt, having no "
            f"training example: {listing(untrained)}. Add examples, or split the rows another way.",
            UNTAUGHT,
        )
