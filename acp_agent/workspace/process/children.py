"""A session's child processes, which are killed when the session closes or the agent dies.

On Linux and macOS each child leads its own process session, and a watchdog process reads their pids from a pipe. The
pipe closes when the agent dies, and the watchdog then kills them. On Windows a job object does the same.
"""

from __future__ import annotations

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeAlias

import anyio
from anyio.abc import Process

from acp_agent.workspace.process import process_tree, windows_job
from acp_agent.workspace.process.programs import startable

Stream: TypeAlias = int | IO[Any]

KILL_WAIT_SECONDS = 1
GRACE_SECONDS = 1.0  # between SIGTERM and SIGKILL, so that git, for one, can remove its lock
MARKER_PREFIX = "ACP_CHILD_"

# A shell waits in a fraction of Python's memory; Python starts only if the agent dies without cleaning up.
_WATCHDOG = 'while read -r line; do leaders=$line; done; exec "$@" $leaders'

# Popen's options for a process that has no terminal and does not get the signals sent to the agent's process group.
if sys.platform == "win32":
    DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
else:
    DETACHED: dict[str, Any] = {"start_new_session": True}


class Child:
    """A process and its descendants. Start it with `env` and the `DETACHED` options, and then call `started`."""

    def __init__(self, env: Mapping[str, str], variable: str, value: str, changed: Callable[[Child], None]) -> None:
        self.env = {**env, variable: value}
        self.has_exited = False
        self.termination: Future[None] | None = None
        self._mark = f"{variable}={value}"
        self._changed = changed
        self._pid: int | None = None
        if sys.platform == "win32":
            self._job: windows_job.WindowsJob | None = None

    @property
    def leader(self) -> int | None:
        """Its pid, or None once that no longer identifies a process group that we started."""
        if sys.platform != "win32" and (pid := self._pid) and self.has_exited and not process_tree.group_survives(pid):
            self._pid = None
        return self._pid

    def started(self, pid: int) -> None:
        self._pid = pid
        if sys.platform == "win32":
            self._job = windows_job.WindowsJob(pid)
        self._changed(self)

    def exited(self) -> None:
        """The process itself is gone. What it left running ends with the session."""
        self.has_exited = True
        self._changed(self)

    def terminate(self, seconds: float = GRACE_SECONDS) -> Future[None]:
        """Send SIGTERM now, and SIGKILL after `seconds`. The future is done when nothing is left.

        Never waits, so it is safe during a cancel. Windows has no such signal, and kills at once.
        """
        if self.termination is None:
            leaders, worker = self.kill_group(gently=seconds > 0), ThreadPoolExecutor(1, "termination")
            self.termination = worker.submit(self._finish_termination, leaders, seconds)
            worker.shutdown(wait=False)
        return self.termination

    def kill_group(self, *, gently: bool = False) -> list[int]:
        """Kill the process group, which is quick. Returns the leaders whose other descendants may still be alive."""
        if self.termination or (leader := self.leader) is None:
            return []
        if sys.platform != "win32":
            process_tree.kill_group(leader, signal.SIGTERM if gently else signal.SIGKILL)
        elif self._job:
            self._job.kill()
            self._job = None  # its handle is closed, and Windows may give the number to another
        return [leader]

    def _finish_termination(self, leaders: list[int], seconds: float) -> None:
        if sys.platform != "win32":
            process_tree.finish_termination(leaders, self._mark, seconds)
        self._pid = None  # only now, since the watchdog must know it if the agent dies meanwhile


class Children:
    def __init__(self) -> None:
        self._variable = f"{MARKER_PREFIX}{os.urandom(8).hex()}"  # unique, so nested agents keep both
        self._numbers = itertools.count(1)
        self._alive: set[Child] = set()
        self._spawned: dict[Process, Child] = {}
        self.folders: list[Path] = []  # the temporary folder, once it exists
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()  # the sandbox asks for the folder from a thread

    def new_child(self, env: Mapping[str, str]) -> Child:
        """Track a process that the caller starts itself. Raises OSError."""
        with self._lock:
            self._start_watchdog()
        with suppress(OSError):  # the watchdog's arguments show its name; and on a full disk, `rm` must still run
            self.folder()
        return Child(env, self._variable, f"{next(self._numbers)}.", self._update)  # the dot keeps 1 from matching 10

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
        argv, env = startable(argv, env, cwd)
        child = self.new_child(env)
        with anyio.CancelScope(shield=True):  # a cancel must not leave a started child untracked
            process = await anyio.open_process(
                argv, cwd=cwd, env=child.env, stdin=stdin, stdout=stdout, stderr=stderr, **DETACHED
            )
        self._spawned[process] = child
        child.started(process.pid)
        return process

    async def stop(self, process: Process, *, spare_leftovers: bool = False) -> None:
        """Kill a spawned child and its descendants, and close its pipes. Works during a cancel too.

        With `spare_leftovers`, what a child that has exited left running lives until the session ends.
        """
        if child := self._spawned.pop(process, None):
            child.has_exited = process.returncode is not None
            if child.has_exited and spare_leftovers:
                child.exited()
            else:
                child.terminate(0)
        with anyio.move_on_after(KILL_WAIT_SECONDS, shield=True):
            await process.aclose()

    def folder(self) -> Path:
        """A private temporary folder that is removed when the children end. Raises OSError."""
        with self._lock:
            self._start_watchdog()  # first, so that no kill can leave the folder behind
            # Only a folder that we made may be there already. A command may have emptied the temporary directory.
            self._folder.mkdir(mode=0o700, exist_ok=bool(self.folders))
            self.folders = [self._folder]
        return self._folder

    def command_folder(self) -> Path:
        """The part of that folder that holds logs and long scripts, which a sandboxed command may read."""
        (folder := self.folder() / "commands").mkdir(exist_ok=True)
        return folder

    async def aclose(self) -> None:
        with self._lock:
            self._closed = True
        leaders = [leader for child in self._alive for leader in child.kill_group()]
        if self._watchdog or self.folders:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._clean_up, leaders)

    @cached_property
    def _folder(self) -> Path:
        return Path(tempfile.gettempdir(), f"acp-agent-{os.urandom(4).hex()}")

    def _clean_up(self, leaders: list[int]) -> None:
        wait([child.termination for child in self._alive if child.termination])
        if sys.platform != "win32":
            process_tree.kill_descendants(leaders, f"{self._variable}=")
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)
        self._stop_watchdog()

    def _update(self, changed: Child) -> None:
        if self._closed:
            changed.kill_group()  # it started while the session was closing
            return
        leaders = {child: leader for child in (*self._alive, changed) if (leader := child.leader)}
        self._alive = set(leaders)
        line = " ".join(f"{process_tree.EXITED * child.has_exited}{leader}" for child, leader in leaders.items())
        with self._lock, suppress(OSError):
            self._start_watchdog()
            if self._watchdog and self._watchdog.stdin:
                self._watchdog.stdin.write(f"{line}\n".encode())

    def _start_watchdog(self) -> None:
        if self._closed:
            raise OSError("the session has ended")
        if sys.platform == "win32" or (self._watchdog and self._watchdog.poll() is None):
            return
        self._stop_watchdog()
        clean_up = [sys.executable, "-I", "-S", process_tree.__file__, self._variable, str(self._folder)]
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", *clean_up],
            bufsize=0,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **DETACHED,
        )

    def _stop_watchdog(self) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            with watchdog:  # closes its pipe and waits for it
                watchdog.kill()
