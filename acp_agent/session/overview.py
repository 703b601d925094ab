"""Tells the model how the project stands when a session begins: the branch, changed files, commits and top level."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path

import anyio

from acp_agent.git.changes import possibly_unchanged
from acp_agent.git.repository import project_root
from acp_agent.git.runner import Git, GitError
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import Message, Note
from acp_agent.prompts import prompt
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots

FRESH_SECONDS = 60  # a session may be opened long before its first prompt
WAIT_SECONDS = 0.1  # in a repository that is slower than this, the overview follows as a note
MAX_LIST_CHARACTERS = 300
COMMITS = 4


class ProjectOverview(Hooks):
    """It is gathered while the session loads, so it is normally ready for the system prompt."""

    def __init__(
        self,
        roots: Roots,
        environ: Mapping[str, str],
        hides: Callable[[Path], bool],
        in_background: Callable[..., None],
    ) -> None:
        self._describe = lambda: describe_project(roots, environ, hides)
        self._in_background = in_background
        self._started_at = -inf
        self._ready = anyio.Event()
        self._text = ""
        self._is_late = False

    def start(self) -> None:
        async def gather(ready: anyio.Event) -> None:
            self._text = await anyio.to_thread.run_sync(self._describe, abandon_on_cancel=True)
            ready.set()

        if time.monotonic() - self._started_at > FRESH_SECONDS:
            self._started_at, self._ready = time.monotonic(), anyio.Event()
            self._in_background(gather, self._ready)

    async def section(self) -> str:
        self.start()
        with anyio.move_on_after(WAIT_SECONDS):
            await self._ready.wait()
        self._is_late = not self._ready.is_set()
        return "" if self._is_late else self._text

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if not self._is_late or not self._ready.is_set() or run.finishing:
            return ()
        self._is_late = False
        return [Note("project", self._text)] if self._text else ()


def describe_project(roots: Roots, environ: Mapping[str, str], hides: Callable[[Path], bool]) -> str:
    """About a kilobyte. Blocks on git and the disk."""
    lines: list[str] = []
    home = environ.get("HOME")
    top = project_root(roots.cwd, Path(home) if home else None)
    if os.path.exists(top / ".git"):
        env = {name: value for name, value in environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_DIR": str(top / ".git"), "GIT_WORK_TREE": str(top)}
        with suppress(GitError):
            git = Git(find_program("git", environ, roots), top, env).without_filters()
            header, *entries = git.records("status", "--porcelain", "--branch", "--no-renames", "--ignore-submodules")
            touched = possibly_unchanged(git, [entry[3:] for entry in entries if entry.startswith(" M")])
            paths = {top / entry[3:]: entry for entry in entries if entry[3:] not in touched}
            changed = [f"{each[:2].strip()} {roots.display(path)}" for path, each in paths.items() if not hides(path)]
            lines += [f"Branch: {header[3:123]}", f"The user's uncommitted files: {_listing(changed) or 'none'}"]
            if unsure := [roots.display(top / name) for name in sorted(touched) if not hides(top / name)]:
                lines.append(f"Perhaps changed too (git stores them through a filter): {_listing(unsure)}")
            commits = git.records("log", f"-{COMMITS}", "--format=%h %s")
            lines += ["Last commits:", *(f"- {commit[:80]}" for commit in commits)]
    with suppress(OSError), os.scandir(roots.cwd) as found:
        entries = sorted((each.name + "/" * each.is_dir() for each in found), key=lambda name: (name[0] == ".", name))
        if names := [name for name in entries if name != ".git/" and not hides(roots.cwd / name)]:
            lines.append(f"Top level: {_listing(names)}")
    text = "\n".join("".join(each if each.isprintable() else "?" for each in line) for line in lines)
    return prompt("session/overview", overview=text) if text else ""


def _listing(names: Sequence[str]) -> str:
    shown: list[str] = []
    for name in names:
        if sum(len(each) + 2 for each in shown) + len(name) > MAX_LIST_CHARACTERS:
            return ", ".join([*shown, f"and {len(names) - len(shown):,} more"])
        shown.append(name)
    return ", ".join(shown)
