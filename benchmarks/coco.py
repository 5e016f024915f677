"""Reading a generated COCO file the size of train2017, against pycocotools: `python -m benchmarks.coco`."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any

SIDES = ("blocks", "blocks_with_headers", "pycocotools")
IMAGES, BOXES, CLASSES = 118_287, 860_001, 80
WIDTH, HEIGHT = 640, 480
POLYGON_CORNERS = 30
# File systems limit the links to one file, NTFS to 1024.
LINKS_PER_FILE = 1000


def generate(folder: Path, scale: float) -> dict[str, int]:
    """Write `instances.json` and an image for each of its entries."""
    from PIL import Image

    draw = random.Random(0)
    images, boxes = round(IMAGES * scale), round(BOXES * scale)
    names = [f"{number:012}.jpg" for number in range(images)]
    (pictures := folder / "images").mkdir()
    for number, name in enumerate(names):
        if number % LINKS_PER_FILE:
            os.link(pictures / names[number - number % LINKS_PER_FILE], pictures / name)
        else:
            Image.new("RGB", (WIDTH, HEIGHT)).save(pictures / name)
    polygons = [
        json.dumps([[round(draw.uniform(0, HEIGHT), 2) for _ in range(2 * POLYGON_CORNERS)]], separators=",:")
        for _ in range(1000)
    ]
    head = {
        "info": {"description": "generated"},
        "images": [
            {"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT} for n, name in enumerate(names)
        ],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, CLASSES + 1)],
    }
    with (folder / "instances.json").open("w") as file:
        file.write(json.dumps(head)[:-1] + ',"annotations":[')
        for number in range(boxes):
            box = [round(draw.uniform(1, HEIGHT / 2), 2) for _ in range(4)]
            file.write(
                f'{"," * bool(number)}{{"segmentation":{draw.choice(polygons)},"area":{box[2] * box[3]},'
                f'"iscrowd":{int(number % 100 == 0)},"image_id":{draw.randrange(images)},"bbox":{box},'
                f'"category_id":{draw.randint(1, CLASSES)},"id":{number}}}'
            )
        file.write("]}")
    return {"images": images, "boxes": boxes, "file_mb": (folder / "instances.json").stat().st_size // 10**6}


def measure(side: str, folder: Path) -> dict[str, float]:
    """One side's cost, without that of its imports."""
    file = folder / "instances.json"
    if side == "pycocotools":
        from pycocotools.coco import COCO

        def load() -> Any:
            return COCO(file)
    else:
        import msgspec  # noqa: F401
        import pandas  # noqa: F401

        from blocks import DetectionDataLoaders

        def load() -> Any:
            verify = side == "blocks_with_headers"
            return DetectionDataLoaders.from_coco(
                file, folder / "images", size=224, verify=verify, device="cpu"
            )

    before, wall, cpu = peak_mb(), time.perf_counter(), time.process_time()
    with redirect_stdout(sys.stderr):
        _loaded = load()
    return {
        "seconds": round(time.perf_counter() - wall, 2),
        "cpu_seconds": round(time.process_time() - cpu, 2),
        "peak_mb": peak_mb(),
        "peak_mb_after_imports": before,
    }


def peak_mb() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset // 10**6
    if sys.platform == "linux":
        # Here `ru_maxrss` starts from the peak of the parent process.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 // 10**6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 10**6


def measure_apart(side: str, folder: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.coco", "--measure", side, folder]
    return dict(json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent)))


def compare(scale: float, builds: int = 3) -> dict[str, Any]:
    """Each side's median of `builds` interleaved runs."""
    with tempfile.TemporaryDirectory() as folder:
        result: dict[str, Any] = generate(Path(folder), scale)
        rounds = [{side: measure_apart(side, folder) for side in SIDES} for _ in range(builds)]
    for side in SIDES:
        result[side] = {name: median(each[side][name] for each in rounds) for name in rounds[0][side]}
    ours = result["blocks"]["seconds"]
    return result | {
        "header_scan_seconds": round(result["blocks_with_headers"]["seconds"] - ours, 2),
        "share_of_pycocotools_time": round(ours / result["pycocotools"]["seconds"], 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of train2017's size")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    side, folder = arguments.measure or (None, None)
    print(json.dumps(measure(side, Path(folder)) if side else compare(arguments.scale), indent=2))


if __name__ == "__main__":
    main()
