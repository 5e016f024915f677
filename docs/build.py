"""Builds the site with Sphinx, as settings.ini says: the pages, the executed notebooks and the reference."""

import argparse
import configparser
import importlib.metadata
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nbclient
import nbformat
import reference
from sphinx.application import Sphinx

import blocks

ROOT = Path(__file__).resolve().parent.parent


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
        # Docstrings give values such as "auto" in plain quotes, which people copy.
        "smartquotes": False,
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


def gather_sources(settings: configparser.ConfigParser, folder: Path) -> None:
    """Sphinx reads one folder, and the pages stay plain Markdown, so its input is put together here."""
    notebooks = settings["notebooks"]["folder"]
    shutil.copytree(ROOT / "docs", folder)
    shutil.copytree(ROOT / notebooks, folder / notebooks, ignore=shutil.ignore_patterns(".*"))
    reference.write(folder)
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave the notebooks without their outputs")
    arguments = parser.parse_args()
    settings = read_settings()
    with tempfile.TemporaryDirectory() as scratch:
        sources, built = Path(scratch, "sources"), Path(scratch, "html")
        gather_sources(settings, sources)
        if not arguments.quick:
            execute_all(settings["notebooks"], sources)
        options = sphinx_options(settings)
        sphinx = Sphinx(sources, None, built, Path(scratch, "trees"), "html", options, warningiserror=True)
        sphinx.connect("autodoc-process-docstring", reference.format_docstring)
        sphinx.connect("autodoc-process-signature", reference.shorten_signature)
        sphinx.build()
        shutil.copytree(built, ROOT / settings["site"]["output"], dirs_exist_ok=True)
    print(f"The site starts at {Path(settings['site']['output'], 'index.html')}")
    return sphinx.statuscode


if __name__ == "__main__":
    sys.exit(main())
