"""Rows that sum up the others, as people add them below a spreadsheet's table."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from blocks.core.errors import Problem, counted, excerpt, report
from blocks.core.types import Array
from blocks.sources.cells import DRESSED_NUMBER, is_gap

if TYPE_CHECKING:
    from pandas import DataFrame

_SUMS = (
    r"(?:sub-?)?total(?:s|e|es|i)?|sums?|(?:gesamt|zwischen|end)?summe|(?:ins)?gesamt|(?:gesamt|teil)ergebnis"
    r"|somme|suma|soma|somma|summa|totaal|totalt|razem|celkem|toplam|итого|всего|сумма|合计|总计|合計|総計|小计|小計|합계"
)
_OTHERS = (
    r"averages?|avg|mean|median|min|max|minimum|maximum|count|overall|std|stdev|durchschnitt|mittelwert|anzahl|ø"
    r"|moyenne|promedio|media|média|gemiddelde|среднее|平均值?|평균"
)
_SUM = re.compile(rf"(?:\S+ )?(?:{_SUMS})(?: \S+){{0,2}}", re.IGNORECASE)
_BARE = re.compile(rf"(?:grand )?(?:{_SUMS}|{_OTHERS})", re.IGNORECASE)
_OTHER = re.compile(rf"(?:overall )?(?:{_OTHERS})(?: \S+)?", re.IGNORECASE)
_STATISTICS: dict[str, Callable[[Array], float]] = {
    "min": np.min,
    "max": np.max,
    "median": np.median,
    "count": len,
    "anzahl": len,
    "std": lambda values: values.std(ddof=int(len(values) > 1)),
}
_NUMBER = re.compile(DRESSED_NUMBER)
_COLUMNS_JUDGED = 30
_ROWS_GLANCED_AT = 200
_MOST_SUMMARIES = 10
_LONGEST_WORD = 40
_FEWEST_ADDED = 5
_FEWEST_AVERAGED = 10


def summary_rows(frame: "DataFrame") -> tuple[list[int], dict[int, str]]:
    """The lines of the rows that plainly sum up the others; and by line, the rows that only seem to.

    A row is plain if a word such as `Total` says so and its numbers bear that out.
    """
    if len(frame) < 2:
        return [], {}
    table = _Table(frame.iloc[:, :_COLUMNS_JUDGED])
    end = len(frame)
    while end > max(len(frame) - _MOST_SUMMARIES, 1) and _word_in(table.row(end - 1)):
        end -= 1
    if end == len(frame):
        last = [end - 1] if table.sums_without_a_word(end - 1) else []
        return [], table.described([*table.sums_among_samples(), *last])
    named = table.named_rows(end)
    samples = np.setdiff1d(np.arange(end), named)
    starts = [0, *(at + 1 for at in named)]
    parts = [at for at, start in zip(named, starts, strict=False) if table.adds_up(at, np.arange(start, at))]
    # Where the word names many rows that are no sums, it is a value like any other.
    rest = samples if 2 * len(parts) > len(named) else np.arange(end)
    parts = parts if len(rest) < end else []
    last_part = np.arange(starts[-1] if parts else 0, end)
    plain, likely = [], []
    for at in range(end, len(frame)):
        if table.adds_up(at, rest) or (parts and table.adds_up(at, last_part)):
            plain.append(at)
        elif plain or table.stands_out(at, rest):
            likely.append(at)
    if parts or (named and table.has_its_word_above(end, named) and plain):
        return [], table.described([*parts, *plain, *likely])
    return frame.index[plain].tolist(), table.described(likely)


def summaries_report(rows: Mapping[int, str], file: str) -> Problem:
    return report(
        f"{file} has {counted(len(rows), 'row')} that may be totals or averages, and no samples.",
        list(rows),
        "Delete them. If the last row is a sample, move it further up; or read the file with pandas, for from_df.",
        lambda line: f"line {line}: {rows[line]}",
    )


@cache
def _spelt_sums() -> list[str]:
    """Whole cells, since looking one up is quick enough for every row of every file, and a pattern is not."""
    words = [*filter(str.isalpha, _SUMS.split("|")), "total", "totals", "subtotal", "sum", "summe", "gesamt"]
    cases = (str.lower, str.upper, str.title, str.capitalize)
    return [case(word) + end for word in (*words, "grand total") for case in cases for end in ("", ":")]


def _word_in(row: Sequence[str]) -> str | None:
    """The word that calls a row a summary, if little else but numbers stands beside it."""
    words = [cell for cell in row if not is_gap(cell) and not _NUMBER.fullmatch(cell)]
    if not 0 < len(words) <= 2 or not any(map(_NUMBER.fullmatch, row)):
        return None
    bare = (word.strip(" :.*()") for word in words if len(word) <= _LONGEST_WORD)
    return next((word for word in bare if _SUM.fullmatch(word) or _OTHER.fullmatch(word)), None)


def _value(cell: str) -> tuple[float, float]:
    """A number, and how far its rounding may have moved it."""
    digits = re.sub(r"[^0-9.eE+-]", "", cell.replace("\u2212", "-"))
    try:
        return float(digits), 0.5 * 10.0 ** -len(digits.partition(".")[2]) + 1e-9 * abs(float(digits))
    except ValueError:
        return np.nan, 0.0


class _Table:
    def __init__(self, frame: "DataFrame") -> None:
        self.frame = frame
        self.row = cache(self._row)
        self.numbers = cache(self._numbers)

    def described(self, rows: Sequence[int]) -> dict[int, str]:
        shown = {int(self.frame.index[at]): " ".join(self.row(at)).strip() for at in sorted(rows)}
        return {line: f"seems to sum up other rows: {excerpt(row)}" for line, row in shown.items()}

    def named_rows(self, end: int) -> list[int]:
        """The rows before `end` that have a word for a sum in the column in which the row `end` has its word."""
        column = self.frame.iloc[:end, self._place_of_word(end)]
        word = _word_in(self.row(end))
        distinct = (cell for cell in column.unique().tolist() if len(cell) <= _LONGEST_WORD)
        alike = [cell for cell in distinct if (bare := cell.strip(" :.*()")) == word or _SUM.fullmatch(bare)]
        return [int(at) for at in np.flatnonzero(column.isin(alike))[:_ROWS_GLANCED_AT]]

    def sums_among_samples(self) -> list[int]:
        """The totals above a table, above its footnotes, or between files that were joined."""
        if not any(map(_NUMBER.fullmatch, self.row(len(self.frame) // 2)[1:])):
            return []
        found = np.flatnonzero(self.frame.iloc[:, 0].isin(_spelt_sums()))
        if not 0 < len(found) <= _ROWS_GLANCED_AT:
            return []
        named = [at for at in found.tolist() if _word_in(self.row(at))]
        samples = np.setdiff1d(np.arange(len(self.frame)), named)
        runs = np.split(samples, np.searchsorted(samples, named))
        sums = [
            at
            for at, above, below in zip(named, runs, runs[1:], strict=False)
            if any(self.adds_up(at, rows) and self._is_beyond(at, rows) for rows in (above, below, samples))
        ]
        return sums if 2 * len(sums) > len(found) else []

    def has_its_word_above(self, at: int, named: Sequence[int]) -> bool:
        place = self._place_of_word(at)
        return any(self.row(each)[place] == self.row(at)[place] for each in named)

    def adds_up(self, at: int, rows: Array) -> bool:
        """Whether each number of a row is what its word says of `rows`, and not just by chance."""
        word = _word_in(self.row(at)) or ""
        is_sum = _SUM.fullmatch(word) is not None
        named = (each for start, each in _STATISTICS.items() if word.casefold().startswith(start))
        meant: list[Callable[[Array], float]] = [np.sum, len] if is_sum else [next(named, np.mean)]
        telling = 0
        for place, value, slack in self._values(at):
            above = self._above(place, rows)
            fits = [each(above) for each in meant] if len(above) else [len(rows)]
            if any(abs(value - each) <= slack for each in fits):
                telling += 1 if value in above else 2
            # Among totals, a column of prices or shares gets its mean.
            elif not (is_sum and len(above) and abs(value - above.mean()) <= slack):
                return False
        is_called_so = _BARE.fullmatch(word) is not None or self._is_beyond(at, rows)
        return len(rows) > 1 and telling > (1 if is_called_so else 2)

    def stands_out(self, at: int, rows: Array) -> bool:
        """Whether a row with a word for a summary is unlike a sample. `Total` is also a firm, `Average` a review."""
        row, place = self.row(at), self._place_of_word(at)
        word, above = _word_in(row) or "", self.frame.iloc[rows]
        if (above.iloc[:, place] == row[place]).any():
            return False
        glance = above.iloc[-_ROWS_GLANCED_AT:]
        is_sparse = any(not cell and (glance.iloc[:, each] != "").all() for each, cell in enumerate(row))
        is_among_texts = glance.iloc[:, place].str.contains(" ", regex=False).mean() > 0.5
        is_alone = sum(not is_gap(cell) and not _NUMBER.fullmatch(cell) for cell in row) == 1
        if not (is_alone and (_BARE.fullmatch(word) or is_sparse or not is_among_texts)):
            return False
        is_name_too = word.casefold() in ("max", "min", "media")
        is_mean = re.fullmatch(_OTHERS, word, re.IGNORECASE) and not is_name_too
        is_bare = _BARE.fullmatch(word) is not None
        return is_sparse or (is_bare and self._is_beyond(at, rows)) or bool(is_mean and not is_among_texts)

    def sums_without_a_word(self, at: int) -> bool:
        """Whether a row's numbers are the sums, or the means, of all above: under a blank, or in any language."""
        glance = self.frame.iloc[max(at - _ROWS_GLANCED_AT, 0) : at]
        values, sums, means = self._values(at), 0, 0
        for place, value, slack in values:
            # Most last rows are told from a summary without a pass over the table.
            cell, column = self.row(at)[place], glance.iloc[:, place].tolist()
            if cell in column and len(values) < 2:
                return False
            above = self._above(place, np.arange(at)) if self._may_sum_up(value, column) else np.empty(0)
            if np.count_nonzero(above) >= _FEWEST_ADDED and abs(value - above.sum()) <= slack:
                sums += abs(value) > np.abs(above).max()
            elif len(above) >= _FEWEST_AVERAGED and abs(value - above.mean()) <= slack:
                means += value not in above and slack < above.std() / 50
            else:
                return False
        return sums > 0 or (means > 1 and len(values) < len(self.row(at)))

    def _may_sum_up(self, value: float, cells: Sequence[str]) -> bool:
        near = [number for cell in cells if _NUMBER.fullmatch(cell) and (number := _value(cell)[0]) == number]
        is_short = len(self.frame) <= _ROWS_GLANCED_AT
        return bool(near) and (is_short or abs(value) >= abs(sum(near)) or min(near) < value < max(near))

    def _is_beyond(self, at: int, rows: Array) -> bool:
        """Whether a number of the row is far larger than all above it, or stands below words."""
        for place, value, _ in self._values(at):
            above = np.abs(self._above(place, rows))
            if not len(above) or abs(value) > 1.4 * above.max():
                return True
        return False

    def _above(self, place: int, rows: Array) -> Array:
        numbers: Array = self.numbers(place)[rows]
        return numbers[np.isfinite(numbers)]

    def _values(self, at: int) -> list[tuple[int, float, float]]:
        return [(place, *_value(cell)) for place, cell in enumerate(self.row(at)) if _NUMBER.fullmatch(cell)]

    def _place_of_word(self, at: int) -> int:
        word = _word_in(self.row(at))
        return next(place for place, cell in enumerate(self.row(at)) if cell.strip(" :.*()") == word)

    def _row(self, at: int) -> list[str]:
        return [cell.strip() for cell in self.frame.iloc[at].tolist()]

    def _numbers(self, place: int) -> Array:
        import pandas as pd

        codes, distinct = pd.factorize(self.frame.iloc[:, place])
        bare = pd.Series(distinct).str.replace("[$€£¥%,' \xa0\u202f]", "", regex=True)
        numbers: Array = pd.to_numeric(bare, errors="coerce").to_numpy(np.float64, na_value=np.nan)[codes]
        return numbers
