"""The files of the image jobs: the user's, those of the data folder, or generated ones."""

import random
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from defusedxml.ElementTree import parse
from PIL import Image

from benchmarks.samples import CLASSES, Sample
from benchmarks.settings import Settings, Unavailable

# The formats that every side reads.
_SUFFIXES = (".jpg", ".jpeg", ".png")


def photos(settings: Settings, large: bool = False) -> tuple[list[Sample], str]:
    """The samples, and where they are from."""
    given, name = (settings.large, "large_photos") if large else (settings.photos, "ants_bees")
    folder = given or settings.data_set(name) or _generated(settings.scratch, large)
    files = sorted(file for file in folder.rglob("[!.]*") if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise Unavailable(f"{folder} holds no JPEG or PNG file")
    random.Random(0).shuffle(files)
    return [Sample(file, number % CLASSES) for number, file in enumerate(files)], folder.name


def masked(settings: Settings) -> tuple[list[Sample], str]:
    folder = _required(settings, "camvid")
    files = sorted(folder.glob("images/*.png"))
    return [Sample(file, mask=folder / "masks" / file.name) for file in files], folder.name


def boxed(settings: Settings) -> tuple[list[Sample], str]:
    """Pascal VOC's boxes, read once for all the sides, less those with no area."""
    folder, samples = _required(settings, "voc_blood"), []
    for file in sorted(folder.glob("Annotations/*.xml")):
        sample = Sample(folder / "JPEGImages" / f"{file.stem}.jpg")
        for thing in parse(file).iterfind("object"):
            box = [float(thing.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
            if box[0] < box[2] and box[1] < box[3]:
                sample.boxes.append(box)
                sample.names.append(thing.findtext("name", ""))
        samples.append(sample)
    return samples, folder.name


def repeated(samples: list[Sample], count: int) -> list[Sample]:
    return list(islice(cycle(samples), count))


def _required(settings: Settings, name: str) -> Path:
    if folder := settings.data_set(name):
        return folder
    raise Unavailable(f"--data does not name a folder that holds {name}")


def _generated(scratch: Path, large: bool) -> Path:
    """Noise at several scales, which compresses about as a photo does."""
    folder = scratch / ("generated large photos" if large else "generated photos")
    if not folder.exists():
        folder.mkdir()
        random_bytes = np.random.default_rng(0).bytes
        count, size, grains = (4, (4000, 3000), (400, 80, 16)) if large else (32, (500, 375), (50, 10, 2))
        for number in range(count):
            picture = Image.new("RGB", size)
            for layers, grain in enumerate(grains, 1):
                width, height = size[0] // grain, size[1] // grain
                noise = Image.frombytes("RGB", (width, height), random_bytes(3 * width * height))
                picture = Image.blend(picture, noise.resize(size), 1 / layers)
            picture.save(folder / f"{number}.jpg", quality=92)
    return folder
