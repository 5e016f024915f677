"""One class for each row, or several."""

import numpy as np

from blocks.api.array_checks import gathered
from blocks.api.findings import spread
from blocks.api.survey import Subject, Survey, keys_of
from blocks.core.errors import excerpt, listing
from blocks.core.types import Ints
from blocks.formats.annotations import bounds_of
from blocks.kinds.labels.tally import FEW, tally

_LOPSIDED = 10


def inspect_one(subject: Subject) -> Survey:
    ids, vocab = subject.joined(lambda part: part.column.classes), subject.encoder.vocabulary
    survey = Survey(subject, "Classes", ids.astype(np.uint64) + 1, lambda row: str(vocab[ids[row]]))
    counts = tally(survey, vocab, ids, np.arange(len(ids)), "row")
    first, used = subject.parts[0], counts[counts > 0]
    runs = 1 + np.count_nonzero(np.diff(subject.column.classes))
    # The rare ones have a finding of their own.
    common = used[used >= FEW]
    if len(used) == 1:
        survey.find(
            "note", f"every row has the class {excerpt(vocab[ids[0]])}", (), "Check the labels' source."
        )
    elif len(common) and (times := common.max() // common.min()) >= _LOPSIDED:
        ends = [f"{excerpt(vocab[int((counts == n).argmax())])}: {n}" for n in (common.max(), common.min())]
        fix = 'Accuracy flatters a model on such data. weights="balanced" draws each class equally often.'
        survey.find("note", f"one class has {times} times the rows of another", ends, fix)
    if first.cells.rows.file and 1 < runs <= len(used) <= len(first.cells) / FEW:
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
        "Classes",
        keys_of(map(of_row, range(len(counts)))),
        lambda row: listing(vocab[np.unique(of_row(row))], 3) or "no label",
    )
    tally(survey, vocab, ids, np.repeat(np.arange(len(counts)), counts), unit)
    return survey
