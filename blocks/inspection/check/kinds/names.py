"""Class names that are probably one name, spelt in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

_SHORTEST_WORD = 3
_SHORTEST_TYPO = 4
_LONGEST_TYPO = 60
_SLIP_SHARE = 0.2
# Only between letters: `1.5` is not `15`, and `A-` is not `A`.
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|[.\s]+$")
_PLURAL = re.compile(r"(?<=[^\W\d_]{3})s$")


def look_alikes(names: Sequence[str], counts: Sequence[int]) -> list[list[int]]:
    """Groups of positions in `names`, each with its commonest first."""
    by_form = defaultdict(list)
    for place in sorted(range(len(names)), key=lambda each: -counts[each]):
        by_form[folded(names[place])].append(place)
    # Two names that are one slip apart are the same once each has lost at most one letter.
    by_rest = defaultdict(set)
    for form, (place, *_) in by_form.items():
        if _SHORTEST_TYPO <= len(form) <= _LONGEST_TYPO and form.isalpha():
            for gap in range(1, len(form) + 1):
                by_rest[form[:gap] + form[gap + 1 :]].add(place)
    slips = set()
    for places in by_rest.values():
        usual = max(places, key=counts.__getitem__)
        slips |= {(usual, place) for place in places if _is_rare(counts[place], counts[usual])}
    return [*(group for group in by_form.values() if len(group) > 1), *map(list, sorted(slips))]


def misspelt(group: Sequence[int], names: Sequence[str], counts: Sequence[int]) -> list[int]:
    """Those of some look-alikes that leave no doubt: rare, and the same word as the commonest.

    `horse` and `house` are different words, and so may `a` and `A` be.
    """
    usual, *others = group
    form = folded(names[usual])
    same = (each for each in others if folded(names[each]) == form and len(form) >= _SHORTEST_WORD)
    return [each for each in same if _is_rare(counts[each], counts[usual])]


def _is_rare(count: int, usual: int) -> bool:
    return 0 < count <= _SLIP_SHARE * usual


def folded(name: str) -> str:
    """Without case, accents, separators, a plural's s or a last full stop."""
    visible = (letter for letter in unicodedata.normalize("NFKD", name) if not _is_slight(letter))
    return _PLURAL.sub("", _SEPARATORS.sub("", "".join(visible))).casefold()


def _is_slight(letter: str) -> bool:
    """An accent of the Latin script, or a character that takes no room."""
    return "\u0300" <= letter <= "\u036f" or unicodedata.category(letter) == "Cf"
