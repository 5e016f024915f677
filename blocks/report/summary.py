"""`DataBlock.summary`: the way of one sample and one batch through each step."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from blocks.api.transform import Transform
from blocks.core.errors import counted, excerpt, printable
from blocks.core.locales import say
from blocks.core.options import LoaderOptions
from blocks.core.spec import IMAGE
from blocks.core.types import Batch, run_in_turn
from blocks.kinds.vision.imaging.source import is_pil
from blocks.kinds.vision.rendering.painting import Backend
from blocks.kinds.vision.rendering.staging import Framing
from blocks.kinds.vision.transforms.crops import Resize
from blocks.kinds.vision.transforms.functions import Function, TrainOnly
from blocks.pipeline.binding import BuildLog
from blocks.pipeline.build import Recipe, bind_splits, refit, splits_of
from blocks.pipeline.dataset import Dataset
from blocks.pipeline.splits import Splits
from blocks.sources.containers import is_series
from blocks.sources.source import Lazy, Source

_MARGIN = 24


def summarise(recipe: Recipe, source: Any, options: LoaderOptions) -> None:
    """Print each step once it is done, so that an error comes right below the mark."""
    print("Source")
    with _step("items") as tell:
        rows = recipe.reading.collect(source)
        recipe = replace(recipe, reading=recipe.reading.fitted(rows))
        tell.append(counted(len(rows), "item"))
    with _step("splitter") as tell:
        splits = splits_of(recipe, source, rows, options)
        tell.append(", ".join(f"{name} {len(part)}" for name, part in splits.rows.items()))
    _follow_getters(recipe, rows, int(splits.rows["train"][0]))
    train = _fit(recipe, rows, splits, options)
    if train.staging.scenes:
        _follow_item_transforms(train)
    _follow_batch(train, options)


def first_batch(dataset: Dataset, size: int) -> Batch:
    """The first samples of a data set, as a loader on the CPU would give them."""
    return dataset.finish(dataset.stage(np.arange(min(size, len(dataset))), 0, 0, Backend(), run_in_turn))


def _follow_getters(recipe: Recipe, rows: Source, row: int) -> None:
    say(f"\nOne sample: {printable(rows.where(row))}")
    for name, getter in zip(recipe.names, recipe.reading.getters, strict=True):
        with _step(f"getter of {name}") as tell:
            tell.append(_described(Lazy(rows, getter)[row]))


def _fit(recipe: Recipe, rows: Source, splits: Splits, options: LoaderOptions) -> Dataset:
    print("\nBlocks, on all rows")
    build_log = BuildLog()
    try:
        train = bind_splits(recipe, rows, splits, options, build_log)[0]
    except Exception as error:
        _tell_encoders(build_log)
        _mark(build_log.attempts[-1].at if build_log.attempts else "test split", error)
        raise
    _tell_encoders(build_log)
    build_log.tell(lambda skipped: None)
    return train


def _tell_encoders(build_log: BuildLog) -> None:
    for each in (each for attempt in build_log.attempts[:1] for each in attempt.encoded):
        vocab = each.encoder.vocabulary
        known = [] if vocab is None else [f"a vocabulary of {len(vocab)}: {excerpt(vocab[:20])}"]
        _tell(each.cells.name, [*map(str, each.encoder.specs), *known])


def _follow_item_transforms(train: Dataset) -> None:
    print("\nItem transforms, on the sample")
    pipeline = train.pipeline
    with _step("decode") as tell:
        tell += _images_after(train, (), [Framing(None, each.independent) for each in pipeline.framings])
    if any(each.size for each in pipeline.framings):
        with _step("size") as tell:
            tell += _images_after(train, (), pipeline.framings)
    for count, transform in enumerate(pipeline.item_tfms, 1):
        with _step(_name(transform)) as tell:
            tell += _images_after(train, pipeline.item_tfms[:count], pipeline.framings)


def _images_after(train: Dataset, transforms: Sequence[Transform], framings: Sequence[Framing]) -> list[str]:
    """Transforms are fused, so a sample between two of them exists only if a function asks for it."""
    seen = []

    def look(image: Tensor) -> Tensor:
        seen.append(f"{IMAGE} {_form(image)}")
        return image

    watched = (*transforms, Function(look, "item"), Resize(8, "squish"))
    # With no roles, the last resize is not held against a block's size.
    plain = tuple(replace(each, role=None) for each in framings)
    pipeline = replace(train.pipeline, framings=plain, item_tfms=watched, batch_tfms=())
    if any(scene.is_target for scene in train.staging.scenes):
        # A target image gets only some of the transforms, and may not take the others.
        train = replace(train, table=replace(train.table, columns=train.table.columns[: pipeline.n_inp]))
    first_batch(replace(train, pipeline=pipeline), 1)
    return seen


def _follow_batch(train: Dataset, options: LoaderOptions) -> None:
    print(f"\nOne training batch of {min(options.bs, len(train))}")
    pipeline = train.pipeline
    kinds = [spec.kind for specs in pipeline.specs for spec in specs]
    before: list[str] = []
    for count, name in enumerate(["collate", *map(_name, pipeline.batch_tfms)]):
        with _step(name) as tell:
            # Those that have run are taken as fitted, so that a `Normalize()` is measured once.
            so_far = [*train.pipeline.batch_tfms, pipeline.batch_tfms[count - 1]] if count else []
            train = refit([train], pipeline.with_batch_tfms(so_far), options)[0]
            members = _members(kinds, first_batch(train, options.bs))
            changed = [line for line in members if line not in before]
            tell += changed or ["the same shapes and ranges"]
            before = members
    _tell("result", before)


def _members(kinds: Sequence[str], batch: Batch) -> list[str]:
    lines = []
    for kind, member in zip(kinds, batch, strict=True):
        for key, tensor in member.items() if isinstance(member, dict) else [("", member)]:
            known = tensor[~tensor.isnan()].double().round(decimals=6) + 0
            span = f", from {known.min():.4g} to {known.max():.4g}" if known.numel() else ""
            lines.append(" ".join(filter(None, [kind, key, _form(tensor)])) + span)
    return lines


def _described(value: Any) -> str:
    if is_series(value):
        return f"a row of {counted(len(value), 'cell')}: {excerpt(value.tolist())}"
    if is_pil(value):
        return f"PIL image {value.mode} [{value.height}, {value.width}]"
    if isinstance(value, np.ndarray | Tensor) and value.ndim:
        return f"{type(value).__name__} {_form(value)}"
    return f"{'Path' if isinstance(value, os.PathLike) else type(value).__name__} {excerpt(value, 100)}"


def _form(array: Any) -> str:
    return f"{str(array.dtype).removeprefix('torch.')} {list(array.shape)}"


def _name(transform: Transform) -> str:
    return _name(transform.transform) if isinstance(transform, TrainOnly) else transform._name


@contextmanager
def _step(name: str) -> Iterator[list[str]]:
    lines: list[str] = []
    try:
        yield lines
    except Exception as error:
        _mark(name, error)
        raise
    _tell(name, lines)


def _mark(name: str, error: Exception) -> None:
    headline = str(error).partition("\n")[0]
    _tell(name, [f"FAILED with {type(error).__name__}: {headline}"], mark=">")


def _tell(name: str, lines: Sequence[str], mark: str = " ") -> None:
    for place, line in enumerate(lines):
        say(printable(f"{mark} {'' if place else name:<{_MARGIN}}  {line}"))
