"""Runs one MCP server for a session: connects, reports failures, and reconnects when it is next needed."""

import math
import re
from collections.abc import Awaitable, Callable

import anyio

from acp_agent.extensions.mcp.connection import McpConnection, Transport
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.tool_list import McpTool
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import ToolError

START_SECONDS = 120  # `npx` and `uvx` may first download the server
MAX_RESTARTS = 3  # in a row, with no call answered between them
_RELIST_SECONDS = 1
_MAX_REASON_LENGTH = 400
_MIN_SECRET_LENGTH = 8


class McpServer:
    def __init__(
        self,
        name: str,
        settings: McpServerSettings,
        transport: Transport,
        *,
        notify: Callable[[str], None],
        on_settled: Callable[[list[McpTool]], None],
    ) -> None:
        """`on_settled` gets the tools whenever they change, and an empty list once the server is given up."""
        self._label = f"The MCP server “{name}”"
        self._settings = settings
        self._transport = transport
        self._notify = notify
        self._on_settled = on_settled
        self._connection: McpConnection | None = None
        self._changed = anyio.Event()  # set and replaced whenever a connection opens or ends
        self._wanted: anyio.Event | None = None  # only between connections
        self._restarts = 0
        self._has_connected = False
        self._given_up = False
        self._last_reason = "the session has ended"
        self._reported: set[str] = set()

    async def run(self) -> None:
        try:
            while True:
                await self._connect_and_serve()
                if not self._has_connected or self._restarts == MAX_RESTARTS:
                    break
                self._notify(f"{self._label} stopped: {self._last_reason}. It is tried again when next needed.")
                self._wanted = anyio.Event()
                self._announce_change()
                await self._wanted.wait()
                self._wanted = None
                self._restarts += 1
            self._notify(f"{self._label} is not available: {self._last_reason}. Its tools are left out.")
        finally:
            self._given_up = True
            self._on_settled([])
            self._announce_change()

    async def call(self, name: str, arguments: Json, show: Callable[[str], Awaitable[None]]) -> Json:
        """Raises ToolError."""
        for _ in range(2):
            connection = await self._connected()
            ended = self._changed
            try:
                result = await _call_in_task(connection, name, arguments, show)
            except ConnectionError as error:
                with anyio.move_on_after(_RELIST_SECONDS):
                    await ended.wait()
                reason = self._last_reason if ended.is_set() else "the connection broke"
                raise ToolError(f"{self._label} stopped: {reason}. The call may have had an effect.") from error
            except Exception as error:
                raise ToolError(f"{self._label} failed the call: {self._redact(_describe(error))}") from error
            if result is not None:
                self._restarts = 0
                with anyio.move_on_after(_RELIST_SECONDS):  # so that the next prompt has the tools that this call added
                    await connection.listed()
                return result
            await ended.wait()
        raise ToolError(f"{self._label} keeps forgetting the session, so the call did not run.")

    async def _connected(self) -> McpConnection:
        has_asked = False
        while self._connection is None and not self._given_up and not has_asked:
            if self._wanted:  # else the last connection is still closing, or another call has asked
                self._wanted.set()
                has_asked = True
            await self._changed.wait()
        if self._connection is None:
            raise ToolError(f"{self._label} is not available: {self._last_reason}. Go on without it.")
        return self._connection

    async def _connect_and_serve(self) -> None:
        with anyio.move_on_after(START_SECONDS) as starting:
            # Some older servers exit when they get the probe, so those that fail at once get a second try without.
            for probe in (False,) if self._settings.sse else (True, False):
                reason = await self._serve(starting, probe)
                if starting.deadline == math.inf:
                    break
        if starting.cancelled_caught:
            reason = f"it did not answer within {START_SECONDS} s"
        lines = " ".join(self._redact(self._transport.stderr_tail).strip().splitlines()[-3:])
        printed = f" (it last printed: {lines[-_MAX_REASON_LENGTH:]})" if lines else ""
        self._last_reason = self._redact(reason)[:_MAX_REASON_LENGTH].rstrip(".") + printed

    async def _serve(self, starting: anyio.CancelScope, probe: bool) -> str:
        """Returns why the connection failed or ended."""
        connection = McpConnection(self._transport, self._take_tools)
        try:
            async with connection.open(probe=probe):
                starting.deadline = math.inf
                self._connection, self._has_connected = connection, True
                self._announce_change()
                try:
                    await connection.ended()
                finally:
                    self._connection = None
        except Exception as error:
            return self._transport.failure or _describe(error)
        return self._transport.failure or "it closed the connection"

    def _take_tools(self, tools: list[McpTool], problems: list[str]) -> None:
        for problem in problems:
            if problem not in self._reported:
                self._reported.add(problem)
                self._notify(f"{self._label}: {problem}.")
        self._on_settled(tools)

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _redact(self, text: str) -> str:
        """Remove anything that may be one of the server's keys, and terminal escapes."""
        settings = self._settings
        words = [word for value in settings.headers.values() for word in value.split()]
        for secret in (settings.url, *words, *settings.env.values()):
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, "…")
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)


async def _call_in_task(
    connection: McpConnection, name: str, arguments: Json, show: Callable[[str], Awaitable[None]]
) -> Json | None:
    """Make the call in a separate task, so that a cancel does not wait while the server is notified."""
    scope, done = anyio.CancelScope(), anyio.Event()
    outcome: Json | Exception | None = ConnectionError()

    async def call() -> None:
        nonlocal outcome
        try:
            with scope:
                outcome = await connection.call(name, arguments, show_while_awaited)
        except Exception as error:
            outcome = error
        finally:
            done.set()

    async def show_while_awaited(progress: str) -> None:
        if not scope.cancel_called:
            await show(progress)

    connection.tasks.start_soon(call)
    try:
        await done.wait()
    finally:
        scope.cancel()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
