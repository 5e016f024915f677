"""Finds the rows whose inputs are copies of one another: one text, one file, or files with the same bytes."""

import os
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from numbers import Real
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_digest

from blocks.core.threads import sweep
from blocks.core.types import FilePath, Ints, is_list
from blocks.io.blob import READS_IN_FLIGHT, Blob
from blocks.io.files import get_files
from blocks.io.places import as_blob, is_folder
from blocks.io.shelf import current_shelf
from blocks.sources.containers import ROWS_AT_ONCE, counts_of, narrow_range
from blocks.sources.stored import Streamed

FEWEST_DISTINCT = 10
"""Fewer different inputs than this are a toy, or a column of stock phrases, and could not be split fairly."""
_SAMPLE_BYTES = 4096
_BYTES_AT_ONCE = 1 << 20


def originals(
    values: Sequence[object],
    *,
    strings_are_texts: bool,
    workers: int,
    key_of: Callable[[object], object] | None = None,
) -> Ints:
    """For each row, the first row with the same text or the same bytes. Any other value is like no other.

    `key_of` gives what is to be compared in place of a value.
    """
    if isinstance(values, Streamed):
        shards = values.table.shards
        if key_of or not (values.holds_bytes and all(each.reads_rows and each.blob for each in shards)):
            return _streamed_originals(values, key_of)
        values = list(values.blobs)
    values = values if key_of is None else list(map(key_of, values))
    names = os.PathLike | Blob if strings_are_texts else str | os.PathLike | Blob
    files = {kind for kind in set(map(type, values)) if issubclass(kind, names)}
    if files:
        paths = cast(list[FilePath], [value for value in values if type(value) in files])
        found = iter(_path_keys(paths, workers))
        # The block reports a missing file, and its reader may know what to make of another name.
        keys = [
            key if type(value) in files and (key := next(found)) is not None else _key(value)
            for value in values
        ]
    else:
        keys = list(map(_key, values))
    firsts: dict[Hashable, int] = {}
    return np.array(
        [row if key is None else firsts.setdefault(key, row) for row, key in enumerate(keys)], np.int64
    )


def _streamed_originals(values: Streamed, key_of: Callable[[object], object] | None) -> Ints:
    """In one pass, from a hash of each row. Two that agree by chance only stay together too."""
    firsts, shelf = narrow_range(len(values)), current_shelf() if values.key and not key_of else None
    if shelf and (kept := shelf.get(f"copies in {values.key}")):
        return np.frombuffer(kept, firsts.dtype)
    hashes, cells = np.empty(len(values), np.uint64), iter(values)
    for row, cell in enumerate(cells if key_of is None else map(key_of, cells)):
        key = _key(os.fspath(cell) if isinstance(cell, os.PathLike) else cell)
        text = key.encode(errors="surrogatepass") if isinstance(key, str) else key
        hashes[row] = xxh3_64_intdigest(text) if isinstance(text, bytes) else row
    ordered = np.sort(hashes)
    is_again = ordered[1:] == ordered[:-1]
    is_again[1:] &= ~is_again[:-1]
    repeated = ordered[1:][is_again]
    del ordered, is_again
    earliest = np.full(len(repeated), len(values), firsts.dtype)
    for start in range(0, len(values) if len(repeated) else 0, ROWS_AT_ONCE):
        some, own = hashes[start : start + ROWS_AT_ONCE], firsts[start : start + ROWS_AT_ONCE]
        places = np.searchsorted(repeated, some) % len(repeated)
        is_copy = repeated[places] == some
        np.minimum.at(earliest, places[is_copy], own[is_copy])
        own[is_copy] = earliest[places[is_copy]]
    if shelf:
        shelf.put(f"copies in {values.key}", firsts.tobytes())
    return firsts


def groups_of(columns: Sequence[Ints], fewest: int = FEWEST_DISTINCT) -> Ints | None:
    """For each row, the first row of those that must share its split; `None` if every row is free.

    Rows that share any one input stay together. Pairs of texts or pictures may chain most of a set into one such
    group, which cannot be split. Then one input alone counts, or failing that, all of them together.
    """
    for groups, most in _groupings(columns):
        sizes = counts_of(groups, len(groups))
        if np.count_nonzero(sizes) >= fewest and sizes.max() <= most * len(groups):
            return groups if sizes.max() > 1 else None
    return None


def dialogue_groups(dialogues: Iterable[Sequence[str]]) -> Ints | None:
    """As `groups_of`, for rows of turns: each goes with its copies, and with the longest row that it continues.

    An opening that many rows continue in different ways is a stock phrase, such as a greeting, and joins none.
    """
    wholes, openings, owners = array("Q"), array("Q"), array("q")
    for row, turns in enumerate(dialogues):
        # A row that says nothing is like no other.
        digest = 0 if any(turns) else row
        for place, turn in enumerate(turns):
            if place:
                openings.append(digest)
                owners.append(row)
            digest = xxh3_64_intdigest(turn.encode(errors="surrogatepass"), digest)
        wholes.append(digest)
    distinct, firsts, codes = np.unique(wholes, return_index=True, return_inverse=True)
    if len(distinct) < FEWEST_DISTINCT:
        return None
    places = np.searchsorted(distinct, openings) % len(distinct)
    is_a_row = distinct[places] == np.asarray(openings)
    # Backwards, so that each dialogue's longest opening is found first.
    longer, longest = np.unique(codes[np.asarray(owners)[is_a_row]][::-1], return_index=True)
    shorter = places[is_a_row][::-1][longest]
    is_own = np.bincount(shorter)[shorter] < FEWEST_DISTINCT
    roots = np.arange(len(distinct))
    roots[longer[is_own]] = shorter[is_own]
    while (roots[roots] != roots).any():
        roots = roots[roots]
    # A single dialogue can only be split within itself.
    return groups_of([firsts[roots[codes] if np.ptp(roots) else codes]], 1)


def _groupings(columns: Sequence[Ints]) -> Iterator[tuple[Ints, float]]:
    """Ways to group the rows, strictest first, each with the share of the rows that its largest group may have."""
    if len(columns) > 1:
        varied = [each for each in columns if np.count_nonzero(np.bincount(each)) >= FEWEST_DISTINCT]
        if len(varied) > 1:
            yield _linked(varied), 0.5
        yield from ((each, 0.5) for each in varied)
        _, firsts, codes = np.unique(
            np.stack(columns, axis=1), axis=0, return_index=True, return_inverse=True
        )
        yield firsts[codes.ravel()], 1
    else:
        yield from ((each, 1) for each in columns)


def _linked(columns: Sequence[Ints]) -> Ints:
    """The connected components of the rows, by union-find."""
    parents = list(range(len(columns[0])))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for column in columns:
        copies = np.flatnonzero(column != np.arange(len(column)))
        for copy, original in zip(copies.tolist(), column[copies].tolist(), strict=True):
            first, second = sorted((root(copy), root(original)))
            parents[second] = first
    return np.array([root(row) for row in range(len(parents))], np.int64)


def samples_in(value: object) -> ArrayLike | None:
    """The array of a sound that is given with its rate. Unlike a row of numbers, it does not repeat by chance."""
    if isinstance(value, dict) and "sampling_rate" in value:
        return value.get("array")
    if isinstance(value, tuple | list) and len(value) == 2:
        for samples, rate in (value, value[::-1]):
            if isinstance(rate, Real) and getattr(samples, "ndim", 0) > 0:
                return samples.numpy(force=True) if isinstance(samples, Tensor) else samples
    return None


def _key(value: object) -> Hashable:
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, bytes):
        return value
    if (samples := samples_in(value)) is not None:
        return xxh3_128_digest(np.ascontiguousarray(samples).tobytes())
    if isinstance(value, dict) and value.keys() & {"bytes", "path"}:
        # Hugging Face's Parquet files hold an image or a sound as such a record.
        return _key(value.get("bytes") or value.get("path"))
    if is_list(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "OU"):
        try:
            return xxh3_128_digest(" ".join(value).encode(errors="surrogatepass"))
        except TypeError:
            return None
    return None


def _path_keys(paths: Sequence[FilePath], workers: int) -> list[Hashable]:
    """`_file_keys`, in which a folder, as of a video's frames, goes by its first, middle and last file."""
    keys = _file_keys(paths, workers)
    counts: dict[int, int] = {}
    files: list[FilePath] = []
    # A folder on a server is not found at all.
    for place in [place for place, key in enumerate(keys) if key is None or type(key) is str]:
        path = paths[place]
        if (
            not isinstance(path, Blob)
            and path
            and is_folder(path)
            and (own := get_files(path, recurse=False))
        ):
            counts[place] = len(own)
            files += [own[0], own[len(own) // 2], own[-1]]
    inner = _file_keys(files, workers)
    for number, (place, count) in enumerate(counts.items()):
        keys[place] = count, *inner[3 * number : 3 * number + 3]
    return keys


def _file_keys(paths: Sequence[FilePath], workers: int) -> list[Hashable]:
    """A key for each path, the same for files with the same bytes: for a folder its name, and `None` if absent.

    Only files of one size are opened, and only those that also agree in their middle are read whole.
    """
    # Each row keeps only the place of its file's first name: many small objects would keep the collector busy.
    firsts: list[int | None] = [None] * len(paths)
    places: dict[Hashable, int] = {}
    sizes: dict[int, int | None] = {}

    def find(place: int) -> None:
        if (found := as_blob(paths[place]).identity()) is not None:
            firsts[place] = first = places.setdefault(found[0], place)
            sizes[first] = found[1]

    sweep(find, len(paths), workers=1, label="Finding files", most=READS_IN_FLIGHT)
    files = [(place, size) for place, size in sizes.items() if size is not None]

    def middle(number: int) -> bytes:
        place, size = files[number]
        return _middle(as_blob(paths[place]), size)

    def whole(number: int) -> bytes | None:
        place, size = files[number]
        return _digest(as_blob(paths[place]), size) if size > _SAMPLE_BYTES else None

    keys: list[Hashable] = [size for _, size in files]
    _tell_apart(keys, middle, 1)
    _tell_apart(keys, whole, workers)
    by_first: dict[int | None, Hashable] = {
        place: as_blob(paths[place]).name for place, size in sizes.items() if size is None
    }
    by_first.update((place, key) for (place, _), key in zip(files, keys, strict=True))
    return list(map(by_first.get, firsts))


def _tell_apart(keys: list[Hashable], look: Callable[[int], Hashable], workers: int) -> None:
    """Add `look(place)` to each of `keys` that is not the only one of its value."""
    firsts: dict[Hashable, int] = {}
    codes = np.array([firsts.setdefault(key, place) for place, key in enumerate(keys)], np.int64)
    alike = np.flatnonzero(np.bincount(codes)[codes] > 1).tolist()

    def extend(index: int) -> None:
        place = alike[index]
        try:
            keys[place] = keys[place], look(place)
        except OSError:
            keys[place] = None, place

    if alike:
        sweep(extend, len(alike), workers=workers, label="Comparing files", most=READS_IN_FLIGHT)


def _middle(blob: Blob, size: int) -> bytes:
    # Uncompressed pictures of one size share their header, and often their borders.
    start = max(size - _SAMPLE_BYTES, 0) // 2
    return xxh3_128_digest(blob.read(start, min(start + _SAMPLE_BYTES, size)))


def _digest(blob: Blob, size: int) -> bytes:
    digest = xxh3_128()
    for start in range(0, size, _BYTES_AT_ONCE):
        digest.update(blob.read(start, min(start + _BYTES_AT_ONCE, size)))
    return digest.digest()
