"""Blocks that work value by value, most of all the manual's, `examples/letters.py`."""

import math
import pickle
import warnings
import wave
from collections import Counter, UserDict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch

import blocks
from blocks import Block, CategoryBlock, DataBlock, DataError, DataWarning, IndexSplitter
from examples.letters import LetterBlock

TRAIN = ["ab", "abba", "b", "baaab", "cab", "abcabcab", "bb", "cc"]
VALID = ["bz", "cabz"]
ROWS = [(word, "long" if len(word) > 2 else "short") for word in TRAIN + VALID]
LAST_TWO = IndexSplitter([8, 9])
# The training rows hold 27 letters.
IDS = {"a": 2, "b": 3, "c": 4, "z": 1}
WEIGHTS = {"a": math.log(1 + 27 / 10), "b": math.log(1 + 27 / 12), "c": math.log(1 + 27 / 5), "z": 0}
WORKERS = [{"num_workers": 0}, {"num_workers": 3}, {"num_workers": 2, "worker_type": "process"}]


def build(block=LetterBlock, rows=ROWS, **options):
    declared = DataBlock((block, CategoryBlock), splitter=LAST_TWO)
    return declared.dataloaders(rows, **{"bs": 4, "seed": 0, "device": "cpu"} | options)


def alone(block, values, **options):
    """Loaders of one block, which give the values in order."""
    declared = DataBlock(block, splitter=IndexSplitter([]))
    return declared.dataloaders(values, **{"bs": len(values), "shuffle": False, "device": "cpu"} | options)


def epoch(loader):
    return [{key: each.tolist() for key, each in batch[0].items()} for batch in loader]


def words_of(dls, loader):
    return [[word for word, *_ in dls.decode_batch(batch)] for batch in loader]


def saved(dls, folder):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        dls.save(folder / "loaders.json")
    return folder / "loaders.json"


def gives(function, **attributes):
    return type("Own", (Block,), {"encode": lambda self, value: function(value), **attributes})


@pytest.mark.parametrize("workers", WORKERS)
def test_two_padded_tensors_from_what_the_training_rows_taught(workers):
    dls = build(shuffle=False, bs=8, **workers)
    for loader, words in ((dls.train, TRAIN), (dls.valid, VALID)):
        ((letters, _),) = loader
        width = max(map(len, words))
        assert (letters["ids"].dtype, letters["weights"].dtype) == (torch.int64, torch.float32)
        for key, table in (("ids", IDS), ("weights", WEIGHTS)):
            expected = [[table[letter] for letter in word] + [0] * (width - len(word)) for word in words]
            np.testing.assert_allclose(letters[key], expected, rtol=1e-6)


def test_bucket_batches_like_lengths():
    rows = [("ab" * length, "x") for length in [1, 20] * 17]
    dls = build(rows=rows, bucket=True)
    assert all(len(set(words)) == 1 for words in words_of(dls, dls.train))
    with pytest.raises(DataError, match="bucket=True"):
        build(gives(len), bucket=True)


def test_a_bad_value_is_named_or_skipped_and_a_skipped_row_teaches_nothing():
    rows = [*ROWS, (None, "long"), ("xyx", None)]
    with pytest.raises(DataError, match="row 10: None is not a string of letters"):
        build(rows=rows)
    with pytest.warns(DataWarning, match="row 10"):
        dls = build(rows=rows, on_error="skip")
    assert sorted(each.index for each in dls.skipped) == [10, 11]
    assert epoch(dls.valid) == epoch(build().valid)


def test_the_row_that_breaks_fit_is_named_or_skipped():
    @dataclass(frozen=True)
    class Longest(Block):
        most: int = 0

        def fit(self, values):
            return replace(self, most=max(map(len, values)))

        def encode(self, value):
            return len(value) / self.most

    with pytest.raises(TypeError) as caught:
        alone(Longest, ["ab", None, "abcd"])
    assert "row 1" in caught.value.__notes__[0]
    with pytest.warns(DataWarning, match="row 1"):
        assert alone(Longest, ["ab", None, "abcd"], on_error="skip").one_batch()[0].tolist() == [0.5, 1]


def test_fit_must_return_the_block():
    with pytest.raises(DataError, match="must return a fitted copy of the block, not None"):
        alone(gives(len, fit=lambda self, values: None), ["a"])


def test_check_finds_the_bad_row_and_the_copy_across_splits():
    rows = [*ROWS[:9], ROWS[5], (7, "long")]
    report = DataBlock((LetterBlock, CategoryBlock), splitter=LAST_TWO).check(rows)
    cases = [f"{each.headline} {case.text}" for each in report.faults + report.notes for case in each.cases]
    assert any("row 10: 7 is not a string" in case for case in cases)
    assert any("row 5" in case and "row 9" in case for case in cases)
    assert "weights" in str(report)


def test_summary_names_both_tensors(capsys):
    DataBlock((LetterBlock, CategoryBlock), splitter=LAST_TWO).summary(ROWS)
    assert "weights" in capsys.readouterr().out


def test_show_batch_draws_each_sample_under_its_label():
    figure = build().valid.show_batch(show=False)
    assert [axes.get_title() for axes in figure.axes] == ["short", "long"]
    heights = [bar.get_height() for bar in figure.axes[1].patches]
    assert heights == pytest.approx([WEIGHTS[letter] for letter in "cabz"])


def test_draws_follow_seed_and_epoch_whatever_the_workers_and_the_cache():
    block = LetterBlock(dropout=0.5)
    runs = [build(block, shuffle=False, **each) for each in [*WORKERS, {"cache": False}]]
    epochs = [[epoch(dls.train), epoch(dls.train)] for dls in runs]
    assert all(each == epochs[0] for each in epochs) and epochs[0][0] != epochs[0][1]
    assert epoch(build(block, shuffle=False, seed=1).train) != epochs[0][0]
    assert epoch(runs[0].valid) == epoch(build().valid)


def test_draws_go_on_after_resuming():
    first, second = (build(LetterBlock(dropout=0.5), bs=2, num_workers=count).train for count in (0, 2))
    epoch(first)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert epoch(second) == epoch(batches)


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (lambda self, sample, rng: None, "returned None"),
        (lambda self, sample, rng: sample + 0.5, "is float32, but `encode` gives int64"),
        (lambda self, sample, rng: sample[:1], r"has shape \(1\)"),
    ],
)
def test_augment_must_keep_the_form_of_a_sample(augment, message):
    with pytest.raises(DataError, match=message):
        alone(gives(np.arange, augment=augment), [2, 2]).one_batch()


@dataclass(frozen=True)
class Bytes(Block):
    """Counts its calls in a file, which worker processes share."""

    log: Path
    pad_value = 0
    cacheable = True

    def encode(self, value):
        with self.log.open("a") as log:
            log.write(".")
        return {"bytes": np.frombuffer(value.read_bytes(), np.uint8), "is_short": value.stat().st_size < 2}


@pytest.mark.parametrize("workers", WORKERS)
def test_a_cached_result_is_made_once_and_again_when_its_file_changes(workers, tmp_path):
    files, log = [tmp_path / "a.bin", tmp_path / "b.bin"], tmp_path / "log"
    files[0].write_bytes(b"\1\2")
    files[1].write_bytes(b"\3")
    loader = alone(Bytes(log), files, **workers).train
    log.write_text("")
    for _ in range(3):
        assert epoch(loader) == [{"bytes": [[1, 2], [3, 0]], "is_short": [False, True]}]
    assert log.read_text() == ".."
    files[1].write_bytes(b"\4")
    assert epoch(loader)[0]["bytes"] == [[1, 2], [4, 0]] and log.read_text() == "..."


@pytest.mark.parametrize(
    ("cacheable", "cache", "calls"), [(True, "auto", 0), (True, False, 2), (False, "auto", 2)]
)
def test_results_are_cached_only_if_block_and_loaders_agree(cacheable, cache, calls):
    seen = []
    loader = alone(
        gives(lambda value: seen.append(value) or 1, cacheable=cacheable), ["a", "b"], cache=cache
    ).train
    list(loader)
    seen.clear()
    list(loader)
    assert len(seen) == calls


@pytest.mark.parametrize("make", [np.array, torch.tensor, list])
def test_the_cache_follows_a_getter_that_gives_another_value_each_time(make):
    now = [0]
    declared = DataBlock(gives(lambda value: value, cacheable=True), get_x=lambda item: make([item, now[0]]))
    loader = declared.dataloaders(list(range(10)), bs=4).train
    for now[0] in range(3):
        assert {number for (batch,) in loader for number in batch[:, 1].tolist()} == {now[0]}


def test_a_random_encode_cannot_be_cached():
    rng = np.random.default_rng(0)
    with pytest.raises(DataError, match="Move what is random to `augment`"):
        alone(gives(lambda value: rng.random(), cacheable=True), ["a", "b"])


def test_each_array_of_a_dict_has_its_own_dtype_and_padding():
    def encode(count):
        return {
            "ids": list(range(count)),
            "mask": np.ones(count, bool),
            "pixels": np.ones(count, np.uint8),
            "half": torch.ones(count, dtype=torch.float16),
            "double": np.ones(count),
            "count": count,
        }

    pads = {"ids": -100, "mask": 0, "pixels": 9, "half": 0, "double": 0.5}
    (batch,) = alone(gives(encode, pad_value=pads), [0, 1, 2]).one_batch()
    dtypes = [torch.int64, torch.bool, torch.uint8, torch.float16, torch.float32, torch.int64]
    assert [each.dtype for each in batch.values()] == dtypes
    assert [each[1].tolist() for each in batch.values()] == [
        [0, -100],
        [True, False],
        [1, 9],
        [1, 0],
        [1, 0.5],
        1,
    ]
    (batch,) = alone(gives(encode, pad_value=-1), [1, 2]).one_batch()
    assert (batch["mask"][0].tolist(), batch["pixels"][0].tolist()) == ([True, False], [1, -1])


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (gives(lambda count: (np.arange(2), np.ones(2))), "tuples of unlike arrays(?s:.*)return a dict"),
        (gives(lambda count: (np.arange(2), np.arange(3))), "return a dict"),
        (gives(lambda count: {"ab"[count - 1]: 1}), "row 2: has the keys 'b'"),
        (gives(lambda count: {"a": 1} if count == 1 else 1), "row 2: is no dict"),
        (gives(lambda count: {"a": np.ones(count)}), r"row 2: has shape \(2\) in 'a'"),
        (gives(lambda count: {"a": 1, "b": math.nan}), "hold NaN"),
        (gives(lambda count: {0: 1}), "is not a dict of arrays by name"),
        (gives(lambda count: {"a": 1}, pad_value={"b": 0}), "keys among 'a'"),
    ],
)
def test_results_that_make_no_batch_are_refused(block, message):
    with pytest.raises(DataError, match=message):
        alone(block, [1, 1, 2])


def test_a_tuple_of_like_arrays_or_of_numbers_is_one_tensor():
    assert alone(gives(lambda count: (np.ones(3), np.zeros(3))), [1]).one_batch()[0].shape == (1, 2, 3)
    assert alone(gives(lambda count: (count, 0.5)), [1]).one_batch()[0].tolist() == [[1, 0.5]]


def test_predictions_for_a_dict_are_decoded_sample_by_sample():
    dls = DataBlock((CategoryBlock, LetterBlock), splitter=LAST_TWO).dataloaders(
        [row[::-1] for row in ROWS], bs=1
    )
    assert dls.valid.decode_preds([target for _, target in dls.valid]) == ["b_", "cab_"]


def test_fields_may_have_the_names_of_the_optional_methods():
    @dataclass(frozen=True)
    class Clip(Block):
        length: int
        augment: object
        rate: int
        draw: bool = True

        def encode(self, value):
            return self.augment(np.full(self.length, value))

    dls = alone(Clip(2, np.negative, 8000), [1, 2])
    assert dls.one_batch()[0].tolist() == [[-1, -1], [-2, -2]]
    assert "-1; -1" in str(dls.show_batch(show=False))


def test_a_method_that_a_built_in_block_would_never_call_is_refused():
    class Lowered(CategoryBlock):
        def encode(self, value):
            return value.lower()

    with pytest.raises(DataError, match="Lowered has 'encode', which CategoryBlock never calls"):
        DataBlock((LetterBlock, Lowered))


@dataclass(frozen=True)
class AudioBlock(Block):
    rate: int = 16_000
    pad_value = 0

    def encode(self, path):
        with wave.open(str(path)) as file:
            if file.getframerate() != self.rate:
                raise DataError(f"{path} is not at {self.rate} Hz. Convert it.")
            return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15

    def decode(self, sample):
        return f"peak {sample.abs().max():.2f}"


def test_a_block_of_files_pads_decodes_and_refuses_or_skips_a_bad_one(tmp_path):
    files = [tmp_path / f"{name}.wav" for name in ("short", "long", "fast")]
    for file, frames, rate in zip(files, ([16384], [-4096] * 2, [0]), (8000, 8000, 44100), strict=True):
        with wave.open(str(file), "wb") as sound:
            sound.setparams((1, 2, rate, 0, "NONE", ""))
            sound.writeframes(np.array(frames, np.int16).tobytes())
    with pytest.raises(DataError, match="fast.wav is not at 8000 Hz"):
        alone(AudioBlock(8000), files)
    with pytest.warns(DataWarning, match="fast.wav"):
        dls = alone(AudioBlock(8000), files, on_error="skip")
    assert dls.one_batch()[0].tolist() == [[0.5, 0], [-0.125, -0.125]]
    assert dls.decode_batch(dls.test_dl(files[:1]).one_batch()) == [("peak 0.50",)]


@pytest.mark.parametrize("given", [LetterBlock, LetterBlock(dropout=0.5)])
def test_load_restores_the_fields_without_fitting(given, tmp_path, monkeypatch):
    dls = build(LetterBlock(dropout=0.5))
    with pytest.warns(DataWarning, match="functions={'LetterBlock': ...}"):
        dls.save(tmp_path / "loaders.json")
    monkeypatch.delattr(LetterBlock, "fit")
    loaded = blocks.load(tmp_path / "loaders.json", functions={"LetterBlock": given})
    for each in (loaded, pickle.loads(pickle.dumps(loaded)), pickle.loads(pickle.dumps(dls.new_empty()))):
        assert epoch(each.test_dl(VALID)) == epoch(dls.valid)
        assert epoch(each.test_dl(TRAIN, augment=True)) == epoch(dls.test_dl(TRAIN, augment=True))
    assert epoch(loaded.test_dl(TRAIN, augment=True)) != epoch(loaded.test_dl(TRAIN))


def test_one_class_serves_two_blocks_with_a_state_each(tmp_path):
    dls = alone((LetterBlock, LetterBlock), [("ab", "yz"), ("ba", "zy")])
    loaded = blocks.load(saved(dls, tmp_path), functions={"LetterBlock": LetterBlock})
    batch = loaded.test_dl([("az", "az")], with_labels=True).one_batch()
    assert loaded.decode_batch(batch) == [("a_", "_z")]


@dataclass(frozen=True)
class Keeps(Block):
    state: object = None
    learns: ClassVar[object] = None
    has: ClassVar[list] = []

    def fit(self, values):
        return replace(self, state=self.learns)

    def encode(self, value):
        self.has.append(self.state)
        return 0


@pytest.mark.parametrize(
    "state",
    [
        [
            1,
            (2.5, None),
            {"is": True, (1, 2): {3}},
            frozenset("ab"),
            b"\xff",
            Path("a/b"),
            math.inf,
            "x" * 2000,
        ],
        Counter("abb"),
        np.float32(0.1),
        np.arange(6, dtype=np.float16).reshape(2, 3).T,
        np.array(["a", "bcd"]),
        np.array([None, "a"]),
        np.zeros((0, 2)),
        np.array(3),
        torch.tensor([0.1, 2], dtype=torch.bfloat16),
    ],
    ids=lambda state: type(state).__name__,
)
def test_fitted_state_comes_back_with_its_types(state, tmp_path, monkeypatch):
    monkeypatch.setattr(Keeps, "learns", state)
    blocks.load(saved(alone(Keeps, [1]), tmp_path), functions={"Keeps": Keeps}).test_dl([1])
    restored = Keeps.has[-1]
    assert restored is not state and type(restored) is type(state)
    assert restored == state if type(state) in (list, Counter) else repr(restored) == repr(state)


def test_state_that_cannot_be_saved_is_refused_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(Keeps, "learns", [object()])
    with pytest.raises(DataError, match="Keeps.state holds .* cannot be saved"):
        saved(alone(Keeps, [1]), tmp_path)


def test_attributes_that_fit_sets_on_a_plain_class_are_saved_and_stay_out_of_the_declaration(tmp_path):
    class Centred(Block):
        def __init__(self):
            self.seen = []

        def fit(self, values):
            self.seen += values
            self.count = len(self.seen)
            return self

        def encode(self, value):
            return value - sum(self.seen) / self.count

    declared = Centred()
    first, _ = alone(declared, [1, 3]), alone(declared, [10, 30])
    loaded = blocks.load(saved(first, tmp_path), functions={"Centred": Centred})
    assert [each.test_dl([5]).one_batch()[0].item() for each in (first, loaded)] == [3, 3]


def test_an_argument_that_is_not_plain_stays_out_of_the_file_and_asks_for_the_block(tmp_path):
    @dataclass(frozen=True)
    class LookUp(Block):
        table: dict = field(default_factory=dict, repr=False)
        largest: int = 1

        def fit(self, values):
            return replace(self, largest=max(self.table[value] for value in values))

        def encode(self, value):
            return self.table[value] / self.largest

    table = {"private": 4, "b": 1}
    file = saved(alone(LookUp(table), list(table)), tmp_path)
    assert "private" not in file.read_text()
    with pytest.raises(DataError, match="does not hold its 'table'. Pass the block as it was declared"):
        blocks.load(file, functions={"LookUp": LookUp})
    loaded = blocks.load(file, functions={"LookUp": LookUp(table)})
    assert loaded.test_dl(["b"]).one_batch()[0].item() == 0.25


def test_a_mapping_such_as_a_tokenizers_is_a_dict_and_its_mask_hides_the_padding():
    block = gives(lambda ids: UserDict(input_ids=ids, attention_mask=[1] * len(ids)), pad_value=1)
    assert epoch(alone(block, [[5, 6], [7]]).train) == [
        {"input_ids": [[5, 6], [7, 1]], "attention_mask": [[1, 1], [1, 0]]}
    ]


@pytest.mark.parametrize(("value", "dtype"), [(np.uint64(2**63), "int64"), (np.float64(-1e39), "float32")])
@pytest.mark.parametrize("form", [lambda value: value, lambda value: {"own": np.array([value])}])
@pytest.mark.parametrize("verify", [True, False])
def test_a_value_that_would_overflow_is_refused(value, dtype, form, verify):
    with pytest.raises(DataError, match=f"overflows {dtype}"):
        alone(gives(lambda row: form(value * (row == 1))), list(range(40)), verify=verify).one_batch()


def test_large_values_are_kept_or_rounded_as_in_an_array_block():
    for values in (np.array([2**63 - 1, 0], np.uint64), np.array([1700000001.0, 3e38])):
        (own,), (built_in,) = (alone(block, values).one_batch() for block in (Block, blocks.ArrayBlock))
        assert torch.equal(own, built_in)
