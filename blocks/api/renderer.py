"""`Renderer`: what turns the lazy members of a batch into tensors, partly in the workers and partly on the device."""

import math
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Column, Encoder, Placement
from blocks.api.transform import Function, Step, Transform
from blocks.core.draws import Draws
from blocks.core.spec import Spec
from blocks.core.types import Array, Ints, Member, Run


@dataclass(frozen=True)
class RenderOptions(ABC):
    """How a block names its renderer, and what its own arguments say to that. It is saved with the pipeline."""

    item_tfms: tuple[Transform, ...] | None = field(default=None, kw_only=True)
    batch_tfms: tuple[Transform, ...] | None = field(default=None, kw_only=True)
    """The block's own lists, in place of the `DataBlock`'s."""

    @property
    @abstractmethod
    def renderer(self) -> "type[Renderer[Any]]": ...


@dataclass(frozen=True)
class Part:
    """A member of the batch: the block that it comes from, and its place."""

    block: int
    slot: int
    spec: Spec


@dataclass(frozen=True)
class Layout:
    """All that is known of a batch without its data. A renderer gets only its own options and transforms."""

    specs: Sequence[Sequence[Spec]]
    options: Sequence[RenderOptions | None]
    n_inp: int
    item_tfms: tuple[Transform, ...]
    batch_tfms: tuple[Transform, ...]
    present: int
    """How many of the blocks the rows have. Unlabelled rows are transformed just as beside their targets."""

    @cached_property
    def parts(self) -> list[Part]:
        flat = [(block, spec) for block, members in enumerate(self.specs) for spec in members]
        return [Part(block, slot, spec) for slot, (block, spec) in enumerate(flat)]

    def lists_of(self, block: int) -> tuple[tuple[Transform, ...], tuple[Transform, ...]]:
        """The item and the batch transforms of a block."""
        own = self.options[block]
        return (
            self.item_tfms if own is None or own.item_tfms is None else own.item_tfms,
            self.batch_tfms if own is None or own.batch_tfms is None else own.batch_tfms,
        )


class Pending(Protocol):
    """What the workers hand over. It is pickled, and `map` moves its tensors to the device."""

    def map(self, function: Callable[[Tensor], Tensor]) -> Self: ...


Handed = TypeVar("Handed", bound=Pending)


class Renderer(ABC, Generic[Handed]):
    """Carries out one split's transforms for all the blocks that name it. It holds no data and no state.

    A block names it in the `RenderOptions` that its `render_options` returns, and a transform names its `kind` in
    `_renderer`. The constructor gets a `Layout` with the specs and the transforms, and refuses what cannot work; it
    first runs when the `DataBlock` is declared. `blocks.api.transform.steps_of` turns a list of transforms into
    `steps`. It leaves random ones out of validation, and gives each step a `purpose`, so that
    `draws.fork(step.purpose)` are that step's own draws.
    """

    kind: ClassVar[str]
    """The kind of the members that it makes, which is how transforms name it."""
    also_takes: ClassVar[tuple[str, ...]] = ()
    """Other kinds whose transforms it carries out, as one for video does those of images."""
    takes_windows: ClassVar[bool] = False
    """Renderers that do get the same draws, so that their windows lie at the same time."""

    blocks: frozenset[int]
    """The blocks whose columns it reads itself. The others are gathered before it runs."""
    steps: Mapping[int, Sequence[Step]]
    """What is done to each member, by its place in the batch."""
    partners: int = 0
    """How many other training rows each training sample draws on, as a mosaic does."""

    @abstractmethod
    def __init__(self, layout: Layout, *, training: bool) -> None:
        """Refuse what cannot work. This first runs while the user declares, with the blocks' declared specs."""

    @abstractmethod
    def stage(
        self, columns: Sequence[Column], rows: Ints, draws: Draws, backend: "Backend", run: Run
    ) -> Sequence[Handed]:
        """The workers' share of a batch. It raises `RowError` for a bad row.

        Each object that it returns has a `map(function)`, which applies a function to all its tensors. That is how
        they reach the device.
        """

    @abstractmethod
    def finish(self, pending: Sequence[Handed], members: list[Member], draws: Draws) -> None:
        """The device's share: it gets what `stage` returned and the same draws, and fills in or replaces `members`.

        It must not wait for the device.
        """

    def joined_by(self, partners: Ints) -> Self:
        """The renderer of one batch, given those other rows as `[B, partners]`."""
        return self

    def fitted(self, columns: Sequence[Column]) -> Mapping[int, RenderOptions]:
        """By block, the options that change once the columns of a build are known."""
        return {}

    def check(self, encoders: Sequence[Encoder], columns: Sequence[Column], rows: Ints) -> None:
        """Refuse, while building, what only a trial or the training rows can show."""

    def placement(self, columns: Sequence[Column], rows: Ints, draws: Draws, run: Run) -> Placement | None:
        """Where these samples of the last input lie in their originals, if they have a place."""
        return None

    def channels_first(self, member: Tensor) -> Tensor:
        """A view of one of its members with the channels on axis 1, where `Normalize()` measures them."""
        return member

    def item_stages(self, look: Function) -> Iterator[tuple[str, Layout]]:
        """For `summary`: each stage's name, and a layout in which `look` gets the samples after that stage."""
        return iter(())


# More than the batches that are made ahead. Older blocks go with whoever still holds them.
_MOST_BLOCKS = 24
_CACHE_LINE = 64

_Blocks = deque[tuple[Array, "weakref.ref[Array]"]]


class Buffers:
    """The system zeroes fresh memory on first touch, which for a float batch costs as much as filling it.

    Free blocks are looked for, and not reported by a finalizer, in which Python would drop a Ctrl-C.
    """

    def __init__(self) -> None:
        self._by_size: dict[int, _Blocks] = {}

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        blocks = self._by_size.setdefault(size, deque(maxlen=_MOST_BLOCKS))
        block = _take_free(blocks)
        if block is None:
            # NumPy asks for huge pages, which torch does not.
            spare = np.empty(size + _CACHE_LINE, np.uint8)
            # Only whole lines can be written without first being read.
            block = spare[-spare.ctypes.data % _CACHE_LINE :][:size]
        # The tensor's storage holds this view, and every view of the tensor holds the storage.
        view = block.view(dtype).reshape(shape)
        blocks.append((block, weakref.ref(view)))
        return torch.from_numpy(view)


def _take_free(blocks: _Blocks) -> Array | None:
    # A block is out of the queue while it is looked at, so no two threads can take the same one.
    with suppress(IndexError):
        for _ in range(len(blocks)):
            block, view = blocks.popleft()
            if view() is None:
                return block
            blocks.append((block, view))
    return None


@dataclass(frozen=True)
class Backend:
    """Where batch transforms run, and so what the workers hand over."""

    in_workers: bool = True
    """Otherwise they hand over compact data, such as uint8 pixels, and the device does the rest."""
    pinned: bool = False
    buffers: Buffers | None = None
    """Given for the length of a pass, so that its batches can reuse one another's memory."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        if self.pinned:
            # torch's pinned allocator reuses a block only once every copy from it has finished.
            return torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)
        return (self.buffers or Buffers()).empty(shape, dtype)
