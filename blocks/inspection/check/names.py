"""Class names that are probably one name, spelt in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

_SHORTEST_TYPO = 4
_LONGEST_TYPO = 60
_TYPO_SHARE = 0.2
# Only between letters: `1.5` is not `15`, and `A-` is not `A`.
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|[.\s]+$")
_PLURAL = re.compile(r"(?<=[^\W\d_]{3})s$")


def look_alikes(names: Sequence[str], counts: Sequence[int]) -> list[list[int]]:
    """Groups of positions in `names`. A clash of letter case alone is left to the block, which warns of it."""
    by_form = defaultdict(list)
    for place, name in enumerate(names):
        by_form[_folded(name)].append(place)
    groups = [group for group in by_form.values() if len({names[place].casefold() for place in group}) > 1]
    # Two names that are one slip apart are the same once each has lost at most one letter.
    by_rest = defaultdict(set)
    for form, (place, *_) in by_form.items():
        if _SHORTEST_TYPO <= len(form) <= _LONGEST_TYPO and form.isalpha():
            for gap in range(1, len(form) + 1):
                by_rest[form[:gap] + form[gap + 1 :]].add(place)
    slips = set()
    for places in by_rest.values():
        usual = max(places, key=counts.__getitem__)
        slips |= {(usual, place) for place in places if 0 < counts[place] <= _TYPO_SHARE * counts[usual]}
    return [*groups, *map(list, sorted(slips))]


def _folded(name: str) -> str:
    visible = (letter for letter in unicodedata.normalize("NFKD", name) if not _is_slight(letter))
    return _PLURAL.sub("", _SEPARATORS.sub("", "".join(visible))).casefold()


def _is_slight(letter: str) -> bool:
    """An accent of the Latin script, or a character that takes no room."""
    return "\u0300" <= letter <= "\u036f" or unicodedata.category(letter) == "Cf"
