"""What a tag means in the BIO family of schemes: IOB1, IOB2, BIOES, BILOU and BMES."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

OUTSIDE = "O"
# In the order in which a vocabulary lists them.
PREFIXES = "BIMELSU"
OPENING = frozenset("BSU")
CLOSING = frozenset("ELSU")

_PREFIXED = re.compile(rf"([{PREFIXES}])[-_](.+)|([BI])", re.DOTALL)


class TagParts(NamedTuple):
    """`B-PER` is ("B", "PER"). A plain tag such as `NOUN` has no prefix, and a bare `B` no entity."""

    prefix: str
    entity: str


def tag_parts(tag: str) -> TagParts:
    match = _PREFIXED.fullmatch(tag)
    return TagParts(match[1] or match[3], match[2] or "") if match else TagParts("", tag)


def are_entity_tags(tags: Iterable[str]) -> bool:
    """Whether all but a few slips are `O` or have a prefix. `_` is how some files write `O`."""
    counts = Counter(tags)
    fitting = sum(count for tag, count in counts.items() if tag in (OUTSIDE, "_") or tag_parts(tag).prefix)
    return fitting > 0.9 * counts.total()


def inside_tag(tag: str) -> str:
    """`I-X` for `B-X`; any other tag as it is."""
    return f"I{tag[1:]}" if tag_parts(tag).prefix == "B" else tag


def tag_order(tag: str) -> tuple[bool, str, int, str]:
    """The key that sorts `O` first, then by entity, B before I."""
    prefix, entity = tag_parts(tag)
    return tag != OUTSIDE, entity, PREFIXES.find(prefix), tag
