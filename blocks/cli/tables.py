"""The plans for a CSV file: of image labels, tags, texts, or features."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blocks.cli import columns
from blocks.cli.arguments import Given, WrongCall, flag
from blocks.cli.plan import IMAGE_SIZE, Call, Companion, Plan
from blocks.cli.splits import files_by_split, left_out
from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.factories.images import ImageDataLoaders
from blocks.factories.tabular import TabularDataLoaders
from blocks.factories.tags import TagDataLoaders
from blocks.factories.text import TextDataLoaders
from blocks.fields.classes import FEW_CLASSES
from blocks.fields.labels import RegressionBlock
from blocks.fields.multi_category import is_indicator_table
from blocks.fields.points import PointBlock
from blocks.fields.tabular.kinds import Kind, kind_of
from blocks.sources.files import get_files, get_image_files
from blocks.sources.getters import ColReader
from blocks.sources.layout import absolute
from blocks.sources.tables import find_column, read_table

if TYPE_CHECKING:
    from pandas import DataFrame

SUFFIXES = (".csv", ".tsv")
_READING = ("delimiter", "header", "encoding", "quoting")
_GAP_MARKS = ("?", "NA", "N/A", "NaN", "null")


@dataclass(frozen=True)
class _Sheet:
    """A CSV file, and what the command line says about it."""

    file: Path
    given: Given
    others: Sequence["_Sheet"] = ()
    """The tables of the other splits."""

    @cached_property
    def table(self) -> "DataFrame":
        return read_table(self.file, **self.given.keywords(*_READING))

    @cached_property
    def roots(self) -> list[Path]:
        return [self.given.take("images")] if "images" in self.given else columns.folders_near(self.file)

    @cached_property
    def image_column(self) -> Any:
        return self.column("image_col", lambda: columns.image_column(self.table, self.roots))

    @cached_property
    def split_column(self) -> Any:
        return self.column("valid_col", lambda: columns.split_column(self.table))

    def column(self, option: str, guess: Callable[[], Any]) -> Any:
        return self._found(option, self.given.take(option)) if option in self.given else guess()

    def labels(self, guess: Callable[[], list[Any]]) -> list[Any]:
        return [self._found("label_col", key) for key in self.given.take("label_col", ())] or guess()

    def rest(self, *taken: Any) -> list[Any]:
        return [name for name in self.table.columns if name not in (*taken, self.split_column)]

    def _found(self, option: str, key: Any) -> Any:
        try:
            # A column may be called 2024.
            return find_column(self.table, str(key) if str(key) in self.table.columns else key, flag(option))
        except DataError as error:
            raise WrongCall(str(error)) from error


@dataclass(frozen=True)
class _Reading:
    """A sheet as one kind of data."""

    kind: str
    call: Call
    labels: list[Any]
    facts: dict[str, str]
    suits: Callable[[_Sheet], bool] = lambda other: True
    """Whether another split's file can be read in the same way."""


def plan(path: Path, given: Given, kind: str | None = None) -> Plan:
    found = _tables_at(path)
    sheets = {split: _Sheet(file, given) for split, file in _by_split(found).items()}
    train = replace(sheets.pop("train"), others=list(sheets.values()))
    reading = KINDS[kind or _kind_of(train)](train)
    sheets = {split: sheet for split, sheet in sheets.items() if reading.suits(sheet)}
    companions = {split: _companion(sheet, train, reading.labels) for split, sheet in sheets.items()}
    keywords = given.keywords(*_READING)
    if train.split_column is not None:
        keywords["valid_col"] = train.split_column
    elif "valid" in companions:
        keywords["valid_pct"] = 0
    facts = {"train" if sheets else "File": _described(train)}
    facts |= {
        split: _described(sheet) + ("" if companions[split].labelled else "; no labels")
        for split, sheet in sheets.items()
    }
    facts |= reading.facts | left_out(found, [train.file, *(sheet.file for sheet in sheets.values())])
    facts["Target"] = listing(reading.labels, 4) or "none; name one with --label-col"
    return Plan(reading.kind, reading.call.plus(**keywords), facts, companions)


def names_images(folder: Path, given: Given) -> bool:
    return "image_col" in given or any(
        _Sheet(file, given).image_column is not None for file in _tables_at(folder)
    )


def _tables_at(path: Path) -> list[Path]:
    return list(get_files(path, SUFFIXES, recurse=False)) if path.is_dir() else [path]


def _by_split(files: list[Path]) -> dict[str, Path]:
    return files_by_split([file for file in files if file.name.lower() == "labels.csv"] or files)


def _kind_of(sheet: _Sheet) -> str:
    if "text_col" not in sheet.given and sheet.image_column is not None:
        return "image-csv"
    if columns.tag_columns(sheet.table):
        return "tags"
    return "text" if "text_col" in sheet.given or columns.holds_texts(sheet.table) else "table"


def _image_labels(sheet: _Sheet) -> _Reading:
    if (names := sheet.image_column) is None:
        raise WrongCall("No column names image files that are near the table. Pass --image-col and --images.")
    place = columns.place_of(sheet.table, names, sheet.roots)
    folder, suffix = place or (sheet.roots[0], "")
    keywords: dict[str, Any] = {"fn_col": names}
    if folder != sheet.file.parent:
        is_inside = (
            folder.is_relative_to(sheet.file.parent) and folder.is_absolute() == sheet.file.is_absolute()
        )
        keywords["folder"] = folder.relative_to(sheet.file.parent) if is_inside else absolute(folder)
    if suffix:
        keywords["suff"] = suffix
    if "label_col" not in sheet.given and columns.are_points(labels := sheet.rest(names)):
        first, last = (list(sheet.table.columns).index(each) for each in (labels[0], labels[-1]))
        is_run = last - first + 1 == len(labels)
        keywords |= {
            "label_col": Call(list, range(first, last + 1)) if is_run else labels,
            "y_block": PointBlock,
        }
    else:
        labels, target = _target(sheet, names)
        keywords |= target
    keywords |= sheet.given.keywords("decimal")
    _warn_of_unlisted(sheet, ColReader(names, pref=folder, suff=suffix))

    def suits(other: _Sheet) -> bool:
        return names in other.table and columns.place_of(other.table, names, other.roots) in (place, None)

    call = Call(ImageDataLoaders.from_csv, sheet.file, **keywords, size=IMAGE_SIZE)
    return _Reading("images and a table of their labels", call, labels, {"Images": excerpt(names)}, suits)


def _warn_of_unlisted(sheet: _Sheet, reader: ColReader) -> None:
    tables = (each.table for each in (sheet, *sheet.others) if sheet.image_column in each.table)
    listed = {absolute(Path(name)) for table in tables for name in reader._whole_column(table) if name}
    folders = filter(os.path.isdir, sorted({file.parent for file in listed}))
    if spare := [
        file for each in folders for file in get_image_files(each, recurse=False) if file not in listed
    ]:
        headline = (
            f"No row of {sheet.file.name} gives a label to {counted(len(spare), 'image')} among its own."
        )
        warn(
            report(
                headline, spare, "They are not loaded or checked. Add their rows, if they belong to the set."
            )
        )


def _tags(sheet: _Sheet) -> _Reading:
    words, tags = columns.tag_columns(sheet.table) or (
        columns.wordiest(sheet.table)[0],
        sheet.table.columns[-1],
    )
    words, labels = sheet.column("text_col", lambda: words), sheet.labels(lambda: [tags])
    if len(labels) > 1:
        raise WrongCall("Tags are in one column. Give --label-col only that.")
    keywords = sheet.given.keywords("tokenizer", "max_len")
    call = Call(TagDataLoaders.from_csv, sheet.file, text_col=words, label_col=labels[0], **keywords)
    return _Reading("tagged sentences", call, labels, {"Words": excerpt(words)})


def _texts(sheet: _Sheet) -> _Reading:
    texts = sheet.column("text_col", lambda: columns.wordiest(sheet.table)[0])
    labels, target = _target(sheet, texts)
    keywords = target | sheet.given.keywords("tokenizer", "max_len")
    call = Call(TextDataLoaders.from_csv, sheet.file, text_col=texts, **keywords)
    return _Reading("texts and their labels", call, labels, {"Texts": excerpt(texts)})


def _features(sheet: _Sheet) -> _Reading:
    table, names = sheet.table, sheet.rest()
    marks = sheet.given.take("na_values") or [
        mark for mark in _GAP_MARKS if (table[names] == mark).any(axis=None)
    ]

    def guess() -> list[Any]:
        if len(names) < 2:
            return []
        if (named := columns.named_label(names)) is not None:
            return [named]
        last = table[names[-1]]
        # A wrong guess would turn a feature's gaps into missing labels.
        is_classes = (
            1 < last.nunique() <= min(FEW_CLASSES, len(last) / 2) and not last.isin(["", *marks]).any()
        )
        return names[-1:] if is_classes else []

    labels = sheet.labels(guess)
    keywords: dict[str, Any] = {"y_names": _one_or_all(labels)} if labels else {}
    facts = {}
    kinds = {name: kind_of(table[name], tuple(marks)) for name in sheet.rest(*labels)}
    if dates := [name for name, kind in kinds.items() if kind is Kind.DATES]:
        facts["Dates"] = f"{listing(dates)}, which cannot be features as they are, and were not checked"
        keywords["cat_names"] = [name for name, kind in kinds.items() if kind is Kind.LEVELS]
        keywords["cont_names"] = [
            name for name, kind in kinds.items() if kind not in (Kind.LEVELS, Kind.DATES)
        ]
    if marks:
        facts["Gaps"] = f"blank cells and {listing(marks)}"
        keywords["na_values"] = marks
    call = Call(TabularDataLoaders.from_csv, sheet.file, **keywords, **sheet.given.keywords("decimal"))
    return _Reading("a table of features", call, labels, facts)


def _target(sheet: _Sheet, inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The label columns of images or texts, and the keywords that say what they hold."""
    rest = columns.without_ids(sheet.rest(inputs))

    def guess() -> list[Any]:
        if (named := columns.named_label(rest)) is not None:
            return [named]
        return rest if is_indicator_table(sheet.table[rest]) else rest[:1]

    if not (labels := sheet.labels(guess)):
        raise WrongCall(
            f"{excerpt(sheet.file)} has no column of labels beside {excerpt(inputs)}. Name one with "
            "--label-col, or pass the folder that also holds the training table."
        )
    keywords: dict[str, Any] = {"label_col": _one_or_all(labels)}
    cells = sheet.table[labels[0]]
    marks = (mark for mark in ";|" if cells.str.contains(mark, regex=False).mean() > 0.05)
    if mark := sheet.given.take("label_delim") or next(marks, None):
        keywords["label_delim"] = mark
    elif kind_of(cells, ()) is Kind.FRACTIONS and cells.str.contains(r"[.,]\d*[1-9]").any():
        keywords["y_block"] = RegressionBlock
    return labels, keywords


def _one_or_all(names: list[Any]) -> Any:
    return names[0] if len(names) == 1 else names


def _companion(sheet: _Sheet, train: _Sheet, labels: list[Any]) -> Companion:
    options = sheet.given.keywords(*_READING, "decimal")
    table = read_table(sheet.file, **options)
    labelled = bool(labels) and all(name in table and (table[name] != "").any() for name in labels)
    if options:
        options = {"dtype": str, "keep_default_na": False, **options}
        if "decimal" in options:
            del options["dtype"]
        if _is_headless(train):
            options["header"] = None
        if "delimiter" not in options:
            options |= {"sep": None, "engine": "python"}
    return Companion(sheet.file, table, labelled, options)


def _is_headless(sheet: _Sheet) -> bool:
    return not isinstance(sheet.table.columns[0], str)


def _described(sheet: _Sheet) -> str:
    with sheet.file.open("rb") as stream:
        first = stream.readline()
    oddities = {
        "no header": _is_headless(sheet),
        "a space after each separator": first.count(b", ") >= sheet.table.shape[1] - 1 > 0,
        "CRLF line ends": first.endswith(b"\r\n"),
    }
    size = f"{counted(len(sheet.table), 'row')}, {counted(sheet.table.shape[1], 'column')}"
    return "; ".join([sheet.file.name, size, *(text for text, holds in oddities.items() if holds)])


KINDS = {"image-csv": _image_labels, "tags": _tags, "text": _texts, "table": _features}
