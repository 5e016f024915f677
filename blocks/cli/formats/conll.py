"""The plan for CoNLL files."""

import re
from pathlib import Path

import webencodings

from blocks.cli.arguments import Given, WrongCall
from blocks.cli.formats.files import files_by_split, left_out
from blocks.cli.plan import Call, Plan
from blocks.core.errors import counted
from blocks.factories.tags import TagDataLoaders
from blocks.io.files import IMAGE_EXTENSIONS, get_files

_SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2")
_BYTES_SURVEYED = 20_000
_TAGGED_WORD = re.compile(rb"[^ \t,;]+[ \t]+([^ \t]+[ \t]+){0,3}(O|[BIESLU][-_]\S+)\s*|\S+\t[A-Z$.,:]+\s*")
_HEADER_OF_IDS = re.compile(rb"(id|sent(ence)?([ _]?(id|#))?)\t\S+\t\S+$", re.IGNORECASE)
_FORM_COLUMN, _UPOS_COLUMN = 1, 3


def is_conll(file: Path) -> bool:
    """By its extension, or because its lines end in a tag, and have blank ones between them or tag entities."""
    if file.suffix.lower() in IMAGE_EXTENSIONS or not file.is_file():
        return False
    if file.suffix.lower() in _SUFFIXES:
        return True
    lines = _first_lines(file)
    filled = [line for line in lines if line.strip()]
    is_tagged = sum(bool(_TAGGED_WORD.fullmatch(each)) for each in filled) > 0.8 * len(filled)
    if not is_tagged or _HEADER_OF_IDS.match(filled[0]):
        return False
    return len(lines) > len(filled) or _lost_blank_lines(filled)


def _lost_blank_lines(lines: list[bytes]) -> bool:
    """Whether lines tag entities, and have neither the header nor the ids of a table of words."""
    rows = [line.split() for line in lines]
    tags = {row[-1][:2] for row in rows}
    has_header = len(rows[0]) > 2 and not _TAGGED_WORD.fullmatch(lines[0])
    has_ids = 2 * sum(len(row) > 2 and row[0][-1:].isdigit() for row in rows) > len(rows)
    return b"O" in tags and not tags.isdisjoint((b"B-", b"B_", b"I-")) and not (has_header or has_ids)


def plan(path: Path, given: Given) -> Plan:
    there = list(get_files(path, recurse=False)) if path.is_dir() else [path]
    found = list(filter(is_conll, there)) or there
    files = files_by_split(found)
    columns = {}
    if files["train"].suffix.lower() == ".conllu":
        columns = {"token_col": _FORM_COLUMN, "tag_col": _UPOS_COLUMN}
    elif _is_numbered(files["train"]):
        columns = {"token_col": _FORM_COLUMN}
    asked = [given.take("text_col"), *given.take("label_col", [None])]
    if len(asked) > 2 or any(isinstance(each, str) for each in asked):
        raise WrongCall(
            "A CoNLL file has no column names. Give --text-col and --label-col one position each."
        )
    columns |= {
        name: each for name, each in zip(("token_col", "tag_col"), asked, strict=True) if each is not None
    }
    facts = {split: _described(file) for split, file in files.items()} | left_out(found, list(files.values()))
    keywords = columns | given.keywords("tokenizer", "max_len", "encoding")
    return Plan("tagged sentences in CoNLL", Call(TagDataLoaders.from_conll, **files, **keywords), facts)


def _first_lines(file: Path) -> list[bytes]:
    with file.open("rb") as stream:
        return _as_utf8(stream.read(_BYTES_SURVEYED)).strip().splitlines()


def _as_utf8(content: bytes) -> bytes:
    """Good enough to see the layout by, whatever the encoding. The factory reads the file strictly."""
    text: str = webencodings.decode(content, "utf-8", "replace")[0]
    return text.encode()


def _is_numbered(file: Path) -> bool:
    """Whether a word comes after its number in the sentence, and before a tag."""
    rows = [line.split() for line in _first_lines(file) if line.strip() and not line.startswith(b"#")]
    return sum(len(row) > 2 and row[0].isdigit() for row in rows) > 0.9 * len(rows)


def _described(file: Path) -> str:
    spaced = sum(map(bytes.isspace, _as_utf8(file.read_bytes()).splitlines()))
    oddity = (
        f"; white space in {counted(spaced, 'blank line')}, each read as a sentence's end" if spaced else ""
    )
    return file.name + oddity
