"""The rows that a page shows."""

from collections.abc import Sequence

import numpy as np

from blocks.api.display import cell_text
from blocks.api.findings import UNREAD, BlockReport, Sample

_SAMPLES = 12
_COLUMNS = 30


def samples(surveys: Sequence[BlockReport]) -> list[Sample]:
    """Some rows from all over the data, with their targets."""
    if not surveys:
        return []
    readable = np.flatnonzero(surveys[0].keys != UNREAD)
    rows = readable[np.linspace(0, len(readable) - 1, min(_SAMPLES, len(readable)), dtype=int)].tolist()
    found = (_sample(row, [each for each in surveys if row < len(each.data)]) for row in rows)
    return [each for each in found if each.cells or each.thumbnail]


def _sample(row: int, surveys: Sequence[BlockReport]) -> Sample:
    cells: dict[str, str] = {}
    for survey in surveys:
        if survey.features is not None:
            cells |= {
                str(name): cell_text(each) for name, each in survey.features.iloc[row, :_COLUMNS].items()
            }
        elif survey.caption:
            cells[survey.section.title] = survey.caption(row)
    overlays = [survey.overlay for survey in surveys if survey.overlay]
    return Sample(cells, next((each.thumbnail(row, overlays) for each in surveys if each.thumbnail), None))
