"""The steps of a check: build without the bad rows, inspect each block, and compare the rows."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from blocks.assembly.binding import Attempt, Remarks
from blocks.assembly.build import Recipe, bind_new, bind_splits, refit
from blocks.assembly.splits import Splits
from blocks.core import spec
from blocks.core.errors import DataError, DataWarning
from blocks.core.options import LoaderOptions
from blocks.core.types import Array
from blocks.dataset import Dataset
from blocks.fields.cells import AMONG_ROWS_THAT
from blocks.fields.tabular.encoder import CATEGORICAL
from blocks.fields.text import TAGS, TEXT
from blocks.inspection.check import arrays, classes, images, spatial, tables, tags, texts
from blocks.inspection.check.comparing import duplicates, samples
from blocks.inspection.check.findings import Case, Contents, Finding, Section
from blocks.inspection.check.report import Report
from blocks.inspection.check.subject import Subject, Survey, located
from blocks.inspection.summary import first_batch
from blocks.sources.rows import Rows

_INSPECTORS: dict[str, Callable[[Subject], Survey]] = {
    spec.IMAGE: images.inspect,
    spec.CATEGORY: classes.inspect_one,
    spec.MULTI_CATEGORY: classes.inspect_several,
    spec.MASK: spatial.inspect_masks,
    spec.POINTS: spatial.inspect_points,
    spec.BOXES: spatial.inspect_boxes,
    spec.BOX_LABELS: spatial.inspect_box_labels,
    TEXT: texts.inspect,
    TAGS: tags.inspect,
    CATEGORICAL: tables.inspect,
}
_TRIAL_ROWS = 4

Others = Mapping[str, tuple[Any, bool]]
"""More splits, to be read as by `test_dl`: by name, the items and whether they have labels."""


def check(recipe: Recipe, source: Any, workers: int | None = None, others: Others | None = None) -> Report:
    options = LoaderOptions(on_error="skip", cache=False, num_workers=workers)
    others = others or {}
    findings: list[Finding] = []
    remarks, datasets = Remarks(), []
    with collecting(findings):
        rows = recipe.reading.collect(source)
        recipe = replace(recipe, reading=recipe.reading.fitted(rows))
        datasets = bind_splits(recipe, rows, Splits.of(recipe.splitter, rows), options, remarks)
    attempts = list(zip(remarks.attempts, ("train", "test"), strict=False))
    for name, (items, labelled) in others.items() if datasets else ():
        reading = replace(
            recipe.reading, getters=recipe.reading.getters[: None if labelled else recipe.n_inp]
        )
        with collecting(findings):
            bind_new(datasets[0]._pipeline, reading, Rows.of(items), options, remarks)
        attempts.append((remarks.attempts[-1], name))
    findings = _with_remarks(findings, remarks)
    if remarks.attempts and not datasets:
        headline = f"The check could not get past {remarks.attempts[-1].at}."
        findings.append(
            Finding("note", headline, (), "There may be more to find. Check again once it loads.")
        )

    surveys = [
        _INSPECTORS.get(subject.encoder.specs[0].kind, arrays.inspect)(subject)
        for subject in _subjects(attempts)
    ]
    findings += [finding for survey in surveys for finding in survey.findings]
    if len(surveys) >= recipe.n_inp:
        findings += duplicates(surveys[: recipe.n_inp], surveys[recipe.n_inp :])
    if datasets and not any(each.severity == "fault" for each in findings):
        findings += _try_transforms(datasets[0], options)
    first = [survey.subject for survey in surveys[:1]]
    return Report(
        Contents(
            splits={name: int((each.splits == name).sum()) for each in first for name in each.split_names},
            findings=findings,
            sections=[Section(each.subject.name, each.facts, each.charts) for each in surveys],
            samples=samples(surveys),
        )
    )


@contextmanager
def collecting(findings: list[Finding]) -> Iterator[None]:
    """Turn a `DataError` into a fault, and each `DataWarning` into a note."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            yield
        except DataError as error:
            findings.append(Finding._of_message("fault", str(error)))
    for each in caught:
        if each.category is DataWarning:
            findings.append(Finding._of_message("note", str(each.message)))
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def _with_remarks(findings: list[Finding], remarks: Remarks) -> list[Finding]:
    refused = []
    for message, skipped in remarks.refusals:
        finding = Finding._of_message("fault", message)
        # A reason ends with the problem that the headline has told already.
        cases = [Case(located(each.item, each.reason.rpartition(AMONG_ROWS_THAT)[0])) for each in skipped]
        refused.append(replace(finding, cases=cases))
    # The error that no row is left only repeats a refusal.
    rest = [each for each in findings if not any(each.fix.startswith(one.headline) for one in refused)]
    return [*refused, *rest, *(Finding._of_message("note", each) for each in dict.fromkeys(remarks.warnings))]


def _subjects(attempts: Sequence[tuple[Attempt, str]]) -> Iterator[Subject]:
    # Splits without labels go last, so that a row has the same number in every block.
    ordered = sorted(attempts, key=lambda pair: -len(pair[0].encoded))
    for block in range(len(ordered[0][0].encoded) if ordered else 0):
        parts = [(each.encoded[block], name) for each, name in ordered if block < len(each.encoded)]
        splits = [_split_names(len(part.cells), part.cells.splits, name) for part, name in parts]
        yield Subject([part for part, _ in parts], np.concatenate(splits))


def _split_names(count: int, splits: Mapping[str, Array], default: str) -> Array:
    names = np.full(count, default, "U5")
    for name, rows in splits.items():
        names[rows] = name
    return names


def _try_transforms(train: Dataset, options: LoaderOptions) -> list[Finding]:
    try:
        first_batch(refit([replace(train, _on_error="raise")], train._pipeline, options)[0], _TRIAL_ROWS)
    except Exception as error:
        lines = [*f"{type(error).__name__}: {error}".split("\n"), *getattr(error, "__notes__", ())]
        fix = "DataBlock.summary shows the step that fails."
        return [Finding("fault", "The first batch cannot be made.", list(map(Case, lines)), fix)]
    return []
