"""What takes all blocks of a row together: duplicates, features that give the target away, and samples to show."""

from collections.abc import Iterator, Sequence

import numpy as np

from blocks.api.display import cell_text
from blocks.api.findings import UNREAD, BlockReport, Case, Finding, Sample, Severity
from blocks.core.errors import counted, excerpt
from blocks.core.types import Array

_FEWEST_ROWS = 100
_ROWS_PER_LEVEL = 10
_COMMONEST_SHARE, _TELLING_SHARE = 0.9, 0.99
_ROWS_NAMED = 4
_ODD_FACTOR = np.uint64(0x9E3779B97F4A7C15)

_LEAKED = ("in more than one split", "A model would be scored on what it has seen. Keep one copy of each.")
_CONFLICTING = ("with different labels", "A model cannot learn both. Keep the right label.")
_REPEATED = ("more than once in one split", "Each copy counts as a row. Remove them if that is not intended.")


def duplicates(inputs: Sequence[BlockReport], targets: Sequence[BlockReport]) -> Iterator[Finding]:
    """Rows with the same inputs. Only labelled media are at fault: texts and features repeat by chance."""
    keys, known = _keys(inputs), _keys(targets)
    splits, labels = np.zeros((2, len(keys)), np.uint64)
    labels[: len(known)] = known[: len(keys)]
    for number, is_in in enumerate(inputs[0].data.by_split.values()):
        splits[is_in[: len(keys)]] = number
    found: dict[tuple[str, str], list[Case]] = {_LEAKED: [], _CONFLICTING: [], _REPEATED: []}
    for rows in _groups(keys):
        is_leaked = len(set(splits[rows].tolist())) > 1
        is_conflicting = len(set(labels[rows].tolist()) - {UNREAD}) > 1
        case = _case(
            rows, inputs, targets if is_conflicting else (), labels[rows] * _ODD_FACTOR + splits[rows]
        )
        for kind in [_LEAKED] * is_leaked + [_CONFLICTING] * is_conflicting or [_REPEATED]:
            found[kind].append(case)
    noun = next((report.noun for report in inputs if report.thumbnail), None)
    for kind, cases in found.items():
        if cases:
            severity: Severity = "fault" if noun and targets and kind is not _REPEATED else "note"
            what = counted(len(cases), noun or "input")
            yield Finding(severity, f"Duplicates: {what} found {kind[0]}.", cases, kind[1])


def giveaways(inputs: Sequence[BlockReport], targets: Sequence[BlockReport]) -> Iterator[Finding]:
    """Features whose value alone tells the target, as a copy or a code of it does."""
    labels = np.unique(_keys(targets), return_inverse=True)[1]
    # To know a class that nearly every row has tells nothing.
    if len(labels) < _FEWEST_ROWS or np.bincount(labels).max() > _COMMONEST_SHARE * len(labels):
        return
    for report in inputs:
        columns = () if report.features is None else report.features.iloc[: len(labels)].items()
        if names := [name for name, cells in columns if _tells(cells.factorize()[0] + 1, labels)]:
            yield Finding(
                "note",
                f"{report.data.name}: the target can be read off {counted(len(names), 'column')}.",
                [Case(excerpt(name)) for name in names],
                "If such a column is not known when predicting, the scores are too good. Leave it out of "
                "`cat_names` and `cont_names`.",
            )


def _tells(levels: Array, labels: Array) -> bool:
    if levels.max() * _ROWS_PER_LEVEL > len(levels):
        return False
    width = labels.max() + 1
    pairs, counts = np.unique(levels * width + labels, return_counts=True)
    commonest = np.zeros(levels.max() + 1, np.int64)
    np.maximum.at(commonest, pairs // width, counts)
    return bool(commonest.sum() >= _TELLING_SHARE * len(labels))


def _keys(reports: Sequence[BlockReport]) -> Array:
    columns = [report.keys for report in reports]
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


def _case(
    rows: list[int], inputs: Sequence[BlockReport], targets: Sequence[BlockReport], kinds: Array
) -> Case:
    """`kinds` tells apart the copies that differ in split or label, which are the ones most worth naming."""
    data = inputs[0].data

    def describe(row: int) -> str:
        return f"{data.where(row)} ({'; '.join([data.splits[row], *_captions(row, targets)])})"

    shown = [report.thumbnail(rows[0], ()) for report in inputs if report.thumbnail]
    unlike = [rows[place] for place in sorted(np.unique(kinds, return_index=True)[1])]
    # Each copy of a picture is a file to remove. A table may have millions of equal rows.
    named = list(dict.fromkeys([*unlike, *rows]))[: None if shown else _ROWS_NAMED]
    more = f", and {len(rows) - len(named)} more" if len(rows) > len(named) else ""
    value = "" if shown else "".join(f": {caption}" for caption in _captions(rows[0], inputs))
    return Case(" = ".join(map(describe, named)) + more + value, shown)


def _captions(row: int, reports: Sequence[BlockReport]) -> list[str]:
    return [each.caption(row) for each in reports if each.caption and row < len(each.data)]


_SAMPLES = 12
_COLUMNS = 30


def samples(reports: Sequence[BlockReport]) -> list[Sample]:
    """Some rows from all over the data, with their targets."""
    if not reports:
        return []
    readable = np.flatnonzero(reports[0].keys != UNREAD)
    rows = readable[np.linspace(0, len(readable) - 1, min(_SAMPLES, len(readable)), dtype=int)].tolist()
    found = (_sample(row, [each for each in reports if row < len(each.data)]) for row in rows)
    return [each for each in found if each.cells or each.thumbnail]


def _sample(row: int, reports: Sequence[BlockReport]) -> Sample:
    cells: dict[str, str] = {}
    for report in reports:
        if report.features is not None:
            cells |= {
                str(name): cell_text(each) for name, each in report.features.iloc[row, :_COLUMNS].items()
            }
        elif report.caption:
            cells[report.section.title] = report.caption(row)
    overlays = [report.overlay for report in reports if report.overlay]
    return Sample(cells, next((each.thumbnail(row, overlays) for each in reports if each.thumbnail), None))
