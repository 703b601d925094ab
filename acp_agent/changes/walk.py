"""Lists the session's folders, and decides which to leave out. Everything here blocks.

There may be very many files, so paths are strings, all real, and what is known of a file is a plain tuple.
"""

import os
import re
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Literal, TypeAlias

from acp_agent.changes.disk import file_stamp, version_of
from acp_agent.changes.record import CheckpointError, Version
from acp_agent.changes.repositories import BORROWED, Repositories
from acp_agent.changes.watcher import Watcher
from acp_agent.workspace.files.disk import change_time

MAX_IGNORED_ENTRIES = 10_000  # in one ignored folder
LISTING_SECONDS = 30.0
_LONGEST_TICK = 2.0  # some disks count in 2 seconds
_MAX_ASKED_LEVELS = 30  # git is asked once for each level of new folders

# Tools make these again. They are left out unless git tracks something in them; build output only if it is ignored.
_CACHES = {
    "node_modules", "__pycache__", ".venv", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis",
    ".tox", ".nox", ".gradle", ".next", ".nuxt", ".turbo", ".parcel-cache", ".svelte-kit", ".dart_tool",
}  # fmt: skip
_BUILD_OUTPUT = {"build", "_build", ".build", "dist", "target", "coverage", "htmlcov", ".cache", "Pods", "DerivedData"}
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")  # in an ignored folder of any name
_REPOSITORIES = {".git", ".hg", ".jj", ".svn"}
_JUNCTION = 0xA0000003  # a link to a folder, which Windows reports as a folder
_SCRATCH_FILE = re.compile(r"\.(DS_Store|coverage|eslintcache|acp-agent-.*\.tmp|.*\.sw[op])")

Skipped: TypeAlias = Literal["cache", "build output", "repository", "too large"]


class TooLarge(CheckpointError):
    """Trying again would not help."""


@dataclass(slots=True)
class Folder:
    mode: int | None = None  # None if there is no such folder
    inode: int = 0
    files: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # the stamp, mode with type, and size
    blobs: dict[str, str] = field(default_factory=dict)  # of the files that have been read; empty if there is no copy
    fresh: set[str] = field(default_factory=set)  # files that could change again within the same tick of the clock
    folders: list[str] = field(default_factory=list)
    skipped: dict[str, Skipped] = field(default_factory=dict)

    def unread(self) -> set[str]:
        return self.files.keys() - self.blobs.keys()

    def size(self, name: str) -> int:
        return self.files[name][2]

    def copies(self) -> dict[str, str]:
        return {name: blob for name, blob in self.blobs.items() if blob and not blob.startswith(BORROWED)}

    def version(self, name: str) -> Version | None:
        return version_of(self.blobs[name], self.files[name][1]) if name in self.files else None


NO_FOLDER = Folder()


class Tree:
    def __init__(self, roots: Mapping[str, str], data_dir: str, repositories: Repositories) -> None:
        """Each root comes with the folder at which its ignore rules start."""
        self.roots = roots
        self.folders: dict[str, Folder] = {}
        self.remembered: dict[str, Folder] = {}  # these have copies of files in folders that are not listed yet
        self.watcher = Watcher()
        self._data_dir = data_dir  # it is left out, since undo must never roll back the session store
        self._git = repositories
        self._started = 0.0  # the current walk
        self._earlier: dict[str, Folder] = {}  # the listings that it has replaced
        self._has_hard_links = False  # among the files that it has found changed

    def walk(self, paths: Iterable[str], started: float, *, reconsider: bool) -> dict[str, Folder]:
        """List these folders and new ones in them, and return their earlier listings. Changed files are left unread.

        `reconsider` judges skipped folders anew.
        """
        self._started, self._earlier, self._has_hard_links = started, {}, False
        self._list_all(paths, reconsider=reconsider)
        if self._has_hard_links:  # such a file has changed under its other names too
            self._list_all(list(self.folders), reconsider=reconsider)
        return self._earlier

    def has_changed_files(self, path: str) -> bool:
        """Of those that the folder had. This is much quicker than listing it."""
        folder = self.folders.get(path, NO_FOLDER)
        with suppress(OSError):
            stamps = (file_stamp(os.lstat(f"{path}/{name}")) != file[0] for name, file in folder.files.items())
            return bool(folder.fresh) or any(stamps)
        return True

    def nearest(self, folder: str) -> str:
        """The first folder that is listed, from this one upwards, if there is any."""
        while folder not in self.folders and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        return folder

    def covers(self, real: Path) -> bool:
        """Whether a change to this path would be noticed."""
        if (outer := self.nearest(str(real.parent))) in self.folders:
            return real.relative_to(outer).parts[0] not in self.folders[outer].skipped
        return str(real) in self.roots

    def skipped(self, *kinds: Skipped) -> list[Path]:
        folders = self.folders.items()
        return [Path(path, name) for path, each in folders for name, kind in each.skipped.items() if kind in kinds]

    def without_copy(self) -> list[Path]:
        lacking = ((path, each) for path, each in self.folders.items() if not all(each.blobs.values()))
        return [Path(path, name) for path, each in lacking for name, blob in each.blobs.items() if not blob]

    def repositories(self) -> list[Path]:
        """The tops of those around the roots and in them."""
        return list(map(Path, dict.fromkeys([*self.roots.values(), *filter(self._is_repository, self.folders)])))

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Those that git ignores and does not track."""
        groups = self._by_top(paths).items()
        return {path for top, group in groups for path in self._git.untracked(top, self._git.ignored(top, group))}

    def top_of(self, folder: str) -> str:
        """The repository that holds this folder, or else its root."""
        while folder not in self.roots and not self._is_repository(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        return self.roots.get(folder, folder)

    def _is_repository(self, path: str) -> bool:
        folder = self.folders.get(path, NO_FOLDER)
        return ".git" in folder.skipped or ".git" in folder.files

    def _by_top(self, paths: Iterable[str]) -> dict[str, list[str]]:
        groups, top_of = defaultdict(list), cache(self.top_of)
        for path in paths:
            groups[top_of(os.path.dirname(path))].append(path)
        return groups

    def _list_all(self, paths: Iterable[str], *, reconsider: bool) -> None:
        """Level by level, so that a folder is listed only while its parent holds it."""
        levels: defaultdict[int, set[str]] = defaultdict(set)
        for path in paths:
            if path in self.folders or path in self.roots:
                levels[path.count(os.sep)].add(path)
        deadline, levels_asked = time.monotonic() + LISTING_SECONDS, 0
        while levels:
            depth, inner = min(levels), set[str]()
            for path in levels.pop(depth).difference(self._earlier):
                if time.monotonic() > deadline:
                    raise TooLarge(f"its files cannot be listed in {LISTING_SECONDS:.0f} seconds")
                inner.update(self._list(path, reconsider=reconsider))
            if (new := inner.difference(self.folders, self.roots)) and levels_asked < _MAX_ASKED_LEVELS:
                levels_asked += 1
                inner -= self._skip_some(new)
            if inner:
                levels[depth + 1] |= inner

    def _list(self, path: str, *, reconsider: bool) -> list[str]:
        """Returns the folders in it that are new, or are not the same as before."""
        old = self._earlier[path] = self.folders.get(path, NO_FOLDER)
        own = None
        try:
            if not stat.S_ISDIR((own := os.lstat(path)).st_mode):
                raise NotADirectoryError
            self.watcher.watch(path)
            entries = statuses(path)
        except (FileNotFoundError, NotADirectoryError):
            self._drop([path])
            return []
        except OSError:  # what we may not see has not gone
            self.watcher.distrust(path)
            if own:
                self.folders[path] = replace(old, mode=stat.S_IMODE(own.st_mode), inode=own.st_ino)
            return []
        folder = self.folders[path] = Folder(stat.S_IMODE(own.st_mode), own.st_ino)
        linked, to_list, long_ago = [], [], self._started - _LONGEST_TICK
        for name, status in entries.items():
            if stat.S_ISREG(mode := status.st_mode) or stat.S_ISLNK(mode):
                if name[0] != "." or not _SCRATCH_FILE.fullmatch(name):
                    folder.files[name] = file_stamp(status), mode, status.st_size
                    if change_time(status) >= long_ago and not _is_settled(status, self._started):
                        folder.fresh.add(name)
                    if status.st_nlink > 1:
                        linked.append(name)
            elif stat.S_ISDIR(mode) and self._add_folder(path, name, status, {} if reconsider else old.skipped):
                to_list.append(os.path.join(path, name))
        known = self.remembered.get(path, old)
        for name, blob in known.blobs.items():
            if folder.files.get(name) == known.files[name] and not (blob and name in known.fresh):
                folder.blobs[name] = blob
        if linked:  # they may be changed under another name, which the watcher would not report here
            self.watcher.distrust(path)
            self._has_hard_links |= not folder.unread().isdisjoint(linked)
        self._drop([os.path.join(path, name) for name in set(old.folders).difference(folder.folders)])
        return to_list

    def _add_folder(self, parent: str, name: str, status: os.stat_result, skipped: Mapping[str, Skipped]) -> bool:
        """Returns whether it has to be listed."""
        path = os.path.join(parent, name)
        if path == self._data_dir or getattr(status, "st_reparse_tag", 0) == _JUNCTION:
            return False
        if name in _REPOSITORIES or name in skipped:
            self.folders[parent].skipped[name] = skipped.get(name, "repository")
            return False
        self.folders[parent].folders.append(name)
        known = self.folders.get(path, NO_FOLDER)
        return (known.inode, known.mode) != (status.st_ino, stat.S_IMODE(status.st_mode))

    def _drop(self, paths: list[str]) -> None:
        """A loop, since a tree may be too deep to recurse."""
        for path in paths:
            if folder := self.folders.pop(path, None):
                self._earlier.setdefault(path, folder)
                paths += [os.path.join(path, name) for name in folder.folders]

    def _skip_some(self, paths: Iterable[str]) -> set[str]:
        """Returns those of the new folders that are left out."""
        skipped = set()
        for top, group in self._by_top(paths).items():
            ignored = self._git.ignored(top, {*group, *map(os.path.dirname, group)} - {top})
            kinds = {path: kind for path in group if (kind := _kind(path, ignored))}
            for path in self._git.untracked(top, kinds):
                parent, name = os.path.split(path)
                self.folders[parent].folders.remove(name)
                self.folders[parent].skipped[name] = kinds[path]
                skipped.add(path)
        return skipped


def _is_settled(status: os.stat_result, moment: float) -> bool:
    """Whether any change after this moment must give the file a new stamp."""
    return change_time(status) < moment - (0.05 if status.st_ctime_ns % 10**7 else _LONGEST_TICK)


def _kind(path: str, ignored: set[str]) -> Skipped | None:
    parent, name = os.path.split(path)
    marks = _CACHE_MARKS if path in ignored or name == "venv" else ()
    if name in _CACHES or any(os.path.lexists(f"{path}/{mark}") for mark in marks):
        return "cache"
    if path not in ignored:
        return None
    if name in _BUILD_OUTPUT and parent not in ignored:  # `data/target` is data
        return "build output"
    counts = accumulate(len(folders) + len(files) for _, folders, files in os.walk(path))
    with suppress(RecursionError):
        if all(count <= MAX_IGNORED_ENTRIES for count in counts):
            return None
    return "too large"


def statuses(folder: str) -> dict[str, os.stat_result]:
    found = {}
    with ExitStack() as stack:
        place: str | int = folder
        if sys.platform != "win32":  # from a descriptor, the kernel need not resolve the whole path for each file
            stack.callback(os.close, place := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        for entry in stack.enter_context(os.scandir(place)):
            try:
                found[entry.name] = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
    return found
