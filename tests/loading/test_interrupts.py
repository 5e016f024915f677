import json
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
        ("threads", "to_torch", 300),
        ("threads", "sweep", 1000),
        ("no workers", "epochs", 1000),
        ("processes", "epochs", 60),
    ],
)
def test_ctrl_c_at_any_moment_stops_the_work_and_spoils_nothing(tmp_path, workers, way, alarms):
    command = [sys.executable, "-m", "tests.loading.interrupt_script", tmp_path, workers, way, str(alarms)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == {"outcomes": {"stopped": alarms}, "left": [], "inner threads": 2}
