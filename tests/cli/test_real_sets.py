import shutil

import pytest

from tests.reports import cases, chart, command, facts, run_code, truncate

pytestmark = pytest.mark.filterwarnings("ignore::blocks.DataWarning")

ROWS = {
    "ants_bees": (132, "imageNotFound.gif: GIF", "the folder 'val'", "'.jpeg'"),
    "large_photos": (5, "6 to 22.1"),
    "exif": (9, "Landscape_0.jpg: orientation 0"),
    "pngsuite": (161, "s01n3p01.png: 1 x 1", "16-bit RGB with alpha", "1-bit grey", "palette"),
    "wnut17": (3394 + 1009 + 1287, "train 828", "white space"),
    "movie_slots": (2297 + 981, "CRLF line ends; no labels", "'B_location' (2 words)", "B_ I_"),
    "banking77": (10003 + 3080, "line break", "grouped by class"),
    "titanic": (891, "'Age': 177 gaps", "'Cabin': 687 gaps", "'Embarked': 2 gaps"),
    "coco_nuts": (18, "'Boxes': '165'", "image ids from 0 to 17; category ids from 1 to 3"),
    "voc_blood": (40, "BloodImage_00338.xml", "BloodImage_00343.xml"),
    "yolo_chess": (47, "does not resolve as written", "1 of 47 rows have no box"),
    "camvid": (11, "'Classes present': '12'"),
    "voc_masks": (3, "255 (ignored)"),
    "faces": (24, "points outside their image"),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_sound_set_shows_its_oddities_and_loads_with_the_printed_code(data, capsys, name):
    rows, *oddities = ROWS[name]
    status, report = command(capsys, data / name)
    assert status == 0, report["findings"]
    assert sum(report["splits"].values()) == rows
    assert [each for each in oddities if each not in str(report)] == []
    dls = run_code(report)["dls"]
    assert len(dls.train_ds) == report["splits"]["train"]
    assert dls.train_ds[0]


def test_test_labels_that_are_spelt_otherwise_are_noted(data, capsys):
    status, report = command(capsys, data / "adult")
    assert status == 0
    assert sorted(cases(report, "note", "taken for another").split("\n")) == [
        "'<=50K.' is read as '<=50K'",
        "'>50K.' is read as '>50K'",
    ]
    poorer = (data / "adult" / "test.csv").read_text().count("<=50K.")
    assert chart(report, "Rows per class")["<=50K"][2] == poorer
    assert "no header; a space after each separator" in facts(report)["train"]
    rows = [line.split(", ") for file in (data / "adult").iterdir() for line in file.read_text().splitlines()]
    assert sum(chart(report, "Gaps per column")["1"]) == sum(row[1:2] == ["?"] for row in rows)
    assert len(run_code(report)["test"].dataset) == 2000


def test_ten_planted_faults_are_all_found(data, tmp_path, capsys):
    root = shutil.copytree(data / "ants_bees", tmp_path / "set", copy_function=shutil.copyfile)
    for folder in (root, *root.glob("*"), *root.glob("*/*")):
        folder.chmod(0o755)
    ants, bees = (sorted((root / "train" / name).glob("*.jpg")) for name in ("ants", "bees"))
    ants[0].write_bytes(b"")
    ants[1].write_text("<html>Not found</html>")
    truncate(ants[2])
    ants[3].write_bytes(ants[3].read_bytes()[:100])
    half = bees[0].stat().st_size // 2
    bees[0].write_bytes(bees[0].read_bytes()[:half] + bytes(half))
    shutil.copy(ants[4], root / "val" / "ants" / "leak.jpg")
    shutil.copy(ants[5], root / "train" / "bees" / "clash.jpg")
    for file, folder in [(bees[1], "train/bee"), (bees[2], "val/wasps"), (bees[3], "train")]:
        (root / folder).mkdir(exist_ok=True)
        file.rename(root / folder / file.name)

    status, report = command(capsys, root)
    assert status == 1
    unread, undecoded = cases(report, "fault", "3 of"), cases(report, "fault", "cannot be decoded")
    assert all(ants[place].name in unread for place in (0, 1, 3))
    assert [ants[2].name in undecoded, bees[0].name in undecoded, undecoded.count("\n")] == [True, True, 1]
    assert "leak.jpg" in cases(report, "fault", "1 image found in more than one split")
    assert "clash.jpg" in cases(report, "fault", "1 image found with different labels")
    assert "'bee' (1 row) beside 'bees'" in cases(report, "fault", "spelt in a second way")
    assert cases(report, "fault", "no training example") == "'wasps' (1 row)"
    assert bees[3].name in cases(report, "note", "no class folder")
    assert len(run_code(report)["dls"].skipped) == 3
