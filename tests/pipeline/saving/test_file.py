import hashlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import blocks
from blocks import DataError
from tests.pipeline.saving.cases import CASES


@pytest.fixture(scope="module")
def dls():
    return CASES["multi_category"](None)


@pytest.fixture
def file(dls, tmp_path):
    dls.save(tmp_path / "saved.json")
    return tmp_path / "saved.json"


def rewrite(file, old, new):
    """Change the content and give it a fitting checksum, worked out as docs/saving.md says."""
    assert old in file.read_text()
    document = json.loads(file.read_text().replace(old, new))
    document["sha256"] = hashlib.sha256(
        json.dumps(document["content"], separators=(",", ":"), sort_keys=True).encode()
    ).hexdigest()
    file.write_text(json.dumps(document))


def test_a_file_cut_short_anywhere_is_refused(file):
    whole = file.read_bytes().rstrip()
    for length in range(0, len(whole), 7):
        file.write_bytes(whole[:length])
        with pytest.raises(DataError, match="saved.json.*damaged"):
            blocks.load(file)


def test_a_changed_bit_anywhere_is_refused(file):
    whole = file.read_bytes().rstrip()
    for place in range(len(whole)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(DataError, match="damaged"):
            blocks.load(file)


def test_a_reformatted_file_still_loads(file):
    pretty = json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True, ensure_ascii=False)
    file.write_text(pretty, encoding="utf-8-sig", newline="\r\n")
    assert blocks.load(file).vocab == ["a", "b", "ü"]


@pytest.mark.parametrize(
    ("old", "new", "sign"),
    [
        ('"version":1', '"version":2', "format version 2"),
        ('"is":"multi-category"', '"is":"audio"', "'audio'"),
        ('"views":1', '"views":1,"depth":2', "'depth'"),
    ],
)
def test_a_file_from_a_newer_version_says_so(old, new, sign, file):
    rewrite(file, old, new)
    with pytest.raises(DataError, match=f"newer version of blocks.*{sign}.*Upgrade"):
        blocks.load(file)


def test_a_module_that_a_file_names_is_not_imported(file):
    rewrite(file, '"reader":null', '"reader":{"is":"tabnanny.check"}')
    with pytest.raises(DataError, match="tabnanny.check"):
        blocks.load(file)
    assert "tabnanny" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new"), [('"n_inp"', '"inputs"'), (',"views":1', ""), ('"blocks":[', '"blocks":[3,')]
)
def test_content_of_the_wrong_shape_is_refused(old, new, file):
    rewrite(file, old, new)
    with pytest.raises(DataError, match="damaged"):
        blocks.load(file)


def test_other_files_are_refused_with_what_loads_them(tmp_path):
    torch.save({"weight": torch.zeros(3)}, tmp_path / "model.pth")
    with pytest.raises(DataError, match="not written by dls.save.*torch.load"):
        blocks.load(tmp_path / "model.pth")
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(DataError, match="Cannot load"):
            blocks.load(path)
    with pytest.raises(DataError, match="must be a path"):
        blocks.load(3)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(dls, file, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    file.write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(DataError, match="No space left"):
        dls.save(file)
    assert [each.read_text() for each in file.parent.iterdir()] == ["old"]


def test_saving_to_a_folder_or_into_none_is_refused(dls, tmp_path):
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "folder", tmp_path / "absent" / "saved"):
        with pytest.raises(DataError, match="Cannot save"):
            dls.save(path)
    assert list(tmp_path.iterdir()) == [tmp_path / "folder"]


@pytest.mark.skipif(os.name == "nt", reason="files have no modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_saving_over_a_file_keeps_its_mode_and_a_new_one_follows_the_umask(dls, file, mode):
    file.with_name("plain").touch()
    assert file.stat().st_mode == file.with_name("plain").stat().st_mode
    file.chmod(mode)
    dls.save(file)
    assert file.stat().st_mode & 0o777 == mode


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_the_next_save_clears_what_a_killed_one_left_and_nothing_else(dls, file):
    if not (child := os.fork()):
        try:
            os.fsync = lambda _: os._exit(9)
            dls.save(file)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert len(list(file.parent.glob(".*.part"))) == 1
    others = [file.with_name(name) for name in ("film.part", ".0123456789abcdef.part")]
    for other in others:
        other.write_text("a download")
    dls.save(file)
    assert set(file.parent.iterdir()) == {file, *others}


def test_saves_at_the_same_time_all_succeed(dls, file):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(dls.save, [file] * 60))
    assert list(file.parent.iterdir()) == [file]
    assert blocks.load(file).vocab == dls.vocab
