"""How the time and memory of building grow with ten times the data. Linear is 10x; 12x allows for noise."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import column_data, image_data
from benchmarks.process import SideProcess
from benchmarks.race import BASELINE
from benchmarks.results import Check, Result
from benchmarks.samples import CLASSES, Sample
from benchmarks.settings import Settings

_ABOUT_TEN = 12
_MOST_OVER_BASELINE = 1.15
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


def small_files(settings: Settings) -> Result:
    return _grow(
        Result(
            "setup-small", "the same for different PNGs of 32x32 and of one size, so that all are compared"
        ),
        "with_blocks.folder",
        lambda count: {"path": _small(count, settings.scratch), "bs": 8},
        5000,
        settings,
    )


def texts(settings: Settings) -> Result:
    origin = column_data.sentences(settings, 1)[1]
    return _grow(
        Result(
            "texts-build", f"splitting and tokenising numbered sentences of {origin}, a tenth of them twice"
        ),
        "with_blocks.texts",
        lambda count: {"frame": column_data.texts(settings, count), "bs": 32},
        100_000,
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


def table_columns(settings: Settings) -> Result:
    return _grow(
        Result("tables-wide", "reading, fitting and encoding a CSV file of 500 rows of numbers"),
        "with_blocks.table_file",
        lambda count: {"file": column_data.wide_file(count, settings.scratch), "bs": 64},
        2000,
        # A baseline may be quadratic here, and would then take an hour.
        replace(settings, baseline=None),
        unit="columns",
    )


def _grow(
    result: Result,
    function: str,
    arguments: Callable[[int], dict[str, Any]],
    count: int,
    settings: Settings,
    unit: str = "rows",
) -> Result:
    sizes = (settings.scaled(count), 10 * settings.scaled(count))
    tiny, sources = arguments(100), [arguments(size) for size in sizes]
    builds = [("blocks", size, source, None) for size, source in zip(sizes, sources, strict=True)]
    if settings.baseline:
        builds.append(("blocks" + BASELINE, sizes[1], sources[1], settings.baseline))
    rounds = [
        [_cost(function, tiny, source, settings.scratch, home) for _, _, source, home in builds]
        for _ in range(settings.builds)
    ]
    costs = np.median(rounds, axis=0).tolist()
    for (side, size, _, _), (seconds, added, kept) in zip(builds, costs, strict=True):
        result.rows.append(
            {"side": side, unit: size, "build s": seconds, "peak MB added": added, "MB kept": kept}
        )
    (small_seconds, small_mb, _), (seconds, mb, _), *baseline = costs
    result.checks.append(Check(f"time at 10x the {unit}", seconds / small_seconds, _ABOUT_TEN, at_most=True))
    if small_mb > _LEAST_MB:
        result.checks.append(Check(f"memory at 10x the {unit}", mb / small_mb, _ABOUT_TEN, at_most=True))
    for before, _, _ in baseline:
        result.checks.append(
            Check("time / the baseline's", seconds / before, _MOST_OVER_BASELINE, at_most=True)
        )
    return result


def _cost(
    function: str, tiny: dict[str, Any], arguments: dict[str, Any], scratch: Path, baseline: Path | None
) -> tuple[float, float, float]:
    """One build in a new process: its seconds, the most MB that it adds, and the MB that it keeps."""
    with SideProcess(scratch, baseline) as process:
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


def _small(count: int, scratch: Path) -> Path:
    folder, draw = Path(tempfile.mkdtemp(dir=scratch)), np.random.default_rng(0)
    for label in range(CLASSES):
        (folder / f"class {label}").mkdir()
    for number in range(count):
        picture = Image.frombytes("RGB", (32, 32), draw.bytes(3 * 32 * 32))
        picture.save(folder / f"class {number % CLASSES}" / f"{number}.png", compress_level=0)
    return folder
