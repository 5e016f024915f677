"""How to tell a COCO, VOC, YOLO or CoNLL set, and the plan that loads each."""

import re
from collections.abc import Sequence
from pathlib import Path

import webencodings

from blocks.cli.arguments import Arguments, UsageError, flag
from blocks.cli.passed_over import left_out, unlisted_images
from blocks.cli.plan import IMAGE_SIZE, Call, Plan, files_by_split
from blocks.core.errors import counted, excerpt, listing
from blocks.factories.detection import DetectionDataLoaders
from blocks.factories.tags import TagDataLoaders
from blocks.formats.annotations import Wanted
from blocks.formats.coco import Category, Coco, Image, read_coco
from blocks.formats.documents import Documents
from blocks.formats.yolo import find, read_config
from blocks.io.files import IMAGE_EXTENSIONS, get_files
from blocks.io.places import absolute, as_path

YOLO_FILES = ("data.yaml", "obj.data", "obj.names", "classes.txt")
_OPTIONS = ("clip", "exif", "upright", "unannotated", "encoding")
_BYTES_SURVEYED = 50_000
_FILES_SURVEYED = 20
_SIGNS = (
    ("yolo", (".yaml", ".yml"), (b"names:",)),
    ("voc", (".xml",), (b"<annotation",)),
    ("coco", (".json",), (b'"images"', b'"annotations"', b'"categories"')),
)

_CONLL_SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2")
_CONLL_BYTES_SURVEYED = 20_000
_TAGGED_WORD = re.compile(rb"[^ \t,;]+[ \t]+([^ \t]+[ \t]+){0,3}(O|[BIESLU][-_]\S+)\s*|\S+\t[A-Z$.,:]+\s*")
_HEADER_OF_IDS = re.compile(rb"(id|sent(ence)?([ _]?(id|#))?)\t\S+\t\S+$", re.IGNORECASE)
_FORM_COLUMN, _UPOS_COLUMN = 1, 3


def format_of(files: Sequence[Path], images: Sequence[Path]) -> str | None:
    """The format of the annotations among a folder's files, if there are any."""
    for format, suffixes, signs in _SIGNS:
        candidates = [file for file in files if file.suffix.lower() in suffixes][:_FILES_SURVEYED]
        # A file's end has no mark to decode it by, and an ASCII sign in UTF-16 only has zeros between.
        surveyed = (_ends(file).replace(b"\0", b"") for file in candidates)
        if any(sign in ends for ends in surveyed for sign in signs):
            return format
    texts = {file.stem for file in files if file.suffix.lower() == ".txt"}
    has_classes = any(file.name.lower() in YOLO_FILES for file in files)
    return "yolo" if has_classes and any(image.stem in texts for image in images) else None


def plan_coco(path: Path, given: Arguments) -> Plan:
    keywords = given.keywords("images", "crowds", *_OPTIONS) | _instance_keywords(given)
    documents = Documents(given.take("encoding"))
    found = read_coco(
        path,
        given.take("images"),
        documents,
        given.take("upright", False),
        given.take("crowds"),
        Wanted(keypoints="keypoints" in given),
    )
    files = list(map(as_path, dict.fromkeys(found.origins)))
    above = next(each for each in files[0].parents if all(each in file.parents for file in files))
    facts = {
        str(file.relative_to(above)): _numbering(documents.json(file, Coco, "COCO"), given) for file in files
    }
    facts["Class ids"] = f"0 is padding; then, from 1: {listing(found.vocab or (), 5)}"
    return Plan(
        "boxes in COCO",
        Call(DetectionDataLoaders.from_coco, path, size=IMAGE_SIZE, **keywords),
        facts | _unchecked(given),
        unlisted_images(found.files, files[0].name if len(files) == 1 else "the set"),
    )


def plan_voc(path: Path, given: Arguments) -> Plan:
    if path.is_file():
        path = absolute(path).parent
    if absolute(path).name.lower() == "annotations":
        path = absolute(path).parent
    keywords = given.keywords("images", *_OPTIONS)
    return Plan("boxes in Pascal VOC", Call(DetectionDataLoaders.from_voc, path, size=IMAGE_SIZE, **keywords))


def plan_yolo(path: Path, given: Arguments) -> Plan:
    config = read_config(absolute(path), Documents(given.take("encoding")))
    moved = {
        split: f"{excerpt(entry)} does not resolve as written; {excerpt(found)} is read"
        for split, entries in config.entries.items()
        for entry in entries
        if (found := find(entry, config.roots))
        and all(found != absolute(root / entry) for root in config.roots)
    }
    keywords = given.keywords(*_OPTIONS) | _instance_keywords(given)
    call = Call(DetectionDataLoaders.from_yolo, path, size=IMAGE_SIZE, **keywords)
    return Plan("boxes in YOLO", call, moved | _unchecked(given))


def _unchecked(given: Arguments) -> dict[str, str]:
    flags = [flag(name) for name in ("instance_masks", "keypoints") if name not in given]
    return {"Not checked": f"what {' and '.join(flags)} would load, if the set has it"} if flags else {}


def _instance_keywords(given: Arguments) -> dict[str, object]:
    """`--masks` is a folder of class masks, so the flag for `masks=True` has another name."""
    return ({"masks": True} if given.take("instance_masks") else {}) | given.keywords("keypoints")


def _numbering(coco: Coco, given: Arguments) -> str:
    crowds = 0 if given.take("crowds") else sum(bool(each.iscrowd) for each in coco.annotations)
    parts = [f"image ids {_span(coco.images)}", f"category ids {_span(coco.categories)}"]
    return "; ".join([*parts, *[f"{counted(crowds, 'crowd region')}, left out"] * bool(crowds)])


def _span(entries: Sequence[Image | Category]) -> str:
    ids = [each.id for each in entries if isinstance(each.id, int)]
    if not ids or len(ids) < len(entries):
        return listing([each.id for each in entries], 3) or "none"
    return f"from {min(ids)} to {max(ids)}{' with gaps' if max(ids) - min(ids) >= len(ids) else ''}"


def _ends(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        start = stream.read(_BYTES_SURVEYED)
        stream.seek(max(file.stat().st_size - _BYTES_SURVEYED, len(start)))
        return start + stream.read()


def is_conll(file: Path) -> bool:
    """By its extension, or because its lines end in a tag, and have blank ones between them or tag entities."""
    if file.suffix.lower() in IMAGE_EXTENSIONS or not file.is_file():
        return False
    if file.suffix.lower() in _CONLL_SUFFIXES:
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


def plan_conll(path: Path, given: Arguments) -> Plan:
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
        raise UsageError(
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
        return _as_utf8(stream.read(_CONLL_BYTES_SURVEYED)).strip().splitlines()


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
