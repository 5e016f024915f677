"""Requests to buckets and web servers, through obstore, which does the signing, the paging and the retries.

obstore hangs in a fork of a process that has used it, so such a fork sends its requests to that process.
"""

import base64
import io
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from multiprocessing import connection
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from blocks.core.errors import StorageError
from blocks.core.extras import require_extra
from blocks.core.threads import Progress

if TYPE_CHECKING:
    from obstore import GetResult, ObjectMeta
    from obstore.store import ObjectStore

_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE = 10, 20
_SECONDS_OF_PATIENCE = 120
# A server that has never answered is more likely misspelt than down.
_FIRST_RETRIES = 6
_ATTEMPTS_AT_A_BODY = 4
_PIECE, _LARGEST_AT_ONCE = 8 << 20, 1 << 20
FILES_PER_PAGE = 1000

_NAMES = {
    "s3": {
        "endpoint_url": "endpoint",
        "region_name": "region",
        "key": "access_key_id",
        "secret": "secret_access_key",
        "token": "session_token",
        "requester_pays": "request_payer",
    },
    "gs": {"endpoint_url": "base_url"},
    "az": {"endpoint_url": "endpoint", "sas_token": "sas_key"}
    | {name: name for name in ("account_name", "account_key", "tenant_id", "client_id", "client_secret")},
}
_DOWNLOAD = "Download the file, as with `curl --compressed`, and pass its path"
_CAUSES = {
    "refused": "the connection was refused",
    "dns error": "its name is not known",
    "timed out|timeout": "it did not answer in time",
    "certificate": "its certificate is not trusted",
    "redirect without LOCATION": "the bucket is in another region, which storage_options can give as region_name",
    "Content-Length": f"its reply does not state a length, as when it is compressed on the way. {_DOWNLOAD}",
    "sending request": "the connection broke",
}


class Entry(NamedTuple):
    size: int
    version: str


class Failure(NamedTuple):
    """obstore's own errors quote signed URLs and the server's reply, which may repeat a key."""

    status: int | None
    cause: str


class Reply(NamedTuple):
    data: bytes
    files: dict[str, Entry]
    folders: list[str]


Listing: TypeAlias = Literal["first", "children", "all"]
"""What is listed of a folder: one file beneath it, what is directly in it, or every file beneath it."""


class Request(NamedTuple):
    settings: str
    """From `settings_for`. It holds keys."""
    is_patient: bool
    action: Literal["get", "head", "page"] | Listing
    key: str
    start: int = 0
    stop: int | None = None
    after: str = ""
    """The file after which a listing begins."""


Answer: TypeAlias = Reply | Failure
_BROKEN_REPLY = Failure(None, "its reply broke off")
NO_RANGES = Failure(200, "it sends no ranges")
NO_VERSION = "0"
"""obstore dates a file to 1970 if its server does not."""


def settings_for(url: str, options: Mapping[str, Any]) -> str:
    """obstore's arguments for fsspec's options, as text by which clients are shared."""
    require_extra("remote", "obstore")
    scheme = url.partition(":")[0]
    config = {theirs: options[name] for name, theirs in _NAMES.get(scheme, {}).items() if name in options}
    token = options.get("token")
    if scheme in _NAMES and (options.get("anon") or token == "anon"):
        config["skip_signature"] = True
    elif scheme == "gs" and isinstance(token, Mapping):
        config["service_account_key"] = json.dumps(dict(token))
    elif scheme == "gs" and token not in (None, "google_default", "cloud"):
        config["application_credentials" if os.path.isfile(token) else "bearer_token"] = str(token)  # noqa: PTH113
    client = {
        "allow_http": True,
        "allow_invalid_certificates": options.get("verify") is False,
        "connect_timeout": f"{1000 * options.get('connect_timeout', _SECONDS_TO_CONNECT):.0f}ms",
        "read_timeout": f"{1000 * options.get('read_timeout', _SECONDS_OF_SILENCE):.0f}ms",
        # A long download is not cut off while bytes still come.
        "timeout": "1d",
    }
    if isinstance(certificates := options.get("verify"), str | os.PathLike):
        with open(certificates, encoding="ascii") as file:  # noqa: PTH123
            client["root_certificate"] = file.read()
    if scheme not in _NAMES:
        # A server that is told nothing may compress its reply, whose ranges are then not the file's.
        given = {name.title(): value for name, value in options.get("headers", {}).items()}
        headers = {"Accept-Encoding": "identity"} | given
        if auth := options.get("auth"):
            headers["Authorization"] = f"Basic {base64.b64encode(':'.join(auth[:2]).encode()).decode()}"
        client["default_headers"] = headers
    retries = options.get("retries")
    retries = retries.get("max_attempts") if isinstance(retries, Mapping) else retries
    return json.dumps([url, config, client, retries, options.get("profile")])


@lru_cache(256)
def _store(settings: str, is_patient: bool) -> "ObjectStore":
    from obstore import store

    url, config, client, retries, profile = json.loads(settings)
    keywords: dict[str, Any] = {
        "client_options": client,
        "retry_config": {
            "max_retries": retries if retries is not None else 1000 if is_patient else _FIRST_RETRIES,
            "retry_timeout": timedelta(seconds=_SECONDS_OF_PATIENCE),
            "backoff": {"max_backoff": timedelta(seconds=3 if is_patient else 1)},
        },
    }
    scheme, _, bucket = url.partition("://")
    if scheme not in _NAMES:
        return store.HTTPStore(url, **keywords)
    has_keys = config.keys() & {"skip_signature", "access_key_id"}
    if scheme == "s3" and not has_keys and (profile or "AWS_ACCESS_KEY_ID" not in os.environ):
        # obstore alone reads neither ~/.aws nor its profiles.
        require_extra("remote", "boto3")
        import boto3
        from obstore.auth.boto3 import Boto3CredentialProvider

        if (session := boto3.Session(profile_name=profile)).get_credentials() is None:
            raise PermissionError
        keywords["credential_provider"] = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
    made: ObjectStore = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}[scheme](
        bucket, config=config, **keywords
    )
    return made


def _perform(request: Request, attempts: int = _ATTEMPTS_AT_A_BODY) -> Answer:
    try:
        store = _store(request.settings, request.is_patient)
        return _get(store, request) if request.action in ("get", "head") else _list(store, request)
    except Exception as error:
        failure = _failure(error, request.settings)
    # obstore takes up a broken reply again only if it is a file's, and came with an ETag.
    return _perform(request, attempts - 1) if failure == _BROKEN_REPLY and attempts > 1 else failure


def _get(store: "ObjectStore", request: Request) -> Answer:
    key, start, stop = request.key, request.start, request.stop
    if request.action == "head":
        return Reply(b"", {key: _entry(store.head(key))}, [])
    wanted: Any = {"range": {"offset": start} if stop is None else (start, stop)} if start or stop else None
    result = store.get(key, options=wanted)
    if failure := _encoded(result, request):
        return failure
    entry = _entry(result.meta)
    if result.range[1] - result.range[0] <= _LARGEST_AT_ONCE:
        return Reply(result.bytes().to_bytes(), {key: entry}, [])
    # Taken at once, it would be held three times over.
    (body := io.BytesIO()).writelines(result.stream(_LARGEST_AT_ONCE))
    return Reply(body.getvalue(), {key: entry}, [])


def _encoded(result: "GetResult", request: Request) -> Failure | None:
    """Refuses a reply whose bytes are not the file's. Some servers state an encoding for any `.gz` file."""
    encoding = result.attributes.get("Content-Encoding", "").lower()
    if not re.search(r"gzip|deflate|\bbr\b|zstd", encoding):
        return None
    name = request.key or json.loads(request.settings)[0].partition("?")[0]
    if name.lower().endswith((".gz", ".tgz", ".zst")):
        return None
    return Failure(200, f"the server sends it compressed (Content-Encoding: {encoding}). {_DOWNLOAD}")


def _list(store: "ObjectStore", request: Request) -> Reply:
    prefix = request.key or None
    if request.action == "children":
        found = store.list_with_delimiter(prefix)
        return Reply(
            b"", {each["path"]: _entry(each) for each in found["objects"]}, [*found["common_prefixes"]]
        )
    files: dict[str, Entry] = {}
    progress = Progress(None, "Listing", "file")
    try:
        size = 1 if request.action == "first" else FILES_PER_PAGE
        for chunk in store.list(prefix, offset=request.after or None, chunk_size=size):
            files |= {each["path"]: _entry(each) for each in chunk}
            progress.show(len(files))
            if request.action != "all":
                break
    finally:
        progress.close()
    return Reply(b"", files, [])


def _entry(meta: "ObjectMeta") -> Entry:
    # A listing may give the tag without its quotes, and the time with more digits.
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
    return Entry(meta["size"], tag or str(int(meta["last_modified"].timestamp())))


def _failure(error: Exception, settings: str) -> Failure:
    if isinstance(error, PermissionError):
        return Failure(401, "no keys were found")
    if type(error).__name__ == "NotSupportedError":
        return NO_RANGES
    text = re.sub(r"https?://\S+|retry_timeout|(?s:path: .*?\n)", "", str(error))
    if found := re.search(r"status code: ((\d{3})[A-Za-z ]*)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return Failure(
            int(found[2]), f"the server answered {found[1].strip()}{f', {code[1]}' if code else ''}"
        )
    if re.search("response body|decoding response", text):
        return _BROKEN_REPLY
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, text, re.IGNORECASE):
            return Failure(None, cause)
    _, config, client, *_ = json.loads(settings)
    for value in (*config.values(), *client.get("default_headers", {}).values()):
        text = text.replace(str(value), "<hidden>")
    return Failure(None, text.partition("\n")[0][:200])


def pieces(request: Request) -> Iterator[Answer]:
    """The answer to a request for a whole file, bit by bit."""
    if not _is_ours():
        yield ask(request)
        return
    try:
        result = _store(request.settings, request.is_patient).get(request.key)
        if refusal := _encoded(result, request):
            yield refusal
            return
        files = {request.key: _entry(result.meta)}
        for piece in result.stream(_PIECE):
            yield Reply(bytes(piece), files, [])
        return
    except Exception as error:
        failure = _failure(error, request.settings)
    yield failure


class _Relay:
    """The process that uses obstore, and the private socket on which its forks reach it."""

    process: int | None = None
    listener: connection.Listener | None = None
    password = os.urandom(32)
    lines = threading.local()


def _is_ours() -> bool:
    _Relay.process = _Relay.process or os.getpid()
    return _Relay.process == os.getpid()


def ask(request: Request) -> Answer:
    if _is_ours() or _Relay.listener is None:
        return _perform(request)
    try:
        line = vars(_Relay.lines).pop("line", None) or connection.Client(
            _Relay.listener.address, authkey=_Relay.password
        )
        line.send(request)
        answer: Answer = line.recv()
    except (OSError, EOFError) as error:
        raise StorageError("This process reads remote files through its parent, which has ended.") from error
    # A line on which an interrupted request still awaits its answer is not used again.
    _Relay.lines.line = line
    return answer


def _open_relay() -> None:
    if _Relay.process == os.getpid() and _Relay.listener is None:
        _Relay.listener = connection.Listener(family="AF_UNIX", backlog=1024, authkey=_Relay.password)
        threading.Thread(target=_accept, args=[_Relay.listener], name="relay for blocks", daemon=True).start()


def _accept(listener: connection.Listener) -> None:
    while True:
        with suppress(OSError, EOFError, connection.AuthenticationError):  # type: ignore[attr-defined]
            threading.Thread(
                target=_serve, args=[listener.accept()], name="relay for blocks", daemon=True
            ).start()


def _serve(line: connection.Connection) -> None:
    with line, suppress(OSError, EOFError):
        while True:
            line.send(_perform(line.recv()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_open_relay, after_in_child=lambda: vars(_Relay.lines).clear())
