"""Runs the Python examples of the README and of docs/, each page in a namespace of its own."""

import json
import re
import sys
import wave
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from PIL import Image

import blocks

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```\w*\n(?P<kind>\w+(?:Error|Warning)): (?P<message>.*?)\n```$)?",
    re.MULTILINE | re.DOTALL,
)
HUB_MODEL = re.compile(r'"((?:google-bert|sentence-transformers)/[\w.-]+|resnet\d+\.\w+)"')
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The guide has tests of its own, below.
GUIDE = ROOT / "docs" / "extending.md"


def write_photos(folder):
    """Two classes of dark photos of unequal size, with a bright spot at half the width and a quarter of the height."""
    for label in ("cat", "dog"):
        (folder / label).mkdir(parents=True)
        for number in range(10):
            side = 64 + 8 * number
            photo = Image.new("RGB", (side, side))
            photo.paste("white", (side // 2 - 4, side // 4 - 4, side // 2 + 4, side // 4 + 4))
            photo.save(folder / label / f"{number}.jpg", quality=95)


def write_sound(file, frames, rate=8000):
    file.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(file), "wb") as sound:
        sound.setparams((2, 2, rate, 0, "NONE", ""))
        sound.writeframes(np.array(frames, np.int16).tobytes())


def write_sounds(folder):
    """`N.wav` has 100 + N stereo frames, whose mean is 0.5 if it is loud and -0.125 if it is soft."""
    for label, frame in {"loud": (24576, 8192), "soft": (-8192, 0)}.items():
        for number in range(10):
            write_sound(folder / label / f"{number}.wav", [frame] * (100 + number))


@pytest.fixture
def run_page(tmp_path, monkeypatch, hub):
    """Runs a page among the files that examples name, and gives the names that it defined."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    write_photos(tmp_path / "photos")
    write_sounds(tmp_path / "sounds")
    rows = [
        "The soup was cold,O B-Negative I-Negative I-Negative",
        "Lovely staff here,B-Positive I-Positive O",
    ]
    (tmp_path / "reviews.csv").write_text("\n".join(["content,label", *rows * 10]), encoding="utf-8")
    # Dataclasses and pickle look a class's module up by name.
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def run(page):
        text = page.read_text(encoding="utf-8")
        for example in EXAMPLE.finditer(text):
            for name in HUB_MODEL.findall(example["code"]):
                hub(name if "/" in name else f"timm/{name}")
            # The blank lines make a traceback point at the page's own line.
            padding = "\n" * text.count("\n", 0, example.start("code"))
            run_example(compile(padding + example["code"], page, "exec"), example, vars(module))
        return module

    yield run
    plt.close("all")


def run_example(code, example, names):
    if example["kind"] is None:
        exec(code, names)
        return
    # The tests' settings turn a DataWarning into an error.
    with pytest.raises((blocks.BlocksError, blocks.DataWarning)) as caught:
        exec(code, names)
    assert example["kind"] in [kind.__name__ for kind in type(caught.value).__mro__]
    message = re.sub(r"\\+", "/", str(caught.value)).replace(f"{Path.cwd().as_posix()}/", "")
    assert message.split() == example["message"].split()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != GUIDE and EXAMPLE.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_run_and_give_the_messages_shown(page, run_page):
    run_page(page)


def test_audio_block_gives_mixed_and_padded_samples_with_their_labels(run_page):
    dls = run_page(GUIDE).sounds
    waves, labels = dls.valid.one_batch()
    lengths = [100 + int(file.stem) for file in dls.valid.items]
    assert len(set(lengths)) > 1 and waves.dtype == torch.float32
    for file, length, samples, label in zip(dls.valid.items, lengths, waves, labels, strict=True):
        level = {"loud": 0.5, "soft": -0.125}[file.parent.name]
        assert samples.tolist() == [level] * length + [0] * (max(lengths) - length)
        assert dls.vocab[int(label)] == file.parent.name
    assert dls.decode_batch(dls.test_dl(["sounds/loud/0.wav"]).one_batch()) == [("0.01 s, peak 0.50",)]


def test_audio_block_refuses_or_skips_a_file_of_another_rate(run_page):
    audio = run_page(GUIDE).AudioBlock(rate=8000)
    write_sound(Path("sounds/loud/fast.wav"), [(0, 0)], rate=44100)
    block = blocks.DataBlock((audio, blocks.CategoryBlock), get_y=blocks.parent_label)
    files = blocks.get_files("sounds")
    with pytest.raises(blocks.DataError, match="fast.wav is not 16-bit audio at 8000 Hz"):
        block.dataloaders(files)
    with pytest.warns(blocks.DataWarning, match="fast.wav"):
        dls = block.dataloaders(files, on_error="skip")
    assert len(dls.train_ds) + len(dls.valid_ds) == 20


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


def test_notebooks_are_stored_without_outputs():
    notebooks = [json.loads(file.read_bytes()) for file in (ROOT / "nbs").glob("*.ipynb")]
    assert notebooks and not any(cell.get("outputs") for each in notebooks for cell in each["cells"])
