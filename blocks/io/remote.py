"""Files on a server: in a bucket, on the web, or on the Hugging Face Hub."""

import copy
import errno
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, BinaryIO, Literal
from urllib.parse import quote, unquote

import msgspec
from xxhash import xxh3_128_hexdigest

from blocks.core.errors import StorageError
from blocks.core.secrets import Secret
from blocks.core.threads import sweep
from blocks.io import clients
from blocks.io.blob import READS_IN_FLIGHT, Blob, Stamp, changed, fixed_stamp, held, hold, missing, version_of
from blocks.io.clients import NO_RANGES, NO_VERSION, Answer, Entry, Failure, Listing, Reply, Request
from blocks.io.local_copy import CopyBlob
from blocks.io.shelf import Shelf, current_shelf

if TYPE_CHECKING:
    from huggingface_hub import HfApi

# Whoever reads the start of a file this small will soon want the rest.
_SMALL_FILE = 2 << 20
_SECONDS_GIVEN_UP = 10
_HEAD_REFUSED = (HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)
_THIS_RUN = uuid.uuid4().hex
_KEYS = {
    "s3": 'Check `key`, `secret` and `endpoint_url` in storage_options, or pass {"anon": True} for a public bucket.',
    "gs": 'Check `token` in storage_options, or pass {"anon": True} for a public bucket.',
    "az": "Check `account_name`, and `account_key` or `sas_token`, in storage_options.",
    "hf": "Run `hf auth login`, or pass `token` in storage_options.",
}
_HEADERS = "Check `headers` or `auth` in storage_options. They go only to a server that an argument names."
HUB_URL = re.compile(
    r"hf://((?:(dataset|space|model)s/)?([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?)(?:/|$)"
)


class Server:
    """A bucket, or a web server."""

    def __init__(
        self, url: str, options: Mapping[str, object], login: Secret | None, *, is_named: bool
    ) -> None:
        """`login` has the `auth` that stood in a URL, or the whole `url` of a file that only that one reaches.

        The faults of a server that no argument names, but only a cell, are those of its rows.
        """
        self.url, self._options, self._login, self._is_named = url, options, login or Secret({}), is_named
        self.sends_ranges = True
        self._run = _THIS_RUN
        self._has_answered = False
        self._given_up: tuple[float, Failure] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_settings"} | {
            "_given_up": None
        }

    @cached_property
    def place(self) -> str:
        """What tells it from another of the same URL."""
        exact = self._login.values.get("url")
        where = [self._options.get("endpoint_url", ""), self._options.get("account_name", "")]
        return xxh3_128_hexdigest(str(exact).encode()) if exact else "".join(map(str, where))

    def request(
        self, action: Literal["get", "head"], key: str, start: int = 0, stop: int | None = None
    ) -> Request:
        return Request(self._settings, self._has_answered, action, key, start, stop)

    def ask(self, request: Request) -> Answer:
        if self._given_up and time.monotonic() < self._given_up[0]:
            return self._given_up[1]
        answer = clients.ask(request)
        if isinstance(answer, Reply):
            self._has_answered = True
        elif answer.status is None and not (self._has_answered or self._is_named):
            # A table may name a dead server in every row.
            self._given_up = time.monotonic() + _SECONDS_GIVEN_UP, answer
        return answer

    def checked(self, answer: Answer, name: str) -> Reply:
        if isinstance(answer, Reply):
            return answer
        if answer.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise missing(name)
        if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            why = f"the login was refused ({answer.cause}). {_KEYS.get(self.url[:2], _HEADERS)[:-1]}"
        else:
            endpoint = self._options.get("endpoint_url")
            why = answer.cause + (f" (at {endpoint})" if endpoint else "")
        if self._is_named:
            raise StorageError(f"{name} cannot be read: {why}.")
        raise OSError(errno.EIO, why)

    def entry(self, key: str, name: str) -> Entry:
        """Raises `FileNotFoundError`."""
        # A URL that is signed for GET is refused for HEAD, and so is a link that redirects to one.
        first_byte = self.request("get", key, 0, 1)
        answer = self.ask(first_byte) if "url" in self._login.values else NO_RANGES
        if answer == NO_RANGES:
            answer = self.ask(self.request("head", key))
            is_refused = answer[0] in _HEAD_REFUSED and self.url.startswith("http")
            if is_refused and (answer := self.ask(first_byte)) == NO_RANGES:
                answer = next(clients.pieces(self.request("get", key)), answer)
        return self.stated(self.checked(answer, name).files[key])

    def stated(self, entry: Entry) -> Entry:
        """An entry from a reply, as a listing would give it."""
        # With no tag and no time, a change cannot be seen, so what a cache has from another run is not trusted.
        return entry if entry.version != NO_VERSION else Entry(entry.size, self._run)

    def listed(self, action: Listing, key: str) -> Reply:
        """Raises `FileNotFoundError` if there is no such bucket.

        A bucket does not tell whether it has changed, so a kept listing might hide a file. But each page of a
        listing starts from the last name of the page before, and with those names kept, all are asked for at once.
        """
        # Azure cannot start a listing after a name.
        if action != "all" or self.url.startswith("az") or (shelf := current_shelf()) is None:
            return self._listing(action, key)
        entry = f"pages of {self.place} {self.url}/{key}"
        kept = shelf.get(entry) or b""
        files = self._by_pages(key, kept.decode().split("\0")) if kept else self._listing(action, key).files
        if (starts := "\0".join(_page_starts(files)).encode()) != kept:
            shelf.put(entry, starts)
        return Reply(b"", files, [])

    def _by_pages(self, key: str, starts: list[str]) -> dict[str, Entry]:
        starts, pages = ["", *starts], dict[str, dict[str, Entry]]()

        def fetch(place: int) -> None:
            pages[starts[place]] = self._listing("page", key, starts[place]).files

        sweep(fetch, len(starts), workers=READS_IN_FLIGHT, label="Listing", unit="page")
        files = page = pages.pop("")
        while len(page) == clients.FILES_PER_PAGE:
            # A page counts only if it starts within the one before, so no file can lie between them.
            if (start := next((name for name in reversed(page) if name in pages), None)) is None:
                return files | self._listing("all", key, _last_file(page, list(page))).files
            files |= (page := pages.pop(start))
        return files

    def _listing(self, action: Listing | Literal["page"], key: str, after: str = "") -> Reply:
        request = Request(self._settings, self._has_answered, action, key, after=after)
        return self.checked(self.ask(request), f"{self.url}/{key}")

    @cached_property
    def _settings(self) -> str:
        login = self._login.values
        return clients.settings_for(str(login.get("url", self.url)), {**self._options, **login})


def _page_starts(files: Mapping[str, Entry]) -> list[str]:
    """A tenth of each page is left for files to come."""
    names, step = list(files), clients.FILES_PER_PAGE * 9 // 10
    lasts = (_last_file(files, names[stop - step : stop]) for stop in range(step, len(names), step))
    return list(filter(None, lasts))


def _last_file(files: Mapping[str, Entry], names: list[str]) -> str:
    """An empty one may be a folder's mark, whose name has lost its slash."""
    return next((name for name in reversed(names) if files[name].size), "")


class HubServer(Server):
    """A repository, as it is at one commit: the one that its revision has when it is first asked."""

    def __init__(self, found: re.Match[str], options: Mapping[str, object]) -> None:
        super().__init__(f"hf://{found[1]}", options, None, is_named=True)
        self._kind, self._repository = found[2] or "model", found[3]
        self._revision = unquote(found[4] or "main").replace("~parquet", "refs/convert/parquet")

    def stated(self, entry: Entry) -> Entry:
        return Entry(entry.size, self._commit)

    def listed(self, action: Listing, key: str) -> Reply:
        """A commit never changes, so the cache folder keeps its listing."""
        shelf, entry = current_shelf(), f"{action} in {self.place} {self.url}/{key}\n{self._commit}"
        if shelf and (kept := shelf.get(entry)):
            return msgspec.msgpack.decode(kept, type=Reply)
        found = self._tree(action, key)
        if shelf:
            shelf.put(entry, msgspec.msgpack.encode(found))
        return found

    def _tree(self, action: Listing, key: str) -> Reply:
        from huggingface_hub import RepoFile

        with self._blaming(key):
            found = list(
                self._hub().list_repo_tree(
                    self._repository,
                    key or None,
                    recursive=action == "all",
                    revision=self._commit,
                    repo_type=self._kind,
                )
            )
        files = {each.path: Entry(each.size, self._commit) for each in found if isinstance(each, RepoFile)}
        return Reply(b"", files, [each.path for each in found if each.path not in files])

    @cached_property
    def _commit(self) -> str:
        with self._blaming(""):
            return str(
                self._hub().repo_info(self._repository, revision=self._revision, repo_type=self._kind).sha
            )

    @cached_property
    def _settings(self) -> str:
        from huggingface_hub import get_token

        hub = self._hub()
        kind = "" if self._kind == "model" else f"{self._kind}s/"
        url = f"{hub.endpoint}/{kind}{self._repository}/resolve/{quote(self._commit)}"
        token = hub.token if isinstance(hub.token, str) else hub.token is not False and get_token()
        return clients.settings_for(url, {"headers": {"Authorization": f"Bearer {token}"} if token else {}})

    def _hub(self) -> "HfApi":
        from huggingface_hub import HfApi

        options: Mapping[str, Any] = self._options
        return HfApi(options.get("endpoint_url"), options.get("token"))

    @contextmanager
    def _blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except (StorageError, FileNotFoundError):
            raise
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = (
                f"the server answered {status}"
                if status
                else f"the Hub was not reached ({type(error).__name__})"
            )
            self.checked(Failure(status, cause), f"{self.url}/{key}")


class RemoteBlob(Blob):
    """A file as it was when it was listed, or first read. To read it after it has changed is refused."""

    __slots__ = ("_path", "_server", "_shelf", "_stamp", "name")

    def __init__(
        self, name: str, server: Server, path: str, entry: Entry | None, shelf: Shelf | None
    ) -> None:
        self.name, self._server, self._path, self._shelf = name, server, path, shelf
        self._stamp = None if entry is None else fixed_stamp(*entry)

    @property
    def key(self) -> str:
        return f"{self._server.place} {self.name}"

    @property
    def is_remote(self) -> bool:
        return True

    def stamp(self) -> Stamp | None:
        try:
            self.size()
        except OSError:
            return None
        return self._stamp

    def size(self) -> int:
        if self._stamp is None:
            self._stamp = fixed_stamp(*self._server.entry(self._path, self.name))
        return self._stamp[0]

    def hold(self) -> object:
        data = self.read()
        return hold((self.key, self._stamp), data)

    def stream(self, *, keep: bool = False) -> BinaryIO:
        if keep and self._shelf and self._shelf.has_room(self.size()):
            return self._copy().open()
        uncached = copy.copy(self)
        uncached._shelf = None
        return (uncached if self._server.sends_ranges else self).open()

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        if self._shelf or start:
            self.size()
        if self._stamp is not None:
            if (found := held((self.key, self._stamp))) is not None:
                return found.data[start:stop]
            stop = self._stamp[0] if stop is None else min(stop, self._stamp[0])
        if stop is not None and start >= stop:
            return b""
        if self._shelf is None or stop is None:
            return self._fetch(start, stop)
        if (size := self.size()) <= _SMALL_FILE:
            if (data := self._shelf.get(self._range_key(0, size))) is not None:
                return data[start:stop]
            if not start:
                return self._kept(self._shelf, 0, size)[:stop]
        if (whole := self._copy()).is_made:
            return whole.read(start, stop)
        return self._shelf.get(self._range_key(start, stop)) or self._kept(self._shelf, start, stop)

    def _range_key(self, start: int, stop: int) -> str:
        return f"bytes {start} {stop} of {self.key}\n{version_of(self._stamp or ())}"

    def _kept(self, shelf: Shelf, start: int, stop: int) -> bytes:
        data = self._fetch(start, stop)
        if self._server.sends_ranges or self.size() <= _SMALL_FILE:
            shelf.put(self._range_key(start, stop), data)
        return data

    def _fetch(self, start: int, stop: int | None) -> bytes:
        server = self._server
        if not start and (stop is None or (self._stamp and stop == self._stamp[0])):
            return self._data(server.ask(server.request("get", self._path)))
        if server.sends_ranges:
            answer = server.ask(server.request("get", self._path, start, stop))
            if answer[0] == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                # It is empty, unless it was known to be longer.
                if self._stamp is not None:
                    raise changed(self)
                return b""
            if answer != NO_RANGES:
                return self._data(answer)
            # A server may also send the whole file because all of it was asked for.
            server.sends_ranges = not start and stop is not None and self.size() <= stop
        return (
            self._fetch(0, None)[start:stop] if self.size() <= _SMALL_FILE else self._copy().read(start, stop)
        )

    def _data(self, answer: Answer) -> bytes:
        reply = self._server.checked(answer, self.name)
        stamp = fixed_stamp(*self._server.stated(reply.files[self._path]))
        self._stamp = self._stamp or stamp
        if stamp != self._stamp:
            raise changed(self)
        return reply.data

    def _copy(self) -> CopyBlob:
        return CopyBlob(self, self._pieces, self._shelf, "download")

    def _pieces(self) -> Iterator[bytes]:
        return map(self._data, clients.pieces(self._server.request("get", self._path)))
