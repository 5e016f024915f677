"""A way to load a data set, and the Python that follows it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blocks.cli.calls import Call, arguments, source
from blocks.factories.tags import TagDataLoaders
from blocks.factories.text import TextDataLoaders
from blocks.inspection.check.findings import Finding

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
