"""What takes all blocks of a row together: duplicates, and the samples that a page shows."""

from collections.abc import Iterator, Sequence

import numpy as np

from blocks.core.errors import counted
from blocks.core.types import Array
from blocks.inspection.check.findings import Case, Finding, Severity
from blocks.inspection.check.subject import UNREAD, Survey

_SAMPLES = 12
_ROWS_NAMED = 4
_ODD_FACTOR = np.uint64(0x9E3779B97F4A7C15)

_LEAKED = ("in more than one split", "A model is scored on what it was trained on. Keep each in one split.")
_CONFLICTING = ("with different labels", "A model cannot learn both. Keep the right label.")
_REPEATED = ("more than once in one split", "Each copy counts as a row. Remove them if that is not intended.")


def duplicates(inputs: Sequence[Survey], targets: Sequence[Survey]) -> Iterator[Finding]:
    """Rows whose inputs are the same. Only labelled pictures are at fault: texts and features repeat by chance."""
    subject, labels = inputs[0].subject, _keys(targets)
    found: dict[tuple[str, str], list[Case]] = {_LEAKED: [], _CONFLICTING: [], _REPEATED: []}
    for rows in _groups(_keys(inputs)):
        is_leaked = len(set(subject.splits[rows])) > 1
        is_conflicting = len({labels[row] for row in rows if row < len(labels)} - {UNREAD}) > 1
        case = _case(rows, inputs, targets if is_conflicting else ())
        for kind in [_LEAKED] * is_leaked + [_CONFLICTING] * is_conflicting or [_REPEATED]:
            found[kind].append(case)
    are_pictures = any(survey.thumbnail for survey in inputs)
    for kind, cases in found.items():
        if cases:
            severity: Severity = "fault" if are_pictures and targets and kind is not _REPEATED else "note"
            what = counted(len(cases), "image" if are_pictures else "input")
            yield Finding(severity, f"Duplicates: {what} found {kind[0]}.", cases, kind[1])


def samples(surveys: Sequence[Survey]) -> list[Case]:
    """Some rows from all over the data, with their targets."""
    readable, cases = np.flatnonzero(_keys(surveys[:1]) != UNREAD), []
    for row in readable[np.linspace(0, len(readable) - 1, min(_SAMPLES, len(readable)), dtype=int)].tolist():
        own = [survey for survey in surveys if row < len(survey.subject)]
        overlays = [survey.overlay for survey in own if survey.overlay]
        shown = [survey.thumbnail(row, overlays) for survey in own if survey.thumbnail]
        cases.append(Case("\n".join(_captions(row, own)), shown[:1]))
    return [case for case in cases if case.text or case._thumbnails]


def _keys(surveys: Sequence[Survey]) -> Array:
    columns = [survey.keys for survey in surveys if survey.keys is not None]
    count = min(map(len, columns), default=0)
    keys, is_read = np.zeros(count, np.uint64), np.ones(count, bool)
    for column in columns:
        keys = keys * _ODD_FACTOR + column[:count]
        is_read &= column[:count] != UNREAD
    return keys * is_read


def _groups(keys: Array) -> list[list[int]]:
    _, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
    groups: dict[int, list[int]] = {}
    for row in np.flatnonzero((counts[numbers] > 1) & (keys != UNREAD)).tolist():
        groups.setdefault(int(numbers[row]), []).append(row)
    return list(groups.values())


def _case(rows: list[int], inputs: Sequence[Survey], targets: Sequence[Survey]) -> Case:
    subject = inputs[0].subject

    def describe(row: int) -> str:
        return f"{subject.where(row)} ({'; '.join([subject.splits[row], *_captions(row, targets)])})"

    def sort(row: int) -> tuple[object, ...]:
        labels = (each.keys[row] for each in targets if each.keys is not None and row < len(each.keys))
        return (subject.splits[row], *labels)

    # Of many copies, those that differ in split or label are the ones worth naming.
    unlike = {sort(row): row for row in reversed(rows)}.values()
    named = sorted(list(dict.fromkeys([*unlike, *rows]))[:_ROWS_NAMED])
    more = f", and {len(rows) - len(named)} more" if len(rows) > len(named) else ""
    shown = [survey.thumbnail(rows[0], ()) for survey in inputs if survey.thumbnail]
    value = "" if shown else "".join(f": {caption}" for caption in _captions(rows[0], inputs))
    return Case(" = ".join(map(describe, named)) + more + value, shown)


def _captions(row: int, surveys: Sequence[Survey]) -> list[str]:
    return [each.caption(row) for each in surveys if each.caption and row < len(each.subject)]
