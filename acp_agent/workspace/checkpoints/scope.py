"""Which files of a root are checkpointed. Everything here blocks."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from acp_agent.workspace.checkpoints.errors import CheckpointError, TooLarge
from acp_agent.workspace.checkpoints.git import Git, literal, private_git
from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.checkpoints.on_disk import real_location
from acp_agent.workspace.repository import exclude_file, repository_root
from acp_agent.workspace.roots import real_path


class Scope:
    def __init__(self, root: Path, store: ObjectStore, environ: Mapping[str, str]) -> None:
        self.root = root
        self.real = real_path(root)
        self._store = store
        self._environ = environ
        home = environ.get("HOME") or environ.get("USERPROFILE") or os.path.expanduser("~")
        if self.real == self.real.parent or real_path(Path(home)).is_relative_to(self.real):
            raise TooLarge("it is your home folder, or contains it")
        store.prepare()
        self._settings: list[str] = []
        self.top = self.real  # git's work tree
        self._users_git_dir = self._join_repository()
        self.prefix = "" if self.top == self.real else f"{self.name_of(self.real)}/"
        self.pathspecs = [literal(self.prefix)] if self.prefix else []
        data_dir = real_path(store.data_dir)
        if data_dir.is_relative_to(self.real):  # undo must never roll back the session store
            self.pathspecs = [literal(self.prefix), f":(exclude,literal){self.name_of(data_dir)}"]
        self.folder = store.indexes / hashlib.sha256(os.fsencode(f"{self.top}\0{self.real}")).hexdigest()[:32]

    def git(self, index: Path) -> Git:
        return private_git(self._environ, self._store.git_dir, self.top, index, *self._settings)

    def name_of(self, real: Path) -> str:
        return real.relative_to(self.top).as_posix()

    def path_of(self, name: str) -> Path:
        """As the editor knows it."""
        return self.root / name.removeprefix(self.prefix)

    def tracked_but_ignored(self) -> list[str]:
        """Files that the user added by force. The user's index is only read."""
        if self._users_git_dir:
            with suppress(CheckpointError):
                git = self.git(self._users_git_dir / "index")
                names = git.records("ls-files", "--cached", "--ignored", "--exclude-standard", "--", *self.pathspecs)
                return [name for name in names if real_location(self.top / name) == self.top / name]
        return []

    def _join_repository(self) -> Path | None:
        """Work from the top of the user's repository, so that the ignore rules above the root apply."""
        top = repository_root(self.real, git_only=True)
        if top is None:
            return None
        self.top = top
        no_index, git_dir = self._store.git_dir / "no-index", None
        with suppress(CheckpointError):
            found = self.git(no_index).run("rev-parse", "--resolve-git-dir", str(top / ".git"))
            git_dir = top / os.fsdecode(found).rstrip("\r\n")
            self._settings = [f"core.excludesFile={exclude_file(top)}"]
        if top != self.real:
            with suppress(CheckpointError):  # it fails unless the repository ignores the root itself
                self.git(no_index).run("check-ignore", "--no-index", "--quiet", f"./{self.name_of(self.real)}")
                self.top, self._settings, git_dir = self.real, [], None
        return git_dir
