"""Writes the pages of the reference, which Sphinx fills from the docstrings."""

import inspect
import io
import os
import pkgutil
import re
import textwrap
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from sphinx.application import Sphinx
from sphinx.ext.napoleon import GoogleDocstring
from sphinx.util.inspect import stringify_signature

import blocks
import blocks.api
from blocks.cli import main
from blocks.core.options import LoaderOptions

HELP = "blocks check --help"
OPTIONS = "blocks.core.options.LoaderOptions"


def public(*modules: str) -> list[str]:
    """The names of `from blocks import *` that these modules or packages define, in their order."""
    homes = {name: f"{getattr(getattr(blocks, name), '__module__', '')}." for name in blocks.__all__}
    names = (name for each in modules for name, home in homes.items() if home.startswith(f"blocks.{each}."))
    return [f"blocks.{name}" for name in dict.fromkeys(names)]


# Each page has sections, and each section lists objects, or modules for their docstring alone.
# A name stands in the last section that lists it, so a package need not spell out what its parts take from it.
PAGES = {
    "DataBlock and its loaders": {
        "The declaration": ["blocks.DataBlock"],
        "The loaders": ["blocks.DataLoaders", "blocks.dataloaders.loader.Loader"],
        "Single samples": ["blocks.dataloaders.split.Split", "blocks.dataloaders.split.Datasets"],
    },
    "Loader and split options": {"Loader options": [OPTIONS], "Splitting": ["blocks.sources.splitters"]},
    "Images": {
        "Factories": public(*(f"factories.{each}" for each in ("images", "segmentation", "detection"))),
        "Blocks and helpers": public(
            "kinds.vision.image", "kinds.vision.mask", "kinds.vision", "formats.coco"
        ),
        "The names of fastai 1": public("factories.databunch"),
    },
    "Text": {
        "Factories": public(*(f"factories.{each}" for each in ("text", "tags", "language", "text_pairs"))),
        "Blocks and helpers": public("kinds.text.block", "kinds.text"),
    },
    "Sound and video": {
        "Factories": public("factories.audio", "factories.video"),
        "Blocks": public("kinds.audio", "kinds.video"),
    },
    "Tables, arrays and labels": {
        "Factories": public("factories.tabular", "factories.arrays"),
        "Tables and arrays": [*public("kinds.tabular", "kinds.array"), "blocks.FillStrategy"],
        "Labels": public("kinds.labels"),
    },
    "Transforms": {
        "For images": [
            *public(
                "kinds.vision.transforms.presets", "kinds.vision.transforms.crops", "kinds.vision.transforms"
            ),
            "blocks.PadMode",
            "blocks.ResizeMethod",
        ],
        "For sound": public("kinds.audio.transforms"),
        "For any batch": public("api.transform", "api.normalize", "api.mix", "api.batches"),
        "Statistics for Normalize": [f"blocks.{name}" for name in blocks.__all__ if name.endswith("_stats")],
    },
    "Sources, getters and splitters": {
        "Sources": public("io", "formats.tables"),
        "Getters": public("sources.getters"),
        "Splitters": [f"blocks.{name}" for name in blocks.__all__ if name.endswith("Splitter")],
    },
    "Checks and errors": {
        "The report": ["blocks.report.check.report.Report"],
        "The command line": [HELP],
        "Errors": [*public("core.errors"), "blocks.core.errors.Problem"],
    },
    "Saving": {
        "Loading": ["blocks.load", "blocks.dataloaders.dataloaders.SavedLoaders"],
        "The saved file": ["blocks.pipeline.saving"],
    },
    "Trainers": {
        "Hugging Face": ["blocks.interop.huggingface.Trainer"],
        "Lightning": ["blocks.interop.lightning"],
        "fastai": ["blocks.interop.fastai"],
    },
    "Your own blocks": {
        "Value by value": ["blocks.Block", "blocks.TransformBlock"],
        "The classes of blocks.api": [f"blocks.api.{name}" for name in blocks.api.__all__ if name != "Block"],
    },
}
HOMES = {
    path: (page, section)
    for page, sections in PAGES.items()
    for section, paths in sections.items()
    for path in paths
}
# What DataLoaders inherits is shown once, and not again under every factory.
INHERITING = ("DataLoaders", "Loader", "SavedLoaders")
RETURNED = ("Loader", "SavedLoaders", "Split", "Datasets", "Report", "Cells", "Problem")
FRAMEWORK_BASES = "FastaiFitted, FastaiLoaders, FastaiLoader, LightningLoader, ABC"


@cache
def is_object(path: str) -> bool:
    return path != HELP and not inspect.ismodule(pkgutil.resolve_name(path))


def short(path: str) -> str:
    return path.rpartition(".")[2]


def command_help() -> str:
    with (
        mock.patch.dict(os.environ, COLUMNS="100"),
        redirect_stdout(io.StringIO()) as text,
        suppress(SystemExit),
    ):
        main(HELP.split()[1:])
    return f"`{HELP}` prints this::\n\n{textwrap.indent(text.getvalue(), '   ')}"


def entry(path: str) -> str:
    if path == HELP:
        return command_help()
    value = pkgutil.resolve_name(path)
    if inspect.ismodule(value):
        return "\n".join(laid_out(inspect.getdoc(value).splitlines()))
    if inspect.isfunction(value):
        return f".. autofunction:: {path}"
    if not inspect.isclass(value):
        return f".. py:data:: {path}\n   :value: {value!r}"
    if path == OPTIONS or short(path) == "Trainer":
        return f".. autoclass:: {path}"
    if blocks.Block in value.__mro__[1:]:
        # What it overrides is described once, under Block.
        protocol = ", ".join(name for name in vars(blocks.Block) if not name.startswith("_"))
        return f".. autoclass:: {path}\n   :members:\n   :exclude-members: {protocol}"
    inherited = f"\n   :inherited-members: {FRAMEWORK_BASES}" if short(path) in INHERITING else ""
    return f".. autoclass:: {path}\n   :members:{inherited}"


def write(folder: Path) -> None:
    """Write the pages beneath `folder`, and list them with their names at the end of its reference.md."""
    if missing := {f"blocks.{name}" for name in blocks.__all__} - HOMES.keys():
        raise SystemExit(f"docs/reference.py has no section for {', '.join(sorted(missing))}.")
    (folder / "reference").mkdir()
    files, index = [], []
    for page, sections in PAGES.items():
        parts, names = [f"{page}\n{'=' * len(page)}"], []
        for section, listed in sections.items():
            paths = [path for path in listed if HOMES[path] == (page, section)]
            parts += [f"{section}\n{'-' * len(section)}", *map(entry, paths)]
            names += [f"{{py:obj}}`~{path}`" if is_object(path) else section for path in paths]
        files.append("reference/" + re.sub(r"\W+", "-", page.lower()))
        (folder / f"{files[-1]}.rst").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        index.append(f"| [{page}]({files[-1]}.rst) | {', '.join(names)} |")
    table = ["", "| page | describes |", "| --- | --- |", *index]
    with (folder / "reference.md").open("a", encoding="utf-8") as file:
        file.write("\n".join([*table, "", "```{toctree}", ":hidden:", "", *files, "```", ""]))


def laid_out(lines: list[str]) -> list[str]:
    """With `Args:` as a list, and a link for each name that the reference has."""
    paths = {short(path): path for path in HOMES if is_object(path)} | {OPTIONS: OPTIONS}

    def linked(found: re.Match[str]) -> str:
        return f":py:obj:`~{paths[found[1]]}`" if found[1] in paths else found[0]

    # Napoleon's own hook would also read a property's `Words: more` as a type.
    text = "\n".join(GoogleDocstring(lines, what="function").lines())
    return re.sub(r"`([^`]+)`", linked, text).split("\n")


def shared_options(value: Any) -> list[str]:
    """The loader options that a function takes with their usual defaults."""
    if not inspect.isroutine(value):
        return []
    own, usual = inspect.signature(value).parameters, inspect.signature(LoaderOptions).parameters
    if "worker_type" not in own:
        return []
    return [
        name
        for name, each in own.items()
        if name in usual and each.kind is each.KEYWORD_ONLY and each.default == usual[name].default
    ]


def format_docstring(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    lines[:] = laid_out(lines)
    if shared_options(value) and OPTIONS not in "".join(lines):
        lines += ["", "`**options` are the :doc:`shared options </reference/loader-and-split-options>`.", ""]


def shorten_signature(app: Sphinx, kind: str, name: str, value: Any, *_: Any) -> tuple[str, None] | None:
    """Eighteen loader options would bury a factory's own, and nobody calls the classes that are only returned."""
    if (inspect.isclass(value) and issubclass(value, blocks.DataLoaders)) or short(name) in RETURNED:
        return "", None
    if not (shared := shared_options(value)):
        return None
    kept = [
        each for each in inspect.signature(value).parameters.values() if each.name not in (*shared, "self")
    ]
    signature = inspect.Signature([*kept, inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)])
    return stringify_signature(signature, show_annotation=False), None
