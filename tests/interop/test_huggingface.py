import importlib
import sys

import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader, skip_first_batches

from blocks import (
    ArrayBlock,
    BlocksError,
    CategoryBlock,
    DataBlock,
    DataError,
    ImageDataLoaders,
    TagDataLoaders,
    TextBlock,
)
from blocks.interop.huggingface import Trainer
from tests.training import as_rank, assert_same, flat, numbered, photos, rows_in, write_photos

SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2"


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2))
        self.trained = []

    def forward(self, x, labels=None):
        if self.training:
            self.trained.append((x, labels))
        logits = x.flatten(1).mean(1, keepdim=True) * self.weight
        loss = {} if labels is None else {"loss": torch.nn.functional.cross_entropy(logits, labels)}
        return {**loss, "logits": logits}


@pytest.fixture
def arguments(tmp_path):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    return lambda **options: transformers.TrainingArguments(tmp_path / "run", **quiet | options)


@pytest.fixture
def files(tmp_path):
    return write_photos(tmp_path / "photos")


class TestAccelerate:
    def test_prepare_keeps_the_batch_transforms_and_the_epochs(self, files):
        loader = photos(files, seed=0).train
        prepared = Accelerator(cpu=True).prepare(loader.to_torch())
        assert_same([list(prepared), list(prepared)], [list(loader), list(loader)])

    @pytest.mark.parametrize("skipped", [0, 1])
    def test_processes_take_the_batches_in_turn(self, files, skipped):
        loader = photos(files, seed=0).train
        shares = [prepare_data_loader(loader.to_torch(), num_processes=2, process_index=i) for i in range(2)]
        loader.set_epoch(4)
        whole = list(loader)
        for rank, share in enumerate(shares):
            share = skip_first_batches(share, skipped) if skipped else share
            share.set_epoch(4)
            assert_same(list(share), whole[rank::2][skipped:])

    def test_a_set_smaller_than_the_batch_is_not_lost(self):
        share = prepare_data_loader(numbered(3).train.to_torch(), num_processes=2, process_index=1)
        assert set(flat(rows_in(share))) == {0, 1, 2}

    @pytest.mark.parametrize(("rows", "processes", "steps"), [(6, 2, 1), (14, 4, 1), (22, 2, 2)])
    def test_drop_last_leaves_every_process_a_step(self, rows, processes, steps):
        stock = numbered(rows).train.to_torch()
        for rank in range(processes):
            with as_rank(rank, processes):
                share = prepare_data_loader(stock, num_processes=processes, process_index=rank)
            assert [len(batch) for batch in rows_in(share)] == [4] * steps == [4] * len(share)
        assert len(list(prepare_data_loader(stock, num_processes=processes, process_index=0))) >= steps


class TestTrainer:
    def test_under_data_parallel_the_batch_size_is_per_device_and_the_loss_is_the_mean(self, arguments):
        dls, model, args = numbered(valid=23, bs=5), Recorder(), arguments(max_steps=1)
        model.weight.data = torch.tensor([1.0, 0.0])
        trainer = Trainer(model, args, train_dataset=dls.train, eval_dataset=dls.valid)
        # With no GPU, DataParallel hands the whole batch to the model.
        args._n_gpu = 2
        rows = np.arange(22, 45)
        assert trainer.evaluate()["eval_loss"] == pytest.approx((rows * (rows % 2)).mean())
        assert [len(batch["x"]) for batch in trainer.get_train_dataloader()] == [10, 10]

    def test_a_text_that_is_a_target_reaches_the_model_as_labels(self, arguments):
        dls = DataBlock((TextBlock, TextBlock)).dataloaders([(f"a b {n}", "b a") for n in range(20)], bs=4)
        sizes = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_heads": 1, "num_layers": 1}
        config = transformers.T5Config(vocab_size=40, decoder_start_token_id=0, **sizes)
        model = transformers.T5ForConditionalGeneration(config)
        assert Trainer(model, arguments(max_steps=2), train_dataset=dls.train).train().training_loss > 0

    def test_it_trains_on_the_loaders_own_batches_and_resumes_in_mid_epoch(self, files, arguments, tmp_path):
        def train(checkpoint=None):
            model, args = Recorder(), arguments(num_train_epochs=3, save_strategy="steps", save_steps=6)
            Trainer(model, args, train_dataset=photos(files, seed=0).train).train(checkpoint)
            return model

        unbroken, resumed = train(), train(str(tmp_path / "run" / "checkpoint-6"))
        loader = photos(files, seed=0).train
        assert_same(unbroken.trained, [batch for _ in range(3) for batch in loader])
        assert_same(resumed.trained, unbroken.trained[6:])
        assert_same(resumed.weight, unbroken.weight)

    def test_it_evaluates_and_predicts_each_row_once(self, arguments):
        dls, model, args = numbered(valid=23, bs=16), Recorder(), arguments()
        model.weight.data = torch.tensor([1.0, 0.0])
        trainer = Trainer(model, args, eval_dataset={"held_out": dls.valid})
        rows = np.arange(22, 45)
        assert trainer.evaluate()["eval_held_out_loss"] == pytest.approx((rows * (rows % 2)).mean())
        predicted = trainer.predict(dls.valid)
        assert predicted.predictions[:, 0].tolist() == rows.tolist()
        assert predicted.label_ids.tolist() == (rows % 2).tolist()
        unlabelled = trainer.predict(dls.test_dl(np.array([[7.0], [8.0], [9.0]]), bs=2))
        assert unlabelled.predictions[:, 0].tolist() == [7, 8, 9]
        assert args.per_device_eval_batch_size == arguments().per_device_eval_batch_size

    def test_an_ordinary_data_set_works_as_ever(self, arguments):
        rows = [{"x": torch.ones(1), "labels": 0}] * 16
        trainer = Trainer(Recorder(), arguments(num_train_epochs=1), train_dataset=rows, eval_dataset=rows)
        assert trainer.train().global_step == 2
        assert trainer.evaluate()["eval_loss"] < np.log(2)

    def test_images_reach_a_vision_model_as_pixel_values(self, files, arguments):
        dls = ImageDataLoaders.from_lists(".", files, ["a", "b"] * 10, size=16, bs=8)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
        model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, **sizes))
        trained = Trainer(model, arguments(num_train_epochs=1), train_dataset=dls.train).train()
        assert trained.global_step == 2
        assert trained.training_loss == pytest.approx(np.log(2), abs=0.2)

    @pytest.mark.filterwarnings("ignore::blocks.DataWarning")
    def test_a_pretrained_berts_loss_falls_on_wnut17(self, data, hub, arguments):
        folder = data / "wnut17"
        files = folder / "wnut17train.conll", folder / "emerging.dev.conll"
        dls = TagDataLoaders.from_conll(*files, tokenizer=hub(SMALL_BERT), bs=8, bucket=True, seed=0)
        held_out = dls.test_dl(dls.valid.items[:32], with_labels=True, bs=32)
        transformers.set_seed(0)
        model = transformers.AutoModelForTokenClassification.from_pretrained(
            SMALL_BERT, num_labels=dls.c, num_hidden_layers=2
        )
        args = arguments(max_steps=10, learning_rate=1e-3)
        trainer = Trainer(model, args, train_dataset=dls.train, eval_dataset=held_out)
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        predicted = trainer.predict(held_out)
        assert predicted.metrics["test_loss"] < before / 3
        tags = held_out.decode_preds(torch.from_numpy(predicted.predictions))
        assert [len(row) for row in tags] == [len(words) for words in held_out.items.iloc[:, 0]]

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            (
                {"per_device_train_batch_size": 16},
                "per_device_train_batch_size=16, but the loader's batches hold 4",
            ),
            ({"dataloader_num_workers": 2}, "set num_workers where"),
            ({"dataloader_drop_last": True}, "set drop_last where"),
            ({"label_names": ["starts", "ends"]}, "1 target, but the Trainer's label names"),
        ],
    )
    def test_settings_that_cannot_apply_are_refused(self, arguments, settings, message):
        with pytest.raises(DataError, match=message):
            Trainer(Recorder(), arguments(**settings), train_dataset=numbered().train).train()

    def test_a_collator_is_refused(self, arguments):
        with pytest.raises(DataError, match="data_collator"):
            Trainer(Recorder(), arguments(), lambda rows: rows, numbered().train).train()

    def test_inputs_that_the_model_cannot_name_are_refused(self, arguments):
        class TwoTexts(Recorder):
            def forward(self, first, second, labels):
                raise NotImplementedError

        rows = [(1.0, 2.0, number % 2) for number in range(20)]
        arrays = DataBlock((ArrayBlock, ArrayBlock, CategoryBlock)).dataloaders(rows)
        with pytest.raises(DataError, match="2 inputs, but the model's forward names 1"):
            Trainer(Recorder(), arguments(), train_dataset=arrays.train).train()
        texts = DataBlock((TextBlock, TextBlock, CategoryBlock)).dataloaders([("a", "b", r[2]) for r in rows])
        with pytest.raises(DataError, match="pair=True"):
            Trainer(TwoTexts(), arguments(), train_dataset=texts.train).train()


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", None)
    monkeypatch.delitem(sys.modules, "blocks.interop.huggingface")
    with pytest.raises(ImportError, match=r'needs accelerate.*pip install "\.\[huggingface\]"') as caught:
        importlib.import_module("blocks.interop.huggingface")
    assert isinstance(caught.value, BlocksError)
