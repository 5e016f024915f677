"""Times blocks beside its peers, and prints each ratio beside its target. Run it on an idle machine."""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

from benchmarks import report
from benchmarks.jobs import JOBS
from benchmarks.process import SideFailed
from benchmarks.results import Result
from benchmarks.settings import Settings, Unavailable
from blocks.core.machine import usable_cores

SIDES = [
    *("datasets", "torchcodec", "pyav"),
    *("blocks-parquet", "blocks-tar", "datasets", "webdataset"),
    *("timm", "timm-prefetcher", "torchvision-pillow"),
    "blocks-no-wait",
    *("blocks", "blocks-cached", "blocks-processes", "decode-only", "libjpeg-only", "torchvision", "dali"),
    *(peer + suffix for peer in ("fastai", "transformers", "trl", "torch") for suffix in ("", "-workers")),
]


def folder(text: str) -> Path:
    if not (path := Path(text).expanduser()).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return path.resolve()


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    data = os.environ.get("BLOCKS_TEST_DATA") or None
    add("--data", type=folder, default=data, help="the folder of data sets (default: BLOCKS_TEST_DATA)")
    add("--photos", type=folder, help="any folder of photos, for the photos and recipe jobs")
    add("--large", type=folder, help="any folder of large photos")
    add("--baseline", type=folder, help="another checkout of blocks, built, to time beside this one")
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB", help=", ".join(JOBS))
    add("--sides", nargs="+", choices=SIDES, default=(), metavar="SIDE", help=", ".join(SIDES))
    add("--rounds", type=int, default=Settings.rounds, help="how many rounds each side runs")
    add("--seconds", type=float, default=Settings.seconds, help="the least length of a round")
    add("--scale", type=float, default=Settings.scale, help="multiplies the rows of every job")
    add("--device", default=Settings.device, help="the device of the gpu job")
    add("--out", type=Path, default=Path("out/bench"), help="the folder for the tables and the chart")
    arguments = parser.parse_args(words)
    for name in ("rounds", "seconds", "scale"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name} must be above 0")
    return arguments


def run(job: str, settings: Settings) -> Result:
    try:
        return JOBS[job](settings)
    except Unavailable as reason:
        return Result(job, f"skipped, since {reason}")
    except SideFailed as error:
        return Result(job, "failed", notes=[str(error)], failed=True)


def main(words: Sequence[str] | None = None) -> int:
    """Returns 1 if a side failed. A missed target is a finding, not a failure."""
    options = vars(parse(words))
    jobs, out, results, start = options.pop("jobs"), options.pop("out"), [], perf_counter()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        settings = Settings(Path(scratch), usable_cores(), **options)
        about = report.describe(settings)
        print(*about.values(), "", sep="\n", flush=True)
        for job in jobs:
            results.append(run(job, settings))
            print(report.section(results[-1]), flush=True)
    report.save(results, about, out)
    if len(results) > 1:
        print(report.verdicts(results), end="\n\n")
    print(f"That took {perf_counter() - start:.0f} s. The results are in {out}.")
    return int(any(result.failed for result in results))


if __name__ == "__main__":
    # Ending without the clean-up would leave the frozen sides behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
