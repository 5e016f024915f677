"""What a loader costs a training loop, beside the same loop on one batch that is already in memory."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from benchmarks import image_data
from benchmarks.jobs.images import layout_of, loaders, long_epoch
from benchmarks.race import Side, Timing, race
from benchmarks.results import Result
from benchmarks.samples import Epoch
from benchmarks.settings import Settings

ALONE = "no-loader"


def run(settings: Settings) -> Result:
    samples, origin = image_data.photos(settings)
    epoch = long_epoch("photos", samples, 64, settings)
    threads, *others = loaders(epoch, settings)
    arguments = threads.arguments | {"worker_type": "process"}
    sides = [threads, replace(threads, name="blocks-processes", arguments=arguments), *others]
    result = Result("training", f"a Python-bound step for each batch of the photos job, on {origin}")
    timings = race_with_step(result, sides, epoch, "python", settings)
    result.rows = [
        {
            "side": name,
            "step ms": 1000 * median(timing.step_seconds),
            "step slowed %": 100 * (median(timing.step_seconds) / median(timings[ALONE].step_seconds) - 1),
            "with waiting ms": 1000 * epoch.bs / timing.rate,
            "loop slowed %": 100 * (timings[ALONE].rate / timing.rate - 1),
        }
        for name, timing in timings.items()
        if ALONE in timings
    ]
    return result


def race_with_step(
    result: Result, sides: Sequence[Side], epoch: Epoch, step: str, settings: Settings
) -> dict[str, Timing]:
    alone = Side(ALONE, "with_blocks.one_batch", {"epoch": epoch}, layout_of(epoch))
    chosen = replace(settings, sides=settings.sides and (*settings.sides, ALONE))
    return race(result, [alone, *sides], epoch.bs, chosen, (step, epoch.device))
