"""Tags: their balance, and sequences that their scheme does not allow."""

from itertools import pairwise

import numpy as np

from blocks.api.display import as_text
from blocks.api.survey import Subject, Survey, keys_of
from blocks.core.vocab import NA
from blocks.kinds.labels.tally import tally
from blocks.kinds.text.columns import TextColumn
from blocks.kinds.text.tag_ids import read_tags, tag_ids
from blocks.sources.cells import CLOSING, OPENING, OUTSIDE, TagParts, tag_parts


def inspect(subject: Subject) -> Survey:
    vocab = subject.encoder.vocabulary
    ids = subject.joined(lambda part: tag_ids(part.cells, vocab))
    counts = subject.joined(lambda part: part.cells.once(read_tags).codes.lengths)
    rows = np.split(ids, counts.cumsum()[:-1])

    def names(row: int) -> list[str]:
        return [str(vocab[each]) if each >= 0 else OUTSIDE for each in rows[row].tolist()]

    def caption(row: int) -> str:
        part, own = subject.locate(row)
        pairs = zip(part.cells.partner(TextColumn).alignment.words[own], names(row), strict=True)
        return as_text([pair for pair in pairs if pair[1] != OUTSIDE]) or "all O"

    survey = Survey(subject, "Tags", keys_of(rows), caption)
    owners = np.repeat(np.arange(len(counts)), counts)
    # O would dwarf every other bar.
    is_counted = (ids >= 0) & (ids != vocab.o2i.get(OUTSIDE, -1))
    listed = [NA if tag == OUTSIDE else tag for tag in vocab]
    prefixed = [tag for tag in map(str, vocab) if tag_parts(tag).prefix]
    tally(survey, listed, ids[is_counted], owners[is_counted], "word", are_words=bool(prefixed))
    survey.facts = {"Tags": str(len(vocab)), "Words": f"{len(ids)}, of which {(~is_counted).sum()} are O"}
    if prefixed:
        survey.facts["Prefixes"] = " ".join(dict.fromkeys(tag[:2] for tag in prefixed))
    # The block itself warns of an I with no B, which is all that BIO forbids.
    # IOE has end tags too, but its entities start with I.
    prefixes = {tag_parts(tag).prefix for tag in prefixed}
    if "B" in prefixes and prefixes & {"E", "L"}:
        breaks = {row: why for row in range(len(rows)) if (why := _first_break(names(row)))}
        fix = "With end tags, an entity is one S or U, or runs from B to E or L. Correct these rows."
        survey.flag("fault", "have an invalid tag sequence", breaks, fix)
    return survey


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
