import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from blocks.cli import main
from examples.samples.shapes import write_shapes
from tests.reports import cases, chart, command, facts, run_code, save_noise

pytestmark = pytest.mark.filterwarnings("ignore::blocks.DataWarning")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(file, *lines, encoding="utf-8"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n", encoding=encoding)


def reviews(separator=","):
    return [
        f"review{separator}stars",
        *(f"café number {row} was fine{separator}{'ab'[row % 2]}" for row in range(10)),
    ]


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_an_image_table_finds_its_folder_and_suffix_and_reports_both_kinds_of_gap(here, capsys):
    for number in range(12):
        save_noise(here / "set" / "pictures" / f"{number:03}.png", number)
    rows = [f"{number:03},{'' if number == 3 else 'ab'[number % 2]}" for number in [*range(11), 99]]
    write(here / "set" / "labels.csv", "id,breed", *rows)
    status, report = command(capsys, "set")
    assert status == 1
    assert "099.png" in cases(report, "fault", "cannot be read")
    assert cases(report, "fault", "no label").startswith("line 5")
    assert cases(report, "note", "1 image that labels.csv does not list").endswith("011.png")
    dls = run_code(report)["dls"]
    assert (len(dls.train_ds) + len(dls.valid_ds), dls.vocab) == (10, ["a", "b"])


@pytest.mark.parametrize(
    ("names", "cells", "shape", "dtype"),
    [
        ("tags", ["a;b", "b"], (2,), "float32"),
        ("a,b,c", ["1,0,1", "0,1,0"], (3,), "float32"),
        ("age", ["1.5", "20"], (), "float32"),
        ("x0,y0,x1,y1", ["1,2,3,4", "5,6,7,8"], (2, 2), "float32"),
        ("split,label", ["train,a", "train,b", "valid,a"], (), "int64"),
    ],
)
def test_the_target_of_an_image_table_is_guessed(here, capsys, names, cells, shape, dtype):
    files = [save_noise(here / f"{number}.jpg", number).name for number in range(6)]
    write(here / "data.csv", f"file,{names}", *map(",".join, zip(files, cells * 3, strict=False)))
    status, report = command(capsys, "data.csv")
    target = run_code(report)["dls"].train_ds[0][1]
    assert (status, target.shape, str(target.dtype)) == (0, shape, f"torch.{dtype}")


def test_a_class_called_mask_is_no_folder_of_masks(here, capsys):
    for number in range(6):
        save_noise(here / ("mask", "no_mask")[number % 2] / f"{number}.jpg", number)
    assert run_code(command(capsys, ".")[1])["dls"].vocab == ["mask", "no_mask"]


@pytest.mark.parametrize("value", [255, (200, 0, 0)])
def test_masks_of_two_colours_are_two_classes_and_a_missing_one_is_a_fault(here, capsys, value):
    (here / "masks").mkdir()
    for number in range(5):
        save_noise(here / "images" / f"{number}.jpg", number)
        mask = np.zeros((32, 48, *np.shape(value)), np.uint8)
        mask[:8] = value
        Image.fromarray(mask).save(here / "masks" / f"{number}.png")
    (here / "masks" / "2.png").unlink()
    status, report = command(capsys, ".")
    assert status == 1
    assert "2.png" in cases(report, "fault", "no mask")
    assert sum(chart(report, "Pixels per class id")["1"]) == 4 * 8 * 48
    assert run_code(report)["dls"].c == 2


def test_a_label_with_no_image_is_one_fault_and_the_rest_is_still_checked(here, capsys):
    write(here / "classes.txt", "cat")
    for number in range(4):
        save_noise(here / "images" / f"{number}.jpg", number)
        write(here / "labels" / f"{number}.txt", f"{7 if number == 1 else 0} 0.5 0.5 0.2 0.2")
    write(here / "labels" / "lost.txt", "0 0.5 0.5 0.2 0.2")
    status, report = command(capsys, ".")
    assert (status, [each["severity"] for each in report["findings"]]) == (1, ["fault", "fault"])
    assert "lost.txt" in cases(report, "fault", "no counterpart")
    assert "1.txt" in cases(report, "fault", "cannot be read")
    assert len(run_code(report)["dls"].skipped) == 1


@pytest.mark.parametrize("name", ["data.txt", "data.tsv", "data.conll"])
def test_conll_is_known_by_its_contents(here, capsys, name):
    write(here / name, *(f"Ann{row}\tB-PER\nsings\tO\n" for row in range(5)))
    assert run_code(command(capsys, name)[1])["dls"].vocab == ["O", "B-PER"]


def test_an_encoding_is_asked_for_and_reaches_every_file_of_the_code(here, capsys):
    for split in ("train", "valid"):
        write(here / f"{split}.csv", *reviews(";"), encoding="cp1252")
    status, report = command(capsys, ".")
    assert status == 1
    assert "--encoding" in report["findings"][0]["fix"]
    status, report = command(capsys, ".", "--encoding", "cp1252")
    assert (status, report["splits"]) == (0, {"train": 10, "valid": 10})
    names = run_code(report)
    assert names["dls"].decode_batch(next(iter(names["valid"])))[0] == ("café number 0 was fine", "a")


def test_options_name_what_cannot_be_guessed(here, capsys):
    rows = (f"2024-01-{day + 1:02}|{day % 2}|{'-' if day == 2 else f'{day},5'}" for day in range(12))
    write(here / "sales.dat", "Sales by day", "day|sold|price", *rows)
    options = "--format table --delimiter | --header 1 --decimal , --label-col sold --na-values -"
    status, report = command(capsys, "sales.dat", *options.split())
    assert (status, facts(report)["Column price"]) == (0, "0.5 to 11.5, median 6.5")
    assert run_code(report)["dls"].vocab == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent"], "no file or folder"),
        (["review.csv"], "Did you mean 'reviews.csv'"),
        (["x" * 5000], "no file or folder"),
        (["empty"], "--format"),
        (["reviews.csv", "--label-col", "star"], "stars"),
        (["reviews.csv", "--clip"], "--clip does not apply"),
        (["reviews.csv", "--format", "images"], "is a file"),
        (["reviews.csv", "--html", "reviews.csv"], "overwrite"),
        (["reviews.csv", "--html", "absent/page.html"], "no folder"),
    ],
)
def test_a_wrong_call_exits_with_2(here, capsys, arguments, words):
    (here / "empty").mkdir()
    write(here / "reviews.csv", *reviews())
    assert main(["check", *arguments]) == 2
    output = capsys.readouterr()
    assert (output.out, words in output.err) == ("", True)


@pytest.mark.parametrize("arguments", [[], ["check"], ["check", ".", "--encoding", "latin-99"]])
def test_arguments_that_cannot_be_parsed_exit_with_2(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.xml", "a.yaml", "a.conll"])
@pytest.mark.parametrize("content", [b"", bytes(range(256)), b'{"images":[<'])
def test_a_broken_file_is_a_fault_and_no_traceback(here, capsys, name, content):
    (here / name).write_bytes(content)
    status, report = command(capsys, name, "--html", "page.html")
    assert (status, report["ok"]) == (1, False)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such file names")
def test_awkward_names_stay_text_everywhere(here, capsys):
    root, labels = here / "a\"b'c\\d\ne", ["<b>&amp;", "x\x1b[31m\"'"]
    for number in range(8):
        save_noise(root / labels[number % 2] / f"<i onclick='{number}'>.jpg", number)
    (root / labels[0] / "<script>\r.jpg").touch()
    assert main(["check", root.name, "--html", "page.html"]) == 1

    text = capsys.readouterr().out
    assert text.replace("\n", "").isprintable()
    assert run_code({"code": text.partition("To load it:")[2]})["dls"].vocab == labels

    page = Page(here / "page.html")
    assert page.tags.isdisjoint({"b", "script"})
    assert {name for name, _ in page.attributes} <= {
        *("lang", "charset", "name", "content", "http-equiv", "style", "class", "colspan", "alt", "src")
    }
    assert [value[:15] for name, value in page.attributes if name == "src"] == ["data:image/jpeg"] * 8
    assert all(each in page.text for each in ("<b>&amp;", "<script>\\r.jpg", "<i onclick='0'>.jpg"))


def test_python_m_blocks_prints_versioned_json(here):
    write(here / "reviews.csv", *reviews())
    arguments = [sys.executable, "-m", "blocks", "check", "reviews.csv", "--json"]
    report = json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)
    assert (report["format_version"], report["ok"], report["splits"]) == (1, True, {"train": 8, "valid": 2})


def test_texts_in_class_folders_are_known_and_an_empty_one_is_a_fault(here, capsys):
    for number in range(10):
        write(here / "reviews" / ("bad", "good")[number % 2] / f"{number}.txt", f"Review number {number}")
    status, report = command(capsys, "reviews")
    assert (status, run_code(report)["dls"].vocab) == (0, ["bad", "good"])
    (here / "reviews/good/blank.txt").touch()
    status, report = command(capsys, "reviews")
    assert (status, "blank.txt" in str(report["findings"])) == (1, True)


def test_what_a_class_folder_would_lose_is_noted(here, capsys):
    for number in range(6):
        save_noise(here / "set" / "ab"[number % 2] / f"{number}.jpg", number)
    (here / "set/a/0.jpg").rename(here / "set/a/bare")
    write(here / "set/b/1.txt", "The caption of 1.jpg")
    write(here / "set/README.md", "Six pictures")
    (here / "set/c").mkdir()
    status, report = command(capsys, "set")
    assert (status, len(report["findings"])) == (0, 2)
    assert Path(cases(report, "note", "1 file in class folders")) == Path("set/a/bare")
    assert Path(cases(report, "note", "1 folder with no image")) == Path("set/c")


def test_a_coco_set_shows_its_ids_its_specks_and_its_unlisted_images(here, capsys):
    names = [save_noise(here / f"{number}.jpg", number).name for number in range(4)]
    boxes = [[-2, 1, 9, 9], [0.1, 0.2, 0.5, 0.25], [2, 2, 9, 9]]
    coco = {
        "images": [{"id": number, "file_name": names[number]} for number in range(3)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 7, "name": "dog"}],
        "annotations": [{"image_id": row, "category_id": 7, "bbox": box} for row, box in enumerate(boxes)],
    }
    write(here / "set.json", json.dumps(coco))
    status, report = command(capsys, ".")
    assert (status, facts(report)["set.json"]) == (
        0,
        "image ids from 0 to 2; category ids from 1 to 7 with gaps",
    )
    assert cases(report, "note", "under 2 pixels") == "1.jpg: 0.5 x 0.25 pixels"
    assert cases(report, "note", "does not list") == "3.jpg"
    assert cases(report, "note", "past the edge") == "0.jpg: by 2 pixels"


def test_a_list_that_a_message_cuts_short_is_whole_in_the_report(here, capsys):
    for number in range(14):
        save_noise(here / f"{number:02}.jpg", number)
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for name in ("00", "01"):
        xml = (
            f"<annotation><filename>{name}.jpg</filename><object><name>cat</name>{box}</object></annotation>"
        )
        write(here / f"{name}.xml", xml)
    assert re.findall(r"\d+(?=\.jpg)", cases(command(capsys, ".")[1], "fault", "XML file")) == [
        f"{number:02}" for number in range(2, 14)
    ]
    main(["check", "."])
    assert "... and 2 more; --json has them all" in capsys.readouterr().out
    assert len(run_code(command(capsys, ".")[1])["dls"].train_ds) == 2
    status, report = command(capsys, ".", "--unannotated", "empty")
    assert (status, sum(report["splits"].values())) == (0, 14)


def test_the_code_gets_past_a_bad_row_of_the_test_file_and_keeps_its_labels(here, capsys):
    write(here / "train.csv", *reviews())
    write(here / "test.csv", "review,stars", "good value,a", ",b", "too loud,b")
    status, report = command(capsys, ".")
    assert (status, next(iter(run_code(report)["test"]))[1].tolist()) == (1, [0, 1])


def test_the_code_goes_without_test_labels_that_are_all_unknown(here, capsys):
    write(here / "train.csv", *reviews())
    write(here / "test.csv", "review,stars", "good value,x", "too loud,y")
    status, report = command(capsys, ".")
    assert (status, len(next(iter(run_code(report)["test"])))) == (1, 1)


def test_the_numbers_before_the_words_of_a_conll_file_are_not_the_words(here, capsys):
    write(here / "data.conll", *["1\tAnn\tB-PER\n2\tsings\tO\n"] * 5)
    dls = run_code(command(capsys, "data.conll")[1])["dls"]
    assert dls.decode_batch(dls.one_batch())[0][1] == [("Ann", "B-PER"), ("sings", "O")]


@pytest.mark.parametrize(
    ("image", "annotation"),
    [
        ("images/{}.jpg", "labels/{}.txt"),
        ("images/{}.jpg", "masks/{}.npy"),
        ("train/images/{}.jpg", "train/masks/{}.png"),
        ("images/val/{}.jpg", "labels/val/{}.txt"),
        ("TrainImages/{}.jpg", "TrainMask/{}.png"),
        ("{}.jpg", "labels/{}.json"),
        ("scans/{}.jpg", "ground_truth/{}_gt.png"),
    ],
)
def test_annotations_of_an_unknown_layout_are_neither_a_class_nor_passed_over(
    here, capsys, image, annotation
):
    for number in range(4):
        save_noise(here / image.format(number), number)
        file = here / annotation.format(number)
        save_noise(file, 9 + number) if file.suffix == ".png" else write(file, "0 0.5 0.5 0.2 0.2")
    status, report = command(capsys, ".")
    assert (status, report["code"]) == (1, "")
    assert "cannot tell" in report["findings"][0]["headline"]
    assert "--format images" in report["findings"][0]["fix"]


def test_masks_among_their_images_are_known(here, capsys):
    for number in range(5):
        save_noise(here / f"{number}.png", number)
        Image.fromarray(255 * np.tri(32, 48, number, np.uint8)).save(here / f"{number}_mask.png")
    status, report = command(capsys, ".")
    assert (status, sum(report["splits"].values()), run_code(report)["dls"].c) == (0, 5, 2)


def test_greys_that_are_spread_up_to_white_are_each_a_class(here, capsys):
    (here / "masks").mkdir()
    for number in range(6):
        save_noise(here / "images" / f"{number}.jpg", number)
        Image.fromarray((128, 255)[number % 2] * np.tri(32, 48, 0, np.uint8)).save(
            here / f"masks/{number}.png"
        )
    assert run_code(command(capsys, ".")[1])["dls"].c == 3


@pytest.mark.parametrize(
    ("rows", "options", "classes"),
    [
        (
            [f"review number {n} was fine,{('good', 'Good', 'bad')[n % 3]}" for n in range(30)],
            "--vocab bad good",
            2,
        ),
        ([f"{n / 7},{('good', 'Good', 'bad')[n % 3]}" for n in range(30)], "--vocab bad good", 2),
    ],
)
def test_a_refusal_of_the_target_names_the_option_that_ends_it(here, capsys, rows, options, classes):
    write(here / "data.csv", "input,target", *rows)
    status, report = command(capsys, "data.csv")
    assert (status, options.split()[0] in report["findings"][0]["fix"]) == (1, True)
    status, report = command(capsys, "data.csv", *options.split())
    assert (status, run_code(report)["dls"].c) == (0, classes)


def test_unread_files_beside_unlabelled_images_are_noted(here, capsys):
    for number in range(3):
        save_noise(here / f"{number}.jpg", number)
    write(here / "1.json", '{"shapes": []}')
    assert cases(command(capsys, ".")[1], "note", "named after an image") == "1.json"


def test_y_block_says_what_whole_numbers_are(here, capsys):
    write(here / "data.csv", "size,target", *(f"{n / 7},{n % 25}" for n in range(500)))
    blocks = ("CategoryBlock", "RegressionBlock")
    assert [run_code(command(capsys, "data.csv", "--y-block", each)[1])["dls"].c for each in blocks] == [
        25,
        1,
    ]


def test_a_keyword_in_a_fix_is_given_as_its_option(here, capsys):
    write(here / "a.conll", *(f"Anna\tB-PER\tO\nsings{n}\tO\tO\n" for n in range(19)), "Paris\tB-PER\tB-LOC")
    assert "--label-col" in command(capsys, "a.conll")[1]["findings"][0]["fix"]
    assert command(capsys, "a.conll", "--label-col", "1")[0] == 0


@pytest.mark.parametrize("packing", ["zip", "tar"])
def test_an_archive_is_read_as_its_folder(here, capsys, packing):
    for number in range(6):
        save_noise(here / "pets" / ("cat", "dog")[number % 2] / f"{number}.jpg", number)
    archive = shutil.make_archive("packed", packing, here, "pets")
    status, report = command(capsys, archive)
    assert (status, run_code(report)["dls"].vocab) == (0, ["cat", "dog"])


def test_a_bucket_is_read_with_keys_that_no_report_shows(here, capsys, s3):
    for part in range(2):
        write(
            here / "set" / f"part-{part}.csv",
            "size,label",
            *(f"{row}.{part},{'ab'[row % 2]}" for row in range(10)),
        )
    glob = f"{s3.upload(here / 'set')}/part-*.csv"
    (here / "keys.json").write_text(json.dumps(s3.options))
    for options in (json.dumps(s3.options), "keys.json"):
        status, report = command(capsys, glob, "--storage-options", options)
        assert (status, report["splits"]) == (0, {"train": 16, "valid": 4})
        assert s3.options["secret"] not in json.dumps(report)
    assert len(run_code(report)["dls"].train_ds) == 16


def test_storage_options_that_are_no_json_are_not_repeated(here, capsys):
    assert main(["check", ".", "--storage-options", '{"secret": hunter2}']) == 2
    assert "hunter2" not in capsys.readouterr().err


def test_masks_of_instances_are_checked_on_request_and_the_report_says_so(here, capsys):
    write_shapes(here / "set")
    coco = json.loads((file := here / "set" / "coco.json").read_text())
    coco["annotations"][0]["segmentation"] = [[1, 2, 3]]
    file.write_text(json.dumps(coco))
    status, report = command(capsys, str(file))
    assert status == 0 and "what --instance-masks and --keypoints would load" in json.dumps(report)
    assert command(capsys, str(file), "--instance-masks")[0] == 1
