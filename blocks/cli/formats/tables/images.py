"""A table that names images, and gives their labels."""

from pathlib import Path
from typing import Any

from blocks.cli.arguments import WrongCall
from blocks.cli.formats.files import unlisted_images
from blocks.cli.formats.tables import columns
from blocks.cli.formats.tables.sheet import Reading, Sheet
from blocks.cli.formats.tables.targets import target_of
from blocks.cli.plan import IMAGE_SIZE, Call
from blocks.core.errors import excerpt
from blocks.factories.images import ImageDataLoaders
from blocks.kinds.vision.points import PointBlock
from blocks.sources.getters import ColReader
from blocks.sources.names import absolute


def read(sheet: Sheet) -> Reading:
    if (names := sheet.image_column) is None:
        raise WrongCall("No column names image files that are near the table. Pass --image-col and --images.")
    place = columns.place_of(sheet.table, names, sheet.roots)
    folder, suffix = place or (sheet.roots[0], "")
    keywords: dict[str, Any] = {"fn_col": names}
    if folder != sheet.file.parent:
        is_inside = (
            folder.is_relative_to(sheet.file.parent) and folder.is_absolute() == sheet.file.is_absolute()
        )
        keywords["folder"] = folder.relative_to(sheet.file.parent) if is_inside else absolute(folder)
    if suffix:
        keywords["suff"] = suffix
    if "label_col" not in sheet.given and columns.are_points(labels := sheet.rest(names)):
        first, last = (list(sheet.table.columns).index(each) for each in (labels[0], labels[-1]))
        is_run = last - first + 1 == len(labels)
        keywords |= {
            "label_col": Call(list, range(first, last + 1)) if is_run else labels,
            "y_block": PointBlock,
        }
    else:
        labels, target = target_of(sheet, names)
        keywords |= target
    keywords |= sheet.given.keywords("decimal")
    reader = ColReader(names, pref=folder, suff=suffix)
    tables = (each.table for each in (sheet, *sheet.others) if names in each.table)
    listed = (Path(name) for table in tables for name in reader._whole_column(table) if name)
    findings = unlisted_images(listed, sheet.file.name)

    def suits(other: Sheet) -> bool:
        return names in other.table and columns.place_of(other.table, names, other.roots) in (place, None)

    call = Call(ImageDataLoaders.from_csv, sheet.file, **keywords, **sheet.options, size=IMAGE_SIZE)
    return Reading(
        "images and a table of their labels", call, labels, {"Images": excerpt(names)}, findings, suits
    )
