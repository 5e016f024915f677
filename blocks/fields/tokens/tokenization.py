"""A tokenizer as plain data, which can be saved as JSON and used again with no download."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from blocks.core.errors import DataError
from blocks.core.vocab import Vocab
from blocks.fields.tokens.ragged import Ragged

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_TEXTS_PER_CALL = 1024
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

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)

    @cached_property
    def backend(self) -> "Tokenizer":
        return parsed(self.definition)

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


@lru_cache(maxsize=2)
def parsed(definition: str) -> "Tokenizer":
    """The library's own copy of a tokenizer, which neither pads nor cuts. Users never get hold of it."""
    from tokenizers import Tokenizer

    backend = Tokenizer.from_str(definition)
    backend.no_padding()
    backend.no_truncation()
    return backend
