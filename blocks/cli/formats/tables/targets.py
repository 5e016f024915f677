"""Guesses which columns beside images or texts are the target, and what kind it is."""

from typing import Any

from blocks.cli.arguments import WrongCall
from blocks.cli.formats.tables import columns
from blocks.cli.formats.tables.sheet import Sheet
from blocks.core.errors import excerpt
from blocks.kinds.labels import RegressionBlock
from blocks.kinds.labels.block import is_indicator_table
from blocks.kinds.tabular.columns import Kind, kind_of


def target_of(sheet: Sheet, inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The label columns of images or texts, and the keywords that say what they hold."""
    rest = columns.without_ids(sheet.rest(inputs))

    def guess() -> list[Any]:
        if (named := columns.named_label(rest)) is not None:
            return [named]
        return rest if is_indicator_table(sheet.table[rest]) else rest[:1]

    if not (labels := sheet.labels(guess)):
        raise WrongCall(
            f"{excerpt(sheet.file)} has no column of labels beside {excerpt(inputs)}. Name one with "
            "--label-col, or pass the folder that also holds the training table."
        )
    keywords: dict[str, Any] = {"label_col": one_or_all(labels)}
    cells = sheet.table[labels[0]]
    marks = (mark for mark in ";|" if cells.str.contains(mark, regex=False).mean() > 0.05)
    if mark := sheet.given.take("label_delim") or next(marks, None):
        keywords["label_delim"] = mark
    elif kind_of(cells, ()) is Kind.FRACTIONS and cells.str.contains(r"[.,]\d*[1-9]").any():
        keywords["y_block"] = RegressionBlock
    return labels, keywords


def tag_column(sheet: Sheet, guess: Any) -> Any:
    name, *others = sheet.labels(lambda: [guess])
    if others:
        raise WrongCall("Tags are in one column. Give --label-col only that.")
    return name


def one_or_all(names: list[Any]) -> Any:
    return names[0] if len(names) == 1 else names
