"""Texts: their lengths, and what cutting them would lose."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from blocks.api.findings import Chart, spread
from blocks.api.survey import Subject, Survey, keys_of
from blocks.core.errors import counted, excerpt
from blocks.core.types import Array

_USUAL_LIMITS = (32, 64, 128, 256, 512)
_FAR_LONGER = 10
# What UTF-8 leaves behind when it is read as Windows-1252, or when bytes could not be read at all.
_GARBLED = re.compile("Ã[\xa0-\xbf]|â€|\ufffd")


def inspect(subject: Subject) -> Survey:
    texts, lengths = list(subject.chained(_texts)), subject.joined(_whole_lengths)
    survey = Survey(
        subject,
        "Texts",
        keys_of(" ".join(text.split()) for text in texts),
        lambda row: excerpt(texts[row], 100),
        facts={"Tokens per row": spread(lengths), "Vocabulary": str(len(subject.encoder.vocabulary))},
        charts=[Chart.histogram("Tokens per row", lengths, "rows")],
    )
    for limit in sorted({*_USUAL_LIMITS, subject.encoder.max_len} - {None}):
        if (lost := np.maximum(lengths - limit, 0)).any():
            survey.facts[f"Cut at max_len={limit}"] = (
                f"{counted((lost > 0).sum(), 'row')} would lose {counted(lost.sum(), 'token')} "
                f"({lost.sum() / lengths.sum():.2%} of all)"
            )
    if broken := sum("\n" in text for text in texts):
        survey.facts["Rows with a line break inside"] = str(broken)
    if subject.encoder.reader.as_words:
        marked = np.array([f" {text}".count(" #") for text in texts])
        if marked.any():
            counts = (f"{name} {marked[rows].sum()}" for name, rows in subject.by_split.items())
            survey.facts["Words that start with #"] = f"{', '.join(counts)}; read as words, not as comments"
    _doubt(survey, texts, lengths)
    return survey


def _doubt(survey: Survey, texts: list[str], lengths: Array) -> None:
    usual = np.percentile(lengths, 99, method="lower")
    long = {
        row: counted(lengths[row], "token") for row in np.flatnonzero(lengths > _FAR_LONGER * usual).tolist()
    }
    fix = "Such a row may be several that ran together. It makes its batch as long, unless max_len= cuts it."
    survey.flag("note", f"are over {_FAR_LONGER} times as long as nearly all others", long, fix)
    numbers = {row: excerpt(text) for row, text in enumerate(texts) if text.isdecimal()}
    # A tagged sentence may well be one number.
    if not survey.subject.encoder.reader.as_words:
        survey.flag("note", "hold only a number", numbers, "Check that their cells are in the right columns.")
    found = ((row, _GARBLED.search(text)) for row, text in enumerate(texts))
    garbled = {row: excerpt(texts[row][max(at.start() - 20, 0) :]) for row, at in found if at}
    fix = (
        "The text was read or saved with the wrong encoding at some point. Check `encoding`, and its source."
    )
    survey.flag("note", "have garbled characters", garbled, fix)


def _texts(part: Any) -> Iterator[str]:
    if (alignment := part.column.alignment) is not None:
        return map(alignment.sentence, range(len(part.cells)))
    return map(" | ".join, zip(*part.cells.once(part.encoder.reader), strict=True))


def _whole_lengths(part: Any) -> Array:
    column, limit = part.column, part.encoder.max_len
    if limit is not None and (column.parents is not None or column.lengths.max() >= limit):
        column = replace(part.encoder, max_len=None, stride=None, cuts=True).encode(part.cells)
    lengths: Array = column.lengths
    return lengths
