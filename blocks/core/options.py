"""The loader options, which `.dataloaders`, `test_dl` and every factory share."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

import torch
import torch.distributed as distributed
from torch.distributed.device_mesh import DeviceMesh

from blocks.core.checks import bad_value, require_bytes, require_choice, require_flag, require_whole
from blocks.core.errors import DataError
from blocks.core.machine import Group, has_group, rank_and_world, usable_cores
from blocks.core.secrets import StorageOptions
from blocks.core.strict import declaration, forwards, settle
from blocks.core.types import FilePath

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

DEFAULT_BATCH_SIZE = 64
# Past this many threads the interpreter lock, not decoding, sets the pace.
MOST_DEFAULT_WORKERS = 16
# A core decodes about 400 photos a second, and a request to a bucket takes about 40 ms.
_READS_PER_WORKER, _LEAST_READS_IN_FLIGHT = 16, 64
IN_MEMORY = ("auto", "all")
"""The values of `cache` that are no folder. "all" is the user's word that their reader is not random."""
_NOT_FOLDERS = (*IN_MEMORY, "memory", "mem", "ram", "disk", "true", "false", "none", "on", "off", "yes", "no")

Weights: TypeAlias = str | Iterable[float]
Shard: TypeAlias = "bool | ProcessGroup | DeviceMesh | Group"


class UnseededKeywords(TypedDict, total=False):
    """The `**options` of a factory that names `seed` itself, among fastai's positional arguments."""

    bs: int
    val_bs: int | None
    shuffle: bool
    drop_last: bool | None
    device: str | int | torch.device | None
    num_workers: int | None
    worker_type: Literal["thread", "process"]
    cache: FilePath | bool
    cache_size: int | str | None
    storage_options: Mapping[str, object] | None
    weights: Weights | None
    bucket: bool
    repeats: int
    verify: bool
    on_error: Literal["raise", "skip"]
    shard: Shard
    batch_size: int | None


class LoaderKeywords(UnseededKeywords, total=False):
    """`LoaderOptions` as type checkers and editors see them in `**options`."""

    seed: int | None


@declaration
class LoaderOptions:
    """The options that `DataBlock.dataloaders`, `test_dl` and every factory take as keywords.

    One seed gives bit-identical batches for any `num_workers`, `worker_type` and `cache`. Where one of those three
    has nothing to do for the data, a `DataWarning` says so.

    Args:
        bs: The batch size.
        val_bs: Another batch size for validation and test.
        shuffle: Whether each training epoch has a new order.
        drop_last: Whether a short last training batch is dropped. By default it is dropped when shuffling, unless
            it is the only one.
        device: Where batches arrive. By default that is CUDA, else MPS outside a distributed job, else the CPU,
            whatever `torch.set_default_device` says.
        seed: Fixes the order and the augmentation, and in a factory the split. With none, the order and the
            augmentation follow `torch.initial_seed()`. The global generators of torch, NumPy and Python are neither
            reseeded nor drawn from. In training, `torch.rand` and its kin follow the seed inside your transform
            functions too; other draws of your own code do not.
        num_workers: The most workers that load batches, or 0 to load in the caller. By default there is one for
            each core that this rank may use, up to 16. While those only wait for slow storage, threads are added
            for as long as that gains speed: up to 16 for each worker, or 64 if that is more. Remote files and the
            chunks of a table are fetched ahead by threads of their own, whatever the number.
        worker_type: With "thread", lambdas and scripts with no `__main__` guard work on every system, and your
            readers, getters and item functions may run on several threads at once. "process" suits functions that
            spend their time in Python. It starts torch's `DataLoader` workers for each pass. Where those are
            spawned (Windows, macOS, Python 3.14), your functions must be importable and the script needs the guard.
            Processes fetch only one batch ahead, and each reads every chunk of its rank, so prefer threads for
            a table on a server.
        cache: "auto" keeps decoded images in memory, within a quarter of the process's memory, and "all" also keeps
            what your own `reader` returns. A folder keeps them between runs, with remote bytes and what building
            worked out. False keeps nothing.
        cache_size: The most that a cache folder may hold, in bytes or as "20GB". By default it leaves 5 GB of its
            disk free.
        storage_options: The endpoint and keys of a bucket or a web server, in fsspec's spelling. They are never
            saved or printed.
        weights: "balanced", a column's name, or one weight for each row of the source. Training rows are then drawn
            with replacement, and the epoch keeps its length.
        bucket: Whether training samples of like length, such as texts, are batched together to save padding.
        repeats: Each drawn training row comes this many times running, with draws of its own, from one decode. The
            epoch keeps its length.
        verify: Whether building reads every image's header and checks memory-mapped arrays: all rows of floats, and
            a sample of others. With False the loaders start at once, and a fault shows with its batch.
        on_error: "skip" leaves bad items out, names them in a `DataWarning` and lists them in `dls.skipped`. A row
            that is found bad while building is removed. One that is found in training is replaced by another row,
            which follows from the seed, the epoch and the row. In any other split its batch is shorter, and the
            loader's `items` and `indices` lose the row until a whole pass reads it again.
        shard: Whether each rank of the process group takes its own share of the rows. It may also be the
            data-parallel process group or device mesh, where several ranks need the same batch.
        batch_size: Another name for `bs`.
    """

    _: KW_ONLY
    bs: int = DEFAULT_BATCH_SIZE
    val_bs: int | None = None
    shuffle: bool = True
    drop_last: bool | None = None
    device: str | int | torch.device | None = None
    seed: int | None = None
    num_workers: int | None = None
    worker_type: Literal["thread", "process"] = "thread"
    cache: FilePath | bool = "auto"
    cache_size: int | str | None = None
    storage_options: Mapping[str, object] | None = None
    weights: Weights | None = None
    bucket: bool = False
    repeats: int = 1
    verify: bool = True
    on_error: Literal["raise", "skip"] = "raise"
    shard: Shard = True
    batch_size: int | None = None

    def __post_init__(self) -> None:
        settle(self, bs=require_whole("bs", self.bs))
        if self.batch_size is not None:
            if self.bs not in (DEFAULT_BATCH_SIZE, self.batch_size):
                raise DataError(f"bs={self.bs} and batch_size={self.batch_size} are one option. Keep one.")
            settle(self, bs=require_whole("batch_size", self.batch_size), batch_size=None)
        for name, least in (("val_bs", 1), ("seed", 0), ("num_workers", 0)):
            if getattr(self, name) is not None:
                settle(self, **{name: require_whole(name, getattr(self, name), least)})
        for name in ("shuffle", "bucket", "verify"):
            require_flag(name, getattr(self, name))
        settle(self, repeats=require_whole("repeats", self.repeats), shard=_require_shard(self.shard))
        if self.drop_last is not None:
            require_flag("drop_last", self.drop_last)
        require_choice("worker_type", self.worker_type, ("thread", "process"))
        require_choice("on_error", self.on_error, ("raise", "skip"))
        if self.cache is True:
            settle(self, cache="auto")
        if cache_folder(self.cache) is None and self.cache_size is not None:
            raise DataError('`cache_size` bounds a cache folder. Name one too, as in cache="./cache".')
        if self.cache_size is not None:
            settle(self, cache_size=require_bytes("cache_size", self.cache_size))
        if not isinstance(self.storage_options, StorageOptions | None):
            settle(self, storage_options=StorageOptions(self.storage_options))
        if self.device is not None:
            settle(self, device=require_device(self.device))
        if not self.shuffle and (option := self.reordering):
            raise DataError(f"{option} reorders the training rows, but shuffle=False forbids that. Drop one.")

    @property
    def reordering(self) -> str | None:
        """How a message names an option that is given and that changes the order of training rows."""
        given = {
            "bucket=True": self.bucket,
            "`weights`": self.weights is not None,
            "`repeats`": self.repeats > 1,
        }
        return next((name for name, is_given in given.items() if is_given), None)

    @property
    def share(self) -> tuple[int, int]:
        """This rank's place among those that share the rows, and their number."""
        if isinstance(self.shard, Group):
            return self.shard.place, len(self.shard.ranks)
        return rank_and_world() if self.shard else (0, 1)

    @property
    def workers(self) -> int:
        return min(usable_cores(), MOST_DEFAULT_WORKERS) if self.num_workers is None else self.num_workers

    @property
    def reads_in_flight(self) -> int:
        """How many threads may wait at once in this library's own reading."""
        return max(_LEAST_READS_IN_FLIGHT, _READS_PER_WORKER * min(self.workers, MOST_DEFAULT_WORKERS))

    @property
    def most_workers(self) -> int:
        """The same where they run the user's code, for which a given `num_workers` is the limit."""
        return self.reads_in_flight if self.num_workers is None else self.num_workers


def _require_shard(value: object) -> bool | Group:
    if isinstance(value, bool | Group):
        return value
    if not has_group():
        raise bad_value("shard", value, "True or False, or a process group once there is one")
    if isinstance(value, DeviceMesh):
        if value.ndim > 1:
            raise DataError(
                f"`shard` is a device mesh of {value.ndim} dimensions. Pass the one whose ranks get different "
                'batches, as in shard=mesh["dp"].'
            )
        value = value.get_group()
    if not isinstance(value, distributed.ProcessGroup):
        hint = (
            "new_group gives that to a rank which is not in the group."
            if value is distributed.GroupMember.NON_GROUP_MEMBER
            else ""
        )
        raise bad_value("shard", value, "True, False or a process group that this rank is in", hint)
    return Group(tuple(distributed.get_process_group_ranks(value)), value.rank())


def cache_folder(cache: object) -> FilePath | None:
    """The folder that the option `cache` names, if it names one."""
    if not isinstance(cache, bool | str | os.PathLike) or cache == "" or re.match(r"\w\w+://", str(cache)):
        raise bad_value("cache", cache, '"auto", False or a folder on this machine')
    if isinstance(cache, bool) or cache in IN_MEMORY:
        return None
    if isinstance(cache, str) and cache.lower() in _NOT_FOLDERS:
        hint = f'For a folder of that name, write "./{cache}".'
        raise bad_value("cache", cache, '"auto" (in memory), False or a folder', hint)
    return cache


def require_device(value: str | int | torch.device) -> torch.device:
    """A device that this machine has."""
    wanted = 'a device such as "cpu", "cuda:0" or "mps"'
    try:
        device = torch.device("cuda", value) if isinstance(value, int) else torch.device(value)
    except (RuntimeError, TypeError) as error:
        raise bad_value("device", value, wanted) from error
    counts = {"cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if device.type in counts and (device.index or 0) >= (count := counts[device.type]()):
        raise DataError(
            f"device={str(device)!r} was asked for, but PyTorch sees {count} {device.type.upper()} devices "
            "here. Leave `device` out to use the best one there is."
        )
    return device


takes_loader_options = forwards(LoaderOptions)
"""Put this on a function that ends in `**options: Unpack[LoaderKeywords]`, beneath `@strict`."""
