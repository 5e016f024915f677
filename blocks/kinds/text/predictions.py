"""From a model's output to one tag for each word, and from those to entities."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from blocks.api.encoder import Predicted
from blocks.api.segments import Segments, places
from blocks.core.errors import DataError, counted, excerpt
from blocks.core.strict import strict
from blocks.core.types import Array, Ints, is_list
from blocks.core.vocab import Vocab
from blocks.kinds.labels.levels import is_several
from blocks.kinds.text.columns import IGNORED, Alignment, TextColumn
from blocks.kinds.text.ragged import Ragged, runs
from blocks.sources.cells import CLOSING, OPENING, OUTSIDE, tag_parts, tags_in, words_in

_WANTED = "logits [B,T,C] or ids [B,T], as one tensor or as a list with one for each batch"


def word_tags(
    preds: object, of: Predicted, text: TextColumn, words: Alignment, vocab: Vocab
) -> list[list[object]]:
    """For each predicted row, the tag on each word's first piece; `None` for a word that was cut off."""
    samples = of.samples
    lengths = text.lengths[samples]
    ends = lengths
    if text.pads_left:
        batches = np.split(lengths, np.cumsum(of.batch_sizes)[:-1])
        ends = np.repeat([text.width(batch) for batch in batches], of.batch_sizes)
    predicted = _token_ids(preds, lengths, ends, len(vocab), pads_left=text.pads_left)
    is_first = runs(words.is_first, text.tokens.starts[samples], lengths)
    predicted = predicted[is_first]
    if len(wrong := predicted[(predicted != IGNORED) & ((predicted < 0) | (predicted >= len(vocab)))]):
        raise DataError(f"decode_preds got the id {wrong[0]}, but there are {counted(len(vocab), 'tag')}.")

    rows, item_of_sample = _items(samples, text.segments)
    counts = words.counts[rows]
    shifts = np.cumsum(counts) - counts
    owners = runs(words.owners, text.tokens.starts[samples], lengths)
    slots = (owners + np.repeat(shifts[item_of_sample], lengths))[is_first]

    # Where windows overlap, the one that shows most on the word's shorter side decides.
    before = places(lengths)
    context = np.minimum(before, np.repeat(lengths - 1, lengths) - before)[is_first]
    best_first = np.argsort(-context, kind="stable")
    decided, winners = np.unique(slots[best_first], return_index=True)
    chosen = np.full(counts.sum(), IGNORED)
    chosen[decided] = predicted[best_first[winners]]
    tags = Ragged(np.array([*vocab, None], object)[np.maximum(chosen, -1)], counts)
    return [tags[item].tolist() for item in range(len(rows))]


def character_spans(
    preds: object, of: Predicted, text: TextColumn, words: Alignment, vocab: Vocab
) -> list[object]:
    """For each predicted row, its entities, whose `start` and `end` count characters."""
    found: list[object] = []
    rows = _items(of.samples, text.segments)[0].tolist()
    for row, tags in zip(rows, word_tags(preds, of, text, words, vocab), strict=True):
        sentence, places = words.sentence(row), words.characters(row)
        entities = ((label, places[first][0], places[stop - 1][1]) for label, first, stop in _entities(tags))
        found.append([Span(label, start, end, sentence[start:end]) for label, start, end in entities])
    return found


def _items(samples: Ints, segments: Segments | None) -> tuple[Ints, Ints]:
    """The row of each item, in the order in which they first come, and the item of each sample."""
    if segments is None:
        return samples, np.arange(len(samples))
    rows, firsts, inverse = np.unique(segments.rows_of(samples), return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return rows[order], np.argsort(order)[inverse]


def _token_ids(preds: object, lengths: Ints, ends: Ints, classes: int, *, pads_left: bool) -> Array:
    """The predicted id of every token, end to end. In its own batch, each sample stops at its place in `ends`."""
    batches = [_checked(batch, classes) for batch in per_batch(preds, _WANTED)]
    if (count := sum(map(len, batches))) != len(lengths):
        raise DataError(
            f"decode_preds got predictions for {counted(count, 'sample')}, but this loader has "
            f"{len(lengths)}. Pass those of one whole pass over it, in order."
        )
    found, done = [np.empty(0, np.int64)], 0
    for batch in batches:
        needed, stops = lengths[done : done + len(batch)], ends[done : done + len(batch)]
        if stops.max(initial=0) > batch.shape[1]:
            raise DataError(
                f"decode_preds got predictions for {batch.shape[1]} tokens where a sample has "
                f"{stops.max()}. They must come from this loader's batches, in order."
            )
        if pads_left:
            stops = _joined_ends(batch, stops)
        ids = (batch.argmax(-1) if batch.ndim == 3 else batch).long().cpu().numpy()
        place = np.arange(batch.shape[1])
        found.append(ids[(place >= (stops - needed)[:, None]) & (place < stops[:, None])])
        done += len(batch)
    return np.concatenate(found)


def _joined_ends(joined: torch.Tensor, widths: Ints) -> Ints:
    """Where left-padded samples end once their batches, of these widths, were filled up to be one tensor."""
    is_added = np.arange(joined.shape[1]) >= widths[:, None]
    if not is_added.any():
        return widths
    # No model gives every tag the same logit.
    is_fill = ((joined == joined[..., :1]).all(-1) if joined.ndim == 3 else joined == IGNORED).cpu().numpy()
    if is_fill[is_added].all():
        return widths
    if is_fill[is_added[:, ::-1]].all():
        return np.full_like(widths, joined.shape[1])
    raise DataError(
        "The tokenizer pads on the left, and these predictions join batches of different widths, so it cannot "
        "be told where each sample starts. Pass the logits themselves, or a list with one tensor for each batch."
    )


def per_batch(
    preds: object, wanted: str = "one tensor, or a list with one for each batch"
) -> list[torch.Tensor]:
    given = preds if is_list(preds) and all(hasattr(each, "shape") for each in preds) else [preds]
    try:
        return [torch.as_tensor(batch).detach().cpu() for batch in given]
    except (TypeError, ValueError, RuntimeError) as error:
        members = f" of {type(preds[0]).__name__}" if is_list(preds) and len(preds) else ""
        raise DataError(
            f"decode_preds needs {wanted}, not a {type(preds).__name__}{members}. Pass `.logits` of a Hugging "
            "Face model's output, `.sequences` of generate's, or `.predictions` of Trainer.predict's."
        ) from error


def _checked(tensor: torch.Tensor, classes: int) -> torch.Tensor:
    is_logits = tensor.ndim == 3 and tensor.shape[-1] == classes
    if not is_logits and (tensor.ndim != 2 or tensor.is_floating_point()):
        raise DataError(
            f"decode_preds needs {_WANTED}, where C is {classes}. It got {tensor.dtype} {list(tensor.shape)}."
        )
    return tensor


class Span(NamedTuple):
    """An entity. `start` and `end` count words in `tag_spans`, and characters in `decode_spans`."""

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
    return [Span(label, start, end, " ".join(names[start:end])) for label, start, end in _entities(labels)]


def _entities(labels: Iterable[object]) -> list[tuple[str, int, int]]:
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
    return bounds


def _are_several(words: Sequence[object], tags: Sequence[object]) -> bool:
    if any(is_several(each) and any(map(is_several, each)) for each in (words, tags)):
        return True
    if not (is_several(words) and is_several(tags)):
        return False
    # A word or a tag may hold a space, but hardly both in every place alike.
    word_counts, tag_counts = ([len(str(text).split()) for text in each] for each in (words, tags))
    return word_counts == tag_counts and 2 * sum(count > 1 for count in tag_counts) > len(tag_counts)
