"""What loaders know and can do without their data, and so keep when they are saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self, Unpack
from weakref import WeakSet

import torch

from blocks.core.checks import require_whole
from blocks.core.options import LoaderKeywords, LoaderOptions, require_device, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import Batch
from blocks.core.vocab import Vocab
from blocks.inspection.decoding import decode_blocks
from blocks.interop.fastai import shaped_as_targets, takes_fastai_keywords, vocab_for_caller
from blocks.loaders.loader import Loader
from blocks.loaders.new_items import loader_for_new
from blocks.loading.ranks import default_device
from blocks.pipeline import Pipeline


class FittedLoaders(ABC):
    """The part that `DataLoaders` and the result of `blocks.load` have in common."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_test_loaders"}

    @property
    def device(self) -> torch.device:
        """Where the batches arrive."""
        return default_device() if self._options.device is None else torch.device(self._options.device)

    @property
    def n_inp(self) -> int:
        """How many members of a batch are inputs."""
        return self._pipeline.input_members

    @property
    def vocab(self) -> Vocab | None:
        """The classes of the first categorical target."""
        return vocab_for_caller(self._pipeline.vocab)

    @property
    def vocabs(self) -> list[Vocab | None]:
        """Each block's vocabulary, or `None` where it has none."""
        return [encoder.vocabulary for encoder in self._pipeline.encoders]

    @property
    def c(self) -> int | None:
        """The number of classes of the first categorical target, else the number of values to predict."""
        return self._pipeline.outputs

    @property
    def tokenizer(self) -> Any:
        """The tokenizer of the first `TextBlock`."""
        return self._pipeline.attribute("tokenizer", "TextBlock")

    @property
    def cardinalities(self) -> Any:
        """The number of embedding rows that each categorical column of a `TabularBlock` needs."""
        return self._pipeline.attribute("cardinalities", "TabularBlock")

    @strict
    def to(self, device: str | int | torch.device) -> Self:
        """Make every loader give its batches on `device`."""
        self._move_to(require_device(device))
        return self

    @strict
    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    @strict
    def cuda(self) -> Self:
        """`to("cuda")`."""
        return self.to("cuda")

    @strict
    def decode_batch(self, b: Batch, max_n: int | None = None) -> list[tuple[Any, ...]]:
        """One tuple per sample of the batch `b`, with a readable value for each block."""
        most = None if max_n is None else require_whole("max_n", max_n)
        batch = shaped_as_targets(self._pipeline, b)
        return list(zip(*decode_blocks(self._pipeline, batch, most), strict=True))

    @takes_fastai_keywords
    @strict
    @takes_loader_options
    def test_dl(
        self,
        items: Any,
        with_labels: bool = False,
        *,
        get_x: Callable[[Any], Any] | Sequence[Callable[[Any], Any]] | None = None,
        augment: bool = False,
        **options: Unpack[LoaderKeywords],
    ) -> Loader:
        """A loader that prepares new `items` just as validation's: ordered, complete and unsharded.

        `items` are rows like the training rows, or the inputs themselves, such as a list of image files.
        Batches hold the inputs only, unless `with_labels`. `get_x` replaces the getters of the inputs.
        `augment=True` applies training's random transforms, with new draws on each pass.
        """
        loader = loader_for_new(self._pipeline, self._options, items, with_labels, get_x, augment, options)
        self._test_loaders.add(loader)
        return loader

    @cached_property
    def _test_loaders(self) -> WeakSet[Loader]:
        """They follow when a learner adds its normalisation later."""
        return WeakSet()

    @property
    @abstractmethod
    def _pipeline(self) -> Pipeline: ...

    @property
    @abstractmethod
    def _options(self) -> LoaderOptions:
        """Those that a test loader starts from."""

    @abstractmethod
    def _move_to(self, device: torch.device) -> None: ...
