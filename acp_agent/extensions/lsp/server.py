"""One server's life: started on first need, stopped when idle, and left alone for a while after it fails."""

from __future__ import annotations

import logging
import subprocess
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import Process, TaskGroup

from acp_agent.extensions.lsp.catalogue import Spec
from acp_agent.extensions.lsp.connection import LspConnection
from acp_agent.extensions.lsp.errors import ServerError, ServerGone
from acp_agent.extensions.lsp.settings import LspSettings
from acp_agent.loop.events import Emit, Notice
from acp_agent.workspace.files.errors import FileError
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.roots import Roots

if TYPE_CHECKING:
    from acp_agent.extensions.lsp.wire import Wire

log = logging.getLogger(__name__)

BACKOFF_SECONDS = (5, 30, 120, 600)  # after each failure running; the last one repeats
STEADY_SECONDS = 300  # a server that lasted this long starts its back-off afresh
GOODBYE_SECONDS = 0.3
MAX_KEPT_OPEN = 8
MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True, slots=True)
class LspHost:
    """What a session lends to its servers."""

    settings: LspSettings
    roots: Roots
    files: Files
    children: Children
    notify: Emit
    tasks: TaskGroup
    clock: Callable[[], float]

    async def text_of(self, path: Path) -> str | None:
        """The text as the user sees it, or None if there is none that a server should be given."""
        with suppress(FileError):
            text = await self.files.read_text(path)
            return text if len(text) <= MAX_CHARACTERS else None
        return None


@dataclass(slots=True)
class _Life:
    """One process, from the wish to start it until it is gone."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    settled: anyio.Event = field(default_factory=anyio.Event)  # it is ready, or never will be
    over: anyio.Event = field(default_factory=anyio.Event)
    connection: LspConnection | None = None
    failure: str = ""


def _load_wire(seconds: float) -> Wire:
    from acp_agent.extensions.lsp.wire import Wire

    return Wire(seconds)


class LanguageServer:
    def __init__(self, spec: Spec, argv: Sequence[str], env: Mapping[str, str], host: LspHost) -> None:
        self.spec = spec
        self.host = host
        self._argv = argv
        self._env = env
        self._lock = anyio.Lock()
        self._life: _Life | None = None
        self._last_used = 0.0
        self._failures = 0
        self._failure = ""
        self._retry_at = -inf

    @property
    def resting(self) -> bool:
        return self.host.clock() < self._retry_at

    @asynccontextmanager
    async def connected(self, leaving: Collection[Path] = ()) -> AsyncIterator[LspConnection]:
        """The running server, brought up to date with the files, for one user at a time. Raises ServerError.

        `leaving` names the documents whose text the caller will set itself.
        """
        async with self._lock:
            try:
                connection = await self._connection()
                await self._catch_up(connection, leaving)
                yield connection
            finally:
                self._last_used = anyio.current_time()

    async def aclose(self) -> None:
        self._retry_at, self._failure = inf, "was stopped"
        if life := self._life:
            life.scope.cancel()
            await life.over.wait()

    async def _connection(self) -> LspConnection:
        if (life := self._life) and (life.scope.cancel_called or (life.connection and life.connection.wire.ending)):
            await life.over.wait()
        if self.resting:
            raise ServerGone(f"{self._failure}, and is not started again yet")
        if self._life is None:
            self._life = _Life()
            self.host.tasks.start_soon(self._live, self._life)
        life = self._life
        await life.settled.wait()
        if life.connection is None:
            raise ServerGone(life.failure or "was stopped")
        return life.connection

    async def _catch_up(self, connection: LspConnection, leaving: Collection[Path]) -> None:
        """An open document hides the file on disk, which the user or a command may have changed since."""
        for path in list(connection.documents)[:-MAX_KEPT_OPEN]:
            connection.show(path, None)
        await connection.tell_of_disk_changes()
        for path in [path for path in connection.documents if path not in leaving]:
            connection.show(path, await self.host.text_of(path))

    async def _live(self, life: _Life) -> None:
        """Runs in the session's task group, so it never raises."""
        born = self.host.clock()
        try:
            await self._run_process(life)
        except Exception as error:
            log.debug("The language server %s failed", self.spec.name, exc_info=True)
            life.failure = f"could not be run ({error})"
        finally:
            first_failure = bool(life.failure) and self._back_off(life.failure, self.host.clock() - born)
            self._life = None
            life.settled.set()
            life.over.set()
        if first_failure:
            text = (
                f"The language server {self.spec.name} {life.failure}. Work goes on without it, and it will be "
                f"tried again later. Check `{' '.join(self._argv)}`, or list it in `disabled_servers` under [lsp]."
            )
            with suppress(Exception):
                await self.host.notify(Notice(text, "warning"))

    def _back_off(self, failure: str, lasted: float) -> bool:
        """Returns whether this is the first failure of a series."""
        self._failures = 1 if lasted >= STEADY_SECONDS else self._failures + 1
        pause = BACKOFF_SECONDS[min(self._failures, len(BACKOFF_SECONDS)) - 1]
        self._failure, self._retry_at = failure, max(self._retry_at, self.host.clock() + pause)
        return self._failures == 1

    async def _run_process(self, life: _Life) -> None:
        host, process = self.host, None
        try:
            with life.scope:
                wire = await anyio.to_thread.run_sync(_load_wire, host.settings.request_seconds, abandon_on_cancel=True)
                process = await host.children.spawn(
                    self._argv, cwd=host.roots.cwd, env=self._env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
                await self._serve(life, process, LspConnection(self.spec, host.roots, wire))
        finally:
            if process:
                await host.children.stop(process)

    async def _serve(self, life: _Life, process: Process, connection: LspConnection) -> None:
        async def carry() -> None:
            with carrying:  # shielded, so that it can still carry the goodbye
                await connection.wire.run(process, connection.handlers)
            if not life.scope.cancel_called:
                life.failure = life.failure or connection.wire.ending or ""
                life.scope.cancel()

        carrying = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(carry)
            try:
                await connection.initialize()
                life.connection = connection
                life.settled.set()
                await self._until_idle()
            except ServerError as error:
                life.failure = str(error)
            finally:
                life.scope.cancel()
                if life.connection and not connection.wire.ending:
                    await _say_goodbye(connection, process)
                connection.abandon()
                carrying.cancel()

    async def _until_idle(self) -> None:
        self._last_used, idle = anyio.current_time(), self.host.settings.idle_seconds
        while self._lock.locked() or anyio.current_time() < self._last_used + idle:
            await anyio.sleep_until((anyio.current_time() if self._lock.locked() else self._last_used) + idle)


async def _say_goodbye(connection: LspConnection, process: Process) -> None:
    """A server that is let go in order can save its caches."""
    with anyio.move_on_after(GOODBYE_SECONDS, shield=True), suppress(ServerError):
        await connection.wire.request("shutdown")
        connection.wire.notify("exit")
        await process.wait()
