"""`DataBlock.check`: reads everything, and reports faults, doubts and what the data holds."""

from blocks.report.check.report import Report
from blocks.report.check.run import check

__all__ = ["Report", "check"]
