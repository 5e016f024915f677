"""A file of class names, whose lines stand for the ids 0, 1, 2 and so on."""

import re
from pathlib import Path

from blocks.core.errors import DataError, excerpt
from blocks.formats.documents import Documents

# "#" and "#1" may be names.
_COMMENT = re.compile(r"#+\s+\S.*|#label:.*")
_CVAT_LINE = re.compile(r"([^:]+):(\d+,\s*\d+,\s*\d+)?:[^:]*:[^:]*")
# labelme lists this first, and gives it the id -1.
_LABELME_IGNORED = "__ignore__"
_HEADING = re.compile(
    r"names?|labels?|codes|class(es)?|categor(y|ies)|(class|label)[ _]?names?", re.IGNORECASE
)
_NUMBER_FIELD = re.compile(r"(?:^|[,;:=\t])\s*(\d+)\s*(?:$|[,;:=\t])|^(\d+) ")


def class_names(file: Path) -> list[str]:
    """Refuses a file in which a line's place may not be its id."""
    lines = [line for line in Documents().text(file).splitlines() if not _COMMENT.fullmatch(line)]
    lines = "\n".join(lines).strip("\n").rstrip().splitlines()
    if lines[:1] == [_LABELME_IGNORED]:
        del lines[0]
    if all(found := [_CVAT_LINE.fullmatch(line) for line in lines]):
        return [each[1] for each in found if each]
    numbers = [_number_in(line) for line in lines]
    is_table = len(lines) > 2 and None not in numbers[1:] and re.search(r"[,;:=\s]", lines[0].strip())
    if (is_table and numbers[0] is None) or _HEADING.fullmatch(lines[0].strip()):
        problem = f"starts with {excerpt(lines[0])}, which looks like a heading"
    elif None not in numbers and numbers != list(range(len(lines))):
        problem = f"has numbers that are not the places of its lines, which start with {excerpt(lines[0])}"
    else:
        return lines
    raise DataError(f"{file} {problem}. Pass the names as a list, in the order of their ids: codes=[...].")


def _number_in(line: str) -> int | None:
    """The first number that stands beside a name."""
    found = None if line.strip().isdigit() else _NUMBER_FIELD.search(line)
    return int(found[1] or found[2]) if found else None
