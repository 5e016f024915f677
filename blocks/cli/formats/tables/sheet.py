"""One CSV file, with what the command line says of it; and a way to read it as one kind of data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blocks.api.findings import Finding
from blocks.cli.arguments import Given, WrongCall, flag
from blocks.cli.formats.tables import columns
from blocks.cli.plan import Call
from blocks.core.errors import DataError, counted, listing
from blocks.factories.columns import decimal_for
from blocks.factories.tabular import TabularDataLoaders
from blocks.formats.csv import find_column, read_table
from blocks.io.text import decoded

if TYPE_CHECKING:
    from pandas import DataFrame

_READING = ("delimiter", "header", "encoding", "quoting")


@dataclass(frozen=True)
class Sheet:
    """A CSV file, and what the command line says about it."""

    file: Path
    given: Given
    others: Sequence["Sheet"] = ()
    """The tables of the other splits."""

    @cached_property
    def table(self) -> "DataFrame":
        return read_table(self.file, **self.options)

    def loaded_table(self, train: "Sheet", call: Call) -> "DataFrame":
        """With its numbers respelt as the factory `call`, which reads `train`, respells those of new rows."""
        decimal = call.keywords.get("decimal")
        if call.function != TabularDataLoaders.from_csv:
            decimal = decimal_for(decimal, call.keywords | self.given.keywords("y_block"))
        if decimal is None:
            decimal = dict(read_table(train.file, **self.options, decimal=None).attrs["origin"].options)[
                "decimal"
            ]
        return self.table if decimal == "." else read_table(self.file, **self.options, decimal=decimal)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which a factory reads it."""
        return self.given.keywords(*_READING)

    @property
    def description(self) -> str:
        totals = self.table.attrs["totals"]
        oddities = {
            f"the totals on line {listing(totals)} are left out": bool(totals),
            "no header": self._is_headless,
            "a space after each separator": self._is_spaced,
            "CRLF line ends": self._first_line.endswith("\r\n"),
        }
        size = f"{counted(len(self.table), 'row')}, {counted(self.table.shape[1], 'column')}"
        return "; ".join([self.file.name, size, *(text for text, holds in oddities.items() if holds)])

    @cached_property
    def roots(self) -> list[Path]:
        return [self.given.take("images")] if "images" in self.given else columns.folders_near(self.file)

    @cached_property
    def image_column(self) -> Any:
        return self.column("image_col", lambda: columns.image_column(self.table, self.roots))

    @cached_property
    def split_column(self) -> Any:
        return self.column("valid_col", lambda: columns.split_column(self.table))

    def column(self, option: str, guess: Callable[[], Any]) -> Any:
        return self._found(option, self.given.take(option)) if option in self.given else guess()

    def labels(self, guess: Callable[[], list[Any]]) -> list[Any]:
        return [self._found("label_col", key) for key in self.given.take("label_col", ())] or guess()

    def rest(self, *taken: Any) -> list[Any]:
        return [name for name in self.table.columns if name not in (*taken, self.split_column)]

    @property
    def _is_headless(self) -> bool:
        return not isinstance(self.table.columns[0], str)

    @property
    def _is_spaced(self) -> bool:
        marks = self.options.get("delimiter") or ",;|\t"
        spaced = max(self._first_line.count(f"{mark} ") for mark in marks)
        return bool(spaced >= self.table.shape[1] - 1 > 0)

    @cached_property
    def _first_line(self) -> str:
        line, end, _ = decoded(self.file.read_bytes(), self.options.get("encoding", "utf-8")).partition("\n")
        return line + end

    def _found(self, option: str, key: Any) -> Any:
        try:
            # A column may be called 2024.
            return find_column(self.table, str(key) if str(key) in self.table.columns else key, flag(option))
        except DataError as error:
            raise WrongCall(str(error)) from error


@dataclass(frozen=True)
class Reading:
    """A sheet as one kind of data."""

    kind: str
    call: Call
    labels: list[Any]
    facts: dict[str, str]
    findings: Sequence[Finding] = ()
    suits: Callable[[Sheet], bool] = lambda other: True
    """Whether another split's file can be read in the same way."""
