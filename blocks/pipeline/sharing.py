"""Tells whether a getter can run on several threads at once.

Getters of labels have always run one at a time, and some rely on that: they seek in one open file, ask one
database connection, or number the classes as they meet them. So a getter is shared only if nothing that it can
reach is an open resource, or a library that may have one, and none of it has changed while the getter was tried.
"""

import pickle
import random
import re
import site
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dis import get_instructions
from enum import Enum
from functools import partial
from inspect import getattr_static, isclass, isroutine, unwrap
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace

import numpy as np
import torch

from blocks.sources.containers import is_frame, is_series

_IMMUTABLE_TYPE = 1 << 8
_MOST_OBJECTS = 5000
# The members of a large container are alike, and its length shows that it has grown.
_MOST_MEMBERS = 32
_VALUES = (str, bytes, Number, PurePath, re.Pattern, Enum, range, slice, type(None), np.generic)
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
# Beside the standard library. Others may crash on threads even with a file each, as netCDF4 does.
_THREAD_SAFE = {
    *("blocks", "fastcore", "numpy", "scipy", "pandas", "pyarrow", "torch", "torchvision", "PIL", "cv2"),
    *("tifffile", "soundfile", "pydicom", "h5py", "yaml", "msgspec", "requests", "httpx", "fsspec"),
}


class _HoldsResource(Exception):
    pass


def state_of(getter: object) -> list[object] | None:
    """What the getter can reach, to compare with the same later. `None` if that has, or may have, a resource."""
    if _is_marked_safe(getter):
        return []
    try:
        state = list(islice(_walk(getter, {}), _MOST_OBJECTS))
    except (_HoldsResource, RecursionError):
        return None
    generators = (
        random.getstate(),
        pickle.dumps(np.random.get_state()),
        torch.get_rng_state().numpy().tobytes(),
    )
    return [*state, *generators] if len(state) < _MOST_OBJECTS else None


def _is_marked_safe(value: object) -> bool:
    return getattr_static(value, "thread_safe", False) is True


def _walk(value: object, seen: dict[int, object]) -> Iterator[object]:
    if isinstance(value, _VALUES):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value
        yield len(value) if isinstance(value, dict | list | set | deque) else type(value)
        for part in _parts(value):
            yield from _walk(part, seen)


def _parts(value: object) -> Iterable[object]:
    if _is_marked_safe(value):
        return ()
    if isinstance(value, ModuleType):
        return () if _is_library(value.__name__) else [value.__name__]
    if isinstance(value, np.ndarray | torch.Tensor) or is_frame(value) or is_series(value):
        return ()
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        return list(islice(value.values() if isinstance(value, dict) else value, _MOST_MEMBERS))
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return [value.fget]
    if isclass(value):
        own = [each for each in value.__mro__ if not _is_library(each.__module__)]
        return [part for each in own for name, part in vars(each).items() if _is_own_member(name, part)]
    if isinstance(value, FunctionType):
        return () if _is_library(value.__module__) else _named_by(value)
    if isroutine(value):
        # A method, or a function under `lru_cache` or `staticmethod`.
        return getattr(value, "__self__", None), getattr(value, "__func__", None), unwrap(value)
    if not _shows_its_state(value):
        raise _HoldsResource
    return [type(value), *vars(value).values()]


def _shows_its_state(value: object) -> bool:
    """What compiled code makes, such as a file, a connection or a lock, does not."""
    plain, kind = (object, SimpleNamespace), type(value)
    # From Python 3.12 on, a file is made by the `__new__` of `object`, and only its class's flag tells.
    is_compiled = any(each.__flags__ & _IMMUTABLE_TYPE for each in kind.__mro__ if each not in plain)
    return not is_compiled and kind.__new__ in [each.__new__ for each in plain] and hasattr(value, "__dict__")


def _named_by(function: FunctionType) -> Iterator[object]:
    codes = list(_codes(function.__code__))
    names = [name for code in codes for name in code.co_names]
    named = [cell.cell_contents for cell in function.__closure__ or () if not _is_empty(cell)]
    named += [function.__globals__.get(name) for name in names]
    for step in (step for code in codes for step in get_instructions(code) if step.opname == "IMPORT_NAME"):
        # Before the first call, what a function imports for itself may not be loaded yet.
        if step.argval.partition(".")[0] not in (*_THREAD_SAFE, *sys.stdlib_module_names):
            raise _HoldsResource
    yield from (*named, function.__defaults__, function.__kwdefaults__, vars(function))
    for module in named:
        if isinstance(module, ModuleType) and not _is_library(module.__name__):
            yield from map(vars(module).get, names)


def _is_empty(cell: CellType) -> bool:
    """As it is until the enclosing function has set that name."""
    return cell == CellType()


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _is_own_member(name: str, member: object) -> bool:
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _is_library(module: str | None) -> bool:
    """Whether it is installed code that threads may share, and not the user's own. Any other is refused."""
    top = (module or "").partition(".")[0]
    if top in _THREAD_SAFE or top in sys.stdlib_module_names:
        return True
    if top != "__main__" and (getattr(sys.modules.get(top), "__file__", None) or "").startswith(_INSTALLED):
        raise _HoldsResource
    return False
