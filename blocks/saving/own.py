"""The user's own code. A file holds only its name, and `load` is handed the thing itself."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NoReturn

from blocks.core.errors import DataError, printable
from blocks.core.spec import Spec
from blocks.transforms.base import Transform
from blocks.transforms.functions import Function


class Need(StrEnum):
    """What a piece of the user's code is needed for, the most pressing first."""

    INPUTS = "inputs"
    ROWS = "rows"
    FOLDERS = "folders"
    LABELS = "labels"
    AUGMENTING = "augmenting"


_PURPOSES = {
    Need.INPUTS: "to prepare any input",
    Need.ROWS: "to read items like the training items, unless test_dl is given get_x=",
    Need.FOLDERS: "to list a folder",
    Need.LABELS: "for the targets",
    Need.AUGMENTING: "for augment=True",
}


@dataclass(frozen=True)
class Own:
    """One function, transform or block that a file could not hold."""

    name: str
    """Its key in `functions=`."""
    place: str
    """The argument that it was given in."""
    description: str
    need: Need


def how_to_supply(owns: Iterable[Own], file: str) -> str:
    """A line on each of `owns`, and the call that loads `file` with them."""
    owns = list(owns)
    lines = [f"  {own.description} in {own.place}, needed {_PURPOSES[own.need]}" for own in owns]
    entries = ", ".join(f"{own.name!r}: ..." for own in owns)
    call = f"Pass the same when loading: blocks.load({file!r}, functions={{{entries}}})"
    return "\n".join(map(printable, [*lines, call]))


@dataclass(frozen=True)
class Absent:
    """Takes the place of a function or a block that `load` was not given, and refuses when it is used."""

    own: Own
    file: str

    def __call__(self, *given: Any) -> NoReturn:
        raise DataError(
            f"This needs code that is not in the saved file:\n{how_to_supply([self.own], self.file)}"
        )

    # As a getter it is first asked for a whole column, so it refuses once and not for every row.
    _whole_column = encode = decode = __call__


@dataclass(frozen=True, eq=False)
class AbsentTransform(Function):
    """A transform that runs in training alone, and what validation does in its place."""

    in_validation: Transform | None

    @property
    def _name(self) -> str:
        return str(self.function.own.name)

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        if training:
            self.function()
        return self.in_validation
