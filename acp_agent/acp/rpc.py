"""JSON-RPC 2.0 as lines of JSON, with requests both ways. Nothing here knows of ACP's methods.

Handlers start in the order in which their messages arrived, and a response is queued in the same
step in which its handler returns. Reading never waits for writing, so a cancel always gets through.
"""

import asyncio
import itertools
import json
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import anyio
from anyio.abc import TaskGroup

from acp_agent.json_values import to_bytes

log = logging.getLogger(__name__)
wire = logging.getLogger("acp_agent.wire")

Params: TypeAlias = dict[str, Any]
Handler: TypeAlias = Callable[[Params], Awaitable[Params | None]]  # None stands for an empty result

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_END_BYTES = 4096  # of each end of an unreadable line, where its id is looked for
_ID = rb'"id"\s*:\s*(-?[1-9]\d{0,30}|0|"[^"\\\0-\x1f]*")'
_HIGH_WATER_BYTES = 1024 * 1024
_BATCH_SECONDS = 0.002  # messages that follow a write this closely may wait to share the next one

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800
AUTH_REQUIRED = -32000
NOT_FOUND = -32002


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Params | None = None) -> None:
        super().__init__(message)
        self.members = {"code": code, "message": message} | ({"data": data} if data else {})


class RpcConnection:
    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._pending: dict[Any, asyncio.Future[Any]] = {}
        self._serving: dict[Any, anyio.CancelScope] = {}
        self._outbox: list[bytes] = []
        self._unwritten = 0
        self._written_at = 0.0
        self._queued = asyncio.Event()
        self._written = asyncio.Event()

    async def request(self, method: str, params: Params) -> Any:
        """Send a request and wait for its result. Raises RpcError. A cancel cancels the request at once."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        number = self.post(method, params)
        pending = self._pending[number] = asyncio.get_running_loop().create_future()
        try:
            return await pending
        finally:
            if self._pending.pop(number, None):
                self.notify("$/cancel_request", {"requestId": number})

    def post(self, method: str, params: Params) -> int:
        """Send a request and return its id. Never waits, so it is safe during a cancel."""
        number = next(self._ids)
        self._send(id=number, method=method, params=params)
        return number

    def notify(self, method: str, params: Params) -> None:
        """Queue a notification. Everything is written in the order in which it was queued."""
        self._send(method=method, params=params)

    async def drain(self, down_to: int = _HIGH_WATER_BYTES) -> None:
        """Wait while the editor is far behind in reading. The start of a burst does not wait for the rest."""
        if time.monotonic() > self._written_at + _BATCH_SECONDS:
            await asyncio.sleep(0)
        while self._unwritten > down_to:
            self._written.clear()
            await self._written.wait()

    async def write_until_closed(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        with suppress(OSError):
            while await self._queued.wait():
                self._queued.clear()
                batch, self._outbox = b"".join(self._outbox), []
                await send(batch)
                self._unwritten -= len(batch)
                self._written_at = time.monotonic()
                self._written.set()

    async def read_until_closed(
        self, receive: Callable[[], Awaitable[bytes]], handlers: Mapping[str, Handler], tasks: TaskGroup
    ) -> None:
        splitter, is_open = LineSplitter(), True
        while is_open:
            data = b""
            with suppress(OSError):
                data = await receive()
            is_open = bool(data)
            for line, is_whole in splitter.feed(data or b"\n"):
                self._dispatch(line, is_whole, handlers, tasks)

    def _dispatch(self, line: bytearray, is_whole: bool, handlers: Mapping[str, Handler], tasks: TaskGroup) -> None:
        if not is_whole:
            reason = f"The message is over {MAX_MESSAGE_BYTES >> 20} MB. Send less at once."
            return self._refuse(line, INVALID_REQUEST, reason)
        try:
            message = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            return self._refuse(line, PARSE_ERROR, f"The message is not JSON in UTF-8: {error}")
        wire.debug("<- %s", message)
        if not isinstance(message, dict) or type(message.get("id")) not in (int, str, type(None)):
            return self._fail(None, INVALID_REQUEST, "A message is one JSON object, and its id a string or a number.")
        match message:
            case {"method": "$/cancel_request", "params": {"requestId": int(number) | str(number)}}:
                self._serving.get(number, anyio.CancelScope()).cancel()
            case {"jsonrpc": "2.0", "method": str(method)}:
                scope = anyio.CancelScope()
                if "id" in message:
                    self._serving[message["id"]] = scope
                tasks.start_soon(self._serve, handlers.get(method), message, scope)
            case {"result": _} | {"error": _} if "method" not in message:
                self._resolve(message.get("id"), _error_of(message) or message.get("result"))
            case _:
                self._fail(message.get("id"), INVALID_REQUEST, 'A request needs "jsonrpc": "2.0" and a "method".')
        return None

    def _refuse(self, line: bytearray, code: int, reason: str) -> None:
        """Whoever waits for an unreadable message gets the error: we for a response, or the editor for a request."""
        if re.match(rb'\s*\{[^{]*"(result|error)"\s*:', line[:_END_BYTES]):
            self._resolve(id_of(line), RpcError(code, reason))
        else:
            self._fail(id_of(line), code, reason)

    def _fail(self, number: Any, code: int, reason: str) -> None:
        self._send(id=number, error={"code": code, "message": reason})

    def _resolve(self, number: Any, answer: Any) -> None:
        if (pending := self._pending.pop(number, None)) and not pending.cancelled():
            settle = pending.set_exception if isinstance(answer, RpcError) else pending.set_result
            settle(answer)

    async def _serve(self, handler: Handler | None, message: Params, scope: anyio.CancelScope) -> None:
        method, params = message["method"], message.get("params")
        answer: Params = {"error": {"code": REQUEST_CANCELLED, "message": "The request was cancelled."}}
        try:
            if handler is None:
                raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:200]}")
            if not isinstance(params, dict | None):
                raise RpcError(INVALID_PARAMS, f"The params of {method} must be an object.")
            with scope:
                answer = {"result": await handler(params or {}) or {}}
        except RpcError as error:
            answer = {"error": error.members}
        except Exception as error:
            log.exception("%s failed", method)
            reason = f"{method} failed: {type(error).__name__}: {error}. `acp-agent doctor` says where the log is."
            answer = {"error": RpcError(INTERNAL_ERROR, reason).members}
        if "id" in message:
            self._serving.pop(message["id"], None)
            self._send(id=message["id"], **answer)
        elif "error" in answer:
            log.info("Ignored the notification %s: %s", method, answer["error"]["message"])

    def _send(self, **members: Any) -> None:
        data = to_bytes({"jsonrpc": "2.0", **members}) + b"\n"
        wire.debug("-> %s", members)
        self._outbox.append(data)
        self._unwritten += len(data)
        self._queued.set()


class LineSplitter:
    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._line, self._is_whole = bytearray(), True

    def feed(self, data: bytes) -> Iterator[tuple[bytearray, bool]]:
        """Each line that has ended, and whether it is whole. Of one past the limit, only the ends are kept."""
        for number, piece in enumerate(data.split(b"\n")):
            if number:
                if self._line and not self._line.isspace():
                    yield self._line, self._is_whole
                self._line, self._is_whole = bytearray(), True
            self._line += piece
            if len(self._line) > self._limit or not self._is_whole:
                del self._line[_END_BYTES:-_END_BYTES]
                self._is_whole = False


def id_of(line: bytearray) -> Any:
    """The id of an unreadable message, which stands before its first inner object or after its last."""
    start, end = line[:_END_BYTES], line[-_END_BYTES:]
    found = re.match(rb"\s*\{[^{]*?" + _ID, start) or re.search(_ID + rb"[^{}]*\}\s*$", end)
    return json.loads(found[1].decode(errors="replace")) if found else None


def _error_of(message: Params) -> RpcError | None:
    if not isinstance(error := message.get("error"), dict):
        return None if error is None else RpcError(INTERNAL_ERROR, str(error))
    data = f" ({error['data']})" if error.get("data") else ""
    return RpcError(error.get("code", INTERNAL_ERROR), f"{error.get('message', 'The editor refused.')}{data}")
