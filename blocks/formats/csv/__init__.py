"""Tables: the one CSV reader, and the ways to find a table's file and its columns."""

from blocks.formats.csv.reader import locate_csv, read_table
from blocks.sources.columns import find_column

__all__ = ["find_column", "locate_csv", "read_table"]
