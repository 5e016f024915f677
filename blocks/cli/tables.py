"""The plans for tables: of image labels, tags, words, texts, or features."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from blocks.api.findings import Case, Finding
from blocks.cli import annotations, columns
from blocks.cli.arguments import Arguments, UsageError, flag
from blocks.cli.columns import Name
from blocks.cli.passed_over import left_out, unlisted_images
from blocks.cli.plan import DRAWN, IMAGE_SIZE, Call, Plan, SplitTable, files_by_split
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.factories.base import decimal_for
from blocks.factories.images import ImageDataLoaders
from blocks.factories.tabular import TabularDataLoaders
from blocks.factories.tags import TagDataLoaders
from blocks.factories.targets import block_for_columns
from blocks.factories.text import TextDataLoaders
from blocks.formats.csv import find_column, read_csv
from blocks.formats.tables import format_of, read_table, table_files
from blocks.formats.word_rows import WordRows, holds_sentence_ids, id_starts
from blocks.io.files import get_files
from blocks.io.places import absolute, is_file, is_folder
from blocks.io.text import decoded
from blocks.kinds.labels import CategoryBlock, RegressionBlock
from blocks.kinds.labels.block import is_indicator_table
from blocks.kinds.labels.classes import FEW_CLASSES
from blocks.kinds.tabular.columns import Kind, kind_of, with_gaps
from blocks.kinds.vision.points import PointBlock
from blocks.sources.cells import OUTSIDE, tag_parts
from blocks.sources.getters import ColReader
from blocks.sources.stored import AnyTable, StoredTable, folder_of

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_READING = ("delimiter", "header", "encoding", "quoting")

_SENTENCE_NAME = re.compile(r"sent(ence)?(?![a-z]).*|sent(ence)?id", re.IGNORECASE)
_WORD_NAME = re.compile(r"words?|tokens?|form", re.IGNORECASE)
_TAG_NAME = re.compile(r"(.*[_ ])?(tags?|labels?|u?pos|ner)", re.IGNORECASE)
_ROWS_SURVEYED = 5000

_GAP_MARKS = ("?", "NA", "N/A", "NaN", "null")

SUFFIXES = (".csv", ".tsv")


@dataclass(frozen=True)
class CsvFile:
    """A CSV file, and what the command line says about it."""

    file: Path
    given: Arguments
    others: Sequence["CsvFile"] = ()
    """The tables of the other splits."""

    @cached_property
    def table(self) -> "DataFrame":
        return read_csv(self.file, **self.options)

    def loaded_table(self, train: "CsvFile", call: Call) -> "DataFrame":
        """With its numbers respelt as the factory `call`, which reads `train`, respells those of new rows."""
        decimal: str | None = call.keywords.get("decimal")
        if call.function != TabularDataLoaders.from_csv:
            decimal = decimal_for(decimal, call.keywords | self.given.keywords("y_block"))
        if decimal is None:
            decimal = dict(read_csv(train.file, **self.options, decimal=None).attrs["origin"].options)[
                "decimal"
            ]
        return self.table if decimal == "." else read_csv(self.file, **self.options, decimal=decimal)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which a factory reads it."""
        return self.given.keywords(*_READING)

    def call(self, loaders: Any, **keywords: object) -> Call:
        """The call of a class's factory that reads it."""
        return Call(loaders.from_csv, self.file, **keywords, **self.options)

    @property
    def folder(self) -> Path:
        """Where that factory looks for the files that cells name."""
        return self.file.parent

    def holds_files(self, name: Name) -> bool:
        return False

    @property
    def description(self) -> str:
        totals = self.table.attrs["totals"]
        oddities = {
            f"the totals on line {listing(totals)} are left out": bool(totals),
            "no header": self._is_headless,
            "a space after each separator": self._is_spaced,
            "CRLF line ends": self._first_line.endswith("\r\n"),
        }
        size = f"{counted(len(self.table), 'row')}, {counted(self.table.shape[1], 'column')}"
        return "; ".join([self.file.name, size, *(text for text, holds in oddities.items() if holds)])

    @cached_property
    def roots(self) -> list[Path]:
        return [self.given.take("images")] if "images" in self.given else columns.folders_near(self.file)

    @cached_property
    def image_column(self) -> Name:
        return self.column("image_col", lambda: columns.image_column(self.table, self.roots))

    @cached_property
    def split_column(self) -> Name:
        return self.column("valid_col", lambda: columns.split_column(self.table))

    def column(self, option: str, guess: Callable[[], Name]) -> Name:
        return self._found(option, self.given.take(option)) if option in self.given else guess()

    def labels(self, guess: Callable[[], list[Name]]) -> list[Name]:
        return [self._found("label_col", key) for key in self.given.take("label_col", ())] or guess()

    def rest(self, *taken: Name) -> list[Name]:
        return [name for name in self.table.columns if name not in (*taken, self.split_column)]

    @property
    def _is_headless(self) -> bool:
        return not isinstance(self.table.columns[0], str)

    @property
    def _is_spaced(self) -> bool:
        marks = self.options.get("delimiter") or ",;|\t"
        spaced = max(self._first_line.count(f"{mark} ") for mark in marks)
        return bool(spaced >= self.table.shape[1] - 1 > 0)

    @cached_property
    def _first_line(self) -> str:
        line, end, _ = decoded(self.file.read_bytes(), self.options.get("encoding", "utf-8")).partition("\n")
        return line + end

    def _found(self, option: str, key: Name) -> Name:
        try:
            # A column may be called 2024.
            name: Name = find_column(
                self.table, str(key) if str(key) in self.table.columns else key, flag(option)
            )
        except DataError as error:
            raise UsageError(str(error)) from error
        return name


class OtherTable(CsvFile):
    """Whatever else `read_table` takes. Its `table` is some of its rows, as a CSV file would spell them."""

    @cached_property
    def source(self) -> AnyTable:
        return read_table(self.file, **self.options)

    @cached_property
    def table(self) -> "DataFrame":
        return columns.as_text(self.source)

    @property
    def options(self) -> dict[str, Any]:
        return self.given.keywords(*_READING, "sheet")

    def call(self, loaders: Any, **keywords: object) -> Call:
        return Call(loaders.from_table, self.file, **keywords, **self.options)

    @property
    def folder(self) -> Path:
        return folder_of(self.source) or Path()

    def holds_files(self, name: Name) -> bool:
        return isinstance(self.source, StoredTable) and self.source.holds_bytes(str(name))

    @property
    def description(self) -> str:
        files = table_files(self.file)
        size = f"{counted(len(self.source), 'row')}, {counted(len(self.source.columns), 'column')}"
        return f"{files[0].name if len(files) == 1 else counted(len(files), 'file')}; {size}"

    @cached_property
    def roots(self) -> list[Path]:
        if "images" in self.given:
            return [self.given.take("images")]
        return [*columns.folders_near(self.folder / self.file.name), Path()]


@dataclass(frozen=True)
class TablePlan:
    """A way to read a table as one kind of data."""

    kind: str
    call: Call
    labels: list[Name]
    facts: dict[str, str]
    findings: Sequence[Finding] = ()
    suits: Callable[[CsvFile], bool] = lambda other: True
    """Whether another split's file can be read in the same way."""


def _plan_images(csv: CsvFile) -> TablePlan:
    if (names := csv.image_column) is None:
        raise UsageError(
            "No column names image files that are near the table. Pass --image-col and --images."
        )
    place = None if csv.holds_files(names) else columns.place_of(csv.table, names, csv.roots)
    folder, suffix = place or (csv.roots[0], "")
    keywords: dict[str, object] = {"fn_col": names}
    if folder != csv.folder:
        is_inside = folder.is_relative_to(csv.folder) and folder.is_absolute() == csv.file.is_absolute()
        keywords["folder"] = folder.relative_to(csv.folder) if is_inside else absolute(folder)
    if suffix:
        keywords["suff"] = suffix
    if "label_col" not in csv.given and columns.are_points(labels := csv.rest(names)):
        first, last = (list[Name](csv.table.columns).index(each) for each in (labels[0], labels[-1]))
        is_run = last - first + 1 == len(labels)
        keywords |= {
            "label_col": Call(list, range(first, last + 1)) if is_run else labels,
            "y_block": PointBlock,
        }
    else:
        labels, target = _target_of(csv, names)
        keywords |= target
    keywords |= csv.given.keywords("decimal")
    reader = ColReader(names, pref=folder, suff=suffix)
    tables = (each.table for each in (csv, *csv.others) if names in each.table)
    files = (cast("Iterable[str | Path]", reader._whole_column(table)) for table in tables)
    listed = (Path(name) for each in files for name in each if name)
    findings = [] if isinstance(csv, OtherTable) else unlisted_images(listed, csv.file.name)

    def suits(other: CsvFile) -> bool:
        return names in other.table and columns.place_of(other.table, names, other.roots) in (place, None)

    call = csv.call(ImageDataLoaders, **keywords).plus(size=IMAGE_SIZE)
    return TablePlan(
        "images and a table of their labels", call, labels, {"Images": excerpt(names)}, findings, suits
    )


def _plan_tags(csv: CsvFile) -> TablePlan:
    words, tags = columns.tag_columns(csv.table) or (
        columns.wordiest(csv.table)[0],
        csv.table.columns[-1],
    )
    words, labels = csv.column("text_col", lambda: words), [_tag_column(csv, tags)]
    keywords = csv.given.keywords("tokenizer", "max_len")
    call = csv.call(TagDataLoaders, text_col=words, label_col=labels[0], **keywords)
    return TablePlan("tagged sentences", call, labels, {"Words": excerpt(words)})


def _plan_texts(csv: CsvFile) -> TablePlan:
    texts = csv.column("text_col", lambda: columns.wordiest(csv.table)[0])
    labels, target = _target_of(csv, texts)
    if "label_col" not in csv.given and columns.are_free_texts(csv.table[labels[0]]):
        raise UsageError(
            f"The column {excerpt(labels[0])} holds sentences, which are no classes. If a model is to write them, "
            f"use Seq2SeqDataLoaders.from_table(..., text_col={texts!r}, target_col={labels[0]!r}), which this "
            "command does not check. Otherwise name the labels with --label-col."
        )
    keywords = target | csv.given.keywords("tokenizer", "max_len", "decimal")
    call = csv.call(TextDataLoaders, text_col=texts, **keywords)
    return TablePlan("texts and their labels", call, labels, {"Texts": excerpt(texts)})


def _target_of(csv: CsvFile, inputs: Name) -> tuple[list[Name], dict[str, object]]:
    """The label columns of images or texts, and the keywords that say what they hold."""
    rest = columns.without_ids(csv.rest(inputs))

    def guess() -> list[Name]:
        if (named := columns.named_label(rest)) is not None:
            return [named]
        return rest if is_indicator_table(csv.table[rest]) else rest[:1]

    if not (labels := csv.labels(guess)):
        raise UsageError(
            f"{excerpt(csv.file)} has no column of labels beside {excerpt(inputs)}. Name one with "
            "--label-col, or pass the folder that also holds the training table."
        )
    keywords: dict[str, object] = {"label_col": _one_or_all(labels)}
    cells = csv.table[labels[0]]
    marks = (mark for mark in ";|" if cells.str.contains(mark, regex=False).mean() > 0.05)
    if mark := csv.given.take("label_delim") or next(marks, None):
        keywords["label_delim"] = mark
    elif kind_of(cells, ()) is Kind.FRACTIONS and cells.str.contains(r"[.,]\d*[1-9]").any():
        keywords["y_block"] = RegressionBlock
    return labels, keywords


def _tag_column(csv: CsvFile, guess: Name) -> Name:
    name, *others = csv.labels(lambda: [guess])
    if others:
        raise UsageError("Tags are in one column. Give --label-col only that.")
    return name


def _one_or_all(names: list[Name]) -> Name | list[Name]:
    return names[0] if len(names) == 1 else names


def _holds_words(csv: CsvFile) -> bool:
    ids, words, tags = _word_columns(csv)
    return "sentence_col" in csv.given or (
        None not in (words, tags)
        and (ids is not None or _is_scheme(csv.table[tags]) or _has_blank_rows(csv, words, tags))
    )


def _plan_words(csv: CsvFile) -> TablePlan:
    guessed_ids, guessed_words, guessed_tags = _word_columns(csv)
    ids = csv.column("sentence_col", lambda: guessed_ids)
    words, tags = csv.column("text_col", lambda: guessed_words), _tag_column(csv, guessed_tags)
    if None in (words, tags):
        raise UsageError("Name the columns of a table of words: --sentence-col, --text-col and --label-col.")

    def suits(other: CsvFile) -> bool:
        return (ids is None or ids in other.table) and words in other.table

    keywords = ({} if ids is None else {"sentence_col": ids}) | csv.given.keywords("tokenizer", "max_len")
    call = csv.call(TagDataLoaders, text_col=words, label_col=tags, **keywords)
    facts = {
        "Sentences": "between blank rows" if ids is None else f"runs of one id in {excerpt(ids)}",
        "Words": excerpt(words),
    }
    return TablePlan("tagged words, one on each row", call, [tags], facts, suits=suits)


def _has_blank_rows(csv: CsvFile, words: Name, tags: Name) -> bool:
    return words != tags and WordRows.between_blank_rows(csv.table, words, tags) is not None


def _word_columns(csv: CsvFile) -> tuple[Name, Name, Name]:
    """The columns of sentence ids, words and tags. Many tables have runs of an id, so more has to fit."""
    head = columns.ends_of(csv.table.iloc[:_ROWS_SURVEYED][csv.rest()])
    runs = [name for name in head if head[name].iloc[0] and 1 < id_starts(head[name]).sum() <= len(head) / 2]
    single = [name for name in head if head[name].str.contains(r"\s").mean() < 0.05]
    named_ids, named_words = _named(_SENTENCE_NAME, runs), _named(_WORD_NAME, single)
    tags = next((name for name in single if _is_scheme(head[name])), None)
    if tags is None and named_words is not None:
        # Words beside a label may as well be samples of their own, unless something parts them into sentences.
        named_tags = _named(_TAG_NAME, single[::-1])
        if named_tags is not None and (
            named_ids is not None or _has_blank_rows(csv, named_words, named_tags)
        ):
            tags = named_tags
    unique_runs = (name for name in runs if name != tags and holds_sentence_ids(head[name]))
    ids = named_ids or max(unique_runs, key=lambda name: head[name].nunique(), default=None)
    wordy = (name for name in single if name not in (ids, tags) and head[name].str.isalpha().mean() > 0.3)
    return ids, named_words or max(wordy, key=lambda name: head[name].nunique(), default=None), tags


def _named(pattern: re.Pattern[str], names: list[Name]) -> Name:
    return next((name for name in names if pattern.fullmatch(str(name))), None)


def _is_scheme(cells: "Series[str]") -> bool:
    tags = set(cells) - {""}
    return OUTSIDE in tags and 2 * sum(bool(tag_parts(tag).prefix) for tag in tags) >= len(tags)


def _plan_features(csv: CsvFile) -> TablePlan:
    marks = csv.given.take("na_values") or _gap_marks(csv)
    labels = csv.labels(lambda: _target(csv, marks))
    keywords: dict[str, object] = {"y_names": _one_or_all(labels)} if labels else {}
    facts = {}
    if len(labels) == 1 and "y_block" not in csv.given and _are_grades(csv, labels, marks):
        facts["Labels"] = "a few whole numbers, checked as classes; --y-block RegressionBlock says otherwise"
        keywords["y_block"] = CategoryBlock
    if marks:
        facts["Gaps"] = f"blank cells and {listing(marks)}"
        keywords["na_values"] = marks
    keywords |= csv.given.keywords("decimal")
    call = csv.call(TabularDataLoaders, **keywords)
    return TablePlan("a table of features", call, labels, facts, [] if labels else [_no_target(csv, marks)])


def _are_grades(csv: CsvFile, labels: list[Name], marks: Sequence[str]) -> bool:
    """Whether the target is a few whole numbers, such as stars. The factory asks, but either answer is sound."""
    targets = with_gaps(csv.table[labels], labels, tuple(marks))
    if targets[labels[0]].nunique() > FEW_CLASSES or kind_of(targets[labels[0]], ()) is not Kind.INTEGERS:
        return False
    try:
        block_for_columns(targets)
    except DataError:
        return True
    return False


def _gap_marks(csv: CsvFile) -> list[str]:
    cells = (csv.table[name] for name in csv.rest())
    found = {mark for each in cells for mark in each[each.isin(_GAP_MARKS)].unique()}
    return [mark for mark in _GAP_MARKS if mark in found]


def _target(csv: CsvFile, marks: Sequence[str]) -> list[Name]:
    if len(names := csv.rest()) < 2:
        return []
    if (named := columns.named_label(names)) is not None:
        return [named]
    return names[-1:] if _class_count(csv.table[names[-1]], marks) else []


def _class_count(cells: "Series[str]", marks: Sequence[str]) -> int:
    """0 unless the cells could be classes. A wrong guess would turn a feature's gaps into missing labels."""
    count: int = cells.nunique()
    return (
        count if 1 < count <= min(FEW_CLASSES, len(cells) / 2) and not cells.isin(["", *marks]).any() else 0
    )


def _no_target(csv: CsvFile, marks: Sequence[str]) -> Finding:
    counts = {name: _class_count(csv.table[name], marks) for name in csv.rest()}
    cases = [
        Case(f"{excerpt(name)} has {counted(count, 'value')}, and may be it")
        for name, count in counts.items()
        if count
    ]
    fix = "Name it with --label-col, which is y_names in Python. Until then, every column is a feature."
    return Finding("note", "No column was taken as the target.", cases, fix)


def _split_table(csv: CsvFile, train: CsvFile, plan: TablePlan) -> SplitTable:
    names = plan.labels
    labelled = bool(names) and all(name in csv.table and (csv.table[name] != "").any() for name in names)
    return SplitTable(csv.loaded_table(train, plan.call), csv.file, labelled)


KINDS: dict[str, Callable[[CsvFile], TablePlan]] = {
    "image-csv": _plan_images,
    "tags": _plan_tags,
    "words": _plan_words,
    "text": _plan_texts,
    "table": _plan_features,
}


def plan_table(path: Path, given: Arguments, kind: str | None = None) -> Plan:
    if not _is_plain_csv(path):
        return _plan_other(OtherTable(path, given), kind)
    found = _tables_at(path)
    others = {split: CsvFile(file, given) for split, file in _by_split(found).items()}
    train = replace(others.pop("train"), others=list(others.values()))
    plan = KINDS[kind or _kind_of(train)](train)
    others = {split: csv for split, csv in others.items() if plan.suits(csv)}
    facts = {"train" if others else "File": train.description}
    findings, other_splits = list(plan.findings), {}
    for split, csv in others.items():
        other_splits[split] = _split_table(csv, train, plan)
        facts[split] = csv.description + ("" if other_splits[split].labelled else "; no labels")
    facts |= plan.facts | left_out(found, [train.file, *(csv.file for csv in others.values())])
    facts |= _target_fact(plan)
    splitting: dict[str, object] = {}
    if train.split_column is not None:
        splitting["valid_col"] = train.split_column
    elif "valid" in other_splits:
        splitting["valid_pct"] = 0
    else:
        facts["valid"] = DRAWN
    return Plan(plan.kind, plan.call.plus(**splitting), facts, findings, other_splits)


def _plan_other(table: OtherTable, kind: str | None) -> Plan:
    """The factory follows the splits that the files' names or a column mark."""
    plan = KINDS[kind or _kind_of(table)](table)
    facts = {"Table": table.description} | plan.facts | _target_fact(plan)
    splitting = {"valid_col": table.split_column} if "valid_col" in table.given else {}
    if table.split_column is None:
        facts["valid"] = DRAWN
    return Plan(plan.kind, plan.call.plus(**splitting), facts, plan.findings)


def _target_fact(plan: TablePlan) -> dict[str, str]:
    return (
        {"Target": f"column{'s' * (len(plan.labels) > 1)} {listing(plan.labels, 4)}"} if plan.labels else {}
    )


def _is_plain_csv(path: Path) -> bool:
    """Whether it is a file for `from_csv`, or a folder whose tables are such files."""
    if not is_folder(path):
        return is_file(path) and (format_of(path.name) is None or path.suffix.lower() in SUFFIXES)
    if format_of(path.name) == "tar":
        return bool(_tables_at(path)) and not is_shard(get_files(path))
    formats = {format_of(file.name) for file in get_files(path)}
    return not formats & {"parquet", "arrow", "tar"} and bool(_tables_at(path) or not any(formats))


def is_shard(members: Sequence[Path]) -> bool:
    """Whether a tar file holds WebDataset's samples, each of a few files that share a name, and no folders of a set."""
    samples = Counter((each.parent, each.name.partition(".")[0]) for each in members)
    is_voc_or_yolo = any(
        each.suffix == ".xml" or each.name.lower() in annotations.YOLO_FILES for each in members
    )
    return 2 * sum(count > 1 for count in samples.values()) > len(samples) and not is_voc_or_yolo


def labels_images(folder: Path, given: Arguments) -> bool:
    """Whether the folder's tables, such as the Hub's `train/metadata.jsonl`, give its images their classes."""
    with suppress(DataError):
        table = OtherTable(folder, given)
        return table.image_column is not None and (
            "label_col" in given or columns.named_label(table.rest()) is not None
        )
    return False


def names_images(folder: Path, given: Arguments) -> bool:
    return "image_col" in given or any(
        CsvFile(file, given).image_column is not None for file in _tables_at(folder)
    )


def _tables_at(path: Path) -> list[Path]:
    return list(get_files(path, SUFFIXES, recurse=False)) if path.is_dir() else [path]


def _by_split(files: list[Path]) -> dict[str, Path]:
    return files_by_split([file for file in files if file.name.lower() == "labels.csv"] or files)


def _kind_of(csv: CsvFile) -> str:
    if "text_col" not in csv.given and csv.image_column is not None:
        return "image-csv"
    if _holds_words(csv):
        return "words"
    if columns.tag_columns(csv.table):
        return "tags"
    return "text" if "text_col" in csv.given or columns.holds_texts(csv.table) else "table"
