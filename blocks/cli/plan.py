"""A way to load a data set, and the Python that follows it."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, TypeVar

from blocks.api.findings import Finding
from blocks.cli.arguments import UsageError
from blocks.core.errors import listing
from blocks.core.types import one_or_many
from blocks.datablock import DataBlock
from blocks.factories.base import declaration_of
from blocks.factories.tags import TagDataLoaders
from blocks.factories.text import TextDataLoaders
from blocks.sources.names import split_named

Result = TypeVar("Result")

IMAGE_SIZE = 224
DRAWN = "drawn at random from the training data"
_LINE_WIDTH = 100
_NO_TOKENIZER = (
    '# For a pretrained model add tokenizer="<its name>", or it gets word ids that it never learnt.'
)


class Call:
    """`function(*args, **keywords)`, not yet made."""

    def __init__(self, function: Callable[..., Any], /, *args: object, **keywords: Any) -> None:
        self.function, self.args, self.keywords = function, args, keywords

    def run(self) -> object:
        return self._through(self.function)

    def declaration(self) -> tuple[DataBlock, object]:
        """What the factory would load."""
        return self._through(partial(declaration_of, self.function))

    def _through(self, function: Callable[..., Result]) -> Result:
        keywords = {name: _value(each) for name, each in self.keywords.items()}
        return function(*map(_value, self.args), **keywords)

    def plus(self, **keywords: object) -> "Call":
        return Call(self.function, *self.args, **self.keywords | keywords)

    @property
    def arguments(self) -> list[str]:
        return arguments(*self.args, **self.keywords)

    def imports(self) -> Iterator[str]:
        """The names from `blocks` that its source uses."""
        for each in chain.from_iterable(
            map(one_or_many, (self.function, *self.args, *self.keywords.values()))
        ):
            if isinstance(each, Call):
                yield from each.imports()
            elif callable(each) and hasattr(each, "__name__") and each.__module__.startswith("blocks."):
                yield source(each).partition(".")[0]


def arguments(*args: object, **keywords: object) -> list[str]:
    return [*map(source, args), *(f"{name}={source(each)}" for name, each in keywords.items())]


def source(value: object) -> str:
    """Python that gives `value`."""
    if isinstance(value, Call):
        return f"{source(value.function)}({', '.join(value.arguments)})"
    if isinstance(value, PurePath):
        return source(value.as_posix())
    if isinstance(value, list):
        return f"[{', '.join(map(source, value))}]"
    if isinstance(value, str) and value.isprintable():
        # For printable text, JSON's double quotes and escapes are Python's too.
        return json.dumps(value, ensure_ascii=False)
    name = getattr(value, "__name__", None) or repr(value)
    if owner := getattr(value, "__self__", None):
        return f"{owner.__name__}.{name}"
    return name


def _value(value: object) -> object:
    if type(value) is list:
        return list(map(_value, value))
    return value.run() if isinstance(value, Call) else value


@dataclass(frozen=True)
class SplitTable:
    """A table that holds another split."""

    table: object
    file: Path
    labelled: bool


@dataclass(frozen=True)
class Plan:
    kind: str
    """What the data was taken for, as in "boxes in COCO"."""
    call: Call
    """To a factory."""
    facts: dict[str, str] = field(default_factory=dict)
    """What was guessed or noticed on the way."""
    findings: Sequence[Finding] = ()
    """What only a look beside the loaded rows can show."""
    other_splits: dict[str, SplitTable] = field(default_factory=dict)

    def code(self, *, skips: bool, refused: Collection[str], storage: str | None = None) -> str:
        """`refused` names the other_splits that cannot be loaded with their labels. `storage` is Python."""
        skipping = {"on_error": "skip"} if skips else {}
        call = self.call.plus(**skipping)
        keys = [] if storage is None else ["storage_options=storage_options"]
        lines = [_assignment("dls", source(call.function), call.arguments + keys)]
        if (
            getattr(call.function, "__self__", None) in (TagDataLoaders, TextDataLoaders)
            and "tokenizer" not in call.keywords
        ):
            lines.insert(0, _NO_TOKENIZER)
        for split, each in self.other_splits.items():
            is_faulty = each.labelled and split in refused
            labels = {"with_labels": True} if each.labelled and not is_faulty else {}
            remark = "  # Add with_labels=True once its faults are corrected." * is_faulty
            lines.append(
                _assignment(split, "dls.test_dl", arguments(each.file, **labels, **skipping)) + remark
            )
        imports = [f"from blocks import {', '.join(sorted(set(call.imports())))}"]
        if storage is not None:
            lines.insert(0, f"storage_options = {storage}")
            imports[:0] = ["import json", "from pathlib import Path", ""] * storage.startswith("json")
        return "\n".join([*imports, "", *lines])


def _assignment(name: str, function: str, given: Sequence[str]) -> str:
    line = f"{name} = {function}({', '.join(given)})"
    if len(line) <= _LINE_WIDTH:
        return line
    return "\n".join([f"{name} = {function}(", *(f"    {each}," for each in given), ")"])


def files_by_split(files: Sequence[Path]) -> dict[str, Path]:
    """One file is the training set, whatever its name. Among several, the names have to tell."""
    if len(files) == 1:
        return {"train": files[0]}
    named = [
        (split_named(re.sub("(?<![a-z])dev(?![a-z])", "valid", file.name.lower())), file) for file in files
    ]
    splits = [split for split, _ in named if split]
    if "train" not in splits or len(set(splits)) < len(splits):
        names = listing(file.name for file in files) or "none of that kind"
        raise UsageError(f"Pass the file to check. The folder has {names}, and not one for each split.")
    return {split: file for split in ("train", "valid", "test") for own, file in named if own == split}
