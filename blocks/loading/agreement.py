"""Finds out whether the ranks that share a pass mean the same one, without ever waiting for any of them.

The first rank to start a pass leaves its terms in the process group's store, and later ones compare theirs.
"""

import inspect
import json
import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from xxhash import xxh3_64_hexdigest

from blocks.core.errors import DataError
from blocks.loading.ranks import group_store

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
        "Pass the same `shuffle`, `drop_last`, `weights` and `bucket`.",
    ),
    "epoch": ("are in different epochs", _OTHER_PLACE),
    "step": ("are at different steps", _OTHER_PLACE),
}


@contextmanager
def agreed(terms: Mapping[str, Any], rank: int, world: int) -> Iterator[None]:
    """Around a pass. It refuses at the start if an earlier rank differs, and at the end if a later one did."""
    mine = json.dumps({**terms, "rank": rank})
    # A restarted job may find the store of its last attempt.
    site = f"blocks/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}/{world}/{_call_site()}"
    store, first, dissent = group_store(), mine, None
    # The rank that hosts the store may have finished, and MPI has none. Neither is a reason to stop.
    with suppress(RuntimeError):
        key = f"{site}/{store.add(f'{site}/passes of {rank}', 1)}"
        first, dissent = store.compare_set(key, "", mine), f"{key}/dissent"
        if _fault(mine, first):
            store.set(dissent, mine)
    _require_same(mine, first)
    yield
    later = mine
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
