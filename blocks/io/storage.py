"""`Storage`: which archive or server a path's text leads to, with which keys and which cache."""

# These take any text, and cost less than a Path.
# ruff: noqa: PTH100, PTH113

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Self, cast
from urllib.parse import unquote, urlsplit

from blocks.core.checks import require_bytes
from blocks.core.errors import DataError, excerpt, without_login
from blocks.core.options import cache_folder
from blocks.core.secrets import Secret, StorageOptions
from blocks.core.types import FilePath
from blocks.io import shelf as shelves
from blocks.io.archives import Archive
from blocks.io.blob import AbsentBlob, Blob, FileBlob, Stamp
from blocks.io.remote import HUB_URL, HubServer, Server
from blocks.io.shelf import Shelf, shelf_in
from blocks.io.trees import ArchiveTree, ServerTree, Tree

_SCHEMES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
_SCHEMES |= {name: name for name in ("s3", "gs", "az", "hf", "http", "https")}
# A Path joins the two slashes of a URL.
URL = re.compile(rf"(?:[a-z][a-z0-9+]+(?=://)|(?:{'|'.join(_SCHEMES)})(?=:[/\\])):[/\\]/?", re.IGNORECASE)
ARCHIVE = re.compile(r"\.(?:zip|tar(?:\.(?:gz|bz2|xz|zst))?|tgz|tbz2?|txz)(?=[/\\]|$)", re.IGNORECASE)
_FOR_ANY_SERVER = ("connect_timeout", "read_timeout", "retries")


class BadUrl(DataError):
    """A URL that no server could answer."""


class Storage:
    """It remembers what it has listed, so a build sees each archive and each folder of a bucket at one moment."""

    def __init__(self, options: StorageOptions | None = None, shelf: Shelf | None = None) -> None:
        self.options, self.shelf = StorageOptions({}) if options is None else options, shelf
        self._logins = Secret({})
        """By a server's or a file's plain URL, what the user wrote with it: a password, or a query."""
        self._servers: dict[str, ServerTree] = {}
        self._archives: dict[str, ArchiveTree | None] = {}
        self._guests: dict[Storage, Storage] = {}
        self.place_class: type | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Storage, (self.options, self.shelf), {"_logins": self._logins}

    def hosting(self, other: Self) -> "Storage":
        """For paths that were listed before this build: `other`, with this one's cache."""
        if other is self or self.shelf is None or other.shelf is not None:
            return other
        if other not in self._guests:
            guest = self._guests[other] = Storage(other.options, self.shelf)
            guest._logins = other._logins
            # Archives are not taken over, as their members read through the blob that each was opened with.
            guest._servers = dict(other._servers)
        return self._guests[other]

    def plain(self, text: str, *, is_argument: bool = False) -> str:
        """A URL without its login, which is kept for when it is read."""
        text = _spelt(text)
        if not text.startswith("http"):
            if is_argument:
                # This refuses one that is malformed, and asks nothing.
                self._on_server(text, "")
            return text
        bare, parts = without_login(text), urlsplit(text)
        if is_argument:
            self.options.hosts.add(_origin(bare))
        if parts.username:
            self._logins.values[_origin(bare)] = unquote(parts.username), unquote(parts.password or "")
        if parts.query:
            self._logins.values[bare] = parts.query
        return bare

    def blob(self, text: str) -> Blob:
        try:
            tree, path = self.locate(text, opens_last=False)
        except BadUrl as error:
            # In a table it is the fault of one row.
            return AbsentBlob(without_login(text), str(error))
        return FileBlob(text) if tree is None else tree.blob(path, without_login(_spelt(text)), self.shelf)

    def locate(self, text: str, *, opens_last: bool) -> tuple[Tree | None, str]:
        """The innermost archive or server on the way, and the path in it; or no tree, for the local disk.

        `opens_last` takes an archive at the end for the folder that it holds.
        """
        if is_url := bool(URL.match(text)):
            whole, _, query = (
                _spelt(text).partition("?") if text[:4].lower() == "http" else (_spelt(text), "", "")
            )
        else:
            whole, query = os.path.abspath(text).replace(os.sep, "/"), ""
        inner = ""
        tree: ArchiveTree | None = None
        for found in ARCHIVE.finditer(
            whole, whole.find("/", whole.find("//") + 2) % len(whole) if is_url else 0
        ):
            if found.end() == len(whole) and not opens_last:
                break
            if opened := self._archive(whole[: found.end()], query):
                tree, inner = opened, whole[found.end() + 1 :]
        if tree is not None:
            return tree, tree.stored(_normal(inner))
        return self._on_server(whole, query) if is_url else (None, text)

    def _archive(self, text: str, query: str) -> ArchiveTree | None:
        key = f"{text}?{query}"
        if key not in self._archives:
            tree, path = self.locate(key if query else text, opens_last=False)
            encoding, found = cast(str | None, self.options.get("metadata_encoding")), None
            if tree is None and os.path.isfile(text):
                found = _local_archive(text, FileBlob(text).stamp(), self.shelf, encoding)
            elif tree is not None and tree.is_file(path):
                blob = tree.blob(path, without_login(text), self.shelf)
                found = ArchiveTree(Archive(blob, self.shelf, encoding))
            self._archives[key] = found
        return self._archives[key]

    def _on_server(self, url: str, query: str) -> tuple[Tree, str]:
        scheme, _, rest = url.partition("://")
        if scheme.startswith("http"):
            return self._on_web(url, query)
        if hub := HUB_URL.match(url):
            top, path = hub[1], url[hub.end() :]
        elif scheme == "hf":
            raise BadUrl(f"{excerpt(url)} names no repository. Write hf://datasets/owner/name/path.")
        else:
            top, _, path = rest.partition("/")
            if not re.fullmatch(r"[\w.-]+", top):
                raise BadUrl(
                    f"After {scheme}:// write the name of the bucket alone. Its keys, endpoint or account go into "
                    "storage_options."
                )
        if (tree := self._servers.get(key := f"{scheme}://{top}")) is None:
            server = HubServer(hub, self.options) if hub else Server(key, self.options, None, is_named=True)
            tree = self._servers[key] = ServerTree(server)
        return tree, _normal(path)

    def _on_web(self, url: str, query: str) -> tuple[Tree, str]:
        parts, bare = urlsplit(url), without_login(url)
        origin, path = _origin(bare), unquote(parts.path[1:])
        is_named = origin in self.options.hosts
        login: dict[str, object] = {}
        if parts.username:
            login["auth"] = unquote(parts.username), unquote(parts.password or "")
        elif origin in self._logins.values:
            login["auth"] = self._logins.values[origin]
        query = query.partition("#")[0] or str(self._logins.values.get(bare, ""))
        # obstore takes a path as a list of names, which has no room for these.
        if query or re.search(r"//|/$|%2f|/\.\.?/", parts.path, re.IGNORECASE) or "\ufffd" in path:
            login["url"], path = f"{bare}?{query}".removesuffix("?"), ""
        key = f"{origin} {is_named} {login}"
        if (tree := self._servers.get(key)) is None:
            options = (
                self.options
                if is_named
                else {n: self.options[n] for n in _FOR_ANY_SERVER if n in self.options}
            )
            tree = ServerTree(
                Server(bare if "url" in login else origin, options, Secret(login), is_named=is_named)
            )
            if is_named or "url" not in login:
                self._servers[key] = tree
        return tree, path


def _spelt(text: str) -> str:
    """A URL with the usual name of its scheme, and two slashes."""
    if not (found := URL.match(text)):
        return text
    if (scheme := found[0].partition(":")[0].lower()) not in _SCHEMES:
        raise BadUrl(
            f"{scheme}:// is no place that can be read. Give a local path, or a URL that starts with http, https, "
            "s3, gs, az or hf."
        )
    if scheme.startswith("http") and not re.match(
        r"([^/?#\s]*@)?([\w.-]+|\[[\da-fA-F:]+])(:\d+)?([/?#\\]|$)", text[found.end() :]
    ):
        raise BadUrl(f"After {scheme}:// there is no name of a server.")
    return f"{_SCHEMES[scheme]}://{text[found.end() :].replace(os.sep, '/')}"


def _origin(url: str) -> str:
    return "/".join(url.split("/")[:3]).lower()


def _normal(path: str) -> str:
    return posixpath.normpath(f"/{path.lstrip('/')}")[1:]


@lru_cache(4)
def _local_archive(file: str, stamp: Stamp | None, shelf: Shelf | None, encoding: str | None) -> ArchiveTree:
    """Paths that come as text, outside a build, would otherwise each read the archive's index."""
    return ArchiveTree(Archive(FileBlob(file), shelf, encoding))


_CURRENT: ContextVar[Storage | None] = ContextVar("storage", default=None)


def current_storage() -> Storage:
    """That of the loaders which are being built, or else one that has seen nothing."""
    return _CURRENT.get() or Storage()


@contextmanager
def storage(
    storage_options: Mapping[str, object] | None = None,
    cache: FilePath | bool | None = None,
    cache_size: int | str | None = None,
) -> Iterator[Storage]:
    """Paths that are made within this get these keys and this cache. What is left out stays as it is outside."""
    outer = current_storage()
    options, shelf = outer.options, outer.shelf
    if storage_options is not None:
        given = (
            storage_options
            if isinstance(storage_options, StorageOptions)
            else StorageOptions(storage_options)
        )
        if given == options:
            given.hosts = options.hosts
        else:
            options = given
    if cache is not None and (folder := cache_folder(cache)) is not None:
        shelf = shelf_in(folder, None if cache_size is None else require_bytes("cache_size", cache_size))
    inner = outer if options is outer.options and shelf is outer.shelf else Storage(options, shelf)
    tokens = _CURRENT.set(inner), shelves.CURRENT.set(shelf)
    try:
        yield inner
    finally:
        _CURRENT.reset(tokens[0])
        shelves.CURRENT.reset(tokens[1])


def storage_in(keywords: Mapping[str, Any]) -> AbstractContextManager[Storage]:
    """`storage`, for a call's loader options."""
    return storage(keywords.get("storage_options"), keywords.get("cache"), keywords.get("cache_size"))
