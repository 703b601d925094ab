"""What git knows about the session's files: which it ignores, and which it holds already. Everything here blocks.

A snapshot borrows the contents that a repository holds byte for byte, and so need not copy them. A command may run
`git gc` or remove the repository, so our own folder first gets hard links to the objects, and a copy of the index that
says which is which. A borrowed content is copied to the store when its file changes: the journal never refers to one.
"""

import os
import re
import shutil
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from acp_agent.changes.record import FileStep
from acp_agent.changes.store import ContentStore
from acp_agent.git.repository import git_folders
from acp_agent.git.runner import Git, GitError, nul_separated, object_sizes, read_objects
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots

BORROWED = "git:"
_COPYING_SECONDS = 120.0
_STRICT = ("core.trustctime=true", "core.checkStat=default", "core.ignoreStat=false")
# A filter or an encoding may change a file's bytes and keep its size. Line endings and `ident` cannot.
_UNCONVERTED = ":(attr:!filter !working-tree-encoding)"
# With any other tag than H, git does not look at the file, or has several versions of it.
_PLAIN_ENTRY = re.compile(r"(?<![^\0])H ([^\0\r\n]+)\0")


class Loan(NamedTuple):
    blob: str  # it stands for each of the files: "git:", the object format, the index's name, and the top
    sizes: dict[str, bytes]  # of the objects of unchanged files, by name. If a file's size agrees, so do its bytes


class Repositories:
    """Paths are real, and strings, since there may be very many."""

    def __init__(self, store: ContentStore, session_folder: Path, environ: Mapping[str, str], roots: Roots) -> None:
        self._store = store
        self.session_folder = session_folder
        self._environ = {name: value for name, value in environ.items() if not name.startswith("GIT_")}
        self._roots = roots

    def git(self, top: Path, git_dir: Path | None = None, index: Path | None = None) -> Git:
        git_dir = git_dir or git_folders(top)[0]
        places = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(top), "GIT_INDEX_FILE": str(index or git_dir / "index")}
        return Git(self._program, top, self._environ | places).with_settings("core.longPaths=true")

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

        def is_tracked(path: str) -> bool:
            name = os.fsencode(git_name(top, path))
            places = (bisect_left(tracked, start) for start in (name, name + b"/"))
            return any((tracked[place] + b"/").startswith(name + b"/") for place in places if place < len(tracked))

        return {path for path in paths if not is_tracked(path)}

    def borrow(self, top: str) -> Loan:
        """It is empty where no link can be made, as between two disks."""
        own, shared = git_folders(Path(top))
        with suppress(GitError, OSError), ThreadPoolExecutor(1) as pool:
            object_format = self.git(Path(top)).run("rev-parse", "--show-object-format").decode().strip()
            ours = self._objects(object_format)
            index = shutil.copy2(own / "index", ours / f"index-{os.urandom(4).hex()}")  # git goes by its time too
            _link(own, ours, r"sharedindex\.\w+")
            for folder in (*shared.glob("objects/??"), *shared.glob("objects/pack")):
                _link(folder, ours / "objects" / folder.name, r"[0-9a-f]+|.*\.(pack|idx)")
            git = self.git(Path(top), index=index).without_filters().with_settings(*_STRICT)
            changed = pool.submit(git.records, "diff-files", "--name-only", "--ignore-submodules")
            names = _PLAIN_ENTRY.findall(os.fsdecode(git.run("ls-files", "-z", "-v", "--", _UNCONVERTED)))
            sizes = dict(zip(names, object_sizes(self.git(ours, ours, index), names, prefix=":0:"), strict=True))
            for name in changed.result():
                sizes.pop(name, None)
            return Loan(f"{BORROWED}{object_format}:{index.name}:{top}", sizes)
        return Loan("", {})

    def with_own_copies(self, steps: Sequence[FileStep]) -> list[FileStep]:
        """With what they replaced in the store. If that cannot be read from git, it has no copy."""
        borrowed = {step.real: step.before for step in steps if step.before and step.before.blob.startswith(BORROWED)}
        copies = {real: version._replace(blob="") for real, version in borrowed.items()}
        for blob in {version.blob for version in borrowed.values()}:
            _, object_format, index, top = blob.split(":", 3)
            reals = {f":0:{git_name(top, str(real))}": real for real, each in borrowed.items() if each.blob == blob}
            git = replace(self.git(ours := self._objects(object_format), ours, ours / index), seconds=_COPYING_SECONDS)
            with suppress(GitError):
                for name, data in read_objects(git, reals):
                    copies[reals[name]] = borrowed[reals[name]]._replace(blob=self._store.put(data))
        return [step._replace(before=copies.get(step.real, step.before)) for step in steps]

    @cached_property
    def _program(self) -> Path | None:
        return find_program("git", self._environ, self._roots)

    def _objects(self, object_format: str) -> Path:
        """A git folder of our own."""
        folder = self.session_folder / "borrowed" / object_format
        if not (folder / "HEAD").exists():  # written last
            self._store.make_folder(folder / "objects")
            (folder / "refs").mkdir(exist_ok=True)
            settings = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"
            (folder / "config").write_text(settings)
            (folder / "HEAD").write_text("ref: refs/heads/unused\n")
        return folder


def _link(theirs: Path, ours: Path, pattern: str) -> None:
    ours.mkdir(exist_ok=True)
    for name in filter(re.compile(pattern).fullmatch, os.listdir(theirs)):
        with suppress(FileExistsError, FileNotFoundError):
            os.link(f"{theirs}/{name}", f"{ours}/{name}")


def git_name(top: str, path: str) -> str:
    return path[len(top) :].lstrip(os.sep).replace(os.sep, "/")
