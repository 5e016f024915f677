"""The sentences and the table of the column jobs."""

import random
import re
import string
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.settings import Settings, Unavailable

TOKENIZER = "google-bert/bert-base-cased"
_LEVELS = {"region": 9, "schooling": 16, "trade": 15, "country": 42}
_NUMBERS = ["age", "income", "hours", "savings"]
COLUMNS = {"cat_names": list(_LEVELS), "cont_names": _NUMBERS, "y_names": "outcome"}


def sentences(settings: Settings, count: int) -> tuple[pd.DataFrame, str]:
    """Words and tags, each separated by spaces, repeated to `count` rows; and where they are from."""
    _require_tokenizer()
    if folder := settings.data_set("wnut17"):
        text = (folder / "wnut17train.conll").read_text(encoding="utf-8").strip()
        rows = [[line.split() for line in block.split("\n")] for block in re.split(r"\n\s*\n", text)]
    else:
        draw = random.Random(0)
        words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(1, 4))) for _ in range(10_000)]
        rows = [
            [[word, draw.choice(["O", "O", "B-name"])] for word in draw.choices(words, k=draw.randint(5, 30))]
            for _ in range(3000)
        ]
    frame = pd.DataFrame(
        [list(map(" ".join, zip(*row, strict=True))) for row in rows], columns=["words", "tags"]
    )
    repeated = frame.iloc[np.arange(count) % len(frame)].reset_index(drop=True)
    return repeated, folder.name if folder else "generated text"


def table(count: int) -> pd.DataFrame:
    """Four columns of text categories, four of numbers, of which one has gaps, and a label."""
    draw = np.random.default_rng(0)
    columns: dict[str, Any] = {name: draw.standard_normal(count) for name in _NUMBERS}
    columns["age"][::20] = np.nan
    for name, levels in (_LEVELS | {"outcome": 2}).items():
        names = pd.array([f"{name} {level}" for level in range(levels)], dtype="str")
        columns[name] = names.take(draw.integers(levels, size=count))
    return pd.DataFrame(columns)


def _require_tokenizer() -> None:
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(TOKENIZER, "tokenizer.json")
    except OSError as error:
        raise Unavailable(f"the tokenizer {TOKENIZER} cannot be downloaded") from error
