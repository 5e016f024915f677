"""From plain JSON values back to a pipeline. Nothing is built but what `tags` lists."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from blocks.api.block import Block
from blocks.api.encoder import Encoder
from blocks.api.transform import Stage, Transform, read_transforms
from blocks.core.checks import bad_value, did_you_mean, require_callable
from blocks.core.errors import BlocksError, DataError, excerpt, listing, printable
from blocks.core.options import LoaderOptions
from blocks.core.tags import CLASSES, FUNCTIONS
from blocks.core.vocab import Vocab
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.reading import Reading
from blocks.pipeline.saving.container import damaged, too_new
from blocks.pipeline.saving.objects import STATE_MAKERS, Pairs, restore
from blocks.pipeline.saving.packing import Absent, AbsentTransform, Need, Own, how_to_supply


def unpack(content: Any, functions: Mapping[str, Any], file: Path) -> tuple[Pipeline, LoaderOptions]:
    """The pipeline, with `functions` in the places of the user's own code, and the options of its loaders."""
    try:
        pipeline = _Unpacking(content, functions, file).pipeline()
        pipeline.rendering(training=False)
        return pipeline, LoaderOptions(bs=content["bs"], seed=content["seed"])
    except BlocksError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError, re.error) as error:
        raise damaged(file, f"it does not describe loaders ({printable(repr(error))})") from error


class _Unpacking:
    def __init__(self, content: Any, functions: Mapping[str, Any], file: Path) -> None:
        self._content = content
        self._functions = dict(functions)
        self._file = file
        self._owns = {
            each["name"]: Own(**each | {"need": Need(each["need"])}) for each in content["functions"]
        }
        self._makers: dict[str, Callable[..., Any]] = {
            "float": lambda spelt: float(spelt),
            "long text": lambda number: content["texts"][number],
            "vocab": lambda names: Vocab(names),
            "set": lambda members: frozenset(members),
            "slice": lambda bounds: slice(*bounds),
            "pattern": re.compile,
            "to float": _to_float,
            "own": self._own,
            "own class": partial(self._own_object, Block),
            "own encoder": partial(self._own_object, Encoder),
            "own transform": self._own_transform,
            **STATE_MAKERS,
        }

    def pipeline(self) -> Pipeline:
        self._check_functions()
        content = self._content

        def per_block(name: str) -> tuple[Any, ...]:
            return tuple(self._value(block[name]) for block in content["blocks"])

        return Pipeline(
            encoders=per_block("encoder"),
            names=per_block("name"),
            lazy=per_block("lazy"),
            render_options=per_block("framing"),
            reading=Reading(
                self._value(content["get_items"]),
                per_block("getter"),
                content["form"],
                self._value(content["table_options"]),
                self._value(content["word_rows"]),
                self._value(content.get("column_names", [])),
                self._value(content.get("input_columns", [])),
            ),
            n_inp=content["n_inp"],
            keys=tuple(content.get("keys", ())),
            item_tfms=self._value(content["item_tfms"]),
            batch_tfms=self._value(content["batch_tfms"]),
        )

    def _check_functions(self) -> None:
        for name in self._functions:
            if name not in self._owns:
                asked = f"only {listing(self._owns)}" if self._owns else "none: leave `functions` out"
                raise DataError(
                    f"`functions` has {excerpt(name)}, but {excerpt(self._file)} names {asked}. "
                    f"{did_you_mean(name, self._owns)}".rstrip()
                )
        for own in self._owns.values():
            # The file has each one's state, so one class serves all its instances.
            if isinstance(given := self._functions.get(own.class_name), type):
                self._functions.setdefault(own.name, given)
        needed = (own for own in self._owns.values() if own.need is Need.INPUTS)
        if missing := [own for own in needed if own.name not in self._functions]:
            raise DataError(
                f"The loaders in {excerpt(self._file)} ran code of your own, which a saved file never holds:\n"
                + how_to_supply(missing, str(self._file))
            )

    def _value(self, packed: Any) -> Any:
        if isinstance(packed, list):
            return tuple(map(self._value, packed))
        if not isinstance(packed, dict):
            return packed
        tag = packed["is"]
        fields = {name: self._value(each) for name, each in packed.items() if name != "is"}
        if tag in FUNCTIONS:
            return FUNCTIONS[tag]
        if tag in self._makers:
            return self._makers[tag](**fields)
        if tag not in CLASSES:
            raise too_new(self._file, f"it holds a {excerpt(tag)}, which this one does not know")
        if unknown := fields.keys() - {field.name for field in dataclasses.fields(CLASSES[tag])}:
            raise too_new(
                self._file, f"its {tag} has {listing(sorted(unknown))}, which this one does not know"
            )
        return CLASSES[tag](**fields)

    def _own(self, name: str) -> Any:
        if name not in self._functions:
            return Absent(self._owns[name], str(self._file))
        return require_callable(f"functions[{name!r}]", self._functions[name])

    def _own_object(
        self, base: type, name: str, arguments: Pairs = (), withheld: Collection[str] = (), fitted: Pairs = ()
    ) -> object:
        if name not in self._functions:
            return self._own(name)
        given, label = self._functions[name], f"functions[{name!r}]"
        if not issubclass(given if isinstance(given, type) else type(given), base):
            raise bad_value(label, given, f"the {base.__name__.lower()} {self._owns[name].description}")
        return restore(given, label, arguments, withheld, fitted)

    def _own_transform(self, name: str, stage: Stage, in_validation: Transform | None) -> Transform:
        if name not in self._functions:
            return AbsentTransform(self._own(name), stage, in_validation)
        transforms = read_transforms([self._functions[name]], stage)
        if len(transforms) != 1:
            wanted = f"the one transform {self._owns[name].description}"
            raise bad_value(f"functions[{name!r}]", self._functions[name], wanted)
        return transforms[0]


def _to_float(stage: Stage) -> Transform:
    from torchvision.transforms import v2

    return read_transforms(v2.ToDtype(torch.float32, scale=True), stage)[0]
