"""SQuAD's JSON: articles, their passages, and the questions on each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from blocks.core.errors import DataError, excerpt
from blocks.formats.documents import Documents

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass
class _Answer:
    text: str
    answer_start: int | None = None


@dataclass
class _Question:
    question: str | None
    id: str | int | None = None
    answers: list[_Answer] | None = None
    is_impossible: bool = False


@dataclass
class _Passage:
    context: str | None
    qas: list[_Question] = field(default_factory=list)


@dataclass
class _Article:
    paragraphs: list[_Passage]
    title: str | None = None


@dataclass
class _File:
    data: list[_Article]


def read_squad(files: Mapping[str, Path]) -> tuple["DataFrame", list[str]]:
    """A row for each question, in the columns that Hugging Face's copy has; and the split that each came from."""
    import pandas as pd

    rows, splits = [], list[str]()
    for split, file in files.items():
        rows += [
            (each.id, article.title, passage.context, each.question, _answers(each))
            for article in Documents().json(file, _File, "SQuAD").data
            for passage in article.paragraphs
            for each in passage.qas
        ]
        if len(rows) == len(splits):
            raise DataError(f"{excerpt(file)} holds no question.")
        splits += [split] * (len(rows) - len(splits))
    # As objects, the questions on one passage share its text.
    return pd.DataFrame(rows, columns=["id", "title", "context", "question", "answers"], dtype=object), splits


def _answers(question: _Question) -> dict[str, list[object]] | None:
    if question.answers is None and not question.is_impossible:
        return None
    given = [] if question.is_impossible else question.answers or []
    return {"text": [each.text for each in given], "answer_start": [each.answer_start for each in given]}
