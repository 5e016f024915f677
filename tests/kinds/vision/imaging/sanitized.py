"""The pytest plug-in of `make sanitize`, which puts that build in the place of the installed extension."""

import importlib.util

from blocks.kinds.vision.imaging import native


def pytest_configure(config):
    assert native.LOOPS, "the compiled loops are switched off or not built, or this processor lacks AVX2"
    build = config.rootpath / "build" / "sanitized" / "_avx2.so"
    native.LOOPS = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_avx2", build))
