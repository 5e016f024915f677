"""Loaders for texts with one label, several labels or a number each."""

import csv
from collections.abc import Iterable
from functools import partial
from typing import Any, Self, Unpack, cast

from blocks.api.block import Block
from blocks.core.errors import DataError
from blocks.core.options import LoaderKeywords, UnseededKeywords, takes_loader_options
from blocks.core.strict import forwards, strict
from blocks.core.types import FilePath
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import (
    BlockLike,
    Classes,
    ColumnKey,
    ColumnKeys,
    SplitKeywords,
    TableLike,
    decimal_for,
    factory,
    table_factory,
    table_from,
)
from blocks.factories.columns import column_readers, is_printed_list
from blocks.formats.class_folders import read_class_folders
from blocks.formats.csv import locate_csv, read_csv
from blocks.io.files import get_text_files
from blocks.kinds.labels import CategoryBlock, MultiCategoryBlock
from blocks.kinds.labels.levels import is_several
from blocks.kinds.text.block import TextBlock
from blocks.kinds.text.pretrained import SpecialTokens, TokenizerLike
from blocks.sources.getters import ColReader
from blocks.sources.huggingface import as_table
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.splitters.given import FolderNames
from blocks.sources.stored import AnyTable, sample_of

_ROWS_SURVEYED = 1000


class TokenKeywords(SplitKeywords, total=False):
    special_tokens: SpecialTokens | None
    stride: int | None
    pad_to: int | None


class TextKeywords(TokenKeywords, total=False):
    valid_pct: float | None
    tokenizer: "TokenizerLike | None"
    max_len: int | None
    label_delim: str | None
    y_block: BlockLike | None
    vocab: Classes | None


@strict
class TextDataLoaders(DataLoaders):
    """Batches `(x, y)` for `model(**x, labels=y)`, with a target for each text or pair of texts.

    `tokenizer`, `max_len`, `stride`, `pad_to` and `special_tokens` are `TextBlock`'s.
    `vocab` lists the classes in order.
    """

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        df: AnyTable,
        path: FilePath = ".",
        valid_pct: float | None = None,
        seed: int | None = None,
        text_col: ColumnKeys | None = None,
        label_col: ColumnKeys | None = None,
        label_delim: str | None = None,
        y_block: BlockLike | None = None,
        *,
        tokenizer: "TokenizerLike | None" = None,
        max_len: int | None = None,
        stride: int | None = None,
        pad_to: int | None = None,
        special_tokens: SpecialTokens | None = None,
        vocab: Classes | None = None,
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From a DataFrame or a Hugging Face data set. `text_col=[a, b]` gives pairs.

        A column that is not given follows from the table's names and contents. The target is one class. It is
        several with `label_delim`, with lists of labels, or with several 0/1 columns as `label_col`; and
        a number with `y_block=RegressionBlock`.
        """
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed, valid_col=valid_col
        )
        table = as_table(df)
        get_x, get_y = column_readers(
            table, text_col, label_col, label_delim, taken=[valid_col], any_target=y_block is not None
        )
        if len(get_x.cols) > 2:
            raise DataError(f"`text_col` names {len(get_x.cols)} columns. Name one, or two for a pair.")
        if y_block is not None and vocab is not None:
            raise DataError("`y_block` and `vocab` both describe the target. Give the vocab to the block.")
        text = TextBlock(
            tokenizer, max_len, stride, pad_to, special_tokens=special_tokens, pair=len(get_x.cols) == 2
        )
        blocks = text, _label_block(table, get_y, vocab) if y_block is None else y_block
        block = DataBlock(blocks, get_x=get_x, get_y=get_y, splitter=split)
        return partial(cls.from_dblock, block, table, path=path, seed=seed, **options)

    from_table = table_factory(from_df)

    @classmethod
    @forwards(from_df)
    @factory
    def from_csv(
        cls,
        path: FilePath,
        csv_fname: FilePath = "labels.csv",
        header: int | str | None = "infer",
        delimiter: str | None = None,
        quoting: int = csv.QUOTE_MINIMAL,
        *,
        text_col: ColumnKeys | None = None,
        label_col: ColumnKeys | None = None,
        valid_col: ColumnKey | None = None,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        **options: Unpack[TextKeywords],
    ) -> partial[Self]:
        """From a CSV file, as `from_df`. `path` is the file, or its folder."""
        folder, file = locate_csv(path, csv_fname)
        table = read_csv(
            file,
            delimiter=delimiter,
            header=header,
            encoding=encoding,
            quoting=quoting,
            decimal=decimal_for(decimal, options),
            wanted=(text_col, label_col, valid_col),
        )
        return partial(
            cls.from_df, table, folder, text_col=text_col, label_col=label_col, valid_col=valid_col, **options
        )

    @classmethod
    @takes_loader_options
    @factory
    def from_folder(
        cls,
        path: FilePath,
        train: FolderNames = "train",
        valid: FolderNames = "valid",
        valid_pct: float | None = None,
        seed: int | None = None,
        vocab: Classes | None = None,
        *,
        test: FolderNames = "test",
        tokenizer: "TokenizerLike | None" = None,
        max_len: int | None = None,
        stride: int | None = None,
        pad_to: int | None = None,
        special_tokens: SpecialTokens | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        encoding: str = "utf-8",
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From `.txt` files in one folder per class, with or without split folders above them."""
        blocks = (
            TextBlock(tokenizer, max_len, stride, pad_to, special_tokens=special_tokens, encoding=encoding),
            CategoryBlock(vocab),
        )
        found = read_class_folders(
            path,
            get_text_files,
            "text file",
            train=train,
            valid=valid,
            test=test,
            valid_pct=valid_pct,
            test_pct=test_pct,
            seed=seed,
            splitter=splitter,
            vocab=blocks[1].vocab,
        )
        block = DataBlock(blocks, get_y=found.label, splitter=found.splitter)
        return partial(cls.from_dblock, block, found.files, path=path, seed=seed, **options)


class TableKeywords(LoaderKeywords, total=False):
    """With those of `read_table` that say how a file is written."""

    sheet: str | int | None
    header: int | str | None
    delimiter: str | None
    encoding: str
    quoting: int


takes_table_options = forwards(TextDataLoaders.from_table)


def table_of_texts(
    source: TableLike, wanted: Iterable[object], options: TableKeywords
) -> tuple[AnyTable, LoaderKeywords]:
    """The table of a language model's factory, and the options that are left for its loaders."""
    left: dict[str, Any] = dict(options)
    stated = {name: left.pop(name) for name in options.keys() - LoaderKeywords.__optional_keys__}
    # A language model learns indents and line endings too, so a CSV file's cells keep them.
    table = table_from(
        source, left.get("storage_options"), left, wanted, decimal=".", verbatim=True, **stated
    )
    return table, cast(LoaderKeywords, left)


def _label_block(table: AnyTable, get_y: ColReader, vocab: Classes | None) -> Block:
    is_multi = len(get_y.cols) > 1 or get_y.label_delim is not None
    head = sample_of(table, get_y.cols[:1]).iloc[:_ROWS_SURVEYED, 0].dropna().tolist()
    if is_multi or any(map(is_several, head[:1])) or any(map(is_printed_list, head)):
        return MultiCategoryBlock(vocab=vocab)
    return CategoryBlock(vocab)
