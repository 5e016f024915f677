"""A learner in a real job of two gloo ranks on loopback, with validation sets that do not divide evenly."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

pytestmark = pytest.mark.parametrize("count", [21, 17])


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder, shared = tmp_path_factory.mktemp("job"), {"WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    for loopback in {"lo", "lo0"} & set(psutil.net_if_addrs()):
        shared["GLOO_SOCKET_IFNAME"] = loopback
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.interop.fastai_rank", folder],
            cwd=Path(__file__).parents[2],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]


@pytest.fixture
def ranks(job, count):
    return [rank[str(count)] for rank in job]


@pytest.fixture
def rows(count):
    return np.arange(16, 16 + count)


def test_get_preds_gives_each_row_once_and_in_order(ranks, rows):
    for rank in ranks:
        assert rank["get_preds"] == [rows.tolist()] * 3
        assert rank["paired"] == [[row, int(row > 24)] for row in rows]
    assert ranks[0]["alone"] == 1


def test_every_rank_has_the_metrics_of_all_rows(ranks, rows):
    truth, said, logit = rows % 3 == 0, rows > 24, rows / 2 - 12.25
    loss = np.log1p(np.exp(np.where(truth, -logit, logit))).mean()
    f1 = 2 * (truth & said).sum() / (truth.sum() + said.sum())
    for number, rank in enumerate(ranks):
        assert rank["share"] == rows[number::2].tolist()
        assert rank["validate"][:3] == pytest.approx([loss, (truth == said).mean(), f1])
        assert rank["validate"][3] == rows.tolist()
        assert rank["confusion"] == [[((truth == t) & (said == s)).sum() for s in (0, 1)] for t in (0, 1)]


def test_show_results_shows_a_ranks_own_rows(ranks):
    said = [[line.split()[-1] for line in rank["shown"].strip().splitlines()[1:]] for rank in ranks]
    assert said == [["0", "0", "0", "0"], ["0", "0", "0", "1"]]


def test_training_leaves_the_ranks_alike(ranks):
    assert ranks[0]["weight"] == ranks[1]["weight"] != [[0.0], [0.5]]
    assert ranks[0]["fitted"] == pytest.approx(ranks[1]["fitted"], rel=1e-12)
