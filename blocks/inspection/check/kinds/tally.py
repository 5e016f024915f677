"""The classes of any block: their counts in each split, and those that are misspelt, untaught or rare."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blocks.core.errors import counted, excerpt
from blocks.core.types import Ints
from blocks.core.vocab import NA
from blocks.inspection.check.findings import Chart, Severity
from blocks.inspection.check.kinds.names import look_alikes, misspelt
from blocks.inspection.check.subject import Survey

FEW = 5
# Answers that cannot be right spoil a score once they are this share of a split.
_SPOILING_SHARE = 0.01


@dataclass(frozen=True)
class _Counts:
    names: Sequence[Any]
    by_split: dict[str, Ints]
    totals: Ints
    unit: str

    def describe(self, each: int) -> str:
        return f"{excerpt(self.names[each])} ({counted(self.totals[each], self.unit)})"


def tally(
    survey: Survey, names: Sequence[Any], ids: Ints, rows: Ints, unit: str, *, are_words: bool = True
) -> Ints:
    """Chart and doubt the classes `ids`, which are in `rows`, and give each one's count.

    Names that are not words, such as the tags `nnp` and `nnps`, are never called misspelt.
    """
    by_split = {
        split: np.bincount(ids[is_in[rows]], minlength=len(names))
        for split, is_in in survey.subject.by_split.items()
    }
    totals: Ints = np.sum(list(by_split.values()), axis=0)
    counts = _Counts(names, by_split, totals, unit)
    order = [
        each for each in np.argsort(-totals, kind="stable").tolist() if names[each] != NA or totals[each]
    ]
    bars = {split: own[order].tolist() for split, own in by_split.items()}
    survey.facts["Classes"] = str(len(order))
    survey.charts.append(Chart(f"{unit.capitalize()}s per class", [str(names[each]) for each in order], bars))

    # A class is named once, under the likeliest cause.
    is_target = survey.subject.parts[0].cells.is_target
    told = _doubt_names(survey, counts, may_be_fault=is_target and are_words)
    if is_target:
        told |= _doubt_untaught(survey, counts, [each for each in order if each not in told])
    # In a set so small that every class is rare, none stands out.
    if totals.max() >= 2 * FEW and (
        rare := [each for each in order if totals[each] < FEW and each not in told]
    ):
        headline = f"{counted(len(rare), 'class', 'classes')} with fewer than {FEW} {unit}s"
        fix = "Add examples, or merge or remove these classes."
        survey.find("note", headline, map(counts.describe, rare), fix)
    return totals


def _doubt_names(survey: Survey, counts: _Counts, *, may_be_fault: bool) -> set[int]:
    names, totals = list(map(str, counts.names)), counts.totals.tolist()
    wrong: set[int] = set()
    sure, unsure = [], []
    for group in look_alikes(names, totals):
        slips = misspelt(group, names, totals) if may_be_fault else []
        wrong.update(slips)
        sure += [f"{counts.describe(each)} beside {counts.describe(group[0])}" for each in slips]
        if len(rest := [each for each in group if each not in slips]) > 1:
            unsure.append(" and ".join(map(counts.describe, rest)))
    if sure:
        headline = f"{counted(len(sure), 'class name')} spelt in a second way"
        survey.find("fault", headline, sure, "Each spelling would be a class of its own. Use the common one.")
    if unsure:
        survey.find(
            "note", "some class names are nearly the same", unsure, "If they mean the same, merge them."
        )
    return wrong


def _doubt_untaught(survey: Survey, counts: _Counts, classes: list[int]) -> set[int]:
    survey.topics += ["no training example"]
    taught = counts.by_split["train"]
    if untaught := [each for each in classes if counts.totals[each] and not taught[each]]:
        share, split = max(
            (own[untaught].sum() / max(own.sum(), 1), split) for split, own in counts.by_split.items()
        )
        severity: Severity = "fault" if share >= _SPOILING_SHARE else "note"
        survey.find(
            severity,
            f"{counted(len(untaught), 'class', 'classes')} with no training example",
            map(counts.describe, untaught),
            f"No model can get these right, and they are {share:.1%} of the {counts.unit}s in {split}. Give "
            "them examples in training, or remove them.",
        )
    return set(untaught)
