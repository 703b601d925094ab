"""The ways to send a request: plain HTTP, or a vendor's SDK.

An SDK supplies the address, the version header and the credentials. The body is always our own bytes and the
response comes back unread, because the SDKs' typed methods would rebuild the whole history for each request.
Only their public members are used, and their retries are off.
"""

import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, cast

import anyio
import httpx2

from acp_agent import __version__
from acp_agent.providers.presets import Provider

ANTHROPIC_VERSION = "2026-10-21"  # the one that its SDK sends
_GEMINI_VERSION = "v1beta"  # the only one with every model and alias
_NO_KEY = "none"  # without some key an SDK would look for one in the environment
_SDK_HEADERS = r"(?i)accept|content-type|user-agent|anthropic-version|x-stainless-.*"


class HttpCall(NamedTuple):
    path: str
    body: bytes | None  # None makes it a GET
    key: str | None
    headers: Mapping[str, str]
    timeout: httpx2.Timeout

    @property
    def method(self) -> str:
        return "GET" if self.body is None else "POST"


class Transport(ABC):
    def __init__(self, provider: Provider, http: httpx2.AsyncClient) -> None:
        """It may import an SDK, so it runs in a thread."""
        self._provider = provider
        self._http = http
        self._base_url = _api_root(provider)

    @abstractmethod
    async def send(self, call: HttpCall) -> httpx2.Response:
        """The response, whatever its status. A failed connection raises httpx2's own error."""

    async def _send_raw(self, call: HttpCall, url: httpx2.URL, headers: httpx2.Headers) -> httpx2.Response:
        headers.update(call.headers)
        request = self._http.build_request(call.method, url, content=call.body, headers=headers, timeout=call.timeout)
        return await self._http.send(request, stream=True)


class PlainTransport(Transport):
    async def send(self, call: HttpCall) -> httpx2.Response:
        api, base = self._provider.api, self._base_url
        headers = httpx2.Headers({"Content-Type": "application/json", "User-Agent": f"acp-agent/{__version__}"})
        if api == "anthropic":
            headers["anthropic-version"] = ANTHROPIC_VERSION
        if call.key:
            names = ("x-goog-api-key",) if api == "gemini" else self._provider.key_headers
            headers.update(dict.fromkeys(names, call.key) or {"Authorization": f"Bearer {call.key}"})
        url = httpx2.URL(f"{str(base.copy_with(query=None)).rstrip('/')}{call.path}")
        return await self._send_raw(call, url.copy_merge_params(base.params) if base.query else url, headers)


class SdkTransport(Transport):
    """The OpenAI and Anthropic SDKs come from one generator, so one class serves both."""

    def __init__(self, provider: Provider, http: httpx2.AsyncClient) -> None:
        super().__init__(provider, http)
        self._sdk: Any
        if provider.api == "anthropic":
            import anthropic

            self._sdk = anthropic
        else:
            import openai

            self._sdk = openai
        self._url = str(self._base_url.copy_with(query=None)) or None
        self._options = {"http_client": http, "max_retries": 0, "default_query": dict(self._base_url.params)}
        self._clients: dict[str | None, Any] = {}  # by key

    async def send(self, call: HttpCall) -> httpx2.Response:
        if call.key not in self._clients:
            self._clients[call.key] = await anyio.to_thread.run_sync(self._new_client, call.key, abandon_on_cancel=True)
        client = self._clients[call.key]
        options = {"headers": self._headers(client, call), "timeout": call.timeout}
        method = client.get if call.body is None else partial(client.post, stream=True, **self._payload(call.body))
        try:
            return cast("httpx2.Response", await method(call.path, cast_to=httpx2.Response, options=options))
        except self._sdk.APIStatusError as error:
            return cast("httpx2.Response", error.response)
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__
            raise cause if isinstance(cause, httpx2.RequestError) else httpx2.TransportError(str(cause)) from None

    def _new_client(self, key: str | None) -> Any:
        client_class = self._sdk.AsyncAnthropic if self._provider.api == "anthropic" else self._sdk.AsyncOpenAI
        return client_class(api_key=key or _NO_KEY, base_url=self._url, **self._options)

    def _payload(self, body: bytes) -> dict[str, Any]:
        return {"content": body}

    def _headers(self, client: Any, call: HttpCall) -> dict[str, Any]:
        # OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like are meant for one vendor, but would go to any URL.
        ambient = (name.title() for name in client.default_headers if not re.fullmatch(_SDK_HEADERS, name))
        headers = dict.fromkeys(ambient, self._sdk.omit)
        headers["Authorization"] = f"Bearer {call.key}" if call.key else self._sdk.omit
        return headers | {name.title(): value for name, value in call.headers.items()}


class _RequestBuilt(Exception):
    def __init__(self, request: httpx2.Request) -> None:
        self.request = request


def _hand_back(request: httpx2.Request) -> httpx2.Response:
    raise _RequestBuilt(request)


class GeminiTransport(Transport):
    """google-genai has no public method for raw bytes, and its typed stream costs several times as much CPU.

    So the SDK is given an HTTP client that hands each request back unsent, addressed and with its credentials,
    and our own request takes the address and the headers from that one.
    """

    def __init__(self, provider: Provider, http: httpx2.AsyncClient) -> None:
        super().__init__(provider, http)
        from google.genai import Client, types

        root, _, version = str(self._base_url.copy_with(query=None)).rpartition("/")
        self._client_class = Client
        self._options = types.HttpOptions(
            base_url=root or None,
            api_version=version or None,
            httpx_client=httpx2.Client(transport=httpx2.MockTransport(_hand_back), trust_env=False),
            httpx_async_client=http,
            async_client_args={"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)},  # or it loads certificates, unused
        )
        self._clients: dict[str | None, Client] = {}  # by key
        self._built: dict[tuple[str | None, str], httpx2.Request] = {}  # by key and path

    async def send(self, call: HttpCall) -> httpx2.Response:
        request = self._built.get((call.key, call.path))
        if request is None:
            request = await anyio.to_thread.run_sync(self._build, call, abandon_on_cancel=True)
            if call.key:  # a token from a cloud sign-in expires, so the SDK is asked each time
                self._built[call.key, call.path] = request
        headers = request.headers.copy()
        headers.pop("content-length", None)
        if not call.key:
            headers.pop("x-goog-api-key", None)
        url = self._address(request.url, call).copy_merge_params(self._base_url.params)
        return await self._send_raw(call, url, headers)

    def _build(self, call: HttpCall) -> httpx2.Request:
        if call.key not in self._clients:
            self._clients[call.key] = self._client_class(http_options=self._options, **self._credentials(call.key))
        try:
            self._call_sdk(self._clients[call.key].models, call)
        except _RequestBuilt as built:
            return built.request
        raise RuntimeError('google-genai did not use the HTTP client that it was given. Set transport = "http"')

    def _call_sdk(self, models: Any, call: HttpCall) -> None:
        models.list()  # a method that takes contents would first build 2 MB of validators

    def _address(self, built: httpx2.URL, call: HttpCall) -> httpx2.URL:
        return httpx2.URL(str(built.copy_with(query=None)).removesuffix("/models") + call.path)

    def _credentials(self, key: str | None) -> dict[str, Any]:
        return {"vertexai": False, "api_key": key or _NO_KEY}


def _api_root(provider: Provider) -> httpx2.URL:
    """The URL that a format's paths are added to. It is empty if a cloud SDK is to choose it."""
    url = httpx2.URL(provider.base_url)
    path = url.raw_path.decode().partition("?")[0].rstrip("/")
    if provider.api == "anthropic" and provider.cloud != "google":
        path = path.removesuffix("/v1")
    elif provider.api == "gemini" and not re.search(r"/v1(beta1?|alpha)?$", path):
        path += "/v1" if provider.cloud else f"/{_GEMINI_VERSION}"
    return url.copy_with(path=path) if provider.base_url else url
