import json
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from blocks import (
    ArrayDataLoaders,
    CategoryBlock,
    DataBlock,
    DataError,
    ImageBlock,
    ImageDataLoaders,
    RandomResizedCrop,
    RandomSplitter,
    TextDataLoaders,
)
from tests.training import (
    as_rank,
    assert_same,
    flat,
    numbered,
    numbered_photos,
    numbered_texts,
    photos,
    rows_in,
    targets_in,
    truncate,
    write_photos,
)


@pytest.fixture
def files(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture(autouse=True)
def _own_global_generator():
    with torch.random.fork_rng(devices=[]):
        yield


def state_after(loader, steps):
    list(islice(loader, steps))
    return json.loads(json.dumps(loader.state_dict()))


def assert_resumes_at_every_step(unbroken, make_resumed):
    """Through two epochs, from before their first batch to after their last."""
    states, epochs = [], []
    for epoch in range(3):
        epochs.append([])
        states.append((epoch, 0, unbroken.state_dict()))
        for batch in unbroken:
            epochs[-1].append(batch)
            states.append((epoch, len(epochs[-1]), unbroken.state_dict()))
    assert len(epochs[0]) > 1
    for epoch, step, state in states[: 2 * len(states) // 3]:
        resumed = make_resumed()
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert resumed.state_dict() == state
        assert_same([list(resumed), list(resumed)], [epochs[epoch][step:], epochs[epoch + 1]])


@pytest.mark.parametrize("workers", [{"num_workers": 0}, {"num_workers": 3, "cache": False}])
def test_augmented_images_resume_at_every_step_with_any_workers(files, workers):
    assert_resumes_at_every_step(
        photos(files, seed=1, num_workers=2).train, lambda: photos(files, seed=1, **workers).train
    )


def test_worker_processes_resume_what_threads_began(files):
    state = state_after(photos(files, seed=1).train, 2)
    resumed = photos(files, seed=1, num_workers=2, worker_type="process", verify=False).train
    resumed.load_state_dict(state)
    assert_same(list(resumed), list(photos(files, seed=1).train)[2:])


@pytest.mark.parametrize(
    "make",
    [
        lambda: numbered(drop_last=False).train,
        lambda: numbered(weights="balanced").train,
        lambda: numbered(repeats=3).train,
        lambda: numbered(shuffle=False).train,
        lambda: numbered().valid,
        lambda: numbered_texts(bucket=True).train,
    ],
    ids=["short batch", "weights", "repeats", "ordered", "validation", "buckets"],
)
def test_every_order_resumes_without_a_seed_under_another_global_seed(make):
    def reseeded():
        torch.manual_seed(6)
        return make()

    torch.manual_seed(2**64 - 1)
    assert_resumes_at_every_step(make(), reseeded)


@pytest.mark.filterwarnings("ignore::blocks.DataWarning")
@pytest.mark.parametrize("split", [0, 1])
def test_passes_with_skipped_rows_resume(files, split):
    truncate(files[3], files[12], files[13], files[16])
    make = lambda: numbered_photos(files, seed=0, on_error="skip")[split]  # noqa: E731
    assert_resumes_at_every_step(make(), make)


def test_nothing_before_the_step_is_read(files):
    read = []

    def reader(file):
        read.append(file)
        return np.array(Image.open(file))

    state = state_after(photos(files, reader=reader, seed=0).train, 3)
    resumed = photos(files, reader=reader, seed=0, cache=False).train
    read.clear()
    resumed.load_state_dict(state)
    assert not read
    assert len(list(resumed)) == 1
    assert len(read) == 4


def test_a_state_keeps_the_seed_of_its_pass_when_the_global_one_changes():
    torch.manual_seed(1)
    loader, resumed = numbered().train, numbered().train
    batches = iter(loader)
    next(batches)
    torch.manual_seed(2)
    resumed.load_state_dict(loader.state_dict())
    assert rows_in(resumed) == rows_in(batches)


def test_a_state_survives_a_move_of_the_folder(tmp_path):
    def from_table(folder):
        table = pd.DataFrame(
            {"file": [str(folder / f"{i}.jpg") for i in range(20)], "label": ["a", "b"] * 10}
        )
        return ImageDataLoaders.from_df(table, size=8, bs=4, seed=0).train

    def from_list(folder):
        return photos([folder / f"{i}.jpg" for i in range(20)], seed=0).train

    old, new = tmp_path / "old", tmp_path / "new name"
    write_photos(old)
    saved = [(make, state_after(make(old), 1), list(make(old))) for make in (from_table, from_list)]
    old.rename(new)
    for make, state, epoch in saved:
        resumed = make(new)
        resumed.load_state_dict(state)
        assert_same(list(resumed), epoch[1:])


def test_a_state_of_version_1_still_resumes(tmp_path):
    files = write_photos(tmp_path)
    loaders = {
        "arrays": numbered().train,
        "texts": numbered_texts().train,
        "photos": numbered_photos(files).train,
    }
    for name, saved in json.loads(Path(__file__).with_name("states_v1.json").read_text()).items():
        loaders[name].load_state_dict(saved["state"])
        rest = [batch[name != "arrays"].flatten().int().tolist() for batch in loaders[name]]
        assert rest == saved["rest"]


def test_a_state_goes_through_a_torch_checkpoint(tmp_path):
    torch.manual_seed(2**64 - 1)
    state = state_after(numbered().train, 2)
    torch.save(state, tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt", weights_only=True) == state


def run_of(make, state, world, steps=None):
    """The batches of every rank, from `state` on, and the state after them."""
    batches = []
    for rank in range(world):
        loader = make()
        if state:
            loader.load_state_dict(state)
        with as_rank(rank, world):
            batches.append(list(islice(loader, steps)))
            reached = json.loads(json.dumps(loader.state_dict()))
    assert len(set(map(len, batches))) == 1
    return flat(batches), reached


class TestOtherRanksAndBatchSizes:
    @pytest.mark.parametrize("options", [{}, {"bucket": True}, {"weights": np.arange(45)}, {"repeats": 3}])
    @pytest.mark.parametrize("drop_last", [None, False])
    def test_an_epoch_that_changes_hands_three_times_has_the_rows_of_an_unbroken_one(
        self, options, drop_last
    ):
        def make(bs):
            return lambda: numbered_texts(bs=bs, seed=1, drop_last=drop_last, **options).train

        state, batches = None, []
        for world, bs, steps in ((2, 4, 1), (3, 2, 1), (3, 2, 1), (1, 5, 1), (2, 3, None)):
            given, state = run_of(make(bs), state, world, steps)
            batches += given
        assert sorted(flat(targets_in(batches))) == sorted(flat(targets_in(run_of(make(4), None, 2)[0])))
        assert (state["epoch"], state["earlier"]) == (1, [])

    def test_a_row_has_the_same_draws_whoever_gives_it(self, files):
        def samples(batches):
            return sorted(image.numpy().tobytes() for (x,) in batches for image in x)

        def make(bs):
            block = DataBlock(ImageBlock, splitter=RandomSplitter(0.2, 0), item_tfms=RandomResizedCrop(8))
            return lambda: block.dataloaders(files, seed=1, bs=bs, device="cpu").train

        first, state = run_of(make(2), None, 2, 1)
        assert samples(first + run_of(make(3), state, 3)[0]) == samples(run_of(make(2), None, 2)[0])

    @pytest.mark.parametrize(("drop_last", "sizes"), [(None, [5, 3, 3]), (False, [5, 5, 1]), (True, [5, 5])])
    def test_the_last_batch_is_tiny_or_dropped_only_on_request(self, drop_last, sizes):
        state = state_after(numbered(12, bs=1, drop_last=drop_last).train, 1)
        loader = numbered(12, bs=5, drop_last=drop_last).train
        loader.load_state_dict(state)
        assert list(map(len, rows_in(loader.to_torch()))) == list(map(len, rows_in(loader))) == sizes

    def test_validation_goes_on_in_order(self):
        _, state = run_of(lambda: numbered(22, 13, bs=2).valid, None, 2, 2)
        assert rows_in(run_of(lambda: numbered(22, 13, bs=3).valid, state, 1)[0]) == [[30, 31, 32], [33, 34]]

    def test_fewer_rows_left_than_ranks_are_refused_unless_they_may_be_dropped(self):
        def make(drop_last):
            return lambda: numbered(10, bs=2, drop_last=drop_last).train

        assert run_of(make(None), run_of(make(None), None, 1, 4)[1], 3)[0] == []
        with pytest.raises(DataError, match="last 2 rows cannot be shared among 3 ranks.*set_epoch"):
            run_of(make(False), run_of(make(False), None, 1, 4)[1], 3)

    def test_a_state_of_version_1_goes_to_another_batch_size(self):
        saved = json.loads(Path(__file__).with_name("states_v1.json").read_text())["arrays"]
        loader = numbered(bs=6).train
        loader.load_state_dict(saved["state"])
        assert flat(rows_in(loader)) == flat(saved["rest"])


class TestPosition:
    def test_a_pass_that_was_broken_off_is_followed_by_the_next_epoch(self):
        unbroken, broken = numbered(seed=0).train, numbered(seed=0).train
        first, second = rows_in(unbroken), rows_in(unbroken)
        assert rows_in(islice(broken, 2)) == first[:2]
        assert rows_in(broken) == second != first

    def test_looking_moves_nothing(self):
        loader = numbered(seed=0).train
        state = state_after(loader, 2)
        iter(loader), len(loader), loader.one_batch(), list(loader.to_torch())
        assert loader.state_dict() == state

    @pytest.mark.parametrize("takeover", ["pass", "set_epoch", "load_state_dict"])
    def test_a_stale_pass_gives_its_own_batches_and_moves_nothing(self, takeover):
        loader = numbered(seed=0).train
        stale = iter(loader)
        next(stale)
        if takeover == "pass":
            next(iter(loader))
        elif takeover == "set_epoch":
            loader.set_epoch(0)
            next(iter(loader))
        else:
            loader.load_state_dict(loader.state_dict())
        state = loader.state_dict()
        assert rows_in(stale) == rows_in(numbered(seed=0).train)[1:]
        assert loader.state_dict() == state

    def test_set_epoch_keeps_a_restored_step_only_in_its_own_epoch(self):
        loader = numbered(seed=0).train
        state = state_after(numbered(seed=0).train, 2)
        lengths = []
        for epoch in (0, 1):
            loader.load_state_dict(state)
            loader.sampler.set_epoch(epoch)
            lengths.append(len(list(loader)))
        assert lengths == [3, 5]

    def test_a_loader_is_pickled_with_its_position(self, files):
        loader = photos(files, seed=0).train
        next(iter(loader))
        assert_same(list(pickle.loads(pickle.dumps(loader))), list(loader))


class TestRefusals:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"train": 23}, "other data, of 22 rows and not 23"),
            ({"labels": np.arange(29) // 2 % 2}, "other data"),
            ({"labels": np.array(["a", "b"])[np.arange(29) % 2]}, "other data"),
            ({"repeats": 2}, "another order"),
            ({"bs": 5, "shuffle": False}, "another order"),
            ({"seed": 1}, "seed=0, not seed=1"),
            ({"shuffle": False}, "another order"),
            ({"drop_last": False}, "another order"),
            ({"weights": np.arange(29)}, "another order"),
        ],
    )
    def test_a_state_from_another_loader(self, options, message):
        loader = numbered(**{"seed": 0, **options}).train
        before = loader.state_dict()
        with pytest.raises(DataError, match=message):
            loader.load_state_dict(state_after(numbered(seed=0).train, 2))
        assert loader.state_dict() == before

    @pytest.mark.parametrize("kind", ["array", "text", "pixels"])
    def test_data_that_differs_in_one_value(self, kind):
        def make(changed):
            labels, pixels = [0, 1] * 20, np.zeros((40, 8, 8, 3), np.uint8)
            pixels[:, 0] = np.arange(40)[:, None, None]
            pixels[17, 5, 5, 1] = changed
            options = {"valid_pct": 0, "seed": 0}
            if kind == "array":
                return ArrayDataLoaders.from_arrays(pixels, labels, **options).train
            if kind == "pixels":
                block = DataBlock((ImageBlock(size=8), CategoryBlock), splitter=RandomSplitter(0))
                return block.dataloaders(list(zip(pixels, labels, strict=True))).train
            texts = ["good day"] * 17 + ["day good" if changed else "good day"] + ["good day"] * 22
            return TextDataLoaders.from_df(pd.DataFrame({"text": texts, "label": labels}), **options).train

        make(0).load_state_dict(make(0).state_dict())
        with pytest.raises(DataError, match="other data"):
            make(1).load_state_dict(make(0).state_dict())

    def test_other_files_with_the_same_labels(self, files):
        state = photos(files).train.state_dict()
        files[4] = files[4].rename(files[4].with_name("44.jpg"))
        with pytest.raises(DataError, match="other data"):
            photos(files).train.load_state_dict(state)

    def test_a_newer_version(self):
        with pytest.raises(DataError, match=r"version 3.*Upgrade"):
            numbered().train.load_state_dict({"version": 3, "anything": "else"})

    @pytest.mark.parametrize("damage", ["missing", None, -1, 1.5, True, [[1, 0]], "7"])
    def test_damage_to_any_value(self, damage):
        loader = numbered().train
        state = loader.state_dict()
        for key in state:
            damaged = {name: damage if name == key else value for name, value in state.items()}
            if damage == "missing":
                del damaged[key]
            with pytest.raises(
                DataError, match="does not fit" if damage == "7" and key in ("data", "order") else key
            ):
                loader.load_state_dict(damaged)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda state: state | {"step": 6}, "step is 6, but an epoch has 5"),
            (lambda state: state | {0: 0, "lr": 1}, "unknown keys 0, 'lr'"),
            (lambda state: {"loader": state}, "not a loader's"),
            (json.dumps, r"json\.loads"),
            (lambda state: None, "must be the dict"),
        ],
    )
    def test_what_is_not_a_state(self, change, message):
        loader = numbered().train
        with pytest.raises(DataError, match=message):
            loader.load_state_dict(change(loader.state_dict()))
