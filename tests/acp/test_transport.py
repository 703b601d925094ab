import json
import math
from contextlib import asynccontextmanager

import anyio
import pytest

from acp_agent.acp.rpc import RpcConnection, RpcError


class Wire:
    """The editor's end."""

    def __init__(self):
        self._to_agent, self._from_editor = anyio.create_memory_object_stream(math.inf)
        self._to_editor, self._from_agent = anyio.create_memory_object_stream(math.inf)
        self.reading = anyio.Event()
        self.heard = []

    async def receive(self):
        return await self._from_editor.receive()

    async def send(self, data):
        await self.reading.wait()
        for line in data.splitlines():
            self._to_editor.send_nowait(json.loads(line))

    def put(self, data=None, **members):
        self._to_agent.send_nowait((data or json.dumps({"jsonrpc": "2.0", **members}).encode()) + b"\n")

    async def take(self):
        return await self._from_agent.receive()


@asynccontextmanager
async def connected(*, reading=True):
    wire = Wire()

    async def echo(params):
        wire.heard.append(params)
        return params

    async def hang(params):
        await anyio.sleep_forever()

    async def fail(params):
        raise KeyError("bug")

    if reading:
        wire.reading.set()
    connection = RpcConnection()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(connection.write_until_closed, wire.send)
        tasks.start_soon(connection.read_until_closed, wire.receive, {"echo": echo, "hang": hang, "fail": fail}, tasks)
        yield connection, wire, tasks
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("line", "number", "code"),
    [
        (b"junk", None, -32700),
        (b"\xff\xfe", None, -32700),
        (b"[" * 100_000, None, -32700),
        (b'{"jsonrpc":"2.0","id":4,"method":"echo","params":{"a":"\xe9"}}', 4, -32700),
        (b"42", None, -32600),
        (b"[]", None, -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":"echo"}', None, -32600),
        (b'{"id":4,"method":"echo"}', 4, -32600),
        (b'{"jsonrpc":"2.0","id":"x","method":"nope"}', "x", -32601),
        (b'{"jsonrpc":"2.0","id":4,"method":"echo","params":[1]}', 4, -32602),
        (b'{"jsonrpc":"2.0","id":4,"method":"fail"}', 4, -32603),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_a_bad_message_gets_its_error_and_the_connection_lives(line, number, code):
    async with connected() as (_, wire, _):
        wire.put(line)
        answer = await wire.take()
        assert (answer["id"], answer["error"]["code"]) == (number, code)
        wire.put(id=0, method="echo", params={"a": 1})
        assert await wire.take() == {"jsonrpc": "2.0", "id": 0, "result": {"a": 1}}


async def test_notifications_and_stray_responses_are_never_answered():
    async with connected() as (_, wire, _):
        wire.put(method="nope")
        wire.put(method="fail")
        wire.put(id=99, result={})
        wire.put(id=1, method="echo")
        assert (await wire.take())["id"] == 1


async def test_a_request_can_be_cancelled_by_its_id():
    async with connected() as (_, wire, _):
        wire.put(id=1, method="hang")
        wire.put(method="$/cancel_request", params={"requestId": 1})
        assert (await wire.take())["error"]["code"] == -32800


async def test_our_own_request_is_withdrawn_when_its_task_is_cancelled():
    async with connected() as (connection, wire, _):
        async with anyio.create_task_group() as asking:
            asking.start_soon(connection.request, "ask", {})
            request = await wire.take()
            asking.cancel_scope.cancel()
        assert (await wire.take())["params"] == {"requestId": request["id"]}


@pytest.mark.parametrize(
    "answer", [b'{"id":1,"error":{"code":-1,"message":"no"}}', b'{"id":1,"result":{"content":"caf\xe9"}}']
)
async def test_an_error_or_an_unreadable_answer_fails_the_request_that_waits(answer):
    async with connected() as (connection, wire, tasks):

        async def reply():
            await wire.take()
            wire.put(answer)

        tasks.start_soon(reply)
        with pytest.raises(RpcError):
            await connection.request("ask", {})


async def test_a_stalled_editor_holds_writers_back_but_is_still_heard():
    async with connected(reading=False) as (connection, wire, tasks):
        sent = []

        async def flood():
            for number in range(50):
                connection.notify("n", {"number": number, "padding": "x" * 100_000})
                sent.append(number)
                await connection.drain()

        tasks.start_soon(flood)
        wire.put(method="echo", params={"cancel": True})
        await anyio.wait_all_tasks_blocked()
        assert len(sent) < 15 and wire.heard == [{"cancel": True}]
        wire.reading.set()
        assert [(await wire.take())["params"]["number"] for _ in range(50)] == list(range(50))
