"""The declaration of a table's features, and their fitting."""

from collections import Counter
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from blocks.core.checks import bad_value, require_whole
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.lists import one_or_many
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.vocab import NA, Vocab
from blocks.fields.base import Encoder
from blocks.fields.block import Block
from blocks.fields.cells import Cells
from blocks.fields.classes import MAX_VOCAB, require_within_limit, warn_of_lookalikes
from blocks.fields.levels import is_several, members, plain
from blocks.fields.tabular.encoder import CATEGORICAL, CONTINUOUS, Categorical, Continuous, TabularEncoder
from blocks.fields.tabular.kinds import Kind, kind_of
from blocks.fields.tabular.procs import FillStrategy, Procs
from blocks.fields.tabular.reading import ReadLevels, ReadNumbers, WholeRow, refuse_dates, table_of
from blocks.sources.tables import find_column

_ROWS_TO_SPOT_AN_ID = 50
_SAVED_INDEX = "Unnamed: 0"


@declaration
class TabularBlock(Block):
    """Columns of a table, as two members of the batch: int64 `[B, n_cat]` and float32 `[B, n_cont]`.

    With neither list of names, every column but those in `exclude` is a feature: numbers are continuous and
    the rest categorical. With `cat_names` alone, the other numeric columns are continuous. `procs` defaults
    to `[Categorify, FillMissing, Normalize]`. `na_values` lists what else, beside a blank, marks a gap.
    `max_vocab` limits the levels of a column.
    """

    cat_names: Any = None
    cont_names: Any = None
    procs: Any = None
    _: KW_ONLY
    exclude: Any = ()
    na_values: Any = ()
    max_vocab: int = MAX_VOCAB

    _lazy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        Procs.of(self.procs)
        settle(
            self,
            cat_names=require_columns("cat_names", self.cat_names),
            cont_names=require_columns("cont_names", self.cont_names),
            exclude=require_columns("exclude", self.exclude) or (),
            na_values=_require_na_values(self.na_values),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )

    def _specs(self) -> tuple[Spec, ...]:
        return Spec(CATEGORICAL, "int64", (None,)), Spec(CONTINUOUS, "float32", (None,))

    def _getter(self) -> Callable[[Any], Any]:
        return WholeRow()

    def _fit(self, cells: Cells) -> Encoder:
        procs, table = Procs.of(self.procs), cells.once(table_of)
        cat_names, cont_names = self._features(cells)
        if cat_names and not procs.categorify:
            raise DataError(f"The columns {listing(cat_names)} are categorical: add Categorify to `procs`.")
        given = (procs.fill_missing and procs.fill_missing.fill_vals) or {}
        constants = {find_column(table, name, "fill_vals"): value for name, value in given.items()}
        if unused := [name for name in constants if name not in cont_names]:
            raise DataError(f"`fill_vals` names {listing(unused)}, but only continuous features are filled.")
        return TabularEncoder(
            tuple(self._fit_categorical(cells, name) for name in cat_names),
            tuple(self._fit_continuous(cells, name, procs, constants.get(name, 0.0)) for name in cont_names),
            self.na_values,
        )

    def _features(self, cells: Cells) -> tuple[list[Any], list[Any]]:
        table = cells.once(table_of)
        cats, conts, excluded = (
            [find_column(table, key, argument) for key in getattr(self, argument) or ()]
            for argument in ("cat_names", "cont_names", "exclude")
        )
        if twice := [name for name, count in Counter([*cats, *conts]).items() if count > 1]:
            raise DataError(f"`cat_names` and `cont_names` list {listing(twice)} more than once. Keep one.")
        if self.cont_names is None:
            rest = [name for name in table.columns if name not in cats and name not in excluded]
            kinds = {
                name: kind_of(table[find_column(table, name, "cont_names")], self.na_values) for name in rest
            }
            conts = [name for name in rest if kinds[name] in (Kind.INTEGERS, Kind.FRACTIONS)]
            if _SAVED_INDEX in conts:
                cells.warn(
                    f"{cells.name}: the first column has no name, like the row numbers that pandas saves, "
                    "and is taken as a feature. To leave it out, name the others in `cont_names`."
                )
            others = [name for name in rest if name not in conts]
            if self.cat_names is None:
                if dates := [name for name in rest if kinds[name] is Kind.DATES]:
                    raise refuse_dates(dates[0])
                cats = others
                self._warn_of_ids(cells, cats)
            elif others:
                cells.warn(
                    f"{cells.name} leaves out {listing(others)}: not numeric, and not in `cat_names`. Add "
                    "them there, or name `cont_names` too."
                )
        if not cats and not conts:
            raise DataError(f"{cells.name} has no features. Name some in `cat_names` or `cont_names`.")
        return cats, conts

    def _warn_of_ids(self, cells: Cells, names: list[Any]) -> None:
        levels = {name: cells.once(ReadLevels(name, self.na_values)).names for name in names}
        if ids := [name for name in names if len(levels[name]) == len(cells) >= _ROWS_TO_SPOT_AN_ID]:
            cells.warn(
                f"{cells.name}: every row has a value of its own in {listing(ids)}, from which a model can "
                "learn nothing general. Choose the features with `cat_names` and `cont_names`."
            )

    def _fit_categorical(self, cells: Cells, name: Any) -> Categorical:
        levels = cells.once(ReadLevels(name, self.na_values))
        seen = levels.among(cells.once(_in_training))
        require_within_limit(f"The column {excerpt(name)}", len(seen), self.max_vocab)
        warn_of_lookalikes(cells, levels.names, f"levels of {excerpt(name)}")
        return Categorical(name, Vocab([NA, *levels.in_order(seen)]))

    def _fit_continuous(self, cells: Cells, name: Any, procs: Procs, constant: float) -> Continuous:
        # A mask reads memory in order, where the shuffled positions of the split would not.
        train = cells.once(ReadNumbers(name, self.na_values))[cells.once(_in_training)]
        gaps, filler = np.isnan(train), procs.fill_missing
        if gaps.all() and (filler is None or filler.fill_strategy != FillStrategy.constant):
            raise DataError(
                f"The column {excerpt(name)} has no value in any training row. Leave it out of `cont_names`."
            )
        fill = None if filler is None else filler._fill(train[~gaps], constant)
        marks_gaps = filler is not None and filler.add_col and bool(gaps.any())
        if not procs.normalize:
            return Continuous(name, fill, marks_gaps)
        train[gaps] = fill or 0.0
        # Rounding gives a constant column a deviation that is tiny, but not 0.
        least, most = float(train.min()), float(train.max())
        if least == most:
            return Continuous(name, fill, marks_gaps, least)
        # In units of the largest value, the squares can neither overflow nor vanish.
        unit = max(-least, most)
        train /= unit
        return Continuous(name, fill, marks_gaps, float(train.mean()) * unit, float(train.std()) * unit)


def require_columns(argument: str, value: Any) -> tuple[Any, ...] | None:
    """One column or several, each a name or a position."""
    if value is None:
        return None
    keys = members(value) if is_several(value) or isinstance(value, range) else [value]
    keys = [key.item() if isinstance(key, np.generic) else key for key in keys]
    if isinstance(value, set | frozenset) or any(type(key) not in (str, int) for key in keys):
        raise bad_value(argument, value, "a list of columns, by name or position")
    return tuple(keys)


def _require_na_values(value: Any) -> tuple[str, ...]:
    marks = members(value) if is_several(value) else one_or_many(value)
    if not all(isinstance(mark, str | int | float | np.number) for mark in marks):
        raise bad_value("na_values", value, 'a list of what marks a gap, such as ["?", -999]')
    return tuple(str(name) for mark in marks if (name := plain(mark)) is not None)


def _in_training(cells: Cells) -> Any:
    mask = np.zeros(len(cells), bool)
    mask[cells.train] = True
    return mask
