"""The HTTP connections to one provider, and the reading of its responses as events."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2

from acp_agent.loop.messages import Json
from acp_agent.loop.model import ModelError, StreamEvent
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.base import HttpCall, Sdk, StreamReader
from acp_agent.providers.sdks import tls_context
from acp_agent.providers.sse import EventParser

CONNECT_SECONDS = 10
TRAILER_SECONDS = 2  # for the usage and the end of the body, after the final event
_KEEP_ALIVE_SECONDS = 60  # outlasts most tool calls
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class HttpConnection:
    def __init__(self, base_url: str, connect: Callable[[httpx2.AsyncClient, str], Sdk]) -> None:
        self._base_url = base_url
        self._connect = connect
        self._opened: tuple[httpx2.AsyncClient, Sdk] | None = None
        self._opening = anyio.Lock()

    @property
    def host(self) -> str:
        return httpx2.URL(self._base_url).netloc.decode()

    async def open(self) -> Sdk:
        if self._opened is None:
            async with self._opening:
                self._opened = self._opened or await anyio.to_thread.run_sync(self._open, abandon_on_cancel=True)
        return self._opened[1]

    async def aclose(self) -> None:
        if opened := self._opened:
            self._opened = None
            await opened[0].aclose()

    async def get(self, call: HttpCall) -> Any:
        async with self._response(call) as (_, chunks):
            return json.loads(b"".join([chunk async for chunk in chunks]))

    async def stream(self, call: HttpCall, reader: StreamReader) -> AsyncGenerator[StreamEvent, None]:
        """Ends with Done only if the format's final event came."""
        parser = EventParser()
        trailer: list[Json] = []
        async with self._response(call) as (sdk, chunks):
            async for chunk in chunks:
                for event in _read(reader, parser.feed(chunk)):
                    yield event
                if reader.done:
                    break
            # Reading to the end of the body lets the next request reuse the connection.
            with anyio.move_on_after(TRAILER_SECONDS), suppress(httpx2.RequestError), sdk.plain_errors():
                async for chunk in chunks:
                    trailer += parser.feed(chunk)
        for event in _read(reader, trailer + parser.finish()):
            yield event
        if reader.done:
            for event in reader.close():
                yield event
            yield reader.done
        elif '"error"' in (stray := parser.stray_text):
            raise VendorError(stray)
        elif stray and not parser.saw_event:
            raise VendorError(f"invalid answer, not a stream of events; check the base URL. It was: {stray}")

    @asynccontextmanager
    async def _response(self, call: HttpCall) -> AsyncIterator[tuple[Sdk, AsyncIterator[bytes]]]:
        sdk = await self.open()
        with sdk.plain_errors():
            response = await sdk.send(call)
            chunks: Any = response.aiter_bytes()
            try:
                yield sdk, chunks
            finally:
                with anyio.CancelScope(shield=True):
                    await chunks.aclose()
                    await response.aclose()

    def _open(self) -> tuple[httpx2.AsyncClient, Sdk]:
        try:
            url = httpx2.URL(self._base_url)
            if not url.host or (url.port or 0) > 65_535:
                raise httpx2.InvalidURL("it needs a host and a port below 65536")
        except (httpx2.InvalidURL, ValueError) as error:
            raise ModelError("other", f"The provider's base URL is not valid: {error}.") from None
        http = httpx2.AsyncClient(
            verify=tls_context(),
            trust_env=url.host not in _LOOPBACK,  # a proxy cannot reach this machine's servers
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS),
        )
        return http, self._connect(http, self._base_url)


def _read(reader: StreamReader, events: list[Json]) -> Iterator[StreamEvent]:
    for event in events:
        if event.get("error") or event.get("type") == "error" or event.get("object") == "error":
            raise VendorError(event)
        try:
            yield from reader.take(event)
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            raise VendorError("its stream held an event of an unknown shape") from None
