"""The built-in tokenizer: one id for each word of the training rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from blocks.core.errors import DataError
from blocks.fields.tokens.tokenization import Tokenization

DEFAULT_MAX_WORDS = 1_000_000
PAD, UNKNOWN, SEPARATOR = "[PAD]", "[UNK]", "[SEP]"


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


def _steps(keep_words: bool) -> tuple[Any, Any]:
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
        self, normalize: Callable[[str], str], split: Callable[[str], list[tuple[str, Any]]]
    ) -> None:
        self._normalize, self._split = normalize, split

    def __missing__(self, code: int) -> str:
        words = self._split(self._normalize(f"a{chr(code)}a"))
        return self.setdefault(code, " ".join(word for word, _ in words)[1:-1])
