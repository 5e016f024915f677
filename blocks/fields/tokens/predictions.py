"""From a model's output for each token back to one tag for each word."""

from typing import Any

import numpy as np
import torch

from blocks.core.errors import DataError, counted
from blocks.core.lists import is_list
from blocks.core.types import Array, Ints
from blocks.core.vocab import Vocab
from blocks.fields.base import Predicted
from blocks.fields.tokens.columns import IGNORED, Alignment, TextColumn
from blocks.fields.tokens.ragged import Ragged, places, runs

_WANTED = "logits [B,T,C] or ids [B,T], as one tensor or as a list with one for each batch"


def word_tags(preds: Any, of: Predicted, text: TextColumn, words: Alignment, vocab: Vocab) -> list[list[Any]]:
    """For each predicted row, the tag on each word's first piece; `None` for a word that was cut off."""
    samples = of.samples
    lengths = text.lengths[samples]
    ends = lengths
    if text.tokenization.pads_left:
        batches = np.split(lengths, np.cumsum(of.batch_sizes)[:-1])
        ends = np.repeat([text.width(batch) for batch in batches], of.batch_sizes)
    predicted = _token_ids(preds, lengths, ends, len(vocab), pads_left=text.tokenization.pads_left)
    is_first = runs(words.is_first, text.starts[samples], lengths)
    predicted = predicted[is_first]
    if len(wrong := predicted[(predicted != IGNORED) & ((predicted < 0) | (predicted >= len(vocab)))]):
        raise DataError(f"decode_preds got the id {wrong[0]}, but there are {counted(len(vocab), 'tag')}.")

    rows, item_of_sample = _items(samples, text.parents)
    counts = words.counts[rows]
    shifts = (np.cumsum(counts) - counts) - words.words.codes.starts[rows]
    owners = runs(words.owners, text.starts[samples], lengths)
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


def _items(samples: Ints, parents: Ints | None) -> tuple[Ints, Ints]:
    """The row of each item, in the order in which they first come, and the item of each sample."""
    if parents is None:
        return samples, np.arange(len(samples))
    rows, firsts, inverse = np.unique(parents[samples], return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return rows[order], np.argsort(order)[inverse]


def _token_ids(preds: Any, lengths: Ints, ends: Ints, classes: int, *, pads_left: bool) -> Array:
    """The predicted id of every token, end to end. In its own batch, each sample stops at its place in `ends`."""
    is_batches = is_list(preds) and all(hasattr(each, "shape") for each in preds)
    batches = [_as_batch(batch, classes) for batch in (preds if is_batches else [preds])]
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


def _as_batch(batch: Any, classes: int) -> torch.Tensor:
    try:
        tensor = torch.as_tensor(batch).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"decode_preds needs {_WANTED}, not a {type(batch).__name__}. Of a Hugging Face model's output, "
            "pass `.logits`."
        ) from error
    is_logits = tensor.ndim == 3 and tensor.shape[-1] == classes
    if not is_logits and (tensor.ndim != 2 or tensor.is_floating_point()):
        raise DataError(
            f"decode_preds needs {_WANTED}, where C is {classes}. It got {tensor.dtype} {list(tensor.shape)}."
        )
    return tensor
