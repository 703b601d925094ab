"""Carries TCP connections between the private network and the user's localhost."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import closing, suppress
from typing import Any, TypeAlias

import anyio

from acp_agent.workspace.sandbox.holder import Holder
from acp_agent.workspace.sandbox.linux import listening_ports

NewSocket: TypeAlias = Callable[[socket.AddressFamily], Awaitable[socket.socket]]
Handler: TypeAlias = Callable[[socket.socket], Coroutine[Any, Any, None]]

_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_POLL_SECONDS = 0.25
_MAX_PUBLISHED = 32
_MAX_CONNECTIONS = 128  # to one listener; more wait, so that a command cannot use up the agent's descriptors
_CHUNK_BYTES = 256 << 10


async def outside_socket(family: socket.AddressFamily) -> socket.socket:
    made = socket.socket(family)
    made.setblocking(False)
    return made


async def connect(made: socket.socket, address: tuple[Any, ...]) -> socket.socket:
    try:
        await asyncio.get_running_loop().sock_connect(made, address)
    except BaseException:
        made.close()
        raise
    return made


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
            listening.bind(("127.0.0.1", port))
            listening.listen(socket.SOMAXCONN)
        except OSError:
            listening.close()
            raise
        self.port: int = listening.getsockname()[1]
        self._socket = listening
        self._slots = anyio.Semaphore(_MAX_CONNECTIONS)
        self._task = asyncio.create_task(self._serve(handle))

    async def aclose(self) -> None:
        self._task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])
        self._socket.close()

    async def _serve(self, handle: Handler) -> None:
        async def serve_one(client: socket.socket) -> None:
            with closing(client), suppress(OSError):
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


def _to_localhost(new_socket: NewSocket, port: int) -> Handler:
    async def handle(client: socket.socket) -> None:
        for family, address in _LOOPBACKS.items():
            with suppress(OSError), await connect(await new_socket(family), (address, port)) as server:
                return await splice(client, server)
        return None

    return handle


class PrivateNetwork:
    def __init__(self, holder: Holder) -> None:
        self.unpublished: set[int] = set()  # servers inside whose port is taken on the user's side
        self._holder = holder
        self._own_ports: set[int] = set()
        self._forwards: dict[int, tuple[Listener, int]] = {}  # with the number of commands that use each
        self._published: dict[int, Listener] = {}
        self._publisher: asyncio.Task[None] | None = None

    async def listen(self, handle: Handler, port: int = 0) -> Listener:
        """Listen inside. Raises OSError."""
        listener = Listener(await self._holder.new_socket(), port, handle)
        self._own_ports.add(listener.port)
        return listener

    async def stop_listening(self, listener: Listener) -> None:
        await listener.aclose()
        self._own_ports.discard(listener.port)

    async def forward(self, port: int) -> None:
        """Let commands reach this port of the user's localhost, until `stop_forwarding`. Raises OSError."""
        if port not in self._forwards:
            self._forwards[port] = await self.listen(_to_localhost(outside_socket, port), port), 0
        listener, users = self._forwards[port]
        self._forwards[port] = listener, users + 1

    async def stop_forwarding(self, port: int) -> None:
        listener, users = self._forwards.pop(port)
        if users > 1:
            self._forwards[port] = listener, users - 1
        else:
            await self.stop_listening(listener)

    def publish_while(self, running: Callable[[], Collection[object]]) -> None:
        """Keep the servers inside reachable on the user's localhost, for as long as any command runs."""
        if self._publisher is None or self._publisher.done():
            self._publisher = asyncio.create_task(self._publish(running))

    async def aclose(self) -> None:
        if self._publisher:
            self._publisher.cancel()
            await asyncio.wait([self._publisher])
        await self._set_published(set())

    async def _publish(self, running: Callable[[], Collection[object]]) -> None:
        while running() or self._published:
            await anyio.sleep(_POLL_SECONDS)
            own_before = set(self._own_ports)
            ports = await anyio.to_thread.run_sync(listening_ports, self._holder.pid) if running() else set()
            await self._set_published(ports - own_before - self._own_ports)

    async def _set_published(self, ports: set[int]) -> None:
        for port in self._published.keys() - ports:
            await self._published.pop(port).aclose()
        for port in sorted(ports - self._published.keys())[: _MAX_PUBLISHED - len(self._published)]:
            with suppress(OSError):
                handle = _to_localhost(self._holder.new_socket, port)
                self._published[port] = Listener(await outside_socket(socket.AF_INET), port, handle)
        self.unpublished = ports - self._published.keys()
