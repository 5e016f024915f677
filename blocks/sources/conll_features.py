"""Tags that stand among other features, as in CoNLL-U's last column: `SpaceAfter=No|name=B-PER`."""

from collections.abc import Collection

from blocks.core.errors import DataError, listing
from blocks.sources.tag_schemes import OUTSIDE, tag_parts

NOTHING = "_"


def tags_among_features(cells: Collection[str], tag_col: int | str | None) -> dict[str, str] | None:
    """The tag that each of a column's distinct `cells` holds, or `None` if the cells are the tags.

    A `tag_col` that is a string names the feature. A word without that feature is outside every entity.
    """
    is_named = isinstance(tag_col, str)
    if not is_named and 2 * sum("=" in cell[1:-1] or cell == NOTHING for cell in cells) <= len(cells):
        return None
    features = {cell: dict(part.split("=", 1) for part in cell.split("|") if "=" in part) for cell in cells}
    values: dict[str, set[str]] = {}
    for each in features.values():
        for name, value in each.items():
            values.setdefault(name, set()).add(value)
    names = sorted(
        name for name, found in values.items() if (name == tag_col if is_named else _are_tags(found))
    )
    if len(names) == 1:
        return {cell: each.get(names[0], OUTSIDE) for cell, each in features.items()}
    if names:
        raise DataError(
            f"The features {listing(names)} each hold tags. Name one, as in tag_col={names[0]!r}."
        )
    if is_named:
        raise DataError(
            f"tag_col={tag_col!r} names no feature of the last column, which has {listing(sorted(values)) or 'none'}. "
            "Pass a feature's name, or the position of a column, counted from 0."
        )
    if tag_col is None:
        raise DataError(
            f"The last column holds no tags, but {listing(sorted(cells), 3)}. Pass the position of the tags, "
            "counted from 0: tag_col=3 for CoNLL-U's parts of speech."
        )
    return None


def _are_tags(values: Collection[str]) -> bool:
    # A lemma or a gloss may be "I" or start with "S-", but then most others are no tags.
    return 2 * sum(all(tag_parts(value)) or value == OUTSIDE for value in values) > len(values)
