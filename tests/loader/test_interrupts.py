import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there are no alarms")


@pytest.mark.parametrize(
    ("workers", "way", "alarms"),
    [
        ("threads", "epochs", 1000),
        ("threads", "break", 200),
        ("threads", "to_torch", 100),
        ("threads", "reading ahead", 100),
        ("threads", "sweep", 300),
        ("no workers", "epochs", 200),
        ("processes", "epochs", 30),
    ],
)
def test_ctrl_c_at_any_moment_stops_the_work_and_spoils_nothing(tmp_path, workers, way, alarms):
    command = [sys.executable, "-m", "tests.loader.interrupt_script", tmp_path, workers, way, str(alarms)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == {"outcomes": {"stopped": alarms}, "left": [], "inner threads": 2}


AT_A_TERMINAL = """
import pathlib, signal, sys
from tests.loader.interrupt_script import COUNT, OPTIONS, levels_in, loader_in

signal.signal(signal.SIGINT, signal.default_int_handler)
loader = loader_in(pathlib.Path(sys.argv[1]), **OPTIONS["processes"])
try:
    for step, _ in enumerate(loader):
        if step == 1:
            print("training", flush=True)
            sys.stdin.read()
except KeyboardInterrupt:
    print(levels_in(loader) == list(range(COUNT)))
"""


def test_ctrl_c_at_a_terminal_which_reaches_the_worker_processes_too_is_quiet(tmp_path):
    command = [sys.executable, "-c", AT_A_TERMINAL, tmp_path]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], text=True, start_new_session=True, **pipes
    ) as job:
        assert job.stdout.readline() == "training\n"
        os.killpg(job.pid, signal.SIGINT)
        assert job.communicate() == ("True\n", "")
