"""Runs commands in the editor's terminal.

Terminals differ in how they quote, which part of the output they keep, whether stdin is open and what they answer
after a kill. So we rely on none of that. The terminal is given only `/bin/sh SCRIPT`, which every client runs
the same way. The script starts terminal_relay.py, which takes the command from us over a socket, and the output and
exit code come straight back to us. Until we have sent the command nothing can have run, so it is safe to run it
locally instead.
"""

import asyncio
import json
import logging
import os
import re
import shlex
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from acp_agent.acp.channel import Channel
from acp_agent.acp.rpc import RpcError
from acp_agent.tools.commands import command_title
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.process.children import GRACE_SECONDS, Child
from acp_agent.workspace.process.output import Output, plain_text
from acp_agent.workspace.process.shell import Launch, LocalShell, OutputPipe, RunningCommand, ShellCommand, ShellError

log = logging.getLogger(__name__)

START_SECONDS = 10
_EXIT_SECONDS = 2  # for the editor to see the relay exit, so that its card shows the real status
_CARD_SECONDS = 0.5  # the longest that the tool result waits for that
_OUTPUT_BYTE_LIMIT = 1 << 20
_KILLED = -9
_MAX_HEADING = 2000
_RELAY = Path(__file__).with_name("terminal_relay.py")
_PLAIN_WORD = re.compile(r"[\w/.+-]+", re.ASCII)


class _Terminal:
    """One terminal, from create to release, in a task of its own: a cancel must not lose the answer to create."""

    def __init__(self, channel: Channel, script: Path, cwd: Path) -> None:
        self.id: str | None = None
        self.created = anyio.Event()
        self.starting = anyio.CancelScope()  # cancelled once no relay can be expected
        self._connection = channel.connection
        self._open = anyio.CancelScope()
        self.task = asyncio.create_task(self._run(channel.requester(), script, cwd))

    def close(self, after_seconds: float = 0) -> None:
        now = self.task.get_loop().time()  # anyio tells the time only inside a task, and callbacks come here too
        self._open.deadline = min(self._open.deadline, now + after_seconds)

    async def _run(self, terminal: dict[str, str], script: Path, cwd: Path) -> None:
        """`terminal` names its session once and for all, since it may outlive the sub-agent that created it."""
        launch = {"command": "/bin/sh", "args": [str(script)], "cwd": str(cwd), "outputByteLimit": _OUTPUT_BYTE_LIMIT}
        try:
            created = await self._connection.request("terminal/create", terminal | launch)
            self.id = terminal["terminalId"] = created["terminalId"]
            self.created.set()
            with self._open:
                try:
                    await self._connection.request("terminal/wait_for_exit", terminal)
                except RpcError as error:  # the relay tells us anyway
                    log.warning("terminal/wait_for_exit failed: %r", error)
                    await anyio.sleep_forever()
            if self._open.cancelled_caught:
                self._connection.post("terminal/kill", terminal)
        except (RpcError, KeyError, TypeError) as error:
            log.warning("terminal/create failed: %r", error)
        finally:
            self.starting.cancel()
            if self.created.is_set():
                self._connection.post("terminal/release", terminal)


class _TerminalRelay:
    """Our end of the socket that terminal_relay.py describes."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._lines = connection.makefile("rb")

    def read(self) -> Any:
        """Blocks until its next line. Raises OSError if it ended first, as when the user stops the terminal."""
        with suppress(ValueError):
            return json.loads(self._lines.readline())
        raise ConnectionError("the relay disconnected")

    def send_command(self, launch: Launch, env: Mapping[str, str], pipe: int, heading: str) -> None:
        if sys.platform != "win32":
            for descriptor in launch.descriptors:
                socket.send_fds(self._socket, [b"+"], [descriptor])
            socket.send_fds(self._socket, [b"!"], [pipe])
        request = {"argv": launch.argv, "cwd": str(launch.cwd), "env": env}
        self._socket.sendall(f"{json.dumps(request)}\n{heading}".encode())

    def display(self, data: bytes) -> None:
        """Blocks while the terminal is behind, which slows the command as a terminal would."""
        with suppress(OSError):
            self._socket.sendall(data)

    def disconnect(self) -> None:
        """Also wakes the threads that are blocked on the socket."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.disconnect()
        self._lines.close()
        self._socket.close()


class _TerminalCommand(RunningCommand):
    def __init__(self, child: Child, pipe: OutputPipe, relay: _TerminalRelay, terminal: _Terminal) -> None:
        self.terminal_id = terminal.id
        self._relay = relay
        self._terminal = terminal
        super().__init__(child, self._wait_for_exit, pipe)

    async def wait(self) -> int:
        code = await super().wait()
        # Zed collapses the output of a call that is completed before it has seen the terminal exit.
        await asyncio.wait([self._terminal.task], timeout=_CARD_SECONDS)
        return code

    def terminate(self, seconds: float = GRACE_SECONDS) -> asyncio.Future[None]:
        termination = super().terminate(seconds)
        self._relay.disconnect()
        self._terminal.close()
        return termination

    def _wait_for_exit(self) -> int:
        with suppress(OSError):
            return int(self._relay.read())
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self.terminate)
        return _KILLED

    def _exited(self, code: int, left_running: bool) -> None:
        super()._exited(code, left_running)
        self._relay.close()
        self._terminal.close(_EXIT_SECONDS)


class EditorShell:
    def __init__(self, channel: Channel, local: LocalShell) -> None:
        self._channel = channel
        self._local = local
        self._usable = sys.platform != "win32"  # the relay needs a socket that can carry a pipe
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, command: ShellCommand, output: Output) -> RunningCommand:
        if self._usable and command.cwd.is_dir():
            try:
                return await self._start_in_terminal(command, output)
            except OSError as error:
                log.warning("Running a command locally, since the editor's terminal cannot: %s", error)
        return await self._local.start(command, output)

    async def _start_in_terminal(self, command: ShellCommand, output: Output) -> RunningCommand:
        with ExitStack() as on_failure:
            with _listening(self._local.children.folder()) as (listener, script):
                terminal = _Terminal(self._channel, script, command.cwd)
                on_failure.callback(terminal.close)
                self._tasks.add(terminal.task)
                terminal.task.add_done_callback(self._tasks.discard)
                with anyio.move_on_after(START_SECONDS) as timeout, terminal.starting:
                    await terminal.created.wait()
                    await anyio.wait_readable(listener)
                    relay = on_failure.enter_context(closing(_TerminalRelay(listener.accept()[0])))
                    environ = await in_thread(relay.read)
            if timeout.cancelled_caught or terminal.starting.cancelled_caught:
                self._usable &= not timeout.cancelled_caught  # or every command would wait as long
                raise ConnectionError("it did not start the relay")
            launch = self._local.launch(command, await self._local.environment.for_terminal(environ))
            child = self._local.children.new_child(launch.env)
            await anyio.lowlevel.checkpoint_if_cancelled()
            pipe = OutputPipe(lambda data: relay.display(output.add(data)))
            on_failure.callback(child.terminate)
            on_failure.callback(pipe.abandon)
            try:
                relay.send_command(launch, child.env, pipe.write_end, _heading(command.text))
                child.started(await in_thread(relay.read))
            except OSError as error:  # it may have begun, so it must not run a second time
                raise ShellError("The editor's terminal closed while it was starting the command.") from error
            on_failure.pop_all()
        return _TerminalCommand(child, pipe, relay, terminal)


def _heading(command: str) -> str:
    """What the terminal shows first: the command, if it is too long for the card's title."""
    if command_title(command) == command.strip():
        return ""
    return f"$ {plain_text(command[:_MAX_HEADING].encode())}\n"


@contextmanager
def _listening(folder: Path) -> Iterator[tuple[socket.socket, Path]]:
    """A socket, and a script that connects to it. Once they are gone a late terminal can start nothing."""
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
