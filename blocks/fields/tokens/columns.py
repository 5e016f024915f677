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
        pad_to: int,
        parents: Ints | None,
        segments: Array | None = None,
        alignment: Alignment | None = None,
    ) -> None:
        self.ids = ids
        self.tokenization = tokenization
        self.lengths = ids.lengths
        self.parents = parents
        self.alignment = alignment
        self._segments = segments
        self._pad_to = pad_to

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        index, is_token = self.locate(rows)
        member = {
            "input_ids": padded(self.ids.values, index, is_token, self.tokenization.pad_id),
            "attention_mask": torch.from_numpy(is_token.astype(np.int64)),
        }
        if self._segments is not None:
            member["token_type_ids"] = padded(self._segments, index, is_token, 0)
        return (member,)

    def locate(self, rows: Ints) -> tuple[Ints, Array]:
        """For each place of a padded batch, its position in the flat arrays, and whether it holds a token."""
        lengths = self.ids.lengths.take(rows)
        width = -(-max(lengths.tolist(), default=0) // self._pad_to) * self._pad_to
        steps = np.arange(min(width, self.tokenization.limit or width))
        return self.ids.starts.take(rows)[:, None] + steps, steps < lengths[:, None]


class TagColumn(Column):
    """One label for each token of a `TextColumn`."""

    def __init__(self, labels: Array, text: TextColumn) -> None:
        self.parents = text.parents
        self._labels = labels
        self._text = text

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (padded(self._labels, *self._text.locate(rows), IGNORED),)


def padded(values: Array, index: Ints, is_token: Array, pad: int) -> torch.Tensor:
    # The padding of the last samples points past the end.
    return torch.from_numpy(np.where(is_token, values.take(index, mode="clip"), np.int64(pad)))
