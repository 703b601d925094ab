"""Where the user and the project keep their own files, and how those are read.

A cloned repository can hold a link to anything, and what is read here goes to the model unasked.
So a project's file is read only if its real path is in the project and is no secret.
"""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path

from acp_agent.workspace.files.disk import open_regular
from acp_agent.workspace.repository import project_root
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.secrets import is_secret
from acp_agent.workspace.text.charsets import detect

_READ_BYTES = 1024 * 1024


class UnusableFile(Exception):
    """The message completes the sentence "Skipped FILE: ..."."""

    def notice(self, path: Path) -> str:
        return f"Skipped {path}: {self}."


@dataclass(frozen=True, slots=True)
class Excerpt:
    text: str  # with LF endings
    is_cut: bool


@dataclass(frozen=True, slots=True)
class ExtensionPath:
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

    def read(self, path: Path, most_bytes: int) -> Excerpt:
        self.check(path)
        try:
            with open_regular(path) as file:
                data = file.read(_READ_BYTES)
                has_more = bool(file.read(1))
        except OSError as error:
            raise UnusableFile(f"it cannot be read ({error.strerror or error})") from error
        charset = detect(data)
        if charset is None:
            raise UnusableFile("it is not text")
        utf8 = charset.decode(data).replace("\r\n", "\n").replace("\r", "\n").encode(errors="replace")
        return Excerpt(utf8[:most_bytes].decode(errors="ignore"), has_more or len(utf8) > most_bytes)

    def read_whole(self, path: Path, most_bytes: int) -> str:
        excerpt = self.read(path, most_bytes)
        if excerpt.is_cut:
            raise UnusableFile(f"it is larger than {most_bytes // 1024} KB")
        return excerpt.text


@dataclass(frozen=True)
class ExtensionFolders:
    cwd: Path
    config_dir: Path
    _: KW_ONLY
    home: Path | None = None
    trusted: bool = False

    @cached_property
    def root(self) -> Path:
        return project_root(self.cwd, self.home)

    def project_folders(self) -> list[Path]:
        """From the cwd up to the root."""
        return [folder for folder in (self.cwd, *self.cwd.parents) if folder.is_relative_to(self.root)]

    def in_project(self, *names: str) -> list[ExtensionPath]:
        """The folders of these names, nearest to the cwd first."""
        project = None if self.root == self.home else self.root
        return [
            ExtensionPath(folder / name, project, self.trusted) for folder in self.project_folders() for name in names
        ]

    def in_home(self, *names: str) -> list[ExtensionPath]:
        return [ExtensionPath(self.home / name) for name in names] if self.home else []
