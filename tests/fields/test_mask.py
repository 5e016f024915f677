import numpy as np
import pytest
import torch
from PIL import Image

from blocks import CropPad, DataBlock, DataError, DataWarning, ImageBlock, ItemGetter, MaskBlock, Resize
from tests.annotated import HEIGHT, IN_ORDER, WIDTH, picture, write

CODES = ["sky", "road"]
RED, BLUE = (200, 0, 0), (0, 0, 200)


def halves(left, right, dtype=np.uint8):
    return np.array([[left] * (WIDTH // 2) + [right] * (WIDTH // 2)] * HEIGHT, dtype)


def paletted(left, right):
    image = Image.fromarray(halves(left, right))
    image.putpalette([*RED, *BLUE, *[9] * 762])
    return image


@pytest.fixture
def load(tmp_path):
    def build(masks, block=MaskBlock, item_tfms=None, suffix="png", **options):
        rows = []
        for number, mask in enumerate(masks):
            file = tmp_path / f"mask{number}.{suffix}"
            if mask is not None:
                (Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask).save(file)
            rows.append((picture(tmp_path / f"image{number}.png"), file))
        return DataBlock(
            (ImageBlock, block),
            get_x=ItemGetter(0),
            get_y=ItemGetter(1),
            splitter=lambda items: (range(len(items)), []),
            item_tfms=item_tfms or Resize((4, 6), method="squish"),
        ).dataloaders(rows, **IN_ORDER, **options)

    return build


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("mask", "block", "ids"),
    [
        (paletted(1, 7), MaskBlock, (1, 7)),
        (halves(0, 300, np.uint16), MaskBlock, (0, 300)),
        (halves(0, 1, bool), MaskBlock(CODES), (0, 1)),
        (halves((1, 1, 1), (0, 0, 0)), MaskBlock(CODES), (1, 0)),
        (halves(0, 255), MaskBlock(CODES, {255: "road"}), (0, 1)),
        (halves(9, 255), MaskBlock(CODES, {9: 1}, ignore_index=255), (1, 255)),
        (halves(9, 255), MaskBlock(CODES, {9: 1, 255: -100}, ignore_index=-100), (1, -100)),
        (halves(9, 900, np.uint16), MaskBlock(CODES, {9: 1, 900: 0}), (1, 0)),
        (halves(RED, BLUE), MaskBlock(CODES, {RED: 1, BLUE: 0}), (1, 0)),
        (paletted(0, 1), MaskBlock(CODES, {RED: 1, BLUE: 0}), (1, 0)),
    ],
)
def test_masks_give_their_stored_or_mapped_ids_cached_or_not(load, mask, block, ids, verify):
    dls = load([mask], block, verify=verify)
    for _ in range(2):
        ((_, masks),) = dls.train
        assert masks.dtype == torch.int64
        assert masks.tolist() == [[[ids[0]] * 3 + [ids[1]] * 3] * 4]


@pytest.mark.parametrize("ignore_index", [None, 255, -100])
def test_padding_takes_the_ignored_value(load, ignore_index):
    dls = load([halves(1, 1)], MaskBlock(CODES, ignore_index=ignore_index), CropPad(WIDTH, pad_mode="zeros"))
    ids, counts = dls.one_batch()[1].unique(return_counts=True)
    assert dict(zip(ids.tolist(), counts.tolist(), strict=True)) == {1: 3200, ignore_index or 0: 3200}


@pytest.mark.parametrize(
    ("mask", "block", "suffix", "message"),
    [
        (halves(0, 255), MaskBlock(CODES), "png", r"mask0.png.*: 255.*ignore_index=.*mapping="),
        (np.roll(halves(0, 255), 3), MaskBlock(CODES, {0: 0, 255: 1}), "jpg", "JPEG"),
        (halves(RED, BLUE), MaskBlock, "png", r"\(200, 0, 0\).*mapping="),
        (halves(0, 2), MaskBlock(CODES, {1: 0, 2: 1}), "png", "not in `mapping`: 0"),
        (halves(0, 0.5, np.float32), MaskBlock, "tif", "0.5"),
        (halves((0, 0, 0, 0), (0, 0, 0, 255)), MaskBlock, "png", "alpha"),
    ],
)
def test_values_that_are_no_class_are_refused_and_shown(load, mask, block, suffix, message):
    with pytest.raises(DataError, match=f"(?s){message}"):
        load([mask], block, suffix=suffix)


def test_faults_of_every_kind_come_in_one_report_and_can_be_skipped(load):
    masks = [None, halves(0, 1)[:20], halves(0, 5), halves(1, 1)]
    with pytest.raises(DataError) as caught:
        load(masks, MaskBlock(CODES))
    for part in (
        "3 of 4",
        "mask0.png does not exist",
        "mask1.png is 80 x 20",
        "image1.png",
        "80 x 40",
        "mask2.png",
    ):
        assert part in str(caught.value)
    with pytest.warns(DataWarning):
        dls = load(masks, MaskBlock(CODES), on_error="skip")
    assert dls.one_batch()[1].unique().tolist() == [1]
    assert len(dls.skipped) == 3


@pytest.mark.parametrize(
    ("mask", "message"), [(halves(0, 5), "mask0.png"), (halves(0, 1)[:20], "80 x 20|size")]
)
def test_unverified_masks_are_still_refused_when_loaded(load, mask, message):
    dls = load([mask], MaskBlock(CODES), verify=False)
    with pytest.raises(DataError, match=message):
        dls.one_batch()


def test_without_codes_the_masks_give_the_number_of_classes_and_255_is_doubted(load):
    assert load([halves(0, 3), halves(255, 6)], MaskBlock(ignore_index=255)).c == 7
    with pytest.warns(DataWarning, match="mapping="):
        load([halves(0, 255)])


def test_codes_come_from_an_array_or_a_file(load, tmp_path):
    for codes in (np.array(CODES), write(tmp_path / "codes.txt", "\ufeffsky\r\nroad\r\n\r\n")):
        assert load([halves(0, 1)], MaskBlock(codes)).vocab == CODES


@pytest.mark.parametrize(
    "arguments",
    [
        {"codes": ["a", "a"]},
        {"mapping": {255: 2}, "codes": CODES},
        {"mapping": {255: "car"}, "codes": CODES},
        {"mapping": {0: 0, RED: 1}},
        {"mapping": {"255": 1}},
        {"ignore_index": "void"},
    ],
)
def test_faulty_arguments_are_refused_at_once(arguments):
    with pytest.raises(DataError, match=next(iter(arguments))):
        MaskBlock(**arguments)


def test_predictions_return_to_the_original_pixels(load):
    mask = halves(0, 1)
    mask[:8] = 1
    dls = load([mask], MaskBlock(CODES), Resize(40, method="pad"))
    loader = dls.test_dl(list(dls.train_ds.items), with_labels=True)
    ((_, ids),) = loader
    logits = torch.stack([1.0 - ids, ids.float()], dim=1)
    for preds in (ids, logits, [{"out": logits}], logits[:, :, ::2, ::2], logits[:, 1:] * 8 - 4):
        assert loader.decode_preds(preds)[0].tolist() == mask.tolist()
    with pytest.raises(DataError, match="logits"):
        loader.decode_preds(torch.zeros(1, 5, 40, 40))


def test_what_a_crop_hid_from_the_model_is_ignored_in_its_prediction(load):
    dls = load([halves(0, 1)], MaskBlock(CODES, ignore_index=255), CropPad(HEIGHT))
    loader = dls.test_dl(list(dls.train_ds.items), with_labels=True)
    (mask,) = loader.decode_preds(torch.ones(1, HEIGHT, HEIGHT, dtype=torch.int64))
    assert mask.tolist() == [[255] * 20 + [1] * 40 + [255] * 20] * HEIGHT
