import os

import psutil
import pytest

from blocks.core import machine
from blocks.core.machine import local_ranks, usable_cores, usable_memory

MIB = 2**20


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """`computer(membership, files)` is a machine of 64 cores with these control groups."""
    for name in (*machine._TASKS, *machine._TASKS.values(), "LOCAL_WORLD_SIZE", "WORLD_SIZE", "MASTER_ADDR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)

    def set_up(membership="", files=(), allowed=64):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
        (tmp_path / "cgroup").write_text(membership)
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return set_up


def test_with_no_limits_the_whole_machine_is_usable(computer):
    computer("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"})
    assert (usable_cores(), usable_memory()) == (64, psutil.virtual_memory().total)


def test_the_tightest_version_2_limit_above_the_process_holds(computer):
    files = {"job/cpu.max": "250000 100000", "job/memory.max": 64 * MIB, "job/step/memory.max": 99 * MIB}
    computer("0::/job/step\n", files)
    assert (usable_cores(), usable_memory()) == (3, 64 * MIB)


def test_version_1_limits_hold_in_a_container_that_sees_only_its_own_group(computer):
    files = {
        "cpu/cpu.cfs_quota_us": 400000,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 32 * MIB,
    }
    computer("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n", files)
    assert (usable_cores(), usable_memory()) == (4, 32 * MIB)


def test_affinity_holds_where_there_is_no_quota(computer):
    computer("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, allowed=5)
    assert usable_cores() == 5


def test_ranks_on_one_machine_share_it(computer, monkeypatch):
    computer("0::/\n", {"memory.max": 64 * MIB}, allowed=16)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert (usable_cores(), usable_memory()) == (4, 16 * MIB)


def test_cores_that_slurm_has_shared_out_are_not_divided_again(computer, monkeypatch):
    computer(allowed=16)
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2),3")
    assert (local_ranks(), usable_cores()) == (4, 16)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"MASTER_ADDR": "127.0.0.1"}, (16, 2)),
        ({"MASTER_ADDR": "node-1"}, (4, 8)),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_STEP_NUM_TASKS": "2"}, (8, 4)),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "OMPI_COMM_WORLD_SIZE": "4"}, (8, 8)),
    ],
)
def test_ranks_that_no_launcher_counts_share_the_cores_of_their_parent(
    computer, monkeypatch, variables, expected
):
    computer(allowed=32)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    for name, value in (variables | {"WORLD_SIZE": "16"}).items():
        monkeypatch.setenv(name, value)
    assert (local_ranks(), usable_cores()) == expected
