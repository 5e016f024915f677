"""Loaders from a table of features, of ratings, or of time series."""

import csv as csv_module
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self, TypeAlias, Unpack

from blocks.api.block import Block
from blocks.core.checks import bad_value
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
from blocks.kinds.tabular.columns import Kind, MarkedGaps, kind_of, with_gaps
from blocks.kinds.tabular.disguises import hides_dates
from blocks.kinds.tabular.ratings import PairBlock, rating_columns
from blocks.kinds.tabular.series import FutureBlock, PastBlock, SeriesSplitter, out_of_index
from blocks.kinds.tabular.timeline import Freq, TimeSplitter
from blocks.sources.containers import is_series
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
    """Loaders whose batches are `(cat, cont, y)`: int64 `[B, n_cat]`, float32 `[B, n_cont]` and the target.

    `from_table` streams files whose features take more than 64 MB, with the same levels and statistics as `from_df`.
    It finds those in one pass, during which the numbers wait in a temporary file at 8 bytes each. A column of dates
    in text, or one that may hold ids or is nearly blank, takes a pass of its own. Rows are encoded again in each
    epoch, so `from_df` is faster for a table that fits in memory.
    """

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

        `df` is left as it is. `TabularBlock` explains the arguments that choose and read the features.

        Without a `y_block`, the target's values and header decide what it is:

        - Words and bools are classes, and floats are numbers to predict.
        - Whole numbers are numbers to predict under a header such as `price`, or if many come only once.
        - They are classes if they repeat under a header such as `label`, or if there are two of them, or 1, 2 and
          3, or up to 20 that count up from 0.
        - Other whole numbers, such as 1 to 5 stars, are refused.
        - Several columns of 0 and 1 are several classes per row. Other numeric columns give float32 `[B, n]`.

        Args:
            df: The table, with a row for each sample.
            path: Kept as `dls.path`.
            y_names: The target's column, or a list of them. It is never inferred as a feature.
            y_block: The target's block, such as `CategoryBlock` or `RegressionBlock`.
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
        """From a table with a row for each rating.

        Ids are numbered from 1, in sorted order, from the training rows. An id that training lacks is 0. Ids that
        differ only in case are different ids, and a blank one is refused.

        A column that is not named is found by its header, such as `userId`, `product_id` or `stars`. Failing that
        it is the first, the second or the third, not counting row numbers and times. Where the headers or the cells
        speak against that order, the table is refused.

        Args:
            ratings: A DataFrame or a Hugging Face data set.
            user_name: The column of users.
            item_name: The column of items.
            rating_name: The column of ratings.
            path: Kept as `dls.path`.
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

        Rows may come in any order, but two for one time of one series are refused. The named columns are held in
        memory, and the windows are views of them. A window's entry in `items` is the row of its first target.

        The step is the shortest gap between rows that is common. Months, quarters and years go by the calendar, also
        on days such as the last working day or the third Friday. Daily rows pass over weekends if two weeks show
        none, and over other days of the week if four weeks show none.

        A gap within a tenth of the step is one step, and a shorter one is refused. A longer one is a missing step,
        and so is a row with a blank value. No window crosses a missing step, and a warning says so if that costs
        most of them. In local times without a zone, the hour that the clocks skip is a missing step, and the hour
        that comes twice is refused.

        Splits that the table marks are followed, as are `valid_col` and a `splitter`. A split that trains on a row
        after a held-out row of the same series is refused. A window with targets in two splits is left out.

        Args:
            df: A DataFrame or a Hugging Face data set.
            time_col: The column or index level of dates, or of numbers such as years or a count of steps.
            y_names: The column to forecast, or a list of them.
            lookback: The steps of the past in each input.
            horizon: The steps of the future in each target.
            id_col: The columns or index levels that tell several series apart.
            cont_names: Other numbers that the model sees in the past.
            valid_pct: The share of the latest rows that are the targets of validation, by default a fifth. All
                series have one cut, so one that ends before it is all training.
            path: Kept as `dls.path`.
            date_format: As for `TabularBlock`.
            freq: The step, in place of the one that is found: a pandas frequency or offset, a number, or "rows" to
                take rows as they come. With "rows" the times of a forecast are NaT, unless the table that `test_dl`
                gets ends in rows with those times and blank targets.
            na_values: As for `TabularBlock`.
            test_pct: The share of the very latest rows, which become a third split.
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
        table = out_of_index(table, past.keys_of_rows)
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
