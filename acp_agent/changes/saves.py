"""Catches what the user saves while a command runs, before the command overwrites it. Everything here blocks.

A snapshot sees only a file's last version, and most editors report no saves. So while a command lasts, files that have
changed are read every moment. A version that is gone at the next snapshot is set aside for `/restore`.
"""

import os
import stat
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from acp_agent.changes.disk import file_stamp, permission_bits
from acp_agent.changes.record import MAYBE_OVERWRITTEN, Version
from acp_agent.changes.snapshot import LARGE_FILE_BYTES
from acp_agent.changes.store import ContentStore
from acp_agent.changes.walk import Tree, statuses
from acp_agent.workspace.files.disk import read_file
from acp_agent.workspace.roots import WINDOWS

MAX_FILES = 20  # to set aside at one snapshot
MAX_VERSIONS = 8  # of one file: the first, and the latest ones
MAX_AT_ONCE = 4  # if more files change in one folder between two looks, that is a build
MAX_HELD_BYTES = 16 * 2**20  # familiar files may take as much again
_MIN_COST = 2**14  # of a version, which limits their number
_LISTING_SECONDS = 0.002  # for folders without familiar files; the next look goes on from there


class SaveCatcher:
    """Lasts from one snapshot to the next. Familiar files are those that the agent has read or written."""

    def __init__(self, tree: Tree, store: ContentStore, familiar: Collection[Path]) -> None:
        self._tree = tree
        self._store = store
        self._familiar = {os.path.realpath(path) for path in familiar}
        self._unwatched = tree.folders.keys() - tree.watcher.folders.values()
        self._to_list: list[str] = []
        self._stamps: dict[str, dict[str, int]] = {}  # in each folder that has changed, at the last look
        self._doubts: dict[str, tuple[bool, bool, int]] = {}  # it is unfamiliar; it is new; how many changed with it
        self._held: dict[str, list[tuple[bytes, int]]] = {}  # contents with their modes

    def look(self) -> None:
        self._to_list = list(dict.fromkeys([*(self._to_list or self._unwatched), *self._tree.watcher.heard()]))
        for folder in set(map(os.path.dirname, self._familiar)).intersection([*self._to_list, *self._unwatched]):
            self._look_in(folder)
        deadline = time.monotonic() + _LISTING_SECONDS
        while self._to_list and time.monotonic() < deadline:
            self._look_in(self._to_list.pop())

    def keep_lost(self, only: Collection[Path], saved: Path | None) -> None:
        """Call it after a refresh of the snapshot: of `only` these files, or else of all."""
        self._held.pop(str(saved), None)  # the editor has reported that the user replaced those versions
        lost = {}
        for path in sorted(self._held.keys() & (map(str, only) if only else self._held), key=self._doubts.__getitem__):
            *earlier, _ = self._hold(path)
            del self._held[path]
            if texts := [(data, mode) for data, mode in earlier if b"\0" not in data or data[0] >= 0xFE]:  # or UTF-16
                lost[path] = texts
        scratch = self._tree.ignored(path for path in lost if all(self._doubts[path]))
        self._store.keep(
            (Path(path), Version(self._store.put(data), mode), MAYBE_OVERWRITTEN)
            for path in reversed([path for path in lost if path not in scratch][:MAX_FILES])
            for data, mode in lost[path]
        )

    def _look_in(self, folder: str) -> None:
        with suppress(OSError, KeyError):  # it may have gone, from the disk or from the snapshot
            old = self._tree.folders[folder].files
            seen = self._stamps.get(folder) or {name: file[0] for name, file in old.items()}
            now = {name: file_stamp(each) for name, each in statuses(folder).items() if stat.S_ISREG(each.st_mode)}
            for name, _ in (changed := now.items() - seen.items()):
                is_familiar = (path := os.path.join(folder, name)) in self._familiar
                sizes = (max(len(data), _MIN_COST) for versions in self._held.values() for data, _ in versions)
                # Windows cannot rename a file that is open, and a new one may be a command's draft.
                is_likely = len(changed) <= MAX_AT_ONCE and (name in old or not WINDOWS)
                is_likely |= is_familiar or path in self._held
                if is_likely and sum(sizes) < MAX_HELD_BYTES * (2 if is_familiar else 1):
                    self._doubts.setdefault(path, (not is_familiar, name not in old, len(changed)))
                    self._hold(path)
            if changed:
                self._stamps[folder] = now

    def _hold(self, path: str) -> list[tuple[bytes, int]]:
        """Add the file as it is now to its versions. A missing or large one counts as empty."""
        versions, data, mode = self._held.setdefault(path, []), b"", 0
        with suppress(OSError):
            if file := read_file(Path(path), LARGE_FILE_BYTES):
                data, mode = file.data, permission_bits(file.mode)
        if versions and data.startswith(versions[-1][0]):  # nothing is lost, as when a log grows
            del versions[-1]
        del versions[1 : 1 - MAX_VERSIONS]
        versions.append((data, mode))
        return versions
