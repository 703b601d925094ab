import json
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import psutil
import pytest
import uvicorn
from starlette.responses import Response

from acp_agent.extensions import server_process
from acp_agent.extensions.mcp import connection, manager, server
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.loop.events import ToolUpdate
from acp_agent.loop.messages import Image
from acp_agent.loop.tools import ToolError
from tests.extensions.mcp.rig import HERE, LIMIT, FakeElicitor, connected, odd, scripted, until
from tests.extensions.mcp.sdk_server import make_server
from tests.support.scripted import ScriptedModel, call, play, use


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@asynccontextmanager
async def serving(app):
    """The address of an app that wants a token."""

    async def guarded(scope, receive, send):
        refused = scope["type"] == "http" and (b"authorization", b"Bearer sesame") not in scope["headers"]
        await (Response(status_code=401) if refused else app)(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(guarded, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(web._serve, [listener])  # `serve` would take over the signal handlers
            await until(lambda: web.started)
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                web.should_exit = True


def at(url, **settings):
    return McpServerSettings(url=url, headers={"Authorization": "Bearer sesame"}, **settings)


@asynccontextmanager
async def sdk_server(transport):
    if transport == "stdio":
        yield McpServerSettings(command=sys.executable, args=(str(HERE / "sdk_server.py"),))
    elif transport == "http":
        async with serving(make_server().streamable_http_app()) as address:
            yield at(f"{address}/mcp")
    else:
        async with serving(make_server().sse_app()) as address:
            yield at(f"{address}/sse", sse=True)


@pytest.mark.parametrize("transport", [pytest.param("stdio", marks=pytest.mark.slow), "http", "sse"])
async def test_a_server_on_the_official_sdk(tmp_path, transport):
    async with sdk_server(transport) as settings, connected(tmp_path, s=settings) as rig:
        add = rig.tool("add")
        assert (add.name, add.description) == ("mcp__s__add", "Add two numbers.")
        proposal = (await add.propose({"a": 1, "b": 2})).proposal
        assert (proposal.title, proposal.kind) == ("s: add (a: 1, b: 2)", "other") and '"b": 2' in proposal.detail
        assert json.loads((await use(add, a=1, b=2)).text) == {"sum": 3}
        assert isinstance((await use(rig.tool("picture"))).content[-1], Image)
        assert rig.watched == (transport == "stdio")  # `picture` says that it is read-only
        refusal = await use(rig.tool("refuse"))
        assert refusal.status == "error" and "not today" in refusal.text
        flood = (await use(rig.tool("flood"))).text
        assert len(flood.encode()) <= LIMIT and "the middle of 2,4" in flood

        with anyio.CancelScope() as turn:
            await play(
                ScriptedModel(call("mcp__s__hang")),
                tools=rig.servers.tools(),
                on_event=lambda event: isinstance(event, ToolUpdate) and event.output == "half way" and turn.cancel(),
            )
        assert (await use(rig.tool("await_cancel"))).text == "it was cancelled"

        if transport != "sse":  # there, this SDK's server announces no change
            await use(rig.tool("grow"))
            await until(lambda: rig.tool("added"))
        assert not rig.notices


async def test_a_refused_token_is_explained(tmp_path):
    app = make_server().streamable_http_app()
    async with (
        serving(app) as address,
        connected(tmp_path, s=McpServerSettings(url=f"{address}/mcp", headers={"authorization": "wrong"})) as rig,
    ):
        assert not rig.servers.tools() and rig.told("HTTP 401. Check the credentials")


async def test_a_server_that_forgot_the_session_gets_a_new_one(tmp_path, monkeypatch):
    app, forgotten, sessions = make_server().streamable_http_app(), set(), set()

    async def forgetful(scope, receive, send):
        session = dict(scope.get("headers", ())).get(b"mcp-session-id")
        sessions.update([session] if session else [])
        await (Response(status_code=404) if session in forgotten else app)(scope, receive, send)

    monkeypatch.setattr(connection, "PROBE_SECONDS", 0)  # only the older protocol has sessions
    async with serving(forgetful) as address, connected(tmp_path, s=at(f"{address}/mcp")) as rig:
        forgotten |= sessions
        assert "3" in (await use(rig.tool("add"), a=1, b=2)).text and len(sessions) == 2


async def test_a_web_server_that_is_down(tmp_path):
    with socket.socket() as unopened:
        unopened.bind(("127.0.0.1", 0))
        async with connected(tmp_path, s=at(f"http://127.0.0.1:{unopened.getsockname()[1]}/mcp")) as rig:
            assert not rig.servers.tools() and rig.told("is not available")


async def test_a_web_server_that_breaks_off_is_used_again_once_it_is_back(tmp_path):
    app, is_down = make_server().streamable_http_app(), False

    async def flaky(scope, receive, send):
        if not is_down:
            return await app(scope, receive, send)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"9")]
        return await send({"type": "http.response.start", "status": 200, "headers": headers})

    async with serving(flaky) as address, connected(tmp_path, s=at(f"{address}/mcp")) as rig:
        add, is_down = rig.tool("add"), True
        for _ in range(2):
            with pytest.raises(ToolError):
                await use(add, a=1, b=2)
        is_down = False
        assert "3" in (await use(add, a=1, b=2)).text


@pytest.mark.parametrize("habit", ["plain", "ignores-probe", "exits-on-probe"])
async def test_pages_odd_tools_and_older_servers(tmp_path, monkeypatch, habit):
    monkeypatch.setattr(connection, "PROBE_SECONDS", 0.3)
    async with connected(tmp_path, s=odd(habit)) as rig:
        assert len(rig.servers.tools()) == 7 and rig.told("`broken` is left out") and len(rig.notices) == 2
        assert (await use(rig.tool("look.up"))).text == "look.up ?"
        assert (await use(rig.tool("look_up"))).text == "look_up ?"


async def test_a_change_of_tools_keeps_the_others_and_repeats_no_notice(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_RELIST_WAIT_SECONDS", 30)
    async with connected(tmp_path, s=odd()) as rig:
        kept = [tool.name for tool in rig.servers.tools() if tool is not rig.tool("look_up")]
        await use(rig.tool("shrink"))
        assert [tool.name for tool in await rig.servers.prepare()] == kept and len(rig.notices) == 2
        with pytest.raises(ToolError, match="No such thing"):
            await use(rig.tool("fail"))


async def test_missing_and_crashing_servers_spoil_nothing(tmp_path):
    gone = McpServerSettings(command="no-such-program --flag")
    crash = McpServerSettings(command=sys.executable, args=("-S", "-c", "raise SystemExit('needs a licence')"))
    async with connected(tmp_path, s=odd(), gone=gone, crash=crash, lost=odd(cwd="nowhere")) as rig:
        assert "`args`" in rig.told("“gone”")[0] and "needs a licence" in rig.told("“crash”")[0]
        assert "nowhere does not exist" in rig.told("“lost”")[0]
        assert (await use(rig.tool("look_up"))).status == "ok"


async def test_a_late_server_is_named_once_and_joins(tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "READY_SECONDS", 0.05)
    async with connected(tmp_path, s=odd("late")) as rig:
        await rig.servers.prepare()
        assert not rig.servers.tools() and len(rig.told("not answered yet")) == 1
        (tmp_path / "go").touch()
        await until(rig.servers.tools)
        assert rig.told("has connected")


async def test_a_silent_server_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "START_SECONDS", 0.1)
    async with connected(tmp_path, s=odd("late")) as rig:
        assert rig.told("did not answer within")


async def test_a_server_that_dies_is_restarted_a_few_times(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "MAX_RESTARTS", 1)
    async with connected(tmp_path, s=odd(env={"TOKEN": "very-secret"})) as rig:
        die, look = rig.tool("die"), rig.tool("look_up")
        with pytest.raises(ToolError, match="stopped"):
            await use(die)
        assert (await use(look)).status == "ok"
        assert rig.told("bad token …") and not rig.told("very-secret")
        for tool in (die, die, look):
            with pytest.raises(ToolError):
                await use(tool)
        assert not rig.servers.tools() and rig.told("is not available")


async def test_death_while_idle_is_noticed_though_a_child_holds_the_pipes(tmp_path):
    async with connected(tmp_path, s=odd()) as rig:
        leader, child = json.loads((await use(rig.tool("about"))).text)["pids"]
        psutil.Process(leader).kill()
        await until(lambda: rig.told("stopped") and is_gone(child))


async def test_a_server_that_stops_reading_times_out_and_ends_with_the_session(tmp_path):
    async with connected(tmp_path, s=odd(timeout=1, env={"OWN": "1"})) as rig:
        about = json.loads((await use(rig.tool("about"))).text)
        await use(rig.tool("deaf"))
        assert (await use(rig.tool("look_up"), text="x" * 500_000)).status == "timeout"
        await rig.servers.aclose()
        await until(lambda: all(map(is_gone, about["pids"])))
        assert not rig.told("stopped")
    assert {"OWN", "OTHER"} <= set(about["env"]) and "MODEL_KEY" not in about["env"] and about["cwd"] == str(tmp_path)


@pytest.mark.parametrize("output", ["stdout", "stderr"])
async def test_a_server_that_floods_is_held_up_until_it_is_needed(tmp_path, monkeypatch, output):
    monkeypatch.setattr(server_process, "IDLE_BYTES_PER_SECOND", 1)
    async with connected(tmp_path, s=odd()) as rig:
        await use(rig.tool("look_up"), flood=output)
        await until((tmp_path / "blocked").exists)
        assert (await use(rig.tool("look_up"))).status == "ok"


@pytest.mark.slow
async def test_servers_end_when_the_agent_is_killed(tmp_path):
    script = """
import anyio, pathlib, sys
from tests.extensions.mcp.rig import connected, manager, odd
from tests.support.scripted import use
async def main():
    manager.READY_SECONDS = 60
    async with connected(pathlib.Path(sys.argv[1]), s=odd()) as rig:
        about = await use(rig.tool("about"))
        await use(rig.tool("deaf"))
        print(about.text, flush=True)
        await anyio.sleep_forever()
anyio.run(main)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE, cwd=HERE.parents[2]
    ) as agent:
        try:
            pids = json.loads(agent.stdout.readline())["pids"]
        finally:
            agent.kill()
    await until(lambda: all(map(is_gone, pids)))


def test_a_session_loads_nothing_for_servers_until_it_has_one():
    heavy = {"mcp", "httpx2", "jsonschema", "acp_agent.extensions.server_process", "acp_agent.extensions.mcp.listing"}
    script = f"import sys, acp_agent.session.runtime; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    "answer",
    [
        '{"jsonrpc": "2.0", "id": ID, "result": null}',
        '{"jsonrpc": "2.0", "id": ID}',
        '{"id": ID, "result": {"content": []}}',
        '{"jsonrpc": "2.0", "id": ID, "error": "it broke"}',
        '{"jsonrpc": "2.0", "id": ID, "result": {"content": "text"}}',
        '{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "te',
        '{"result": {"content": [{"id": 77, "type": "te',
        '{"result": {"content": [oops]}, "jsonrpc": "2.0", "id": ID}',
        "{'jsonrpc': '2.0', 'id': ID, 'result': {}}",
        '[{"jsonrpc": "2.0", "id": ID, "result": {"content": []}}]',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}',
        pytest.param('{"jsonrpc": "2.0", "id": ID, "result": {"a": ' + "[" * 5000 + "]" * 5000 + "}}", id="deep"),
    ],
)
async def test_an_unreadable_answer_fails_its_call_at_once(tmp_path, answer):
    async with connected(tmp_path, s=scripted(tmp_path, {"tools/call": answer}, timeout=30)) as rig:
        with pytest.raises(ToolError, match="its answer"):
            await use(rig.tool("ping"))


async def test_log_lines_are_not_taken_for_answers(tmp_path):
    lines = [
        '{"level": "info", "id": ID, "result": "started"}',
        'got {"jsonrpc": "2.0", "id": ID, "method": "tools/call"',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32601, "message": "Unknown notification"}}',
        'Working...{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "text", "text": "pong"}]}}',
    ]
    async with connected(tmp_path, s=scripted(tmp_path, {"tools/call": "\n".join(lines)})) as rig:
        assert (await use(rig.tool("ping"))).text == "pong"


async def test_a_bare_url_falls_back_to_sse_and_a_wrong_one_keeps_its_first_error(tmp_path):
    async with serving(make_server().sse_app()) as address:
        async with connected(tmp_path, s=at(f"{address}/sse"), wrong=at(f"{address}/nothing")) as rig:
            assert "3" in (await use(rig.tool("add"), a=1, b=2)).text
        assert len(rig.notices) == 1 and "HTTP 404" in rig.told("“wrong”")[0]


async def test_an_unusable_proxy_is_named_and_stops_only_the_servers_that_need_it(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", "ftp://127.0.0.1")
    far, broken = McpServerSettings(url="http://far.invalid/mcp"), McpServerSettings(url="http://")
    async with (
        serving(make_server().streamable_http_app()) as address,
        connected(tmp_path, s=at(f"{address}/mcp"), far=far, broken=broken) as rig,
    ):
        assert rig.tool("add") and "HTTP_PROXY must be" in rig.told("“far”")[0] and "`url`" in rig.told("“broken”")[0]


async def test_questions_prompts_and_resources_in_the_newer_protocol(tmp_path):
    async def accept(request):
        return {"action": "accept", "content": {"name": "Ada"}}

    async with sdk_server("http") as settings, connected(tmp_path, FakeElicitor(accept), s=settings) as rig:
        assert (await use(rig.tool("greet"))).text == "Hello, Ada."
        assert "notes://{number} note" in (await use(rig.tool("read_resource"))).text
        assert (await use(rig.tool("read_resource"), uri="notes://7")).text == "[notes://7]\nNote 7"
        (offered,) = rig.servers.servers["s"].listing.prompts
        assert (offered.name, offered.arguments) == ("tidy", {"what": True})
