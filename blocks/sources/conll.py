"""CoNLL and CoNLL-U files: one word a line, in columns, and a blank line after each sentence."""

from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted, excerpt, listing, printable, report
from blocks.sources.conll_features import NOTHING, tags_among_features
from blocks.sources.conll_layout import DOCUMENT_START, LineLayout, is_unspoken
from blocks.sources.encodings import opened_text, require_encoding
from blocks.sources.rows import Origin, WordPlaces
from blocks.sources.word_cells import BrokenCell

if TYPE_CHECKING:
    from pandas import DataFrame

_LINES_SURVEYED = 20_000
# A smaller file may be a toy, whatever its blank lines.
_FEW = 20
_LONGEST_SENTENCE, _LONGEST_CLOSED_SENTENCE = 100, 1000
_STOPS = frozenset(".!?\u3002\u0964")


@dataclass
class Sentences:
    """The sentences of one file."""

    width: int
    """The number of columns. A file of one column has no tags."""
    lines: list[int] = field(default_factory=list)
    word_lines: list["array[int]"] = field(default_factory=list)
    words: list[list[str]] = field(default_factory=list)
    tags: list[list[str]] = field(default_factory=list)
    closed: list[int] = field(default_factory=list)
    """The sentences that a blank line ends."""


def read_conll(
    path: Path,
    token_col: int = 0,
    tag_col: int | None = None,
    encoding: str = "utf-8",
    *,
    keep_broken: bool = False,
) -> Sentences:
    """Every sentence of a file, with the line on which it starts.

    Lines with the wrong number of columns are refused, or with `keep_broken` make a `BrokenCell` of the
    words of their sentence.
    """
    require_encoding(encoding)
    for name, column in (("token_col", token_col), ("tag_col", -1 if tag_col is None else tag_col)):
        if isinstance(column, bool) or not isinstance(column, Integral):
            raise bad_value(
                name, column, "the position of a column, counted from 0, or from the end if negative"
            )
    layout = LineLayout.of(path, list(islice(_lines(path, encoding), _LINES_SURVEYED)), token_col, tag_col)
    sentences = Sentences(layout.width)
    # One string per distinct word, however often it comes.
    shared: dict[str, str] = {}
    faults: list[tuple[int, str]] = []
    in_sentence = False
    for number, line in enumerate(_lines(path, encoding), 1):
        fields = layout.fields(line)
        if not fields or DOCUMENT_START in fields[:2] or line == layout.header:
            if in_sentence and not fields:
                sentences.closed.append(len(sentences.words) - 1)
            in_sentence = False
        elif fields[0].startswith("#") and layout.is_comment(line, fields, in_sentence):
            continue
        elif not (layout.is_numbered and is_unspoken(fields[0])):
            if not in_sentence:
                in_sentence = True
                sentences.lines.append(number)
                sentences.word_lines.append(array("I"))
                sentences.words.append([])
                sentences.tags.append([])
            if len(fields) != layout.width:
                faults.append((number, line))
                fault = f"line {number} has {counted(len(fields), 'column')}: {excerpt(line)}"
                sentences.words[-1] = BrokenCell(sentences.words[-1], fault)
                continue
            sentences.word_lines[-1].append(number)
            sentences.words[-1].append(shared.setdefault(fields[token_col], fields[token_col]))
            if layout.width > 1:
                sentences.tags[-1].append(shared.setdefault(fields[layout.tag_col], fields[layout.tag_col]))
    if faults and not keep_broken:
        raise DataError(
            report(
                f"{path} has {counted(layout.width, 'column')}, except on {counted(len(faults), 'line')}.",
                faults,
                "Each line needs a word and its tag, with tabs or spaces between the columns (tabs, if a "
                "word holds a space). Correct these lines, or start a comment with '# '. To leave their "
                'sentences out, pass on_error="skip".',
                lambda fault: f"line {fault[0]}: {excerpt(fault[1])}",
            )
        )
    if not sentences.words:
        raise DataError(f"{path} holds no sentences. A CoNLL file has one word and its tag on each line.")
    return sentences


def read_conll_splits(
    files: Mapping[str, Path],
    token_col: int,
    tag_col: int | str | None,
    encoding: str,
    *,
    keep_broken: bool,
    is_windowed: bool,
    will_split: bool,
) -> "DataFrame":
    """The files of "train", "valid" and "test" as one table of `words`, `tags` and `split`.

    With `is_windowed`, a file may be one long text. `will_split` is whether some training sentences validate.
    """
    import pandas as pd

    column = -1 if isinstance(tag_col, str) else tag_col
    read = {
        split: read_conll(path, token_col, column, encoding, keep_broken=keep_broken)
        for split, path in files.items()
    }
    if "test" in read and all(tag == NOTHING for tags in read["test"].tags for tag in tags):
        read["test"].tags = [[] for _ in read["test"].tags]
    for split, sentences in read.items():
        if sentences.width == 1 and split != "test":
            raise DataError(
                f"{files[split]} has one column, so no tags: it starts {listing(sentences.words[0], 1)}. "
                "Columns are separated by tabs or spaces; for commas or semicolons, use from_csv. Only a test "
                "file may go without tags."
            )
        if sentences.width not in (1, read["train"].width) and (column is None or min(token_col, column) < 0):
            raise DataError(
                f"{files['train']} has {read['train'].width} columns and {files[split]} has "
                f"{sentences.width}, so their last columns may hold different things. Count `token_col` and "
                "`tag_col` from 0."
            )
        if not is_windowed:
            _require_sentence_ends(files[split], sentences, will_split and split == "train")
    if len(read["train"].words) >= _FEW and all(len(words) == 1 for words in read["train"].words):
        raise DataError(
            f"{files['train']} has a blank line after every word, so a model would see no sentences. Leave one "
            "after each sentence only. To give lone words a class, use TextDataLoaders."
        )
    cells = set(chain.from_iterable(tags for each in read.values() for tags in each.tags))
    is_plain = tag_col is None and read["train"].width == 2
    if held := tags_among_features(cells, 1 if is_plain else tag_col):
        for each in read.values():
            each.tags = [[held[cell] for cell in tags] for tags in each.tags]
    frame = pd.DataFrame(
        {
            "words": [words for each in read.values() for words in each.words],
            "tags": [tags or None for each in read.values() for tags in each.tags],
            "split": [split for split, each in read.items() for _ in each.lines],
        },
        index=[
            line if len(read) == 1 else f"{line} of {files[split].name}"
            for split, each in read.items()
            for line in each.lines
        ],
    )
    frame.attrs["origin"] = Origin(printable(", ".join(map(str, files.values()))))
    word_lines = (lines for each in read.values() for lines in each.word_lines)
    frame.attrs["word_places"] = WordPlaces(dict(zip(frame.index, word_lines, strict=True)))
    return frame


def _require_sentence_ends(path: Path, sentences: Sentences, will_split: bool) -> None:
    if sentences.closed and sentences.closed[0] < len(sentences.words) - 1:
        return
    words = max(sentences.words, key=len)
    # One stop within a sentence may be that of a quotation or an abbreviation.
    inner_stops = sum(word in _STOPS and after not in _STOPS for word, after in pairwise(words))
    may_be_one = inner_stops < 2 and (not will_split or not _STOPS.isdisjoint(words[-1:]))
    longest = _LONGEST_CLOSED_SENTENCE if sentences.closed else _LONGEST_SENTENCE
    if len(words) > (longest if may_be_one else _FEW):
        raise DataError(
            f"{path} has no blank line between sentences, so {len(words)} words would be one sample. Restore the "
            "blank lines, which spreadsheets and pandas may drop. If it is one long text, pass `stride` to split "
            "it into windows, such as max_len=128, stride=0."
        )


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with opened_text(path, encoding) as text:
        # Files that were joined have a byte-order mark at the start of each part.
        yield from (line.rstrip("\n").removeprefix("\ufeff") for line in text)
