"""The harness's hold on one side's process, which is frozen, with its workers, whenever it has no order."""

import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.1
_SECONDS_TO_EXIT = 10


class SideFailed(Exception):
    """A side's process ended. The message is the last of what it printed."""


class SideProcess:
    def __init__(self, scratch: Path, baseline: Path | None = None) -> None:
        """With `baseline`, another checkout, the process imports that one's `blocks`."""
        self._log = Path(tempfile.mkdtemp(dir=scratch), "log")
        home = Path(__file__).parent.parent
        if baseline is not None:
            (self._log.parent / "benchmarks").symlink_to(home / "benchmarks")
            (self._log.parent / "blocks").symlink_to(baseline / "blocks")
            home = self._log.parent
        with self._log.open("wb") as log:
            self._child: Any = subprocess.Popen(
                [sys.executable, "-X", "faulthandler", "-m", "benchmarks.runner"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=home,
                # It is killed at the end, and so cannot remove its own temporary files.
                env=os.environ | {"TMPDIR": str(self._log.parent)},
            )
        self._tree = [psutil.Process(self._child.pid)]
        self._reader = ThreadPoolExecutor(1)
        self.peak_mb = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._find_workers()
        self._signal("kill")
        self._reader.shutdown()
        self._child.communicate()

    def ask(self, method: str, *arguments: Any, watch: bool = False) -> Any:
        """Call a method of the process's `Runner`. `watch` samples memory meanwhile, which costs CPU time."""
        self._signal("resume")
        try:
            pickle.dump((method, arguments), self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            reply = self._reader.submit(pickle.load, self._child.stdout)
            while watch and not wait([reply], _SECONDS_BETWEEN_SAMPLES).done:
                self.memory_mb()
            answer = reply.result()
        except (EOFError, BrokenPipeError):
            raise SideFailed(self._last_words()) from None
        # Listing the workers takes milliseconds, which those already known must not get for nothing.
        self._signal("suspend")
        self._find_workers()
        self._signal("suspend")
        self.memory_mb()
        return answer

    def memory_mb(self) -> float:
        """What the process and its workers hold now. Pages that they share count once."""
        self._find_workers()
        held = sum(map(_held_bytes, self._tree)) / 1e6
        self.peak_mb = max(self.peak_mb, held)
        return held

    def _last_words(self) -> str:
        # A process that a signal ends has printed nothing.
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_SECONDS_TO_EXIT)
        printed = self._log.read_text(errors="replace").splitlines()[-12:]
        return "\n".join([*printed, f"Its exit status is {self._child.returncode}."])

    def _find_workers(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._tree += [each for each in self._tree[0].children(recursive=True) if each not in self._tree]

    def _signal(self, action: str) -> None:
        for process in self._tree:
            with suppress(psutil.NoSuchProcess):
                getattr(process, action)()


def _held_bytes(process: psutil.Process) -> int:
    """PSS without mapped files, whose share depends on which other sides have loaded the same library."""
    try:
        if sys.platform != "linux":
            return int(process.memory_info().rss)
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
        return 1024 * sum(
            int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem"))
        )
    except (psutil.NoSuchProcess, OSError):
        return 0
