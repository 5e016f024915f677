"""A table with one word on each row: the word, its tag, and its sentence's id unless blank rows part them."""

import re
from typing import TYPE_CHECKING, Any

from blocks.cli.arguments import WrongCall
from blocks.cli.formats.tables.columns import ends_of
from blocks.cli.formats.tables.sheet import Reading, Sheet
from blocks.cli.formats.tables.targets import tag_column
from blocks.cli.plan import Call
from blocks.core.errors import excerpt
from blocks.factories.tags import TagDataLoaders
from blocks.formats.word_rows import WordRows, holds_sentence_ids, id_starts
from blocks.sources.cells import OUTSIDE, tag_parts

if TYPE_CHECKING:
    from pandas import Series

_SENTENCE_NAME = re.compile(r"sent(ence)?(?![a-z]).*|sent(ence)?id", re.IGNORECASE)
_WORD_NAME = re.compile(r"words?|tokens?|form", re.IGNORECASE)
_TAG_NAME = re.compile(r"(.*[_ ])?(tags?|labels?|u?pos|ner)", re.IGNORECASE)
_ROWS_SURVEYED = 5000


def holds_words(sheet: Sheet) -> bool:
    ids, words, tags = _guess(sheet)
    return "sentence_col" in sheet.given or (
        None not in (words, tags)
        and (ids is not None or _is_scheme(sheet.table[tags]) or _has_blank_rows(sheet, words, tags))
    )


def read(sheet: Sheet) -> Reading:
    guessed_ids, guessed_words, guessed_tags = _guess(sheet)
    ids = sheet.column("sentence_col", lambda: guessed_ids)
    words, tags = sheet.column("text_col", lambda: guessed_words), tag_column(sheet, guessed_tags)
    if None in (words, tags):
        raise WrongCall("Name the columns of a table of words: --sentence-col, --text-col and --label-col.")

    def suits(other: Sheet) -> bool:
        return (ids is None or ids in other.table) and words in other.table

    keywords = (
        ({} if ids is None else {"sentence_col": ids})
        | sheet.given.keywords("tokenizer", "max_len")
        | sheet.options
    )
    call = Call(TagDataLoaders.from_csv, sheet.file, text_col=words, label_col=tags, **keywords)
    facts = {
        "Sentences": "between blank rows" if ids is None else f"runs of one id in {excerpt(ids)}",
        "Words": excerpt(words),
    }
    return Reading("tagged words, one on each row", call, [tags], facts, suits=suits)


def _has_blank_rows(sheet: Sheet, words: Any, tags: Any) -> bool:
    return words != tags and WordRows.between_blank_rows(sheet.table, words, tags) is not None


def _guess(sheet: Sheet) -> tuple[Any, Any, Any]:
    """The columns of sentence ids, words and tags. Many tables have runs of an id, so more has to fit."""
    head = ends_of(sheet.table.iloc[:_ROWS_SURVEYED][sheet.rest()])
    runs = [name for name in head if head[name].iloc[0] and 1 < id_starts(head[name]).sum() <= len(head) / 2]
    single = [name for name in head if head[name].str.contains(r"\s").mean() < 0.05]
    named_ids, named_words = _named(_SENTENCE_NAME, runs), _named(_WORD_NAME, single)
    tags = next((name for name in single if _is_scheme(head[name])), None)
    if tags is None and named_words is not None:
        # Words beside a label may as well be samples of their own, unless something parts them into sentences.
        named_tags = _named(_TAG_NAME, single[::-1])
        if named_tags is not None and (
            named_ids is not None or _has_blank_rows(sheet, named_words, named_tags)
        ):
            tags = named_tags
    unique_runs = (name for name in runs if name != tags and holds_sentence_ids(head[name]))
    ids = named_ids or max(unique_runs, key=lambda name: head[name].nunique(), default=None)
    wordy = (name for name in single if name not in (ids, tags) and head[name].str.isalpha().mean() > 0.3)
    return ids, named_words or max(wordy, key=lambda name: head[name].nunique(), default=None), tags


def _named(pattern: re.Pattern[str], names: list[Any]) -> Any:
    return next((name for name in names if pattern.fullmatch(str(name))), None)


def _is_scheme(cells: "Series[str]") -> bool:
    tags = set(cells) - {""}
    return OUTSIDE in tags and 2 * sum(bool(tag_parts(tag).prefix) for tag in tags) >= len(tags)
