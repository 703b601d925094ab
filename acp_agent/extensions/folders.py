"""Where the user and the project keep their own files, and how those are found and read.

A cloned repository can hold a link to anything, and what is read here goes to the model unasked. So a project's
file is read only if its real path is in the project, is not a likely secret, and is not denied by a rule.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from acp_agent.git.repository import project_folders, project_root
from acp_agent.workspace.files.disk import open_regular
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.secrets import is_secret
from acp_agent.workspace.text.charsets import decode

MAX_FILES = 500  # in one place
MAX_FOLDERS = 2000
MAX_DEPTH = 8
_READ_BYTES = 1024 * 1024

_MARKDOWN = r"(?!readme\.md$).*\.mdc?"
_COMMENT_KEY = r"//|\$comment|_(?![A-Z])"  # plain JSON has no comments, so people repeat keys that start like this
_JSON_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'


class Unused(str):
    """A problem that needs no fixing: something is left out on purpose. The user is told only the first time."""


class UnusableFile(Exception):
    """The message completes the sentence "Skipped FILE: ..."."""

    def notice(self, path: Path) -> str:
        return f"Skipped {path}: {self}."


@contextmanager
def skipping(path: Path, problems: list[str]) -> Iterator[None]:
    """Leaves the block if the file or folder cannot be used, and notes why."""
    try:
        yield
    except UnusableFile as error:
        problems.append(error.notice(path))
    except OSError as error:
        problems.append(f"Skipped {path}: it cannot be read ({error.strerror}).")


class ExtensionPath(NamedTuple):
    folder: Path
    project: Path | None = None  # what links may not leave; None in the user's own folders
    trusted: bool = False
    is_denied: Callable[[Path], bool] = lambda _: False

    def check(self, path: Path, *, is_import: bool = False) -> None:
        """Raise unless a file of this place may lead to where this path does."""
        real = real_path(path)
        if self.is_denied(path) or self.is_denied(real):
            raise UnusableFile("a permission rule denies reading it")
        if self.project is None:
            return
        project = real_path(self.project)
        if is_secret(real) or (real.is_relative_to(project) and ".git" in real.relative_to(project).parts):
            raise UnusableFile("it leads to a file that may hold secrets")
        if is_import and not real.is_relative_to(project):
            raise UnusableFile("it is imported from outside the project")
        if not self.trusted and not real.is_relative_to(project):
            raise UnusableFile("it links outside the project. To allow that, run `acp-agent trust`")

    def read(self, path: Path) -> str:
        """The file's first megabyte, with LF endings."""
        self.check(path)
        try:
            with open_regular(path) as file:
                data = file.read(_READ_BYTES)
        except OSError as error:
            raise UnusableFile(f"it cannot be read ({error.strerror or error})") from error
        if (decoded := decode(data, is_cut=len(data) == _READ_BYTES)) is None:
            raise UnusableFile("it is not text")
        return decoded.text.replace("\r\n", "\n").replace("\r", "\n")

    def read_whole(self, path: Path, max_bytes: int = _READ_BYTES) -> str:
        text = self.read(path)
        if len(text.encode()) > max_bytes or os.path.getsize(path) > _READ_BYTES:
            raise UnusableFile(f"it is larger than {max_bytes // 1024} KB")
        return text


@dataclass(frozen=True)
class ExtensionFolders:
    cwd: Path
    config_dir: Path
    _: KW_ONLY
    home: Path | None = None
    environ: Mapping[str, str] = field(default_factory=dict)  # it may move other agents' folders
    trusted: bool = False
    is_denied: Callable[[Path], bool] = lambda _: False

    @cached_property
    def root(self) -> Path:
        return project_root(self.cwd, self.home)

    @cached_property
    def project_folders(self) -> list[Path]:
        return project_folders(self.cwd, self.home)

    def in_project(self, *names: str) -> list[ExtensionPath]:
        """The folders of these names, nearest to the cwd first."""
        project = None if self.root == self.home else self.root
        return [self.place(folder / name, project) for folder in self.project_folders for name in names]

    def in_config(self, name: str) -> ExtensionPath:
        return ExtensionPath(self.config_dir / name)  # the policy denies this folder to tools, but it is ours to read

    def in_home(self, *names: str) -> list[ExtensionPath]:
        return [self.place(self.home / name, None) for name in names] if self.home else []

    def place(self, folder: Path, project: Path | None) -> ExtensionPath:
        return ExtensionPath(folder, project, self.trusted, self.is_denied)


def files_in(places: list[ExtensionPath], problems: list[str], only: str = "") -> Iterator[tuple[ExtensionPath, Path]]:
    """The Markdown files. With `only`, those of that name, and the rest of such a file's folder is not searched."""
    seen: set[Path] = set()  # `.claude/skills` is often a link to `.agents/skills`

    def walk(place: ExtensionPath, folder: Path, depth: int) -> Iterator[Path]:
        if not os.path.isdir(folder) or (real := real_path(folder)) in seen or len(seen) >= MAX_FOLDERS:
            return
        with skipping(folder, problems):
            if depth > MAX_DEPTH:
                raise UnusableFile(f"it is more than {MAX_DEPTH} folders deep")
            place.check(folder)
            names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
            seen.add(real)
            files = [folder / name for name in names if re.fullmatch(re.escape(only) or _MARKDOWN, name.lower())]
            yield from files
            if not (files and only and depth):
                for name in names:
                    yield from walk(place, folder / name, depth + 1)

    for place in places:
        paths = list(islice(walk(place, place.folder, 0), MAX_FILES + 1))
        if len(paths) > MAX_FILES or (paths and len(seen) >= MAX_FOLDERS):
            problems.append(f"{place.folder} holds too much: only its first {len(paths[:MAX_FILES])} files are used.")
        yield from ((place, path) for path in paths[:MAX_FILES])


def read_json_object(path: Path, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """As editors write it, with comments and trailing commas. Empty if there is no such file. Raises UnusableFile.

    The json5 package is too slow for a file that is read before the first prompt: it takes 30 ms for each KB.
    """
    text = ExtensionPath(path.parent).read_whole(path) if os.path.lexists(path) else ""
    # Strings match first and are kept, so that the `//` of a URL is not taken for a comment.
    text = re.sub(rf"(?s){_JSON_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", lambda m: m[1] or "\n" * m[0].count("\n"), text)
    text = re.sub(rf"{_JSON_STRING}|,(?=\s*[]}}])", r"\1", text)
    try:
        content = json.loads(text.rstrip() or "{}", object_pairs_hook=_without_duplicates, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        raise UnusableFile(f"it is not valid JSON ({error})") from error
    if not isinstance(content, dict):
        raise UnusableFile("it must hold a JSON object")
    return content


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The last of two equal keys would win, and what stands under the first would vanish."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and table[key] != value and not re.match(_COMMENT_KEY, key):
            raise ValueError(f'the key "{key}" appears twice')
        table[key] = value
    return table
