"""What users bring from other libraries: their keywords, and fastai's objects, which share our names.

It never imports fastai.
"""

import sys
from types import FunctionType, MethodType
from typing import TYPE_CHECKING

from blocks.core.errors import DataError

RENAMED: dict[str, tuple[str, ...]] = {
    "ds_tfms": ("item_tfms", "batch_tfms"),
    "tfms": ("item_tfms", "batch_tfms", "ds_tfms"),
    "transform": ("item_tfms", "batch_tfms", "ds_tfms"),
    "transforms": ("item_tfms", "batch_tfms", "ds_tfms"),
    "item_tfms": ("ds_tfms",),
    "batch_tfms": ("ds_tfms",),
    "after_item": ("item_tfms",),
    "after_batch": ("batch_tfms",),
    "dl_tfms": ("batch_tfms",),
    "sz": ("size",),
    "image_size": ("size",),
    "img_size": ("size",),
    "shuffle_train": ("shuffle",),
    "n_workers": ("num_workers",),
    "workers": ("num_workers",),
    "random_state": ("seed",),
    "generator": ("seed",),
    "val_pct": ("valid_pct",),
    "test_size": ("valid_pct", "test_pct"),
    "splits": ("splitter",),
    "classes": ("vocab", "codes"),
    "wgts": ("weights",),
    "sep": ("delimiter",),
    "delimiter": ("sep",),
    "suffix": ("suff",),
    "suff": ("suffix",),
    "csv_labels": ("csv_fname",),
    "csv_fname": ("csv_labels",),
    "dep_var": ("y_names",),
    "max_length": ("max_len",),
    "seq_len": ("max_len",),
    "sample_rate": ("rate",),
    "sampling_rate": ("rate",),
    "sr": ("rate",),
    "num_frames": ("frames",),
    "frames_per_clip": ("frames",),
    "frame_rate": ("fps",),
    "duration": ("frames", "fps"),
}

ADVICE: dict[str, str] = {
    "sampler": "is not needed: use `shuffle` or `weights`. Loaders shard themselves across ranks.",
    "batch_sampler": "is not needed: use `bs`, `drop_last`, `weights` or `bucket`.",
    "collate_fn": "is not needed: each block stacks and pads its own column. Use `batch_tfms` to change a "
    "batch, or a TransformBlock for a kind of data of your own.",
    "before_batch": "is not needed: each block stacks and pads its own column.",
    "dl_type": "is not needed: use `weights` or `bucket` in .dataloaders().",
    "pin_memory": "is not needed: batches bound for a GPU are always pinned.",
    "persistent_workers": "is not needed: workers last for one pass, and the cache outlives them.",
    "prefetch_factor": "is not needed: prefetch follows `num_workers`.",
    "align_corners": "is not needed: images and targets share exact pixel coordinates. Leave it out.",
    "cls": 'is not needed: for grey images write ImageBlock(mode="L"), and for another format `reader`.',
    "sort": "is not needed: a given `vocab` keeps its order, and an inferred one is sorted.",
    "add_na": "belongs to CategoryBlock() or MultiCategoryBlock(). Box labels always have #na# as class 0.",
    "cuda": "is not needed: everything follows the loader option `device`.",
    "skipinitialspace": "is not needed: the spaces around a cell are always stripped.",
    "is_lm": "has no counterpart here: language-model batches come from LMDataLoaders.",
    "tok_tfm": "is not taken here: pass a Hugging Face name, folder or tokenizer as `tokenizer`.",
    "text_vocab": "is not taken here: pass tokenizer=other.tokenizer to share the tokens of other loaders.",
    "valid_idx": "is not taken here: pass splitter=IndexSplitter(positions).",
    "verbose": "is not needed: DataBlock.summary(source) shows each step.",
}


_PACKAGES = ("fastai.", "fasttransform.")
_DONE_ALREADY = "Leave it out: images always reach the batch as float tensors."
_ADVICE = {
    "IntToFloatTensor": _DONE_ALREADY,
    "ToTensor": _DONE_ALREADY,
    "Pipeline": "Give its steps as a plain list.",
    "RatioResize": 'Use blocks.Resize(size, "pad"), which keeps the ratio and gives a batch one size.',
    "AddMaskCodes": "Use blocks.MaskBlock(codes).",
    "PointScaler": "Leave it out: blocks.PointBlock scales its points.",
    "DeterministicFlip": "Use blocks.Flip(draw=...).",
    "DeterministicDihedral": "Use blocks.Dihedral(draw=...).",
}
# fastai's blocks are all of one class. The first of these that one holds tells which it is.
_BLOCKS_BY_TRANSFORM = {
    "AddMaskCodes": "MaskBlock",
    "BBoxLabeler": "BBoxLblBlock",
    "TensorBBox": "BBoxBlock",
    "PointScaler": "PointBlock",
    "PILImage": "ImageBlock",
    "PILImageBW": "ImageBlock",
    "Categorize": "CategoryBlock",
    "MultiCategorize": "MultiCategoryBlock",
    "EncodedMultiCategorize": "MultiCategoryBlock",
    "RegressionSetup": "RegressionBlock",
    "Numericalize": "TextBlock",
}


class RefusesFastai:
    """For the steps of a table, which fastai's `TabularPandas` would take and then leave out in silence."""

    # Hidden from type checkers, which would then allow any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, attribute: str) -> object:
            # fastai asks for this when it wraps something as one of its transforms.
            if attribute == "order":
                name = type(self).__name__
                raise DataError(
                    f"This {name} is blocks', and does nothing in fastai's own pipelines. Use "
                    f"TabularDataLoaders.from_df or a DataBlock, or take {name} from fastai again: "
                    f"from fastai.tabular.all import {name}."
                )
            return object.__getattribute__(self, attribute)


def refuse_fastai(value: object, place: str) -> None:
    """Refuse one of fastai's transforms or blocks, and name ours."""
    named = value if isinstance(value, type | FunctionType | MethodType) else type(value)
    ancestors = getattr(named, "__mro__", [named])
    if not any((getattr(each, "__module__", None) or "").startswith(_PACKAGES) for each in ancestors):
        return
    name = _block_name(value) or named.__name__
    if name in _ADVICE:
        fix = _ADVICE[name]
    elif named.__module__.startswith(_PACKAGES) and hasattr(sys.modules["blocks"], name):
        fix = f"Use blocks.{name}: put `from blocks import *` after fastai's import."
    else:
        fix = "Write it as a plain function of a tensor, or as a subclass of blocks.Block."
    raise DataError(f"{name} in {place} is fastai's, and works only in fastai's own loaders. {fix}")


def _block_name(block: object) -> str | None:
    held = [*getattr(block, "type_tfms", ()), *getattr(block, "item_tfms", ())]
    owners = (getattr(each, "__self__", each) for each in held)
    names = {getattr(owner, "__name__", type(owner).__name__) for owner in owners}
    return next((name for transform, name in _BLOCKS_BY_TRANSFORM.items() if transform in names), None)
