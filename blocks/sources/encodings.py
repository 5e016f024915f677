"""The check on an `encoding` argument."""

from typing import Any

from blocks.core.checks import bad_value, require_text


def require_encoding(encoding: Any) -> None:
    try:
        "a".encode(require_text("encoding", encoding))
    except (LookupError, UnicodeError) as error:
        raise bad_value("encoding", encoding, 'an encoding such as "utf-8", "cp1252" or "utf-16"') from error
