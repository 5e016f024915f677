"""How text becomes ids, and the built-in tokenizer, which has one for each word of the training rows."""

import copy
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, chain, islice, pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np
from xxhash import xxh3_128_hexdigest

from blocks.core.errors import DataError
from blocks.core.machine import usable_cores
from blocks.core.tags import saved_as
from blocks.core.types import Ints
from blocks.core.vocab import Vocab
from blocks.kinds.text.ragged import Ragged
from blocks.kinds.text.word_cache import MOST_CORES, WordCache, word_split

if TYPE_CHECKING:
    from tokenizers import AddedToken, Encoding, Tokenizer
    from tokenizers.normalizers import Normalizer
    from tokenizers.pre_tokenizers import PreTokenizer

Spans: TypeAlias = list[tuple[int, int]]

DEFAULT_MAX_WORDS = 1_000_000
PAD, UNKNOWN, SEPARATOR = "[PAD]", "[UNK]", "[SEP]"
_TEXTS_PER_CALL, _CHARACTERS_PER_CALL = 2048, 1 << 20
# Tokens this far from where a text was clipped are those of the whole text.
_SAFE_DISTANCE = 1024
# No vocabulary has this id, so it shows where a template puts the text.
_NO_TOKEN = 2**32 - 1


@dataclass(frozen=True)
class Slot:
    """One place in a tokenizer's template: a special token, or where the first or second text goes."""

    text: int | None
    token: int
    token_type: int


@saved_as("tokenization")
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
    named_tokens: tuple[tuple[str, str], ...] = ()
    """The text of each token that has a role, by its name in `transformers`, such as "eos_token"."""
    chat_templates: tuple[tuple[str, str], ...] = ()
    """By name: "default", and for some models "tool_use"."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), astuple(self)

    def __repr__(self) -> str:
        """Short, yet different for any two: it stands in the keys of the cache."""
        return f"Tokenization({xxh3_128_hexdigest(self.definition.encode())}, {astuple(self)[1:]})"

    @cached_property
    def backend(self) -> "Tokenizer":
        return parsed(self.definition, self.splits_specials).backend

    @cached_property
    def id_type(self) -> type[np.uint16 | np.int32]:
        return np.uint16 if max(self.backend.get_vocab().values()) < 1 << 16 else np.int32

    @cached_property
    def added(self) -> dict[int, "AddedToken"]:
        """The tokens that are kept whole wherever a text spells them, by id."""
        return dict(self.backend.get_added_tokens_decoder())

    def named_id(self, *names: str) -> int | None:
        """The id of the first of these, such as "eos_token", that the tokenizer has."""
        named = dict(self.named_tokens)
        ids = (self.backend.token_to_id(named[name]) for name in names if name in named)
        return next((each for each in ids if each is not None), None)

    def ends(self) -> "Ends":
        """The ids before and after a text that a model is to write, and then to stop."""
        template = self.template(1)
        place = next(place for place, slot in enumerate(template) if slot.text is not None)
        before, after = (
            tuple(slot.token for slot in part) for part in (template[:place], template[place + 1 :])
        )
        if after:
            return Ends(before, after)
        if (end := self.named_id("eos_token", "sep_token")) is None:
            raise DataError(
                "The tokenizer has no end token, so a model could not learn where to stop. Name one: "
                'special_tokens={"eos_token": "</s>"}.'
            )
        return Ends(before, (end,))

    def for_user(self) -> "Tokenizer":
        """A copy that the user may change without changing any batch."""
        own, sides = copy.deepcopy(self.backend), ("right", "left")
        own.encode_special_tokens = self.splits_specials
        # These two settings are where a `tokenizers.Tokenizer` keeps its pad token and its model's limit.
        pad_token = own.id_to_token(self.pad_id) or PAD
        own.enable_padding(direction=sides[self.pads_left], pad_id=self.pad_id, pad_token=pad_token)
        if self.limit:
            own.enable_truncation(self.limit, direction=sides[self.cuts_left])
        return own

    def require_within_limit(self, name: str, value: int | None, advice: str = "") -> None:
        if self.limit and value and value > self.limit:
            raise DataError(
                f"{name}={value}, but this tokenizer's model takes at most {self.limit} tokens. Lower it"
                f"{advice}. If your model does take more, pass a transformers tokenizer loaded with "
                f"model_max_length={value}."
            )

    def template(self, texts: int) -> tuple[Slot, ...]:
        """Where the special tokens go around one text, or around a pair."""
        probe = self.backend.encode("", add_special_tokens=False)
        probe.pad(1, pad_id=_NO_TOKEN)
        filled = self.backend.post_process(probe, probe if texts == 2 else None)
        numbers = iter(range(texts))
        return tuple(
            Slot(next(numbers), 0, token_type) if token == _NO_TOKEN else Slot(None, token, token_type)
            for token, token_type in zip(filled.ids, filled.type_ids, strict=True)
        )

    def encode(self, texts: Iterable[str]) -> Ragged:
        """The ids of each text, with no special tokens around them."""
        if (cache := self._word_cache) is None:
            return Ragged.of(self._ids(texts))
        return Ragged.joined([cache.encode(chunk, self._ids) for chunk in _calls(iter(texts))])

    @cached_property
    def _word_cache(self) -> WordCache | None:
        split = word_split(self.backend) if usable_cores() <= MOST_CORES else None
        return None if split is None else WordCache(split)

    def encodings(self, texts: list[str]) -> list["Encoding"]:
        """As `encode`, with the characters that each token stands for."""
        with _failures_explained():
            return list(self.backend.encode_batch(texts, add_special_tokens=False))

    def located(self, texts: list[str], spans: list[Spans]) -> tuple[Ragged, list[Spans]]:
        """As `encode`; and for each span of a text's characters, the tokens that hold any of them."""
        if self._token_bytes is None:
            encodings = self.encodings(texts)
            return Ragged.of(each.ids for each in encodings), list(map(_by_offsets, encodings, spans))
        # Offsets make the tokenizer about a sixth slower, and tokens that spell out bytes can be counted instead.
        ids, found = self.encode(texts), []
        for row, (text, own) in enumerate(zip(texts, spans, strict=True)):
            bounds = np.append(0, self._token_bytes[ids[row]]).cumsum()
            if bounds[-1] == len(text.encode()) and unicodedata.is_normalized("NFC", text):
                found.append(_by_bytes(text, bounds, own))
            else:
                found.append(_by_offsets(self.encodings([text])[0], own))
        return ids, found

    @cached_property
    def _token_bytes(self) -> Ints | None:
        """The length of each token, if the tokenizer is one of bytes that adds none to a text."""
        backend = self.backend
        steps = str(backend.pre_tokenizer)
        is_plain = backend.normalizer is None or type(backend.normalizer).__name__ == "NFC"
        if not is_plain or "ByteLevel(add_prefix_space=False" not in steps or "Metaspace" in steps:
            return None
        model = backend.model
        if any(
            getattr(model, name, None)
            for name in ("unk_token", "end_of_word_suffix", "continuing_subword_prefix")
        ):
            return None
        vocab = backend.get_vocab()
        sizes = np.zeros(max(vocab.values()) + 1, np.int64)
        sizes[list(vocab.values())] = list(map(len, vocab))
        sizes[list(self.added)] = [len(token.content.encode()) for token in self.added.values()]
        return sizes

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
        whole = {token.content for token in self.added.values()}
        spelt = (word if word in whole else space + word for word in words)
        return Ragged.of(ids or [self.unknown_id] for ids in self._ids(spelt))

    def decode(self, ids: list[int], *, specials: bool = True) -> str:
        text: str = self.backend.decode(ids, skip_special_tokens=not specials)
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

    def _ids(self, texts: Iterable[str]) -> Iterator[list[int]]:
        for chunk in _calls(iter(texts)):
            with _failures_explained():
                encodings = self.backend.encode_batch_fast(chunk, add_special_tokens=False)
            yield from (encoding.ids for encoding in encodings)

    def _marks_word_starts_by_space(self) -> bool:
        """Byte-level tokenizers do: to them "a" and " a" are different tokens."""
        together, bare, spaced = self._ids(["a a", "a", " a"])
        return together != bare + bare and together == bare + spaced


@saved_as("text ends")
@dataclass(frozen=True)
class Ends:
    """The special tokens before and after a text."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.before) + len(self.after)

    @property
    def template(self) -> list[Slot]:
        return [
            *(Slot(None, each, 0) for each in self.before),
            Slot(0, 0, 0),
            *(Slot(None, each, 0) for each in self.after),
        ]

    def without(self, text: str, tokenization: Tokenization) -> str:
        """`text` less those that it spells out itself, which would else come twice."""
        added = tokenization.added
        if self.before and self.before[0] in added:
            text = text.removeprefix(added[self.before[0]].content)
        if self.after and self.after[-1] in added:
            text = text.removesuffix(added[self.after[-1]].content)
        return text


def _by_offsets(encoding: "Encoding", spans: Spans) -> Spans:
    tokens = range(len(encoding))
    characters = cast(Callable[[int], tuple[int, int]], encoding.token_to_chars)
    return [
        (
            bisect_right(tokens, start, key=lambda token: characters(token)[1]),
            bisect_left(tokens, end, key=lambda token: characters(token)[0]),
        )
        for start, end in spans
    ]


def _by_bytes(text: str, bounds: Ints, spans: Spans) -> Spans:
    """Token `i` has the bytes from `bounds[i]` to `bounds[i + 1]`. The spans are in order."""
    places = pairwise([0, *chain.from_iterable(spans)])
    edges = list(accumulate(len(text[start:end].encode()) for start, end in places))
    firsts, stops = bounds[1:].searchsorted(edges[0::2], "right"), bounds.searchsorted(edges[1::2])
    return list(zip(firsts.tolist(), stops.tolist(), strict=True))


def _calls(texts: Iterator[str]) -> Iterator[list[str]]:
    """The texts, as many at a time as the tokenizer has memory for."""
    while chunk := list(islice(texts, _TEXTS_PER_CALL)):
        step = -(-len(chunk) // (1 + sum(map(len, chunk)) // _CHARACTERS_PER_CALL))
        yield from (chunk[start : start + step] for start in range(0, len(chunk), step))


@contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise DataError(f"The tokenizer failed: {error}. Pass another as tokenizer=.") from error


class Parsed(NamedTuple):
    backend: "Tokenizer"
    """The library's own copy of a tokenizer, which neither pads nor cuts. Users never get hold of it."""
    padding: dict[str, str]
    truncation: dict[str, str]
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


class TrainingText(NamedTuple):
    """What one column brings to a word vocabulary."""

    counts: Counter[str]
    """How often each run of characters between white space comes."""
    keep_words: bool
    min_freq: int


def fit_words(columns: Sequence[TrainingText], *, pair: bool, max_vocab: int) -> list[str]:
    """The special tokens, then the words of all `columns`, the commonest first."""
    specials = [PAD, UNKNOWN, SEPARATOR] if pair else [PAD, UNKNOWN]
    counts = [_word_counts(column) for column in columns]
    totals = counts[0] if len(counts) == 1 else sum(map(Counter, counts), Counter[str]())
    kept = {
        word
        for column, words in zip(columns, counts, strict=True)
        for word in words
        if totals[word] >= column.min_freq
    }
    kept -= {"", *specials}
    if len(kept) > max_vocab:
        raise DataError(
            f"The training texts hold {len(kept)} different words, and the limit is max_vocab={max_vocab}. "
            f"Leave out rare words with TextBlock(min_freq={min(each.min_freq for each in columns) + 1}), pass "
            "a tokenizer, or raise the limit."
        )
    return [*specials, *sorted(sorted(kept), key=totals.__getitem__, reverse=True)]


def word_tokenization(words: Sequence[str], *, keep_words: bool, pair: bool) -> Tokenization:
    """A tokenizer for what `fit_words` gave.

    Unless `keep_words`, it lowers the case and splits off punctuation and Chinese characters.
    """
    from tokenizers import Tokenizer, models, processors

    ids = {word: number for number, word in enumerate(words)}
    normalizer, splitter = _steps(keep_words)
    backend = Tokenizer(models.WordLevel(ids, unk_token=UNKNOWN))
    backend.pre_tokenizer = splitter
    backend.add_special_tokens([PAD, UNKNOWN, SEPARATOR] if pair else [PAD, UNKNOWN])
    if normalizer is not None:
        backend.normalizer = normalizer
    if pair:
        backend.post_processor = processors.TemplateProcessing(
            single="$A", pair=f"$A {SEPARATOR} $B:1", special_tokens=[(SEPARATOR, ids[SEPARATOR])]
        )
    return Tokenization(backend.to_str(), ids[PAD], ids[UNKNOWN])


def _steps(keep_words: bool) -> tuple["Normalizer | None", "PreTokenizer"]:
    """The normalizer, if any, and what splits a text into words."""
    from tokenizers import normalizers, pre_tokenizers

    if keep_words:
        return None, pre_tokenizers.WhitespaceSplit()
    return normalizers.BertNormalizer(strip_accents=False, lowercase=True), pre_tokenizers.BertPreTokenizer()


def _word_counts(column: TrainingText) -> dict[str, int]:
    normalizer, splitter = _steps(column.keep_words)
    spacing = _Spacing(str if normalizer is None else normalizer.normalize_str, splitter.pre_tokenize_str)
    totals: dict[str, int] = {}
    for text, count in column.counts.items():
        for word in text.translate(spacing).split(" "):
            totals[word] = totals.get(word, 0) + count
    return totals


class _Spacing(dict[int, str]):
    """For `str.translate`: each character as the tokenizer spells it, with a space wherever that splits.

    Its steps treat a character alike wherever it stands, and asking them once per word is far slower.
    """

    def __init__(
        self, normalize: Callable[[str], str], split: Callable[[str], list[tuple[str, tuple[int, int]]]]
    ) -> None:
        self._normalize, self._split = normalize, split

    def __missing__(self, code: int) -> str:
        words = self._split(self._normalize(f"a{chr(code)}a"))
        return self.setdefault(code, " ".join(word for word, _ in words)[1:-1])
