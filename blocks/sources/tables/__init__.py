"""Tables: the one CSV reader, and the ways to find a table's file and its columns."""

from blocks.sources.tables.columns import find_column
from blocks.sources.tables.locating import locate_csv
from blocks.sources.tables.reader import read_table

__all__ = ["find_column", "locate_csv", "read_table"]
