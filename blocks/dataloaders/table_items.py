"""The `items` of a table. It is a module of its own so that `import blocks` need not import pandas."""

import sys
from collections.abc import Iterator

import pandas as pd


class TableItems(pd.DataFrame):
    """A DataFrame that iterates over its rows, as other items do, so that `zip` pairs them with predictions.

    Whatever is made from it is a plain DataFrame.
    """

    def __iter__(self) -> Iterator[object]:
        # pandas itself means the names of the columns, as when it prints a table. Only the caller tells.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("pandas."):
            return iter(self.columns)
        # In a row of mixed numbers pandas would turn the id 5 into 5.0.
        return (row for _, row in self.astype(object).iterrows())

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return pd.DataFrame.copy, (self.copy(deep=False),)
