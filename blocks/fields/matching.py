"""Finds a column's values among known levels, also where one reader made numbers of what another kept as text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from blocks.core.errors import DataError, excerpt, listing, report
from blocks.core.types import Ints
from blocks.fields.cells import Cells
from blocks.fields.levels import BLANK, UNKNOWN, Levels
from blocks.sources.numerals import NUMBER

_NUMERAL = re.compile(NUMBER)
_DIGITS = re.compile(r"[+-]?[0-9]{1,100}")


def matched(cells: Cells, levels: Levels, known: Sequence[Any], noun: str) -> Ints:
    """As `levels.places_in(known)`, but the number 1.5 and the text `1.50` find each other. Two texts do not."""
    places = Levels(np.arange(len(levels.names)), levels.names).places_in(known)
    if any(map(_is_number, levels.names)) or ((places == UNKNOWN).any() and any(map(_is_number, known))):
        _match_numbers(cells, levels.names, known, places, noun)
    return np.append(places, BLANK)[levels.codes]


def warn_of_near_misses(cells: Cells, levels: Levels, places: Ints, known: Sequence[Any], noun: str) -> bool:
    """Warn of new rows' values that count as unknown only for their spelling. Says whether there are any."""
    if cells.splits or not (strangers := levels.among(places == UNKNOWN)):
        return False
    meant = {_loosely(name): name for name in known}
    if misses := [name for name in strangers if _loosely(name) in meant]:
        headline = f"{cells.name}: some values count as unknown, though they are nearly {noun}."
        fix = "If they mean the same, spell them as in training."
        cells.warn(
            report(
                headline, misses, fix, lambda name: f"{excerpt(name)} is not {excerpt(meant[_loosely(name)])}"
            )
        )
    return bool(misses)


def _match_numbers(cells: Cells, names: Sequence[Any], known: Sequence[Any], places: Ints, noun: str) -> None:
    numbers = {name: place for place, name in enumerate(known) if _is_number(name)}
    texts = defaultdict(list)
    for place, name in enumerate(known):
        if (value := _spelt_number(name)) is not None:
            texts[value].append(place)
    for index, name in enumerate(names):
        if not _is_number(name):
            if places[index] == UNKNOWN:
                places[index] = numbers.get(_spelt_number(name), UNKNOWN)
        # A file's cell shows how it was spelt, which a DataFrame's number no longer does.
        elif name in texts and name not in numbers and (places[index] == UNKNOWN or cells.rows.file is None):
            if len(texts[name]) > 1:
                raise DataError(
                    f"{cells.name}: the number {name} could be any of {listing(known[at] for at in texts[name])}, "
                    f"which are different {noun}. Give the values as text that is spelt in one of these ways, "
                    "as from pandas.read_csv(file, dtype=str)."
                )
            places[index] = texts[name][0]


def _is_number(name: Any) -> bool:
    return type(name) in (int, float)


def _spelt_number(name: Any) -> int | float | None:
    if not isinstance(name, str) or not _NUMERAL.fullmatch(name):
        return None
    return int(name) if _DIGITS.fullmatch(name) else float(name)


def _loosely(name: Any) -> Any:
    text = "".join(str(name).split()).casefold()
    return text if (number := _spelt_number(text)) is None else number
