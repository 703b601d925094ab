"""Which paths are ordinary project files, and what is special about the others."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath

from acp_agent.git.repository import repository_root
from acp_agent.shortening import short_hash
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.secrets import PROTECTED_NAMES, is_protected, is_secret

OUTSIDE = "is outside the project"
SECRET = "may hold secrets"
PROTECTED = "controls what git, the editor or the agent runs"
PRIVATE = "belongs to the agent's own settings and data"
SCRATCH_SECONDS = 7 * 24 * 3600

# One installed package, or a language's standard library.
_LIBRARY = re.compile(
    r".*/(?:(?:site|dist)-packages/[^/]+|node_modules/(?:@[^/]+/)?[^/]+|registry/src/[^/]+/[^/]+|gems/[^/]+"
    r"|pkg/mod/[^@]+@[^/]+|\.pub-cache/hosted/[^/]+/[^/]+|\.nuget/packages/[^/]+)(?=/)"
    r"|.*/(?:lib/python[\d.]+|lib/rustlib|usr/include)(?=/)"
)


def scratch_folder(data_dir: Path, project: Path) -> Path:
    """The same for every session of a project, since the system prompt names it."""
    return real_path(data_dir) / "scratch" / short_hash(str(project), 8)


def make_scratch_folder(folder: Path) -> None:
    """Also removes those of projects that were not worked on for a week. Raises OSError."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.utime(folder)
    for other in folder.parent.iterdir():
        if other.lstat().st_mtime < time.time() - SCRATCH_SECONDS:
            shutil.rmtree(other, ignore_errors=True)


def is_lifted_by(risk: str, subject: str) -> bool:
    """An allow rule covers a secret or a protected file only if its subject names it. A wildcard is not enough."""
    if risk == PRIVATE:
        return "*" not in subject and os.path.isfile(os.path.expanduser(subject))
    if risk == PROTECTED:
        return is_protected(PurePath(subject))
    return risk != SECRET or is_secret(subject)


class PathClassifier:
    """Each `*_risk` method takes a path and its real path, and returns the reason to ask about it, or None."""

    def __init__(self, roots: Roots, readable: Callable[[], Sequence[Path]], private: Sequence[Path]) -> None:
        self.roots = roots
        self._readable = readable
        self._private = [real_path(folder) for folder in private]
        self._real_roots = [real_path(root) for root in roots.all]
        # A project may itself be kept in one of the private folders.
        self._nested = [root for root in self._real_roots if not set(self._private).isdisjoint(root.parents)]

    def listing_risk(self, path: Path, real: Path) -> str | None:
        if path.is_relative_to("/proc"):  # its links lead elsewhere for each process
            return OUTSIDE
        risk = PRIVATE if self.is_private(real) else None if _is_in(real, self._real_roots) else OUTSIDE
        return risk if risk and not (self.roots.is_scratch(real) or self._is_readable(real)) else None

    def reading_risk(self, path: Path, real: Path) -> str | None:
        return SECRET if is_secret(path) or is_secret(real) else self.listing_risk(path, real)

    def writing_risk(self, path: Path, real: Path) -> str | None:
        if is_secret(path) or is_secret(real):
            return SECRET
        if self.is_private(real):
            return PRIVATE
        if self._is_protected(path, real):
            return PROTECTED
        is_inside = _is_in(real, self._real_roots) or self.roots.is_in_private_tmp(real) or self.roots.is_scratch(real)
        return None if is_inside and not path.is_relative_to("/proc") else OUTSIDE

    def is_all_project(self, real: Path) -> bool:
        """Whether everything below this folder is the project's."""
        has_private = self.is_private(real) or any(folder.is_relative_to(real) for folder in self._private)
        return _is_in(real, self._real_roots) and not has_private

    def is_private(self, real: Path) -> bool:
        return _is_in(real, self._private) and not (self.roots.is_scratch(real) or _is_in(real, self._nested))

    def library_folder(self, path: Path) -> Path | None:
        """The folder that "always" would open for reading this outside path. None if it may hold personal files."""
        real, home = real_path(path), real_path(Path(os.path.expanduser("~")))
        folder = real if os.path.isdir(real) else real.parent
        if found := _LIBRARY.match(f"{folder.as_posix()}/"):
            folder = Path(found[0])
        elif path.is_relative_to("/proc") or _is_in(folder, map(Path, ("/etc", "/dev", "/sys"))):
            return None
        else:
            top = repository_root(folder)
            folder = top if top and not home.is_relative_to(top) else folder
            below_home = folder.relative_to(home).parts if folder.is_relative_to(home) else None
            if below_home is not None and not top and len(below_home) < 2:  # such as ~/Documents
                return None
            if below_home and (below_home[0].startswith(".") or below_home[0] in ("Library", "AppData")):
                return None
        is_too_wide = any(each.is_relative_to(folder) for each in (home, *self._real_roots, *self._private))
        return None if is_too_wide or len(folder.parts) < 3 or is_secret(folder) else folder

    def _is_readable(self, real: Path) -> bool:
        # A repository must not open up the whole disk by making its skill folder a link.
        holders = (folder for folder in self._readable() if real.is_relative_to(real_path(folder)))
        return any(self.roots.contains(each) or not any(map(self.roots.contains, each.parents)) for each in holders)

    def _is_protected(self, path: Path, real: Path) -> bool:
        # Only the part below a root counts, since a worktree may itself be kept in such a folder.
        roots = {*self.roots.all, *self._real_roots}
        for name in (path, real):
            below = [name.relative_to(root) for root in roots if name.is_relative_to(root)]
            if is_protected(min(below, key=lambda relative: len(relative.parts), default=name)):
                return True
        links = (root / name for root in self.roots.all for name in PROTECTED_NAMES)
        return any(link.is_symlink() and real.is_relative_to(real_path(link)) for link in links)


def _is_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
