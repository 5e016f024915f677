"""The one CSV reader. `reader.read_csv` takes a file through these steps:

- `dialect`: which character separates the cells, and which is the decimal mark.
- `header`: where the table starts, and whether its first row names the columns.
- `rows`: the cells of each row, its line, and the rows that do not fit the header.
- `totals`: the rows that sum up the others.

Each of them asks `sources.cells` what a single cell looks like.
"""

from blocks.formats.csv.reader import locate_csv, read_csv
from blocks.sources.columns import find_column

__all__ = ["find_column", "locate_csv", "read_csv"]
