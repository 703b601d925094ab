"""What .gitignore leaves out, decided as ripgrep decides it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from acp_agent.workspace.globs import Glob

_TRAILING_SPACE = re.compile(r"(?<![\\\s])\s+$")


@dataclass(frozen=True, slots=True)
class _Rule:
    base: str  # the folder of its file, ending in a slash
    glob: Glob
    ignores: bool
    folders_only: bool


@dataclass(frozen=True, slots=True)
class Ignores:
    """The rules in force in one folder, strongest first."""

    in_repository: bool = False  # there, a nested repository starts afresh; elsewhere `.git` makes no boundary
    inherits: bool = True  # whether the folders above the searched one have a say
    _gitignores: tuple[_Rule, ...] = ()
    _excludes: tuple[_Rule, ...] = ()

    @classmethod
    def at(cls, folder: Path) -> Ignores:
        """For a search of this real path. One that is itself ignored was asked for by name, so it is searched."""
        lineage = [*reversed(folder.parents), folder]
        tops = [index for index, ancestor in enumerate(lineage) if os.path.exists(ancestor / ".git")]
        ignores = cls(in_repository=bool(tops))
        for ancestor in lineage[tops[-1] if tops else 0 :]:
            if ignores.covers(ancestor.as_posix(), is_folder=True):
                return cls(inherits=False).entering(folder.as_posix())
            ignores = ignores.entering(ancestor.as_posix())
        return ignores

    def entering(self, folder: str) -> Ignores:
        base = folder.rstrip("/") + "/"
        afresh = self.in_repository and os.path.exists(f"{base}.git")
        return replace(
            self,
            _gitignores=_read_rules(base, ".gitignore") + (() if afresh else self._gitignores),
            _excludes=_read_rules(base, ".git/info/exclude") + (() if afresh else self._excludes),
        )

    def covers(self, path: str, *, is_folder: bool) -> bool:
        if path.endswith("/.git"):
            return True
        for rule in self._gitignores + self._excludes:
            if (is_folder or not rule.folders_only) and rule.glob.matches(path[len(rule.base) :]):
                return rule.ignores
        return False


def _read_rules(base: str, name: str) -> tuple[_Rule, ...]:
    lines: list[str] = []
    if os.path.isfile(base + name):
        with suppress(OSError):
            lines = Path(base + name).read_text(encoding="utf-8-sig", errors="replace").split("\n")
    rules = []
    for line in reversed(lines):
        pattern = _TRAILING_SPACE.sub("", line).removeprefix("!")
        if pattern.strip() and not line.startswith("#"):
            rules.append(_Rule(base, Glob(pattern.removesuffix("/")), not line.startswith("!"), pattern.endswith("/")))
    return tuple(rules)


def walk_files(folder: Path) -> Iterator[str]:
    """The relative paths of the regular files that are not ignored. Links are not followed."""
    top = folder.as_posix().rstrip("/") + "/"
    pending = [("", Ignores.at(folder))]
    while pending:
        prefix, ignores = pending.pop()
        with suppress(OSError), os.scandir(top + prefix) as entries:
            for entry in entries:
                path = prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    if not ignores.covers(top + path, is_folder=True):
                        pending.append((f"{path}/", ignores.entering(top + path)))
                elif entry.is_file(follow_symlinks=False) and not ignores.covers(top + path, is_folder=False):
                    yield path
