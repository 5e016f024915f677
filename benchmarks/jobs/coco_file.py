"""Reading a COCO file the size of train2017, beside pycocotools."""

from importlib.util import find_spec

from benchmarks import coco
from benchmarks.results import Check, Result
from benchmarks.settings import Settings, Unavailable


def run(settings: Settings) -> Result:
    if not find_spec("pycocotools"):
        raise Unavailable("pycocotools is not installed")
    found = coco.compare(settings.scale, settings.builds)
    title = f"a generated file of {found['file_mb']} MB, {found['images']} images and {found['boxes']} boxes"
    return Result(
        "coco",
        title,
        rows=[
            {
                "side": side.replace("_", "-"),
                "seconds": found[side]["seconds"],
                "peak MB": found[side]["peak_mb"],
                "MB after imports": found[side]["peak_mb_after_imports"],
            }
            for side in coco.SIDES
        ],
        checks=[
            Check("blocks' time / pycocotools'", found["share_of_pycocotools_time"], 1 / 3, at_most=True)
        ],
        notes=[f"Reading every image's header adds {found['header_scan_seconds']} s."],
    )
