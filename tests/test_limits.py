"""Input far past each stated limit is refused by a process that has little memory and time to spare."""

import subprocess
import sys

import pytest

from tests.annotated import picture, write
from tests.pictures import claiming, encoded, noise, scene, tiff

CAPPED = """
import resource, sys
import cv2, pandas, psutil, tifffile, tokenizers
from blocks import *

def build(block, *values, first=ArrayBlock, given=0):
    declared = DataBlock((first, block), splitter=RandomSplitter(0))
    return declared.dataloaders([(given, value) for value in values], num_workers=0, device="cpu")

many = [f"w{number}" for number in range(50_000)]
process = psutil.Process()
for limit, allowed in [
    (resource.RLIMIT_AS, process.memory_info().vms + 2**29),
    (resource.RLIMIT_CPU, int(sum(process.cpu_times()[:2])) + 30),
]:
    resource.setrlimit(limit, (allowed, allowed))
for call in sys.argv[1:]:
    try:
        print(eval(call))
    except DataError as error:
        print(repr(str(error)))
"""
OPTION_BY_CALL = {
    "build(ImageBlock(8), 'huge.png')": "max_pixels=",
    "build(ImageBlock(8), 'huge.jpg')": "max_pixels=",
    "build(ImageBlock(8), 'huge.tif')": "max_pixels=",
    "build(ImageBlock(8), 'huge.ppm')": "max_pixels=",
    "build(ImageBlock(8), 'huge.gif')": "max_pixels=",
    "build(MaskBlock, 'huge.png', first=ImageBlock(8), given='a.jpg')": "max_pixels=",
    "DetectionDataLoaders.from_coco('deep.json', size=8)": "max_depth=",
    "DetectionDataLoaders.from_voc('.', size=8)": "max_depth=",
    "DetectionDataLoaders.from_yolo('deep.yaml', size=8)": "max_depth=",
    "build(MultiCategoryBlock(max_vocab=99), many)": "max_vocab=",
    "build(TextBlock(max_vocab=99), ' '.join(many))": "max_vocab=",
    "build(TagBlock, [10**12], first=TextBlock, given='word')": "max_vocab=",
    "ArrayDataLoaders.from_arrays(range(len(many)), many, CategoryBlock(max_vocab=99))": "max_vocab=",
    "TabularDataLoaders.from_df(pandas.DataFrame({'id': many}), cat_names='id', max_vocab=99)": "max_vocab=",
}


def write_huge_headers(folder):
    write(folder / "huge.png", claiming(60000, 50000))
    write(folder / "huge.ppm", b"P6 60000 50000 255\n" + bytes(99))
    # Pillow allocates the background of a GIF's frame while it opens the file.
    gif = encoded(noise(123, 77), "GIF", disposal=2)
    write(folder / "huge.gif", gif.replace(bytes([77, 0, 123, 0]), (60000).to_bytes(2, "little") * 2))
    for name, content, order in [
        ("huge.jpg", encoded(scene(123, 77), "JPEG"), "big"),
        ("huge.tif", tiff(noise(123, 77)), "little"),
    ]:
        for side in (123, 77):
            content = content.replace(side.to_bytes(2, order), (60000).to_bytes(2, order), 1)
        write(folder / name, content)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_each_limit_refuses_under_a_cap_on_memory_and_time(tmp_path):
    write_huge_headers(tmp_path)
    picture(tmp_path / "a.jpg")
    depth = 500_000
    write(tmp_path / "deep.json", '{"info": ' + "[" * depth + "]" * depth + "}")
    write(tmp_path / "deep.yaml", "names: " + "[" * depth + "]" * depth)
    write(tmp_path / "a.xml", "<annotation>" + "<a>" * depth + "</a>" * depth + "</annotation>")
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *OPTION_BY_CALL], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for (call, option), message in zip(OPTION_BY_CALL.items(), done.stdout.splitlines(), strict=True):
        assert option in message, call
