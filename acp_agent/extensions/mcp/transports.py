"""The two ways to reach a server: as a child process, or at a URL over streamable HTTP or the older SSE transport."""

import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from anyio.abc import ObjectSendStream
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from acp_agent.extensions.host import Workspace
from acp_agent.extensions.mcp.oauth import OAuthAccount
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.server_process import EXIT_SECONDS, MAX_MESSAGE_BYTES, Pace, ServerProcess
from acp_agent.http_client import new_client
from acp_agent.workspace.process.programs import which

# For lines that may not be valid JSON. These look only at the keys before the first nested object, or at the last key.
_ANSWER = re.compile(r"""^[\[ ]*\{(?=[^{]*?["'](?:jsonrpc|result)["']\s*:)|"jsonrpc":\s*"2.0"[^{]{0,40}$""")
_NOT_AN_ANSWER = re.compile(r"""^[\[ ]*\{[^{]*?["'](?:method["']|level["']|id["']\s*:\s*null)""")
_ID = re.compile(r"""^[\[ ]*\{[^{]*?["']id["']\s*:\s*"?(\d{1,18})|"id":\s*"?(\d{1,18})"?\}$""")
_CONNECT_SECONDS = 30


class StdioTransport(ServerProcess, ObjectSendStream[SessionMessage]):
    sent_token = ""

    def __init__(self, settings: McpServerSettings, workspace: Workspace) -> None:
        super().__init__()
        self._settings = settings
        self._workspace = workspace

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        settings, workspace = self._settings, self._workspace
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
    try:
        message = jsonrpc_message_adapter.validate_json(_without_half_surrogates(brace + rest), by_name=False)
        return None if prefix and hasattr(message, "method") else SessionMessage(message)
    except (ValueError, RecursionError):
        pass
    if prefix.strip("[ ") or not _ANSWER.search(text) or _NOT_AN_ANSWER.search(text):
        return None
    if not (number := _ID.search(text)):
        return ValueError("An answer could not be read")
    error = ErrorData(code=PARSE_ERROR, message="its answer could not be read")
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=int(number[1] or number[2]), error=error))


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
        self._settings = settings
        self._account = account
        self._sse = sse

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        url, limit = self._settings.url, MAX_MESSAGE_BYTES
        http = new_client(
            headers={name: value.strip() for name, value in self._settings.headers.items()},
            auth=self._account.auth if self._account else None,
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None),  # each call has its own limit
            event_hooks={"request": [_shorten_close_timeout], "response": [self._record_status]},
        )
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
