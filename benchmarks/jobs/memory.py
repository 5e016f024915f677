"""Whether blocks' memory stays flat from epoch to epoch."""

from benchmarks import image_data
from benchmarks.jobs.images import layout_of
from benchmarks.process import SideProcess
from benchmarks.results import Check, Result
from benchmarks.samples import Epoch
from benchmarks.settings import Settings

_EPOCHS = 8


def run(settings: Settings) -> Result:
    samples, origin = image_data.photos(settings)
    epoch = Epoch("photos", image_data.repeated(samples, settings.scaled(1024, 64)), 64, settings.cores)
    result = Result(
        "memory", f"peak MB in each epoch of the photos job, {len(epoch.samples)} rows of {origin}"
    )
    for name, cache in (("blocks", False), ("blocks-cached", "auto")):
        with SideProcess(settings.scratch) as process:
            process.ask("load", "with_blocks.images", {"epoch": epoch, "cache": cache})
            imported = process.memory_mb()
            process.ask("start", layout_of(epoch))
            peaks = []
            for _ in range(_EPOCHS):
                process.peak_mb = 0
                process.ask("skip", len(epoch.samples) // epoch.bs, watch=True)
                peaks.append(process.peak_mb)
        by_epoch = {str(number): peak for number, peak in enumerate(peaks, 1)}
        result.rows.append({"side": name, "imports": imported, **by_epoch})
        growth = max(peaks[_EPOCHS // 2 :]) / max(peaks[: _EPOCHS // 2])
        result.checks.append(Check(f"{name}, later epochs / earlier", growth, 1.1, at_most=True))
    return result
