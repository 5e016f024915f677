"""`public.txt` records the public surface, so that no change to it is an accident.

After a change, run `python -m tests.test_public`. A line that goes needs its upgrade step in CHANGELOG.md.
"""

import inspect
from pathlib import Path
from types import SimpleNamespace

import blocks
from blocks.api.findings import Case, Finding
from blocks.core.errors import Skipped
from blocks.core.vocab import Vocab
from blocks.dataloaders.dataloaders import SavedLoaders
from blocks.dataloaders.loader import Loader
from blocks.dataloaders.split import Datasets, Split
from blocks.report.check import Report

PROMISED = Path(__file__).with_name("public.txt")
RETURNED = (Loader, Split, Datasets, SavedLoaders, Report, Vocab)


def arguments(name, function):
    """A line for each argument: its place if it has one, and its default if that is a plain value."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self":
            position = "*" if each.kind is each.KEYWORD_ONLY else place
            is_plain = isinstance(each.default, str | int | float | tuple | None)
            yield f"{name}({position}: {each.name}{f'={each.default!r}' if is_plain else ''})"


def is_foreign(cls, name):
    """What only another framework calls, or Python itself defines, is not ours to promise."""
    owner = next(each for each in cls.__mro__ if name in vars(each))
    return owner.__module__.startswith("blocks.interop.") or not owner.__module__.startswith("blocks.")


def members(cls):
    for name in dir(cls):
        # What one public class inherits from another is recorded once, and a field as its argument.
        parents = [each for each in cls.__mro__[1:] if each.__name__ in blocks.__all__]
        is_inherited = name not in vars(cls) and any(hasattr(parent, name) for parent in parents)
        is_field = name in getattr(cls, "__dataclass_fields__", ())
        if not (name.startswith("_") or is_inherited or is_field or is_foreign(cls, name)):
            yield f"{cls.__name__}.{name}"
            if inspect.isroutine(member := getattr(cls, name)):
                yield from arguments(f"{cls.__name__}.{name}", member)


def surface():
    for name in blocks.__all__:
        thing = getattr(blocks, name)
        yield name
        if isinstance(thing, SimpleNamespace):
            yield from (f"{name}.{member}={value!r}" for member, value in vars(thing).items())
        if callable(thing) and not (isinstance(thing, type) and issubclass(thing, BaseException)):
            yield from arguments(name, thing)
            if isinstance(thing, type):
                yield from members(thing)
    for cls in RETURNED:
        yield from members(cls)
    dls = blocks.DataBlock((blocks.ArrayBlock, blocks.CategoryBlock)).dataloaders([(1, "a")] * 5)
    records = Skipped(0, "", ""), Finding("note", ""), Case("")
    for made in (dls, dls.train, dls.train_ds, dls.new_empty(), dls.vocab, *records):
        yield from (f"{type(made).__name__}.{name}" for name in vars(made) if not name.startswith("_"))


def promised():
    return set(PROMISED.read_text(encoding="utf-8").splitlines())


def test_no_public_name_argument_position_or_default_has_gone():
    assert sorted(promised() - set(surface())) == []


def test_nothing_is_public_by_accident():
    assert sorted(set(surface()) - promised()) == []


def test_star_import_shadows_neither_fastais_transform_nor_its_data_loader():
    assert not {"Transform", "DataLoader"} & set(blocks.__all__)


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(set(surface()))), encoding="utf-8")
