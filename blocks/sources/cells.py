"""What the text of a cell spells: a number, a date, a column's name, a list of words or labels, or a tag.

Tags are those of the BIO family of schemes: IOB1, IOB2, BIOES, BILOU and BMES.
"""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from blocks.core.errors import DataError, excerpt
from blocks.core.types import is_list
from blocks.sources.containers import is_missing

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


def groups_thousands(column: Iterable[object]) -> bool:
    """Whether a column's commas stand before three digits each, and only its small numbers have none."""
    has_commas = has_small = False
    for cell in (cell.strip() for cell in column if isinstance(cell, str)):
        if "," in cell and not _GROUPED.fullmatch(cell):
            return False
        has_commas = has_commas or "," in cell
        has_small = has_small or _UNDER_A_THOUSAND.fullmatch(cell) is not None
    return has_commas and has_small


_SHAPES = {
    "number": re.compile(f"{DRESSED_NUMBER}|{DATE}"),
    "file": re.compile(r".+\.(?:jpe?g|png|gif|bmp|tiff?|webp|npy|txt|csv|wav|dcm)", re.IGNORECASE),
    "tags": re.compile(r"(?:(?:O|[BIESLU][-_]\S+)(?:\s+|$))+"),
    "list": re.compile(r"""\[\s*['"0-9-].*\]""", re.DOTALL),
}
_ONLY_NAME = re.compile(
    r"(?:(?:image|img|file|class|ner|pos)[ _-]?)?(?:id|fname|path|label|class|category|target|sentiment|split"
    r"|is_valid)s?|(?:image|img|file|class)[ _-]?names?|(?:ner|pos)[ _-]?tags?|\w+ #",
    re.IGNORECASE,
)
_USUAL_NAME = re.compile(
    rf"{_ONLY_NAME.pattern}|(?:(?:image|img)[ _-]?)?(?:name|file|image|img|tag|text|sentence|token|word|content"
    r"|review)s?",
    re.IGNORECASE,
)
_NAME_ENDING = re.compile(
    rf"(?:(?<![a-z])|(?-i:(?=[A-Z][a-z])))(?:{_USUAL_NAME.pattern}|(?:utterance|intent|question|answer|query"
    r"|comment|message|sms|email|tweet|post|news|article|abstract|summary|document|statement|feedback|title"
    r"|headline|body|description|phrase|prompt|response|input|output|source|premise|hypothesis|url|photo|topic"
    r"|section|genre|type|kind|group|status|rating|score|mood|emotion|author|language|species|breed|diagnosis"
    r"|completion|instruction|context|chosen|rejected|conversation|passage|caption|transcript|translation|span"
    r"|slot|x|y|texte|texto|testo|текст|метка|文本|标签|类别|テキスト|ラベル)s?)[0-9]?$",
    re.IGNORECASE,
)
_WORDS_OF_A_NAME = 3
_LONGEST_NAME = 200


def shape_of(cell: str) -> str | None:
    """Which of "number", "file", "tags" and "list" a cell looks like, if any."""
    return next((shape for shape, pattern in _SHAPES.items() if pattern.fullmatch(cell)), None)


def kind_of(cell: str) -> str:
    """What a cell shares with others that fit its column: its shape if it has one, or else its very words."""
    shape = shape_of(cell)
    return f"<{shape}>" if shape else cell


def pattern_of(cell: str) -> str:
    """What the ids of one series share, be they `p1` and `p20` or two hashes."""
    return re.sub(r"(?=[a-f]*[0-9])[0-9a-f-]{8,}|[0-9]+", "0", cell[:_LONGEST_NAME])


def is_code(cell: str) -> bool:
    return re.fullmatch(r"(?=.*[0-9])[!-~]+", cell) is not None


def is_gap(cell: str) -> bool:
    return cell.casefold() in (*GAP_WORDS, "?", "-")


def is_phrase(cell: str) -> bool:
    return len(cell.split(maxsplit=1)) > 1


def is_short(cell: str) -> bool:
    return len(cell) <= _LONGEST_NAME and len(cell.split()) <= _WORDS_OF_A_NAME


def is_only_a_name(cell: str) -> bool:
    """Whether a cell is a name, such as `label`, that is hardly ever a value."""
    return _ONLY_NAME.fullmatch(cell) is not None


def is_usual_name(cell: str) -> bool:
    """Whether a cell is one of the commonest names, some of which, such as `review`, are also labels."""
    return _USUAL_NAME.fullmatch(cell) is not None


def ends_like_a_name(cell: str) -> bool:
    """Whether a cell is a few words, of which the last often names a column, as in `Issue Type`."""
    return is_short(cell) and _NAME_ENDING.search(cell) is not None


def is_snake_case(cell: str) -> bool:
    return re.fullmatch(r"[^\W\d_]+(?:_[^\W\d_]+)+", cell) is not None


_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_ITEM = re.compile(rf"{_QUOTED}|-?\d++(?:\.\d++)?+")
# NumPy prints no commas, and that is how a Hugging Face data set saves its lists to CSV.
_ITEMS = rf"\s*+(?:(?:{_ITEM.pattern})\s*+,?+\s*+)*+"
_LITERAL = re.compile(rf"\[{_ITEMS}\]|\({_ITEMS}\)")
_LITERAL_START = re.compile(rf"""\[\s*+(?:{_QUOTED})\s*+,?+\s*+['"]""")
_COMMA_SEPARATED = re.compile(r"[^\s,]++(?:,\s*+[^\s,]++)++")


class BrokenCell(list[str]):
    """The words of a row that its reader could not make out in full. Blocks refuse it for its `fault`."""

    def __init__(self, words: list[str], fault: str) -> None:
        super().__init__(words)
        self.fault = fault


def words_in(cell: object) -> list[Any]:
    """The words of a cell, none if it is blank. Text is split on white space."""
    if not isinstance(cell, str):
        return _members(cell)
    text = cell.strip()
    # Brackets with nothing quoted in them, as in "[ laughs ]" or "(2019)", are ordinary text.
    if text.startswith(("[", "(")) and ("'" in text or '"' in text or text == "[]"):
        if text.startswith("(") and "," not in text:
            return text.split()
        if (items := _literal_items(text)) is not None:
            return items
    return text.split()


def tags_in(cell: object) -> list[Any]:
    """The tags of a cell, none if it is blank. Text is split on white space or on commas."""
    if not isinstance(cell, str):
        return _members(cell)
    text = cell.strip()
    if text.startswith(("[", "(")):
        # A lone "( )" is two part-of-speech tags.
        if (items := _literal_items(text)) or text == "[]":
            return items or []
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1].strip()
    if "," in text and _COMMA_SEPARATED.fullmatch(text):
        text = text.replace(",", " ")
    return text.split()


def printed_labels(text: str) -> Sequence[object] | None:
    """The labels of a list, a tuple or a set that was saved as text, or `None` if `text` is no such thing."""
    is_quoted = "'" in text or '"' in text
    if text[:1] + text[-1:] == "{}" and is_quoted:
        text = f"[{text[1:-1]}]"
    if not (text.startswith("[") or (text.startswith("(") and is_quoted and "," in text)):
        return None
    # Python would join the strings of a list that NumPy printed without commas.
    if not (is_quoted and _LITERAL.fullmatch(text)):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            if isinstance(value := ast.literal_eval(text), list):
                return value
    return _literal_items(text)


def _members(cell: object) -> list[Hashable]:
    if isinstance(cell, BrokenCell):
        raise DataError(cell.fault)
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if is_list(cell):
        try:
            hash(tuple(cell))
        except TypeError as error:
            raise DataError(f"a nested list: {excerpt(cell)}") from error
        return list(cell)
    if is_missing(cell):
        return []
    if isinstance(cell, int | float | str):
        return [cell]
    raise DataError(f"a {type(cell).__name__} is neither text nor a list: {excerpt(cell)}")


def _literal_items(text: str) -> list[str] | None:
    if _LITERAL.fullmatch(text):
        return [_unquoted(item) for item in _ITEM.findall(text)]
    if _LITERAL_START.match(text):
        raise DataError(f"a list that is cut short or badly quoted: {excerpt(text)}")
    return None


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item
    if "\\" not in item:
        return item[1:-1]
    try:
        # Only JSON's reader joins the two escapes in which JSON writes an emoji.
        return str(json.loads(item))
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(item))
    except (SyntaxError, ValueError) as error:
        raise DataError(f"a list with a broken backslash escape: {excerpt(item)}") from error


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
