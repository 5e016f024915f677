"""Guesses what the columns of a table hold, from a sample of its rows."""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, permutations, product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from blocks.core.errors import DataError
from blocks.core.types import is_list
from blocks.io.files import IMAGE_EXTENSIONS, sub_folders
from blocks.io.places import is_file
from blocks.kinds.vision.imaging.header import read_header
from blocks.sources import stored
from blocks.sources.cells import OUTSIDE, tag_parts, tags_in, words_in
from blocks.sources.containers import is_missing
from blocks.sources.getters import cell_text
from blocks.sources.stored import AnyTable, StoredTable

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Name = Hashable
"""Of a column: its header, or its position in a file that has none. `None` is no column."""

_LABEL_NAME = re.compile(r"labels?|targets?|class(es)?|cls|category|y|tags?|sentiment|intent", re.IGNORECASE)
_SPLIT_NAME = re.compile(r"(dataset_)?split|subset|is_?val(id)?", re.IGNORECASE)
_SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "test", "true", "false", "0", "1"}
_ID_NAME = re.compile(r"(.*[_ ])?id|index|idx|unnamed: \d+", re.IGNORECASE)
_WORD = re.compile(r"(?=.*[^\W\d_])\S+")
_SUFFIXES_TRIED = ("", ".jpg", ".png", ".jpeg", ".tif")
_ROWS_SAMPLED = 200
_ROWS_SPELT = 5000
_NAMES_TRIED = 8
_FOLDERS_TRIED = 40
_COLUMNS_TRIED = 3
_NARROW = 4
_WORDS_OF_A_SENTENCE = 8
_END_COLUMNS = 50


class ImageLocation(NamedTuple):
    """Where the images of a column are."""

    folder: Path
    suffix: str


def as_text(table: AnyTable) -> "DataFrame":
    """Rows of any table as a CSV file would spell them. Of a test split, which may be blank, there are none."""
    import pandas as pd

    files = [name for name in table.columns if isinstance(table, StoredTable) and table.holds_bytes(name)]
    rows = stored.sample_of(table, [name for name in table.columns if name not in files])
    if "split" in rows and (rows["split"] != "test").any():
        rows = rows[rows["split"] != "test"]
    # The first rows stay together, since the words of a sentence may each have one.
    rows = pd.concat([rows.iloc[:_ROWS_SPELT], rows.iloc[_ROWS_SPELT :: len(rows) // _ROWS_SPELT + 1]])
    spelt = {name: list(map(_spelt, cells)) for name, cells in rows.items()}
    if isinstance(table, StoredTable):
        spelt |= {name: [_file_name(table, name)] * len(rows) for name in files}
    return pd.DataFrame({name: spelt[name] for name in table.columns}, dtype=str)


def _spelt(cell: object) -> str:
    if is_list(cell) or isinstance(cell, np.ndarray):
        return json.dumps(cell.tolist() if isinstance(cell, np.ndarray) else cell, default=str)
    return "" if is_missing(cell) else cell.strip() if isinstance(cell, str) else cell_text(cell)


def _file_name(table: StoredTable, name: str) -> str:
    """What stands for a column of bytes: the name of an image, if its first cells have one."""
    for position in range(min(len(table), _NAMES_TRIED)):
        with suppress(DataError, OSError):
            read_header(table.blob(position, name), frame=0)
            return "image.png"
    return "bytes"


def sample_of(table: "DataFrame", count: int = _ROWS_SAMPLED) -> "DataFrame":
    return ends_of(table).iloc[:: max(len(table) // count, 1)]


def ends_of(table: "DataFrame") -> "DataFrame":
    """The first and the last columns. Between them, a wide table has only features."""
    places = range(table.shape[1])
    return table.iloc[:, [*places[:_END_COLUMNS], *places[_END_COLUMNS:][-_END_COLUMNS:]]]


def image_column(table: "DataFrame", roots: Sequence[Path]) -> Name:
    for name, cells in sample_of(table).items():
        if cells.str.lower().str.endswith(IMAGE_EXTENSIONS).mean() > 0.5:
            return name
    return next((name for name in table.columns[:_COLUMNS_TRIED] if place_of(table, name, roots)), None)


def place_of(table: "DataFrame", column: Name, roots: Sequence[Path]) -> ImageLocation | None:
    """The one among `roots` that holds most of a column's images, if that is more than half."""
    names = [name.replace("\\", "/") for name in sample_of(table[[column]], _NAMES_TRIED)[column]]

    def hits(place: ImageLocation) -> int:
        files = {f"{name}{place.suffix}" for name in names}
        images = (file for file in files if file.lower().endswith(IMAGE_EXTENSIONS))
        return sum(is_file(place.folder / file) for file in images)

    best = max(map(ImageLocation._make, product(roots, _SUFFIXES_TRIED)), key=hits)
    return best if 2 * hits(best) > len(names) else None


def folders_near(file: Path) -> list[Path]:
    """A table's own folder and the first ones beneath it. One that is named after the table comes first."""

    def beneath(folder: Path) -> list[Path]:
        with suppress(DataError):
            return sorted(sub_folders(folder), key=lambda each: file.stem not in each.name)
        return []

    tops = beneath(file.parent)
    return [file.parent, *islice(chain(tops, chain.from_iterable(map(beneath, tops))), _FOLDERS_TRIED)]


def tag_columns(table: "DataFrame") -> tuple[Name, Name] | None:
    """A column of words, and one that mostly has a tag for each."""
    sample = sample_of(table)
    wordy = [name for name, cells in sample.items() if cells.str.contains("[ ,]").mean() > 0.3]
    for text, tags in permutations(wordy[: 2 * _NARROW], 2):
        words, labels = list(_lists(sample[text], words_in)), list(_lists(sample[tags], tags_in))
        paired = sum(len(one) == len(other) > 1 for one, other in zip(words, labels, strict=True))
        distinct = {str(tag) for row in labels for tag in row}
        is_scheme = 2 * sum(tag == OUTSIDE or bool(tag_parts(tag).prefix) for tag in distinct) > len(distinct)
        is_plain = all(tag.isupper() or not tag.isalpha() for tag in distinct) and 2 * paired > len(sample)
        # A list of sentences or of scores may have a label for each, too.
        are_words = 2 * sum(bool(_WORD.fullmatch(str(word))) for word in chain(*words)) > sum(map(len, words))
        if paired and are_words and (is_scheme or (is_plain and len(distinct) < len(set(chain(*words))))):
            return text, tags
    return None


def wordiest(table: "DataFrame") -> tuple[Name, float]:
    """The column with the longest cells, and its mean number of words."""
    sample = sample_of(table)
    name = max(sample.columns, key=lambda each: sample[each].str.len().mean())
    # Chinese and Japanese put no spaces between words, which have about two characters.
    unspaced = sum(len(re.findall("[\u3040-\u9fff]", cell)) for cell in sample[name]) / 2
    return name, (sum(len(cell.split()) for cell in sample[name]) + unspaced) / len(sample)


def holds_texts(table: "DataFrame") -> bool:
    """Names and addresses have a few words too, but come among many other columns."""
    name, words = wordiest(table)
    cells = sample_of(table)[name]
    return 2 * cells.nunique() > len(cells) and words >= (2 if table.shape[1] <= _NARROW else 8)


def are_free_texts(cells: "Series[str]") -> bool:
    """Whether the cells are sentences that hardly ever come again, as summaries are and labels are not."""
    words = cells.str.count(r"[^\W\d_] [^\W\d_]") + 1
    return bool(words.median() >= _WORDS_OF_A_SENTENCE and cells.nunique() > 0.9 * len(cells))


def split_column(table: "DataFrame") -> Name:
    named = (name for name in table.columns if _SPLIT_NAME.fullmatch(str(name)))
    return next((name for name in named if set(table[name].str.lower()) <= _SPLIT_WORDS), None)


def without_ids(names: Sequence[Name]) -> list[Name]:
    return [name for name in names if not _ID_NAME.fullmatch(str(name))]


def named_label(names: Sequence[Name]) -> Name:
    return next((name for name in names if _LABEL_NAME.fullmatch(str(name))), None)


def are_points(names: Sequence[Name]) -> bool:
    """Whether they are named like `nose_x, nose_y` or `x0, y0`."""
    folded = [str(name).lower() for name in names]
    pairs = zip(folded[::2], folded[1::2], strict=False)
    is_boxes = any(re.search("m(in|ax)", name) for name in folded)
    are_pairs = all(x != y and x.replace("x", "y") == y.replace("x", "y") for x, y in pairs)
    return bool(names) and len(names) % 2 == 0 and are_pairs and not is_boxes


def _lists(cells: Iterable[str], read: Callable[[str], Sequence[object]]) -> Iterator[Sequence[object]]:
    for cell in cells:
        try:
            yield read(cell)
        except DataError:
            yield []
