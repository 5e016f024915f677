"""What this process has to work with: its rank, its share of the cores and the memory, and its devices."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import torch
import torch.distributed as distributed
from torch import Tensor
from torch.overrides import has_torch_function_unary

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# As Open MPI, MPICH and Slurm's srun state the number of processes on this machine, and in the whole job.
_TASKS = {
    "OMPI_COMM_WORLD_LOCAL_SIZE": "OMPI_COMM_WORLD_SIZE",
    "MPI_LOCALNRANKS": "PMI_SIZE",
    "SLURM_STEP_TASKS_PER_NODE": "SLURM_STEP_NUM_TASKS",
}
_LOOPBACK = ("localhost", "127.", "::1", "0.0.0.0")


def usable_cores() -> int:
    """This rank's share of the cores that the job may run on."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    ranks, tasks = local_ranks(), _tasks()[0] or 1
    # A launcher that pins each of its processes to cores of its own has shared them out already.
    sharers = max(1, ranks // tasks) if allowed * tasks <= machine else ranks
    return max(1, math.ceil(min(allowed // sharers, _core_quota(_MEMBERSHIPS, _CGROUPS) / ranks)))


def usable_memory() -> int:
    """This rank's share, in bytes, of the machine's memory or of its container's limit."""
    import psutil

    limits = [int(psutil.virtual_memory().total)]
    for folder in _cgroup_folders("memory", _MEMBERSHIPS, _CGROUPS):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    return min(limits) // local_ranks()


def job_size() -> int:
    """The number of ranks in the process group, or in the one that a launcher has announced."""
    return distributed.get_world_size() if has_group() else _stated("WORLD_SIZE") or 1


def local_ranks() -> int:
    """How many processes of a distributed job share this machine. No other rank is asked."""
    if stated := _stated("LOCAL_WORLD_SIZE"):
        return stated
    world, (here, everywhere) = job_size(), _tasks()
    if here:
        # Each of the launcher's processes may have spawned several ranks.
        return here * max(1, world // (everywhere or world))
    if world == 1 or _meets_on_this_machine():
        return world
    # `mp.spawn` and Lightning state only the whole job's size, and as a rule run one rank per GPU.
    return min(world, torch.cuda.device_count() or world)


def has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank_and_world() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if has_group() else (0, 1)


@dataclass(frozen=True)
class Group:
    """What a loader needs of a process group, which itself cannot be pickled."""

    ranks: tuple[int, ...]
    """As the default group numbers them."""
    place: int
    """Which of them this process is."""


def group_store() -> "Store | None":
    """The key-value store through which the ranks found each other. MPI has none."""
    group = distributed.group.WORLD if has_group() else None
    return None if group is None else group.get_group_store()


def _tasks() -> tuple[int, int]:
    stated = [(_stated(here), _stated(everywhere)) for here, everywhere in _TASKS.items()]
    return next(iter([pair for pair in stated if pair[0]]), (0, 0))


def _stated(variable: str) -> int:
    # Slurm writes "4(x2),3" for three machines.
    count = os.environ.get(variable, "").replace(",", "(").partition("(")[0]
    return int(count) if count.isdecimal() else 0


def _meets_on_this_machine() -> bool:
    """Ranks that found each other on the loopback address are all here."""
    store: object = group_store()
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return str(getattr(store, "host", os.environ.get("MASTER_ADDR", ""))).startswith(_LOOPBACK)


@cache
def _core_quota(memberships: Path, root: Path) -> float:
    quotas = [math.inf]
    for folder in _cgroup_folders("cpu", memberships, root):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        quotas += [pair[0] / pair[1] for pair in (_numbers(folder / "cpu.max"), version_1) if len(pair) == 2]
    return min(quotas)


def _cgroup_folders(controller: str, memberships: Path, root: Path) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits all apply."""
    for line in _text(memberships).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            inside = PurePosixPath(group.lstrip("/"))
            for level in (inside, *inside.parents):
                yield root / (controller if controllers else "") / level


def _numbers(file: Path) -> list[int]:
    """The numbers in a control file, where "max" and -1 mean no limit."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


_MOST_BYTES_IN_FLIGHT = 128 * 2**20
# So that thousands of tiny tensors do not pile up either.
_LEAST_BYTES_PER_TENSOR = 64 * 2**10


def has_default_device() -> bool:
    """Whether `torch.set_default_device` or `with torch.device(...)` sends this thread's tensors off the CPU."""
    # The first test is true under any function mode, and takes a hundredth of the time of the second.
    return has_torch_function_unary(None) and torch.get_default_device().type != "cpu"


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue a copy of a CPU tensor, which must not be written to afterwards."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    if device.type == "mps":
        return _MPS_SOURCES.hold(tensor.contiguous()).to(device, non_blocking=True)
    return tensor.to(device)


class _Sources:
    """MPS reads a tensor only when the queue reaches its copy, and does not keep it alive until then."""

    def __init__(self) -> None:
        self._held: list[Tensor] = []
        self._bytes = 0

    def hold(self, tensor: Tensor) -> Tensor:
        if self._bytes > _MOST_BYTES_IN_FLIGHT:
            torch.mps.synchronize()
            self._held, self._bytes = [], 0
        self._held.append(tensor)
        self._bytes += max(tensor.nbytes, _LEAST_BYTES_PER_TENSOR)
        return tensor


_MPS_SOURCES = _Sources()
