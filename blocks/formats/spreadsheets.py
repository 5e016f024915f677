"""The table in a sheet of an `.xlsx` workbook."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from blocks.core.checks import did_you_mean
from blocks.core.errors import DataError, listing
from blocks.io.text import LINE_ENDING
from blocks.sources.columns import Origin

if TYPE_CHECKING:
    from pandas import DataFrame

# openpyxl tells of neither when it reads a sheet row by row.
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):\1(\d+)"')
_NO_RESULT = re.compile(rb'<c r="([A-Z]+)(\d+)"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_ROWS_PROBED = 100


def read_sheet(
    data: bytes,
    name: str,
    wanted: str | int | None,
    decimal: str | None,
    read_cells: Callable[..., "DataFrame"],
) -> "DataFrame":
    """People give a sheet the titles and totals that they give a CSV file, so `read_cells` gets it as one."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = [each for each in book.worksheets if wanted is not None or each.sheet_state == "visible"]
        for each in sheets:
            # Some programs state a wrong size, past which nothing would be read.
            each.reset_dimensions()
        sheet = _chosen(sheets, wanted, name)
        rows = [list(map(_cell_text, row)) for row in sheet.iter_rows(values_only=True)]
        with sheet._get_source() as source:
            markup = source.read()
        _fill_merged(rows, markup)
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"{name} is damaged, has a password, or is no .xlsx workbook ({error}).") from error
    width = max(map(len, rows), default=0)
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        row + [""] * (width - len(row)) if any(row) else [] for row in rows
    )
    stated: dict[str, Any] = {
        "delimiter": ",",
        "quoting": csv.QUOTE_ALL,
        "decimal": decimal or ".",
    }
    frame = read_cells(text.getvalue(), **stated)
    numbers, line = {}, 1
    for number, row in enumerate(rows, 1):
        numbers[line], line = number, line + 1 + sum(len(LINE_ENDING.findall(cell)) for cell in row)
    origin: Origin = frame.attrs["origin"]
    frame.index = frame.index.map(numbers)
    if unknown := [(at + row).decode() for at, row in _NO_RESULT.findall(markup) if int(row) in frame.index]:
        raise DataError(
            f"{name} has formulas whose results were never worked out, in {listing(unknown, 3)}. Open it in "
            "Excel or LibreOffice and save it, or write the values in their place."
        )
    frame.attrs["origin"] = replace(
        origin,
        options=tuple((dict(origin.options) | {"delimiter": None, "quoting": csv.QUOTE_MINIMAL}).items()),
        ragged={numbers[line]: fault for line, fault in origin.ragged.items()},
    )
    return frame


def _chosen(sheets: Sequence[Any], wanted: str | int | None, name: str) -> Any:
    titles = [each.title for each in sheets]
    if wanted in titles:
        return sheets[titles.index(wanted)]
    if type(wanted) is int and -len(sheets) <= wanted < len(sheets):
        return sheets[wanted]
    if wanted is not None:
        guess = did_you_mean(wanted, titles)
        raise DataError(f"sheet={wanted!r} is not in {name}, which has {listing(titles)}. {guess}".rstrip())
    # A sheet of notes has one cell in each row.
    widths = [
        max(map(_filled, each.iter_rows(max_row=_ROWS_PROBED, values_only=True)), default=0)
        for each in sheets
    ]
    filled = [each for each, width in zip(sheets, widths, strict=True) if width >= min(max(widths), 2)]
    if len(filled) > 1 and any(widths):
        raise DataError(
            f"{name} has tables in the sheets {listing(each.title for each in filled)}. Name the one to read, as "
            f"in sheet={filled[0].title!r}."
        )
    return filled[0]


def _fill_merged(rows: list[list[str]], markup: bytes) -> None:
    """A cell that spans several rows is stored in the first alone."""
    from openpyxl.utils import column_index_from_string

    for letters, first, last in _MERGED_DOWN.findall(markup):
        place, (top, *below) = (
            column_index_from_string(letters.decode()) - 1,
            rows[int(first) - 1 : int(last)] or [[]],
        )
        for row in filter(any, below if place < len(top) else ()):
            row += [""] * (place + 1 - len(row))
            row[place] = top[place]


def _filled(row: Sequence[object]) -> int:
    return sum(cell is not None for cell in row)


def _cell_text(cell: object) -> str:
    text = "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    # Excel stores a carriage return as this escape.
    return text.removesuffix(" 00:00:00") if hasattr(cell, "year") else text.replace("_x000D_", "\r")
