"""The sentences and the table of the column jobs."""

import random
import re
import string
from pathlib import Path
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


def texts(settings: Settings, count: int) -> pd.DataFrame:
    """Sentences that a number makes different, save for a tenth that come again, and their labels."""
    rows = np.arange(count) % (count - count // 10)
    words = sentences(settings, count)[0]["words"].to_numpy()[rows]
    numbered = [f"{row // 1000} {row % 1000} {text}" for row, text in zip(rows.tolist(), words, strict=True)]
    return pd.DataFrame({"text": numbered, "label": np.array(["calm", "cross"])[rows % 2]})


def wide_file(columns: int, scratch: Path) -> Path:
    values = np.random.default_rng(0).standard_normal((500, columns)).round(3)
    frame = pd.DataFrame(values).add_prefix("gene_").assign(outcome=["ill", "well"] * 250)
    frame.to_csv(file := scratch / f"{columns} columns.csv", index=False)
    return file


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
