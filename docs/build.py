"""Builds the site with Sphinx, as settings.ini says: the pages, the executed notebooks and the reference."""

import configparser
import importlib.metadata
import inspect
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nbclient
import nbformat
from sphinx.application import Sphinx
from sphinx.ext.napoleon import GoogleDocstring

import blocks
from blocks.dataloaders.loader import Loader
from blocks.dataloaders.split import Datasets, Split
from blocks.report.check.report import Report

ROOT = Path(__file__).resolve().parent.parent

REFERENCE_SECTIONS = {
    "DataBlock and DataLoaders": ("blocks.datablock", "blocks.dataloaders"),
    "Factories": ("blocks.factories",),
    "Transforms": (
        "blocks.kinds.vision.transforms",
        "blocks.api.transform",
        "blocks.api.normalize",
        "blocks.api.mix",
    ),
    "Blocks": ("blocks.kinds", "blocks.api"),
    "Getters and splitters": ("blocks.sources", "blocks.io", "blocks.formats"),
    "Errors": ("blocks.core",),
}


def read_settings() -> configparser.ConfigParser:
    settings = configparser.ConfigParser()
    # The keys under [navigation] are headings, so they keep their capitals.
    settings.optionxform = str
    settings.read_string((ROOT / "settings.ini").read_text(encoding="utf-8"))
    return settings


def sphinx_options(settings: configparser.ConfigParser) -> dict[str, Any]:
    return {
        "project": blocks.__name__,
        "release": importlib.metadata.version(blocks.__name__),
        "extensions": ["myst_nb", "sphinx.ext.autodoc"],
        "html_theme": settings["site"]["theme"],
        "html_title": blocks.__name__,
        "html_show_copyright": False,
        "html_copy_source": False,
        "html_static_path": ["static"],
        "html_css_files": ["site.css"],
        "highlight_language": "text",
        "myst_heading_anchors": 3,
        # Sphinx would execute them one after another, which takes twice as long on two cores.
        "nb_execution_mode": "off",
        "nb_merge_streams": True,
        # Progress bars go there.
        "nb_output_stderr": "remove",
        # Docstrings mark code with single backticks, as Markdown does.
        "default_role": "literal",
        "add_module_names": False,
        "autodoc_member_order": "bysource",
        "autodoc_typehints": "none",
        "toc_object_entries_show_parents": "hide",
    }


def navigation(settings: configparser.ConfigParser) -> str:
    trees = []
    for heading, pages in settings["navigation"].items():
        trees.append(
            "\n".join(["```{toctree}", ":hidden:", f":caption: {heading}", "", *pages.split(), "```"])
        )
    return "\n" + "\n\n".join(trees) + "\n"


def entry(path: str, value: Any) -> str:
    if inspect.isfunction(value):
        return f".. autofunction:: {path}"
    if not inspect.isclass(value):
        return f".. py:data:: {path}\n   :value: {value!r}"
    # What DataLoaders inherits is shown once, and not again under every factory.
    hooks = "FastaiLoaders, FastaiLoader, LightningLoader"
    inherited = f"\n   :inherited-members: {hooks}" if value in (blocks.DataLoaders, Loader) else ""
    undocumented = "\n   :undoc-members:" if value in (blocks.DataLoaders, Loader) else ""
    return f".. autoclass:: {path}\n   :members:{inherited}{undocumented}"


def reference() -> str:
    sections: dict[str, list[str]] = {title: [] for title in REFERENCE_SECTIONS}
    for name in blocks.__all__:
        value = getattr(blocks, name)
        module = value.__module__ if callable(value) else ""
        homes = (title for title, layers in REFERENCE_SECTIONS.items() if module.startswith(layers))
        sections.setdefault(next(homes, "Constants"), []).append(entry(f"blocks.{name}", value))
    returned = (Loader, Split, Datasets, Report)
    sections["What calls return"] = [entry(f"{each.__module__}.{each.__name__}", each) for each in returned]
    parts = ["Reference\n=========", "`from blocks import *` gives every name above `What calls return`_."]
    for title, entries in sections.items():
        parts += [f"{title}\n{'-' * len(title)}", *entries]
    return "\n\n".join(parts) + "\n"


def format_arguments(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Lays out `Args:` sections. Napoleon's own hook would also read a property's `Words: more` as a type."""
    lines[:] = GoogleDocstring(lines, what="function").lines()


def gather_sources(settings: configparser.ConfigParser, folder: Path) -> None:
    """Sphinx reads one folder, and the pages stay plain Markdown, so its input is put together here."""
    notebooks = settings["notebooks"]["folder"]
    shutil.copytree(ROOT / "docs", folder)
    shutil.copytree(ROOT / notebooks, folder / notebooks, ignore=shutil.ignore_patterns(".*"))
    (folder / "reference.rst").write_text(reference(), encoding="utf-8")
    with (folder / "index.md").open("a", encoding="utf-8") as index:
        index.write(navigation(settings))


def execute(file: Path, cell_timeout: int) -> None:
    """Store a notebook's outputs in it. It runs in an empty folder, on one core, as others run beside it."""
    notebook = nbformat.read(file, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = nbclient.NotebookClient(notebook, timeout=cell_timeout)
        client.execute(cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"})
    nbformat.write(notebook, file)
    print(f"Executed {file.name}")


def execute_all(settings: configparser.SectionProxy, sources: Path) -> None:
    files = sorted((sources / settings["folder"]).glob("*.ipynb"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda file: execute(file, settings.getint("cell_timeout_seconds")), files))


def main() -> int:
    settings = read_settings()
    with tempfile.TemporaryDirectory() as scratch:
        sources, built = Path(scratch, "sources"), Path(scratch, "html")
        gather_sources(settings, sources)
        execute_all(settings["notebooks"], sources)
        options = sphinx_options(settings)
        sphinx = Sphinx(sources, None, built, Path(scratch, "trees"), "html", options, warningiserror=True)
        sphinx.connect("autodoc-process-docstring", format_arguments)
        sphinx.build()
        shutil.copytree(built, ROOT / settings["site"]["output"], dirs_exist_ok=True)
    print(f"The site starts at {Path(settings['site']['output'], 'index.html')}")
    return sphinx.statuscode


if __name__ == "__main__":
    sys.exit(main())
