"""Slips in the spelling of a class, a tag or a level, and which name each stands for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from blocks.core.errors import DataError, counted, excerpt, report
from blocks.core.vocab import Label

Fold = Callable[[str], str]
Name = TypeVar("Name", bound=Label)
Counts = Callable[[], Mapping[Name, int]]
"""Tells how often each name occurs. It is called only if some are in doubt, since it reads every row."""

SEPARATORS = ";|,"
"""Marks that stand between labels, and hardly ever within one."""
_CONNECTIVES = ("/", "+", "&", " and ", " or ", "\n", "\t", "\u3001", "\uff0c", "\uff1b", " ")
_FEW_NAMES = 20
_SLIP_SHARE = 0.2
_JOINED_SHARE = 0.1
_LETTERS_OF_A_WORD = 3
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u3164\ufe00-\ufe0f\uffa0]")
_STOPS = (".", "\u3002")
_QUOTES = "\"'\u201c\u201d"
_STRAY_MARKS = f".!,{_QUOTES}"


def visible(name: str) -> str:
    """`name` as it looks: without characters that take no room, at the usual width, and singly spaced."""
    if not (name.isascii() and name.isprintable()):
        name = unicodedata.normalize("NFC", "".join(map(_seen, name)))
    return " ".join(name.split())


def folded(name: str) -> str:
    """What the spellings of one name share."""
    name = _unstopped(name)
    if name[-1:] in _STRAY_MARKS:
        bare = name.rstrip(_STRAY_MARKS).lstrip(_QUOTES)
        # After a letter or a code, as in `O,` or `5'`, a mark is part of the name.
        name = bare if bare[-1:].isalpha() and _has_letters_of_a_word(bare) else name
    return name.casefold()


@dataclass(frozen=True)
class Spellings:
    """Decides which of a column's names are one."""

    subject: str
    """How a message names the column."""
    settle: Callable[[Sequence[Label]], str]
    """The argument that lists some names, as the user would type it."""
    is_sure: Callable[[str], bool] = lambda name: False
    """Whether a name's other spellings mean the same however common they are."""
    fold: Fold = folded
    note: str = ""
    """What else the refusal has to say of the argument."""

    def usual(self, names: Iterable[Name], counts: Counts[Name]) -> list[Name]:
        """`names` without those that are another's slip, or a refusal."""
        names = list(names)
        keys = [self.fold(str(name)) for name in names] if str in set(map(type, names)) else []
        if len(set(keys)) == len(keys):
            return names
        groups, count = defaultdict(list), Counter({str(name): times for name, times in counts().items()})
        for key, name in zip(keys, names, strict=True):
            groups[key].append(str(name))
        clashes = [
            sorted(group, key=lambda name: (-count[name], len(name), name))
            for group in groups.values()
            if len(group) > 1
        ]
        slips = {name for group in clashes for name in set(group) - {_neatest(group)}}
        kept = [name for name in names if str(name) not in slips]
        if unclear := [group for group in clashes if not self._are_one(group, count)]:
            raise self._refusal(unclear, count, kept)
        return kept

    def _are_one(self, group: Sequence[str], count: Counter[str]) -> bool:
        # A stop after a lone letter may be part of a code.
        looks: Counter[str] = Counter()
        for name in group:
            bare = _unstopped(name)
            looks[visible(name) if len(bare) == 1 and bare.swapcase() != bare else bare] += count[name]
        (usual, most), *others = looks.most_common()
        if not others or self.is_sure(usual):
            return True
        # Capitals are rare among letters too, so being rare only tells against a word.
        return is_word(usual) and all(_is_rare(each, most, _SLIP_SHARE) for _, each in others)

    def _refusal(self, groups: list[list[str]], count: Counter[str], kept: Sequence[Label]) -> DataError:
        apart = sorted({*kept, *chain(*groups)}, key=str)
        return DataError(
            report(
                f"{self.subject}: some names differ only in spelling, and may or may not mean the same.",
                groups,
                f"List the true ones: {self.settle(apart)} keeps them apart, and "
                f"{self.settle(sorted(kept, key=str))} takes each other spelling for the one that it matches."
                f"{self.note}",
                lambda group: " and ".join(
                    f"{excerpt(name)} ({counted(count[name], 'time')} in training)" for name in group
                ),
            )
        )


def is_word(name: str) -> bool:
    """Whether letter case is unlikely to matter, as it does in `A`, the genotype `Aa` or the unit `mW`."""
    key = folded(name)
    return key in ("no", "ok") or _has_letters_of_a_word(key)


def meant(names: Sequence[object], known: Sequence[object], fold: Fold = folded) -> list[list[int]]:
    """For each of `names`, the places in `known` of those that it spells most nearly."""
    keys = [fold(str(name)) for name in names]
    places: dict[str, list[int]] = {key: [] for key in keys}
    for place, text in enumerate(map(str, known if keys else ())):
        if (key := fold(text)) in places:
            places[key].append(place)

    def nearest(name: str, near: list[int]) -> list[int]:
        for finer in (folded, _unstopped, visible) if len(near) > 1 else ():
            near = [place for place in near if finer(str(known[place])) == finer(name)] or near
        return near

    return [nearest(str(name), places[key]) for name, key in zip(names, keys, strict=True)]


def joined(names: Sequence[Name], counts: Counts[Name], separators: str = SEPARATORS) -> dict[str, str]:
    """The names that list others, each with the mark that parts them.

    `rock/pop` may be a class beside `rock` and `pop`, so any mark but the `separators` counts only in a rare name.
    """
    texts = [name for name in names if isinstance(name, str)]
    everything = "\0".join(texts)
    # Among many classes, some `baseball bat` is always beside a `baseball` and a `bat`.
    marks = [
        mark
        for mark in (*SEPARATORS, *_CONNECTIVES)
        if mark in everything and (mark != " " or len(texts) <= _FEW_NAMES)
    ]
    if not marks:
        return {}
    count = counts()
    known = {folded(name): count.get(name, 0) for name in texts}
    found: dict[str, str] = {}
    for mark in marks:
        for name in (name for name in texts if mark in name and name not in found):
            parts = [known.get(folded(part)) for part in name.split(mark)]
            present = [part for part in parts if part is not None]
            if mark in separators:
                is_joined = len(present) == len(parts) or (bool(present) and mark != ",")
            else:
                is_whole = len(present) == len(parts)
                is_joined = is_whole and _is_rare(count.get(name, 0), min(present), _JOINED_SHARE)
            if is_joined:
                found[name] = mark
    return found


def typed(names: Sequence[object], most: int = 10) -> str:
    """A list as one would type it, cut short if it is long."""
    return f"[{', '.join([*map(repr, names[:most]), *['...'] * (len(names) > most)])}]"


def _has_letters_of_a_word(name: str) -> bool:
    return len(set(filter(str.isalpha, name.casefold()))) >= _LETTERS_OF_A_WORD


def _is_rare(count: int, usual: int, share: float) -> bool:
    return count <= share * usual or count == 1 < usual


def _neatest(group: Sequence[str]) -> str:
    """The commonest spelling, or one that looks the same and hides nothing."""
    return visible(group[0]) if visible(group[0]) in group else group[0]


def _unstopped(name: str) -> str:
    if not (name := visible(name)).endswith(_STOPS):
        return name
    rest = name[:-1].rstrip()
    # `$.` and `...` are tags of their own.
    return rest if any(map(str.isalnum, rest)) and not rest.endswith(_STOPS) else name


def _seen(letter: str) -> str:
    if letter.isspace():
        return " "
    if unicodedata.category(letter) in ("Cc", "Cf") or _INVISIBLE.match(letter):
        return ""
    # The rest of NFKC would make one class of `x²` and `x2`.
    is_resized = unicodedata.decomposition(letter).startswith(("<wide>", "<narrow>"))
    return unicodedata.normalize("NFKC", letter) if is_resized else letter
