"""Loaders from a table of categorical and continuous columns."""

import csv as csv_module
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Self, TypeAlias, Unpack

from blocks.core.checks import bad_value
from blocks.core.options import LoaderKeywords, takes_loader_options
from blocks.core.strict import forwards, strict
from blocks.core.types import FilePath
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import (
    BlockLike,
    ColumnKey,
    ColumnKeys,
    SplitKeywords,
    factory,
)
from blocks.factories.targets import block_for_columns
from blocks.formats.csv import find_column, locate_csv, read_csv
from blocks.kinds.labels.classes import MAX_VOCAB
from blocks.kinds.tabular.block import GivenLevels, Proc, TabularBlock, require_columns
from blocks.kinds.tabular.columns import with_gaps
from blocks.sources.getters import ColReader
from blocks.sources.huggingface import as_table
from blocks.sources.splitters import ColSplitter, Splitter, factory_splitter

if TYPE_CHECKING:
    from pandas import DataFrame


Procs: TypeAlias = Proc | Sequence[Proc]


class TabularKeywords(SplitKeywords, total=False):
    valid_pct: float | None
    valid_idx: Collection[int] | None
    procs: Procs | None
    y_block: BlockLike | None
    na_values: Hashable | Iterable[Hashable]
    max_vocab: int


@strict
class TabularDataLoaders(DataLoaders):
    """Loaders whose batches are `(cat, cont, y)`."""

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        df: "DataFrame",
        path: FilePath = ".",
        procs: Procs | None = None,
        cat_names: ColumnKeys | None = None,
        cont_names: ColumnKeys | None = None,
        y_names: ColumnKeys | None = None,
        y_block: BlockLike | None = None,
        valid_idx: Collection[int] | None = None,
        *,
        valid_pct: float | None = None,
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        na_values: Hashable | Iterable[Hashable] = (),
        levels: GivenLevels | None = None,
        max_vocab: int = MAX_VOCAB,
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        """Predict the columns `y_names` of a DataFrame or a Hugging Face data set from its others.

        Without a `y_block`, words are classes and floats are numbers to predict; whole numbers are classes
        or numbers where their header or values make that plain, and are otherwise refused. `valid_idx` holds
        positions. `df` is left as it is.
        """
        df = as_table(df)
        splitter = factory_splitter(
            splitter,
            valid_pct=valid_pct,
            test_pct=test_pct,
            seed=options.get("seed"),
            valid_col=valid_col,
            valid_idx=valid_idx,
        )
        targets = [find_column(df, key, "y_names") for key in require_columns("y_names", y_names) or ()]
        if y_block is not None and not targets:
            raise bad_value("y_names", y_names, "the target's column when there is a `y_block`")
        exclude = [*targets, splitter.col] if isinstance(splitter, ColSplitter) else targets
        features = TabularBlock(
            cat_names,
            cont_names,
            procs,
            exclude=exclude,
            na_values=na_values,
            levels=levels,
            max_vocab=max_vocab,
        )
        df = with_gaps(df, targets, features._gap_marks)
        if targets and y_block is None:
            y_block = block_for_columns(df[targets])
        block = DataBlock(
            (features, y_block) if targets else (features,),
            get_y=ColReader(targets) if targets else None,
            n_inp=1,
            splitter=splitter,
        )
        return partial(cls.from_dblock, block, df, path=path, **options)

    @classmethod
    @forwards(from_df)
    @factory
    def from_csv(
        cls,
        csv: FilePath,
        csv_fname: FilePath = "train.csv",
        *,
        path: FilePath | None = None,
        cat_names: ColumnKeys | None = None,
        cont_names: ColumnKeys | None = None,
        y_names: ColumnKeys | None = None,
        valid_col: ColumnKey | None = None,
        levels: GivenLevels | None = None,
        header: int | str | None = "infer",
        names: Iterable[str] | None = None,
        delimiter: str | None = None,
        encoding: str = "utf-8-sig",
        quoting: int = csv_module.QUOTE_MINIMAL,
        decimal: str | None = None,
        **options: Unpack[TabularKeywords],
    ) -> partial[Self]:
        """As `from_df`, for the file `csv`, or for `csv_fname` if `csv` is a folder.

        `names` gives the columns their names, in place of any that the file has. `path` is kept as
        `dls.path`, and is by default the file's folder.
        """
        folder, file = locate_csv(csv, csv_fname)
        table = read_csv(
            file,
            delimiter=delimiter,
            header=header,
            encoding=encoding,
            quoting=quoting,
            decimal=decimal,
            names=names,
            wanted=(cat_names, cont_names, y_names, valid_col),
        )
        return partial(
            cls.from_df,
            table,
            folder if path is None else path,
            cat_names=cat_names,
            cont_names=cont_names,
            y_names=y_names,
            valid_col=valid_col,
            levels=levels,
            **options,
        )
