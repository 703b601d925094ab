"""A session's child processes. They end with it, and with the agent however that dies.

On Linux and macOS each child leads a session of its own, and a watchdog outside the agent's process group reads the
list of them from a pipe. When the pipe closes the agent is gone, and the watchdog kills them. Windows does the same
for the members of a job object.
"""

from __future__ import annotations

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import anyio
from anyio.abc import Process

from acp_agent.workspace import process_tree, windows_job

Stream: TypeAlias = int | IO[Any]

# A shell waits in a fraction of Python's memory; Python starts only if there is something to clean up.
_WATCHDOG = 'while read -r line; do leaders=$line; done; exec "$@" $leaders'

if sys.platform == "win32":
    _APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
else:
    _APART: dict[str, Any] = {"start_new_session": True}


class _Tree:
    """One child and all that it started."""

    def __init__(self, pid: int, mark: str | None) -> None:
        self.pid = pid
        self.mark = mark
        self.exited = False
        if sys.platform == "win32":
            self.job = windows_job.WindowsJob(pid)


class Children:
    def __init__(self) -> None:
        token = os.urandom(8).hex()
        self._variable = f"ACP_CHILD_{token}"  # the name is unique, so that an agent inside an agent keeps both marks
        self._numbers = itertools.count(1)
        self._trees: dict[int, _Tree] = {}
        self._folder: Path | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._closed = False

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream = subprocess.PIPE,
        stderr: Stream = subprocess.DEVNULL,
    ) -> Process:
        """Start a child whose pipes are anyio streams. Raises OSError. Finish with `await stop(process)`."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        marked = self.marked(env)
        with anyio.CancelScope(shield=True):  # a child that has started must be known
            process = await anyio.open_process(
                argv, cwd=cwd, env=marked, stdin=stdin, stdout=stdout, stderr=stderr, **_APART
            )
        self.adopt(process.pid, marked)
        return process

    def popen(
        self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], stdout: Stream, stderr: Stream
    ) -> subprocess.Popen[bytes]:
        """Start a child for a thread to read and wait for. Finish with `end(pid)` or `exited(pid)`."""
        marked = self.marked(env)
        process = subprocess.Popen(
            argv, cwd=cwd, env=marked, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, **_APART
        )
        self.adopt(process.pid, marked)
        return process

    def marked(self, env: Mapping[str, str]) -> dict[str, str]:
        """The environment for one new child, by which its descendants are known."""
        self._watch()
        return {**env, self._variable: f"{next(self._numbers)}."}  # the dot keeps 1 from matching 10

    def adopt(self, pid: int, marked: Mapping[str, str] | None = None) -> None:
        """Take charge of a process that was started elsewhere with `start_new_session=True`."""
        self._trees[pid] = _Tree(pid, f"{self._variable}={marked[self._variable]}" if marked else None)
        if self._closed:
            self.end(pid)
        else:
            self._tell_watchdog()

    def exited(self, pid: int) -> None:
        """The child itself is gone. What it left running ends with the session."""
        if tree := self._trees.get(pid):
            tree.exited = True
            self._tell_watchdog()

    def end(self, pid: int) -> None:
        """Kill a child and all that it started. Never waits, so it is safe during a cancel."""
        if (tree := self._trees.pop(pid, None)) is None:
            return
        if sys.platform == "win32":
            tree.job.kill()
        else:
            leaders = _kill_groups([tree])
            threading.Thread(target=process_tree.sweep, args=(leaders, tree.mark or os.urandom(8).hex())).start()
            self._tell_watchdog()

    async def stop(self, process: Process) -> None:
        """End a spawned child and close its pipes, also during a cancel."""
        if process.returncode is not None and (tree := self._trees.get(process.pid)):
            tree.exited = True
        self.end(process.pid)
        with anyio.move_on_after(1, shield=True):
            await process.aclose()

    def folder(self) -> Path:
        """A private temporary folder that is removed when the children end."""
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="acp-agent-"))
        self._folder.mkdir(mode=0o700, exist_ok=True)  # a command may have emptied the temporary directory
        return self._folder

    async def aclose(self) -> None:
        self._closed = True
        if self._folder is not None or self._trees:
            trees, self._trees = list(self._trees.values()), {}
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._clean_up, trees)

    def _clean_up(self, trees: list[_Tree]) -> None:
        if sys.platform == "win32":
            for tree in trees:
                tree.job.kill()
        else:
            process_tree.sweep(_kill_groups(trees), f"{self._variable}=")
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._dismiss_watchdog()

    def _watch(self) -> None:
        if sys.platform == "win32" or self._closed or (self._watchdog and self._watchdog.poll() is None):
            return
        self._dismiss_watchdog()
        clean_up = [sys.executable, "-I", "-S", process_tree.__file__, self._variable, str(self.folder())]
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "acp-agent-watchdog", *clean_up],
            bufsize=0,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **_APART,
        )

    def _tell_watchdog(self) -> None:
        if sys.platform != "win32":
            self._trees = {pid: tree for pid, tree in self._trees.items() if _is_ours(tree)}
            line = " ".join(f"{process_tree.EXITED * tree.exited}{pid}" for pid, tree in self._trees.items())
            with suppress(OSError):
                self._watch()
                if self._watchdog and self._watchdog.stdin and not self._closed:
                    self._watchdog.stdin.write(f"{line}\n".encode())

    def _dismiss_watchdog(self) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            with watchdog:  # closes its pipe and waits for it
                watchdog.kill()


if sys.platform != "win32":

    def _is_ours(tree: _Tree) -> bool:
        return not tree.exited or process_tree.left_others_behind(tree.pid)

    def _kill_groups(trees: list[_Tree]) -> list[int]:
        leaders = [tree.pid for tree in trees if _is_ours(tree)]
        for leader in leaders:
            process_tree.kill_group(leader)
        return leaders
