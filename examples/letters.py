"""A kind of data of one's own: strings, letter by letter."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from torch import Tensor

from blocks import Block, DataError

PAD, UNKNOWN, FIRST_LETTER = 0, 1, 2


@dataclass(frozen=True)
class LetterBlock(Block):
    """A string as its letters' `ids`, int64 `[B, T]`, and their `weights`, float32 `[B, T]`.

    The rarer a letter is in the training rows, the more it weighs.
    """

    dropout: float = 0.0
    letters: str = ""
    weights: tuple[float, ...] = ()

    pad_value = PAD
    cacheable = True

    def fit(self, values: list[str]) -> Self:
        counts = Counter(letter for value in values for letter in checked(value))
        letters = "".join(sorted(counts))
        weights = tuple(math.log(1 + counts.total() / counts[letter]) for letter in letters)
        return replace(self, letters=letters, weights=weights)

    def encode(self, value: str) -> dict[str, np.ndarray]:
        places = [self.letters.find(letter) for letter in checked(value)]
        return {
            "ids": np.array([UNKNOWN if place < 0 else FIRST_LETTER + place for place in places]),
            "weights": np.array([0 if place < 0 else self.weights[place] for place in places], np.float32),
        }

    def augment(self, sample: dict[str, np.ndarray], rng: np.random.Generator) -> dict[str, np.ndarray]:
        dropped = rng.random(len(sample["ids"])) < self.dropout
        sample["ids"][dropped], sample["weights"][dropped] = UNKNOWN, 0
        return sample

    def length(self, value: str) -> int:
        return len(value)

    def decode(self, sample: dict[str, Tensor]) -> str:
        ids = [each for each in sample["ids"].tolist() if each != PAD]
        return "".join("_" if each == UNKNOWN else self.letters[each - FIRST_LETTER] for each in ids)

    def draw(self, decoded: str, axes: Axes) -> None:
        axes.bar(range(len(decoded)), self.encode(decoded)["weights"], tick_label=list(decoded))


def checked(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise DataError(f"{value!r} is not a string of letters")
    return value
