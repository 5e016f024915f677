"""The check that a table's target is not also one of its features."""

from typing import Any

from blocks.core.errors import DataError, listing
from blocks.fields.base import Column
from blocks.fields.cells import Cells
from blocks.sources.containers import is_frame, is_series


class FeatureColumn(Column):
    """An input that was made from some columns of a table."""

    names: tuple[Any, ...]


def column_names(values: Any) -> list[Any]:
    """The columns of a table that a block's values were read from, as far as they tell."""
    return list(values.columns) if is_frame(values) else [values.name] if is_series(values) else []


def refuse_target_among_features(cells: Cells) -> None:
    features = {name for each in cells.earlier if isinstance(each, FeatureColumn) for name in each.names}
    leaked = [name for name in column_names(cells.values) if name in features]
    if cells.is_target and leaked:
        raise DataError(
            f"The target {listing(leaked)} is also among the features, so a model would only learn to copy "
            "it. Name the features without it in `cat_names` and `cont_names`."
        )
