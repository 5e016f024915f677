"""A kind of data that is encoded a whole column at once, and that has a transform of its own.

`DataBlock((RankBlock, CategoryBlock), batch_tfms=Double())` uses both.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from blocks.api import Block, Cells, Column, Encoder, Renderer, RenderOptions, Spec, Transform
from blocks.api.renderer import Layout
from blocks.api.transform import FIRST_BATCH_PURPOSE, steps_of

RANK = Spec("rank", "float32", ())


class RankBlock(Block):
    """A number as the share of the training rows that lie below it, to the nearest hundredth."""

    loads_lazily = False

    def make_encoder(self, cells: Cells) -> Encoder:
        training = np.asarray(cells.values, float)[cells.train]
        return RankEncoder(np.nanquantile(training, np.arange(0.005, 1, 0.01)))

    # Only a block with transforms of its own needs these two.

    def declared_specs(self) -> tuple[Spec, ...]:
        return (RANK,)

    def render_options(self, is_input: bool) -> RenderOptions:
        return RankOptions()


@dataclass(frozen=True)
class RankEncoder(Encoder):
    """The fitted state. It is saved, and it also encodes the rows of each `test_dl`."""

    edges: np.ndarray

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (RANK,)

    def encode(self, cells: Cells) -> Column:
        numbers = np.asarray(cells.values, float)
        if len(gaps := np.flatnonzero(np.isnan(numbers))):
            cells.refuse(gaps, "have no number", "Fill them.", lambda row: repr(cells[row]))
        return RankColumn(np.searchsorted(self.edges, numbers) / 100)


class RankColumn(Column):
    def __init__(self, ranks: np.ndarray) -> None:
        self.ranks = ranks.astype(np.float32)

    def gather(self, rows: np.ndarray, run: object) -> tuple[Tensor]:
        return (torch.from_numpy(self.ranks[rows]),)


class Double(Transform):
    """Doubles the ranks in training."""

    _renderer = RANK.kind


class RankRenderer(Renderer):
    kind = RANK.kind
    blocks = frozenset()

    def __init__(self, layout: Layout, *, training: bool) -> None:
        self.steps = {
            part.slot: steps_of(layout.lists_of(part.block)[1], part.spec, training, FIRST_BATCH_PURPOSE)
            for part in layout.parts[: layout.n_inp]
            if part.spec.kind == self.kind
        }

    def stage(self, columns: object, rows: object, draws: object, backend: object, run: object) -> tuple[()]:
        """The workers have nothing to do: the ranks are gathered for it, since `blocks` is empty."""
        return ()

    def finish(self, pending: Sequence[object], members: list[Tensor], draws: object) -> None:
        for slot, steps in self.steps.items():
            members[slot] = members[slot] * 2 ** len(steps)


class RankOptions(RenderOptions):
    renderer = RankRenderer
