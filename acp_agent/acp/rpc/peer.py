"""The other end of the connection, as the rest of `acp/` sees it."""

from typing import Any, Protocol

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800
AUTH_REQUIRED = -32000
NOT_FOUND = -32002


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class Peer(Protocol):
    async def request(self, method: str, params: dict[str, Any]) -> Any:
        """Send a request and wait for its result. Raises RpcError. A cancel cancels the request at once."""

    def post(self, method: str, params: dict[str, Any]) -> None:
        """Send a request and ignore its answer. Never waits, so it is safe during a cancel."""

    def notify(self, method: str, params: dict[str, Any]) -> None:
        """Queue a notification. Everything is written in the order in which it was queued."""

    async def drain(self) -> None:
        """Wait while the editor is far behind in reading."""
