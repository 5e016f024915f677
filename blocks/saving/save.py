"""`dls.save`."""

from pathlib import Path

from blocks.core.errors import excerpt, warn
from blocks.saving.container import write
from blocks.saving.own import Need, how_to_supply
from blocks.saving.packing import Packing


def save(packing: Packing, file: Path) -> None:
    """Write the file, and name the user's own code that inference will need beside it."""
    write(packing.content, file)
    if needed := [own for own in packing.owns.values() if own.need in (Need.INPUTS, Need.ROWS)]:
        warn(
            f"{excerpt(file)} is saved, but a saved file never holds code, and inference needs some of yours:\n"
            + how_to_supply(needed, str(file))
        )
