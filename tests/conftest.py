import os
from pathlib import Path

import pytest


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
