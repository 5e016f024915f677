"""Gathers the problems that a build raises or warns of, as findings."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from blocks.api.findings import Finding, Severity
from blocks.core.errors import DataError, DataWarning, Problem, unabridged
from blocks.pipeline.binding import BuildLog


class Problems:
    """What the library would have told a user: each error as a fault and each warning as a note, once."""

    def __init__(self) -> None:
        self.log = BuildLog()
        """For the builds that run within `caught`."""
        self._caught: list[tuple[Severity, Problem]] = []

    @contextmanager
    def caught(self) -> Iterator[None]:
        """A `DataError` ends the block, and goes no further."""
        with unabridged(), warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always", DataWarning)
            try:
                yield
            except DataError as error:
                # The error that no row is left only goes on to tell the refusal that took them.
                if not any(other in self.log.refusals for _, other in error.problem.further):
                    self._caught.append(("fault", error.problem))
        for each in given:
            if isinstance(each.message, DataWarning):
                self._caught.append(("note", each.message.problem))
            else:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)

    def findings(self, is_told: Callable[[Problem], bool] = lambda problem: False) -> list[Finding]:
        """`is_told` picks the warnings that other findings tell more fully."""
        notes = [each for each in map(Problem.of, self.log.warnings) if not is_told(each)]
        found = [Finding.of(*each) for each in self._caught] + [Finding.of("note", each) for each in notes]
        # A reader that is asked to skip warns of what it refused before, under the same headline.
        distinct: dict[tuple[str, ...], Finding] = {}
        for finding in found:
            distinct.setdefault((finding.headline, *(each.text for each in finding.cases)), finding)
        return [*(Finding.of("fault", each) for each in self.log.refusals), *distinct.values()]
