"""How numbers and gaps are spelt in the cells of a table."""

import re
from collections.abc import Iterable
from typing import Any

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
COMMA_NUMBER = r"[+-]?(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]+)(?:,[0-9]+)?(?:[eE][+-]?[0-9]+)?"
"""A number where the decimal mark is a comma, and points may group the thousands."""
DRESSED_NUMBER = "[-+\u2212(]?[$€£¥]? ?[-+]?[.,]?[0-9][0-9.,' \xa0\u202f]*(?:[eE][+-]?[0-9]+)?[%$€£¥)]?"
"""What a person reads as a number, with any decimal mark, grouping, currency or percent sign."""
DATE = r"(?:[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4})(?:[ T].*)?"

GAP_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
"""What programs write, in any letter case, for a missing number. As labels these are ordinary words."""

_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")
_UNDER_A_THOUSAND = re.compile(r"[+-]?[0-9]{1,3}(?:\.[0-9]+)?")


def groups_thousands(column: Iterable[Any]) -> bool:
    """Whether a column's commas stand before three digits each, and only its small numbers have none."""
    has_commas = has_small = False
    for cell in (cell.strip() for cell in column if isinstance(cell, str)):
        if "," in cell and not _GROUPED.fullmatch(cell):
            return False
        has_commas = has_commas or "," in cell
        has_small = has_small or _UNDER_A_THOUSAND.fullmatch(cell) is not None
    return has_commas and has_small
