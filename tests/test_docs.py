"""Runs the Python examples of the README and of docs/, each page in a namespace of its own."""

import doctest
import io
import json
import os
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from PIL import Image

import blocks
from blocks.cli import main
from blocks.cli.formats import known_formats
from examples.ranks import Double, RankBlock, RankEncoder, RankOptions
from examples.samples import SETS

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```\w*\n(?P<kind>\w+(?:Error|Warning)): (?P<message>.*?)\n```$|\n!\[[^]]*\]\((?P<picture>[^)]+)\)"
    r"|\nThis prints:\n\n```text\n(?P<printed>.*?)\n```$)?",
    re.MULTILINE | re.DOTALL,
)
HUB_MODEL = re.compile(
    r'"((?:facebook|google-bert|google-t5|openai|openai-community|HuggingFaceTB|sentence-transformers)/[\w.-]+'
    r'|resnet\d+\.\w+)"'
)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The guide has tests of its own, below.
GUIDE = ROOT / "docs" / "extending.md"


def write_spots(folder):
    """Dark pictures of unequal size, with a bright spot at half the width and a quarter of the height."""
    for label in ("left", "right"):
        (folder / label).mkdir(parents=True)
        for number in range(10):
            side = 64 + 8 * number
            photo = Image.new("RGB", (side, side))
            photo.paste("white", (side // 2 - 4, side // 4 - 4, side // 2 + 4, side // 4 + 4))
            photo.save(folder / label / f"{number}.jpg", quality=95)


@pytest.fixture
def run_page(tmp_path, monkeypatch, hub, capsys):
    """Runs a page among the sample sets that it names, and gives the names that it defined."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    # Dataclasses and pickle look a class's module up by name.
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def run(page):
        text = page.read_text(encoding="utf-8")
        for name, write in (SETS | ({"photos": write_spots} if page == GUIDE else {})).items():
            if re.search(f'"{re.escape(name)}["/]', text):
                write(tmp_path / name)
        for example in EXAMPLE.finditer(text):
            for name in HUB_MODEL.findall(example["code"]):
                hub(name if "/" in name else f"timm/{name}")
            # The blank lines make a traceback point at the page's own line.
            padding = "\n" * text.count("\n", 0, example.start("code"))
            run_example(compile(padding + example["code"], page, "exec"), example, vars(module))
            printed = capsys.readouterr().out
            if example["printed"]:
                assert reads_as(printed, example["printed"]), printed
            if example["picture"] and os.environ.get("BLOCKS_REDRAW"):
                redraw(page.parent / example["picture"], printed)
            plt.close("all")
        return module

    return run


def run_example(code, example, names):
    if example["kind"] is None:
        exec(code, names)
        return
    # The tests' settings turn a DataWarning into an error.
    with pytest.raises((blocks.BlocksError, blocks.DataWarning)) as caught:
        exec(code, names)
    assert example["kind"] in [kind.__name__ for kind in type(caught.value).__mro__]
    assert from_here(str(caught.value)).split() == example["message"].split()


def from_here(text):
    return re.sub(r"\\+", "/", text).replace(f"{Path.cwd().as_posix()}/", "")


def reads_as(printed, shown):
    """A page may wrap long lines, and write `...` for what it leaves out."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, from_here(printed), flags)


def redraw(file, printed):
    """Saves the figure that an example drew, or else what it printed."""
    if not plt.get_fignums():
        assert printed, f"The example above {file.name} neither draws nor prints."
        wrapped = "\n".join(textwrap.fill(line, 105, subsequent_indent="  ") for line in printed.splitlines())
        plt.figure(figsize=(0.1, 0.1)).text(0, 0, wrapped.rstrip(), family="monospace", parse_math=False)
    figure, drawn = plt.gcf(), io.BytesIO()
    figure.savefig(drawn, dpi=min(100, 880 / figure.get_figwidth()), bbox_inches="tight")
    Image.open(drawn).convert("RGB").quantize().save(file, optimize=True)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != GUIDE and EXAMPLE.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_run_and_give_the_messages_shown(page, run_page):
    run_page(page)


def test_the_guides_kind_of_data_is_the_example_file():
    example = (ROOT / "examples" / "letters.py").read_text(encoding="utf-8")
    assert EXAMPLE.search(GUIDE.read_text(encoding="utf-8"))["code"] == example
    assert len(example.splitlines()) < 80


def ranked_prices(**transforms):
    prices = [(number**2, "dear" if number > 50 else "cheap") for number in range(100)]
    return blocks.DataBlock((RankBlock, blocks.CategoryBlock), **transforms).dataloaders(prices, bs=8)


def test_rank_block_gives_the_share_of_training_rows_below_also_once_loaded(tmp_path):
    dls = ranked_prices()
    training, new = np.array([price for price, _ in dls.train.items]), [-1, 900, 5000, 10**6]
    with pytest.warns(blocks.DataWarning, match="RankEncoder"):
        dls.save(tmp_path / "ranked.json")
    functions = {"RankEncoder": RankEncoder, "RankOptions": RankOptions}
    loaded = blocks.load(tmp_path / "ranked.json", functions=functions)
    for loaders in (dls, loaded):
        (ranks,) = loaders.test_dl(new).one_batch()
        assert ranks.tolist() == pytest.approx([(training < price).mean() for price in new], abs=0.02)
    with pytest.raises(blocks.DataError, match="1 of 2 rows have no number"):
        loaded.test_dl([1.0, float("nan")])


def test_rank_renderer_doubles_in_training_only():
    dls = ranked_prices(batch_tfms=Double())
    for loader, factor in ((dls.train, 2), (dls.valid, 1)):
        assert max(ranks.max() for ranks, _ in loader) / factor == pytest.approx(0.8, abs=0.21)


def test_rank_renderer_is_saved_and_doubles_for_augment(tmp_path):
    dls = ranked_prices(batch_tfms=Double())
    with pytest.warns(blocks.DataWarning, match="RankOptions"):
        dls.save(tmp_path / "ranked.json")
    functions = {"RankEncoder": RankEncoder, "RankOptions": RankOptions, "Double": Double()}
    loaded = blocks.load(tmp_path / "ranked.json", functions=functions)
    for augment, rank in ((False, 1), (True, 2)):
        assert loaded.test_dl([10**6], augment=augment).one_batch()[0].tolist() == [rank]


def test_shear_moves_a_point_sideways_with_its_pixels_in_training_only(run_page):
    dls = run_page(GUIDE).slanted
    images, points = (member.cpu() for member in dls.one_batch())
    spots = images[:, 0] * (images[:, 0] > 0.2)
    centres = (torch.arange(64) + 0.5) / 32 - 1
    spot_x = (spots.sum(dim=1) * centres).sum(dim=1) / spots.sum(dim=(1, 2))
    x, y = points[:, 0].T
    assert torch.allclose(x, spot_x, atol=0.01) and torch.allclose(y, torch.tensor(-0.5))
    assert 0.1 < x.abs().max() <= 0.25
    assert torch.allclose(dls.valid.one_batch()[1].cpu(), torch.tensor([0, -0.5]), atol=1e-6)


def test_transform_block_gives_what_its_function_returns(run_page):
    dls = run_page(GUIDE).counted
    counts, labels = dls.one_batch()
    expected = {"short": [3, 1, 1, 2], "long": [2, 3, 4, 3]}
    assert counts.tolist() == [expected[dls.vocab[label]] for label in labels.tolist()]


def test_the_commands_help_describes_every_format(capsys):
    with pytest.raises(SystemExit):
        main(["check", "--help"])
    kinds = capsys.readouterr().out.partition("for --format:")[2]
    described = re.findall(r"^  ([\w-]+(?:, [\w-]+)*)", kinds, re.MULTILINE)
    assert sorted(", ".join(described).split(", ")) == sorted(known_formats())


def test_notebooks_are_stored_without_outputs():
    notebooks = [json.loads(file.read_bytes()) for file in (ROOT / "nbs").glob("*.ipynb")]
    assert notebooks and not any(cell.get("outputs") for each in notebooks for cell in each["cells"])
