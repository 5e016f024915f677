"""Uncached photos from a folder, from Parquet and from tar shards, which hold the same files."""

import io
import json
import os
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import image_data
from benchmarks.jobs.images import TASKS, layout_of, long_epoch
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Result
from benchmarks.samples import CLASSES, Epoch, Sample
from benchmarks.settings import Settings

_SHARDS_PER_WORKER = 4
# As `datasets` writes a table of images.
_ROWS_PER_GROUP = 100
_FEATURES = {
    "image": {"_type": "Image"},
    "label": {"_type": "ClassLabel", "names": list(map(str, range(CLASSES)))},
}


def local(settings: Settings) -> Result:
    epoch, about = photo_epoch(settings)
    folder, parquet, tars = (write(epoch, settings) for write in (as_folder, as_parquet, as_tars))
    peers = {
        "datasets": ("with_datasets", {"files": parquet, "cache": str(settings.scratch / "datasets")}),
        "webdataset": ("with_webdataset", {"files": tars}),
    }
    ours = {"blocks": folder, "blocks-parquet": parquet, "blocks-tar": tars}
    sides = [
        Side(name, f"{function}.photos", arguments | {"epoch": epoch}, layout_of(epoch))
        for name, (function, arguments) in (
            {name: ("with_shards", {"source": source}) for name, source in ours.items()} | peers
        ).items()
    ]
    targets = [
        Target(side, (peer,), ratio)
        for side in ("blocks-parquet", "blocks-tar")
        for peer, ratio in (("blocks", 0.85), ("datasets", 2), ("webdataset", 2))
    ]
    result = Result("shards", about)
    return tabulate(result, race(result, sides, epoch.bs, settings), "images", targets)


def photo_epoch(settings: Settings) -> tuple[Epoch, str]:
    samples, origin = image_data.photos(settings)
    epoch = long_epoch("photos", samples, TASKS["photos"].bs, settings)
    size = sum(each.image.stat().st_size for each in epoch.samples) / 1e6
    return epoch, f"{len(epoch.samples)} rows ({size:.0f} MB) of {origin}, {TASKS['photos'].transforms}"


def as_folder(epoch: Epoch, settings: Settings) -> Path:
    """Copies, since links to a few files would stay in the processor's caches."""
    root = settings.scratch / "shards folder"
    for number, sample in enumerate([] if root.exists() else epoch.samples):
        (folder := root / str(sample.label)).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sample.image, folder / f"{number}{sample.image.suffix}")
    return root


def as_parquet(epoch: Epoch, settings: Settings) -> list[str]:
    files = _shards(epoch, settings, "parquet")
    for file, samples in files.items():
        images = [{"bytes": each.image.read_bytes(), "path": each.image.name} for each in samples]
        table = pa.table({"image": images, "label": [each.label for each in samples]})
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": _FEATURES}})})
        # A dictionary would store each repeated photo once.
        pq.write_table(table, file, row_group_size=_ROWS_PER_GROUP, use_dictionary=False)
    return list(files)


def as_tars(epoch: Epoch, settings: Settings) -> list[str]:
    files = _shards(epoch, settings, "tar")
    for file, samples in files.items():
        with tarfile.open(file, "w") as archive:
            for number, sample in enumerate(samples):
                for ending, data in (("cls", str(sample.label).encode()), ("jpg", sample.image.read_bytes())):
                    member = tarfile.TarInfo(f"{number}.{ending}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    return list(files)


def _shards(epoch: Epoch, settings: Settings, ending: str) -> dict[str, list[Sample]]:
    (folder := settings.scratch / f"shards {ending}").mkdir(exist_ok=True)
    count = _SHARDS_PER_WORKER * epoch.workers
    return {os.fspath(folder / f"{at:04}.{ending}"): epoch.samples[at::count] for at in range(count)}
