"""Where a loader stands: its seed, its epoch and the step within it."""

from dataclasses import dataclass, replace

import torch

from blocks.core.errors import DataError, counted
from blocks.loading.ranks import rank_and_world


@dataclass
class Place:
    """A step of an epoch. A pass moves only the place that it began with, so a stale one moves nothing."""

    epoch: int
    step: int = 0
    """The number of batches that have been handed out."""
    world: int | None = None
    """The number of ranks for which `step` was counted."""


class Position:
    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._place = Place(0)
        self._seed_of_pass: int | None = None
        """Set once a pass has begun at this place, so that the next pass must start another epoch."""

    @property
    def seed(self) -> int:
        """The seed of the coming pass."""
        if self._seed is not None:
            return self._seed
        # Ranks are often seeded apart, yet they must agree on the order without talking.
        return torch.initial_seed() if rank_and_world()[1] == 1 else 0

    @property
    def coming(self) -> Place:
        """Where the next pass starts."""
        return replace(self._place) if self._seed_of_pass is None else Place(self._place.epoch + 1)

    @property
    def reached(self) -> tuple[int, Place]:
        """The seed and the place of the latest pass, if it is unfinished, else of the coming one."""
        return self.seed if self._seed_of_pass is None else self._seed_of_pass, self._place

    def begin(self, world: int) -> Place:
        """The place of a new pass, which is to keep its `step` up to date."""
        place = self.coming
        require_world(place, world)
        self._place, self._seed_of_pass = replace(place, world=world), self.seed
        return self._place

    def finish(self, place: Place) -> None:
        if place is self._place:
            self._move_to(Place(place.epoch + 1))

    def set_epoch(self, epoch: int) -> None:
        # Lightning announces the epoch after it has restored a step within it.
        if epoch != self._place.epoch or self._seed_of_pass is not None:
            self._move_to(Place(epoch))

    def restore(self, seed: int, place: Place) -> None:
        self._seed = seed
        self._move_to(place)

    def _move_to(self, place: Place) -> None:
        self._place, self._seed_of_pass = place, None


def require_world(place: Place, world: int) -> None:
    if place.world not in (None, world):
        raise DataError(
            f"The state was saved with the rows shared among {counted(place.world or 1, 'rank')}, but now they "
            f"go to {world}, so its step means other rows. Resume with as many ranks, after init_process_group; "
            f"or leave the state out and start its epoch again with set_epoch({place.epoch})."
        )
