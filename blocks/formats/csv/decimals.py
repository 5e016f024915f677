"""Whether a file's numbers have a decimal point or a decimal comma, and their respelling with a point."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from blocks.core.errors import DataError, excerpt
from blocks.formats.csv.spelling import is_gap
from blocks.sources.cells import COMMA_NUMBER, NUMBER

if TYPE_CHECKING:
    from pandas import DataFrame

_CELLS_PER_CHUNK = 2_000_000
_CELLS_SAMPLED = 20_000
_FEWEST_SAMPLED = 10
_FEW_WORDS = 3
_COMMA_NUMBER, _NUMBER = re.compile(COMMA_NUMBER), re.compile(NUMBER)
_ANY_NUMBER = re.compile(f"{NUMBER}|{COMMA_NUMBER}")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""A number such as 1.250, which may be one and a quarter or over a thousand."""
_PADDED = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{2}0")
_SMALL = re.compile(r"[+-]?[1-9][0-9]{0,2}")


def with_decimal_points(
    frame: "DataFrame", decimal: str | None, delimiter: str, file: str
) -> tuple["DataFrame", str | None]:
    """`frame` with its numbers respelt, and the decimal mark: as given, as found, or `None` if none shows."""
    if decimal == ".":
        return frame, decimal
    step = len(frame) // max(_CELLS_SAMPLED // frame.shape[1], _FEWEST_SAMPLED) | 1
    if decimal is None and delimiter != ";":
        # Here a comma may as well part a list of ids. The block that wants numbers asks for `decimal`.
        _refuse_grouping_points(frame, step, file)
        return frame, "."
    numbers = dict(_numbers_by_column(frame, step))
    places: Iterable[int] = range(frame.shape[1])
    if decimal is None:
        if step > 1 and not any(
            _has_plain_point(cell) or _has_plain_comma(cell) for cells in numbers.values() for cell in cells
        ):
            numbers = dict(_numbers_by_column(frame, 1))
        decimal, places = _mark_between_semicolons(frame, numbers, file), numbers
    if decimal != ",":
        return frame, decimal
    pointed = {
        at for at, cells in numbers.items() if "," not in "".join(cells) and any(map(_has_plain_point, cells))
    }
    return _respelt(frame, [place for place in places if place not in pointed]), decimal


def _respelt(frame: "DataFrame", places: list[int]) -> "DataFrame":
    import pandas as pd

    columns, count = [column for _, column in frame.items()], len(frame)
    # Many columns go at a time, because each call costs more than a short column does.
    step = max(_CELLS_PER_CHUNK // count, 1)
    for some in (places[start : start + step] for start in range(0, len(places), step)):
        cells = pd.concat([columns[place] for place in some], ignore_index=True)
        bare = cells.str.strip()
        pointed = bare.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
        cells = pointed.where(bare.str.fullmatch(COMMA_NUMBER), cells)
        for at, place in enumerate(some):
            columns[place] = pd.Series(cells.array[at * count : (at + 1) * count], frame.index, copy=False)
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(frame.columns, axis=1)


def _numbers_by_column(frame: "DataFrame", step: int) -> Iterator[tuple[int, list[str]]]:
    """Each column of numbers: its position, and those in every `step`th row that have a point or a comma."""
    for place, (_, column) in enumerate(frame.items()):
        marked: list[str] = []
        numbers = words = 0
        for cell in map(str.strip, column.array[::step].unique().tolist()):
            if cell.isdecimal() or _ANY_NUMBER.fullmatch(cell):
                numbers += 1
                if "." in cell or "," in cell:
                    marked.append(cell)
            elif not is_gap(cell):
                words += 1
                # Beside `1,2,3`, the cell `1,2` is a list too.
                if words > _FEW_WORDS + numbers // 10 or cell.replace(",", "").isdecimal():
                    break
        else:
            if numbers >= words:
                yield place, marked


def _mark_between_semicolons(frame: "DataFrame", numbers: dict[int, list[str]], file: str) -> str | None:
    has_comma = any(_has_plain_comma(cell) for cells in numbers.values() for cell in cells)
    pointed = {place for place, cells in numbers.items() if any(map(_has_plain_point, cells))}
    for place, cells in numbers.items():
        if place in pointed:
            continue
        # One plain number settles the file, unless another column has the other mark.
        is_open = has_comma == bool(pointed) and not any(map(_has_plain_comma, cells))
        if is_open and (either := next(filter(_EITHER.fullmatch, cells), None)):
            raise _unclear(frame, place, either, file)
    return "," if has_comma else "." if pointed else None


def _refuse_grouping_points(frame: "DataFrame", step: int, file: str) -> None:
    """Whatever writes twenty and a half as 20.500 does not write 800 without a point."""
    sampled = {}
    for place, cells in _numbers_by_column(frame, step):
        if any(map(_has_plain_point, cells)):
            return
        sampled[place] = cells
    for place, cells in sampled.items():
        if padded := next((cell for cell in cells if _PADDED.fullmatch(cell)), None):
            every: Iterable[Any] = frame.iloc[:, place].unique().tolist()
            if any(map(_SMALL.fullmatch, every)) and not any(map(_has_plain_point, every)):
                raise _unclear(frame, place, padded, file)


def _has_plain_comma(cell: str) -> bool:
    return "," in cell and not _EITHER.fullmatch(cell)


def _has_plain_point(cell: str) -> bool:
    return "." in cell and not _COMMA_NUMBER.fullmatch(cell) and _NUMBER.fullmatch(cell) is not None


def _unclear(frame: "DataFrame", place: int, cell: str, file: str) -> DataError:
    line = (frame.iloc[:, place].str.strip() == cell).idxmax()
    mark = "," if "," in cell else "."
    grouped = 'pass decimal=","' if mark == "." else "save the numbers without thousands separators"
    return DataError(
        f"{file}, line {line}: {excerpt(cell)} in the column {excerpt(frame.columns[place])} could be a fraction "
        f'or have its thousands grouped.\nIf it means {float(cell.replace(",", "."))}, pass decimal="{mark}". '
        f"If it means {cell.replace(mark, '')}, {grouped}."
    )
