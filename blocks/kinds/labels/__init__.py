"""The three blocks for labels: one class, several classes, or numbers."""

from blocks.kinds.labels.category import CategoryBlock
from blocks.kinds.labels.multi_category import MultiCategoryBlock
from blocks.kinds.labels.regression import RegressionBlock

__all__ = ["CategoryBlock", "MultiCategoryBlock", "RegressionBlock"]
