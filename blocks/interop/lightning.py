"""What Lightning expects of a loader."""

from typing import Self


class LightningLoader:
    batch_sampler = None
    """Lightning reads this wherever it finds a `sampler`."""

    @property
    def sampler(self) -> Self:
        """The loader itself, for code that calls `loader.sampler.set_epoch(epoch)`."""
        return self
