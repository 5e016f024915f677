"""blocks on series, ratings and streamed tables."""

from pathlib import Path
from typing import Any

import blocks as b


def windows(frame: Any, lookback: int, horizon: int, bs: int) -> Any:
    return b.SeriesDataLoaders.from_df(
        frame, "day", "sold", lookback, horizon, "shop", "price", bs=bs, device="cpu"
    ).train


def ratings(frame: Any, bs: int) -> Any:
    return b.CollabDataLoaders.from_df(frame, bs=bs, device="cpu").train


def streamed(file: Path, columns: dict[str, Any], bs: int) -> Any:
    return b.TabularDataLoaders.from_table(file, **columns, bs=bs, device="cpu").train
