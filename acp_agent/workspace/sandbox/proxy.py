"""The HTTP proxy that is a sandboxed command's only way to the network. It does not look inside TLS."""

import asyncio
import base64
import ipaddress
import re
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import anyio
import h11
import httpx2

from acp_agent.http_client import NetworkSetupError, choose_proxy, parse_proxy
from acp_agent.workspace.sandbox.network import Address, connect, splice

# Cloud metadata services that are not link-local.
_METADATA_ADDRESSES = ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254")
_HOST_NAME = re.compile(r"[a-z0-9_.-]{1,253}|[0-9a-f:.]{2,45}")
_PROXY_HEADERS = (b"proxy-connection", b"proxy-authorization", b"connection", b"keep-alive")
_MAX_HEAD_BYTES = 64 << 10
_MAX_WAITING_HOSTS = 16


@dataclass
class HostGate:
    """Decides one command's connections. One to a new host waits until the tool call that is open has asked."""

    is_denied: Callable[[str], bool]
    is_granted: Callable[[str], bool]
    rejected: set[str]  # by the user, who is not asked again in this session
    allowed: set[str]
    refused: dict[str, str] = field(default_factory=dict)  # host:port, and why
    waiting: dict[str, anyio.Event] = field(default_factory=dict)

    def answer(self, host: str, *, allowed: bool, by_user: bool) -> None:
        if allowed:
            self.allowed.add(host)
        elif by_user:
            self.rejected.add(host)
        if event := self.waiting.pop(host, None):
            event.set()

    async def admit(self, host: str) -> None:
        """Raises PermissionError if the host may not be reached."""
        if self.is_denied(host):
            raise PermissionError("a deny rule forbids it")
        if host in self.allowed or self.is_granted(host):
            return
        if host not in self.rejected and (host in self.waiting or len(self.waiting) < _MAX_WAITING_HOSTS):
            await self.waiting.setdefault(host, anyio.Event()).wait()
        if host not in self.allowed:
            raise PermissionError("the user said no" if host in self.rejected else "nobody approved it")


async def serve(gate: HostGate, environ: Mapping[str, str], client: socket.socket) -> None:
    """Serve one connection. `environ` may name the user's own proxy, which it then goes through."""
    send = asyncio.get_running_loop().sock_sendall
    try:
        request, body = await _read_request(client)
    except (h11.RemoteProtocolError, ValueError) as error:
        return await send(client, _reply("400 Bad Request", f"This is an HTTP proxy: {error}."))
    try:
        server, opening = await _open(request, gate, environ)
    except OSError as error:
        status, reason = "502 Bad Gateway", f"it could not be reached: {str(error) or 'timed out'}"
        if isinstance(error, PermissionError):
            status, reason = "403 Forbidden", str(error)
        gate.refused[request.authority] = reason
        return await send(client, _reply(status, f"Sandbox: {request.authority}: {reason}."))
    with server:
        if not opening:
            await send(client, b"HTTP/1.1 200 Connection established\r\n\r\n")
        await send(server, opening + body)
        return await splice(client, server)


async def _open(request: "_Request", gate: HostGate, environ: Mapping[str, str]) -> tuple[socket.socket, bytes]:
    """The connection, and what to send on it first. A refusal is a PermissionError."""
    if f".{request.name}".endswith(".localhost") or _is_local_literal(request.name):
        raise PermissionError("it is a local address")
    await gate.admit(request.host)  # the name is looked up only after this, since a lookup could itself carry data out
    if upstream := _upstream(request, environ):
        addresses = await resolve(upstream.url.host, upstream.url.port or 80)
    else:
        addresses = [each for each in await resolve(request.name, request.port) if not is_local_address(each[1][0])]
    if not addresses:
        raise PermissionError("its name leads to a local address")
    # To the addresses that were checked, so that the name is never looked up a second time.
    return await connect(socket.socket, addresses), request.opening(upstream)


def _upstream(request: "_Request", environ: Mapping[str, str]) -> httpx2.Proxy | None:
    variables = {name.lower(): value for name, value in sorted(environ.items()) if value}  # lower case wins
    proxies = {key: variables.get(f"{key}_proxy", "") for key in ("http", "https", "all", "no")}
    if not (key := choose_proxy(proxies, "https" if request.is_tunnel else "http", request.name, request.port)):
        return None
    with suppress(NetworkSetupError):
        if (proxy := parse_proxy(key, proxies[key])).url.scheme == "http":
            return proxy
    raise PermissionError("the user's own proxy is not a plain http:// one")


class _Request:
    def __init__(self, head: h11.Request) -> None:
        """Raises ValueError."""
        self._received, target = head, head.target.decode()
        self.is_tunnel = head.method == b"CONNECT"
        self._url = urlsplit(f"//{target}" if self.is_tunnel else target)
        self.name, usual_port = (self._url.hostname or "").rstrip("."), 443 if self.is_tunnel else 80
        if not (_HOST_NAME.fullmatch(self.name) and (self.is_tunnel or self._url.scheme == "http")):
            raise ValueError("the target must be an http:// URL, or a host to connect to")
        self.name.encode("idna")  # raises for an empty or overlong label
        self.port = self._url.port or usual_port
        bracketed = f"[{self.name}]" if ":" in self.name else self.name
        self.authority = f"{bracketed}:{self.port}"
        self.host = bracketed if self.port in (80, 443) else self.authority  # another port is another service

    def opening(self, proxy: httpx2.Proxy | None) -> bytes:
        """What to send first to the server, or to the user's own proxy."""
        if self.is_tunnel and not proxy:
            return b""
        head = self._received
        path = (self._url.path or "/") + (f"?{self._url.query}" if self._url.query else "")
        target = self.authority if self.is_tunnel else f"http://{self.authority}{path}" if proxy else path
        lines = [b"%s %s HTTP/%s" % (head.method, target.encode(), head.http_version)]
        lines += [b"%s: %s" % header for header in head.headers.raw_items() if header[0].lower() not in _PROXY_HEADERS]
        if proxy and proxy.raw_auth:
            lines.append(b"Proxy-Authorization: Basic " + base64.b64encode(b":".join(proxy.raw_auth)))
        if not self.is_tunnel:  # the client must not send a request for another host on this connection
            lines.append(b"Connection: close")
        return b"\r\n".join([*lines, b"", b""])


async def resolve(name: str, port: int) -> list[Address]:
    found = await anyio.getaddrinfo(name, port, type=socket.SOCK_STREAM)
    return [(family, address) for family, _, _, _, address in found]


def is_local_address(text: str) -> bool:
    """Whether an address is this machine's own, or one at which a cloud hands out credentials."""
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback or address.is_link_local or address.is_unspecified or address.is_multicast:
        return True
    if str(address) in _METADATA_ADDRESSES:
        return True
    with suppress(OSError), socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
        probe.bind((str(address), 0))  # only an address of this machine can be bound
        return True
    return False


def _is_local_literal(name: str) -> bool:
    with suppress(OSError):
        name = socket.inet_ntoa(socket.inet_aton(name))  # 127.1 and 0x7f000001 are addresses too
    with suppress(ValueError):
        return is_local_address(name)
    return False


async def _read_request(client: socket.socket) -> tuple[_Request, bytes]:
    """The request, and whatever was received after its head. Raises RemoteProtocolError or ValueError."""
    parser = h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_HEAD_BYTES)
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await asyncio.get_running_loop().sock_recv(client, _MAX_HEAD_BYTES))
    if not isinstance(event, h11.Request):
        raise ValueError("no request was sent")
    return _Request(event), parser.trailing_data[0]


def _reply(status: str, text: str) -> bytes:
    body = f"{text}\n".encode()
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body
