"""The drawn photos as a zip file, and as Parquet files laid out like a data set on the Hugging Face Hub."""

import io
import zipfile
from pathlib import Path

import pandas as pd

from examples.samples.photos import draw_photo

LABELS = ("boat", "house")


def jpeg(label: str, number: int) -> bytes:
    draw_photo(label, number).save(stream := io.BytesIO(), "JPEG", quality=95)
    return stream.getvalue()


def write_zip(file: Path) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for label in LABELS:
            for number in range(10):
                archive.writestr(f"photos/{label}/{number}.jpg", jpeg(label, number))


def write_parquet(folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, first in (("train-0", 10), ("train-1", 14), ("valid-0", 18)):
        rows = [(jpeg(label, number), label) for number in range(first, first + 4) for label in LABELS]
        pd.DataFrame(rows, columns=["image", "label"]).to_parquet(folder / f"{name}.parquet")


SETS = {"photos.zip": write_zip, "photo-tables": write_parquet}
