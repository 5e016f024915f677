"""The message for an optional dependency that is not installed."""

from importlib.util import find_spec

from blocks.core.errors import BlocksError


class MissingExtra(BlocksError, ImportError):
    """An optional dependency is not installed."""


def require_extra(extra: str, *packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        names = " and ".join(filter(None, [", ".join(missing[:-1]), missing[-1]]))
        raise MissingExtra(
            f"This needs {names}, which the `{extra}` extra installs. In a clone of blocks, "
            f'run: pip install ".[{extra}]"'
        )
