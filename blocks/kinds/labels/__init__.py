"""Classes and numbers to predict. Any kind may use these modules."""

from blocks.kinds.labels.block import CategoryBlock, MultiCategoryBlock, RegressionBlock

__all__ = ["CategoryBlock", "MultiCategoryBlock", "RegressionBlock"]
