"""The HTTP connections to one provider, and the reading of its responses as events."""

import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2

from acp_agent.http_client import new_client
from acp_agent.loop.messages import Json
from acp_agent.loop.model import ModelError, StreamEvent
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.base import StreamReader
from acp_agent.providers.presets import Provider
from acp_agent.providers.retry import MAX_IDLE_TIMEOUTS
from acp_agent.providers.sse import EventParser
from acp_agent.providers.transports import GeminiTransport, HttpCall, PlainTransport, SdkTransport, Transport

CONNECT_SECONDS = 10
TRAILER_SECONDS = 2  # for the usage and the end of the body, after the final event
_MAX_ERROR_BYTES = 1 << 20


class OnlyKeepAlives(Exception):
    """The server has held the stream open for too long without sending any of the reply."""


class HttpConnection:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._opened: tuple[httpx2.AsyncClient, Transport] | None = None
        self._opening = anyio.Lock()

    async def open(self) -> Transport:
        if self._opened is None:
            async with self._opening:
                self._opened = self._opened or await anyio.to_thread.run_sync(self._open, abandon_on_cancel=True)
        return self._opened[1]

    async def aclose(self) -> None:
        if opened := self._opened:
            self._opened = None
            await opened[0].aclose()

    async def get(self, call: HttpCall) -> Any:
        async with self._response(call) as chunks:
            return json.loads(b"".join([chunk async for chunk in chunks]))

    async def stream(self, call: HttpCall, reader: StreamReader) -> AsyncGenerator[StreamEvent, None]:
        """Ends with Done only if the format's final event came."""
        parser = EventParser()
        trailer: list[Json] = []
        patience = MAX_IDLE_TIMEOUTS * (call.timeout.read or 0)
        async with self._response(call) as chunks:
            last_progress = time.monotonic()
            async for chunk in chunks:
                event = None
                for event in _read(reader, parser.feed(chunk)):
                    yield event
                if reader.done:
                    break
                if event:
                    last_progress = time.monotonic()
                elif time.monotonic() - last_progress > patience:
                    raise OnlyKeepAlives
            # Reading to the end of the body lets the next request reuse the connection.
            with anyio.move_on_after(TRAILER_SECONDS), suppress(httpx2.RequestError):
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
    async def _response(self, call: HttpCall) -> AsyncIterator[AsyncIterator[bytes]]:
        response = await self._send(call)
        chunks = _chunks(response)
        try:
            if response.is_redirect:  # following it could hand the key to another host
                raise VendorError("it redirects to another address; set that as the base URL", response.status_code)
            if not response.is_success:
                body = b""
                while len(body) < _MAX_ERROR_BYTES and (chunk := await anext(chunks, None)):
                    body += chunk
                raise VendorError(body.decode(errors="replace"), response.status_code, response.headers)
            yield chunks
        finally:
            with anyio.CancelScope(shield=True):
                await chunks.aclose()
                await response.aclose()

    async def _send(self, call: HttpCall) -> httpx2.Response:
        transport = await self.open()
        try:
            return await transport.send(call)
        except (httpx2.RequestError, ModelError):
            raise
        except Exception as error:
            if not self._provider.cloud:
                raise
            # The credential chains have no error class in common.
            raise ModelError("auth", f"Could not get cloud credentials: {str(error).rstrip('.')}.") from error

    def _open(self) -> tuple[httpx2.AsyncClient, Transport]:
        provider = self._provider
        try:
            url = httpx2.URL(provider.base_url)
            if provider.base_url and (not url.host or (url.port or 0) > 65_535):
                raise httpx2.InvalidURL("it needs a host and a port below 65536")
        except (httpx2.InvalidURL, ValueError) as error:
            raise ModelError("other", f"The provider's base URL is not valid: {error}.") from None
        http = new_client()
        if provider.cloud:
            from acp_agent.providers.clouds import cloud_transport

            return http, cloud_transport(provider, http)
        if provider.transport == "http":
            return http, PlainTransport(provider, http)
        return http, (GeminiTransport if provider.api == "gemini" else SdkTransport)(provider, http)


async def _chunks(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    chunks: Any = response.aiter_bytes()
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    except Exception as error:
        # An SDK may wrap a broken connection in an error of its own.
        raise (error.__cause__ if isinstance(error.__cause__, httpx2.RequestError) else error) from None


def _read(reader: StreamReader, events: list[Json]) -> Iterator[StreamEvent]:
    for event in events:
        if event.get("error") or event.get("type") == "error" or event.get("object") == "error":
            raise VendorError(event)
        try:
            yield from reader.take(event)
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            raise VendorError("its stream held an event of an unknown shape") from None
