"""Calls that can be both made and printed, so that the two cannot differ."""

import json
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any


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
