"""Where the user and the project keep their own files, and how those are read.

A cloned repository can hold a link to anything, and what is read here goes to the model unasked.
So a project's file is read only if its real path is in the project and is no secret.
"""

import codecs
import os
import stat
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path

from acp_agent.workspace.roots import real_path
from acp_agent.workspace.secrets import is_secret

_REPOSITORY_MARKS = (".git", ".hg", ".jj")
_BOMS = ((b"\xff\xfe\0\0", "utf-32"), (b"\0\0\xfe\xff", "utf-32"), (b"\xff\xfe", "utf-16"), (b"\xfe\xff", "utf-16"))


class UnusableFile(Exception):
    """The message completes the sentence "Skipped FILE: ..."."""

    def notice(self, path: Path) -> str:
        return f"Skipped {path}: {self}."


@dataclass(frozen=True, slots=True)
class Document:
    text: str  # with LF endings
    is_cut: bool


@dataclass(frozen=True, slots=True)
class Place:
    folder: Path
    project: Path | None = None  # what links may not leave; None in the user's own folders
    trusted: bool = False

    def check(self, path: Path) -> None:
        """Raise unless the path leads somewhere that a file of this place may."""
        if self.project is None:
            return
        real, project = real_path(path), real_path(self.project)
        if is_secret(real) or (real.is_relative_to(project) and ".git" in real.relative_to(project).parts):
            raise UnusableFile("it leads to a file that may hold secrets")
        if not self.trusted and not real.is_relative_to(project):
            raise UnusableFile("it links outside the project. To allow that, run `acp-agent trust`")

    def read(self, path: Path, most_bytes: int) -> Document:
        self.check(path)
        try:
            if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would never return
                raise UnusableFile("it is not a regular file")
            with path.open("rb") as file:
                data = file.read(most_bytes + 1)
        except OSError as error:
            raise UnusableFile(f"it cannot be read ({error.strerror})") from error
        is_cut = len(data) > most_bytes
        return Document(_decode(data[:most_bytes], is_cut), is_cut)

    def read_whole(self, path: Path, most_bytes: int) -> str:
        document = self.read(path, most_bytes)
        if document.is_cut:
            raise UnusableFile(f"it is larger than {most_bytes // 1024} KB")
        return document.text


@dataclass(frozen=True)
class Places:
    cwd: Path
    config_dir: Path
    _: KW_ONLY
    home: Path | None = None
    trusted: bool = False

    @cached_property
    def root(self) -> Path:
        """The repository that holds the cwd, else the cwd. A repository of dotfiles does not count."""
        for folder in (self.cwd, *self.cwd.parents):
            if folder == self.home:
                break
            if any(os.path.lexists(folder / mark) for mark in _REPOSITORY_MARKS):
                return folder
        return self.cwd

    def project_folders(self) -> list[Path]:
        """From the cwd up to the root."""
        return [folder for folder in (self.cwd, *self.cwd.parents) if folder.is_relative_to(self.root)]

    def in_project(self, *names: str) -> list[Place]:
        """The folders of these names, nearest to the cwd first."""
        project = None if self.root == self.home else self.root
        return [Place(folder / name, project, self.trusted) for folder in self.project_folders() for name in names]

    def in_home(self, *names: str) -> list[Place]:
        return [Place(self.home / name) for name in names] if self.home else []


def _decode(data: bytes, is_cut: bool) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8-sig")
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=not is_cut)
    except UnicodeError:
        text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise UnusableFile("it is not text")
    return text.replace("\r\n", "\n").replace("\r", "\n")
