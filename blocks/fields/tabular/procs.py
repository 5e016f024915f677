"""The steps that a table's columns go through. Each is fitted on the training rows alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from blocks.core.checks import bad_value, require_choice, require_flag, require_number
from blocks.core.errors import DataError
from blocks.core.foreign import RefusesFastai
from blocks.core.lists import one_or_many
from blocks.core.strict import declaration, settle
from blocks.core.types import Floats
from blocks.transforms.normalize import Normalize

FillStrategy = SimpleNamespace(median="median", mode="mode", constant="constant")
"""What `FillMissing` puts in a gap: the training median, the commonest value, or a constant."""


@declaration
class Categorify(RefusesFastai):
    """Number the levels of each categorical column from 1. A gap, or a level new to training, is 0."""


@declaration
class FillMissing(RefusesFastai):
    """Fill the gaps of continuous columns.

    With `add_col`, a column that has gaps in training gets a categorical partner, `<name>_na`, that marks
    them. `fill_vals` maps columns to their values under `FillStrategy.constant`; the others take 0.
    """

    fill_strategy: str = "median"
    add_col: bool = True
    fill_vals: Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        strategy = require_choice("fill_strategy", self.fill_strategy, tuple(vars(FillStrategy)))
        settle(self, add_col=require_flag("add_col", self.add_col))
        if self.fill_vals is None:
            return
        if not isinstance(self.fill_vals, Mapping):
            raise bad_value("fill_vals", self.fill_vals, "a dict from column to number")
        if strategy != FillStrategy.constant:
            raise DataError(
                "`fill_vals` is used only with fill_strategy=FillStrategy.constant. Pass that too."
            )
        values = {name: require_number(f"fill_vals[{name!r}]", each) for name, each in self.fill_vals.items()}
        settle(self, fill_vals=values)

    def _fill(self, present: Floats, constant: float) -> float:
        """What stands in for a gap. It may reorder `present`."""
        if self.fill_strategy == FillStrategy.constant:
            return constant
        if self.fill_strategy == FillStrategy.median:
            return float(np.median(present, overwrite_input=True))
        values, counts = np.unique(present, return_counts=True)
        return float(values[counts.argmax()])


@dataclass(frozen=True)
class Procs:
    """What a list of `procs` asks for. Their order does not matter: gaps are filled before scaling."""

    categorify: bool = True
    fill_missing: FillMissing | None = FillMissing()  # noqa: RUF009  It is frozen.
    normalize: bool = True

    @classmethod
    def of(cls, procs: Any) -> Self:
        if procs is None:
            return cls()
        found: dict[type, Any] = {}
        for given in one_or_many(procs):
            proc = given() if any(given is kind for kind in (Categorify, FillMissing, Normalize)) else given
            if type(proc) not in (Categorify, FillMissing, Normalize):
                raise bad_value(
                    "procs", given, "a list of this library's Categorify, FillMissing and Normalize"
                )
            if found.setdefault(type(proc), proc) is not proc:
                raise DataError(f"`procs` lists {type(proc).__name__} twice. Keep one.")
        if Normalize in found and found[Normalize] != Normalize():
            raise DataError(
                "In `procs`, Normalize takes its statistics from the training rows. Give it no arguments."
            )
        return cls(Categorify in found, found.get(FillMissing), Normalize in found)
