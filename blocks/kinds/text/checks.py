"""What `check` finds in texts and tags: lengths, what a cut would lose, and sequences that a scheme forbids."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from blocks.api.display import as_text
from blocks.api.encoder import Encoded
from blocks.api.findings import BlockData, BlockReport, Chart, key_of, keys_of, spread
from blocks.core.errors import counted, excerpt
from blocks.core.types import Array
from blocks.core.vocab import NA
from blocks.kinds.labels.checks import note_respelt, tally
from blocks.kinds.text.chat import ChatEncoder, record_maker
from blocks.kinds.text.columns import TextColumn
from blocks.kinds.text.encoder import TextEncoder
from blocks.kinds.text.questions import QuestionColumn, answer_characters
from blocks.kinds.text.reader import text_in
from blocks.kinds.text.store import each_value, read_rows
from blocks.kinds.text.tags import read_tags, tag_ids
from blocks.sources.cells import CLOSING, OPENING, OUTSIDE, TagParts, tag_parts

_USUAL_LIMITS = (32, 64, 128, 256, 512)
_FAR_LONGER = 10
# What UTF-8 leaves behind when it is read as Windows-1252, or when bytes could not be read at all.
_GARBLED = re.compile("Ã[\xa0-\xbf]|â€|\ufffd")


def inspect_texts(data: BlockData) -> BlockReport:
    texts, lengths = list(data.chained(_texts)), data.joined(_whole_lengths)
    keys = keys_of(" ".join(text.split()) for text in texts)
    report = _of_lengths(data, "Texts", keys, lambda row: excerpt(texts[row], 100), lengths)
    report.facts["Vocabulary"] = str(len(data.encoder.vocabulary))
    for limit in sorted({*_USUAL_LIMITS, data.encoder.max_len} - {None}):
        if (lost := np.maximum(lengths - limit, 0)).any():
            report.facts[f"Cut at max_len={limit}"] = (
                f"{counted((lost > 0).sum(), 'row')} would lose {counted(lost.sum(), 'token')} "
                f"({lost.sum() / lengths.sum():.2%} of all)"
            )
    if broken := sum("\n" in text for text in texts):
        report.facts["Rows with a line break inside"] = str(broken)
    if data.encoder.reader.as_words:
        marked = np.array([f" {text}".count(" #") for text in texts])
        if marked.any():
            counts = (f"{name} {marked[rows].sum()}" for name, rows in data.by_split.items())
            report.facts["Words that start with #"] = f"{', '.join(counts)}; read as words, not as comments"
    _doubt(report, texts, lengths)
    return report


def _doubt(report: BlockReport, texts: list[str], lengths: Array) -> None:
    usual = np.percentile(lengths, 99, method="lower")
    long = {
        row: counted(lengths[row], "token") for row in np.flatnonzero(lengths > _FAR_LONGER * usual).tolist()
    }
    fix = "Such a row may be several that ran together. It makes its batch as long, unless max_len= cuts it."
    report.flag("note", f"are over {_FAR_LONGER} times as long as nearly all others", long, fix)
    numbers = {row: excerpt(text) for row, text in enumerate(texts) if text.isdecimal()}
    # A tagged sentence may well be one number.
    if not report.data.encoder.reader.as_words:
        report.flag("note", "hold only a number", numbers, "Check that their cells are in the right columns.")
    found = ((row, _GARBLED.search(text)) for row, text in enumerate(texts))
    garbled = {row: excerpt(texts[row][max(at.start() - 20, 0) :]) for row, at in found if at}
    fix = (
        "The text was read or saved with the wrong encoding at some point. Check `encoding`, and its source."
    )
    report.flag("note", "have garbled characters", garbled, fix)


def _texts(part: Encoded) -> Iterator[str]:
    assert isinstance(part.encoder, TextEncoder)
    return part.encoder.reader.sentences(part.cells)


def _whole_lengths(part: Encoded) -> Array:
    assert isinstance(part.encoder, TextEncoder) and isinstance(part.column, TextColumn)
    column, limit = part.column, part.encoder.max_len
    if limit is not None and (column.segments is not None or column.lengths.max() >= limit):
        column = replace(part.encoder, max_len=None, stride=None, cuts=True).encode(part.cells)
    lengths: Array = column.lengths
    return lengths


def inspect_tags(data: BlockData) -> BlockReport:
    vocab = data.encoder.vocabulary
    ids = data.joined(lambda part: tag_ids(part.cells, vocab))
    counts = data.joined(lambda part: part.cells.once(read_tags).codes.lengths)
    rows = np.split(ids, counts.cumsum()[:-1])

    def names(row: int) -> list[str]:
        return [str(vocab[each]) if each >= 0 else OUTSIDE for each in rows[row].tolist()]

    def caption(row: int) -> str:
        part, own = data.locate(row)
        pairs = zip(part.cells.partner(TextColumn).alignment.words[own], names(row), strict=True)
        return as_text([pair for pair in pairs if pair[1] != OUTSIDE]) or "all O"

    report = BlockReport(data, "Tags", keys_of(rows), caption)
    owners = np.repeat(np.arange(len(counts)), counts)
    # O would dwarf every other bar.
    is_counted = (ids >= 0) & (ids != vocab.o2i.get(OUTSIDE, -1))
    listed = [NA if tag == OUTSIDE else tag for tag in vocab]
    prefixed = [tag for tag in map(str, vocab) if tag_parts(tag).prefix]
    tally(report, listed, ids[is_counted], owners[is_counted], "word", are_words=bool(prefixed))
    report.facts = {"Tags": str(len(vocab)), "Words": f"{len(ids)}, of which {(~is_counted).sum()} are O"}
    if prefixed:
        report.facts["Prefixes"] = " ".join(dict.fromkeys(tag[:2] for tag in prefixed))
    # The block itself warns of an I with no B, which is all that BIO forbids.
    # IOE has end tags too, but its entities start with I.
    prefixes = {tag_parts(tag).prefix for tag in prefixed}
    if "B" in prefixes and prefixes & {"E", "L"}:
        breaks = {row: why for row in range(len(rows)) if (why := _first_break(names(row)))}
        fix = "With end tags, an entity is one S or U, or runs from B to E or L. Correct these rows."
        report.flag("fault", "have an invalid tag sequence", breaks, fix)
    note_respelt(report, data.chained(lambda part: part.cells.once(read_tags).distinct))
    return report


def inspect_targets(data: BlockData) -> BlockReport:
    texts = list(data.chained(lambda part: map(" | ".join, read_rows(part.cells, part.encoder.texts_in))))
    lengths = data.joined(lambda part: part.column.text.lengths)
    report = _of_lengths(data, "Target texts", keys_of(texts), lambda row: excerpt(texts[row], 100), lengths)
    if len(lengths) > len(texts):
        report.facts["Alternatives"] = (
            f"{len(lengths)} texts in {len(texts)} rows; training draws one of each row's"
        )
    return report


def inspect_documents(data: BlockData) -> BlockReport:
    lengths = data.joined(lambda part: part.column.lengths)
    documents = data.chained(lambda part: each_value(part.cells.values))
    texts = (text_in(cell, data.encoder.encoding, may_be_blank=True) for cell in documents)
    keys, openings = zip(*((key_of(text.strip()), excerpt(text, 100)) for text in texts), strict=True)
    report = _of_lengths(
        data, "Documents", np.array(keys, np.uint64) * (lengths > 0), openings.__getitem__, lengths
    )
    for name, rows in data.by_split.items():
        total = int(lengths[rows].sum())
        report.facts[f"Tokens in {name}"] = (
            f"{total}, in {counted(total // data.encoder.seq_len, 'full row')}"
        )
    if blank := int((lengths == 0).sum()):
        report.facts["Blank documents"] = f"{blank}, which add no token"
    return report


def inspect_chats(data: BlockData) -> BlockReport:
    columns, prompts, keys, same = data.encoder.columns, list[str](), [], {}
    for row, record in enumerate(
        data.chained(lambda part: map(record_maker(part.cells), each_value(part.cells.values)))
    ):
        first, *others = columns.conversations(record)
        prompts.append(first.prompt)
        keys.append(key_of(ascii((first, others))))
        if first in others:
            same[row] = excerpt(first.messages[-1]["content"])
    lengths, own = data.joined(lambda part: part.column.lengths), np.array(keys, np.uint64)
    report = _of_lengths(data, "Conversations", own, lambda row: excerpt(prompts[row], 100), lengths)
    _note_shared(report, prompts, "prompt")
    report.flag("note", "have one answer as chosen and as rejected", same, "They teach nothing. Remove them.")
    return report


def inspect_labels(data: BlockData) -> BlockReport:
    inputs = data.encoder.inputs
    # The labels follow from the inputs, so two rows never differ in them alone.
    report = BlockReport(data, "Labels", np.ones(len(data), np.uint64))
    if isinstance(inputs, ChatEncoder):
        flags = [part.cells.partner(TextColumn).tokens.arrays["loss"] for part in data.parts]
        count, total = sum(map(np.count_nonzero, flags)), sum(map(len, flags))
        report.facts["Tokens with loss"] = f"{count} of {total} ({count / total:.1%})"
    else:
        report.facts["Tokens with loss"] = f"{inputs.mlm:.0%}, drawn anew each epoch" if inputs.mlm else "all"
    return report


def inspect_questions(data: BlockData) -> BlockReport:
    pairs = list(data.chained(lambda part: read_rows(part.cells, part.encoder.reader.texts_in)))
    keys, windows = (
        keys_of(map(" | ".join, pairs)),
        data.joined(lambda part: part.column.tokens.arrays["windows"]),
    )
    lengths = data.joined(lambda part: part.column.lengths)
    report = _of_lengths(data, "Questions", keys, lambda row: excerpt(pairs[row][0], 100), lengths, "window")
    passages = [passage for _, passage in pairs]
    report.facts |= {"Passages": str(len(set(passages))), "Windows per question": spread(windows)}
    _note_shared(report, passages, "passage")
    return report


def inspect_answers(data: BlockData) -> BlockReport:
    found = data.joined(lambda part: part.cells.once(answer_characters))
    ends = data.joined(lambda part: part.column.positions[1])

    def caption(row: int) -> str:
        part, own = data.locate(row)
        return excerpt(part.cells.partner(QuestionColumn).passage(own)[found[row, 0] : found[row, 1]], 100)

    facts = {
        "Characters per answer": spread(found[:, 1] - found[:, 0]),
        "Windows that hold their answer": f"{np.count_nonzero(ends)} of {len(ends)} ({(ends > 0).mean():.1%})",
        "Questions without an answer": str(np.count_nonzero(found[:, 1] == 0)),
    }
    if moved := np.count_nonzero(found[:, 2]):
        distance = counted(int(found[:, 2].max()), "character")
        facts["Answers not at their answer_start"] = f"{moved}; their text was found up to {distance} away"
    return BlockReport(data, "Answers", keys_of(np.ascontiguousarray(found[:, :2])), caption, facts=facts)


def _of_lengths(
    data: BlockData, title: str, keys: Array, caption: Callable[[int], str], lengths: Array, unit: str = "row"
) -> BlockReport:
    chart = Chart.histogram(f"Tokens per {unit}", lengths, f"{unit}s")
    return BlockReport(data, title, keys, caption, facts={chart.title: spread(lengths)}, charts=[chart])


def _note_shared(report: BlockReport, texts: list[str], noun: str) -> None:
    """Texts that stand in several splits, though their whole rows may differ."""
    data, homes = report.data, dict[str, dict[str, int]]()
    for row, (text, split) in enumerate(zip(texts, data.splits.tolist(), strict=True)):
        homes.setdefault(text, {}).setdefault(split, row)
    cases = [
        f"{' = '.join(f'{data.where(row)} ({split})' for split, row in rows.items())}: {excerpt(text)}"
        for text, rows in homes.items()
        if text and len(rows) > 1
    ]
    report.facts[f"{noun.capitalize()}s in two splits"] = str(len(cases))
    if cases:
        fix = "A model would be scored on what it has seen. Keep each in one split."
        report.find("note", f"{counted(len(cases), noun)} found in more than one split", cases, fix)


def _first_break(tags: list[str]) -> str | None:
    ends = ["the start", *tags, "the end"]
    for place, (before, after) in enumerate(pairwise(ends), 1):
        if _left_open(tag_parts(before)) != _continued(tag_parts(after)):
            return f"{before} is followed by {after}, at word {min(place, len(tags))}"
    return None


def _left_open(tag: TagParts) -> str | None:
    return tag.entity if tag.prefix and tag.prefix not in CLOSING else None


def _continued(tag: TagParts) -> str | None:
    return tag.entity if tag.prefix and tag.prefix not in OPENING else None
