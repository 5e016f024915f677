import numpy as np
import pytest
import torch
from PIL import Image

import blocks
from blocks import DataBlock, DataError, ImageBlock, RegressionBlock
from tests.pictures import encoded, tiff

RAMP = np.linspace(0, 1, 64).reshape(8, 8)
FORMS = {
    "bytes": np.rint(RAMP * 255).astype(np.uint8),
    "dark bytes": np.rint(RAMP * 5).astype(np.uint8),
    "16 bits": np.rint(RAMP * 65535).astype(np.uint16),
    "12 in 16 bits": np.rint(RAMP * 4095).astype(np.uint16),
    "8 in 16 bits": np.rint(RAMP * 255).astype(np.uint16),
    "unit": RAMP.astype(np.float32),
    "dark unit": RAMP / 50,
    "sharpened": RAMP * 1.2 - 0.1,
    "black": RAMP * 0,
    "floats to 255": (RAMP * 255).astype(np.float32),
    "dark floats to 255": RAMP * 5,
    "normalised": (RAMP - 0.45) / 0.225,
    "centred": RAMP * 2 - 1,
    "longs": np.rint(RAMP * 255).astype(np.int64),
    "CT": np.rint(RAMP * 4000 - 1000).astype(np.int16),
    "CT floats": RAMP * 4000 - 1000,
}


def trained(images, value_range=None, **options):
    block = DataBlock(
        (ImageBlock(8, mode="L", value_range=value_range), RegressionBlock),
        get_y=lambda image: 0.5,
        splitter=lambda items: (range(len(items)), []),
    )
    return block.dataloaders(images, bs=2, num_workers=0, **options)


def brightest(dls, image, **options):
    return dls.test_dl([image], **options).one_batch()[0].max().item()


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("training", "value_range", "taken", "refused"),
    [
        (
            "bytes",
            None,
            {"16 bits": 1, "unit": 1, "dark unit": 0.02, "sharpened": 1.1, "black": 0, "dark bytes": 5 / 255},
            [
                "floats to 255",
                "dark floats to 255",
                "normalised",
                "centred",
                "12 in 16 bits",
                "8 in 16 bits",
                "longs",
            ],
        ),
        ("dark bytes", None, {"bytes": 1, "unit": 1}, ["floats to 255"]),
        ("16 bits", None, {"bytes": 1, "unit": 1, "12 in 16 bits": 4095 / 65535}, ["floats to 255"]),
        ("12 in 16 bits", None, {"16 bits": 1}, ["bytes", "unit"]),
        (
            "unit",
            None,
            {"bytes": 1, "16 bits": 1, "dark unit": 0.02},
            ["floats to 255", "normalised", "8 in 16 bits"],
        ),
        ("floats to 255", None, {"dark floats to 255": 5, "black": 0}, ["bytes", "16 bits", "unit"]),
        ("normalised", None, {"centred": 1}, ["bytes", "floats to 255"]),
        ("centred", None, {"dark unit": 0.02}, ["bytes", "floats to 255"]),
        (
            "bytes",
            (0, 255),
            {"floats to 255": 1, "longs": 1, "dark floats to 255": 5 / 255},
            ["unit", "16 bits"],
        ),
        ("floats to 255", (0, 255), {"bytes": 1, "dark bytes": 5 / 255}, ["unit", "16 bits"]),
        ("12 in 16 bits", (0, 4095), {"8 in 16 bits": 255 / 4095}, ["bytes", "unit", "floats to 255"]),
        ("CT", (-160, 240), {"CT floats": 7.9}, ["bytes", "unit"]),
        ("unit", (0, 255), {"unit": 1 / 255, "floats to 255": 1}, []),
    ],
)
def test_a_new_image_gets_the_scale_of_training_or_is_refused(training, value_range, taken, refused, verify):
    dls = trained([FORMS[training]] * 2, value_range, verify=verify)
    for name, expected in taken.items():
        assert brightest(dls, FORMS[name]) == pytest.approx(expected, rel=1e-5), name
    for name in refused:
        for items in ([FORMS[name]], [FORMS[training], FORMS[name]]):
            with pytest.raises(DataError, match="training images are"):
                dls.test_dl(items).one_batch()


@pytest.mark.parametrize("form", [lambda x: x, torch.from_numpy, Image.fromarray, tiff])
def test_floats_up_to_255_are_refused_while_building_in_every_form_and_after_saving(form, tmp_path):
    trained([encoded(FORMS["bytes"], "PNG")] * 2).save(tmp_path / "saved")
    with pytest.raises(DataError, match=r"(?s)1 of 2 rows.*from 0 to 255.*divide by 255"):
        blocks.load(tmp_path / "saved").test_dl([form(FORMS["unit"]), form(FORMS["floats to 255"])])


def test_photos_that_were_never_opened_still_give_their_scale(tmp_path):
    dls = trained([tmp_path / "a.jpg", tmp_path / "b.jpg"], verify=False)
    with pytest.raises(DataError, match="divide by 255"):
        brightest(dls, FORMS["floats to 255"])


def test_floats_among_integers_in_training_have_to_share_their_scale():
    assert trained([FORMS["bytes"], FORMS["unit"]]).one_batch()[0].amax((1, 2, 3)).tolist() == [1, 1]
    mixed = [FORMS["bytes"], FORMS["floats to 255"]]
    with pytest.raises(DataError, match="value_range="):
        trained(mixed)
    assert trained(mixed, (0, 255)).one_batch()[0].amax((1, 2, 3)).tolist() == [1, 1]


def test_a_cache_folder_lets_no_refused_image_through(tmp_path):
    bright = tiff(FORMS["floats to 255"])
    trained([bright] * 2, cache=tmp_path).one_batch()
    with pytest.raises(DataError, match="training images"):
        brightest(trained([FORMS["unit"]] * 2, cache=tmp_path), bright)


def test_a_data_set_is_held_to_more_than_its_first_image():
    block = DataBlock((ImageBlock(8, mode="L"), RegressionBlock), splitter=lambda items: (range(3), []))
    dls = block.dataloaders([(FORMS[name], 0.5) for name in ("black", "dark unit", "floats to 255")])
    assert brightest(dls, (FORMS["floats to 255"], 0.5)) == 255
    with pytest.raises(DataError, match="training images"):
        brightest(dls, (FORMS["bytes"], 0.5))


def test_a_dim_image_is_taken_where_training_had_dim_ones_beside_bright_ones():
    dls = trained([RAMP * 0.5, RAMP * 200])
    assert brightest(dls, RAMP * 0.25) == pytest.approx(0.25)
    assert brightest(dls, RAMP * 300) == pytest.approx(300)
