"""What git knows: which files it ignores, which it holds already, and where its refs are. Everything here blocks.

A snapshot borrows the contents that a repository holds byte for byte, and so need not copy them. A command may run
`git gc` or remove the repository, so our own folder first gets hard links to the objects, and a copy of the index that
says which is which. A borrowed content is copied to the store when its file changes: the journal never refers to one.
"""

import os
import re
import shutil
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from acp_agent.changes.journal import Fact, Head, Loss, Remark
from acp_agent.changes.record import FileStep
from acp_agent.changes.store import ContentStore
from acp_agent.git.repository import git_folders, repository_root
from acp_agent.git.runner import Git, GitError, nul_separated, object_sizes, read_objects
from acp_agent.shortening import short_hash
from acp_agent.workspace.files.disk import Stamp, stamp, temporary_name
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots

BORROWED = "git:"
_COPYING_SECONDS = 120.0
_STRICT = ("core.trustctime=true", "core.checkStat=default", "core.ignoreStat=false")
# A filter or an encoding may change a file's bytes and keep its size. Line endings and `ident` cannot.
_UNCONVERTED = ":(attr:!filter !working-tree-encoding)"
# With any other tag than H, git does not look at the file, or has several versions of it.
_PLAIN_ENTRY = re.compile(r"\0H ([^\0\r\n]+)(?=\0)")

MAX_REPOSITORIES = 50  # each costs three runs of git in a session
_MAX_NAMED_REFS = 20
_KINDS = {"heads": "branch", "tags": "tag"}
_OWN_FILES = ("HEAD", "logs/HEAD")
# Deleting any ref takes a lock in the git folder itself, which changes that folder's time.
_SHARED_FILES = ("", "refs/heads", "refs/tags", "logs/refs/stash", "reftable")

# A blob that stands for each of the files: "git:", the object format, the index's name, and the top.
# With it, the sizes of the objects of unchanged files, by name. If a file's size agrees, so do its bytes.
Loan = tuple[str, dict[str, bytes]]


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
            index = ours / f"index-{short_hash(str([top, stamp(own / 'index')]))}"
            if not index.exists():  # earlier loans refer to it, so it is never replaced
                os.replace(shutil.copy2(own / "index", ours / temporary_name()), index)  # git goes by its time too
            _link(own, ours, r"sharedindex\.\w+")
            for folder in (*shared.glob("objects/??"), *shared.glob("objects/pack")):
                _link(folder, ours / "objects" / folder.name, r"[0-9a-f]+|.*\.(pack|idx)")
            git = self.git(Path(top), index=index).without_filters().with_settings(*_STRICT)
            changed = pool.submit(git.records, "diff-files", "--name-only", "--ignore-submodules")
            names = _PLAIN_ENTRY.findall("\0" + os.fsdecode(git.run("ls-files", "-z", "-v", "--", _UNCONVERTED)))
            sizes = dict(zip(names, object_sizes(self.git(ours, ours, index), names, prefix=":0:"), strict=True))
            for name in changed.result():
                sizes.pop(name, None)
            return f"{BORROWED}{object_format}:{index.name}:{top}", sizes
        return "", {}

    def with_own_copies(self, steps: Sequence[FileStep]) -> list[FileStep]:
        """With what they replaced in the store. If that cannot be read from git, it has no copy."""
        borrowed = {step.real: step.before for step in steps if step.before and step.before.blob.startswith(BORROWED)}
        copies = {real: version._replace(blob="") for real, version in borrowed.items()}
        for blob in {version.blob for version in borrowed.values()}:
            _, object_format, index, top = blob.split(":", 3)
            reals = {f":0:{git_name(top, str(real))}": real for real, each in borrowed.items() if each.blob == blob}
            ours = self._objects(object_format)
            git = replace(self.git(ours, ours, ours / index), seconds=_COPYING_SECONDS)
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


class _RefState(NamedTuple):
    stamps: list[Stamp | None]
    head: Head
    refs: dict[str, str]  # the commit of each branch, tag and stash, by a name such as "tag v1"


class Heads:
    """Follows the HEAD and the refs of the user's repositories, which undo never moves."""

    def __init__(self, repositories: Repositories) -> None:
        self._git = repositories.git
        self._known: dict[Path, _RefState] = {}
        self._followed: dict[Path, _RefState] = {}  # as `moves` last saw them
        self._first_refs: dict[Path, set[str]] = {}  # as this prompt found them; its own are not missed

    def begin_prompt(self) -> None:
        self._first_refs = {}

    def head(self, top: Path) -> Head | None:
        """None if there is no repository."""
        return position.head if (position := self._position(top)) else None

    def commit_and_stashes(self, folder: Path) -> tuple[str, list[str]]:
        """The commit at HEAD and the stashes, in the folder's repository."""
        if (top := repository_root(folder, git_only=True)) and (now := self._position(top)):
            return now.head.commit, [commit for name, commit in now.refs.items() if name.startswith("stash")]
        return "", []

    def moves(self, tops: Sequence[Path], *, explain: bool) -> tuple[list[Fact], dict[Path, str]]:
        """What has happened since the last call, and the files that git itself replaced, with their old git ids."""
        earlier, facts, checked_out = self._followed, list[Fact](), dict[Path, str]()
        self._followed = {top: position for top in tops[:MAX_REPOSITORIES] if (position := self._position(top))}
        for top, new in self._followed.items():
            self._first_refs.setdefault(top, set(new.refs))
            if not explain or (old := earlier.get(top)) is None:
                continue
            where = "" if top == tops[0] else f" in `{top.relative_to(tops[0]) if tops[0] in top.parents else top}`"
            if new.head != old.head:
                move = f"A command moved HEAD{where} from {old.head} to {new.head}"
                facts += [Remark(f"{move}. That stays: commits and branches are not taken back."), new.head]
                checked_out |= self._checked_out(old, new.head)
            facts += self._deleted_refs(old, new, where)
        return facts, checked_out

    def _position(self, top: Path) -> _RefState | None:
        """Git is asked only when one of the files that place HEAD or a ref has changed."""
        own, shared = git_folders(top)
        stamps = [*(stamp(own / name) for name in _OWN_FILES), *(stamp(shared / name) for name in _SHARED_FILES)]
        if stamps[0] is None:
            return None
        if top not in self._known or self._known[top].stamps != stamps:
            git = self._git(top)
            head = Head(top, git.ask("symbolic-ref", "--short", "HEAD"), git.ask("rev-parse", "--verify", "HEAD"))
            self._known[top] = _RefState(stamps, head, self._read_refs(top))
        return self._known[top]

    def _checked_out(self, old: _RefState, new: Head) -> dict[Path, str]:
        """A new commit replaces no file."""
        with suppress(OSError), (git_folders(new.top)[0] / "logs/HEAD").open("rb") as log:
            log.seek(old.stamps[1][1] if old.stamps[1] else 0)  # the size that it had
            if (moves := log.readlines()) and all(b"\tcommit" in move for move in moves):
                return {}
        git = self._git(new.top)
        tree = old.head.commit or git.ask("hash-object", "-t", "tree", "--stdin")
        records = git.ask("diff-tree", "-z", "-r", "--no-renames", tree, new.commit).split("\0")[:-1]
        return {new.top / name: details.split()[2] for details, name in zip(records[::2], records[1::2], strict=True)}

    def _deleted_refs(self, old: _RefState, new: _RefState, where: str) -> Iterator[Fact]:
        top = new.head.top
        if gone := [name for name in old.refs if name not in new.refs and name in self._first_refs[top]]:
            names = [name if name.startswith("stash") else f"{name} (at {old.refs[name][:7]})" for name in gone]
            listed = ", ".join(names[:_MAX_NAMED_REFS]) + (" and others" if names[_MAX_NAMED_REFS:] else "")
            yield Remark(f"A command deleted {listed}{where}. That is not taken back.")
        if any(name.startswith("stash") for name in gone):  # after `git stash pop`, only the files hold that work
            yield Loss(top / ".git/refs/stash")

    def _read_refs(self, top: Path) -> dict[str, str]:
        refs, git = {}, self._git(top)
        for line in git.ask("show-ref").splitlines():
            commit, _, ref = line.partition(" refs/")
            folder, _, name = ref.partition("/")
            if folder in _KINDS:
                refs[f"{_KINDS[folder]} {name}"] = commit
            elif ref == "stash":
                stashes = git.ask("rev-list", "--walk-reflogs", "refs/stash").split()
                refs |= {f"stash {each[:7]}": each for each in stashes}
        return refs


def _link(theirs: Path, ours: Path, pattern: str) -> None:
    ours.mkdir(exist_ok=True)
    for name in filter(re.compile(pattern).fullmatch, os.listdir(theirs)):
        with suppress(FileExistsError, FileNotFoundError):
            os.link(f"{theirs}/{name}", f"{ours}/{name}")


def git_name(top: str, path: str) -> str:
    return path[len(top) :].lstrip(os.sep).replace(os.sep, "/")
