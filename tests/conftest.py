import os
import shutil
from pathlib import Path

import pytest

from tests.servers import SeaweedFS, Served

# Whatever a test gets wrong, no client is to look for keys on the network.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def unavailable(reason):
    """Skip on a developer's machine, but fail in CI, where everything must run."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    folder = os.environ.get("BLOCKS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        unavailable("BLOCKS_TEST_DATA does not name the folder of real data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def hub():
    """`hub(name)` gives `name` back once that Hugging Face model is known to be within reach."""
    from huggingface_hub import hf_hub_download

    def reach(name):
        try:
            hf_hub_download(name, "config.json")
        except Exception as error:
            unavailable(f"{name} cannot be downloaded: {error}")
        return name

    return reach


@pytest.fixture(scope="session")
def _servers(tmp_path_factory):
    if shutil.which("weed") is None:
        unavailable("SeaweedFS is not on the PATH: `make test` installs it if there is a micromamba")
    pytest.importorskip("obstore")
    server = SeaweedFS(tmp_path_factory.mktemp("seaweedfs"))
    served = {protocol: Served(server, protocol) for protocol in ("s3", "http")}
    yield served
    for each in served.values():
        each.close()
    server.stop()


@pytest.fixture(scope="session")
def s3_session(_servers):
    """`s3`, for a fixture that uploads once for many tests."""
    return _servers["s3"]


@pytest.fixture
def s3(_servers):
    """An S3 server on loopback, as a `tests.servers.Served`, with no delay and nothing counted yet."""
    _servers["s3"].reset()
    yield _servers["s3"]
    _servers["s3"].reset()


@pytest.fixture
def http_server(_servers):
    """The same over plain HTTP."""
    _servers["http"].reset()
    yield _servers["http"]
    _servers["http"].reset()
