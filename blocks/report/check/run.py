"""The steps of a check: build without the bad rows, inspect each block, and compare the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from blocks.api.findings import BlockData, BlockReport, Case, Contents, Finding
from blocks.core.options import LoaderOptions
from blocks.core.types import Array
from blocks.pipeline.binding import Attempt, BuildLog
from blocks.pipeline.build import Declaration, bind_new, bind_splits, refit, split_rows
from blocks.pipeline.dataset import Dataset
from blocks.report.check.comparing import duplicates, giveaways
from blocks.report.check.messages import Problems
from blocks.report.check.report import Report
from blocks.report.check.samples import samples
from blocks.report.summary import first_batch

_TRIAL_ROWS = 4

Others = Mapping[str, tuple[Any, bool]]
"""More splits, to be read as by `test_dl`: by name, the items and whether they have labels."""


def check(recipe: Declaration, source: Any, workers: int | None = None) -> Report:
    return Report(examine(recipe, source, workers, {}))


def examine(recipe: Declaration, source: Any, workers: int | None, others: Others) -> Contents:
    options = LoaderOptions(on_error="skip", cache=False, num_workers=workers)
    problems, train = Problems(), None
    log = problems.log
    with problems.caught():
        train = bind_splits(*split_rows(recipe, source, options), options, log)[0]
    attempts = list(zip(log.attempts, ("train", "test"), strict=False))
    refused = set(others)
    if train is not None:
        for name, (items, labelled) in others.items():
            earlier = len(log.attempts)
            with problems.caught():
                _bind_other(train, items, labelled, options, log)
                refused.remove(name)
            attempts += [(each, name) for each in log.attempts[earlier:]]

    surveys = [subject.encoder.survey(subject) for subject in _subjects(attempts)]
    findings = problems.findings(lambda warning: any(each.has_told(warning) for each in surveys))
    findings += [finding for survey in surveys for finding in survey.findings]
    if len(surveys) >= recipe.n_inp:
        inputs, targets = surveys[: recipe.n_inp], surveys[recipe.n_inp :]
        findings += [*duplicates(inputs, targets), *giveaways(inputs, targets)]
    if train is None and log.attempts:
        findings.append(cut_short(log.attempts[-1].at))
    elif train is not None and not any(each.severity == "fault" for each in findings):
        findings += _try_transforms(train, options)
    return Contents(
        splits=_split_sizes(surveys),
        findings=findings,
        sections=[each.section for each in surveys],
        samples=samples(surveys),
        legend={name: colour for each in surveys for name, colour in each.legend.items()},
        refused_splits=frozenset(refused),
    )


def cut_short(obstacle: str) -> Finding:
    fix = "There may be more to find. Check again once it loads."
    return Finding("note", f"The check could not get past {obstacle}.", (), fix)


def _bind_other(train: Dataset, items: Any, labelled: bool, options: LoaderOptions, log: BuildLog) -> None:
    pipeline = train.pipeline
    reading, rows = pipeline.reading.for_new(items, len(pipeline.encoders) if labelled else pipeline.n_inp)
    bind_new(pipeline, reading, rows, options, log)


def _split_sizes(surveys: Sequence[BlockReport]) -> dict[str, int]:
    return {name: int(rows.sum()) for each in surveys[:1] for name, rows in each.data.by_split.items()}


def _subjects(attempts: Sequence[tuple[Attempt, str]]) -> Iterator[BlockData]:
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
