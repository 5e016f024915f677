"""The steps of a check: build without the bad rows, gather the problems, survey each block and compare the rows."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from blocks.api.cells import SKIP_ADVICE
from blocks.api.findings import UNREAD, BlockData, BlockReport, Case, Contents, Finding, Severity
from blocks.core.errors import DataError, DataWarning, Problem, unabridged
from blocks.core.options import LoaderOptions
from blocks.core.types import Array
from blocks.pipeline.binding import Attempt, BuildLog
from blocks.pipeline.build import bind_new, bind_splits, refit, split_rows
from blocks.pipeline.dataset import Dataset
from blocks.pipeline.declaration import Declaration
from blocks.report.check.report import Report
from blocks.report.check.rows import duplicates, giveaways, samples
from blocks.report.summary import first_batch


class Problems:
    """What the library would have told a user: each error as a fault and each warning as a note, once."""

    def __init__(self) -> None:
        self.log = BuildLog()
        """For the builds that run within `caught`."""
        self._caught: list[tuple[Severity, Problem]] = []
        self._leaves_no_row = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        """A `DataError` ends the block, and goes no further."""
        with unabridged(), warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always", DataWarning)
            try:
                yield
            except DataError as error:
                # The error that no row is left only goes on to tell the refusal that took them.
                if any(other in self.log.refusals for _, other in error.problem.further):
                    self._leaves_no_row = True
                else:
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
        refusals = [Finding.of("fault", each) for each in self.log.refusals]
        if self._leaves_no_row:
            refusals = [replace(each, fix=each.fix.replace(SKIP_ADVICE, "").strip()) for each in refusals]
        return [*refusals, *distinct.values()]


_TRIAL_ROWS = 4

Others = Mapping[str, tuple[object, bool]]
"""More splits, to be read as by `test_dl`: by name, the items and whether they have labels."""


def check(declaration: Declaration, source: object, workers: int | None = None) -> Report:
    return Report(examine(declaration, source, workers, {}))


def examine(
    declaration: Declaration,
    source: object,
    workers: int | None,
    others: Others,
    *,
    has_skipped: bool = False,
) -> Contents:
    """`has_skipped` says that rows were left out while `source` was read."""
    options = LoaderOptions(on_error="skip", cache=False, num_workers=workers)
    problems, train = Problems(), None
    log = problems.log
    with problems.caught():
        train = bind_splits(*split_rows(declaration, source, options), options, log)[0]
    attempts = list(zip(log.attempts, ("train", "test"), strict=False))
    refused = set(others)
    if train is not None:
        for name, (items, labelled) in others.items():
            earlier = len(log.attempts)
            with problems.caught():
                _bind_other(train, items, labelled, options, log)
                refused.remove(name)
            attempts += [(each, name) for each in log.attempts[earlier:]]

    reports = [data.encoder.survey(data) for data in _block_data(attempts)]
    findings = problems.findings(lambda warning: any(each.has_told(warning) for each in reports))
    findings += [finding for report in reports for finding in report.findings]
    if len(reports) >= declaration.n_inp:
        inputs, targets = reports[: declaration.n_inp], reports[declaration.n_inp :]
        findings += [*duplicates(inputs, targets), *giveaways(inputs, targets)]
    if train is None and log.attempts:
        findings.append(cut_short(log.attempts[-1].at))
    elif train is not None and not any(each.severity == "fault" for each in findings):
        findings += _try_transforms(train, options)
    has_bad_rows = has_skipped or bool(log.refusals) or any((each.keys == UNREAD).any() for each in reports)
    return Contents(
        splits=_split_sizes(reports),
        findings=findings,
        sections=[each.section for each in reports],
        samples=samples(reports),
        legend={name: colour for each in reports for name, colour in each.legend.items()},
        refused_splits=frozenset(refused),
        # Skipping is no advice where nothing loads even so.
        needs_skipping=has_bad_rows and train is not None,
    )


def cut_short(obstacle: str) -> Finding:
    fix = "There may be more to find. Check again once it loads."
    return Finding("note", f"The check could not get past {obstacle}.", (), fix)


def _bind_other(train: Dataset, items: object, labelled: bool, options: LoaderOptions, log: BuildLog) -> None:
    pipeline = train.pipeline
    reading, rows = pipeline.reading.for_new(items, len(pipeline.encoders) if labelled else pipeline.n_inp)
    bind_new(pipeline, reading, rows, options, log)


def _split_sizes(reports: Sequence[BlockReport]) -> dict[str, int]:
    return {name: int(rows.sum()) for each in reports[:1] for name, rows in each.data.by_split.items()}


def _block_data(attempts: Sequence[tuple[Attempt, str]]) -> Iterator[BlockData]:
    # Splits without labels go last, so that a row has the same number in every block.
    ordered = sorted(attempts, key=lambda pair: -len(pair[0].encoded))
    for block in range(len(ordered[0][0].encoded) if ordered else 0):
        parts = [(each.encoded[block], name) for each, name in ordered if block < len(each.encoded)]
        splits = [_split_names(len(part.cells), part.cells.splits, name) for part, name in parts]
        yield BlockData([part for part, _ in parts], np.concatenate(splits))


def _split_names(count: int, splits: Mapping[str, Array], default: str) -> Array:
    names = np.full(count, default, "U5")
    for name, rows in splits.items():
        names[rows] = name
    return names


def _try_transforms(train: Dataset, options: LoaderOptions) -> list[Finding]:
    try:
        first_batch(refit([replace(train, on_error="raise")], train.pipeline, options)[0], _TRIAL_ROWS)
    except Exception as error:
        lines = [*f"{type(error).__name__}: {error}".split("\n"), *getattr(error, "__notes__", ())]
        fix = "DataBlock.summary shows the step that fails."
        return [Finding("fault", "The first batch cannot be made.", list(map(Case, lines)), fix)]
    return []
