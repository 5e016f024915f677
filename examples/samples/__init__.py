"""The small made-up data sets that the manual's examples load, by the name of their file or folder."""

from collections.abc import Callable
from pathlib import Path

from examples.samples import photos, recordings, shapes, stored, tables, texts

SETS: dict[str, Callable[[Path], None]] = {
    name: write
    for module in (photos, recordings, shapes, stored, tables, texts)
    for name, write in module.SETS.items()
}
