"""The state of a user's own block, encoder or render options. The file holds that, and `load` is given the class."""

import base64
import copy
import dataclasses
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from blocks.api.block import Block
from blocks.api.encoder import Encoder
from blocks.api.renderer import RenderOptions
from blocks.core.checks import called
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.tags import TAGS
from blocks.core.types import Array
from blocks.core.vocab import Vocab
from blocks.pipeline.saving.container import Json

_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, type] = {"list": list, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}

Pairs = Iterable[tuple[str, object]]
Stateful = Block | Encoder | RenderOptions


def pack_object(
    given: Stateful, fitted: Collection[str] | None, pack: Callable[[object], Json]
) -> dict[str, Json]:
    """The arguments of `restore`. `fitted` names what was learnt from the data; with `None`, all of it was."""
    fields = _arguments_of(type(given))
    if fitted is None:
        fitted = list(fields or vars(given))
    state: list[Json] = []
    for name in fitted:
        value = getattr(given, name)
        try:
            is_code = name in fields and (callable(value) or isinstance(value, Block))
            state.append([name, pack(value) if is_code else _pack_exactly(value, pack)])
        except DataError as error:
            # What `__post_init__` derives, it derives again.
            if name in fields or not hasattr(given, "__post_init__"):
                raise DataError(f"{type(given).__name__}.{name} {error}") from None
    declared = {name: getattr(given, name) for name in fields if name not in fitted}
    # Only plain arguments are written: any other may be code, a model, or the training data itself.
    plain = {name: value for name, value in declared.items() if _is_plain(value)}
    return {
        "arguments": [[name, pack(value)] for name, value in plain.items()],
        "withheld": [
            name for name in declared if name not in plain and not _is_default(declared[name], fields[name])
        ],
        "fitted": state,
    }


def restore(given: Any, label: str, arguments: Pairs, withheld: Collection[str], fitted: Pairs) -> Any:
    """`given`, a class or an instance with its own arguments, with the state that was fitted."""
    cls = given if isinstance(given, type) else type(given)
    state, fields = dict(fitted), _arguments_of(cls)
    changes = {name: state.pop(name) for name in fields if name in state}
    if given is not cls:
        made = dataclasses.replace(given, **changes) if changes else copy.copy(given) if state else given
    elif withheld:
        raise DataError(
            f"{label} is a class, but the file does not hold its {listing(withheld)}. Pass the block as it was "
            f"declared: {cls.__name__}(...)."
        )
    elif unknown := dict(arguments).keys() - fields.keys():
        raise DataError(f"{label} takes no {listing(sorted(unknown))}. Pass the class that was saved.")
    else:
        keywords = dict(arguments) | changes
        made = cls(**keywords) if keywords else called(cls, "`functions`")
    for name, value in state.items():
        object.__setattr__(made, name, value)
    return made


def _arguments_of(cls: type) -> dict[str, dataclasses.Field[object]]:
    """The fields that its constructor takes, if a dataclass wrote that."""
    owner = next(each for each in cls.__mro__ if "__init__" in vars(each))
    fields = dataclasses.fields(owner) if "__dataclass_fields__" in vars(owner) else ()
    return {each.name: each for each in fields if each.init}


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in _SCALARS


def _is_default(value: object, field: dataclasses.Field[object]) -> bool:
    if field.default_factory is dataclasses.MISSING:
        return value is field.default
    with suppress(ValueError, RuntimeError):
        return bool(value == field.default_factory())
    return False


def _pack_exactly(value: Any, pack: Callable[[object], Json]) -> Json:
    """With its type, since the user's code may tell a list from a tuple, or float32 from float64."""

    def packed(values: Iterable[object]) -> list[Json]:
        return [_pack_exactly(each, pack) for each in values]

    kind = type(value)
    if kind is np.str_:
        return pack(str(value))
    if kind in _SCALARS or kind in (Vocab, re.Pattern) or kind in TAGS:
        return pack(value)
    if kind is tuple:
        return packed(value)
    if kind in _COLLECTIONS.values():
        members = packed(value if kind is list else sorted(value, key=repr))
        return {"is": "collection", "kind": kind.__name__, "members": members}
    if kind in _MAPPINGS.values():
        return {"is": "mapping", "kind": kind.__name__, "pairs": packed(value.items())}
    if kind is bytes:
        return {"is": "bytes", "text": base64.b64encode(value).decode()}
    if isinstance(value, Path):
        return {"is": "path", "text": str(value)}
    if kind is torch.Tensor:
        numbers = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        dtype = str(value.dtype).removeprefix("torch.")
        return {"is": "tensor", "dtype": dtype, "numbers": _pack_exactly(numbers, pack)}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind != "V":
        data = _pack_exactly(tuple(value.flat) if value.dtype == object else value.tobytes(), pack)
        shape = list(value.shape) if kind is np.ndarray else None
        return {"is": "numpy", "dtype": value.dtype.str, "shape": shape, "data": data}
    raise DataError(
        f"holds {excerpt(value)}, and a {kind.__name__} cannot be saved. Keep what was learnt as numbers, "
        "strings, arrays or tensors, or as tuples, lists, sets and dicts of those."
    )


def _numpy(dtype: str, shape: tuple[int, ...] | None, data: bytes | tuple[object, ...]) -> object:
    flat = np.frombuffer(data, dtype).copy() if isinstance(data, bytes) else np.fromiter(data, object)
    return flat[0] if shape is None else flat.reshape(shape)


def _tensor(dtype: str, numbers: Array) -> torch.Tensor:
    return torch.from_numpy(numbers).to(getattr(torch, dtype))


STATE_MAKERS: Mapping[str, Callable[..., object]] = {
    "collection": lambda kind, members: _COLLECTIONS[kind](members),
    "mapping": lambda kind, pairs: _MAPPINGS[kind](dict(pairs)),
    "bytes": lambda text: base64.b64decode(text),
    "path": lambda text: Path(text),
    "tensor": _tensor,
    "numpy": _numpy,
}
"""By tag, what makes a value of its fields."""
