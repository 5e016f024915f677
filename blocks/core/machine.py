"""What this process may really use, inside a container and beside the other ranks of its job."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# As torchrun, Open MPI, MPICH and Slurm's srun state the number of ranks on this machine.
_LOCAL_RANKS = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
)


def usable_cores() -> int:
    """This rank's share of the cores that the job may run on."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    ranks = local_ranks()
    # A launcher that pins each rank to its own cores has shared them out already.
    is_pinned = allowed * ranks <= machine and "LOCAL_WORLD_SIZE" not in os.environ
    share = min(allowed if is_pinned else allowed // ranks, _core_quota(_MEMBERSHIPS, _CGROUPS) / ranks)
    return max(1, math.ceil(share))


def usable_memory() -> int:
    """This rank's share, in bytes, of the machine's memory or of its container's limit."""
    import psutil

    limits = [int(psutil.virtual_memory().total)]
    for folder in _cgroup_folders("memory", _MEMBERSHIPS, _CGROUPS):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    return min(limits) // local_ranks()


def local_ranks() -> int:
    """How many processes of a distributed job share this machine."""
    for name in _LOCAL_RANKS:
        # Slurm writes "4(x2),3" for three machines.
        count = os.environ.get(name, "").replace(",", "(").partition("(")[0]
        if count.isdecimal():
            return max(1, int(count))
    world = os.environ.get("WORLD_SIZE", "")
    if world.isdecimal() and int(world) > 1:
        # Lightning's launcher states only the whole job's size, and runs at most one rank per GPU.
        import torch

        return min(int(world), torch.cuda.device_count() or int(world))
    return 1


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
