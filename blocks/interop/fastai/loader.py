"""What fastai asks of one loader."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from blocks.core.checks import require_choice, require_flag, require_whole
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.core.strict import strict_as
from blocks.core.types import Batch
from blocks.dataset import Dataset, Role
from blocks.inspection.layout import require_layout
from blocks.interop.fastai.results import as_fastai_samples, show_beside_targets
from blocks.loading.skipping import Losses


@strict_as("Loader")
class FastaiLoader(ABC):
    """The part of a loader that only fastai uses."""

    _options: LoaderOptions
    _losses: Losses

    @property
    def get_idxs(self) -> Callable[[], list[int]]:
        """Only a training loader has this. `get_preds` then asks `new` for its rows in their order."""
        if self._dataset.role is not Role.TRAIN:
            raise AttributeError("Only a training loader has `get_idxs`. See `indices`.")
        return lambda: list(range(len(self._dataset)))

    def new(
        self,
        *,
        shuffle: bool = False,
        shuffled: bool = False,
        drop_last: bool = False,
        get_idxs: Callable[[], list[int]] | None = None,
        after_item: None = None,
        after_batch: None = None,
    ) -> Self:
        """A loader of every row of this one, prepared as for validation, on every rank.

        The rows keep their order unless `shuffle`. The other keywords are fastai's, at the values it passes.
        """
        require_choice("shuffled", shuffled, (False,))
        require_choice("drop_last", drop_last, (False,))
        if get_idxs is not None and not (
            callable(get_idxs) and get_idxs() == list(range(len(self._dataset)))
        ):
            raise DataError("`get_idxs` cannot choose rows here. Pass those that you want to dls.test_dl().")
        if after_item is not None or after_batch is not None:
            raise DataError(
                "A loader's transforms cannot be swapped, as tta(item_tfms=..., batch_tfms=...) would do. Build "
                "loaders that have them, and the same Normalize:\n"
                "  other = block.new(item_tfms, batch_tfms).dataloaders(source)\n"
                "  learn.tta(dl=other.valid)"
            )
        dataset = self._dataset.augmenting(False)
        if require_flag("shuffle", shuffle):
            generator = np.random.default_rng(self._options.seed)
            dataset = replace(dataset, samples=generator.permutation(dataset.samples))
        loader: Callable[..., Self] = type(self)
        made = loader(dataset, replace(self._options, shard=False), self._losses.log)
        if self._dataset.role is not Role.TRAIN:
            # `get_preds` runs the new loader, and its results are paired with this one's items.
            made._losses = self._losses
        return made

    def show_results(
        self,
        b: Batch,
        out: Any,
        max_n: int = 9,
        *,
        nrows: int | None = None,
        ncols: int | None = None,
        figsize: tuple[float, float] | None = None,
        show: bool = True,
    ) -> Any:
        """Show the batch `b` with the decoded predictions `out` beside its targets, as `show_batch` would."""
        layout = require_layout(nrows, ncols, figsize)
        most, show = require_whole("max_n", max_n), require_flag("show", show)
        shown = show_beside_targets(self._dataset.pipeline, b, out, most, show=show, **layout)
        return None if show else shown

    def _pre_show_batch(self, b: Batch, max_n: int = 9) -> tuple[Any, Any, Any]:
        """`plot_top_losses` calls this by name."""
        return as_fastai_samples(self._dataset.pipeline, b, max_n)

    @property
    @abstractmethod
    def _dataset(self) -> Dataset: ...
