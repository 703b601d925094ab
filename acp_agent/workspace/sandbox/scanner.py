"""Finds the files in a folder that a sandboxed command may not read or change."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import Literal, NamedTuple, TypeAlias

import anyio

from acp_agent.workspace.secrets import PROTECTED_NAMES, is_protected, is_secret

# What the user's permission rules say about a path.
PathRule: TypeAlias = Callable[[Path], Literal["hidden", "read-only"] | None]
FindKind: TypeAlias = Literal["protected", "secret", "socket", "hidden", "read-only"]

HELD_SUFFIX = ".held"
# Packages bring their own certificates, editor folders and repositories, and are too many to look through.
_DEPENDENCY_FOLDERS = frozenset({
    "node_modules", "bower_components", ".next", ".venv", "venv", "site-packages", "__pycache__", ".tox", ".nox",
    ".mypy_cache", ".ruff_cache", ".pytest_cache", "target", "vendor", "_deps", ".build", ".gradle", "Pods",
})  # fmt: skip
_CLOCK_STEP_NS = 2 * 10**9  # a folder that changed this recently may change again without a new timestamp


class _ScannedFolder(NamedTuple):
    stamp: tuple[int, int] | None
    folders: list[str]
    found: dict[Path, FindKind]


class Scanner:
    """It runs before and after each command, so it reads a folder again only if that has changed."""

    def __init__(self, rule: PathRule | None) -> None:
        self._rule = rule
        self._listings: dict[str, _ScannedFolder] = {}

    def scan(self, tops: Iterable[Path]) -> dict[Path, FindKind]:
        """Call it in a worker thread."""
        found: dict[Path, FindKind] = {}
        listings: dict[str, _ScannedFolder] = {}
        pending, settled = list(map(str, tops)), time.time_ns() - _CLOCK_STEP_NS
        while pending:
            if (folder := pending.pop()) in listings:
                continue
            try:
                status = os.lstat(folder)
                listing, stamp = self._listings.get(folder), (status.st_ino, status.st_ctime_ns)
                if listing is None or listing.stamp != stamp:
                    listing = self._list(folder, stamp if status.st_ctime_ns < settled else None)
            except PermissionError:  # a command must not get at protected files by making their folder unlistable
                names = (Path(folder, name) for name in PROTECTED_NAMES)
                found |= dict.fromkeys(filter(os.path.lexists, names), "protected")
                found[Path(folder)] = "read-only"
                continue
            except OSError:
                continue
            listings[folder] = listing
            pending += listing.folders
            if listing.found:
                found |= listing.found
        self._listings = listings
        return found

    def _list(self, folder: str, stamp: tuple[int, int] | None) -> _ScannedFolder:
        anyio.from_thread.check_cancelled()
        listing = _ScannedFolder(stamp, [], {})
        with os.scandir(folder) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if kind := self._kind(entry, is_folder):
                    listing.found[Path(entry.path)] = kind
                is_skipped = entry.name in _DEPENDENCY_FOLDERS or entry.name.startswith(".git" + HELD_SUFFIX)
                if is_folder and kind != "hidden" and entry.name != ".git" and not is_skipped:
                    listing.folders.append(entry.path)
        return listing

    def _kind(self, entry: os.DirEntry[str], is_folder: bool) -> FindKind | None:
        ruled = self._rule(Path(entry.path)) if self._rule else None
        if ruled == "hidden":
            return ruled
        if "." in entry.name and _may_be_protected(entry.name) and is_protected(PurePath(entry.name)):
            return "protected"
        if not is_folder and is_secret(entry.path):  # a folder named .env is usually a virtual environment
            return "secret"
        return ruled if is_folder or entry.is_file(follow_symlinks=False) or entry.is_symlink() else "socket"


def _may_be_protected(name: str) -> bool:
    """A quick test, since building a path for every file would double the time of a scan."""
    return name.startswith(".") or "-" in name.rpartition(".")[2]
