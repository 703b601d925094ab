"""The files that a project hides from AI tools with `.cursorignore` and its like, as one deny rule."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from acp_agent.permissions.rule_syntax import RuleMeaning
from acp_agent.permissions.rules import Rule
from acp_agent.workspace.files.disk import open_regular
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.secrets import IGNORE_FILES
from acp_agent.workspace.text.charsets import decode

_MAX_BYTES = 128 * 1024
_MAX_FOLDERS = 5000
_IGNORE_FILE = f"/({'|'.join(map(re.escape, IGNORE_FILES))})/"
# People list these to keep noise out of a model's context. No build or test would run without them.
_BUILD_FILES = {
    "node_modules", "vendor", "venv", ".venv", "__pycache__", ".pyc", ".git", ".cache", ".next", ".gradle", "build",
    "dist", "out", "target", "bin", "obj", "coverage", ".log", ".lock", "package-lock.json", "pnpm-lock.yaml",
    "yarn.lock", "uv.lock", "poetry.lock", "Cargo.lock", "go.sum",
}  # fmt: skip


class _IgnoreFile:
    """In .gitignore syntax. One that cannot be read hides its whole folder, and so does an empty `.aiexclude`."""

    def __init__(self, path: Path) -> None:
        from wcmatch import glob  # slow to import

        self.path, text = path, "*"
        with suppress(OSError), open_regular(path) as file:
            if len(data := file.read(_MAX_BYTES + 1)) <= _MAX_BYTES and (decoded := decode(data)):
                text = unicodedata.normalize("NFC", decoded.text).strip()
        text = text or ("*" if path.name == ".aiexclude" else "")
        lines = [line for line in map(str.strip, reversed(text.splitlines())) if re.match(r"[!/]*[^!/#]", line)]
        globs = (re.sub(r"/\*\*$", "/**/*", line.removeprefix("!")) for line in lines)
        globs = (re.sub(r"^\.?/", "", each) if "/" in each[:-1] else f"**/{each}" for each in globs)
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | glob.IGNORECASE
        self._lines = [(line, glob.compile(each, flags=flags)) for line, each in zip(lines, globs, strict=True)]
        # Most paths have a name that no line ends in, and one quick test tells.
        endings, _ = glob.translate([line.strip("!/").rpartition("/")[2] for line in lines], flags=flags, limit=0)
        self._names = re.compile("|".join(endings))

    def may_hide(self, name: str) -> bool:
        return bool(self._names.match(unicodedata.normalize("NFC", name)))

    def hiding_line(self, path: Path, is_folder: bool) -> str:
        """The last line that matches decides."""
        if not self.may_hide(path.name):
            return ""
        name = unicodedata.normalize("NFC", path.relative_to(self.path.parent).as_posix())
        name += "/" * (is_folder or os.path.isdir(path))
        line = next((line for line, matcher in self._lines if matcher.match(name)), "")
        return "" if line.startswith("!") else line


class IgnoreRule(Rule):
    """A folder is looked at when a path in it is first judged, so that opening a session costs nothing."""

    def __init__(self, roots: Roots) -> None:
        super().__init__("", RuleMeaning("read", "**"), roots, allows=False)
        self.forget()

    def forget(self) -> None:
        self._files_for, self._folder_hiders = cache(self._read_files), cache(self._hiders)
        self._is_below = cache(self._search)

    def is_in_use(self) -> bool:
        return any(map(self._files_for, self._bases)) or self._is_below()

    def matches_path(self, path: Path, real: Path, *, for_command: bool = False) -> bool:
        lines = (line for name in {Path(os.path.normpath(path)), real} for _, line in self._hiders(name))
        return any(not (for_command and line.strip("/*") in _BUILD_FILES) for line in lines)

    def suspects(self, folder: Path, names: Collection[str]) -> Iterable[str]:
        if self._folder_hiders(folder, True):
            return names
        return (name for file in self._files_for(folder) for name in filter(file.may_hide, names))

    def text_for(self, path: Path) -> str:
        return next((f"{line} in {self._roots.display(file)}" for file, line in self._hiders(path)), "an ignore file")

    def _hiders(self, path: Path, is_folder: bool = False) -> list[tuple[Path, str]]:
        """The files that hide the path or a folder above it, each with its line."""
        if not (files := self._files_for(path.parent)):
            return []
        own = [(file.path, line) for file in files if (line := file.hiding_line(path, is_folder))]
        return self._folder_hiders(path.parent, True) + own

    def _read_files(self, folder: Path) -> list[_IgnoreFile]:
        """Those of the folder, and of the project's folders above it."""
        if not any(map(folder.is_relative_to, self._bases)):
            return []
        above = self._files_for(folder.parent) if folder != folder.parent else []
        return above + [_IgnoreFile(folder / name) for name in IGNORE_FILES if os.path.isfile(f"{folder}/{name}")]

    def _search(self) -> bool:
        """Whether a subfolder has an ignore file. Without any, commands need not be checked against this rule."""
        folders = islice(self._roots.listings.below(self._roots.all, _BUILD_FILES), _MAX_FOLDERS)
        return any(re.search(_IGNORE_FILE, listing.text) for _, listing in folders)
