"""Many tokenizers give a word the same ids wherever it stands, and looking those up is far quicker than asking."""

import json
import re
from array import array
from collections.abc import Callable, Iterable
from itertools import chain
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from blocks.kinds.text.ragged import Ragged

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Split: TypeAlias = Callable[[str], list[str]]

MOST_CORES = 4
"""Look-ups hold the interpreter, so with more cores than this the tokenizer's own threads are as quick."""
_MOST_BYTES, _BYTES_PER_WORD, _BYTES_PER_CHARACTER = 32 << 20, 128, 3
# Unicode's white space, which is not quite Python's.
_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_WITH_SPACE_BEFORE = re.compile(f"[{_SPACE}]*+[^{_SPACE}]++|[{_SPACE}]+")
_DROP_SPACES = (["BertPreTokenizer"], ["Whitespace"], ["WhitespaceSplit"])
_KEEP_SPACES = (["ByteLevel"], ["Digits", "ByteLevel"])


class WordCache:
    """The ids of the words that were seen last. Threads may share it."""

    def __init__(self, split: Split) -> None:
        self._split = split
        self._ids: dict[str, bytes] = {}
        self._bytes = 0

    def encode(self, texts: list[str], tokenise: Callable[[list[str]], Iterable[list[int]]]) -> Ragged:
        """As `Ragged.of(tokenise(texts))`."""
        if self._bytes > _MOST_BYTES:
            self._ids, self._bytes = {}, 0
        known, rows = self._ids, list(map(self._split, texts))
        new = list(set(chain.from_iterable(rows)).difference(known))
        known.update(zip(new, [array("i", ids).tobytes() for ids in tokenise(new)], strict=True))
        self._bytes += _BYTES_PER_WORD * len(new) + _BYTES_PER_CHARACTER * sum(map(len, new))
        packed = [b"".join(map(known.__getitem__, words)) for words in rows]
        sizes = np.fromiter(map(len, packed), np.int64, len(packed))
        return Ragged(np.frombuffer(bytearray().join(packed), np.int32), sizes // 4)


def word_split(backend: "Tokenizer") -> Split | None:
    """What parts a text at places that no step of the tokenizer looks across, if its steps are known to have any."""
    added = backend.get_added_tokens_decoder().values()
    if getattr(backend.model, "dropout", None) or type(backend.model).__name__ == "Unigram":
        return None
    if any(
        token.rstrip or len(token.content.split()) != 1 or token.content != token.content.strip()
        for token in added
    ):
        return None
    steps = _steps(backend.pre_tokenizer)
    names = [step["type"] for step in steps]
    if names in _DROP_SPACES and type(backend.normalizer).__name__ in ("NoneType", "BertNormalizer"):
        # Normalising puts spaces into an added token of Chinese characters.
        if all(token.content.isascii() or not token.normalized for token in added):
            return methodcaller("split", " ")
    elif names in _KEEP_SPACES and backend.normalizer is None:
        return (
            _WITH_SPACE_BEFORE.findall
            if steps[-1]["use_regex"] and not steps[-1]["add_prefix_space"]
            else None
        )
    return None


def _steps(pre_tokenizer: Any) -> list[dict[str, Any]]:
    state = {"pretokenizers": []} if pre_tokenizer is None else json.loads(pre_tokenizer.__getstate__())
    return list(state.get("pretokenizers", [state]))
