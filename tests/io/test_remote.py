"""Servers that fail, keys that must not leak, and the cache of remote bytes."""

import gzip
import multiprocessing
import pickle
import shutil
import socket
import sys
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from operator import methodcaller
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest
import torch

from blocks import (
    BlocksError,
    DataError,
    DataWarning,
    DetectionDataLoaders,
    ImageDataLoaders,
    get_files,
    read_table,
)
from blocks.core import secrets
from blocks.io import remote
from blocks.io.archives import unpacked
from blocks.io.places import as_blob, as_path, storage
from tests.io.sets import SMALL, assert_same, packed, photo, write_pets
from tests.servers import HOST, KEY, SECRET, Relay


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return write_pets(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def url(pets, s3_session):
    return s3_session.upload(pets)


@pytest.fixture
def plain(pets):
    return ImageDataLoaders.from_folder(pets, **SMALL)


def from_s3(url, s3, storage_options=None, **options):
    return ImageDataLoaders.from_folder(
        url, storage_options=s3.options | (storage_options or {}), **SMALL | options
    )


def from_urls(urls, **options):
    return ImageDataLoaders.from_lists(
        ".", urls, ["cat"] * 10 + ["dog"] * (len(urls) - 10), **SMALL, **options
    )


def urls_under(folder, pets):
    return [f"{folder}/{file.relative_to(pets).as_posix()}" for file in get_files(pets)]


@pytest.mark.parametrize("fault", [503, 500, 429, "drop", "cut", "stall"])
def test_a_fault_of_the_network_changes_no_batch(fault, url, s3, plain):
    s3.faults = [fault, None, None] * 2
    dls = from_s3(url, s3, {"config_kwargs": {"read_timeout": 0.5}}, cache=False)
    s3.faults += [fault, fault, None, fault]
    assert_same(dls, plain)
    assert not s3.faults


def test_a_restart_of_the_server_in_mid_epoch_changes_no_batch(tmp_path, s3):
    pets = write_pets(tmp_path, 100)
    expected = list(ImageDataLoaders.from_folder(pets, **SMALL).train)
    epoch = iter(from_s3(s3.upload(pets), s3, cache=False, num_workers=0).train)
    batches = [next(epoch) for _ in range(3)]
    asked = len(s3.requests)
    s3.stop()
    (starting := threading.Thread(target=s3.start)).start()
    batches += epoch
    starting.join()
    torch.testing.assert_close(batches, expected, rtol=0, atol=0)
    assert len(s3.requests) > asked


def test_a_server_that_stays_down_is_named_and_no_row_is_skipped(url, s3):
    dls = from_s3(url, s3, {"retries": 1}, on_error="skip")
    s3.faults = [503] * 1000
    with pytest.raises(DataError, match=r"s3://.*\.jpg cannot be read: the server answered 503"):
        list(dls.train)
    assert not dls.skipped


def test_an_endpoint_where_nothing_listens_is_named(s3):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        endpoint = f"http://{HOST}:{closed.getsockname()[1]}"
        with pytest.raises(
            DataError, match=rf"s3://data/pets cannot be read: the connection was refused \(at {endpoint}"
        ):
            from_s3("s3://data/pets", s3, {"endpoint_url": endpoint, "retries": 1})


@pytest.mark.parametrize(
    ("wrong", "code"),
    [({"secret": "another-secret"}, "SignatureDoesNotMatch"), ({"anon": True}, "AccessDenied")],
)
def test_a_refused_login_is_named_without_its_keys(wrong, code, url, s3):
    with pytest.raises(
        DataError, match=f"{url} cannot be read: the login was refused .*403.*{code}"
    ) as caught:
        from_s3(url, s3, wrong)
    told = "".join(traceback.format_exception(caught.value))
    assert not any(key in told for key in (KEY, SECRET, "another-secret"))


def test_a_missing_bucket_does_not_exist(s3):
    with pytest.raises(DataError, match="'s3://nothing/pets' does not exist"):
        from_s3("s3://nothing/pets", s3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s3, file: s3.delete(file), "does not exist"),
        (lambda s3, file: s3.put(file, photo(7)), "has changed since the loaders were built"),
    ],
)
def test_a_file_that_goes_or_changes_after_the_build_is_named(change, message, pets, s3):
    dls = from_s3(s3.upload(pets), s3)
    change(s3, file := str(dls.valid.items[1]))
    with pytest.raises(DataError, match=f"{file} {message}"):
        list(dls.valid)


def test_an_upload_that_was_cut_short_is_named(pets, s3):
    dls = ImageDataLoaders.from_folder(pets, **SMALL)
    url = s3.upload(pets)
    s3.put(f"{url}/cat/2.jpg", (pets / "cat/2.jpg").read_bytes()[:-300])
    with pytest.raises(DataError, match=f"{url}/cat/2.jpg is truncated"):
        list(dls.test_dl([f"{url}/cat/2.jpg"], storage_options=s3.options))


@pytest.mark.parametrize(
    "spell",
    [
        lambda at: {"key": KEY, "secret": SECRET, "client_kwargs": {"endpoint_url": at, "region_name": "x"}},
        lambda at: {
            "client_kwargs": {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET},
            "endpoint_url": at,
        },
    ],
)
def test_options_are_spelt_as_in_fsspec(spell, url, s3):
    assert len(get_files(url, storage_options=spell(s3.address))) == 20


@pytest.mark.parametrize("profile", [None, "tests"])
def test_keys_may_come_from_the_environment_or_a_profile(profile, url, s3, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text(f"[tests]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n")
    variables = {"SHARED_CREDENTIALS_FILE": tmp_path / "keys", "CONFIG_FILE": tmp_path / "none"}
    variables |= {} if profile else {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", str(value))
    assert len(get_files(url, storage_options={"endpoint_url": s3.address, "profile": profile})) == 20


def test_a_misspelt_option_is_refused_without_its_value(pets):
    with pytest.raises(
        DataError, match=r"^`storage_options` has no option 'secrt'\. Did you mean 'secret'\?$"
    ):
        ImageDataLoaders.from_folder(pets, storage_options={"secrt": SECRET}, **SMALL)


def test_the_missing_extra_is_named(s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(BlocksError, match=r'pip install "\.\[remote\]"'):
        from_s3("s3://data/pets", s3)


def test_keys_reach_no_file_pickle_or_report(url, s3, plain, tmp_path):
    dls = from_s3(url, s3, cache=tmp_path)
    dls.save(tmp_path / "loaders.json")
    copy = pickle.loads(pickled := pickle.dumps(dls))
    assert_same(copy, plain)
    kept = [pickled, pickle.dumps(dls.new_empty()), repr([dls.train.state_dict(), vars(dls.train)]).encode()]
    kept += [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(key.encode() in each for key in (KEY, SECRET) for each in kept)


def test_a_pickle_in_another_process_has_no_keys(s3, monkeypatch):
    pickled = pickle.dumps(secrets.StorageOptions(s3.options))
    monkeypatch.setattr(secrets, "_PICKLED", {})
    assert dict(pickle.loads(pickled)) == {"endpoint_url": s3.address}


def test_a_spawned_process_gets_the_keys(url, s3):
    file = get_files(url, storage_options=s3.options)[0]
    child = multiprocessing.get_context("spawn").Process(target=methodcaller("read_bytes"), args=[file])
    s3.reset()
    child.start()
    child.join()
    assert child.exitcode == 0
    assert [KEY in each for each in s3.requests] == [True]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not fork workers.")
def test_worker_processes_give_the_same_batches(url, s3, plain):
    assert_same(from_s3(url, s3, worker_type="process", num_workers=2, cache=False), plain)


def test_headers_go_to_the_server_that_is_named_and_not_to_one_in_a_cell(pets, http_server):
    folder, other = http_server.upload(pets), Relay(http_server.target)
    urls = urls_under(folder, pets)
    urls[::2] = [each.replace(http_server.address, other.address) for each in urls[::2]]
    options = {"headers": {"X-Key": SECRET}}
    dls = ImageDataLoaders.from_lists(folder, urls, list("ab" * 10), storage_options=options, **SMALL)
    list(dls.test_dl(urls))
    other.close()
    assert {SECRET in each for each in http_server.requests} == {True}
    assert {SECRET in each for each in other.requests} == {False}


def test_a_login_in_a_url_is_sent_and_never_shown(pets, http_server, plain, tmp_path):
    bare = http_server.upload(packed(pets, "zip", tmp_path))
    url = f"{bare.replace('//', '//me:' + SECRET + '@')}?signature={SECRET}"
    dls = ImageDataLoaders.from_folder(url, **SMALL)
    assert_same(dls, plain)
    assert all(f"?signature={SECRET} " in each and ": Basic " in each for each in http_server.requests)
    assert str(dls.valid.items[0]).startswith(f"{bare}/pets/")
    assert SECRET.encode() not in pickle.dumps(dls)
    http_server.faults = [403]
    with pytest.raises(DataError, match="the login was refused") as caught:
        ImageDataLoaders.from_folder(url, **SMALL)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_dead_links_in_cells_are_faults_of_their_rows(pets, http_server, plain):
    urls = urls_under(http_server.upload(pets), pets)
    assert_same(from_urls(urls), plain)
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        urls += [
            f"{urls[0]}x?token={SECRET}",
            f"http://{HOST}:{closed.getsockname()[1]}/a.jpg",
            "ftp://a/b",
            "http://[",
        ]
        with pytest.warns(DataWarning):
            dls = from_urls(urls, on_error="skip", storage_options={"retries": 0})
    causes = ["does not exist", "the connection was refused", "ftp:// is no place", "no name of a server"]
    assert [cause in each.reason for cause, each in zip(causes, dls.skipped, strict=True)] == [True] * 4
    assert SECRET not in repr(dls.skipped)


@pytest.fixture
def top(tmp_path, monkeypatch):
    """The URL of `tmp_path` on Python's own web server."""
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    with ThreadingHTTPServer(
        (HOST, 0), partial(SimpleHTTPRequestHandler, directory=tmp_path), False
    ) as server:
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("small", [0, 2 << 20])
def test_a_server_that_sends_no_ranges_serves_archives_and_files(
    small, top, pets, plain, tmp_path, monkeypatch
):
    monkeypatch.setattr(remote, "_SMALL_FILE", small)
    shutil.copytree(pets, tmp_path / "pets")
    for packing in ("zip", "tar"):
        dls = ImageDataLoaders.from_folder(f"{top}/{Path(packed(pets, packing, tmp_path)).name}", **SMALL)
        assert_same([dls.valid], [plain.valid])
    assert_same(from_urls(urls_under(f"{top}/pets", pets)), plain)


@pytest.mark.parametrize("status", [403, 405])
def test_a_server_that_answers_only_get_serves_archives(status, top, pets, plain, tmp_path, monkeypatch):
    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_HEAD", lambda self: self.send_error(status))
    dls = ImageDataLoaders.from_folder(f"{top}/{Path(packed(pets, 'zip', tmp_path)).name}", **SMALL)
    assert_same([dls.valid], [plain.valid])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl", "a.xlsx"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\n\n<!DOCTYPE html>\n<html>\n<body>a, b\nc, d</body></html>", "is a web page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
    ],
)
def test_what_a_link_gives_in_place_of_a_table_is_named(name, content, words, top, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=words):
        read_table(f"{top}/{name}")


def test_a_file_with_no_tag_and_no_time_is_not_taken_from_an_earlier_run(top, tmp_path, monkeypatch):
    send = SimpleHTTPRequestHandler.send_header
    monkeypatch.setattr(
        SimpleHTTPRequestHandler, "send_header", lambda *args: args[1] == "Last-Modified" or send(*args)
    )
    for run in ("one", "two"):
        monkeypatch.setattr(remote, "_THIS_RUN", run)
        (tmp_path / "a.txt").write_text(run)
        with storage(cache=tmp_path / "cache"):
            assert as_path(f"{top}/a.txt").read_text() == run


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar"])
def test_with_a_cache_folder_a_second_run_fetches_no_bytes(packing, pets, s3, tmp_path):
    url = s3.upload(packed(pets, packing, tmp_path) if packing else pets)
    for size in (16, 12):
        s3.reset()
        dls = from_s3(url, s3, cache=tmp_path / "cache", size=size, drop_last=False)
        assert_same(dls, ImageDataLoaders.from_folder(pets, **SMALL | {"size": size}, drop_last=False))
    assert all(each.startswith("HEAD") or "list-type" in each for each in s3.requests)


def test_a_cache_folder_hides_no_new_or_changed_file(pets, s3, tmp_path):
    local = shutil.copytree(pets, tmp_path / "pets")
    list(from_s3(url := s3.upload(local), s3, cache=tmp_path / "cache").train)
    for name in ("cat/0.jpg", "dog/new.jpg"):
        (local / name).write_bytes(photo(len(name) + 70))
        s3.put(f"{url}/{name}", (local / name).read_bytes())
    assert_same(from_s3(url, s3, cache=tmp_path / "cache"), ImageDataLoaders.from_folder(local, **SMALL))


def test_a_damaged_entry_is_fetched_again(url, s3, plain, tmp_path):
    from_s3(url, s3, cache=tmp_path)
    for file in tmp_path.rglob("*.bytes"):
        file.write_bytes(file.read_bytes()[:-9] + bytes(9))
    assert_same(from_s3(url, s3, cache=tmp_path), plain)


def test_cache_size_bounds_the_folder_across_runs(url, s3, pets, tmp_path):
    for size in (16, 12):
        dls = from_s3(url, s3, cache=tmp_path, cache_size="40KiB", size=size)
        assert_same(dls, ImageDataLoaders.from_folder(pets, **SMALL | {"size": size}))
        sizes = [file.stat().st_size for file in tmp_path.glob("v1/*/*")]
        assert 8 <= sum(-(-each // 4096) for each in sizes) <= 10


def test_the_cache_leaves_room_on_the_disk(url, s3, plain, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(total=10**11, free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.warns(DataWarning, match="nearly full"):
        assert_same(from_s3(url, s3, cache=tmp_path), plain)
    assert not list(tmp_path.glob("v1/*/*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_size": 5}, "Name one too"),
        ({"cache": "c", "cache_size": "big"}, '"20GB"'),
        ({"cache": "s3://data/c"}, "on this machine"),
    ],
)
def test_a_cache_that_cannot_be_meant_is_refused(options, message, pets):
    with pytest.raises(DataError, match=message):
        ImageDataLoaders.from_folder(pets, **SMALL, **options)


@pytest.mark.parametrize("holds_whole", [False, True])
def test_what_is_held_is_not_fetched_again_until_it_is_let_go(holds_whole, s3):
    s3.put(url := "s3://data/held", data := bytes(range(200)))
    with storage(s3.options):
        blob = as_blob(as_path(url))
    inside = blob.part(60, 10, "member")
    held = (blob if holds_whole else inside).hold()
    s3.reset()
    assert (inside.read(), len(s3.requests)) == (data[60:70], 0)
    del held
    assert (inside.read(), len(s3.requests)) == (data[60:70], 1)


def test_google_and_azure_are_asked_at_the_endpoint_with_the_token(http_server):
    # No server of theirs runs here, so this shows only what is sent.
    at = {"endpoint_url": http_server.address, "retries": 0}
    for url, keys, sent in [
        ("gs://pets/a.jpg", {"token": "dummy-token"}, "Bearer dummy-token"),
        ("az://pets/a.jpg", {"account_name": "me", "sas_token": "sig=dummy"}, "sig=dummy"),
    ]:
        http_server.faults = [403]
        with (
            storage(at | keys),
            pytest.raises(DataError, match=f"{url} cannot be read: the login was refused"),
        ):
            as_blob(url).read()
        assert sent in http_server.requests[-1]


@pytest.mark.parametrize(
    ("name", "build"),
    [("voc_blood", DetectionDataLoaders.from_voc), ("yolo_chess", DetectionDataLoaders.from_yolo)],
)
def test_a_refused_login_skips_no_annotation(name, build, data, s3, monkeypatch):
    url, read = s3.upload(data / name), remote.RemoteBlob.read

    def refused(blob, *span):
        s3.faults = [403] * blob.name.endswith((".xml", ".txt")) * 100
        return read(blob, *span)

    monkeypatch.setattr(remote.RemoteBlob, "read", refused)
    with pytest.raises(DataError, match=r"^s3://\S+ cannot be read: the login was refused"):
        build(url, storage_options=s3.options, on_error="skip", **SMALL)


@pytest.mark.parametrize(
    ("added", "deleted"),
    [([], []), (["b/05a"], ["a/08"]), ([f"a-b/{n}" for n in range(25)], ["b/00"]), (["0", "z"], ["c/14"])],
)
def test_a_second_listing_asks_for_its_pages_at_once_and_misses_no_file(
    added, deleted, s3, tmp_path, monkeypatch
):
    monkeypatch.setattr("blocks.io.clients.FILES_PER_PAGE", 10)
    names = {f"{folder}/{number:02}" for folder in "abc" for number in range(15)}
    url = f"{s3.root}/{tmp_path.name}"

    def listed():
        with storage(s3.options, tmp_path):
            return {str(file).removeprefix(f"{url}/") for file in get_files(url)}

    for name in names:
        s3.put(f"{url}/{name}", b"data")
    assert listed() == names
    for name in added:
        s3.put(f"{url}/{name}", b"data")
    for name in deleted:
        s3.delete(f"{url}/{name}")
    s3.reset()
    assert listed() == names.union(added).difference(deleted)
    assert sum("start-after" in each for each in s3.requests) >= 4


def test_a_large_reply_that_breaks_off_is_fetched_whole(s3, tmp_path):
    (file := tmp_path / "large").write_bytes(data := Random(0).randbytes(3 << 20))
    with storage(s3.options):
        blob = as_blob(s3.upload(file))
        for start in (0, 7):
            s3.faults = ["cut"]
            assert blob.read(start) == data[start:]


def test_a_packed_file_is_fetched_in_few_requests(s3, tmp_path):
    data = Random(0).randbytes(2 << 20)
    (file := tmp_path / "a.zst").write_bytes(pa.compress(data, "zstd", asbytes=True))
    with storage(s3.options):
        assert unpacked(as_blob(s3.upload(file))).read() == data
    assert len(s3.requests) <= 3


class Compressing(SimpleHTTPRequestHandler):
    """Gzips each reply, but under `/polite` only if the request leaves that open."""

    def do_GET(self):
        body = b"text,label\nfine day,a\nbad day,b\n"
        self.send_response(200)
        if "polite" not in self.path or self.headers["Accept-Encoding"] != "identity":
            body = gzip.compress(body, mtime=0)
            self.send_header("Content-Encoding", "gzip")
        if "endless" not in self.path:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *args):
        pass


def test_a_compressed_reply_is_declined_or_else_refused_as_such():
    with ThreadingHTTPServer((HOST, 0), Compressing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://{HOST}:{server.server_port}"
        try:
            for name in ("polite.csv", "a.csv.gz", "a.csv.gz?signature=1"):
                assert read_table(f"{root}/{name}")["label"].tolist() == ["a", "b"]
            for name in ("a.csv", "a.parquet", "a.jsonl", "a.zip", "endless.csv"):
                with pytest.raises(BlocksError, match=r"compressed.*curl --compressed"):
                    read_table(f"{root}/{name}")
        finally:
            server.shutdown()
