"""Every rank of a job in turn, in this process. test_two_processes.py runs a real job."""

import pickle
from itertools import combinations, islice

import numpy as np
import pytest
import torch
from torch.distributed import HashStore
from torch.distributed.device_mesh import init_device_mesh
from tqdm import tqdm

from blocks import DataError
from blocks.loader.ranks import default_device, made_up_to
from tests.training import (
    as_rank,
    flat,
    numbered,
    numbered_photos,
    numbered_texts,
    rows_in,
    targets_in,
    truncate,
    write_photos,
)


def on_ranks(world, work):
    store, results = HashStore(), []
    for rank in range(world):
        with as_rank(rank, world, store), torch.random.fork_rng(devices=[]):
            torch.manual_seed(rank)
            results.append(work(rank))
    return results


@pytest.mark.parametrize("world", [2, 3])
def test_ranks_that_are_seeded_apart_share_each_epoch_in_a_new_order(world):
    def work(rank):
        dls = numbered(23, 13, drop_last=False)
        return [rows_in(loader) for loader in (dls.train, dls.train, dls.valid)]

    first, second, valid = zip(*on_ranks(world, work), strict=True)
    for ranks, rows in ((first, range(23)), (second, range(23)), (valid, range(23, 36))):
        assert sorted(flat(flat(ranks))) == list(rows)
        assert len({len(batches) for batches in ranks}) == 1
        assert all(flat(ranks))
    assert first != second


def test_a_loader_shards_only_while_there_is_a_group():
    dls = numbered(24)
    unsharded = numbered(24, shard=False).train
    test = dls.test_dl(np.zeros((24, 1)))
    with as_rank(1, 2):
        assert [len(list(each)) for each in (dls.train, unsharded, test, dls.train.to_torch())] == [
            3,
            6,
            6,
            6,
        ]
        assert [len(each) for each in (dls.train, unsharded, test, dls.train.to_torch())] == [3, 6, 6, 6]
    assert len(dls.train) == len(list(dls.train)) == 6


def test_the_ranks_of_a_device_mesh_share_rows_along_one_dimension():
    def work(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        with pytest.raises(DataError, match="2 dimensions"):
            numbered(24, shard=mesh)
        loader = numbered(24, shard=mesh["dp"] if rank % 2 else mesh.get_group("dp")).train
        assert len(pickle.loads(pickle.dumps(loader))) == 3
        return flat(rows_in(loader))

    ranks = on_ranks(4, work)
    assert ranks[0] == ranks[1] and ranks[2] == ranks[3]
    assert sorted(ranks[0] + ranks[2]) == list(range(24))


def test_a_group_without_this_rank_is_refused():
    with as_rank(0, 3), pytest.raises(DataError, match="not in the group"):
        numbered(shard=torch.distributed.new_group([1, 2]))


@pytest.mark.parametrize("options", [{"bucket": True}, {"weights": np.arange(45)}], ids=["bucket", "weights"])
def test_ranks_take_equal_steps_in_any_order(options):
    ranks = on_ranks(3, lambda rank: targets_in(numbered_texts(drop_last=False, bs=5, **options).train))
    alone = targets_in(numbered_texts(drop_last=False, bs=5, seed=0, **options).train)
    assert [len(batches) for batches in ranks] == [3, 3, 3]
    assert sorted(flat(flat(ranks))) == sorted(flat(alone))


def test_fewer_validation_rows_than_ranks_are_refused():
    with as_rank(0, 4), pytest.raises(DataError, match=r"3 rows cannot be shared among 4 ranks.*shard=False"):
        len(numbered(valid=3).valid)


def test_one_state_resumes_every_rank():
    def work(rank):
        loader = numbered(40).train
        batches = iter(loader)
        next(batches)
        return loader.state_dict(), rows_in(batches)

    def resume(rank):
        loader = numbered(40).train
        loader.load_state_dict(states[0])
        return rows_in(loader)

    states, rests = zip(*on_ranks(2, work), strict=True)
    assert states[0] == states[1]
    assert on_ranks(2, resume) == list(rests)


@pytest.mark.filterwarnings("ignore::blocks.DataWarning")
class TestSkipping:
    @pytest.fixture
    def files(self, tmp_path):
        return write_photos(tmp_path, 26)

    # Rank 0 validates on [13, 15], [17, 19], [21, 23] and [25].
    @pytest.mark.parametrize("bad", [[13, 15], [17, 19], [25], [21, 23, 25], [13, 15, 25]])
    def test_a_rank_keeps_its_steps_when_whole_batches_are_bad(self, files, bad):
        def work(rank):
            dls = numbered_photos(files, on_error="skip")
            return targets_in(dls.train), targets_in(dls.valid)

        truncate(files[0], files[5], *(files[number] for number in bad))
        train, valid = zip(*on_ranks(2, work), strict=True)
        assert [[len(batch) for batch in batches] for batches in train] == [[2, 2, 2]] * 2
        assert [len(batches) for batches in valid] == [4, 4]
        assert all(flat(valid))
        assert flat(valid[0]) == [number for number in range(13, 26, 2) if number not in bad]

    def test_a_pass_with_cut_batches_resumes(self, files):
        truncate(files[13], files[15])
        with as_rank(0, 2):
            whole = targets_in(numbered_photos(files, on_error="skip").valid)
            for step in range(5):
                broken, resumed = (numbered_photos(files, on_error="skip").valid for _ in range(2))
                list(islice(broken, step))
                resumed.load_state_dict(broken.state_dict())
                assert targets_in(resumed) == whole[step:]

    def test_too_few_good_rows_are_refused(self, files):
        truncate(*files[13:21:2])
        with as_rank(0, 2), pytest.raises(DataError, match=r"cannot fill its 4 batches.*shard=False"):
            list(numbered_photos(files, on_error="skip").valid)

    def test_any_missing_steps_are_made_up_in_order(self):
        for present in (steps for count in range(1, 7) for steps in combinations(range(6), count)):
            batches = [(step, ({"ids": torch.arange(8) + 8 * step},)) for step in present]
            steps, made = zip(*made_up_to(6, batches), strict=True)
            assert steps == tuple(range(6))
            assert all(len(batch[0]["ids"]) for batch in made)
            assert flat(b[0]["ids"].tolist() for b in made) == flat(b[0]["ids"].tolist() for _, b in batches)


class TestAgreement:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"train": 24}, r"see different data \(rows: 22 and 24\)"),
            ({"labels": np.arange(29) // 2 % 2}, "see different data"),
            ({"labels": np.arange(29) % 2 + 5}, "see different data"),
            ({"seed": 1}, "have different seeds"),
            ({"bs": 2}, "have different batch sizes"),
            ({"weights": "balanced"}, "order their rows differently"),
        ],
    )
    def test_ranks_that_differ_are_refused(self, options, message):
        with pytest.raises(DataError, match=f"Ranks 0 and 1 {message}.*shard=False"):
            on_ranks(2, lambda rank: list(numbered(**options if rank else {}).train))

    def test_a_progress_bar_on_one_rank_hides_nothing(self):
        def work(rank):
            loader = numbered(22 + rank).train
            return list(loader if rank else tqdm(loader))

        with pytest.raises(DataError, match="different data"):
            on_ranks(2, work)

    def test_the_earlier_rank_is_told_at_the_end_of_its_pass(self):
        store, passes = HashStore(), [iter(numbered(22 + rank).train) for rank in range(2)]
        refused = []
        for rank in range(2):
            with as_rank(rank, 2, store):
                try:
                    next(passes[rank])
                except DataError:
                    refused.append(rank)
        assert refused == [1]
        with pytest.raises(DataError, match="Ranks 0 and 1 see different data"):
            list(passes[0])

    def test_a_rank_that_peeked_is_refused_unless_the_epoch_is_set(self):
        def work(rank, sets_epoch):
            loader = numbered(24).train
            if rank == 0:
                next(iter(loader))
            if sets_epoch:
                loader.set_epoch(0)
            return rows_in(loader)

        assert sorted(flat(flat(on_ranks(2, lambda rank: work(rank, True))))) == list(range(24))
        with pytest.raises(DataError, match=r"different epochs.*one_batch"):
            on_ranks(2, lambda rank: work(rank, False))

    def test_what_one_rank_does_alone_is_no_disagreement(self):
        def work(rank):
            dls = numbered(24)
            if rank == 0:
                rows_in(numbered(30).train), rows_in(dls.valid), dls.one_batch()
            own = rows_in(numbered(8 + 4 * rank, shard=False).train)
            return len(own), len(rows_in(dls.train)), len(rows_in(dls.valid))

        assert on_ranks(2, work) == [(2, 3, 1), (3, 3, 1)]

    def test_a_restarted_job_may_reuse_the_store(self, monkeypatch):
        store, steps = HashStore(), []
        for attempt, rank in [(0, 0), (1, 1), (1, 0)]:
            monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", str(attempt))
            with as_rank(rank, 2, store):
                loader = numbered(24).train
                loader.set_epoch(attempt)
                steps.append(len(list(loader)))
        assert steps == [3, 3, 3]


@pytest.mark.parametrize(
    ("variables", "current", "expected"),
    [({"LOCAL_RANK": "2"}, 0, 2), ({"SLURM_LOCALID": "3"}, 0, 3), ({}, 0, 1), ({"LOCAL_RANK": "2"}, 3, 3)],
)
def test_each_rank_takes_its_own_gpu(monkeypatch, variables, current, expected):
    for name in ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    answers = {"is_available": True, "is_initialized": True, "device_count": 4, "current_device": current}
    with as_rank(5, 8), monkeypatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda answer=answer: answer)
        assert default_device() == torch.device("cuda", expected)
