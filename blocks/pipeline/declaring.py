"""Checks the arguments of a `DataBlock`."""

from collections.abc import Callable, Sequence
from typing import Any

from blocks.api.block import Block, TransformBlock
from blocks.core.checks import bad_value, called, require_callable, require_whole
from blocks.core.errors import DataError, counted, excerpt
from blocks.core.foreign import refuse_fastai
from blocks.core.spec import BOX_LABELS
from blocks.core.types import is_list, one_or_many
from blocks.sources.getters import Chained
from blocks.sources.source import Getter
from blocks.sources.splitters.default import DefaultSplitter


def read_blocks(given: Any) -> tuple[Block, ...]:
    blocks = tuple(
        map(_read_block, (TransformBlock, TransformBlock) if given is None else one_or_many(given))
    )
    if not blocks:
        raise bad_value("blocks", given, "one or more blocks, such as (ImageBlock, CategoryBlock)")
    return tuple(block.among(blocks, position) for position, block in enumerate(blocks))


def default_n_inp(blocks: Sequence[Block], given: int | None) -> int:
    if given is None:
        # Boxes and their labels are one target.
        return max(1, len(blocks) - 1 - (blocks[-1].declared_specs()[0].kind == BOX_LABELS))
    if require_whole("n_inp", given) > len(blocks):
        raise bad_value("n_inp", given, f"at most {len(blocks)}, the number of blocks")
    return int(given)


def read_getters(
    blocks: Sequence[Block], n_inp: int, get_x: Any, get_y: Any, getters: Any
) -> tuple[Getter | None, ...]:
    if getters is not None and (get_x is not None or get_y is not None):
        raise DataError(
            "`getters` names a getter for every block, so it leaves none to `get_x` or `get_y`. Drop one."
        )
    if getters is not None:
        return _per_block("getters", getters, blocks, "block")
    return _per_block("get_x", get_x, blocks[:n_inp], "input") + _per_block(
        "get_y", get_y, blocks[n_inp:], "target"
    )


def read_splitter(given: Any) -> Callable[[Any], Any]:
    if given is None:
        return DefaultSplitter()
    if isinstance(given, float):
        raise bad_value("splitter", given, "a splitter", f"Write RandomSplitter({given}).")
    return require_callable("splitter", called(given, "`splitter`") if isinstance(given, type) else given)


def _read_block(given: Any) -> Block:
    refuse_fastai(given, "`blocks`")
    block = called(given, "`blocks`") if isinstance(given, type) and issubclass(given, Block) else given
    if not isinstance(block, Block):
        hint = " To use a function, write TransformBlock(type_tfms=function)." if callable(given) else ""
        raise DataError(f"`blocks` holds {excerpt(given)}, which is not a block such as ImageBlock.{hint}")
    return block


def _per_block(name: str, given: Any, blocks: Sequence[Block], role: str) -> tuple[Getter | None, ...]:
    own = [block.default_getter() for block in blocks]
    getters = list(one_or_many(given))
    if len(blocks) == 1 and len(getters) > 1:
        getters = [getters]
    if len(getters) == own.count(None):
        remaining = iter(getters)
        getters = [next(remaining) if each is None else None for each in own]
    if getters and len(getters) != len(blocks):
        raise DataError(
            f"`{name}` has {counted(len(getters), 'getter')} for {counted(len(blocks), role + ' block')}. "
            "Give one for each, or set `n_inp` to say how many of the blocks are inputs."
        )
    return tuple(
        _read_getter(name, each) or fallback
        for each, fallback in zip(getters or [None] * len(own), own, strict=True)
    )


def _read_getter(name: str, given: Any) -> Getter | None:
    if given is None:
        return None
    if is_list(given):
        return Chained(tuple(each for step in given if (each := _read_getter(name, step))))
    if isinstance(given, str | int):
        raise bad_value(name, given, "a function", f"For a column, write ColReader({given!r}).")
    return require_callable(name, given)
