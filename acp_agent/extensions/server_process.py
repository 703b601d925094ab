"""The child process of an MCP server or a language server, and the pace at which a server is listened to.

The libraries' own process handling is not used. The MCP SDK's children outlive a killed agent and take seconds to
close, and pygls never kills a server and lets its stderr fill up.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.output import plain_text

MAX_MESSAGE_BYTES = 32 << 20
TOO_LARGE = f"sent a message of more than {MAX_MESSAGE_BYTES >> 20} MB"
EXIT_SECONDS = 0.3  # the time that a server gets to exit after its input is closed
IDLE_BYTES_PER_SECOND = 500_000
_MIN_PIECE_BYTES = 1000  # a short line takes about as long to handle as this many bytes
_MIN_REST_SECONDS = 0.1
_STDERR_BYTES = 4096
_MAX_LAST_WORDS = 400
BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Changes:
    """Lets tasks wait for a state that other tasks change."""

    def __init__(self) -> None:
        self.next = anyio.Event()

    def announce(self) -> None:
        self.next.set()
        self.next = anyio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.next.wait()


class Pace:
    """While nobody waits for a server, its output is read slowly. One that floods then blocks on its own pipe."""

    def __init__(self) -> None:
        self._waiters = 0
        self._changes = Changes()
        self._owed = 0.0

    @contextmanager
    def hurried(self) -> Iterator[None]:
        self._waiters += 1
        self._changes.announce()
        try:
            yield
        finally:
            self._waiters -= 1

    async def read(self, size: int = 0) -> None:
        """Call for each piece of output. Even in a hurry, this lets the rest of the agent run."""
        self._owed += max(size, _MIN_PIECE_BYTES) / IDLE_BYTES_PER_SECOND
        if self._owed >= _MIN_REST_SECONDS:
            seconds, self._owed = self._owed, 0
            await self.rest(seconds)

    async def rest(self, seconds: float) -> None:
        await anyio.lowlevel.checkpoint()
        with anyio.move_on_after(seconds):
            await self._changes.until(lambda: self._waiters)


class ServerProcess:
    """Its `write`, `readline` and `readexactly` are named as pygls expects. A read is empty once the server is gone."""

    def __init__(self) -> None:
        self.pace = Pace()
        self.failure = ""  # why it is gone, as the end of a sentence that starts with its name
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._stderr = b""

    @asynccontextmanager
    async def running(
        self, children: Children, argv: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> AsyncIterator[TaskGroup]:
        """Gives a group for tasks that end with the process. Raises OSError."""
        self._process = process = await children.spawn(argv, cwd=cwd, env=env, stdin=PIPE, stderr=PIPE)
        assert process.stdin and process.stdout and process.stderr
        self._stdout = BufferedByteReceiveStream(process.stdout)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._send, process.stdin)
            tasks.start_soon(self._close_after_exit)
            stderr = tasks.start_soon(self._keep_tail, process.stderr)
            try:
                yield tasks
            finally:
                with anyio.move_on_after(EXIT_SECONDS, shield=True), self.pace.hurried(), suppress(*BROKEN):
                    await process.stdin.aclose()
                    await process.wait()
                    await stderr.wait()
                tasks.cancel_scope.cancel()
                await children.stop(process)

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason

    def last_words(self, hide_secrets: Callable[[str], str]) -> str:
        """The end of its stderr, without terminal escapes, to append to a sentence."""
        lines = " ".join(hide_secrets(plain_text(self._stderr)).strip().splitlines()[-3:])
        return f" (it last printed: {lines[-_MAX_LAST_WORDS:]})" if lines else ""

    def write(self, data: bytes) -> None:
        """Never waits, so a server that has stopped reading blocks nothing."""
        if not self.failure:
            self._outbox.put_nowait(data)

    async def readline(self) -> bytes:
        line = await self._read(self._stdout.receive_until(b"\n", MAX_MESSAGE_BYTES))
        return b"" if self.failure else line + b"\n"

    async def readexactly(self, n: int) -> bytes:
        if n > MAX_MESSAGE_BYTES:
            self.fail(TOO_LARGE)
        return b"" if self.failure else await self._read(self._stdout.receive_exactly(n))

    async def _read(self, reading: Awaitable[bytes]) -> bytes:
        try:
            data = await reading
            await self.pace.read(len(data))
            return data
        except anyio.DelimiterNotFound:
            self.fail(TOO_LARGE)
        except (anyio.IncompleteRead, *BROKEN):
            with anyio.move_on_after(EXIT_SECONDS):
                self.fail(f"exited with code {await self._process.wait()}")
            self.fail("closed its output")
        return b""

    async def _send(self, stdin: ByteSendStream) -> None:
        with suppress(*BROKEN):  # the reader reports that, with the exit code
            while True:
                await stdin.send(await self._outbox.get())

    async def _keep_tail(self, stderr: ByteReceiveStream) -> None:
        with suppress(*BROKEN):
            async for chunk in stderr:
                self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]
                await self.pace.read(len(chunk))

    async def _close_after_exit(self) -> None:
        """A child of the server may hold its output open after it is gone."""
        await self._process.wait()
        with self.pace.hurried():
            await anyio.sleep(EXIT_SECONDS)
            await self._stdout.aclose()
