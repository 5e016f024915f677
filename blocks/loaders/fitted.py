"""What loaders know and can do without their data, and so keep when they are saved."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, Unpack
from weakref import WeakSet

import torch

from blocks.core.options import LoaderKeywords, LoaderOptions, require_device
from blocks.core.strict import forwards, strict_as
from blocks.core.vocab import Vocab
from blocks.interop.fastai import takes_fastai_keywords
from blocks.loaders.batches import KnowsBatches
from blocks.loaders.loader import Loader
from blocks.loaders.new_items import TEST_OPTIONS, loader_for_new


class FittedLoaders(KnowsBatches):
    """The part that `DataLoaders` and the result of `blocks.load` have in common.

    A test loader starts from its `_options`.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_test_loaders"}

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

    @strict_as("DataLoaders.to")
    def to(self, device: str | int | torch.device) -> Self:
        """Make every loader give its batches on `device`."""
        self._move_to(require_device(device))
        return self

    @strict_as("DataLoaders.cpu")
    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    @strict_as("DataLoaders.cuda")
    def cuda(self) -> Self:
        """`to("cuda")`."""
        return self.to("cuda")

    @takes_fastai_keywords
    @strict_as("DataLoaders.test_dl")
    @forwards(LoaderOptions, **TEST_OPTIONS)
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
        `augment=True` applies training's random transforms, with new draws on each pass. A loader option that is
        left out keeps the value that validation has, except `on_error`.
        """
        loader = loader_for_new(self._pipeline, self._options, items, with_labels, get_x, augment, options)
        self._test_loaders.add(loader)
        return loader

    @cached_property
    def _test_loaders(self) -> WeakSet[Loader]:
        """They follow when a learner adds its normalisation later."""
        return WeakSet()

    def _move_to(self, device: torch.device) -> None:
        self._options = replace(self._options, device=device)
