"""A column of tags as numbers: reading, the vocabulary, and the faults that tags can have."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from blocks.core.checks import did_you_mean
from blocks.core.errors import DataError, counted, excerpt, listing, report
from blocks.core.types import Array
from blocks.core.vocab import Vocab
from blocks.fields.cells import Cells
from blocks.fields.classes import require_shared_class
from blocks.fields.tokens.columns import IGNORED
from blocks.fields.tokens.ragged import Coded
from blocks.fields.tokens.reading import read_rows
from blocks.sources.containers import is_missing
from blocks.sources.tag_schemes import OUTSIDE, inside_tag, tag_order, tag_parts
from blocks.sources.word_cells import tags_in

_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,18})(\.0*)?")
_MANY_ROWS = 20


def read_tags(cells: Cells) -> Coded:
    """Every row's tags, as stripped strings."""
    tags = Coded.of(read_rows(cells, tags_in, "have tags that cannot be read"))
    names = [str(tag).strip() if type(tag) is str or not is_missing(tag) else "" for tag in tags.distinct]
    is_blank = [not name for name in names]
    if len(rows := tags.rows_with(is_blank)):
        cells.refuse(
            rows,
            "have a blank among their tags",
            "Tag every word.",
            lambda row: cells.rows.at_word(row, tags.first_with(row, is_blank), excerpt(tags[row])),
        )
    return Coded(names, tags.codes)


def infer_vocab(cells: Cells, *, with_inside_tags: bool, max_vocab: int) -> Vocab:
    """The tags of all rows in their usual order; for whole numbers, all from 0 to the largest."""
    names = set(cells.once(read_tags).distinct)
    numerals = {name: _number(name) or 0 for name in filter(_WHOLE_NUMBER.fullmatch, names)}
    is_numbered = len(numerals) == len(names)
    names -= {name for name, number in numerals.items() if number == IGNORED}
    numbers = [number for number in numerals.values() if number != IGNORED]
    if with_inside_tags:
        names |= {inside_tag(name) for name in names}
    size = max(numbers, default=0) + 1 if is_numbered else len(names)
    if size > max_vocab:
        raise DataError(
            f"{cells.name} would have {size} different tags, and the limit is max_vocab={max_vocab}. "
            f"Check that this is the column of tags, or raise the limit with TagBlock(max_vocab={size})."
        )
    return Vocab(range(size) if is_numbered else sorted(names, key=tag_order))


def tag_ids(cells: Cells, vocab: Vocab) -> Array:
    """The number of every word's tag. A number that is not itself in `vocab` is a position in it."""
    tags = cells.once(read_tags)
    by_name = {str(tag): position for position, tag in enumerate(vocab)}
    has_numbers = any(_number(name) is not None for name in by_name)
    has_names = any(name in by_name for name in tags.distinct)

    def id_of(name: str) -> int | None:
        if name in by_name or (number := _number(name)) is None:
            return by_name.get(name)
        # Among named tags, a lone "0" is a mistyped "O" and no position.
        is_position = not has_numbers and not has_names and 0 <= number < len(vocab)
        return number if number == IGNORED or is_position else by_name.get(str(number))

    ids = [id_of(name) for name in tags.distinct]
    if unknown := [name for name, number in zip(tags.distinct, ids, strict=True) if number is None]:
        strangers, is_unknown = set(unknown), [number is None for number in ids]
        cells.refuse(
            tags.rows_with(is_unknown),
            f"have tags outside the vocabulary {listing(vocab)}",
            f"{did_you_mean(unknown[0], vocab)} Correct them, or list every tag in `vocab`.".lstrip(),
            lambda row: cells.rows.at_word(
                row,
                tags.first_with(row, is_unknown),
                listing(dict.fromkeys(name for name in tags[row] if name in strangers)),
            ),
        )
    numbers: Array = np.array(ids, np.min_scalar_type(min(IGNORED, -len(vocab))))[tags.codes.values]
    return numbers


def doubt_tags(cells: Cells, vocab: Vocab, ids: Array) -> None:
    """Warn, once for each kind, of what is legal but likely a slip. Refuse splits that share no tag."""
    _doubt_lone_words(cells)
    _doubt_spellings(cells, vocab)
    _doubt_openings(cells, vocab, ids)
    _check_splits(cells, vocab, ids)


def _number(name: str) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(name)
    return int(match[1]) if match else None


def _doubt_lone_words(cells: Cells) -> None:
    if len(cells) >= _MANY_ROWS and (cells.once(read_tags).codes.lengths == 1).all():
        cells.warn(
            f"{cells.name}: each of the {len(cells)} rows has one word, so a model would see no sentences. "
            "If a table has a row per word, give TagDataLoaders.from_csv or from_df the column of its sentence "
            "ids as sentence_col=. Without ids, and in a CoNLL file, leave a blank line after each sentence only."
        )


def _doubt_spellings(cells: Cells, vocab: Vocab) -> None:
    spellings: defaultdict[Any, list[str]] = defaultdict(list)
    for tag in vocab:
        if isinstance(tag, str):
            spellings[OUTSIDE if tag == "0" else tag.upper().replace("_", "-")].append(tag)
    if clashes := [names for names in spellings.values() if len(names) > 1]:
        headline = f"{cells.name}: some tags differ only in spelling, and are kept as different tags."
        cells.warn(report(headline, clashes, "If they mean the same, spell them alike.", listing))
    plain = [tag for tag in vocab if isinstance(tag, str) and not tag_parts(tag).prefix and tag != OUTSIDE]
    strays = [tag for tag in plain if not any(tag in names for names in clashes)]
    if strays and OUTSIDE in vocab and 2 * len(plain) < len(vocab):
        cells.warn(
            f"{cells.name}: most tags are O or have a prefix such as B-, but not {listing(strays)}. Each is "
            "kept as a tag of its own. If it is a slip or a row of column names, correct the data."
        )


def _doubt_openings(cells: Cells, vocab: Vocab, ids: Array) -> None:
    parts = [tag_parts(str(tag)) for tag in vocab]
    entities = {entity: number for number, (_, entity) in enumerate(parts)}

    def entity_of_each(*prefixes: str) -> Array:
        """Each word's entity if its tag has one of `prefixes`, else -1."""
        table = [entities[entity] if entity and prefix in prefixes else -1 for prefix, entity in parts]
        found: Array = np.array([*table, -1], np.int32)[np.maximum(ids, -1)]
        return found

    rows = cells.once(read_tags).codes
    inside, left_open = entity_of_each("I"), np.roll(entity_of_each("B", "I"), 1)
    left_open[rows.starts] = -1
    is_stray = (inside >= 0) & (inside != left_open)
    if not is_stray.any():
        return

    def describe(row: int) -> str:
        start = rows.starts[row]
        place = int(is_stray[start : start + rows.lengths[row]].argmax())
        return cells.describe(
            row, cells.rows.at_word(row, place, f"{vocab[ids[start + place]]} on word {place + 1}")
        )

    strays = rows.rows_with(is_stray).tolist()
    headline = f"{cells.name}: {len(strays)} of {len(cells)} rows have an I tag with no B tag before it."
    cells.warn(report(headline, strays, "They are kept as they are, which is right for IOB1.", describe))


def _check_splits(cells: Cells, vocab: Vocab, ids: Array) -> None:
    lengths = cells.once(read_tags).codes.lengths

    def tags_of(rows: Array) -> list[Any]:
        is_chosen = np.zeros(len(cells), bool)
        is_chosen[rows] = True
        return list(vocab[np.setdiff1d(ids[np.repeat(is_chosen, lengths)], [IGNORED])])

    seen = {split: tags_of(rows) for split, rows in cells.splits.items()}
    require_shared_class(cells, seen, "In CoNLL files, the tags must be in the same column of each.")
    taught, used = set(seen["train"]), set().union(*seen.values())
    if untrained := [tag for tag in vocab if tag in used and tag not in taught]:
        cells.warn(
            f"{cells.name}: {counted(len(untrained), 'tag')} of the vocabulary cannot be learnt, having no "
            f"training example: {listing(untrained)}. Add examples, or split the rows another way."
        )
