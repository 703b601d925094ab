"""JSON-RPC with one server process, through pygls.

Messages stay plain dicts, because pygls' typed client drops those that lsprotocol cannot parse, and real servers send
them.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

import anyio
from lsprotocol.types import LSPErrorCodes, ResponseError, ResponseErrorMessage
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async
from pygls.protocol import (
    JsonRPCNotification,
    JsonRPCProtocol,
    JsonRPCRequestMessage,
    JsonRPCResponseMessage,
    default_converter,
)

from acp_agent.extensions.lsp.diagnostics import ServerError
from acp_agent.extensions.server_process import Changes, ServerProcess
from acp_agent.loop.messages import Json

MAX_BAD_MESSAGES = 20
RETRY_SECONDS = 0.1
_RETRY_CODES = (LSPErrorCodes.ContentModified, LSPErrorCodes.ServerCancelled)
_CONVERTER = default_converter()  # type: ignore[no-untyped-call]  # slow, and this module is imported in a thread
# pygls would log a traceback for each bad message, and the user is told once instead.
_SILENT = logging.Logger(__name__, logging.CRITICAL)


class _PlainProtocol(JsonRPCProtocol):
    def structure_message(self, data: dict[str, Any]) -> Any:
        if "jsonrpc" not in data:
            return data  # an object inside a message
        version, method, params = data["jsonrpc"], data.get("method"), data.get("params")
        if method is not None and "id" in data:
            return JsonRPCRequestMessage(data["id"], method, version, params)
        if method is not None:
            return JsonRPCNotification(method, version, params)
        if error := data.get("error"):
            return ResponseErrorMessage(data["id"], ResponseError(error["code"], str(error.get("message"))))
        return JsonRPCResponseMessage(data["id"], version, data.get("result"))

    def handle_message(self, message: Any) -> None:
        # Logs and progress come by the thousand, and pygls would warn of each.
        if not isinstance(message, JsonRPCNotification) or message.method in self.fm.features:
            super().handle_message(message)


class LspChannel(ServerProcess):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.changes = Changes()  # announced for each message, and when the server is gone
        self.lifetime = anyio.CancelScope()  # cancelled when the server is gone, or should go
        self._client = JsonRPCClient(_PlainProtocol, lambda: _CONVERTER)
        self._client.protocol.set_writer(self)
        self.notify = self._client.protocol.notify
        self._seconds = seconds
        self._bad_messages = 0

    async def listen(self, handlers: Mapping[str, Callable[[Any], object]]) -> None:
        for method, handler in handlers.items():
            self._client.feature(method)(lambda params, handler=handler: handler(params))
        try:
            await run_async(threading.Event(), self, self._client.protocol, _SILENT, self._count_bad)
        except ValueError:
            self.fail("does not speak the Language Server Protocol on stdout")

    async def request(self, method: str, params: Json | None = None) -> Any:
        with anyio.move_on_after(self._seconds) as timer, self.pace.hurried():
            while not self.failure:
                # Left pending after a cancel, so that pygls still recognizes a late answer.
                answer = self._client.protocol.send_request(method, params)
                await self.until(answer.done)
                try:
                    return answer.result()
                except JsonRpcException as error:
                    if error.code not in _RETRY_CODES:
                        raise ServerError(f"refused {method}: {error.message[:300]}") from error
                    if timer.deadline - anyio.current_time() < 2 * RETRY_SECONDS:
                        raise ServerError("is still busy with the project") from error
                await anyio.sleep(RETRY_SECONDS)
        self.fail(f"did not answer {method} within {self._seconds:g} s")
        raise ServerError(self.failure)

    async def until(self, condition: Callable[[], bool]) -> None:
        """Raises ServerError if the server is gone first."""
        await self.changes.until(lambda: condition() or self.failure)
        if not condition():
            raise ServerError(self.failure)

    async def readline(self) -> bytes:
        self.changes.announce()  # pygls has handled the previous message
        line = await super().readline()
        return line[max(0, line.rfind(b"Content-Length:")) :]  # stray output may run into a header

    def fail(self, reason: str) -> None:
        super().fail(reason)
        self.lifetime.cancel()
        self.changes.announce()

    def close(self) -> None:
        self.fail("was stopped")

    def _count_bad(self, error: Exception, source: object) -> None:
        self._bad_messages += 1
        if self._bad_messages > MAX_BAD_MESSAGES:
            self.fail("keeps sending malformed messages")
