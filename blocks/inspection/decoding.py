"""From tensors back to things that a person can read."""

from typing import Any

from blocks.core.errors import DataError, excerpt
from blocks.core.lists import is_list
from blocks.core.types import Member, map_member
from blocks.pipeline import Pipeline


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
