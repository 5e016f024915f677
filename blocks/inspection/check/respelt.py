"""Notes the slips in class names that loading corrects without a word, since the data still holds them."""

from collections.abc import Iterator, Sequence
from typing import Any

from blocks.core.errors import counted, excerpt
from blocks.fields.cells import Cells
from blocks.fields.classes import Labels
from blocks.fields.spellings import meant
from blocks.fields.text import TAGS
from blocks.fields.tokens.tag_ids import read_tags
from blocks.inspection.check.subject import Survey


def note_respelt(survey: Survey) -> None:
    subject = survey.subject
    if (vocab := subject.encoder.vocabulary) is None:
        return
    kind, known = subject.encoder.specs[0].kind, set(map(str, vocab))
    written = dict.fromkeys(
        name for part in subject.parts for names in _names(part.cells, kind) for name in names
    )
    strangers = [name for name in written if isinstance(name, str) and name not in known]
    cases = [
        f"{excerpt(name)} is read as {excerpt(vocab[near[0]])}"
        for name, near in zip(strangers, meant(strangers, vocab), strict=True)
        if near
    ]
    if cases:
        headline = f"{counted(len(cases), 'spelling')} taken for another class name"
        survey.find("note", headline, cases, "If one is a class of its own, list all the classes in `vocab`.")


def _names(cells: Cells, kind: str) -> Iterator[Sequence[Any]]:
    if kind == TAGS:
        yield cells.once(read_tags).distinct
    yield from (each.levels.names for each in cells._derived.values() if isinstance(each, Labels))
