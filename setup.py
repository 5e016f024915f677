"""Declares the compiled loops. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

sources, headers = (
    sorted(map(Path.as_posix, Path("blocks/kinds/vision/imaging/c").glob(kind))) for kind in ("*.c", "*.h")
)
# Optional: without a C compiler, or off x86, the install goes on, and libraries do the same work.
setup(ext_modules=[Extension("blocks.kinds.vision.imaging._avx2", sources, depends=headers, optional=True)])
