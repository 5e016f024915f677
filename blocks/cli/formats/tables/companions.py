"""The tables of the other splits, which are read as `test_dl` reads them."""

from collections.abc import Iterator
from typing import Any

from blocks.cli.formats.tables.sheet import Reading, Sheet
from blocks.cli.plan import Companion
from blocks.core.errors import counted, excerpt
from blocks.inspection.check.findings import Case, Finding
from blocks.inspection.check.kinds.names import folded

_MOST_CLASSES = 10_000


def companion(sheet: Sheet, train: Sheet, reading: Reading) -> tuple[Companion, list[Finding]]:
    names = reading.labels
    labelled = bool(names) and all(name in sheet.table and (sheet.table[name] != "").any() for name in names)
    faults = list(_respelt(sheet, train, names[0])) if labelled and len(names) == 1 else []
    return Companion(
        sheet.loaded_table(train, reading.call), sheet.file, labelled and not faults, bool(faults)
    ), faults


def _respelt(sheet: Sheet, train: Sheet, name: Any) -> Iterator[Finding]:
    """A file that spells every class in its own way has one fault, and not one for each row."""
    known, counts = set(train.table[name].unique()), sheet.table[name].value_counts()
    if len(known) > _MOST_CLASSES or not known.isdisjoint(counts.index):
        return
    meant = {folded(label): label for label in sorted(known)}
    if all(folded(label) in meant for label in counts.index):
        cases = [
            Case(f"{excerpt(label)} ({counted(count, 'row')}) for {excerpt(meant[folded(str(label))])}")
            for label, count in counts.items()
        ]
        yield Finding(
            "fault",
            f"{sheet.file.name} spells its labels otherwise than {train.file.name}.",
            cases,
            "No prediction could match them. Spell them as in training. The rest of the file was checked.",
        )
