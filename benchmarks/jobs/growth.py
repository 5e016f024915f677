"""How the time and memory of building grow with ten times the data. Linear is 10x; 12x allows for noise."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import column_data, image_data
from benchmarks.process import SideProcess
from benchmarks.results import Check, Result
from benchmarks.samples import Sample
from benchmarks.settings import Settings

_ABOUT_TEN = 12
# Less than this is the allocator's noise, and a ratio to it means nothing.
_LEAST_MB = 20


def files(settings: Settings) -> Result:
    samples, origin = image_data.photos(settings)
    return _grow(
        Result("setup", f"listing a folder of links to {origin} and reading every header"),
        "with_blocks.folder",
        lambda count: {"path": _linked(samples[:256], count, settings.scratch), "bs": 8},
        5000,
        settings,
    )


def sentences(settings: Settings) -> Result:
    origin = column_data.sentences(settings, 1)[1]
    options = {"tokenizer": column_data.TOKENIZER, "bs": 32}
    return _grow(
        Result("tags-build", f"tokenising and aligning {origin}, repeated, from a DataFrame"),
        "with_blocks.tags",
        lambda count: {"frame": column_data.sentences(settings, count)[0], **options},
        100_000,
        settings,
    )


def table_rows(settings: Settings) -> Result:
    return _grow(
        Result("tables-build", "fitting and encoding 4 categories and 4 numbers, from a DataFrame"),
        "with_blocks.table",
        lambda count: {"frame": column_data.table(count), "columns": column_data.COLUMNS, "bs": 1024},
        1_000_000,
        settings,
    )


def _grow(
    result: Result, function: str, arguments: Callable[[int], dict[str, Any]], count: int, settings: Settings
) -> Result:
    sizes = (settings.scaled(count), 10 * settings.scaled(count))
    tiny, sources = arguments(100), [arguments(rows) for rows in sizes]
    rounds = [[_cost(function, tiny, source, settings) for source in sources] for _ in range(settings.builds)]
    costs = np.median(rounds, axis=0).tolist()
    for rows, (seconds, added, kept) in zip(sizes, costs, strict=True):
        result.rows.append({"rows": rows, "build s": seconds, "peak MB added": added, "MB kept": kept})
    (small_seconds, small_mb, _), (seconds, mb, _) = costs
    result.checks.append(Check("time at 10x the rows", seconds / small_seconds, _ABOUT_TEN, at_most=True))
    if small_mb > _LEAST_MB:
        result.checks.append(Check("memory at 10x the rows", mb / small_mb, _ABOUT_TEN, at_most=True))
    return result


def _cost(
    function: str, tiny: dict[str, Any], arguments: dict[str, Any], settings: Settings
) -> tuple[float, float, float]:
    """One build in a new process: its seconds, the most MB that it adds, and the MB that it keeps."""
    with SideProcess(settings.scratch) as process:
        # A tiny build pays for the imports made on first use, which would flatter the ratio.
        process.ask("load", function, tiny)
        process.ask("start", None)
        process.ask("load", function, arguments)
        process.peak_mb = before = process.memory_mb()
        seconds = process.ask("start", None, watch=True)[0]
        return seconds, process.peak_mb - before, process.memory_mb() - before


def _linked(samples: list[Sample], count: int, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    copies: dict[Path, Path] = {}
    for number, sample in enumerate(image_data.repeated(samples, count)):
        file = folder / f"class {sample.label}" / f"{number}{sample.image.suffix}"
        if sample.image in copies:
            os.link(copies[sample.image], file)
        else:
            # A link cannot lead to another file system.
            file.parent.mkdir(exist_ok=True)
            copies[sample.image] = shutil.copyfile(sample.image, file)
    return folder
