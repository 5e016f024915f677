"""What a cell looks like, taken by itself: a kind of value, or the name of a column."""

import re

from blocks.sources.cells import DATE, DRESSED_NUMBER, GAP_WORDS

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
