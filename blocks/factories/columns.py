"""Finds the columns of a table that a factory's arguments name, and chooses those that they leave open."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Literal

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.types import FilePath, is_list, one_or_many
from blocks.factories.base import ColumnKeys
from blocks.io.files import IMAGE_EXTENSIONS, require_path
from blocks.io.places import is_file
from blocks.kinds.vision.imaging.source import is_pil
from blocks.sources.cells import DATE, is_code, shape_of
from blocks.sources.columns import find_column
from blocks.sources.containers import is_missing
from blocks.sources.copies import samples_in
from blocks.sources.getters import ColReader
from blocks.sources.stored import AnyTable, StoredTable, folder_of, sample_of

Holds = Literal["texts", "words", "images"]

_ROWS_SAMPLED = 200
_ROWS_TO_JUDGE = 10
_FEW_CLASSES = 10
_FILES_TRIED = 8
_WORDS_OF_A_LABEL = 3
_COLUMNS_JUDGED = 50
_CHARACTERS_READ = 300

# Each pair has the names that say what a column is, then those that only suggest it.
_TEXT = r"text|sentence|review|content|utterance"
_ALSO_TEXT = (
    rf"{_TEXT}|message|sms|email|tweet|post|comment|body|document|article|abstract|summary|title|headline"
    r"|description|question|query|prompt|premise|hypothesis|phrase|statement|feedback|input|texte|texto|testo"
)
_IMAGE = r"image|img|photo|picture|file|filename|fname|filepath|path"
_LABEL = r"label|target|class|cls|y"
_INPUT_NAMES = {
    "texts": (rf"(?:{_TEXT})s?", rf"(?:.* )?(?:{_ALSO_TEXT})s?(?: ?[0-9ab])?"),
    "words": (r"(?:word|token|form)s?", rf"(?:.* )?(?:{_ALSO_TEXT}|word|token)s?"),
    "images": (rf"(?:{_IMAGE})s?(?: ?(?:name|path|file|id)s?)?", rf"(?:.* )?(?:{_IMAGE}|name|id)s?"),
}
_CLASS_NAMES = (
    rf"(?:{_LABEL})(?:e?s)?",
    rf"(?:.* )?(?:{_LABEL}|category|categories|sentiment|intent|tag|topic|emotion|mood|polarity|rating|star"
    r"|score|genre|breed|species|diagnosis)(?:e?s)?(?: ?(?:id|name|text|idx|index)s?)?",
)
_TAG_NAMES = (r"(?:ner ?)?(?:tag|label)s?|ner", r"(?:.* )?(?:tag|label|slot|target|[ux]?pos|chunk|iob|bio)s?")
_ROW_NUMBER = re.compile(r"unnamed \d+|index(?: level \d+)?|level 0|")
_ID = re.compile(r"(?:.* )?(?:id|idx|uid|uuid|guid|index|#)|no|nr|row|key")
_ORIGIN = re.compile(r"author|user ?(?:name)?|name|source|lang|language|location|year|month|day|length|size")
_ASIDE = re.compile(
    r"split|subset|set|is (?:val|valid|validation|test|train)|k?fold|(?:.* )?(?:date|time|timestamp|url)"
    r"|width|height"
)


def column_readers(
    table: AnyTable,
    text_col: ColumnKeys | None,
    label_col: ColumnKeys | None,
    label_delim: str | None = None,
    *,
    holds: Holds = "texts",
    taken: Iterable[ColumnKeys | None] = (),
    any_target: bool = False,
) -> tuple[ColReader, ColReader]:
    """The getters of the texts and of the labels. The rest is as for `choose_columns`."""
    any_target = any_target or label_delim is not None
    texts, labels = choose_columns(table, text_col, label_col, holds, taken=taken, any_target=any_target)
    return ColReader(texts), ColReader(labels, label_delim=label_delim)


def choose_columns(
    table: AnyTable,
    input_col: ColumnKeys | None,
    label_col: ColumnKeys | None,
    holds: Holds,
    *,
    taken: Iterable[ColumnKeys | None] = (),
    any_target: bool = False,
    exists: Callable[[str], bool] = lambda cell: False,
) -> tuple[list[Hashable], list[Hashable]]:
    """The columns of the inputs and of the labels. One that is `None` follows from the names and contents.

    `taken` holds the arguments that give columns another use. With `any_target` the user has described the
    target, so its cells need not look like classes. `exists` tells whether a cell names an image file.
    """
    argument = "fn_col" if holds == "images" else "text_col"
    inputs = [] if input_col is None else find_columns(table, input_col, argument)
    labels = [] if label_col is None else find_columns(table, label_col, "label_col")
    if both := [column for column in inputs if column in labels]:
        raise DataError(
            f"The column {excerpt(both[0])} is both `{argument}` and `label_col`, so the model would be shown "
            "the answer. Name each of them."
        )
    if inputs and labels:
        return inputs, labels
    choice = _ColumnChooser(table, holds, argument, any_target, exists)
    used = {*inputs, *labels, *_known(table, taken)}
    inputs = inputs or [choice.input(used)]
    return inputs, labels or [choice.label(used | {*inputs}, inputs[0])]


def find_columns(table: AnyTable, keys: ColumnKeys, argument: str) -> list[Hashable]:
    """The columns that one or several names or positions stand for."""
    listed = one_or_many(keys.tolist() if hasattr(keys, "tolist") else keys)
    if not listed:
        raise bad_value(argument, listed, "the name or the position of a column")
    return [find_column(table, key, argument) for key in listed]


def file_reader(
    table: AnyTable,
    column: Any,
    path: FilePath | None = None,
    folder: FilePath | None = None,
    suff: str = "",
    noun: str = "files",
) -> ColReader:
    """The getter for a column of names or URLs of files, or of the files themselves.

    Names are looked for beside the table and in the working directory, unless `path` is some other folder.
    """
    if isinstance(table, StoredTable) and table.holds_bytes(column):
        holds_files = True
    else:
        cells = sample_of(table, [column])[column]
        holds_files = cells.dtype == object and any(
            is_picture(each) or samples_in(each) is not None for each in cells
        )
    if holds_files:
        if folder or suff:
            raise DataError(
                f"The column {column!r} holds {noun}, not file names. Leave out `folder` and `suff`."
            )
        return ColReader(column)
    usual = [each for each in (folder_of(table), Path()) if each is not None]
    given = usual[0] if path is None else require_path("path", path)
    homes = dict.fromkeys([given, *usual] if given in usual else [given])
    readers = [
        ColReader(column, pref=home / require_path("folder", folder or ""), suff=suff) for home in homes
    ]
    names = cells.dropna().iloc[:_FILES_TRIED].tolist() if len(readers) > 1 else []
    found = (each for each in readers if any(is_file(str(each({column: name}))) for name in names))
    return next(found, readers[0])


def is_picture(cell: object) -> bool:
    return isinstance(cell, bytes | dict) or is_pil(cell) or getattr(cell, "ndim", 0) > 1


def is_printed_list(cell: object) -> bool:
    """Whether a cell is a list of labels as pandas saves it."""
    return isinstance(cell, str) and cell.startswith(("['", '["')) and cell.endswith("]")


def _known(table: AnyTable, arguments: Iterable[ColumnKeys | None]) -> Iterator[Hashable]:
    for key in (key for keys in arguments for key in one_or_many(keys)):
        try:
            yield find_column(table, key, "")
        except DataError:
            # Whoever uses that argument refuses it by its name.
            continue


@dataclass(eq=False)
class _Column:
    """What a column's name and a sample of its cells say about it."""

    table: AnyTable
    place: int
    label: Hashable

    @cached_property
    def name(self) -> str:
        """In lower case, with one space between its words."""
        if not isinstance(self.label, str):
            return str(self.label)
        return " ".join(re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", self.label))).casefold()

    def rank(self, names: tuple[str, str]) -> int:
        """2 if the name says that the column is of a kind, 1 if it suggests so, and else 0."""
        return 2 if re.fullmatch(names[0], self.name) else int(bool(re.fullmatch(names[1], self.name)))

    @cached_property
    def values(self) -> list[object]:
        if not isinstance(self.table, StoredTable):
            cells = self.table.iloc[:, self.place]
        elif self.table.holds_bytes(name := str(self.label)):
            return [b"-"]
        else:
            cells = self.table.sample((name,))[name]
        # An odd step does not fall in with labels that alternate.
        sample = cells.iloc[:: len(cells) // _ROWS_SAMPLED | 1].tolist()
        return [cell for cell in sample if (cell.strip() if isinstance(cell, str) else not is_missing(cell))]

    @cached_property
    def cells(self) -> list[str]:
        return [_spelt(cell)[:_CHARACTERS_READ].strip() for cell in self.values]

    @cached_property
    def distinct(self) -> int:
        return len(set(self.cells))

    @cached_property
    def words(self) -> float:
        """The mean number in a cell. Chinese and Japanese words have about two characters, and no spaces."""
        text = " ".join(self.cells)
        return (len(text.split()) + len(re.findall("[\u3040-\u9fff]", text)) / 2) / max(len(self.cells), 1)

    def mostly(self, test: Callable[[str], object]) -> bool:
        return sum(map(bool, map(test, self.cells))) > 0.8 * len(self.cells)

    def has_shape(self, shape: str) -> bool:
        return self.mostly(lambda cell: shape_of(cell) == shape)

    @property
    def is_varied(self) -> bool:
        return 2 * self.distinct > len(self.cells)

    @property
    def is_unique(self) -> bool:
        return self.distinct == len(self.cells) >= _ROWS_TO_JUDGE

    @property
    def is_prose(self) -> bool:
        return self.words >= 2 and self.is_varied and not self.has_shape("number")

    @property
    def is_flag(self) -> bool:
        return bool(self.cells) and {*self.cells} <= {"0", "1", "0.0", "1.0", "True", "False"}

    def outdoes(self, other: "_Column") -> bool:
        """Whether it is far more like a column of texts than `other` is."""
        is_as_varied = self.distinct > other.distinct or (
            self.distinct == other.distinct and self.words > _WORDS_OF_A_LABEL
        )
        return self.words > max(1.5 * other.words, 1.5) and is_as_varied and not self.has_shape("number")


def _spelt(cell: object) -> str:
    if is_picture(cell):
        return "<picture>.png"
    if (is_list(cell) or getattr(cell, "ndim", 0) > 0) and isinstance(cell, Iterable):
        return " ".join(map(str, list(cell)[:_CHARACTERS_READ]))
    return cell.as_posix() if isinstance(cell, PurePath) else str(cell)


class _ColumnChooser:
    """The first two columns are the input and the label, unless names or contents say otherwise."""

    def __init__(
        self, table: AnyTable, holds: Holds, argument: str, any_target: bool, exists: Callable[[str], bool]
    ) -> None:
        self.table, self.holds, self.argument = table, holds, argument
        self.any_target, self.exists = any_target, exists
        self.input_names = _INPUT_NAMES[holds]
        self.label_names = _TAG_NAMES if holds == "words" else _CLASS_NAMES
        columns = [_Column(table, place, label) for place, label in enumerate(table.columns)]
        self.columns = [
            each
            for each in columns
            if (each.place < _COLUMNS_JUDGED or each.rank(self.input_names) or each.rank(self.label_names))
            and not self._numbers_rows(each, len(columns))
        ]

    def input(self, used: set[Hashable]) -> Hashable:
        free = [each for each in self.columns if each.label not in used]
        pool = _narrowed(
            free,
            lambda each: each.rank(self.label_names) < 2,
            lambda each: each.cells,
            *((self._opens, self._names_images) if self.holds == "images" else (self._may_be_text,)),
            lambda each: not each.rank(self.label_names) and not _ASIDE.fullmatch(each.name),
        )
        chosen = self._image(pool) if self.holds == "images" else self._text(pool)
        if chosen is None:
            raise self._unclear(self.argument, self.holds, pool)
        return chosen.label

    def label(self, used: set[Hashable], input_label: Hashable) -> Hashable:
        free = [each for each in self.columns if each.label not in used]
        fitting = [each for each in free if each.rank(self.label_names) or self._may_be_label(each)]
        pool = _narrowed(fitting, lambda each: each.cells)
        named = _best(pool, self._label_rank)
        second = next((each for each in self.columns[1:2] if each in pool), None)
        chosen: _Column | None = None
        if second is not None and self.columns[0].label == input_label:
            if second in named or (not named and not self._is_doubtful_label(second, pool)):
                chosen = second
            elif len(named) == 1 and self._label_rank(named[0]) > 1 and not self._label_rank(second):
                chosen = named[0]
        elif len(named or pool) == 1:
            chosen = (named or pool)[0]
        if chosen is None:
            raise self._unclear("label_col", "tags" if self.holds == "words" else "labels", pool or free)
        if self.holds == "texts" and not self.any_target:
            _refuse_swap(
                _Column(self.table, list[Hashable](self.table.columns).index(input_label), input_label),
                chosen,
            )
        return chosen.label

    def _image(self, pool: Sequence[_Column]) -> _Column | None:
        named = _best(pool, lambda each: each.rank(self.input_names))
        if pool and pool[0] is self.columns[0] and (pool[0] in named or self._is_plain_image(pool[0], named)):
            return pool[0]
        return (named or pool)[0] if len(named or pool) == 1 else None

    def _is_plain_image(self, column: _Column, named: Sequence[_Column]) -> bool:
        return not named or (self._names_images(column) and named[0].rank(self.input_names) < 2)

    def _text(self, pool: Sequence[_Column]) -> _Column | None:
        if len(pool) < 2:
            return pool[0] if pool and self._may_be_text(pool[0]) else None
        first = pool[0] if pool[0] is self.columns[0] else None
        named = _best(pool, lambda each: each.rank(self.input_names))
        if first is not None and first in named:
            # Of `premise, hypothesis, label` the first is only half of the input.
            is_pair = self.columns[1] in named and self.columns[1].is_prose
            return None if is_pair else first
        if named:
            is_sure = named[0].rank(self.input_names) > 1
            if first is not None and (
                first.rank(self.input_names) or (self._is_rival(first, named) and not is_sure)
            ):
                return None
            if first is not None and first.is_varied and not named[0].is_varied:
                return first
            is_outdone = not is_sure and any(each.outdoes(named[0]) for each in pool)
            return named[0] if len(named) == 1 and not is_outdone else None
        rivals = [each for each in pool if each.outdoes(pool[0])]
        if not rivals:
            is_alone = sum(each.is_varied for each in pool) < 2 or self.holds == "words"
            return first or (pool[0] if is_alone else None)
        is_no_text = not pool[0].is_varied or pool[0].mostly(is_code) or pool[0].words < 2 == len(pool)
        return rivals[0] if len(rivals) == 1 and is_no_text else None

    def _is_rival(self, first: _Column, named: Sequence[_Column]) -> bool:
        """Whether the first column may be the input, and the named one a remark, as in `word, label, comment`."""
        holds_words = first.is_varied and not first.mostly(is_code)
        return first.is_prose or (holds_words and self.columns[1] not in named)

    def _numbers_rows(self, column: _Column, width: int) -> bool:
        """Whether it is the index that pandas or R wrote. Of two columns, it may be the names of the images."""
        is_spare = width > 2 or self.holds != "images"
        return is_spare and bool(_ROW_NUMBER.fullmatch(column.name)) and column.mostly(str.isdecimal)

    def _opens(self, column: _Column) -> bool:
        tried = column.cells[:_FILES_TRIED]
        return any(map(is_picture, column.values[:1])) or 2 * sum(map(self.exists, tried)) > len(tried)

    def _names_images(self, column: _Column) -> bool:
        return column.mostly(lambda cell: cell.lower().endswith(IMAGE_EXTENSIONS))

    def _may_be_text(self, column: _Column) -> bool:
        if self.holds == "texts" and column.rank(self.input_names) > 1 and column is self.columns[0]:
            return True
        is_tags = self.holds == "words" and column.has_shape("tags")
        return not (_ID.fullmatch(column.name) or column.has_shape("number") or is_tags)

    def _may_be_label(self, column: _Column) -> bool:
        is_last = column is self.columns[-1] and len(self.columns) == 2
        if _ID.fullmatch(column.name):
            return is_last and not column.is_unique
        if _ASIDE.fullmatch(column.name) or column.mostly(re.compile(DATE).fullmatch):
            return is_last
        if self.any_target or self.holds == "words" or not column.is_unique:
            return True
        # A class of its own for each row is an id, a file or a text.
        is_counted = column.mostly(is_code) and not is_last
        return not (column.words > _WORDS_OF_A_LABEL or column.has_shape("file") or is_counted)

    def _label_rank(self, column: _Column) -> int:
        if column.name == "y" and any(each.name == "x" for each in self.columns[1:]):
            return 0
        if self.holds == "words" and column.has_shape("tags") and not column.rank(self.label_names):
            return 2
        return column.rank(self.label_names)

    def _is_doubtful_label(self, column: _Column, pool: Sequence[_Column]) -> bool:
        """Whether a column that no name calls the label is only a part of it, or may just describe the row."""
        others = [each for each in pool if each is not column]
        is_one_flag = column.is_flag and any(each.is_flag for each in others)
        is_one_axis = any(each.name == column.name.replace("x", "y") for each in others)
        # Ages and counts of likes are no classes, where another column could hold those.
        is_amount = (
            not self.any_target
            and column.has_shape("number")
            and any(each.distinct <= _FEW_CLASSES < column.distinct for each in others)
            and isinstance(column.label, str)
        )
        return is_one_flag or is_one_axis or is_amount or bool(others and _ORIGIN.fullmatch(column.name))

    def _unclear(self, argument: str, what: str, likely: Sequence[_Column]) -> DataError:
        columns = f"Its columns are {listing(self.table.columns, 20)}."
        if not likely:
            return DataError(
                f"The table has no column left for the {what}, which `{argument}` stands for. {columns} If a "
                "file has more, pass their separator as `delimiter=`."
            )
        options = " or ".join(f"{argument}={excerpt(each.label)}" for each in likely[:4])
        several = ", or a list of several" if what in ("texts", "labels") and len(likely) > 1 else ""
        return DataError(
            f"The names and contents of the table do not tell which column holds the {what}. {columns}\n"
            f"Say which, as in {options}{several}."
        )


def _refuse_swap(texts: _Column, labels: _Column) -> None:
    if labels.is_prose and labels.distinct > texts.distinct and labels.outdoes(texts):
        raise DataError(
            f"The labels in {excerpt(labels.label)} are longer and more varied than the texts in "
            f"{excerpt(texts.label)}. If the two are swapped, pass text_col={excerpt(labels.label)}, "
            f"label_col={excerpt(texts.label)}. If not, pass label_col={excerpt(labels.label)}."
        )


def _narrowed(columns: Sequence[_Column], *tests: Callable[[_Column], object]) -> Sequence[_Column]:
    """The columns that pass each test in turn. A test that none passes says nothing."""
    for test in tests:
        columns = [each for each in columns if test(each)] or columns
    return columns


def _best(columns: Sequence[_Column], rank: Callable[[_Column], int]) -> list[_Column]:
    top = max(map(rank, columns), default=0)
    return [each for each in columns if top and rank(each) == top]
