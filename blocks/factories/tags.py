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
from blocks.kinds.text.spans import VERDICT, VERDICTS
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

        A table may instead have one word on each row, with `sentence_col` or with a blank row after each sentence.
        Then `items`, splitters and `weights` go by sentence, and `on_error="skip"` leaves out whole sentences.
        `test_dl` takes such a table too, or whole sentences. Another column keeps one value for each sentence if no
        sentence has two. A sentence in two splits, and rows that are out of their sentences' order, are refused.

        Args:
            text_col: The column of words. By default the table's names and contents decide.
            label_col: The column of tags, which is found in the same way.
            sentence_col: The sentences' ids, on every row or on each first row only. A run of rows with one id is a
                sentence, so an id may come again later. For ids that count within a document, name both columns.
            spans_col: Entities with character offsets, in place of `label_col`: `(start, end, label)` for each, or
                as doccano, Label Studio, spaCy or Prodigy export them. A row that its annotator skipped or rejected
                is refused.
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
        """From CoNLL or CoNLL-U files, which have one word on each line, with tabs or spaces between the columns.

        A blank line or `-DOCSTART-` ends a sentence. A line that starts with `#` is a word if it has the file's columns
        and a tag, and otherwise a comment. A first line of column names is passed over, and so are CoNLL-U's ranges
        (`3-4`) and empty nodes (`8.1`). Quotes around every field are removed. A line with too few or too many columns
        is refused, and `on_error="skip"` leaves out its sentence.

        Args:
            train: The training file. Without `valid`, a fifth of it is for validation.
            valid: The validation file. With `valid_pct` or a `splitter`, which gets each sentence's words, both files
                are pooled and split anew.
            test: The test file. If it has one column, or `_` for every tag, its batches hold the inputs only.
            token_col: The position of the words, counted from 0. CoNLL-U has them at 1.
            tag_col: The position of the tags, by default the last. It is required if another column holds entities
                too. Entities among the last column's features, as in `SpaceAfter=No|name=B-PER`, are found; if
                several features hold some, this is the name of one.
            stride: As for `TextBlock`. It also lets a file be one long text, which is otherwise refused as having lost
                its blank lines.
            encoding: That of the files. UTF-16 is recognised by its mark.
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
    verdicts = sample_of(table, [VERDICT])[VERDICT] if VERDICT in table.columns else None
    if verdicts is None or not verdicts.astype(str).isin(VERDICTS).any():
        return column_readers(table, text_col, spans, taken=[valid_col], any_target=True)
    get_x, _ = column_readers(table, text_col, spans, taken=[valid_col, VERDICT], any_target=True)
    return get_x, ColReader([spans, VERDICT])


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
