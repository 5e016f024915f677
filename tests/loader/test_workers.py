import _thread
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
import torch

from blocks import (
    ArrayBlock,
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    ImageDataLoaders,
    Normalize,
    RandomErasing,
    RandomResizedCrop,
    RegressionBlock,
    Resize,
    TransformBlock,
    aug_transforms,
)
from tests.making import global_generator_untouched, loaders, noise, same_batches, write_photos

needs_fork = pytest.mark.skipif(
    multiprocessing.get_start_method() != "fork", reason="closures reach forks only"
)
WORKERS = [
    {"num_workers": 0},
    {"num_workers": 3},
    pytest.param({"num_workers": 2, "worker_type": "process"}, marks=needs_fork),
]


class Mine(Exception):
    pass


def left_running():
    return [
        each for each in threading.enumerate() if each.name.startswith("blocks")
    ] + multiprocessing.active_children()


def numbers(function, count=40, **options):
    """Loaders of `function(i)` and i, for which `function` is called only once they are built."""
    built = []
    block = TransformBlock(lambda number: function(number) if built else number)
    declared = DataBlock((block, ArrayBlock), splitter=lambda items: (list(range(count)), []))
    dls = declared.dataloaders(
        [(number, number) for number in range(count)], **({"bs": 4, "seed": 0} | options)
    )
    built.append(True)
    return dls


@pytest.mark.parametrize("item_tfms", [Resize(48), RandomResizedCrop(24)])
def test_one_seed_gives_identical_batches_for_any_workers_and_cache(item_tfms, tmp_path):
    write_photos(tmp_path / "photos", 20)

    def two_epochs(**options):
        transforms = [*aug_transforms(size=24, min_scale=0.5), Normalize(), RandomErasing()]
        dls = ImageDataLoaders.from_folder(
            tmp_path / "photos", item_tfms=item_tfms, batch_tfms=transforms, bs=4, **({"seed": 5} | options)
        )
        return [*dls.train, *dls.valid, *dls.train, *dls.valid]

    with global_generator_untouched():
        expected = two_epochs(num_workers=0, cache=False)
        for options in (
            {"num_workers": 1},
            {"num_workers": 5, "cache": False},
            {"num_workers": 2, "verify": False},
            {"num_workers": 2, "worker_type": "process"},
            {"cache": tmp_path / "cache"},
            {"cache": tmp_path / "cache", "num_workers": 0},
        ):
            assert same_batches(two_epochs(**options), expected), options
    assert not same_batches(two_epochs(seed=6), expected)


def test_crops_stay_random_from_epoch_to_epoch_with_the_cache_on(tmp_path):
    dls = ImageDataLoaders.from_folder(write_photos(tmp_path), item_tfms=RandomResizedCrop(16), shuffle=False)
    (first, labels), (second, same_labels) = *dls.train, *dls.train
    assert torch.equal(labels, same_labels)
    assert (first != second).any(dim=(1, 2, 3)).all()


@pytest.mark.parametrize("workers", WORKERS)
def test_kept_batches_are_distinct_and_correct(workers):
    images = [np.full((8, 8, 3), level, np.uint8) for level in range(60)]
    kept = list(loaders(images, Resize(8), bs=4, **workers).train)
    assert (torch.cat([x for x, _ in kept])[:, 0, 0, 0] * 255).round().tolist() == list(range(60))


@pytest.mark.parametrize(
    "keep", [lambda x: x[1:, 0], lambda x: x.numpy()[1:, 0], lambda x: np.from_dlpack(x)[1:, 0]]
)
def test_memory_is_not_reused_while_any_view_of_a_batch_is_kept(keep):
    images = [np.full((8, 8, 3), level, np.uint8) for level in range(60)]
    kept = [keep(x) for x, _ in loaders(images, Resize(8), bs=2).train]
    assert [round(float(view.mean()) * 255) for view in kept] == list(range(1, 60, 2))


@pytest.mark.parametrize("workers", WORKERS)
def test_an_error_in_a_worker_arrives_as_itself_with_the_items_name(workers):
    def fail_on_nine(number):
        if number == 9:
            raise Mine("nine")
        return number

    seen = []
    with pytest.raises(Mine, match="nine") as caught:
        seen.extend(y for _, y in numbers(fail_on_nine, shuffle=False, **workers).train)
    assert "Raised while loading row 9." in caught.value.__notes__
    assert len(seen) == 2
    assert not left_running()


@pytest.mark.parametrize("workers", WORKERS)
def test_break_leaves_nothing_running(workers):
    for _ in numbers(abs, **workers).train:
        assert bool(left_running()) == bool(workers["num_workers"])
        break
    assert not left_running()


@pytest.mark.parametrize("workers", WORKERS[1:])
def test_ctrl_c_while_waiting_leaves_nothing_running(workers, request):
    dls = numbers(lambda number: time.sleep(0.05) or number, count=4000, **workers)
    # A job that a shell starts in the background ignores the signal.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        list(dls.train)
    assert not left_running()


@needs_fork
@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL.*memory runs out"),
        (lambda: os._exit(3), "exited with status 3"),
    ],
)
def test_a_worker_process_that_dies_is_an_error_with_its_cause(end, message):
    dls = numbers(lambda number: end(), num_workers=1, worker_type="process")
    with pytest.raises(RuntimeError, match=message):
        list(dls.train)
    assert not left_running()


@needs_fork
def test_a_worker_process_that_is_killed_with_batches_on_their_way_is_named_too():
    dls = numbers(abs, count=400, num_workers=2, worker_type="process")
    with pytest.raises(RuntimeError, match=r"(?i)worker.*kill"):
        for step, _ in enumerate(dls.train):
            if step == 2:
                time.sleep(0.2)
                multiprocessing.active_children()[0].kill()
    assert not left_running()
    assert len(list(dls.train)) == 100


def test_a_worker_that_is_stuck_in_the_users_code_is_left_behind(monkeypatch):
    monkeypatch.setattr("blocks.core.threads._MOST_SECONDS_TO_STOP", 0.1)
    stuck, freed = threading.Event(), threading.Event()
    dls = numbers(
        lambda number: number if number < 4 else stuck.set() or freed.wait(), shuffle=False, num_workers=1
    )
    for _ in dls.train:
        stuck.wait()
        break
    [worker] = left_running()
    freed.set()
    worker.join()


def test_prefetch_is_bounded_and_starts_with_the_first_next():
    loaded = []
    batches = iter(numbers(lambda number: loaded.append(number) or number, count=400, num_workers=2).train)
    assert not left_running()
    next(batches)
    time.sleep(0.3)
    assert 4 <= len(loaded) <= 4 * 4
    batches.close()


def test_the_users_thread_setting_is_left_alone():
    before, inside = torch.get_num_threads(), []
    list(numbers(lambda number: inside.append(torch.get_num_threads()) or number, num_workers=2).train)
    fresh = threading.Thread(target=lambda: inside.append(torch.get_num_threads()))
    fresh.start()
    fresh.join()
    assert (torch.get_num_threads(), inside.pop()) == (before, before)
    if "OpenMP" in torch.__config__.parallel_info():
        assert set(inside) == {1}


class OneHandle:
    """Seeks, lets another worker run, then reads."""

    def __init__(self, file):
        self.handle = file.open("rb", buffering=0)

    def __len__(self):
        return 64

    def __getitem__(self, index):
        self.handle.seek(index)
        time.sleep(0.0005)
        return np.full((4, 4), self.handle.read(1)[0], np.uint8), index


@pytest.mark.parametrize("workers", WORKERS)
def test_a_data_set_with_one_open_file_gives_the_right_items(workers, tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(64)))
    data_set = OneHandle(tmp_path / "bytes")
    with data_set.handle:
        for x, y in DataBlock((ImageBlock(4), RegressionBlock)).dataloaders(data_set, bs=4, **workers).train:
            assert torch.equal((x[:, 0, 0, 0] * 255).round(), y)


@pytest.mark.parametrize("workers", WORKERS)
def test_draws_from_numpys_global_generator_are_not_repeated_across_workers_or_epochs(workers):
    dls = numbers(lambda number: np.random.randint(2**62), **workers)
    assert len({value for x, _ in (*dls.train, *dls.train) for value in x.tolist()}) == 80


def test_a_script_with_no_guard_and_lambdas_runs_under_spawn_and_exits_mid_pass(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, sys\n"
        "multiprocessing.set_start_method('spawn')\n"
        "from blocks import *\n"
        "block = DataBlock((ImageBlock(16), CategoryBlock), get_items=get_image_files, get_y=lambda f: f.parent.name,\n"
        "                  item_tfms=lambda image: image)\n"
        "try:\n"
        "    block.dataloaders(sys.argv[1], worker_type='process').one_batch()\n"
        "except DataError as error:\n"
        "    print('threads' in str(error))\n"
        "batches = iter(block.dataloaders(sys.argv[1], bs=2).train)\n"
        "print(list(next(batches)[0].shape))\n"
    )
    done = subprocess.run(
        [sys.executable, script, write_photos(tmp_path / "photos")], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split("\n")[:2], done.stderr) == (0, ["True", "[2, 3, 16, 16]"], "")


@pytest.mark.parametrize("workers", WORKERS)
def test_a_bad_row_met_in_training_is_replaced_alike_for_any_workers(workers):
    def fragile(number):
        if number % 10 == 3:
            raise Mine
        return number

    with pytest.warns(DataWarning, match="Skipped"):
        dls = numbers(fragile, on_error="skip", **workers)
        batches, expected = list(dls.train), list(numbers(fragile, on_error="skip", num_workers=0).train)
    assert [len(y) for _, y in batches] == [4] * len(dls.train)
    assert all(torch.equal(x, y) for x, y in batches)
    assert same_batches(batches, expected)
    assert sorted(each.index for each in dls.skipped) == [3, 13, 23, 33]


def test_skipping_removes_bad_files_while_building_and_shortens_a_validation_batch_later(tmp_path):
    files = sorted(write_photos(tmp_path).glob("*/*"))
    files[1].write_text("<html>")
    files[9].write_bytes(files[9].read_bytes()[:900])
    declared = DataBlock(
        (ImageBlock(8), ArrayBlock),
        get_y=files.index,
        splitter=lambda items: (list(range(8)), list(range(8, 12))),
    )
    with pytest.warns(DataWarning, match=files[1].name):
        dls = declared.dataloaders(files, on_error="skip")
    assert dls.train.indices == [0, 2, 3, 4, 5, 6, 7]
    with pytest.warns(DataWarning, match=files[9].name):
        [(x, y)] = dls.valid
    assert (len(x), y.tolist()) == (3, [8, 10, 11])
    assert [each.item for each in dls.skipped] == [str(files[1]), str(files[9])]


def test_skipping_gives_up_when_every_row_is_bad():
    with pytest.raises(ZeroDivisionError):
        numbers(lambda number: 1 // 0, on_error="skip", num_workers=0).one_batch()


def weighted(labels, weights, **options):
    declared = DataBlock(
        (ArrayBlock, CategoryBlock), splitter=lambda items: (list(range(1, len(items))), [0])
    )
    return declared.dataloaders(list(enumerate(labels)), weights=weights, seed=0, drop_last=False, **options)


def test_balanced_weights_even_out_the_classes_and_keep_the_epochs_length():
    labels = torch.cat([y for _, y in weighted(["rare"] * 101 + ["usual"] * 1900, "balanced").train])
    assert len(labels) == 2000
    assert labels.float().mean() == pytest.approx(0.5, abs=0.04)


def test_weights_go_by_source_row():
    rows = torch.cat([x for x, _ in weighted(["a", "b"] * 500, [9, 0, 1, 3] + [0] * 996).train])
    assert set(rows.tolist()) == {2, 3}
    assert (rows == 3).float().mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1], "has 4 rows"), ([1, 1, -1, 1], "row 2"), ([1, 0, 0, 0], "is 0"), ("size", "not a table")],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(DataError, match=message):
        weighted("abab", weights)


def test_a_row_drawn_twice_gets_two_draws():
    dls = loaders([noise(40, 40)] * 6, RandomResizedCrop(8), shuffle=True, weights=[1] + [0] * 11)
    assert len(dls.one_batch()[0].flatten(1).unique(dim=0)) == 6


def test_a_notebook_with_functions_of_its_own_loads_by_default(tmp_path):
    nbclient, nbformat = (pytest.importorskip(name) for name in ("nbclient", "nbformat"))
    cell = nbformat.v4.new_code_cell(
        "from blocks import *\n"
        "def label(file): return file.parent.name\n"
        "block = DataBlock((ImageBlock(16), CategoryBlock), get_items=get_image_files, get_y=label,\n"
        "                  item_tfms=lambda image: image)\n"
        f"print([len(x) for x, _ in block.dataloaders({str(write_photos(tmp_path))!r}, bs=5).train])"
    )
    nbclient.execute(nbformat.v4.new_notebook(cells=[cell]))
    assert [output.text for output in cell.outputs] == ["[5, 5]\n"]


def test_spawned_workers_end_quietly_when_a_pass_is_broken_off(capfd):
    items = [(np.zeros((8, 8, 3), np.uint8), "ab"[row % 2]) for row in range(200)]
    block = DataBlock((ImageBlock(400), CategoryBlock))
    usual = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        batches = iter(block.dataloaders(items, bs=32, worker_type="process", num_workers=1).train)
        assert next(batches)[0].shape == (32, 3, 400, 400)
        batches.close()
    finally:
        multiprocessing.set_start_method(usual, force=True)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("stage", ["item_tfms", "batch_tfms"])
@pytest.mark.parametrize(
    "slip", [torch.overrides._pop_mode, lambda: torch.overrides.BaseTorchFunctionMode().__enter__()]
)
def test_ctrl_c_while_torch_changes_its_modes_leaves_none_behind(stage, slip):
    built = []

    def interrupted(pixels):
        if built:
            slip()
            raise KeyboardInterrupt
        return pixels

    dls = loaders([noise()] * 2, block=ImageBlock(8), num_workers=0, **{stage: interrupted})
    built.append(True)
    with pytest.raises(KeyboardInterrupt):
        list(dls.train)
    assert not torch.overrides._get_current_function_mode_stack()
