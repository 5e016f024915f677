"""The tables of the other splits, which are read as `test_dl` reads them."""

from blocks.cli.formats.tables.sheet import Reading, Sheet
from blocks.cli.plan import Companion


def companion(sheet: Sheet, train: Sheet, reading: Reading) -> Companion:
    names = reading.labels
    labelled = bool(names) and all(name in sheet.table and (sheet.table[name] != "").any() for name in names)
    return Companion(sheet.loaded_table(train, reading.call), sheet.file, labelled)
