"""Columns of a table as a model's input: categorical ids and continuous values."""

from blocks.fields.tabular.block import TabularBlock
from blocks.fields.tabular.procs import Categorify, FillMissing, FillStrategy

__all__ = ["Categorify", "FillMissing", "FillStrategy", "TabularBlock"]
