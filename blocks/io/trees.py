"""What holds files under names such as `cats/1.jpg`: an archive, a bucket or a web server."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from unicodedata import normalize

from blocks.core.errors import StorageError
from blocks.io.archives import Archive, is_junk
from blocks.io.blob import AbsentBlob, Blob
from blocks.io.clients import Entry, Listing, Reply
from blocks.io.remote import RemoteBlob, Server
from blocks.io.shelf import Shelf

# Past this many questions about the files of one folder, it is quicker to list it.
_MOST_LOOK_UPS = 16
_NOTES = re.compile("readme|licen[cs]e|citation", re.IGNORECASE)


class Tree(ABC):
    """The top folder's name is "". Whatever has been listed is answered from that listing."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, bool]] = {}

    @abstractmethod
    def blob(self, path: str, name: str, shelf: Shelf | None) -> Blob:
        """`name` is what messages are to call it."""

    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool] | None:
        """Whether each name in a folder is a folder, or `None` if there is none. `deep` says that a walk follows."""
        return self._folders.get(folder)

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def is_file(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return self._folders.get(folder, {}).get(name) is False


def folders_of(files: Iterable[str], top: str) -> dict[str, dict[str, bool]]:
    """The children of `top` and of each folder beneath it. A bucket may have an empty file as a folder's mark."""
    folders: dict[str, dict[str, bool]] = {}
    for path in files:
        is_folder = False
        while len(path) > len(top):
            path, _, name = path.rpartition("/")
            is_known = path in folders
            children = folders.setdefault(path, {})
            children[name] = is_folder or children.get(name, False)
            if is_known:
                break
            is_folder = True
    return folders


class ArchiveTree(Tree):
    """Of members with one name the last counts, as it does when they are unpacked."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._places = {name: place for place, name in enumerate(archive.names)}
        self._folders = {"": {}} | folders_of(self._places, "")

    def blob(self, path: str, name: str, shelf: Shelf | None) -> Blob:
        return self._archive.member(self._places[path], name) if path in self._places else AbsentBlob(name)

    def stored(self, path: str) -> str:
        """The member that `path` means. It may leave out the `wrappers`, and compose its accents otherwise."""
        for each in (path, *(f"{top}/{path}" for top in self.wrappers)):
            if each in self._places or each in self._folders:
                return each
            if found := self._composed.get(normalize("NFC", each)):
                return found
        return path

    @cached_property
    def wrappers(self) -> list[str]:
        """The folders that hold everything but a README or a licence, from the outside in."""
        found = [""]
        while True:
            children = self._folders[found[-1]]
            names = (
                name for name in children if not is_junk(name) and (children[name] or not _NOTES.match(name))
            )
            if (name := next(names, None)) is None or not children[name] or any(names):
                return found[1:]
            found.append(f"{found[-1]}/{name}".lstrip("/"))

    @cached_property
    def _composed(self) -> dict[str, str]:
        # macOS stores accents apart from their letters, and finds a file by either spelling.
        return {
            normalize("NFC", name): name for name in (*self._places, *self._folders) if not name.isascii()
        }


class ServerTree(Tree):
    def __init__(self, server: Server) -> None:
        super().__init__()
        self._server = server
        self._entries: dict[str, Entry | None] = {}
        self._walked: set[str] = set()
        self._is_folder: dict[str, bool] = {}
        self._look_ups: Counter[str] = Counter()
        self._lists = not re.match("https?:", server.url)

    def blob(self, path: str, name: str, shelf: Shelf | None) -> Blob:
        return RemoteBlob(name, self._server, path, self._entries.get(path), shelf)

    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool] | None:
        if not self._is_walked(folder):
            if deep:
                self._folders |= folders_of(self._listed("all", folder).files, folder)
                self._walked.add(folder)
            elif folder not in self._folders:
                found = self._listed("children", folder)
                names = dict.fromkeys(found.files.keys() - {folder}, False) | dict.fromkeys(
                    found.folders, True
                )
                if names:
                    self._folders[folder] = {path.rpartition("/")[2]: kind for path, kind in names.items()}
        return self._folders.get(folder)

    def is_folder(self, path: str) -> bool:
        if path in self._folders or self._is_walked(path):
            return path in self._folders
        folder, _, name = path.rpartition("/")
        if folder in self._folders:
            return self._folders[folder].get(name, False)
        if path not in self._is_folder:
            found = self._listed("first", path)
            self._is_folder[path] = bool(found.files.keys() - {path} or found.folders)
        return self._is_folder[path]

    def is_file(self, path: str) -> bool:
        folder = path.rpartition("/")[0]
        self._look_ups[folder] += path not in self._entries
        if self._look_ups[folder] == _MOST_LOOK_UPS:
            # A login may be good for reading and not for listing.
            with suppress(StorageError):
                self.children(folder)
        if folder in self._folders or self._is_walked(folder) or (not path and self._lists):
            return super().is_file(path)
        if path not in self._entries:
            try:
                self._entries[path] = self._server.entry(path, f"{self._server.url}/{path}".rstrip("/"))
            except OSError:
                self._entries[path] = None
        return self._entries[path] is not None

    def _is_walked(self, path: str) -> bool:
        while path and path not in self._walked:
            path = path.rpartition("/")[0]
        return path in self._walked

    def _listed(self, action: Listing, folder: str) -> Reply:
        found = Reply(b"", {}, [])
        with suppress(FileNotFoundError):
            found = self._server.listed(action, folder) if self._lists else found
        self._entries |= found.files
        return found
