"""Saved files must open in every later release. What these tests compare with is never edited, only added to."""

import dataclasses
import inspect
import json

import pytest

import blocks
from blocks.api.encoder import Encoder
from blocks.api.transform import Transform
from blocks.core.tags import CLASSES, FUNCTIONS, TAGS
from blocks.pipeline.saving.container import VERSION
from tests.pipeline.saving.cases import CASES, FIXTURES, outcome

PINNED = json.loads((FIXTURES / "fields.json").read_text())


def leaves(value):
    if isinstance(value, dict):
        return leaves(sorted(value.items()))
    if isinstance(value, list | tuple):
        return [len(value), *(leaf for each in value for leaf in leaves(each))]
    return [value]


def descendants(base):
    return {each for child in base.__subclasses__() for each in (child, *descendants(child))}


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("name", CASES)
def test_files_of_every_version_give_what_they_gave_when_written(name, version):
    folder = FIXTURES / f"version_{version}"
    found = outcome(name, blocks.load(folder / f"{name}.json"))
    expected = json.loads((folder / f"{name}.expected.json").read_text())
    # Another processor or library version may round a resampled pixel to the next of 256 levels.
    assert leaves(found) == pytest.approx(leaves(expected), abs=0.03)


def test_tags_and_the_names_of_their_fields_are_pinned():
    fields = {
        tag: [each.name for each in dataclasses.fields(cls) if each.init] for tag, cls in CLASSES.items()
    }
    assert fields | {tag: [] for tag in FUNCTIONS} == PINNED


def test_every_encoder_and_public_transform_has_a_tag():
    encoders = {cls for cls in descendants(Encoder) if cls.__module__.startswith("blocks.")}
    public = {getattr(blocks, name) for name in blocks.__all__ if inspect.isclass(getattr(blocks, name))}
    concrete = {cls for cls in encoders | (descendants(Transform) & public) if not inspect.isabstract(cls)}
    assert concrete - TAGS.keys() == {blocks.GeometricTransform}
