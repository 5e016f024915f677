"""Reading annotation files safely: no entity is expanded, no object is built, and nesting is limited."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from blocks.core.checks import require_whole
from blocks.core.errors import DataError, printable
from blocks.io.places import as_blob
from blocks.io.text import decoded, require_encoding

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

Schema = TypeVar("Schema")

MAX_DEPTH = 100

# What may follow a backslash has to stay until the escapes are gone.
_NOT_SYNTAX = bytes(set(range(256)) - set(b'[]{}"\\/bfnrtu'))
_DEPTH_STEPS = np.zeros(256, np.int8)
_DEPTH_STEPS[list(b"[{")] = 1
_DEPTH_STEPS[list(b"]}")] = -1
_JSON_CHUNK = 1 << 20
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity', re.DOTALL)
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.-]+)""")
_YAML_PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)")


@dataclass(frozen=True)
class Documents:
    """How a set's files are read. Every failure is a `DataError` that names the file."""

    encoding: str | None = None
    """`None` is UTF-8, or what an XML file declares. A byte-order mark overrules either."""
    max_depth: int = MAX_DEPTH

    def __post_init__(self) -> None:
        require_whole("max_depth", self.max_depth)
        if self.encoding is not None:
            require_encoding(self.encoding)

    def text(self, file: Path) -> str:
        return _text(_bytes_of(file), self.encoding, file)

    def lines(self, file: Path) -> list[str]:
        """The lines that are not blank, stripped."""
        return [line.strip() for line in self.text(file).splitlines() if line.strip()]

    def json(self, file: Path, schema: type[Schema], format_name: str) -> Schema:
        """The parts of a JSON file that `schema` names; the rest is skipped, not built."""
        import msgspec

        data = _bytes_of(file)
        # The parser takes UTF-8, and two more copies of a large file would cost gigabytes.
        if self.encoding or not data[:1].isascii():
            data = _text(data, self.encoding, file).encode()
        if _json_is_deeper(data, self.max_depth):
            raise self._too_deep(file)
        decode = msgspec.json.Decoder(schema, strict=False).decode
        try:
            try:
                return decode(data)
            except msgspec.DecodeError:
                # Python's json module writes these two, which JSON lacks.
                if b"NaN" not in data and b"Infinity" not in data:
                    raise
            data = _STRING_OR_NAN.sub(lambda found: found[1] or b"null", data)
            return decode(data)
        except msgspec.ValidationError as error:
            raise self._unreadable(file, f"a {format_name} file", error) from error
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            place = re.search(r"\(byte (\d+)\)", str(error))
            near = f", at {data[int(place[1]) :][:20].decode(errors='replace')!r}" if place else ""
            raise self._unreadable(file, "JSON", f"{error}{near}") from error

    def yaml(self, file: Path) -> object:
        """Dicts, lists and strings only, so that a class called `no` or `007` keeps its name."""
        import yaml

        text, depth = self.text(file), 0
        try:
            for event in yaml.parse(text, yaml.BaseLoader):
                depth += isinstance(event, yaml.CollectionStartEvent)
                depth -= isinstance(event, yaml.CollectionEndEvent)
                if depth > self.max_depth:
                    raise self._too_deep(file)
                if (tag := getattr(event, "tag", None)) and not _YAML_PLAIN_TAG.fullmatch(tag):
                    raise DataError(f"{file} asks for the YAML object {tag!r}. Only plain values are read.")
            return yaml.load(text, yaml.BaseLoader)
        except DataError:
            raise
        # The scanner lets the last two out for an escape beyond Unicode.
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            raise self._unreadable(file, "YAML", error) from error

    def xml(self, file: Path) -> "Element":
        """The root element, with every tag in lower case and without its namespace."""
        from defusedxml import DefusedXmlException, ElementTree

        data, depth = _bytes_of(file), 0
        # The parser itself knows no multi-byte encoding, such as GBK or Shift JIS.
        declared = _XML_ENCODING.match(data)
        try:
            text = _text(data, self.encoding or (declared and declared[1].decode()), file)
            for event, element in ElementTree.iterparse(io.StringIO(text.lstrip()), ("start", "end")):
                depth += 1 if event == "start" else -1
                if depth > self.max_depth:
                    raise self._too_deep(file)
                element.tag = element.tag.rpartition("}")[2].lower()
        except DataError:
            raise
        except DefusedXmlException as error:
            raise DataError(
                f"{file} declares XML entities, which are never expanded. Remove them."
            ) from error
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise self._unreadable(file, "XML", error) from error
        root: Element = element
        return root

    def _unreadable(self, file: Path, kind: str, error: Exception | str) -> DataError:
        # A file that is not text in the expected encoding raises that error instead.
        if not self.text(file).strip():
            return DataError(f"{file} is empty. Export it again.")
        return DataError(f"{file} cannot be read as {kind}: {printable(' '.join(str(error).split()))}")

    def _too_deep(self, file: Path) -> DataError:
        return DataError(
            f"{file} is nested more than {self.max_depth} levels deep, far more than annotations need. "
            "If the file is sound, pass a larger max_depth=."
        )


def _text(data: bytes, encoding: str | None, file: Path) -> str:
    try:
        return decoded(data, encoding or "utf-8")
    except UnicodeError as error:
        raise DataError(
            f"{file} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or pass its encoding, such as "
            'encoding="cp1252".'
        ) from error


def _bytes_of(file: Path) -> bytes:
    try:
        return as_blob(file).read()
    except OSError as error:
        raise DataError(f"{file} cannot be read: {error.strerror}.") from error


def _json_is_deeper(data: bytes, limit: int) -> bool:
    """Whether brackets outside strings nest past `limit`, found without parsing a value."""
    syntax = re.sub(rb"\\.", b"", data.translate(None, _NOT_SYNTAX)).translate(None, b"/bfnrtu")
    depth, in_string = 0, False
    for start in range(0, len(syntax), _JSON_CHUNK):
        marks = np.frombuffer(syntax[start : start + _JSON_CHUNK], np.uint8)
        quoted = np.logical_xor.accumulate(marks == ord('"')) ^ in_string
        depths = depth + np.cumsum(_DEPTH_STEPS[marks] * ~quoted, dtype=np.int32)
        if depths.max() > limit:
            return True
        depth, in_string = int(depths[-1]), bool(quoted[-1])
    return False
