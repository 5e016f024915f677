"""Strict keywords: the one mechanism by which public callables refuse a call and say what was meant."""

import dataclasses
import difflib
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from inspect import Parameter
from typing import TypeVar, cast, dataclass_transform, get_args

import torch

from blocks.core.errors import KeywordError, counted
from blocks.core.foreign import ADVICE, RENAMED
from blocks.core.machine import has_default_device

Target = TypeVar("Target", bound=Callable[..., object])
Declared = TypeVar("Declared")

_CALLS_TAKING: defaultdict[str, list[str]] = defaultdict(list)
_MAIN_CALLS = ("DataBlock", "DataBlock.dataloaders")
_USUAL_CALLS = ("ImageBlock", "Resize", "CategoryBlock", "TextBlock", "RandomSplitter", "aug_transforms")


def strict(target: Target) -> Target:
    """Make a function, or a class's constructor and public methods, refuse a call that does not fit."""
    return _strict(target, target.__qualname__.rpartition("<locals>.")[2])


def strict_as(shown: str) -> Callable[[Target], Target]:
    """`strict` for a private base class or one of its methods, which messages call by the name that users know."""
    return lambda target: _strict(target, shown)


def _strict(target: Target, shown: str) -> Target:
    if not isinstance(target, type):
        return cast(Target, _guard(target, shown))
    for name, member in list(vars(target).items()):
        if name.startswith("_") and name not in ("__init__", "__call__"):
            continue
        label = shown if name.startswith("_") else f"{shown}.{name}"
        if isinstance(member, classmethod | staticmethod):
            setattr(target, name, type(member)(_guard(member.__func__, label)))
        elif inspect.isfunction(member):
            setattr(target, name, _guard(member, label))
    return target


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def declaration(cls: type[Declared]) -> type[Declared]:
    """A frozen dataclass with strict keywords."""
    return strict(dataclasses.dataclass(frozen=True)(cls))


def settle(declared: object, **values: object) -> None:
    """Store the checked form of a frozen declaration's arguments, from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(declared, name, value)


def forwards(target: Callable[..., object], **defaults: object) -> Callable[[Target], Target]:
    """Show `help()` and `strict` the keywords of a function's `**options: Unpack[Keywords]`.

    They have the defaults that they have in `target`, which the function passes them on to, or `defaults`.
    """
    theirs = inspect.signature(getattr(target, "__func__", target)).parameters

    def expand(function: Target) -> Target:
        signature = inspect.signature(function)
        *own, options = signature.parameters.values()
        [keywords] = get_args(options.annotation)
        passed = [
            theirs[name].replace(
                kind=Parameter.KEYWORD_ONLY, default=defaults.get(name, theirs[name].default)
            )
            for name in sorted(keywords.__optional_keys__, key=list(theirs).index)
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *passed])
        return function

    return expand


def nearest(word: object, choices: Iterable[object]) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    by_folded = {str(choice).casefold(): str(choice) for choice in choices}
    matches = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[matches[0]] if matches else None


def _guard(function: Callable[..., object], label: str) -> Callable[..., object]:
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    if any(each.kind is Parameter.VAR_KEYWORD for each in parameters):
        raise TypeError(f"{label} would swallow unknown keywords: name them, or use @forwards.")
    by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    names = [each.name for each in parameters if each.kind in by_name and each.name not in ("self", "cls")]
    allowed = frozenset(names)
    for name in names:
        _CALLS_TAKING[name].append(label)

    @functools.wraps(function)
    def guarded(*args: object, **keywords: object) -> object:
        if keywords and not allowed.issuperset(keywords):
            raise KeywordError(
                "\n".join(_explain(label, key, names) for key in keywords if key not in allowed)
            )
        try:
            # Every public call passes here, so none of the library's own tensors follows torch's default device.
            if has_default_device():
                with torch.device("cpu"):
                    return function(*args, **keywords)
            return function(*args, **keywords)
        except TypeError:
            # Looking only now costs a correct call nothing.
            if misfit := _misfit(list(parameters), len(args), keywords):
                raise KeywordError(f"{label}() {misfit}") from None
            raise

    return guarded


def _misfit(parameters: list[Parameter], count: int, keywords: Collection[str]) -> str | None:
    """The end of a sentence on why `count` positional arguments and these keywords do not fit, if they do not."""
    if parameters and parameters[0].name in ("self", "cls"):
        if not count:
            return "is a method. Call it on an object, not on the class."
        parameters, count = parameters[1:], count - 1
    placed = [each.name for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    if count > len(placed) and all(each.kind is not Parameter.VAR_POSITIONAL for each in parameters):
        named = [each.name for each in parameters if each.name not in placed]
        return (
            f"got {counted(count, 'argument')} by position, but takes {_quoted(placed) or 'none'} in that way."
            + (f" Give the others by name: {', '.join(named)}." if named else "")
        )
    if twice := [name for name in placed[:count] if name in keywords]:
        return f"got {_quoted(twice)} both by position and by name. The order is: {', '.join(placed)}."
    required = [
        each.name
        for each in parameters
        if each.default is Parameter.empty and each.kind is not Parameter.VAR_POSITIONAL
    ]
    if missing := [name for name in required if name not in (*placed[:count], *keywords)]:
        return f"needs {_quoted(missing)}. Call it with ({', '.join(required)})."
    return None


def _explain(label: str, keyword: str, names: list[str]) -> str:
    opening = f"{label}() has no keyword `{keyword}`."
    if meaning := _meaning(keyword, names):
        return f"{opening} `{keyword}` {meaning}"
    homes = _homes(keyword)
    # A keyword of the main calls is more likely misplaced than misspelt.
    candidates = [] if set(homes) & set(_MAIN_CALLS) else names if homes else [*names, *RENAMED, *ADVICE]
    guess = nearest(keyword, candidates)
    if guess in names:
        return f"{opening} Did you mean `{guess}`?"
    if guess and (meaning := _meaning(guess, names)):
        return f"{opening} It looks like `{guess}`, which {meaning}"
    if homes:
        return f"{opening} It belongs to {_calls(homes)}."
    if guess := nearest(keyword, _CALLS_TAKING):
        return f"{opening} It looks like `{guess}`, which belongs to {_calls(_homes(guess))}."
    return f"{opening} It takes: {', '.join(names)}." if names else f"{opening} It takes no keywords."


def _meaning(keyword: str, names: Collection[str]) -> str | None:
    """The end of a sentence about another library's keyword."""
    if keyword in ADVICE:
        return ADVICE[keyword]
    todays = RENAMED.get(keyword, ())
    if here := [name for name in todays if name in names]:
        return f"here is {_either(here)}."
    is_also_ours = set(_homes(keyword)) & {*_MAIN_CALLS, *_USUAL_CALLS}
    if todays and not is_also_ours and (homes := _homes(todays[0])):
        return f"here is {_either([name for name in todays if homes[0] in _homes(name)])}, given to {homes[0]}()."
    return None


def _homes(keyword: str) -> list[str]:
    calls = _CALLS_TAKING.get(keyword, [])
    main = [call for call in _MAIN_CALLS if call in calls]
    return main or sorted(set(calls), key=[*_USUAL_CALLS, *calls].index)


def _either(names: Iterable[str]) -> str:
    return " or ".join(f"`{name}`" for name in names)


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _calls(labels: list[str]) -> str:
    return " or ".join(f"{label}()" for label in labels[:3])
