"""From rows of tokens to samples: cut or split into windows, with the special tokens around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from blocks.core.types import Array, Ints
from blocks.fields.tokens.ragged import places, runs
from blocks.fields.tokens.tokenization import Slot


@dataclass(frozen=True, eq=False)
class Layout:
    """Which tokens of each row's text, or of its two texts, go into each sample."""

    template: Sequence[Slot]
    starts: Sequence[Ints]
    """For each text, where each sample starts in the tokens of all rows."""
    kept: Sequence[Ints]
    """For each text, how many of its tokens each sample holds."""
    parents: Ints | None = None

    @classmethod
    def cut(cls, template: Sequence[Slot], lengths: Sequence[Ints], room: int | None, *, left: bool) -> Self:
        """One sample a row, holding its first `room` tokens, or its last if it is cut on the `left`."""
        kept = lengths if room is None else _kept(lengths, room)
        starts = [
            np.cumsum(each) - (part if left else each) for each, part in zip(lengths, kept, strict=True)
        ]
        return cls(template, starts, kept)

    @classmethod
    def windows(cls, template: Sequence[Slot], lengths: Ints, room: int, overlap: int, *, left: bool) -> Self:
        """As many samples as a row needs, each sharing `overlap` tokens with the next. The first is the cut."""
        step = room - overlap
        counts = 1 + np.maximum(0, -((room - lengths) // step))
        parents = np.repeat(np.arange(len(lengths)), counts)
        offsets = places(counts) * step
        kept = np.minimum(lengths[parents] - offsets, room)
        ends = np.cumsum(lengths)[parents]
        starts = ends - offsets - kept if left else ends - lengths[parents] + offsets
        return cls(template, [starts], [kept], parents)

    @classmethod
    def between_words(cls, template: Sequence[Slot], lengths: Ints, room: int, is_first: Array) -> Self:
        """Windows that do not overlap, and end where a word does, unless one word fills a whole window."""
        ends = np.cumsum(lengths)
        starts = (ends - lengths).tolist()
        for row in np.flatnonzero(lengths > room).tolist():
            start = starts[row]
            while ends[row] - start > room:
                # `argmax` finds the last word that starts within reach, or gives 0 if there is none.
                start += room - int(is_first[start + room : start : -1].argmax())
                starts.append(start)
        ordered = np.sort(starts)
        kept = np.diff(ordered, append=ends[-1])
        return cls(template, [ordered], [kept], np.searchsorted(ends, ordered, side="right"))

    @cached_property
    def lengths(self) -> Ints:
        """The length of each sample, special tokens included."""
        lengths: Ints = np.sum(self.kept, axis=0) + len(self.template) - len(self.kept)
        return lengths

    def arrange(self, texts: Sequence[Array], special: int | None = None) -> Array:
        """All samples end to end, from one value per token. `special` stands in for the special tokens."""
        fixed = [slot.token if special is None else special for slot in self.template]
        pool = np.concatenate([np.array(fixed, texts[0].dtype), *texts])
        bases = np.cumsum([len(fixed), *map(len, texts)])
        starts = self._per_slot([base + each for base, each in zip(bases, self.starts, strict=False)], None)
        return runs(pool, starts, self._per_slot(self.kept, 1))

    def segments(self) -> Array | None:
        """The `token_type_ids` of all samples end to end, for a pair whose template has segments."""
        segments = np.array([slot.segment for slot in self.template], np.int8)
        # With no special tokens there is no template, and GPT-2 would embed the 0 and 1 as words.
        if len(self.kept) == 1 or len(self.template) == 2 or not segments.any():
            return None
        return np.repeat(np.tile(segments, len(self.lengths)), self._per_slot(self.kept, 1))

    def _per_slot(self, of_texts: Sequence[Ints], of_special: int | None) -> Ints:
        """A number for each slot of each sample; a special token's is `of_special`, or else its place."""
        table = np.empty((len(self.lengths), len(self.template)), np.int64)
        for place, slot in enumerate(self.template):
            table[:, place] = (of_special or place) if slot.text is None else of_texts[slot.text]
        return table.ravel()


def _kept(lengths: Sequence[Ints], room: int) -> list[Ints]:
    """How many tokens of each text fit. Of a pair, the longer text loses first."""
    if len(lengths) == 1:
        return [np.minimum(lengths[0], room)]
    first, second = lengths
    # An odd place goes to the longer text, and on a tie to the second, as in `tokenizers`.
    half = np.where(first > second, room - room // 2, room // 2)
    first = np.minimum(first, np.maximum(half, room - second))
    return [first, np.minimum(second, room - first)]
