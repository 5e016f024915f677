"""The latest pass over a split, whether its loader made it or one that a framework was given in its place."""

from dataclasses import dataclass

from blocks.loader.epoch import Lap


@dataclass(eq=False)
class LastPass:
    """What `items` and `decode_preds` go by."""

    lap: Lap | None = None
    share: tuple[int, int] | None = None
    """The rank and the number of ranks."""
    parent: "LastPass | None" = None
    """That of the loader which this one stands in for."""

    def begin(self, lap: Lap, share: tuple[int, int]) -> None:
        self.lap, self.share = lap, share
        if self.parent is not None:
            self.parent.begin(lap, share)
