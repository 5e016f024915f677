"""Finds a column's values among known levels, also in another spelling, or as numbers where those are text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from blocks.api.cells import Cells
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.types import Ints
from blocks.kinds.labels.levels import BLANK, UNKNOWN, Levels
from blocks.kinds.labels.spellings import folded, meant
from blocks.sources.cells import NUMBER

_NUMERAL = re.compile(NUMBER)
_DIGITS = re.compile(r"[+-]?[0-9]{1,100}")
_BETWEEN_LETTERS = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])")


def matched(cells: Cells, levels: Levels, known: Sequence[Any], noun: str) -> Ints:
    """As `levels.places_in(known)`, but a spelling that `known` lacks finds the one name that it matches."""
    places = Levels(np.arange(len(levels.names)), levels.names).places_in(known)
    if any(map(_is_number, levels.names)) or ((places == UNKNOWN).any() and any(map(_is_number, known))):
        _match_numbers(cells, levels.names, known, places, noun)
    _match_spellings(cells, levels.names, known, places, noun)
    return np.append(places, BLANK)[levels.codes]


def _match_spellings(
    cells: Cells, names: Sequence[Any], known: Sequence[Any], places: Ints, noun: str
) -> None:
    unknown = np.flatnonzero(places == UNKNOWN).tolist()
    if all(_is_number(names[at]) for at in unknown) and all(map(_is_number, known)):
        return
    # Training keeps `not said` and `not_said` apart if it has both, so only new rows are matched more loosely.
    fold = folded if cells.splits else _loosely
    for index, near in zip(unknown, meant([names[at] for at in unknown], known, fold), strict=True):
        if len(near) > 1:
            raise DataError(
                f"{cells.name}: {excerpt(names[index])} could be any of {listing(known[at] for at in near)}, "
                f"which are different {noun}. Spell it as one of these."
            )
        places[index] = near[0] if near else UNKNOWN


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


def _loosely(name: str) -> str:
    """Without separators between letters, or the zeros that lead a code: `Not_said` is `not said`, `7` is `007`."""
    text = folded(name)
    return text.lstrip("0") or "0" if text.isdecimal() else _BETWEEN_LETTERS.sub("", text)
