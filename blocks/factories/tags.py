"""Loaders for token tagging: named entities, slots, parts of speech."""

import csv
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from blocks.core.options import LoaderKeywords, takes_loader_options
from blocks.core.strict import forwards, strict
from blocks.core.types import FilePath
from blocks.datablock import DataBlock
from blocks.factories.columns import column_readers
from blocks.factories.keywords import TagKeywords
from blocks.fields.tags import TagBlock
from blocks.fields.text import TextBlock
from blocks.loaders.dataloaders import DataLoaders
from blocks.sources.conll import read_conll_splits
from blocks.sources.files import require_path
from blocks.sources.huggingface import as_table
from blocks.sources.own_splits import SplitChoice
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.tables import locate_csv, read_table

if TYPE_CHECKING:
    from pandas import DataFrame


@strict
class TagDataLoaders(DataLoaders):
    """Batches `(x, y)` for `model(**x, labels=y)`, with one tag for each word of a sentence.

    `tokenizer`, `max_len`, `stride` and `pad_to` are `TextBlock`'s; `vocab` and `subwords` are `TagBlock`'s.
    """

    @classmethod
    @takes_loader_options
    def from_df(
        cls,
        df: "DataFrame",
        text_col: str | int = 0,
        label_col: str | int = 1,
        tokenizer: Any = None,
        max_len: int | None = None,
        vocab: Iterable[str | int] | None = None,
        valid_pct: float = 0.2,
        valid_col: str | int | None = None,
        *,
        path: FilePath = ".",
        stride: int | None = None,
        pad_to: int | None = None,
        subwords: Literal["first", "all"] = "first",
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[LoaderKeywords],
    ) -> Self:
        """From a DataFrame or a Hugging Face data set whose cells hold a sentence's words, and its tags."""
        blocks = TextBlock(tokenizer, max_len, stride, pad_to), TagBlock(vocab, subwords)
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=options.get("seed"), valid_col=valid_col
        )
        table = as_table(df)
        get_x, get_y = column_readers(table, text_col, label_col)
        block = DataBlock(blocks, get_x=get_x, get_y=get_y, splitter=split)
        return cls.from_dblock(block, table, path=path, **options)

    @classmethod
    @forwards(from_df)
    def from_csv(
        cls,
        path: FilePath,
        csv_fname: FilePath = "labels.csv",
        text_col: str | int = 0,
        label_col: str | int = 1,
        tokenizer: Any = None,
        max_len: int | None = None,
        vocab: Iterable[str | int] | None = None,
        valid_pct: float = 0.2,
        valid_col: str | int | None = None,
        *,
        header: int | str | None = "infer",
        delimiter: str | None = None,
        quoting: int = csv.QUOTE_MINIMAL,
        encoding: str = "utf-8-sig",
        **options: Unpack[TagKeywords],
    ) -> Self:
        """From a CSV file with a sentence and its tags on each row. `path` is the file, or its folder."""
        folder, file = locate_csv(path, csv_fname)
        wanted = text_col, label_col, valid_col
        table = read_table(
            file, delimiter=delimiter, header=header, encoding=encoding, quoting=quoting, wanted=wanted
        )
        return cls.from_df(
            table,
            text_col,
            label_col,
            tokenizer,
            max_len,
            vocab,
            valid_pct,
            valid_col,
            path=folder,
            **options,
        )

    @classmethod
    @takes_loader_options
    def from_conll(
        cls,
        train: FilePath,
        valid: FilePath | None = None,
        test: FilePath | None = None,
        token_col: int = 0,
        tag_col: int = -1,
        tokenizer: Any = None,
        max_len: int | None = None,
        vocab: Iterable[str | int] | None = None,
        *,
        valid_pct: float | None = None,
        stride: int | None = None,
        pad_to: int | None = None,
        subwords: Literal["first", "all"] = "first",
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        encoding: str = "utf-8",
        **options: Unpack[LoaderKeywords],
    ) -> Self:
        """From CoNLL or CoNLL-U files: one word a line, and a blank line after each sentence.

        Without `valid`, the training file is split. With `valid_pct` or a `splitter`, which gets each
        sentence's words, both files are pooled and split anew. A `test` file of one column is untagged.
        """
        given = {"train": train, "valid": valid, "test": test}
        files = {
            name: require_path(name, file)
            for name, file in given.items()
            if name == "train" or file is not None
        }
        choice = SplitChoice(splitter, valid_pct, test_pct, options.get("seed"))
        skips = options.get("on_error") == "skip"
        table = read_conll_splits(files, token_col, tag_col, encoding, keep_broken=skips)
        words, tags, own = (table[column].tolist() for column in ("words", "tags", "split"))
        return cls.from_df(
            table,
            "words",
            "tags",
            tokenizer,
            max_len,
            vocab,
            path=files["train"].parent,
            stride=stride,
            pad_to=pad_to,
            subwords=subwords,
            splitter=choice.splitter(words, own, lambda row: tags[row] is not None),
            **options,
        )
