"""The columns of tokens and of tags: flat arrays, from which a batch is one gather."""

from dataclasses import dataclass

import numpy as np
import torch

from blocks.core.types import Array, Ints, Member, Run
from blocks.fields.base import Column
from blocks.fields.tokens.ragged import Coded, Ragged
from blocks.fields.tokens.tokenization import Tokenization

IGNORED = -100
"""The label that PyTorch's and Hugging Face's losses pass over."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """Which word each token of a column's samples came from."""

    words: Coded
    """The words of each row, as the user gave them."""
    owners: Array
    """For each token, the number of its word among the words of all rows; -1 for a special token."""
    is_first: Array
    """For each token, whether it is the first piece of its word."""

    @property
    def counts(self) -> Ints:
        """The number of words in each row."""
        return self.words.codes.lengths

    def sentence(self, row: int) -> str:
        return " ".join(self.words[row])


class TextColumn(Column):
    """The token ids of every sample."""

    def __init__(
        self,
        ids: Ragged,
        tokenization: Tokenization,
        *,
        pad_id: int,
        pad_to: int,
        parents: Ints | None,
        segments: Array | None = None,
        alignment: Alignment | None = None,
    ) -> None:
        self.tokenization = tokenization
        self.lengths: Ints = ids.lengths
        self.starts = ids.starts
        self.parents = parents
        self.alignment = alignment
        self._pad_id = pad_id
        self._pad_to = pad_to
        self._widest = self.width(ids.lengths)
        self._padding = (np.arange(2 * self._widest) >= self._widest) != tokenization.pads_left
        self._ids = self.extended(ids.values)
        self._segments = None if segments is None else self.extended(segments)

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return self._batch(*self.locate(rows), self._pad_id)

    def unchecked(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        """Padded in one way whatever the batch's, since padding is not part of the data that a state describes."""
        return self._batch(*self.locate_unshifted(rows), self.tokenization.pad_id)

    def _batch(self, starts: Ints, is_padding: Array, pad_id: int) -> tuple[Member, ...]:
        member = {
            "input_ids": _padded(self._ids, starts, is_padding, pad_id),
            "attention_mask": torch.from_numpy((~is_padding).astype(np.int64)),
        }
        if self._segments is not None:
            member["token_type_ids"] = _padded(self._segments, starts, is_padding, 0)
        return (member,)

    def locate(self, rows: Ints) -> tuple[Ints, Array]:
        """Where each row of a batch starts in the extended arrays, and which places of the batch are padding."""
        lengths = self.lengths[rows]
        width = self.width(lengths)
        if self.tokenization.pads_left:
            shifts = lengths + (self._widest - width)
            return self.starts[rows] + shifts, _slices(self._padding, shifts, width)
        return self.starts[rows], _slices(self._padding, self._widest - lengths, width)

    def locate_unshifted(self, rows: Ints) -> tuple[Ints, Array]:
        """As `locate`, with the padding on the right."""
        lengths = self.lengths[rows]
        starts = self.starts[rows] + self._widest * self.tokenization.pads_left
        return starts, np.arange(self.width(lengths)) >= lengths[:, None]

    def extended(self, values: Array) -> Array:
        """One value per token, with room for the padding of a row of any batch."""
        return np.pad(values, (self._widest * self.tokenization.pads_left, self._widest))

    def width(self, lengths: Ints) -> int:
        """The width of a batch whose samples have these lengths."""
        width = -(-int(lengths.max(initial=0)) // self._pad_to) * self._pad_to
        return min(width, self.tokenization.limit or width)


class TagColumn(Column):
    """One label for each token of a `TextColumn`."""

    def __init__(self, labels: Array, text: TextColumn) -> None:
        self.parents = text.parents
        self._labels = text.extended(labels)
        self._text = text

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (_padded(self._labels, *self._text.locate(rows), IGNORED),)

    def unchecked(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (_padded(self._labels, *self._text.locate_unshifted(rows), IGNORED),)


def _padded(values: Array, starts: Ints, is_padding: Array, pad: int) -> torch.Tensor:
    batch = _slices(values, starts, is_padding.shape[1]).astype(np.int64)
    np.copyto(batch, pad, where=is_padding)
    return torch.from_numpy(batch)


def _slices(values: Array, starts: Ints, width: int) -> Array:
    """`values[start : start + width]` for each start, copied whole rather than token by token."""
    # `sliding_window_view` gives the same view, but takes longer to make it than the copy takes.
    view: Array = np.ndarray((len(values) - width + 1, width), values.dtype, values, 0, values.strides * 2)
    return view[starts]
