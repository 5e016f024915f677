"""What the factories share: the way to define one, and the types of their arguments.

A factory that passes `**options` on to another types them with a `TypedDict`, which stands beside it. Their
defaults are written once, in the factory that uses them, and `forwards` shows them in the others.
"""

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import partial, wraps
from typing import Any, ParamSpec, Self, TypeAlias, TypeVar

from blocks.api.block import Block
from blocks.api.transform import Transform
from blocks.core.options import LoaderKeywords
from blocks.core.vocab import Label
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.io.storage import storage_in
from blocks.sources.splitters import Splitter

Arguments = ParamSpec("Arguments")
Loaders = TypeVar("Loaders", bound=DataLoaders)

Transforms: TypeAlias = Transform | Callable[..., object] | Iterable["Transforms"]
BlockLike: TypeAlias = Block | type[Block]
Classes: TypeAlias = Collection[Label]
ColumnKey: TypeAlias = str | int
"""A column's name or position."""
ColumnKeys: TypeAlias = ColumnKey | Iterable[ColumnKey]


class SplitKeywords(LoaderKeywords, total=False):
    splitter: Splitter | None
    test_pct: float


def factory(prepare: Callable[Arguments, partial[Loaders]]) -> Callable[Arguments, Loaders]:
    """Make a factory of a method that returns its last call unmade: to `from_dblock`, or to another factory.

    The factory makes that call. `declaration_of` follows it instead, and so stops short of loading.
    """

    @wraps(prepare)
    def load(*args: Arguments.args, **keywords: Arguments.kwargs) -> Loaders:
        with storage_in(keywords):
            return prepare(*args, **keywords)()

    vars(load).update(
        prepare=prepare, __signature__=inspect.signature(prepare).replace(return_annotation=Self)
    )
    return load


def declaration_of(
    method: Callable[Arguments, DataLoaders], /, *args: Arguments.args, **keywords: Arguments.kwargs
) -> tuple[DataBlock, object]:
    """The `DataBlock` and the source that a factory, or `from_dblock` itself, would load."""
    call: Any = partial(method, *args, **keywords)
    with storage_in(keywords):
        while call.func.__name__ != DataLoaders.from_dblock.__name__:
            call = call.func.prepare(call.func.__self__, *call.args, **call.keywords)
    block, source, *_ = call.args
    return block, source
