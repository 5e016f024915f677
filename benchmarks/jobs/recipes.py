"""Speed on two published recipes with strong augmentation, beside the loaders that they were published with."""

from dataclasses import replace

from benchmarks import image_data
from benchmarks.batches import Layout
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Result
from benchmarks.samples import CLASSES, SIZE, Epoch
from benchmarks.settings import Settings

_BATCHES_PER_WORKER = 32
_CACHED_ROWS = 1024
_SMALL, _SMALL_CROPS = 96, 8


def deit(settings: Settings) -> Result:
    """timm has two ways to normalise, erase and mix. The faster one counts."""
    layout: Layout = [("float32", (64, 3, SIZE, SIZE)), ("float32", (64, CLASSES))]
    peers = {"timm": {"prefetcher": False}, "timm-prefetcher": {"prefetcher": True}}
    targets = [Target("blocks", tuple(peers), 3), Target("blocks-cached", tuple(peers), 6)]
    steps = "a bicubic random crop, a flip, RandAugment, erasing, MixUp and CutMix"
    return _run("deit", steps, 64, layout, peers, targets, settings)


def dino(settings: Settings) -> Result:
    """torchvision's transforms take Pillow's images or tensors. The faster way counts."""
    layout: Layout = [("float32", (16, 3, side, side)) for side in [SIZE] * 2 + [_SMALL] * _SMALL_CROPS]
    peers = {"torchvision": {"pillow": False}, "torchvision-pillow": {"pillow": True}}
    steps = "ten bicubic crops, each with a flip, colour jitter, grey and blur"
    return _run("dino", steps, 16, layout, peers, [Target("blocks", tuple(peers), 3)], settings)


def _run(
    task: str,
    steps: str,
    bs: int,
    layout: Layout,
    peers: dict[str, dict[str, bool]],
    targets: list[Target],
    settings: Settings,
) -> Result:
    samples, origin = image_data.photos(settings)
    count, rows = (
        settings.scaled(each, bs) for each in (_BATCHES_PER_WORKER * bs * settings.cores, _CACHED_ROWS)
    )
    epoch = Epoch(task, image_data.repeated(samples, count), bs, settings.cores, "cpu")
    short = replace(epoch, samples=image_data.repeated(samples, rows))
    sides = [
        Side("blocks", f"recipes.{task}", {"epoch": epoch, "cache": False}, layout),
        Side("blocks-cached", f"recipes.{task}", {"epoch": short, "cache": "auto"}, layout, fill=rows // bs),
        *(
            Side(name, f"recipes.Peer{task.title()}", {"epoch": epoch} | own, layout)
            for name, own in peers.items()
        ),
    ]
    result = Result(task, f"{len(samples)} files of {origin}, {steps}, batches of {bs}")
    return tabulate(result, race(result, sides, bs, settings), "images", targets)
