"""The outputs of a fastai learner: gathered from the ranks, then read and shown like the targets they stand for."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, distributed

from blocks.core.errors import DataError
from blocks.core.machine import rank_and_world
from blocks.core.spec import CATEGORY, IMAGE, MASK, MULTI_CATEGORY, TAGS, Spec
from blocks.core.types import Batch, as_l, is_list, one_or_many
from blocks.kinds.array.block import ArrayEncoder
from blocks.kinds.labels.block import REGRESSION
from blocks.kinds.tabular.encoder import CATEGORICAL
from blocks.kinds.text.columns import IGNORED
from blocks.loader.ranks import rows_in
from blocks.pipeline.pipeline import Pipeline
from blocks.report.show import decode_blocks, display, show_samples
from blocks.sources.getters import ColReader

if TYPE_CHECKING:
    from pandas import DataFrame


class Gathering:
    """One rank's part in what metrics collect in a sharded pass. fastai's own way needs batches of one size."""

    def __init__(self, world: int) -> None:
        self._world = world
        self._rows = self._earlier_rows = self._call = 0
        self._means: dict[int, tuple[float, int, float]] = {}
        """For each mean that a step asks for: the sum and the rows of all ranks, and this rank's own total."""

    def begin_step(self, batch: Batch) -> None:
        self._earlier_rows += self._rows
        self._rows, self._call = rows_in(batch), 0

    def gathered(self, tensor: Tensor) -> Tensor:
        own = tensor.as_subclass(Tensor).to("cpu", copy=True), self._rows, self._earlier_rows
        found = [own] * self._world
        distributed.all_gather_object(found, own)
        return self._rows_in_order(found) if tensor.ndim else self._share_of_mean(found)

    def _rows_in_order(self, found: list[tuple[Tensor, int, int]]) -> Tensor:
        parts = _padded([part for part, _, _ in found])
        if any(len(part) != rows for part, rows, _ in found):
            return torch.cat(parts)
        places = [
            rank + self._world * torch.arange(earlier, earlier + rows, device="cpu")
            for rank, (_, rows, earlier) in enumerate(found)
        ]
        return torch.cat(parts)[torch.cat(places).argsort()]

    def _share_of_mean(self, found: list[tuple[Tensor, int, int]]) -> Tensor:
        """fastai weighs a batch's mean by this rank's rows. This is what then gives the mean of all ranks' rows."""
        total, count, own_before = self._means.get(self._call, (0.0, 0, 0.0))
        total += sum(float(mean) * rows for mean, rows, _ in found)
        count += sum(rows for _, rows, _ in found)
        own = total / count * (self._earlier_rows + self._rows)
        self._means[self._call] = total, count, own
        self._call += 1
        return torch.tensor((own - own_before) / self._rows, dtype=torch.float64, device="cpu")


def _padded(parts: list[Tensor]) -> list[Tensor]:
    """Each rank pads its texts to a length of its own."""
    sides = [max(each) for each in zip(*(part.shape[1:] for part in parts), strict=True)]
    padded = [part.new_full((len(part), *sides), IGNORED if part.is_signed() else 0) for part in parts]
    for part, whole in zip(parts, padded, strict=True):
        whole[tuple(map(slice, part.shape))] = part
    return padded


def shaped_as_targets(pipeline: Pipeline, batch: object, *, are_outputs: bool = False) -> object:
    """`batch` with predictions in the shape of their targets: a model gives points flat, a number as `[B, 1]`."""
    specs = [spec for block in pipeline.specs for spec in block]
    if not is_list(batch) or len(batch) != len(specs):
        return batch
    inputs = pipeline.input_members
    if are_outputs:
        for member, spec in zip(batch[inputs:], specs[inputs:], strict=True):
            _refuse_lone_scores(member, spec)
    return (*batch[:inputs], *map(_shaped, batch[inputs:], specs[inputs:]))


def show_beside_targets(pipeline: Pipeline, batch: Batch, out: object, most: int, **display: Any) -> object:
    """The figure or the table of `show_results`."""
    truth = decode_blocks(pipeline, batch, most)
    inputs = pipeline.input_members
    outputs, targets = [_of_this_rank(each, batch) for each in one_or_many(out)], batch[inputs:]
    if len(outputs) != (wanted := pipeline.slots[-1].stop - inputs):
        raise DataError(
            f"show_results needs one prediction for each of the {wanted} targets, but got {len(outputs)}. "
            "Show what the model gave with dl.decode_preds(preds)."
        )
    kinds = [specs[0].kind for specs in pipeline.specs[pipeline.n_inp :]]
    if kinds == [TAGS] and targets:
        # A model also tags padding and the later pieces of words.
        outputs[0] = torch.where(targets[0].cpu() < 0, targets[0].cpu(), torch.as_tensor(outputs[0]).cpu())
    guess = decode_blocks(
        pipeline, shaped_as_targets(pipeline, (*batch[:inputs], *outputs), are_outputs=True), most
    )
    if not targets:
        return show_samples(pipeline, guess, **display)
    decoded = zip(pipeline.targets, truth[pipeline.n_inp :], strict=True)
    drawn = [each for encoder, values in decoded for each in encoder.drawings(values[0])]
    if not drawn:
        pairs = [
            [{"target": one, "prediction": other} for one, other in zip(*columns, strict=True)]
            for columns in zip(truth[pipeline.n_inp :], guess[pipeline.n_inp :], strict=True)
        ]
        return show_samples(pipeline, [*truth[: pipeline.n_inp], *pairs], **display)
    # What is drawn over the input needs that input again; a predicted image stands by itself.
    start = 0 if drawn[0].is_overlay else pipeline.n_inp
    caption = "input, target, prediction" if start else "target, then prediction"
    twice = replace(pipeline, encoders=(*pipeline.encoders, *pipeline.encoders[start:], ArrayEncoder("", ())))
    return show_samples(twice, [*truth, *guess[start:], [caption] * len(truth[0])], **display)


@dataclass(frozen=True, eq=False)
class DecodedRows:
    """Decoded rows of a table, with the predictions under the targets' names. `items` is their DataFrame."""

    items: "DataFrame"

    @classmethod
    def of(cls, pipeline: Pipeline, batch: Batch) -> Self:
        import pandas as pd

        if pipeline.n_inp > 1 or pipeline.specs[0][0].kind != CATEGORICAL:
            raise DataError("`decode` is for the batches of a table. For any batch, there is `decode_batch`.")
        rows, *targets = decode_blocks(pipeline, shaped_as_targets(pipeline, batch, are_outputs=True), None)
        items = pd.DataFrame(rows)
        for getter, encoder, values in zip(
            pipeline.reading.getters[1:], pipeline.targets, targets, strict=False
        ):
            names = list(getter.cols) if isinstance(getter, ColReader) else []
            if len(names) > 1 and encoder.specs[0].kind == REGRESSION:
                items[names] = values
            else:
                items[names[0] if len(names) == 1 else "target"] = values
        return cls(items)

    def __getitem__(self, name: str) -> object:
        return self.items[name]

    def __repr__(self) -> str:
        return repr(self.items)

    def show(self) -> None:
        display(self.items)


def as_fastai_samples(pipeline: Pipeline, batch: Batch, most: int) -> tuple[object, ...]:
    """An input and a target, whose types choose how fastai plots, then all the samples as such pairs."""
    from fastai.data.transforms import Category, MultiCategory
    from fastai.torch_core import TensorCategory, TensorImage, TensorMask, TensorMultiCategory

    by_kinds: dict[tuple[str, ...], tuple[type, type]] = {
        (IMAGE, CATEGORY): (TensorCategory, Category),
        (IMAGE, MULTI_CATEGORY): (TensorMultiCategory, MultiCategory),
        (IMAGE, MASK): (TensorMask, TensorMask),
    }
    types = by_kinds.get(tuple(spec.kind for block in pipeline.specs for spec in block))
    if types is None:
        raise DataError(
            "plot_top_losses draws one image with its classes or its mask. For other data, write "
            "interp.show_results(interp.top_losses(9)[1])."
        )
    # It is called alike for targets and for outputs, and only outputs can lie outside 0 to 1.
    if ((batch[1] < 0) | (batch[1] > 1)).any():
        _refuse_lone_scores(batch[1], pipeline.specs[1][0])
    images, targets = decode_blocks(pipeline, shaped_as_targets(pipeline, batch), most)
    pictures = (TensorImage(np.atleast_3d(np.array(image)).transpose(2, 0, 1)) for image in images)
    samples = as_l(zip(pictures, map(types[1], targets), strict=True))
    return samples[0][0], types[0](batch[1]), samples


def _of_this_rank(output: object, batch: Batch) -> object:
    """Under several ranks, `Learner.show_results` has joined the outputs for all their batches."""
    (rank, world), rows = rank_and_world(), rows_in(batch)
    return output.chunk(world)[rank] if isinstance(output, Tensor) and len(output) == rows * world else output


def _refuse_lone_scores(output: object, spec: Spec) -> None:
    """Only a loss with `decodes` turns one score for each answer into yes or no."""
    if not isinstance(output, Tensor) or not output.is_floating_point():
        return
    axes = {CATEGORY: 1, MASK: 3}.get(spec.kind)
    if spec.kind == MULTI_CATEGORY or (axes and (output.ndim == axes or output.shape[1] == 1)):
        raise DataError(
            "The learner's loss does not decode its scores, so they may be logits or probabilities. Give it "
            "loss_func=BCEWithLogitsLossFlat(), or use dl.decode_preds(learn.get_preds(dl=dl)[0], logits=True), "
            "with logits=False if the model ends in a sigmoid."
        )


def _shaped(member: object, spec: Spec) -> object:
    if not isinstance(member, Tensor):
        return member
    member = member.as_subclass(Tensor)
    if spec.kind == MASK and member.ndim == 4:
        return member[:, 0].long() if member.shape[1] == 1 else member.argmax(dim=1)
    if spec.kind in (CATEGORY, MASK) and member.dtype == torch.bool:
        member = member.long()
    shape = [side or -1 for side in spec.shape or ()]
    fits = spec.shape is not None and -1 not in shape and math.prod(member.shape[1:]) == math.prod(shape)
    return member.reshape(len(member), *shape) if fits else member
