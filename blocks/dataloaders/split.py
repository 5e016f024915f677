"""What users see of a data set: `dls.train_ds`, and the result of `DataBlock.datasets`."""

from collections.abc import Iterator
from typing import Any

from blocks.core.vocab import Vocab
from blocks.interop.fastai import FastaiSplit
from blocks.loader.epoch import sample_of
from blocks.pipeline.dataset import Dataset
from blocks.pipeline.table_folders import READ_BY, getter_ids
from blocks.sources.source import Source


class Split(FastaiSplit):
    """One split. `len` counts its samples, and `[i]` is one sample's tensors, transformed as for validation."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return sample_of(self._dataset, index)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        names = self._pipeline.names[: len(self._dataset.table.columns)]
        return f"Split({self._size()} samples of {', '.join(names)})"

    def _size(self) -> str:
        samples = len(self._dataset.samples)
        return f"{len(self)} packs of {samples}" if len(self) < samples else str(len(self))

    @property
    def items(self) -> Any:
        """The source's items in this split, in order. Those of a table are a DataFrame that iterates by row."""
        return self._items_of(self._dataset.rows)

    def _items_of(self, rows: Source) -> Any:
        items = rows.items
        if not rows.is_table:
            return items
        from blocks.dataloaders.table_items import TableItems

        table = TableItems(items)
        table.attrs = {READ_BY: getter_ids(self._pipeline.reading.getters), **items.attrs}
        return table


class Datasets(Split):
    """Every item that was loaded, in the source's order, and the splits that they form."""

    def __init__(self, *splits: Split) -> None:
        super().__init__(splits[0]._dataset.whole)
        self._splits = splits

    def __repr__(self) -> str:
        return f"Datasets({', '.join(map(repr, self._splits))})"

    @property
    def train(self) -> Split:
        """The training split."""
        return self._splits[0]

    @property
    def valid(self) -> Split:
        """The validation split."""
        return self._splits[1]

    @property
    def test(self) -> Split | None:
        """The third split, or `None` if there is none."""
        return self._splits[2] if len(self._splits) > 2 else None

    @property
    def vocab(self) -> Vocab:
        """The classes of the first categorical target."""
        return self._pipeline.vocab
