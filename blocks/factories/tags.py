"""Loaders for token tagging: named entities, slots, parts of speech."""

import csv
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, Unpack

from blocks.core.errors import DataError, excerpt
from blocks.core.options import LoaderKeywords, takes_loader_options
from blocks.core.strict import forwards, strict
from blocks.core.types import FilePath
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import (
    ColumnKey,
    ColumnKeys,
    factory,
    table_factory,
)
from blocks.factories.columns import column_readers, find_columns
from blocks.factories.text import TokenKeywords
from blocks.formats.conll import read_conll_splits
from blocks.formats.csv import find_column, locate_csv, read_csv
from blocks.formats.word_rows import WordRows
from blocks.io.files import require_path
from blocks.kinds.text.block import TextBlock
from blocks.kinds.text.pretrained import SpecialTokens, TokenizerLike
from blocks.kinds.text.tags import TagBlock
from blocks.sources.getters import Chained, ColReader, ItemGetter
from blocks.sources.huggingface import as_table
from blocks.sources.source import Getter
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.splitters.default import SplitChoice
from blocks.sources.stored import AnyTable, loaded, sample_of

if TYPE_CHECKING:
    from pandas import DataFrame


class TagKeywords(TokenKeywords, total=False):
    subwords: Literal["first", "all"]


@strict
class TagDataLoaders(DataLoaders):
    """Batches `(x, y)` for `model(**x, labels=y)`, with one tag for each word of a sentence.

    `tokenizer`, `max_len`, `stride` and `pad_to` are `TextBlock`'s; `vocab` and `subwords` are `TagBlock`'s.
    """

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        df: "DataFrame",
        text_col: ColumnKey | None = None,
        label_col: ColumnKey | None = None,
        tokenizer: TokenizerLike | None = None,
        max_len: int | None = None,
        vocab: Iterable[str | int] | None = None,
        valid_pct: float | None = None,
        valid_col: ColumnKey | None = None,
        *,
        sentence_col: ColumnKeys | None = None,
        spans_col: ColumnKey | None = None,
        path: FilePath = ".",
        stride: int | None = None,
        pad_to: int | None = None,
        special_tokens: SpecialTokens | None = None,
        subwords: Literal["first", "all"] = "first",
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        """From a DataFrame or a Hugging Face data set whose cells hold a sentence's words, and its tags.

        Without `text_col` and `label_col`, the columns follow from their names and contents.
        For a table with one word on each row, `sentence_col` names the sentences' ids, which may stand on every
        row or on each first one only. Without ids, a blank row ends a sentence.
        `spans_col` names entities with character offsets, in place of `label_col`.
        """
        blocks = (
            TextBlock(tokenizer, max_len, stride, pad_to, special_tokens=special_tokens),
            TagBlock(vocab, subwords, spans=spans_col is not None),
        )
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=options.get("seed"), valid_col=valid_col
        )
        table = as_table(df)
        if spans_col is not None:
            if label_col is not None or sentence_col is not None:
                raise DataError("`spans_col` tags whole texts. Leave out `label_col` and `sentence_col`.")
            get_x, get_y = _span_readers(table, text_col, spans_col, valid_col)
            block = DataBlock(blocks, get_x=get_x, get_y=get_y, splitter=split)
            return partial(cls.from_dblock, block, table, path=path, **options)
        # Words and tags are held in memory anyway.
        table = loaded(table)
        get_x, get_y = column_readers(
            table, text_col, label_col, holds="words", taken=[valid_col, sentence_col]
        )
        if word_rows := _word_rows(table, sentence_col, get_x.cols, get_y.cols):
            table = word_rows.sentences(
                table, None if valid_col is None else find_column(table, valid_col, "valid_col")
            )
        block = DataBlock(blocks, get_x=get_x, get_y=get_y, splitter=split)
        return partial(cls.from_dblock, block, table, path=path, **options)

    from_table = table_factory(from_df)

    @classmethod
    @forwards(from_df)
    @factory
    def from_csv(
        cls,
        path: FilePath,
        csv_fname: FilePath = "labels.csv",
        text_col: ColumnKey | None = None,
        label_col: ColumnKey | None = None,
        tokenizer: TokenizerLike | None = None,
        max_len: int | None = None,
        vocab: Iterable[str | int] | None = None,
        valid_pct: float | None = None,
        valid_col: ColumnKey | None = None,
        *,
        sentence_col: ColumnKeys | None = None,
        header: int | str | None = "infer",
        delimiter: str | None = None,
        quoting: int = csv.QUOTE_MINIMAL,
        encoding: str = "utf-8-sig",
        **options: Unpack[TagKeywords],
    ) -> partial[Self]:
        """From a CSV file with a sentence and its tags on each row. `path` is the file, or its folder.

        A file with one word on each row needs `sentence_col`, or a blank row after each sentence.
        """
        folder, file = locate_csv(path, csv_fname)
        wanted = text_col, label_col, valid_col, sentence_col
        table = read_csv(
            file, delimiter=delimiter, header=header, encoding=encoding, quoting=quoting, wanted=wanted
        )
        return partial(
            cls.from_df,
            table,
            text_col,
            label_col,
            tokenizer,
            max_len,
            vocab,
            valid_pct,
            valid_col,
            sentence_col=sentence_col,
            path=folder,
            **options,
        )

    @classmethod
    @takes_loader_options
    @factory
    def from_conll(
        cls,
        train: FilePath,
        valid: FilePath | None = None,
        test: FilePath | None = None,
        token_col: int = 0,
        tag_col: int | str | None = None,
        tokenizer: TokenizerLike | None = None,
        max_len: int | None = None,
        vocab: Iterable[str | int] | None = None,
        *,
        valid_pct: float | None = None,
        stride: int | None = None,
        pad_to: int | None = None,
        special_tokens: SpecialTokens | None = None,
        subwords: Literal["first", "all"] = "first",
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        encoding: str = "utf-8",
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        """From CoNLL or CoNLL-U files: one word a line, and a blank line after each sentence.

        Without `valid`, the training file is split. With `valid_pct` or a `splitter`, which gets each
        sentence's words, both files are pooled and split anew. A `test` file of one column is untagged.
        `tag_col` is a position, by default the last, or the name of a feature in the last column.
        """
        given = {"train": train, "valid": valid, "test": test}
        files = {
            name: require_path(name, file)
            for name, file in given.items()
            if name == "train" or file is not None
        }
        choice = SplitChoice(splitter, valid_pct, test_pct, options.get("seed"))
        skips = options.get("on_error") == "skip"
        table = read_conll_splits(
            files,
            token_col,
            tag_col,
            encoding,
            keep_broken=skips,
            is_windowed=stride is not None,
            will_split=splitter is None and (valid is None if valid_pct is None else valid_pct > 0),
        )
        words, tags, own = (table[column].tolist() for column in ("words", "tags", "split"))
        return partial(
            cls.from_df,
            table,
            "words",
            "tags",
            tokenizer,
            max_len,
            vocab,
            path=files["train"].parent,
            stride=stride,
            pad_to=pad_to,
            special_tokens=special_tokens,
            subwords=subwords,
            splitter=choice.splitter(words, own, lambda row: tags[row] is not None),
            **options,
        )


def _span_readers(
    table: AnyTable, text_col: ColumnKey | None, spans_col: ColumnKey, valid_col: ColumnKey | None
) -> tuple[Getter, Getter]:
    spans = find_column(table, spans_col, "spans_col")
    # Label Studio's JSON has the text within a record of its own.
    if "data" in table.columns and text_col not in table.columns and "text" not in table.columns:
        first = sample_of(table, ["data"])["data"].iloc[0]
        if isinstance(first, Mapping):
            return Chained((ColReader("data"), ItemGetter(text_col or "text"))), ColReader(spans)
        text_col = "data"
    return column_readers(table, text_col, spans, taken=[valid_col], any_target=True)


def _word_rows(
    table: "DataFrame", sentence_col: ColumnKeys | None, words: Sequence[Hashable], tags: Sequence[Hashable]
) -> WordRows | None:
    """The layout of a table that has one word on each row."""
    if sentence_col is None:
        return WordRows.between_blank_rows(table, *words, *tags) if len(words) == len(tags) == 1 else None
    ids = find_columns(table, sentence_col, "sentence_col")
    if both := [column for column in ids if column in (*words, *tags)]:
        raise DataError(
            f"The column {excerpt(both[0])} is `sentence_col`, so it cannot hold the words or the tags too. Name "
            "those with `text_col` and `label_col`."
        )
    if len(words) != 1 or len(tags) != 1:
        raise DataError("With `sentence_col`, `text_col` and `label_col` each name one column.")
    return WordRows(tuple(ids), *words, *tags)
