"""The same photos in a folder, in archives, and on a server that delays every reply."""

import io
import shutil
import tarfile
import zipfile
from pathlib import Path

from benchmarks import image_data
from benchmarks.jobs.images import layout_of
from benchmarks.race import Side, Target, race, tabulate
from benchmarks.results import Result
from benchmarks.samples import Epoch
from benchmarks.settings import Settings
from benchmarks.slow_server import serving

_BS = 64
_DELAY = 0.03
_SHARDS = 8


def archives(settings: Settings) -> Result:
    home, files, title = _photos(settings)
    for name, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
        _write_zip(home / f"{name}.zip", files, method)
    shutil.make_archive(str(home / "photos"), "tar", home, "photos")
    paths = {"zip": "stored.zip", "zip-deflated": "deflated.zip", "tar": "photos.tar"}
    sides = [_side(name, "folder", path=str(home / path)) for name, path in paths.items()]
    return _against_folder(Result("archives", title), home, sides, 0.85, settings)


def server(settings: Settings) -> Result:
    home, files, title = _photos(settings)
    _write_zip(home / "stored.zip", files, zipfile.ZIP_STORED)
    for shard in range(_SHARDS):
        with tarfile.open(home / f"shard-{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for file in files[shard::_SHARDS]:
                for column, data in (("jpg", file.read_bytes()), ("cls", file.parent.name.encode())):
                    member = tarfile.TarInfo(f"{file.stem}.{column}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    with serving(home, _DELAY) as url:
        sides = [
            _side(
                "http-files", "urls", files=[f"{url}/{file.relative_to(home).as_posix()}" for file in files]
            ),
            _side("http-zip", "folder", path=f"{url}/stored.zip"),
            _side("http-shards", "shards", pattern=f"{url}/shard-{{0..{_SHARDS - 1}}}.tar"),
        ]
        result = Result("server", f"{title}; each reply comes after {_DELAY * 1000:.0f} ms")
        result.notes.append("The server runs on the same cores, so its work counts against the loader.")
        return _against_folder(result, home, sides, 0.7, settings)


def _photos(settings: Settings) -> tuple[Path, list[Path], str]:
    samples, origin = image_data.photos(settings)
    home, files = settings.scratch / "places", []
    for number, sample in enumerate(
        image_data.repeated(samples, settings.scaled(1024 * settings.cores, _BS))
    ):
        files.append(home / "photos" / str(sample.label) / f"{number}.jpg")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sample.image, files[-1])
    return home, files, f"{len(files)} files from {origin}, RandomResizedCrop(224) and a flip, uncached"


def _write_zip(target: Path, files: list[Path], method: int) -> None:
    with zipfile.ZipFile(target, "w", method) as packed:
        for file in files:
            packed.write(file, file.relative_to(target.parent))


def _side(name: str, function: str, **arguments: object) -> Side:
    return Side(
        name, f"with_places.{function}", {**arguments, "bs": _BS}, layout_of(Epoch("photos", [], _BS, 0))
    )


def _against_folder(
    result: Result, home: Path, sides: list[Side], ratio: float, settings: Settings
) -> Result:
    timings = race(result, [_side("folder", "folder", path=str(home / "photos")), *sides], _BS, settings)
    return tabulate(result, timings, "images", [Target(side.name, ("folder",), ratio) for side in sides])
