"""Tables as a model's input: features with dates among them, ratings, and time series."""

from blocks.kinds.tabular.block import Categorify, FillMissing, FillStrategy, TabularBlock

__all__ = ["Categorify", "FillMissing", "FillStrategy", "TabularBlock"]
