"""Tells the model when the sandbox got in a command's way, and what to ask for.

Words such as "permission denied" prove nothing, so a note needs a path that the command's view really hides or
protects. A note is only a hint: it never grants anything, asks anything or runs anything again.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from acp_agent.notices import GivenNotices
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.sandbox.command import SandboxedCommand
from acp_agent.workspace.sandbox.layout import Layout
from acp_agent.workspace.sandbox.linux import listening_ports

MAX_NAMED = 8
_MAX_PATHS = 200
_MAX_NOTES = 4
_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_NOT_WRITABLE = re.compile(r"read-only file ?system|resource busy|EROFS|EBUSY|could not write config", re.IGNORECASE)
_NOT_PERMITTED = re.compile(r"permission denied|EACCES", re.IGNORECASE)
_MAKES_FOLDER = re.compile(r"mkdir|makedirs|creat\w* .*(?:directory|folder)", re.IGNORECASE)
_NOT_FOUND = re.compile(r"no such file|not found|ENOENT|cannot find|can't (?:open|cd)|does not exist", re.IGNORECASE)
_NO_NETWORK = re.compile(
    r"network is unreachable|ENETUNREACH|EAI_AGAIN|temporary failure in name resolution|could not resolve host",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"connection refused|ECONNREFUSED|couldn't connect|failed to connect", re.IGNORECASE)
_NEEDS_CREDENTIALS = re.compile(
    r"failed to sign|load public key|could not read Username|^ssh: |gh auth login", re.MULTILINE
)
_NEEDS_OUTSIDE = re.compile(r"Cannot connect to the Docker daemon|^sudo: ", re.MULTILINE)
_PROGRAM = re.compile(r"^/\S*/(?:ba|da|z)?sh: ", re.MULTILINE)
_PATH = re.compile(r"'([^'\n]+)'|\"([^\"\n]+)\"|‘([^’\n]+)’|([^\s'\"`:;,()<>|&=]+)")


class Explanation:
    def __init__(self, layout: Layout, command: SandboxedCommand, line: str, output: str, *, failed: bool) -> None:
        self._layout = layout
        self._view = command.view
        self._request = command.request
        self._hidden = command.hidden
        self._line = line
        self._output = _PROGRAM.sub("", output)  # the shell names itself in its messages
        self._failed = failed
        self._home = layout.home.real
        self._ask = "" if command.request.read_only else "; ask with `access.read` or `access.write`"

    def notes(self, given: GivenNotices) -> list[str]:
        files = list(dict.fromkeys([*self._out_of_reach(), *self._not_writable(), *self._stand_ins()]))[:_MAX_NOTES]
        return [*files, *(self._network() if self._failed else ()), *self._moved_to_tmp(), *self._secrets(given)]

    def _out_of_reach(self) -> Iterator[str]:
        output, home = self._output, self._home
        failures = (line for line in output.splitlines() if _NOT_PERMITTED.search(line) or _NOT_FOUND.search(line))
        for path in self._paths_in("\n".join(failures)):
            if self._is_out_of_view(path):
                yield f"{path} exists, but is hidden{self._ask}."
            elif not self._request.read_only and _NOT_PERMITTED.search(output) and self._is_sealed(path):
                is_in_folder = path.parent != home or _MAKES_FOLDER.search(output)
                if is_in_folder and (folder := self._layout.make_dot_folder(self._view, path)):
                    yield f"{folder} was missing from the private home. It is a folder now, so try again."
                else:
                    way = "`access.outside`" if path.parent == home else f"`access.write` for {path.parent}"
                    yield f"{path} is outside the project, so it cannot be written; ask with {way}."

    def _not_writable(self) -> Iterator[str]:
        for path in self._paths_in("\n".join(filter(_NOT_WRITABLE.search, self._output.splitlines()))):
            place, kind, *_ = self._view.at(path) or (path, "system")
            if kind in ("write", "private"):
                continue
            if self._request.read_only:
                yield "Nothing but /tmp and the private home can be written in read-only mode."
            elif kind == "hidden":
                yield f"{place} is hidden, so it cannot be changed; ask with `access.write`."
            elif kind == "uncovered":
                yield f"{place} is read-only, since /undo could not bring it back; ask with `access.write`."
            elif kind != "protected" or ".git" not in place.parts:
                yield f"{place if kind == 'protected' else path} is read-only; ask with `access.write`."
            elif path.name.startswith(("config", "hooks")) or path.parent.name == "hooks":
                yield "Git's settings and hooks are read-only; change them with git alone, or with `access.outside`."
            else:
                yield "Git's data is read-only, unless the command line itself runs git, as in `git commit`."

    def _stand_ins(self) -> Iterator[str]:
        for path in self._paths_in(self._line):
            mount, stand_in = self._view.at(path), self._view.stand_in(path)
            is_in_home = mount and mount.path != path and path.is_relative_to(self._home)
            if (inner := self._view.at(path / ".git")) and inner.kind == "hidden" and inner != mount:
                yield f"{path} is another worktree, and is hidden{self._ask}."
            elif is_in_home and stand_in and os.path.lexists(stand_in):
                yield f"{path} is in a private home, not the real one{self._ask}."

    def _network(self) -> Iterator[str]:
        output, closed = self._output, set[int]()
        is_cut_off = _NO_NETWORK.search(output)
        if _REFUSED.search(output):
            named = set(map(int, re.findall(r"\b\d{2,5}\b", f"{self._line}\n{output}")))
            closed = named & listening_ports("self") - set(self._request.ports)
        if self._request.read_only:
            if is_cut_off or closed:
                yield "There is no network in read-only mode."
        elif _NEEDS_CREDENTIALS.search(output):
            yield (
                "The user's keys and logins reach only a line of nothing but `git` and `gh`, without `$(…)` or a "
                "heredoc. Anything else needs `access.outside`."
            )
        elif _NEEDS_OUTSIDE.search(output):
            yield "sudo and Docker work only with `access.outside`."
        elif closed:
            yield f"Port {min(closed)} of the user's localhost is closed to the sandbox; ask with `access.ports`."
        elif is_cut_off:
            yield "The network is reachable only through $HTTPS_PROXY. What ignores that needs `access.outside`."
            yield "Node's `fetch` uses it if you give `access.hosts`."

    def _moved_to_tmp(self) -> Iterator[str]:
        """The checkpoints hold what left the project. Of what left a place that they do not cover, a copy is kept."""
        view, written = self._view, self._request.written
        gone = [path for path in written if view.shows(path) and not os.path.lexists(path)]
        for target in written if gone else ():
            mount, place = view.at(target), view.stand_in(target)
            if not (mount and place and mount.path in _TEMPORARY):
                continue
            for moved in filter(os.path.lexists, {place / path.name for path in gone} | {place} - {mount.source}):
                remedy = "/undo brings back what came from the project"
                if self._request.write:
                    with suppress(OSError):
                        copy = self._layout.guard.new_folder("moved") / moved.name
                        (shutil.copytree if moved.is_dir() else shutil.copy2)(moved, copy)
                        remedy = f"A copy of what was moved to {target} is kept in {copy}"
                        self._layout.context.warn(remedy)
                yield f"{target} is in a private {mount.path}, which ends with the session. {remedy}."

    def _secrets(self, given: GivenNotices) -> Iterator[str]:
        """Each is named once, and then whenever a command names it or a folder that holds it."""
        operands = {*self._request.named, *self._paths_in(re.sub(r"\bcd \S+", "", self._line))}
        prefixes = tuple(os.path.join(path, "") for path in operands)
        if named := [
            path
            for path in self._hidden
            if given.is_new(path) or f"{path}/".startswith(prefixes) or (self._failed and path.name in self._line)
        ]:
            names = ", ".join(map(self._layout.context.roots.display, named[:MAX_NAMED]))
            more = f" and {len(named) - MAX_NAMED} more" if len(named) > MAX_NAMED else ""
            yield f"Secret or denied, so empty for commands: {names}{more}."

    def _is_sealed(self, path: Path) -> bool:
        """Whether the nearest folder that a command sees above this path is a sealed one."""
        places = ((folder, self._view.stand_in(folder)) for folder in path.parents)
        nearest = next((folder for folder, place in places if place is None or os.path.isdir(place)), None)
        return nearest in self._view.sealed and self._view.stand_in(path) is not None

    def _is_out_of_view(self, path: Path) -> bool:
        if self._view.shows(path) or str(path).startswith(("/proc/", "/dev/")) or not os.path.exists(path):
            return False
        return not ((stand_in := self._view.stand_in(path)) and os.path.lexists(stand_in))

    def _paths_in(self, text: str) -> Iterator[Path]:
        cwd = self._request.cwd
        words = dict.fromkeys(re.sub(r"(?<=[^./])\.+$", "", "".join(groups)) for groups in _PATH.findall(text))
        likely = (word for word in words if word and ("/" in word or "." in word or os.path.lexists(cwd / word)))
        for word in islice(likely, _MAX_PATHS):
            if word.isprintable() and not word.startswith("//"):
                yield real_path(cwd / re.sub(r"^(?:~|\$HOME)(?=/)", lambda _: str(self._home), word))
