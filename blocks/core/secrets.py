"""`storage_options`, held so that the keys among them reach no message, report or file."""

import codecs
import re
import uuid
from collections.abc import Iterator, Mapping
from multiprocessing.context import get_spawning_popen

from blocks.core.checks import bad_value, did_you_mean
from blocks.core.errors import DataError, listing

_GROUPS = ("client_kwargs", "config_kwargs")
_SPELLINGS = {
    "aws_access_key_id": "key",
    "username": "key",
    "aws_secret_access_key": "secret",
    "password": "secret",
    "aws_session_token": "token",
    "endpoint": "endpoint_url",
    "region": "region_name",
    "timeout": "read_timeout",
}
_PUBLIC = (
    *("endpoint_url", "region_name", "anon", "profile", "requester_pays", "verify", "use_ssl", "project"),
    *("account_name", "tenant_id", "client_id", "connect_timeout", "read_timeout", "retries"),
    "metadata_encoding",
)
_PRIVATE = ("key", "secret", "token", "headers", "auth", "account_key", "sas_token", "client_secret")

_PICKLED: dict[str, "Secret"] = {}


class Secret:
    """Values that a pickle carries only to a process that `multiprocessing` is starting, as it does its own key.

    Any other pickle holds a random name, which gives the values back in this process, and none elsewhere.
    """

    __slots__ = ("_name", "values")

    def __init__(self, values: dict[str, object]) -> None:
        self.values, self._name = values, ""

    def __repr__(self) -> str:
        return "<hidden>"

    def __reduce__(self) -> tuple[object, ...]:
        if get_spawning_popen() is not None or not self.values:
            return Secret, (self.values,)
        self._name = self._name or uuid.uuid4().hex
        _PICKLED[self._name] = self
        return _unpickled, (self._name,)


def _unpickled(name: str) -> Secret:
    return _PICKLED.get(name) or Secret({})


class StorageOptions(Mapping[str, object]):
    """The options under one spelling each, with those of `client_kwargs` and `config_kwargs` among the others."""

    def __init__(self, given: object) -> None:
        if not isinstance(given, Mapping):
            raise DataError(f"`storage_options` must be a dict, not a {type(given).__name__}.")
        groups = [given, *(given[name] or {} for name in _GROUPS if name in given)]
        if not all(isinstance(group, Mapping) for group in groups):
            raise DataError(f"In `storage_options`, {' and '.join(_GROUPS)} must be dicts.")
        flat = {
            _SPELLINGS.get(name, name): value
            for group in groups
            for name, value in group.items()
            if name not in _GROUPS and value is not None
        }
        known = (*_PUBLIC, *_PRIVATE)
        for name in flat.keys() - known:
            guess = did_you_mean(name, known) or f"It takes {listing(known, len(known))}."
            raise DataError(f"`storage_options` has no option {name!r}. {guess}")
        if re.match("[^/]*//[^/]*@", str(flat.get("endpoint_url"))):
            raise DataError(
                "In `storage_options`, give the login as `key` and `secret`, not in the endpoint."
            )
        try:
            codecs.lookup(encoding := str(flat.get("metadata_encoding", "utf-8")))
        except LookupError:
            raise bad_value("metadata_encoding", encoding, 'an encoding such as "cp932" or "gbk"') from None
        self._public = {name: value for name, value in flat.items() if name in _PUBLIC}
        self._secret = Secret({name: value for name, value in flat.items() if name in _PRIVATE})
        self.hosts: set[str] = set()
        """The web servers that the user named. No other is sent `headers` or `auth`."""

    def __getitem__(self, name: str) -> object:
        return (self._public if name in _PUBLIC else self._secret.values)[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._public, *self._secret.values])

    def __len__(self) -> int:
        return len(self._public) + len(self._secret.values)

    def __repr__(self) -> str:
        return repr(self._public | dict.fromkeys(self._secret.values, self._secret))
