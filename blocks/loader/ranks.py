"""What ranks need to share an epoch: a device each, a check that they agree, and equal numbers of batches."""

import inspect
import json
import os
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

import torch
from xxhash import xxh3_64_hexdigest

from blocks.core.errors import DataError
from blocks.core.machine import Group, group_store, has_group, rank_and_world
from blocks.core.types import Batch, map_member

_LOCAL_RANK = ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK")


def default_device() -> torch.device:
    """This rank's GPU, else MPS outside a distributed job, else the CPU."""
    if not torch.cuda.is_available():
        # No backend of torch.distributed takes MPS tensors. A launcher's job may not have made its group yet.
        is_job = "WORLD_SIZE" in os.environ or has_group()
        return torch.device("mps" if torch.backends.mps.is_available() and not is_job else "cpu")
    # A current device other than the first was chosen by the user or by their framework. Torch does not tell
    # whether the first was.
    chosen = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]
    stated = [int(os.environ[name]) for name in _LOCAL_RANK if os.environ.get(name, "").isdecimal()]
    local_rank = stated[0] if stated else rank_and_world()[0]
    return torch.device("cuda", chosen or local_rank % torch.cuda.device_count())


# The first rank to start a pass leaves its terms in the process group's store, and later ones compare theirs.

_OTHER_DATA = "Give every rank the same files, rows, splitter and seed."
_OTHER_PLACE = (
    "One of them began a pass or loaded a state alone. Look at a batch with one_batch(), load the state on "
    "every rank, or call set_epoch(epoch) on every rank before each pass."
)
# For each term, in the order of their checks: what differs, and the fix.
_FAULTS = {
    "seed": ("have different seeds", "Pass the same seed, or none: each rank gets its own rows and draws."),
    "rows": ("see different data", _OTHER_DATA),
    "data": ("see different data: as many rows, but other items, labels or values", _OTHER_DATA),
    "bs": ("have different batch sizes", "Pass the same `bs` on every rank."),
    "order": (
        "order their rows differently",
        "Pass the same `shuffle`, `drop_last`, `weights`, `bucket` and `repeats`.",
    ),
    "epoch": ("are in different epochs", _OTHER_PLACE),
    "step": ("are at different steps", _OTHER_PLACE),
    "earlier": ("have loaded different states", "Load the same state on every rank."),
}


@contextmanager
def agreed(terms: Mapping[str, object], group: Group | None) -> Iterator[None]:
    """Around a pass. It refuses at the start if an earlier rank differs, and at the end if a later one did."""
    rank, world = rank_and_world()
    members = world if group is None else xxh3_64_hexdigest(repr(group.ranks).encode())
    mine = json.dumps({**terms, "rank": rank})
    # A restarted job may find the store of its last attempt.
    site = f"blocks/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}/{members}/{_call_site()}"
    if (store := group_store()) is None:
        yield
        return
    first: str | bytes = mine
    dissent = None
    # The rank that hosts the store may have finished, which is no reason to stop.
    with suppress(RuntimeError):
        key = f"{site}/{store.add(f'{site}/passes of {rank}', 1)}"
        first, dissent = store.compare_set(key, "", mine), f"{key}/dissent"
        if _fault(mine, first):
            store.set(dissent, mine)
    _require_same(mine, first)
    yield
    later: str | bytes = mine
    with suppress(RuntimeError):
        if dissent and store.check([dissent]):
            later = store.get(dissent)
    _require_same(mine, later)


def _call_site() -> str:
    """Passes belong together if the same lines start them, so that one rank may make others on its own."""
    # A progress bar, which is a generator, often wraps the loader on one rank only.
    lines = [
        (frame.f_code.co_name, line)
        for frame, line in traceback.walk_stack(inspect.currentframe())
        if not frame.f_code.co_flags & inspect.CO_GENERATOR
    ]
    return xxh3_64_hexdigest(repr(lines).encode())


def _require_same(mine: str, theirs: str | bytes) -> None:
    if fault := _fault(mine, theirs):
        raise DataError(fault)


def _fault(mine: str, theirs: str | bytes) -> str | None:
    one, other = sorted(map(json.loads, (mine, theirs)), key=lambda terms: terms["rank"])
    for term, (problem, fix) in _FAULTS.items():
        if one.get(term) != other.get(term):
            return (
                f"Ranks {one['rank']} and {other['rank']} {problem} ({term}: {one.get(term)} and "
                f"{other.get(term)}), so they cannot share an epoch. {fix} If each rank is meant to load "
                "data of its own, pass shard=False."
            )
    return None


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
    while 0 < len(held) < wanted and (size := max(sizes := list(map(rows_in, held)))) > 1:
        place = sizes.index(size)
        batch = held[place]
        held[place] = _rows(batch, slice(size // 2, None))
        held.insert(place, _rows(batch, slice(size // 2)))


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch[0].values())) if isinstance(batch[0], dict) else batch[0])


def _rows(batch: Batch, rows: slice) -> Batch:
    return tuple(map_member(lambda tensor: tensor[rows], member) for member in batch)
