"""Speed on instance masks: COCO's polygons as masks beside their images and boxes, as Mask R-CNN takes them."""

import json
from itertools import cycle, islice
from pathlib import Path

from benchmarks.batches import Layout
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Result
from benchmarks.settings import Settings, Unavailable

SIZE, BS = 640, 8
_BATCHES_PER_WORKER = 32
_CACHED_ROWS = 256


def run(settings: Settings) -> Result:
    if (folder := settings.data_set("coco_val")) is None:
        raise Unavailable("--data does not name a folder that holds coco_val")
    coco = json.loads((folder / "annotations" / "instances_val2017.json").read_bytes())
    count, cached = (
        settings.scaled(_BATCHES_PER_WORKER * BS * settings.cores, BS),
        settings.scaled(_CACHED_ROWS, BS),
    )
    shared = {"size": SIZE, "bs": BS}
    long, short = (_repeated(coco, folder / "val2017", rows, settings.scratch) for rows in (count, cached))
    # The images, and the first one's boxes, labels and masks.
    layout: Layout = [("float32", (3, SIZE, SIZE))] * BS
    layout += [("float32", (None, 4)), ("int64", (None,)), ("uint8", (None, SIZE, SIZE))]
    sides = [
        Side("blocks", "instances.Blocks", {"file": long, "cache": False, **shared}, layout),
        Side("blocks-cached", "instances.Blocks", {"file": short, **shared}, layout, fill=cached // BS),
        Side(
            "torchvision",
            "instances.Torchvision",
            {"file": long, "workers": settings.cores, **shared},
            layout,
        ),
    ]
    about = f"{len(coco['images'])} photos of coco_val, a squish to {SIZE} and a flip, batches of {BS}"
    result = Result("instances", about)
    return tabulate(
        result, race(result, sides, BS, settings), "images", [Target("blocks", ("torchvision",), 4)]
    )


def _repeated(coco: dict, images: Path, count: int, scratch: Path) -> Path:
    """A COCO file of `count` links to the photos that show an object, without crowds, which both sides leave out."""
    folder = scratch / f"instances {count}"
    file = folder / "instances.json"
    if file.exists():
        return file
    folder.mkdir()
    objects = [each for each in coco["annotations"] if not each["iscrowd"]]
    shown = [image for image in coco["images"] if any(each["image_id"] == image["id"] for each in objects)]
    listed, annotations = [], []
    for number, image in enumerate(islice(cycle(shown), count)):
        (folder / f"{number}.jpg").symlink_to(images / image["file_name"])
        listed.append(image | {"id": number, "file_name": f"{number}.jpg"})
        annotations += [each | {"image_id": number} for each in objects if each["image_id"] == image["id"]]
    annotations = [each | {"id": number} for number, each in enumerate(annotations)]
    file.write_text(
        json.dumps({"images": listed, "annotations": annotations, "categories": coco["categories"]})
    )
    return file
