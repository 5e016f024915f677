import json

import pytest
import torch

from benchmarks import report
from benchmarks.__main__ import main
from benchmarks.batches import verify
from benchmarks.race import Target, Timing, tabulate
from benchmarks.results import Check, Result
from benchmarks.runner import timed_round

LAYOUT = [("float32", (2, 3, 224, 224)), ("int64", (2, None))]
IMAGES = torch.linspace(-2, 2, 2 * 3 * 224 * 224).view(2, 3, 224, 224)
LABELS = torch.zeros(2, 7, dtype=torch.int64)


@pytest.mark.parametrize(("seconds", "expected"), [(0, (2, 6.5)), (6, (2, 6.5)), (7, (4, 12.5))])
def test_a_round_is_whole_strides_and_waits_for_the_device(seconds, expected):
    spent = []
    timed = timed_round(lambda: spent.append(3), lambda: spent.append(0.5), seconds, 2, lambda: sum(spent))
    assert timed == expected


def test_a_ratio_is_of_medians_against_the_fastest_peer_that_ran():
    rates = {"ours": [90, 1000, 60], "slow": [1, 2, 900], "fast": [30, 30, 10]}
    timings = {name: Timing(0, 0, rates=rounds) for name, rounds in rates.items()}
    targets = [Target("ours", ("slow", "fast", "absent"), 3), Target("ours", ("absent",), 1)]
    assert tabulate(Result("job", ""), timings, "rows", targets).checks == [Check("ours / fast", 3, 3)]


@pytest.mark.parametrize(
    ("ratio", "at_most", "verdict"),
    [(3, False, "met"), (2.9, False, "MISSED"), (3, True, "met"), (3.1, True, "MISSED")],
)
def test_the_verdict_stands_beside_the_target(ratio, at_most, verdict):
    printed = report.verdicts([Result("job", "", checks=[Check("a / b", ratio, 3, at_most)])])
    assert printed.split()[-4:] == ["3x", "|", verdict, "|"]


@pytest.mark.parametrize(
    ("batch", "complaint"),
    [
        ((IMAGES.half(), LABELS), "float16"),
        ((IMAGES[:1], LABELS), "the job asks for"),
        ((IMAGES,), "the job asks for"),
        ((IMAGES[:1].clone().expand(2, -1, -1, -1), LABELS), "repeats"),
        ((IMAGES.clamp(0, 1), LABELS), "not normalised"),
        ((IMAGES.abs() * 127, LABELS), "not normalised"),
    ],
)
def test_a_batch_that_was_less_work_is_refused(batch, complaint):
    verify((IMAGES, LABELS), LAYOUT)
    with pytest.raises(ValueError, match=complaint):
        verify(batch, LAYOUT)


def test_a_run_without_data_generates_photos_and_says_what_it_skips(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("BLOCKS_TEST_DATA", raising=False)
    tiny = ["--sides", "blocks", "--rounds", "2", "--seconds", "0.01", "--scale", "0.001"]
    assert main(["--jobs", "photos", "detection", *tiny, "--out", str(tmp_path)]) == 0
    assert "detection: skipped, since --data" in capsys.readouterr().out
    photos, _ = json.loads((tmp_path / "results.json").read_text())["jobs"]
    assert [rate > 0 for rate in photos["rounds"]["blocks"]] == [True, True]
    assert "32 files of generated photos" in (tmp_path / "results.md").read_text()
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")
