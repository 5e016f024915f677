"""Classes: their balance in each split, and their names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blocks.core.errors import counted, excerpt, listing
from blocks.core.types import Ints
from blocks.core.vocab import NA
from blocks.inspection.check.arrays import gathered
from blocks.inspection.check.findings import Chart, spread
from blocks.inspection.check.names import look_alikes
from blocks.inspection.check.subject import Subject, Survey, keys_of
from blocks.sources.annotations import bounds_of

_FEW = 5
_LOPSIDED = 10


def inspect_one(subject: Subject) -> Survey:
    ids, vocab = subject.joined(lambda part: part.column.classes), subject.encoder.vocabulary
    survey = Survey(subject, ids.astype(np.uint64) + 1, lambda row: str(vocab[ids[row]]))
    counts = tally(survey, vocab, ids, np.arange(len(ids)), "row")
    first = subject.parts[0]
    runs = 1 + np.count_nonzero(np.diff(subject.column.classes))
    if len(used := counts[counts > 0]) == 1:
        survey.find(
            "note", f"every row has the class {excerpt(vocab[ids[0]])}", (), "Check the labels' source."
        )
    elif used.max() >= _LOPSIDED * used.min():
        ends = [f"{excerpt(vocab[int((counts == n).argmax())])}: {n}" for n in (used.max(), used.min())]
        fix = 'Accuracy flatters a model on such data. weights="balanced" draws each class equally often.'
        survey.find("note", f"the largest class is {used.max() // used.min()} times the smallest", ends, fix)
    if first.cells.rows.file and 1 < runs <= len(used) <= len(first.cells) / _FEW:
        fix = "A random split and shuffle=True are unaffected. A split by position would miss whole classes."
        survey.find("note", "the rows are grouped by class", (), fix)
    return survey


def inspect_several(subject: Subject) -> Survey:
    labels = [np.flatnonzero(row) for row in gathered(subject)]
    counts = np.array([len(row) for row in labels])
    survey = survey_of_lists(subject, np.concatenate(labels), counts, "label")
    survey.facts |= {"Labels per row": spread(counts), "Rows with no label": str((counts == 0).sum())}
    return survey


def survey_of_lists(subject: Subject, ids: Ints, counts: Ints, unit: str) -> Survey:
    """For a block whose rows have `counts` of `ids` each."""
    vocab, bounds = subject.encoder.vocabulary, bounds_of(counts)

    def of_row(row: int) -> Ints:
        return np.sort(ids[bounds[row] : bounds[row + 1]])

    survey = Survey(
        subject,
        keys_of(map(of_row, range(len(counts)))),
        lambda row: listing(vocab[np.unique(of_row(row))], 3) or "no label",
    )
    tally(survey, vocab, ids, np.repeat(np.arange(len(counts)), counts), unit)
    return survey


def tally(survey: Survey, names: Sequence[Any], ids: Ints, rows: Ints, unit: str) -> Ints:
    """Chart the classes by split, note the rare and the look-alike, and give each one's count."""
    subject = survey.subject
    series = {
        split: np.bincount(ids[(subject.splits == split)[rows]], minlength=len(names))
        for split in subject.split_names
    }
    counts: Ints = np.sum(list(series.values()), axis=0)
    order = [
        each for each in np.argsort(-counts, kind="stable").tolist() if names[each] != NA or counts[each]
    ]
    bars = {split: own[order].tolist() for split, own in series.items()}
    survey.facts["Classes"] = str(len(order))
    survey.charts.append(Chart(f"{unit.capitalize()}s per class", [str(names[each]) for each in order], bars))

    def describe(each: int) -> str:
        return f"{excerpt(names[each])} ({counted(counts[each], unit)})"

    # In a set so small that every class is rare, none stands out.
    if counts.max() >= 2 * _FEW and (rare := [each for each in order if counts[each] < _FEW]):
        headline = f"{counted(len(rare), 'class', 'classes')} with fewer than {_FEW} {unit}s"
        survey.find("note", headline, map(describe, rare), "Add examples, or merge or remove these classes.")
    if groups := look_alikes(list(map(str, names)), counts.tolist()):
        cases = (" and ".join(map(describe, group)) for group in groups)
        survey.find(
            "note", "some class names are nearly the same", cases, "If they mean the same, merge them."
        )
    return counts
