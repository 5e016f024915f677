"""Tables that stay in their files: what is read, what is held, and what happens when a file changes."""

import gc
import io
import os
import pickle
import re
import tarfile
import threading
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image

from blocks import (
    ArrayBlock,
    CategoryBlock,
    ColReader,
    ColSplitter,
    DataBlock,
    DataError,
    DataWarning,
    GroupSplitter,
    ImageBlock,
    ImageDataLoaders,
    MultiCategoryBlock,
    RandomSplitter,
    RegressionBlock,
    StratifiedSplitter,
    TextBlock,
    TextDataLoaders,
    TransformBlock,
    load,
    read_table,
)
from blocks.core.options import LoaderOptions
from blocks.formats.table_files import ParquetShard
from blocks.pipeline.build import split_rows
from blocks.sources.source import Source
from tests.tables import levels_of, png, write_parquet, write_tar

COUNT = 60
LABELS = [f"class {row % 3}" for row in range(COUNT)]
PHOTOS = [png(row) for row in range(COUNT)]


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr("blocks.sources.stored.MOST_BYTES_LOADED", 0)


@pytest.fixture
def reads(monkeypatch):
    """How often each column of each row group has been read."""
    counts, read = Counter(), ParquetShard.read

    def counting(self, chunk, names):
        counts.update((name, chunk) for name in names)
        return read(self, chunk, names)

    monkeypatch.setattr(ParquetShard, "read", counting)
    return counts


def photos_in(folder, format, photos=PHOTOS):
    if format == "tar":
        for start in (0, 30):
            rows = range(start, start + 30)
            members = {f"{row}.cls": LABELS[row] for row in rows} | {
                f"{row}.png": photos[row] for row in rows if photos[row]
            }
            write_tar(
                folder / f"{start:02}.tar", dict(sorted(members.items(), key=lambda each: int(each[0][:-4])))
            )
    else:
        cells = photos if format == "bytes" else [{"bytes": each, "path": None} for each in photos]
        for start in (0, 30):
            columns = {"png": cells[start : start + 30], "cls": LABELS[start : start + 30]}
            write_parquet(folder / f"{start:02}.parquet", columns, row_group_size=7)
    return folder


FORMATS = pytest.mark.parametrize("format", ["bytes", "records", "tar"])


@FORMATS
@pytest.mark.parametrize("workers", [{"num_workers": 2}, {"num_workers": 1, "worker_type": "process"}])
def test_each_photo_comes_once_with_its_label(format, workers, tmp_path):
    dls = ImageDataLoaders.from_table(photos_in(tmp_path, format), size=8, bs=6, **workers)
    seen = [pair for loader in dls for x, y in loader for pair in zip(levels_of(x), y.tolist(), strict=True)]
    assert sorted(seen) == [(row, row % 3) for row in range(COUNT)]


@FORMATS
def test_loaders_are_pickled_saved_resumed_shown_and_checked(format, tmp_path, capsys):
    table = read_table(photos_in(tmp_path / "set", format))
    block = DataBlock((ImageBlock(8), CategoryBlock), get_x=ColReader("png"), get_y=ColReader("cls"))
    dls = block.dataloaders(table, bs=6, seed=0)
    copy = pickle.loads(pickle.dumps(dls))
    batches = iter(dls.train)
    next(batches)
    copy.train.load_state_dict(dls.train.state_dict())
    assert [levels_of(x) for x, _ in copy.train] == [levels_of(x) for x, _ in batches]
    dls.save(tmp_path / "saved")
    later = load(tmp_path / "saved")
    assert levels_of(later.test_dl(max((tmp_path / "set").iterdir()), bs=30).one_batch()[0]) == list(
        range(30, 60)
    )
    assert levels_of(later.test_dl(dls.valid.items, bs=30).one_batch()[0]) == dls.valid.indices
    block.summary(table)
    assert "class" in capsys.readouterr().out
    assert block.check(table).ok


@FORMATS
def test_a_missing_or_broken_photo_is_named_or_skipped(format, tmp_path):
    photos = [None if row == 33 else b"junk" if row == 35 else each for row, each in enumerate(PHOTOS)]
    places = (
        r"30.tar/33.png.*30.tar/35.png"
        if format == "tar"
        else r"row 3 of \S*30.parquet.*row 5 of \S*30.parquet"
    )
    with pytest.raises(DataError, match=f"(?s)2 of 60 rows.*{places}"):
        ImageDataLoaders.from_table(photos_in(tmp_path, format, photos), size=8)
    with pytest.warns(DataWarning):
        dls = ImageDataLoaders.from_table(tmp_path, size=8, on_error="skip")
    assert sorted(each.index for each in dls.skipped) == [33, 35]


@FORMATS
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_shard_that_changes_after_the_build_is_refused(format, on_error, tmp_path):
    dls = ImageDataLoaders.from_table(
        photos_in(tmp_path / "a", format), size=8, cache=False, on_error=on_error
    )
    file = max((tmp_path / "a").iterdir())
    file.chmod(0o600)
    list(dls.train)
    file.write_bytes(min((tmp_path / "a").iterdir()).read_bytes())
    os.utime(file, (0, 0))
    with pytest.raises(DataError, match=f"{file.name} has changed"):
        list(dls.train)
    file.unlink()
    with pytest.raises(DataError, match=f"{file.name} (does not exist|no longer exists)"):
        list(dls.train)


@FORMATS
def test_copies_of_a_photo_stay_on_one_side(format, tmp_path):
    dls = ImageDataLoaders.from_table(photos_in(tmp_path, format, PHOTOS[:20] * 3), size=8)
    assert len(dls.valid.indices) == 12
    assert {row % 20 for row in dls.valid.indices}.isdisjoint(row % 20 for row in dls.train.indices)


@pytest.mark.parametrize("kind", ["file", "frame", "records", "pairs", "names"])
@pytest.mark.parametrize("opens", [False, True])
def test_copies_stay_on_one_side_where_a_function_gets_the_photo(kind, opens, tmp_path):
    cells = PHOTOS[:20] * 3
    if kind == "names":
        for row, photo in enumerate(cells):
            (tmp_path / f"{row}.png").write_bytes(photo)
        cells = [str(tmp_path / f"{row}.png") for row in range(COUNT)]
    frame = pd.DataFrame({"png": cells, "cls": LABELS})
    source = {
        "file": read_table(write_parquet(tmp_path / "a.parquet", frame)),
        "records": frame.to_dict("records"),
        "pairs": list(zip(cells, LABELS, strict=True)),
    }.get(kind, frame)
    x, y = (0, 1) if kind == "pairs" else ("png", "cls")

    def get_x(row):
        return np.array(Image.open(row[x] if kind == "names" else io.BytesIO(row[x]))) if opens else row[x]

    block = DataBlock((ImageBlock(8), CategoryBlock), get_x=get_x, get_y=lambda row: row[y])
    train, valid = ({row % 20 for row in each.indices} for each in block.dataloaders(source, bs=4).loaders)
    assert (len(valid), train & valid) == (4, set())


def test_check_names_the_formats_of_photos_in_cells(tmp_path):
    block = DataBlock((ImageBlock(8), CategoryBlock), get_x=ColReader("png"), get_y=ColReader("cls"))
    assert re.search("File types.*PNG", str(block.check(read_table(photos_in(tmp_path, "bytes")))))


def test_cells_may_name_files_beside_the_table_or_on_a_server(tmp_path, http_server, monkeypatch):
    (tmp_path / "set" / "photos").mkdir(parents=True)
    for row in range(12):
        (tmp_path / "set" / "photos" / f"{row}.png").write_bytes(PHOTOS[row])
    url = http_server.upload(tmp_path / "set" / "photos")
    names = [f"photos/{row}.png" if row % 2 else f"{url}/{row}.png" for row in range(12)]
    for cells in (names, [{"bytes": None, "path": name} for name in names]):
        file = write_parquet(tmp_path / "set" / "a.parquet", {"image": cells, "label": LABELS[:12]})
        dls = ImageDataLoaders.from_table(file, size=8, valid_pct=0, shuffle=False)
        assert levels_of(dls.one_batch()[0]) == list(range(12))
    monkeypatch.chdir(tmp_path)
    write_parquet(file, {"image": [f"set/photos/{row}.png" for row in range(12)], "label": LABELS[:12]})
    assert levels_of(
        ImageDataLoaders.from_table(file, size=8, valid_pct=0, shuffle=False).one_batch()[0]
    ) == list(range(12))


def test_a_column_of_files_is_no_column_of_labels(tmp_path):
    file = write_parquet(tmp_path / "a.parquet", {"png": PHOTOS, "mask": [png(0, 512)] * COUNT})
    with pytest.raises(DataError, match="whole files.*label_col"):
        ImageDataLoaders.from_table(file, fn_col="png", label_col="mask", size=8)


def test_only_the_columns_that_blocks_read_are_read(tmp_path, reads):
    columns = {
        "png": PHOTOS,
        "notes": [f"{row} " * 100 for row in range(COUNT)],
        "size": range(COUNT),
        "cls": LABELS,
    }
    file = write_parquet(tmp_path / "a.parquet", columns, row_group_size=10)
    list(ImageDataLoaders.from_table(file, fn_col="png", label_col="cls", size=8).train)
    assert {name for name, _ in reads} == {"png", "cls"}


def test_chunks_are_held_within_a_budget_or_while_they_are_fetched(tmp_path, reads, monkeypatch):
    monkeypatch.setattr("blocks.sources.chunked._BYTES_KEPT_OF_FILES", 3000)
    monkeypatch.setattr("blocks.sources.chunked._BYTES_KEPT", 3000)
    cells = [bytes([row]) * 100 for row in range(COUNT)]
    rows = Source.of(read_table(write_parquet(tmp_path / "a.parquet", {"data": cells}, row_group_size=10)))
    assert rows.chunks() is None
    values = rows.whole_column(ColReader("data"))
    assert rows.chunks().of(np.array([0, 9, 10, 59])).tolist() == [0, 0, 1, 5]
    assert [values[row] for row in range(COUNT)] * 2 == [values[row] for row in range(COUNT)] + cells
    assert set(reads.values()) == {2}
    reads.clear()
    threads = [threading.Thread(target=lambda: held.append(rows.fetch(np.arange(40)))) for _ in range(4)]
    held = []
    for each in [*(thread.start for thread in threads), *(thread.join for thread in threads)]:
        each()
    assert values.at(np.array([39, 0, 15, 0, 25])).tolist() == [cells[row] for row in (39, 0, 15, 0, 25)]
    assert reads == {("data", chunk): 1 for chunk in range(4)}


TABLE = pd.DataFrame(
    {
        "text": [f"words {row % 25}" for row in range(COUNT)],
        "vector": list(np.arange(COUNT * 4, dtype=np.float32).reshape(COUNT, 4)),
        "label": LABELS,
        "grade": pd.Categorical(["low", "high"] * 30, ["low", "mid", "high"], ordered=True),
        "tags": [["a", "b", "c"][: row % 4] for row in range(COUNT)],
        "x": np.arange(COUNT) % 2,
        "y": np.arange(COUNT) % 3 % 2,
    }
)


@pytest.mark.parametrize(
    "declared",
    [
        {"blocks": (TextBlock, CategoryBlock), "getters": [ColReader("text"), ColReader("grade")]},
        {"blocks": (TextBlock, MultiCategoryBlock), "getters": [ColReader("text"), ColReader("tags")]},
        {
            "blocks": (TextBlock(pair=True), CategoryBlock),
            "getters": [ColReader(["text", "label"]), ColReader("x")],
        },
        {"blocks": (ArrayBlock, MultiCategoryBlock), "getters": [ColReader("vector"), ColReader(["x", "y"])]},
        {
            "blocks": (TransformBlock, RegressionBlock),
            "getters": [ColReader("vector"), ColReader(["x", "y"])],
        },
        {"blocks": (TextBlock, CategoryBlock), "getters": [lambda row: row.text, lambda row: row["grade"]]},
        *(
            {
                "blocks": (ArrayBlock, CategoryBlock),
                "getters": [ColReader("vector"), ColReader("label")],
                "splitter": each,
            }
            for each in (StratifiedSplitter("label"), GroupSplitter("text"), ColSplitter("x"))
        ),
    ],
)
def test_streamed_columns_give_what_a_data_frame_gives(declared, tmp_path, streamed):
    TABLE.to_parquet(tmp_path / "a.parquet", row_group_size=7)
    ours, expected = (
        DataBlock(**declared).dataloaders(each, bs=64) for each in (read_table(tmp_path), TABLE)
    )
    assert ours.vocabs == expected.vocabs
    assert sorted(ours.train.indices) == sorted(expected.train.indices)
    order = np.argsort(ours.valid.indices), np.argsort(expected.valid.indices)
    for one, other in zip(ours.valid.one_batch(), expected.valid.one_batch(), strict=True):
        one, other = (each["input_ids"] if isinstance(each, dict) else each for each in (one, other))
        assert torch.equal(one[order[0]], other[order[1]])


def test_a_splitter_of_ones_own_reads_no_large_column_that_it_does_not_use(tmp_path, reads):
    def splitter(frame):
        reads.clear()
        assert list(frame.columns) == ["png", "cls"]
        chosen = frame[frame.cls == "class 1"].sample(frac=1).sort_index().groupby("cls").head(2)
        assert not reads
        assert list(chosen.png) == [PHOTOS[1], PHOTOS[4]]
        return frame.index[3:], frame.index[:3]

    assert ImageDataLoaders.from_table(
        photos_in(tmp_path, "bytes"), size=8, splitter=splitter
    ).valid.indices == [0, 1, 2]


@pytest.mark.parametrize("marks", [False, True])
def test_the_default_split_takes_under_40_bytes_a_row(marks, tmp_path, streamed, monkeypatch):
    monkeypatch.setattr("blocks.sources.chunked._ROWS_PER_PIECE", 1024)
    monkeypatch.setattr("blocks.sources.copies.ROWS_AT_ONCE", 4096)
    count = 100_000
    numbers = np.random.default_rng(0).integers(0, 2 * count, count)
    columns = {"text": pa.array(numbers).cast("string"), "label": numbers % 5}
    columns |= {"split": np.where(numbers % 10, "train", "test")} if marks else {}
    table = read_table(write_parquet(tmp_path / "a.parquet", columns, row_group_size=5000))
    block = DataBlock((TextBlock, CategoryBlock), get_x=ColReader("text"), get_y=ColReader("label"))
    gc.collect()
    tracemalloc.start()
    try:
        parts = split_rows(block._declaration, table, LoaderOptions())[2].rows
        assert tracemalloc.get_traced_memory()[1] < 40 * count
    finally:
        tracemalloc.stop()
    assert not np.isin(numbers[parts["valid"]], numbers[parts["train"]]).any()
    assert len(parts["valid"]) == int(0.2 * (np.count_nonzero(numbers % 10) if marks else count))


@pytest.mark.parametrize("splitter", [RandomSplitter(), ColSplitter("label", on=0)])
def test_a_given_splitter_takes_under_40_bytes_a_row(splitter, tmp_path):
    count = 300_000
    table = read_table(write_parquet(tmp_path / "a.parquet", {"label": np.arange(count) % 5}))
    tracemalloc.start()
    try:
        assert len(splitter(table)[1]) == count // 5
        assert tracemalloc.get_traced_memory()[1] < 40 * count
    finally:
        tracemalloc.stop()


def test_a_long_column_of_labels_gets_the_numbers_of_a_short_one(tmp_path, streamed):
    count = 70_000
    names = np.array(["b", "c", "a"])[np.arange(count) // 23_334]
    file = write_parquet(
        tmp_path / "a.parquet",
        {"x": np.arange(count), "name": names, "number": np.arange(count) // 23_334 * 200},
    )
    for column, vocab, ids in (("name", ["a", "b", "c"], [1, 2, 0]), ("number", [0, 200, 400], [0, 1, 2])):
        dls = DataBlock((ArrayBlock, CategoryBlock), getters=[ColReader("x"), ColReader(column)]).dataloaders(
            read_table(file), bs=4096
        )
        x, y = dls.one_batch()
        assert (dls.vocab, y.dtype, y.tolist()) == (
            vocab,
            torch.int64,
            [ids[each // 23_334] for each in x.tolist()],
        )


@pytest.mark.parametrize("format", ["lines", "tar"])
def test_a_second_build_finds_the_index_and_the_labels_in_the_cache_folder(format, tmp_path, http_server):
    if format == "tar":
        url = http_server.upload(photos_in(tmp_path / "set", "tar") / "00.tar")
        build = lambda: ImageDataLoaders.from_table(url, size=8, cache=tmp_path / "cache")  # noqa: E731
    else:
        TABLE[["text", "label"]].to_json(tmp_path / "a.jsonl", orient="records", lines=True)
        url = http_server.upload(tmp_path / "a.jsonl")
        build = lambda: TextDataLoaders.from_table(url, cache=tmp_path / "cache")  # noqa: E731
    first = build()
    http_server.reset()
    assert build().valid.indices == first.valid.indices
    # It still asks whether the file has changed.
    assert http_server.bytes_sent < 1000


def test_the_loaders_cache_folder_keeps_the_bytes_of_a_table_that_was_opened_without_it(tmp_path, s3):
    url = s3.upload(photos_in(tmp_path / "set", "records"))
    block = DataBlock((ImageBlock(8), CategoryBlock), get_x=ColReader("png"), get_y=ColReader("cls"))
    table = read_table(url, storage_options=s3.options)
    expected = [levels_of(x) for x, _ in block.dataloaders(table, cache=tmp_path / "cache").valid]
    s3.reset()
    assert [levels_of(x) for x, _ in block.dataloaders(table, cache=tmp_path / "cache").valid] == expected
    assert not [each for each in s3.requests if each.startswith("GET") and ".parquet " in each]
    assert s3.options["secret"].encode() not in pickle.dumps(table)


def test_vectors_that_are_too_large_to_load_are_read_with_their_batch(tmp_path, streamed):
    vectors = np.arange(COUNT * 4, dtype=np.float32).reshape(COUNT, 4)
    block = DataBlock((ArrayBlock, CategoryBlock), get_x=ColReader("vector"), get_y=ColReader("label"))
    file = write_parquet(
        tmp_path / "a.parquet", {"vector": list(vectors), "label": LABELS}, row_group_size=10
    )
    dls = block.dataloaders(read_table(file))
    assert np.array_equal(dls.valid.one_batch()[0], vectors[dls.valid.indices])
    for bad, words in ([1.0], "differ in shape"), ([np.nan] * 4, "hold NaN"):
        write_parquet(file, {"vector": [*vectors[1:].tolist(), bad], "label": LABELS}, row_group_size=10)
        with pytest.raises(DataError, match=f"(?s){words}.*row 59 of"):
            block.dataloaders(read_table(file))
    os.utime(file, (0, 0))
    with pytest.raises(DataError, match="has changed"):
        dls.valid.one_batch()


@pytest.mark.parametrize("format", ["parquet", "tar"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_real_photos_give_the_tensors_of_their_folder(format, is_remote, data, tmp_path, request):
    folder = ImageDataLoaders.from_folder(data / "ants_bees", size=64)
    for split, loader in (("train", folder.train), ("val", folder.valid)):
        for shard, files in enumerate((loader.items[:10], loader.items[10:])):
            name = tmp_path / f"{split}-{shard}.{format}"
            if format == "tar":
                members = [
                    (f"{row}{ending}", content)
                    for row, file in enumerate(files)
                    for ending, content in ((file.suffix, file.read_bytes()), (".cls", file.parent.name))
                ]
                write_tar(name, members)
            else:
                images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
                write_parquet(
                    name, {"image": images, "label": [file.parent.name for file in files]}, row_group_size=16
                )
    server = request.getfixturevalue("s3") if is_remote else None
    dls = ImageDataLoaders.from_table(
        f"{server.upload(tmp_path) if server else tmp_path}/*.{format}",
        size=64,
        storage_options=server and server.options,
    )
    assert (dls.vocab, len(dls.train.indices)) == (folder.vocab, len(folder.train.indices))
    for ours, expected in zip(dls.valid, folder.valid, strict=True):
        assert all(map(torch.equal, ours, expected))


def test_texts_that_repeat_in_a_long_row_group_are_held_as_codes(tmp_path, streamed, monkeypatch):
    monkeypatch.setattr("blocks.sources.chunked._LEAST_ROWS_CODED", 100)
    # One group has few enough towns for codes of one byte, the next has not, and the last is short.
    towns = [
        None if row % 11 == 3 else f"the town number {row % (9 if row < 3000 else 200)}"
        for row in range(6050)
    ]
    columns = {"town": towns, "text": [f"text {row}" for row in range(6050)]}
    table = read_table(write_parquet(tmp_path / "a.parquet", columns, row_group_size=3000))
    assert table.hold(0, ("town",)).nbytes < 2 * 3000 < 16 * 3000 < table.nbytes("town")[0]
    rows = [6049, 3, 3199, 0, 5999]
    assert table.gather(np.array(rows), table.names).to_pydict() == {
        name: [cells[row] for row in rows] for name, cells in columns.items()
    }
    assert [table.cell(row, "town", table.names) for row in rows] == [towns[row] for row in rows]
    assert pa.concat_tables(table.scan(table.positions, table.names)).to_pydict() == columns


def test_a_row_group_on_a_server_is_fetched_without_the_next(tmp_path, http_server):
    cells = [{"bytes": np.random.default_rng(row).bytes(50_000), "path": f"{row}.jpg"} for row in range(12)]
    file = write_parquet(tmp_path / "a.parquet", {"image": cells}, row_group_size=4)
    table = read_table(http_server.upload(file))
    http_server.reset()
    assert table.hold(1, ("image",)).table["image"].to_pylist() == cells[4:8]
    assert 200_000 < http_server.bytes_sent < 205_000


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_shards_large_members_are_read_beside_absent_and_empty_ones(is_remote, tmp_path, http_server):
    cells = [b"a" * 90_000, None, b"", b"b" * 70_000]
    with tarfile.open(file := tmp_path / "a.tar", "w") as archive:
        for row, cell in enumerate(cells):
            for name, data in [(f"{row}.cls", b"1")] + [(f"{row}.bin", cell)] * (cell is not None):
                (member := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
    table = read_table(http_server.upload(file) if is_remote else file)
    assert table.gather(np.array([3, 1, 0, 2]), ("bin",))["bin"].to_pylist() == [
        cells[row] for row in (3, 1, 0, 2)
    ]
