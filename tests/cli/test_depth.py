import numpy as np
import pytest
from PIL import Image

from tests.reports import cases, command, facts, run_code, save_noise


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write_set(here, image, depth):
    """The depth of image n is 1000 + n."""
    for number in range(6):
        names = {"n": number, "split": "val" if number > 3 else "train"}
        save_noise(here / image.format(**names), number)
        (file := here / depth.format(**names)).parent.mkdir(parents=True, exist_ok=True)
        values = np.full((32, 48), 1000 + number, np.uint16)
        np.save(file, values) if file.suffix == ".npy" else Image.fromarray(values).save(file)


@pytest.mark.parametrize(
    ("image", "depth", "flags"),
    [
        ("images/{n}.jpg", "depth/{n}.png", []),
        ("rgb/{split}/{n}.png", "depth_maps/{split}/{n}_depth.npy", []),
        ("left/{n}.jpg", "{{lidar}}/{n}.tif", ["--images", "left", "--depth", "{lidar}"]),
    ],
)
def test_each_image_gets_its_own_depth(here, capsys, image, depth, flags):
    write_set(here, image, depth)
    status, report = command(capsys, ".", *flags)
    assert (status, facts(report)["Values"]) == (0, "1000 to 1005")
    valid = run_code(report)["dls"].valid
    found = [each.unique().item() for each in valid.one_batch()[1]]
    assert found == [1000 + int(file.stem) for file in valid.items]


def test_a_missing_map_is_a_fault(here, capsys):
    write_set(here, "images/{n}.jpg", "depth/{n}.png")
    (here / "depth/2.png").unlink()
    status, report = command(capsys, ".")
    assert status == 1 and "2.png" in cases(report, "fault", "")


def test_depth_inside_each_split_is_not_taken_for_a_class(here, capsys):
    write_set(here, "{split}/rgb/{n}.jpg", "{split}/depth/{n}.png")
    status, report = command(capsys, ".")
    assert status == 1 and "cannot tell" in str(report)
