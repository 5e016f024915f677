"""Times the sides of one job in interleaved rounds.

Each side has a process of its own, in which its loader runs as one endless stream of long epochs. Between
its rounds the process and its workers are frozen. So an idle side takes no CPU time from the others, no
prefetch is filled while the clock stands still, and the start of workers is not what is measured.

Build time and time to the first batch include whatever a library imports on first use. Memory is the
highest sample, taken ten times a second while a side warms up and once after each round.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from statistics import median
from typing import Any

from benchmarks.batches import Layout
from benchmarks.process import SideFailed, SideProcess
from benchmarks.results import Check, Result
from benchmarks.settings import Settings

BASELINE = "-baseline"
_LEAST_OF_BASELINE = 0.95
_PEERS = {
    "with_torchcodec": "torchcodec",
    "with_datasets": "datasets",
    "with_webdataset": "webdataset",
    "with_fastai": "fastai",
    "with_trl": "trl",
    "with_dali": "nvidia.dali",
    "with_transformers": "transformers",
}


@dataclass(frozen=True)
class Side:
    name: str
    function: str
    """The module in `sides`, and the function in it that builds the loader."""
    arguments: dict[str, Any]
    layout: Layout | None
    fill: int = 0
    """The batches that it reads before any round, to fill its cache."""


@dataclass(frozen=True)
class Target:
    """That `side` is at least `ratio` times as fast as the fastest of `peers`."""

    side: str
    peers: tuple[str, ...]
    ratio: float


@dataclass
class Timing:
    build_seconds: float
    first_batch_seconds: float
    peak_mb: float = 0.0
    rates: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return median(self.rates)


def race(
    result: Result, sides: Sequence[Side], bs: int, settings: Settings, step: tuple[str, str] | None = None
) -> dict[str, Timing]:
    """Each side's timing. `result` gets the rounds, and a note on each side that is absent or fails.

    `step` names a training step and its device.
    """
    wanted = [side for side in sides if settings.wants(side.name)]
    present = [side for side in wanted if _is_installed(side)]
    if settings.baseline:
        ours = [side for side in present if side.function.startswith("with_blocks.")]
        present += [replace(side, name=side.name + BASELINE) for side in ours]
    result.notes += [f"{side.name} is absent: it is not installed." for side in wanted if side not in present]
    timings: dict[str, Timing] = {}
    with ThreadPoolExecutor(settings.cores) as pool, ExitStack() as stack:
        homes = {side.name: settings.baseline if side.name.endswith(BASELINE) else None for side in present}
        processes = {
            name: stack.enter_context(SideProcess(settings.scratch, home)) for name, home in homes.items()
        }
        imports = [pool.submit(processes[s.name].ask, "load", s.function, s.arguments) for s in present]
        for each in imports:
            each.exception()
        for side, imported in zip(present, imports, strict=True):
            try:
                imported.result()
                timings[side.name] = _warm_up(processes[side.name], side, settings, step)
            except SideFailed as error:
                result.notes.append(f"{side.name} failed:\n{error}")
                result.failed = True
        for _ in range(settings.rounds):
            for name, timing in timings.items():
                try:
                    rate, step_seconds = processes[name].ask("round", settings.seconds, settings.cores)
                except SideFailed as error:
                    raise SideFailed(f"{name} failed:\n{error}") from None
                timing.rates.append(rate * bs)
                timing.step_seconds.append(step_seconds)
                timing.peak_mb = processes[name].peak_mb
    result.rounds = {name: timing.rates for name, timing in timings.items()}
    return timings


def tabulate(result: Result, timings: dict[str, Timing], unit: str, targets: Sequence[Target]) -> Result:
    result.unit = f"{unit} a second"
    result.rows = [
        {
            "side": name,
            f"{unit}/s": timing.rate,
            "slowest": min(timing.rates),
            "fastest": max(timing.rates),
            "build s": timing.build_seconds,
            "first batch s": timing.first_batch_seconds,
            "peak MB": timing.peak_mb,
        }
        for name, timing in timings.items()
    ]
    for target in (*targets, *(Target(name, (name + BASELINE,), _LEAST_OF_BASELINE) for name in timings)):
        peers = {name: timings[name].rate for name in target.peers if name in timings}
        if peers and target.side in timings:
            best = max(peers, key=peers.__getitem__)
            ratio = timings[target.side].rate / peers[best]
            result.checks.append(Check(f"{target.side} / {best}", ratio, target.ratio))
    return result


def _warm_up(process: SideProcess, side: Side, settings: Settings, step: tuple[str, str] | None) -> Timing:
    if step:
        process.ask("train", *step)
    timing = Timing(*process.ask("start", side.layout, watch=True))
    process.ask("skip", side.fill, watch=True)
    # This also uses up whatever was prefetched while the first batch was being verified.
    process.ask("round", settings.seconds / 2, settings.cores, watch=True)
    return timing


def _is_installed(side: Side) -> bool:
    package = _PEERS.get(side.function.partition(".")[0], "blocks")
    return bool(find_spec(package.partition(".")[0]) and find_spec(package))
