"""Columns of a table as a model's input: categorical ids and continuous values."""

from blocks.kinds.tabular.block import Categorify, FillMissing, FillStrategy, TabularBlock

__all__ = ["Categorify", "FillMissing", "FillStrategy", "TabularBlock"]
