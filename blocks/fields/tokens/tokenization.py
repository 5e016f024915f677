"""A tokenizer as plain data, which can be saved as JSON and used again with no download."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from blocks.core.errors import DataError
from blocks.core.vocab import Vocab
from blocks.fields.tokens.ragged import Ragged

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_TEXTS_PER_CALL = 1024
# Tokens this far from where a text was clipped are those of the whole text.
_SAFE_DISTANCE = 1024
# No vocabulary has this id, so it shows where a template puts the text.
_NO_TOKEN = 2**32 - 1


@dataclass(frozen=True)
class Slot:
    """One place in a tokenizer's template: a special token, or where the first or second text goes."""

    text: int | None
    token: int
    segment: int


@dataclass(frozen=True)
class Tokenization:
    """How text becomes ids."""

    definition: str
    """The content of a `tokenizer.json`."""
    pad_id: int
    unknown_id: int
    limit: int | None = None
    """The most tokens that the model takes, if that is known."""
    pads_left: bool = False
    cuts_left: bool = False
    splits_specials: bool = False
    """Whether a special token that a text spells out is read as ordinary characters."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)

    @cached_property
    def backend(self) -> "Tokenizer":
        return parsed(self.definition, self.splits_specials).backend

    def template(self, texts: int) -> tuple[Slot, ...]:
        """Where the special tokens go around one text, or around a pair."""
        probe = self.backend.encode("", add_special_tokens=False)
        probe.pad(1, pad_id=_NO_TOKEN)
        filled = self.backend.post_process(probe, probe if texts == 2 else None)
        numbers = iter(range(texts))
        return tuple(
            Slot(next(numbers), 0, segment) if token == _NO_TOKEN else Slot(None, token, segment)
            for token, segment in zip(filled.ids, filled.type_ids, strict=True)
        )

    def encode(self, texts: Iterable[str]) -> Ragged:
        """The ids of each text, with no special tokens around them."""
        return Ragged.of(self._ids(iter(texts)))

    def clipped(self, text: str, tokens: int) -> str:
        """Enough of a long text to give the `tokens` that a cut keeps. Tokenising all of it takes gigabytes."""
        characters = needed = tokens + _SAFE_DISTANCE
        while (characters := 8 * characters) < len(text):
            part = text[-characters:] if self.cuts_left else text[:characters]
            if self.encode([part]).lengths[0] >= needed:
                return part
        return text

    def encode_words(self, words: Iterable[str]) -> Ragged:
        """The pieces of each word as it stands inside a sentence. Every word gets at least one."""
        space = " " if self._marks_word_starts_by_space() else ""
        whole = {token.content for token in self.backend.get_added_tokens_decoder().values()}
        spelt = (word if word in whole else space + word for word in words)
        return Ragged.of(ids or [self.unknown_id] for ids in self._ids(spelt))

    def decode(self, ids: list[int]) -> str:
        text: str = self.backend.decode(ids, skip_special_tokens=False)
        return text

    def vocabulary(self) -> Vocab:
        """Every token, at the position of its id."""
        tokens = {number: token for token, number in self.backend.get_vocab().items()}
        return Vocab(tokens.get(number) for number in range(max(tokens) + 1))

    def body(self, texts: int) -> slice:
        """The part of an unpadded sample that lies between its outer special tokens."""
        template = self.template(texts)
        places = [place for place, slot in enumerate(template) if slot.text is not None]
        return slice(places[0], places[-1] + 1 - len(template) or None)

    def _ids(self, texts: Iterator[str]) -> Iterator[list[int]]:
        while chunk := list(islice(texts, _TEXTS_PER_CALL)):
            try:
                encodings = self.backend.encode_batch_fast(chunk, add_special_tokens=False)
            except Exception as error:
                raise DataError(f"The tokenizer failed: {error}. Pass another as tokenizer=.") from error
            yield from (encoding.ids for encoding in encodings)

    def _marks_word_starts_by_space(self) -> bool:
        """Byte-level tokenizers do: to them "a" and " a" are different tokens."""
        together, bare, spaced = self._ids(iter(["a a", "a", " a"]))
        return together != bare + bare and together == bare + spaced


class Parsed(NamedTuple):
    backend: "Tokenizer"
    """The library's own copy of a tokenizer, which neither pads nor cuts. Users never get hold of it."""
    padding: dict[str, Any]
    truncation: dict[str, Any]
    """How the definition would have it pad and cut."""


@lru_cache(maxsize=2)
def parsed(definition: str, splits_specials: bool, /) -> Parsed:
    from tokenizers import Tokenizer

    backend = Tokenizer.from_str(definition)
    found = Parsed(backend, backend.padding or {}, backend.truncation or {})
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = splits_specials
    return found
