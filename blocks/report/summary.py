"""`DataBlock.summary`: the way of one sample and one batch through each step."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from torch import Tensor

from blocks.api.renderer import Backend, Layout
from blocks.api.transform import Function, unwrapped
from blocks.core.errors import counted, excerpt, printable
from blocks.core.locales import say
from blocks.core.options import LoaderOptions
from blocks.core.types import Array, Batch, run_in_turn
from blocks.pipeline.binding import BuildLog
from blocks.pipeline.build import bind_splits, check_transforms, splits_of
from blocks.pipeline.dataset import Dataset
from blocks.pipeline.declaration import Declaration
from blocks.pipeline.normalization import with_statistics
from blocks.pipeline.splits import Splits
from blocks.sources.containers import is_series
from blocks.sources.source import Lazy, Source

_MARGIN = 24


def summarise(declaration: Declaration, source: object, options: LoaderOptions) -> None:
    """Print each step once it is done, so that an error comes right below the mark."""
    print("Source")
    with _step("items") as lines:
        rows = declaration.reading.collect(source)
        declaration = replace(declaration, reading=declaration.reading.fitted(rows))
        lines.append(counted(len(rows), "item"))
    with _step("splitter") as lines:
        splits = splits_of(declaration, source, rows, options)
        lines.append(", ".join(f"{name} {len(part)}" for name, part in splits.rows.items()))
    _follow_getters(declaration, rows, int(splits.rows["train"][0]))
    train = _fit(declaration, rows, splits, options)
    _follow_item_transforms(train)
    _follow_batch(train, options)


def first_batch(dataset: Dataset, size: int) -> Batch:
    """The first samples of a data set, as a loader on the CPU would give them."""
    return dataset.finish(dataset.stage(np.arange(min(size, len(dataset))), 0, 0, Backend(), run_in_turn))


def _follow_getters(declaration: Declaration, rows: Source, row: int) -> None:
    say(f"\nOne sample: {printable(rows.where(row))}")
    for name, getter in zip(declaration.names, declaration.reading.getters, strict=True):
        with _step(f"getter of {name}") as lines:
            lines.append(_described(Lazy(rows, getter)[row]))


def _fit(declaration: Declaration, rows: Source, splits: Splits, options: LoaderOptions) -> Dataset:
    print("\nBlocks, on all rows")
    build_log = BuildLog()
    try:
        train = bind_splits(declaration, rows, splits, options, build_log)[0]
    except Exception as error:
        _print_encoders(build_log)
        _mark(build_log.attempts[-1].at if build_log.attempts else "test split", error)
        raise
    _print_encoders(build_log)
    build_log.tell(lambda skipped: None)
    return train


def _print_encoders(build_log: BuildLog) -> None:
    for each in (each for attempt in build_log.attempts[:1] for each in attempt.encoded):
        vocab = each.encoder.vocabulary
        known = [] if vocab is None else [f"a vocabulary of {len(vocab)}: {excerpt(vocab[:20])}"]
        _print_step(each.cells.name, [*map(str, each.encoder.specs), *known])


def _follow_item_transforms(train: Dataset) -> None:
    """Transforms are fused, so a sample between two of them exists only if a function asks for it."""
    seen = []

    def look(sample: Tensor) -> Tensor:
        seen.append(_form(sample))
        return sample

    stages = [
        (each.kind, *stage)
        for each in train.rendering.renderers
        for stage in each.item_stages(Function(look, "item"))
    ]
    if stages:
        print("\nItem transforms, on the sample")
    for kind, name, layout in stages:
        with _step(name) as lines:
            seen.clear()
            first_batch(_with_item_stage(train, layout), 1)
            lines += [f"{kind} {form}" for form in dict.fromkeys(seen)]


def _with_item_stage(train: Dataset, layout: Layout) -> Dataset:
    """`train` with one renderer's options, which hold its item transforms, and with no batch transform."""
    options = tuple(
        new or old for new, old in zip(layout.options, train.pipeline.render_options, strict=True)
    )
    pipeline = replace(train.pipeline, render_options=options)
    return replace(train, pipeline=pipeline.with_batch_lists(dict.fromkeys(pipeline.batch_lists, ())))


def _follow_batch(train: Dataset, options: LoaderOptions) -> None:
    print(f"\nOne training batch of {min(options.bs, len(train))}")
    whole, lists = train, train.pipeline.batch_lists
    kinds = [spec.kind for specs in train.pipeline.specs for spec in specs]
    train = replace(train, pipeline=train.pipeline.with_batch_lists(dict.fromkeys(lists, ())))
    before: list[str] = []

    def follow(lines: list[str]) -> Dataset:
        # Blocks' own lists agree only once all of them are there.
        check_transforms(train if len(lists) == 1 else whole)
        fitted = replace(train, pipeline=with_statistics(train, options))
        members = _members(kinds, first_batch(fitted, options.bs))
        lines += [line for line in members if line not in before] or ["the same shapes and ranges"]
        before[:] = members
        return fitted

    with _step("collate") as lines:
        follow(lines)
    for owner, transforms in lists.items():
        for transform in (each for each in transforms if unwrapped(each)._rendered):
            with _step(
                unwrapped(transform)._name + ("" if owner is None else f" of blocks[{owner}]")
            ) as lines:
                # Those that have run are taken as fitted, so that a `Normalize()` is measured once.
                so_far = (*train.pipeline.batch_lists[owner], transform)
                train = replace(train, pipeline=train.pipeline.with_batch_lists({owner: so_far}))
                train = follow(lines)
    _print_step("result", before)
    for transform in whole.rendering.unrendered:
        _print_step(transform._name, ["gets this batch, and gives the one that you get"])


def _members(kinds: Sequence[str], batch: Batch) -> list[str]:
    lines = []
    for kind, member in zip(kinds, batch, strict=True):
        for key, tensor in member.items() if isinstance(member, dict) else [("", member)]:
            if not isinstance(tensor, Tensor):
                lines.append(f"{kind} {key} {tensor}")
                continue
            known = tensor[~tensor.isnan()].double().round(decimals=6) + 0
            span = f", from {known.min():.4g} to {known.max():.4g}" if known.numel() else ""
            lines.append(" ".join(filter(None, [kind, key, _form(tensor)])) + span)
    return lines


def _described(value: object) -> str:
    from PIL.Image import Image

    if is_series(value):
        return f"a row of {counted(len(value), 'cell')}: {excerpt(value.tolist())}"
    if isinstance(value, Image):
        return f"PIL image {value.mode} [{value.height}, {value.width}]"
    if isinstance(value, np.ndarray | Tensor) and value.ndim:
        return f"{type(value).__name__} {_form(value)}"
    return f"{'Path' if isinstance(value, os.PathLike) else type(value).__name__} {excerpt(value, 100)}"


def _form(array: Array | Tensor) -> str:
    return f"{str(array.dtype).removeprefix('torch.')} {list(array.shape)}"


@contextmanager
def _step(name: str) -> Iterator[list[str]]:
    lines: list[str] = []
    try:
        yield lines
    except Exception as error:
        _mark(name, error)
        raise
    _print_step(name, lines)


def _mark(name: str, error: Exception) -> None:
    headline = str(error).partition("\n")[0]
    _print_step(name, [f"FAILED with {type(error).__name__}: {headline}"], mark=">")


def _print_step(name: str, lines: Sequence[str], mark: str = " ") -> None:
    for place, line in enumerate(lines):
        say(printable(f"{mark} {'' if place else name:<{_MARGIN}}  {line}"))
