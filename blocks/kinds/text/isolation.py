"""The trial of whether a model keeps the samples of a packed row apart."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from blocks.api.encoder import Column
from blocks.core.checks import bad_value
from blocks.core.errors import DataError
from blocks.kinds.text.chat import ChatColumn

_SAMPLES, _TOKENS_PER_SAMPLE = 3, 32
# The mean change of a logit that rounding explains, as a share of their spread.
_SAME_SHAPE, _OTHER_SHAPE, _OTHER_SHAPE_IN_16_BITS = 1e-5, 1e-2, 0.15
_FIX = (
    "Some models, such as BLOOM, take no notice of `position_ids` that start again. Pass pack=False, with "
    'bucket=True for less padding; or try the model with attn_implementation="sdpa".'
)


def is_packed(column: Column) -> bool:
    return isinstance(column, ChatColumn) and column.packs


def check_packing(column: Column, model: torch.nn.Module, rows: int) -> None:
    """`rows` is the batch size, since a model may treat a lone row otherwise than several."""
    if not isinstance(column, ChatColumn) or not column.packs:
        raise DataError(
            "These loaders do not pack, so each sample has a row of its own. Build them with pack=True."
        )
    if not isinstance(model, torch.nn.Module):
        raise bad_value("model", model, "the model that is to be trained")
    tokens, device = column.tokens, next(model.parameters()).device
    size = min(_TOKENS_PER_SAMPLE, max(2, (column.encoder.max_len or 0) // _SAMPLES))
    # The ends of conversations differ more than their starts.
    ends = [
        tokens.ids[tokens.starts[row] :][: tokens.lengths[row]][-size:]
        for row in np.arange(_SAMPLES) % len(tokens.lengths)
    ]
    first, middle, last = (torch.from_numpy(each.astype(np.int64)).to(device) for each in ends)
    others = [each.min().expand_as(each) for each in (first, last)]
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            packed, *changed = (
                _logits(model, [before, middle, after], min(rows, 2))[len(first) :][: len(middle)]
                for before, after in ((first, last), (others[0], last), (first, others[1]))
            )
            apart = _logits(model, [middle], 1)
    finally:
        for module, training in modes:
            module.training = training
    # What follows a sample can change only its rounding, as in a mixture of experts.
    leak, rounding, change = (
        float((packed - each).abs().mean() / packed.std()) for each in (*changed, apart)
    )
    is_coarse = torch.is_autocast_enabled(device.type) or any(
        p.element_size() < 4 for p in model.parameters()
    )
    if leak > 3 * rounding + _SAME_SHAPE or change > (_OTHER_SHAPE_IN_16_BITS if is_coarse else _OTHER_SHAPE):
        losses = (float(cross_entropy(each[:-1], middle[1:])) for each in (packed, apart))
        raise DataError(
            f"{type(model).__name__} does not keep packed samples apart: the logits of a sample depend on the one "
            f"before it. Its loss is {next(losses):.7g} in a packed row, and {next(losses):.7g} alone. {_FIX}"
        )


def _logits(model: torch.nn.Module, samples: Sequence[Tensor], rows: int) -> Tensor:
    """Those of the samples as one packed row, in a batch of `rows` such rows."""
    ids = torch.cat(list(samples)).repeat(rows, 1)
    positions = torch.cat([torch.arange(len(sample), device=ids.device) for sample in samples]).repeat(
        rows, 1
    )
    try:
        output = model(input_ids=ids, position_ids=positions, use_cache=False)
    except TypeError as error:
        raise DataError(f"{type(model).__name__} does not take a packed batch: {error}. {_FIX}") from error
    logits: Tensor = (output if isinstance(output, Tensor) else output[0])[0].float()
    return logits
