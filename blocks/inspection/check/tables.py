"""The features of a table: gaps, ranges and levels, column by column."""

from typing import Any

import numpy as np

from blocks.core.errors import counted, excerpt, listing
from blocks.core.types import Array
from blocks.fields.levels import BLANK
from blocks.fields.tabular.reading import ReadLevels, ReadNumbers, table_of
from blocks.inspection.check.findings import Chart, spread
from blocks.inspection.check.subject import Subject, Survey


def inspect(subject: Subject) -> Survey:
    import pandas as pd

    encoder, survey = subject.encoder, Survey(subject)
    columns = {cat.name: _levels(subject, cat.name) for cat in encoder.cats}
    numbers = {cont.name: _numbers(subject, cont.name) for cont in encoder.conts}
    table = pd.DataFrame(columns | numbers)
    table = table[[name for name in subject.parts[0].cells.once(table_of) if name in table]]
    survey.keys = pd.util.hash_pandas_object(table, index=False).to_numpy()
    survey.caption = lambda row: excerpt(table.iloc[row].tolist(), 100)
    for name, cells in table.items():
        survey.facts[f"Column {name}"] = (
            spread(cells.dropna().to_numpy()) if name in numbers else _commonest(cells)
        )
    _note_gaps(survey, table.isna())
    if constant := [name for name in table if table[name].nunique(dropna=False) == 1]:
        headline = f"{counted(len(constant), 'column')} with the same value in every row"
        survey.find("note", headline, map(excerpt, constant), "A model learns nothing from such a column.")
    return survey


def _commonest(cells: Any) -> str:
    levels = cells.value_counts().index
    return f"{counted(len(levels), 'level')}: {listing(levels, 3)}"


def _note_gaps(survey: Survey, is_gap: Any) -> None:
    subject, totals = survey.subject, is_gap.sum().sort_values(ascending=False, kind="stable")
    if not (names := list(totals.index[totals > 0])):
        return
    series = {split: is_gap[subject.splits == split][names].sum().tolist() for split in subject.split_names}
    survey.charts.append(Chart("Gaps per column", list(map(str, names)), series))
    survey.find(
        "note",
        f"{counted(len(names), 'column')} with gaps",
        (
            f"{excerpt(name)}: {counted(totals[name], 'gap')} ({totals[name] / len(subject):.1%})"
            for name in names
        ),
        "FillMissing fills a gap in numbers and marks it; a gap in levels becomes #na#.",
    )


def _levels(subject: Subject, name: Any) -> Array:
    def of_part(part: Any) -> Array:
        levels = part.cells.once(ReadLevels(name, subject.encoder.na_values))
        spelt: Array = np.array([*map(str, levels.names), None], object)
        return spelt.take(np.where(levels.codes == BLANK, -1, levels.codes))

    return subject.joined(of_part)


def _numbers(subject: Subject, name: Any) -> Array:
    return subject.joined(lambda part: part.cells.once(ReadNumbers(name, subject.encoder.na_values)))
