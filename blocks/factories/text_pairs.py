"""Loaders whose target is a text, or a part of one: translation, summaries, and questions on a passage."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, Unpack

from blocks.core.errors import DataError, excerpt
from blocks.core.options import LoaderKeywords, takes_loader_options
from blocks.core.strict import strict
from blocks.core.tags import saved_as
from blocks.core.types import FilePath
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import ColumnKey, TableLike, factory
from blocks.factories.text import TableKeywords, table_of_texts, takes_table_options
from blocks.formats.squad import read_squad
from blocks.io.files import require_path
from blocks.kinds.text.block import TextBlock
from blocks.kinds.text.pretrained import SpecialTokens, TokenizerLike, require_trained
from blocks.kinds.text.questions import SpanBlock
from blocks.kinds.text.reader import structure_in
from blocks.kinds.text.target import DEFAULT_MAX_UNKNOWN, TextTargetBlock
from blocks.sources.columns import find_column
from blocks.sources.containers import is_frame
from blocks.sources.getters import ColReader
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.splitters.default import SplitChoice
from blocks.sources.stored import AnyTable, StoredTable, loaded

_START, _TRANSLATION = "answer_start", "translation"


@strict
class Seq2SeqDataLoaders(DataLoaders):
    """Batches `(x, y)` for an encoder and a decoder, as `model(**x, labels=y)`."""

    @classmethod
    @takes_table_options
    @factory
    def from_table(
        cls,
        source: TableLike,
        text_col: ColumnKey,
        target_col: ColumnKey,
        tokenizer: TokenizerLike | None = None,
        max_len: int | None = None,
        max_target_len: int | None = None,
        prefix: str = "",
        *,
        pad_to: int | None = None,
        special_tokens: SpecialTokens | None = None,
        max_unknown: float = DEFAULT_MAX_UNKNOWN,
        valid_pct: float | None = None,
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[TableKeywords],
    ) -> partial[Self]:
        """From whatever `read_table` takes, by a `TextBlock` and a `TextTargetBlock`.

        For a table with one column `translation`, of records such as `{"en": ..., "de": ...}`, name the languages as
        `text_col` and `target_col`. Such a table is loaded into memory.

        Args:
            text_col: The inputs. A list is the sentences of one text, which are joined by spaces.
            target_col: The targets. A list holds alternatives.
            tokenizer: As for `TextTargetBlock`.
            max_len: Longer inputs are cut, with a warning. By default it is the model's limit.
            max_target_len: Longer targets are cut. Without it, a target past the model's limit is refused.
            prefix: Goes before every input, also in a `test_dl`.
            max_unknown: As for `TextTargetBlock`.
        """
        require_trained(tokenizer)
        blocks = (
            TextBlock(tokenizer, max_len, pad_to=pad_to, special_tokens=special_tokens, prefix=prefix),
            TextTargetBlock(
                tokenizer, max_target_len, pad_to, special_tokens=special_tokens, max_unknown=max_unknown
            ),
        )
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=options.get("seed"), valid_col=valid_col
        )
        wanted = text_col, target_col, valid_col
        table, others = table_of_texts(source, wanted, options)
        reader = _Language if _is_in_records(table, text_col) else ColReader
        table = _with_languages(table, text_col)
        texts, targets = (
            find_column(table, text_col, "text_col"),
            find_column(table, target_col, "target_col"),
        )
        if texts == targets:
            raise DataError(
                f"The column {excerpt(texts)} is both `text_col` and `target_col`. Name each of them."
            )
        block = DataBlock(blocks, get_x=reader(texts), get_y=reader(targets), splitter=split)
        return partial(cls.from_dblock, block, table, **others)


@strict
class QADataLoaders(DataLoaders):
    """Batches `(x, start, end)`, for `model(**x, start_positions=start, end_positions=end)`.

    A passage goes into windows of `max_len` tokens that share `stride`, each beside the whole question. The
    questions on one passage are in one split.
    """

    @classmethod
    @takes_table_options
    @factory
    def from_table(
        cls,
        source: TableLike,
        tokenizer: TokenizerLike | None = None,
        max_len: int = 384,
        stride: int = 128,
        *,
        question_col: ColumnKey = "question",
        context_col: ColumnKey = "context",
        answers_col: ColumnKey = "answers",
        pad_to: int | None = None,
        valid_pct: float | None = None,
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[TableKeywords],
    ) -> partial[Self]:
        """From whatever `read_table` takes, with a question in each row.

        `question_col` holds the question, `context_col` its passage and `answers_col` its answers. `SpanBlock` says
        what an answer may be. If it is a bare text, a column `answer_start` may give its place.
        """
        require_trained(tokenizer)
        blocks = TextBlock(tokenizer, max_len, pad_to=pad_to, pair=True), SpanBlock(stride)
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=options.get("seed"), valid_col=valid_col
        )
        wanted = {"question_col": question_col, "context_col": context_col, "answers_col": answers_col}
        table, others = table_of_texts(source, (*wanted.values(), valid_col), options)
        *pair, answers = (find_column(table, key, argument) for argument, key in wanted.items())
        get_y = ColReader([answers, _START] if _START in table.columns else answers)
        block = DataBlock(blocks, get_x=ColReader(pair), get_y=get_y, splitter=split)
        return partial(cls.from_dblock, block, table, **others)

    @classmethod
    @takes_loader_options
    @factory
    def from_squad(
        cls,
        train: FilePath,
        valid: FilePath | None = None,
        tokenizer: TokenizerLike | None = None,
        max_len: int = 384,
        stride: int = 128,
        *,
        pad_to: int | None = None,
        valid_pct: float | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        """From JSON files in the format of SQuAD 1 or 2. Without `valid`, the training file is split.

        With `valid_pct` or a `splitter`, which gets each question's passage, both files are pooled and split anew.
        """
        require_trained(tokenizer)
        choice = SplitChoice(splitter, valid_pct, test_pct, options.get("seed"))
        given = {"train": train} if valid is None else {"train": train, "valid": valid}
        table, own = read_squad({name: require_path(name, file) for name, file in given.items()})
        split = choice.splitter(table["context"].tolist(), own if valid is not None else [], lambda row: True)
        return partial(
            cls.from_table, table, tokenizer, max_len, stride, pad_to=pad_to, splitter=split, **options
        )


@saved_as("language")
@dataclass(frozen=True)
class _Language:
    """The getter of one language, which new rows may have as a column or in their records."""

    name: Any

    def __call__(self, row: object) -> object:
        return ColReader(self.name)(row)

    def _whole_column(self, items: Any) -> object:
        is_table = is_frame(items) or isinstance(items, StoredTable)
        return ColReader(self.name)._whole_column(_with_languages(items, self.name) if is_table else items)


def _is_in_records(table: AnyTable, language: ColumnKey) -> bool:
    return isinstance(language, str) and language not in table.columns and _TRANSLATION in table.columns


def _with_languages(table: AnyTable, language: ColumnKey) -> AnyTable:
    """Hugging Face's parallel corpora have one column of records, such as {"en": ..., "de": ...}."""
    if not _is_in_records(table, language):
        return table
    frame = loaded(table)
    records = [each if isinstance(each, Mapping) else {} for each in map(structure_in, frame[_TRANSLATION])]
    names = dict.fromkeys(name for each in records for name in each)
    columns: dict[str, Any] = {name: [each.get(name) for each in records] for name in names}
    return frame.assign(**columns)
