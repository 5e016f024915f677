"""The files that a table is read from in place: Parquet, Arrow, JSON Lines and WebDataset's tar shards."""

import json
import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Self, TypeVar

import msgspec
import numpy as np

from blocks.core.errors import DataError, StorageError, counted, excerpt, listing, printable, report
from blocks.core.threads import Progress
from blocks.core.types import Ints
from blocks.io.archives import members
from blocks.io.blob import AbsentBlob, Blob, changed, version_of
from blocks.io.files import AUDIO_EXTENSIONS, IMAGE_EXTENSIONS, VIDEO_EXTENSIONS
from blocks.io.shelf import current_shelf
from blocks.sources.features import CLASS_TEXT, JSON, NPY, features_of
from blocks.sources.shards import CHUNK_BYTES, MemoryShard, Names, Shard, bounds_of_counts

if TYPE_CHECKING:
    import pyarrow as pa

Index = TypeVar("Index")

MAX_LINE_BYTES = 1 << 30
MAX_ENDINGS = 1000
# Early Java writers left a dictionary's header out of a column's size.
_UNCOUNTED_HEADER = 100
_BOM = b"\xef\xbb\xbf"


class _FileShard(Shard):
    blob: Blob

    def __init__(self, file: Blob, name: str) -> None:
        self.name, self._file = name, file
        with self._blaming():
            # A part refuses to be read once its file has changed.
            self._stamp, self.blob = file.stamp(), file.part(0, file.size(), name)

    def require_unchanged(self) -> None:
        if self._file.local_path and (stamp := self._file.stamp() or ())[:2] != (self._stamp or ())[:2]:
            raise changed(self._file) if stamp else StorageError(f"{self.name} no longer exists.")

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (OSError, pa.ArrowException) as error:
            if isinstance(error, MemoryError):
                raise
            raise StorageError(self._file.failure(error).problem) from error

    def _kept_index(self, kind: type[Index]) -> Index | None:
        kept = (shelf := current_shelf()) and shelf.get(self._index_key)
        return msgspec.json.decode(kept, type=kind) if kept else None

    def _keep_index(self, index: Index) -> Index:
        if shelf := current_shelf():
            shelf.put(self._index_key, msgspec.json.encode(index))
        return index

    @property
    def _index_key(self) -> str:
        return f"index 1 of {self.blob.key}\n{version_of(self.blob.stamp() or ())}"


class ParquetShard(_FileShard):
    """A row group is a chunk. The footer is the index."""

    understates = True

    def __init__(self, file: Blob, name: str) -> None:
        import pyarrow.parquet as pq

        super().__init__(file, name)
        with self._blaming(), self.blob.open() as opened:
            parquet = pq.ParquetFile(opened)
            self._metadata, self.schema = parquet.metadata, parquet.schema_arrow
        self.features = features_of(self.schema)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self.counts = np.array([group.num_rows for group in groups], np.int64)
        self._first_leaves = [0, *accumulate(map(_leaves, self.schema.types))]

    def read(self, chunk: int, names: Names) -> "pa.Table":
        import pyarrow as pa
        import pyarrow.parquet as pq

        # Arrow reads a local file three times as fast by itself.
        path = self._file.local_path
        try:
            with (
                self._blaming(),
                pa.OSFile(os.fsencode(path)) if path else self._up_to(chunk, names).open() as opened,
            ):
                parquet = pq.ParquetFile(
                    opened, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True
                )
                return parquet.read_row_group(chunk, list(names), use_threads=False)
        finally:
            self.require_unchanged()

    def nbytes(self, name: str) -> Ints:
        leaves = self._leaves_of(name)
        groups = map(self._metadata.row_group, range(len(self.counts)))
        return np.array(
            [sum(each.column(at).total_uncompressed_size for at in leaves) for each in groups], np.int64
        )

    def _leaves_of(self, name: str) -> range:
        place = self.schema.get_field_index(name)
        return range(*self._first_leaves[place : place + 2])

    def _up_to(self, chunk: int, names: Names) -> Blob:
        """The file as far as these columns of a row group, so that reading ahead fetches none of the next."""
        group, end = self._metadata.row_group(chunk), 0
        for column in (group.column(leaf) for name in names for leaf in self._leaves_of(name)):
            start = min(filter(None, (column.dictionary_page_offset, column.data_page_offset)), default=0)
            end = max(end, start + column.total_compressed_size)
        return self.blob.part(0, min(end + _UNCOUNTED_HEADER, self.blob.size()), self.name)


def _leaves(kind: "pa.DataType") -> int:
    """How many of Parquet's columns hold one of Arrow's."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(place).type) for place in range(kind.num_fields)) or 1


class _ArrowIndex(msgspec.Struct):
    counts: list[int] = []
    nbytes: list[list[int]] = []
    spans: list[list[tuple[int, int]]] = []
    """In a stream, the bytes of each batch, after those of the schema and of the dictionaries that it needs."""


class ArrowShard(_FileShard):
    """Arrow's file format, which Feather is too, or the stream format that `datasets` saves. A batch is a chunk."""

    reads_all_columns = True

    def __init__(self, file: Blob, name: str) -> None:
        import pyarrow as pa

        super().__init__(file, name)
        with self._blaming(), self.blob.open() as opened:
            self._is_stream = self.blob.read(0, 6) != b"ARROW1"
            self.schema = (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(opened).schema
            self._index = self._kept_index(_ArrowIndex) or self._keep_index(self._indexed())
        self.features, self.counts = features_of(self.schema), np.array(self._index.counts, np.int64)

    def read(self, chunk: int, names: Names) -> "pa.Table":
        import pyarrow as pa

        with self._blaming(), self.blob.open() as opened:
            if self._is_stream:
                data = b"".join(self.blob.read(*span) for span in self._index.spans[chunk])
                return pa.ipc.open_stream(data).read_all().select(names)
            return pa.Table.from_batches([pa.ipc.open_file(opened).get_batch(chunk).select(names)])

    def nbytes(self, name: str) -> Ints:
        place = self.schema.get_field_index(name)
        return np.array([sizes[place] for sizes in self._index.nbytes], np.int64)

    def _indexed(self) -> _ArrowIndex:
        import pyarrow as pa

        index = _ArrowIndex()
        with self.blob.open() as opened:
            if self._is_stream:
                shared: list[tuple[int, int]] = []
                start = 0
                for message in pa.ipc.MessageReader.open_stream(opened):
                    span = start, (start := opened.tell())
                    if message.type == "record batch":
                        index.spans.append([*shared, span])
                    else:
                        shared.append(span)
                # A stream that stops after any batch would pass for a whole one.
                if not self.blob.read(start).strip(b"\xff").startswith(bytes(4)):
                    raise OSError("it has no end mark")
                opened.seek(0)
                batches = pa.ipc.open_stream(opened)
            else:
                reader = pa.ipc.open_file(opened)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                index.counts.append(len(batch))
                index.nbytes.append([column.nbytes for column in batch.columns])
        return index


class _LinesIndex(msgspec.Struct):
    offsets: list[int] = msgspec.field(default_factory=lambda: [0])
    counts: list[int] = []
    kinds: dict[str, str] = {}
    nbytes: list[dict[str, int]] = []
    blanks: list[int] = []
    """For each empty line, the number of rows above it."""
    faults: dict[int, str] = {}


class JsonLinesShard(_FileShard):
    """Lists and records within a cell come back as they were written, which Arrow's own reader does not do."""

    reads_all_columns = True

    def __init__(self, file: Blob, name: str) -> None:
        super().__init__(file, name)
        with self._blaming():
            index = self._kept_index(_LinesIndex) or self._keep_index(self._indexed())
        self._offsets, self._kinds, self._nbytes = index.offsets, index.kinds, index.nbytes
        self._blanks, self.counts = np.array(index.blanks, np.int64), np.array(index.counts, np.int64)
        self.schema, self.features = _schema_of(index.kinds)
        self.faults = index.faults
        if self.faults:
            self.complaint = report(
                f"{name} has {counted(len(self.faults), 'line')} with no JSON record.",
                list(self.faults),
                'Each line must be one whole record, such as {"text": "..."}. A last line that stops short '
                "means that the file was cut off.",
                lambda row: f"line {self._line(row)}: {self.faults[row]}",
            )
            if 2 * len(self.faults) >= self.counts.sum():
                raise DataError(self.complaint)

    def read(self, chunk: int, names: Names) -> "pa.Table":
        with self._blaming():
            lines = self.blob.read(*self._offsets[chunk : chunk + 2]).split(b"\n")
            records = [
                each if isinstance(each := _record(line), dict) else {} for line in lines if _is_filled(line)
            ]
            return _table_of(records, {name: self._kinds[name] for name in names})

    def nbytes(self, name: str) -> Ints:
        return np.array([sizes.get(name, 0) for sizes in self._nbytes], np.int64)

    def where(self, row: int) -> str:
        return f"line {self._line(row)} of {self.name}"

    def _line(self, row: int) -> int:
        return row + 1 + int(np.searchsorted(self._blanks, row, "right"))

    def _indexed(self) -> _LinesIndex:
        index, count = _LinesIndex(), 0
        for data in self._runs_of_lines():
            records: list[dict[str, object]] = []
            for line in data.removesuffix(b"\n").split(b"\n"):
                if not _is_filled(line):
                    index.blanks.append(count + len(records))
                    continue
                if isinstance(record := _record(line), str):
                    index.faults[count + len(records)], record = record, {}
                records.append(record)
            kinds = _kinds_of(records, self.name)
            table = _table_of(records, kinds)
            index.kinds |= {
                name: _either(index.kinds.get(name, "null"), kind) for name, kind in kinds.items()
            }
            index.nbytes.append({name: table[name].nbytes for name in kinds})
            index.offsets.append(index.offsets[-1] + len(data))
            index.counts.append(len(records))
            count += len(records)
        return index

    def _runs_of_lines(self) -> Iterator[bytes]:
        start, size, step = 0, self.blob.size(), CHUNK_BYTES
        with closing(Progress(size // 10**6, f"Reading {posixpath.basename(self.name)}", "MB")) as progress:
            while start < size:
                progress.show(start // 10**6)
                data = self.blob.read(start, start + step)
                if end := len(data) if start + step >= size else data.rfind(b"\n") + 1:
                    yield data[:end]
                    start, step = start + end, CHUNK_BYTES
                elif (step := 2 * step) > MAX_LINE_BYTES:
                    raise DataError(
                        f"{self.name} has a line of over {MAX_LINE_BYTES:,} bytes, which is the limit."
                    )


def records_shard(records: Sequence[Mapping[str, object]], name: str) -> Shard:
    """The records of a JSON file that had to be read whole."""
    kinds = _kinds_of(records, name)
    return MemoryShard(_table_of(records, kinds), _schema_of(kinds)[1], name)


def _is_filled(line: bytes) -> bool:
    return line[:1] == b"{" or bool(line.removeprefix(_BOM).strip())


def _record(line: bytes) -> dict[str, object] | str:
    """A line's record, or what is wrong with it."""
    try:
        record = msgspec.json.decode(line)
    except (ValueError, RecursionError):
        try:
            # Python writes NaN, and files that were joined have the mark of each at the start of a line.
            record = json.loads(line.removeprefix(_BOM).decode())
        except (ValueError, RecursionError) as error:
            why = (
                "not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "msg", "nested too deeply")
            )
            return f"{why}: {excerpt(line[:200].decode(errors='replace').strip())}"
    return record if isinstance(record, dict) else f"no record, but {excerpt(record)}"


_KINDS = {type(None): "null", bool: "bool", int: "int64", float: "float64", str: "large_string"}
_NESTED = "json"
# Where each record has keys of its own, the table would be nearly all gaps.
_MOST_GAPS_PER_CELL, _GAPS_ALLOWED = 100, 10**6


def _kinds_of(records: Sequence[Mapping[str, object]], file: str) -> dict[str, str]:
    names = dict.fromkeys(name for keys in dict.fromkeys(map(tuple, records)) for name in keys)
    if len(names) * len(records) > _GAPS_ALLOWED + _MOST_GAPS_PER_CELL * sum(map(len, records)):
        raise DataError(
            f"The records of {file} have {len(names):,} different keys, such as {listing(names, 3)}, and each has "
            "few of them. A key names a column, so give the records the same ones."
        )
    kinds = {}
    for name in names:
        cells, kind = [record.get(name) for record in records], "null"
        for each in set(map(type, cells)):
            kind = _either(kind, _KINDS.get(each, _NESTED))
        try:
            kinds[name] = kind if kind == _NESTED or _column_of(cells, kind) is not None else _NESTED
        except (ValueError, OverflowError):
            # Half of an emoji, or a number past 64 bits.
            kinds[name] = _NESTED
    return kinds


def _either(one: str, other: str) -> str:
    kinds = {one, other} - {"null"}
    return (
        "float64"
        if kinds == {"int64", "float64"}
        else _NESTED
        if len(kinds) > 1
        else next(iter(kinds), "null")
    )


def _column_of(cells: list[object], kind: str) -> "pa.Array":
    import pyarrow as pa

    if kind == _NESTED:
        return pa.array([None if cell is None else json.dumps(cell) for cell in cells], pa.large_string())
    return pa.array(cells, pa.type_for_alias(kind))


def _table_of(records: Sequence[Mapping[str, object]], kinds: Mapping[str, str]) -> "pa.Table":
    import pyarrow as pa

    return pa.table(
        {name: _column_of([each.get(name) for each in records], kind) for name, kind in kinds.items()}
    )


def _schema_of(kinds: Mapping[str, str]) -> tuple["pa.Schema", dict[str, object]]:
    return _table_of([], kinds).schema, {name: JSON for name, kind in kinds.items() if kind == _NESTED}


KEY = "__key__"
_TEXTS = {"txt": None, "text": None, "transcript": None, "caption": None, "json": JSON, "jsn": JSON}
_TEXTS |= dict.fromkeys(("cls", "cls2", "class", "label", "index", "inx", "id"), CLASS_TEXT)
_ABSENT = 0
"""No member starts there, since a header comes first."""
_MOST_BYTES_COPIED = 16 << 10


def _binary_column(cells: Sequence[bytes | memoryview | None]) -> "pa.Array | pa.ChunkedArray":
    """Large cells stay where they were read to, each as an array of its own."""
    import pyarrow as pa

    kind = pa.large_binary()
    if sum(len(cell or b"") for cell in cells) <= _MOST_BYTES_COPIED * len(cells):
        return pa.array(cells, kind)

    def alone(cell: bytes | memoryview) -> "pa.Array":
        offsets = np.array([0, len(cell)], np.int64)
        return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(offsets), pa.py_buffer(cell)])

    return pa.chunked_array([pa.nulls(1, kind) if cell is None else alone(cell) for cell in cells], kind)


class TarShard(_FileShard):
    """Members that share their name up to its first point are a row, and the rest of each name is its column."""

    def __init__(self, file: Blob, name: str) -> None:
        import pyarrow as pa

        found = members(file)
        super().__init__(found.blob, name)
        self.reads_all_columns = self.blob.is_remote
        self.reads_rows = not self.blob.is_remote
        rows: dict[str, int] = {}
        places: dict[str, dict[int, int]] = {}
        for place, member in enumerate(found.names):
            folder, slash, base = member.rpartition("/")
            stem, _, column = base.partition(".")
            # macOS adds a `._` file for each, and WebDataset's own notes have no extension.
            if stem and column and not member.startswith("__MACOSX/"):
                row = rows.setdefault(folder + slash + stem, len(rows))
                if places.setdefault(column.lower(), {}).setdefault(row, place) != place:
                    raise DataError(
                        f"{name} has {excerpt(member)} twice. Members that share their name up to its first point "
                        "are one row, so give each row a name of its own."
                    )
        if len(places) > MAX_ENDINGS:
            raise DataError(
                f"The members of {name} have over {MAX_ENDINGS:,} different endings, such as {listing(places, 3)}. All "
                "that follows the first point of a name is its column. For an archive of files, use from_folder."
            )
        self._keys = pa.array(map(printable, rows), pa.string())
        self._spans: dict[str, Ints] = {}
        """By column, the start and the size of each row's member."""
        for column, own in places.items():
            spans = self._spans[column] = np.zeros((len(rows), 2), np.min_scalar_type(self.blob.size()))
            spans[list(own)] = np.stack(
                [each[list(own.values())] for each in (found.starts, found.sizes)], axis=1
            )
        ends = np.max([np.zeros(len(rows), np.int64), *(each[:, 0] for each in self._spans.values())], axis=0)
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(ends) // CHUNK_BYTES, prepend=-1))
        self.counts = np.diff(firsts, append=len(rows))
        self._bounds = bounds_of_counts(self.counts)
        self._endings: dict[str, dict[int, str]] = {}

    @classmethod
    def settle(cls, shards: Sequence[Self], *, with_keys: bool) -> None:
        """Give shards their columns. Files of one kind, as `jpg` in one row and `png` in another, are one column."""
        import pyarrow as pa

        counts: Counter[str] = Counter()
        for shard in shards:
            counts.update({name: np.count_nonzero(spans[:, 0]) for name, spans in shard._spans.items()})
        for alike in (IMAGE_EXTENSIONS, AUDIO_EXTENSIONS, VIDEO_EXTENSIONS):
            usual, *others = [name for name, _ in counts.most_common() if f".{name}" in alike] or [""]
            for other in others:
                if not any(shard._has(usual) @ shard._has(other) for shard in shards):
                    del counts[other]
                    for shard in shards:
                        shard._merge(other, usual)
        for shard in shards:
            kinds = {name: name.rpartition(".")[2] for name in shard._spans}
            # Inputs come first, as in other tables.
            names = sorted(
                kinds, key=lambda name: (_TEXTS.get(kinds[name]) is not None, kinds[name] in _TEXTS, name)
            )
            fields = [
                (name, pa.large_string() if kinds[name] in _TEXTS else pa.large_binary()) for name in names
            ]
            shard.schema = pa.schema(fields + [(KEY, pa.string())] * with_keys)
            meant = {name: NPY if kinds[name] == "npy" else _TEXTS.get(kinds[name]) for name in names}
            shard.features = {name: feature for name, feature in meant.items() if feature}

    def lone_endings(self) -> list[str]:
        """The endings of members that share their name with no other."""
        is_shared = np.sum([self._has(name) for name in self._spans], axis=0) > 1
        return [name for name in self._spans if not (self._has(name) & is_shared).any()]

    def _has(self, name: str) -> np.typing.NDArray[np.bool_]:
        return self._spans[name][:, 0] != _ABSENT if name in self._spans else np.zeros(len(self._keys), bool)

    def _merge(self, name: str, into: str) -> None:
        if name in self._spans:
            self._endings.setdefault(into, {}).update(
                dict.fromkeys(np.flatnonzero(self._has(name)).tolist(), name)
            )
            spans = self._spans.pop(name)
            self._spans[into] = spans + self._spans[into] if into in self._spans else spans

    def read(self, chunk: int, names: Names) -> "pa.Table":
        return self.take(chunk, np.arange(self.counts[chunk]), names)

    def take(self, chunk: int, rows: Ints, names: Names) -> "pa.Table":
        import pyarrow as pa

        rows = rows + self._bounds[chunk]
        spans = {name: self._spans[name][rows].tolist() for name in names if name != KEY}
        filled = [span for each in spans.values() for span in each if span[0] != _ABSENT]
        low, high = min((start for start, _ in filled), default=0), max(map(sum, filled), default=0)
        # One request for them all, unless the rest of that range would far outweigh the requests.
        is_run = high - low < (4 * CHUNK_BYTES if self.blob.is_remote else 8192 * len(filled))
        with self._blaming():
            run = memoryview(self.blob.read(low, high) if is_run else b"")

            def member(start: int, size: int) -> bytes | memoryview | None:
                if start == _ABSENT:
                    return None
                return (
                    run[start - low : start - low + size] if is_run else self.blob.read(start, start + size)
                )

            cells = {name: [member(*span) for span in each] for name, each in spans.items()}
        columns = [
            self._keys.take(rows) if name == KEY else self._column(name, cells[name], rows) for name in names
        ]
        return pa.Table.from_arrays(columns, names)

    def _column(
        self, name: str, cells: Sequence[bytes | memoryview | None], rows: Ints
    ) -> "pa.Array | pa.ChunkedArray":
        import pyarrow as pa

        if self.schema.field(name).type == pa.large_binary():
            return _binary_column(cells)
        texts: list[str | None] = []
        for row, cell in zip(rows.tolist(), cells, strict=True):
            try:
                texts.append(text := None if cell is None else str(cell, "utf-8-sig"))
                if text is not None and self.features.get(name) is JSON:
                    json.loads(text)
            except ValueError as error:
                wanted = "UTF-8 text" if isinstance(error, UnicodeError) else "JSON"
                raise DataError(f"{self._member_name(row, name)} is not {wanted}: {error}.") from error
        return pa.array(texts, pa.large_string())

    def nbytes(self, name: str) -> Ints:
        if name == KEY:
            return self.counts * int(self._keys.nbytes) // len(self._keys)
        nbytes: Ints = (
            np.add.reduceat(self._spans[name][:, 1], self._bounds[:-1], dtype=np.int64) + 8 * self.counts
        )
        return nbytes

    def member(self, row: int, name: str) -> Blob | None:
        start, size = self._spans[name][row].tolist() if name in self._spans else (_ABSENT, 0)
        if start == _ABSENT:
            return AbsentBlob(self._member_name(row, name))
        return self.blob.part(start, size, self._member_name(row, name)) if self.reads_rows else None

    def where(self, row: int) -> str:
        return f"{self.name}/{self._keys[row].as_py()}"

    def _member_name(self, row: int, name: str) -> str:
        return f"{self.where(row)}.{self._endings.get(name, {}).get(row, name)}"
