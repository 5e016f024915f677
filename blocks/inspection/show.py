"""Shows decoded samples: as a grid of pictures if there are images, and otherwise as a table."""

import sys
from typing import Any

from blocks.core.locales import say
from blocks.core.spec import IMAGE
from blocks.inspection.pictures import draw_grid
from blocks.inspection.table import SampleTable
from blocks.pipeline import Pipeline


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
