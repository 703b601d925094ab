"""Carries TCP connections between the private network and the user's localhost."""

import asyncio
import socket
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import anyio

from acp_agent.workspace.sandbox.holder import Holder
from acp_agent.workspace.sandbox.linux import listening_ports

Address: TypeAlias = tuple[socket.AddressFamily, tuple[str, int]]
NewSocket: TypeAlias = Callable[[socket.AddressFamily], socket.socket]  # in the private network, or in the user's
Handler: TypeAlias = Callable[[socket.socket], Coroutine[Any, Any, None]]

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.25
_MAX_PUBLISHED = 32
_MAX_CONNECTIONS = 128  # to one listener; more wait, so that a command cannot use up the agent's descriptors
_CHUNK_BYTES = 256 << 10


async def connect(new_socket: NewSocket, addresses: Iterable[Address]) -> socket.socket:
    """To the first address that answers. Raises OSError."""
    failure = OSError("it has no address")
    for family, address in addresses:
        try:
            with ExitStack() as on_failure, anyio.fail_after(_CONNECT_SECONDS):
                made = on_failure.enter_context(new_socket(family))
                made.setblocking(False)
                await asyncio.get_running_loop().sock_connect(made, address)
                on_failure.pop_all()
                return made
        except OSError as error:
            failure = error
    raise failure


async def splice(first: socket.socket, second: socket.socket) -> None:
    """Copy in both directions until both have ended, or one fails."""
    loop = asyncio.get_running_loop()

    async def copy(source: socket.socket, target: socket.socket) -> None:
        try:
            while data := await loop.sock_recv(source, _CHUNK_BYTES):
                await loop.sock_sendall(target, data)
                await anyio.lowlevel.checkpoint()  # neither call yields while data keeps coming
            target.shutdown(socket.SHUT_WR)
        except OSError:
            tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(copy, first, second)
        tasks.start_soon(copy, second, first)


class Listener:
    """Serves a loopback port in a task of its own, since a job outlives the call that started it."""

    def __init__(self, listening: socket.socket, port: int, handle: Handler) -> None:
        """Port 0 picks a free one. Raises OSError."""
        try:
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listening.setblocking(False)
            listening.bind(("127.0.0.1", port))
            listening.listen(socket.SOMAXCONN)
        except OSError:
            listening.close()
            raise
        self.port: int = listening.getsockname()[1]
        self._socket = listening
        self._slots = anyio.Semaphore(_MAX_CONNECTIONS)
        self._task = asyncio.create_task(self._serve(handle))

    def close(self) -> None:
        """The port is free at once, and its connections end a moment later."""
        self._task.cancel()
        self._task.get_loop().remove_reader(self._socket)
        self._socket.close()

    async def _serve(self, handle: Handler) -> None:
        async def serve_one(client: socket.socket) -> None:
            with client, suppress(OSError):
                await handle(client)
            self._slots.release()

        async with anyio.create_task_group() as tasks:
            while True:
                await self._slots.acquire()
                try:
                    tasks.start_soon(serve_one, (await asyncio.get_running_loop().sock_accept(self._socket))[0])
                except OSError:
                    self._slots.release()
                    await anyio.sleep(_POLL_SECONDS)


async def _to_localhost(new_socket: NewSocket, port: int, client: socket.socket) -> None:
    with await connect(new_socket, [(socket.AF_INET, ("127.0.0.1", port)), (socket.AF_INET6, ("::1", port))]) as server:
        await splice(client, server)


def _close_all_but(wanted: Collection[int], listeners: dict[int, Listener]) -> None:
    for port in listeners.keys() - wanted:
        listeners.pop(port).close()


class PrivateNetwork:
    def __init__(self, holder: Holder) -> None:
        self.holder = holder
        self.unpublished: set[int] = set()  # servers inside whose port is taken on the user's side
        self._commands: dict[int, set[int]] = {}  # the port of each one's proxy, and those that it may reach outside
        self._forwarded: dict[int, Listener] = {}
        self._published: dict[int, Listener] = {}
        self._publisher: asyncio.Task[None] | None = None

    @contextmanager
    def serving(self, proxy: Handler, ports: set[int]) -> Iterator[int]:
        """Give a command its proxy, whose port is yielded, and these ports of the user's localhost. Raises OSError."""
        listener = Listener(self.holder.new_socket(), 0, proxy)
        self._commands[listener.port] = ports
        try:
            for port in ports - self._forwarded.keys():
                inside = self.holder.new_socket()
                try:
                    self._forwarded[port] = Listener(inside, port, partial(_to_localhost, socket.socket, port))
                except OSError:
                    raise OSError(f"port {port} is in use inside the sandbox; stop the job that has it") from None
            if self._publisher is None or self._publisher.done():
                self._publisher = asyncio.create_task(self._publish())
            yield listener.port
        finally:
            listener.close()
            del self._commands[listener.port]
            _close_all_but({port for wanted in self._commands.values() for port in wanted}, self._forwarded)

    async def aclose(self) -> None:
        """Ends the holder too."""
        if self._publisher:
            self._publisher.cancel()
        _close_all_but((), self._published)
        await self.holder.aclose()

    async def _publish(self) -> None:
        """Keep the servers inside reachable on the user's localhost, for as long as any command runs."""
        while self._commands or self._published:
            await anyio.sleep(_POLL_SECONDS)
            own_before = {*self._commands, *self._forwarded}
            ports = await anyio.to_thread.run_sync(listening_ports, self.holder.pid) if self._commands else set()
            ports -= {*own_before, *self._commands, *self._forwarded}
            _close_all_but(ports, self._published)
            for port in sorted(ports - self._published.keys())[: _MAX_PUBLISHED - len(self._published)]:
                with suppress(OSError):
                    handle = partial(_to_localhost, self.holder.new_socket, port)
                    self._published[port] = Listener(socket.socket(), port, handle)
            self.unpublished = ports - self._published.keys()
