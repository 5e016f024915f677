"""Keeps a rank's number of batches when every row of one of them has been skipped."""

from collections import deque
from collections.abc import Iterable, Iterator

from blocks.core.errors import DataError
from blocks.core.types import Batch, map_member

_BATCHES_HELD_BACK = 2


def made_up_to(count: int, batches: Iterable[tuple[int, Batch]]) -> Iterator[tuple[int, Batch]]:
    """`count` batches with the same rows in the same order: for each missing step, a neighbour is cut in two."""
    held: deque[Batch] = deque()
    given = 0
    for step, batch in batches:
        held.append(batch)
        _cut(held, step + 1 - given)
        while len(held) > _BATCHES_HELD_BACK:
            yield given, held.popleft()
            given += 1
    _cut(held, count - given)
    if given + len(held) < count:
        raise DataError(
            f"So many of this rank's rows were skipped that the rest cannot fill its {count} batches, and the "
            "other ranks would wait for it. Remove the items in dls.skipped, raise the batch size, or pass "
            "shard=False to give every rank all the rows."
        )
    yield from enumerate(held, given)


def _cut(held: deque[Batch], wanted: int) -> None:
    while 0 < len(held) < wanted and (size := max(sizes := list(map(_size, held)))) > 1:
        place = sizes.index(size)
        batch = held[place]
        held[place] = _rows(batch, slice(size // 2, None))
        held.insert(place, _rows(batch, slice(size // 2)))


def _size(batch: Batch) -> int:
    return len(next(iter(batch[0].values())) if isinstance(batch[0], dict) else batch[0])


def _rows(batch: Batch, rows: slice) -> Batch:
    return tuple(map_member(lambda tensor: tensor[rows], member) for member in batch)
