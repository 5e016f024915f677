import io
import tracemalloc

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from blocks import (
    ArrayBlock,
    CategoryBlock,
    ColReader,
    DataBlock,
    DataError,
    ImageBlock,
    ImageDataLoaders,
    IndexSplitter,
    MultiCategoryBlock,
    TabularDataLoaders,
    TagDataLoaders,
    TextBlock,
    TextDataLoaders,
)
from blocks.sources.huggingface import as_source


@pytest.fixture
def reviews():
    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["pos", "neg"])}
    )
    return datasets.Dataset.from_dict({"text": list("abcd"), "label": [1, 0, -1, 1]}, features)


def test_rows_follow_select_shuffle_and_filter(reviews):
    chosen = reviews.select([3, 0, 1]).shuffle(seed=1).filter(lambda row: row["text"] != "a")
    assert list(as_source(chosen.with_format("torch"))["text"]) == [row["text"] for row in chosen]


def test_class_names_keep_their_order_and_minus_one_is_no_class(reviews):
    with pytest.raises(DataError, match="row 2"):
        TextDataLoaders.from_df(reviews, valid_pct=0)
    dls = TextDataLoaders.from_df(reviews.select([0, 1, 3]), splitter=IndexSplitter([]), shuffle=False)
    assert (dls.vocab, dls.one_batch()[1].tolist()) == (["pos", "neg"], [1, 0, 1])


def test_tags_keep_their_names_and_numbers():
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    features = {
        "tokens": datasets.Sequence(datasets.Value("string")),
        "ner_tags": datasets.Sequence(datasets.ClassLabel(names=names)),
    }
    columns = {"tokens": [["in", "Rome"], ["Ada"], ["new"]], "ner_tags": [[0, 3], [1], [-1]]}
    tagged = datasets.Dataset.from_dict(columns, datasets.Features(features))
    dls = TagDataLoaders.from_df(tagged.select([0, 1]), splitter=IndexSplitter([]), shuffle=False)
    assert (dls.vocab, dls.one_batch()[1].tolist()) == (names, [[0, 3], [1, -100]])
    assert as_source(tagged)["ner_tags"][2] is None


def test_images_stay_encoded(tmp_path):
    encoded = io.BytesIO()
    Image.new("RGB", (2, 2)).save(encoded, "PNG")
    (tmp_path / "a.png").write_bytes(encoded.getvalue())
    cells = [str(tmp_path / "a.png"), {"bytes": encoded.getvalue(), "path": "gone.png"}]
    images = datasets.Dataset.from_dict({"image": cells}, datasets.Features({"image": datasets.Image()}))
    assert list(as_source(images)["image"]) == [tmp_path / "a.png", encoded.getvalue()]


def test_nested_lists_stay_lists():
    assert as_source(datasets.Dataset.from_dict({"x": [[[1, 2], [3, 4]]]}))["x"][0] == [[1, 2], [3, 4]]


def test_a_dict_of_splits_is_followed_and_its_test_rows_may_have_no_class(reviews):
    splits = {"test": [2], "validation": [3], "train": [0, 1]}
    dls = TextDataLoaders.from_table(
        datasets.DatasetDict({name: reviews.select(rows) for name, rows in splits.items()}), shuffle=False
    )
    assert [list(each.items.text) for each in (dls.train, dls.valid, dls.test)] == [["a", "b"], ["d"], ["c"]]
    assert (dls.vocab, dls.one_batch()[1].tolist(), len(dls.test.one_batch())) == (["pos", "neg"], [1, 0], 1)


def test_a_data_set_on_disk_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr("blocks.sources.stored.MOST_BYTES_LOADED", 10_000)
    pixels = np.random.default_rng(0).integers(0, 256, (60, 128, 128, 3), np.uint8)
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["b", "a"])})
    columns = {"image": list(map(Image.fromarray, pixels)), "label": [0, 1] * 30}
    datasets.Dataset.from_dict(columns, features).save_to_disk(tmp_path)
    source = datasets.load_from_disk(tmp_path).select(range(59, -1, -1))
    ImageDataLoaders.from_table(source.select(range(20)), size=128, cache=False)
    tracemalloc.start()
    try:
        dls = ImageDataLoaders.from_table(source, size=128, cache=False)
        assert tracemalloc.get_traced_memory()[0] < pixels.nbytes / 5
    finally:
        tracemalloc.stop()
    x, y = dls.valid.one_batch()
    rows = 59 - np.array(dls.valid.indices)
    assert np.array_equal((x * 255).round().permute(0, 2, 3, 1), pixels[rows])
    assert y.tolist() == (rows % 2).tolist()


def test_a_splitter_of_ones_own_gets_a_data_frame(reviews):
    def splitter(frame):
        return frame.index[frame.text != "d"], frame.index[frame.text == "d"]

    assert TextDataLoaders.from_df(reviews.select([0, 1, 3]), splitter=splitter).valid.indices == [2]


def test_other_splits_and_streams_are_refused(reviews):
    with pytest.raises(DataError, match=r"'unsupervised'.*source\['train'\]"):
        as_source(datasets.DatasetDict(train=reviews, unsupervised=reviews))
    with pytest.raises(DataError, match="streaming=True"):
        as_source(reviews.to_iterable_dataset())


def test_other_sources_and_transformed_sets_pass_through(reviews):
    for source in ([1, 2], reviews.with_transform(lambda rows: rows)):
        assert as_source(source) is source


def test_a_function_that_picks_the_label_keeps_the_order_of_the_names(reviews):
    block = DataBlock(
        (TextBlock, CategoryBlock),
        get_x=lambda row: row["text"],
        get_y=lambda row: row["label"],
        splitter=IndexSplitter([]),
    )
    dls = block.dataloaders(reviews.select([0, 1, 3]), shuffle=False)
    assert (dls.vocab, dls.one_batch()[1].tolist()) == (["pos", "neg"], [1, 0, 1])


def test_a_data_set_is_a_table(reviews):
    dls = TabularDataLoaders.from_df(reviews.select([0, 1, 3]), y_names="label", valid_idx=[], shuffle=False)
    assert (dls.vocab, dls.one_batch()[2].tolist()) == (["pos", "neg"], [1, 0, 1])


@pytest.mark.parametrize(
    ("feature", "cell", "named"),
    [
        (
            lambda label: {"kind": label, "n": datasets.Value("int8")},
            {"kind": 1, "n": 1},
            {"kind": "ant", "n": 1},
        ),
        (lambda label: {"kinds": datasets.List(label)}, {"kinds": [1, 0]}, {"kinds": ["ant", "wasp"]}),
        (
            lambda label: datasets.List({"kind": label}),
            [{"kind": 0}, {"kind": -1}],
            [{"kind": "wasp"}, {"kind": None}],
        ),
        (lambda label: datasets.List(datasets.List(label)), [[1], []], [["ant"], []]),
    ],
)
def test_classes_within_a_cell_keep_their_names(feature, cell, named):
    features = datasets.Features({"x": feature(datasets.ClassLabel(names=["wasp", "ant"]))})
    assert list(as_source(datasets.Dataset.from_dict({"x": [cell, None]}, features))["x"]) == [named, None]


@pytest.mark.parametrize(
    ("target", "get_y", "ids"),
    [
        (CategoryBlock, lambda row: row["parts"][0]["kind"], [2, 0]),
        (MultiCategoryBlock, lambda row: [part["kind"] for part in row["parts"]], [[0, 0, 1], [1, 0, 0]]),
    ],
)
def test_classes_within_a_cell_keep_their_numbers(target, get_y, ids):
    kind = datasets.ClassLabel(names=["wasp", "moth", "ant"])
    features = datasets.Features({"text": datasets.Value("string"), "parts": datasets.List({"kind": kind})})
    source = datasets.Dataset.from_dict(
        {"text": ["a", "b"], "parts": [[{"kind": 2}], [{"kind": 0}]]}, features
    )
    block = DataBlock(
        (TextBlock, target), get_x=lambda row: row["text"], get_y=get_y, splitter=IndexSplitter([])
    )
    dls = block.dataloaders(source, shuffle=False)
    assert (dls.vocab, dls.one_batch()[1].tolist()) == (["wasp", "moth", "ant"], ids)


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr("blocks.sources.stored.MOST_BYTES_LOADED", 200)


@pytest.mark.parametrize(
    "validating",
    [
        lambda df: df.index[df.text.str.startswith("3")],
        lambda df: df.index[df.iloc[:, 0].str[0] == df["text"][3][0]],
        lambda df: [row for row in range(len(df)) if df.iloc[row]["text"][0] == "3"],
        lambda df: [row.Index for row in df.itertuples() if row.text[0] == "3"],
        lambda df: df.index[df.apply(lambda row: row.text[0] == "3", axis=1)],
        lambda df: df.sort_values("text").index[:1],
        lambda df: df.groupby("text").head(1).index[-1:],
        lambda df: df.drop_duplicates("text").dropna().index[-1:],
        lambda df: df.drop_duplicates().index[-1:],
        lambda df: df.query("label == 1").sample(frac=1).text.str[0].eq("3").loc[lambda flags: flags].index,
        lambda df: pd.concat([df[3:], df[:1]]).merge(df[["label"]][3:], on="label").index[:1] + 3,
    ],
)
def test_a_splitter_of_ones_own_may_use_a_large_column(validating, streamed):
    def splitter(df):
        valid = list(validating(df))
        return df.drop(valid).index, valid

    source = datasets.Dataset.from_dict({"text": [f"{at} word" * 50 for at in "9873"], "label": [0, 1] * 2})
    assert TextDataLoaders.from_df(source, splitter=splitter).valid.indices == [3]


def of_release_0_1():
    kind = datasets.ClassLabel(names=["wasp", "ant"])
    columns = {
        "text": [f"word {row} " * 9 for row in range(12)],
        "image": [{"bytes": b"P5 1 1 255 " + bytes([99 + row]), "path": f"{row}.pgm"} for row in range(12)],
        "sound": [{"bytes": b"RIFF", "path": "a.wav"}] * 12,
        "objects": [{"kinds": [0, 1]}] * 12,
        "vector": np.arange(96.0).reshape(12, 8),
        "label": [0, 1] * 6,
    } | {name: [row / 7 for row in range(12)] for name in "abc"}
    source = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    source = source.cast_column("objects", {"kinds": datasets.List(kind)}).cast_column("label", kind)
    blocks = {"text": TextBlock, "image": ImageBlock(8), "vector": ArrayBlock}
    return {
        name: DataBlock((block, CategoryBlock), get_x=ColReader(name), get_y=ColReader("label"))
        .dataloaders(source, bs=4, seed=1)
        .train
        for name, block in blocks.items()
    } | {
        "table": TabularDataLoaders.from_df(
            source, cont_names=list("abc"), cat_names=[], y_names="label", bs=4, seed=1
        ).train
    }


@pytest.mark.parametrize("most_loaded", [0, 64 << 20])
def test_states_of_release_0_1_open_however_large_the_data_set(most_loaded, monkeypatch):
    monkeypatch.setattr("blocks.sources.stored.MOST_BYTES_LOADED", most_loaded)
    state = {"version": 1, "seed": 1, "epoch": 0, "step": 1, "world": 1, "rows": 10, "bs": 4}
    saved = {
        "text": ("a78c905aa41b2aeb", [0, 0, 1, 0]),
        "image": ("26fa5aff89118d72", [0, 0, 1, 0]),
        "vector": ("bcb61659aa1213c5", [0, 0, 1, 0]),
        "table": ("c533a95e0d9997ce", [1, 0, 0, 1]),
    }
    for name, loader in of_release_0_1().items():
        data, rest = saved[name]
        loader.load_state_dict(state | {"data": data, "order": "141793d0df7a02ce"})
        assert [batch[-1].tolist() for batch in loader] == [rest]
