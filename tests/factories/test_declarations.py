import inspect
from typing import Self

import pytest

from blocks import (
    CategoryBlock,
    DataBlock,
    DataError,
    DataLoaders,
    ImageDataLoaders,
    TextBlock,
    TextDataLoaders,
)
from blocks.factories.base import declaration_of


@pytest.fixture
def table(tmp_path):
    (tmp_path / "labels.csv").write_text("text,label\nvery good,pos\nvery bad,neg\n")
    return tmp_path


def test_a_declaration_gives_the_loaders_of_its_factory(table):
    block, source = declaration_of(TextDataLoaders.from_csv, table, valid_pct=0)
    dls = block.dataloaders(source)
    assert (list(dls.vocab), len(dls.train_ds)) == (["neg", "pos"], 2)


def test_a_declaration_opens_no_image(tmp_path):
    arguments = tmp_path, ["cat_1.jpg", "dog_1.jpg"], r"(\w+)_"
    block, _ = declaration_of(ImageDataLoaders.from_name_re, *arguments, size=8)
    assert repr(block) == "DataBlock(ImageBlock, CategoryBlock)"
    with pytest.raises(DataError):
        ImageDataLoaders.from_name_re(*arguments, size=8)


def test_the_declaration_of_from_dblock_is_its_own():
    block, rows = DataBlock((TextBlock, CategoryBlock)), [("good", "pos")]
    assert declaration_of(DataLoaders.from_dblock, block, rows) == (block, rows)


def test_from_csv_goes_through_a_subclass_of_from_df(table):
    class Head(TextDataLoaders):
        @classmethod
        def from_df(cls, df, *args, **options):
            return super().from_df(df.iloc[[0, 1, 1]], *args, **options)

    dls = Head.from_csv(table, valid_pct=0)
    assert (type(dls), len(dls.train_ds)) == (Head, 3)


def test_help_shows_that_a_factory_gives_loaders():
    assert inspect.signature(ImageDataLoaders.from_csv).return_annotation is Self
