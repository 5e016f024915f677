"""From the CSV files at a path to their plan."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from blocks.cli.arguments import Given
from blocks.cli.formats.files import files_by_split, left_out
from blocks.cli.formats.tables import columns, features, images, texts, words
from blocks.cli.formats.tables.sheet import Reading, Sheet
from blocks.cli.plan import DRAWN, Companion, Plan
from blocks.core.errors import listing
from blocks.io.files import get_files


def companion(sheet: Sheet, train: Sheet, reading: Reading) -> Companion:
    names = reading.labels
    labelled = bool(names) and all(name in sheet.table and (sheet.table[name] != "").any() for name in names)
    return Companion(sheet.loaded_table(train, reading.call), sheet.file, labelled)


SUFFIXES = (".csv", ".tsv")
KINDS: dict[str, Callable[[Sheet], Reading]] = {
    "image-csv": images.read,
    "tags": texts.read_tagged,
    "words": words.read,
    "text": texts.read_labelled,
    "table": features.read,
}


def plan(path: Path, given: Given, kind: str | None = None) -> Plan:
    found = _tables_at(path)
    sheets = {split: Sheet(file, given) for split, file in _by_split(found).items()}
    train = replace(sheets.pop("train"), others=list(sheets.values()))
    reading = KINDS[kind or _kind_of(train)](train)
    sheets = {split: sheet for split, sheet in sheets.items() if reading.suits(sheet)}
    facts = {"train" if sheets else "File": train.description}
    findings, companions = list(reading.findings), {}
    for split, sheet in sheets.items():
        companions[split] = companion(sheet, train, reading)
        facts[split] = sheet.description + ("" if companions[split].labelled else "; no labels")
    facts |= reading.facts | left_out(found, [train.file, *(sheet.file for sheet in sheets.values())])
    if reading.labels:
        facts["Target"] = f"column{'s' * (len(reading.labels) > 1)} {listing(reading.labels, 4)}"
    splitting: dict[str, Any] = {}
    if train.split_column is not None:
        splitting["valid_col"] = train.split_column
    elif "valid" in companions:
        splitting["valid_pct"] = 0
    else:
        facts["valid"] = DRAWN
    return Plan(reading.kind, reading.call.plus(**splitting), facts, findings, companions)


def names_images(folder: Path, given: Given) -> bool:
    return "image_col" in given or any(
        Sheet(file, given).image_column is not None for file in _tables_at(folder)
    )


def _tables_at(path: Path) -> list[Path]:
    return list(get_files(path, SUFFIXES, recurse=False)) if path.is_dir() else [path]


def _by_split(files: list[Path]) -> dict[str, Path]:
    return files_by_split([file for file in files if file.name.lower() == "labels.csv"] or files)


def _kind_of(sheet: Sheet) -> str:
    if "text_col" not in sheet.given and sheet.image_column is not None:
        return "image-csv"
    if words.holds_words(sheet):
        return "words"
    if columns.tag_columns(sheet.table):
        return "tags"
    return "text" if "text_col" in sheet.given or columns.holds_texts(sheet.table) else "table"
