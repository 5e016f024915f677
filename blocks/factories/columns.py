"""Finds the columns of a table that a factory's arguments name."""

from typing import TYPE_CHECKING, Any

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, excerpt
from blocks.core.lists import one_or_many
from blocks.sources.getters import ColReader
from blocks.sources.tables import find_column

if TYPE_CHECKING:
    from pandas import DataFrame


def column_readers(
    table: "DataFrame", text_col: Any, label_col: Any, label_delim: str | None = None
) -> tuple[ColReader, ColReader]:
    """The getters of the texts and of the labels."""
    texts = find_columns(table, text_col, "text_col")
    labels = find_columns(table, label_col, "label_col")
    if both := [column for column in texts if column in labels]:
        raise DataError(
            f"The column {excerpt(both[0])} is both `text_col` and `label_col`, so the model would be shown "
            "the answer. Name each of them."
        )
    return ColReader(texts), ColReader(labels, label_delim=label_delim)


def find_columns(table: "DataFrame", keys: Any, argument: str) -> list[Any]:
    """The columns that one or several names or positions stand for."""
    keys = one_or_many(keys.tolist() if hasattr(keys, "tolist") else keys)
    if not keys:
        raise bad_value(argument, keys, "the name or the position of a column")
    return [find_column(table, key, argument) for key in keys]
