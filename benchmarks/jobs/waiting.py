"""Photos through a reader that waits, as on a network mount, with each library's default of a worker per core."""

from benchmarks import image_data
from benchmarks.jobs.images import layout_of
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Result
from benchmarks.samples import Epoch
from benchmarks.settings import Settings

_WAIT = 0.02


def run(settings: Settings) -> Result:
    samples, origin = image_data.photos(settings)
    rows = image_data.repeated(samples, settings.scaled(2048 * settings.cores, 64))
    epoch = Epoch("photos", rows, 64, settings.cores)
    sides = [
        Side("blocks", "with_waiting.with_blocks", {"epoch": epoch, "wait": _WAIT}, layout_of(epoch)),
        Side("blocks-no-wait", "with_waiting.with_blocks", {"epoch": epoch, "wait": 0}, layout_of(epoch)),
        Side("torchvision", "with_waiting.WithTorch", {"epoch": epoch, "wait": _WAIT}, layout_of(epoch)),
    ]
    result = Result("waiting", f"{len(samples)} files of {origin}, each read after {_WAIT * 1000:.0f} ms")
    timings = race(result, sides, epoch.bs, settings)
    return tabulate(result, timings, "images", [Target("blocks", ("blocks-no-wait",), 0.7)])
