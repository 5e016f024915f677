"""What Lightning expects of a loader."""

import sys
from abc import ABC, abstractmethod

from torch.utils.data import SequentialSampler

from blocks.core.errors import DataError
from blocks.loader.plan import Plan


class LightningLoader(ABC):
    _plan: Plan

    batch_sampler = None
    """Lightning reads this wherever it finds a `sampler`."""

    @property
    def sampler(self) -> "LightningLoader | SequentialSampler":
        """For code that calls `loader.sampler.set_epoch(epoch)`."""
        if not self._plan.shuffles:
            return _InOrder(self)
        # Lightning is about to rebuild the loader, and would complain only that it is no DataLoader.
        if sys._getframe(1).f_code.co_qualname.startswith("_resolve_overfit_batches"):
            raise DataError(
                "overfit_batches needs the same rows in every epoch, and Lightning cannot stop this loader from "
                "shuffling. Pass dls.train.to_torch(), or build the loaders with shuffle=False."
            )
        return self

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def set_epoch(self, epoch: int) -> None: ...


class _InOrder(SequentialSampler):
    """Its class tells Lightning that the loader does not shuffle."""

    data_source: LightningLoader

    def set_epoch(self, epoch: int) -> None:
        self.data_source.set_epoch(epoch)
