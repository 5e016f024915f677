"""Speed on columns. A peer runs both without workers and with one for each core, and the faster counts."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks import column_data
from benchmarks.batches import Layout
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Result
from benchmarks.samples import CLASSES
from benchmarks.settings import Settings


def tags(settings: Settings) -> Result:
    frame, origin = column_data.sentences(settings, settings.scaled(20_000, 32))
    arguments = {"frame": frame, "tokenizer": column_data.TOKENIZER, "bs": 32}
    layout: Layout = [("int64", (32, None))] * 3
    return _beside(
        Result("tags", f"{len(frame)} sentences of {origin}, BERT's tokenizer, batches of 32"),
        Side("blocks", "with_blocks.tags", arguments, layout),
        Side("transformers", "with_transformers.Tags", arguments, layout),
        10,
        settings,
    )


def tables(settings: Settings) -> Result:
    frame = column_data.table(settings.scaled(500_000, 2048))
    arguments = {"frame": frame, "columns": column_data.COLUMNS, "bs": 1024}
    # The fifth category marks the gaps in one of the numbers.
    inputs: Layout = [("int64", (1024, 5)), ("float32", (1024, 4))]
    return _beside(
        Result("tables", f"{len(frame)} generated rows of 4 categories and 4 numbers, batches of 1024"),
        Side("blocks", "with_blocks.table", arguments, [*inputs, ("int64", (1024,))]),
        Side("fastai", "with_fastai.table", arguments, [*inputs, ("int8", (1024, 1))]),
        10,
        settings,
    )


def arrays(settings: Settings) -> Result:
    count, draw = settings.scaled(20_000, 256), np.random.default_rng(0)
    x, y = draw.random((count, 3, 32, 32), np.float32), draw.integers(CLASSES, size=count)
    arguments: dict[str, Any] = {"x": x, "y": y, "bs": 256}
    layout: Layout = [("float32", (256, 3, 32, 32)), ("int64", (256,))]
    return _beside(
        Result("arrays", f"{count} float32 arrays of 3x32x32, beside a TensorDataset, batches of 256"),
        Side("blocks", "with_blocks.arrays", arguments, layout),
        Side("torch", "with_torch.arrays", arguments, layout),
        1.5,
        settings,
    )


def _beside(result: Result, ours: Side, peer: Side, target: float, settings: Settings) -> Result:
    peers = [
        replace(peer, name=peer.name + suffix, arguments=peer.arguments | {"workers": workers})
        for suffix, workers in (("", 0), ("-workers", settings.cores))
    ]
    # Batches come by the thousand here, so shorter rounds are steady enough.
    brief = replace(settings, seconds=settings.seconds / 2)
    timings = race(result, [ours, *peers], ours.arguments["bs"], brief)
    return tabulate(result, timings, "rows", [Target(ours.name, tuple(each.name for each in peers), target)])
