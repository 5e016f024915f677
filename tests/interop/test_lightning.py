import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from blocks import DataError
from tests.recorder import Recorder, quiet_trainer
from tests.training import assert_same, flat, numbered, rows_in

pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers")
both_ways = pytest.mark.parametrize(
    "convert", [lambda loader: loader, lambda loader: loader.to_torch()], ids=["loader", "to_torch"]
)


@both_ways
def test_fit_follows_the_epochs_from_the_first(convert):
    dls, model = numbered(seed=0), Recorder()
    quiet_trainer(max_epochs=3, num_sanity_val_steps=1).fit(model, convert(dls.train), convert(dls.valid))
    loader = numbered(seed=0).train
    epochs = [rows_in(loader) for _ in range(3)]
    assert model.trained == flat(epochs)
    assert epochs[0] != epochs[1] != epochs[2]
    assert flat(model.validated) == [22, 23, 24, 25, *list(range(22, 29)) * 3]


@both_ways
def test_predict_gives_each_row_in_order(convert):
    assert flat(quiet_trainer().predict(Recorder(), convert(numbered().valid))) == list(range(22, 29))


@pytest.mark.parametrize(
    ("seed", "saving", "steps"),
    [
        (None, {"every_n_train_steps": 1}, range(1, 11)),
        (0, {"every_n_epochs": 1}, [5, 10]),
        (None, {"save_on_train_epoch_end": False}, [5, 10]),
    ],
    ids=["every step", "end of epoch", "end of validation"],
)
def test_checkpoints_resume_to_the_same_weights(tmp_path, seed, saving, steps):
    def fit(global_seed, checkpoint=None, **options):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(global_seed)
            dls, model = numbered(seed=seed), Recorder()
            quiet_trainer(max_epochs=3, **options).fit(model, dls.train, dls.valid, ckpt_path=checkpoint)
        return model

    saver = ModelCheckpoint(tmp_path, filename="{step}", save_top_k=-1, **saving)
    unbroken = fit(1, callbacks=[saver], enable_checkpointing=True)
    for step in steps:
        resumed = fit(2, tmp_path / f"step={step}.ckpt")
        assert resumed.trained == unbroken.trained[step:], step
        assert_same(resumed.state_dict(), unbroken.state_dict())


@pytest.mark.filterwarnings("ignore:You requested to overfit")
@pytest.mark.parametrize(
    "loaders",
    [
        lambda: numbered(shuffle=False),
        lambda: [loader.to_torch() for loader in numbered()],
        lambda: [loader.to_torch() for loader in numbered(weights="balanced")],
    ],
)
def test_overfit_batches_repeats_the_first_rows(loaders):
    model = Recorder()
    quiet_trainer(max_epochs=3, overfit_batches=2).fit(model, *loaders())
    assert model.trained == [[0, 1, 2, 3], [4, 5, 6, 7]] * 3


def test_overfit_batches_on_a_shuffling_loader_is_refused_with_the_way():
    with pytest.raises(DataError, match=r"to_torch\(\).*shuffle=False"):
        quiet_trainer(max_epochs=1, overfit_batches=2).fit(Recorder(), *numbered())


def test_loaders_that_are_swapped_in_go_on_from_the_trainers_epoch():
    class Swapping(Recorder):
        def train_dataloader(self):
            return numbered(seed=0).train

    model, loader = Swapping(), numbered(seed=0).train
    quiet_trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1, limit_val_batches=0).fit(model)
    assert model.trained == flat(rows_in(loader) for _ in range(3))
