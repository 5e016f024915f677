"""From a pipeline to plain JSON values, and back. Loading builds nothing but what `core/tags.py` lists."""

import dataclasses
import inspect
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from blocks.api.block import Block
from blocks.api.encoder import Encoder
from blocks.api.per_value import ValueEncoder
from blocks.api.renderer import RenderOptions
from blocks.api.transform import Function, Stage, TrainOnly, Transform, read_transforms
from blocks.core.checks import bad_value, did_you_mean, require_callable
from blocks.core.errors import BlocksError, DataError, excerpt, listing, printable, warn
from blocks.core.options import LoaderOptions
from blocks.core.spec import Spec
from blocks.core.tags import CLASSES, FUNCTIONS, TAGS
from blocks.core.types import is_list
from blocks.core.vocab import Vocab
from blocks.pipeline.pipeline import Pipeline
from blocks.pipeline.reading import Reading
from blocks.pipeline.saving.container import Json, damaged, too_new, write
from blocks.pipeline.saving.objects import STATE_MAKERS, Pairs, Stateful, pack_object, restore


class Need(StrEnum):
    """What a piece of the user's code is needed for, the most pressing first."""

    INPUTS = "inputs"
    ROWS = "rows"
    FOLDERS = "folders"
    LABELS = "labels"
    AUGMENTING = "augmenting"


_PURPOSES = {
    Need.INPUTS: "to prepare any input",
    Need.ROWS: "to read items like the training items, unless test_dl is given get_x=",
    Need.FOLDERS: "to list a folder",
    Need.LABELS: "for the targets",
    Need.AUGMENTING: "for augment=True",
}


@dataclass(frozen=True)
class Own:
    """One function, transform or block that a file could not hold."""

    name: str
    """Its key in `functions=`."""
    place: str
    """The argument that it was given in."""
    description: str
    need: Need
    class_name: str = ""
    """For an object whose state is in the file: the key under which its class may be given."""


def how_to_supply(owns: Iterable[Own], file: str) -> str:
    """A line on each of `owns`, and the call that loads `file` with them."""
    owns = list(owns)
    lines = [f"  {own.description} in {own.place}, needed {_PURPOSES[own.need]}" for own in owns]
    entries = ", ".join(f"{own.name!r}: ..." for own in owns)
    call = f"Pass the same when loading: blocks.load({file!r}, functions={{{entries}}})"
    return "\n".join(map(printable, [*lines, call]))


@dataclass(frozen=True)
class Absent:
    """Takes the place of a function or a block that `load` was not given, and refuses when it is used."""

    own: Own
    file: str

    def __call__(self, *given: object) -> NoReturn:
        raise DataError(
            f"This needs code that is not in the saved file:\n{how_to_supply([self.own], self.file)}"
        )

    # As a getter it is first asked for a whole column, so it refuses once and not for every row.
    _whole_column = encode = decode = __call__


@dataclass(frozen=True, eq=False)
class AbsentTransform(Function):
    """A transform that runs in training alone, and what validation does in its place."""

    in_validation: Transform | None

    @property
    def _name(self) -> str:
        return str(self.function.own.name)

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        if training:
            self.function()
        return self.in_validation


# Longer strings are stored once: a text block and its tag block share megabytes of tokenizer.
_LONGEST_INLINE = 1000
_OWN_BASES: dict[str, type] = {"own class": Block, "own encoder": Encoder, "own options": RenderOptions}


class Packed:
    """`content` is the packed pipeline. `owns` and `functions` are what it only names, by name."""

    def __init__(self, pipeline: Pipeline, bs: int, seed: int | None) -> None:
        self.owns: dict[str, Own] = {}
        self.functions: dict[str, object] = {}
        self._pipeline = pipeline
        self._texts: dict[str, int] = {}
        self.content: Json = {
            "bs": bs,
            "seed": seed,
            "n_inp": pipeline.n_inp,
            "keys": list(pipeline.keys),
            "form": pipeline.reading.form,
            "table_options": self._value(pipeline.reading.table_options, "table_options", Need.FOLDERS),
            "word_rows": self._value(pipeline.reading.word_rows, "sentence_col", Need.ROWS),
            "column_names": self._value(pipeline.reading.column_names, "column names", Need.ROWS),
            "input_columns": self._value(pipeline.reading.input_columns, "column names", Need.ROWS),
            "get_items": self._value(pipeline.reading.get_items, "get_items", Need.FOLDERS),
            "blocks": [self._block(block) for block in range(len(pipeline.encoders))],
            "item_tfms": self._value(pipeline.item_tfms, "item_tfms", Need.INPUTS),
            "batch_tfms": self._value(pipeline.batch_tfms, "batch_tfms", Need.INPUTS),
            "functions": [vars(own) | {"need": own.need.value} for own in self.owns.values()],
            "texts": list(self._texts),
        }

    def _block(self, block: int) -> dict[str, Json]:
        pipeline = self._pipeline
        name, is_input = pipeline.names[block], block < pipeline.n_inp
        keyword, need = ("get_x", Need.ROWS) if is_input else ("get_y", Need.LABELS)
        return {
            "name": name,
            "lazy": pipeline.lazy[block],
            "framing": self._value(pipeline.render_options[block], name, Need.INPUTS),
            "getter": self._value(pipeline.reading.getters[block], keyword, need),
            "encoder": self._value(pipeline.encoders[block], name, Need.INPUTS if is_input else Need.LABELS),
        }

    def _own_transform(self, transform: Transform) -> dict[str, Json]:
        stage = transform.stage if isinstance(transform, Function) else transform._stage
        place = f"{stage}_tfms"
        if _only_makes_floats(transform):
            return {"is": "to float", "stage": stage}
        forms = self._pipeline.validation_forms(transform)
        is_replaced = len(forms) == 1 and all(form is None or type(form) in TAGS for form in forms)
        given = transform.function if isinstance(transform, Function) else transform
        return {
            "is": "own transform",
            "name": self._name(given, place, Need.AUGMENTING if is_replaced else Need.INPUTS),
            "stage": stage,
            "in_validation": self._value(forms.pop(), place, Need.INPUTS) if is_replaced else None,
        }

    def _value(self, value: Any, place: str, need: Need, fitted: Collection[str] = ()) -> Json:
        """`fitted` is for a block of the user's: the attributes that its `fit` has set."""
        pack = partial(self._value, place=place, need=need)
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"is": "float", "spelt": str(value)}
        if isinstance(value, str) and len(value) > _LONGEST_INLINE:
            return {"is": "long text", "number": self._texts.setdefault(value, len(self._texts))}
        if value is None or isinstance(value, str | int | float):
            return value
        if is_list(value):
            return list(map(pack, value))
        if isinstance(value, Vocab):
            return {"is": "vocab", "names": list(map(pack, value))}
        if isinstance(value, frozenset):
            return {"is": "set", "members": list(map(pack, sorted(value)))}
        if isinstance(value, slice):
            return {"is": "slice", "bounds": pack((value.start, value.stop, value.step))}
        if isinstance(value, re.Pattern):
            return {"is": "pattern", "pattern": pack(value.pattern), "flags": value.flags}
        if isinstance(value, Transform) and type(value) not in TAGS:
            return self._own_transform(value)
        if isinstance(value, TrainOnly):
            pack = partial(pack, need=Need.AUGMENTING)
        if type(value) in TAGS:
            names = [field.name for field in dataclasses.fields(value) if field.init]
            if isinstance(value, ValueEncoder):
                pack = partial(pack, fitted=value.fitted)
            return {"is": TAGS[type(value)], **{name: pack(getattr(value, name)) for name in names}}
        if inspect.isfunction(value) and value in TAGS:
            return {"is": TAGS[value]}
        if isinstance(value, Block):
            return self._object(value, fitted, place, need)
        if isinstance(value, Encoder | RenderOptions):
            # Without it not even the form of a batch is known.
            return self._object(value, None, place, Need.INPUTS)
        if callable(value):
            return {"is": "own", "name": self._name(value, place, need)}
        raise DataError(
            f"{place} holds {excerpt(value)}, and a {type(value).__name__} cannot be saved. Use a string or a "
            "number there."
        )

    def _object(self, given: Stateful, fitted: Collection[str] | None, place: str, need: Need) -> Json:
        return {
            "is": next(tag for tag, base in _OWN_BASES.items() if isinstance(given, base)),
            "name": self._name(given, place, need),
            **pack_object(given, fitted, partial(self._value, place=place, need=need)),
        }

    def _name(self, given: object, place: str, need: Need) -> str:
        """The key under which `given` is to be supplied. One thing that is used twice has one key."""
        for name, known in self.functions.items():
            if known is given:
                if list(Need).index(need) < list(Need).index(self.owns[name].need):
                    self.owns[name] = dataclasses.replace(self.owns[name], place=place, need=need)
                return name
        called = getattr(given, "__name__", type(given).__name__)
        is_nameless = not called.isidentifier() or isinstance(given, partial) or is_ours(given)
        stem = place.split()[0] if is_nameless else called
        numbered = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(each for each in numbered if each not in self.owns)
        shows_arguments = isinstance(given, Block) or type(given).__module__.startswith("torchvision.")
        description = excerpt(given, 200) if shows_arguments else called
        self.owns[name] = Own(name, place, description, need, called if isinstance(given, Stateful) else "")
        self.functions[name] = given
        return name


def is_ours(given: object) -> bool:
    """Whether a factory made this getter. Those that have no tag hold the training data."""
    return type(given).__module__.startswith("blocks.")


def _only_makes_floats(transform: Transform) -> bool:
    """Whether it is what torchvision's ToTensor was read as, which the user never wrote and could not supply."""
    if not isinstance(transform, Function) or transform._name != "ToDtype":
        return False
    if not type(transform.function).__module__.startswith("torchvision."):
        return False
    return bool(transform.function.scale) and transform.function.dtype is torch.float32


def save(packed: Packed, file: Path) -> None:
    """Write the file, and name the user's own code that inference will need beside it."""
    write(packed.content, file)
    if needed := [own for own in packed.owns.values() if own.need in (Need.INPUTS, Need.ROWS)]:
        warn(
            f"{excerpt(file)} is saved, but a saved file never holds code, and inference needs some of yours:\n"
            + how_to_supply(needed, str(file))
        )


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
        self._makers: dict[str, Callable[..., object]] = {
            "float": lambda spelt: float(spelt),
            "long text": lambda number: content["texts"][number],
            "vocab": lambda names: Vocab(names),
            "set": lambda members: frozenset(members),
            "slice": lambda bounds: slice(*bounds),
            "pattern": re.compile,
            "to float": _to_float,
            "own": self._own,
            **{tag: partial(self._own_object, base) for tag, base in _OWN_BASES.items()},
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
