"""One connection to an MCP server, from handshake to close. Only this module uses the SDK's client."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from time import process_time
from typing import Any

import anyio
from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from acp_agent import __version__
from acp_agent.extensions.mcp.listing import McpListing, parse_listing
from acp_agent.extensions.mcp.questions import ServerQuestions
from acp_agent.extensions.mcp.results import resource_list
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.transports import HttpTransport, StdioTransport
from acp_agent.extensions.server_process import Changes
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Invocation
from acp_agent.workspace.files.reader import in_thread

log = logging.getLogger(__name__)

PROBE_SECONDS = 3
LIST_SECONDS = 30
PROMPT_LIST_SECONDS = 5  # short, because the tools wait for it
MAX_PAGES = 1000
MAX_ENTRIES = 10_000
_RELISTEN_SECONDS = 5
_RELIST_WAIT_SECONDS = 1
_RELIST_SHARE = 0.02  # of the time, for a server that keeps announcing changes
_LIST_CHANGED = ("notifications/tools/list_changed", "notifications/prompts/list_changed")


class McpConnection:
    def __init__(
        self, transport: StdioTransport | HttpTransport, settings: McpServerSettings, questions: ServerQuestions
    ) -> None:
        self.ended = anyio.Event()  # set it to close the connection
        self._transport = transport
        self._settings = settings
        self._questions = questions
        self._changes = Changes()
        self._announced = self._listed = 0  # how many changes the server has announced, and how many we know
        self._tool_page: list[Any] = []
        self._requests: set[anyio.TaskHandle[Json | Exception]] = set()

    @asynccontextmanager
    async def open(self, on_listing: Callable[[McpListing], None], *, probe: bool) -> AsyncIterator[None]:
        """Connect and list what the server offers. `probe` first tries the newer protocol, which has no handshake."""
        modes: Json = {mode: {} for mode in self._questions.modes}
        self._client = Client(
            self._watched_transport(),
            mode="auto" if probe else "legacy",
            client_info=types.Implementation(name="acp-agent", version=__version__),
            middleware=[self._middleware],
            elicitation_callback=self._elicit if modes else None,
            elicitation_capabilities=types.ElicitationCapability(**modes) if modes else None,
            validate_tool_results=False,  # the call has already run, so the model gets the result in any case
        )
        async with self._client, anyio.create_task_group() as self._tasks:
            if self._client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                self._tasks.start_soon(self._listen)
            on_listing(await self._list())
            self._tasks.start_soon(self._keep_listing, on_listing)
            try:
                yield
            finally:
                self.ended.set()
                self._tasks.cancel_scope.cancel()

    async def request(self, method: str, params: Json, invocation: Invocation | None) -> Json:
        """It is sent from a separate task, so that a cancel does not wait while the server is notified."""

        async def show(progress: float, total: float | None, message: str | None) -> None:
            if invocation and task in self._requests:
                await invocation.show(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        self._requests.add(task := self._tasks.start_soon(self._send, method, params, show))
        try:
            outcome = await task
        except anyio.TaskCancelled:
            outcome = ConnectionError() if task in self._requests else ValueError("its answer could not be read")
        finally:
            self._requests.discard(task)
            task.cancel()
        match outcome:
            case MCPError(code=types.URL_ELICITATION_REQUIRED, data={"elicitations": list(links)}):
                raise ValueError(await self._questions.show_required_links(links))
            case ValidationError():
                raise ValueError(f"its answer is not a valid result of {method}")
            case Exception():
                raise outcome
        return outcome

    async def catch_up(self) -> None:
        """Wait briefly until the changes that the server has announced are known."""
        announced = self._announced
        with anyio.move_on_after(_RELIST_WAIT_SECONDS), self._transport.pace.hurried():
            await self._changes.until(lambda: self._listed >= announced)

    async def _send(self, method: str, params: Json, show: Callable[..., Any]) -> Json | Exception:
        """A resource, or the list of them, comes in the form of a tool's result."""
        client = self._client
        try:
            match method:
                case "tools/call":
                    return _as_json(await client.call_tool(**params, progress_callback=show))
                case "prompts/get":
                    return _as_json(await client.get_prompt(**params))
                case "resources/read":
                    contents = _as_json(await client.read_resource(**params))["contents"]
                    return {"content": [{"resource": each} for each in contents]}
            resources = await self._pages(client.list_resources, "resources")
            return resource_list([*resources, *await self._pages(client.list_resource_templates, "resourceTemplates")])
        except Exception as error:
            return error

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        return types.ElicitResult(**await self._questions.ask(_as_json(params)))

    @asynccontextmanager
    async def _watched_transport(self) -> AsyncIterator[tuple[Any, Any]]:
        """The SDK reports neither an idle connection that closes nor an unreadable answer, so messages pass here."""
        relay, relayed = anyio.create_memory_object_stream[Any]()

        async def pass_on(incoming: Any) -> None:
            with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in incoming:
                    message = item if isinstance(item, Exception) else item.message
                    self._observe(message)
                    if getattr(message, "method", "") != "notifications/message":  # a log, which nothing shows
                        await relay.send(item)
                    await self._transport.pace.read(len(str(getattr(message, "params", ""))))
            self.ended.set()

        with relay, relayed:
            async with self._transport.open() as (incoming, outgoing), anyio.create_task_group() as tasks:
                tasks.start_soon(pass_on, incoming)
                yield relayed, outgoing
                tasks.cancel_scope.cancel()

    def _observe(self, message: object) -> None:
        match message:
            case types.JSONRPCNotification(method=method) if method in _LIST_CHANGED:
                self._mark_stale()
            case types.JSONRPCNotification(method="notifications/elicitation/complete", params=dict(params)):
                self._questions.complete(str(params.get("elicitationId")))
            case types.JSONRPCRequest(method="elicitation/create", params=params):
                self._questions.report_if_unsupported(params or {})
            case types.JSONRPCError(id=None, error=error) if error.code not in (
                types.PARSE_ERROR,
                types.INVALID_REQUEST,
            ):
                pass  # some servers answer a notification that they do not know
            case types.JSONRPCError(id=None) | ValueError():
                while self._requests:  # it does not say which request it answers
                    self._requests.pop().cancel()

    async def _middleware(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        # An older server may ignore the probe, and the SDK would wait as long as the first prompt does.
        with (
            anyio.move_on_after(PROBE_SECONDS if message.method == "server/discover" else None) as probing,
            nullcontext() if message.method == "subscriptions/listen" else self._transport.pace.hurried(),
        ):
            result = await call_next(message)
        if probing.cancelled_caught:
            raise RequestTimeoutError(code=types.REQUEST_TIMEOUT, message="No answer")
        if message.method == "tools/list" and isinstance(entries := result.get("tools"), list):
            # The SDK refuses a whole page for one malformed tool. It needs only the names and the properties.
            self._tool_page = entries
            return {**result, "tools": [outline for entry in entries if (outline := _outline(entry))]}
        return result

    def _mark_stale(self) -> None:
        self._announced += 1
        self._changes.announce()

    async def _listen(self) -> None:
        """The newer protocol announces changes only to a subscriber."""
        capabilities = self._client.server_capabilities
        tools, prompts = (bool(each and each.list_changed) for each in (capabilities.tools, capabilities.prompts))
        try:
            while tools or prompts:
                with suppress(SubscriptionLost, ConnectionClosedError):
                    async with self._client.listen(tools_list_changed=tools, prompts_list_changed=prompts) as changes:
                        self._mark_stale()  # changes before the subscription were not announced
                        async for _ in changes:
                            self._mark_stale()
                await anyio.sleep(_RELISTEN_SECONDS)
        except Exception as error:  # calls still work without the subscription
            log.info("An MCP server no longer announces changes: %s", type(error).__name__)

    async def _keep_listing(self, on_listing: Callable[[McpListing], None]) -> None:
        while True:
            await self._changes.until(lambda: self._announced > self._listed)
            announced, started = self._announced, process_time()
            try:
                on_listing(await self._list())
            except Exception as error:
                log.warning("An MCP server keeps its earlier tools, since listing failed: %s", type(error).__name__)
            self._listed = announced
            self._changes.announce()
            if self._announced > announced:
                await self._transport.pace.rest(min((process_time() - started) / _RELIST_SHARE, LIST_SECONDS))

    async def _list(self) -> McpListing:
        client, offers = self._client, self._client.server_capabilities
        with anyio.fail_after(LIST_SECONDS):
            tools = await self._pages(client.list_tools, "tools")
        prompts = None
        with anyio.move_on_after(PROMPT_LIST_SECONDS), suppress(MCPError, ValidationError):
            prompts = await self._pages(client.list_prompts, "prompts") if offers.prompts is not None else []
        parts = (tools, prompts, client.instructions or "", offers.resources is not None)
        return await in_thread(parse_listing, self._settings, *parts)

    async def _pages(self, list_page: Callable[..., Awaitable[Any]], key: str) -> list[Any]:
        entries: list[Any] = []
        cursor, seen = None, set[str]()
        while len(entries) < MAX_ENTRIES and len(seen) < MAX_PAGES:
            try:
                page = await list_page(cursor=cursor)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND:
                    break
                raise
            entries += self._tool_page if key == "tools" else _as_json(page)[key]
            if (cursor := page.next_cursor) is None or cursor in seen:
                break
            seen.add(cursor)
        return entries


def _as_json(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _outline(entry: Any) -> Json | None:
    match entry:
        case {"name": str(name), "inputSchema": {"properties": dict(properties)}}:
            kept = {key: value for key, value in properties.items() if isinstance(value, dict)}
            return {"name": name, "inputSchema": {"type": "object", "properties": kept}}
        case _:
            return None
