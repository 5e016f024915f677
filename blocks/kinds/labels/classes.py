"""The vocabulary of a column of classes: how it is given or inferred, and how labels are found in it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePath

import numpy as np

from blocks.api.cells import Cells
from blocks.core.checks import bad_value, did_you_mean
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.types import Array, Ints
from blocks.core.vocab import NA, Label, Vocab
from blocks.kinds.labels.levels import DIGITS, UNKNOWN, Levels, is_several, members, plain, spelling
from blocks.kinds.labels.spellings import Counts, Name, Spellings, folded, is_word, joined, meant, typed
from blocks.sources.cells import NUMBER

MAX_VOCAB = 1_000_000
FEW_CLASSES = 20
UNTAUGHT = "have a class with no training example"
_NUMERAL = re.compile(NUMBER)
_BETWEEN_LETTERS = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])")
_IN_A_FACTORY = (
    " A factory without `vocab` takes it in its `y_block`, as in y_block=CategoryBlock(vocab=[...])."
)
ADD_NA_FIX = f"count them as {NA} with the block's add_na=True (a factory takes the block as `y_block`)."


@dataclass(frozen=True, eq=False)
class Labels:
    """Every label of a column, one row after another."""

    levels: Levels
    counts: Ints | None = None
    """How many labels each row has, unless that is always one."""

    def of_rows(self, rows: Ints) -> list[Label]:
        """The distinct labels of some rows."""
        return self.levels.among(self.places_of(rows))

    def places_of(self, rows: Ints) -> Array:
        """An index of the labels of some rows."""
        if self.counts is None:
            return rows
        chosen = np.zeros(len(self.counts), bool)
        chosen[rows] = True
        return np.repeat(chosen, self.counts)

    def first_in_rows(self, places: Ints) -> dict[int, Label]:
        """By row, the first of the labels at some places."""
        rows = places if self.counts is None else np.searchsorted(self.counts.cumsum(), places, "right")
        rows, first = np.unique(rows, return_index=True)
        codes = self.levels.codes[places[first]].tolist()
        return {row: self.levels.names[code] for row, code in zip(rows.tolist(), codes, strict=True)}


def require_vocab(value: object, argument: str = "vocab") -> Vocab:
    """A user's `vocab`, in its own order."""
    if isinstance(value, set | frozenset | Mapping | str) or not (
        is_several(value) or isinstance(value, Sequence)
    ):
        raise bad_value(argument, value, "a list of class names, in the order of their numbers")
    given = members(value)
    names = [None if is_several(name) else plain(name) for name in given]
    if not names or None in names:
        raise bad_value(argument, value, "a list of class names, none of them blank")
    if twice := [name for name, count in Counter(map(spelling, names)).items() if count > 1]:
        raise DataError(f"`{argument}` lists {listing(twice)} more than once. Name each class once.")
    return Vocab(names)


def require_within_limit(name: str, count: int, max_vocab: int) -> None:
    if count > max_vocab:
        raise DataError(
            f"{name} has {count} distinct values, past the limit of {max_vocab}. If they are ids or "
            f"measurements, this is the wrong column or block; if they are classes, give the block "
            f"max_vocab={count}."
        )


def fit_vocab(
    cells: Cells, labels: Labels, given: Iterable[Label] | None, add_na: bool, max_vocab: int
) -> Vocab:
    """The given vocabulary, or the one that the labels imply: all of a target's, an input's in training."""
    levels = labels.levels
    if given is not None:
        names = list(given)
    elif levels.ordered:
        names = levels.names
    else:
        present = levels.names if cells.is_target else labels.of_rows(cells.train)
        require_within_limit(cells.name, len(present), max_vocab)
        _refuse_other_things(cells, levels)
        names = _inferred(cells, labels, present)
        if cells.is_target:
            _refuse_joined(cells, labels, names)
    return Vocab([NA, *names] if add_na and NA not in names else names)


def classes_in_order(
    cells: Cells,
    spellings: Spellings,
    present: Sequence[Name],
    of_rows: Callable[[Ints], list[Name]],
    counts: Counts[Name],
    in_order: Callable[[list[Name]], list[Name]],
) -> list[Name]:
    """One spelling of each class. Those that only the test split has come last, so that they move no id."""
    if not cells.is_target or "test" not in cells.splits:
        return in_order(spellings.usual(present, counts))
    taught = of_rows(np.concatenate([rows for split, rows in cells.splits.items() if split != "test"]))
    names, seen = spellings.usual(taught, counts), set(taught)
    rest = [name for name in present if name not in seen]
    near = meant(rest, names, spellings.fold)
    rest = [name for name, places in zip(rest, near, strict=True) if not places]
    return [*in_order(names), *in_order(spellings.usual(rest, counts))]


def vocab_argument(names: Sequence[Label]) -> str:
    return f"vocab={typed(names)}"


def refuse_unknown(cells: Cells, labels: Labels, places: Ints, vocab: Vocab) -> None:
    """Refuse the rows with a label that `places` does not find in `vocab`."""
    unknown = np.flatnonzero(places == UNKNOWN)
    if not len(unknown):
        return
    bad = labels.first_in_rows(unknown)
    example = next(iter(bad.values()))
    is_number = isinstance(example, int) and all(isinstance(name, str) for name in vocab)
    hint = "For numbered classes, let the getter give vocab[number]." if is_number else ""
    cells.refuse(
        list(bad),
        f"have a label that is not in the vocabulary ({listing(vocab)})",
        f"{hint or did_you_mean(example, vocab[:1000])} Correct them, list them in `vocab`, or "
        f"{ADD_NA_FIX}".lstrip(),
        lambda row: excerpt(bad[row]),
    )


def check_splits(cells: Cells, labels: Labels) -> None:
    """Refuse splits that share no class, and warn of classes that a model would never be taught."""
    if not cells.is_target or not cells.splits:
        return
    seen = {split: labels.of_rows(rows) for split, rows in cells.splits.items()}
    trained = seen["train"]
    taught = set(trained)
    others = [name for name in labels.levels.names if name not in taught]
    usual = {
        name: trained[near[0]] for name, near in zip(others, meant(others, trained), strict=True) if near
    }
    seen = {split: [usual.get(name, name) for name in names] for split, names in seen.items()}
    require_shared_class(cells, seen, "To predict a number, use RegressionBlock.")
    if untaught := [name for name in dict.fromkeys(chain(*seen.values())) if name not in taught]:
        cells.warn(
            f"{cells.name}: {counted(len(untaught), 'class', 'classes')} with no training example: "
            f"{listing(untaught)}. A model cannot learn these. Add examples, or use StratifiedSplitter.",
            UNTAUGHT,
        )


def require_shared_class(cells: Cells, seen: Mapping[str, Sequence[Label]], other_fix: str) -> None:
    """Refuse a split that has none of the training classes. `seen` holds the classes of each split."""
    taught = set(seen["train"])
    for split, names in seen.items():
        if names and taught.isdisjoint(names):
            raise DataError(
                f"{cells.name}: the train and {split} splits share no class. train has "
                f"{listing(seen['train'], 5)}; {split} has {listing(names, 5)}.\nCheck that the getter gives "
                "the class, that both splits spell it alike, and that the split does not follow the classes. "
                "With very few rows, StratifiedSplitter keeps each class in training, and valid_pct=0 every "
                f"row. {other_fix}"
            )


def _inferred(cells: Cells, labels: Labels, present: list[Label]) -> list[Label]:
    spellings = Spellings(
        cells.name, vocab_argument, lambda name: not cells.is_target and is_word(name), note=_IN_A_FACTORY
    )

    def counts() -> dict[Label, int]:
        return labels.levels.counts(labels.places_of(cells.train))

    return classes_in_order(cells, spellings, present, labels.of_rows, counts, labels.levels.in_order)


def _refuse_other_things(cells: Cells, levels: Levels) -> None:
    """Items that no getter turned into labels, and measurements, would each make a class of every row."""
    names = levels.names
    is_all_distinct = len(names) == len(levels.codes) > 1
    is_path = isinstance(cells[0], PurePath) and (cells.getter is None or is_all_distinct)
    if is_path or (cells.getter is None and cells.is_target and is_all_distinct):
        raise DataError(
            f"{cells.name} was given the items themselves, such as {excerpt(cells[0])}, so each would be a "
            "class. Say where the label is: get_y=parent_label for a folder's name, RegexLabeller for part "
            "of a file's name, ColReader for a column."
        )
    if not all(
        isinstance(name, float) or re.fullmatch(NUMBER, str(name).replace(",", ".")) for name in names
    ):
        return
    # A few folders named 0.5 and 1.5 are classes; cells of a file have no type to tell by.
    words_count = cells.rows.file is not None or len(names) > FEW_CLASSES
    for name in names:
        if isinstance(name, float) or (words_count and re.search(r"[.,][0-9]*[1-9]", str(name))):
            raise DataError(
                f"{cells.name}: the labels are continuous values, such as {excerpt(name)}. To predict a "
                "number use RegressionBlock (in a factory, y_block=RegressionBlock). If they really are "
                "classes, list them in `vocab`."
            )


def _refuse_joined(cells: Cells, labels: Labels, names: Sequence[Label]) -> None:
    levels = labels.levels
    marks = joined(names, lambda: levels.counts(slice(None)))
    marks |= {name: "," for name in names if isinstance(name, str) and name.startswith(("['", '["'))}
    if not marks:
        return
    bad = labels.first_in_rows(np.flatnonzero(levels.places_in(marks) >= 0))
    mark = marks[str(next(iter(bad.values())))]
    cells.refuse(
        list(bad),
        "have a label that joins several",
        f"If a row may have several, pass label_delim={mark!r} to the factory, or to the ColReader of a "
        "MultiCategoryBlock. If each is one class, list all the classes in `vocab`.",
        lambda row: excerpt(bad[row]),
    )


def matched(cells: Cells, levels: Levels, known: Sequence[Label], noun: str) -> Ints:
    """As `levels.places_in(known)`, but a spelling that `known` lacks finds the one name that it matches."""
    places = Levels(np.arange(len(levels.names)), levels.names).places_in(known)
    if any(map(_is_number, levels.names)) or ((places == UNKNOWN).any() and any(map(_is_number, known))):
        _match_numbers(cells, levels.names, known, places, noun)
    _match_spellings(cells, levels.names, known, places, noun)
    return levels.renumbered(places, len(known))


def _match_spellings(
    cells: Cells, names: Sequence[Label], known: Sequence[Label], places: Ints, noun: str
) -> None:
    unknown = np.flatnonzero(places == UNKNOWN).tolist()
    if all(_is_number(names[at]) for at in unknown) and all(map(_is_number, known)):
        return
    # Training keeps `not said` and `not_said` apart if it has both, so only new rows are matched more loosely.
    fold = folded if cells.splits else _loosely
    for index, near in zip(unknown, meant([names[at] for at in unknown], known, fold), strict=True):
        if len(near) > 1:
            raise DataError(
                f"{cells.name}: {excerpt(names[index])} could be any of {listing(known[at] for at in near)}, "
                f"which are different {noun}. Spell it as one of these."
            )
        places[index] = near[0] if near else UNKNOWN


def _match_numbers(
    cells: Cells, names: Sequence[Label], known: Sequence[Label], places: Ints, noun: str
) -> None:
    numbers: dict[Label | None, int] = {name: place for place, name in enumerate(known) if _is_number(name)}
    texts: dict[Label, list[int]] = defaultdict(list)
    for place, name in enumerate(known):
        if (value := _spelt_number(name)) is not None:
            texts[value].append(place)
    for index, name in enumerate(names):
        if not _is_number(name):
            if places[index] == UNKNOWN:
                places[index] = numbers.get(_spelt_number(name), UNKNOWN)
        # A file's cell shows how it was spelt, which a DataFrame's number no longer does.
        elif name in texts and name not in numbers and (places[index] == UNKNOWN or cells.rows.file is None):
            if len(texts[name]) > 1:
                raise DataError(
                    f"{cells.name}: the number {name} could be any of {listing(known[at] for at in texts[name])}, "
                    f"which are different {noun}. Give the values as text that is spelt in one of these ways, "
                    "as from pandas.read_csv(file, dtype=str)."
                )
            places[index] = texts[name][0]


def _is_number(name: object) -> bool:
    return type(name) in (int, float)


def _spelt_number(name: object) -> int | float | None:
    if not isinstance(name, str) or not _NUMERAL.fullmatch(name):
        return None
    return int(name) if DIGITS.fullmatch(name) else float(name)


def _loosely(name: str) -> str:
    """Without separators between letters, or the zeros that lead a code: `Not_said` is `not said`, `7` is `007`."""
    text = folded(name)
    return text.lstrip("0") or "0" if text.isdecimal() else _BETWEEN_LETTERS.sub("", text)
