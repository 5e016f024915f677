"""Interrupts a piece of work with real signals at random moments, and prints what became of them as JSON."""

import faulthandler
import json
import multiprocessing
import random
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from itertools import islice
from pathlib import Path

import torch
from PIL import Image

from blocks import DataBlock, EndSplitter, ImageBlock, RegressionBlock
from blocks.core.threads import sweep

COUNT = 12
OPTIONS = {
    "threads": {"num_workers": 3},
    "no workers": {"num_workers": 0},
    "processes": {"num_workers": 2, "worker_type": "process"},
}


def level_of(file):
    return float(file.stem)


def loader_in(folder, **options):
    files = [folder / f"{level}.png" for level in range(COUNT)]
    for level, file in enumerate(files):
        Image.new("L", (4, 4), level).save(file)
    block = DataBlock((ImageBlock(4), RegressionBlock), get_y=level_of, splitter=EndSplitter(0))
    return block.dataloaders(files, bs=2, device="cpu", **options).train


def levels_in(batches):
    levels = []
    for x, y in batches:
        assert torch.equal((x * 255).round(), y.reshape(-1, 1, 1, 1).expand_as(x))
        levels += y.flatten().tolist()
    return sorted(levels)


def swept():
    rows = []
    sweep(rows.append, COUNT, workers=3, label="")
    return sorted(rows)


def main(folder, workers, way, alarms):
    loader = loader_in(Path(folder), **OPTIONS[workers])
    if way == "reading ahead":
        column = loader._dataset.table.columns[0]
        column.remote_blob = column.pictures.file
        column.is_remote, column._is_cached = True, bytearray(COUNT)
    stock = loader.to_torch()
    whole = swept if way == "sweep" else lambda: levels_in(stock if way == "to_torch" else loader)
    work = (lambda: levels_in(islice(loader, 2))) if way == "break" else whole
    torch.set_num_threads(2)
    whole()
    started = time.monotonic()
    whole()
    span = time.monotonic() - started
    for name in (signal.SIGINT, signal.SIGALRM):
        signal.signal(name, signal.default_int_handler)
    outcomes, lost, rng = Counter(), [], random.Random(0)
    sys.unraisablehook = lambda event: lost.append("".join(traceback.format_tb(event.exc_traceback)))
    for alarm in range(int(alarms)):
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1.2 * span))
            deadline = time.monotonic() + span + 5
            while time.monotonic() < deadline and not lost:
                work()
            outcomes[f"swallowed {lost}"] += 1
            lost.clear()
        except KeyboardInterrupt:
            outcomes["stopped"] += 1
        if alarm % 10 == 0:
            assert whole() == list(range(COUNT))
    assert whole() == list(range(COUNT))
    left = [each.name for each in (*threading.enumerate(), *multiprocessing.active_children())]
    left = [name for name in left if name not in ("MainThread", "QueueFeederThread")]
    print(json.dumps({"outcomes": outcomes, "left": left, "inner threads": torch.get_num_threads()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
