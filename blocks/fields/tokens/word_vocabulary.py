"""The built-in tokenizer: one id for each word of the training rows."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from blocks.core.errors import DataError
from blocks.fields.tokens.tokenization import Tokenization

DEFAULT_MAX_WORDS = 1_000_000
PAD, UNKNOWN, SEPARATOR = "[PAD]", "[UNK]", "[SEP]"


def fit_word_vocabulary(
    counts: Counter[str], *, keep_words: bool, pair: bool, min_freq: int, max_vocab: int
) -> Tokenization:
    """A tokenizer for the words in `counts`, the commonest first.

    Unless `keep_words`, it lowers the case and splits off punctuation and Chinese characters.
    """
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    normalizer = normalizers.BertNormalizer(strip_accents=False, lowercase=True)
    splitter = pre_tokenizers.WhitespaceSplit() if keep_words else pre_tokenizers.BertPreTokenizer()
    specials = [PAD, UNKNOWN, SEPARATOR] if pair else [PAD, UNKNOWN]
    spacing = _Spacing(str if keep_words else normalizer.normalize_str, splitter.pre_tokenize_str)
    totals: dict[str, int] = {}
    for text, count in counts.items():
        for word in text.translate(spacing).split(" "):
            totals[word] = totals.get(word, 0) + count
    kept = [word for word, count in totals.items() if count >= min_freq and word and word not in specials]
    if len(kept) > max_vocab:
        raise DataError(
            f"The training texts hold {len(kept)} different words, and the limit is max_vocab={max_vocab}. "
            f"Leave out rare words with TextBlock(min_freq={min_freq + 1}), pass a tokenizer, or raise "
            "the limit."
        )
    kept.sort(key=lambda word: (-totals[word], word))
    ids = {word: number for number, word in enumerate([*specials, *kept])}
    backend = Tokenizer(models.WordLevel(ids, unk_token=UNKNOWN))
    backend.pre_tokenizer = splitter
    backend.add_special_tokens(specials)
    if not keep_words:
        backend.normalizer = normalizer
    if pair:
        backend.post_processor = processors.TemplateProcessing(
            single="$A", pair=f"$A {SEPARATOR} $B:1", special_tokens=[(SEPARATOR, ids[SEPARATOR])]
        )
    return Tokenization(backend.to_str(), ids[PAD], ids[UNKNOWN])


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
