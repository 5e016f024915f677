"""`read_table`: every format gives the same rows, and what is no table is refused by name."""

import datetime
import gzip
import io
import json
import pickle

import datasets
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather as feather
import pytest

from blocks import (
    ArrayBlock,
    CategoryBlock,
    ColReader,
    DataBlock,
    DataError,
    DataWarning,
    ImageDataLoaders,
    RegressionBlock,
    TabularDataLoaders,
    TextDataLoaders,
    read_table,
)
from tests.tables import levels_of, png, write_parquet, write_tar

ROWS = pd.DataFrame(
    {"text": [f"café number {row}" for row in range(30)], "label": ["up", "down", "flat"] * 10}
)
RECORDS = ROWS.to_dict("records")
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def written(name, write):
    def make(folder):
        write(folder / name)
        return folder / name

    return make


def saved_to_disk(folder):
    datasets.Dataset.from_pandas(ROWS).save_to_disk(folder / "set", num_shards=2)
    return folder / "set"


def in_shards(folder):
    for start in (0, 10, 20):
        ROWS[start : start + 10].iloc[:, :: -1 if start else 1].to_parquet(
            folder / f"part-{start:02}.parquet"
        )
    return str(folder / "part-*.parquet")


def as_members(file):
    write_tar(
        file,
        [
            (f"a.b/{row}.{end}", each[name])
            for row, each in enumerate(RECORDS)
            for end, name in (("text", "text"), ("label", "label"))
        ],
    )


SOURCES = {
    "parquet": written(
        "a.parquet", lambda file: ROWS.set_axis(range(60, 0, -2)).to_parquet(file, row_group_size=7)
    ),
    "parquet with no ending": written("a", lambda file: ROWS.astype({"label": "category"}).to_parquet(file)),
    "parquet of polars": written("a.parquet", lambda file: pl.from_pandas(ROWS).write_parquet(file)),
    "glob": in_shards,
    "feather": written("a.feather", lambda file: feather.write_feather(ROWS, file, chunksize=7)),
    "arrow of polars": written("a.arrow", lambda file: pl.from_pandas(ROWS).write_ipc(file)),
    "arrow stream": written(
        "a.arrow", lambda file: pl.from_pandas(ROWS).cast({"label": pl.Categorical}).write_ipc_stream(file)
    ),
    "folder of datasets": saved_to_disk,
    "lines": written("a.jsonl", lambda file: file.write_text(LINES)),
    "lines from Windows": written(
        "a.jsonl", lambda file: file.write_bytes(f"\ufeff{LINES}\n".replace("\n", "\r\n").encode())
    ),
    "lines in UTF-16": written("a.jsonl", lambda file: file.write_text(LINES, "utf-16")),
    "gzipped lines": written("a.jsonl.gz", lambda file: file.write_bytes(gzip.compress(LINES.encode()))),
    "lines called json": written("a.json", lambda file: file.write_text(LINES)),
    "list called lines": written("a.jsonl", lambda file: file.write_text(json.dumps(RECORDS, indent=2))),
    "list under a key": written(
        "a.json", lambda file: file.write_text(json.dumps({"version": 1, "data": RECORDS}))
    ),
    "json of columns": written("a.json", lambda file: file.write_text(json.dumps(ROWS.to_dict("list")))),
    **{
        f"json of pandas, {orient}": written(
            "a.json", lambda file, orient=orient: ROWS.to_json(file, orient=orient)
        )
        for orient in ("records", "columns", "index", "split")
    },
    "csv": written("a.csv", lambda file: ROWS.to_csv(file, index=False, sep=";")),
    "gzipped csv": written("a.csv.gz", lambda file: ROWS.to_csv(file, index=False)),
    "workbook": written("a.xlsx", lambda file: ROWS.to_excel(file, index=False, startrow=2, startcol=1)),
    "tar": written("a.tar", as_members),
    "gzipped tar": written("a.tar.gz", as_members),
    "pandas": lambda folder: ROWS,
    "frames": lambda folder: [ROWS[:10], ROWS[10:]],
    "records": lambda folder: RECORDS,
    "polars": lambda folder: pl.from_pandas(ROWS),
    "arrow": lambda folder: pa.concat_tables([pa.table(ROWS[:10]), pa.table(ROWS[10:])]),
    "dataset": lambda folder: datasets.Dataset.from_pandas(ROWS[::-1].reset_index(drop=True)).select(
        range(29, -1, -1)
    ),
}


@pytest.fixture(params=["loaded", "streamed"])
def either_way(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("blocks.sources.stored.MOST_BYTES_LOADED", 0)
        monkeypatch.setattr("blocks.formats.table_files.CHUNK_BYTES", 256)


def tensors(loader):
    return [(x["input_ids"].tolist(), y.tolist()) for x, y in loader]


@pytest.mark.parametrize("source", SOURCES)
def test_every_format_gives_the_batches_of_its_data_frame(source, either_way, tmp_path):
    given = SOURCES[source](tmp_path)
    dls, expected = (
        each(table, bs=8, seed=1)
        for each, table in [(TextDataLoaders.from_table, given), (TextDataLoaders.from_df, ROWS)]
    )
    assert sorted(dls.valid.indices) == sorted(expected.valid.indices)
    assert dls.vocab == ["down", "flat", "up"]
    assert tensors(dls.test_dl(ROWS, with_labels=True)) == tensors(expected.test_dl(ROWS, with_labels=True))
    again = pickle.loads(pickle.dumps(read_table(given)))
    assert again[["text", "label"]].astype(object).to_dict("records") == RECORDS


def test_cells_of_json_come_back_as_they_were_written(tmp_path, either_way):
    records = [
        {"id": 1, "turns": [{"b": 1, "a": "2024-01-01"}, {"c": 2.0}], "day": "2024-01-01", "big": 2**70},
        {"id": "two", "turns": [], "half": "\ud83d", "big": 1, "score": float("nan")},
    ] * 9
    (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    rows = [row.dropna().to_dict() for row in read_table(file)]
    assert [json.dumps(row, sort_keys=False) for row in rows[:1]] == [json.dumps(records[0])]
    assert rows[-1] == {"id": "two", "turns": [], "half": "\ud83d", "big": 1}


def test_a_broken_line_is_named_or_skipped(tmp_path, either_way):
    lines = LINES.splitlines()
    (file := tmp_path / "a.jsonl").write_text("\n".join([lines[0], "", lines[1][:-3], *lines[2:], "[1]"]))
    with pytest.raises(
        DataError, match=r"(?s)a.jsonl has 2 lines with no JSON record.*line 3: .*line 32: no record"
    ):
        TextDataLoaders.from_table(file)
    with pytest.warns(DataWarning, match="line 3 of"):
        dls = TextDataLoaders.from_table(file, on_error="skip")
    assert sorted(dls.train.indices + dls.valid.indices) == [0, *range(2, 30)]


@pytest.mark.parametrize(
    ("ending", "write", "place"),
    [
        ("parquet", pd.DataFrame.to_parquet, "row 4 of .*b.parquet"),
        ("jsonl", lambda rows, file: rows.to_json(file, orient="records", lines=True), "line 5 of .*b.jsonl"),
        ("csv", lambda rows, file: rows.to_csv(file, index=False), "line 6 of .*b.csv"),
        (
            "xlsx",
            lambda rows, file: rows.replace(" ", "\n", regex=True).to_excel(file, index=False),
            "line 6 of .*b.xlsx",
        ),
    ],
)
def test_a_bad_row_is_named_by_its_file(ending, write, place, tmp_path):
    write(ROWS[:20], tmp_path / f"a.{ending}")
    write(ROWS[20:].assign(label=ROWS.label.mask(ROWS.index == 24)), tmp_path / f"b.{ending}")
    with pytest.raises(DataError, match=f"(?s)have no label.*{place}"):
        TextDataLoaders.from_table(tmp_path)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize("by", ["keys", "names", "folders"])
def test_marked_splits_are_followed_and_a_test_split_needs_no_labels(ending, by, tmp_path):
    rows = ROWS.assign(label=[2, 0, 1] * 10)
    parts = {"test": rows[26:].drop(columns="label").assign(id=1), "dev": rows[20:26], "train": rows[:20]}
    pattern = {"keys": "{1}.{2}", "names": "{0}-00000-of-00001.{2}", "folders": "{0}/0.{2}"}[by]
    files = {split: tmp_path / pattern.format(split, at, ending) for at, split in enumerate(parts)}
    for split, file in files.items():
        file.parent.mkdir(exist_ok=True)
        getattr(parts[split], f"to_{ending}")(file, index=False)
    dls = TextDataLoaders.from_table(files if by == "keys" else tmp_path)
    assert [sorted(each.indices) for each in dls] == [
        list(range(20)),
        list(range(20, 26)),
        list(range(26, 30)),
    ]
    assert (dls.vocab, len(dls.test.one_batch())) == ([0, 1, 2], 1)
    pooled = TextDataLoaders.from_table(files, valid_pct=0.5)
    assert (len(pooled.valid.indices), pooled.test.indices) == (13, list(range(26, 30)))


def test_folders_that_state_a_cell_are_columns(tmp_path):
    rows = ROWS.assign(label=["a test", "b/c", "train"] * 10, year=[2023, 2024] * 15)
    rows.to_parquet(tmp_path / "run=1", partition_cols=["label", "year"])
    table = read_table(tmp_path / "run=1")
    assert sorted(table[:].to_dict("records"), key=str) == sorted(rows.to_dict("records"), key=str)
    (tmp_path / "run=1" / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta table"):
        read_table(tmp_path / "run=1")


def test_frames_by_split_keep_their_whole_numbers():
    table = read_table({"train": pd.DataFrame({"x": [0.5], "y": [3]}), "test": pd.DataFrame({"x": [1.5]})})
    assert (table.y.dtype.kind, table.split.tolist()) == ("i", ["train", "test"])


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"text": ["a"]}, "b.parquet differ from those of .*a.parquet: it lacks 'label'"),
        ({"text": ["a"], "label": [1], "extra": [1]}, r"also has 'extra'.*columns=\['text', 'label'\]"),
        ({"text": ["a"], "label": ["up"]}, "'label' holds text in .*b.parquet, but int64 in .*a.parquet"),
        ({"text": [b"a"], "label": [1]}, "'text' holds bytes in .*b.parquet, but text in"),
    ],
)
def test_shards_whose_columns_differ_are_refused(other, words, tmp_path):
    write_parquet(tmp_path / "a.parquet", {"text": ["a"], "label": [0]})
    write_parquet(tmp_path / "b.parquet", other)
    with pytest.raises(DataError, match=words):
        read_table(tmp_path)


def test_shards_may_differ_in_width_in_gaps_and_in_columns_that_are_not_read(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"x": pa.array([1], pa.int8()), "y": [None], "z": [1]})
    write_parquet(tmp_path / "b.parquet", {"y": ["b"], "x": [300]})
    write_parquet(tmp_path / "c.parquet", {"other": pa.array([], pa.int8())})
    assert read_table(tmp_path, ["X", "y"])[:].fillna("").to_dict("list") == {"x": [1, 300], "y": ["", "b"]}


def test_class_names_in_the_metadata_are_the_vocabulary_and_must_agree(tmp_path, either_way):
    def write(name, classes):
        features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=classes))
        datasets.Dataset.from_dict({"text": list("abcd"), "label": [2, 0, 2, 0]}, features).to_parquet(
            tmp_path / name
        )

    write("a.parquet", ["wasp", "moth", "ant"])
    dls = TextDataLoaders.from_table(tmp_path, valid_pct=0, shuffle=False)
    assert (dls.vocab, dls.one_batch()[1].tolist()) == (["wasp", "moth", "ant"], [2, 0, 2, 0])
    write("b.parquet", ["ant", "moth", "wasp"])
    with pytest.raises(DataError, match="holds the classes 'ant', 'moth', 'wasp' in .*b.parquet"):
        read_table(tmp_path)


def test_metadata_of_earlier_versions_of_datasets_is_read(tmp_path):
    kind = {"names": ["wasp", "ant"], "_type": "ClassLabel"}
    features = {
        "tags": {"feature": kind, "_type": "Sequence"},
        "parts": {"feature": {"kind": kind}, "_type": "Sequence"},
    }
    table = pa.table({"tags": [[1, 0]], "parts": [{"kind": [1]}]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    [row] = read_table(write_parquet(tmp_path / "a.parquet", table))
    assert row.to_dict() == {"tags": ["ant", "wasp"], "parts": {"kind": ["ant"]}}


@pytest.mark.parametrize(
    "source", ["parquet", "feather", "tar", "gzipped lines", "workbook", "list under a key"]
)
def test_a_file_that_is_cut_short_is_named(source, tmp_path):
    file = SOURCES[source](tmp_path)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(DataError, match=f"{file.name} is (cut short|damaged|not JSON)"):
        read_table(file)


def test_a_stream_that_stops_between_two_batches_is_refused(tmp_path):
    with pa.ipc.new_stream(sink := io.BytesIO(), pa.table(ROWS).schema) as writer:
        writer.write_table(pa.table(ROWS))
        (tmp_path / "a.arrow").write_bytes(sink.getvalue())
    with pytest.raises(DataError, match="a.arrow is cut short"):
        read_table(tmp_path / "a.arrow")


def test_a_shards_members_are_read_by_their_endings(tmp_path):
    np.save(array := io.BytesIO(), np.arange(3.0))
    members = {
        "._a.cls": "junk",
        "notes": "junk",
        "x/a.cls": "7\n",
        "x/a.JPG": b"1",
        "x/a.seg.png": b"2",
        "x/a.json": '{"n": [1]}',
    }
    members |= {"x/a.npy": array.getvalue(), "x/b.png": png(0), "x/b.cls": "12"}
    file = write_tar(tmp_path / "a.tar", members)
    first, second = (row.dropna().to_dict() for row in read_table(file))
    assert first.pop("npy").tolist() == [0, 1, 2]
    assert (first, second) == (
        {"jpg": b"1", "seg.png": b"2", "cls": 7, "json": {"n": [1]}},
        {"jpg": png(0), "cls": 12},
    )
    assert read_table(file, ["__key__"])["__key__"].tolist() == ["x/a", "x/b"]
    with pytest.raises(DataError, match="over 1,000 different endings"):
        read_table(write_tar(file, {f"{row}.{row}.jpg": "" for row in range(1001)}))
    with pytest.raises(DataError, match="a.tar has 'a.cls' twice"):
        read_table(write_tar(file, [("a.cls", "1"), ("a.cls", "2")]))


def test_a_sheet_loses_its_title_and_total_and_one_of_several_must_be_named(tmp_path):
    book = openpyxl.Workbook()
    rows = [[f"00{row}", datetime.datetime(2024, 5, row), row * 1.25] for row in range(1, 7)]
    for row in [["Sales in May"], [], ["id", "day", "price"], *rows, ["Total", None, 26.25]]:
        book.active.append(row)
    book.create_sheet("Notes").append(["Prices are in euros."])
    book.save(file := tmp_path / "a.xlsx")
    table = read_table(file)
    assert (len(table), table.loc[4].tolist()) == (6, ["001", "2024-05-01", "1.25"])
    block = DataBlock((ArrayBlock, CategoryBlock), get_x=ColReader("price"), get_y=lambda row: row.day[:7])
    assert sorted(x.item() for x, _ in block.datasets(table)) == [row[2] for row in rows]
    book["Notes"].append(["shop", "town"])
    book.save(file)
    with pytest.raises(DataError, match="sheet='Sheet'"):
        read_table(file)
    assert len(read_table(file, sheet="Sheet")) == len(read_table(file, sheet=0)) == 6


def test_mistakes_in_the_call_are_refused(tmp_path):
    train, extra, test = (
        write_parquet(tmp_path / f"{name}.parquet", ROWS) for name in ("train", "extra", "test")
    )
    (pointer := tmp_path / "lfs.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    (notes := tmp_path / "notes.md").write_text("# Notes")
    for arguments, words in [
        ([[train, extra, test]], "but not 'extra.parquet'"),
        ([{"train": train, "valid": train}], "named twice"),
        ([{"text": ["a"], "label": ["b"]}], r"pandas.DataFrame\(columns\)"),
        ([train, ["txet"]], "columns='txet' is not a column of .*train.parquet.*'text'"),
        ([tmp_path / "*.jsonl"], "No file matches"),
        ([pointer], "git lfs pull"),
        ([notes], "notes.md is no table"),
        ([pl.from_pandas(ROWS).lazy()], r"collect\(\)"),
        ([3], "`source` must be a path"),
        ([[]], "empty"),
        ([write_parquet(tmp_path / "none.parquet", ROWS[:0])], "none.parquet is empty"),
    ]:
        with pytest.raises(DataError, match=words):
            read_table(*arguments)
    with pytest.raises(TypeError, match=r"TextDataLoaders.from_table\(\).*Did you mean `label_col`"):
        TextDataLoaders.from_table(train, label_cl="label")


@pytest.mark.parametrize("source", ["set", "set/*", "set/**/*.json"])
def test_what_spark_leaves_beside_its_files_is_no_part_of_the_table(source, tmp_path):
    (tmp_path / "set/_temporary/0").mkdir(parents=True)
    files = {"part-0.json": LINES, "part-1.json": "", "_SUCCESS": "", "_temporary/0/part-0.json": LINES}
    for name, text in files.items():
        (tmp_path / "set" / name).write_text(text)
    assert read_table(tmp_path / source)[:].to_dict("records") == RECORDS


def test_zstandard_is_unpacked(tmp_path):
    (file := tmp_path / "a.jsonl.zst").write_bytes(pa.compress(LINES.encode(), "zstd", asbytes=True))
    assert read_table(file)[:].to_dict("records") == RECORDS
    (cut := tmp_path / "b.jsonl.zst").write_bytes(file.read_bytes()[:-9])
    with pytest.raises(DataError, match=r"b\.jsonl\.zst"):
        read_table(cut)


def test_a_parquet_file_that_describes_a_tar_shard_is_passed_over(tmp_path):
    write_tar(tmp_path / "00.tar", {"0.jpg": png(0), "0.txt": "black"})
    write_parquet(tmp_path / "00.parquet", {"url": ["0.jpg"]})
    assert list(read_table(tmp_path).columns) == ["jpg", "txt"]


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_keys_that_name_the_rows_of_json_are_a_column(orient, tmp_path):
    named = ROWS.set_axis([f"{row}.png" for row in range(30)])
    named.to_json(tmp_path / "a.json", orient=orient)
    assert read_table(tmp_path / "a.json")[:].to_dict("list") == named.reset_index().to_dict("list")


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
@pytest.mark.parametrize("pattern", ["", "*/metadata.*"])
def test_names_of_files_start_from_the_folder_of_their_own_table(ending, pattern, tmp_path):
    rows = pd.DataFrame({"file_name": ["0.png", "1.png"], "label": ["cat", "dog"]})
    for level, folder in ((0, "."), (10, "train"), (20, "validation")):
        (tmp_path / folder).mkdir(exist_ok=True)
        for row in range(2):
            (tmp_path / folder / f"{row}.png").write_bytes(png(level + row))
        text = rows.to_csv(index=False) if ending == "csv" else rows.to_json(orient="records", lines=True)
        if level:
            (tmp_path / folder / f"metadata.{ending}").write_text(text)
    dls = ImageDataLoaders.from_table(tmp_path / pattern, size=8, shuffle=False)
    assert [levels_of(each.one_batch()[0]) for each in dls.loaders] == [[10, 11], [20, 21]]
    new = dls.test_dl(tmp_path / f"validation/metadata.{ending}")
    assert levels_of(new.one_batch()[0]) == levels_of(dls.test_dl(dls.valid.items).one_batch()[0]) == [20, 21]


def test_a_cell_that_is_merged_over_rows_counts_for_each(tmp_path):
    (grouped := ROWS.sort_values("label")).set_index(["label", "text"]).assign(n=1).to_excel(
        tmp_path / "a.xlsx"
    )
    assert list(read_table(tmp_path / "a.xlsx")["label"]) == list(grouped.label)


def test_formulas_with_no_stored_result_are_refused(tmp_path):
    ROWS.assign(size=[f"=LEN(A{row + 2})" for row in range(30)]).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(DataError, match=r"formulas.*'C2'.*save it"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.parametrize(("labels", "members"), [([0, 1], 1), ([0.5, 2.5], 1), ([-1, 1], 2)])
def test_a_test_split_of_minus_ones_has_no_labels_unless_training_has_that_one(labels, members, tmp_path):
    write_parquet(tmp_path / "train.parquet", {"text": ROWS.text, "label": labels * 15})
    write_parquet(tmp_path / "test.parquet", {"text": ["new", "newer"], "label": [-1, -1]})
    target = RegressionBlock if 0.5 in labels else CategoryBlock
    assert len(TextDataLoaders.from_table(tmp_path, y_block=target, bs=4).test.one_batch()) == members


def test_lines_may_end_in_a_carriage_return_alone(tmp_path):
    (file := tmp_path / "a.jsonl").write_bytes(LINES.replace("\n", "\r").encode())
    assert read_table(file)[:].to_dict("records") == RECORDS


@pytest.mark.parametrize("name", ["a.parquet", "a.tar"])
def test_a_table_is_still_read_from_another_working_directory(name, tmp_path, monkeypatch):
    write_parquet(tmp_path / "a.parquet", {"png": [png(7)]})
    write_tar(tmp_path / "a.tar", {"0.png": png(7)})
    monkeypatch.chdir(tmp_path)
    table = read_table(name)
    monkeypatch.chdir(tmp_path.parent)
    assert table["png"].tolist() == [png(7)]


@pytest.mark.parametrize("name", ["set.tar", "set.tar.gz"])
def test_a_tar_file_of_tables_is_read_as_their_folder(name, tmp_path):
    members = {"set/README.md": "# Notes", "set/train.jsonl": LINES, "set/valid.jsonl": LINES}
    table = read_table(write_tar(tmp_path / name, members))
    assert table["text"].tolist() == [*ROWS.text] * 2
    assert table["split"].tolist() == ["train"] * 30 + ["valid"] * 30
    shard = write_tar(tmp_path / f"shard-{name}", {"0.csv": "1,2", "0.cls": "3"})
    assert read_table(shard)[:].to_dict("records") == [{"csv": b"1,2", "cls": 3}]


def test_a_key_that_speaks_of_a_split_is_that_split_unless_another_does_too():
    rows = pd.DataFrame({"text": ["a", "b"]})
    table = read_table({"test_sft": rows[:1], "train_sft": rows})
    assert table["split"].tolist() == ["train", "train", "test"]
    with pytest.raises(DataError, match=r"\{'train': source\['train_sft'\], 'test': source\['test_sft'\]\}"):
        read_table({"train_sft": rows, "test_sft": rows, "train_gen": rows})


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_naming_the_columns_to_read_keeps_the_marked_split_and_no_other_column(ending, tmp_path):
    table = pd.DataFrame(
        {
            "x": np.arange(12.0),
            "y": [0.5, 1.5] * 6,
            "subset": list("abc") * 4,
            "split": ["train", "valid", "test"] * 4,
        }
    )
    getattr(table, f"to_{ending}")(file := tmp_path / f"a.{ending}", index=False)
    dls = TabularDataLoaders.from_table(file, columns=["x", "y"], y_names="y")
    assert (dls.cat_names, dls.cont_names) == ([], ["x"])
    assert [sorted(map(float, each.items["x"])) for each in dls] == [
        [0, 3, 6, 9],
        [1, 4, 7, 10],
        [2, 5, 8, 11],
    ]
