import inspect
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import blocks
from blocks import (
    ArrayDataLoaders,
    BlocksError,
    CategoryBlock,
    DataBlock,
    DataWarning,
    ImageBlock,
    ImageDataLoaders,
    Resize,
    TabularDataLoaders,
)
from blocks.core.options import LoaderKeywords, LoaderOptions
from blocks.core.strict import strict
from blocks.dataloaders.loader import Loader
from tests.making import same_batches


def public_callables():
    for name, thing in [*((name, getattr(blocks, name)) for name in blocks.__all__), ("Loader", Loader)]:
        if not callable(thing) or (isinstance(thing, type) and issubclass(thing, BaseException)):
            continue
        yield pytest.param(thing, id=name)
        if isinstance(thing, type):
            for method, member in inspect.getmembers(thing, inspect.isroutine):
                if not method.startswith("_") or (method == "__call__" and inspect.isfunction(member)):
                    needs_self = "self" in inspect.signature(member).parameters
                    yield pytest.param(partial(member, None) if needs_self else member, id=f"{name}.{method}")


@pytest.mark.parametrize("function", list(public_callables()))
def test_every_public_callable_refuses_an_unknown_keyword(function):
    with pytest.raises(BlocksError, match="no keyword `zzqx`") as caught:
        function(zzqx=1)
    assert isinstance(caught.value, TypeError)
    assert all(each.kind is not each.VAR_KEYWORD for each in inspect.signature(function).parameters.values())


def dataloaders(**options):
    return DataBlock().dataloaders([(1, 2)], **options)


@pytest.mark.parametrize(
    ("call", "keyword", "advice"),
    [
        (DataBlock, "ds_tmfs", "looks like `ds_tfms`, which here is `item_tfms` or `batch_tfms`"),
        (DataBlock, "ds_tfms", "here is `item_tfms` or `batch_tfms`"),
        (DataBlock, "tfms", "here is `item_tfms` or `batch_tfms`"),
        (DataBlock, "item_tfm", "Did you mean `item_tfms`"),
        (DataBlock, "bs", r"belongs to DataBlock.dataloaders\(\)"),
        (DataBlock, "batch_size", r"belongs to DataBlock.dataloaders\(\)"),
        (DataBlock, "size", r"belongs to ImageBlock\(\)"),
        (DataBlock, "valid_pct", r"belongs to RandomSplitter\(\)"),
        (dataloaders, "batchsize", "Did you mean `batch_size`"),
        (dataloaders, "shufle", "Did you mean `shuffle`"),
        (dataloaders, "item_tfms", r"belongs to DataBlock\(\)"),
        (dataloaders, "batch_tfms", r"belongs to DataBlock\(\)"),
        (dataloaders, "after_item", r"here is `item_tfms`, given to DataBlock\(\)"),
        (dataloaders, "sampler", "use `shuffle` or `weights`"),
        (dataloaders, "collate_fn", "each block stacks and pads"),
        (TabularDataLoaders.from_df, "y_name", "Did you mean `y_names`"),
        (ImageDataLoaders.from_csv, "sep", "here is `delimiter`"),
        (blocks.BBoxLblBlock, "add_na", "always have #na#"),
        (blocks.TextDataLoaders.from_csv, "is_lm", "come from LMDataLoaders"),
        (partial(blocks.DataLoaders.test_dl, None), "zzqx", r"^DataLoaders.test_dl\(\)"),
        (DataBlock, "with_labels", r"belongs to DataLoaders.test_dl\(\)"),
        (Resize, "zzqx", "It takes: size, method"),
    ],
)
def test_the_message_says_what_was_meant(call, keyword, advice):
    with pytest.raises(TypeError, match=advice):
        call(**{keyword: 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Resize(), r"Resize\(\) needs `size`"),
        (lambda: DataBlock().dataloaders(bs=4), r"DataBlock.dataloaders\(\) needs `source`"),
        (lambda: ImageDataLoaders.from_name_re(".", size=8), r"`fnames`, `pat`.*\(path, fnames, pat\)"),
        (lambda: blocks.load(), "needs `file`"),
        (
            lambda: DataBlock(ImageBlock(8), len),
            "2 arguments by position, but takes `blocks`.*name: get_items",
        ),
        (lambda: Resize(8, size=8), "`size` both by position and by name"),
        (lambda: DataBlock.dataloaders(source=[1]), "Call it on an object"),
    ],
)
def test_arguments_that_do_not_fit_the_signature_are_named(call, message):
    with pytest.raises(BlocksError, match=message) as caught:
        call()
    assert isinstance(caught.value, TypeError)


def test_a_type_error_inside_a_correct_call_comes_out_as_itself():
    with pytest.raises(TypeError, match="has no len") as caught:
        strict(lambda value, unit="m": len(value))(3)
    assert not isinstance(caught.value, BlocksError)


@pytest.mark.parametrize(("option", "value"), [("worker_type", "process"), ("cache", "./decoded")])
def test_an_option_that_columns_in_memory_have_no_use_for_warns_and_changes_no_batch(option, value):
    build = partial(ArrayDataLoaders.from_arrays, np.arange(40.0).reshape(20, 2), np.arange(20) % 2, seed=0)
    with pytest.warns(DataWarning, match=f"Leave `{option}` out") as caught:
        dls = build(**{option: value})
    assert len(caught) == 1
    assert same_batches(dls.train, build(num_workers=2, cache=False).train)
    assert len(dls.test_dl(np.zeros((3, 2))).one_batch()[0]) == 3
    with pytest.warns(DataWarning, match=f"Leave `{option}` out"):
        dls.test_dl(np.zeros((3, 2)), **{option: value})


def test_help_shows_the_loader_options_with_their_defaults():
    for function in (DataBlock.dataloaders, ImageDataLoaders.from_folder, ArrayDataLoaders.from_arrays):
        parameters = inspect.signature(function).parameters
        assert (parameters["bs"].default, parameters["cache"].default) == (64, "auto")


def test_type_checkers_see_the_same_options_as_the_interpreter():
    assert set(LoaderKeywords.__annotations__) == set(inspect.signature(LoaderOptions).parameters)


def test_a_function_that_would_swallow_keywords_cannot_be_made_strict():
    with pytest.raises(TypeError, match="swallow"):
        strict(lambda **keywords: None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bs": 0}, "`bs` must be a whole number of at least 1"),
        ({"bs": 8.0}, "`bs` must be"),
        ({"bs": 8, "batch_size": 4}, "one option"),
        ({"shuffle": "no"}, "True or False"),
        ({"seed": -1}, "`seed`"),
        ({"num_workers": -1}, "`num_workers`"),
        ({"worker_type": "threads"}, "Did you mean 'thread'"),
        ({"on_error": "ignore"}, "'raise', 'skip'"),
        ({"device": "gpu"}, "a device such as"),
        ({"device": "cuda:99"}, "PyTorch sees"),
        ({"cache": "memory"}, '"auto"'),
        ({"bucket": True}, "no input is a TextBlock"),
        ({"weights": "balanced", "shuffle": False}, "shuffle=False"),
    ],
)
def test_values_are_checked_as_strictly_as_names(options, message):
    with pytest.raises(ValueError, match=message) as caught:
        ArrayDataLoaders.from_arrays(np.zeros((20, 2)), np.arange(20) % 2, **options)
    assert isinstance(caught.value, BlocksError)


def test_a_block_needs_no_brackets():
    assert repr(DataBlock((ImageBlock(8), CategoryBlock))) == "DataBlock(ImageBlock, CategoryBlock)"


def test_importing_blocks_loads_no_extra_or_heavy_library_and_patches_nothing():
    script = (
        "import sys, pathlib, torch; before = set(sys.modules); from blocks import *; "
        "heavy = {'pandas', 'torchvision', 'matplotlib', 'cv2', 'tokenizers', 'pyarrow', 'fastai', 'timm', "
        "'lightning', 'transformers', 'accelerate', 'datasets', 'obstore', 'boto3', 'pydicom', 'soundfile', "
        "'soxr', 'av', 'sklearn'}; "
        "print(sorted(heavy & (set(sys.modules) - before)), hasattr(pathlib.Path, 'ls'))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.strip() == "[] False"
