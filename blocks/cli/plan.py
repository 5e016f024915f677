"""A way to load a data set, and the Python that follows it."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from blocks.api.findings import Finding
from blocks.factories.tags import TagDataLoaders
from blocks.factories.text import TextDataLoaders


class Call:
    """`function(*args, **keywords)`, not yet made."""

    def __init__(self, function: Any, /, *args: Any, **keywords: Any) -> None:
        self.function, self.args, self.keywords = function, args, keywords

    def run(self, function: Any = None) -> Any:
        """Make the call, or the same call to another `function`."""
        keywords = {name: _value(each) for name, each in self.keywords.items()}
        return (function or self.function)(*map(_value, self.args), **keywords)

    def plus(self, **keywords: Any) -> "Call":
        return Call(self.function, *self.args, **self.keywords | keywords)

    @property
    def arguments(self) -> list[str]:
        return arguments(*self.args, **self.keywords)

    def imports(self) -> Iterator[str]:
        """The names from `blocks` that its source uses."""
        for each in (self.function, *self.args, *self.keywords.values()):
            if isinstance(each, Call):
                yield from each.imports()
            elif callable(each) and each.__module__.startswith("blocks."):
                yield source(each).partition(".")[0]


def arguments(*args: Any, **keywords: Any) -> list[str]:
    return [*map(source, args), *(f"{name}={source(each)}" for name, each in keywords.items())]


def source(value: Any) -> str:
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
    if owner := getattr(value, "__self__", None):
        return f"{owner.__name__}.{value.__name__}"
    return value.__name__ if callable(value) else repr(value)


def _value(value: Any) -> Any:
    return value.run() if isinstance(value, Call) else value


IMAGE_SIZE = 224
DRAWN = "drawn at random from the training data"
_LINE_WIDTH = 100
_NO_TOKENIZER = (
    '# For a pretrained model add tokenizer="<its name>", or it gets word ids that it never learnt.'
)


@dataclass(frozen=True)
class Companion:
    """A table that holds another split."""

    table: Any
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
    companions: dict[str, Companion] = field(default_factory=dict)

    def code(self, *, skips: bool, refused: Collection[str]) -> str:
        """`refused` names the companions that cannot be loaded with their labels."""
        skipping = {"on_error": "skip"} if skips else {}
        call = self.call.plus(**skipping)
        lines = [_assignment("dls", source(call.function), call.arguments)]
        if call.function.__self__ in (TagDataLoaders, TextDataLoaders) and "tokenizer" not in call.keywords:
            lines.insert(0, _NO_TOKENIZER)
        for split, each in self.companions.items():
            is_faulty = each.labelled and split in refused
            labels = {"with_labels": True} if each.labelled and not is_faulty else {}
            remark = "  # Add with_labels=True once its faults are corrected." * is_faulty
            lines.append(
                _assignment(split, "dls.test_dl", arguments(each.file, **labels, **skipping)) + remark
            )
        return "\n".join([f"from blocks import {', '.join(sorted(set(call.imports())))}", "", *lines])


def _assignment(name: str, function: str, given: Sequence[str]) -> str:
    line = f"{name} = {function}({', '.join(given)})"
    if len(line) <= _LINE_WIDTH:
        return line
    return "\n".join([f"{name} = {function}(", *(f"    {each}," for each in given), ")"])
