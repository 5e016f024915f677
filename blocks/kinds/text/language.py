"""What chats and corpora share: labels that follow from the inputs, how they are shown, and generated text."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Outlined
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport
from blocks.api.predictions import require_count
from blocks.api.segments import Joined
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import TEXT, Spec
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member, Run
from blocks.kinds.text.columns import IGNORED, TextColumn
from blocks.kinds.text.encoder import TokenEncoder
from blocks.kinds.text.predictions import per_batch
from blocks.kinds.text.store import Tokens
from blocks.sources.getters import NoValue

LABELS = Spec("labels", "int64", (None,), IGNORED)
LOSS_STARTS, LOSS_ENDS, BORDER = "\u27e6", "\u27e7", " \u2503 "
_WIDEST_STRETCH = 120


class LanguageColumn(TextColumn):
    """The tokens of a language model's inputs, which also give its labels."""

    def __init__(self, tokens: Tokens, encoder: "LanguageEncoder", pad_to: int, *, pads_left: bool) -> None:
        super().__init__(
            tokens, encoder.tokenization, encoder.tokenization.pad_id, pad_to, pads_left=pads_left
        )
        self.encoder = encoder

    def labels(self, rows: Ints) -> Tensor:
        return self.padder(rows).take(self.tokens.ids, IGNORED)

    def joined_labels(self, joined: Joined, draws: Draws) -> Tensor:
        return torch.from_numpy(self.joined_ids(joined, IGNORED))

    def joined_ids(self, joined: Joined, pad: int) -> Array:
        return laid_out(
            joined, self.tokens.ids, self.starts_of(joined), np.full(self.width(sizes_of(joined)), pad)
        )

    def starts_of(self, joined: Joined) -> Ints:
        self.tokens.release(len(joined.rows))
        return self.tokens.starts[joined.rows] + joined.starts


def laid_out(joined: Joined, values: Array, starts: Ints, fill: Array) -> Array:
    """`[B, len(fill)]`: each sample's segments of `values`, then as much of the start of `fill` as is needed."""
    pieces = [
        values[start:stop]
        for start, stop in zip(starts.tolist(), (starts + joined.lengths).tolist(), strict=True)
    ]
    stops = np.cumsum(joined.counts).tolist()
    for stop, size in zip(reversed(stops), sizes_of(joined)[::-1].tolist(), strict=True):
        if size < len(fill):
            pieces.insert(stop, fill[: len(fill) - size])
    return np.concatenate(pieces, dtype=fill.dtype).reshape(len(stops), len(fill))


def sizes_of(joined: Joined) -> Ints:
    """The number of tokens in each sample."""
    sizes: Ints = np.add.reduceat(joined.lengths, np.cumsum(joined.counts) - joined.counts)
    return sizes


@dataclass(frozen=True)
class LanguageEncoder(TokenEncoder):
    """The inputs of a language model."""

    keys = ("input_ids", "attention_mask")

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(TEXT, "int64", (None,), self.tokenization.pad_id),)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        rows = zip(members[0]["input_ids"].numpy(), self.samples_in(members[0]), strict=True)
        return [
            BORDER.join(self.tokenization.decode(ids[own].tolist()) for own in samples)
            for ids, samples in rows
        ]

    def samples_in(self, inputs: dict[str, Tensor]) -> Iterator[list[slice]]:
        """For each row of a batch, where its samples stand."""
        for mask in inputs["attention_mask"].numpy():
            yield [slice(first := int(mask.argmax()), first + int(mask.sum()))]

    @abstractmethod
    def generated(self, ids: list[int]) -> str:
        """The text of the tokens that a model has added to a prompt."""

    def require_room(self, cells: Cells, lengths: Ints) -> None:
        """A prompt is never cut."""
        limit = self.tokenization.limit
        if limit and len(rows := np.flatnonzero(lengths > limit)):
            problem = f"are prompts of more than the model's limit of {limit} tokens"
            cells.refuse(rows, problem, "Shorten them.", lambda row: f"{lengths[row]} tokens")


@declaration
class LabelsBlock(Block):
    """The labels of the language model's inputs before it. It reads nothing itself."""

    loads_lazily: ClassVar[bool] = False

    def declared_specs(self) -> tuple[Spec, ...]:
        return (LABELS,)

    def default_getter(self) -> Callable[[object], object]:
        return NoValue()

    def make_encoder(self, cells: Cells) -> "LabelsEncoder":
        return LabelsEncoder(cells.partner(LanguageColumn).encoder)


class LabelsColumn(Column):
    def __init__(self, text: LanguageColumn) -> None:
        self._text = text

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (self._text.labels(rows),)

    def gather_joined(self, joined: Joined, draws: Draws, is_training: bool) -> tuple[Member, ...]:
        return (self._text.joined_labels(joined, draws),)


@saved_as("language labels")
@dataclass(frozen=True)
class LabelsEncoder(Encoder):
    inputs: LanguageEncoder

    @property
    def shows_inputs(self) -> bool:
        return True

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (LABELS,)

    @property
    def outputs(self) -> int:
        return len(self.inputs.vocabulary)

    def encode(self, cells: Cells) -> LabelsColumn:
        return LabelsColumn(cells.partner(LanguageColumn))

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_labels

        return inspect_labels(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        """Each row's text, with brackets around the tokens that carry loss and a bar between packed samples."""
        inputs, texts = earlier[0][0], list[object]()
        rows = inputs["input_ids"].numpy(), members[0].numpy(), self.inputs.samples_in(inputs)
        for ids, labels, samples in zip(*rows, strict=True):
            marked = [list(self._stretches(ids[own], labels[own])) for own in samples]
            outline = BORDER.join("".join(map(_shortened, each)) for each in marked)
            texts.append(Outlined.of(BORDER.join(map("".join, marked)), outline))
        return texts

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
        """The new text of each prompt, from what `generate` gave."""
        text = predicted.columns[0]
        assert isinstance(text, LanguageColumn)
        if not text.pads_left:
            raise DataError(
                "decode_preds reads what a causal model's generate() gives for dls.test_dl(prompts). The rows of "
                "this loader are no such prompts."
            )
        batches = per_batch(preds)
        if any(batch.ndim != 2 or batch.is_floating_point() for batch in batches):
            raise DataError(
                "decode_preds needs the ids that model.generate(**x) gives for each batch, not logits."
            )
        rows = [row for batch in batches for row in batch.tolist()]
        require_count(len(rows), predicted)
        groups = np.split(predicted.samples, np.cumsum(predicted.batch_sizes)[:-1])
        prompts = (
            row for group in groups for row in text.padder(group).take(text.tokens.ids, text.pad_id).tolist()
        )
        answers: list[object] = []
        for row, prompt in zip(rows, prompts, strict=True):
            if row[: len(prompt)] != prompt:
                raise DataError(
                    f"Prediction {len(answers)} does not start with its prompt. Pass what model.generate(**x) gives "
                    "for each batch of this loader, whole and in order."
                )
            answers.append(self.inputs.generated([token for token in row[len(prompt) :] if token >= 0]))
        return answers

    def _stretches(self, ids: Array, labels: Array) -> Iterator[str]:
        has_loss, decode = labels != IGNORED, self.inputs.tokenization.decode
        tokens = np.where(has_loss, labels, ids).tolist()
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(has_loss)) + 1).tolist(), len(tokens)]):
            # Only the token before it tells whether a stretch starts with a space.
            before = tokens[max(start - 1, 0) : start]
            text = decode(before + tokens[start:stop]).removeprefix(decode(before))
            yield f"{LOSS_STARTS}{text}{LOSS_ENDS}" if has_loss[start] else text


def _shortened(stretch: str) -> str:
    half = _WIDEST_STRETCH // 2
    return stretch if len(stretch) <= _WIDEST_STRETCH + 5 else f"{stretch[:half]} ... {stretch[-half:]}"
