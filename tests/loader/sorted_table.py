"""Parquet shards of pictures that are sorted by class, with a row group for each class."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from blocks import (
    CategoryBlock,
    ColReader,
    DataBlock,
    ImageBlock,
    RandomSplitter,
    RegressionBlock,
    read_table,
)

CLASSES, PER_CLASS, SHARDS = 100, 12, 4
ROWS = CLASSES * PER_CLASS


def _picture(number):
    stream = io.BytesIO()
    Image.fromarray(np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8)).save(stream, "PNG")
    return stream.getvalue()


def write_shards(folder):
    folder.mkdir(exist_ok=True)
    for shard, numbers in enumerate(np.array_split(np.arange(ROWS), SHARDS)):
        columns = {
            "image": list(map(_picture, numbers)),
            "label": numbers // PER_CLASS,
            "number": numbers / 1,
        }
        pq.write_table(pa.table(columns), folder / f"part-{shard}.parquet", row_group_size=PER_CLASS)
    return folder


def from_shards(files, valid_pct=0, **options):
    block = DataBlock(
        (ImageBlock(8), CategoryBlock(range(CLASSES)), RegressionBlock),
        getters=[ColReader("image"), ColReader("label"), ColReader("number")],
        n_inp=1,
        splitter=RandomSplitter(valid_pct, seed=0),
    )
    defaults = {"bs": 16, "drop_last": False, "seed": 0, "cache": False, "device": "cpu"}
    return block.dataloaders(read_table(files), **(defaults | options))


def numbers_in(batches):
    return [batch[2].int().tolist() for batch in batches]
