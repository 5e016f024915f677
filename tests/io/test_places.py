"""One data set as a folder, in archives and on servers."""

import shutil

import pytest
import torch

from blocks import ImageDataLoaders


def batches(loader):
    return [torch.cat(parts) for parts in zip(*loader, strict=True)]


def assert_same(ours, theirs):
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs, strict=True):
        for a, b in zip(batches(one), batches(other), strict=True):
            assert torch.equal(a, b)


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "s3", "s3 zip", "http tar"])
def test_ants_bees_gives_the_same_tensors_wherever_it_lies(form, data, tmp_path, request):
    place, _, packing = form.rpartition(" ") if form != "s3" else ("s3", "", "")
    source, keywords = data / "ants_bees", {}
    if packing:
        source = shutil.make_archive(tmp_path / "set", packing, data, "ants_bees")
    if place:
        server = request.getfixturevalue("s3" if place == "s3" else "http_server")
        source, keywords = server.upload(source), {"storage_options": server.options}
    plain = ImageDataLoaders.from_folder(data / "ants_bees", size=32, bs=16, seed=0)
    dls = ImageDataLoaders.from_folder(source, size=32, bs=16, seed=0, **keywords)
    assert dls.vocab == ["ants", "bees"]
    assert_same(dls, plain)
