"""A way to load a data set, and the Python that follows it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blocks.cli.calls import Call, Prepared, arguments, source
from blocks.inspection.check.findings import Finding

IMAGE_SIZE = 224
DRAWN = "drawn at random from the training data"
_LINE_WIDTH = 100


@dataclass(frozen=True)
class Companion:
    """A table that holds another split."""

    table: Any
    items: Path | Prepared
    """What `test_dl` is given."""
    labelled: bool
    has_faulty_labels: bool = False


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
        for split, each in self.companions.items():
            is_faulty = each.has_faulty_labels or (each.labelled and split in refused)
            labels = {"with_labels": True} if each.labelled and not is_faulty else {}
            remark = "  # Add with_labels=True once its faults are corrected." * is_faulty
            lines.append(
                _assignment(split, "dls.test_dl", arguments(each.items, **labels, **skipping)) + remark
            )
        given = (*call.args, *(each.items for each in self.companions.values()))
        prepared = [each for each in given if isinstance(each, Prepared)]
        imports = ["import pandas as pd"] * bool(prepared)
        imports.append(f"from blocks import {', '.join(sorted(set(call.imports())))}")
        definitions = dict.fromkeys(each.definition for each in prepared if each.definition)
        return "\n\n".join(["\n".join(imports), *definitions, "\n".join(lines)])


def _assignment(name: str, function: str, given: Sequence[str]) -> str:
    line = f"{name} = {function}({', '.join(given)})"
    if len(line) <= _LINE_WIDTH:
        return line
    return "\n".join([f"{name} = {function}(", *(f"    {each}," for each in given), ")"])
