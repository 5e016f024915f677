"""Everything that a saved file may name. A tag stays as it is, wherever its class moves and whatever it is called."""

from collections.abc import Callable
from typing import Any, TypeVar

Saved = TypeVar("Saved")

CLASSES: dict[str, Any] = {}
"""Dataclasses. Their fields are stored by name, so those names are part of the format too."""
FUNCTIONS: dict[str, Any] = {}
TAGS: dict[object, str] = {}


def saved_as(tag: str) -> Callable[[Saved], Saved]:
    """Let a dataclass or a function be saved under `tag`. Put it above the other decorators."""

    def register(known: Saved) -> Saved:
        (CLASSES if isinstance(known, type) else FUNCTIONS)[tag] = known
        TAGS[known] = tag
        return known

    return register
