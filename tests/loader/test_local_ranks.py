"""A real gloo group on loopback, whose launcher sets no variable."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest

from blocks.core import machine

JOB = """
import json, os, sys
import torch, torch.distributed as distributed
from blocks.core import machine
from blocks.core.options import LoaderOptions
from blocks.io.cache import BUDGET

os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: range(12)
machine._core_quota = lambda *_: 64
torch.cuda.device_count = lambda: int(sys.argv[3])

def shares():
    return [LoaderOptions().workers, BUDGET.limit]

def rank(number):
    distributed.init_process_group("gloo", init_method=sys.argv[2], rank=number, world_size=2)
    os.write(1, f"{json.dumps(shares())}\\n".encode())
    distributed.barrier()
    distributed.destroy_process_group()

if __name__ == "__main__":
    print(json.dumps(shares()), flush=True)
    torch.multiprocessing.start_processes(rank, nprocs=2, start_method=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.parametrize(("start", "meeting", "gpus"), [("spawn", "tcp", 1), ("fork", "file", 8)])
def test_spawned_ranks_and_a_notebooks_forks_divide_the_cores_and_the_cache(tmp_path, start, meeting, gpus):
    with socket.create_server(("127.0.0.1", 0)) as free:
        places = {"tcp": f"tcp://127.0.0.1:{free.getsockname()[1]}", "file": (tmp_path / "store").as_uri()}
    (tmp_path / "job.py").write_text(JOB)
    stated = {*machine._TASKS, "LOCAL_WORLD_SIZE", "WORLD_SIZE"}
    environment = {name: value for name, value in os.environ.items() if name not in stated}
    if "lo" in psutil.net_if_addrs():
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    command = [sys.executable, tmp_path / "job.py", start, places[meeting], str(gpus)]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    alone, *ranks = (
        json.loads(line) for line in printed.splitlines() if line.startswith("[") and "Gloo" not in line
    )
    assert alone[0] == 12
    assert ranks == [[6, pytest.approx(alone[1] / 2, abs=1)]] * 2
