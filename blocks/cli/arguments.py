"""The options of `blocks check`."""

import argparse
import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from blocks.core.errors import printable
from blocks.io.text import require_encoding
from blocks.kinds.labels import CategoryBlock, MultiCategoryBlock, RegressionBlock

Y_BLOCKS = {block.__name__: block for block in (CategoryBlock, MultiCategoryBlock, RegressionBlock)}
TABLE_OPTIONS = ("delimiter", "header", "encoding", "quoting", "decimal", "sheet")
"""Those that say how a table's file is read."""
_ABOUT = "Read a whole data set, report its faults, and print the Python that loads it."
_EPILOG = """\
kinds of data, for --format:
  images        A folder of images, by class or flat, with or without split
                folders. Use it also if labels/ or masks/ is really a class.
  masks         images/ beside masks/, JPEGImages/ beside SegmentationClass/,
                or 1_mask.png beside 1.png. Names come from codes.txt,
                classes.txt, class_names.txt or labelmap.txt. Masks of 0 and
                255 are two classes, and 255 among small ids is ignored. Each
                colour is a class, and so is each of a few greys.
  depth         images/ beside depth/, or any two folders as --images and
                --depth.
  coco, voc, yolo
                The annotation file, data.yaml, or the set's folder.
  image-csv     A table that names images, whose folder and extension are
                looked for near it. The target is a class, several classes, a
                number, or points in columns such as x0 and y0.
  text          A table of texts and labels. The longest cells are the texts.
  text-folders  A folder of .txt files, by class.
  tags          A table with a column of sentences and one of their tags.
  words         A table with one word and its tag on each row, and sentence
                ids or blank rows.
  conll         A CoNLL or CoNLL-U file, or a folder whose file names say
                train, dev or valid, and test.
  corpus        A table of `text` alone, or any table or folder with --seq-len.
  chats, preferences
                Conversations, or two answers to each prompt. Pass --tokenizer
                to check the model's own template and limit.
  squad         SQuAD's JSON, a folder of such files, or a table of questions.
  audio, video  A folder of recordings, by class or flat, or a table of them.
                A video may also be a folder of frames.
  ratings       A table with headers for a user, an item and a rating.
  series        A table of time steps, with --lookback.
  table         Any other table. The target is a column with a name such as
                label or target, else the last one if it has few classes and no
                gaps, else none.

A table is a CSV file or anything else that read_table takes. Beside train.csv,
valid.csv and test.csv are read as test_dl would read them. The report's title
and its Layout section say what was guessed, and an option that does not apply
to the data is refused. Files that lie beside the data but would not be loaded
are noted. No file is changed, and no cache is written.

Exit status: 0 if there is no fault, 1 if there is one, 2 for a wrong call."""
_FOR_EVERY_FORMAT = ("command", "path", "format", "json", "html", "workers", "storage_options")


class UsageError(Exception):
    """The command line, and not the data, has to change."""


class Arguments:
    """The parsed arguments. It keeps track of those that were used, so that none is ignored in silence."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.values = {name: value for name, value in vars(arguments).items() if value is not None}
        self.keyword_options = vars(arguments).keys() - _FOR_EVERY_FORMAT
        """The options, given or not, that stand for a keyword of some factory."""
        self._used = set(_FOR_EVERY_FORMAT)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def take(self, name: str, default: Any = None) -> Any:
        self._used.add(name)
        return self.values.get(name, default)

    def keywords(self, *names: str) -> dict[str, Any]:
        """Those of `names` that were given, for a factory that calls them the same."""
        taken = {name: self.take(name) for name in names if name in self}
        if taken.get("header") == "none":
            taken["header"] = None
        return taken

    def refuse_unused(self, kind: str) -> None:
        if unused := [flag(name) for name in self.values if name not in self._used]:
            raise UsageError(
                f"This was taken for {kind}, to which {' and '.join(unused)} does not apply. Leave that out, "
                "or say what the data is with --format."
            )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def flag(name: str) -> str:
    return "--no-exif" if name == "exif" else f"--{name.replace('_', '-')}"


def parser(formats: Sequence[str], options: Mapping[str, Mapping[str, Any]]) -> argparse.ArgumentParser:
    top = _Parser(prog="blocks", description="Files, tables and arrays to PyTorch batches.")
    check = top.add_subparsers(dest="command", required=True).add_parser(
        "check",
        help=_ABOUT,
        usage="blocks check PATH [options]; --help lists them",
        description=_ABOUT,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = check.add_argument
    add("path", help="a folder, a file, an archive or a URL; or a glob of tables, in quotes")
    add(
        "--format",
        choices=formats,
        metavar="KIND",
        help="what the data is, if the guess is wrong (see below)",
    )
    add("--json", action="store_true", help="print JSON in place of text")
    add("--html", type=Path, metavar="FILE", help="also write one page with thumbnails and charts")
    add("--workers", type=count, metavar="N", help="threads to read with (default: one per core)")
    add("--storage-options", metavar="JSON", help="a server's endpoint and keys, as JSON or a file of it")
    add("--encoding", type=_encoding, help="of text files, such as cp1252 (default: UTF-8)")

    add = check.add_argument_group("columns, by name or by position from 0").add_argument
    add("--image-col", type=column, metavar="COL", help="names of image files")
    add("--text-col", type=column, metavar="COL", help="texts, or the words of a CoNLL file")
    add("--label-col", type=column, metavar="COL", nargs="+", help="labels, tags or a table's target")
    add("--sentence-col", type=column, metavar="COL", help="each word's sentence, if a row is one word")
    add("--time-col", type=column, metavar="COL", help="each row's time, by which the latest are held out")
    add("--date-names", type=column, metavar="COL", nargs="+", help="dates, if they are not found")
    add("--valid-col", type=column, metavar="COL", help="train/valid/test, or True for validation")

    add = check.add_argument_group("targets").add_argument
    add("--vocab", metavar="NAME", nargs="+", help="the classes, where the data leaves them in doubt")
    add("--y-block", choices=Y_BLOCKS, metavar="BLOCK", help="what the target is: %(choices)s")

    add = check.add_argument_group("CSV files").add_argument
    add("--delimiter", type=_delimiter, help='between columns, such as ";" or tab')
    add("--header", type=_header, metavar="ROW", help="the row of column names, from 0, or none")
    add("--quoting", type=int, choices=(csv.QUOTE_MINIMAL, csv.QUOTE_NONE), help="3 if quotes are plain text")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, excel or unix")
    add("--sheet", type=column, metavar="NAME", help="of a workbook that has several")
    add("--label-delim", metavar="MARK", help="between the labels of one cell")
    add("--na-values", metavar="MARK", nargs="+", help="what marks a gap in a table, beside a blank")

    add = check.add_argument_group("texts").add_argument
    add("--tokenizer", metavar="NAME", help="a Hugging Face name or a folder (default: words)")
    add("--max-len", type=count, metavar="N", help="the most tokens in a sample")
    add("--stride", type=_whole, metavar="N", help="split longer texts into windows that overlap by N tokens")

    add = check.add_argument_group("images").add_argument
    add("--images", metavar="FOLDER", help="the images of a CSV file, masks, COCO or VOC")
    add("--masks", metavar="FOLDER", help="masks that are named after the images")
    add("--suffix", metavar="TEXT", help="what the masks' names add to the images', such as _mask")
    add("--codes", metavar="FILE", help="the masks' class names, one on each line")
    add("--ignore-index", type=int, metavar="N", help="the value in masks that is no class")
    add("--clip", action="store_true", default=None, help="cut boxes that reach past their image")
    add("--no-exif", dest="exif", action="store_false", default=None, help="boxes are on the image as stored")
    add("--upright", action="store_true", default=None, help="ignore what looks like a box's angle")
    add("--unannotated", choices=("empty", "skip"), help="what becomes of images with no annotation")
    add("--crowds", action=argparse.BooleanOptionalAction, help="load COCO's crowd regions as objects")
    add("--instance-masks", action="store_true", default=None, help="load each box's mask from COCO or YOLO")
    add("--keypoints", action="store_true", default=None, help="load each box's keypoints from COCO or YOLO")

    add = check.add_argument_group("other kinds of data").add_argument
    for name, keywords in options.items():
        add(name, **keywords)
    return top


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def column(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _header(text: str) -> int | str:
    if not text.isdecimal() and text.lower() != "none":
        raise argparse.ArgumentTypeError(f"{text!r} is neither the number of a row nor none")
    return int(text) if text.isdecimal() else "none"


def _delimiter(text: str) -> str:
    if len(mark := "\t" if text in ("tab", "\\t") else text) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is neither one character nor tab")
    return mark


def _encoding(text: str) -> str:
    try:
        require_encoding(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return text
