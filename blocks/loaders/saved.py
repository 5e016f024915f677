"""`blocks.load`: loaders from a saved file, without their data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from blocks.core.checks import bad_value
from blocks.core.strict import strict
from blocks.core.types import FilePath
from blocks.io.files import require_path
from blocks.loaders.fitted import FittedLoaders
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.saving.container import from_document, read, to_document
from blocks.pipeline.saving.packing import Packing, is_ours
from blocks.pipeline.saving.unpacking import unpack

_EXPORT = Path("export.pkl")


@strict
def load(file: FilePath, *, functions: Mapping[str, Any] | None = None) -> "SavedLoaders":
    """What `dls.save(file)` wrote, ready for `test_dl`. Loading runs no code from the file.

    `functions` supplies your own functions, transforms and blocks, under the names that `save` gave them.
    """
    if not isinstance(functions, Mapping | None):
        raise bad_value("functions", functions, 'a dict by name, such as {"sharpen": sharpen}')
    path = require_path("file", file)
    return SavedLoaders(read(path), dict(functions or {}), path)


def _unpickle(document: bytes, functions: dict[str, Any]) -> "SavedLoaders":
    """All of ours that a pickle such as fastai's export names, so its name and arguments are for good."""
    return SavedLoaders(from_document(document, _EXPORT), functions, _EXPORT)


# As `blocks._unpickle` it outlasts any move of this module.
_unpickle.__module__ = "blocks"


class SavedLoaders(FittedLoaders):
    """Prepares new inputs with `test_dl`, just as the loaders that were saved. It has no splits."""

    def __init__(self, content: Any, functions: dict[str, Any], file: Path) -> None:
        self._made_from = (content, functions)
        self._fitted, self._options = unpack(content, functions, file)

    def __repr__(self) -> str:
        return f"SavedLoaders({', '.join(self._pipeline.names)})"

    def __reduce__(self) -> tuple[Any, ...]:
        content, functions = self._made_from
        return _unpickle, (to_document(content), functions)

    @classmethod
    def _of(cls, packing: Packing) -> Self:
        functions = {name: each for name, each in packing.functions.items() if not is_ours(each)}
        return cls(packing.content, functions, _EXPORT)

    @property
    def _pipeline(self) -> Pipeline:
        return self._fitted
