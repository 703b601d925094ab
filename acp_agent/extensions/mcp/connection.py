"""One connection to an MCP server, from handshake to close: to a child process, or to a URL over HTTP or SSE."""

import json
import logging
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectSendStream
from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp.shared.message import SessionMessage
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from acp_agent import __version__
from acp_agent.extensions.host import Workspace
from acp_agent.extensions.mcp.listing import McpListing, parse_listing
from acp_agent.extensions.mcp.oauth import OAuthAccount
from acp_agent.extensions.mcp.questions import ServerQuestions
from acp_agent.extensions.mcp.results import resource_list
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.server_process import EXIT_SECONDS, MAX_MESSAGE_BYTES, Changes, Pace, ServerProcess
from acp_agent.http_client import new_client
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Invocation
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.process.programs import which

log = logging.getLogger(__name__)

PROBE_SECONDS = 3
LIST_SECONDS = 30
PROMPT_LIST_SECONDS = 5  # short, because the tools wait for it
MAX_PAGES = 1000
MAX_ENTRIES = 10_000
_RELISTEN_SECONDS = 5
_RELIST_WAIT_SECONDS = 1
_RELIST_PAUSE_SECONDS = 10  # for a server that keeps announcing changes; a call or a prompt ends the pause
_UNREADABLE = (types.PARSE_ERROR, types.INVALID_REQUEST)
_LIST_CHANGED = ("notifications/tools/list_changed", "notifications/prompts/list_changed")
# For lines that may not be valid JSON. These look only at the keys before the first nested object, or at the last key.
_ANSWER = re.compile(r"""^[\[ ]*\{(?=[^{]*?["'](?:jsonrpc|result)["']\s*:)|"jsonrpc":\s*"2.0"[^{]{0,40}$""")
_NOT_AN_ANSWER = re.compile(r"""^[\[ ]*\{[^{]*?["'](?:method["']|level["']|id["']\s*:\s*null)""")
_ID = re.compile(r"""^[\[ ]*\{[^{]*?["']id["']\s*:\s*"?(\d{1,18})|"id":\s*"?(\d{1,18})"?\}$""")
_CONNECT_SECONDS = 30


class StdioTransport(ServerProcess, ObjectSendStream[SessionMessage]):
    sent_token, suggests_sse = "", False  # see HttpTransport

    def __init__(self, settings: McpServerSettings, workspace: Workspace) -> None:
        super().__init__()
        self.settings = settings
        self._workspace = workspace

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        settings, workspace = self.settings, self._workspace
        cwd, command = workspace.roots.cwd / os.path.expanduser(settings.cwd), os.path.expanduser(settings.command)
        env = await workspace.environment.get() | settings.env
        if not os.path.isdir(cwd):
            raise OSError(f"its folder {cwd} does not exist")
        if (program := which(command, env, cwd)) is None:
            advice = ". Put its arguments in `args`" if " " in command and not settings.args else ""
            raise OSError(f"`{command}` was not found, or is not executable{advice}")
        async with self.running(workspace.children, [str(program), *settings.args], cwd, env):
            yield self._messages(), self

    async def send(self, item: SessionMessage) -> None:
        self.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        """The process ends with the block of `open`."""

    async def _messages(self) -> AsyncIterator[SessionMessage | ValueError]:
        while line := await self.readline():
            if message := _parse(line):
                yield message


def _parse(line: bytes) -> SessionMessage | ValueError | None:
    """None for the banners and log lines that servers print among their messages.

    An unreadable answer becomes an error for its request, or a ValueError if it does not show which request that is.
    """
    text = line.decode("utf-8-sig", "replace").strip()
    prefix, brace, rest = text.partition("{")  # a print without a newline runs into the next message
    with suppress(ValueError, RecursionError):
        message = types.jsonrpc_message_adapter.validate_json(_without_half_surrogates(brace + rest), by_name=False)
        return None if prefix and hasattr(message, "method") else SessionMessage(message)
    if prefix.strip("[ ") or not _ANSWER.search(text) or _NOT_AN_ANSWER.search(text):
        return None
    if not (number := _ID.search(text)):
        return ValueError("An answer could not be read")
    error = types.ErrorData(code=types.PARSE_ERROR, message="its answer could not be read")
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=int(number[1] or number[2]), error=error))


def _without_half_surrogates(text: str) -> str:
    """A server leaves one when it cuts a string, and pydantic refuses it."""
    if "\\ud" not in text.lower():
        return text
    return json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace").decode()


class HttpTransport:
    def __init__(self, settings: McpServerSettings, account: OAuthAccount | None, sse: bool) -> None:
        self.pace = Pace()
        self.failure = ""  # the end of a sentence that starts with the server's name
        self.sent_token = ""  # kept so that it can be removed from the server's error messages
        self.suggests_sse = False
        self.settings = settings
        self._account = account
        self._sse = sse

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        url, limit = self.settings.url, MAX_MESSAGE_BYTES
        headers = {name: value.strip() for name, value in self.settings.headers.items()}
        auth = self._account.auth if self._account else None
        timeout = httpx2.Timeout(_CONNECT_SECONDS, read=None)  # each call has its own limit
        hooks = {"request": [_shorten_close_timeout], "response": [self._record_status]}
        http = new_client(headers=headers, auth=auth, timeout=timeout, event_hooks=hooks)
        if self._sse:
            async with sse_client(url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=limit) as streams:
                yield streams
        else:
            async with http, streamable_http_client(url, http_client=http, max_sse_event_size=limit) as streams:
                yield streams

    async def _record_status(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out."""
        if response.request.method == "POST" or self._sse:
            status = response.status_code
            self.suggests_sse = status in (400, 404, 405)  # by the specification, the older transport is then tried
            self.sent_token = response.request.headers.get("authorization", "").rpartition(" ")[2]
            advice = ". Check the credentials in its `headers`" if status in (401, 403) and not self._account else ""
            self.failure = f"answered HTTP {status}{advice}" if response.is_error else ""


async def _shorten_close_timeout(request: httpx2.Request) -> None:
    """The SDK would wait five seconds for a server that does not answer the request that ends its session."""
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(EXIT_SECONDS).as_dict()


class McpConnection:
    def __init__(self, transport: StdioTransport | HttpTransport, questions: ServerQuestions) -> None:
        self.ended = anyio.Event()  # set it to close the connection
        self.transport = transport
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
                pages = "; ".join(f"{link['url']} ({link.get('message')})" for link in links)
                raise ValueError(f"the user must first visit {pages}. Tell them, and call again when they are done")
            case ValidationError():
                raise ValueError(f"its answer is not a valid result of {method}")
            case Exception():
                raise outcome
        return outcome

    async def catch_up(self) -> None:
        """Wait briefly until the changes that the server has announced are known."""
        announced = self._announced
        with anyio.move_on_after(_RELIST_WAIT_SECONDS), self.transport.pace.hurried():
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
                    await self.transport.pace.read(len(str(getattr(message, "params", ""))))
            self.ended.set()

        with relay, relayed:
            async with self.transport.open() as (incoming, outgoing), anyio.create_task_group() as tasks:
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
            case types.JSONRPCError(id=None, error=error) if error.code not in _UNREADABLE:
                pass  # some servers answer a notification that they do not know
            case types.JSONRPCError(id=None) | ValueError():
                while self._requests:  # it does not say which request it answers
                    self._requests.pop().cancel()

    async def _middleware(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        # An older server may ignore the probe, and the SDK would wait as long as the first prompt does.
        seconds = PROBE_SECONDS if message.method == "server/discover" else None
        hurry = nullcontext() if message.method == "subscriptions/listen" else self.transport.pace.hurried()
        with anyio.move_on_after(seconds) as probing, hurry:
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
        with suppress(Exception):  # calls still work without the subscription
            while tools or prompts:
                with suppress(SubscriptionLost, ConnectionClosedError):
                    async with self._client.listen(tools_list_changed=tools, prompts_list_changed=prompts) as changes:
                        self._mark_stale()  # changes before the subscription were not announced
                        async for _ in changes:
                            self._mark_stale()
                await anyio.sleep(_RELISTEN_SECONDS)

    async def _keep_listing(self, on_listing: Callable[[McpListing], None]) -> None:
        while True:
            await self._changes.until(lambda: self._announced > self._listed)
            announced = self._announced
            try:
                on_listing(await self._list())
            except Exception as error:
                log.warning("An MCP server keeps its earlier tools, since listing failed: %s", type(error).__name__)
            self._listed = announced
            self._changes.announce()
            await self.transport.pace.rest(_RELIST_PAUSE_SECONDS)

    async def _list(self) -> McpListing:
        client, offers = self._client, self._client.server_capabilities
        with anyio.fail_after(LIST_SECONDS):
            tools = await self._pages(client.list_tools, "tools")
        prompts = None
        with anyio.move_on_after(PROMPT_LIST_SECONDS), suppress(MCPError, ValidationError):
            prompts = await self._pages(client.list_prompts, "prompts") if offers.prompts is not None else []
        parts = (tools, prompts, client.instructions or "", offers.resources is not None)
        return await in_thread(parse_listing, self.transport.settings, *parts)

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
    return None
