"""A model's output for a loader, as one row per item."""

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Predicted
from blocks.api.segments import shared_segments
from blocks.core.errors import DataError, excerpt
from blocks.core.types import is_list

# An encoder-decoder model gives its encoder's states after its logits.
_FIRST_MEMBER = "Where the `predictions` of a Trainer are a tuple, pass its first member."


def per_sample(preds: object, predicted: Predicted) -> Tensor:
    """One CPU tensor from a tensor, an array, or a list of either with one for each batch."""
    try:
        parts = [torch.as_tensor(part).detach().cpu() for part in (preds if is_list(preds) else [preds])]
        if is_list(preds) and sum(len(part) if part.ndim else 0 for part in parts) != len(predicted.samples):
            parts = [part[None] for part in parts]
        joined = torch.cat(parts)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"Predictions must be a tensor with a row per sample, or a list with one for each batch, not "
            f"{excerpt(preds)}. For a Hugging Face model, pass its output's .logits. {_FIRST_MEMBER}"
        ) from error
    require_count(len(joined), predicted)
    return joined


def require_count(count: int, predicted: Predicted) -> None:
    if count != (wanted := len(predicted.samples)):
        advice = f" {_FIRST_MEMBER}" if count > wanted and count % wanted == 0 else ""
        raise DataError(
            f"There are predictions for {count} samples, but the loader has {wanted}. "
            f"Pass those of every batch, in order.{advice}"
        )


def per_item(preds: object, predicted: Predicted) -> Tensor:
    """As `per_sample`, but with the mean over its windows for a text that was split into several."""
    joined = per_sample(preds, predicted)
    if (segments := shared_segments(predicted.columns)) is None:
        return joined
    items = torch.from_numpy(np.cumsum(np.diff(segments.rows_of(predicted.samples), prepend=-1) != 0) - 1)
    sums = torch.zeros(int(items[-1]) + 1, *joined.shape[1:]).index_add_(0, items, joined.float())
    return sums / items.bincount().reshape(-1, *[1] * (joined.ndim - 1))


def require_numbers(scores: Tensor) -> None:
    if scores.isnan().any():
        raise DataError("A score is NaN, which stands for no answer. Check the model and its inputs.")


def threshold(scores: Tensor, predicted: Predicted) -> float:
    """What a score that stands alone for an answer must exceed to mean yes. Bools and integers are answers."""
    return least_yes(scores, predicted.logits)


def least_yes(scores: Tensor, logits: bool | None) -> float:
    if logits is None and scores.is_floating_point():
        raise DataError(
            "There is one score for each answer, and 0.3 means yes as a logit but no as a probability. Pass "
            "logits=True for a model's raw output, or logits=False for scores that went through a sigmoid."
        )
    require_numbers(scores)
    if logits:
        return 0.0
    if len(outside := scores[(scores < 0) | (scores > 1)]):
        raise DataError(
            f"The score {outside[0].item():g} is no probability, which lies from 0 to 1. For a model's raw "
            "output, pass logits=True."
        )
    return 0.5


def wrong_shape(preds: Tensor, wanted: str) -> DataError:
    return DataError(f"Predictions for this target must be {wanted}, not of shape {list(preds.shape)}.")
