"""Finds the files that a command must not read or change. Everything here blocks.

It runs before and after each command. So it lists a folder only if that has changed, and looks closely only at names
that hold a telling fragment.
"""

import os
import unicodedata
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePath
from typing import Literal, NamedTuple, TypeAlias

import anyio

from acp_agent.workspace import secrets
from acp_agent.workspace.files.disk import stamp
from acp_agent.workspace.listings import PACKAGE_FOLDERS, Listing, Listings
from acp_agent.workspace.secrets import IGNORE_FILES, PROTECTED_NAMES, PROTECTED_SUFFIXES, SECRET_FRAGMENTS, PathRules

# "any name" stands for whatever its folder may hold, all of which is hidden, as by the rule `private/*`.
FindKind: TypeAlias = Literal["protected", "secret", "socket", "hidden", "any name", "read-only", "dependencies"]

HELD_SUFFIX = ".held"
# Packages bring their own certificates, editor folders and repositories, and are too many to look through.
_BUILD_FOLDERS = {"target", "_deps", ".build", ".gradle", ".next", ".tox", ".nox"}
_DEPENDENCY_FOLDERS = PACKAGE_FOLDERS | _BUILD_FOLDERS | {"__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache"}
_FRAGMENTS = {*SECRET_FRAGMENTS, *PROTECTED_NAMES, *PROTECTED_SUFFIXES}


class _ScannedFolder(NamedTuple):
    listing: Listing
    folders: list[str]
    found: dict[Path, FindKind]


class Scanner:
    def __init__(self, rules: Callable[[], PathRules], listings: Listings) -> None:
        self._listings = listings
        self._current_rules = rules
        self._rules = PathRules()
        self._fragments: set[str] = set()
        self._ignore_files: Mapping[Path, object] = {}  # with their stamps
        self._scanned: dict[str, _ScannedFolder] = {}
        self._only_for_rules: set[str] = set()  # dependency folders that a rule leads into, each with a final slash

    def scan(self, tops: Collection[Path]) -> dict[Path, FindKind]:
        """Call it in a worker thread."""
        if (rules := self._current_rules()).texts != self._rules.texts:
            self._scanned = {}
        self._rules = rules
        # An ignore file may name anything in its folder.
        self._fragments = {*_FRAGMENTS, *rules.fragments, *(_folded(f"{it.parent}/") for it in self._ignore_files)}
        found: dict[Path, FindKind] = {}
        scanned: dict[str, _ScannedFolder] = {}
        pending = list(map(str, tops))
        while pending:
            if (folder := pending.pop()) in scanned:
                continue
            try:
                listing, result = self._listings.of(folder), self._scanned.get(folder)
                if not result or result.listing is not listing:
                    result = self._look_through(folder, listing)
            except PermissionError:  # a command must not get at protected files by making their folder unlistable
                names = (Path(folder, name) for name in PROTECTED_NAMES)
                found |= dict.fromkeys(filter(os.path.lexists, names), "protected")
                found[Path(folder)] = "read-only"
            except OSError:
                continue
            else:
                scanned[folder] = result
                pending += result.folders
                found |= result.found
        self._scanned = scanned
        if (ignores := {path: stamp(path) for path in found if path.name in IGNORE_FILES}) != self._ignore_files:
            self._ignore_files, self._scanned = ignores, {}
            rules.read_ignore_files()
            return self.scan(tops)
        return found

    def _look_through(self, folder: str, listing: Listing) -> _ScannedFolder:
        anyio.from_thread.check_cancelled()
        all_names = _folded(folder + listing.text)
        fragments = [fragment for fragment in self._fragments if fragment in all_names]
        inner, found, special = [], {}, set(listing.special)
        for name in listing.names() if fragments else [*listing.folders, *special]:
            path, is_folder = os.path.join(folder, name), name in listing.folders
            is_telling = any(map(_folded(f"{path}/").__contains__, fragments))
            kind = self._kind(path, is_folder) if is_telling else None
            if is_folder and name in _DEPENDENCY_FOLDERS:
                if not kind and any(f"{name}/" in text for text in self._rules.texts):
                    self._only_for_rules.add(f"{path}/")
                    inner.append(path)
                kind = kind or "dependencies"
            elif is_folder and kind != "hidden" and name.split(HELD_SUFFIX)[0] != ".git":
                inner.append(path)
            elif not kind and name in special and Path(path).is_socket():
                kind = "socket"
            if kind:
                found[Path(path)] = kind
        is_all_hidden = found and list(found.values()).count("hidden") == len(listing.names())
        if is_all_hidden and self._rules.judge(unused := Path(folder, os.urandom(8).hex())) == "hidden":
            found[unused] = "any name"
        return _ScannedFolder(listing, inner, found)

    def _kind(self, path: str, is_folder: bool) -> FindKind | None:
        if (ruled := self._rules.judge(Path(path))) == "hidden" or path.startswith(tuple(self._only_for_rules)):
            return ruled
        if secrets.is_protected(PurePath(os.path.basename(path))):
            return "protected"
        # A folder named .env is a virtual environment.
        return "secret" if not is_folder and secrets.is_secret(path) else ruled


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()
