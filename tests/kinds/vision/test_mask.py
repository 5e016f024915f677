import numpy as np
import pytest
import torch
from PIL import Image

from blocks import CropPad, DataBlock, DataError, DataWarning, ImageBlock, ItemGetter, MaskBlock, Resize
from tests.annotated import HEIGHT, IN_ORDER, WIDTH, picture, write
from tests.pictures import encoded, packed_tiff, tiff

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
        (np.roll(halves(0, 90), 3), MaskBlock, "jpg", "JPEG.*mapping="),
        (np.roll(halves(0, 255), 3), MaskBlock(ignore_index=255), "jpg", "JPEG.*mapping="),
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


def test_without_codes_the_masks_give_the_number_of_classes(load):
    assert load([halves(0, 3), halves(255, 6)], MaskBlock(ignore_index=255)).c == 7
    assert load([halves(0, 255, np.uint16), halves(254, 300, np.uint16)]).c == 301


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("mask", "words", "settled", "ids"),
    [
        (halves(0, 255), r"mapping=\{0: 0, 255: 1\}", {"mapping": {0: 0, 255: 1}}, [0, 1]),
        (halves(0, 65535, np.uint16), r"mapping=\{0: 0, 65535: 1\}", {"mapping": {0: 0, 65535: 1}}, [0, 1]),
        (halves(128, 255), r"mapping=\{0: 0, 128: 1, 255: 2\}", {"mapping": {0: 0, 128: 1, 255: 2}}, [1, 2]),
        (paletted(4, 255), "ignore_index=255", {"ignore_index": 255}, [4, 255]),
        (halves(4, 255), r"codes=range\(256\)", {"codes": range(256)}, [4, 255]),
    ],
)
def test_white_is_no_class_id_until_an_argument_says_what_it_is(load, mask, words, settled, ids, verify):
    with pytest.raises(DataError, match=words):
        load([mask], verify=verify).one_batch()
    assert load([mask], MaskBlock(**settled), verify=verify).one_batch()[1].unique().tolist() == ids


def test_new_masks_may_not_bring_white_where_training_had_ids(load):
    dls = load([halves(0, 1)])
    with pytest.raises(DataError, match="mapping="):
        dls.test_dl([(dls.train_ds.items[0][0], halves(0, 255))], with_labels=True)


def loaded(mask, image=None, size=(2, 4), **arguments):
    block = DataBlock((ImageBlock(size), MaskBlock(**arguments)), splitter=lambda items: ([0], []))
    rows = [(np.zeros(size, np.uint8) if image is None else image, mask)]
    return block.dataloaders(rows, **IN_ORDER).one_batch()[1][0].tolist()


def test_grey_photos_given_as_masks_are_refused_unless_codes_are_given():
    photo, shape = np.arange(100, dtype=np.uint8).reshape(10, 10), np.eye(10, dtype=np.uint8)
    with pytest.raises(DataError, match=r"swapped.*codes=range\(100\)"):
        loaded(photo, shape, (10, 10))
    assert loaded(photo, shape, (10, 10), codes=range(100)) == photo.tolist()


IDS = np.array([[0, 1, 2, 3], [3, 0, 0, 1]])


@pytest.mark.parametrize(
    "file",
    [
        *(b"P5 4 2 %d\n" % most + IDS.astype("u1").tobytes() for most in (3, 7, 200, 255)),
        *(b"P5 4 2 %d\n" % most + IDS.astype(">u2").tobytes() for most in (256, 1000, 65535)),
        b"P2\n# classes\n4 2\n5\n0 1 2 3\n3 0 0 1\n",
        b"P2 4 2 999\n0 1 2 3 3 0 0 1\n",
        b"P6 4 2 3\n" + IDS.astype("u1").repeat(3).tobytes(),
        *(packed_tiff(IDS, bits, photometric) for bits in (2, 4, 8, 12, 16) for photometric in (0, 1)),
    ],
)
def test_a_mask_gives_its_stored_ids_whatever_grey_they_are_shown_as(file):
    assert loaded(file) == IDS.tolist()


@pytest.mark.parametrize(
    "save",
    [
        tiff,
        lambda bools: tiff(bools, photometric="minisblack", compression="zlib"),
        lambda bools: packed_tiff(bools.astype(int), 1, photometric=0),
        lambda bools: encoded(bools, "TIFF", compression="group4"),
        lambda bools: encoded(bools, "PPM"),
    ],
)
def test_a_mask_of_bools_comes_back_as_it_was_saved(save):
    assert loaded(save(IDS == 3)) == (IDS == 3).tolist()


def test_an_id_past_the_limit_is_refused_with_the_limit():
    assert loaded(IDS + 2**24 - 3) == (IDS + 2**24 - 3).tolist()
    with pytest.raises(DataError, match="limit of 16,777,216: 16777217"):
        loaded(IDS + 2**24 - 2)


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\r\nsky:0,0,0::\r\nroad:128,64,128:lane,kerb:\r\n",
        "sky:::\nroad:1,2,3::",
        "# the classes of the town set\n\nsky\nroad\n",
        "__ignore__\nsky\nroad\n",
    ],
)
def test_what_tools_write_around_the_names_is_no_class(tmp_path, text):
    assert MaskBlock(write(tmp_path / "labelmap.txt", text)).codes == CODES


@pytest.mark.parametrize(
    "text",
    ["name,r,g,b\nsky,0,0,0\nroad,9,9,9", "id;name\n0;sky\n1;road", "Class\nsky\nroad", "1 sky\n2 road"],
)
def test_a_file_whose_lines_would_get_the_wrong_ids_is_refused(tmp_path, text):
    with pytest.raises(DataError, match=r"classes.txt.*codes=\["):
        MaskBlock(write(tmp_path / "classes.txt", text))


@pytest.mark.parametrize(
    "names",
    [
        ["#", "#1", "b"],
        ["0 sky", "1 road"],
        ["none", "type 1", "type 2"],
        ["none", "30 zone", "50 zone"],
        ["3", "5"],
    ],
)
def test_odd_names_in_a_file_are_kept(tmp_path, names):
    assert list(MaskBlock(write(tmp_path / "codes.txt", "\n".join(names))).codes) == list(
        MaskBlock(names).codes
    )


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
    for preds in (ids, logits, [{"out": logits}], logits[:, :, ::2, ::2]):
        assert loader.decode_preds(preds)[0].tolist() == mask.tolist()
    assert loader.decode_preds(logits[:, 1:] * 8 - 4, logits=True)[0].tolist() == mask.tolist()
    with pytest.raises(DataError, match="logits"):
        loader.decode_preds(torch.zeros(1, 5, 40, 40))


def test_what_a_crop_hid_from_the_model_is_ignored_in_its_prediction(load):
    dls = load([halves(0, 1)], MaskBlock(CODES, ignore_index=255), CropPad(HEIGHT))
    loader = dls.test_dl(list(dls.train_ds.items), with_labels=True)
    (mask,) = loader.decode_preds(torch.ones(1, HEIGHT, HEIGHT, dtype=torch.int64))
    assert mask.tolist() == [[255] * 20 + [1] * 40 + [255] * 20] * HEIGHT


@pytest.mark.parametrize("greys", [(0, 128), (0, 254), (38, 75)])
def test_greys_that_lie_far_apart_are_not_taken_for_ids(load, greys):
    with pytest.raises(DataError, match=rf"mapping=.*codes=range\({greys[1] + 1}\)"):
        load([halves(*greys)])
    assert load([halves(*greys)], MaskBlock(mapping={greys[0]: 0, greys[1]: 1})).c == 2
    kept = load([halves(*greys)], MaskBlock(range(greys[1] + 1)))
    assert tuple(kept.one_batch()[1].unique().tolist()) == greys


def test_a_few_ids_out_of_many_load_as_they_are(load):
    assert load([halves(0, 7), halves(26, 150)]).c == 151


def test_a_jpeg_mask_needs_a_mapping_even_if_its_changed_values_are_among_the_codes(load):
    with pytest.raises(DataError, match=r"JPEG.*mapping="):
        load([np.roll(halves(0, 5), 3)], MaskBlock(range(10)), suffix="jpg")
