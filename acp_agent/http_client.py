"""HTTP clients that follow the proxy and certificate variables. httpx2 is slow to import, so load this on first use.

httpx2's own handling checks every variable when a client is made, so one bad value would fail all requests.
Here a proxy, or the certificates, are set up when the first request needs them.
"""

import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx2

_LIMITS = httpx2.Limits(max_connections=None, keepalive_expiry=60)  # a connection outlasts most tool calls


class NetworkSetupError(httpx2.TransportError):
    """A proxy or certificate problem that a retry cannot fix. The message names the variable to change."""


def new_client(**options: Any) -> httpx2.AsyncClient:
    """Takes the options of `httpx2.AsyncClient`, apart from those of its transport. It does not block."""
    return httpx2.AsyncClient(transport=_RoutingTransport(), trust_env=False, **options)


class _RoutingTransport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._proxies = getproxies()
        self._routes: dict[tuple[str, str, int | None], str] = {}  # the key of each origin's proxy
        self._pools: dict[tuple[str, str], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        scheme, host, port = origin = request.url.scheme, request.url.host, request.url.port
        if (proxy := self._routes.get(origin)) is None:
            proxy = choose_proxy(self._proxies, scheme, host, port)
            if proxy and await anyio.to_thread.run_sync(proxy_bypass, host, abandon_on_cancel=True):
                proxy = ""  # Windows and macOS keep a list of exceptions beside the system's proxy
            self._routes[origin] = proxy
        if (scheme, proxy) not in self._pools:
            pool = await anyio.to_thread.run_sync(self._new_pool, scheme, proxy, abandon_on_cancel=True)
            self._pools.setdefault((scheme, proxy), pool)
        try:
            return await self._pools[scheme, proxy].handle_async_request(request)
        except Exception as error:
            if isinstance(error, httpx2.ConnectError) and "certificate" in str(error).lower():
                advice = "If a proxy or your organization signs it, set SSL_CERT_FILE to a PEM file with its authority"
                raise NetworkSetupError(f"the server's certificate is not trusted ({error}). {advice}") from error
            # socksio's own errors are not converted by httpx2.
            is_unreachable = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            if proxy and (is_unreachable or not isinstance(error, httpx2.HTTPError)):
                reason = str(error) or type(error).__name__
                raise httpx2.ProxyError(f"the proxy in {proxy.upper()}_PROXY failed: {reason}") from error
            raise

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()

    def _new_pool(self, scheme: str, key: str) -> httpx2.AsyncHTTPTransport:
        proxy = parse_proxy(key, self._proxies[key]) if key else None
        if scheme == "https":
            context = _certificates(os.environ.get("SSL_CERT_FILE"))
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, and quick to make
        return httpx2.AsyncHTTPTransport(verify=context, proxy=proxy, limits=_LIMITS)


def choose_proxy(proxies: Mapping[str, str], scheme: str, host: str, port: int | None) -> str:
    """The key of the proxy to use, or an empty string for none. `proxies` is in the form that `getproxies` gives."""
    # A proxy cannot reach this machine's servers.
    exempt = ["localhost", "127.0.0.0/8", "::1", *proxies.get("no", "").replace(",", " ").split()]
    if any(_covers(entry, host, port or (443 if scheme == "https" else 80)) for entry in exempt):
        return ""
    return next((key for key in (scheme, "all") if proxies.get(key, "").strip()), "")


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a domain with an optional port."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = entry.lower().rpartition("://")[2].lstrip("*.").rstrip("/")
    names = (host, f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    return entry == "*" or any(f".{name}".endswith(f".{domain}") for name in names)


def parse_proxy(key: str, value: str) -> httpx2.Proxy:
    """Raises NetworkSetupError."""
    value = value.strip()
    # Desktops export `socks://`, and mean version 5.
    url = value.replace("socks://", "socks5://", 1) if "://" in value else f"http://{value}"
    with suppress(ValueError, httpx2.InvalidURL):
        context = _certificates(os.environ.get("SSL_CERT_FILE")) if url.startswith("https:") else None
        proxy = httpx2.Proxy(url, ssl_context=context)
        if proxy.url.host and (proxy.url.port or 0) < 65_536:
            return proxy
    # The value is not quoted, as it may hold a password.
    raise NetworkSetupError(f"{key.upper()}_PROXY must be an http://, https:// or socks5:// URL. Fix it or unset it")


@cache
def _certificates(file: str | None) -> ssl.SSLContext:
    """Loading them is slow, so all clients share them."""
    try:
        return ssl.create_default_context(cafile=file) if file else httpx2.create_ssl_context()
    except OSError as error:
        reason = f"the certificates in SSL_CERT_FILE ({file}) cannot be read: {error.strerror or error}"
        raise NetworkSetupError(f"{reason}. Fix the variable or unset it") from error
