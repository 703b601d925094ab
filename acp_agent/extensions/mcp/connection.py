"""One connection to an MCP server, from handshake to close. Only this module uses the SDK's client."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup
from mcp import Client
from mcp.client import MCPMessage, NotificationFilter, SendNext
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from mcp.types import METHOD_NOT_FOUND, REQUEST_TIMEOUT, Implementation
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from acp_agent import __version__
from acp_agent.extensions.mcp.tool_list import McpTool, parse_tool_list
from acp_agent.loop.messages import Json

log = logging.getLogger(__name__)

PROBE_SECONDS = 3
LIST_SECONDS = 30
MAX_PAGES = 1000
MAX_TOOLS = 500
_RELISTEN_SECONDS = 5


class Transport(Protocol):
    @property
    def failure(self) -> str:
        """Why the last connection failed, if the transport knows."""

    @property
    def stderr_tail(self) -> str: ...

    def open(self) -> AbstractAsyncContextManager[tuple[Any, Any]]: ...


class McpConnection:
    def __init__(self, transport: Transport, on_tools: Callable[[list[McpTool], list[str]], None]) -> None:
        self._transport = transport
        self._on_tools = on_tools
        self._ended = anyio.Event()
        self._stale = anyio.Event()
        self._fresh = anyio.Event()
        self._entries: list[Any] = []
        self._client: Client
        self.tasks: TaskGroup

    @asynccontextmanager
    async def open(self, *, probe: bool) -> AsyncIterator[None]:
        """Connect and list the tools. With `probe`, first try the newer protocol, which has no handshake."""
        self._client = Client(
            self._watched_transport(),
            mode="auto" if probe else "legacy",
            client_info=Implementation(name="acp-agent", version=__version__),
            middleware=[self._middleware, NotificationFilter(self._observe)],
            validate_tool_results=False,  # the call has already run, so the model gets the result in any case
        )
        async with self._client, anyio.create_task_group() as self.tasks:
            if self._client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                self.tasks.start_soon(self._listen)
            await self._list_tools()
            self._fresh.set()
            self.tasks.start_soon(self._keep_listing)
            yield
            self.tasks.cancel_scope.cancel()

    async def ended(self) -> None:
        await self._ended.wait()

    async def listed(self) -> None:
        """Wait until the changes that the server has announced are known."""
        await self._fresh.wait()

    async def call(self, name: str, arguments: Json, show: Callable[[str], Awaitable[None]]) -> Json | None:
        """The result as JSON, or None if the server had forgotten this session and so ran nothing."""

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            await show(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        try:
            result = await self._client.call_tool(name, arguments, progress_callback=on_progress)
        except SessionNotFoundError:
            self._ended.set()
            return None
        except ConnectionClosedError as error:
            raise ConnectionError from error
        except ValidationError as error:
            raise ValueError("its answer is not a valid tool result") from error
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    @asynccontextmanager
    async def _watched_transport(self) -> AsyncIterator[tuple[Any, Any]]:
        """The SDK does not report that an idle connection closed, so messages are relayed here to detect it."""
        relay, relayed = anyio.create_memory_object_stream[Any]()

        async def pass_on(incoming: Any) -> None:
            with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    await relay.send(message)
            self._ended.set()

        with relay, relayed:
            async with self._transport.open() as (incoming, outgoing), anyio.create_task_group() as tasks:
                tasks.start_soon(pass_on, incoming)
                yield relayed, outgoing
                tasks.cancel_scope.cancel()

    async def _middleware(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        if message.method == "server/discover":
            # An older server may ignore the probe, and the SDK would wait as long as the first prompt does.
            with anyio.move_on_after(PROBE_SECONDS):
                return await call_next(message)
            raise RequestTimeoutError(code=REQUEST_TIMEOUT, message="No answer")
        result = await call_next(message)
        if message.method == "tools/list" and isinstance(entries := result.get("tools"), list):
            # The SDK refuses a whole page for one malformed tool. It needs only the names and the properties.
            self._entries = entries
            return {**result, "tools": [outline for entry in entries if (outline := _outline(entry))]}
        return result

    def _observe(self, message: MCPMessage[Any]) -> MCPMessage[Any]:
        if message.method == "notifications/tools/list_changed":
            self._mark_stale()
        return message

    def _mark_stale(self) -> None:
        self._stale.set()
        if self._fresh.is_set():
            self._fresh = anyio.Event()

    async def _listen(self) -> None:
        """The newer protocol announces changes only to a subscriber."""
        tools = self._client.server_capabilities.tools
        with suppress(MCPError):
            while tools and tools.list_changed:
                with suppress(SubscriptionLost, ConnectionClosedError):
                    async with self._client.listen(tools_list_changed=True) as changes:
                        self._mark_stale()  # changes before the subscription were not announced
                        async for _ in changes:
                            self._mark_stale()
                await anyio.sleep(_RELISTEN_SECONDS)

    async def _keep_listing(self) -> None:
        while True:
            await self._stale.wait()
            self._stale = anyio.Event()
            try:
                await self._list_tools()
            except (MCPError, ValidationError, TimeoutError) as error:
                log.warning("An MCP server keeps its earlier tools, since listing them failed: %r", error)
            if not self._stale.is_set():
                self._fresh.set()

    async def _list_tools(self) -> None:
        with anyio.fail_after(LIST_SECONDS):
            entries, is_complete = await self._pages()
        tools, problems = await anyio.to_thread.run_sync(parse_tool_list, entries[:MAX_TOOLS], abandon_on_cancel=True)
        if not is_complete or len(entries) > MAX_TOOLS:
            problems.append(f"its list is too long, so only the first {len(tools)} tools are used")
        self._on_tools(tools, problems)

    async def _pages(self) -> tuple[list[Any], bool]:
        entries: list[Any] = []
        cursor, seen = None, set[str]()
        while len(entries) <= MAX_TOOLS and len(seen) < MAX_PAGES:
            try:
                cursor = (await self._client.list_tools(cursor=cursor)).next_cursor
            except MCPError as error:
                if error.code == METHOD_NOT_FOUND:  # it has only prompts or resources
                    return entries, True
                raise
            entries += self._entries
            if not cursor or cursor in seen:
                return entries, True
            seen.add(cursor)
        return entries, False


def _outline(entry: Any) -> Json | None:
    match entry:
        case {"name": str(name), "inputSchema": {"properties": dict(properties)}}:
            kept = {key: value for key, value in properties.items() if isinstance(value, dict)}
            return {"name": name, "inputSchema": {"type": "object", "properties": kept}}
        case _:
            return None
