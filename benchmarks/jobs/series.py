"""Tables with time in them: windows of series, ratings, and how building grows, also from Parquet."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import column_data
from benchmarks.batches import Layout
from benchmarks.jobs.columns import _beside
from benchmarks.jobs.growth import _grow
from benchmarks.race import Side
from benchmarks.results import Check, Result
from benchmarks.settings import Settings

_STEPS, _LOOKBACK, _HORIZON = 1000, 96, 24
_MOST_BYTES_PER_ROW = 40


def windows(settings: Settings) -> Result:
    frame = _series(settings.scaled(200_000, _STEPS))
    arguments = {"frame": frame, "lookback": _LOOKBACK, "horizon": _HORIZON, "bs": 256}
    layout: Layout = [("float32", (256, _LOOKBACK, 2)), ("float32", (256, _HORIZON, 1))]
    title = (
        f"{len(frame) // _STEPS} generated series of {_STEPS} steps, beside a Dataset that slices a tensor"
    )
    return _beside(
        Result("series", f"{title}, batches of 256"),
        Side("blocks", "blocks_series.windows", arguments, layout),
        Side("torch", "torch_series.windows", arguments, layout),
        10,
        settings,
    )


def ratings(settings: Settings) -> Result:
    count, draw = settings.scaled(500_000, 2048), np.random.default_rng(0)
    sizes = {"user": 6000, "item": 4000, "rating": 5}
    frame = pd.DataFrame({name: 1 + draw.integers(size, size=count) for name, size in sizes.items()})
    arguments = {"frame": frame, "bs": 1024}
    return _beside(
        Result("ratings", f"{count} generated ratings, batches of 1024"),
        Side("blocks", "blocks_series.ratings", arguments, [("int64", (1024, 2)), ("float32", (1024, 1))]),
        Side("fastai", "with_fastai.ratings", arguments, [("int64", (1024, 2)), ("int8", (1024, 1))]),
        20,
        settings,
    )


def series_rows(settings: Settings) -> Result:
    return _grow(
        Result("series-build", f"series of {_STEPS} days, from a DataFrame in the order of the days"),
        "blocks_series.windows",
        lambda count: {"frame": _series(count), "lookback": 48, "horizon": 12, "bs": 256},
        1_000_000,
        replace(settings, baseline=None),
    )


def parquet_rows(settings: Settings) -> Result:
    def arguments(count: int) -> dict[str, Any]:
        file = settings.scratch / f"{count} rows.parquet"
        column_data.table(count).to_parquet(file, row_group_size=100_000)
        return {"file": file, "columns": column_data.COLUMNS, "bs": 1024}

    title = "fitting 4 categories and 4 numbers in one pass over Parquet, up to the first batch"
    result = Result("tables-stream", title)
    _grow(result, "blocks_series.streamed", arguments, 1_000_000, replace(settings, baseline=None))
    rows, megabytes = (
        np.diff([float(row[name]) for row in result.rows])[0] for name in ("rows", "peak MB added")
    )
    result.checks.append(
        Check("bytes for each further row", float(1e6 * megabytes / rows), _MOST_BYTES_PER_ROW, at_most=True)
    )
    return result


def _series(count: int) -> pd.DataFrame:
    """All the series of one day, then those of the next."""
    steps, draw = min(count, _STEPS), np.random.default_rng(0)
    day, shop = np.divmod(np.arange(count - count % steps), count // steps)
    numbers = {name: draw.standard_normal(len(day)) for name in ("sold", "price")}
    return pd.DataFrame(
        {"shop": shop, "day": np.datetime64("2020-01-01", "s") + day.astype("m8[D]"), **numbers}
    )
