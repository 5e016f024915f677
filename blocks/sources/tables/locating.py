"""The file that a factory's `path` and `csv_fname` stand for."""

from pathlib import Path

from blocks.core.errors import DataError, excerpt, listing
from blocks.core.types import FilePath
from blocks.sources.files import require_path

_DEFAULT_FILES = ("labels.csv", "train.csv")


def locate_csv(path: FilePath, csv_fname: FilePath) -> tuple[Path, Path]:
    """The data's folder and its CSV file. `path` is that folder, or the file itself."""
    path = require_path("path", path)
    if path.is_file():
        if csv_fname not in (*_DEFAULT_FILES, path.name):
            raise DataError(
                f"{excerpt(path)} is the table itself, so {excerpt(csv_fname)}, given as the name of a table "
                "in that folder, has no use. Leave it out, and give columns by keyword."
            )
        return path.parent, path
    file = path / require_path("csv_fname", csv_fname)
    if not file.is_file():
        raise no_such_file(file if path.is_dir() else path)
    return path, file


def no_such_file(file: Path) -> DataError:
    folder = file if file.is_dir() else file.parent
    tables = sorted(each.name for each in folder.glob("*.[cCtT][sS][vV]"))
    there = f"The tables in {excerpt(folder)} are {listing(tables)}." if tables else "Check the path."
    return DataError(f"There is no file {excerpt(file.absolute())}. {there}")
