"""Declares the compiled loops. Everything else about the package is in pyproject.toml."""

from setuptools import Extension, setup

# Optional: without a C compiler, or off x86, the install goes on, and torch and OpenCV do the same work.
setup(ext_modules=[Extension("blocks.imaging._avx2", ["blocks/imaging/_avx2.c"], optional=True)])
