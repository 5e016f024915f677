"""Checks on the values of arguments. Each returns the value in its plain form, or raises `DataError`."""

import inspect
import math
import re
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeGuard, TypeVar

import numpy as np

from blocks.core.errors import DataError, excerpt, listing
from blocks.core.strict import nearest
from blocks.core.types import Size

Choice = TypeVar("Choice")
Made = TypeVar("Made")


def bad_value(name: str, value: object, wanted: str, hint: str = "") -> DataError:
    """The error for an argument that is not `wanted`."""
    return DataError(f"`{name}` must be {wanted}, not {excerpt(value)}. {hint}".rstrip())


def did_you_mean(word: object, choices: Collection[object]) -> str:
    """A sentence that suggests the nearest choice, or nothing."""
    guess = nearest(word, choices)
    return f"Did you mean {guess!r}?" if guess is not None else ""


def require_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise bad_value(name, value, "True or False")
    return bool(value)


def require_whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise bad_value(name, value, f"a whole number of at least {least}")
    return int(value)


def require_number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    if not _is_number(value) or not least <= value <= most:
        limits = f" from {least:g} to {most:g}" if most < math.inf else f" of at least {least:g}"
        raise bad_value(name, value, "a number" + (limits if least > -math.inf else ""))
    return float(value)


def require_positive(name: str, value: object, most: float = math.inf) -> float:
    if not _is_number(value) or not 0 < value <= most:
        raise bad_value(
            name, value, "a number above 0" + (f" and at most {most:g}" if most < math.inf else "")
        )
    return float(value)


def require_probability(name: str, value: object) -> float:
    if not _is_number(value) or not 0 <= value <= 1:
        hint = f"For {value:g}%, write {value / 100:g}." if _is_number(value) and 1 < value <= 100 else ""
        raise bad_value(name, value, "a number from 0 to 1", hint)
    return float(value)


def require_choice(name: str, value: object, choices: Collection[Choice]) -> Choice:
    for choice in choices:
        if isinstance(value, type(choice)) and value == choice:
            return choice
    raise bad_value(name, value, f"one of {listing(choices)}", did_you_mean(value, choices))


def require_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise bad_value(name, value, "a string")
    return value


def require_callable(name: str, value: object) -> Callable[..., Any]:
    if not callable(value):
        raise bad_value(name, value, "a function", "Pass the function itself, without calling it.")
    return value


def require_size(name: str, value: object) -> Size:
    sides = tuple(value) if isinstance(value, tuple | list) else (value, value)
    whole = [int(side) for side in sides if isinstance(side, Integral) and not isinstance(side, bool)]
    if len(sides) != 2 or len(whole) != 2 or min(whole) < 1:
        raise bad_value(name, value, "a positive whole number or (height, width)")
    return whole[0], whole[1]


def require_bytes(name: str, value: object) -> int:
    """A number of bytes, which may be written as "20GB" or "512MiB"."""
    if _is_number(value) and value >= 0:
        return int(value)
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?)b?|b?)", str(value).strip().lower())):
        raise bad_value(name, value, 'a number of bytes, or a size such as "20GB" or "512MiB"')
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def called(maker: Callable[[], Made], place: str) -> Made:
    """What a class that was given without its brackets makes, if it needs no arguments."""
    try:
        inspect.signature(maker).bind()
    except TypeError as error:
        raise DataError(
            f"{maker.__name__} in {place} needs arguments ({error}): write {maker.__name__}(...)."
        ) from None
    return maker()
