"""Where commands run, and a running command. LocalShell implements Shell, and `acp/` does for an editor's terminal.

Threads wait for a command, so it needs no task and may outlive the run that started it.
"""

import asyncio
import base64
import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

import anyio

from acp_agent.errors import ToolError
from acp_agent.workspace.process.children import DETACHED, GRACE_SECONDS, Child, Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.output import Output, StatusReports
from acp_agent.workspace.process.programs import find_shell, is_powershell
from acp_agent.workspace.roots import WINDOWS, Roots

_CHUNK = 1 << 20  # all that a pipe can hold, so that no read cuts the marker in two
_LATE_OUTPUT_SECONDS = 0.1  # `> >(tee log)` prints just after the shell exits
_PAUSE_SECONDS = 0.01
_MAX_ARGUMENT_BYTES = 8_000 if WINDOWS else 100_000  # a longer command is read from a file
_KEEP_EXIT_CODE = "\nif (-not $?) { if ($LASTEXITCODE) { exit $LASTEXITCODE }; exit 1 }"  # PowerShell would make it 1


class OutputPipe:
    """Carries a command's stdout and stderr to `deliver`, on a thread.

    The end of the pipe does not tell when a command is done, since a child that it left behind holds it open.
    So once the command has exited we write a marker into the pipe ourselves: all its output comes before that.
    """

    def __init__(self, deliver: Callable[[bytes], object]) -> None:
        self._read_end, self.write_end = os.pipe()
        self._deliver = deliver
        self._marker = os.urandom(16)
        self._marker_seen = threading.Event()
        self._finished = False
        self._reader = threading.Thread(target=self._read, name="command output", daemon=True)
        self._reader.start()

    def abandon(self) -> None:
        """Close the pipe of a command that never started."""
        os.close(self.write_end)

    def finish(self) -> bool:
        """Block until an exited command's output has been delivered. True if the pipe is still held open."""
        while True:
            try:
                os.write(self.write_end, self._marker)
                break
            except BlockingIOError:  # Node makes its stdout non-blocking, and so ours
                time.sleep(_PAUSE_SECONDS)
        os.close(self.write_end)
        self._marker_seen.wait()
        self._reader.join(_LATE_OUTPUT_SECONDS)
        self._finished = True
        return self._reader.is_alive()

    def _read(self) -> None:
        while chunk := os.read(self._read_end, _CHUNK):
            if self._finished:  # keep reading, or a server that was left running would get SIGPIPE
                time.sleep(_PAUSE_SECONDS)
                continue
            self._deliver(chunk.replace(self._marker, b""))
            if self._marker in chunk:
                self._marker_seen.set()
        self._marker_seen.set()
        os.close(self._read_end)


Spawned: TypeAlias = tuple[Child, Callable[[], int], OutputPipe]  # what a RunningCommand is made from


class RunningCommand:
    """A Child that has started. `wait_for_exit` blocks and gives a return code."""

    terminal_id: str | None = None  # the editor's terminal that shows it

    def __init__(self, child: Child, wait_for_exit: Callable[[], int], pipe: OutputPipe) -> None:
        self.exit_code: int | None = None  # None while it runs; 128 + N after signal N
        self.left_running = False  # whether a process that it started still had its stdout open when it exited
        self._child = child
        self._done = anyio.Event()
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._watch, args=(wait_for_exit, pipe), name="command exit", daemon=True).start()

    async def wait(self) -> int:
        """Wait until it has exited and its Output is complete."""
        await self._done.wait()
        assert self.exit_code is not None
        return self.exit_code

    async def wait_for_end(self) -> None:
        """Like `wait`, but if it was terminated, also wait for the processes that are still cleaning up."""
        await self.wait()
        if self._child.termination:
            await self.terminate()

    def terminate(self, seconds: float = GRACE_SECONDS) -> asyncio.Future[None]:
        """Never waits. The future is done when the last of its processes has ended."""
        return asyncio.shield(asyncio.wrap_future(self._child.terminate(seconds), loop=self._loop))

    def _watch(self, wait_for_exit: Callable[[], int], pipe: OutputPipe) -> None:
        code = wait_for_exit()
        left_running = pipe.finish()
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self._exited, code if code >= 0 else 128 - code, left_running)

    def _exited(self, code: int, left_running: bool) -> None:
        self.exit_code, self.left_running = code, left_running
        self._child.exited()
        self._done.set()


class ShellError(ToolError):
    """The command could not be started."""


class Launch(NamedTuple):
    """How to start a process."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    descriptors: Sequence[int] = ()  # it inherits these


class ShellCommand(NamedTuple):
    text: str
    cwd: Path
    reports: StatusReports | None = None  # give these to its Output too
    confine: Callable[[Launch], Launch] | None = None  # puts the launch into a sandbox


class Shell(Protocol):
    async def start(self, command: ShellCommand, output: Output) -> RunningCommand:
        """Raises ShellError. A cancel leaves nothing running."""


class LocalShell:
    def __init__(self, roots: Roots, environment: Environment, children: Children) -> None:
        self.roots = roots
        self.environment = environment
        self.children = children

    async def start(self, command: ShellCommand, output: Output) -> RunningCommand:
        return RunningCommand(*await self.spawn(command, await self.environment.get(), output.add))

    async def spawn(self, command: ShellCommand, env: Mapping[str, str], deliver: Callable[[bytes], object]) -> Spawned:
        await anyio.lowlevel.checkpoint_if_cancelled()
        pipe = OutputPipe(deliver)
        try:
            launch = self._launch(command, env)
            child = self.children.new_child(launch.env)
            process = subprocess.Popen(
                launch.argv,
                cwd=launch.cwd,
                env=child.env,
                stdin=subprocess.DEVNULL,
                stdout=pipe.write_end,
                stderr=pipe.write_end,
                pass_fds=launch.descriptors,
                **DETACHED,
            )
        except (OSError, ValueError) as error:
            pipe.abandon()
            reason = error if command.cwd.is_dir() else f"the working directory {command.cwd} no longer exists"
            raise ShellError(f"The command could not be started: {reason}") from error
        child.started(process.pid)
        return child, process.wait, pipe

    def _launch(self, command: ShellCommand, env: Mapping[str, str]) -> Launch:
        """Raises OSError."""
        shell = find_shell(env, self.roots)
        script = command.reports.prelude + command.text if command.reports and shell.stem == "bash" else command.text
        # PWD keeps the name of a folder that is reached through a link.
        launch = Launch(shell_arguments(shell, script, self.children), {**env, "PWD": str(command.cwd)}, command.cwd)
        return command.confine(launch) if command.confine else launch


def shell_arguments(shell: Path, script: str, children: Children) -> list[str]:
    """Runs the script as it is written, and ends with its exit code. Raises OSError."""
    powershell = is_powershell(shell)
    script += _KEEP_EXIT_CODE if powershell else ""
    # Git's bash halves the backslashes in its arguments.
    if len(script.encode()) > _MAX_ARGUMENT_BYTES or (WINDOWS and not powershell):
        file = children.command_folder() / f"command-{os.urandom(4).hex()}{'.ps1' if powershell else '.sh'}"
        file.write_bytes(script.encode("utf-8-sig" if powershell else "utf-8"))
        if not powershell:
            return [str(shell), file.as_posix()]
        script = "& '" + str(file).replace("'", "''") + "'" + _KEEP_EXIT_CODE
    if not powershell:
        return [str(shell), "-c", script]
    in_utf8 = f"[Console]::OutputEncoding = [Text.UTF8Encoding]::new(); {script}"
    encoded = base64.b64encode(in_utf8.encode("utf-16-le")).decode()  # the one form that no quoting can damage
    return [str(shell), "-NoProfile", "-NonInteractive", "-OutputFormat", "Text", "-EncodedCommand", encoded]
