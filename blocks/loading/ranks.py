"""Where this process stands in a distributed job. It is asked anew each time, and never talks to a peer."""

import os
from typing import Any

import torch
import torch.distributed as distributed

_LOCAL_RANK = ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK")


def rank_and_world() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def group_store() -> Any:
    """The key-value store through which the ranks found each other."""
    return distributed.distributed_c10d._get_default_store()


def default_device() -> torch.device:
    """This rank's GPU, else MPS outside a distributed job, else the CPU."""
    if not torch.cuda.is_available():
        # No backend of torch.distributed takes MPS tensors. A launcher's job may not have made its group yet.
        is_job = "WORLD_SIZE" in os.environ or (distributed.is_available() and distributed.is_initialized())
        return torch.device("mps" if torch.backends.mps.is_available() and not is_job else "cpu")
    # A current device other than the first was chosen by the user or by their framework. Torch does not tell
    # whether the first was.
    chosen = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]
    stated = [int(os.environ[name]) for name in _LOCAL_RANK if os.environ.get(name, "").isdecimal()]
    local_rank = stated[0] if stated else rank_and_world()[0]
    return torch.device("cuda", chosen or local_rank % torch.cuda.device_count())
