"""One provider, as one session uses it: builds each request, and makes concessions when one is refused."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import httpx2

from acp_agent.loop.model import CallStart, ErrorKind, ModelError, ModelRequest, Retrying, StreamEvent, StreamFunction
from acp_agent.providers.catalogue import ModelInfo
from acp_agent.providers.connection import CONNECT_SECONDS, HttpConnection
from acp_agent.providers.errors import VendorError, redact
from acp_agent.providers.fallbacks import Fallback, concede
from acp_agent.providers.formats.anthropic import AnthropicFormat
from acp_agent.providers.formats.base import Format, HttpCall
from acp_agent.providers.formats.chat import ChatFormat
from acp_agent.providers.formats.gemini import GeminiFormat
from acp_agent.providers.formats.responses import ResponsesFormat
from acp_agent.providers.listing import read_listing
from acp_agent.providers.presets import Provider
from acp_agent.providers.request import RequestBuilder
from acp_agent.providers.retry import idle_seconds, speaks, went_silent
from acp_agent.providers.settings import Api, RetrySettings, ThinkingBudgets

_MIN_SECRET = 8  # hiding a placeholder such as "x" would garble the message

_FORMATS: Mapping[Api, type[Format]] = {
    "chat": ChatFormat,
    "responses": ResponsesFormat,
    "anthropic": AnthropicFormat,
    "gemini": GeminiFormat,
}


class ProviderClient:
    def __init__(self, name: str, provider: Provider, budgets: ThinkingBudgets, retry: RetrySettings) -> None:
        self._name = name
        self._provider = provider
        self._budgets = budgets
        self._retry = retry
        self._format = _FORMATS[provider.api](provider.quirks)
        self._connection = HttpConnection(provider.base_url, self._format.connect)
        self._composers: dict[str, RequestBuilder] = {}

    async def open(self) -> None:
        await self._connection.open()

    async def aclose(self) -> None:
        self._composers.clear()
        await self._connection.aclose()

    async def list_models(self, in_use: str, key: str | None) -> dict[str, ModelInfo]:
        timeout = httpx2.Timeout(CONNECT_SECONDS)
        call = HttpCall(self._format.models_path, None, key, dict(self._provider.headers), timeout)
        return read_listing(await self._connection.get(call), in_use, self._provider.api)

    def stream_function(self, info: ModelInfo, key: str | None) -> StreamFunction:
        """One try of a request to this model."""
        return partial(self._stream, info, key)

    async def _stream(
        self, info: ModelInfo, key: str | None, request: ModelRequest
    ) -> AsyncGenerator[StreamEvent, None]:
        if info.id not in self._composers:
            self._composers[info.id] = RequestBuilder(self._provider, type(self._format), self._budgets)
        composer = self._composers[info.id]
        headers = self._headers(request, key)
        secrets = [word for word in " ".join((key or "", *headers.values())).split() if len(word) >= _MIN_SECRET]
        idle = idle_seconds(request, self._retry)
        timeout = httpx2.Timeout(idle, connect=CONNECT_SECONDS)
        tried: set[Fallback] = set()
        while True:
            path, body, true_names = composer.compose(request, info)
            call = HttpCall(path, body, key, headers, timeout)
            spoken = False
            try:
                async with aclosing(self._connection.stream(call, self._format.reader())) as events:
                    async for event in events:
                        spoken = spoken or speaks(event)
                        if true_names and isinstance(event, CallStart):
                            event = replace(event, name=true_names.get(event.name, event.name))
                        yield event
                return
            except httpx2.RequestError as error:
                raise self._connection_error(error, idle, secrets) from None
            except VendorError as rejection:
                offer = None if spoken else concede(rejection, body, tried)
                if offer is None:
                    raise rejection.as_error(self._name, secrets) from None
            concession, notice = offer
            tried.add(concession)
            composer.concede(concession, request)
            yield Retrying(notice)

    def _headers(self, request: ModelRequest, key: str | None) -> dict[str, str]:
        headers = {**dict(self._provider.headers), **request.options.headers}
        if (name := self._provider.quirks.cache_header) and (session := request.options.metadata.get("session_id")):
            headers[name] = session
        # The HTTP library would quote the offending value in its error.
        if key and not _fits_header(key):
            raise ModelError("auth", f"The API key for {self._name} holds characters that no key has.")
        if wrong := [name for name, value in headers.items() if not _fits_header(name + value)]:
            raise ModelError("other", f"The header {wrong[0]!r} for {self._name} must be one line of ASCII.")
        return headers

    def _connection_error(self, error: httpx2.RequestError, idle: float, secrets: list[str]) -> ModelError:
        if isinstance(error, httpx2.ReadTimeout):
            return went_silent(self._name, idle)
        where = f"{self._name} at {self._connection.host}"
        reason = redact(str(error), secrets).rstrip(".") or type(error).__name__
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            advice = "Check the network, the base URL and that the server is running."
            kind: ErrorKind = "other" if "CERTIFICATE" in reason else "unavailable"
            return ModelError(kind, f"Could not reach {where}: {reason}. {advice}")
        return ModelError("unavailable", f"The connection to {where} broke: {reason}.")


def _fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable()
