"""The arguments that arrange a grid of pictures."""

from typing import Any

from blocks.core.checks import bad_value, require_positive, require_whole
from blocks.core.lists import is_list


def require_layout(nrows: Any, ncols: Any, figsize: Any) -> dict[str, Any]:
    """The checked arguments, as keywords for `show_samples`."""
    if figsize is not None and not (is_list(figsize) and len(figsize) == 2):
        raise bad_value("figsize", figsize, "(width, height) in inches")
    return {
        "nrows": None if nrows is None else require_whole("nrows", nrows),
        "ncols": None if ncols is None else require_whole("ncols", ncols),
        "figsize": figsize and tuple(require_positive("figsize", side) for side in figsize),
    }
