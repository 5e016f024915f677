"""A learner's decoded predictions, read and shown like the targets that they stand for."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from blocks.core.errors import DataError
from blocks.core.spec import CATEGORY, IMAGE, MASK, MOVES_WITH_IMAGE, MULTI_CATEGORY, TAGS, Spec
from blocks.core.types import Batch, as_l, is_list, one_or_many
from blocks.interop.fastai.gathering import rows_in
from blocks.interop.fastai.refusals import is_for_predict
from blocks.kinds.array.block import ArrayEncoder
from blocks.loader.ranks import rank_and_world
from blocks.pipeline.pipeline import Pipeline
from blocks.report.show import decode_blocks, show_samples


def shaped_as_targets(pipeline: Pipeline, batch: Any, *, are_outputs: bool = False) -> Any:
    """`batch` with predictions in the shape of their targets: a model gives points flat, a number as `[B, 1]`."""
    specs = [spec for block in pipeline.specs for spec in block]
    if not is_list(batch) or len(batch) != len(specs):
        return batch
    inputs = pipeline.input_members
    if are_outputs or is_for_predict():
        for member, spec in zip(batch[inputs:], specs[inputs:], strict=True):
            _refuse_lone_scores(member, spec)
    return (*batch[:inputs], *map(_shaped, batch[inputs:], specs[inputs:]))


def show_beside_targets(pipeline: Pipeline, batch: Batch, out: Any, most: int, **display: Any) -> Any:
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
        outputs[0] = torch.where(targets[0].cpu() < 0, targets[0].cpu(), outputs[0].cpu())
    guess = decode_blocks(
        pipeline, shaped_as_targets(pipeline, (*batch[:inputs], *outputs), are_outputs=True), most
    )
    if not targets:
        return show_samples(pipeline, guess, **display)
    if {IMAGE, *MOVES_WITH_IMAGE}.isdisjoint(kinds):
        pairs = [
            [{"target": one, "prediction": other} for one, other in zip(*columns, strict=True)]
            for columns in zip(truth[pipeline.n_inp :], guess[pipeline.n_inp :], strict=True)
        ]
        return show_samples(pipeline, [*truth[: pipeline.n_inp], *pairs], **display)
    # What is drawn over the input needs that input again; a predicted image stands by itself.
    start = pipeline.n_inp if kinds[0] == IMAGE else 0
    caption = "input, target, prediction" if start else "target, then prediction"
    twice = replace(pipeline, encoders=(*pipeline.encoders, *pipeline.encoders[start:], ArrayEncoder("", ())))
    return show_samples(twice, [*truth, *guess[start:], [caption] * len(truth[0])], **display)


def as_fastai_samples(pipeline: Pipeline, batch: Batch, most: int) -> tuple[Any, Any, Any]:
    """An input and a target, whose types choose how fastai plots, then all the samples as such pairs."""
    from fastai.data.transforms import Category, MultiCategory
    from fastai.torch_core import TensorCategory, TensorImage, TensorMask, TensorMultiCategory

    by_kinds: dict[tuple[str, ...], Any] = {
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


def _of_this_rank(output: Any, batch: Batch) -> Any:
    """Under several ranks, `Learner.show_results` has joined the outputs for all their batches."""
    (rank, world), rows = rank_and_world(), rows_in(batch)
    return output.chunk(world)[rank] if isinstance(output, Tensor) and len(output) == rows * world else output


def _refuse_lone_scores(output: Any, spec: Spec) -> None:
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


def _shaped(member: Any, spec: Spec) -> Any:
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
