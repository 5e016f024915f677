"""What the factories share: the way to define one, and the types of their arguments.

A factory that passes `**options` on to another types them with a `TypedDict`, which stands beside it. Their
defaults are written once, in the factory that uses them, and `forwards` shows them in the others.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial, wraps
from typing import Any, ParamSpec, Self, TypeAlias, TypeVar, cast

from blocks.api.block import Block
from blocks.api.transform import Transform
from blocks.core.options import LoaderKeywords
from blocks.core.vocab import Label
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.formats.tables import TableLike, TableReader, read_table
from blocks.io.storage import storage, storage_in
from blocks.sources.splitters import Splitter
from blocks.sources.stored import AnyTable, folder_of

__all__ = ["TableLike"]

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


def table_from(
    source: TableLike,
    storage_options: Mapping[str, object] | None,
    options: Mapping[str, Any],
    wanted: Iterable[object] = (),
    **reading: Any,
) -> AnyTable:
    """A factory's `source`. `wanted` holds its arguments that choose columns; `reading` is as for `read_table`."""
    columns, sheet = reading.pop("columns", None), reading.pop("sheet", None)
    with storage(storage_options, options.get("cache"), options.get("cache_size")):
        return TableReader(sheet, {"wanted": (*wanted, columns), "decimal": None} | reading).read(
            source, columns
        )


def table_factory(from_df: Any, *, holds_numbers: bool = False) -> Callable[..., Any]:
    """A class's `from_table`, which takes the arguments of its `from_df` and those of `read_table`.

    Unless the table `holds_numbers`, a CSV file's decimal mark matters only to a target that the user declares.
    """
    signature = inspect.signature(from_df.__func__)
    owner, table, *others = signature.parameters.values()
    of_reader = inspect.signature(read_table).parameters.values()
    reading = [each for each in of_reader if each.name != "source" and each.name not in signature.parameters]
    parameters = [
        owner,
        table.replace(name="source", annotation=TableLike),
        *(each.replace(default=None) if each.name == "path" else each for each in others),
        *(each.replace(kind=each.KEYWORD_ONLY) for each in reading),
    ]
    signature = signature.replace(parameters=parameters)

    def from_table(*args: Any, **keywords: Any) -> partial[DataLoaders]:
        given = signature.bind(*args, **keywords).arguments
        cls, source = given.pop(owner.name), given.pop("source")
        stated = {each.name: given.pop(each.name) for each in reading if each.name in given}
        if not holds_numbers:
            stated["decimal"] = decimal_for(stated.get("decimal"), given)
        if given.get("spans_col") is not None:
            stated["verbatim"] = True
        wanted = [value for name, value in given.items() if name.endswith(("_col", "_names"))]
        table = table_from(source, given.get("storage_options"), given, wanted, **stated)
        if "path" in signature.parameters and given.get("path") is None:
            given["path"] = folder_of(table) or "."
        return partial(cls.from_df, table, **given)

    from_table.__doc__ = (
        "As `from_df`, from whatever `read_table` takes, whose keywords it has too.\n\n"
        "`path` is by default the folder of the table's files."
    )
    from_table.__module__ = from_df.__module__
    from_table.__qualname__ = from_df.__qualname__.replace("from_df", "from_table")
    vars(from_table)["__signature__"] = signature
    return cast(Callable[..., Any], classmethod(factory(from_table)))


def decimal_for(decimal: str | None, options: Mapping[str, object]) -> str | None:
    """Beside texts or images, only a target that the user declares can hold numbers, whose mark may be open."""
    has_numbers = options.get("y_block") is not None and options.get("label_delim") is None
    return "." if decimal is None and not has_numbers else decimal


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
