"""What `check` finds in classes: their counts in each split, and those that are misspelt, untaught or rare."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from blocks.api.array_checks import gathered
from blocks.api.findings import BlockData, BlockReport, Chart, Severity, keys_of, spread
from blocks.core.errors import counted, excerpt, listing
from blocks.core.types import Ints
from blocks.core.vocab import NA, Label
from blocks.formats.annotations import bounds_of
from blocks.kinds.labels.classes import UNTAUGHT, Labels
from blocks.kinds.labels.spellings import meant

_LOPSIDED = 10
_SHORTEST_WORD = 3
_SHORTEST_TYPO = 4
_LONGEST_TYPO = 60
_SLIP_SHARE = 0.2
# Only between letters: `1.5` is not `15`, and `A-` is not `A`.
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|[.\s]+$")
_PLURAL = re.compile(r"(?<=[^\W\d_]{3})s$")
_FEW = 5
# Answers that cannot be right spoil a score once they are this share of a split.
_SPOILING_SHARE = 0.01


def inspect_one(data: BlockData) -> BlockReport:
    ids, vocab = data.joined(lambda part: part.column.classes), data.encoder.vocabulary
    report = BlockReport(data, "Classes", ids.astype(np.uint64) + 1, lambda row: str(vocab[ids[row]]))
    counts = tally(report, vocab, ids, np.arange(len(ids)), "row")
    first, used = data.parts[0], counts[counts > 0]
    runs = 1 + np.count_nonzero(np.diff(data.column.classes))
    # The rare ones have a finding of their own.
    common = used[used >= _FEW]
    if len(used) == 1:
        report.find(
            "note", f"every row has the class {excerpt(vocab[ids[0]])}", (), "Check the labels' source."
        )
    elif len(common) and (times := common.max() // common.min()) >= _LOPSIDED:
        ends = [f"{excerpt(vocab[int((counts == n).argmax())])}: {n}" for n in (common.max(), common.min())]
        fix = 'Accuracy flatters a model on such data. weights="balanced" draws each class equally often.'
        report.find("note", f"one class has {times} times the rows of another", ends, fix)
    if first.cells.rows.file and 1 < runs <= len(used) <= len(first.cells) / _FEW:
        fix = "A random split and shuffle=True are unaffected. A split by position would miss whole classes."
        report.find("note", "the rows are grouped by class", (), fix)
    note_respelt(report, _written(data))
    return report


def inspect_several(data: BlockData) -> BlockReport:
    labels = [np.flatnonzero(row) for row in gathered(data)]
    counts = np.array([len(row) for row in labels])
    report = survey_of_lists(data, np.concatenate(labels), counts, "label")
    report.facts |= {"Labels per row": spread(counts), "Rows with no label": str((counts == 0).sum())}
    return report


def survey_of_lists(data: BlockData, ids: Ints, counts: Ints, unit: str) -> BlockReport:
    """For a block whose rows have `counts` of `ids` each."""
    vocab, bounds = data.encoder.vocabulary, bounds_of(counts)

    def of_row(row: int) -> Ints:
        return np.sort(ids[bounds[row] : bounds[row + 1]])

    report = BlockReport(
        data,
        "Classes",
        keys_of(map(of_row, range(len(counts)))),
        lambda row: listing(vocab[np.unique(of_row(row))], 3) or "no label",
    )
    tally(report, vocab, ids, np.repeat(np.arange(len(counts)), counts), unit)
    note_respelt(report, _written(data))
    return report


def _written(data: BlockData) -> Iterable[object]:
    """The distinct labels as the rows spell them. Rows of zeros and ones have none."""
    read = data.chained(lambda part: part.cells._derived.values())
    return (name for each in read if isinstance(each, Labels) for name in each.levels.names)


def note_respelt(report: BlockReport, written: Iterable[object]) -> None:
    """Tell which of the `written` names the block has taken for another name of its vocabulary."""
    vocab = report.data.encoder.vocabulary
    known = set(map(str, vocab))
    strangers = [name for name in dict.fromkeys(written) if isinstance(name, str) and name not in known]
    cases = [
        f"{excerpt(name)} is read as {excerpt(vocab[near[0]])}"
        for name, near in zip(strangers, meant(strangers, vocab), strict=True)
        if near
    ]
    if cases:
        headline = f"{counted(len(cases), 'spelling')} taken for another class name"
        report.find("note", headline, cases, "If one is a class of its own, list all the classes in `vocab`.")


def look_alikes(names: Sequence[str], counts: Sequence[int]) -> list[list[int]]:
    """Groups of positions in `names`, each with its commonest first."""
    by_form = defaultdict(list)
    for place in sorted(range(len(names)), key=lambda each: -counts[each]):
        by_form[_loose_form(names[place])].append(place)
    # Two names that are one slip apart are the same once each has lost at most one letter.
    by_rest = defaultdict(set)
    for form, (place, *_) in by_form.items():
        if _SHORTEST_TYPO <= len(form) <= _LONGEST_TYPO and form.isalpha():
            for gap in range(1, len(form) + 1):
                by_rest[form[:gap] + form[gap + 1 :]].add(place)
    slips = set()
    for places in by_rest.values():
        usual = max(places, key=counts.__getitem__)
        slips |= {(usual, place) for place in places if _is_rare(counts[place], counts[usual])}
    return [*(group for group in by_form.values() if len(group) > 1), *map(list, sorted(slips))]


def _misspelt(group: Sequence[int], names: Sequence[str], counts: Sequence[int]) -> list[int]:
    """Those of some look-alikes that leave no doubt: rare, and the same word as the commonest.

    `horse` and `house` are different words, and so may `a` and `A` be.
    """
    usual, *others = group
    form = _loose_form(names[usual])
    same = (each for each in others if _loose_form(names[each]) == form and len(form) >= _SHORTEST_WORD)
    return [each for each in same if _is_rare(counts[each], counts[usual])]


def _is_rare(count: int, usual: int) -> bool:
    return 0 < count <= _SLIP_SHARE * usual


def _loose_form(name: str) -> str:
    """Without case, accents, separators, a plural's s or a last full stop."""
    visible = (letter for letter in unicodedata.normalize("NFKD", name) if not _is_slight(letter))
    return _PLURAL.sub("", _SEPARATORS.sub("", "".join(visible))).casefold()


def _is_slight(letter: str) -> bool:
    """An accent of the Latin script, or a character that takes no room."""
    return "\u0300" <= letter <= "\u036f" or unicodedata.category(letter) == "Cf"


@dataclass(frozen=True)
class _Counts:
    names: Sequence[Label]
    by_split: dict[str, Ints]
    totals: Ints
    unit: str

    def describe(self, each: int) -> str:
        return f"{excerpt(self.names[each])} ({counted(self.totals[each], self.unit)})"


def tally(
    report: BlockReport, names: Sequence[Label], ids: Ints, rows: Ints, unit: str, *, are_words: bool = True
) -> Ints:
    """Chart and doubt the classes `ids`, which are in `rows`, and give each one's count.

    Names that are not words, such as the tags `nnp` and `nnps`, are never called misspelt.
    """
    by_split = {
        split: np.bincount(ids[is_in[rows]], minlength=len(names))
        for split, is_in in report.data.by_split.items()
    }
    totals: Ints = np.sum(list(by_split.values()), axis=0)
    counts = _Counts(names, by_split, totals, unit)
    order = [
        each for each in np.argsort(-totals, kind="stable").tolist() if names[each] != NA or totals[each]
    ]
    bars = {split: own[order].tolist() for split, own in by_split.items()}
    report.facts["Classes"] = str(len(order))
    report.charts.append(Chart(f"{unit.capitalize()}s per class", [str(names[each]) for each in order], bars))

    # A class is named once, under the likeliest cause.
    is_target = report.data.parts[0].cells.is_target
    told = _doubt_names(report, counts, may_be_fault=is_target and are_words)
    if is_target:
        told |= _doubt_untaught(report, counts, [each for each in order if each not in told])
    # In a set so small that every class is rare, none stands out.
    if totals.max() >= 2 * _FEW and (
        rare := [each for each in order if totals[each] < _FEW and each not in told]
    ):
        headline = f"{counted(len(rare), 'class', 'classes')} with fewer than {_FEW} {unit}s"
        fix = "Add examples, or merge or remove these classes."
        report.find("note", headline, map(counts.describe, rare), fix)
    return totals


def _doubt_names(report: BlockReport, counts: _Counts, *, may_be_fault: bool) -> set[int]:
    names, totals = list(map(str, counts.names)), counts.totals.tolist()
    wrong: set[int] = set()
    sure, unsure = [], []
    for group in look_alikes(names, totals):
        slips = _misspelt(group, names, totals) if may_be_fault else []
        wrong.update(slips)
        sure += [f"{counts.describe(each)} beside {counts.describe(group[0])}" for each in slips]
        if len(rest := [each for each in group if each not in slips]) > 1:
            unsure.append(" and ".join(map(counts.describe, rest)))
    if sure:
        headline = f"{counted(len(sure), 'class name')} spelt in a second way"
        report.find("fault", headline, sure, "Each spelling would be a class of its own. Use the common one.")
    if unsure:
        report.find(
            "note", "some class names are nearly the same", unsure, "If they mean the same, merge them."
        )
    return wrong


def _doubt_untaught(report: BlockReport, counts: _Counts, classes: list[int]) -> set[int]:
    report.topics.append(UNTAUGHT)
    taught = counts.by_split["train"]
    if untaught := [each for each in classes if counts.totals[each] and not taught[each]]:
        share, split = max(
            (own[untaught].sum() / max(own.sum(), 1), split) for split, own in counts.by_split.items()
        )
        severity: Severity = "fault" if share >= _SPOILING_SHARE else "note"
        report.find(
            severity,
            f"{counted(len(untaught), 'class', 'classes')} with no training example",
            map(counts.describe, untaught),
            f"No model can get these right, and they are {share:.1%} of the {counts.unit}s in {split}. Give "
            "them examples in training, or remove them.",
        )
    return set(untaught)
