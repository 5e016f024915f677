"""The one allowance that all the automatic caches of a process share."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from blocks.core.machine import job_size, usable_memory

SHARE_OF_MEMORY = 0.25
_PAGE = 4096


class Budget:
    """Counts the bytes that are cached in this process, and those that its workers keep in files.

    Workers count theirs in a ledger: a file to which each appends one byte per page that it stores.
    """

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._limit_by_job_size: dict[int, int] = {}
        self._in_memory = 0
        self._ledgers: tuple[Path, ...] = ()
        self.renew_lock()

    def __getstate__(self) -> dict[str, object]:
        # A spawned worker is in no process group, so it could not work out its rank's share.
        return {name: value for name, value in vars(self).items() if name != "_lock"} | {"_limit": self.limit}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.renew_lock()

    def renew_lock(self) -> None:
        # Re-entrant, because the collector may give bytes back in a thread that is taking some.
        self._lock = threading.RLock()

    @property
    def limit(self) -> int:
        if self._limit is not None:
            return self._limit
        # The group may be made after the first batch, or in a fork of the process that loaded it.
        if (ranks := job_size()) not in self._limit_by_job_size:
            self._limit_by_job_size[ranks] = int(usable_memory() * SHARE_OF_MEMORY)
        return self._limit_by_job_size[ranks]

    @property
    def used(self) -> int:
        pages = 0
        for ledger in self._ledgers:
            with suppress(FileNotFoundError):
                pages += ledger.stat().st_size
        return self._in_memory + pages * _PAGE

    def take(self, count: int, ledger: Path | None = None) -> bool:
        """Claim `count` bytes, in memory or in a ledger's folder, if that many are left."""
        with self._lock:
            if self.used + count > self.limit:
                return False
            if ledger is None:
                self._in_memory += count
            else:
                with ledger.open("ab", buffering=0) as file:
                    file.write(bytes(-(-count // _PAGE)))
            return True

    def give_back(self, count: int) -> None:
        with self._lock:
            self._in_memory -= count

    def add_ledger(self, ledger: Path) -> None:
        """Count a ledger from now on, until its file is removed."""
        ledger.touch()
        with self._lock:
            self._ledgers = tuple({*filter(Path.exists, self._ledgers), ledger})


BUDGET = Budget()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BUDGET.renew_lock)
