"""Results as Markdown, which also reads well in a terminal, and as JSON."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path

import psutil

from benchmarks.chart import draw
from benchmarks.results import Result
from benchmarks.settings import Settings
from blocks.kinds.vision.imaging import native

_PACKAGES = {
    "blocks",
    "torch",
    "torchvision",
    "fastai",
    "transformers",
    "pycocotools",
    "simplejpeg",
    "pillow",
}


def describe(settings: Settings) -> dict[str, str]:
    """The hardware, the versions and the length of the run."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    cpu, memory = next(models, platform.processor()), psutil.virtual_memory().total / 2**30
    installed = {(each.name or "").lower(): each.version for each in distributions()}
    names = sorted(name for name in installed if name in _PACKAGES or name.startswith("nvidia-dali"))
    return {
        "hardware": f"{cpu}, {settings.cores} cores, {memory:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "versions": ", ".join(f"{name} {installed[name]}" for name in names),
        "loops": f"blocks runs {'with' if native.LOOPS else 'without'} its compiled loops",
        "timing": f"median of {settings.rounds} rounds of {settings.seconds:g} s, scale {settings.scale:g}",
    }


def section(result: Result) -> str:
    parts = [f"## {result.job}: {result.title}", table(result.rows), verdicts([result]), *result.notes]
    return "\n\n".join(filter(None, parts)) + "\n"


def verdicts(results: Sequence[Result]) -> str:
    return table(
        [
            {
                "job": result.job,
                "ratio of": check.what,
                "measured": f"{check.ratio:.2f}x",
                "target": f"{'at most' if check.at_most else 'at least'} {check.target:.3g}x",
                "verdict": "met" if check.met else "MISSED",
            }
            for result in results
            for check in result.checks
        ]
    )


def table(rows: Sequence[Mapping[str, str | float]]) -> str:
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [figure(row.get(name, "")) for row in rows]
        width = max(map(len, [name, *cells]))
        is_text = isinstance(rows[0].get(name), str)
        pad, rule = (str.ljust, "-" * width) if is_text else (str.rjust, ":".rjust(width, "-"))
        columns.append([pad(cell, width) for cell in (name, rule, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def figure(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.{0 if isinstance(value, int) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def save(results: Sequence[Result], about: dict[str, str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    jobs = [
        asdict(result) | {"checks": [asdict(check) | {"met": check.met} for check in result.checks]}
        for result in results
    ]
    (folder / "results.json").write_text(json.dumps(about | {"jobs": jobs}, indent=2), encoding="utf-8")
    heading = "# Benchmarks\n\n" + "".join(f"- {name}: {text}\n" for name, text in about.items())
    page = "\n".join([heading, verdicts(results) + "\n", *map(section, results)])
    (folder / "results.md").write_text(page, encoding="utf-8")
    if charted := [result for result in results if result.unit and result.rounds]:
        draw(charted, about["hardware"], folder / "speed.png")
    else:
        (folder / "speed.png").unlink(missing_ok=True)
