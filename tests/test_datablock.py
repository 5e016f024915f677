import numpy as np
import pandas as pd
import pytest
import torch

from blocks import (
    ArrayBlock,
    Block,
    CategoryBlock,
    ColReader,
    ColSplitter,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    Normalize,
    RandomResizedCrop,
    RandomSplitter,
    RegressionBlock,
    Resize,
    TabularDataLoaders,
    TransformBlock,
    get_image_files,
    parent_label,
)
from tests.making import noise, same_batches, twice, write_photos

PAIRS = [(number, "ab"[number % 2]) for number in range(20)]
NUMBERS = DataBlock((ArrayBlock, CategoryBlock))


@pytest.fixture
def photos(tmp_path):
    declared = DataBlock(
        (ImageBlock, CategoryBlock),
        get_items=get_image_files,
        get_y=parent_label,
        item_tfms=RandomResizedCrop(16),
        batch_tfms=Normalize(),
    )
    return declared.dataloaders(write_photos(tmp_path, 20), bs=4, seed=0)


def column(loader, member=0):
    return torch.cat([batch[member] for batch in loader]).tolist()


def test_a_batch_is_a_plain_tuple_of_plain_tensors(photos):
    batch = photos.one_batch()
    assert type(batch) is tuple
    assert [(type(each), each.dtype, each.shape) for each in batch] == [
        (torch.Tensor, torch.float32, (4, 3, 16, 16)),
        (torch.Tensor, torch.int64, (4,)),
    ]
    assert (photos.vocab, photos.c, photos.n_inp, photos.vocabs[0], photos.test) == (
        ["cat", "dog"],
        2,
        1,
        None,
        None,
    )


def test_an_epoch_holds_each_training_row_once_in_a_new_order():
    dls = NUMBERS.dataloaders(PAIRS, bs=5, drop_last=False)
    first, second = column(dls.train), column(dls.train)
    assert sorted(first) == sorted(second) == sorted(dls.train.indices)
    assert first != second
    assert column(dls.valid) == dls.valid.indices == [number for number, _ in dls.valid_ds.items]


def test_the_short_batch_is_dropped_from_training_unless_it_is_the_only_one():
    assert [len(x) for x, _ in NUMBERS.dataloaders(PAIRS, bs=5).train] == [5, 5, 5]
    assert [len(x) for x, _ in NUMBERS.dataloaders(PAIRS, bs=5, shuffle=False).train] == [5, 5, 5, 1]
    assert [len(x) for x, _ in NUMBERS.dataloaders(PAIRS).train] == [16]
    assert [len(x) for x, _ in NUMBERS.dataloaders(PAIRS, batch_size=2, val_bs=3).valid] == [3, 1]


def test_one_batch_moves_nothing_and_a_broken_pass_ends_its_epoch():
    broken, whole = (NUMBERS.dataloaders(PAIRS, bs=4, seed=1) for _ in range(2))
    assert same_batches([broken.one_batch()], [next(iter(broken.train))])
    list(whole.train)
    assert same_batches(broken.train, whole.train)


def test_with_no_seed_the_order_follows_torchs():
    def order(seed):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            return column(NUMBERS.dataloaders(PAIRS).train)

    assert order(1) == order(1) != order(2)


def test_the_getter_gets_the_whole_tuple():
    declared = DataBlock((ArrayBlock, RegressionBlock), get_x=sum, get_y=lambda item: item[2], splitter=twice)
    x, y = declared.dataloaders([(1, 2, 3), (4, 5, 6)]).one_batch()
    assert (x.tolist(), y.tolist()) == ([6], [3.0])


def test_a_row_getter_sees_an_id_as_an_id_beside_a_float_column():
    frame = pd.DataFrame({"id": [5, 5], "score": [0.5, 1.5]}, index=[9, 4])
    declared = DataBlock(
        (ArrayBlock, CategoryBlock),
        get_x=ColReader("score"),
        get_y=lambda row: f"{row['id']}.png",
        splitter=twice,
    )
    assert declared.dataloaders(frame).vocab == ["5.png"]


def test_several_inputs_and_a_chain_of_getters():
    blocks = (ArrayBlock, ArrayBlock, RegressionBlock)
    dls = DataBlock(blocks, get_x=[len, int], get_y=[float, np.sqrt], splitter=twice).dataloaders(["16", "9"])
    assert ([each.tolist() for each in dls.one_batch()], dls.n_inp) == ([[2], [16], [4.0]], 2)


def test_new_keeps_what_is_omitted():
    declared = DataBlock((ImageBlock, CategoryBlock), item_tfms=Resize(8), batch_tfms=Normalize(0, 0.5))
    items = [(np.full((9, 9), 255, np.uint8), "a")] * 5
    assert torch.allclose(
        declared.new(Resize(4)).dataloaders(items).one_batch()[0], torch.full((4, 3, 4, 4), 2.0)
    )
    assert torch.equal(declared.new(batch_tfms=[]).dataloaders(items).one_batch()[0], torch.ones(4, 3, 8, 8))
    with pytest.raises(DataError, match="Nothing fixes"):
        declared.new(item_tfms=[])


def test_datasets_give_single_samples():
    sets = NUMBERS.datasets(PAIRS)
    assert (len(sets), len(sets.train), len(sets.valid), sets.vocab) == (20, 16, 4, ["a", "b"])
    assert [each.item() for each in sets[-1]] == [19, 1]
    assert [x.item() for x, _ in sets.valid] == [number for number, _ in sets.valid.items]


class Counting:
    def __init__(self, remap=int):
        self.targets, self.reads, self.remap = [number % 3 for number in range(90)], 0, remap

    def __len__(self):
        return 90

    def __getitem__(self, index):
        self.reads += 1
        return noise(9, 7 + index % 3), self.remap(self.targets[index])


def test_a_data_sets_targets_are_used_only_where_they_agree_with_the_getter():
    declared = DataBlock((ImageBlock(4), CategoryBlock))
    plain, remapped = Counting(), Counting(lambda label: 7 if label == 1 else label)
    assert declared.dataloaders(torch.utils.data.Subset(plain, range(1, 90))).vocab == [0, 1, 2]
    assert plain.reads < 15
    assert declared.dataloaders(remapped).vocab == [0, 2, 7]


def test_a_test_loader_prepares_new_items_as_validation_does(photos):
    assert same_batches(photos.test_dl(photos.valid_ds.items, with_labels=True), photos.valid)
    assert same_batches(photos.test_dl(photos.valid_ds.items), [batch[:1] for batch in photos.valid])
    assert [len(x) for (x,) in photos.test_dl(photos.train_ds.items[:7], bs=3)] == [3, 3, 1]
    assert len(photos.test_dl(photos.train_ds.items[0].parent).items) == 10
    assert photos.test_dl([noise(30, 20)]).one_batch()[0].shape == (1, 3, 16, 16)


def test_an_augmented_test_loader_draws_anew_on_each_pass_in_order(photos):
    loader = photos.test_dl(photos.valid_ds.items, with_labels=True, augment=True)
    (first, labels), (second, same_labels) = *loader, *loader
    assert labels.tolist() == same_labels.tolist() == column(photos.valid, 1)
    assert (first != second).any(dim=(1, 2, 3)).all()


def test_a_test_loader_takes_rows_or_bare_inputs():
    frame = pd.DataFrame({"x": range(10), "y": list("ab") * 5})
    from_table = DataBlock(
        (ArrayBlock, CategoryBlock), get_x=ColReader("x"), get_y=ColReader("y")
    ).dataloaders(frame)
    from_columns = DataBlock.from_columns((ArrayBlock, CategoryBlock)).dataloaders((frame.x, frame.y))
    for items in (pd.DataFrame({"x": [7, 3]}), [{"x": 7}, {"x": 3}], [7, 3], np.array([7, 3])):
        assert column(from_table.test_dl(items)) == [7, 3]
    for items in ([(7, "a"), (3, "b")], [7, 3], np.array([7, 3])):
        assert column(from_columns.test_dl(items)) == [7, 3]
    assert column(from_columns.test_dl(([7, 3], ["b", "a"]), with_labels=True), 1) == [1, 0]
    assert column(from_table.test_dl(["7", "3"], get_x=int)) == [7, 3]


def test_a_test_split_with_blank_labels_holds_inputs_only():
    frame = pd.DataFrame(
        {
            "x": range(6),
            "y": ["a", "b", "a", "b", None, None],
            "part": ["train", "train", "valid", "valid", "test", "test"],
        }
    )
    declared = DataBlock(
        (ArrayBlock, CategoryBlock), get_x=ColReader("x"), get_y=ColReader("y"), splitter=ColSplitter("part")
    )
    dls = declared.dataloaders(frame)
    assert [[each.tolist() for each in batch] for batch in dls.test] == [[[4, 5]]]
    assert (dls.vocab, dls.test.indices, dls.test.decode_preds(torch.tensor([[0.0, 1], [1, 0]]))) == (
        ["a", "b"],
        [4, 5],
        ["b", "a"],
    )


def test_no_validation_rows_is_an_empty_loader():
    dls = DataBlock((ArrayBlock, CategoryBlock), splitter=RandomSplitter(0)).dataloaders(PAIRS)
    assert (len(dls.valid), list(dls.valid)) == (0, [])
    with pytest.raises(DataError, match="no rows"):
        dls.valid.one_batch()


def test_to_moves_every_loader():
    dls = NUMBERS.dataloaders(PAIRS).to("meta")
    assert {each.device.type for loader in dls for each in loader.one_batch()} == {"meta"}


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        (([], list(range(20))), "no training rows"),
        ((list(range(11)), list(range(10, 20))), "row 10: in train and valid"),
        (([0, 20], [1]), "run from 0 to 19"),
        (([True] * 20, [False] * 20), "MaskSplitter"),
        (list(range(20)), "two or three lists"),
    ],
)
def test_bad_splits_are_refused(splits, message):
    with pytest.raises(DataError, match=message):
        DataBlock((ArrayBlock, CategoryBlock), splitter=lambda items: splits).dataloaders(PAIRS)


def test_a_file_of_new_rows_is_read_as_the_training_file_was(tmp_path):
    (tmp_path / "train.csv").write_text("größe;y\n" + "1,5;a\n2,5;b\n" * 5, encoding="cp1252")
    (tmp_path / "new.csv").write_text("größe;y\n7,25;a\n", encoding="cp1252")
    dls = TabularDataLoaders.from_csv(
        tmp_path / "train.csv", y_names="y", procs=[], decimal=",", encoding="cp1252"
    )
    assert column(dls.test_dl(tmp_path / "new.csv"), 1) == [[7.25]]


def test_items_in_no_split_are_warned_of_and_not_read():
    with pytest.warns(DataWarning, match="1 of 5 items are in no split"):
        dls = DataBlock((ArrayBlock, CategoryBlock), splitter=lambda items: ([3, 0], [1, 2])).dataloaders(
            [*PAIRS[:4], (None, None)]
        )
    assert (dls.train.indices, column(dls.valid)) == ([3, 0], [1, 2])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DataBlock((ArrayBlock, float)), "not a block"),
        (lambda: DataBlock(get_y="label"), r"ColReader\('label'\)"),
        (lambda: DataBlock(get_x=abs, getters=[abs, abs]), "Drop one"),
        (lambda: DataBlock((ArrayBlock,) * 3, get_x=abs), "1 getter for 2 input blocks"),
        (lambda: DataBlock(n_inp=3), "at most 2"),
        (lambda: DataBlock(splitter=0.2), r"RandomSplitter\(0.2\)"),
        (lambda: DataBlock(get_items=["a.jpg"]), "without calling it"),
        (lambda: NUMBERS.dataloaders("photos"), "get_items="),
        (lambda: NUMBERS.dataloaders("labels.csv"), "from_csv"),
        (lambda: NUMBERS.dataloaders([]), "empty"),
        (lambda: NUMBERS.dataloaders(set(PAIRS)), "no positions"),
        (lambda: NUMBERS.dataloaders(PAIRS, 32), "bs=32"),
        (lambda: NUMBERS.dataloaders([(1, 2, 3)] * 9), "3 members, but there are 2 blocks"),
        (lambda: NUMBERS.dataloaders(pd.DataFrame({"a": [1], "b": [1], "c": [1]})), "ColReader"),
        (lambda: DataBlock.from_columns().dataloaders(([1, 2], [1])), "different lengths: 2, 1"),
        (lambda: NUMBERS.dataloaders(PAIRS).test_dl("cat.jpg"), r"test_dl\(\['cat.jpg'\]\)"),
        (lambda: NUMBERS.dataloaders(PAIRS).test_dl([1], shuffle=True), "ordered"),
    ],
)
def test_mistakes_name_their_fix(mistake, message):
    with pytest.raises(DataError, match=message):
        mistake()


def test_faults_of_different_blocks_are_reported_in_one_run(tmp_path):
    items = [(file, "a") for file in sorted(write_photos(tmp_path).glob("*/*"))]
    items[2], items[7] = (tmp_path / "gone.jpg", "a"), (items[7][0], None)
    with pytest.raises(DataError, match=r"(?s)ImageBlock: 1 of 12.*gone.jpg.*CategoryBlock: 1 of 11.*row 7"):
        DataBlock((ImageBlock(8), CategoryBlock)).dataloaders(items)


def test_a_getters_own_error_arrives_as_itself_with_the_row():
    with pytest.raises(KeyError) as caught:
        DataBlock((ArrayBlock, CategoryBlock), get_y={0: "a", 1: "b"}.__getitem__).dataloaders(
            [0, 1, 0, 2, 1]
        )
    assert "row 3" in caught.value.__notes__[0]


def test_a_functions_column_has_one_dtype_whatever_its_batches_hold():
    declared = DataBlock(
        (TransformBlock([str.strip, lambda text: float(text) if "." in text else int(text)]),),
        splitter=RandomSplitter(0),
    )
    batches = list(declared.dataloaders([" 1", "2", "2.5"], bs=1, shuffle=False).train)
    assert {x.dtype for (x,) in batches} == {torch.float32}
    assert sorted(x.item() for (x,) in batches) == [1, 2, 2.5]


def test_ragged_samples_are_refused_unless_the_block_pads():
    class Runs(Block):
        pad_value = -1

        def encode(self, value):
            return np.arange(value)

        def decode(self, sample):
            return int((sample >= 0).sum())

    with pytest.raises(DataError, match=r"(?s)shape \(2\), as row 0 is.*row 2: has shape \(3\)"):
        DataBlock(TransformBlock(np.arange), splitter=twice).dataloaders([2, 2, 3, 2])
    dls = DataBlock(Runs, splitter=twice).dataloaders([1, 3] * 2, shuffle=False)
    assert dls.one_batch()[0].tolist() == [[0, -1, -1], [0, 1, 2]]
    assert dls.decode_batch(dls.one_batch()) == [(1,), (3,)]


class Random:
    def __init__(self, paired):
        self.paired = paired

    def __len__(self):
        return 20

    def __getitem__(self, index):
        values = np.random.rand(3)
        return values, values.sum() if self.paired else index


def test_a_data_set_that_draws_its_input_gives_new_values_each_epoch():
    dls = DataBlock((ArrayBlock, RegressionBlock)).dataloaders(Random(paired=False))
    assert len({tuple(row) for row in column(dls.train) + column(dls.train)}) == 32


def test_a_data_set_that_draws_input_and_target_together_is_refused():
    with pytest.raises(DataError, match="would not match"):
        DataBlock((ArrayBlock, RegressionBlock)).dataloaders(Random(paired=True))


def test_a_random_value_that_its_block_would_read_once_is_refused_until_it_is_drawn():
    declared, source = DataBlock((RegressionBlock, ArrayBlock)), Random(paired=False)
    with pytest.raises(DataError, match="reads them once"):
        declared.dataloaders(source)
    assert len(declared.dataloaders([source[row] for row in range(len(source))]).train_ds) == 16


def test_the_first_item_of_a_data_set_can_be_skipped():
    class Broken(Counting):
        def __getitem__(self, index):
            return super().__getitem__(index) if index else 1 / 0

    with pytest.warns(DataWarning, match="ZeroDivisionError"):
        dls = DataBlock((ImageBlock(4), CategoryBlock)).dataloaders(Broken(), on_error="skip")
    assert [each.index for each in dls.skipped] == [0]


def test_new_rows_that_are_lists_go_through_the_getters():
    rows = [[np.array([10.0 * number]), "ab"[number % 2]] for number in range(10)]
    dls = DataBlock((ArrayBlock, CategoryBlock), get_x=lambda row: row[0] / 10).dataloaders(rows)
    assert column(dls.test_dl(rows[:3])) == column(dls.test_dl(rows[:3], with_labels=True)) == [[0], [1], [2]]


def test_a_column_that_no_getter_named_is_found_by_its_name_in_new_rows():
    dls = NUMBERS.dataloaders(pd.DataFrame(PAIRS, columns=["x", "y"]))
    assert column(dls.test_dl(pd.DataFrame({"id": [100], "x": [7]}))) == [7]


@pytest.mark.parametrize("first", ["label", "id"])
def test_columns_do_not_go_to_the_blocks_in_an_order_that_their_names_deny(first):
    table = pd.DataFrame({first: np.arange(20) % 2, "height": np.arange(20) % 3})
    with pytest.raises(DataError, match=r"get_x=ColReader\('height'\)"):
        NUMBERS.dataloaders(table)
    named = DataBlock((ArrayBlock, CategoryBlock), get_x=ColReader("height"), get_y=ColReader(first))
    assert named.dataloaders(table).vocab == [0, 1]
