"""Guards the project's special files: hides secrets, protects settings and what undo lacks, and catches new settings.

A protected file that exists is mounted read-only. One that does not exist cannot be, since a mount would leave a
placeholder in the project. So the project is scanned again after a command. Nothing tells who made a file that has
appeared, and it may be the user's. So it stays where it is, and counts as unconfirmed until they answer for it.
"""

import json
import os
import shutil
import stat
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import TypeAlias

from acp_agent.workspace.files.disk import stamp, write_atomically
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.sandbox import git, linux
from acp_agent.workspace.sandbox.command import SandboxedCommand, SandboxRequest
from acp_agent.workspace.sandbox.home import without_credentials
from acp_agent.workspace.sandbox.hook_process import control_files
from acp_agent.workspace.sandbox.mounts import FileView, Mount
from acp_agent.workspace.sandbox.scanner import HELD_SUFFIX, FindKind, Scanner
from acp_agent.workspace.secrets import is_protected

# Its folder's inode, its name, and its target if it is a link. This survives an editor's save and a move of the folder.
_Identity: TypeAlias = tuple[int, str, str]

RUNNING = "running"  # in the storage folder, with a file for each command whose new files are not yet settled
_MAX_UNCOVERED = 64  # more are protected by their folders, since each mount takes time
_MAX_FOLLOWED = 256  # each takes a descriptor


class ProjectGuard:
    """Its methods block, and may be called from several threads."""

    def __init__(self, tops: Sequence[Path], scanner: Scanner, queries: git.GitQueries, storage: Path) -> None:
        self._tops = tops
        self._git = queries
        self._scanner = scanner
        self._lock = threading.RLock()
        self._storage = storage  # all sessions of the project share it
        self._found: dict[Path, FindKind] = {}  # before the last command
        self._known: set[_Identity] = set()
        self.git_data: set[Path] = set()
        self._accepted: set[Path] = set()
        self._generated: dict[Path, object] = {}  # secret-like files that a command made, with their stamps
        self._hidden: list[int] = []  # descriptors, so that moving a file's folder does not uncover it

    def accept(self, path: Path) -> None:
        """This file, and the folders that hold it, are being written with the user's consent."""
        self._accepted |= {path, *path.parents}

    def unconfirmed(self, add: Iterable[Path] = (), remove: Iterable[Path] = ()) -> list[Path]:
        """The protected files that a command may have made, and that the user has not answered for."""
        with self._lock:
            file = self._storage / "unconfirmed.json"
            before = set()
            with suppress(OSError, ValueError):
                before = set(map(Path, json.loads(file.read_bytes())))
            if (now := set(filter(os.path.lexists, {*before, *add})).difference(remove)) != before:
                with suppress(OSError):
                    write_atomically(file, json.dumps(list(map(str, now))).encode(), 0o600)
            return sorted(now)

    def restrict(
        self, command: SandboxedCommand, uncovered: Collection[Path], read: list[Path], write: list[Path], alone: bool
    ) -> list[Path]:
        """Add the project's limits to a command's view, and return what is hidden.

        It may `read` the granted paths even if they look like secrets, and `write` them even if they are protected.
        If it runs `alone`, whatever has appeared since the last command is the user's.
        """
        view, for_git, granted = command.view, command.request.writes_git, {*read, *write}
        with self._lock:
            self._found = self._scanner.scan([*self._tops, *filter(os.path.isdir, granted)])
            self.git_data = _git_data(self._found)
            if not command.request.only_reads:
                self._protect(view, write, for_git=for_git, alone=alone)
                self._protect_uncovered(view, uncovered, write)
            return self._hide(view, granted, for_git=for_git)

    def find_new(self, request: SandboxRequest) -> list[Path]:
        """The protected files that have appeared since a command started. `request` is that of the one that ran."""
        with self._lock:
            found, new = self._scanner.scan(self._tops), []
            self.git_data = self.git_data if self._found else _git_data(found)
            known_folders = {folder for folder, _, _ in self._known}
            for path in sorted(self._protected(found, for_git=request.writes_git)):
                if (identity := _identity(path)) in self._known:
                    continue
                self._known.add(identity)
                is_new_data = identity[0] not in known_folders and any(map(path.is_relative_to, self.git_data))
                is_expected = request.makes_repository and (path.name == ".git" or is_new_data)
                # Only a command that can write to git could make its own file look as if it had been checked out.
                is_hook_folder = request.git_outside and path.is_dir() and not is_protected(Path(path.name))
                may_be_old = request.checks_out or is_hook_folder or not request.writes_git
                is_checked_out = may_be_old and self._git.is_checked_out(path)
                if not (path in self._accepted or is_expected or is_checked_out):
                    new.append(path)
            # The next command needs what `cp .env.example .env` makes. Any other new secret may be the user's.
            for path in request.written if not request.background else ():
                if found.get(path) == "secret" and (path in self._generated or path not in self._found):
                    self._generated[path] = stamp(path)
            self.unconfirmed(add=new)
            return new

    def record_start(self, request: SandboxRequest) -> Path:
        """Write down the protected files that there are now. Delete that once the command's new ones are settled."""
        record = self._storage / RUNNING / os.urandom(4).hex()
        with self._lock, suppress(OSError):  # the disk may be full
            record.parent.mkdir(exist_ok=True)
            record.write_text(json.dumps([request.writes_git, list(self._known)]))
        return record

    def left_by_kill(self) -> list[Path]:
        """The protected files that have appeared since a command whose agent was killed. Call it before `restrict`."""
        new = set()
        for record in self._storage.glob(f"{RUNNING}/*"):
            with suppress(OSError, ValueError):
                writes_git, known = json.loads(record.read_bytes())
                self._known = set(map(tuple, known))
                new.update(self.find_new(SandboxRequest(writes_git=writes_git)))
            record.unlink(missing_ok=True)
        return sorted(new)

    def doubtful_for_git(self, view: FileView, places: Iterable[Path]) -> list[Path]:
        """The hooks, settings and steps that git might use in these places, and that a command may have written."""
        dependencies = [path for path, kind in self._found.items() if kind == "dependencies"]
        doubtful = {file for data in self.git_data for file in git.steps_with_programs(data)}
        for data in git.data_used_in([*places, *self._git.repositories_in(dependencies)]):
            mount = view.at(data)
            is_in_reach = self._in_project(data) or (mount and mount.kind == "private" and mount.source == mount.path)
            if is_in_reach and not any(map(data.is_relative_to, self.git_data)):
                doubtful.add(data)
        settings = self._protected({path: "protected" for path in self._found if path.name == ".git"}, for_git=True)
        return sorted(doubtful | settings.intersection(self.unconfirmed()))

    def discard(self, path: Path) -> Path:
        """Move a rejected file out of the project, and return where it is now. Raises OSError."""
        return Path(shutil.move(set_aside(path), self.new_folder("rejected") / path.name))

    def new_folder(self, purpose: str) -> Path:
        """For a file that must outlast the session. Raises OSError."""
        (folder := self._storage / purpose / os.urandom(4).hex()).mkdir(parents=True)
        return folder

    def close(self) -> None:
        with self._lock:
            linux.close_all(self._hidden)

    def _protect(self, view: FileView, write: list[Path], *, for_git: bool, alone: bool) -> None:
        protected = self._protected(self._found, for_git=for_git)
        self._known = set(map(_identity, protected)) | (set() if alone else self._known)
        if alone:
            self._accepted.clear()
        # A nested `.git` file may point at another project's repository, which stays read-only.
        for folder in filter(view.is_writable, self.git_data) if for_git else ():
            view.add(Mount(folder, "write"))  # as a mount point, it cannot be renamed
        protected = protected - self.git_data if for_git else protected | self.git_data
        ruled = {_target(path) for path, kind in self._found.items() if kind == "read-only"}
        for path in sorted(set(map(real_path, protected)) - set(write) | ruled):
            view.restrict(path, "protected")

    def _protect_uncovered(self, view: FileView, uncovered: Collection[Path], write: list[Path]) -> None:
        # pip checks out what it installs from git in the environment's `src`, where the checkpoints do not look.
        environments = (path for path in self._found if path.name in (".venv", "venv"))
        places = (place for path in environments for place in (path, path / "src"))
        checkouts = [each.parent for place in places for each in place.glob("*/.git")]
        uncovered = [*checkouts, *(path for path in uncovered if not (path.name == ".git" and path in self._found))]
        for path in _fewer(path for path in uncovered if not any(map(path.is_relative_to, write))):
            view.restrict(path, "uncovered")

    def _protected(self, found: Mapping[Path, FindKind], *, for_git: bool) -> set[Path]:
        """Those that exist. With `for_git`, also the single files in git's data that name programs."""
        paths = {path for path, kind in found.items() if kind == "protected"}
        for top in [path.parent for path in paths if path.name == ".git"]:
            paths.update(git.named_paths(top, git.data_folders(top)))
        if for_git:
            paths.update(file for folder in self.git_data for file in control_files(folder))
        return set(filter(os.path.lexists, paths))

    def _hide(self, view: FileView, granted: Collection[Path], *, for_git: bool) -> list[Path]:
        found = self._found
        self._generated = {path: then for path, then in self._generated.items() if stamp(path) == then}
        secrets = {_target(path) for path, kind in found.items() if kind == "secret" and path not in self._generated}
        secrets = set(filter(view.shows, secrets))
        secrets -= {file for files in self._git.tracked(secrets).values() for file in files}
        denied = {_target(path) for path, kind in found.items() if kind == "hidden"}
        if not for_git:  # hide the folder itself, or it could still be listed
            folders = {path.parent for path, kind in found.items() if kind == "any name"}.difference(self._tops)
            denied = folders | {path for path in denied if path.parent not in folders}
        hidden = {path for path in self._follow([*denied, *secrets]) if path in denied or path not in granted}
        for top, files in self._git.tracked(hidden - secrets).items():
            if for_git:  # or `git commit -a` would commit them as empty
                hidden -= denied & {part for file in files for part in (file, *file.parents)}
            elif view.shows(index := git.index_file(top)) and index.is_file():
                view.add(Mount(index, "protected", self._git.index_assuming_unchanged(top, files)))
        for path in sorted(hidden, key=str):
            view.restrict(path, "hidden")
        for config in {_target(data / "config") for data in self.git_data}.difference(granted):
            text = git.read_text(config)
            if (safe := without_credentials(text)) != text and view.shows(config) and not view.is_writable(config):
                view.add(Mount(config, "protected", content=os.fsencode(safe)))
        _hide_outside_sockets(view, found)
        return sorted(filter(self._in_project, hidden), key=str)

    def _follow(self, paths: Sequence[Path]) -> set[Path]:
        """These paths, and the present places of what was hidden before."""
        places = {}
        for descriptor in self._hidden:
            if (place := linux.path_of(descriptor)) not in places and os.path.lexists(place):
                places[place] = descriptor
            else:
                os.close(descriptor)
        self._hidden = list(places.values())
        for path in islice((path for path in paths if path not in places), _MAX_FOLLOWED - len(places)):
            with suppress(OSError):
                self._hidden.append(linux.open_path(path))
        return {*paths, *places}

    def _in_project(self, path: Path) -> bool:
        return any(path.parts[: len(top.parts)] == top.parts for top in self._tops)


def set_aside(path: Path) -> Path:
    """Rename a file to NAME.held, where it has no effect. Raises OSError."""
    names = (path.with_name(f"{path.name}{HELD_SUFFIX}{number or ''}") for number in count())
    if not os.access(path.parent, os.W_OK):
        path.parent.chmod(path.parent.stat().st_mode | stat.S_IWUSR)
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def _hide_outside_sockets(view: FileView, found: Mapping[Path, FindKind]) -> None:
    """A read-only mount would not stop a connection. A server may have given its socket a relative path."""
    outside = linux.socket_paths()
    names = set(map(os.path.basename, outside))
    sockets = [path for path, kind in found.items() if kind == "socket" and path.name in names]
    for path in (*sockets, *(Path(name) for name in outside if os.path.isabs(name))):
        if view.shows(path) and path.is_socket():
            view.restrict(real_path(path), "hidden")


def _target(found: Path) -> Path:
    """Its real path. The scan follows no link, so only the last part can be one."""
    return real_path(found) if os.path.islink(found) else found


def _git_data(found: Iterable[Path]) -> set[Path]:
    return {data for path in found if path.name == ".git" for data in git.data_folders(path.parent)}


def _fewer(paths: Iterable[Path]) -> list[Path]:
    """While there are too many, the deepest of the folders that hold a good share stands for all that is in it."""
    kept = {path.parts for path in paths}
    while len(kept) > _MAX_UNCOVERED:
        counts = Counter(parts[:depth] for parts in kept for depth in range(1, len(parts)))
        share = max(2, len(kept) // _MAX_UNCOVERED)
        folder = max((each for each in counts if counts[each] >= share), key=lambda each: (len(each), counts[each]))
        kept = {parts for parts in kept if parts[: len(folder)] != folder} | {folder}
    return sorted(Path(*parts) for parts in kept)


def _identity(path: Path) -> _Identity:
    try:
        return path.parent.stat().st_ino, path.name, os.readlink(path) if path.is_symlink() else ""
    except OSError:
        return 0, path.name, ""
