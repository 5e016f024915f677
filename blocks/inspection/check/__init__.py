"""`DataBlock.check`: reads everything, and reports faults, doubts and what the data holds."""

from blocks.inspection.check.report import Report
from blocks.inspection.check.run import check

__all__ = ["Report", "check"]
