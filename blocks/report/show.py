"""Shows decoded samples: as a grid of pictures if there are images, and otherwise as a table."""

import sys
from typing import Any

from blocks.core.errors import DataError, excerpt
from blocks.core.locales import say
from blocks.core.spec import IMAGE
from blocks.core.types import Member, is_list, map_member
from blocks.kinds.vision.drawing import draw_grid
from blocks.pipeline.pipeline import Pipeline
from blocks.report.table import SampleTable


def decode_blocks(pipeline: Pipeline, batch: Any, most: int | None) -> list[list[Any]]:
    """For each block that `batch` holds, the decoded values of its first `most` samples."""
    widths = [slots.stop for slots in pipeline.slots]
    if not is_list(batch) or len(batch) not in widths:
        got = f"{len(batch)} members" if is_list(batch) else excerpt(type(batch).__name__)
        raise DataError(
            f"A batch is a tuple of {widths[-1]} members, as one_batch() gives it, but this is {got}."
        )
    members: list[Member] = [
        map_member(lambda tensor: tensor[:most].detach().cpu(), member) for member in batch
    ]
    for slot, route in pipeline.staging(augments=False).routes.items():
        for normalize in reversed(route.normalizers if slot < len(members) else []):
            members[slot] = normalize._undo(members[slot])
    by_block = [members[slots] for slots in pipeline.slots[: widths.index(len(batch)) + 1]]
    return [pipeline.encoders[block].decode(own, by_block[:block]) for block, own in enumerate(by_block)]


def show_samples(pipeline: Pipeline, decoded: list[list[Any]], *, show: bool, **layout: Any) -> Any:
    """The figure or the table. It is displayed if `show`."""
    if any(specs[0].kind == IMAGE for specs in pipeline.specs[: len(decoded)]):
        return draw_grid(pipeline, decoded, show=show, **layout)
    table = SampleTable.of(pipeline, decoded)
    if show:
        display(table)
    return table


def display(thing: Any) -> None:
    """Rich in a notebook, plain text elsewhere."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        sys.modules["IPython"].display.display(thing)
    else:
        say(str(thing))
