"""The pipeline: fitted encoders and transforms. It is immutable and holds no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from blocks.api.encoder import Encoder
from blocks.api.transform import Transform
from blocks.core.spec import Spec
from blocks.core.vocab import Vocab
from blocks.kinds.vision.rendering.staging import Framing, Staging
from blocks.pipeline.reading import Reading


@dataclass(frozen=True, eq=False)
class Pipeline:
    encoders: tuple[Encoder, ...]
    names: tuple[str, ...]
    """How messages name each block."""
    lazy: tuple[bool, ...]
    """For each block, whether values that are not paths are read only with their batch."""
    framings: tuple[Framing, ...]
    reading: Reading
    n_inp: int
    """The number of blocks that are inputs."""
    item_tfms: tuple[Transform, ...]
    batch_tfms: tuple[Transform, ...]

    @cached_property
    def specs(self) -> tuple[tuple[Spec, ...], ...]:
        """For each block, the specs of its members before any transform."""
        return tuple(encoder.specs for encoder in self.encoders)

    @cached_property
    def slots(self) -> tuple[slice, ...]:
        """For each block, the places of its members in a batch."""
        stops = list(accumulate(map(len, self.specs)))
        return tuple(map(slice, [0, *stops], stops))

    @property
    def input_members(self) -> int:
        """How many members of a batch are inputs. A block may give several."""
        return int(self.slots[self.n_inp - 1].stop)

    @property
    def targets(self) -> tuple[Encoder, ...]:
        return self.encoders[self.n_inp :]

    @property
    def vocab(self) -> Vocab:
        for target in self.targets:
            if target.vocabulary is not None:
                return target.vocabulary
        raise AttributeError("There is no `vocab`, because no target has classes. `vocabs` has each block's.")

    @property
    def outputs(self) -> int | None:
        classes_first = sorted(self.targets, key=lambda encoder: encoder.vocabulary is None)
        return next((each.outputs for each in classes_first if each.outputs is not None), None)

    def attribute(self, name: str, block: str) -> Any:
        """What the first encoder that has `name` says. `block` is the kind of block that would have it."""
        for encoder in self.encoders:
            if name in dir(encoder):
                return getattr(encoder, name)
        raise AttributeError(f"There is no `{name}`, because no block is a {block}.")

    def staging(self, *, augments: bool) -> Staging:
        """How the transforms are carried out: with their random draws, or as for validation."""
        return Staging.of(
            self.specs, self.framings, self.n_inp, self.item_tfms, self.batch_tfms, training=augments
        )

    def with_batch_tfms(self, batch_tfms: Sequence[Transform]) -> "Pipeline":
        return replace(self, batch_tfms=tuple(batch_tfms))
