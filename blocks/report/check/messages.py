"""Turns the errors and warnings of a build into findings."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from blocks.api.cells import AMONG_ROWS_THAT
from blocks.api.findings import Case, Finding, Severity
from blocks.api.survey import located
from blocks.core.errors import DataError, DataWarning, excerpt, unabridged
from blocks.pipeline.binding import Remarks

_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z][a-z]* [a-z`])")


class Messages:
    """What the library would have told a user: each error as a fault and each warning as a note, once."""

    def __init__(self) -> None:
        self.remarks = Remarks()
        """For the builds that run within `caught`."""
        self._said: list[tuple[Severity, str]] = []
        self._listings: dict[str, list[Any]] = {}

    @contextmanager
    def caught(self) -> Iterator[None]:
        """A `DataError` ends the block, and goes no further."""
        with unabridged() as listings, warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always", DataWarning)
            try:
                yield
            except DataError as error:
                self._said.append(("fault", str(error)))
        self._listings |= listings
        for each in given:
            if each.category is DataWarning:
                self._said.append(("note", str(each.message)))
            else:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)

    def findings(self) -> list[Finding]:
        refused = []
        for message, skipped in self.remarks.refusals:
            # A reason ends with the problem that the headline has told already.
            cases = [Case(located(each.item, each.reason.rpartition(AMONG_ROWS_THAT)[0])) for each in skipped]
            refused.append(replace(self._finding("fault", message), cases=cases))
        said = [*self._said, *(("note", each) for each in self.remarks.warnings)]
        # A reader that is asked to skip warns of what it refused before, under the same headline.
        distinct: dict[str, Finding] = {}
        for finding in (self._finding(*each) for each in dict.fromkeys(said)):
            distinct.setdefault(
                "\n".join([finding.headline, *(each.text for each in finding.cases)]), finding
            )
        return [*refused, *(each for each in distinct.values() if not _repeats(each, refused))]

    def _finding(self, severity: Severity, message: str) -> Finding:
        """A message is a headline, indented cases and the fix; or one line, which may list its cases."""
        headline, *lines = (
            message.split("\n") if "\n" in message else _SENTENCE_END.split(message, maxsplit=1)
        )
        cases = [Case(line.strip()) for line in lines if line.startswith("  ")]
        if not cases and len(cut := [text for text in self._listings if text in headline]) == 1:
            cases = [Case(excerpt(value)) for value in self._listings[cut[0]]]
        fix = " ".join(line for line in lines if not line.startswith("  "))
        return Finding(severity, headline, cases, fix)


def _repeats(finding: Finding, refused: Sequence[Finding]) -> bool:
    """The error that no row is left goes on to quote the refusal that took them."""
    return any(finding.fix.startswith(each.headline) for each in refused)
