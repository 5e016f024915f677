"""A table of features, perhaps with a target."""

from collections.abc import Sequence
from typing import Any

from blocks.api.findings import Case, Finding
from blocks.cli.formats.tables import columns
from blocks.cli.formats.tables.sheet import Reading, Sheet
from blocks.cli.formats.tables.targets import one_or_all
from blocks.cli.plan import Call
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.factories.tabular import TabularDataLoaders
from blocks.factories.targets import block_for_columns
from blocks.kinds.labels import CategoryBlock
from blocks.kinds.labels.classes import FEW_CLASSES
from blocks.kinds.labels.levels import Levels
from blocks.kinds.tabular.columns import Kind, is_text_id, kind_of, with_gaps

_GAP_MARKS = ("?", "NA", "N/A", "NaN", "null")


def read(sheet: Sheet) -> Reading:
    table = sheet.table
    marks = sheet.given.take("na_values") or _gap_marks(sheet)
    labels = sheet.labels(lambda: _target(sheet, marks))
    keywords: dict[str, Any] = {"y_names": one_or_all(labels)} if labels else {}
    facts = {}
    kinds = {name: kind_of(table[name], tuple(marks)) for name in sheet.rest(*labels)}
    if dates := [name for name, kind in kinds.items() if kind is Kind.DATES]:
        facts["Dates"] = f"{listing(dates)}, which cannot be features as they are, and were not checked"
        # The numbers are left to the block, which keeps ids out.
        keywords["cat_names"] = [
            name for name, kind in kinds.items() if kind is Kind.LEVELS and not _is_id(name, table[name])
        ]
    if len(labels) == 1 and "y_block" not in sheet.given and _are_grades(sheet, labels, marks):
        facts["Labels"] = "a few whole numbers, checked as classes; --y-block RegressionBlock says otherwise"
        keywords["y_block"] = CategoryBlock
    if marks:
        facts["Gaps"] = f"blank cells and {listing(marks)}"
        keywords["na_values"] = marks
    keywords |= sheet.given.keywords("decimal") | sheet.options
    call = Call(TabularDataLoaders.from_csv, sheet.file, **keywords)
    return Reading("a table of features", call, labels, facts, [] if labels else [_no_target(sheet, marks)])


def _is_id(name: Any, cells: Any) -> bool:
    return is_text_id(name, Levels.of(cells))


def _are_grades(sheet: Sheet, labels: list[Any], marks: Sequence[str]) -> bool:
    """Whether the target is a few whole numbers, such as stars. The factory asks, but either answer is sound."""
    targets = with_gaps(sheet.table[labels], labels, tuple(marks))
    if targets[labels[0]].nunique() > FEW_CLASSES or kind_of(targets[labels[0]], ()) is not Kind.INTEGERS:
        return False
    try:
        block_for_columns(targets)
    except DataError:
        return True
    return False


def _gap_marks(sheet: Sheet) -> list[str]:
    cells = (sheet.table[name] for name in sheet.rest())
    found = {mark for each in cells for mark in each[each.isin(_GAP_MARKS)].unique()}
    return [mark for mark in _GAP_MARKS if mark in found]


def _target(sheet: Sheet, marks: Sequence[str]) -> list[Any]:
    if len(names := sheet.rest()) < 2:
        return []
    if (named := columns.named_label(names)) is not None:
        return [named]
    return names[-1:] if _class_count(sheet.table[names[-1]], marks) else []


def _class_count(cells: Any, marks: Sequence[str]) -> int:
    """0 unless the cells could be classes. A wrong guess would turn a feature's gaps into missing labels."""
    count: int = cells.nunique()
    return (
        count if 1 < count <= min(FEW_CLASSES, len(cells) / 2) and not cells.isin(["", *marks]).any() else 0
    )


def _no_target(sheet: Sheet, marks: Sequence[str]) -> Finding:
    counts = {name: _class_count(sheet.table[name], marks) for name in sheet.rest()}
    cases = [
        Case(f"{excerpt(name)} has {counted(count, 'value')}, and may be it")
        for name, count in counts.items()
        if count
    ]
    fix = "Name it with --label-col, which is y_names in Python. Until then, every column is a feature."
    return Finding("note", "No column was taken as the target.", cases, fix)
