import numpy as np
import pandas as pd
import pytest
import torch

from blocks import (
    BBoxBlock,
    BBoxLblBlock,
    CropPad,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    ItemGetter,
    Resize,
    TextBlock,
    to_torchvision,
)
from tests.annotated import CAT, HEIGHT, IN_ORDER, WIDTH, everything, objects_of, picture

IMAGE = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
BOX = [8, 4, 24, 12]
TWO = [([BOX, [40, 20, 60, 36]], ["cat", "dog"]), ([], [])]


def load(rows, boxes=BBoxBlock, labels=BBoxLblBlock, item_tfms=None, **options):
    block = DataBlock(
        (ImageBlock, boxes, labels),
        get_x=ItemGetter(0),
        get_y=[ItemGetter(1), ItemGetter(2)],
        n_inp=1,
        splitter=lambda items: (range(len(items)), []),
        item_tfms=item_tfms or Resize(16, method="squish"),
    )
    return block.dataloaders([(IMAGE, *row) for row in rows], **IN_ORDER, **options)


@pytest.mark.parametrize(
    ("block", "boxes"),
    [
        (BBoxBlock(), BOX),
        (BBoxBlock(), torch.tensor([BOX])),
        (BBoxBlock("xywh"), np.array([[8, 4, 16, 8]], np.uint8)),
        (BBoxBlock("cxcywh", normalized=True), [[0.2, 0.2, 0.2, 0.2]]),
    ],
)
def test_every_format_gives_the_same_box(block, boxes):
    dls = load([(boxes, "cat")], block)
    assert objects_of(dls, dls.train) == [CAT]


def test_the_callers_boxes_are_left_as_they_were():
    boxes = np.array([[8.0, 4, 16, 8]])
    load([(boxes, ["cat"])], BBoxBlock("xywh")).one_batch()
    assert boxes.tolist() == [[8, 4, 16, 8]]


def test_an_image_with_no_boxes_is_all_padding_in_the_same_dtypes():
    for _, boxes, labels in (load(TWO).one_batch(), list(load(TWO, bs=1).train)[1]):
        assert (boxes.dtype, labels.dtype) == (torch.float32, torch.int64)
        assert boxes.shape == (*labels.shape, 4)
        assert not boxes[-1].any()
        assert not labels[-1].any()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([([[30, 20, 10, 8]], ["cat"])], 'format="xywh"'),
        ([([[0.1, 0.1, 0.5, 0.5]], ["cat"])], "normalized=True"),
        ([([[70, 4, 120, 12]], ["cat"])], r"(?s)outside.*80 x 40.*clip=True"),
        ([([BOX], ["cat"]), ([BOX, BOX], ["cat"])], "row 1: 2 boxes and 1 label"),
        ([([BOX], [None])], "blank"),
        ([([BOX], [BOX])], "a list"),
        ([(str([BOX]), ["cat"])], "json.loads"),
        ([([BOX], ["#na#"])], "not in the vocabulary"),
        ([([[1, 2, 3]], ["cat"])], "four numbers"),
        ([([[1, 2, float("nan"), 4]], ["cat"])], "missing or infinite"),
    ],
)
def test_mistakes_are_refused_with_their_fix(rows, message):
    with pytest.raises(DataError, match=message):
        load(rows)


def test_skipping_rows_cannot_hide_a_wrong_format():
    rows = [([[30, 20, 10, 8]], ["cat"])] * 3 + [([[2, 2, 10, 8]], ["cat"])]
    with pytest.raises(DataError, match="xywh"):
        load(rows, on_error="skip")


def test_pixels_given_as_fractions_are_refused():
    with pytest.raises(DataError, match="normalized=True"):
        load([([BOX], ["cat"])], BBoxBlock(normalized=True))


@pytest.mark.parametrize(
    ("block", "box"), [(BBoxBlock, [70, 0, 81, 12]), (BBoxBlock(normalized=True), [0.875, -0.04, 1, 0.3])]
)
def test_a_box_that_overhangs_a_little_is_cut(block, box):
    dls = load([([box], ["cat"])], block)
    assert objects_of(dls, dls.train) == [[("cat", [70, 0, 80, 12])]]


def test_a_box_is_cut_if_it_was_rounded_or_on_request():
    for block, box in ((BBoxBlock, [70, -0.01, 80.5, 12]), (BBoxBlock(clip=True), [70, -30, 120, 12])):
        dls = load([([box], ["cat"])], block)
        assert objects_of(dls, dls.train) == [[("cat", [70, 0, 80, 12])]]


def test_a_zero_area_box_is_dropped_with_its_label_and_a_warning():
    with pytest.warns(DataWarning, match="1 box of zero area"):
        dls = load([([[5, 5, 5, 9], BOX], ["dog", "cat"]), ([BOX], ["dog"])])
    assert objects_of(dls, dls.train) == [CAT, [("dog", BOX)]]


def test_a_box_cropped_out_of_view_is_dropped_with_its_label():
    dls = load([([[0, 0, 8, 8], [36, 16, 44, 24]], ["ant", "cat"])], item_tfms=CropPad(20))
    _, boxes, labels = dls.decode_batch(next(iter(dls.test_dl(list(dls.train_ds.items), with_labels=True))))[
        0
    ]
    assert labels == ["cat"]
    torch.testing.assert_close(boxes, torch.tensor([[6.0, 6, 14, 14]]))


def test_vocabulary_starts_with_padding_and_keeps_a_given_order():
    assert load([([BOX] * 3, [10, 0, 2])]).vocab == ["#na#", 0, 2, 10]
    for given in (["dog", "cat"], ["#na#", "dog", "cat"]):
        assert load(TWO, labels=BBoxLblBlock(given)).one_batch()[2].tolist() == [[2, 1], [0, 0]]
    with pytest.raises(DataError, match=r"(?s)row 0: 'dog'.*'dogs'"):
        load(TWO, labels=BBoxLblBlock(["cat", "dogs"]))


@pytest.mark.parametrize("blocks", [(BBoxBlock, ImageBlock(8)), (ImageBlock(8), BBoxLblBlock)])
def test_a_block_without_its_partner_is_refused(blocks):
    with pytest.raises(DataError, match="before it"):
        DataBlock(blocks)


def test_to_torchvision_gives_pixels_without_padding():
    images, targets = to_torchvision(load(TWO, item_tfms=Resize((20, 40), method="squish")).one_batch())
    assert [image.shape for image in images] == [(3, 20, 40)] * 2
    torch.testing.assert_close(targets[0]["boxes"], torch.tensor(TWO[0][0]) / 2)
    assert targets[0]["labels"].tolist() == [1, 2]
    assert (targets[1]["boxes"].shape, targets[1]["labels"].dtype) == ((0, 4), torch.int64)
    with pytest.raises(DataError, match="batch"):
        to_torchvision((torch.zeros(2, 3, 8, 8), torch.zeros(2)))


@pytest.mark.parametrize("method", ["squish", "pad"])
def test_predictions_in_every_form_return_to_the_original_pixels(method):
    dls = load(TWO, item_tfms=Resize((32, 16), method=method))
    loader = dls.test_dl(list(dls.train_ds.items), with_labels=True, bs=1)
    batches = list(loader)
    dicts = [to_torchvision(batch)[1] for batch in batches]
    padded = [(boxes, labels, labels / 4) for _, boxes, labels in batches]
    for preds in (dicts, dicts[0] + dicts[1], padded):
        first, second = loader.decode_preds(preds)
        torch.testing.assert_close(first["boxes"], torch.tensor(TWO[0][0]).float(), atol=1e-3, rtol=0)
        assert (first["labels"], second["labels"], second["boxes"].shape) == (["cat", "dog"], [], (0, 4))
    assert first["scores"].tolist() == [0.25, 0.5]
    with pytest.raises(DataError, match="predictions for 1 images"):
        loader.decode_preds(dicts[0])


def test_many_boxes_of_zero_area_are_refused():
    with pytest.raises(DataError, match=r"(?s)3 of 4 rows have a box of zero area.*PointBlock"):
        load([([[5, 5, 5, 5]], ["cat"])] * 3 + [([BOX], ["cat"])])


@pytest.mark.parametrize("image", [ImageBlock(16), ImageBlock(16, reader=lambda file: IMAGE)])
def test_an_image_whose_boxes_are_spread_over_rows_is_refused(tmp_path, image):
    file, other = picture(tmp_path / "a.jpg"), [40, 20, 60, 36]
    table = pd.DataFrame({"file": [str(file)] * 2, "box": [BOX, other], "name": ["cat", "dog"]})

    def build(rows, boxes=BBoxBlock, **options):
        block = DataBlock((image, boxes, BBoxLblBlock), n_inp=1, splitter=everything)
        dls = block.dataloaders(rows, **IN_ORDER, **options)
        return objects_of(dls, dls.train)

    with pytest.raises(DataError, match=r"(?s)a\.jpg': 2 rows.*groupby.*repeats=True"):
        build(table, on_error="skip")
    assert build(table.groupby("file", as_index=False).agg(list)) == [[*CAT, ("dog", other)]]
    assert build(table, BBoxBlock(repeats=True)) == [CAT, [("dog", other)]]
    assert build(table.iloc[[0, 0]]) == [CAT, CAT]


def test_an_image_may_have_a_row_for_each_phrase_that_picks_a_box(tmp_path):
    file = picture(tmp_path / "a.jpg")
    rows = [(file, "the left one", [BOX]), (file, "the right one", [[40, 20, 60, 36]])]
    block = DataBlock((ImageBlock(16), TextBlock, BBoxBlock), splitter=everything)
    assert len(block.dataloaders(rows).train_ds) == 2


def test_a_nested_class_label_keeps_its_order_and_its_unused_classes(tmp_path):
    import datasets

    objects = {"bbox": datasets.List(datasets.List(datasets.Value("float32")))}
    objects["category"] = datasets.List(datasets.ClassLabel(names=["zebra", "ant", "cat"]))
    rows = datasets.Dataset.from_dict(
        {"file": [str(picture(tmp_path / "a.jpg"))], "objects": [{"bbox": [BOX], "category": [2]}]},
        datasets.Features({"file": datasets.Value("string"), "objects": objects}),
    )
    dls = DataBlock(
        (ImageBlock(16), BBoxBlock, BBoxLblBlock),
        get_x=lambda row: row["file"],
        get_y=[lambda row: row["objects"]["bbox"], lambda row: row["objects"]["category"]],
        n_inp=1,
        splitter=everything,
    ).dataloaders(rows, **IN_ORDER)
    assert (dls.vocab, objects_of(dls, dls.train)) == (["#na#", "zebra", "ant", "cat"], [CAT])
