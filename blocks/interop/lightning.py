"""What Lightning expects of a loader.

A checkpoint holds the training loader's state, so `trainer.fit(..., ckpt_path=...)` goes on with the very next
batch. From a checkpoint that was written at the end of an epoch, Lightning restores only the epoch's number. Build
the loaders with a `seed`, or call `seed_everything`, for such a run to get the order of an unbroken one.

Lightning sets the loader's epoch to its own. To change to larger images without repeating the first epochs, keep
one trainer, and return the new loader from `train_dataloader()` with `reload_dataloaders_every_n_epochs=1`.

`overfit_batches` needs the same rows in every epoch, so it refuses a loader that shuffles. Pass
`dls.train.to_torch()`, whose shuffling Lightning turns off, or build with `shuffle=False`.
"""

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
