"""How numbers and gaps are spelt in the cells of a table."""

import re
from collections.abc import Iterable
from typing import Any

NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
COMMA_NUMBER = r"[+-]?(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]+)(?:,[0-9]+)?(?:[eE][+-]?[0-9]+)?"
"""A number where the decimal mark is a comma, and points may group the thousands."""
DRESSED_NUMBER = "[-+\u2212(]?[$€£¥]? ?[-+]?[.,]?[0-9][0-9.,' \xa0\u202f]*(?:[eE][+-]?[0-9]+)?[%$€£¥)]?"
"""What a person reads as a number, with any decimal mark, grouping, currency or percent sign."""
_MONTH = (
    r"(?i:jan(?:uary?|v|vier)?|feb(?:ruary?|rero)?|mar(?:ch|s|zo)?|apr(?:il)?|ma[yi]|mayo|jun[eio]?|jul[yi]?"
    r"|aug(?:ust)?|sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?|mär|märz|mrz|févr?|février"
    r"|avr|avril|juin|juil|juillet|août|déc|(?:sept|nov|déc)i?embre|oct[ou]bre|ene|enero|abr|abril|ju[nl]io"
    r"|ago|agosto|dic|diciembre)\.?"
)
_DAY, _YEAR = r"[0-3]?[0-9](?:st|nd|rd|th|\.)?", r"(?:[0-9]{2}){1,2}"
_FULL_DATES = (
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}",
    r"[0-9]{4}年[0-9]{1,2}月(?:[0-9]{1,2}日)?",
    rf"{_DAY}(?:[-/ ]| de )?{_MONTH}(?:[-/ ]|, | de )?{_YEAR}",
    rf"{_MONTH}[-/ ]{_DAY}(?:[-/ ]|, ?)(?:[0-9:]{{8}} (?:\S+ )?)?{_YEAR}",
    rf"[0-9]{{4}}[-/ ]{_MONTH}[-/ ]{_DAY}",
)
_PART_DATES = (
    rf"{_DAY}[- ]{_MONTH}",
    rf"{_MONTH}[-/ ](?:{_DAY}|{_YEAR})",
    r"(?:19|20)[0-9]{2}[-/](?:0[1-9]|1[0-2])",
    r"(?:0?[1-9]|1[0-2])/(?:19|20)[0-9]{2}",
)
_COMPACT_DATE = r"(?:19|20)[0-9]{2}[01][0-9][0-3][0-9][T _][0-9]{2}:?[0-9]{2}[0-9:.+Z-]*"
_WEEKDAY = r"(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
DATE = rf"(?:(?:{_WEEKDAY})?(?:{'|'.join(_FULL_DATES)})(?:,?[ T].*)?|{_COMPACT_DATE}|{'|'.join(_PART_DATES)})"
"""A day or a month, perhaps with a time. Arrow's regular expressions, which cannot look around, take it too."""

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
