"""What fastai asks of one loader."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from blocks.api.display import require_layout
from blocks.core.checks import require_choice, require_flag, require_whole
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.core.strict import strict_as
from blocks.core.types import Batch
from blocks.interop.fastai.gathering import Gathering
from blocks.interop.fastai.results import as_fastai_samples, show_beside_targets
from blocks.interop.passes import LastPass
from blocks.loader.ranks import rank_and_world
from blocks.loader.skipping import Losses
from blocks.pipeline.dataset import Dataset, Role


@strict_as("Loader")
class FastaiLoader(ABC):
    """The part of a loader that only fastai uses."""

    _options: LoaderOptions
    _losses: Losses
    _last_pass: LastPass
    _gathering: Gathering | None = None
    """That of the latest pass, if it is sharded."""

    @property
    def get_idxs(self) -> Callable[[], list[int]]:
        """Only a training or sharded loader has this. `get_preds` then asks `new` for all its rows in order."""
        if self._dataset.role is Role.AUGMENTED or (
            self._dataset.role is Role.PLAIN and self._share()[1] == 1
        ):
            raise AttributeError("Only a training or sharded loader has `get_idxs`. See `indices`.")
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
            # `show_results` gathers the ranks' batches, which must have one shape.
            seed = self._options.seed if rank_and_world()[1] == 1 else self._options.seed or 0
            rows = np.random.default_rng(seed).permutation(np.unique(dataset.table.rows_of(dataset.samples)))
            dataset = replace(dataset, samples=dataset.table.samples_of(rows))
        loader: Callable[..., Self] = type(self)
        made = loader(dataset, replace(self._options, shard=False), self._losses.log)
        if self._dataset.role is not Role.TRAIN:
            # `get_preds` runs the new loader, and its results are paired with this one's items.
            made._losses = self._losses
        if not shuffle:
            made._last_pass.parent = self._last_pass
        return made

    def to_detach(self, b: Any, cpu: bool = True, gather: bool = True) -> Any:
        """The tensors in `b`, detached. In a sharded pass they are joined with those of the other ranks.

        Without this, fastai gathers from every rank even where each has all the rows.
        """
        from fastai import torch_core

        own = torch_core.to_detach(b, cpu, gather=False)
        if not gather or (gathering := self._gathering) is None:
            return own

        def joined(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            return gathering.gathered(value) if cpu else gathering.gathered(value).to(value)

        # `apply` would round a mean to float32, and ranks that round apart might stop early apart.
        return joined(own) if getattr(own, "ndim", None) == 0 else torch_core.apply(joined, own)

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

    @abstractmethod
    def _share(self) -> tuple[int, int]: ...
