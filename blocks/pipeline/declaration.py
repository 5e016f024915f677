"""`Declaration`, and the checks that make one of the arguments of a `DataBlock`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from blocks.api.block import PER_VALUE_METHODS, Block, TransformBlock
from blocks.api.renderer import Layout, RenderOptions
from blocks.api.transform import Transform, unwrapped
from blocks.core.checks import bad_value, called, did_you_mean, require_callable, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.foreign import refuse_fastai
from blocks.core.spec import PARTS_OF_BOXES, TEXT
from blocks.core.types import is_list, one_or_many
from blocks.pipeline.reading import Reading
from blocks.pipeline.rendering import Rendering
from blocks.sources.getters import Chained
from blocks.sources.source import Getter
from blocks.sources.splitters.base import Splitter
from blocks.sources.splitters.default import DefaultSplitter


@dataclass(frozen=True)
class Declaration:
    """A checked declaration: everything that a build needs but the source."""

    blocks: tuple[Block, ...]
    reading: Reading
    n_inp: int
    splitter: Splitter
    item_tfms: tuple[Transform, ...]
    batch_tfms: tuple[Transform, ...]
    keys: tuple[str, ...] = ()
    """Each block's name, if batches are dicts."""

    def __post_init__(self) -> None:
        specs = [block.declared_specs() for block in self.blocks]
        layout = Layout(specs, self.render_options, self.n_inp, self.item_tfms, self.batch_tfms, len(specs))
        renderings = [Rendering.of(layout, training=training) for training in (True, False)]
        if has_own_lists(self.render_options):
            used = {
                id(step.declared) for each in renderings for steps in each.steps.values() for step in steps
            }
            for stage, transforms in (("item", self.item_tfms), ("batch", self.batch_tfms)):
                for each in map(unwrapped, transforms):
                    if id(each) not in used and each._rendered and not each._changes_targets:
                        raise DataError(
                            f"{each._name} in the DataBlock's {stage}_tfms would do nothing, because the blocks that "
                            f"it is for have {stage}_tfms of their own, in place of that list. Move it to theirs."
                        )

    @property
    def render_options(self) -> tuple[RenderOptions | None, ...]:
        return tuple(block.render_options(place < self.n_inp) for place, block in enumerate(self.blocks))

    @property
    def names(self) -> tuple[str, ...]:
        kinds = [type(block).__name__ for block in self.blocks]
        return tuple(
            kind if kinds.count(kind) == 1 else f"{kind} (blocks[{place}])"
            for place, kind in enumerate(kinds)
        )


def has_own_lists(options: Sequence[RenderOptions | None]) -> bool:
    return any(own and (own.item_tfms, own.batch_tfms) != (None, None) for own in options)


def read_keys(given: object) -> tuple[str, ...]:
    """The name of each block, if they are given as a dict."""
    keys = tuple(given) if isinstance(given, Mapping) else ()
    if not all(isinstance(key, str) and key for key in keys):
        raise DataError(
            f"The keys of `blocks` name a batch's tensors, so they must be strings, not {listing(keys)}."
        )
    return keys


def read_blocks(given: object) -> tuple[Block, ...]:
    if isinstance(given, Mapping):
        given = tuple(given.values())
    blocks = tuple(
        map(_read_block, (TransformBlock, TransformBlock) if given is None else one_or_many(given))
    )
    if not blocks:
        raise bad_value("blocks", given, "one or more blocks, such as (ImageBlock, CategoryBlock)")
    return tuple(block.among(blocks, position) for position, block in enumerate(blocks))


def default_n_inp(blocks: Sequence[Block], keys: Sequence[str], given: int | None, *, has_get_y: bool) -> int:
    if given is None:
        last = blocks[-1].declared_specs()[0].kind
        # A target's text is padded with -100, which `model(**batch)` cannot take as `input_ids`.
        if keys and last == TEXT and keys[-1] != "labels" and not has_get_y:
            return len(blocks)
        # Boxes are one target with their labels, masks and points.
        kinds = (block.declared_specs()[0].kind for block in blocks)
        return max([1, *(place for place, kind in enumerate(kinds) if kind not in PARTS_OF_BOXES)])
    if require_whole("n_inp", given) > len(blocks):
        raise bad_value("n_inp", given, f"at most {len(blocks)}, the number of blocks")
    return int(given)


def read_getters(
    blocks: Sequence[Block], keys: Sequence[str], n_inp: int, get_x: object, get_y: object, getters: object
) -> tuple[Getter | None, ...]:
    if getters is not None and (get_x is not None or get_y is not None):
        raise DataError(
            "`getters` names a getter for every block, so it leaves none to `get_x` or `get_y`. Drop one."
        )
    if isinstance(getters, Mapping):
        return _by_key(getters, blocks, keys)
    if getters is not None:
        return _per_block("getters", getters, blocks, "block")
    return _per_block("get_x", get_x, blocks[:n_inp], "input") + _per_block(
        "get_y", get_y, blocks[n_inp:], "target"
    )


def read_splitter(given: object) -> Splitter:
    if given is None:
        return DefaultSplitter()
    if isinstance(given, float):
        raise bad_value("splitter", given, "a splitter", f"Write RandomSplitter({given}).")
    return require_callable("splitter", called(given, "`splitter`") if isinstance(given, type) else given)


def _read_block(given: object) -> Block:
    refuse_fastai(given, "`blocks`")
    block = called(given, "`blocks`") if isinstance(given, type) and issubclass(given, Block) else given
    if not isinstance(block, Block):
        hint = " To use a function, write TransformBlock(type_tfms=function)." if callable(given) else ""
        raise DataError(f"`blocks` holds {excerpt(given)}, which is not a block such as ImageBlock.{hint}")
    _refuse_idle_methods(block)
    return block


def _refuse_idle_methods(block: Block) -> None:
    """A built-in kind encodes its whole column, and would never call a subclass's `encode`."""
    encodes = next(each for each in type(block).__mro__ if "make_encoder" in vars(each))
    is_built_in = encodes is not Block and encodes.__module__.startswith("blocks.")
    if is_built_in and (idle := [name for name in PER_VALUE_METHODS if block._overrides(name)]):
        raise DataError(
            f"{type(block).__name__} has {listing(idle)}, which {encodes.__name__} never calls. Subclass Block "
            "itself, or change the values in the getter."
        )


def _by_key(
    getters: Mapping[str, object], blocks: Sequence[Block], keys: Sequence[str]
) -> tuple[Getter | None, ...]:
    if not keys:
        raise DataError(
            "`getters` is a dict, but the blocks have no names. Make `blocks` a dict too, or `getters` a list."
        )
    for key in getters:
        if key not in keys:
            raise DataError(
                f"`getters` has {excerpt(key)}, but `blocks` names {listing(keys)}. {did_you_mean(key, keys)}".rstrip()
            )
    return tuple(
        _read_getter(f"getters[{key!r}]", getters.get(key)) or block.default_getter()
        for key, block in zip(keys, blocks, strict=True)
    )


def _per_block(name: str, given: object, blocks: Sequence[Block], role: str) -> tuple[Getter | None, ...]:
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


def _read_getter(name: str, given: object) -> Getter | None:
    if given is None:
        return None
    if is_list(given):
        return Chained(tuple(each for step in given if (each := _read_getter(name, step))))
    if isinstance(given, str | int):
        raise bad_value(name, given, "a function", f"For a column, write ColReader({given!r}).")
    return require_callable(name, given)
