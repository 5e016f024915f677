"""A seed gives the batches that are on record: the same draws, geometry and order."""

import ast
import inspect

import cv2
import numpy as np
import pytest

import blocks
from tests.pinned import cases
from tests.pinned.cases import CASES, RECORDS, is_pixels, read_record

# One level for another processor or library version, and half of one for the record's rounding.
LEVELS = 1.5
# In pixels. OpenCV 4 warps on a grid of 1/32 and OpenCV 5 on none, which shows where a picture is steep, and more so
# once it is brightened.
WARP_SLACK = 1 / 20 if cv2.__version__.startswith("4.") else 1 / 24

# Every other public name must be in a case, so that a new block or transform cannot be forgotten.
NEITHER_BLOCK_NOR_TRANSFORM = (
    *("DataLoaders", "DataBunch", "Splitter", "Getter", "Labeller", "Error", "Warning", "_files", "_stats"),
    *(
        "get_annotations",
        "load",
        "parent_label",
        "read_table",
        "tag_spans",
        "to_detr",
        "to_torchvision",
        "using_attr",
    ),
)


def steepest_steps(images):
    """For each pixel, its largest difference from one of its eight neighbours."""
    padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(1, 1), (1, 1)], "edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(-2, -1))
    return abs(around - images[..., None, None]).max(axis=(-2, -1))


@pytest.mark.parametrize("name", CASES)
def test_the_batches_are_those_on_record(name):
    case, record = CASES[name], read_record(name)
    tensors = case.tensors_by_place()
    assert list(tensors) == list(record)
    for place, tensor in tensors.items():
        kept = record[place]
        assert (str(tensor.dtype), list(tensor.shape)) == (kept["dtype"], kept["shape"]), place
        found, expected = tensor.numpy(), np.reshape(kept["values"], kept["shape"])
        if is_pixels(tensor):
            may_warp = case.declared.get("batch_tfms") and not place.startswith("tensors")
            allowed = LEVELS + (steepest_steps(expected) * WARP_SLACK if may_warp else 0)
            np.testing.assert_array_less(abs(found / case.level - expected), allowed, err_msg=place)
        elif tensor.is_floating_point():
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4, err_msg=place)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=place)


def test_every_record_has_its_case():
    with np.load(RECORDS) as records:
        assert set(records) == set(CASES)


def test_every_public_block_and_transform_is_in_a_case():
    nodes = ast.walk(ast.parse(inspect.getsource(cases)))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "b"}
    wanted = {name for name in blocks.__all__ if not name.endswith(NEITHER_BLOCK_NOR_TRANSFORM)}
    assert wanted - used == set()
