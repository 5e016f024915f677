"""One inspector for each kind of data."""

from collections.abc import Callable

from blocks.core import spec
from blocks.fields.tabular.encoder import CATEGORICAL
from blocks.fields.text import TAGS, TEXT
from blocks.inspection.check.kinds import arrays, classes, coordinates, images, masks, tables, tags, texts
from blocks.inspection.check.subject import Subject, Survey

_INSPECTORS: dict[str, Callable[[Subject], Survey]] = {
    spec.IMAGE: images.inspect,
    spec.CATEGORY: classes.inspect_one,
    spec.MULTI_CATEGORY: classes.inspect_several,
    spec.MASK: masks.inspect,
    spec.POINTS: coordinates.inspect_points,
    spec.BOXES: coordinates.inspect_boxes,
    spec.BOX_LABELS: coordinates.inspect_box_labels,
    TEXT: texts.inspect,
    TAGS: tags.inspect,
    CATEGORICAL: tables.inspect,
}


def inspect(subject: Subject) -> Survey:
    return _INSPECTORS.get(subject.encoder.specs[0].kind, arrays.inspect)(subject)
