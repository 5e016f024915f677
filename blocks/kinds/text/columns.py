"""The columns of tokens and of tags: flat arrays, from which a batch is one gather."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import torch

from blocks.api.encoder import Column
from blocks.api.segments import Segments, places
from blocks.core.types import Array, Ints, Member, Run
from blocks.kinds.text.ragged import Coded, Ragged, steps
from blocks.kinds.text.store import Tokens
from blocks.kinds.text.tokenization import Slot, Tokenization


@dataclass(frozen=True, eq=False)
class Layout:
    """Which tokens of each row's text, or of its two texts, go into each sample."""

    template: Sequence[Slot]
    starts: Sequence[Ints]
    """For each text, where each sample starts in the tokens of all rows."""
    kept: Sequence[Ints]
    """For each text, how many of its tokens each sample holds."""
    segments: Segments | None = None

    @classmethod
    def cut(cls, template: Sequence[Slot], lengths: Sequence[Ints], room: int | None, *, left: bool) -> Self:
        """One sample a row, holding its first `room` tokens, or its last if it is cut on the `left`."""
        kept = lengths if room is None else _kept(lengths, room)
        starts = [
            np.cumsum(each) - (part if left else each) for each, part in zip(lengths, kept, strict=True)
        ]
        return cls(template, starts, kept)

    @classmethod
    def windows(cls, template: Sequence[Slot], text: Ragged, segments: Segments) -> Self:
        """One sample for each segment of a text."""
        return cls(template, [text.starts[segments.rows] + segments.starts], [segments.lengths], segments)

    @cached_property
    def lengths(self) -> Ints:
        """The length of each sample, special tokens included."""
        lengths: Ints = np.sum(self.kept, axis=0) + len(self.template) - len(self.kept)
        return lengths

    def arrange(self, texts: Sequence[Array], special: int | None = None) -> Array:
        """All samples end to end, from one value per token. `special` stands in for the special tokens."""
        joined = np.empty(self.lengths.sum(), np.result_type(*texts))
        at = np.cumsum(self.lengths) - self.lengths
        for slot in self.template:
            if slot.text is None:
                joined[at] = slot.token if special is None else special
                at += 1
                continue
            starts, kept = self.starts[slot.text], self.kept[slot.text]
            for step in steps(len(at)):
                index = np.repeat(at[step], kept[step]) + places(kept[step])
                joined[index] = texts[slot.text][index + np.repeat(starts[step] - at[step], kept[step])]
            at += kept
        return joined

    def stored(self, texts: Sequence[Ragged], id_type: type[np.generic]) -> dict[str, Array]:
        """The samples, as `Tokens` keeps them."""
        arrays = {
            "ids": self.arrange([text.values for text in texts]).astype(id_type),
            "lengths": self.lengths,
        }
        return arrays if (types := self.token_types()) is None else arrays | {"types": types}

    def token_types(self) -> Array | None:
        """The `token_type_ids` of all samples end to end, for a pair whose template tells its texts apart."""
        if not has_token_types(self.template):
            return None
        types = np.array([slot.token_type for slot in self.template], np.int8)
        ones = np.ones_like(self.lengths)
        sizes = np.stack([ones if slot.text is None else self.kept[slot.text] for slot in self.template], 1)
        return np.repeat(np.tile(types, len(self.lengths)), sizes.ravel())


def has_token_types(template: Sequence[Slot]) -> bool:
    is_pair = any(slot.text == 1 for slot in template)
    # With no special tokens there is no template, and GPT-2 would embed the 0 and 1 as words.
    return is_pair and len(template) > 2 and any(slot.token_type for slot in template)


def between_words(text: Ragged, room: int, is_first: Array) -> Segments:
    """Windows that do not overlap, and end where a word does, unless one word fills a whole window."""
    starts, ends = text.starts.tolist(), text.starts + text.lengths
    for row in np.flatnonzero(text.lengths > room).tolist():
        start = starts[row]
        while ends[row] - start > room:
            # `argmax` finds the last word that starts within reach, or gives 0 if there is none.
            start += room - int(is_first[start + room : start : -1].argmax())
            starts.append(start)
    ordered = np.sort(starts)
    rows = np.searchsorted(ends, ordered, side="right")
    return Segments(rows, ordered - text.starts[rows], np.diff(ordered, append=ends[-1]))


def _kept(lengths: Sequence[Ints], room: int) -> list[Ints]:
    """How many tokens of each text fit. Of a pair, the longer text loses first."""
    if len(lengths) == 1:
        return [np.minimum(lengths[0], room)]
    first, second = lengths
    # An odd place goes to the longer text, and on a tie to the second, as in `tokenizers`.
    half = np.where(first > second, room - room // 2, room // 2)
    first = np.minimum(first, np.maximum(half, room - second))
    return [first, np.minimum(second, room - first)]


IGNORED = -100
"""The label that PyTorch's and Hugging Face's losses pass over."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """Which word each token of a column's samples came from."""

    words: Coded[str]
    """The words of each row, as the user gave them."""
    owners: Array
    """For each token, the number of its word in its row; -1 for a special token."""
    is_first: Array
    """For each token, whether it is the first piece of its word."""
    texts: Mapping[int, str]
    """The text of each row, unless that is its words with a space between them."""
    offsets: Array | None = None
    """`[words, 2]`: the characters of each word in its text, if that was not split on white space."""

    @classmethod
    def of(
        cls, words: Coded[str], sizes: Array, texts: Mapping[int, str], offsets: Array | None = None
    ) -> Self:
        """For all rows' tokens end to end, from how many each word has."""
        counts, of_words = words.codes.lengths, Ragged(sizes, words.codes.lengths)
        kind = np.min_scalar_type(-1 - counts.max(initial=0))
        owners, is_first = [np.empty(0, kind)], [np.empty(0, bool)]
        for step, own in zip(steps(len(counts)), of_words.parts(np.arange(len(counts))), strict=True):
            owners.append(np.repeat(places(counts[step]).astype(kind), own))
            is_first.append(places(own.astype(np.int64)) == 0)
        return cls(words, np.concatenate(owners), np.concatenate(is_first), texts, offsets)

    def spread(self, of_words: Array, text: "TextColumn", special: int) -> Array:
        """For each token of `text`, its word's value among those of all rows' words."""
        spread, tokens = np.empty(len(self.owners), of_words.dtype), text.tokens
        firsts = self.words.codes.starts[slice(None) if text.segments is None else text.segments.rows]
        for step in steps(len(firsts)):
            start, lengths = tokens.starts[step][0], tokens.lengths[step]
            owners = self.owners[part := slice(start, start + lengths.sum())]
            spread[part] = np.where(owners < 0, special, of_words[owners + np.repeat(firsts[step], lengths)])
        return spread

    @property
    def counts(self) -> Ints:
        """The number of words in each row."""
        return self.words.codes.lengths

    def sentence(self, row: int) -> str:
        return self.texts.get(row) or " ".join(self.words[row])

    def characters(self, row: int) -> list[tuple[int, int]]:
        """Where each word of a row starts and ends in `sentence(row)`."""
        if self.offsets is not None:
            first = self.words.codes.starts[row]
            return [(start, end) for start, end in self.offsets[first : first + self.counts[row]].tolist()]
        text, found, end = self.sentence(row), [], 0
        for word in self.words[row]:
            start = text.index(word, end)
            found.append((start, end := start + len(word)))
        return found


class Padder:
    """Takes samples out of flat arrays that have one value per token, as the rows of a batch."""

    def __init__(self, starts: Ints, lengths: Ints, width: int, *, left: bool = False) -> None:
        if left:
            self._starts, self.is_padding = starts + (lengths - width), _slices(~_edge(width), lengths, width)
        else:
            self._starts, self.is_padding = starts, _slices(_edge(width), width - lengths, width)
        self._is_inside = not left or self._starts.min(initial=0) >= 0

    def take(self, values: Array, pad: int) -> torch.Tensor:
        batch = self.unpadded(values).astype(np.int64)
        np.copyto(batch, pad, where=self.is_padding)
        return torch.from_numpy(batch)

    def unpadded(self, values: Array) -> Array:
        """With any values in the places of the padding."""
        width = self.is_padding.shape[1]
        if self._is_inside and len(values) >= width:
            try:
                return _slices(values, self._starts, width)
            except IndexError:
                pass
        # The padding of the first or the last sample reaches past the array.
        return values.take(self._starts[:, None] + np.arange(width), mode="clip")

    def inputs(self, ids: Array, pad: int) -> dict[str, torch.Tensor]:
        mask = torch.from_numpy((~self.is_padding).astype(np.int64))
        return {"input_ids": self.take(ids, pad), "attention_mask": mask}


class TextColumn(Column):
    """The token ids of every sample."""

    def __init__(
        self,
        tokens: Tokens,
        tokenization: Tokenization,
        pad_id: int,
        pad_to: int,
        segments: Segments | None = None,
        alignment: Alignment | None = None,
        *,
        pads_left: bool | None = None,
    ) -> None:
        self.tokens = tokens
        self.tokenization = tokenization
        self.segments = segments
        self.alignment = alignment
        self.pads_left = tokenization.pads_left if pads_left is None else pads_left
        self.pad_id = pad_id
        self._pad_to = pad_to

    @property
    def lengths(self) -> Ints:  # type: ignore[override]  # A copy of it would be pickled beside the tokens.
        return self.tokens.lengths

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return self._batch(self.padder(rows), self.pad_id)

    def unchecked(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        """Padded in one way whatever the batch's, since padding is not part of the data that a state describes."""
        return self._batch(self.padder(rows, left=False), self.tokenization.pad_id)

    def _batch(self, padder: Padder, pad_id: int) -> tuple[Member, ...]:
        member = padder.inputs(self.tokens.ids, pad_id)
        if (types := self.tokens.arrays.get("types")) is not None:
            member["token_type_ids"] = padder.take(types, 0)
        return (member,)

    def padder(self, samples: Ints, *, left: bool | None = None) -> Padder:
        tokens = self.tokens
        tokens.release(len(samples))
        lengths = tokens.lengths[samples]
        pads_left = self.pads_left if left is None else left
        return Padder(tokens.starts[samples], lengths, self.width(lengths), left=pads_left)

    def width(self, lengths: Ints) -> int:
        """The width of a batch whose samples have these lengths."""
        longest = int(lengths.max(initial=0))
        width = -(-longest // self._pad_to) * self._pad_to
        return max(longest, min(width, self.tokenization.limit or width))


class TagColumn(Column):
    """One label for each token of a `TextColumn`."""

    def __init__(self, labels: Array, text: TextColumn) -> None:
        self.segments = text.segments
        self._labels = labels
        self._text = text

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (self._text.padder(rows).take(self._labels, IGNORED),)

    def unchecked(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (self._text.padder(rows, left=False).take(self._labels, IGNORED),)


@lru_cache(maxsize=256)
def _edge(width: int) -> Array:
    """False `width` times, then True as often. Each mask of that width is a slice of it."""
    return np.arange(2 * width) >= width


def _slices(values: Array, starts: Ints, width: int) -> Array:
    """`values[start : start + width]` for each start, copied whole rather than token by token."""
    # `sliding_window_view` gives the same view, but takes longer to make it than the copy takes.
    view: Array = np.ndarray((len(values) - width + 1, width), values.dtype, values, 0, values.strides * 2)
    return view[starts]
