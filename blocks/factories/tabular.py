"""Loaders from a table of features, of ratings, or of time series."""

import csv as csv_module
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self, TypeAlias, Unpack

from blocks.api.block import Block
from blocks.core.checks import bad_value
from blocks.core.errors import DataError
from blocks.core.options import LoaderKeywords, UnseededKeywords, takes_loader_options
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
    table_factory,
)
from blocks.factories.targets import block_for_columns
from blocks.formats.csv import find_column, locate_csv, read_csv
from blocks.kinds.labels import RegressionBlock
from blocks.kinds.labels.classes import MAX_VOCAB
from blocks.kinds.tabular.block import DateFormats, GivenLevels, Proc, TabularBlock, require_columns
from blocks.kinds.tabular.columns import Kind, MarkedGaps, hides_dates, kind_of, with_gaps
from blocks.kinds.tabular.ratings import PairBlock, rating_columns
from blocks.kinds.tabular.series import FutureBlock, PastBlock, SeriesSplitter
from blocks.kinds.tabular.timeline import Freq, TimeSplitter
from blocks.sources.containers import is_frame, is_series
from blocks.sources.getters import ColReader
from blocks.sources.huggingface import as_table
from blocks.sources.splitters import ColSplitter, Splitter, factory_splitter
from blocks.sources.splitters.default import DefaultSplitter
from blocks.sources.stored import AnyTable, StoredTable, sample_of

Procs: TypeAlias = Proc | Sequence[Proc]


class TabularKeywords(SplitKeywords, total=False):
    valid_pct: float | None
    valid_idx: Collection[int] | None
    procs: Procs | None
    y_block: BlockLike | None
    na_values: Hashable | Iterable[Hashable]
    max_vocab: int
    date_format: DateFormats | None


@strict
class TabularDataLoaders(DataLoaders):
    """Loaders whose batches are `(cat, cont, y)`."""

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        df: AnyTable,
        path: FilePath = ".",
        procs: Procs | None = None,
        cat_names: ColumnKeys | None = None,
        cont_names: ColumnKeys | None = None,
        y_names: ColumnKeys | None = None,
        y_block: BlockLike | None = None,
        valid_idx: Collection[int] | None = None,
        *,
        date_names: ColumnKeys | None = None,
        date_format: DateFormats | None = None,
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
        positions. `df` is left as it is. `TabularBlock` explains the arguments that choose and read the features.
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
        if isinstance(splitter, TimeSplitter) and splitter.date_format is None and date_format is not None:
            splitter = replace(splitter, date_format=_format_of(df, splitter.col, date_names, date_format))
        targets = [find_column(df, key, "y_names") for key in require_columns("y_names", y_names) or ()]
        if y_block is not None and not targets:
            raise bad_value("y_names", y_names, "the target's column when there is a `y_block`")
        exclude = [*targets, splitter.col] if isinstance(splitter, ColSplitter) else targets
        features = TabularBlock(
            cat_names,
            cont_names,
            procs,
            date_names=date_names,
            date_format=date_format,
            exclude=exclude,
            na_values=na_values,
            levels=levels,
            max_vocab=max_vocab,
        )
        get_y, gaps = ColReader(targets) if targets else None, features._gap_marks
        if not isinstance(df, StoredTable):
            df = with_gaps(df, targets, gaps)
        elif targets and gaps:
            get_y = MarkedGaps(targets, na_values=gaps)
        if get_y is not None and y_block is None:
            y_block = _target_block(df, get_y, gaps)
        block = DataBlock(
            (features, y_block) if targets else (features,),
            get_y=get_y,
            n_inp=1,
            splitter=splitter,
        )
        return partial(cls.from_dblock, block, df, path=path, **options)

    from_table = table_factory(from_df, holds_numbers=True)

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
        date_names: ColumnKeys | None = None,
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
            wanted=(cat_names, cont_names, y_names, date_names, valid_col),
        )
        return partial(
            cls.from_df,
            table,
            folder if path is None else path,
            cat_names=cat_names,
            cont_names=cont_names,
            y_names=y_names,
            date_names=date_names,
            valid_col=valid_col,
            levels=levels,
            **options,
        )


def _format_of(
    table: AnyTable, key: ColumnKey, date_names: ColumnKeys | None, given: DateFormats
) -> str | None:
    """The format in which a column is read as a feature, for a split by time to read it in too."""
    name = find_column(table, key, "col")
    if isinstance(given, Mapping):
        return {find_column(table, each, "date_format"): format for each, format in given.items()}.get(name)
    named = [
        find_column(table, each, "date_names") for each in require_columns("date_names", date_names) or ()
    ]
    kind = kind_of(sample := sample_of(table, [name])[name], ())
    return given if name in named or kind is Kind.DATES or hides_dates(name, kind, sample, ()) else None


def _target_block(table: AnyTable, get_y: ColReader, gaps: tuple[str, ...]) -> Block:
    """Whether whole numbers are classes takes all of them to tell. For anything else, some rows do."""
    names = list(get_y.cols)
    whole = table.values(names[0]) if isinstance(table, StoredTable) and len(names) == 1 else None
    return block_for_columns(
        with_gaps(whole.to_frame() if is_series(whole) else sample_of(table, names), names, gaps)
    )


class CollabKeywords(SplitKeywords, total=False):
    valid_pct: float | None
    valid_col: ColumnKey | None
    path: FilePath


@strict
class CollabDataLoaders(DataLoaders):
    """Loaders of ratings, whose batches are int64 `[B, 2]`, the user and the item, and float32 `[B, 1]`.

    `dls.cardinalities` has the sizes of the two embeddings, and `dls.classes` the id behind each of their rows.
    """

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        ratings: AnyTable,
        valid_pct: float | None = None,
        user_name: ColumnKey | None = None,
        item_name: ColumnKey | None = None,
        rating_name: ColumnKey | None = None,
        seed: int | None = None,
        path: FilePath = ".",
        *,
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From a table with a row for each rating. An id that training lacks is 0.

        A column that is not named is found by its header, such as `userId`, or else is the first, the second or
        the third.
        """
        table = as_table(ratings)
        given = {"user_name": user_name, "item_name": item_name, "rating_name": rating_name}
        user, item, rating = rating_columns(table, given)
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed, valid_col=valid_col
        )
        block = DataBlock(
            (PairBlock(user, item), RegressionBlock(n_out=1)), get_y=ColReader(rating), splitter=split
        )
        return partial(cls.from_dblock, block, table, path=path, seed=seed, **options)

    from_table = table_factory(from_df, holds_numbers=True)

    @classmethod
    @forwards(from_df)
    @factory
    def from_csv(
        cls,
        csv: FilePath,
        *,
        user_name: ColumnKey | None = None,
        item_name: ColumnKey | None = None,
        rating_name: ColumnKey | None = None,
        header: int | str | None = "infer",
        names: Iterable[str] | None = None,
        delimiter: str | None = None,
        encoding: str = "utf-8-sig",
        quoting: int = csv_module.QUOTE_MINIMAL,
        decimal: str | None = None,
        **options: Unpack[CollabKeywords],
    ) -> partial[Self]:
        """As `from_df`, for a text file of any name. `names` gives the columns their names."""
        table = read_csv(
            csv,
            delimiter=delimiter,
            header=header,
            encoding=encoding,
            quoting=quoting,
            decimal=decimal,
            names=names,
            wanted=(user_name, item_name, rating_name),
        )
        return partial(
            cls.from_df, table, user_name=user_name, item_name=item_name, rating_name=rating_name, **options
        )


class SeriesKeywords(CollabKeywords, total=False):
    id_col: ColumnKeys | None
    cont_names: ColumnKeys | None
    date_format: str | None
    freq: Freq | None
    na_values: Hashable | Iterable[Hashable]


@strict
class SeriesDataLoaders(DataLoaders):
    """Loaders of windows: float32 `[B, lookback, F]`, normalised, and float32 `[B, horizon, K]` in its own units.

    `test_dl(table)` gives the latest window of each series, and its `decode_preds` the forecasts with their times.
    """

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        df: AnyTable,
        time_col: ColumnKey,
        y_names: ColumnKeys,
        lookback: int,
        horizon: int = 1,
        id_col: ColumnKeys | None = None,
        cont_names: ColumnKeys | None = None,
        valid_pct: float | None = None,
        *,
        path: FilePath = ".",
        date_format: str | None = None,
        freq: Freq | None = None,
        na_values: Hashable | Iterable[Hashable] = (),
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        """Forecast `horizon` steps of `y_names` from `lookback` steps of those and of `cont_names`.

        `time_col` holds dates or numbers, and `id_col` tells several series apart. Rows may come in any order.
        The latest `valid_pct` of the rows, by default a fifth, are the targets of validation. No window crosses
        two series or a missing step. `freq` states the step, such as "D" or "15min", in place of the usual one, and
        "rows" takes the rows as they come.
        """
        table = as_table(df)
        past = PastBlock(
            time_col,
            y_names,
            lookback,
            horizon,
            id_col=id_col,
            cont_names=cont_names,
            date_format=date_format,
            freq=freq,
            na_values=na_values,
        )
        if is_frame(table) and time_col not in table.columns and time_col in table.index.names:
            raise DataError(
                f"time_col={time_col!r} is the table's index. Make it a column with df.reset_index()."
            )
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=None, valid_col=valid_col
        )
        if isinstance(split, DefaultSplitter):
            split = SeriesSplitter(past, valid_pct, test_pct)
        return partial(
            cls.from_dblock,
            DataBlock((past, FutureBlock), splitter=split),
            table,
            path=path,
            **options,
        )

    from_table = table_factory(from_df, holds_numbers=True)

    @classmethod
    @forwards(from_df)
    @factory
    def from_csv(
        cls,
        csv: FilePath,
        time_col: ColumnKey,
        y_names: ColumnKeys,
        lookback: int,
        horizon: int = 1,
        *,
        header: int | str | None = "infer",
        names: Iterable[str] | None = None,
        delimiter: str | None = None,
        encoding: str = "utf-8-sig",
        quoting: int = csv_module.QUOTE_MINIMAL,
        decimal: str | None = None,
        **options: Unpack[SeriesKeywords],
    ) -> partial[Self]:
        """As `from_df`, for a text file of any name. `names` gives the columns their names."""
        table = read_csv(
            csv,
            delimiter=delimiter,
            header=header,
            encoding=encoding,
            quoting=quoting,
            decimal=decimal,
            names=names,
            wanted=(time_col, y_names),
        )
        return partial(cls.from_df, table, time_col, y_names, lookback, horizon, **options)
