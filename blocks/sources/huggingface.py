"""Hugging Face data sets as sources, without importing `datasets`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, excerpt, listing
from blocks.sources.containers import is_frame
from blocks.sources.source import Getter

if TYPE_CHECKING:
    import pandas as pd


class NamedLabels(list[str | None]):
    """One row of a sequence of `ClassLabel`: names, with `None` for a missing one.

    `vocab` is every name of the feature, in the feature's order.
    """

    __slots__ = ("vocab",)

    def __init__(self, labels: Iterable[str | None], vocab: tuple[str, ...]) -> None:
        super().__init__(labels)
        self.vocab = vocab


class NamedLabel(str):
    """The name of a `ClassLabel` that lies within a cell. `vocab` is every name of the feature, in order."""

    vocab: tuple[str, ...]


def declared_names(values: Iterable[object]) -> tuple[str, ...] | None:
    """The names of the `ClassLabel` that these labels, or lists of them, come from, if they do."""
    first = next((value for value in values if value is not None), None)
    return first.vocab if isinstance(first, NamedLabel | NamedLabels) else None


def as_source(source: Any) -> Any:
    """A `datasets.Dataset` as a DataFrame; anything else as it is."""
    datasets = sys.modules.get("datasets")
    # Many projects have a module of their own by that name.
    if datasets is None or not hasattr(datasets, "IterableDatasetDict"):
        return source
    if isinstance(source, datasets.IterableDataset | datasets.IterableDatasetDict):
        raise DataError(
            "A streaming data set is not a source, because its rows have no positions. Load it without "
            "streaming=True, or keep a part: datasets.Dataset.from_list(list(stream.take(10_000)))."
        )
    if isinstance(source, datasets.DatasetDict):
        raise DataError(
            f"A DatasetDict is not one source: it holds the splits {listing(source)}. Pass one of them, such "
            f"as source[{excerpt(next(iter(source), 'train'))}], and give another to "
            "dls.test_dl(..., with_labels=True)."
        )
    # What `with_transform` does to a row exists only when that row is read.
    if not isinstance(source, datasets.Dataset) or source.format["type"] == "custom":
        return source
    frame = source.to_pandas()
    for name, feature in source.features.items():
        inner = getattr(feature, "feature", None)
        if isinstance(feature, datasets.ClassLabel):
            frame[name] = _classes(frame[name], feature.names)
        elif isinstance(feature, datasets.Image):
            frame[name] = [_image(cell) for cell in frame[name]]
        elif isinstance(inner, datasets.ClassLabel):
            vocab = tuple(inner.names)
            frame[name] = [_named(cell, vocab) for cell in frame[name]]
        elif (convert := _converter(feature, datasets)) is not None:
            frame[name] = list(map(convert, source.with_format("arrow")[:][name].to_pylist()))
        elif hasattr(inner, "feature"):
            # pandas holds nested lists as arrays of arrays, which NumPy cannot stack.
            frame[name] = source.with_format("arrow")[:][name].to_pylist()
    return frame


def as_table(df: object) -> "pd.DataFrame":
    """A factory's `df` argument as a DataFrame."""
    table: pd.DataFrame = as_source(df)
    if not is_frame(table):
        raise bad_value("df", df, "a DataFrame or a Hugging Face Dataset", "For a file, use from_csv.")
    return table


def _converter(feature: Any, datasets: ModuleType) -> Getter | None:
    """What gives a cell the names of the classes in it, and its images, at any depth. `None` if it has neither."""
    if isinstance(feature, datasets.ClassLabel):
        labels, vocab = [NamedLabel(name) for name in feature.names], tuple(feature.names)
        for label in labels:
            label.vocab = vocab
        return lambda code: None if code is None or code < 0 else labels[code]
    if isinstance(feature, datasets.Image):
        return _image
    if isinstance(feature, dict):
        parts = {key: part for key, each in feature.items() if (part := _converter(each, datasets))}
        if not parts:
            return None
        return lambda cell: cell and cell | {key: part(cell[key]) for key, part in parts.items()}
    inner = getattr(feature, "feature", None)
    if isinstance(inner, datasets.ClassLabel):
        names = tuple(inner.names)
        return lambda codes: _named(codes, names)
    if inner is None or (convert := _converter(inner, datasets)) is None:
        return None
    return lambda cell: cell and list(map(convert, cell))


def _classes(codes: "pd.Series[float]", names: list[str]) -> "pd.Categorical[str]":
    import pandas as pd

    return pd.Categorical.from_codes(codes.fillna(-1).astype("int64"), pd.Index(names), ordered=True)


def _image(cell: dict[str, Any] | None) -> bytes | Path | None:
    if cell is None:
        return None
    encoded: bytes | None = cell["bytes"]
    return Path(cell["path"]) if encoded is None else encoded


def _named(codes: Any, vocab: tuple[str, ...]) -> NamedLabels | None:
    if codes is None:
        return None
    codes = codes if isinstance(codes, list) else codes.tolist()
    names = (vocab[int(code)] if code is not None and code >= 0 else None for code in codes)
    labels = NamedLabels(names, vocab)
    is_unlabelled = labels and labels.count(None) == len(labels)
    return None if is_unlabelled else labels
