"""The declaration of a table's features, and their fitting."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import compress
from types import SimpleNamespace
from typing import ClassVar, Self, TypeAlias, cast

import numpy as np

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.api.normalize import Normalize
from blocks.core.checks import bad_value, require_choice, require_flag, require_number, require_whole
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.foreign import RefusesFastai
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Array, Floats, one_or_many
from blocks.core.vocab import NA, Label, Vocab
from blocks.kinds.labels.classes import MAX_VOCAB, require_vocab, require_within_limit
from blocks.kinds.labels.levels import is_several, members, plain
from blocks.kinds.labels.spellings import Spellings, is_word, typed
from blocks.kinds.tabular.columns import (
    Kind,
    ReadDates,
    ReadLevels,
    ReadNumbers,
    ReadWide,
    WholeRow,
    column_of,
    holds_times_alone,
    in_blocks,
    kind_of,
    kind_of_numbers,
    pieces_of_column,
    refuse_durations,
    table_of,
    telling,
)
from blocks.kinds.tabular.dates import Times, find_format, require_date_format
from blocks.kinds.tabular.disguises import hides_dates, is_numbered_id, is_text_id
from blocks.kinds.tabular.encoder import (
    CATEGORICAL,
    CONTINUOUS,
    Categorical,
    Continuous,
    Date,
    TabularEncoder,
    days_from,
)
from blocks.kinds.tabular.scan import Scan, Scanned
from blocks.sources.columns import find_column
from blocks.sources.joining import absent_from_test
from blocks.sources.source import Source
from blocks.sources.splitters.default import marking_columns
from blocks.sources.stored import StoredTable, sample_of

FillStrategy = SimpleNamespace(median="median", mode="mode", constant="constant")
"""What `FillMissing` puts in a gap: the training median, the commonest value, or a constant."""

_ROWS_TO_BRACKET = 20_000


@declaration
class Categorify(RefusesFastai):
    """Number the levels of each categorical column from 1. A gap, or a level new to training, is 0, or `#na#`."""


@declaration
class FillMissing(RefusesFastai):
    """Fill the gaps of continuous columns.

    Without it, gaps in those columns are refused.

    Args:
        fill_strategy: "median" or "mode" of the training rows, or "constant".
        add_col: Whether a column that has gaps in training gets a categorical partner, `<name>_na`, which is 1 for a
            value and 2 for a gap.
        fill_vals: With "constant", the value for each column. The others take 0.
    """

    fill_strategy: str = "median"
    add_col: bool = True
    fill_vals: Mapping[str, float] | Mapping[int, float] | None = None

    def __post_init__(self) -> None:
        strategy = require_choice("fill_strategy", self.fill_strategy, tuple(vars(FillStrategy)))
        settle(self, add_col=require_flag("add_col", self.add_col))
        if self.fill_vals is None:
            return
        if not isinstance(self.fill_vals, Mapping):
            raise bad_value("fill_vals", self.fill_vals, "a dict from column to number")
        if strategy != FillStrategy.constant:
            raise DataError(
                "`fill_vals` is used only with fill_strategy=FillStrategy.constant. Pass that too."
            )
        values = {name: require_number(f"fill_vals[{name!r}]", each) for name, each in self.fill_vals.items()}
        settle(self, fill_vals=values)

    def _fill(self, values: Floats, count: int, constant: float) -> float:
        """What stands in for a gap, where `count` of `values` are none."""
        if self.fill_strategy == FillStrategy.constant:
            return constant
        if self.fill_strategy == FillStrategy.median:
            return _median(values, count)
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        return float(distinct[counts.argmax()])


def _median(values: Floats, count: int) -> float:
    """Of the `count` values that are not NaN. A sample brackets it, so that only the few between are sorted."""
    ranks = np.array([(count - 1) // 2, count // 2])
    sample = values[:: len(values) // _ROWS_TO_BRACKET | 1]
    if len(sample) < len(values) and not np.isnan(sample).all():
        low, high = np.nanquantile(sample, (0.48, 0.52), method="nearest")
        below, between = 0, []
        for rows in in_blocks(len(values)):
            some = values[rows]
            below += int(np.count_nonzero(some < low))
            between.append(some[(some >= low) & (some <= high)] if low < high else some[:0])
        size = sum(map(len, between)) if low < high else np.count_nonzero(values == low)
        if below <= ranks[0] and ranks[1] < below + size:
            if low == high:
                return float(low)
            values, ranks = np.concatenate(between), ranks - below
    # NaN sorts last.
    middle = np.partition(values, ranks)[ranks]
    return float(middle[0] if count % 2 else middle.mean())


@dataclass(frozen=True)
class Procs:
    """What a list of `procs` asks for. Their order does not matter: gaps are filled before scaling."""

    categorify: bool = True
    fill_missing: FillMissing | None = FillMissing()  # noqa: RUF009  It is frozen.
    normalize: bool = True

    @classmethod
    def of(cls, procs: object) -> Self:
        if procs is None:
            return cls()
        found: dict[type, object] = {}
        for given in one_or_many(procs):
            proc = given() if any(given is kind for kind in (Categorify, FillMissing, Normalize)) else given
            if type(proc) not in (Categorify, FillMissing, Normalize):
                raise bad_value(
                    "procs", given, "a list of this library's Categorify, FillMissing and Normalize"
                )
            if found.setdefault(type(proc), proc) is not proc:
                raise DataError(f"`procs` lists {type(proc).__name__} twice. Keep one.")
        if Normalize in found and found[Normalize] != Normalize():
            raise DataError(
                "In `procs`, Normalize takes its statistics from the training rows. Give it no arguments."
            )
        return cls(Categorify in found, cast(FillMissing | None, found.get(FillMissing)), Normalize in found)


Columns: TypeAlias = Hashable | Iterable[Hashable]
"""One column or several, each a name or a position."""
GivenLevels: TypeAlias = Mapping[str, Iterable[Label]] | Mapping[int, Iterable[Label]]
DateFormats: TypeAlias = str | Mapping[str, str] | Mapping[int, str]
Proc: TypeAlias = Categorify | FillMissing | Normalize | type[Categorify | FillMissing | Normalize]

MAX_FEATURES = 100_000
_GAPS_TO_PANDAS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "None", "NULL", "null", "NaN", "nan")


@declaration
class TabularBlock(Block):
    """Columns of a table, as two members of the batch: int64 `[B, n_cat]` and float32 `[B, n_cont]`.

    It needs no getter, and can stand beside other inputs, such as an image. Levels, fill values and statistics come
    from the training rows alone.

    Where features are inferred, numbers are continuous, and text, bools, pandas categories and codes such as `007`
    are categorical. These columns are left out unless they are named:

    - A column that marks the splits, such as `is_valid`, or that numbers folds, such as `kfold`.
    - Row numbers: the index that pandas saves, or a first column that counts up, unless it holds years, is the only
      feature, or has a header such as `x` or `age`.
    - Ids: text in which nearly each of ten or more rows has a value of its own, or such whole numbers under a header
      like `PassengerId`.

    Numbers with a stray word or a unit, such as `2250 kg`, are refused by row unless `cat_names` lists the column.
    Durations, times of day and more than 100,000 features are refused too.

    A date adds its month, day, weekday and, if training has any, its hour to the first member, where a gap is 0. It
    adds the year and the time elapsed to the second, where a gap is the training median. A week, a month or a
    quarter counts as its first day, and a numbered week is an ISO week. A typed column keeps its time zone. Text
    with UTC offsets keeps its days and hours if one place has those offsets, and is otherwise converted to UTC. New
    rows are converted to training's zone, except that they may show the summer or winter time that training lacked.
    Dates with a zone and dates without one are refused beside each other.

    In a `test_dl`, another spelling of a level, such as `Not_said` for `not said` or the number 1 for `01`, is that
    level, and a new level is 0. What suggests a misread column is refused:

    - A number where all levels are words, or one that could be either of two levels, such as `01` and `1`.
    - NaN where training had the level `NA` or `None`. Give pandas `keep_default_na=False`.
    - Two or more values of which none is known, where training's levels repeat. Write `#na#` if all are new indeed.
    - Ten or more rows that are all blank, where training mostly had values.

    Decoding gives a dict for each row, exact to the seven digits of float32, which for dates is the minute over a
    decade. A gap comes back as NaN where a `_na` column marks it, and otherwise as its fill value.

    Args:
        cat_names: The categorical columns. They are inferred only if `cont_names` is left out too.
        cont_names: The continuous columns. By default they are the numeric columns that no other argument names.
        procs: Any of `Categorify`, `FillMissing` and `Normalize`, in any order; by default all three. `Normalize`
            subtracts the mean and divides by the standard deviation, or by 1 in a constant column.
        date_names: The columns of dates. They are inferred only if `cat_names` and `cont_names` are left out too.
        date_format: How dates are spelt, or a dict of that by column: a format of `strptime`, "excel" for a
            spreadsheet's numbers, or "unix" or "unix_ms" for seconds or milliseconds since 1970. It is needed only
            where the cells leave a doubt. A format with `%y` reads the years 1969 to 2068. "ISO8601" admits the days
            that usually stand for none: 1899-12-30, and those before 1000 or from 2500 on.
        exclude: Columns that are never inferred as features, such as the target.
        na_values: What else marks a gap in any column, such as `["?", -999]`. A blank, `None` and NaN always do.
            Among numbers so do the words `NA`, `N/A`, `#N/A`, `NaN`, `null` and `None`, which elsewhere are levels.
        levels: For some categorical columns, their levels in order, as in `{"gene": ["AA", "Aa", "aa"]}`. Listed
            spellings stay apart. Without it `Male` and `male` are one level, and `Aa` beside `aa` is refused.
        max_vocab: The most levels that a column may have.
    """

    cat_names: Columns | None = None
    cont_names: Columns | None = None
    procs: Proc | Sequence[Proc] | None = None
    _: KW_ONLY
    date_names: Columns | None = None
    date_format: DateFormats | None = None
    exclude: Columns = ()
    na_values: Hashable | Iterable[Hashable] = ()
    levels: GivenLevels | None = None
    max_vocab: int = MAX_VOCAB

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        Procs.of(self.procs)
        settle(
            self,
            cat_names=require_columns("cat_names", self.cat_names),
            cont_names=require_columns("cont_names", self.cont_names),
            date_names=require_columns("date_names", self.date_names),
            date_format=_require_date_formats(self.date_format),
            exclude=require_columns("exclude", self.exclude) or (),
            na_values=require_na_values(self.na_values),
            levels=_require_levels(self.levels),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return Spec(CATEGORICAL, "int64", (None,)), Spec(CONTINUOUS, "float32", (None,))

    def default_getter(self) -> WholeRow:
        return WholeRow()

    @property
    def _gap_marks(self) -> tuple[str, ...]:
        return cast(tuple[str, ...], self.na_values)

    def make_encoder(self, cells: Cells) -> Encoder:
        procs, table = Procs.of(self.procs), cells.once(table_of)
        cat_names, cont_names, date_names = self._features(cells)
        if cells.rows.is_table and (
            absent := absent_from_test(cells.rows.data, [*cat_names, *cont_names, *date_names])
        ):
            raise DataError(
                f"{cells.name}: the test split lacks the features {listing(absent)}, which would be missing in every "
                "row. Add those columns to it, or name only the others in `cat_names` and `cont_names`."
            )
        if cat_names and not procs.categorify:
            raise DataError(f"The columns {listing(cat_names)} are categorical: add Categorify to `procs`.")
        given = (procs.fill_missing and procs.fill_missing.fill_vals) or {}
        constants = {find_column(table, name, "fill_vals"): value for name, value in given.items()}
        if unused := constants.keys() - set(cont_names):
            raise DataError(f"`fill_vals` names {listing(unused)}, but only continuous features are filled.")
        levels = {find_column(table, name, "levels"): names for name, names in (self.levels or {}).items()}
        if unused := levels.keys() - set(cat_names):
            raise DataError(f"`levels` names {listing(unused)}, which must then be in `cat_names` too.")
        cats = [ReadLevels(name, self._gap_marks) for name in cat_names]
        conts = [ReadNumbers(name, self._gap_marks) for name in cont_names]
        dates = self._date_readers(cells, date_names)
        scan = cells.once(Scanned((*cats, *conts, *dates)))
        return TabularEncoder(
            tuple(self._fit_categorical(scan, each, levels.get(each.name)) for each in cats),
            tuple(
                fit_continuous(each.name, scan.values(each), procs, constants.get(each.name, 0.0))
                for each in conts
            ),
            self._gap_marks,
            tuple(_fit_date(scan, each, procs) for each in dates),
        )

    def _features(self, cells: Cells) -> tuple[list[Hashable], list[Hashable], list[Hashable]]:
        table = cells.once(table_of)
        cats, conts, dates, excluded = (
            [find_column(table, key, argument) for key in getattr(self, argument) or ()]
            for argument in ("cat_names", "cont_names", "date_names", "exclude")
        )
        dates += [name for name in self._formats_by_column(cells) if name not in dates]
        if twice := [name for name, count in Counter([*cats, *conts, *dates]).items() if count > 1]:
            raise DataError(
                f"`cat_names`, `cont_names` and `date_names` list {listing(twice)} more than once. Keep one."
            )
        named = {*cats, *dates, *excluded}
        rest = [name for name in table.columns if name not in named] if self.cont_names is None else []
        if (count := len(cats) + len(conts) + len(rest)) > MAX_FEATURES:
            raise DataError(
                f"{cells.name} would have {count} features, past the limit of {MAX_FEATURES}. Name fewer in "
                "`cont_names`, or pass the numbers as one array to ArrayDataLoaders.from_arrays."
            )
        kinds, ids = self._inferred(cells, rest) if rest else ({}, [])
        for name, kind in kinds.items():
            (cats if kind is Kind.LEVELS else dates if kind is Kind.DATES else conts).append(name)
        if not cats and not conts and not dates:
            but = f" but {listing(ids)}, which only tells the rows apart" if ids else ""
            raise DataError(f"{cells.name} has no features{but}. Name some in `cat_names` or `cont_names`.")
        return cats, conts, dates

    def _inferred(
        self, cells: Cells, rest: Sequence[Hashable]
    ) -> tuple[dict[Hashable, Kind], list[Hashable]]:
        """The features among the columns that the user has not named, and the ids that are left out."""
        table, ids, gaps = cells.once(table_of), [], self._gap_marks
        sample = sample_of(table, rest) if isinstance(table, StoredTable) else table
        kinds: dict[Hashable, Kind] = {}
        declared = {find_column(table, name, "levels") for name in self.levels or ()}
        # A sample may have rows of only one split, and so may the rows that are left without an unlabelled test set.
        marking = set(marking_columns(Source.of(table)))
        if len(whole := Source.of(cells.rows.data)) > len(cells):
            marking.update(marking_columns(whole))
        rest = [name for name in rest if name not in marking]
        first, parsed = table.columns[0], cells.once(ReadWide(gaps))
        finds_dates = self.cat_names is None and self.date_names is None
        for name in rest:
            column = (
                column_of(cells, name, "cont_names")
                if sample is table
                else telling(cells, sample[name], gaps)
            )
            if name in declared:
                kind = Kind.LEVELS
            elif name in parsed:
                kind = kind_of_numbers(parsed[name])
            else:
                kind = kind_of(column, gaps)
            if (
                finds_dates
                and kind is not Kind.DATES
                and name not in declared
                and hides_dates(name, kind, column, gaps)
            ):
                kind = Kind.DATES
            if (kind is Kind.LEVELS and self.cat_names is not None) or (
                kind is Kind.DATES and not finds_dates
            ):
                continue
            if kind is Kind.DATES and holds_times_alone(column):
                raise refuse_durations(name)
            if kind is Kind.LEVELS:
                is_id = name not in declared and is_text_id(cells, name, column, gaps)
            else:
                # The only column that there is to learn from is meant as a feature, even if it counts up.
                is_first = name == first and (len(rest) > 1 or bool(self.cat_names or self.date_names))
                is_id = kind is Kind.INTEGERS and is_numbered_id(cells, name, gaps, is_first=is_first)
            if is_id:
                ids.append(name)
            else:
                kinds[name] = kind
        return kinds, ids

    def _formats_by_column(self, cells: Cells) -> dict[Hashable, str]:
        given = self.date_format if isinstance(self.date_format, Mapping) else {}
        return {find_column(cells.once(table_of), key, "date_format"): each for key, each in given.items()}

    def _date_readers(self, cells: Cells, names: Sequence[Hashable]) -> list[ReadDates]:
        if self.date_format is not None and not names:
            raise DataError(
                "`date_format` is given, but no feature is a date. Name the column in `date_names`."
            )
        formats, gaps = self._formats_by_column(cells), self._gap_marks
        shared = self.date_format if isinstance(self.date_format, str) else None
        otherwise = (
            " If they are no dates, name the column in `cat_names` or `cont_names`, or pass date_names=[]."
        )
        return [
            ReadDates(
                name,
                find_format(name, pieces_of_column(cells, name), formats.get(name, shared), gaps, otherwise),
                gaps,
            )
            for name in names
        ]

    def _fit_categorical(self, scan: Scan, reader: ReadLevels, given: Iterable[Label] | None) -> Categorical:
        name, (levels, counts, gaps) = reader.name, scan.tally(reader)
        if given is None:
            names = list(compress(levels.names, counts.tolist()))
            require_within_limit(f"The column {excerpt(name)}", len(names), self.max_vocab)
            spellings = Spellings(
                f"The column {excerpt(name)}", lambda kept: f"levels={{{name!r}: {typed(kept)}}}", is_word
            )
            if not levels.ordered:
                names = spellings.usual(names, lambda: dict(zip(levels.names, counts.tolist(), strict=True)))
                names = levels.in_order(names)
        else:
            names = [level for level in given if level != NA]
        vocab = Vocab([NA, *names])
        lost = tuple(word for word in _GAPS_TO_PANDAS if word in vocab)
        return Categorical(
            name,
            vocab,
            new_share=float((counts == 1).sum() / counts.sum()) if counts.any() else 1.0,
            gap_share=float(gaps / max(gaps + counts.sum(), 1)),
            gap_words=lost if lost and not scan.has_nan(name) else (),
        )


def fit_continuous(name: Hashable, values: Floats, procs: Procs, constant: float = 0.0) -> Continuous:
    """The training `values` are worked on in place, so that a column is in memory only once."""
    filler = procs.fill_missing
    gaps = np.isnan(values)
    missing = int(np.count_nonzero(gaps))
    if missing == len(values) and (filler is None or filler.fill_strategy != FillStrategy.constant):
        raise DataError(
            f"The column {excerpt(name)} has no value in any training row. Leave it out of the features."
        )
    fill = None if filler is None else filler._fill(values, len(values) - missing, constant)
    marks_gaps = filler is not None and filler.add_col and missing > 0
    fitted = partial(Continuous, name, fill, marks_gaps, gap_share=missing / len(values))
    if not procs.normalize:
        return fitted()
    if missing:
        values[gaps] = fill or 0.0
    # Rounding gives a constant column a deviation that is tiny, but not 0.
    least, most = float(values.min()), float(values.max())
    if least == most:
        return fitted(least)
    # In units of the largest value, the squares can neither overflow nor vanish.
    unit = max(-least, most)
    values /= unit
    values -= (mean := values.mean())
    values *= values
    return fitted(float(mean) * unit, float(np.sqrt(values.mean())) * unit)


def _fit_date(scan: Scan, reader: ReadDates, procs: Procs) -> Date:
    def training(part: Callable[[Times], Array]) -> Floats:
        times = scan.values(reader)
        numbers = times.view(np.float64)
        for rows in in_blocks(len(times)):
            numbers[rows] = part(times[rows])
        return numbers

    def is_past_midnight(times: Times) -> Array:
        clock = reader.format.clock(times)
        return np.asarray(clock > clock.astype("datetime64[D]"))

    # The categorical parts mark a gap, and no constant could stand in for a year.
    procs = replace(procs, fill_missing=procs.fill_missing and FillMissing(add_col=False))
    year = fit_continuous(
        reader.name, training(lambda times: reader.format.local(times).year.to_numpy(np.float64)), procs
    )
    start = int(np.fmin.reduce(scan.values(reader)).astype(np.int64))
    elapsed = fit_continuous(reader.name, training(partial(days_from, start)), procs)
    return Date(reader.name, reader.format, bool(training(is_past_midnight).any()), start, year, elapsed)


def require_columns(argument: str, value: object) -> tuple[Hashable, ...] | None:
    if value is None:
        return None
    keys = members(value) if is_several(value) or isinstance(value, range) else [value]
    keys = [key.item() if isinstance(key, np.generic) else key for key in keys]
    if isinstance(value, set | frozenset) or any(type(key) not in (str, int) for key in keys):
        raise bad_value(argument, value, "a list of columns, by name or position")
    return tuple(keys)


def _require_levels(value: object) -> dict[Hashable, Vocab] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise bad_value("levels", value, 'a dict from column to list, such as {"grade": ["a", "A"]}')
    return {name: require_vocab(names, f"levels[{name!r}]") for name, names in value.items()}


def require_na_values(value: object) -> tuple[str, ...]:
    marks = members(value) if is_several(value) else one_or_many(value)
    if not all(isinstance(mark, str | int | float | np.number) for mark in marks):
        raise bad_value("na_values", value, 'a list of what marks a gap, such as ["?", -999]')
    return tuple(str(name) for mark in marks if (name := plain(mark)) is not None)


def _require_date_formats(value: object) -> str | dict[Hashable, str] | None:
    if isinstance(value, Mapping):
        return {name: require_date_format(each, f"date_format[{name!r}]") for name, each in value.items()}
    return None if value is None else require_date_format(value)
