"""A user and an item as a model's input, and which columns of a table of ratings hold them."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.api.findings import BlockData, BlockReport
from blocks.api.numbers import parse_numbers
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.spec import Spec
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import Ints
from blocks.core.vocab import NA, Vocab
from blocks.kinds.labels.levels import BLANK, Levels
from blocks.kinds.tabular.columns import ROWS_SAMPLED, ROWS_TO_TELL, ReadLevels, WholeRow, words_of
from blocks.kinds.tabular.encoder import CATEGORICAL, Categorical, TabularEncoder
from blocks.kinds.tabular.scan import Scanned
from blocks.sources.columns import find_column
from blocks.sources.stored import AnyTable, sample_of

if TYPE_CHECKING:
    from pandas import Series

# A wider table has a column for each item, or is a join, in which a column's place says nothing.
_MOST_COLUMNS = 8
_SECONDS_IN_YEARS = 10**8
_ID = r" ?(ids?|idx|index|no|number|key|name)?"
_HEADERS = {
    "user_name": re.compile(rf"(user|customer|cust|reviewer|visitor|member|client|reader|player|u){_ID}"),
    "item_name": re.compile(
        rf"(item|movie|film|product|book|song|track|artist|game|anime|article|business|recipe|joke|i){_ID}"
        r"|isbn|(parent )?asin|title"
    ),
    "rating_name": re.compile(r"(.* )?(rating|score|star)s?|overall|rate|label|target|y"),
}
_NO_ROLE = re.compile(r"unnamed \d+|index|id|row( ?id)?|(.* )?(date|time|timestamp|split)|is valid")


def named_roles(names: list[Hashable]) -> dict[str, list[Hashable]]:
    """By the argument that would name it, the columns whose header says that they are the user, item or rating."""
    return {
        role: [name for name in names if header.fullmatch(words_of(name))]
        for role, header in _HEADERS.items()
    }


def rating_columns(table: AnyTable, given: dict[str, str | int | None]) -> list[Hashable]:
    """The user's, the item's and the rating's. One that is not `given` goes by its header, or else by its place."""
    chosen = {role: find_column(table, key, role) for role, key in given.items() if key is not None}
    if len(set(chosen.values())) < len(chosen):
        raise DataError(f"{listing(chosen)} must name different columns, not {listing(chosen.values())}.")
    names = [name for name in table.columns if not _NO_ROLE.fullmatch(words_of(name))]
    sample = sample_of(table, names[: len(_HEADERS)]).iloc[:ROWS_SAMPLED]
    named = named_roles([name for name in names if name not in chosen.values()])
    for place, role in enumerate(_HEADERS):
        usual = [name for name in names[place : place + 1] if name not in chosen.values()]
        if named[role]:
            found = named[role] if len(named[role]) == 1 else [name for name in usual if name in named[role]]
        else:
            found = [name for name in usual if not any(name in others for others in named.values())]
            found = [
                name
                for name in found
                if len(names) <= _MOST_COLUMNS and _may_hold(role, sample[name], len(names) > len(_HEADERS))
            ]
        if role not in chosen and not found:
            raise DataError(
                f"The table has the columns {listing(table.columns)}, and it is not plain which holds the "
                f"{role.removesuffix('_name')}. Pass `{role}`."
            )
        chosen.setdefault(role, *found[:1])
    return [chosen[role] for role in _HEADERS]


def _may_hold(role: str, column: "Series", has_spare_columns: bool) -> bool:
    """Users repeat, an id is no fraction, and a rating is neither an id nor the seconds since 1970."""
    if role == "user_name" and has_spare_columns and len(column) >= ROWS_TO_TELL and column.is_unique:
        return False
    numbers = parse_numbers(column, ())[0]
    if role != "rating_name":
        return not (numbers % 1 > 0).any()
    return not words_of(column.name).endswith(" id") and not (numbers > _SECONDS_IN_YEARS).all()


@declaration
class PairBlock(Block):
    """int64 `[B, 2]`: the numbers of a row's user and item, from 1. An id that training lacks is 0."""

    user: Hashable
    item: Hashable

    loads_lazily: ClassVar[bool] = False

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(CATEGORICAL, "int64", (2,)),)

    def default_getter(self) -> WholeRow:
        return WholeRow()

    def make_encoder(self, cells: Cells) -> Encoder:
        readers = (ReadIds(self.user, ()), ReadIds(self.item, ()))
        tallies = map(cells.once(Scanned(readers)).tally, readers)
        vocabs = (
            levels.in_order(list(compress(levels.names, counts.tolist()))) for levels, counts, _ in tallies
        )
        return PairEncoder(
            tuple(Ids(each.name, Vocab([NA, *names])) for each, names in zip(readers, vocabs, strict=True)),
            (),
            (),
        )


@dataclass(frozen=True)
class ReadIds(ReadLevels):
    def __call__(self, cells: Cells) -> Levels:
        levels = super().__call__(cells)
        if len(bad := np.flatnonzero(levels.codes == BLANK)):
            fix = "Give each an id. One that training lacks becomes 0."
            cells.refuse(bad, f"have no id in {excerpt(self.name)}", fix, lambda row: "no value")
        return levels


@saved_as("ratings ids")
@dataclass(frozen=True)
class Ids(Categorical):
    """Unlike levels, ids that are nearly the same are different ones, and any number of them may be new."""

    def reader(self, na_values: tuple[str, ...]) -> ReadLevels:
        return ReadIds(self.name, na_values)

    def places(self, cells: Cells, found: Levels) -> Ints:
        # pandas reads the ISBN 0195153448 as a number.
        are_numbers = not any(isinstance(name, str) for name in found.names)
        return super().places(cells, found) if are_numbers else found.places_in(self.levels)

    def _refuse_new(self, cells: Cells, found: Levels, places: Ints, na_values: tuple[str, ...]) -> None:
        return None


@saved_as("ratings pair")
@dataclass(frozen=True)
class PairEncoder(TabularEncoder):
    @property
    def specs(self) -> tuple[Spec, ...]:
        return super().specs[:1]

    @property
    def keys(self) -> tuple[str, ...]:
        return ()

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.tabular.checks import inspect_ratings

        return inspect_ratings(subject)
