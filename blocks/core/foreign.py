"""Recognises fastai's own objects, which share our names, without importing fastai."""

from typing import Any

from blocks.core.errors import DataError

_PACKAGES = ("fastai.", "fasttransform.")
_BUILT_IN = ("IntToFloatTensor", "ToTensor")


def refuse_fastai(value: Any, place: str) -> None:
    """Refuse one of fastai's transforms or blocks, and name ours."""
    named = value if hasattr(value, "__qualname__") else type(value)
    ancestors = getattr(named, "__mro__", [named])
    if not any((getattr(each, "__module__", None) or "").startswith(_PACKAGES) for each in ancestors):
        return
    name = named.__name__
    if name in _BUILT_IN:
        fix = "Leave it out: images always reach the batch as float tensors."
    elif not named.__module__.startswith(_PACKAGES):
        fix = "Write it as a plain function of a tensor, or as a subclass of blocks.Block."
    else:
        fix = f"Use the one from blocks, such as blocks.{name}: put `from blocks import *` after fastai's import."
    raise DataError(f"{name} in {place} is fastai's, and works only in fastai's own loaders. {fix}")
