"""A real job of two gloo ranks on loopback. It is killed in mid-epoch, and goes on as two ranks and as three."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from tests.loader.sorted_table import ROWS, write_shards
from tests.training import flat, truncate, write_photos

BAD_PHOTOS = [0, 5, 17, 19, 25]


def launch(stage, folder, world=2):
    """What each rank found, and its exit status."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    shared = {
        "WORLD_SIZE": str(world),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "OMP_NUM_THREADS": "1",
    }
    for loopback in {"lo", "lo0"} & set(psutil.net_if_addrs()):
        shared["GLOO_SOCKET_IFNAME"] = loopback
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.loader.rank_script", stage, folder, str(store.port)],
            cwd=Path(__file__).parents[2],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in map(str, range(world))
    ]
    try:
        statuses = [rank.wait(timeout=240) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    found = [json.loads((folder / f"{stage}-{rank}.json").read_text()) for rank in map(str, range(world))]
    return [each | {"status": status} for each, status in zip(found, statuses, strict=True)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write_photos(folder / "sound")
    write_shards(folder / "shards")
    files = write_photos(folder / "damaged", 26)
    truncate(*(files[number] for number in BAD_PHOTOS))
    return folder


@pytest.fixture(scope="module")
def first(folder):
    return launch("first", folder)


@pytest.fixture(scope="module")
def second(folder, first):
    return launch("second", folder)


def assert_shared(ranks, rows):
    assert len(ranks[0]) == len(ranks[1])
    assert all(flat(ranks))
    assert sorted(flat(flat(ranks))) == list(rows)


def assert_two_epochs_shared(found, rows):
    epochs = list(zip(*(rank["train"] for rank in found), strict=True))
    assert_shared(epochs[0], rows)
    assert_shared(epochs[1], rows)
    assert epochs[0] != epochs[1]


def test_ranks_with_no_seed_share_each_row_once(first):
    assert_two_epochs_shared(first, range(23))
    assert_shared([rank["valid"] for rank in first], range(23, 32))
    assert first[0]["vocab"] == first[1]["vocab"] == ["a", "b"]


def test_steps_are_equal_with_weights_buckets_and_bad_files(first):
    assert [len(rank["weights and buckets"]) for rank in first] == [5, 5]
    train, valid = zip(*(rank["skipping"] for rank in first), strict=True)
    assert [len(batches) for batches in train] == [3, 3]
    assert_shared(valid, [number for number in range(13, 26) if number not in BAD_PHOTOS])


def test_a_ranks_items_are_those_of_its_batches(first):
    assert [rank["valid indices"] for rank in first] == [[23, 25, 27, 29, 31], [24, 26, 28, 30]]
    for rank in first:
        assert rank["valid indices"] == flat(rank["valid"])
        assert rank["skipping items"] == flat(rank["skipping"][1])


def test_a_share_of_a_texts_windows_is_not_decoded(first):
    assert all("windows of one text go to different ranks" in rank["windows"] for rank in first)


def test_one_rank_alone_does_not_wait(first):
    assert len(first[0]["alone"]) == 1


def test_different_data_is_refused(first):
    assert any("Ranks 0 and 1 see different data" in rank.get("refusal", "") for rank in first)


def test_a_killed_job_resumes_to_the_same_weights(folder, first, second):
    saved = torch.load(folder / "checkpoint.pt")
    assert (saved["loader"]["epoch"], saved["loader"]["step"]) == (1, 2)
    assert [bool(rank["status"]) for rank in first + second] == [True, True, False, False]
    assert second[0]["weights"] == second[1]["weights"] == first[0]["weights"]
    assert first[0]["weights"] != saved["model"]["1.weight"].tolist()


def test_two_killed_ranks_go_on_as_three_and_every_row_is_seen_once(folder, first):
    third = launch("third", folder, world=3)
    assert [bool(rank["status"]) for rank in first + third] == [True, True, False, False, False]
    assert [len(rank["rows"]) for rank in first + third] == [9, 9, 31, 31, 31]
    assert sorted(flat(flat(rank["rows"] for rank in first + third))) == list(range(ROWS))


@pytest.mark.parametrize("way", ["lightning", "lightning to_torch"])
def test_lightning_shards_once(second, way):
    found = [rank[way] for rank in second]
    assert_two_epochs_shared(found, range(23))
    assert_shared([rank["valid"] for rank in found], range(23, 32))
    assert sorted(flat(flat(rank["predicted"] for rank in found))) == list(range(23, 32))


def test_accelerate_shards_once(second):
    found = [rank["accelerate"] for rank in second]
    assert_two_epochs_shared(found, range(24))
    assert flat(found[0]["gathered"]) == list(range(24, 33))
