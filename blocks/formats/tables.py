"""`read_table`: from what a user names to the files of a table, their formats and their splits."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import unquote

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, StorageError, excerpt, listing, printable
from blocks.core.strict import strict
from blocks.core.threads import sweep
from blocks.core.types import FilePath, is_list, one_or_many
from blocks.formats.csv import read_csv
from blocks.formats.spreadsheets import read_sheet
from blocks.formats.table_files import KEY, ArrowShard, JsonLinesShard, ParquetShard, TarShard, records_shard
from blocks.io.archives import PACKED, unpacked
from blocks.io.blob import READS_IN_FLIGHT, Blob, MemoryBlob
from blocks.io.files import expand, get_files, what_is_in
from blocks.io.places import as_blob, is_file, is_folder, storage
from blocks.io.text import decoded, not_text, refuse_stand_in, require_encoding, with_newlines
from blocks.sources.huggingface import rows_of
from blocks.sources.joining import Part, Rows, joined, splits_named
from blocks.sources.names import split_named
from blocks.sources.shards import Shard, in_folder
from blocks.sources.splitters.base import PART_NAMED, TRAIN
from blocks.sources.stored import AnyTable, StoredTable

if TYPE_CHECKING:
    from pandas import DataFrame

TableLike: TypeAlias = FilePath | Sized
"""A path, a URL or a glob; a table of pandas, polars, Arrow or `datasets`; a list of those; or a dict of splits."""

# A folder's table is in the first of these that it has, since the others often lie beside it as notes.
FORMATS = {
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "tar": (".tar", ".tgz"),
    "lines": (".jsonl", ".ndjson"),
    "csv": (".csv", ".tsv"),
    "excel": (".xlsx", ".xlsm"),
    "json": (".json",),
}
_FIRST_BYTES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}
_PARTITION, _NO_PARTITION = re.compile(r"\w+="), "__HIVE_DEFAULT_PARTITION__"
_NAMES_FILES = re.compile("file|path|image|img|audio|video|mask", re.IGNORECASE)
# Spans as triples and as records, and SQuAD's answers. Each starts with a fixed mark, which is quick to search for.
_OFFSETS = (
    re.compile(r"""\[\s*[\[(](?:\s*['"]*\d[\d.]*['"]*\s*,){2}\s*(?:['"]|\d+\s*[\])])"""),
    re.compile(r"""start(?:(?<=answer_start)|\w{0,7}['"]+\s*:\s*['"]*\d)"""),
    re.compile(r"""begin['"]+\s*:\s*['"]*\d"""),
)
_BYTES_PROBED = 4096


@strict
def read_table(
    source: TableLike,
    columns: str | int | Iterable[str | int] | None = None,
    storage_options: Mapping[str, object] | None = None,
    *,
    sheet: str | int | None = None,
    header: int | str | None = "infer",
    delimiter: str | None = None,
    encoding: str = "utf-8-sig",
    quoting: int = csv.QUOTE_MINIMAL,
    decimal: str | None = None,
    cache: FilePath | None = None,
    cache_size: int | str | None = None,
) -> AnyTable:
    """A source whose items are rows. Parquet, Arrow, JSON Lines and tar files are read where they lie.

    CSV files, workbooks and pandas frames give a DataFrame. The rest give a table that has `len`, `columns`,
    `head()`, `table["label"]` for one column and `table[:100]` for some rows.

    Several files must have the same columns, in any order. Class names in Hugging Face's metadata are the
    vocabulary, and folders such as `label=cat/` are columns. Paths in cells start from the table's folder; where
    each split's folder has a table of its own, `0.jpg` in `train/metadata.jsonl` becomes `train/0.jpg`.

    Splits are named by a dict's keys, or by the names of the files or their folders. They are marked in an added
    column, `split`, which the default split follows. A test split may lack its labels, or have -1 for all of them.
    A key or a file that is in no split, such as `unsupervised`, is refused.

    In tar shards, members that share their name up to its first point are one row, and the rest of each name is its
    column. Photos that are `jpg` in some rows and `png` in others form one column, under the commonest ending.

    - `cls`, `class`, `label`, `index` and `id` give a whole number, or else a class's name.
    - `txt`, `text`, `caption` and `transcript` give text.
    - `json` and `npy` give the value or the array that they hold, and any other ending gives bytes.

    A JSON file holds a list of records or a table that pandas wrote. In `{"a.jpg": {...}}` the keys become the column
    `index`. A line of JSON Lines that is no record is refused by the loaders, or left out with `on_error="skip"`.
    A workbook is read by the rules for CSV files. A cell that is merged over several rows counts for each, and
    formulas need their stored results.

    A splitter function of your own gets a DataFrame whose large columns are loaded only if it uses them. In a split's
    `items`, photos and sounds of over 64 MB in all are objects whose `read()` gives the bytes.

    `storage_options` are the same here, in the loaders and in `get_files`. Any may stand in `client_kwargs` or
    `config_kwargs`.

    - S3 takes `key`, `secret`, `token`, `profile`, `anon`, `endpoint_url`, `region_name` and `requester_pays`.
      Without keys it uses the `AWS_` variables, and then wherever boto3 finds them.
    - Google takes `token` (a key file, its dict, or an access token), `anon` and `endpoint_url`. Without them it uses
      the application's default credentials.
    - Azure takes `account_name`, `account_key`, `sas_token`, `tenant_id`, `client_id`, `client_secret`, `anon` and
      `endpoint_url`. Without them it uses the `AZURE_` variables, or the machine's identity.
    - A web server takes `headers`, and `auth` as a user and a password. They go only to a server that an argument
      names, and never to one that only a cell names.
    - The Hub takes `token` and `endpoint_url`. Without a token it uses what `hf auth login` stored.
    - Buckets and web servers also take `connect_timeout` (10 seconds), `read_timeout` (20 seconds of silence),
      `retries`, and `verify` (False, or a file of certificates).
    - `metadata_encoding` is the code page of a zip file's names, such as "cp932", where Windows did not state it.

    A pickle carries keys only to a process that `multiprocessing` is starting. Loaders that another program unpickles
    keep the endpoint, and look for keys as if none had been given.

    Args:
        source: A path, a URL, a glob, a folder or a list of Parquet, Arrow, JSON Lines, JSON, CSV or `.xlsx` files,
            or of WebDataset's tar shards; a pandas or polars frame, an Arrow table or a Hugging Face `Dataset`; or
            a dict of those by split. A glob may hold a range, such as `{000..099}`.
        columns: The only ones to read. The files may then differ in the others. A column such as `split` or
            `is_valid` that marks the splits comes too. Tar shards also have `"__key__"`, the name that a row's members
            share, if it is listed here.
        storage_options: A server's endpoint and keys, as fsspec spells them.
        sheet: The name or position of a workbook's sheet, if several hold tables.
        header: With `delimiter`, `encoding`, `quoting` and `decimal`, as in `from_csv`.
        cache: The loaders' cache folder, with its `cache_size`, so that it keeps the files' index too. `from_table`
            passes it on by itself.
    """
    stated = {
        "header": header,
        "delimiter": delimiter,
        "encoding": encoding,
        "quoting": quoting,
        "decimal": decimal,
    }

    def read() -> AnyTable:
        with storage(storage_options, cache, cache_size) as opened:
            table = TableReader(sheet, stated).read(source, columns)
        if (
            isinstance(table, StoredTable)
            and table.is_remote
            and opened.shelf is None
            and table is not source
        ):
            table.reopen = None if isinstance(source, Iterator) else read
        return table

    return read()


def format_of(name: str) -> str | None:
    """The format of table that a file's name says."""
    stem, ending = os.path.splitext(name.lower())  # noqa: PTH122
    ending = os.path.splitext(stem)[1] if ending in PACKED else ending  # noqa: PTH122
    return next((format for format, endings in FORMATS.items() if ending in endings), None)


def table_files(source: FilePath) -> list[Path]:
    """The files that a path, a glob or a folder stands for."""
    [path, *others] = found = expand(source)
    if others or format_of(path.name) == "tar" or not is_folder(path):
        return [file for file in found if not _is_left_over(file, os.fspath(source))] or found
    return _tables_in(path, os.fspath(source))


def _tables_in(path: Path, source: str) -> list[Path]:
    if is_folder(path / "_delta_log"):
        raise DataError(
            f"{excerpt(path)} is a Delta table, whose files also hold rows that were deleted. Pass the present ones, "
            "as deltalake.DeltaTable(path).file_uris() lists them."
        )
    files = [file for file in get_files(path) if not _is_left_over(file, source)]
    # img2dataset describes each tar shard in a Parquet file of the same name.
    notes = {file.with_suffix(".parquet") for file in files if file.suffix == ".tar"}
    files = [file for file in files if file not in notes]
    for format in FORMATS:
        if chosen := [file for file in files if format_of(file.name) == format]:
            return chosen
    raise DataError(
        f"There is no table in {excerpt(path)}. {what_is_in(path)} For files by class, use from_folder."
    )


def _is_archive_of_tables(rows: Rows) -> bool:
    """A tar file is a shard, unless it has tables and none of them is part of a sample."""
    return isinstance(rows, TarShard) and any(
        format_of(f"member.{ending}") not in (None, "tar", "json") for ending in rows.lone_endings()
    )


def _is_left_over(file: Path, source: str) -> bool:
    """What Spark leaves beside its files, and `datasets` of a `map`, unless the `source` names it."""
    left = r"_temporary|_SUCCESS|_(started|committed)_\w+|_(common_)?metadata|cache-\w+\.arrow"
    return any(re.fullmatch(left, name) and name not in source for name in file.parts)


@dataclass(frozen=True)
class TableReader:
    sheet: str | int | None = None
    csv: dict[str, Any] = field(default_factory=dict)
    """The keywords of `read_csv`."""

    def read(self, source: object, columns: object = None) -> AnyTable:
        keys = (
            None
            if columns is None
            else one_or_many(columns.tolist() if hasattr(columns, "tolist") else columns)
        )
        if keys is not None and not keys:
            raise bad_value("columns", columns, "the names or positions of some columns")
        if isinstance(source, StoredTable) and keys is None:
            return source
        if isinstance(source, Mapping):
            pairs = zip(source.values(), splits_named(source), strict=True)
            listed: list[tuple[Path | Rows, int | None]] = [
                (each, split) for tables, split in pairs for each in _listed(tables)
            ]
        else:
            listed = list(zip(found := _listed(source), _splits_of(found), strict=True))
        files = [each for each, _ in listed if isinstance(each, Path)]
        _require_distinct(files)
        reader = replace(self, csv={"wanted": [keys]} | self.csv)
        shards = reader._open_all(files, with_keys=KEY in (keys or ()))
        if len(listed) == len(shards) == 1 and _is_archive_of_tables(shards[0]):
            return self.read(_tables_in(files[0], str(files[0])), keys)
        opened = iter(shards)
        stated = _partitions(files)
        parts = [
            Part(next(opened), split, stated[each]) if isinstance(each, Path) else Part(each, split)
            for each, split in listed
        ]
        folders = {file.parent for file in files}
        if len(folders) > 1 and isinstance(source, str | os.PathLike) and is_folder(source):
            folders = set(expand(source))
        if len(files) == len(parts) and (shared := _rebased(files, [each.rows for each in parts])):
            folders = {shared}
        return joined(parts, keys, folders.pop() if len(folders) == 1 else None)

    def _open_all(self, files: Sequence[Path], *, with_keys: bool) -> list[Rows]:
        # They are read in every epoch, when the working directory may be another.
        blobs = [as_blob(file.absolute()) for file in files]
        opened: dict[int, Rows] = {}
        formats = [format_of(file.name) for file in files]

        def open_one(place: int) -> None:
            opened[place] = self._open(files[place], blobs[place], formats[place])

        # Only Parquet's index is small. Any other file is read through, and the csv module has one global setting.
        at_once = 0 if {"csv", "excel"} & {*formats} else READS_IN_FLIGHT if {*formats} == {"parquet"} else 8
        is_remote = any(blob.is_remote for blob in blobs)
        sweep(open_one, len(files), workers=at_once * is_remote, label="Opening files")
        rows = [opened[place] for place in range(len(files))]
        TarShard.settle([each for each in rows if isinstance(each, TarShard)], with_keys=with_keys)
        return rows

    def _open(self, path: Path, file: Blob, format: str | None) -> Rows:
        name = printable(as_blob(path).name)
        if format == "tar":
            return TarShard(file, name)
        file = unpacked(file) if name.lower().endswith(PACKED) else file
        # A footer says enough, and a request costs as much as a row group does.
        if format == "parquet" and file.is_remote:
            try:
                return ParquetShard(file, name)
            except StorageError as error:
                # Where Arrow is what refused it, its first bytes may tell why.
                if not isinstance(error.__cause__, ValueError):
                    raise
        start = _bytes_of(file, _BYTES_PROBED)
        if format != "csv":
            refuse_stand_in(name, start.decode(errors="replace"))
        format = format or next((each for mark, each in _FIRST_BYTES.items() if start.startswith(mark)), None)
        readers: dict[str | None, Callable[[Blob, str], Rows]] = {
            "parquet": ParquetShard,
            "arrow": ArrowShard,
            "csv": lambda file, name: self._cells(path, self._text(file, name)),
            "excel": lambda file, name: read_sheet(
                _bytes_of(file), name, self.sheet, self.csv.get("decimal"), partial(self._cells, path)
            ),
            "lines": self._json,
            "json": self._json,
        }
        if format not in readers:
            raise DataError(
                f"{name} is no table by its name, which should end in "
                f"{listing((endings[0] for endings in FORMATS.values()), 20)}. For another text file of cells use "
                "from_csv, and for an archive of folders from_folder."
            )
        if self.sheet is not None and format != "excel":
            raise DataError(f"`sheet` is for a workbook, and {name} is none. Leave it out.")
        return readers[format](file, name)

    def _cells(self, path: Path, content: str, **stated: Any) -> "DataFrame":
        """Character offsets count every space and line ending of the texts beside them."""
        has_offsets = any(pattern.search(content) for pattern in _OFFSETS)
        options: dict[str, Any] = {"verbatim": has_offsets, **self.csv, **stated}
        return read_csv(path, content=content, **options)

    def _text(self, file: Blob, name: str) -> str:
        require_encoding(encoding := self.csv.get("encoding", "utf-8-sig"))
        try:
            return decoded(_bytes_of(file), encoding)
        except UnicodeError as error:
            raise not_text(name, encoding, getattr(error, "reason", str(error))) from error

    def _json(self, file: Blob, name: str) -> Rows:
        """By what it holds, since `datasets` writes lines to a `.json` file, and people write lists to `.jsonl`."""
        start = _bytes_of(file, _BYTES_PROBED).removeprefix(b"\xef\xbb\xbf").lstrip()
        is_utf8 = re.fullmatch(r"utf.?8(.sig)?", self.csv.get("encoding", "utf-8").lower())
        says_lines = format_of(name) == "lines" and not re.match(rb"\{\s*\n|.*\}\r\{", start)
        if is_utf8 and start.startswith(b"{") and (says_lines or re.match(rb"\{.*\}\s*\n\s*\{", start)):
            return JsonLinesShard(file, name)
        text = with_newlines(self._text(file, name))
        try:
            return records_shard(_records_in(json.loads(text or "[]"), name), name)
        except RecursionError:
            raise DataError(f"{name} is nested too deeply to be read.") from None
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" and not (format_of(name) == "lines" and text.strip()[:1] != "["):
                raise DataError(
                    f"{name} is not JSON: {error.msg}, on line {error.lineno}: "
                    f"{excerpt(text[max(error.pos - 30, 0) : error.pos + 30])}."
                ) from error
        return JsonLinesShard(MemoryBlob(text.encode(errors="surrogatepass")), name)


def _bytes_of(file: Blob, stop: int | None = None) -> bytes:
    try:
        return file.read(0, stop)
    except OSError as error:
        raise file.failure(error) from error


def _records_in(document: object, name: str) -> Sequence[Mapping[str, object]]:
    """A list of records, alone or under one key; or a table in one of the forms that pandas writes."""
    if isinstance(document, dict) and document:
        members = list(document.values())
        if isinstance(document.get("columns"), list) and _are_all(list, document.get("data")):
            return [dict(zip(map(str, document["columns"]), row, strict=False)) for row in document["data"]]
        if len(lists := [key for key, each in document.items() if each and _are_all(dict, each)]) == 1:
            is_column = len(members) > 1 and _are_all(list, members) and len(set(map(len, members))) == 1
            document = document if is_column else document[lists[0]]
        elif lists:
            raise DataError(
                f"{name} has records under {listing(lists)}, so it is not one table. Pass one of those lists, or a "
                "dict of them by split, from json.load. For COCO's format use from_coco."
            )
    if isinstance(document, dict) and document:
        if _are_all(list, members) and len(set(map(len, members))) == 1:
            return [dict(zip(document, row, strict=True)) for row in zip(*members, strict=True)]
        if _are_all(dict, members):
            rows = dict.fromkeys(key for each in members for key in each)
            is_tall = len(rows) > len(members) and all(len(each) == len(rows) for each in members)
            if all(map(str.isdecimal, rows)) or (is_tall and not all(map(str.isdecimal, document))):
                document = {row: {key: cells.get(row) for key, cells in document.items()} for row in rows}
            # Keys that are no row numbers may be all that names a row's file.
            is_named = not all(map(str.isdecimal, document))
            return [{"index": key} | each if is_named else each for key, each in document.items()]
        return [document]
    if not (isinstance(document, list) and _are_all(dict, document)):
        raise DataError(
            f'{name} holds {excerpt(document)}. A table is a list of records, such as [{{"text": "..."}}].'
        )
    return document


def _are_all(kind: type, values: object) -> bool:
    return isinstance(values, list) and all(isinstance(each, kind) for each in values)


def _listed(source: object) -> list[Path | Rows]:
    if isinstance(source, str | os.PathLike):
        return list(table_files(source))
    if isinstance(source, StoredTable):
        raise DataError(
            "This table has been read already. Give read_table its files, and `columns`, in one call."
        )
    if (rows := rows_of(source)) is not None:
        return [rows]
    # `Path.glob` gives a generator, in no fixed order.
    members = (
        sorted(source, key=str) if isinstance(source, Iterator) else list(source) if is_list(source) else None
    )
    if members and all(isinstance(each, Mapping) for each in members):
        import pandas as pd

        return [pd.DataFrame(members)]
    if members is None:
        wanted = "a path, a URL, a glob, a table, a list of those, or a dict of splits"
        has_transform = isinstance(getattr(source, "format", None), dict)
        raise bad_value(
            "source", source, wanted, "Give a data set with a transform to a DataBlock." * has_transform
        )
    return [each for member in members for each in _listed(member)]


def _splits_of(tables: Sequence[Path | Rows]) -> Sequence[int | None]:
    """What the names of the files, or of the folders that part them, say."""
    files = [each for each in tables if isinstance(each, Path)]
    if len(files) < max(len(tables), 2):
        return [None] * len(tables)
    shared = len(os.path.commonprefix([file.parts for file in files]))  # noqa: RUF071  These are tuples of names.
    splits = [
        next((split for name in file.parts[shared:] if (split := _split_in(name)) is not None), None)
        for file in files
    ]
    if set(splits) <= {None, TRAIN} or None not in splits:
        return splits if None not in splits else [None] * len(files)
    named, others = (
        [file.name for file, split in zip(files, splits, strict=True) if (split is None) == no]
        for no in (0, 1)
    )
    raise DataError(
        f"Some files are named after a split, such as {listing(named, 2)}, but not {listing(others, 5)}. Say which "
        'belong where, as in {"train": [...], "valid": [...], "test": [...]}, and leave out any that are in none.'
    )


def _rebased(files: Sequence[Path], tables: Sequence[Rows]) -> Path | None:
    """Where each folder has a table of its own files, have their names start from the folder that holds all."""
    if len({file.parent for file in files}) < 2:
        return None
    shared = next((each for each in files[0].parents if all(each in file.parents for file in files)), None)
    names = [name for name, cell in _first_names(tables[0]) if is_file(files[0].parent / cell)]
    if shared is None or not names:
        return None
    for file, table in zip(files, tables, strict=True):
        folder = "/".join(file.parts[len(shared.parts) : -1])
        if isinstance(table, Shard):
            table.folders = dict.fromkeys(names, folder)
        else:
            for name in set(names) & set(table.columns):
                table[name] = table[name].map(partial(in_folder, folder))
    return shared


def _first_names(table: Rows) -> Iterator[tuple[str, str]]:
    """The columns that may name files, each with its first cell."""
    for name in table.schema.names if isinstance(table, Shard) else table.columns:
        if not (isinstance(name, str) and _NAMES_FILES.search(name) and Part(table).row_count):
            continue
        if not isinstance(table, Shard):
            cell = table[name].iloc[0]
        elif "string" in str(kind := table.schema.field(name).type) and not kind.num_fields:
            cell = table.read(int(table.counts.argmax()), (name,))[name][0].as_py()
        else:
            continue
        if isinstance(cell, str) and re.fullmatch(r"[^/\0][^:\0]{0,250}\.\w+", cell):
            yield name, cell


def _partitions(files: Sequence[Path]) -> dict[Path, dict[str, object]]:
    """For each file, the cells that Spark and Arrow leave out of it and write as folders, such as `label=cat`."""
    found = {
        file: dict(name.split("=", 1) for name in file.parts[:-1] if _PARTITION.match(name)) for file in files
    }
    cells: dict[Path, dict[str, object]] = {file: {} for file in files}
    for name in dict.fromkeys(name for each in found.values() for name in each):
        texts = {each.get(name) for each in found.values()}
        if len(texts) > 1 and None not in texts:
            are_whole = all(
                re.fullmatch("0|-?[1-9][0-9]{0,17}", str(text)) for text in texts - {_NO_PARTITION}
            )
            for file, each in found.items():
                text = unquote(each[name])
                cells[file][name] = None if text == _NO_PARTITION else int(text) if are_whole else text
    return cells


def _split_in(name: str) -> int | None:
    if _PARTITION.match(name):
        return None
    split = split_named(re.sub("(?<![a-z])(dev|eval)(?![a-z])", "valid", name.lower()))
    return None if split is None else PART_NAMED[split]


def _require_distinct(files: Sequence[Path]) -> None:
    seen: set[str] = set()
    for file in files:
        if (place := str(file.resolve())) in seen:
            raise DataError(
                f"{excerpt(file)} is named twice, so its rows would come twice, or in two splits."
            )
        seen.add(place)
