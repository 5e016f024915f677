"""The vocabulary of a column of classes: how it is given or inferred, and what is checked about it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import PurePath
from typing import Any

import numpy as np

from blocks.core.checks import bad_value, did_you_mean
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.types import Ints
from blocks.core.vocab import NA, Vocab
from blocks.fields.cells import Cells
from blocks.fields.levels import UNKNOWN, Levels, is_several, members, plain, spelling
from blocks.sources.numerals import NUMBER

MAX_VOCAB = 1_000_000
FEW_CLASSES = 20
ADD_NA_FIX = f"count them as {NA} with the block's add_na=True (a factory takes the block as `y_block`)."


@dataclass(frozen=True, eq=False)
class Labels:
    """Every label of a column, one row after another."""

    levels: Levels
    counts: Ints | None = None
    """How many labels each row has, unless that is always one."""

    def of_rows(self, rows: Ints) -> list[Any]:
        """The distinct labels of some rows."""
        if self.counts is None:
            return self.levels.among(rows)
        chosen = np.zeros(len(self.counts), bool)
        chosen[rows] = True
        return self.levels.among(np.repeat(chosen, self.counts))


def require_vocab(value: Any) -> Vocab:
    """A user's `vocab`, in its own order."""
    if isinstance(value, set | frozenset | Mapping | str) or not (
        is_several(value) or isinstance(value, Sequence)
    ):
        raise bad_value("vocab", value, "a list of class names, in the order of their numbers")
    given = members(value)
    names = [None if is_several(name) else plain(name) for name in given]
    if not names or None in names:
        raise bad_value("vocab", value, "a list of class names, none of them blank")
    if twice := [name for name, count in Counter(map(spelling, names)).items() if count > 1]:
        raise DataError(f"`vocab` lists {listing(twice)} more than once. Name each class once.")
    return Vocab(names)


def require_within_limit(name: str, count: int, max_vocab: int) -> None:
    if count > max_vocab:
        raise DataError(
            f"{name} has {count} distinct values, past the limit of {max_vocab}. If they are ids or "
            f"measurements, this is the wrong column or block; if they are classes, give the block "
            f"max_vocab={count}."
        )


def fit_vocab(cells: Cells, labels: Labels, given: Vocab | None, add_na: bool, max_vocab: int) -> Vocab:
    """The given vocabulary, or the one that the labels imply: all of a target's, an input's in training."""
    levels = labels.levels
    if given is not None:
        names = list(given)
    elif levels.ordered:
        names = levels.names
    else:
        names = levels.names if cells.is_target else labels.of_rows(cells.train)
        require_within_limit(cells.name, len(names), max_vocab)
        _refuse_other_things(cells, levels)
        names = levels.in_order(names)
        warn_of_lookalikes(cells, names, "classes")
        if labels.counts is None and cells.is_target:
            _warn_of_joined(cells, names)
    return Vocab([NA, *names] if add_na and NA not in names else names)


def refuse_unknown(cells: Cells, labels: Labels, places: Ints, vocab: Vocab) -> None:
    """Refuse the rows with a label that `places` does not find in `vocab`."""
    unknown = np.flatnonzero(places == UNKNOWN)
    if not len(unknown):
        return
    rows = unknown if labels.counts is None else np.searchsorted(labels.counts.cumsum(), unknown, "right")
    bad, first = np.unique(rows, return_index=True)

    def detail(row: int) -> str:
        return excerpt(labels.levels.names[labels.levels.codes[unknown[first[bad.searchsorted(row)]]]])

    example = labels.levels.names[labels.levels.codes[unknown[0]]]
    is_number = isinstance(example, int) and all(isinstance(name, str) for name in vocab)
    hint = "For numbered classes, let the getter give vocab[number]." if is_number else ""
    cells.refuse(
        bad,
        f"have a label that is not in the vocabulary ({listing(vocab)})",
        f"{hint or did_you_mean(example, vocab[:1000])} Correct them, list them in `vocab`, or "
        f"{ADD_NA_FIX}".lstrip(),
        detail,
    )


def check_splits(cells: Cells, labels: Labels) -> None:
    """Refuse splits that share no class, and warn of classes that a model would never be taught."""
    if not cells.is_target or not cells.splits:
        return
    seen = {split: labels.of_rows(rows) for split, rows in cells.splits.items()}
    require_shared_class(cells, seen, "To predict a number, use RegressionBlock.")
    taught = set(seen["train"])
    if untaught := [name for name in labels.levels.among(slice(None)) if name not in taught]:
        cells.warn(
            f"{cells.name}: {counted(len(untaught), 'class', 'classes')} with no training example: "
            f"{listing(untaught)}. A model cannot learn these. Add examples, or use StratifiedSplitter."
        )


def require_shared_class(cells: Cells, seen: Mapping[str, Sequence[Any]], other_fix: str) -> None:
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


def _warn_of_joined(cells: Cells, names: Sequence[Any]) -> None:
    """A class whose name lists other classes is likelier to be several labels."""
    known = set(map(str, names))
    texts = [name for name in names if isinstance(name, str)]
    joined = (
        (name, mark)
        for mark in ";|"
        for name in texts
        if mark in name and known.intersection(part.strip() for part in name.split(mark))
    )
    printed = ((name, ",") for name in texts if name.startswith(("['", '["')))
    for name, mark in islice(chain(joined, printed), 1):
        cells.warn(
            f"{cells.name}: {excerpt(name)} is taken as one class. If it is several, pass "
            f"label_delim={mark!r} to the factory, or to the ColReader of a MultiCategoryBlock."
        )


def warn_of_lookalikes(cells: Cells, names: Sequence[Any], noun: str) -> None:
    alike = defaultdict(list)
    for name in names:
        alike[unicodedata.normalize("NFKC", str(name)).casefold().removesuffix(".")].append(name)
    if groups := [group for group in alike.values() if len(group) > 1]:
        is_case = all(len({str(name).casefold() for name in group}) == 1 for group in groups)
        cells.warn(
            f"{cells.name}: some {noun} differ only in letter case{'' if is_case else ', width or a final period'}: "
            f"{listing(chain(*groups))}. They are kept apart. If they are the same, spell them alike, "
            "as with str.lower."
        )
