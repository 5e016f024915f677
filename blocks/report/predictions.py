"""Hands a model's outputs to the first target's encoder, with what it needs to know of their samples."""

from functools import partial

import numpy as np
from torch import Tensor

from blocks.api.encoder import Placement, Predicted
from blocks.core.errors import DataError
from blocks.core.threads import sweep
from blocks.core.types import Ints, is_list
from blocks.pipeline.dataset import Dataset


def decode_predictions(
    preds: object,
    dataset: Dataset,
    batches: list[Ints],
    seed: int,
    epoch: int,
    workers: int,
    logits: bool | None,
    as_spans: bool,
) -> list[object]:
    pipeline = dataset.pipeline
    if not pipeline.targets:
        raise DataError("Every block is an input, so there is no target for predictions to be decoded as.")
    if not batches:
        raise DataError(
            "This split has no rows, so there is nothing to decode. Check `valid_pct` or the splitter."
        )

    def placement() -> Placement:
        run = partial(sweep, workers=workers, label="Placing")
        parts = [dataset.placement(indices, seed, epoch, run) for indices in batches]
        sizes, matrices = (
            np.concatenate([p.sizes for p in parts]),
            np.concatenate([p.matrices for p in parts]),
        )
        return Placement(sizes, matrices, parts[0].size)

    samples = dataset.samples.take(np.concatenate(batches), mode="wrap")
    sizes = [len(indices) for indices in batches]
    predicted = Predicted(samples, dataset.table.columns, pipeline.encoders, placement, logits, sizes)
    target = pipeline.targets[0]
    return list((target.decode_spans if as_spans else target.decode_preds)(_on_cpu(preds), predicted))


def _on_cpu(preds: object) -> object:
    if isinstance(preds, Tensor):
        return preds.detach().cpu()
    if type(preds) is dict:
        return {name: _on_cpu(each) for name, each in preds.items()}
    return (tuple if isinstance(preds, tuple) else list)(map(_on_cpu, preds)) if is_list(preds) else preds
