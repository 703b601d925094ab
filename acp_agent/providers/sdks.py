"""The official SDKs, used to send raw bytes. Their typed methods would rebuild the whole history for each request.

Their retries are off, and nothing that they would read from the process's environment is sent.
"""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import httpx2

from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.base import HttpCall, Sdk

_PLACEHOLDER = "sent-with-each-request"


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates is slow, so sessions share them."""
    return httpx2.create_ssl_context()


class _BearerSdk:
    """The OpenAI and Anthropic SDKs come from one generator, so one class serves both."""

    def __init__(self, sdk: Any, client_class: Any, http: httpx2.AsyncClient, base_url: str) -> None:
        self._sdk = sdk
        url = httpx2.URL(base_url)
        self._client = client_class(
            api_key=_PLACEHOLDER,
            base_url=url.copy_with(query=None),
            default_query=dict(url.params),
            http_client=http,
            max_retries=0,
        )
        # OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and their like are meant for one vendor, and would go to any URL.
        self._client.organization = self._client.project = None
        self._client._custom_headers = {}

    async def send(self, call: HttpCall) -> httpx2.Response:
        headers: dict[str, Any] = {"Authorization": f"Bearer {call.key}" if call.key else self._sdk.omit}
        if any(name.lower() == "authorization" for name in call.headers):
            headers.clear()
        options = {"headers": headers | dict(call.headers), "timeout": call.timeout}
        if call.body is None:
            sending = self._client.get(call.path, cast_to=httpx2.Response, options=options)
        else:
            sending = self._client.post(
                call.path, cast_to=httpx2.Response, content=call.body, options=options, stream=True
            )
        return cast("httpx2.Response", await sending)

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except self._sdk.APIStatusError as error:
            raise _rejection(error.response) from None
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__
            raise cause if isinstance(cause, httpx2.RequestError) else httpx2.TransportError(str(cause)) from None


class _GeminiSdk:
    """google-genai has no public raw route, so this uses the two methods that its public ones are built on."""

    def __init__(self, http: httpx2.AsyncClient, base_url: str) -> None:
        from google.genai import Client, errors, types

        root, _, last = base_url.rstrip("/").rpartition("/")
        has_version = last in ("v1", "v1beta", "v1alpha")
        options = types.HttpOptions(
            base_url=root if has_version else base_url,
            api_version=last if has_version else "v1beta",  # the only one with every model and alias
            httpx_async_client=http,
            client_args={"verify": tls_context()},
            async_client_args={"verify": tls_context(), "ssl": tls_context()},
        )
        self._error = errors.APIError
        self._client = Client(vertexai=False, api_key=_PLACEHOLDER, http_options=options)

    async def send(self, call: HttpCall) -> httpx2.Response:
        api: Any = self._client._api_client
        request = api._build_request("get" if call.body is None else "post", call.path, {})
        del request.headers["x-goog-api-key"]
        key: Mapping[str, str] = {"x-goog-api-key": call.key} if call.key else {}
        request.headers = {**request.headers, **key, **call.headers}
        request.data, request.timeout = call.body, call.timeout
        return cast("httpx2.Response", (await api._async_request_once(request, stream=True)).response_stream)

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except self._error as error:
            raise _rejection(cast("httpx2.Response", error.response)) from None


def _rejection(response: httpx2.Response) -> VendorError:
    if response.is_redirect:  # following it could hand the key to another host
        return VendorError("it redirects to another address; set that as the base URL", response.status_code)
    return VendorError(response.text, response.status_code, response.headers)


def openai_sdk(http: httpx2.AsyncClient, base_url: str) -> Sdk:
    import openai

    return _BearerSdk(openai, openai.AsyncOpenAI, http, base_url)


def anthropic_sdk(http: httpx2.AsyncClient, base_url: str) -> Sdk:
    import anthropic

    return _BearerSdk(anthropic, anthropic.AsyncAnthropic, http, base_url.rstrip("/").removesuffix("/v1"))


def gemini_sdk(http: httpx2.AsyncClient, base_url: str) -> Sdk:
    return _GeminiSdk(http, base_url)
