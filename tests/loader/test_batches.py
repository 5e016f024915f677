"""Batches as dicts, and `WholeBatch`."""

import numpy as np
import pandas as pd
import pytest
import torch

import blocks
from blocks import (
    ArrayBlock,
    CategoryBlock,
    ColReader,
    DataBlock,
    DataError,
    DataWarning,
    EndSplitter,
    Flip,
    ImageBlock,
    Normalize,
    RegressionBlock,
    TabularBlock,
    TextBlock,
    TrainOnly,
    ValidOnly,
    WholeBatch,
)
from tests.making import noise
from tests.training import as_rank, assert_same, number_of, truncate, write_photos

ROWS = [(noise(8, 8, row), "word " * (1 + row % 3), "ab"[row % 2]) for row in range(20)]
NAMED = {"pixel_values": ImageBlock(8), "text": TextBlock, "labels": CategoryBlock}
KEYS = ["pixel_values", "input_ids", "attention_mask", "labels"]
OPTIONS = {"bs": 4, "seed": 0, "device": "cpu"}
AUGMENTED = (Flip(), Normalize(0.5, 0.25))


def captioned(declared=NAMED, batch_tfms=AUGMENTED, rows=ROWS, n_inp=None, **options):
    block = DataBlock(declared, n_inp=n_inp, splitter=EndSplitter(0.25), batch_tfms=list(batch_tfms))
    return block.dataloaders(rows, **OPTIONS | options)


def as_dict(batch):
    return {"pixel_values": batch[0], **batch[1], "labels": batch[2]}


def numbers(*batch_tfms, declared=(ArrayBlock, RegressionBlock), **options):
    """Row `i` has the input `[i]` and the target `10 * i`. Rows 15 to 19 are for validation."""
    return captioned(declared, batch_tfms, [([float(row)], 10.0 * row) for row in range(20)], **options)


def total(batch):
    return batch[0][:, 0] + batch[1]


def noisy(batch):
    return batch[0] + torch.rand(len(batch[0]), 1), *batch[1:]


class TestDicts:
    @pytest.mark.parametrize("options", [{}, {"num_workers": 2, "worker_type": "process"}])
    def test_every_loader_gives_the_tuples_tensors_under_flat_keys(self, options):
        named, plain = captioned(**options), captioned(tuple(NAMED.values()))
        for loader, twin in zip(named, plain, strict=True):
            first, converted, expected = loader.one_batch(), loader.to_torch(), list(map(as_dict, twin))
            assert type(first) is dict and list(first) == KEYS
            assert_same([first, list(converted), list(loader)], [expected[0], expected, expected])

    def test_a_sample_is_a_dict_too(self):
        named, plain = captioned(), captioned(tuple(NAMED.values()))
        expected = as_dict(plain.valid_ds[0])
        found = [named.valid_ds[0], next(iter(named.valid_ds)), named.valid.to_torch().dataset[0]]
        assert_same(found, [expected] * 3)

    def test_a_dict_is_decoded_and_shown_in_any_order_of_its_keys(self):
        dls = captioned()
        batch = {"extra": None, **dict(reversed(dls.valid.one_batch().items()))}
        image, text, label = dls.decode_batch(batch)[1]
        assert (np.array(image) == ROWS[16][0]).all() and (text, label) == ("word word", "a")
        for figure in (dls.show_batch(batch, show=False), dls.show_batch(show=False, max_n=2, unique=True)):
            assert "word" in figure.axes[0].get_title()

    @pytest.mark.parametrize("key", KEYS[:3])
    def test_a_missing_key_is_named(self, key):
        dls = captioned()
        with pytest.raises(DataError, match=f"lacks '{key}'"):
            dls.decode_batch({name: each for name, each in dls.one_batch().items() if name != key})

    def test_blocks_with_the_same_keys_get_their_names_also_without_targets(self, tmp_path):
        dls = captioned({"source": TextBlock, "target": TextBlock}, (), [("a b", "c")] * 8, n_inp=1)
        inputs = ["source_input_ids", "source_attention_mask"]
        assert list(dls.one_batch()) == [*inputs, "target_input_ids", "target_attention_mask"]
        dls.save(tmp_path / "saved")
        for loaders in (dls, blocks.load(tmp_path / "saved")):
            [batch] = loaders.test_dl(["b a"])
            assert list(batch) == inputs and loaders.decode_batch(batch) == [("b a",)]
            assert len(loaders.test_dl([("a", "c")], with_labels=True).one_batch()) == 4

    def test_a_table_gives_a_key_for_each_of_its_tensors(self):
        frame = pd.DataFrame({"kind": list("pq") * 5, "size": np.arange(10) / 2, "y": np.arange(10.0)})
        declared = {"row": TabularBlock(cat_names=["kind"], cont_names=["size"]), "y": RegressionBlock}
        dls = DataBlock(declared, getters={"y": ColReader("y")}).dataloaders(frame, **OPTIONS)
        batch = dls.one_batch()
        assert {key: each.dtype for key, each in batch.items()} == {
            "cat": torch.int64,
            "cont": torch.float32,
            "y": torch.float32,
        }
        assert len(dls.decode_batch(batch)) == 4

    def test_a_clash_of_keys_is_named_while_building(self):
        with pytest.raises(DataError, match=r"'text' and 'input_ids'.*key 'input_ids'"):
            captioned({"text": TextBlock, "input_ids": CategoryBlock}, (), [row[1:] for row in ROWS])

    def test_predictions_are_decoded(self):
        loader = captioned().valid
        assert loader.decode_preds([torch.eye(2)[batch["labels"]] for batch in loader]) == list("babab")


class TestWholeBatch:
    def test_its_result_is_the_batch_of_every_loader(self):
        dls = numbers(WholeBatch(total), WholeBatch(torch.Tensor.tolist), shuffle=False)
        assert dls.one_batch() == [0, 11, 22, 33]
        for loader in (dls.valid, dls.valid.to_torch(), dls.test_dl(dls.valid.items, with_labels=True)):
            assert list(loader) == [[165, 176, 187, 198], [209]]

    def test_it_gets_the_dict_after_the_other_transforms(self):
        def doubled(batch):
            return batch | {"twice": 2 * batch["pixel_values"]}

        dls = captioned(batch_tfms=[Normalize(0.5, 0.25), WholeBatch(doubled)])
        batch = dls.valid.one_batch()
        expected = (torch.from_numpy(ROWS[15][0]).permute(2, 0, 1) / 255 - 0.5) * 8
        torch.testing.assert_close(batch["twice"][0], expected)
        assert dls.decode_batch(batch)[0][1:] == ("word", "b")
        assert list(dls.valid_ds[0]) == KEYS

    def test_it_can_be_for_one_split(self):
        dls = numbers(TrainOnly(WholeBatch(len)), ValidOnly(WholeBatch(total)))
        assert dls.one_batch() == 2 and dls.valid.one_batch().tolist() == [165, 176, 187, 198]

    def test_its_draws_follow_the_seed_and_resume(self):
        before = torch.get_rng_state()
        loader, again, resumed = (
            numbers(TrainOnly(WholeBatch(noisy)), shuffle=False).train for _ in range(3)
        )
        first, second = list(loader), list(loader)
        assert len({float(x[0] % 1) for x, _ in first + second}) == 8
        assert_same(next(iter(again)), first[0])
        resumed.load_state_dict(again.state_dict())
        assert_same(list(resumed), first[1:])
        assert torch.equal(before, torch.get_rng_state())
        again.set_epoch(1)
        assert_same(list(again.to_torch()), second)

    def test_it_gets_the_batches_that_a_rank_cuts_to_keep_its_count(self, tmp_path):
        files = write_photos(tmp_path, 16)
        truncate(files[8], files[10])
        block = DataBlock(
            {"image": ImageBlock(8), "number": RegressionBlock},
            get_y=number_of,
            splitter=EndSplitter(0.5),
            batch_tfms=WholeBatch(lambda batch: batch["number"].tolist()),
        )
        with as_rank(0, 2), pytest.warns(DataWarning, match="Skipped"):
            assert list(block.dataloaders(files, bs=2, on_error="skip").valid) == [[12], [14]]

    def test_a_new_batch_is_shown_as_the_function_gets_it(self):
        dls = numbers(WholeBatch(total))
        assert "150" in str(dls.valid.show_batch(show=False))
        with pytest.raises(DataError) as raised:
            dls.decode_batch(dls.one_batch())
        assert "WholeBatch has kept its form" in raised.value.__notes__[0]

    def test_it_is_saved_by_the_name_of_its_function(self, tmp_path):
        with pytest.warns(DataWarning, match="total"):
            numbers(WholeBatch(total)).save(tmp_path / "saved")
        with pytest.raises(DataError, match="'total'"):
            blocks.load(tmp_path / "saved")
        loaded = blocks.load(tmp_path / "saved", functions={"total": total})
        assert loaded.test_dl([([1.0], 5.0)], with_labels=True).one_batch().tolist() == [6]

    def test_an_error_names_the_function_and_says_when_targets_are_missing(self):
        with pytest.raises(IndexError) as raised:
            numbers(WholeBatch(total)).test_dl([[1.0], [2.0]]).one_batch()
        assert "WholeBatch(total). This loader has no targets" in raised.value.__notes__[0]

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda: WholeBatch("total"), "function"),
            (lambda: WholeBatch(Flip()), "Flip is a transform"),
            (lambda: numbers(WholeBatch(lambda batch: None)).one_batch(), "returned None"),
            (lambda: DataBlock(NAMED, item_tfms=WholeBatch(len)), "batch_tfms"),
            (lambda: DataBlock(NAMED, batch_tfms=[WholeBatch(len), Flip()]), "Flip comes after"),
        ],
    )
    def test_a_mistake_is_refused(self, call, message):
        with pytest.raises(DataError, match=message):
            call()
