"""From one tag per word to entities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from blocks.core.errors import DataError, counted, excerpt
from blocks.core.strict import strict
from blocks.fields.levels import is_several
from blocks.sources.tag_schemes import CLOSING, OPENING, OUTSIDE, tag_parts
from blocks.sources.word_cells import tags_in, words_in


class Span(NamedTuple):
    """An entity: `text` is `words[start:end]`, joined by spaces."""

    label: str
    start: int
    end: int
    text: str


@strict
def tag_spans(words: str | Sequence[str], tags: str | Sequence[str | None]) -> list[Span]:
    """The entities of one sentence, each as `(label, start, end, text)`, with `end` one past its last word.

    `words` and `tags` are lists, or strings to split on white space. Tags may be BIO, BIOES or BILOU, with
    `-` or `_`. An `I-X` that continues nothing starts an entity, and a run of one plain tag is one entity.
    `O` and `None` are outside any entity.
    """
    if _are_several(words, tags):
        raise DataError(
            "tag_spans() takes one sentence and its tags, but got several. Call it for each: "
            "[tag_spans(words, own) for words, own in zip(sentences, tags)]."
        )
    names, labels = [str(word) for word in words_in(words)], tags_in(tags)
    if len(names) != len(labels):
        raise DataError(
            f"tag_spans() got {counted(len(names), 'word')} and {counted(len(labels), 'tag')}. Pass one "
            "sentence and one tag for each of its words, such as one item of dl.decode_preds(preds)."
        )
    bounds: list[tuple[str, int, int]] = []
    open_entity = None
    for position, tag in enumerate(labels):
        if tag is None or tag == OUTSIDE:
            open_entity = None
            continue
        if not isinstance(tag, str):
            raise DataError(
                f"tag_spans() needs the names of one sentence's tags, not {excerpt(tag)}. For numbered tags, "
                "give TagBlock their names as vocab=, and decode with dl.decode_preds(preds)."
            )
        prefix, entity = tag_parts(tag)
        start = bounds.pop()[1] if entity == open_entity and prefix not in OPENING else position
        bounds.append((entity, start, position + 1))
        open_entity = None if prefix in CLOSING else entity
    return [Span(entity, start, end, " ".join(names[start:end])) for entity, start, end in bounds]


def _are_several(words: Any, tags: Any) -> bool:
    if any(is_several(each) and any(map(is_several, each)) for each in (words, tags)):
        return True
    if not (is_several(words) and is_several(tags)):
        return False
    # A word or a tag may hold a space, but hardly both in every place alike.
    word_counts, tag_counts = ([len(str(text).split()) for text in each] for each in (words, tags))
    return word_counts == tag_counts and 2 * sum(count > 1 for count in tag_counts) > len(tag_counts)
