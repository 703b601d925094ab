"""Gives each command a terminal in the editor.

Terminals differ in how they quote, which part of the output they keep, whether stdin is open and what they answer
after a kill. So we rely on none of that. The terminal is given only `/bin/sh SCRIPT`, which every client runs the same
way, and the script starts terminal_relay.py. We start the command ourselves, with the terminal's environment, and hand
the relay its output and exit code. If the user stops the terminal, we end the command.
"""

import asyncio
import json
import logging
import os
import re
import shlex
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from acp_agent.acp.channel import Channel
from acp_agent.acp.rpc import RpcError
from acp_agent.tools.commands import command_title
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.process.children import GRACE_SECONDS
from acp_agent.workspace.process.output import Output, plain_text
from acp_agent.workspace.process.shell import LocalShell, RunningCommand, ShellCommand, Spawned

log = logging.getLogger(__name__)

START_SECONDS = 10
_EXIT_SECONDS = 2  # for the editor to see the relay exit, so that its card shows the real status
_CARD_SECONDS = 0.5  # the longest that the tool result waits for that
_OUTPUT_BYTE_LIMIT = 1 << 20
_KILLED = 137
_MAX_HEADING = 2000
_RELAY = Path(__file__).with_name("terminal_relay.py")
_PLAIN_WORD = re.compile(r"[\w/.+-]+", re.ASCII)


class _Terminal:
    """One terminal, from create to release, in a task of its own: a cancel must not lose the answer to create."""

    def __init__(self, channel: Channel, script: Path, cwd: Path) -> None:
        self.id: str | None = None
        self._connection = channel.connection
        self._relay: socket.socket | None = None
        self._created = anyio.Event()
        self._starting = anyio.CancelScope()  # cancelled once no relay can be expected
        self._open = anyio.CancelScope()
        self._loop = asyncio.get_running_loop()
        self.task = asyncio.create_task(self._run(channel.requester(), script, cwd))

    async def connect(self, listener: socket.socket) -> Any:
        """Waits for the relay, and returns the terminal's environment. Raises OSError."""
        with anyio.fail_after(START_SECONDS), self._starting, suppress(ValueError):
            await self._created.wait()
            await anyio.wait_readable(listener)
            self._relay = relay = listener.accept()[0]
            environ = await in_thread(_read_json, relay)
            self._loop.add_reader(relay, self.close)  # it sends nothing more, so this means that it has ended
            return environ
        raise ConnectionError("it did not start the relay")

    def display(self, data: bytes) -> None:
        """Blocks while the terminal is behind, which slows the command as a terminal would."""
        self._send(data.replace(b"\0", b""))

    def exit(self, code: int) -> None:
        if self._relay:
            self._loop.remove_reader(self._relay)
            self._loop.run_in_executor(None, self._send, bytes([0, code]))
            self._open.deadline = self._loop.time() + _EXIT_SECONDS

    def close(self) -> None:
        self._open.cancel()
        if relay := self._relay:
            self._relay = None
            self._loop.remove_reader(relay)
            with relay, suppress(OSError):
                relay.shutdown(socket.SHUT_RDWR)  # this wakes the threads that are blocked on it

    def _send(self, data: bytes) -> None:
        if relay := self._relay:
            with suppress(OSError):
                relay.sendall(data)

    async def _run(self, terminal: dict[str, str], script: Path, cwd: Path) -> None:
        """`terminal` names its session once and for all, since it may outlive the sub-agent that created it."""
        launch = {"command": "/bin/sh", "args": [str(script)], "cwd": str(cwd), "outputByteLimit": _OUTPUT_BYTE_LIMIT}
        try:
            created = await self._connection.request("terminal/create", terminal | launch)
            self.id = terminal["terminalId"] = created["terminalId"]
            self._created.set()
            with self._open:
                try:
                    await self._connection.request("terminal/wait_for_exit", terminal)
                except RpcError as error:  # the relay's socket tells us anyway
                    log.warning("terminal/wait_for_exit failed: %r", error)
                    await anyio.sleep_forever()
            if self._open.cancelled_caught:
                self._connection.post("terminal/kill", terminal)
        except (RpcError, KeyError, TypeError) as error:
            log.warning("terminal/create failed: %r", error)
        finally:
            self._starting.cancel()
            self.close()
            if self._created.is_set():
                self._connection.post("terminal/release", terminal)


class _TerminalCommand(RunningCommand):
    def __init__(self, spawned: Spawned, terminal: _Terminal) -> None:
        self.terminal_id = terminal.id
        self._terminal = terminal
        super().__init__(*spawned)
        terminal.task.add_done_callback(self._end_with_terminal)

    async def wait(self) -> int:
        code = await super().wait()
        # Zed collapses the output of a call that is completed before it has seen the terminal exit.
        await asyncio.wait([self._terminal.task], timeout=_CARD_SECONDS)
        return code

    def terminate(self, seconds: float = GRACE_SECONDS) -> asyncio.Future[None]:
        self._terminal.close()
        return super().terminate(seconds)

    def _end_with_terminal(self, _: object) -> None:
        if self.exit_code is None and not self._child.termination:
            self.terminate()

    def _exited(self, code: int, left_running: bool) -> None:
        """A command that was stopped has failed, also if it catches the signal and exits with 0."""
        super()._exited(_KILLED if self._child.termination else code, left_running)
        self._terminal.exit(code)


class EditorShell:
    def __init__(self, channel: Channel, local: LocalShell) -> None:
        self._channel = channel
        self._local = local
        self._usable = sys.platform != "win32"  # the relay needs a Unix socket
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, command: ShellCommand, output: Output) -> RunningCommand:
        if self._usable and command.cwd.is_dir():
            try:
                return await self._start_with_terminal(command, output)
            except OSError as error:
                log.warning("Running a command without the editor's terminal: %r", error)
                self._usable &= not isinstance(error, TimeoutError)  # or every command would wait as long
        return await self._local.start(command, output)

    async def _start_with_terminal(self, command: ShellCommand, output: Output) -> RunningCommand:
        with ExitStack() as on_failure:
            with _listening(self._local.children.folder()) as (listener, script):
                terminal = _Terminal(self._channel, script, command.cwd)
                on_failure.callback(terminal.close)
                self._tasks.add(terminal.task)
                terminal.task.add_done_callback(self._tasks.discard)
                environ = await terminal.connect(listener)
            if command_title(command.text) != command.text.strip():  # it is too long for the card's title
                terminal.display(f"$ {plain_text(command.text[:_MAX_HEADING].encode())}\n".encode())
            env = await self._local.environment.for_terminal(environ)
            spawned = await self._local.spawn(command, env, lambda data: terminal.display(output.add(data)))
            on_failure.pop_all()
        return _TerminalCommand(spawned, terminal)


def _read_json(relay: socket.socket) -> Any:
    with relay.makefile("rb") as lines:
        return json.loads(lines.readline())


@contextmanager
def _listening(folder: Path) -> Iterator[tuple[socket.socket, Path]]:
    """A socket, and a script that connects to it. Once they are gone a late terminal ends at once."""
    address = folder / os.urandom(4).hex()
    script = address.with_suffix(".sh")
    if not _PLAIN_WORD.fullmatch(str(script)):
        raise ConnectionError(f"the path {script} would need quoting")
    with socket.socket(socket.AddressFamily["AF_UNIX"]) as listener:
        try:
            listener.bind(str(address))
            listener.listen(1)
            relay = shlex.join([sys.executable, "-I", "-S", str(_RELAY), str(address)])
            script.write_bytes(os.fsencode(f"exec {relay}\n"))
            yield listener, script
        finally:
            address.unlink(missing_ok=True)
            script.unlink(missing_ok=True)
