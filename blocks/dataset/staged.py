"""A batch between the workers and the device."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch import Tensor

from blocks.core.draws import Draws
from blocks.core.errors import Skipped
from blocks.core.types import Ints, Member, map_member
from blocks.rendering.painting import Painted


@dataclass
class Staged:
    """A batch as the workers hand it over."""

    tickets: Ints
    """Those that it holds, which are not those asked for if a bad row was skipped."""
    members: list[Member] = field(default_factory=list)
    """With `None` in the places that the scenes will fill."""
    scenes: list[list[Painted]] = field(default_factory=list)
    draws: Draws | None = None
    skipped: list[Skipped] = field(default_factory=list)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Staged":
        members = [None if member is None else map_member(function, member) for member in self.members]
        return replace(
            self, members=members, scenes=[[view.map(function) for view in views] for views in self.scenes]
        )
