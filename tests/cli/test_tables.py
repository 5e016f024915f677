"""The command reads a table as the loaders do."""

import json

import pandas as pd
import pytest

from blocks.cli import main
from tests.tables import png, write_parquet, write_tar

pytestmark = pytest.mark.filterwarnings("ignore::blocks.DataWarning")


@pytest.fixture
def check(tmp_path, capsys):
    def check(encoding="utf-8", **files):
        for name, lines in files.items():
            (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n", encoding=encoding)
        return main(["check", str(tmp_path)]), capsys.readouterr().out

    return check


def reviews(first):
    return ["text,label", f"{first},a", *(f"visit {row} was fine,{'ab'[row % 2]}" for row in range(20))]


def test_a_cell_may_be_longer_than_the_csv_modules_limit(check):
    status, out = check(train=reviews("x" * 140_000))
    assert (status, "21 rows" in out) == (0, True)


def test_utf_16_needs_no_flag(check):
    status, out = check("utf-16", train=reviews("a café"))
    assert (status, "21 rows" in out) == (0, True)


def test_the_decimal_commas_of_training_hold_for_the_other_files(check):
    rows = [f"{row},5;{'ab'[row % 2]}" for row in range(20)]
    assert check(train=["area;label", *rows], test=["area;label", "1,250;a", "2;b"])[0] == 0


def test_a_target_that_may_be_classes_or_amounts_is_declared_in_the_code(check):
    status, out = check(train=["price,stars", *(f"{row}.5,{1 + row % 5}" for row in range(50))])
    assert (status, "y_block=CategoryBlock" in out) == (0, True)


def test_a_table_with_dates_still_leaves_its_ids_out(check):
    rows = [f"k{row},{row + 1}-May-24,{'xyz'[row % 3]},{row}.5,{'ab'[row % 2]}" for row in range(25)]
    status, out = check(train=["id,day,shop,price,label", *rows])
    assert (status, "Column day" in out, "Column id" in out) == (0, True, False)


def test_tagged_words_that_nothing_parts_into_sentences_are_no_features(check):
    status, out = check(train=["Word,Tag", *(f"w{row},{'B-LOC' if row % 5 else 'O'}" for row in range(60))])
    assert (status, "sentence" in out) == (1, True)


def test_a_row_of_totals_that_is_left_out_is_mentioned(check):
    status, out = check(
        train=["shop,sold,label", *(f"s{row % 3},{row},{row % 2}" for row in range(20)), "Total,190,10"]
    )
    assert (status, "totals on line 22" in " ".join(out.split())) == (0, True)


TEXTS = pd.DataFrame({"label": ["up", "down"] * 20, "text": [f"visit {row} was fine" for row in range(40)]})
PHOTOS = [png(row) for row in range(40)]


def photo_shards(folder):
    for split, rows in (("train", range(30)), ("val", range(30, 40))):
        members = [
            (f"{row}.{end}", data)
            for row in rows
            for end, data in (("png", PHOTOS[row]), ("cls", str(row % 2)))
        ]
        write_tar(folder / f"{split}-0.tar", members)
    return folder


def photo_names(folder):
    (folder / "photos").mkdir()
    for row, photo in enumerate(PHOTOS):
        (folder / "photos" / f"{row}.png").write_bytes(photo)
    return write_parquet(folder / "a.parquet", {"id": [f"{row}" for row in range(40)], "label": TEXTS.label})


def saved(frame, method, name, **options):
    return lambda folder: (getattr(frame, method)(folder / name, **options), folder / name)[1]


@pytest.mark.parametrize(
    ("make", "factory", "valid"),
    [
        (saved(TEXTS, "to_parquet", "a.parquet"), "Text", 8),
        (saved(TEXTS, "to_json", "a.jsonl.gz", orient="records", lines=True), "Text", 8),
        (saved(TEXTS, "to_json", "a.json", orient="records"), "Text", 8),
        (saved(TEXTS, "to_excel", "a.xlsx", index=False), "Text", 8),
        (
            saved(TEXTS.assign(text=range(80, 0, -2), shop=list("abcd") * 10), "to_feather", "a.feather"),
            "Tabular",
            8,
        ),
        (
            saved(
                pd.DataFrame(
                    {"tokens": [["to", f"w{row}"] for row in range(40)], "tags": [["O", "B-LOC"]] * 40}
                ),
                "to_parquet",
                "a.parquet",
            ),
            "Tag",
            8,
        ),
        (
            lambda folder: (
                write_parquet(folder / "a.parquet", {"image": PHOTOS, "label": TEXTS.label}).parent
            ),
            "Image",
            8,
        ),
        (photo_names, "Image", 8),
        (photo_shards, "Image", 10),
        (lambda folder: photo_shards(folder) / "*.tar", "Image", 10),
    ],
)
def test_any_table_is_checked_and_the_closing_code_loads_it(make, factory, valid, tmp_path, capsys):
    status = main(["check", str(make(tmp_path)), "--json"])
    code, names = json.loads(capsys.readouterr().out)["code"], {}
    assert (status, f"{factory}DataLoaders.from_table(" in code) == (0, True)
    exec(code, names)
    assert (len(names["dls"].valid.indices), len(names["dls"].vocab)) == (valid, 2)


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_images_with_a_table_in_each_splits_folder_get_its_labels(ending, tmp_path, capsys):
    rows = pd.DataFrame({"file_name": [f"{row}.png" for row in range(12)], "label": ["cat", "dog"] * 6})
    for level, split in ((0, "train"), (50, "validation")):
        (tmp_path / split).mkdir()
        for row in range(12):
            (tmp_path / split / f"{row}.png").write_bytes(png(level + row))
        text = rows.to_csv(index=False) if ending == "csv" else rows.to_json(orient="records", lines=True)
        (tmp_path / split / f"metadata.{ending}").write_text(text)
    assert main(["check", str(tmp_path)]) == 0
    exec(capsys.readouterr().out.partition("To load it:")[2], made := {})
    dls = made["dls"]
    assert (dls.vocab, len(dls.train_ds), len(dls.valid_ds)) == (["cat", "dog"], 12, 12)
