"""The three blocks for labels: one class, several classes, or numbers."""

from blocks.fields.category import CategoryBlock
from blocks.fields.multi_category import MultiCategoryBlock
from blocks.fields.regression import RegressionBlock

__all__ = ["CategoryBlock", "MultiCategoryBlock", "RegressionBlock"]
