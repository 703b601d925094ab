"""Sends one session's requests to one provider, and retries without the part of a request that it refuses."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import httpx2

from acp_agent.loop.model import CallStart, ErrorKind, ModelError, ModelRequest, Retrying, StreamEvent, StreamFunction
from acp_agent.providers.catalogue import ModelInfo
from acp_agent.providers.connection import CONNECT_SECONDS, HttpConnection
from acp_agent.providers.errors import VendorError, redact
from acp_agent.providers.fallbacks import Fallback, choose_fallback
from acp_agent.providers.formats.anthropic import AnthropicFormat
from acp_agent.providers.formats.base import Format, HttpCall
from acp_agent.providers.formats.chat import ChatFormat
from acp_agent.providers.formats.gemini import GeminiFormat
from acp_agent.providers.formats.responses import ResponsesFormat
from acp_agent.providers.listing import read_listing
from acp_agent.providers.presets import Provider
from acp_agent.providers.request import RequestBuilder
from acp_agent.providers.retry import idle_seconds, idle_timeout_error, is_output
from acp_agent.providers.settings import Api, RetrySettings, ThinkingBudgets

_MIN_SECRET = 8  # characters; redacting a dummy key such as "x" would garble the message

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
        self._builders: dict[str, RequestBuilder] = {}

    async def open(self) -> None:
        await self._connection.open()

    async def aclose(self) -> None:
        self._builders.clear()
        await self._connection.aclose()

    async def list_models(self, in_use: str, key: str | None) -> dict[str, ModelInfo]:
        timeout = httpx2.Timeout(CONNECT_SECONDS)
        call = HttpCall(self._format.models_path, None, key, dict(self._provider.headers), timeout)
        return read_listing(await self._connection.get(call), in_use, self._provider.api)

    def stream_function(self, info: ModelInfo, key: str | None) -> StreamFunction:
        """Makes one attempt at a request to this model."""
        return partial(self._stream, info, key)

    async def _stream(
        self, info: ModelInfo, key: str | None, request: ModelRequest
    ) -> AsyncGenerator[StreamEvent, None]:
        if info.id not in self._builders:
            self._builders[info.id] = RequestBuilder(self._provider, type(self._format), self._budgets)
        builder = self._builders[info.id]
        headers = self._headers(request, key)
        secrets = [word for word in " ".join((key or "", *headers.values())).split() if len(word) >= _MIN_SECRET]
        idle = idle_seconds(request, self._retry)
        timeout = httpx2.Timeout(idle, connect=CONNECT_SECONDS)
        tried: set[Fallback] = set()
        while True:
            path, body, original_names = builder.build(request, info)
            call = HttpCall(path, body, key, headers, timeout)
            has_output = False
            try:
                async with aclosing(self._connection.stream(call, self._format.reader())) as events:
                    async for event in events:
                        has_output = has_output or is_output(event)
                        if original_names and isinstance(event, CallStart):
                            event = replace(event, name=original_names.get(event.name, event.name))
                        yield event
                return
            except httpx2.RequestError as error:
                raise self._connection_error(error, idle, secrets) from None
            except VendorError as rejection:
                chosen = None if has_output else choose_fallback(rejection, body, tried)
                if chosen is None:
                    raise rejection.as_error(self._name, secrets) from None
            fallback, notice = chosen
            tried.add(fallback)
            builder.apply_fallback(fallback, request)
            yield Retrying(notice)

    def _headers(self, request: ModelRequest, key: str | None) -> dict[str, str]:
        headers = {**dict(self._provider.headers), **request.options.headers}
        if (name := self._provider.quirks.cache_header) and (session := request.options.metadata.get("session_id")):
            headers[name] = session
        # The HTTP library would quote the offending value in its error.
        if key and not _fits_header(key):
            raise ModelError("auth", f"The API key for {self._name} contains invalid characters.")
        if wrong := [name for name, value in headers.items() if not _fits_header(name + value)]:
            raise ModelError("other", f"The header {wrong[0]!r} for {self._name} must be one line of ASCII.")
        return headers

    def _connection_error(self, error: httpx2.RequestError, idle: float, secrets: list[str]) -> ModelError:
        if isinstance(error, httpx2.ReadTimeout):
            return idle_timeout_error(self._name, idle)
        where = f"{self._name} at {self._connection.host}"
        reason = redact(str(error), secrets).rstrip(".") or type(error).__name__
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            advice = "Check the network, the base URL and that the server is running."
            kind: ErrorKind = "other" if "CERTIFICATE" in reason else "unavailable"
            return ModelError(kind, f"Could not reach {where}: {reason}. {advice}")
        return ModelError("unavailable", f"The connection to {where} broke: {reason}.")


def _fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable()
