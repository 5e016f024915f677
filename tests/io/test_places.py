"""One data set as a folder, in archives and on servers."""

import json
import pickle
import shutil
import unicodedata
import zipfile
from pathlib import Path
from threading import get_ident

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

from blocks import (
    Block,
    CategoryBlock,
    DataBlock,
    DataError,
    DetectionDataLoaders,
    GrandparentSplitter,
    ImageBlock,
    ImageDataLoaders,
    MaskBlock,
    SegmentationDataLoaders,
    TextDataLoaders,
    get_files,
    get_image_files,
    load,
    parent_label,
)
from blocks.cli import main
from blocks.io.files import expand
from blocks.io.places import as_blob, as_path, storage
from blocks.io.remote import RemoteBlob
from tests.io.sets import SMALL, assert_same, packed, photo, write_pets


@pytest.fixture
def put(request, tmp_path):
    """`put(folder, form)` gives the source in that form, and the keywords that reach it."""

    def put(folder, form):
        place, _, packing = form.partition(" ")
        source = packed(folder, packing, tmp_path) if packing else folder
        if place == "local":
            return source, {}
        server = request.getfixturevalue("s3" if place == "s3" else "http_server")
        return server.upload(source), {"storage_options": server.options}

    return put


@pytest.fixture
def pets(tmp_path):
    return write_pets(tmp_path / "plain")


@pytest.mark.parametrize("form", ["local zip", "local tar", "s3"])
def test_ants_bees_gives_the_same_tensors_wherever_it_lies(form, data, put):
    source, keywords = put(data / "ants_bees", form)
    dls = ImageDataLoaders.from_folder(source, **SMALL, **keywords)
    assert dls.vocab == ["ants", "bees"]
    assert_same(dls, ImageDataLoaders.from_folder(data / "ants_bees", **SMALL))


@pytest.mark.parametrize(
    "form",
    ["local gztar", "local bztar", "local xztar", "s3 zip", "s3 tar", "http zip", "http tar", "http gztar"],
)
def test_an_archive_anywhere_gives_the_folders_batches(form, pets, put):
    source, keywords = put(pets, form)
    for path in (source, f"{source}/pets"):
        assert_same(
            ImageDataLoaders.from_folder(path, **SMALL, **keywords),
            ImageDataLoaders.from_folder(pets, **SMALL),
        )


@pytest.mark.parametrize("form", ["local zip", "s3"])
@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("coco_nuts", DetectionDataLoaders.from_coco),
        (
            "voc_blood",
            lambda path, **options: DetectionDataLoaders.from_voc(path, on_error="skip", **options),
        ),
        ("yolo_chess", DetectionDataLoaders.from_yolo),
        (
            "camvid",
            lambda path, **options: SegmentationDataLoaders.from_folder(
                f"{path}/images", f"{path}/masks", **options
            ),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::blocks.DataWarning")
def test_annotated_sets_give_the_folders_batches(name, build, form, data, put):
    source, keywords = put(data / name, form)
    assert_same(build(source, **SMALL, **keywords), build(data / name, **SMALL))


@pytest.mark.parametrize("form", ["local zip", "s3"])
def test_text_folders_give_the_folders_batches(form, tmp_path, put):
    for split, label, number in np.ndindex(2, 2, 6):
        file = tmp_path / "plain/reviews" / ("train", "test")[split] / ("neg", "pos")[label] / f"{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"café {'good' if label else 'bad'} film {split} {number}", encoding="utf-8")
    source, keywords = put(tmp_path / "plain/reviews", form)
    dls = TextDataLoaders.from_folder(source, bs=4, seed=0, **keywords)
    assert len(dls.test.dataset) == 12
    assert_same(dls, TextDataLoaders.from_folder(tmp_path / "plain/reviews", bs=4, seed=0))


@pytest.mark.parametrize("form", ["local zip", "s3"])
@pytest.mark.parametrize("splitter", [None, GrandparentSplitter(valid_name="val")])
def test_a_datablock_follows_the_marked_splits(form, splitter, tmp_path, put):
    for split, count in (("train", 6), ("val", 2)):
        write_pets(tmp_path, count, side=20 + count).rename(tmp_path / split)
        (tmp_path / "set").mkdir(exist_ok=True)
        shutil.move(tmp_path / split, tmp_path / "set")
    source, keywords = put(tmp_path / "set", form)
    block = DataBlock(
        (ImageBlock(16), CategoryBlock), get_items=get_image_files, get_y=parent_label, splitter=splitter
    )
    dls = block.dataloaders(source, bs=4, seed=0, **keywords)
    assert {item.parent.parent.name for item in dls.valid.items} == {"val"}
    assert_same(dls, block.dataloaders(tmp_path / "set", bs=4, seed=0))
    assert block.check(source, **keywords).ok
    assert_same([dls.test_dl(source)], [dls.test_dl(tmp_path / "set")])


@pytest.mark.parametrize("form", ["local zip", "s3"])
def test_copies_of_a_file_stay_on_one_side(form, tmp_path, put):
    pets = write_pets(tmp_path / "plain", 20)
    for file in list(pets.rglob("*.jpg")):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    source, keywords = put(pets, form)
    dls = ImageDataLoaders.from_folder(source, **SMALL, **keywords)
    train, valid = ({item.read_bytes() for item in loader.items} for loader in dls)
    assert (len(train), len(valid), len(train | valid)) == (32, 8, 40)


@pytest.mark.parametrize("form", ["local zip", "s3", "http tar"])
def test_getters_use_items_as_paths(form, pets, put):
    for file in list(pets.rglob("*.jpg")):
        file.with_suffix(".txt").write_text(file.parent.name.upper())
        (pets / "masks").mkdir(exist_ok=True)
        with Image.open(file) as image:
            Image.new("L", image.size, int(file.stem) % 2).save(
                pets / f"masks/{file.parent.name}{file.stem}.png"
            )
    source, keywords = put(pets, form)

    def label(item):
        with item.with_suffix(".txt").open() as text, item.open("rb") as picture:
            assert picture.read(3) == item.read_bytes()[:3] == b"\xff\xd8\xff"
            return text.read() + item.with_suffix(".txt").read_text()

    block = DataBlock(
        (ImageBlock(16), MaskBlock, CategoryBlock),
        n_inp=1,
        get_items=lambda path: get_files(path, ".jpg"),
        get_y=[lambda item: item.parent.parent / "masks" / f"{item.parent.name}{item.stem}.png", label],
    )
    dls = block.dataloaders(source, bs=4, seed=0, **keywords)
    assert dls.vocabs[2] == ["CATCAT", "DOGDOG"]
    assert_same(dls, block.dataloaders(pets, bs=4, seed=0))


def test_paths_into_an_archive_may_be_plain_text(pets, tmp_path, monkeypatch):
    packed(pets, "zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    names = [file.relative_to(pets.parent).as_posix() for file in get_image_files(pets)]
    theirs = ImageDataLoaders.from_path_func(pets, get_image_files(pets), parent_label, **SMALL)
    ours = ImageDataLoaders.from_path_func(".", [f"pets.zip/{name}" for name in names], parent_label, **SMALL)
    monkeypatch.chdir(pets)
    assert_same(ours, theirs)


def test_files_that_were_listed_before_keep_their_keys_and_take_the_cache(pets, s3, tmp_path):
    files = get_image_files(s3.upload(pets), storage_options=s3.options)
    for _ in range(2):
        s3.reset()
        dls = ImageDataLoaders.from_path_func(".", files, parent_label, cache=tmp_path / "cache", **SMALL)
        assert_same(dls, ImageDataLoaders.from_path_func(".", get_image_files(pets), parent_label, **SMALL))
    assert len(s3.requests) < len(files)


def test_new_items_may_be_urls_also_once_loaded(pets, s3, tmp_path):
    url = s3.upload(pets)
    dls = ImageDataLoaders.from_folder(url, storage_options=s3.options, **SMALL)
    dls.save(tmp_path / "loaders.json")
    expected = dls.test_dl([pets / "dog/3.jpg"])
    loaded = load(tmp_path / "loaders.json").test_dl([f"{url}/dog/3.jpg"], storage_options=s3.options)
    assert_same([dls.test_dl([f"{url}/dog/3.jpg"]), loaded], [expected, expected])


def test_models_are_saved_beside_an_archive_and_here_for_a_url(pets, s3, tmp_path):
    assert ImageDataLoaders.from_folder(packed(pets, "zip", tmp_path), **SMALL).path == tmp_path
    assert ImageDataLoaders.from_folder(s3.upload(pets), storage_options=s3.options, **SMALL).path == Path()


def test_a_url_keeps_its_form_in_every_path_made_from_it():
    file = as_path("s3://bucket/pets/cat/1.jpg")
    made = [
        file.parent / "2.png",
        file.with_suffix(".txt"),
        file.with_name("b"),
        file.absolute(),
        "here" / file,
    ]
    tails = ["2.png", "1.txt", "b", "1.jpg", "1.jpg"]
    assert list(map(str, made)) == [f"s3://bucket/pets/cat/{tail}" for tail in tails]
    assert {type(each) for each in made} == {type(file)}
    assert list(map(str, file.parents)) == ["s3://bucket/pets/cat", "s3://bucket/pets", "s3://bucket"]
    assert str(file.parents[-1].parent) == "s3://bucket"
    assert str((file.parent / "../dog").resolve()) == "s3://bucket/pets/dog"
    assert file.relative_to(file.parents[1]).as_posix() == "cat/1.jpg"
    assert pickle.loads(pickle.dumps(file)) == as_path(Path(file)) == file
    with pytest.raises(OSError, match="only read"):
        file.write_bytes(b"")


@pytest.mark.parametrize("form", ["local", "local zip", "s3"])
@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("cat/[12].jpg", ["cat/1.jpg", "cat/2.jpg"]),
        ("*/7.*", ["cat/7.jpg", "dog/7.jpg"]),
        ("**/3.jpg", ["cat/3.jpg", "dog/3.jpg"]),
        ("{dog,cat}/{8..9}.jpg", ["cat/8.jpg", "cat/9.jpg", "dog/8.jpg", "dog/9.jpg"]),
    ],
)
def test_patterns_name_the_same_files_anywhere(form, pattern, names, pets, put):
    (pets / "cat/._3.jpg").touch()
    source, keywords = put(pets, form)
    source = f"{source}/pets" if "zip" in form else source
    with storage(**keywords):
        found = expand(f"{source}/{pattern}")
        with pytest.raises(DataError, match=r"cat/10\.jpg' does not exist"):
            expand(f"{source}/cat/{{9..10}}.jpg")
        with pytest.raises(DataError, match=r"No file matches .* holds 2 folders"):
            expand(f"{source}/*.png")
    assert [as_blob(file).read() for file in found] == [(pets / name).read_bytes() for name in names]


@pytest.mark.parametrize("form", ["s3", "http zip"])
def test_names_may_hold_any_letter(form, tmp_path, put):
    names = ["100%.jpg", "a b+c.jpg", "a%20b.jpg", "né#1.jpg", "猫.jpg"]
    (folder := tmp_path / "plain/odd").mkdir(parents=True)
    for number, name in enumerate(names):
        (folder / name).write_bytes(photo(number))
    source, keywords = put(folder, form)
    files = get_files(source, **keywords)
    assert {file.name: file.read_bytes() for file in files} == {n: (folder / n).read_bytes() for n in names}


@pytest.mark.parametrize("form", ["local zip", "s3"])
def test_a_misspelt_folder_is_told_what_is_there(form, pets, put):
    source, keywords = put(pets, form)
    with pytest.raises(
        DataError, match=r"does not exist.*holds 2 folders \('cat/', 'dog/'\).*Did you mean 'cat'"
    ):
        get_files(f"{source}{'/pets' * ('zip' in form)}/cats", **keywords)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("ftp://127.0.0.1/pets", "ftp:// is no place that can be read"),
        ("s3://key:secret@bucket/pets", "the name of the bucket alone"),
        ("hf://pets", "names no repository"),
        ("http://127.0.0.1/pets", "does not list its folders"),
    ],
)
def test_a_url_that_cannot_be_a_folder_is_refused_unasked(url, message):
    with pytest.raises(DataError, match=message):
        get_files(url)


def test_a_repository_on_the_hub_is_a_folder(hub):
    from huggingface_hub import hf_hub_download

    name = hub("sentence-transformers/all-MiniLM-L6-v2")
    files = {file.name: file for file in get_files(f"hf://{name}", ".json", recurse=False)}
    expected = Path(hf_hub_download(name, "config.json")).read_bytes()
    assert files["config.json"].read_bytes() == expected
    assert as_blob(files["config.json"]).read(5, 50) == expected[5:50]


def test_the_cache_folder_keeps_the_listing_of_a_commit(hub, tmp_path, monkeypatch):
    url = f"hf://{hub('sentence-transformers/all-MiniLM-L6-v2')}/1_Pooling"
    for _ in range(2):
        with storage(cache=tmp_path):
            assert [file.name for file in get_files(url)] == ["config.json"]
        monkeypatch.setattr("huggingface_hub.HfApi.list_repo_tree", None)


@pytest.mark.parametrize("name", ["rows.csv.zip", "rows.csv.gz", "rows.csv.tar"])
def test_from_csv_takes_a_packed_table(name, tmp_path):
    table = pd.DataFrame({"text": [f"text {n}" for n in range(20)], "label": ["a", "b"] * 10})
    for each in (name, "plain.csv"):
        table.to_csv(tmp_path / each, index=False)
    assert_same(*(TextDataLoaders.from_csv(tmp_path / each, bs=4) for each in (name, "plain.csv")))


def test_a_tar_file_packed_with_zstd_is_a_folder(tmp_path):
    tar = Path(packed(pets := write_pets(tmp_path), "tar", tmp_path))
    (file := tmp_path / "pets.tar.zst").write_bytes(pa.compress(tar.read_bytes(), "zstd", asbytes=True))
    assert_same(*(ImageDataLoaders.from_folder(each, **SMALL) for each in (file, pets)))


@pytest.mark.parametrize("form", ["local zip", "s3"])
def test_a_librarys_reader_gets_a_file_and_ones_own_is_told_how(form, tmp_path, put):
    for label, number in np.ndindex(2, 6):
        (folder := tmp_path / f"plain/set/class {label}").mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", np.full((8, 8, 3), 10 * number + label, np.uint8))
    source, keywords = put(tmp_path / "plain/set", form)

    def build(reader, source, **keywords):
        block = DataBlock(
            (ImageBlock(8, reader=reader), CategoryBlock), get_items=get_files, get_y=parent_label
        )
        return block.dataloaders(source, bs=4, seed=0, **keywords)

    for reader in (np.load, lambda item: np.load(item.open("rb"))):
        assert_same(build(reader, source, **keywords), build(np.load, tmp_path / "plain/set"))
    with pytest.raises(OSError, match=r'use its \.open\("rb"\)'):
        build(lambda item: np.load(item), source, **keywords)


def test_urls_that_ones_own_code_reads_are_not_fetched(http_server, tmp_path):
    class LengthBlock(Block):
        def encode(self, value):
            return np.array([len(value)])

    urls = [f"{http_server.address}/{number // 2}" for number in range(40)]
    blank = ImageBlock(8, reader=lambda url: np.zeros((8, 8, 3), np.uint8))
    for block in (LengthBlock(), blank, CategoryBlock(sorted(set(urls)))):
        dls = DataBlock(block).dataloaders(urls, bs=4, seed=0, cache="all")
        assert len(list(dls.valid)) == 2
        assert set(dls.train.items).isdisjoint(dls.valid.items)
    assert not http_server.requests


@pytest.mark.parametrize("form", ["local", "local zip", "s3"])
def test_a_table_of_new_rows_reads_its_own_splits_files(form, tmp_path, put):
    (root := tmp_path / "plain/set").mkdir(parents=True)
    for first, split in enumerate(("train", "test")):
        (root / split / "images").mkdir(parents=True)
        rows = [f"{number}.jpg,{'ab'[number % 2]}" for number in range(12)]
        (root / split / "labels.csv").write_text("\n".join(["image,label", *rows]))
        for number in range(12):
            (root / split / f"images/{number}.jpg").write_bytes(photo(50 * first + number))
    source, keywords = put(root, form)
    source = f"{source}/set" if "zip" in form else source
    dls = ImageDataLoaders.from_csv(f"{source}/train", folder="images", **SMALL, **keywords)
    expected = dls.test_dl([root / f"test/images/{number}.jpg" for number in range(12)])
    assert_same([dls.test_dl(f"{source}/test/labels.csv")], [expected])
    with pytest.raises(DataError, match="there are different files of that name"):
        dls.test_dl(pd.DataFrame({"image": ["1.jpg"]}))


def test_a_yolo_set_in_an_archive_takes_no_folder_from_beside_it(data, tmp_path):
    archive = shutil.make_archive(tmp_path / "chess", "zip", data / "yolo_chess")
    shutil.copytree(data / "yolo_chess/valid", tmp_path / "train")
    assert_same(
        DetectionDataLoaders.from_yolo(archive, **SMALL),
        DetectionDataLoaders.from_yolo(data / "yolo_chess", **SMALL),
    )


def test_a_web_server_takes_a_range_of_names_and_no_wildcard(pets, http_server):
    url = http_server.upload(pets)
    assert list(map(str, expand(f"{url}/cat/{{1..3}}.jpg"))) == [f"{url}/cat/{n}.jpg" for n in (1, 2, 3)]
    with pytest.raises(DataError, match="does not list its folders"):
        expand(f"{url}/cat/*.jpg")


def test_a_name_with_brackets_is_no_pattern(tmp_path):
    for name in ("rows [1].csv", "rows 1.csv", "{a,b}.csv"):
        (tmp_path / name).touch()
        assert expand(tmp_path / name) == [tmp_path / name]


@pytest.mark.parametrize("name", ["camvid", "yolo_chess", "coco_nuts"])
@pytest.mark.parametrize("form", ["local zip", "s3"])
def test_the_check_finds_the_layout_and_its_code_loads_it(name, form, data, put, capsys, monkeypatch):
    source, keywords = put(data / name, form)
    for variable, option in (
        ("ACCESS_KEY_ID", "key"),
        ("SECRET_ACCESS_KEY", "secret"),
        ("ENDPOINT_URL", "endpoint_url"),
    ):
        if keywords:
            monkeypatch.setenv(f"AWS_{variable}", keywords["storage_options"][option])
    reports, built = [], []
    for path in (source, data / name):
        main(["check", str(path), "--json"])
        reports.append(json.loads(capsys.readouterr().out))
        exec(reports[-1]["code"], names := {})
        built.append(names["dls"])
    assert reports[0]["title"].rpartition(": ")[2] == reports[1]["title"].rpartition(": ")[2]
    assert len(reports[0]["findings"]) == len(reports[1]["findings"])
    assert [len(each.dataset) for each in built[0]] == [len(each.dataset) for each in built[1]]


@pytest.fixture(scope="module")
def accented(tmp_path_factory):
    """Twelve images with accents in their names, as COCO, VOC and a table describe them."""
    (root := tmp_path_factory.mktemp("accented") / "set").mkdir()
    names = [f"caf\xe9{number}" for number in range(12)]
    corners = "<xmin>1</xmin><ymin>2</ymin><xmax>{}</xmax><ymax>9</ymax>"
    coco = {
        "images": [{"id": n, "file_name": f"{name}.jpg"} for n, name in enumerate(names)],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": [1, 2, 3 + n, 4]} for n in range(12)],
    }
    texts = {
        "coco.json": json.dumps(coco),
        "labels.csv": "image,label\n"
        + "".join(f"{name}.jpg,{'ab'[n % 2]}\n" for n, name in enumerate(names)),
        "ImageSets/Main/train.txt": "\n".join(names[:8]),
        "ImageSets/Main/val.txt": "\n".join(names[8:]),
    }
    for n, name in enumerate(names):
        box = f"<object><name>a</name><bndbox>{corners.format(5 + n)}</bndbox></object>"
        texts[f"Annotations/{name}.xml"] = f"<annotation>{box}</annotation>"
    files = {name: text.encode() for name, text in texts.items()}
    for name, data in (files | {f"images/{name}.jpg": photo(n) for n, name in enumerate(names)}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


@pytest.mark.parametrize(
    "build",
    [
        DetectionDataLoaders.from_coco,
        DetectionDataLoaders.from_voc,
        lambda path, **options: DetectionDataLoaders.from_coco(
            path / "coco.json", path / "images", **options
        ),
        lambda path, **options: ImageDataLoaders.from_csv(path, folder="images", **options),
    ],
)
def test_a_macs_zip_of_nested_folders_gives_the_folders_batches(build, accented, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for file in get_files(accented):
            name = unicodedata.normalize("NFD", f"data/set/{file.relative_to(accented).as_posix()}")
            archive.write(file, name)
            archive.writestr(f"__MACOSX/{name}", "")
    assert_same(build(tmp_path / "set.zip", **SMALL), build(accented, **SMALL))


def test_the_check_takes_a_tar_of_images_and_their_table_for_no_shard(accented, tmp_path, capsys):
    unwanted = shutil.ignore_patterns("*.xml", "*.json", "*.txt")
    folder = shutil.copytree(accented, tmp_path / "plain", ignore=unwanted)
    main(["check", shutil.make_archive(tmp_path / "set", "gztar", folder), "--json"])
    exec(json.loads(capsys.readouterr().out)["code"], names := {})
    assert (names["dls"].vocab, sum(len(each.dataset) for each in names["dls"])) == (["a", "b"], 12)


def test_text_files_on_a_server_are_read_side_by_side(tmp_path, s3, monkeypatch):
    for label, number in np.ndindex(2, 8):
        (folder := tmp_path / f"texts/class {label}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text("word " * (1 + 2 * number + label))
    url, readers, read = s3.upload(tmp_path / "texts"), [], RemoteBlob.read
    monkeypatch.setattr(RemoteBlob, "read", lambda *args: readers.append(get_ident()) or read(*args))
    TextDataLoaders.from_folder(url, bs=4, storage_options=s3.options)
    assert len(readers) >= 16
    assert get_ident() not in readers
