"""A server at a URL, over streamable HTTP or the older SSE transport."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.stdio import EXIT_SECONDS, MAX_MESSAGE_BYTES

_CONNECT_SECONDS = 30


class HttpTransport:
    stderr_tail = ""

    def __init__(self, settings: McpServerSettings) -> None:
        self._settings = settings
        self.failure = ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        self.failure = ""
        url = self._settings.url
        http = await anyio.to_thread.run_sync(self._make_client, abandon_on_cancel=True)  # it loads certificates
        if self._settings.sse:
            async with sse_client(
                url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams:
                yield streams
        else:
            async with (
                http,
                streamable_http_client(url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES) as streams,
            ):
                yield streams

    def _make_client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={name: value.strip() for name, value in self._settings.headers.items()},
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None),  # each call has its own limit
            event_hooks={"request": [_shorten_close_timeout], "response": [self._record_status]},
        )

    async def _record_status(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out."""
        if response.request.method != "POST" and not self._settings.sse:
            return
        advice = ". Check the credentials in its `headers`" if response.status_code in (401, 403) else ""
        self.failure = f"it answered HTTP {response.status_code}{advice}" if response.is_error else ""


async def _shorten_close_timeout(request: httpx2.Request) -> None:
    """The SDK would wait five seconds for a server that does not answer the request that ends its session."""
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(EXIT_SECONDS).as_dict()
