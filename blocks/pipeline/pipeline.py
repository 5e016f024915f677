"""The pipeline: fitted encoders and transforms. It is immutable and holds no data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from blocks.api.encoder import Encoder
from blocks.api.renderer import Layout, RenderOptions
from blocks.api.transform import Transform, unwrapped
from blocks.core.spec import Spec
from blocks.core.types import Member
from blocks.core.vocab import Vocab
from blocks.pipeline.reading import Reading
from blocks.pipeline.rendering import Rendering


@dataclass(frozen=True, eq=False)
class Pipeline:
    encoders: tuple[Encoder, ...]
    names: tuple[str, ...]
    """How messages name each block."""
    lazy: tuple[bool, ...]
    """For each block, whether values that are not paths are read only with their batch."""
    render_options: tuple[RenderOptions | None, ...]
    reading: Reading
    n_inp: int
    """The number of blocks that are inputs."""
    item_tfms: tuple[Transform, ...]
    batch_tfms: tuple[Transform, ...]
    keys: tuple[str, ...] = ()
    """Each block's name, if batches are dicts."""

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

    def layout(self, present: int | None = None) -> Layout:
        count = len(self.specs) if present is None else present
        return Layout(self.specs, self.render_options, self.n_inp, self.item_tfms, self.batch_tfms, count)

    def rendering(self, *, training: bool, present: int | None = None) -> Rendering:
        """How the transforms are carried out on the first `present` blocks: with draws, or as for validation."""
        return Rendering.of(self.layout(present), training=training)

    @property
    def transforms(self) -> list[Transform]:
        """The entries of every list, the blocks' own included."""
        own = [each.item_tfms or () for each in self.render_options if each]
        return [each for listed in (self.item_tfms, *own, *self.batch_lists.values()) for each in listed]

    @property
    def mixes(self) -> bool:
        """Whether training mixes samples, and so gives rows of weights in place of classes."""
        return any(unwrapped(each)._changes_targets for each in self.batch_tfms)

    @property
    def batch_lists(self) -> dict[int | None, tuple[Transform, ...]]:
        """The `DataBlock`'s batch transforms under `None`, and those that a block has of its own under its place."""
        lists: dict[int | None, tuple[Transform, ...]] = {None: self.batch_tfms}
        for block, own in enumerate(self.render_options):
            if own and own.batch_tfms is not None:
                lists[block] = own.batch_tfms
        return lists

    def with_batch_lists(self, lists: Mapping[int | None, Sequence[Transform]]) -> "Pipeline":
        """With these in place of the same `batch_lists`."""
        options = tuple(
            replace(own, batch_tfms=tuple(lists[block])) if own and block in lists else own
            for block, own in enumerate(self.render_options)
        )
        return replace(self, render_options=options, batch_tfms=tuple(lists.get(None, self.batch_tfms)))

    def adding(self, batch_tfms: Sequence[Transform]) -> "Pipeline":
        """With more batch transforms for every input, also for one that has a list of its own."""
        lists = self.batch_lists
        return self.with_batch_lists(
            {owner: (*lists[owner], *batch_tfms) for owner in lists if owner is None or owner < self.n_inp}
        )

    def validation_forms(self, transform: Transform) -> set[Transform | None]:
        """What runs in the place of `transform` in validation, which may differ from member to member."""
        declared, layout = unwrapped(transform), self.layout()
        return {
            next((step.transform for step in steps if step.declared is declared), None)
            for slot, steps in self.rendering(training=False).steps.items()
            if any(
                unwrapped(each) is declared
                for listed in layout.lists_of(layout.parts[slot].block)
                for each in listed
            )
        } or {None}

    def denormalized(self, members: Sequence[Member]) -> list[Member]:
        """The first members of a batch, or all, with every `Normalize` undone."""
        plain = list(members)
        for slot, steps in self.rendering(training=False).steps.items():
            for step in reversed(steps if slot < len(plain) else ()):
                if normalize := step.transform._statistics:
                    plain[slot] = normalize._undo(plain[slot])
        return plain
