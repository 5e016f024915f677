"""The column that a name or a position stands for."""

import re
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from blocks.core.checks import bad_value, did_you_mean
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.lists import one_or_many
from blocks.sources.rows import Origin

if TYPE_CHECKING:
    from pandas import DataFrame


def find_column(frame: "DataFrame", key: Any, argument: str) -> Any:
    """The label of the column that `key` names or counts to. `argument` is what the user called `key`."""
    labels: list[Any] = list(frame.columns)
    is_position = isinstance(key, Integral) and not isinstance(key, bool)
    if is_position and -len(labels) <= key < len(labels):
        key = key if key in labels else labels[key]
    elif not isinstance(key, Hashable) or isinstance(key, bool):
        raise bad_value(argument, key, "the name or the position of a column")
    found = [label for label in labels if label == key]
    if not found and isinstance(key, str):
        found = [label for label in labels if _folded(label) == _folded(key)]
    if len(found) == 1:
        return found[0]
    origin = frame.attrs.get("origin")
    table = origin.file if isinstance(origin, Origin) else "the table"
    if found:
        raise DataError(
            f"{argument}={excerpt(key)} fits {len(found)} columns of {table}: {listing(found)}. Rename one."
        )
    hint = did_you_mean(key, labels)
    if origin and labels == list(range(len(labels))) and isinstance(key, str):
        hint = "The first row was read as data: give a position, or pass header=0 if it holds the names."
    elif origin and len(labels) == 1:
        hint = hint or "If the file has more columns, pass their separator as `delimiter=`."
    raise DataError(
        f"{argument}={excerpt(key)} is not a column of {table}, which has {counted(len(labels), 'column')}: "
        f"{listing(labels, 30)}. {hint}".rstrip()
    )


def has_names(row: Sequence[str], wanted: Iterable[Any]) -> bool:
    names = {_folded(key) for keys in wanted for key in one_or_many(keys) if isinstance(key, str)}
    return bool(names) and names <= set(map(_folded, row))


def _folded(label: Any) -> str:
    return re.sub(r"[\s_]", "", str(label)).casefold()
