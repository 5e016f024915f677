"""A kind that is not images brings its own renderer, with no edit to the pipeline."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from blocks import Block, CategoryBlock, DataBlock, DataError, Flip, ImageBlock, Normalize
from blocks.api.encoder import Column, Encoder
from blocks.api.renderer import Renderer, RenderOptions
from blocks.api.transform import FIRST_BATCH_PURPOSE, Transform, steps_of
from blocks.core.spec import Spec
from tests.making import noise, twice

TONE = Spec("tone", "float32", (1, 4))


class Louder(Transform):
    _renderer = "tone"


@dataclass
class Levels:
    levels: torch.Tensor

    def map(self, function):
        return replace(self, levels=function(self.levels))


class ToneRenderer(Renderer):
    kind = "tone"

    def __init__(self, layout, *, training):
        [self.part] = [part for part in layout.parts if layout.options[part.block]]
        self.blocks = frozenset([self.part.block])
        batch_tfms = layout.lists_of(self.part.block)[1]
        self.steps = {self.part.slot: steps_of(batch_tfms, TONE, training, FIRST_BATCH_PURPOSE)}

    def stage(self, columns, rows, draws, backend, run):
        return [Levels(torch.tensor(columns[self.part.block].levels[rows]).float())]

    def finish(self, pending, members, draws):
        tones = pending[0].levels.view(-1, 1, 1).repeat(1, 1, 4)
        for step in self.steps[self.part.slot]:
            tones = (
                tones * 10 if isinstance(step.transform, Louder) else step.transform._after(None).apply(tones)
            )
        members[self.part.slot] = tones


class ToneOptions(RenderOptions):
    renderer = ToneRenderer


class ToneColumn(Column):
    needs_workers = True

    def __init__(self, levels):
        self.levels = levels

    def gather(self, rows, run):
        raise AssertionError("The renderer reads this column itself.")


class ToneEncoder(Encoder):
    specs = (TONE,)

    def encode(self, cells):
        return ToneColumn(np.array([cells[row] for row in range(len(cells))]))


class ToneBlock(Block):
    def declared_specs(self):
        return (TONE,)

    def render_options(self, is_input):
        return ToneOptions()

    def make_encoder(self, cells):
        return ToneEncoder()


def built(declared, items, batch_tfms, **options):
    block = DataBlock(declared, splitter=twice, batch_tfms=batch_tfms)
    return block.dataloaders(items * 2, bs=len(items), shuffle=False, seed=0, device="cpu", **options)


@pytest.mark.parametrize("workers", [{"num_workers": 0}, {"num_workers": 2}])
def test_each_transform_reaches_the_renderer_that_it_names(workers):
    items = [(noise(8, 8, level), level, "a") for level in range(4)]
    dls = built((ImageBlock(8), ToneBlock, CategoryBlock), items, [Louder(), Flip()], **workers)
    alone = built((ImageBlock(8), CategoryBlock), [item[::2] for item in items], Flip())
    images, tones, _ = dls.one_batch()
    assert tones[:, 0, 0].tolist() == [0, 10, 20, 30]
    assert torch.equal(images, alone.one_batch()[0])
    assert dls.valid.one_batch()[1][:, 0, 0].tolist() == [0, 1, 2, 3]


def test_normalize_is_measured_and_undone_for_any_renderer():
    dls = built((ToneBlock, CategoryBlock), [(1, "a"), (5, "a")], Normalize())
    batch = dls.valid.one_batch()
    assert batch[0][:, 0, 0].tolist() == [-1, 1]
    assert dls.decode_batch(batch)[1][0].tolist() == [[5] * 4]


def test_a_transform_that_no_renderer_takes_is_refused():
    with pytest.raises(DataError, match="Flip works on images, but no block is an ImageBlock"):
        DataBlock((ToneBlock, CategoryBlock), batch_tfms=Flip())
    with pytest.raises(DataError, match="Louder does not work on image blocks"):
        DataBlock((ImageBlock(8, batch_tfms=Louder()), CategoryBlock))
