"""The server process: its stdio, and its life from the first byte on stdin to EOF or a signal."""

import asyncio
import logging
import os
import select
import signal
import stat
import sys
from contextlib import suppress
from functools import partial

import anyio

from acp_agent.acp.memory import Memory
from acp_agent.acp.rpc import RpcConnection
from acp_agent.acp.server import AgentServer
from acp_agent.config.home import Home
from acp_agent.config.logs import start_logging

_LAST_WRITE_SECONDS = 0.5
_READ_SIZE = 256 * 1024


def serve_stdio() -> None:
    with suppress(KeyboardInterrupt):
        anyio.run(_serve)


async def _serve() -> None:
    stdio, connection, memory = Stdio(), RpcConnection(), Memory()
    loop = asyncio.get_running_loop()
    home, environ = Home(os.environ), dict(os.environ)
    start_logging(home, environ)
    writing = asyncio.create_task(connection.write_until_closed(stdio.send))  # it outlasts the work
    async with anyio.create_task_group() as work:
        writing.add_done_callback(lambda _: work.cancel_scope.cancel())
        if sys.platform != "win32":
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                loop.add_signal_handler(number, work.cancel_scope.cancel)
        work.start_soon(memory.serve)
        server = AgentServer(connection, work, home, environ, memory.release)
        await connection.read_until_closed(stdio.receive, server.handlers(), work)
        await anyio.lowlevel.checkpoint()  # answer the quick requests that came with the EOF
        work.cancel_scope.cancel()
    with anyio.move_on_after(_LAST_WRITE_SECONDS):
        await connection.drain(0)
    logging.shutdown()
    os._exit(0)  # a thread may be blocked on stdin or inside an import, and nothing is left to save


class Stdio:
    """Reserves the process's stdin and stdout for the protocol.

    A call that could block runs in a thread, which works alike on pipes, sockets, files and Windows. A thread costs
    more than the call, so a pipe or socket that is known to be ready is used directly. The descriptors stay blocking,
    since other processes may share that flag.
    """

    def __init__(self) -> None:
        # The copies are not inherited. What a library or a child prints goes to stderr, and stdin is empty.
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        for descriptor in (self._input, self._output):
            if sys.platform == "win32":
                import msvcrt

                msvcrt.setmode(descriptor, os.O_BINARY)
            else:
                os.set_blocking(descriptor, True)
        self._polls_input = _can_poll(self._input)
        self._polls_output = _can_poll(self._output)
        limiter = anyio.CapacityLimiter(2)  # its own, so that busy tools cannot starve the connection
        self._in_thread = partial(anyio.to_thread.run_sync, abandon_on_cancel=True, limiter=limiter)

    async def receive(self) -> bytes:
        """Empty at the end of the input."""
        if self._polls_input:
            await anyio.wait_readable(self._input)
            return os.read(self._input, _READ_SIZE)
        return await self._in_thread(os.read, self._input, _READ_SIZE)

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        if sys.platform != "win32" and self._polls_output:
            while rest and select.select([], [self._output], [], 0)[1]:
                rest = rest[os.write(self._output, rest[: select.PIPE_BUF]) :]  # this much never blocks
        while rest:
            rest = rest[await self._in_thread(os.write, self._output, rest) :]


def _can_poll(descriptor: int) -> bool:
    return sys.platform != "win32" and stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)
