import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from blocks.core.vocab import Vocab
from blocks.kinds.vision.boxes import BoxEncoder, BoxLabelEncoder
from blocks.kinds.vision.drawing import draw_image
from blocks.kinds.vision.mask import MaskEncoder, MaskReading
from blocks.kinds.vision.mask_ids import MaskDecoder
from blocks.kinds.vision.pictures import Opening
from blocks.kinds.vision.points import PointEncoder


def painted(drawings):
    """Which pixels of a black 100 x 100 image some overlays change."""
    canvas = FigureCanvasAgg(Figure((1, 1), dpi=100))
    axes = canvas.figure.add_axes((0, 0, 1, 1), frameon=False)
    canvas.figure.set_facecolor("black")
    draw_image(np.zeros((100, 100, 3)), axes)
    for drawing in drawings:
        drawing.draw(axes)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].any(axis=2)


def span(pixels):
    rows, columns = pixels.nonzero()
    return [columns.min(), rows.min(), columns.max(), rows.max()]


def test_a_mask_tints_all_but_its_ignored_pixels():
    mask = torch.full((100, 100), 255)
    mask[10:30, 40:90] = 3
    encoder = MaskEncoder(MaskReading(Opening(), MaskDecoder(None, None, False, 255)), None, None)
    assert span(painted(encoder.drawings(mask))) == [40, 10, 89, 29]


@pytest.mark.parametrize(("codes", "background"), [(None, 0), (Vocab(["sky", "car", "_background_"]), 2)])
def test_a_masks_background_is_left_untinted(codes, background):
    mask = torch.full((100, 100), background)
    mask[10:30, 40:90] = 2 - background
    encoder = MaskEncoder(MaskReading(Opening(), MaskDecoder(None, None, False, None)), codes, None)
    assert span(painted(encoder.drawings(mask))) == [40, 10, 89, 29]


def test_only_points_in_view_are_drawn():
    points = torch.tensor([[70, 20], [400, 20], [torch.nan, torch.nan]])
    assert span(painted(PointEncoder(3, None, False).drawings(points))) == pytest.approx(
        [70, 20, 70, 20], abs=3
    )


@pytest.mark.parametrize("labels", [[], [r"$\x$"]])
def test_a_box_is_outlined_and_its_label_stays_text(labels):
    boxes = BoxEncoder("xyxy", False, False).drawings(torch.tensor([[10.0, 20, 80, 60]]))
    pixels = painted([*boxes, *BoxLabelEncoder(Vocab(["#na#", r"$\x$"])).drawings(labels)])
    assert span(pixels) == pytest.approx([10, 10 if labels else 20, 80, 60], abs=2)
    assert (pixels[15, 18], pixels[25, 18]) == (bool(labels), False)
