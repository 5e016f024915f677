"""A table with one word on each row: its sentence's id, the word and its tag."""

import re
from typing import TYPE_CHECKING, Any

from blocks.cli.arguments import WrongCall
from blocks.cli.calls import Call, Prepared, arguments, source
from blocks.cli.formats.tables.sheet import Reading, Sheet
from blocks.cli.formats.tables.targets import tag_column
from blocks.core.errors import DataError, excerpt
from blocks.factories.tags import TagDataLoaders
from blocks.sources.tag_schemes import OUTSIDE, tag_parts

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_SENTENCE_NAME = re.compile(r"sent(ence)?(?![a-z]).*|sent(ence)?id", re.IGNORECASE)
_WORD_NAME = re.compile(r"words?|tokens?|form", re.IGNORECASE)
_TAG_NAME = re.compile(r"(.*[_ ])?(tags?|labels?|u?pos|ner)", re.IGNORECASE)
_ROWS_SURVEYED = 5000
# The same steps as `_sentences`, for a table that pandas has read.
_DEFINITION = """def sentences(file):
    words = pd.read_csv({options})
    words = words[(words != "").any(axis=1)]
    ids = words[{ids}].replace("", None).ffill()
    return words.groupby((ids != ids.shift()).cumsum()).agg({how})"""


def holds_words(sheet: Sheet) -> bool:
    return "sentence_col" in sheet.given or None not in _guess(sheet)


def read(sheet: Sheet) -> Reading:
    guessed_ids, guessed_words, guessed_tags = _guess(sheet)
    ids = sheet.column("sentence_col", lambda: guessed_ids)
    words, tags = sheet.column("text_col", lambda: guessed_words), tag_column(sheet, guessed_tags)
    if None in (ids, words, tags):
        raise WrongCall("Name the columns of a table of words: --sentence-col, --text-col and --label-col.")
    split = sheet.split_column
    how = (
        "list"
        if split is None
        else f'{{name: "first" if name == {source(split)} else list for name in words}}'
    )
    options = ", ".join(["file", *arguments(**sheet.pandas_options)])
    definition = _DEFINITION.format(options=options, ids=source(ids), how=how)

    def sentences(each: Sheet) -> Prepared:
        return Prepared(_sentences(each.table, ids, split), f"sentences({source(each.file)})", definition)

    def suits(other: Sheet) -> bool:
        return ids in other.table and words in other.table

    keywords = sheet.given.keywords("tokenizer", "max_len")
    call = Call(TagDataLoaders.from_df, sentences(sheet), text_col=words, label_col=tags, **keywords)
    facts = {"Sentences": f"runs of one id in {excerpt(ids)}", "Words": excerpt(words)}
    return Reading("tagged words, one on each row", call, [tags], facts, suits=suits, items=sentences)


def _sentences(table: "DataFrame", ids: Any, split: Any) -> "DataFrame":
    """A row for each sentence, which messages name by its first line."""
    if (origin := table.attrs["origin"]).ragged:
        # Which sentence such a row belongs to cannot be told.
        raise DataError(origin.complaint)
    starts = _starts(table[ids])
    found = table.groupby(starts.cumsum()).agg({name: "first" if name == split else list for name in table})
    found = found.set_axis(table.index[starts])
    found.attrs = table.attrs
    return found


def _starts(ids: "Series[str]") -> "Series[bool]":
    """An id may be written on a sentence's first row only, and may come again in another document."""
    filled = ids.replace("", None).ffill()
    return filled != filled.shift()


def _guess(sheet: Sheet) -> tuple[Any, Any, Any]:
    """The columns of sentence ids, words and tags. Many tables have runs of an id, so more has to fit."""
    head = sheet.table.iloc[:_ROWS_SURVEYED][sheet.rest()]
    runs = [name for name in head if head[name].iloc[0] and 1 < _starts(head[name]).sum() <= len(head) / 2]
    single = [name for name in head if head[name].str.contains(r"\s").mean() < 0.05]
    named_ids, named_words = _named(_SENTENCE_NAME, runs), _named(_WORD_NAME, single)
    tags = next((name for name in single if _is_scheme(head[name])), None)
    if tags is None and named_words is not None and named_ids is not None:
        tags = _named(_TAG_NAME, single[::-1])
    # An id seldom comes again, but a tag or a part of speech does.
    unique_runs = (
        name for name in runs if name != tags and 2 * head[name].nunique() > _starts(head[name]).sum()
    )
    ids = named_ids or max(unique_runs, key=lambda name: head[name].nunique(), default=None)
    wordy = (name for name in single if name not in (ids, tags) and head[name].str.isalpha().mean() > 0.3)
    return ids, named_words or max(wordy, key=lambda name: head[name].nunique(), default=None), tags


def _named(pattern: re.Pattern[str], names: list[Any]) -> Any:
    return next((name for name in names if pattern.fullmatch(str(name))), None)


def _is_scheme(cells: "Series[str]") -> bool:
    tags = set(cells) - {""}
    return OUTSIDE in tags and 2 * sum(bool(tag_parts(tag).prefix) for tag in tags) >= len(tags)
