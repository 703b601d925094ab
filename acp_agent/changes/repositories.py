"""What git knows about the session's files: which it ignores, and which it holds already. Everything here blocks.

A snapshot borrows the contents that a repository holds byte for byte, and so need not copy them. A command may run
`git gc` or remove the repository, so the objects are first given hard links in our own folder. A borrowed content is
copied to the store when its file changes, and the journal never refers to one.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from acp_agent.changes.record import FileStep
from acp_agent.changes.store import ContentStore
from acp_agent.git.repository import git_folders
from acp_agent.git.runner import Git, GitError, nul_separated, object_sizes, read_objects
from acp_agent.workspace.files.disk import stamp
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots

BORROWED = "git:"  # and the object's id
_FORMATS = {40: "sha1", 64: "sha256"}  # by the length of an id
_COPYING_SECONDS = 120.0
_STRICT = ("core.trustctime=true", "core.checkStat=default", "core.ignoreStat=false")
# A filter or an encoding may change a file's bytes and keep its size. Line endings and `ident` cannot.
_UNCONVERTED = ":(attr:!filter !working-tree-encoding)"
# With any other tag than H, git does not look at the file, or has several versions of it.
_PLAIN_ENTRY = re.compile(r"\0H 100... ([0-9a-f]+) 0\t([^\0]+)")

Loan: TypeAlias = dict[str, tuple[str, bytes]]  # the git id and size of each unchanged file, by its name


class Repositories:
    """Paths are real, and strings, since there may be very many."""

    def __init__(self, store: ContentStore, session_folder: Path, environ: Mapping[str, str], roots: Roots) -> None:
        self._store = store
        self.session_folder = session_folder
        self._environ = environ
        self._roots = roots

    def git(self, top: Path, git_dir: Path | None = None) -> Git:
        env = {name: value for name, value in self._environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_DIR": str(git_dir or git_folders(top)[0]), "GIT_WORK_TREE": str(top)}
        return Git(self._program, top, env).with_settings("core.longPaths=true")

    def ignored(self, top: str, paths: Collection[str]) -> set[str]:
        """Those that an ignore rule matches, tracked or not. `top` need not be a repository."""
        names = {f"./{git_name(top, path)}": path for path in paths}
        with suppress(GitError, OSError):
            git = self.git(Path(top), None if os.path.lexists(f"{top}/.git") else self._objects("sha1"))
            done = git.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=nul_separated(names))
            return {names[name] for name in os.fsdecode(done.stdout).split("\0") if name in names}
        return set()

    def untracked(self, top: str, paths: Collection[str]) -> set[str]:
        """The files that the repository does not track, and the folders in which it tracks nothing."""
        tracked: list[bytes] = []
        if paths and os.path.lexists(f"{top}/.git"):
            with suppress(GitError):
                tracked = self.git(Path(top)).run("ls-files", "-z").split(b"\0")[:-1]

        def first_from(name: bytes) -> bytes:
            return tracked[place] if (place := bisect_left(tracked, name)) < len(tracked) else b""

        names = ((path, os.fsencode(git_name(top, path))) for path in paths)
        return {
            path
            for path, name in names
            if first_from(name) != name and not first_from(name + b"/").startswith(name + b"/")
        }

    def borrow(self, top: str) -> Loan:
        """A blob holds its file's bytes if their sizes agree."""
        own, shared = git_folders(Path(top))
        with suppress(GitError, OSError), ThreadPoolExecutor(1) as pool:
            index, git = stamp(own / "index"), self.git(Path(top)).without_filters().with_settings(*_STRICT)
            changed = pool.submit(git.records, "diff-files", "--name-only", "--ignore-submodules")
            listing = os.fsdecode(git.run("ls-files", "-z", "--stage", "-v", "--", _UNCONVERTED))
            if not (entries := _PLAIN_ENTRY.findall(f"\0{listing}")):
                return {}
            ids, names = zip(*entries, strict=True)
            ours = self._objects(_FORMATS[len(ids[0])])
            _link_objects(shared / "objects", ours / "objects", set(ids))
            held = dict(zip(names, zip(ids, object_sizes(self.git(ours, ours), ids), strict=True), strict=True))
            for name in changed.result():
                held.pop(name, None)
            return held if stamp(own / "index") == index else {}
        return {}

    def with_own_copies(self, steps: Sequence[FileStep]) -> list[FileStep]:
        """With what they replaced in the store. If that cannot be read from git, it has no copy."""
        befores = [step.before for step in steps]
        blobs = {old.blob for old in befores if old and old.blob.startswith(BORROWED)}
        stored = dict.fromkeys(blobs, "")
        for length, name in _FORMATS.items():
            if ids := [blob.removeprefix(BORROWED) for blob in blobs if len(blob) == len(BORROWED) + length]:
                with suppress(GitError):
                    git = replace(self.git(ours := self._objects(name), ours), seconds=_COPYING_SECONDS)
                    for object_id, data in read_objects(git, ids):
                        stored[BORROWED + object_id] = self._store.put(data)
        olds = (old and old._replace(blob=stored.get(old.blob, old.blob)) for old in befores)
        return [step._replace(before=old) for step, old in zip(steps, olds, strict=True)]

    @cached_property
    def _program(self) -> Path | None:
        return find_program("git", self._environ, self._roots)

    def _objects(self, object_format: str) -> Path:
        """A git folder of our own."""
        folder = self.session_folder / "borrowed" / object_format
        if not (folder / "HEAD").exists():  # written last
            self._store.make_folder(folder / "objects/pack")
            (folder / "refs").mkdir(exist_ok=True)
            settings = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"
            (folder / "config").write_text(settings)
            (folder / "HEAD").write_text("ref: refs/heads/unused\n")
        return folder


def _link_objects(theirs: Path, ours: Path, ids: Collection[str]) -> None:
    """Raises OSError where no link can be made, as between two disks. The files are then copied instead."""
    for folder in os.listdir(theirs):
        names: list[str] = []
        if folder == "pack":
            names = [name for name in os.listdir(theirs / folder) if name.endswith((".pack", ".idx"))]
        elif len(folder) == 2:
            names = [name for name in os.listdir(theirs / folder) if folder + name in ids]
        if names:
            (ours / folder).mkdir(exist_ok=True)
        for name in names:
            with suppress(FileExistsError, FileNotFoundError):
                os.link(f"{theirs}/{folder}/{name}", f"{ours}/{folder}/{name}")


def git_name(top: str, path: str) -> str:
    return path[len(top) :].lstrip(os.sep).replace(os.sep, "/")
