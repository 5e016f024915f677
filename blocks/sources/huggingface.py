"""The tables of Hugging Face's `datasets`, and those of Arrow and polars, as sources. None is imported or copied."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.core.checks import bad_value
from blocks.core.errors import DataError
from blocks.core.types import Ints
from blocks.io.shelf import current_shelf
from blocks.sources.containers import is_frame
from blocks.sources.features import features_of, meaningful
from blocks.sources.joining import Part, Rows, joined, splits_named
from blocks.sources.shards import MemoryShard, Names, Shard, rows_per_chunk
from blocks.sources.stored import AnyTable, StoredTable

if TYPE_CHECKING:
    import pyarrow as pa


def as_source(source: Any) -> Any:
    """Another library's table, or a dict of splits that are tables, as one of ours; anything else as it is."""
    if isinstance(source, StoredTable) and source.reopen and current_shelf():
        return source.reopen()
    if is_frame(source):
        return source
    if (rows := rows_of(source)) is not None:
        return joined([Part(rows)])
    if isinstance(source, Mapping) and source:
        tables = [rows for each in source.values() if (rows := rows_of(each)) is not None]
        if len(tables) == len(source):
            return joined(list(map(Part, tables, splits_named(source))))
    return source


def as_table(df: object) -> AnyTable:
    """A factory's `df` argument."""
    table: AnyTable = as_source(df)
    if not is_frame(table) and not isinstance(table, StoredTable):
        raise bad_value(
            "df", df, "a DataFrame or a Hugging Face Dataset", "For a file, use from_csv or from_table."
        )
    return table


def rows_of(source: Any) -> Rows | None:
    """`None` unless `source` is a table in memory, or a mapped one."""
    library = type(source).__module__.partition(".")[0]
    if is_frame(source):
        return source
    if library == "polars" and hasattr(source, "collect"):
        raise DataError(
            "A polars LazyFrame has no rows yet. Pass frame.collect(), or the files that it scans."
        )
    if library in ("polars", "pyarrow") and hasattr(source, "schema") and hasattr(source, "__len__"):
        import pyarrow as pa

        table = source.to_arrow() if library == "polars" else pa.table(source)
        return MemoryShard(table, features_of(table.schema))
    datasets = sys.modules.get("datasets")
    # Many projects have a module of their own by that name.
    if datasets is None or not hasattr(datasets, "IterableDatasetDict"):
        return None
    if isinstance(source, datasets.IterableDataset | datasets.IterableDatasetDict):
        raise DataError(
            "A streaming data set is not a source, because its rows have no positions. Pass its files to "
            'read_table or from_table, as in "hf://datasets/owner/name/data/*.parquet", or load it without '
            "streaming=True."
        )
    # What `with_transform` does to a row exists only when that row is read.
    is_table = isinstance(source, datasets.Dataset) and source.format["type"] != "custom"
    return _DatasetShard(source) if is_table else None


class _DatasetShard(Shard):
    """A `Dataset`, after any `select`, `shuffle` or `filter`. It pickles as the names of its files."""

    reads_rows = True

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset.with_format("arrow")
        self.schema, self.features = dataset.data.schema, meaningful(dataset.features.to_dict())
        self._step = rows_per_chunk(dataset.data.table.get_total_buffer_size(), len(dataset.data))
        self.counts = np.diff(np.arange(0, len(dataset), self._step), append=len(dataset))

    def read(self, chunk: int, names: Names) -> "pa.Table":
        return self._dataset[chunk * self._step : (chunk + 1) * self._step].select(names)

    def take(self, chunk: int, rows: Ints, names: Names) -> "pa.Table":
        return self._dataset[(rows + chunk * self._step).tolist()].select(names)

    def nbytes(self, name: str) -> Ints:
        stored = self._dataset.data
        nbytes: Ints = self.counts * stored.column(name).nbytes // max(len(stored), 1)
        return nbytes
