"""Sends requests to one provider, over plain HTTP or through its vendor's SDK, and reads the responses.

An SDK supplies the version header and the credentials. The body is always our own bytes and the response comes back
unread, because the SDKs' typed methods would rebuild the whole history for each request. Only their public members
are used, and their retries are off. Google's SDK cannot send such a body, so Gemini always gets plain HTTP.
"""

import json
import os
import re
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import anyio
import httpx2

from acp_agent import __version__
from acp_agent.http_client import new_client
from acp_agent.loop.messages import Json
from acp_agent.loop.model import ModelError, StreamEvent
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.anthropic import ANTHROPIC_VERSION
from acp_agent.providers.formats.reader import EventParser, StreamReader
from acp_agent.providers.presets import Provider
from acp_agent.providers.retry import IdleBudget

CONNECT_SECONDS = 10
TRAILER_SECONDS = 2  # for the usage and the end of the body, after the final event
_MAX_ERROR_BYTES = 1 << 20
_GEMINI_VERSION = "v1beta"  # the only one with every model and alias
_NO_KEY = "none"  # without some key an SDK would look for one in the environment
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_SDK_HEADERS = r"(?i)accept|content-type|user-agent|anthropic-version|x-stainless-.*"


class HttpCall(NamedTuple):
    path: str
    body: bytes | None  # None makes it a GET
    key: str | None
    headers: Mapping[str, str]
    seconds: float = CONNECT_SECONDS  # the longest silence
    beside_api: bool = False  # a local server's own pages are beside its OpenAI-compatible API, not below it

    @property
    def timeout(self) -> httpx2.Timeout:
        return httpx2.Timeout(self.seconds, connect=CONNECT_SECONDS)


class HttpConnection:
    def __init__(self, provider: Provider) -> None:
        """Raises ValueError for a base URL that is not valid."""
        self._provider = provider
        url = _api_root(provider)
        self.host = url.netloc.decode()
        self._root = str(url.copy_with(query=None)).rstrip("/")
        self._query = url.params
        self._http = new_client()
        self._has_sdk = provider.transport == "sdk" and provider.api != "gemini"
        self._sdk: Any = None  # the module, once it has loaded
        self._sdk_clients: dict[str | None, Any] = {}  # by key
        self._google_login: Any = None

    def needs_sdk(self, key: str | None) -> bool:
        """Whether plain HTTP cannot stand in until the SDK has loaded, since only that can sign in."""
        return self._has_sdk and bool(self._provider.cloud) and not key

    async def load_sdk(self) -> None:
        """Later requests go through the provider's SDK, if it has one. The import takes a second or two."""
        if self._has_sdk and not self._sdk:
            name = "anthropic" if self._provider.api == "anthropic" else "openai"
            self._sdk = await anyio.to_thread.run_sync(import_module, name, abandon_on_cancel=True)

    async def aclose(self) -> None:
        """Hangs up. A later request connects again."""
        self._sdk_clients.clear()
        http, self._http = self._http, new_client()
        await http.aclose()

    async def get(self, call: HttpCall) -> Any:
        """A JSON page."""
        return json.loads(b"".join([chunk async for chunk in self._chunks(call)]))

    async def stream(self, call: HttpCall, reader: StreamReader, idle: IdleBudget) -> AsyncGenerator[StreamEvent, None]:
        """Ends with Done only if the format's final event came. Keep-alives cannot hold it past the idle budget."""
        if self.needs_sdk(call.key):
            await self.load_sdk()
        parser = EventParser()
        trailer: list[Json] = []
        max_wait = idle.seconds_left
        last_progress, waited = time.monotonic(), 0.0  # `waited` is from the last progress to the last bytes
        try:
            async with aclosing(self._chunks(call)) as chunks:
                while not reader.stop_reason:
                    # A timer for each chunk is costly, and the socket's own timeout is usually enough.
                    with anyio.fail_after(max_wait - waited) if waited + call.seconds > max_wait else nullcontext():
                        chunk = await anext(chunks, None)
                    if chunk is None:
                        break
                    for event in reader.read(parser.feed(chunk)):
                        yield event
                        last_progress = time.monotonic()
                    waited = time.monotonic() - last_progress
                # Reading to the end of the body lets the next request reuse the connection.
                with anyio.move_on_after(TRAILER_SECONDS), suppress(httpx2.RequestError):
                    async for chunk in chunks:
                        trailer += parser.feed(chunk)
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise idle.spend(waited + call.seconds) from None
        except TimeoutError:
            raise idle.spend(max_wait) from None
        for event in reader.read(trailer + parser.feed(b"\n"), last=True):  # no line break need follow the last event
            yield event
        if not reader.stop_reason:
            parser.check_stray_text()

    async def _chunks(self, call: HttpCall) -> AsyncGenerator[bytes, None]:
        """The body of a good response, after an empty chunk for its headers. Any other raises VendorError."""
        response = await self._send(call)
        # The decoding layer costs time for each chunk, even if there is nothing to decode.
        is_plain = "content-encoding" not in response.headers and not response.is_stream_consumed
        chunks = response.aiter_raw() if is_plain else response.aiter_bytes()
        try:
            if response.is_redirect:  # following it could hand the key to another host
                raise VendorError("it redirects to another address; set that as the base URL", response.status_code)
            if not response.is_success:
                body = bytearray()
                while len(body) < _MAX_ERROR_BYTES and (chunk := await anext(chunks, None)) is not None:
                    body += chunk
                raise VendorError(body.decode(errors="replace"), response.status_code, response.headers)
            yield b""
            async for chunk in chunks:
                yield chunk
        except Exception as error:
            # An SDK may wrap a broken connection in an error of its own.
            raise (error.__cause__ if isinstance(error.__cause__, httpx2.RequestError) else error) from None
        finally:
            with anyio.CancelScope(shield=True):
                await chunks.aclose()
                await response.aclose()

    async def _send(self, call: HttpCall) -> httpx2.Response:
        """The response, whatever its status. A failed connection raises httpx2's own error."""
        try:
            return await (self._send_through_sdk if self._sdk and not call.beside_api else self._send_plainly)(call)
        except (httpx2.RequestError, ModelError):
            raise
        except Exception as error:
            if not self._provider.cloud:
                raise
            # The credential chains have no error class in common.
            raise ModelError("auth", f"Could not get cloud credentials: {str(error).rstrip('.')}.") from error

    async def _send_plainly(self, call: HttpCall) -> httpx2.Response:
        provider = self._provider
        headers = httpx2.Headers({"Content-Type": "application/json", "User-Agent": f"acp-agent/{__version__}"})
        if provider.api == "anthropic" and provider.cloud != "google":  # Vertex has it in the body
            headers["anthropic-version"] = ANTHROPIC_VERSION
        if call.key:
            names = ("x-goog-api-key",) if provider.api == "gemini" and not provider.cloud else provider.key_headers
            headers.update(dict.fromkeys(names, call.key) or {"Authorization": f"Bearer {call.key}"})
        elif provider.cloud == "google":
            headers.update(await anyio.to_thread.run_sync(self._sign_in_to_google, abandon_on_cancel=True))
        headers.update(call.headers)
        url = httpx2.URL(self._root.removesuffix("/v1" if call.beside_api else "") + call.path)
        url = url.copy_merge_params(self._query) if self._query else url
        method = "GET" if call.body is None else "POST"
        request = self._http.build_request(method, url, content=call.body, headers=headers, timeout=call.timeout)
        return await self._http.send(request, stream=True)

    async def _send_through_sdk(self, call: HttpCall) -> httpx2.Response:
        """The OpenAI and Anthropic SDKs come from one generator, so this serves both."""
        if call.key not in self._sdk_clients:
            made = await anyio.to_thread.run_sync(self._new_sdk_client, call.key, abandon_on_cancel=True)
            self._sdk_clients[call.key] = made
        client = self._sdk_clients[call.key]
        options = {"headers": self._sdk_headers(client, call), "timeout": call.timeout}
        method = client.get if call.body is None else partial(client.post, stream=True, content=call.body)
        try:
            return cast("httpx2.Response", await method(call.path, cast_to=httpx2.Response, options=options))
        except self._sdk.APIStatusError as error:
            return cast("httpx2.Response", error.response)
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__
            raise cause if isinstance(cause, httpx2.RequestError) else httpx2.TransportError(str(cause)) from None

    def _sdk_headers(self, client: Any, call: HttpCall) -> dict[str, Any]:
        omit = self._sdk.omit
        if self._provider.cloud:  # each platform's client adds the credentials in its own way
            return {"OpenAI-Organization": omit, "OpenAI-Project": omit, **call.headers}
        # OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like are meant for one vendor, but would go to any URL.
        headers = {name.title(): omit for name in client.default_headers if not re.fullmatch(_SDK_HEADERS, name)}
        headers["Authorization"] = f"Bearer {call.key}" if call.key else omit
        return headers | {name.title(): value for name, value in call.headers.items()}

    def _new_sdk_client(self, key: str | None) -> Any:
        """With no key, a cloud platform's client uses that platform's own credential chain."""
        sdk, provider, url = self._sdk, self._provider, self._root
        options = {"http_client": self._http, "max_retries": 0, "default_query": dict(self._query)}
        region = provider.location.get("region")
        login: dict[str, Any] = {"api_key": key} if key else {}
        if provider.cloud == "aws" and not key:
            _require("boto3", "boto3")
        match provider.cloud, provider.api:
            case "aws", "anthropic":
                return sdk.AsyncAnthropicBedrockMantle(api_key=key, aws_region=region, base_url=url, **options)
            case "aws", _:
                from openai.providers import bedrock

                return sdk.AsyncOpenAI(provider=bedrock(api_key=key, region=region, base_url=url), **options)
            case "google", _:
                place = {"project_id": provider.location["project"], "region": region}
                return sdk.AsyncAnthropicVertex(access_token=key, base_url=url, **place, **options)
            case "azure", "anthropic":
                login = login or {"azure_ad_token_provider": _entra_tokens("https://ai.azure.com")}
                return sdk.AsyncAnthropicFoundry(base_url=url, **login, **options)
            case "azure", _:
                if not key and not os.environ.get("AZURE_OPENAI_AD_TOKEN"):  # the SDK reads it
                    login["azure_ad_token_provider"] = _entra_tokens("https://cognitiveservices.azure.com")
                return sdk.AsyncAzureOpenAI(api_version="v1", base_url=url, **login, **options)
        client_class = sdk.AsyncAnthropic if provider.api == "anthropic" else sdk.AsyncOpenAI
        return client_class(api_key=key or _NO_KEY, base_url=url, **options)

    def _sign_in_to_google(self) -> dict[str, str]:
        """The headers with a fresh token, and the project that is billed."""
        import google.auth
        from google.auth.transport.requests import Request

        login = self._google_login = self._google_login or google.auth.default(scopes=[_GOOGLE_SCOPE])[0]
        if not login.valid:
            login.refresh(Request())
        headers: dict[str, str] = {}
        login.apply(headers)
        return headers


def _entra_tokens(audience: str) -> Callable[[], Awaitable[str]]:
    identity = _require("azure.identity", "azure-identity")
    get_token = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), f"{audience}/.default")
    return lambda: anyio.to_thread.run_sync(get_token, abandon_on_cancel=True)


def _require(module: str, package: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
        install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
        message = f"Signing in without an API key needs the package {package}. Run `{install} {package}`."
        raise ModelError("other", message) from None


def _api_root(provider: Provider) -> httpx2.URL:
    """The URL that a format's paths are added to."""
    try:
        url = httpx2.URL(provider.base_url)
        if not url.host or (url.port or 0) > 65_535:
            raise httpx2.InvalidURL("it needs a host and a port below 65536")
    except (httpx2.InvalidURL, ValueError) as error:
        raise ValueError(f"The provider's base URL is not valid: {error}.") from None
    path = url.raw_path.decode().partition("?")[0].rstrip("/")
    if provider.api == "anthropic" and provider.cloud != "google":
        path = path.removesuffix("/v1")
    elif provider.api == "gemini" and not re.search(r"/v1(beta1?|alpha)?$", path):
        path += "/v1" if provider.cloud else f"/{_GEMINI_VERSION}"
    return url.copy_with(path=path)
