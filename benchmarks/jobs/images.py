"""Speed on images: float32, normalised 224x224 batches, from the same files on the same cores."""

from dataclasses import dataclass, replace

from benchmarks import image_data
from benchmarks.batches import Layout
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Check, Result
from benchmarks.samples import SIZE, Epoch, Sample
from benchmarks.settings import Settings

_BATCHES_PER_WORKER = 32


@dataclass(frozen=True)
class Task:
    transforms: str
    uncached: float
    cached: float
    """The targets, as multiples of fastai's speed."""
    bs: int = 64
    cached_rows: int = 1024
    """The cached side's epoch is shorter than the others', since it must be read whole before timing."""
    over_decoding: float | None = None
    """The most time that it should take, as a multiple of decoding alone."""


TASKS = {
    "photos": Task("RandomResizedCrop(224) and a flip", 3, 22, over_decoding=1.25),
    "recipe": Task("Resize(460) and aug_transforms(size=224, min_scale=0.75)", 15, 40, over_decoding=1.5),
    "large": Task("Resize(224)", 2.8, 100, bs=32, cached_rows=256, over_decoding=1.25),
    "segmentation": Task("a squish to 224 and aug_transforms()", 4.5, 10, bs=32),
    "detection": Task("a squish to 224 and aug_transforms()", 3, 10, bs=32),
}


def run(task: str, settings: Settings) -> Result:
    spatial = {"segmentation": image_data.masked, "detection": image_data.boxed}.get(task)
    samples, origin = spatial(settings) if spatial else image_data.photos(settings, large=task == "large")
    details = TASKS[task]
    epoch = long_epoch(task, samples, details.bs, settings)
    sides = loaders(epoch, settings)
    targets = [
        Target("blocks", ("fastai",), details.uncached),
        Target("blocks-cached", ("fastai",), details.cached),
    ]
    if task == "photos":
        targets.append(Target("blocks", ("dali",), 1.15))
    if spatial:
        sides = [side for side in sides if side.name != "dali"]
    else:
        sides.append(Side("decode-only", "decode_only.Files", {"epoch": epoch}, None))
        sides.append(Side("libjpeg-only", "decode_only.LibjpegFiles", {"epoch": epoch}, None))
    result = Result(task, f"{len(samples)} files of {origin}, {details.transforms}, batches of {epoch.bs}")
    timings = race(result, sides, epoch.bs, settings)
    if details.over_decoding and {"blocks", "decode-only"} <= timings.keys():
        ratio = timings["decode-only"].rate / timings["blocks"].rate
        result.checks.append(Check("time / decoding alone", ratio, details.over_decoding, at_most=True))
    return tabulate(result, timings, "images", targets)


def long_epoch(task: str, samples: list[Sample], bs: int, settings: Settings, device: str = "cpu") -> Epoch:
    count = settings.scaled(_BATCHES_PER_WORKER * bs * settings.cores, bs)
    return Epoch(task, image_data.repeated(samples, count), bs, settings.cores, device)


def loaders(epoch: Epoch, settings: Settings) -> list[Side]:
    layout = layout_of(epoch)
    rows = settings.scaled(TASKS[epoch.task].cached_rows, epoch.bs)
    short = replace(epoch, samples=image_data.repeated(epoch.samples, rows))
    return [
        Side("blocks", "with_blocks.images", {"epoch": epoch, "cache": False}, layout),
        Side("blocks-cached", "with_blocks.images", {"epoch": short}, layout, fill=rows // epoch.bs),
        Side("fastai", "with_fastai.images", {"epoch": epoch}, layout),
        Side("torchvision", "with_torch.Images", {"epoch": epoch}, layout),
        Side("dali", "with_dali.Images", {"epoch": epoch}, layout),
    ]


def layout_of(epoch: Epoch) -> Layout:
    targets: dict[str, Layout] = {
        "segmentation": [("int64", (epoch.bs, SIZE, SIZE))],
        "detection": [("float32", (epoch.bs, None, 4)), ("int64", (epoch.bs, None))],
    }
    return [("float32", (epoch.bs, 3, SIZE, SIZE)), *targets.get(epoch.task, [("int64", (epoch.bs,))])]
