"""A way to load a data set, which can be both carried out and printed, so that the two cannot differ."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

IMAGE_SIZE = 224
_LINE_WIDTH = 100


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
        return [*map(source, self.args), *(f"{name}={source(each)}" for name, each in self.keywords.items())]

    def imports(self) -> Iterator[str]:
        """The names from `blocks` that its source uses."""
        for each in (self.function, *self.args, *self.keywords.values()):
            if isinstance(each, Call):
                yield from each.imports()
            elif callable(each) and each.__module__.startswith("blocks."):
                yield source(each).partition(".")[0]


@dataclass(frozen=True)
class Companion:
    """A table that holds another split."""

    file: Path
    table: Any
    labelled: bool
    options: dict[str, Any]
    """What `pandas.read_csv` needs to read it, where `test_dl` could not tell by itself."""


@dataclass(frozen=True)
class Plan:
    kind: str
    """What the data was taken for, as in "a COCO set"."""
    call: Call
    """To a factory."""
    facts: dict[str, str] = field(default_factory=dict)
    """What was guessed or noticed on the way."""
    companions: dict[str, Companion] = field(default_factory=dict)

    def code(self, *, skips: bool, with_labels: bool) -> str:
        call = self.call.plus(on_error="skip") if skips else self.call
        lines = [f"dls = {source(call)}"]
        if len(lines[0]) > _LINE_WIDTH:
            lines = [f"dls = {source(call.function)}(", *(f"    {each}," for each in call.arguments), ")"]
        for split, each in self.companions.items():
            items = source(each.file)
            if each.options:
                items = f"pd.read_csv({', '.join(Call(None, each.file, **each.options).arguments)})"
            lines.append(
                f"{split} = dls.test_dl({items}{', with_labels=True' * (each.labelled and with_labels)})"
            )
        pandas = ["import pandas as pd"] * any(each.options for each in self.companions.values())
        return "\n".join(
            [*pandas, f"from blocks import {', '.join(sorted(set(call.imports())))}", "", *lines]
        )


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
