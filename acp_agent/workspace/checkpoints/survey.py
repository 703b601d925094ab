"""What a git index does not record: folders, nested repositories and ignored files. Everything here blocks.

Only their modes, sizes and times are noted. That is enough to restore a folder, and to notice that a command has
destroyed something that no checkpoint holds.
"""

import os
import stat
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from acp_agent.workspace.checkpoints.steps import FolderStep

MAX_ENTRIES = 5000  # inside ignored folders; each costs two system calls a command

# Tools make these again, so losing one loses nothing.
_CACHES = (
    *("node_modules", "__pycache__", ".venv", "venv", ".tox", ".nox", ".gradle", ".next", ".turbo", ".cache"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".eslintcache", ".coverage", ".DS_Store"),
)
_CACHE_SUFFIXES = (".pyc", ".o", ".obj", ".class", ".egg-info", ".tsbuildinfo", ".swp")
# Files come and go in these with every build or commit, so only the folder as a whole is followed.
_BUSY_FOLDERS = ("build", "dist", "target", "coverage", "htmlcov", ".git", ".hg", ".jj", ".svn")


def is_cache(name: str) -> bool:
    last = name.rstrip("/").rpartition("/")[2]
    return last in _CACHES or last.endswith(_CACHE_SUFFIXES)


class Survey:
    """Names are relative to `top`, and a folder's ends in a slash."""

    def __init__(self, top: Path, folders: Iterable[str], uncovered: Collection[str]) -> None:
        """`folders` hold covered files. `uncovered` is everything else, with a folder standing for its contents."""
        self._top = top
        self._prefix = os.path.join(top, "")
        self._modes: dict[str, int] = {}
        self._files: dict[str, tuple[int, int]] = {}  # uncovered ones: size and time
        self._not_empty: set[str] = set()  # of `uncovered`
        self._origins: dict[str, str] = {}  # the member of `uncovered` in which each scanned name is
        for name in folders:
            if (status := self._status(name)) and stat.S_ISDIR(status.st_mode):
                self._modes[name] = stat.S_IMODE(status.st_mode)
        self.repositories = [name for name in self._modes if os.access(f"{self._prefix}{name}.git", os.F_OK)]
        self._scan(uncovered)

    def had_folder(self, name: str) -> bool:
        return name in self._modes

    def folder_steps(self) -> Iterator[FolderStep]:
        for name, mode in self._modes.items():
            status = self._status(name)
            now = stat.S_IMODE(status.st_mode) if status and stat.S_ISDIR(status.st_mode) else None
            if now != mode and (now is not None or self._origins.get(name) not in self._not_empty):
                yield FolderStep(self._top / name, mode, now)

    def removed(self) -> list[str]:
        """The uncovered files, folders and repositories that are gone, without what was inside them."""
        gone = {name for name in self._not_empty if not self._status(name)}
        gone |= {name for name in self._files if self._origins[name] not in gone and not self._status(name)}
        gone |= {f"{name}.git" for name in self.repositories if not self._status(f"{name}.git")}
        return sorted(gone)

    def rewritten(self) -> Iterator[tuple[str, int, int]]:
        """The uncovered files that have changed, with their old and new sizes."""
        for name, (size, time) in self._files.items():
            if (status := self._status(name)) and (status.st_size, status.st_mtime_ns) != (size, time):
                yield name, size, status.st_size

    def _scan(self, uncovered: Collection[str]) -> None:
        queue, budget = deque((name, name) for name in sorted(uncovered)), MAX_ENTRIES
        while queue:
            name, origin = queue.popleft()
            if not (status := self._status(name)):
                continue
            self._origins[name] = origin
            if is_cache(name) or name.rstrip("/").rpartition("/")[2] in _BUSY_FOLDERS:
                self._not_empty.add(origin)
            elif not stat.S_ISDIR(status.st_mode):
                self._not_empty.add(origin)
                self._files[name] = status.st_size, status.st_mtime_ns
            else:
                self._modes[name] = stat.S_IMODE(status.st_mode)
                with suppress(OSError), os.scandir(self._prefix + name) as entries:
                    for entry in entries:
                        if (budget := budget - 1) < 0:
                            self._not_empty.add(origin)
                            break
                        queue.append((f"{name}{entry.name}{'/' * entry.is_dir(follow_symlinks=False)}", origin))

    def _status(self, name: str) -> os.stat_result | None:
        try:
            return os.lstat(self._prefix + name.rstrip("/"))
        except OSError:
            return None
